//! Which controllers a policy for Pods covers, and how the policy's status shows that.

use kanon_api::admission::{MatchResources, NamedRuleWithOperations};
use kanon_api::cel::{AutogenConfig, AutogenTarget};
use kanon_api::{PodController, Typed, builtin};
use kanon_value::{Str, Value};

use super::spec::Spec;
use crate::workload::ControllerName;

/// Controllers that the status shows together.
pub(super) struct ControllerGroup {
    /// Its key in `status.autogen.configs`.
    pub name: &'static str,
    /// Empty for custom controllers, whose templates are found in each object.
    template: &'static [&'static str],
    targets: Vec<AutogenTarget>,
    pub constraints: MatchResources,
}

const GROUPS: [(&str, &[&str]); 3] = [
    ("cronjobs", PodController::CRON_JOB_TEMPLATE),
    ("defaults", PodController::TEMPLATE),
    ("extract", &[]),
];

pub(super) fn groups(spec: &Spec) -> Vec<ControllerGroup> {
    let Some((constraints, rule)) = spec
        .constraints()
        .filter(|_| spec.pod_controllers().is_some())
        .and_then(|found| Some((found, sole_pod_rule(found)?)))
    else {
        return Vec::new();
    };
    let controllers: Vec<ControllerName> = match spec.named_controllers() {
        Some(names) => names.iter().filter_map(|name| ControllerName::parse(name)).collect(),
        None => PodController::known_to_cel().map(ControllerName::BuiltIn).collect(),
    };
    let group = |(name, template): (&'static str, &'static [&'static str])| {
        let mut targets = Vec::from_iter(controllers.iter().flat_map(|it| targets(it, template)));
        targets.sort_by(|a, b| (&a.group, &a.resource).cmp(&(&b.group, &b.resource)));
        targets.dedup();
        let constraints = retarget(constraints, rule, &targets);
        (!targets.is_empty()).then_some(ControllerGroup { name, template, targets, constraints })
    };
    GROUPS.into_iter().filter_map(group).collect()
}

/// The resources of `controller`, if its Pod template is at `template`.
fn targets(controller: &ControllerName, template: &[&str]) -> Vec<AutogenTarget> {
    match controller {
        ControllerName::BuiltIn(known) if known.template == template => vec![AutogenTarget {
            group: known.group.into(),
            version: "v1".into(),
            resource: known.plural.into(),
            kind: known.kind.into(),
        }],
        ControllerName::Custom(named) if template.is_empty() => {
            let (plurals, kind) = match named.is_plural {
                true => (vec![named.kind.clone()], "*".into()),
                false => (builtin::possible_plurals(&named.kind), named.kind.clone()),
            };
            let (group, version) = (&named.group, &named.version);
            let target = |resource| AutogenTarget {
                group: group.clone(),
                version: version.clone(),
                resource,
                kind: Str::clone(&kind),
            };
            plurals.into_iter().map(target).collect()
        }
        _ => Vec::new(),
    }
}

/// The one rule of constraints that select Pods by nothing but their namespace.
fn sole_pod_rule(constraints: &MatchResources) -> Option<&NamedRuleWithOperations> {
    let [rule] = constraints.resource_rules.as_slice() else { return None };
    let is_plain = constraints.exclude_resource_rules.is_empty()
        && constraints.object_selector.as_ref().is_none_or(|selector| selector.is_empty())
        && rule.resource_names.is_empty();
    (is_plain
        && rule.api_groups == [""]
        && rule.api_versions == ["v1"]
        && rule.resources == ["pods"])
    .then_some(rule)
}

fn retarget(
    constraints: &MatchResources,
    rule: &NamedRuleWithOperations,
    targets: &[AutogenTarget],
) -> MatchResources {
    let rule_for = |group: &[AutogenTarget]| NamedRuleWithOperations {
        api_groups: group.iter().take(1).map(|target| target.group.clone()).collect(),
        api_versions: group.iter().take(1).map(|target| target.version.clone()).collect(),
        resources: group.iter().map(|target| target.resource.clone()).collect(),
        operations: rule.operations.clone(),
        ..NamedRuleWithOperations::default()
    };
    MatchResources {
        resource_rules: targets
            .chunk_by(|a, b| (&a.group, &a.version) == (&b.group, &b.version))
            .map(rule_for)
            .collect(),
        namespace_selector: constraints.namespace_selector.clone(),
        ..MatchResources::default()
    }
}

impl ControllerGroup {
    /// The policy as Kyverno shows it for this group, with the usual spellings of paths moved into
    /// the template. Nothing runs this text.
    pub fn for_status(self, spec: &Spec) -> AutogenConfig {
        let mut shown = spec.encode();
        match spec {
            _ if self.template.is_empty() => {}
            Spec::Mutating(_) => self.move_mutations(&mut shown),
            _ => self.move_references(&mut shown),
        }
        shown.set_at(&["matchConstraints"], self.constraints.encode());
        AutogenConfig { targets: self.targets, spec: shown }
    }

    /// Points `object.spec` and `object.metadata` at the template, in every string, messages too.
    fn move_references(&self, value: &mut Value) {
        match value {
            Value::String(text) if text.contains("bject.") => {
                *text = self.insert_template(text, &["object.", "oldObject."], |_, after| {
                    let field =
                        after.strip_prefix("spec").or_else(|| after.strip_prefix("metadata"));
                    // A template has no namespace.
                    field.is_some_and(|rest| {
                        rest.strip_prefix(".namespace").is_none_or(|end| end.starts_with(is_word))
                    })
                });
            }
            Value::List(_) => value
                .as_list_mut()
                .into_iter()
                .flatten()
                .for_each(|item| self.move_references(item)),
            Value::Map(_) => {
                let fields = value.as_map_mut().into_iter().flat_map(|map| map.values_mut());
                fields.for_each(|field| self.move_references(field));
            }
            _ => {}
        }
    }

    /// Rewrites match conditions and apply configurations. Variables and JSON patches stay as written.
    fn move_mutations(&self, spec: &mut Value) {
        let places: [(&str, &[&str]); 2] = [
            ("matchConditions", &["expression"]),
            ("mutations", &["applyConfiguration", "expression"]),
        ];
        for (list, field) in places {
            for item in spec.get_mut(list).and_then(Value::as_list_mut).into_iter().flatten() {
                let Some(source) = item.at(field).as_str() else { continue };
                let moved = self.insert_template(
                    source,
                    &["object.", "oldObject.", "Object."],
                    |before, after| {
                        !before.ends_with(is_word)
                            && ["spec", "metadata.labels", "metadata.annotations"]
                                .iter()
                                .any(|part| after.starts_with(part))
                    },
                );
                item.set_at(field, self.nest_root_object(&moved).map_or(moved, Str::from));
            }
        }
    }

    /// Inserts the template's path after each of `roots` that `wanted` accepts, given the text around it.
    fn insert_template(
        &self,
        text: &str,
        roots: &[&str],
        wanted: impl Fn(&str, &str) -> bool,
    ) -> Str {
        let mut rewritten = String::with_capacity(text.len());
        let mut read = 0;
        for piece in text.split_inclusive('.') {
            rewritten += piece;
            read += piece.len();
            let after = text.get(read..).unwrap_or_default();
            if roots
                .iter()
                .filter_map(|root| piece.strip_suffix(root))
                .any(|before| wanted(before, after))
            {
                rewritten.extend(self.template.iter().flat_map(|key| [*key, "."]));
            }
        }
        rewritten.into()
    }

    /// Turns `Object{FIELDS}` into the object that has those fields in its template.
    fn nest_root_object(&self, source: &str) -> Option<String> {
        let body = source.trim().strip_prefix("Object")?.trim_start().strip_prefix('{')?;
        let mut depth = 1_usize;
        let (end, _) = body.char_indices().find(|(_, letter)| {
            depth =
                (depth + usize::from(*letter == '{')).saturating_sub(usize::from(*letter == '}'));
            depth == 0
        })?;
        let (fields, rest) = body.split_at_checked(end).filter(|(fields, _)| !fields.is_empty())?;
        let (mut opening, mut closing, mut type_name) =
            ("Object{".to_owned(), String::new(), "Object".to_owned());
        for &key in self.template {
            type_name.extend([".", key]);
            opening.extend([key, ": ", &type_name, "{"]);
            closing.push('}');
        }
        Some(opening + fields + &closing + rest)
    }
}

fn is_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}
