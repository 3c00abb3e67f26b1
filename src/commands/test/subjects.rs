//! Which resources, targets and payloads an expectation is about.

use kanon_engine::{GroupVersionKind, ObjectName, RuleResult};
use kanon_offline::runner::Response;
use kanon_value::Value;

use super::fixture::{Fixture, Subject};
use super::selector::Selector;
use super::suite::Expectation;
use super::vacuous::Vacuous;
use crate::load::Written;

fn is_same(subject: &Subject, object: &Value) -> bool {
    subject.name == ObjectName::of(object) && subject.kind == GroupVersionKind::of(object)
}

/// The first rule of `response` that patched `subject`, and what it made of it.
pub fn patch_of<'r>(
    subject: &Subject,
    response: &'r Response<'_>,
) -> Option<(&'r Value, &'r RuleResult)> {
    response.patched_targets().find(|(patched, _)| is_same(subject, patched))
}

/// The subjects that `expectation` names. If it names none that exists, that is all of them.
pub fn select<'f>(
    expectation: &Expectation,
    fixture: &'f Fixture,
    run: &[Vec<Response<'_>>],
    selector: &Selector,
    vacuous: &mut Vacuous<'_>,
) -> Vec<&'f Subject> {
    let is_patched = |target: &&Subject| {
        run.iter().flatten().any(|response| patch_of(target, response).is_some())
    };
    let all: Vec<&Subject> =
        fixture.targets.iter().filter(is_patched).chain(&fixture.triggers).collect();
    let mut selected = Vec::new();
    for written in &expectation.resources {
        let before = selected.len();
        selected.extend(named(expectation, written, &all));
        if selected.len() == before {
            vacuous.no_such_resource(written, fixture.triggers.iter().chain(&fixture.targets));
        }
    }
    for (kind, name) in &expectation.resource_specs {
        let in_version = |subject: &Subject| {
            (&subject.kind.group, &subject.kind.version) == (&kind.group, &kind.version)
        };
        let mut found = all.clone();
        found.retain(|subject| subject.name == *name && in_version(subject));
        prefer(&mut found, |subject| subject.kind.kind == kind.kind);
        selected.append(&mut found);
    }
    let mut given = fixture.triggers.iter().chain(&fixture.targets);
    if !expectation.kind.is_empty() && given.all(|it| it.kind.kind != expectation.kind) {
        let resources = selected.iter().filter(|it| !it.kind.kind.is_empty());
        resources.take(1).for_each(|it| vacuous.no_such_kind(it));
    }
    if selected.is_empty() {
        selected = all;
        selected.retain(|subject| {
            selector.accepts_resource(&subject.name.namespace, &subject.name.name)
        });
    }
    selected
}

fn named<'f>(
    expectation: &Expectation,
    written: &Written,
    all: &[&'f Subject],
) -> Vec<&'f Subject> {
    let text = written.text.trim_start_matches("./");
    let has_name = |subject: &&Subject| {
        let ObjectName { namespace, name } = &subject.name;
        name == text || text.split_once('/') == Some((namespace, name))
    };
    let mut found: Vec<&Subject> = all.iter().copied().filter(has_name).collect();
    prefer(&mut found, |subject| subject.kind.kind == expectation.kind);
    prefer(&mut found, |subject| {
        !expectation.old_namespace.is_empty() && subject.name.namespace == expectation.old_namespace
    });
    found
}

/// Keeps those that are `wanted`, if any is. Kyverno reads neither field, so suites have them wrong.
fn prefer(found: &mut Vec<&Subject>, wanted: impl Fn(&&Subject) -> bool) {
    if found.iter().any(&wanted) {
        found.retain(wanted);
    }
}
