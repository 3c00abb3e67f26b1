//! Fixed answers in place of services.

use kanon_engine::Method;
use kanon_value::{Str, Value};

#[derive(Clone)]
struct HttpMock {
    /// Any, if there is none.
    method: Option<Method>,
    /// A URL, or a path on the API server.
    address: Str,
    status: u16,
    body: Value,
}

#[derive(Clone, Default)]
pub struct HttpMocks(Vec<HttpMock>);

impl HttpMocks {
    /// `false` if there already is an answer to the same request.
    pub fn add(&mut self, method: Option<Method>, address: Str, status: u16, body: Value) -> bool {
        let is_new = self.exactly(method, &address).is_none();
        self.0.push(HttpMock { method, address, status, body });
        is_new
    }

    fn exactly(&self, method: Option<Method>, address: &str) -> Option<&HttpMock> {
        self.0.iter().find(|mock| mock.method == method && mock.address == address)
    }

    /// The status and the body.
    pub fn answer(&self, method: Method, address: &str) -> Option<(u16, &Value)> {
        self.exactly(Some(method), address)
            .or_else(|| self.exactly(None, address))
            .map(|mock| (mock.status, &mock.body))
    }
}
