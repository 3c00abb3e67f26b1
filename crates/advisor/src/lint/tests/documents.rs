//! Builds the documents of the cases, and runs tables of them.

use super::{difference, lint};

type Cases<'a> = &'a [(&'a str, &'a str, &'a [&'a str])];

pub(super) fn policy(rules: &str) -> String {
    format!(
        "{{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {{name: p}}, spec: {{background: false, rules: [{rules}]}}}}"
    )
}

pub(super) fn rule(resources: &str, body: &str) -> String {
    policy(&format!("{{name: r, match: {{any: [{{resources: {{{resources}}}}}]}}, {body}}}"))
}

pub(super) fn on_kind(kind: &str, body: &str) -> String {
    rule(&format!("kinds: [{kind}]"), body)
}

pub(super) fn variable(kind: &str, query: &str) -> String {
    on_kind(
        kind,
        &format!(
            "context: [{{name: team, variable: {{value: a}}}}], validate: {{message: \"{{{{ {query} }}}}\", deny: {{}}}}"
        ),
    )
}

pub(super) fn cel(rule: &str, rest: &str) -> String {
    format!(
        "{{apiVersion: policies.kyverno.io/v1, kind: ValidatingPolicy, metadata: {{name: v}}, spec: {{matchConstraints: {{resourceRules: [{{{rule}}}]}}, {rest}}}}}"
    )
}

pub(super) fn on_resource(resource: &str, expression: &str) -> String {
    let (group, plural) = resource.split_once(':').unwrap_or(("", resource));
    let all = "{name: all, expression: 'dyn(object).?spec.orValue({})'}";
    cel(
        &format!(
            "apiGroups: ['{group}'], apiVersions: [v1], operations: [CREATE], resources: ['{plural}']"
        ),
        &format!(
            "variables: [{}], validations: [{{expression: \"{expression}\"}}]",
            if plural == "pods" { all } else { "" }
        ),
    )
}

#[track_caller]
pub(super) fn table(document: fn(&str, &str) -> String, cases: Cases<'_>) {
    let wrong = cases.iter().filter_map(|(first, second, wanted)| {
        Some(format!(
            "{first}, {second}: {}\n",
            difference(&lint(&document(first, second)), wanted)?
        ))
    });
    let wrong: String = wrong.collect();
    assert!(wrong.is_empty(), "{wrong}");
}
