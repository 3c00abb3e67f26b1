//! A registry, and whatever other servers a test adds, behind the `Transport` trait.

use std::collections::HashMap;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use futures_util::future::BoxFuture;
use kanon_images::{Client, Options, Request, Response, SendError, Transport};
use parking_lot::Mutex;
use serde_json::{Value, json};

pub const REPOSITORY: &str = "registry.test/app";

/// Statuses that stand for a broken connection, and for a port where nothing listens.
pub const RESET: u16 = 999;
pub const CLOSED: u16 = 998;
/// A header that holds back its response, in seconds.
pub const DELAY: &str = "delay";

type Handler = Box<dyn Fn(&Request) -> Option<Response> + Send>;

#[derive(Default)]
pub struct Internet {
    /// By the part of the path after the repository.
    stored: Mutex<HashMap<String, Vec<u8>>>,
    handlers: Mutex<Vec<Handler>>,
    pub requests: Mutex<Vec<Request>>,
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(digest(&SHA256, bytes.as_ref()))
}

pub fn reply(status: u16, headers: &[(&str, &str)], body: impl Into<bytes::Bytes>) -> Response {
    let builder = headers
        .iter()
        .fold(http::Response::builder(), |builder, (name, value)| builder.header(*name, *value));
    builder.status(status).body(body.into()).unwrap()
}

pub fn json_reply(body: &Value) -> Response {
    reply(200, &[("content-type", "application/json")], body.to_string())
}

pub fn header<'a>(request: &'a Request, name: &str) -> &'a str {
    request.headers.get(name).map_or("", |value| value.to_str().unwrap())
}

impl Internet {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    pub fn options(self: &Arc<Self>) -> Options {
        Options::new(self.clone())
    }

    pub fn client(self: &Arc<Self>) -> Client {
        Client::new(self.options())
    }

    /// The newest handler that answers wins.
    pub fn handle(&self, handler: impl Fn(&Request) -> Option<Response> + Send + 'static) {
        self.handlers.lock().push(Box::new(handler));
    }

    /// Answers the requests whose URL starts with `prefix`.
    pub fn serve(&self, prefix: &str, answer: impl Fn(&Request) -> Response + Send + 'static) {
        let prefix = prefix.to_owned();
        self.handle(move |request| {
            request.url.as_str().starts_with(&prefix).then(|| answer(request))
        });
    }

    pub fn forget_handlers(&self) {
        self.handlers.lock().clear();
    }

    pub fn count(&self, part: &str) -> usize {
        self.requests.lock().iter().filter(|request| request.url.as_str().contains(part)).count()
    }

    pub fn store(&self, path: &str, content: impl AsRef<[u8]>) {
        self.stored.lock().insert(path.into(), content.as_ref().to_vec());
    }

    /// Returns its descriptor.
    pub fn blob(&self, media_type: &str, content: impl AsRef<[u8]>) -> Value {
        let digest = format!("sha256:{}", sha256(&content));
        self.store(&format!("blobs/{digest}"), &content);
        json!({"mediaType": media_type, "digest": digest, "size": content.as_ref().len()})
    }

    /// Returns its digest.
    pub fn manifest(&self, tag: &str, manifest: &Value) -> String {
        let digest = format!("sha256:{}", sha256(manifest.to_string()));
        [tag, &digest]
            .iter()
            .for_each(|name| self.store(&format!("manifests/{name}"), manifest.to_string()));
        digest
    }

    pub fn image(&self, tag: &str) -> String {
        self.manifest(
            tag,
            &json!({"config": self.blob("config", json!({"name": tag}).to_string()), "layers": []}),
        )
    }

    /// Adds `item` to the `list` of the manifest at `tag`.
    pub fn append(&self, tag: &str, list: &str, item: Value) {
        let stored = self.stored.lock().get(&format!("manifests/{tag}")).cloned();
        let mut manifest = stored
            .map_or_else(|| json!({list: []}), |bytes| serde_json::from_slice(&bytes).unwrap());
        manifest[list].as_array_mut().unwrap().push(item);
        self.manifest(tag, &manifest);
    }

    /// Attaches a referrer, as a client does when the registry has no referrers API.
    pub fn refer(&self, subject: &str, artifact_type: &str, layer: Value) -> String {
        let digest = self.manifest("last", &json!({"artifactType": artifact_type, "layers": [layer], "subject": {"digest": subject}}));
        self.append(
            &subject.replace(':', "-"),
            "manifests",
            json!({"digest": digest, "artifactType": artifact_type}),
        );
        digest
    }

    fn answer(&self, request: &Request) -> Result<Response, SendError> {
        if let Some(response) =
            self.handlers.lock().iter().rev().find_map(|handler| handler(request))
        {
            return match response.status().as_u16() {
                RESET => Err(SendError::Interrupted("connection reset".into())),
                CLOSED => Err(SendError::Unreachable("connection refused".into())),
                _ => Ok(response),
            };
        }
        let Some(path) = request.url.path().strip_prefix("/v2/app/") else {
            return Err(SendError::Unreachable("no such host".into()));
        };
        Ok(match self.stored.lock().get(path) {
            Some(body) => reply(
                200,
                &[("docker-content-digest", &format!("sha256:{}", sha256(body)))],
                body.clone(),
            ),
            None => reply(
                404,
                &[],
                r#"{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}"#,
            ),
        })
    }
}

impl Transport for Internet {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, SendError>> {
        Box::pin(async move {
            self.requests.lock().push(request.clone());
            // Lets concurrent callers overlap, as a network would.
            tokio::task::yield_now().await;
            let answer = self.answer(&request)?;
            if let Some(seconds) = answer.headers().get(DELAY) {
                let seconds = seconds.to_str().unwrap().parse().unwrap();
                tokio::time::sleep(std::time::Duration::from_secs(seconds)).await;
            }
            Ok(answer)
        })
    }
}
