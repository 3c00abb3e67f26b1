//! The lookups that expressions make, each through the policy's `Access`.

use jiff::Timestamp;
use kanon_api::meta::LabelSelector;
use kanon_cel::{AccessCheck, AccessDecision, Host, HostError, HttpCall, HttpReply, ResourceRef};
use kanon_value::{Map, Str, Value};

use super::frame::Frame;
use super::generating;
use crate::{ApiResource, HttpRequest, KindSelector, LookupError, Method, ResourceName, User};

const ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";

impl From<LookupError> for HostError {
    fn from(error: LookupError) -> Self {
        match error {
            LookupError::NotFound(cause) | LookupError::NotServed(cause) => Self::NotFound(cause),
            LookupError::Forbidden(cause) => Self::Forbidden(cause),
            LookupError::Offline(_) | LookupError::Failed(_) => Self::Failed(error.to_string()),
        }
    }
}

impl Frame<'_> {
    /// The resource, or `resource/subresource`, that an expression names.
    fn served(
        &self,
        ResourceRef { api_version, resource, .. }: ResourceRef<'_>,
    ) -> Result<ApiResource, HostError> {
        let (plural, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let found = self
            .run
            .access
            .discover(ResourceName::Plural { api_version, plural })?
            .into_iter()
            .next();
        match found.filter(|_| {
            subresource.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-')
        }) {
            Some(served) => {
                self.note_read(&served.kind.kind);
                Ok(ApiResource { subresource: subresource.into(), ..served })
            }
            None => {
                Err(HostError::NotFound(format!("the server has no {resource} in {api_version}")))
            }
        }
    }
}

impl Host for Frame<'_> {
    fn now(&self) -> Timestamp {
        self.run.environment.now()
    }

    fn random_seed(&self) -> u64 {
        self.run.environment.random_seed()
    }

    fn get_resource(&self, target: ResourceRef<'_>, name: &str) -> Result<Value, HostError> {
        Ok(self.run.access.get(&self.served(target)?, target.namespace, name)?)
    }

    fn list_resources(
        &self,
        target: ResourceRef<'_>,
        labels: &[(Str, Str)],
    ) -> Result<Vec<Value>, HostError> {
        let selector = LabelSelector {
            match_labels: labels.iter().cloned().collect(),
            match_expressions: Vec::new(),
        };
        // A label with a comma in it would become a second term of the query.
        if let Some(error) =
            selector.validate(&kanon_value::FieldPath::root()).err().iter().flatten().next()
        {
            return Err(HostError::Failed(error.cause.clone()));
        }
        let selector = Some(&selector).filter(|selector| !selector.is_empty());
        Ok(self.run.access.list(&self.served(target)?, target.namespace, selector)?)
    }

    fn post_resource(&self, target: ResourceRef<'_>, body: Value) -> Result<Value, HostError> {
        let resource = self.served(target)?;
        let root = if resource.kind.group.is_empty() { "api" } else { "apis" };
        let mut path = format!("/{root}/{}", resource.kind.api_version());
        match self.run.access.namespace_for(&resource, target.namespace)? {
            "" => {}
            namespace => path.extend(["/namespaces/", namespace]),
        }
        path.extend(["/", &resource.plural]);
        if !resource.subresource.is_empty() {
            let name = body.str_at(&["metadata", "name"]);
            let name =
                percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC);
            path += &format!("/{name}/{}", resource.subresource);
        }
        if self.run.request.dry_run {
            path += "?dryRun=All";
        }
        Ok(self.run.access.call_api(Method::Post, &path, Some(&body))?)
    }

    fn resource_of_kind(&self, api_version: &str, kind: &str) -> Result<Str, HostError> {
        Ok(self
            .run
            .access
            .resource(ResourceName::Kind(&KindSelector::in_api_version(api_version, kind)))?
            .plural)
    }

    fn http(
        &self,
        HttpCall { url, headers, body, ca_bundle }: HttpCall<'_>,
    ) -> Result<HttpReply, HostError> {
        let method = if body.is_some() { Method::Post } else { Method::Get };
        let request = HttpRequest {
            method,
            url: url.into(),
            headers,
            body,
            ca_bundle: ca_bundle.map(Str::from),
        };
        let response = self.run.access.call_service(&request)?;
        Ok(HttpReply { status: response.status, body: response.body })
    }

    fn global_context(&self, name: &str, projection: &str) -> Result<Value, HostError> {
        let data = match self.run.access.global_context(name, projection) {
            Err(LookupError::NotFound(_) | LookupError::NotServed(_)) => Value::Null,
            found => found?,
        };
        self.note_read(
            data.as_list().and_then(<[Value]>::first).unwrap_or(&data).str_at(&["kind"]),
        );
        Ok(data)
    }

    fn image_metadata(&self, image: &str) -> Result<Value, HostError> {
        Ok(crate::images::image_metadata(self.run, image)?)
    }

    fn generate(&self, namespace: &str, objects: Vec<Value>) -> Result<(), HostError> {
        Ok(objects.iter().try_for_each(|object| generating::emit(self, namespace, object))?)
    }

    fn call(&self, function: &str, arguments: &[Value]) -> Result<Value, HostError> {
        let undeclared = || HostError::Failed(format!("{function} is not available here"));
        self.extension.ok_or_else(undeclared)?.call(function, arguments)
    }

    fn request_resource(&self) -> AccessCheck<'_> {
        let request = self.run.request;
        AccessCheck {
            group: &request.resource.group,
            resource: &request.resource.resource,
            subresource: &request.subresource,
            namespace: &request.namespace,
            name: &request.name,
            ..AccessCheck::default()
        }
    }

    fn authorize(&self, check: AccessCheck<'_>) -> Result<AccessDecision, HostError> {
        let review = access_review(check, &self.run.request.user);
        let answer = self.run.access.call_api(Method::Post, ACCESS_REVIEWS, Some(&review))?;
        Ok(AccessDecision {
            allowed: answer.at(&["status", "allowed"]).as_bool() == Some(true),
            reason: answer.str_at(&["status", "reason"]).into(),
        })
    }
}

fn access_review(check: AccessCheck<'_>, requester: &User) -> Value {
    let mut spec = match check.service_account {
        None => requester.user_info(),
        Some((namespace, name)) => {
            let username = format!("system:serviceaccount:{namespace}:{name}").into();
            let groups = vec![
                "system:serviceaccounts".into(),
                format!("system:serviceaccounts:{namespace}").into(),
            ];
            User { username, groups, ..User::default() }.user_info()
        }
    };
    if let Some(username) = spec.remove_at(&["username"]) {
        spec.set_at(&["user"], username);
    }
    let attributes =
        if check.path.is_empty() { "resourceAttributes" } else { "nonResourceAttributes" };
    let fields: [(&[&str], &str); 9] = [
        (&[attributes, "verb"], check.verb),
        (&[attributes, "path"], check.path),
        (&[attributes, "group"], check.group),
        (&[attributes, "resource"], check.resource),
        (&[attributes, "subresource"], check.subresource),
        (&[attributes, "namespace"], check.namespace),
        (&[attributes, "name"], check.name),
        (&[attributes, "fieldSelector", "rawSelector"], check.field_selector),
        (&[attributes, "labelSelector", "rawSelector"], check.label_selector),
    ];
    for (path, value) in fields.into_iter().filter(|(_, value)| !value.is_empty()) {
        spec.set_at(path, value);
    }
    let kind =
        [("apiVersion", "authorization.k8s.io/v1".into()), ("kind", "SubjectAccessReview".into())];
    kind.into_iter().chain([("spec", spec)]).collect::<Map>().into()
}
