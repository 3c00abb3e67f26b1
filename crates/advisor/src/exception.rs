//! Writes the narrowest exceptions that let a resource in.

use jiff::Timestamp;
use kanon_api::meta::ObjectReference;
use kanon_engine::{
    Cause, Outcome, Policy, PolicyId, PolicyKind, PolicyResult, RuleResult, Stage, classic,
};
use kanon_value::{Map, Str, Value, value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::workload::{Answer, RequestKind, Submission, name_prefix};

const LONGEST_NAME: usize = 253;

/// What the author of an exception chooses.
#[derive(Clone, Debug)]
pub struct Terms {
    pub namespace: Str,
    pub expires_at: Timestamp,
    /// Whether failures that are only audited are waived too.
    pub audited: bool,
    /// Whether a Pod security rule is waived only for the controls that fail.
    pub by_control: bool,
}

/// A result that stands in the way of a submission.
#[derive(Clone, Copy)]
pub struct Obstacle<'a> {
    pub submission: &'a Submission,
    /// The submitted object as the policy saw it, after the earlier mutations.
    judged: &'a Value,
    pub result: &'a PolicyResult,
    pub rule: &'a RuleResult,
}

impl Obstacle<'_> {
    /// Whether one exception would be written for both.
    pub fn is_like(&self, other: &Self) -> bool {
        let resource = ObjectReference::default();
        self.result.policy.id() == other.result.policy.id()
            && self.rule.rule == other.rule.rule
            && ExceptedObjects::of(&resource, self) == ExceptedObjects::of(&resource, other)
    }
}

/// What must be waived first. Nothing after a failed mutation counts yet, since it may pass once the
/// policy's other changes are kept.
pub fn obstacles<'a>(answers: &'a [Answer], terms: &Terms) -> Vec<Obstacle<'a>> {
    let mut found = Vec::new();
    for Answer { submission, decision } in answers {
        let mut judged = &submission.object;
        for result in &decision.results {
            let is_audited = terms.audited && result.stage <= Stage::Validate;
            let rules = result.rules.iter();
            let rules = rules.filter(|it| it.refuses || is_audited && it.outcome == Outcome::Fail);
            found.extend(rules.map(|rule| Obstacle { submission, judged, result, rule }));
            if result.stage == Stage::Mutate && result.refuses() {
                break;
            }
            judged = result.patched.as_ref().unwrap_or(judged);
        }
    }
    found
}

/// One exception for each policy among `obstacles`, except the native ones, which take none.
pub fn draft(resource: &Value, obstacles: &[Obstacle<'_>], terms: &Terms) -> Vec<Value> {
    let resource = ObjectReference::of(resource);
    let (mut policies, mut by_policy) = (Vec::new(), FxHashMap::<_, Vec<_>>::default());
    for obstacle in obstacles {
        let own = by_policy.entry(obstacle.result.policy.id()).or_default();
        policies.extend(own.is_empty().then(|| obstacle.result.policy.id()));
        own.push(obstacle);
    }
    let names = obstacles.iter().map(|it| (&it.result.policy.name().name, it.result.policy.kind()));
    let names = FxHashSet::from_iter(names);
    let for_policy = |policy: PolicyId| {
        let own = by_policy.get(&policy)?;
        let policy = &own.first()?.result.policy;
        let mut selections = distinct(own.iter().map(|it| ExceptedObjects::of(&resource, it)));
        selections.sort_by_key(|selection| selection.labels.is_some());
        let mut exception = match policy.kind() {
            native if native.is_native() => return None,
            classic if classic.has_rules() => classic_exception(policy, own, &selections, terms),
            _ => cel_exception(policy, &resource.namespace, &selections, terms),
        };
        let elsewhere =
            if terms.namespace == resource.namespace { "" } else { &resource.namespace };
        let has_namesake = PolicyKind::ALL.iter().any(|other| {
            names.contains(&(&policy.name().name, *other))
                && *other != policy.kind()
                && other.has_rules() == policy.kind().has_rules()
        });
        let kind = if has_namesake { policy.kind().as_str() } else { "" };
        let name =
            object_name(&[kind, &policy.name().name, elsewhere, &resource.kind, &resource.name]);
        exception.set_at(&["kind"], "PolicyException");
        exception.set_at(&["metadata", "name"], name);
        exception.set_at(&["metadata", "namespace"], terms.namespace.clone());
        Some(exception)
    };
    policies.into_iter().filter_map(for_policy).collect()
}

/// A valid object name made of `parts`, which may be any text.
pub fn object_name(parts: &[&str]) -> String {
    let present: Vec<&str> = parts.iter().copied().filter(|part| !part.is_empty()).collect();
    let joined = present.join("-").to_lowercase();
    let valid = joined
        .chars()
        .map(|letter| if letter.is_ascii_alphanumeric() || letter == '.' { letter } else { '-' });
    let name: String = valid.take(LONGEST_NAME).collect();
    let labels = name.split('.').map(|label| label.trim_matches('-'));
    labels.filter(|label| !label.is_empty()).collect::<Vec<_>>().join(".")
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.fold(Vec::new(), |mut kept, item| {
        if !kept.contains(&item) {
            kept.push(item);
        }
        kept
    })
}

/// The objects of one kind that an exception is for.
#[derive(PartialEq)]
struct ExceptedObjects {
    kind: Str,
    namespace: Str,
    /// The whole name, or with `labels`, what it starts with.
    name: String,
    /// For what a controller makes. `web-` alone would also select the Pods of `web-admin`.
    labels: Option<Map>,
}

impl ExceptedObjects {
    fn of(resource: &ObjectReference, Obstacle { submission, judged, .. }: &Obstacle<'_>) -> Self {
        const LABELS: &[&str] = &["metadata", "labels"];
        let Submission { request_kind, object, .. } = submission;
        // A label that a mutation adds may differ from one request to the next.
        let keys = object.at(LABELS).as_map().into_iter().flat_map(|labels| labels.keys());
        let labels = keys
            .filter_map(|key| Some((key.clone(), judged.at(LABELS).get(key)?.clone())))
            .collect();
        let is_made = *request_kind == RequestKind::CreateByController;
        Self {
            kind: object.str_at(&["kind"]).into(),
            namespace: resource.namespace.clone(),
            name: if is_made { name_prefix(&resource.name) } else { resource.name.to_string() },
            labels: is_made.then_some(labels),
        }
    }

    fn filter(&self) -> Value {
        let any_ending = if self.labels.is_some() { "*" } else { "" };
        let name = format!("{}{any_ending}", self.name.replace('*', "?"));
        let mut filter = value!({"kinds": [self.kind], "names": [name]});
        if !self.namespace.is_empty() {
            filter.set_at(&["namespaces"], value!([self.namespace]));
        }
        if let Some(labels) = self.labels.clone().filter(|labels| !labels.is_empty()) {
            filter.set_at(&["selector", "matchLabels"], labels);
        }
        value!({"resources": filter})
    }

    /// It cannot fail, since an error in an exception would refuse the requests of others.
    fn expression(&self) -> String {
        let (kind, name) = (Value::from(self.kind.clone()), Value::from(self.name.as_str()));
        let mut tests = vec![format!("request.kind.kind == {kind}")];
        tests.push(match &self.labels {
            None => format!("object.?metadata.?name.orValue(\"\") == {name}"),
            Some(_) => {
                let field = if self.kind == "Pod" { "generateName" } else { "name" };
                format!("object.?metadata.?{field}.orValue(\"\").startsWith({name})")
            }
        });
        tests.extend(self.labels.iter().flatten().map(|(key, value)| {
            let key = Value::from(key.clone());
            format!("object.?metadata.?labels[?{key}] == optional.of({value})")
        }));
        tests.join(" && ")
    }
}

fn classic_exception(
    policy: &Policy,
    obstacles: &[&Obstacle<'_>],
    selections: &[ExceptedObjects],
    terms: &Terms,
) -> Value {
    let rules = distinct(obstacles.iter().map(|it| it.rule.rule.replace('*', "?")));
    let filters: Value = selections.iter().map(ExceptedObjects::filter).collect();
    let mut exception = value!({
        "apiVersion": "kyverno.io/v2",
        "metadata": {"labels": {"cleanup.kyverno.io/ttl": terms.expires_at.strftime("%Y-%m-%dT%H%M%SZ").to_string()}},
        "spec": {"exceptions": [{"policyName": policy.name().to_string(), "ruleNames": rules}], "match": {"any": filters}},
    });
    let controls =
        distinct(obstacles.iter().filter(|_| terms.by_control).flat_map(|it| failed_controls(it)));
    if !controls.is_empty() {
        exception.set_at(&["spec", "podSecurity"], controls);
    }
    exception
}

/// The Pod security controls that an obstacle names, as an exception lists them.
fn failed_controls(Obstacle { rule, .. }: &Obstacle<'_>) -> Vec<Value> {
    let Cause::Classic(classic::Cause::PodSecurity { report, .. }) = &rule.cause else {
        return Vec::new();
    };
    let exemption = |(name, images): (&str, Vec<Str>)| {
        let mut exemption = value!({"controlName": name});
        if !images.is_empty() {
            let images = distinct(images.iter().map(Str::as_str));
            exemption.set_at(&["images"], Value::from_iter(images));
        }
        exemption
    };
    report.uncovered().map(exemption).collect()
}

fn cel_exception(
    policy: &Policy,
    namespace: &str,
    selections: &[ExceptedObjects],
    terms: &Terms,
) -> Value {
    let mut conditions = Vec::new();
    if !namespace.is_empty() {
        let expression = format!("request.?namespace.orValue(\"\") == {}", Value::from(namespace));
        conditions.push(value!({"name": "namespace", "expression": expression}));
    }
    let alternatives: Vec<String> = selections.iter().map(ExceptedObjects::expression).collect();
    conditions.push(value!({"name": "resource", "expression": alternatives.join(" ||\n")}));
    value!({"apiVersion": "policies.kyverno.io/v1", "spec": {
        "policyRefs": [{"kind": policy.kind().as_str(), "name": policy.name().name}],
        "matchConditions": conditions,
        "expiresAt": terms.expires_at.to_string(),
    }})
}

#[cfg(test)]
mod tests {
    #[test]
    fn any_text_gives_a_valid_name() {
        assert_eq!(
            super::object_name(&["p", "No tags, e.g. latest...", "", "web."]),
            "p-no-tags--e.g.latest.web"
        );
    }
}
