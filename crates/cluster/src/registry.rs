//! The engine's [`ImageService`], on real registries.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::StreamExt;
use futures::future::BoxFuture;
use kanon_api::trust::{
    Answer, Attestor, Check, Credentials, Failure, Image, ImageData, ManifestSource, Reuse,
    SecretName, SignedManifests, TrustRoot,
};
use kanon_client::{ApiError, Client, Collection};
use kanon_engine::LookupError;
use kanon_engine::images::ImageService;
pub use kanon_images::{Artifact, Layer};
use kanon_images::{
    Network, Options, Request, Response, SecretData, Secrets, SendError, Transport,
};
use kanon_value::{Str, Value};
use tokio::runtime::{Handle, Runtime};

use crate::outbound::HttpClient;

/// The most of one batch that is worked on at a time.
const PARALLEL_CHECKS: usize = 32;
/// For each batch on the command line, where no webhook sets a deadline.
const COMMAND_LINE_TIMEOUT: Duration = Duration::from_secs(60);
/// An evaluation that reaches its own deadline loses its results, which say what was late.
const TIME_TO_CONCLUDE: Duration = Duration::from_millis(200);
const OFFLINE: &str = "the image registry is not available offline: pass --registry";

#[derive(Clone, Debug, Default)]
pub struct RegistrySettings {
    pub credentials: Credentials,
    pub trust_root: TrustRoot,
    /// How many verified images are remembered.
    pub cache_size: usize,
    pub cache_lifetime: Duration,
}

/// The caches and connections that evaluations share.
#[derive(Clone)]
pub struct Registries(Arc<Shared>);

struct Shared {
    client: kanon_images::Client,
    secrets: Arc<ClusterSecrets>,
    online: bool,
    /// Without one, a runtime of its own is started on first use.
    handle: Option<Handle>,
    own_runtime: OnceLock<std::io::Result<Runtime>>,
}

impl Registries {
    /// Call it inside the runtime.
    pub fn in_cluster(
        settings: &RegistrySettings,
        own_namespace: &str,
        client: Client,
        http: Arc<HttpClient>,
    ) -> Self {
        let RegistrySettings { credentials, trust_root, cache_size, cache_lifetime } =
            settings.clone();
        let options = Options {
            policy_transport: Arc::new(Guarded(Ok(http))),
            credentials,
            trust_root,
            cache_size,
            cache_lifetime,
            ..Options::default()
        };
        let secrets = ClusterSecrets { client: client.into(), own_namespace: own_namespace.into() };
        Self::new(options, secrets, true, Some(Handle::current()))
    }

    /// Unless it is `online`, nothing is sent anywhere. `http` is for the URLs that policies give.
    pub fn for_command_line(online: bool, http: Result<Arc<HttpClient>, String>) -> Self {
        let options = if online {
            Options { policy_transport: Arc::new(Guarded(http)), ..Options::default() }
        } else {
            Options::new(Arc::new(Guarded(Err(OFFLINE.into()))))
        };
        Self::new(
            options,
            ClusterSecrets { client: OnceLock::new(), own_namespace: "kyverno".into() },
            online,
            None,
        )
    }

    fn new(
        options: Options,
        secrets: ClusterSecrets,
        online: bool,
        handle: Option<Handle>,
    ) -> Self {
        let secrets = Arc::new(secrets);
        let client =
            kanon_images::Client::new(Options { secrets: Some(secrets.clone()), ..options });
        Self(Arc::new(Shared { client, secrets, online, handle, own_runtime: OnceLock::new() }))
    }

    /// Its calls block, so it is not for an async thread.
    pub fn until(&self, deadline: Instant) -> Session {
        let deadline = deadline.checked_sub(TIME_TO_CONCLUDE).unwrap_or(deadline);
        Session { deadline: Some(deadline), ..self.session() }
    }

    /// Each of its calls has a time limit of its own.
    pub fn session(&self) -> Session {
        Session { shared: self.0.clone(), deadline: None, known_images: Vec::new() }
    }
}

pub struct Session {
    shared: Arc<Shared>,
    deadline: Option<Instant>,
    known_images: Vec<Value>,
}

impl Session {
    /// What `image.GetMetadata` gives for each one's `image`.
    #[must_use]
    pub fn with_known_images(self, known_images: Vec<Value>) -> Self {
        Self { known_images, ..self }
    }

    /// Gives the command line a cluster to read keys and pull secrets from.
    pub fn read_secrets_from(&self, client: &Client) {
        self.shared.secrets.client.get_or_init(|| client.clone());
    }

    /// Returns the artifact's digest.
    pub fn push(&self, image: &Image, artifact: &Artifact) -> Result<Str, Failure> {
        self.wait(self.client()?.push(image, artifact))
    }

    /// The layers of `media_type`.
    pub fn pull(&self, image: &Image, media_type: &str) -> Result<Vec<Layer>, Failure> {
        self.wait(self.client()?.pull(image, &|found| found == media_type))
    }

    fn client(&self) -> Result<&kanon_images::Client, Failure> {
        if self.shared.online {
            Ok(&self.shared.client)
        } else {
            Err(Failure::unavailable(OFFLINE))
        }
    }

    fn wait<T>(&self, call: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        self.wait_all(vec![call]).pop().unwrap_or_else(|| Err(Failure::unavailable("no answer")))
    }

    /// Runs `calls` on this thread. One that misses the deadline does not cost the others their results.
    fn wait_all<T>(
        &self,
        calls: Vec<impl Future<Output = Result<T, Failure>>>,
    ) -> Vec<Result<T, Failure>> {
        let (count, deadline) =
            (calls.len(), self.deadline.unwrap_or_else(|| Instant::now() + COMMAND_LINE_TIMEOUT));
        let bounded = calls.into_iter().map(|call| kanon_images::within(deadline, Box::pin(call)));
        let all = futures::stream::iter(bounded).buffered(PARALLEL_CHECKS).collect();
        if let Some(handle) = &self.shared.handle {
            return handle.block_on(all);
        }
        match self
            .shared
            .own_runtime
            .get_or_init(|| tokio::runtime::Builder::new_current_thread().enable_all().build())
        {
            Ok(runtime) => runtime.block_on(all),
            Err(error) => (0..count).map(|_| Err(Failure::unavailable(error))).collect(),
        }
    }
}

impl ImageService for Session {
    fn is_online(&self) -> bool {
        self.shared.online
    }

    fn resolve(&self, images: &[Image]) -> Vec<Result<Str, Failure>> {
        self.wait_all(
            images.iter().map(|image| async { self.client()?.resolve(image).await }).collect(),
        )
    }

    fn verify(&self, checks: &[Check], reuse: Reuse) -> Vec<Answer> {
        let answers = self.wait_all(
            checks
                .iter()
                .map(|check| async { Ok(self.client()?.verify(check, reuse).await) })
                .collect(),
        );
        answers
            .into_iter()
            .map(|answer| {
                answer.unwrap_or_else(|failure| Answer { verdict: Err(failure), reused: false })
            })
            .collect()
    }

    fn describe(&self, image: &Image) -> Result<ImageData, Failure> {
        self.wait(self.client()?.describe(image))
    }

    fn open_manifests(
        &self,
        source: &ManifestSource,
        attestor: &Attestor,
    ) -> Result<SignedManifests, Failure> {
        self.wait(self.shared.client.open_manifests(source, attestor))
    }

    fn known_image(&self, reference: &str) -> Option<Value> {
        self.known_images.iter().find(|known| known.str_at(&["image"]) == reference).cloned()
    }
}

/// Sends through the client that checks the block list, or says why nothing can be sent.
struct Guarded(Result<Arc<HttpClient>, String>);

impl Transport for Guarded {
    fn send(&self, request: Request) -> BoxFuture<'_, Result<Response, SendError>> {
        Box::pin(async {
            match self.0.as_ref().map_err(Failure::unavailable)?.pool_for(&request.url, None).await
            {
                Ok(pool) => Network::send_with(&pool, request).await,
                Err(LookupError::Forbidden(cause)) => Err(Failure::Refused(cause).into()),
                Err(error) => Err(Failure::unavailable(error).into()),
            }
        })
    }
}

struct ClusterSecrets {
    client: OnceLock<Client>,
    own_namespace: Str,
}

impl Secrets for ClusterSecrets {
    fn read<'a>(
        &'a self,
        SecretName { namespace, name }: &'a SecretName,
    ) -> BoxFuture<'a, Result<SecretData, Failure>> {
        Box::pin(async move {
            let offline = || {
                Failure::Unavailable(format!(
                    "Secret {name} is not available offline: pass --cluster"
                ))
            };
            let namespace = if namespace.is_empty() { &self.own_namespace } else { namespace };
            // A Pod's pull secrets are read before the API server has validated their names.
            let is_name = |name: &str| {
                name.starts_with(char::is_alphanumeric)
                    && name
                        .bytes()
                        .all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
            };
            if !is_name(namespace) || !is_name(name) {
                return Err(Failure::Refused(format!(
                    "{name:?} in {namespace:?} is not a valid name for a Secret"
                )));
            }
            let secrets = Collection::new("v1", "secrets").in_namespace(namespace);
            let secret = self.client.get().ok_or_else(offline)?.get(&secrets, name).await.map_err(
                |error| match error {
                    ApiError::NotFound(cause) | ApiError::Forbidden(cause) => {
                        Failure::Refused(cause)
                    }
                    other => Failure::unavailable(other),
                },
            )?;
            let decode = |(key, value): &(Str, Value)| {
                Some((key.to_string(), BASE64_STANDARD.decode(value.as_str()?).ok()?))
            };
            Ok(secret.at(&["data"]).as_map().into_iter().flatten().filter_map(decode).collect())
        })
    }
}
