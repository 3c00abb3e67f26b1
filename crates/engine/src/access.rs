//! The one place that confines a namespaced policy to its namespace. Every lookup and every write
//! that a policy asks for passes through here, after its variables were substituted.

use kanon_api::meta::LabelSelector;
use kanon_value::{Budget, Exhausted, Value};

use crate::api_path::ApiPath;
use crate::{
    ApiResource, Environment, HttpRequest, HttpResponse, LookupError, Method, Policy, ResourceName,
    ResourceQuery, Settings,
};

/// What a call to the cluster or a service costs, so that a loop cannot make millions.
pub(crate) const LOOKUP_STEPS: usize = 9_000;

impl From<Exhausted> for LookupError {
    fn from(exhausted: Exhausted) -> Self {
        Self::Failed(exhausted.to_string())
    }
}

/// The environment, as one policy may use it.
#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    environment: &'a dyn Environment,
    home: Option<&'a str>,
    http_allowed: bool,
    pub budget: &'a Budget<'a>,
}

impl<'a> Access<'a> {
    pub fn new(
        environment: &'a dyn Environment,
        policy: &'a Policy,
        settings: &Settings,
        budget: &'a Budget<'a>,
    ) -> Self {
        let home = policy.kind().is_namespaced().then(|| policy.name().namespace.as_str());
        Self {
            environment,
            budget,
            home,
            http_allowed: home.is_none() || settings.http_in_namespaced_policies,
        }
    }

    /// Pays for a lookup, and holds its answer.
    fn look_up<T>(
        &self,
        weight: impl FnOnce(&T) -> usize,
        ask: impl FnOnce() -> Result<T, LookupError>,
    ) -> Result<T, LookupError> {
        self.budget.spend(LOOKUP_STEPS)?;
        let answer = ask()?;
        self.budget.hold(weight(&answer))?;
        Ok(answer)
    }

    /// The namespace that the policy is confined to, if any.
    pub fn home(&self) -> Option<&'a str> {
        self.home
    }

    /// Refuses a namespaced policy anything in another namespace, or outside all (`""`).
    pub fn check_namespace(&self, namespace: &str) -> Result<(), LookupError> {
        match self.home {
            Some(home) if namespace.is_empty() => Err(confined(home, "cluster-scoped resources")),
            Some(home) if namespace != home => {
                Err(confined(home, &format!("namespace {namespace:?}")))
            }
            _ => Ok(()),
        }
    }

    /// The namespace in which `resource` is read or written when the policy asks for `namespace`.
    pub fn namespace_for<'n>(
        &self,
        resource: &ApiResource,
        namespace: &'n str,
    ) -> Result<&'n str, LookupError>
    where
        'a: 'n,
    {
        let namespace = match namespace {
            _ if !resource.namespaced => "",
            "" => self.home.unwrap_or_default(),
            named => named,
        };
        self.check_namespace(namespace)?;
        check_segment(namespace)?;
        Ok(namespace)
    }

    pub fn discover(&self, name: ResourceName<'_>) -> Result<Vec<ApiResource>, LookupError> {
        self.budget.spend(64)?;
        let found = self.environment.discover(name)?;
        self.budget.spend(8 * found.len())?;
        Ok(found)
    }

    /// The preferred resource that `name` selects.
    pub fn resource(&self, name: ResourceName<'_>) -> Result<ApiResource, LookupError> {
        self.discover(name)?.into_iter().next().ok_or_else(|| {
            LookupError::Failed(match name {
                ResourceName::Kind(kind) => format!("the server has no resource of kind {kind}"),
                ResourceName::Plural { api_version, plural } => {
                    format!("the server has no {plural} in {api_version}")
                }
            })
        })
    }

    pub fn get(
        &self,
        resource: &ApiResource,
        namespace: &str,
        name: &str,
    ) -> Result<Value, LookupError> {
        check_name(name)?;
        let namespace = self.namespace_for(resource, namespace)?;
        self.look_up(Value::weight, || self.environment.get(resource, namespace, name))
    }

    pub fn list(
        &self,
        resource: &ApiResource,
        namespace: &str,
        selector: Option<&LabelSelector>,
    ) -> Result<Vec<Value>, LookupError> {
        let query = ResourceQuery {
            resource,
            namespace: self.namespace_for(resource, namespace)?,
            selector,
        };
        let weight = |objects: &Vec<Value>| objects.iter().map(Value::weight).sum();
        self.look_up(weight, || self.environment.list(query))
    }

    pub fn config_map(&self, namespace: &str, name: &str) -> Result<Value, LookupError> {
        let namespace =
            if namespace.is_empty() { self.home.unwrap_or("default") } else { namespace };
        self.check_namespace(namespace)?;
        check_segment(namespace)?;
        check_name(name)?;
        self.look_up(Value::weight, || self.environment.config_map(namespace, name))
    }

    /// `intended` is the path for which a namespaced policy's author needed the rights, if that was
    /// known.
    pub fn check_api_path(
        &self,
        path: &str,
        intended: Option<&ApiPath>,
    ) -> Result<(), LookupError> {
        let Some(home) = self.home else { return Ok(()) };
        let actual =
            ApiPath::parse(path).ok_or_else(|| confined(home, &format!("the path {path:?}")))?;
        self.check_namespace(&actual.namespace)?;
        if intended.is_some_and(|intended| !intended.covers(&actual)) {
            return Err(confined(
                home,
                &format!("the path {path:?}, to which a variable added segments"),
            ));
        }
        Ok(())
    }

    pub fn call_api(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Value, LookupError> {
        self.check_api_path(path, None)?;
        body.map_or(Ok(()), |body| self.budget.ensure_room_for_text(body))?;
        self.look_up(Value::weight, || self.environment.call_api(method, path, body))
    }

    pub fn call_service(&self, request: &HttpRequest) -> Result<HttpResponse, LookupError> {
        if !self.http_allowed {
            let cause = "HTTP calls are not allowed in namespaced policies: see --allowHTTPInNamespacedPolicies";
            return Err(LookupError::Forbidden(cause.into()));
        }
        request.body.as_ref().map_or(Ok(()), |body| self.budget.ensure_room_for_text(body))?;
        self.look_up(
            |answer: &HttpResponse| answer.body.len(),
            || self.environment.call_service(request),
        )
    }

    /// An entry may hold any namespace's objects, so it counts as cluster-scoped. Its data is
    /// shared, and takes none of the evaluation's memory.
    pub fn global_context(&self, name: &str, projection: &str) -> Result<Value, LookupError> {
        match self.home {
            Some(home) => Err(confined(home, "the global context")),
            None => self.environment.global_context(name, projection),
        }
    }
}

fn confined(home: &str, wanted: &str) -> LookupError {
    LookupError::Forbidden(format!("a policy in namespace {home:?} may not access {wanted}"))
}

fn check_name(name: &str) -> Result<(), LookupError> {
    if name.is_empty() {
        Err(LookupError::Failed("resource name may not be empty".into()))
    } else {
        check_segment(name)
    }
}

/// A name or namespace becomes one segment of a URL, and must not be able to leave it.
fn check_segment(segment: &str) -> Result<(), LookupError> {
    if matches!(segment, "." | "..") || segment.contains(['/', '%', '?', '#']) {
        return Err(LookupError::Failed(format!("{segment:?} is not a valid name")));
    }
    Ok(())
}
