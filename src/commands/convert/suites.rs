//! A test file for the converted policies, with the results that the classic ones were expected to have.

use std::collections::{BTreeMap, BTreeSet};

use kanon_advisor::convert::{Conversion, Pairing};
use kanon_engine::{Compiled, Operation, Outcome, Stage};
use kanon_offline::runner::{RequestOptions, Response, Runner};
use kanon_offline::world::is_rule_or_its_autogen;
use kanon_value::{FieldPath, Str, Value, value, yaml};

use super::Converted;
use super::files::{Files, laid_out};
use crate::commands::test::{self, Expectation, Fixture, Reach, Row, Subject, Suite, Verdict};
use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::load::{Place, Written};

/// The fields of a result that say what the converted policy's results say anew.
const REPLACED: [&str; 9] = [
    "policy",
    "rule",
    "resource",
    "resources",
    "resourceSpecs",
    "namespace",
    "status",
    "patchedResource",
    "patchedResources",
];

const KEY_ORDER: [&str; 9] = [
    "apiVersion",
    "policy",
    "rule",
    "kind",
    "metadata",
    "name",
    "policies",
    "exceptions",
    "resources",
];

struct Conversions<'a> {
    suite: &'a Suite,
    fixture: &'a Fixture,
    /// With the converted policies in place of the classic ones.
    runner: Runner,
    /// The objects of each file of expected mutations that has to be written.
    patched: BTreeMap<String, Vec<Value>>,
}

/// Adds the file of `suites`, and what they name, if they test a policy that was converted.
pub fn add(suites: &[Suite], converted: &Converted<'_>, files: &mut Files) -> Result<()> {
    let (mut texts, mut own, mut is_changed) = (Vec::new(), Files::new(), false);
    for suite in suites {
        let fixture = Fixture::load(suite, Reach::Nothing, &mut Vec::new())?;
        is_changed |= fixture.policies.accepted().any(|it| converted.of(it.document()).is_some());
        let (text, patched) = rewrite(suite, &fixture, converted)?;
        texts.push(text);
        for named in suite.files() {
            for file in suite.open(named, Place::files)? {
                own.insert(file.canonical()?, file.source()?.text().into());
            }
        }
        for (name, objects) in patched {
            let documents = Vec::from_iter(objects.iter().map(|it| laid_out(it, &[])));
            own.insert(suite.place.canonical()?.with_file_name(name), documents.join("---\n"));
        }
        own.insert(suite.place.canonical()?, texts.join("---\n"));
    }
    for (path, text) in own.into_iter().filter(|_| is_changed) {
        files.entry(path).or_insert(text);
    }
    Ok(())
}

fn rewrite(
    suite: &Suite,
    fixture: &Fixture,
    converted: &Converted<'_>,
) -> Result<(String, BTreeMap<String, Vec<Value>>)> {
    let items = fixture.policies.items().iter().flat_map(|(item, document)| {
        match converted.successors(&document.value).as_slice() {
            [] => vec![item.clone()],
            successors => successors
                .iter()
                .filter_map(|it| kanon_engine::compile(&it.value)?.ok())
                .collect::<Vec<Compiled>>(),
        }
    });
    let mut conversions = Conversions {
        suite,
        fixture,
        runner: fixture.runner.with_set(items.collect()),
        patched: BTreeMap::new(),
    };
    let (rows, mut results, mut comments) =
        (test::rows(suite, fixture)?, Vec::new(), suite.document.comments());
    let mut kept = Vec::from_iter(comments.extract_if(.., |(subject, _)| {
        !suite.expectations.iter().any(|it| is_within(subject, &it.path))
    }));
    for expectation in &suite.expectations {
        let written = suite.document.value.resolve(&expectation.path).cloned().unwrap_or_default();
        let policy =
            fixture.policies.accepted().find(|it| it.name().name == expectation.policy_name());
        let place = FieldPath::of(&["results"]).join(results.len());
        kept.extend(
            comments
                .iter()
                .filter(|it| is_within(&it.0, &expectation.path))
                .map(|it| (place.clone(), it.1.clone())),
        );
        match policy.and_then(|it| converted.of(it.document())) {
            Some(conversion) => {
                let own = rows.iter().filter(|it| it.expected_at == expectation.path);
                results.extend(conversions.results(
                    expectation,
                    &written,
                    own.collect(),
                    conversion,
                )?);
            }
            None => results.push(written),
        }
    }
    if results.is_empty() {
        return Err(Failure::new(format!(
            "{} is not converted, since none of its results is left",
            suite.place
        )));
    }
    let mut document = suite.document.value.clone();
    // Kyverno's command line gives a CEL policy only the Namespaces that it is told of.
    let reads_namespace =
        conversions.runner.set.policies().any(|it| it.traits().reads.namespace_object);
    if reads_namespace && suite.values.is_none() && suite.values_file.is_none() {
        let names = BTreeSet::from_iter(
            fixture
                .triggers
                .iter()
                .map(|it| it.name.namespace.as_str())
                .filter(|it| !it.is_empty()),
        );
        let namespaces = names.into_iter().map(|name| Ok(fixture.runner.world.namespace(name)?));
        document.set_at(
            &["values", "namespaces"],
            Value::from(namespaces.collect::<Result<Vec<_>>>()?),
        );
    }
    document.remove_at(&["name"]);
    document.set_at(&["apiVersion"], "cli.kyverno.io/v1alpha1");
    document.set_at(&["kind"], "Test");
    document.set_at(&["metadata", "name"], suite.name.clone());
    document.set_at(&["results"], Value::from(results));
    let layout =
        yaml::Layout { first_keys: &KEY_ORDER, last_keys: &["result", "results"], comments: &kept };
    Ok((yaml::to_string_laid_out(&document, &layout), conversions.patched))
}

fn is_within(path: &FieldPath, parent: &FieldPath) -> bool {
    path.segments().starts_with(parent.segments())
}

/// What one converted policy is to give for one resource.
struct Expected {
    policy: Str,
    outcome: Outcome,
    operation: Operation,
    /// The object after all mutations, if this policy leaves it so.
    patched: Option<Value>,
}

impl Conversions<'_> {
    fn results(
        &mut self,
        expectation: &Expectation,
        written: &Value,
        mut rows: Vec<&Row>,
        conversion: &Conversion,
    ) -> Result<Vec<Value>> {
        let (mut results, mut lost) = (Vec::<Value>::new(), Vec::new());
        rows.dedup_by(|a, b| (&a.subject, &a.rule) == (&b.subject, &b.rule));
        for row in rows {
            let subject = self.fixture.triggers.iter().find(|it| it.label == row.subject);
            let is_its = |it: &&Pairing| {
                it.rules.first().is_none_or(|own| {
                    is_rule_or_its_autogen(&row.rule, own) || it.rules.contains(&row.rule)
                })
            };
            let expected = match subject.zip(conversion.pairings.iter().find(is_its)) {
                _ if row.checked.is_none() && row.verdict == Verdict::Pass => continue,
                Some((subject, pairing)) if row.verdict == Verdict::Pass => {
                    self.expected(expectation, subject, pairing, conversion)?
                }
                _ => None,
            };
            let Some((subject, expected)) = subject.zip(expected) else {
                lost.push(row.resource.rsplit('/').next().unwrap_or_default());
                continue;
            };
            for Expected { policy, outcome, operation, patched } in expected {
                let mut result = written.clone();
                REPLACED.iter().for_each(|field| drop(result.remove_at(&[field])));
                result.set_at(&["policy"], policy.clone());
                result.set_at(&["result"], outcome.as_str());
                result.set_at(&["kind"], subject.kind.kind.clone());
                if operation != Operation::Create {
                    result.set_at(&["operation"], operation.as_str());
                }
                if let Some(patched) = patched.filter(|_| expectation.patched.is_some()) {
                    result.set_at(
                        &["patchedResources"],
                        self.file_with(patched, &policy, subject, expectation),
                    );
                }
                add_resource(&mut results, result, self.name_of(subject));
            }
        }
        if !lost.is_empty() {
            Diagnostic::warning(format!("the converted test leaves out this result for {}", lost.join(", ")))
                .at(self.suite.locate(&expectation.path))
                .help("the converted policy gives another, or this one does not pass; values cannot stand in for a CEL policy's lookups, so give their objects in a `context` file")
                .print();
        }
        Ok(results)
    }

    /// `None` unless the converted policies do what the classic rule did.
    fn expected(
        &self,
        expectation: &Expectation,
        subject: &Subject,
        pairing: &Pairing,
        conversion: &Conversion,
    ) -> Result<Option<Vec<Expected>>> {
        let Some(policy) = conversion.before.policies().next() else { return Ok(None) };
        let operation = self
            .fixture
            .runner
            .request_for(policy, &subject.object, expectation.operation)?
            .operation;
        let options = RequestOptions { operation: Some(operation), ..RequestOptions::default() };
        let [before, after] = [&self.fixture.runner, &self.runner]
            .map(|it| it.apply(&subject.object, subject.payload, options));
        let (before, after) = (before?, after?);
        let mutated = |all: &[Response<'_>]| {
            Vec::from_iter(
                all.iter().rfind(|it| it.stage == Stage::Mutate).map(|it| it.object.clone()),
            )
        };
        if pairing.stage == Stage::Mutate
            && !conversion.are_same(&mutated(&before), &mutated(&after))
        {
            return Ok(None);
        }
        // Kyverno shows each policy's result with the object that the last one left.
        let last = mutated(&after).pop();
        let own = after.iter().filter(|it| pairing.policies.contains(&it.policy.name().name));
        let expected = Vec::from_iter(own.filter_map(|response| {
            Some(Expected {
                policy: response.policy.name().name.clone(),
                outcome: response.rules.first()?.outcome,
                operation,
                patched: last
                    .clone()
                    .filter(|it| response.stage == Stage::Mutate && *it == response.object),
            })
        }));
        // A policy that is not scored reports its failures as warnings.
        let wanted =
            if expectation.outcome == Outcome::Warn { Outcome::Fail } else { expectation.outcome };
        let looks_up = conversion.after.policies().any(|it| it.traits().reads.lookups);
        let agrees = |outcome| {
            Conversion::agree(pairing.stage, wanted, outcome)
                && (outcome != Outcome::Error || !looks_up)
        };
        let is_same = expected.iter().all(|it| agrees(it.outcome))
            && (!expected.is_empty() || wanted == Outcome::Skip);
        let as_reported = |it: Expected| {
            if it.outcome == wanted { Expected { outcome: expectation.outcome, ..it } } else { it }
        };
        Ok(is_same.then(|| expected.into_iter().map(as_reported).collect()))
    }

    fn name_of(&self, subject: &Subject) -> String {
        let is_shared = self
            .fixture
            .triggers
            .iter()
            .any(|it| it.name.name == subject.name.name && it.name != subject.name);
        if is_shared { subject.name.to_string() } else { subject.name.name.to_string() }
    }

    /// The suite's own file if `patched` is in it, and not with its items in another order.
    fn file_with(
        &mut self,
        patched: Value,
        policy: &str,
        subject: &Subject,
        expectation: &Expectation,
    ) -> String {
        let is_expected =
            |file: &&Written| test::has_object(self.suite, self.fixture, file, &patched);
        if let Some(file) = expectation.patched.as_ref().filter(is_expected) {
            return file.text.to_string();
        }
        let name = format!("patched-by-{policy}.yaml");
        let objects = self.patched.entry(name.clone()).or_default();
        objects.retain(|it| {
            it.str_at(&["kind"]) != subject.kind.kind
                || kanon_engine::ObjectName::of(it) != subject.name
        });
        objects.push(patched);
        name
    }
}

/// Results that differ only in their resources are written as one.
fn add_resource(results: &mut Vec<Value>, mut result: Value, name: String) {
    let is_same = |other: &&mut Value| {
        let mut rest = (*other).clone();
        rest.remove_at(&["resources"]);
        rest == result
    };
    match results.iter_mut().find(is_same).and_then(|it| it.get_mut("resources")?.as_list_mut()) {
        Some(names) if names.contains(&name.as_str().into()) => {}
        Some(names) => names.push(name.into()),
        None => {
            result.set_at(&["resources"], value!([name]));
            results.push(result);
        }
    }
}
