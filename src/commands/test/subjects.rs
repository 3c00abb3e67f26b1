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
        selected.extend(all.iter().filter(|subject| subject.name == *name && in_version(subject)));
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
    if let Some((kind, namespace)) = &expectation.old_scope {
        let mut prefer = |wanted: &dyn Fn(&&Subject) -> bool| {
            if found.iter().any(wanted) {
                found.retain(wanted);
            }
        };
        prefer(&|subject| subject.kind.kind == *kind);
        prefer(&|subject| subject.name.namespace == *namespace);
    }
    found
}
