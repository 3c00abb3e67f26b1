//! Which resources, targets and payloads an expectation is about.

use std::collections::BTreeSet;

use kanon_engine::{GroupVersionKind, ObjectName, RuleResult};
use kanon_offline::runner::Response;
use kanon_value::Value;
use rustc_hash::{FxHashMap, FxHashSet};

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

/// The responses to each trigger for one operation, and the subjects that they are about.
pub struct Run<'f> {
    /// In the triggers' order.
    pub responses: Vec<Vec<Response<'f>>>,
    /// The targets that were patched, and the triggers.
    subjects: Vec<&'f Subject>,
    /// The positions in `subjects`.
    by_name: FxHashMap<&'f str, Vec<usize>>,
    /// The position of the first trigger with each label.
    by_label: FxHashMap<&'f str, usize>,
    /// Of all triggers and targets.
    kinds: FxHashSet<&'f str>,
}

impl<'f> Run<'f> {
    pub fn new(fixture: &'f Fixture, responses: Vec<Vec<Response<'f>>>) -> Self {
        let Fixture { triggers, targets, .. } = fixture;
        let patched = responses.iter().flatten().flat_map(Response::patched_targets);
        let patched = FxHashSet::from_iter(
            patched.map(|(it, _)| (GroupVersionKind::of(it), ObjectName::of(it))),
        );
        let is_patched = |it: &&Subject| patched.contains(&(it.kind.clone(), it.name.clone()));
        let subjects = Vec::from_iter(targets.iter().filter(is_patched).chain(triggers));
        let (mut by_name, mut by_label) = (FxHashMap::<_, Vec<_>>::default(), FxHashMap::default());
        for (position, subject) in subjects.iter().enumerate() {
            by_name.entry(subject.name.name.as_str()).or_default().push(position);
        }
        by_label.extend(triggers.iter().enumerate().rev().map(|(at, it)| (it.label.as_str(), at)));
        let kinds = triggers.iter().chain(targets).map(|it| it.kind.kind.as_str()).collect();
        Self { responses, subjects, by_name, by_label, kinds }
    }

    pub fn responses_to(&self, subject: &Subject) -> &[Response<'f>] {
        let position = self.by_label.get(subject.label.as_str());
        position.and_then(|at| self.responses.get(*at)).map_or(&[], Vec::as_slice)
    }

    /// Those with one of these `names`, in any namespace, in order.
    fn called<'n>(&self, names: impl IntoIterator<Item = &'n str>) -> Vec<&'f Subject> {
        let positions = names.into_iter().filter_map(|name| self.by_name.get(name)).flatten();
        let positions = BTreeSet::from_iter(positions.copied());
        positions.into_iter().filter_map(|at| self.subjects.get(at).copied()).collect()
    }
}

/// The subjects that `expectation` names. If it names none that exists, that is all of them.
pub fn select<'f>(
    expectation: &Expectation,
    fixture: &Fixture,
    run: &Run<'f>,
    selector: &Selector,
    vacuous: &mut Vacuous<'_>,
) -> Vec<&'f Subject> {
    let mut selected = Vec::new();
    for written in &expectation.resources {
        let before = selected.len();
        selected.extend(named(expectation, written, run));
        if selected.len() == before {
            vacuous.no_such_resource(written, fixture.triggers.iter().chain(&fixture.targets));
        }
    }
    for (kind, name) in &expectation.resource_specs {
        let in_version = |subject: &Subject| {
            (&subject.kind.group, &subject.kind.version) == (&kind.group, &kind.version)
        };
        let mut found = run.called([name.name.as_str()]);
        found.retain(|subject| subject.name == *name && in_version(subject));
        prefer(&mut found, |subject| subject.kind.kind == kind.kind);
        selected.append(&mut found);
    }
    if !expectation.kind.is_empty() && !run.kinds.contains(expectation.kind.as_str()) {
        let resources = selected.iter().filter(|it| !it.kind.kind.is_empty());
        resources.take(1).for_each(|it| vacuous.no_such_kind(it));
    }
    if selected.is_empty() {
        selected.clone_from(&run.subjects);
        selected.retain(|subject| {
            selector.accepts_resource(&subject.name.namespace, &subject.name.name)
        });
    }
    selected
}

fn named<'f>(expectation: &Expectation, written: &Written, run: &Run<'f>) -> Vec<&'f Subject> {
    let text = written.text.trim_start_matches("./");
    let has_name = |subject: &&Subject| {
        let ObjectName { namespace, name } = &subject.name;
        name == text || text.split_once('/') == Some((namespace, name))
    };
    let mut found =
        run.called(text.split_once('/').map(|(_, name)| name).into_iter().chain([text]));
    found.retain(has_name);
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
