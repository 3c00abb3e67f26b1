//! Each `{{ }}` must be where variables are substituted, and name something that exists there.
//!
//! As in Kyverno, the test of a name is loose: mentioning a built-in or calling a function is enough.

use std::cell::LazyCell;

use kanon_value::{FieldPath, Segment, Str, Value, message};

use super::review::Review;
use super::rules::Rule;
use crate::classic::Template;

const MAX_LISTED_BYTES: usize = 1 << 10;

/// One variable, and the field that it is in.
pub struct Use {
    pub expression: Str,
    /// The paths of the variables that it selects.
    pub(super) selected: Vec<Vec<Str>>,
    pub path: FieldPath,
}

/// The variables in the keys and strings of `value`. Of nested ones, only the innermost.
pub fn uses(value: &Value, path: &FieldPath) -> Vec<Use> {
    let (mut found, budget) = (Vec::new(), crate::budget::for_compiling());
    walk(value, &mut path.clone(), &mut |path, value| {
        let keys = value.as_map().into_iter().flat_map(|map| map.keys().map(Str::as_str));
        for text in keys.chain(value.as_str()).filter(|text| text.contains("{{")) {
            // A `$( )` reference cannot resolve within one string, and would hide its variables.
            let template = Template::compile(&text.replace("$(", "$ (").into(), "", &budget);
            template.for_each_query(&mut path.clone(), &mut |path, query| {
                found.push(Use {
                    expression: query.source().clone(),
                    selected: query.expression().map(|it| it.field_paths()).unwrap_or_default(),
                    path: path.clone(),
                });
            });
        }
    });
    found
}

/// Visits `value` and everything in it.
pub fn walk<'v>(
    value: &'v Value,
    path: &mut FieldPath,
    visit: &mut dyn FnMut(&FieldPath, &'v Value),
) {
    visit(path, value);
    let items = value.as_list().unwrap_or_default().iter().enumerate();
    let items = items.map(|(index, item)| (Segment::from(index), item));
    let entries = value.as_map().into_iter().flatten().map(|(key, it)| (key.clone().into(), it));
    for (segment, child) in items.chain(entries) {
        path.push(segment);
        walk(child, path, visit);
        path.pop();
    }
}

/// The keys of `path` below `parent`, without list indexes.
pub(super) fn keys_below<'p>(path: &'p FieldPath, parent: &FieldPath) -> Vec<&'p str> {
    let segments = path.segments().iter().skip(parent.segments().len());
    segments.filter_map(|it| if let Segment::Key(key) = it { Some(&**key) } else { None }).collect()
}

pub(super) fn check(rule: &Rule<'_>, review: &mut Review<'_>) {
    let name = &rule.rule.name;
    let (before_targets, elsewhere) =
        (LazyCell::new(|| Names::of(rule, true)), LazyCell::new(|| Names::of(rule, false)));
    let names_at = |keys: &[&str]| -> &Names {
        if precedes_targets(keys, rule) { &before_targets } else { &elsewhere }
    };
    for Use { expression, path, .. } in &rule.variables {
        let keys = keys_below(path, &rule.path);
        let misplaced =
            |section| format!("rule \"{name}\" should not have variables in {section} section");
        let cause = match keys.as_slice() {
            [section @ ("match" | "exclude"), ..] => misplaced(*section),
            ["verifyImages", "image" | "imageReferences"] => misplaced("image reference"),
            _ if expression.starts_with("element") && !keys.contains(&"foreach") => {
                review.refuse(path, format!("variable '{expression}' present outside of foreach"));
                continue;
            }
            // These read the attestation, which may hold anything.
            ["verifyImages", "attestations", "conditions", ..] => continue,
            keys => match names_at(keys).lacking(expression) {
                Some(cause) => format!("variable substitution failed for rule {name}: {cause}"),
                None => continue,
            },
        };
        review.refuse(path, format!("policy contains invalid variables: {cause}"));
    }
}

/// Whether the part of `rule` at `keys` is evaluated before the targets of its mutation are known.
fn precedes_targets(keys: &[&str], rule: &Rule<'_>) -> bool {
    has_targets(rule)
        && matches!(
            keys,
            ["context" | "preconditions", ..]
                | ["mutate", "targets", "apiVersion" | "kind" | "namespace" | "name" | "uid"]
        )
}

fn has_targets(rule: &Rule<'_>) -> bool {
    rule.mutation().is_some_and(|mutation| !mutation.targets.is_empty())
}

/// What the variables in one part of a rule may use.
struct Names {
    built_in: Vec<&'static str>,
    /// How a variable that reads a context entry or an attestation starts. They are sorted, and none
    /// starts with another, so only one can fit a variable.
    prefixes: Vec<String>,
    /// All of those as they were written, for a message.
    listed: String,
}

impl Names {
    fn of(rule: &Rule<'_>, precedes_targets: bool) -> Self {
        let mut built_in = vec!["element", "@", "images", "serviceAccountName"];
        if rule.spec.background || rule.runs_on_policy_update() {
            built_in.extend(["request.", "image."]);
        } else {
            built_in.extend(["request", "image"]);
        }
        built_in.extend((has_targets(rule) && !precedes_targets).then_some("target."));
        let scope = if precedes_targets { rule.source.at(&["context"]) } else { rule.source };
        let mut prefixes = defined_in(scope);
        let listed = message::cut(prefixes.join(" "), MAX_LISTED_BYTES);
        prefixes.sort_unstable();
        prefixes.dedup_by(|later, kept| later.starts_with(kept.as_str()));
        Self { built_in, prefixes, listed }
    }

    /// Why `expression` is not allowed, if it is not.
    fn lacking(&self, expression: &str) -> Option<String> {
        let expression = expression.replace('"', "");
        let ends_name = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
        let calls = expression.rsplit('(').skip(1).any(|before| before.ends_with(ends_name));
        let before = self.prefixes.partition_point(|it| *it <= expression).checked_sub(1);
        let prefix = before.and_then(|at| self.prefixes.get(at));
        let is_allowed = calls
            || self.built_in.iter().any(|name| expression.contains(name))
            || prefix.is_some_and(|it| expression.starts_with(it));
        (!is_allowed).then(|| format!(
            "variable {expression} must call a function, use a built-in variable [{}] or start with a context entry [{}]",
            self.built_in.join(" "),
            self.listed
        ))
    }
}

fn defined_in(scope: &Value) -> Vec<String> {
    let mut entries = scope.as_list().unwrap_or_default().iter().collect::<Vec<_>>();
    walk(scope, &mut FieldPath::root(), &mut |_, value| {
        entries.extend(value.list_at(&["context"]));
        entries.extend(value.list_at(&["attestations"]));
    });
    let prefixes = |entry: &Value| {
        let name = entry.str_at(&["name"]);
        match entry.get("configMap") {
            _ if name.is_empty() => Vec::new(),
            Some(_) => vec![format!("{name}.data"), format!("{name}.metadata")],
            None => vec![name.to_owned()],
        }
    };
    entries.into_iter().flat_map(prefixes).collect()
}
