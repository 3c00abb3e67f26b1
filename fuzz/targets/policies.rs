//! A List of policies, exceptions and resources, through checks, lints, conversion, admission,
//! a scan and explanation. Tracing changes no result, a patch rebuilds what the engine made, and a
//! namespaced policy stays in its namespace.
#![no_main]

use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use kanon_advisor::{convert, explain, lint::Linter};
use kanon_engine::admission::{AdmissionChain, AdmitOptions, Part, kyverno_cli};
use kanon_engine::scan::ScanOptions;
use kanon_engine::trace::Trace;
use kanon_engine::{
    ApiResource, Catalog, Effect, Environment, GroupVersionKind, LookupError, ObjectName,
    Operation, Origin, Policy, PolicyResult, PolicySet, Request, ResourceName, ResourceQuery,
    Settings, admit, checks, compile, patch, report, scan,
};
use kanon_fuzz::tree;
use kanon_value::{Document, Source, Value};

const NOW: Timestamp = Timestamp::constant(1_700_000_000, 0);

static CATALOG: LazyLock<Catalog> = LazyLock::new(Catalog::built_in);

/// Serves the built-in kinds and the List's resources.
struct Cluster<'a> {
    objects: &'a [Document],
    /// The one that asks.
    policy: Option<&'a Policy>,
}

impl Environment for Cluster<'_> {
    fn now(&self) -> Timestamp {
        NOW
    }

    fn random_seed(&self) -> u64 {
        1
    }

    fn for_policy<'a>(&'a self, policy: &'a Policy) -> Option<Box<dyn Environment + 'a>> {
        Some(Box::new(Cluster { objects: self.objects, policy: Some(policy) }))
    }

    fn discover(&self, name: ResourceName<'_>) -> Result<Vec<ApiResource>, LookupError> {
        Ok(CATALOG.select(name).into_iter().map(|served| served.resource.clone()).collect())
    }

    fn get(&self, resource: &ApiResource, namespace: &str, _: &str) -> Result<Value, LookupError> {
        let found = self.list(ResourceQuery { resource, namespace, selector: None })?.pop();
        found.ok_or_else(|| LookupError::NotFound("not found".into()))
    }

    fn list(&self, query: ResourceQuery<'_>) -> Result<Vec<Value>, LookupError> {
        assert_confined(self.policy.unwrap(), query.namespace);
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
        let _ =
            convert::convert(policy, set.exceptions_of(policy), &kanon_engine::Catalog::built_in());
    }
    let steps = kyverno_cli::steps(&set);
    let chain = AdmissionChain::new(
        Arc::new(set),
        Settings::default(),
        Default::default(),
        Default::default(),
    );
    let cluster = Cluster { objects: &objects, policy: None };
    for resource in objects.iter().filter(|it| it.value.as_map().is_some()).take(3) {
        let request = request_for(&resource.value);
        let part = match request.origin {
            Origin::Manifest => Part::KyvernoCli(&steps),
            _ => Part::WholeRequest,
        };
        let trace = Trace::default();
        let results = evaluate(&chain, part, &request, &cluster, Some(&trace));
        assert_eq!(summary(&results), summary(&evaluate(&chain, part, &request, &cluster, None)));
        explain::explain(&explain::Case {
            resource,
            has_namespaces: true,
            documents: &explain::Documents::new(&documents),
            results: &results,
            events: &trace.take(),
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
        3 => request(Origin::Manifest),
        _ => request(Origin::Admission),
    }
}

fn assert_confined(policy: &Policy, namespace: &str) {
    assert!(!policy.kind().is_namespaced() || policy.name().namespace == namespace, "{namespace}");
}

fn evaluate(
    chain: &AdmissionChain,
    part: Part<'_>,
    request: &Request,
    cluster: &Cluster<'_>,
    trace: Option<&Trace>,
) -> Vec<PolicyResult> {
    if request.origin == Origin::Scan {
        let options = ScanOptions { trace, ..ScanOptions::default() };
        return scan(chain.set(), request, cluster, chain.settings(), options);
    }
    let decision =
        admit(chain, request, cluster, AdmitOptions { part, trace, ..Default::default() });
    for result in &decision.results {
        for effect in result.rules.iter().flat_map(|rule| &rule.effects) {
            if let Effect::Generate { object, .. } | Effect::MutateTarget { original: object, .. } =
                effect
            {
                assert_confined(&result.policy, &ObjectName::of(object).namespace);
            }
        }
    }
    let (before, after) = (&request.object, &decision.object);
    if before.as_map().is_some() {
        assert_eq!(patch::apply(before, &patch::diff(before, after)).as_ref(), Ok(after));
    }
    decision.results
}

fn summary(results: &[PolicyResult]) -> Vec<String> {
    let entries = results.iter().flat_map(|result| {
        result.rules.iter().map(|rule| {
            let mut entry = report::result(&result.policy, rule, NOW);
            report::add_effects(&mut entry, &rule.effects);
            entry
        })
    });
    entries.map(|entry| serde_json::to_string(&entry).unwrap()).collect()
}
