//! Why a `match`, an `exclude` or `matchConstraints` kept a request out.

use kanon_api::builtin::possible_plurals;
use kanon_api::meta::LabelSelector;
use kanon_engine::classic::{CONTROLLERS_ANNOTATION, autogen_obstacle};
use kanon_engine::trace::Clause;
use kanon_engine::workload::PodTemplate;
use kanon_engine::{GroupVersionKind, ResourceKey};
use kanon_value::{FieldPath, Segment, Value};

use super::field::{Field, PolicyContext, is_secret, masked};
use super::{Step, brief};
use crate::workload::controller_of;

fn is_about_kind(clause: &Clause) -> bool {
    matches!(clause.subject, "kind" | "resource")
}

/// The entry of `any` or `all` that a clause is in.
fn filter_of(clause: &Clause) -> &[Segment] {
    let segments = clause.path.segments();
    let last_index = segments.iter().rposition(|segment| matches!(segment, Segment::Index(_)));
    segments.get(..last_index.map_or(0, |index| index + 1)).unwrap_or_default()
}

/// Whether `clause` is in a filter for other kinds, so that changing it would not help.
pub(super) fn is_for_other_kind(clause: &Clause, all: &[Clause]) -> bool {
    let needs_all = clause.path.segments().contains(&"all".into());
    let is_constraint = clause.path.segments().contains(&"matchConstraints".into());
    all.iter().any(|other| {
        is_about_kind(other)
            && (needs_all || is_constraint || filter_of(other) == filter_of(clause))
    })
}

/// `field` is where the clause was written.
pub(super) fn unmet(scene: &PolicyContext<'_>, clause: &Clause, field: Option<Field>) -> Step {
    let text = match clause.subject {
        "filter" => "this filter has nothing to test, so it selects nothing".into(),
        _ => format!("it selects {}, but {}", brief(&clause.wanted), found(scene, clause)),
    };
    Step { hint: hint(scene, clause), ..Step::decisive(text, [field, in_resource(scene, clause)]) }
}

pub(super) fn excluding(scene: &PolicyContext<'_>, clause: &Clause, field: Option<Field>) -> Step {
    let text = format!("it excludes {}, and {}", brief(&clause.wanted), found(scene, clause));
    Step::decisive(text, [field, in_resource(scene, clause)])
}

fn found(scene: &PolicyContext<'_>, Clause { subject, found, .. }: &Clause) -> String {
    let is_plural = subject.ends_with('s');
    let is_empty = match found {
        Value::Null => true,
        Value::Map(map) => map.is_empty(),
        Value::List(items) => items.is_empty(),
        _ => false,
    };
    let found = match *subject {
        "annotations" if is_secret(scene.object) => &masked(found),
        _ => found,
    };
    match (is_empty, is_plural) {
        (true, true) => format!("there are no {subject}"),
        (true, false) => format!("there is no {subject}"),
        (false, true) => format!("the {subject} are {}", brief(found)),
        (false, false) => format!("the {subject} is {}", brief(found)),
    }
}

fn in_resource(scene: &PolicyContext<'_>, clause: &Clause) -> Option<Field> {
    matches!(clause.subject, "labels" | "annotations")
        .then(|| scene.in_resource(&FieldPath::of(&["metadata", clause.subject])))?
}

fn hint(scene: &PolicyContext<'_>, clause: &Clause) -> Option<String> {
    let kind = scene.object.str_at(&["kind"]);
    match clause.subject {
        "kind" | "resource" => {
            let found = clause.found.as_str()?.to_lowercase();
            let mut wanted = clause.wanted.list_at(&[]).iter().filter_map(Value::as_str);
            let is_same = |it: &str| {
                it.rsplit('/').next().is_some_and(|it| it.to_lowercase().starts_with(&found))
            };
            wanted
                .any(is_same)
                .then(|| format!("its apiVersion is {}", scene.object.at(&["apiVersion"])))
        }
        "labels" => {
            let selector: LabelSelector = kanon_api::decode(&clause.wanted, &clause.path).ok()?;
            let templates = PodTemplate::all_in(scene.object).ok()?;
            let mut labels = templates.iter().map(|it| it.content.at(&["metadata", "labels"]));
            labels.any(|labels| !labels.is_null() && selector.matches(labels)).then(|| {
                format!("the Pod template has these labels, but a selector reads the {kind}'s own")
            })
        }
        "namespace labels" if !scene.case.has_namespaces => {
            let mut labels = clause.found.as_map().into_iter().flatten();
            labels
                .all(|(key, _)| key == "kubernetes.io/metadata.name")
                .then(|| "without --cluster, a namespace's labels come from its manifest among the resources, or from --values-file".into())
        }
        _ => None,
    }
}

/// Why a rule for Pods has no counterpart for this controller, if that is what `clauses` come to.
pub(super) fn missing_autogen(scene: &PolicyContext<'_>, clauses: &[Clause]) -> Option<Step> {
    PodTemplate::all_in(scene.object).ok()?.first()?;
    let kind = GroupVersionKind::of(scene.object);
    let (is_custom, kind) = (controller_of(&kind).is_none(), kind.kind.as_str());
    let is_pod = |name: &Value| matches!(name.as_str(), Some("Pod" | "v1/Pod" | "pods"));
    clauses.iter().find(|it| is_about_kind(it) && it.wanted.list_at(&[]).iter().any(is_pod))?;
    let plurals = possible_plurals(kind).into_iter().map(ResourceKey::Resource);
    let own = Vec::from_iter(plurals.chain([ResourceKey::Kind(kind.into())]));
    let policy = scene.policy();
    if policy.traits().interests.iter().any(|interest| own.contains(&interest.resource)) {
        return None;
    }
    let hint = Some(format!("the {kind} is not checked, but each of its Pods is"));
    if is_custom && !policy.kind().is_native() {
        let text = format!("autogen covers a {kind} only if the policy names it as a controller");
        return Some(Step { hint, ..Step::decisive(text, []) });
    }
    let path = match policy.as_rules() {
        Some(rules) => autogen_obstacle(rules.spec())
            .unwrap_or_else(|| FieldPath::of(&["metadata", "annotations", CONTROLLERS_ANNOTATION])),
        None if policy.document().at(&["spec", "autogen"]).is_null() => {
            FieldPath::of(&["spec", "matchConstraints"])
        }
        None => FieldPath::of(&["spec", "autogen"]),
    };
    let has_autogen = !policy.kind().is_native() && policy.document().resolve(&path).is_some();
    has_autogen.then(|| Step {
        hint,
        ..Step::decisive(
            format!("autogen makes no rule for a {kind}, because of {path}"),
            [scene.in_policy(&path)],
        )
    })
}
