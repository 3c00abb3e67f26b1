//! From an HTTP request to its answer.

use std::collections::BTreeMap;
use std::convert::Infallible;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use http::header::{ACCEPT, CONTENT_TYPE, ETAG, IF_NONE_MATCH};
use http::request::Parts;
use http::{HeaderName, Method, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use kanon_api::builtin::Resource;
use kanon_value::{Value, json};
use percent_encoding::percent_decode_str;
use tower::BoxError;

use crate::faults::Fault;
use crate::status::Status;
use crate::store::Key;
use crate::{ApiServer, Request, Verb, read, write};

type Body = StreamBody<BoxStream<'static, Result<Frame<Bytes>, Infallible>>>;
/// One document, or a watch's events.
type Documents = BoxStream<'static, Value>;

/// What a request to a served resource addresses, and its options.
pub struct Route {
    pub resource: &'static Resource,
    pub key: Key,
    pub subresource: String,
    pub is_metadata_only: bool,
    pub content_type: String,
    query: BTreeMap<String, String>,
}

impl Route {
    pub fn parameter(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    /// Every version of a resource has the same fields.
    pub fn in_version(&self, mut object: Value) -> Value {
        object.set_at(&["apiVersion"], self.resource.api_version());
        object.set_at(&["kind"], self.resource.kind);
        object
    }

    fn request(&self, user: &'static str, method: &Method, body: Value) -> Request {
        let verb = match *method {
            Method::POST => Verb::Create,
            Method::PUT => Verb::Update,
            Method::PATCH => Verb::Patch,
            Method::DELETE => Verb::Delete,
            _ if !self.key.name.is_empty() => Verb::Get,
            _ if self.parameter("watch") == "true" => Verb::Watch,
            _ => Verb::List,
        };
        let resource = match self.subresource.as_str() {
            "" => self.resource.plural.to_owned(),
            subresource => format!("{}/{subresource}", self.resource.plural),
        };
        let name = match verb {
            Verb::Create => body.str_at(&["metadata", "name"]).to_owned(),
            _ => self.key.name.clone(),
        };
        Request { user, verb, resource, namespace: self.key.namespace.clone(), name, body, code: 0 }
    }
}

impl ApiServer {
    pub(crate) async fn handle(
        self,
        user: &'static str,
        request: http::Request<kube::client::Body>,
    ) -> Result<Response<Body>, BoxError> {
        let (head, body) = request.into_parts();
        let body = json::parse(&body.collect().await?.to_bytes()).unwrap_or_default();
        let response = Response::builder();
        let (response, documents) = match (head.uri.path(), self.route(&head)) {
            ("/readyz", _) => (response, stream::empty().boxed()),
            (root @ ("/api" | "/apis"), _) => {
                let discovery = &self.state.lock().discovery;
                if header(&head, IF_NONE_MATCH) == discovery.etag.to_string() {
                    (response.status(304), stream::empty().boxed())
                } else {
                    (response.header(ETAG, discovery.etag), one(discovery.document(root == "/api")))
                }
            }
            (_, None) => (response.status(404), one(Status::not_served().0)),
            (_, Some(route)) => {
                let request = route.request(user, &head.method, body);
                let (code, documents) = self.answer(route, request).await;
                (response.status(code), documents)
            }
        };
        let lines = documents.map(|it| Ok(Frame::data(Bytes::from(json::to_string(&it) + "\n"))));
        Ok(response.body(StreamBody::new(lines.boxed()))?)
    }

    /// `None` if the path is not that of a served resource.
    fn route(&self, head: &Parts) -> Option<Route> {
        let path = percent_decode_str(head.uri.path()).decode_utf8().ok()?;
        let segments = Vec::from_iter(path.split('/').skip(1));
        let (group, version, rest) = match segments.as_slice() {
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", _] | ["namespaces", _, "status"] => ("", rest),
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            _ => ("", rest),
        };
        let segment = |index: usize| rest.get(index).copied().unwrap_or_default();
        let resource = self.state.lock().discovery.find(group, version, segment(0))?;
        let subresource = segment(2);
        let is_served = (resource.namespaced || namespace.is_empty())
            && (subresource.is_empty()
                || resource.subresources.iter().any(|it| it.name == subresource));
        let query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        is_served.then(|| Route {
            resource,
            key: Key::new(resource, namespace, segment(1)),
            subresource: subresource.to_owned(),
            is_metadata_only: header(head, ACCEPT).contains("as=PartialObjectMetadata"),
            content_type: header(head, CONTENT_TYPE).to_owned(),
            query: query.into_owned().collect(),
        })
    }

    async fn answer(&self, route: Route, request: Request) -> (u16, Documents) {
        let fault = self.state.lock().faults.take(&request);
        let answer = match fault {
            None => self.carry_out(route, &request),
            Some(Fault::Fail(code)) => Err(Status::new(code, "a scripted failure")),
            Some(Fault::Deny) => Err(Status::forbidden(&request)),
            Some(Fault::Before(hook)) => {
                hook(self);
                self.carry_out(route, &request)
            }
            Some(Fault::Hang) => future::pending().await,
            Some(Fault::LoseAnswer) => {
                self.carry_out(route, &request).and(Err(Status::new(504, "the answer was lost")))
            }
        };
        let (code, documents) = match answer {
            Ok(documents) if request.verb == Verb::Create => (201, documents),
            Ok(documents) => (200, documents),
            Err(status) => (status.code(), one(status.0)),
        };
        let is_write = request.is_write();
        self.state.lock().log.push(Request { code, ..request });
        if is_write {
            self.changed.send_replace(());
        }
        (code, documents)
    }

    fn carry_out(&self, route: Route, request: &Request) -> Result<Documents, Status> {
        let mut state = self.state.lock();
        let body = request.body.clone();
        let object = match request.verb {
            Verb::Watch => return read::watch(self.clone(), &state, route),
            Verb::List => return read::list(&state.store, &route).map(one),
            Verb::Get => read::get(&state.store, &route),
            Verb::Create if request.is_access_review() => Ok(state.faults.review(request)),
            Verb::Create => write::create(&mut state.store, &route, body),
            Verb::Update => write::update(&mut state.store, &route, body),
            Verb::Patch => write::patch(&mut state.store, &route, body),
            Verb::Delete => write::delete(&mut state.store, &route, &body),
        };
        Ok(one(read::shown(&route, object?)))
    }
}

fn one(document: Value) -> Documents {
    stream::iter([document]).boxed()
}

fn header(head: &Parts, name: HeaderName) -> &str {
    head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}
