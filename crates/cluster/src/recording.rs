//! An environment that records what an evaluation looked up, and how that went. A policy can swallow
//! a failed lookup with a default, so its result alone does not say whether it can be trusted.

use std::cell::RefCell;
use std::net::IpAddr;

use jiff::Timestamp;
use kanon_api::meta::LabelSelector;
use kanon_client::Identity;
use kanon_engine::images::ImageService;
use kanon_engine::{
    ApiResource, Environment, HttpRequest, HttpResponse, Interruption, LookupError, Method, Policy,
    ResourceName, ResourceQuery,
};
use kanon_value::{Str, Value};
use rustc_hash::FxHashMap;

use crate::failure::Failure;

/// The answers that are kept for reuse beside the last one, which no evaluation is charged for.
const KEPT_ANSWER_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wanted {
    Name(Str),
    Labels(LabelSelector),
}

/// A get or a list.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Read {
    pub resource: ApiResource,
    /// Empty for all.
    pub namespace: Str,
    pub wanted: Wanted,
}

#[derive(Debug, Default)]
pub struct LookupLog {
    /// The reads that were answered, each with what it found.
    pub reads: Vec<(Read, Vec<Identity>)>,
    /// The first lookup that had no answer. "Not found" is an answer.
    pub failure: Option<LookupError>,
    /// Whether the API server failed, rather than refused.
    pub outage: bool,
}

impl LookupLog {
    /// Why the result may be wrong although it is no error.
    pub fn doubt(&self) -> Option<Failure> {
        let message = format!("a lookup failed: {}", self.failure.as_ref()?);
        Some(Failure { message, is_transient: self.outage })
    }

    /// Whether an object that was asked for by name does not exist.
    pub fn missed_an_object(&self) -> bool {
        let is_named = |read: &Read| matches!(read.wanted, Wanted::Name(_));
        self.reads.iter().any(|(read, found)| is_named(read) && found.is_empty())
    }
}

pub struct RecordingEnvironment<'a> {
    inner: &'a dyn Environment,
    log: RefCell<LookupLog>,
    /// Answers by API path: a rule's context is loaded again for each of its objects.
    answers: RefCell<FxHashMap<String, Value>>,
}

impl<'a> RecordingEnvironment<'a> {
    pub fn new(inner: &'a dyn Environment) -> Self {
        Self { inner, log: RefCell::default(), answers: RefCell::default() }
    }

    /// What was looked up since the last call.
    pub fn take_log(&self) -> LookupLog {
        self.log.take()
    }

    fn logged<T>(&self, answer: Result<T, LookupError>) -> Result<T, LookupError> {
        if let Err(error) = &answer
            && !matches!(error, LookupError::NotFound(_))
        {
            self.log.borrow_mut().failure.get_or_insert_with(|| error.clone());
        }
        answer
    }

    fn of_api_server<T>(&self, answer: Result<T, LookupError>) -> Result<T, LookupError> {
        self.log.borrow_mut().outage |= matches!(answer, Err(LookupError::Failed(_)));
        self.logged(answer)
    }

    fn read(&self, resource: &ApiResource, namespace: &str, wanted: Wanted, found: &[Value]) {
        let read = Read { resource: resource.clone(), namespace: namespace.into(), wanted };
        let identity = |object: &Value| {
            let [namespace, name, uid, resource_version] =
                ["namespace", "name", "uid", "resourceVersion"]
                    .map(|key| object.str_at(&["metadata", key]).into());
            Identity { namespace, name, uid, resource_version }
        };
        self.log.borrow_mut().reads.push((read, found.iter().map(identity).collect()));
    }
}

impl Environment for RecordingEnvironment<'_> {
    fn now(&self) -> Timestamp {
        self.inner.now()
    }

    fn random_seed(&self) -> u64 {
        self.inner.random_seed()
    }

    fn proceed(&self, policy: &Policy, bytes: usize) -> Result<(), Interruption> {
        self.inner.proceed(policy, bytes).inspect_err(|interruption| {
            let error = LookupError::Failed(interruption.to_string());
            self.log.borrow_mut().failure.get_or_insert(error);
        })
    }

    fn discover(&self, name: ResourceName<'_>) -> Result<Vec<ApiResource>, LookupError> {
        self.of_api_server(self.inner.discover(name))
    }

    fn get(
        &self,
        resource: &ApiResource,
        namespace: &str,
        name: &str,
    ) -> Result<Value, LookupError> {
        let answer = self.of_api_server(self.inner.get(resource, namespace, name));
        if matches!(answer, Ok(_) | Err(LookupError::NotFound(_))) {
            let found = answer.as_ref().map_or(&[][..], std::slice::from_ref);
            self.read(resource, namespace, Wanted::Name(name.into()), found);
        }
        answer
    }

    fn config_map(&self, namespace: &str, name: &str) -> Result<Value, LookupError> {
        self.of_api_server(self.inner.config_map(namespace, name))
    }

    fn list(&self, query: ResourceQuery<'_>) -> Result<Vec<Value>, LookupError> {
        let found = self.of_api_server(self.inner.list(query))?;
        let wanted = Wanted::Labels(query.selector.cloned().unwrap_or_default());
        self.read(query.resource, query.namespace, wanted, &found);
        Ok(found)
    }

    fn call_api(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Value, LookupError> {
        let is_get = method == Method::Get;
        if let Some(answer) = self.answers.borrow().get(path).filter(|_| is_get) {
            return Ok(answer.clone());
        }
        if self.answers.borrow().values().map(Value::weight).sum::<usize>() > KEPT_ANSWER_BYTES {
            self.answers.take();
        }
        let answer = self.of_api_server(self.inner.call_api(method, path, body))?;
        if is_get {
            self.answers.borrow_mut().insert(path.to_owned(), answer.clone());
        }
        Ok(answer)
    }

    fn call_service(&self, request: &HttpRequest) -> Result<HttpResponse, LookupError> {
        let response = self.logged(self.inner.call_service(request))?;
        if response.status >= 400 && response.status != 404 {
            let error = LookupError::Failed(format!("HTTP {}", response.status));
            self.log.borrow_mut().failure.get_or_insert(error);
        }
        Ok(response)
    }

    fn resolve_host(&self, name: &str) -> Result<Vec<IpAddr>, LookupError> {
        self.logged(self.inner.resolve_host(name))
    }

    fn global_context(&self, name: &str, projection: &str) -> Result<Value, LookupError> {
        self.logged(self.inner.global_context(name, projection))
    }

    fn images(&self) -> Result<&dyn ImageService, LookupError> {
        self.inner.images()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Failing(LookupError);

    impl Environment for Failing {
        fn now(&self) -> Timestamp {
            Timestamp::UNIX_EPOCH
        }

        fn random_seed(&self) -> u64 {
            0
        }

        fn get(&self, _: &ApiResource, _: &str, _: &str) -> Result<Value, LookupError> {
            Err(self.0.clone())
        }
    }

    #[test]
    fn only_not_found_says_that_an_object_is_missing() {
        let log = |error: fn(String) -> LookupError| {
            let environment = Failing(error(String::new()));
            let recording = RecordingEnvironment::new(&environment);
            recording.get(&ApiResource::default(), "a", "b").unwrap_err();
            let log = recording.take_log();
            (log.missed_an_object(), log.failure.is_some(), log.outage)
        };
        assert_eq!(log(LookupError::NotFound), (true, false, false));
        assert_eq!(log(LookupError::Forbidden), (false, true, false));
        assert_eq!(log(LookupError::Failed), (false, true, true));
    }
}
