//! A List of policies, exceptions and resources, through checks, lints, conversion, every stage
//! and explanation. Tracing changes no result, a patch rebuilds what the engine made, and a
//! namespaced policy stays in its namespace.
#![no_main]

use std::cell::RefCell;

use jiff::Timestamp;
use kanon_advisor::{convert, explain, lint::Linter};
use kanon_engine::trace::Trace;
use kanon_engine::{
    ApiResource, Effect, Environment, Evaluation, GroupVersionKind, LookupError, ObjectName,
    Operation, Origin, PolicyResult, PolicySet, Request, ResourceName, ResourceQuery, Settings,
    Stage, checks, compile, patch, report,
};
use kanon_fuzz::tree;
use kanon_value::{Document, Source, Str, Value};

const NOW: Timestamp = Timestamp::constant(1_700_000_000, 0);

/// Serves the built-in kinds and the List's resources.
struct Cluster<'a> {
    objects: &'a [Document],
    namespaces_read: RefCell<Vec<Str>>,
}

impl Environment for Cluster<'_> {
    fn now(&self) -> Timestamp {
        NOW
    }

    fn random_seed(&self) -> u64 {
        1
    }

    fn discover(&self, name: ResourceName<'_>) -> Result<Vec<ApiResource>, LookupError> {
        let served = kanon_api::builtin::resources().iter().map(|it| ApiResource {
            kind: GroupVersionKind::new(&it.api_version(), it.kind),
            plural: it.plural.into(),
            subresource: Str::default(),
            namespaced: it.namespaced,
        });
        let selects = |it: &ApiResource| match name {
            ResourceName::Kind(kind) => kind.matches(&it.kind, ""),
            ResourceName::Plural { plural, .. } => it.plural == plural,
        };
        Ok(served.filter(selects).collect())
    }

    fn get(&self, resource: &ApiResource, namespace: &str, _: &str) -> Result<Value, LookupError> {
        let found = self.list(ResourceQuery { resource, namespace, selector: None })?.pop();
        found.ok_or_else(|| LookupError::NotFound("not found".into()))
    }

    fn list(&self, query: ResourceQuery<'_>) -> Result<Vec<Value>, LookupError> {
        self.namespaces_read.borrow_mut().push(query.namespace.into());
        let is_wanted = |object: &Value| {
            GroupVersionKind::of(object) == query.resource.kind
                && ["", &ObjectName::of(object).namespace].contains(&query.namespace)
        };
        Ok(self.objects.iter().map(|it| it.value.clone()).filter(is_wanted).collect())
    }
}

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    tree::mutate(data, size, max_size, seed)
});

libfuzzer_sys::fuzz_crossover!(|first: &[u8], second: &[u8], output: &mut [u8], seed: u32| {
    tree::cross(first, second, output, seed)
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(Ok(list)) = Source::new("input", bytes).ok().and_then(|it| it.documents().next())
    else {
        return;
    };
    let (mut compiled, mut documents, mut objects) = (Vec::new(), Vec::new(), Vec::new());
    let mut linter = Linter::new(NOW);
    for item in list.items() {
        linter.learn(&item.value);
        let Some(result) = compile(&item.value) else {
            objects.push(item);
            continue;
        };
        // Linting takes longer than all the rest, so a quarter of the inputs get it.
        if bytes.len().is_multiple_of(4) {
            checks::check(&item.value, &checks::Context::default()).refusal();
            linter.check(&item.value);
        }
        compiled.extend(result);
        documents.push(item);
    }
    let set = PolicySet::from_iter(compiled);
    for policy in set.policies().filter(|_| bytes.len() % 4 == 1) {
        let _ = convert::convert(policy, set.exceptions_of(policy), &[]);
    }
    let cluster = Cluster { objects: &objects, namespaces_read: RefCell::default() };
    for resource in objects.iter().filter(|it| it.value.as_map().is_some()).take(3) {
        let (request, trace) = (request_for(&resource.value), Trace::default());
        let results = evaluate(&set, &request, &cluster, Some(&trace));
        assert_eq!(summary(&results), summary(&evaluate(&set, &request, &cluster, None)));
        let (origin, events) = (request.origin, &trace.take());
        explain::explain(&explain::Case {
            resource,
            origin,
            documents: &documents,
            results: &results,
            events,
        });
    }
});

/// The object's size chooses the operation.
fn request_for(object: &Value) -> Request {
    let plural = kanon_api::builtin::guess_plural(object.str_at(&["kind"]));
    let request = |origin| Request::create(origin, object.clone(), &plural);
    match object.json_size() % 8 {
        0 => request(Origin::Scan),
        1 => request(Origin::Admission).with_operation(Operation::Update),
        2 => request(Origin::Admission).with_operation(Operation::Delete),
        _ => request(Origin::Admission),
    }
}

fn evaluate(
    set: &PolicySet,
    request: &Request,
    cluster: &Cluster<'_>,
    trace: Option<&Trace>,
) -> Vec<PolicyResult> {
    let (settings, mut results) = (Settings::default(), Vec::new());
    let mut evaluation = Evaluation::new(set, request, cluster, &settings);
    if let Some(trace) = trace {
        evaluation = evaluation.traced(trace);
    }
    for stage in Stage::ALL {
        for policy in set.policies().filter(|policy| policy.has_stage(stage)) {
            let result = evaluation.run_policy(stage, policy);
            let mut reached = cluster.namespaces_read.take();
            reached.extend(result.rules.iter().flat_map(|rule| &rule.effects).filter_map(
                |effect| match effect {
                    Effect::Generate { object, .. }
                    | Effect::MutateTarget { original: object, .. } => {
                        Some(ObjectName::of(object).namespace)
                    }
                    Effect::Delete => None,
                },
            ));
            let home = &policy.name().namespace;
            assert!(
                !policy.kind().is_namespaced() || reached.iter().all(|it| it == home),
                "{reached:?}"
            );
            results.push(result);
        }
    }
    let (before, after) = (&request.object, evaluation.object());
    if before.as_map().is_some() {
        assert_eq!(patch::apply(before, &patch::diff(before, after)).as_ref(), Ok(after));
    }
    results
}

fn summary(results: &[PolicyResult]) -> Vec<String> {
    let entries = results.iter().flat_map(|result| {
        result
            .rules
            .iter()
            .map(|rule| report::Entry::new(&result.policy, rule, NOW).with_effects(&rule.effects))
    });
    entries.map(|entry| serde_json::to_string(&entry).unwrap()).collect()
}
