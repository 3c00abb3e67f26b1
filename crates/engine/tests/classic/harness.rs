//! Builds a policy set, a request and a cluster from one case: see `cases/README.md`.

use jiff::Timestamp;
use kanon_engine::trace::Trace;
use kanon_engine::{
    ApiResource, Environment, Evaluation, ExceptionScope, FieldError, GroupVersionKind,
    LookupError, Method, ObjectName, Origin, PolicyResult, PolicySet, Request, ResourceName,
    ResourceQuery, Settings, Stage, User, compile,
};
use kanon_value::{Value, value};

/// Serves the built-in kinds, and holds a case's `stored` objects.
struct Cluster<'a>(&'a [Value]);

impl Environment for Cluster<'_> {
    fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH
    }

    fn random_seed(&self) -> u64 {
        0
    }

    fn discover(&self, name: ResourceName<'_>) -> Result<Vec<ApiResource>, LookupError> {
        let served = kanon_api::builtin::resources().iter().map(|resource| ApiResource {
            kind: GroupVersionKind {
                group: resource.group.into(),
                version: resource.version.into(),
                kind: resource.kind.into(),
            },
            plural: resource.plural.into(),
            subresource: "".into(),
            namespaced: resource.namespaced,
        });
        Ok(served.filter(|resource| matches!(name, ResourceName::Kind(kind) if kind.matches(&resource.kind, ""))).collect())
    }

    fn get(
        &self,
        resource: &ApiResource,
        namespace: &str,
        name: &str,
    ) -> Result<Value, LookupError> {
        let listed = self.list(ResourceQuery { resource, namespace, selector: None })?;
        let found = listed.into_iter().find(|object| ObjectName::of(object).name == name);
        found.ok_or_else(|| LookupError::NotFound(format!("{name} not found")))
    }

    fn list(&self, query: ResourceQuery<'_>) -> Result<Vec<Value>, LookupError> {
        let wanted = |object: &&Value| {
            GroupVersionKind::of(object) == query.resource.kind
                && (query.namespace.is_empty()
                    || ObjectName::of(object).namespace == query.namespace)
                && query
                    .selector
                    .is_none_or(|selector| selector.matches(object.at(&["metadata", "labels"])))
        };
        Ok(self.0.iter().filter(wanted).cloned().collect())
    }

    fn call_api(&self, _: Method, path: &str, _: Option<&Value>) -> Result<Value, LookupError> {
        if path.ends_with("/down") {
            return Err(LookupError::Failed("connection refused".into()));
        }
        Ok(value!({ "items": self.0 }))
    }
}

fn with_defaults(value: &Value, defaults: &[(&[&str], Value)]) -> Value {
    let mut value = value.clone();
    for (keys, default) in defaults {
        if value.at(keys).is_null() {
            value.set_at(keys, default.clone());
        }
    }
    value
}

pub fn policy_set(case: &Value) -> Result<PolicySet, Vec<FieldError>> {
    let any_kind = value!({ "any": [{ "resources": { "kinds": ["*"] } }] });
    let rules = case.list_at(&["rules"]).iter().map(|rule| {
        with_defaults(rule, &[(&["name"], "r".into()), (&["match"], any_kind.clone())])
    });
    let mut policy = with_defaults(
        case.at(&["policy"]),
        &[
            (&["apiVersion"], "kyverno.io/v1".into()),
            (&["kind"], "ClusterPolicy".into()),
            (&["metadata", "name"], "p".into()),
        ],
    );
    if case.get("rules").is_some() {
        policy.set_at(&["spec", "rules"], rules.collect::<Value>());
    }
    let exceptions = case.list_at(&["exceptions"]).iter().map(|spec| {
        value!({ "apiVersion": "kyverno.io/v2", "kind": "PolicyException", "metadata": { "name": "e", "namespace": "x" }, "spec": spec })
    });
    std::iter::once(policy).chain(exceptions).map(|document| compile(&document).unwrap()).collect()
}

pub fn request(case: &Value) -> Request {
    let complete = |object| {
        let defaults: [(&[&str], Value); 4] = [
            (&["apiVersion"], "v1".into()),
            (&["kind"], "Pod".into()),
            (&["metadata", "name"], "web".into()),
            (&["metadata", "namespace"], "shop".into()),
        ];
        with_defaults(object, &defaults)
    };
    let origin = if case.get("scan").is_some() { Origin::Scan } else { Origin::Admission };
    let operation = case.at(&["operation"]).as_str().unwrap_or("CREATE").parse().unwrap();
    let mut request =
        Request::create(origin, complete(case.at(&["object"])), "").with_operation(operation);
    if let Some(old) = case.get("oldObject") {
        request.old_object = complete(old);
    }
    request.subresource = case.str_at(&["subresource"]).into();
    request.user = User::from_user_info(case.at(&["user"]));
    request.namespace_object = value!({ "metadata": { "labels": case.at(&["namespaceLabels"]) } });
    request
}

/// The results of every stage, and the object after them.
pub fn evaluate(
    case: &Value,
    set: &PolicySet,
    trace: Option<&Trace>,
) -> (Vec<PolicyResult>, Value) {
    let scope = case
        .at(&["exceptionNamespace"])
        .as_str()
        .map(|namespace| ExceptionScope::Namespace(namespace.into()));
    let settings = Settings {
        exceptions: scope.unwrap_or_default(),
        deferred_loading: case.get("eager").is_none(),
        // Soon reached, even without optimization.
        limits: kanon_engine::Limits { steps: 5_000_000, ..Default::default() },
        ..Settings::default()
    };
    let (request, cluster) = (request(case), Cluster(case.list_at(&["stored"])));
    let mut evaluation = Evaluation::new(set, &request, &cluster, &settings);
    if let Some(trace) = trace {
        evaluation = evaluation.traced(trace);
    }
    let results =
        Stage::ALL.into_iter().flat_map(|stage| evaluation.run(stage, |_| true)).collect();
    (results, evaluation.object().clone())
}
