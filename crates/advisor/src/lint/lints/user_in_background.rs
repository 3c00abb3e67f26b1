use std::collections::BTreeSet;

use kanon_value::Segment::{Index, Key};
use kanon_value::{FieldPath, Map, Value, yaml};

use super::{Lint, LintedDocument, Reporter, Severity};
use crate::lint::subject::refusals;

pub(super) static LINT: Lint = Lint {
    code: "K005",
    name: "user-in-background",
    summary: "A background policy that asks who sent the request",
    severity: Severity::Error,
    warns_on_admission: false,
    check,
};

fn check(subject: &LintedDocument<'_>, report: &mut Reporter<'_>) {
    // Without rules, setting `background` below would make a spec, and so change what is refused.
    if subject.rules().is_empty() || subject.refusals().is_empty() {
        return;
    }
    // What is refused here, but not in the same policy without scans, is refused because of them.
    let mut at_admission = subject.document.clone();
    at_admission.set_at(&["spec", "background"], false);
    let anyway: BTreeSet<FieldPath> =
        refusals(&at_admission).into_iter().map(|error| error.path).collect();
    let is_kind = |path: &FieldPath| path.segments().contains(&"kinds".into());
    let paths = subject.refusals().iter().map(|error| &error.path);
    let paths: BTreeSet<_> = paths.filter(|it| !anyway.contains(it) && !is_kind(it)).collect();
    let mut split = split(&at_admission, &paths);
    let help = match split {
        Some(_) => "set `spec.background: false`; to keep the reports too, split the policy in two",
        None => "set `spec.background: false`",
    };
    for path in paths {
        let written = subject.document.resolve(path).and_then(Value::as_str);
        let what = match (written, path.segments().last()) {
            (None, Some(Key(field))) => format!("`{field}`"),
            _ => "this variable".into(),
        };
        let message =
            format!("{what} needs a user, but `spec.background` is on and a scan has none");
        report.add(path, message, help).replacement = split.take();
    }
}

/// The policy for admission only, and an audit of its validate rules that does not ask who.
fn split(at_admission: &Value, about_user: &BTreeSet<&FieldPath>) -> Option<String> {
    let mut audit = at_admission.clone();
    let removed: BTreeSet<FieldPath> = about_user.iter().map(|path| clause_of(path)).collect();
    removed.iter().rev().for_each(|path| drop(audit.remove_path(path)));
    let rules = audit.list_at(&["spec", "rules"]).iter().filter(|it| it.get("validate").is_some());
    let rules: Vec<Value> = rules.cloned().map(as_audit).collect();
    if rules.is_empty() {
        return None;
    }
    audit.set_at(
        &["spec"],
        Map::from_iter([("background", Value::from(true)), ("rules", rules.into())]),
    );
    let mut halves = [("enforce", at_admission.clone()), ("audit", audit)];
    for (suffix, half) in &mut halves {
        let name = format!("{}-{suffix}", half.str_at(&["metadata", "name"]));
        half.set_at(&["metadata", "name"], name);
    }
    let [(_, enforce), (_, audit)] = halves;
    let is_accepted = refusals(&enforce).is_empty() && refusals(&audit).is_empty();
    is_accepted.then(|| format!("{}---\n{}", yaml::to_string(&enforce), yaml::to_string(&audit)))
}

/// The least that must go with the field at `path`, so that its rule applies to every user.
fn clause_of(path: &FieldPath) -> FieldPath {
    let segments = path.segments();
    let kept = match segments.get(3..).unwrap_or_default() {
        [Key(block), ..] if block == "match" => segments.len(),
        [Key(block), Key(list), Index(_), ..]
            if matches!((&**block, &**list), ("preconditions", "all") | ("exclude", "any")) =>
        {
            6
        }
        [Key(block), _, ..] if block == "preconditions" => 5,
        [Key(block), ..] if block == "exclude" => 4,
        _ => 3,
    };
    segments.iter().take(kept).cloned().collect()
}

fn as_audit(mut rule: Value) -> Value {
    rule.set_at(&["validate", "failureAction"], "Audit");
    rule.remove_at(&["validate", "failureActionOverrides"]);
    for keys in
        [&["preconditions", "all"][..], &["preconditions"], &["exclude", "any"], &["exclude"]]
    {
        let part = rule.at(keys);
        if part.as_list().is_some_and(<[_]>::is_empty) || part.as_map().is_some_and(Map::is_empty) {
            rule.remove_at(keys);
        }
    }
    rule
}
