//! Whole policies, run through the engine against a small cluster held in memory.

mod exceptions;
mod generating;
mod mutating;
mod native;
mod validating;

use std::cell::RefCell;

use jiff::Timestamp;
use kanon_api::builtin;
use kanon_value::{Value, yaml};

use crate::trace::{Event, Trace};
use crate::{
    ApiResource, Environment, Evaluation, GroupVersionKind, LookupError, Method, ObjectName,
    Origin, Outcome, PolicyResult, PolicySet, Request, ResourceName, ResourceQuery, RuleResult,
    Settings, Stage, compile,
};

const NOW: &str = "2030-01-01T00:00:00Z";
const PODS: &str = "matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [pods], operations: [CREATE]}]}";
const POD: &str = "{apiVersion: v1, kind: Pod, metadata: {name: web, namespace: shop, labels: {app: web}}, spec: {containers: [{name: a, image: nginx}]}}";

fn parse(text: &str) -> Value {
    yaml::parse(text).unwrap()
}

/// A document named `p` with the fields of `spec`, one on each line.
fn document(kind: &str, spec: &[&str]) -> String {
    let version = if kind.contains("Admission") {
        "admissionregistration.k8s.io/v1"
    } else {
        "policies.kyverno.io/v1"
    };
    let fields: String = spec.iter().map(|field| format!("  {field}\n")).collect();
    format!(
        "---\napiVersion: {version}\nkind: {kind}\nmetadata: {{name: p, namespace: shop}}\nspec:\n{fields}"
    )
}

fn policies(text: &str) -> PolicySet {
    yaml::parse_all(text)
        .unwrap()
        .iter()
        .map(|document| compile(document).unwrap().unwrap())
        .collect()
}

fn refusal(text: &str) -> String {
    compile(&parse(text)).unwrap().unwrap_err().iter().map(|error| format!("{error}\n")).collect()
}

fn create(object: &str) -> Request {
    let object = parse(object);
    let plural = builtin::guess_plural(object.str_at(&["kind"]));
    Request::create(Origin::Admission, object, &plural)
}

fn controller(api_version: &str, kind: &str, spec: &str) -> Request {
    create(&format!(
        "{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: web, namespace: shop}}, spec: {spec}}}"
    ))
}

#[derive(Default)]
struct Cluster {
    objects: Vec<Value>,
    is_down: bool,
    posts: RefCell<Vec<(String, Value)>>,
}

impl Cluster {
    fn of(objects: &[&str]) -> Self {
        Self { objects: objects.iter().map(|object| parse(object)).collect(), ..Self::default() }
    }

    /// Also checks that tracing changes nothing.
    fn traced(
        &self,
        text: &str,
        stage: Stage,
        request: &Request,
    ) -> (Option<PolicyResult>, Vec<Event>) {
        let (set, settings, trace) = (policies(text), Settings::default(), Trace::default());
        let plain = Evaluation::new(&set, request, self, &settings).run(stage, |_| true).pop();
        let traced = Evaluation::new(&set, request, self, &settings)
            .traced(&trace)
            .run(stage, |_| true)
            .pop();
        let summary = |result: &PolicyResult| {
            (result.rules.iter().map(outcome).collect::<Vec<_>>(), result.patched.clone())
        };
        assert_eq!(plain.as_ref().map(summary), traced.as_ref().map(summary));
        (plain, trace.take())
    }

    fn results(&self, text: &str, stage: Stage, request: &Request) -> Vec<RuleResult> {
        self.traced(text, stage, request).0.map(|result| result.rules).unwrap_or_default()
    }

    /// The one result, as `outcome: message`, or `none`.
    fn verdict(&self, text: &str, stage: Stage, request: &Request) -> String {
        match self.results(text, stage, request).as_slice() {
            [] => "none".into(),
            [only] => outcome(only),
            several => panic!("{several:?}"),
        }
    }
}

fn outcome(result: &RuleResult) -> String {
    format!("{}: {}", result.outcome, result.message())
}

fn validate(text: &str, request: &Request) -> String {
    Cluster::default().verdict(text, Stage::Validate, request)
}

fn is_error(result: &RuleResult, cause: &str) -> bool {
    result.outcome == Outcome::Error
        && result.effects.is_empty()
        && result.message().contains(cause)
}

impl Environment for Cluster {
    fn now(&self) -> Timestamp {
        NOW.parse().unwrap()
    }

    fn random_seed(&self) -> u64 {
        0
    }

    fn discover(&self, name: ResourceName<'_>) -> Result<Vec<ApiResource>, LookupError> {
        let served = |api_version: &str, kind, plural: &str, namespaced| ApiResource {
            kind: GroupVersionKind::new(api_version, kind),
            plural: plural.into(),
            subresource: "".into(),
            namespaced,
        };
        let built_in = builtin::resources()
            .iter()
            .map(|one| served(&one.api_version(), one.kind, one.plural, one.namespaced));
        let is_named = |resource: &ApiResource| match name {
            ResourceName::Kind(selector) => selector.matches_kind(&resource.kind),
            ResourceName::Plural { api_version, plural } => {
                resource.kind.api_version() == api_version && resource.plural == plural
            }
        };
        Ok(built_in
            .chain([served("example.com/v1", "Widget", "widgets", true)])
            .filter(is_named)
            .collect())
    }

    fn get(
        &self,
        resource: &ApiResource,
        namespace: &str,
        name: &str,
    ) -> Result<Value, LookupError> {
        let objects = self.list(ResourceQuery { resource, namespace, selector: None })?;
        let found = objects.into_iter().find(|object| ObjectName::of(object).name == name);
        found.ok_or_else(|| LookupError::NotFound(format!("{name} not found")))
    }

    fn list(
        &self,
        ResourceQuery { resource, namespace, selector }: ResourceQuery<'_>,
    ) -> Result<Vec<Value>, LookupError> {
        if self.is_down {
            return Err(LookupError::Failed("connection refused".into()));
        }
        let is_selected = |object: &&Value| {
            GroupVersionKind::of(object) == resource.kind
                && (namespace.is_empty() || ObjectName::of(object).namespace == namespace)
                && selector
                    .is_none_or(|selector| selector.matches(object.at(&["metadata", "labels"])))
        };
        Ok(self.objects.iter().filter(is_selected).cloned().collect())
    }

    fn call_api(
        &self,
        _method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Value, LookupError> {
        self.posts.borrow_mut().push((path.into(), body.cloned().unwrap_or_default()));
        Ok(parse("{status: {allowed: true}}"))
    }
}
