//! The real cluster, services and registries. Nothing here starts a runtime until it is used.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use kanon_api::builtin;
use kanon_client::{Collection, Pager};
use kanon_cluster::environment::Connection;
use kanon_cluster::installation;
use kanon_cluster::outbound::{DEFAULT_BLOCKLIST, Guard, HttpClient, HttpOptions};
use kanon_cluster::registry::{Registries, Session};
use kanon_engine::{
    ApiResource, Catalog, Environment, GroupVersionKind, HttpRequest, HttpResponse, LookupError,
    ObjectName,
};
use kanon_value::{Str, Value};
use rustc_hash::FxHashMap;

use crate::{Error, Result};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(60);
const PAGE_SIZE: usize = 500;

/// The client for URLs that policies give. The environment variables are Kyverno's.
fn http_client() -> Result<HttpClient, String> {
    let blocked = std::env::var("FLAG_HTTP_BLOCKLIST").unwrap_or_else(|_| DEFAULT_BLOCKLIST.into());
    let allowed = std::env::var("FLAG_HTTP_ALLOWLIST").unwrap_or_default();
    let guard = Guard::new(&blocked, &allowed).map_err(|error| error.to_string())?;
    Ok(HttpClient::new(HttpOptions::new(guard)))
}

pub struct Network {
    http: Result<Arc<HttpClient>, String>,
    registry: bool,
    is_closed: bool,
    was_missed: AtomicBool,
    known_images: Vec<Value>,
    online: OnceLock<Session>,
    offline: OnceLock<Session>,
}

impl Network {
    /// `known_images` are described without asking. Others are only if `registry` is set.
    pub fn new(registry: bool, known_images: Vec<Value>) -> Self {
        let http = http_client().map(Arc::new);
        let (is_closed, was_missed, online, offline) = Default::default();
        Self { http, registry, is_closed, was_missed, known_images, online, offline }
    }

    /// From now on no service, registry or name server is asked.
    pub fn close(&mut self) {
        (self.is_closed, self.registry) = (true, false);
    }

    pub fn allow_registries(&mut self) {
        self.registry = true;
    }

    /// Whether a policy has asked for it since it was closed.
    pub fn was_missed(&self) -> bool {
        self.was_missed.load(Ordering::Relaxed)
    }

    pub(super) fn check_open(&self) -> Result<(), LookupError> {
        if !self.is_closed {
            return Ok(());
        }
        self.was_missed.store(true, Ordering::Relaxed);
        Err(LookupError::Failed("the network is not used without --allow-network".into()))
    }

    pub(super) fn call(&self, request: &HttpRequest) -> Result<HttpResponse, LookupError> {
        let client = self.http.as_ref();
        client.map_err(|cause| LookupError::Failed(cause.clone()))?.send_blocking(request)
    }

    /// As in Kyverno, a policy that `verifies` images needs no `--registry`. Secrets come from `cluster`.
    pub fn registries(&self, verifies: bool, cluster: Option<&RemoteCluster>) -> &Session {
        let online = self.registry || verifies;
        (if online { &self.online } else { &self.offline }).get_or_init(|| {
            let session = Registries::for_command_line(online, self.http.clone()).session();
            if let Some(cluster) = cluster {
                session.read_secrets_from(cluster.connection.lookups.client());
            }
            session.with_known_images(self.known_images.clone())
        })
    }
}

pub struct RemoteCluster {
    connection: Connection,
    namespaces: Mutex<FxHashMap<Str, Value>>,
}

impl RemoteCluster {
    pub fn connect(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Self> {
        let connection =
            Connection::open(kubeconfig, context, http_client().map_err(Error::Connect)?);
        let connection = connection.map_err(|cause| Error::Connect(cause.to_string()))?;
        Ok(Self { connection, namespaces: Mutex::default() })
    }

    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// The namespace that kanon runs in.
    pub fn installation_namespace(&self) -> Str {
        self.connection.block_on(installation::namespace(self.connection.lookups.client()))
    }

    pub(super) fn environment(&self) -> impl Environment {
        self.connection.lookups.until(Instant::now() + LOOKUP_TIMEOUT)
    }

    pub(super) fn resource_of(&self, kind: &GroupVersionKind) -> Option<ApiResource> {
        self.connection
            .lookups
            .discovery()
            .catalog()
            .of_kind(kind)
            .map(|served| served.resource.clone())
    }

    /// Every version of every resource.
    pub fn served(&self) -> Vec<ApiResource> {
        let catalog = self.connection.lookups.discovery().catalog();
        catalog.all().iter().map(|served| served.resource.clone()).collect()
    }

    /// Every resource that can be listed, in its preferred version.
    pub fn listable(&self) -> Vec<ApiResource> {
        let catalog = self.connection.lookups.discovery().catalog();
        let listable =
            catalog.all().iter().filter(|served| served.preferred && served.supports("list"));
        listable.map(|served| served.resource.clone()).collect()
    }

    /// The subresources of `parent` that hold an object, unlike a log or a proxy.
    pub fn subresources(&self, parent: &ApiResource) -> Vec<ApiResource> {
        let catalog = self.connection.lookups.discovery().catalog();
        let own = catalog.all().iter().filter(|served| {
            served.resource.kind == parent.kind
                && !matches!(served.resource.subresource.as_str(), "" | "proxy")
                && served.supports("get")
                && served.supports("patch")
        });
        own.map(|served| served.resource.clone()).collect()
    }

    /// A subresource of `parent`, or `None` if that is gone.
    pub fn subresource_of(
        &self,
        parent: &Value,
        subresource: &ApiResource,
    ) -> Result<Option<Value>> {
        let ObjectName { namespace, name } = ObjectName::of(parent);
        match self.environment().get(subresource, &namespace, &name) {
            Err(LookupError::NotFound(_)) => Ok(None),
            found => found.map(Some).map_err(|cause| {
                let plural = format!("{}/{}", subresource.plural, subresource.subresource).into();
                Error::List { plural, cause }
            }),
        }
    }

    /// The custom resources whose schema has a place for a Pod template.
    pub fn custom_workloads(&self) -> Result<Vec<ApiResource>> {
        let mut catalog = Catalog::default();
        self.crds()?.iter().for_each(|crd| catalog.add_crd(crd));
        Ok(catalog.custom_workloads().cloned().collect())
    }

    pub fn crds(&self) -> Result<Vec<Value>> {
        self.all(&Collection::new("apiextensions.k8s.io/v1", "customresourcedefinitions"))
    }

    /// The object called `name`, or `None` if there is none.
    pub fn find(&self, collection: &Collection, name: &str) -> Result<Option<Value>> {
        let found =
            self.connection.block_on(self.connection.lookups.client().find(collection, name));
        let plural = collection.plural().into();
        found.map_err(|cause| Error::Read { plural, name: name.into(), cause })
    }

    pub(super) fn find_in(
        &self,
        resource: &ApiResource,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Value>> {
        let namespace = if resource.namespaced { namespace } else { "" };
        self.find(&Collection::of(resource).in_namespace(namespace), name)
    }

    /// An object whose kind is `written` in any way that kubectl takes.
    pub fn fetch(&self, written: &str, namespace: Option<&str>, name: &str) -> Result<Value> {
        let (word, group) = match builtin::by_name(written) {
            Some(known) => (known.plural, Some(known.group)),
            None => {
                written.split_once('.').map_or((written, None), |(word, group)| (word, Some(group)))
            }
        };
        let resource = self.listable().into_iter().find(|resource| {
            [&resource.plural, &resource.kind.kind].iter().any(|it| it.eq_ignore_ascii_case(word))
                && group.is_none_or(|group| group == resource.kind.group)
        });
        let resource = resource.ok_or_else(|| Error::NoSuchKind(written.into()))?;
        let namespace = namespace.unwrap_or(self.connection.lookups.client().default_namespace());
        self.find_in(&resource, namespace, name)?.ok_or_else(|| Error::NoSuchObject {
            kind: resource.kind.kind.clone(),
            name: name.into(),
            namespace: resource.namespaced.then(|| namespace.into()),
        })
    }

    /// Every object of `collection` at once.
    pub fn all(&self, collection: &Collection) -> Result<Vec<Value>> {
        let listed = self.connection.block_on(self.connection.lookups.client().list(collection));
        listed.map_err(|cause| Error::List {
            plural: collection.plural().into(),
            cause: cause.into(),
        })
    }

    /// The objects of `resource` in `namespace`, or in all if that is empty.
    pub fn list(&self, resource: &ApiResource, namespace: &str, page_size: usize) -> Listing<'_> {
        self.listing(Collection::of(resource).in_namespace(namespace), page_size)
    }

    fn listing(&self, collection: Collection, page_size: usize) -> Listing<'_> {
        let pager = self.connection.lookups.client().pager(collection);
        Listing { cluster: self, pager: pager.page_size(page_size), page_size }
    }

    /// Hands `consume` every object of `resource`, a page at a time.
    pub fn each_page<E: From<Error>>(
        &self,
        resource: &ApiResource,
        namespace: &str,
        consume: &mut dyn FnMut(Vec<Value>) -> Result<(), E>,
    ) -> Result<(), E> {
        let namespace = if resource.namespaced { namespace } else { "" };
        self.each_page_of(Collection::of(resource).in_namespace(namespace), consume)
    }

    pub fn each_page_of<E: From<Error>>(
        &self,
        collection: Collection,
        consume: &mut dyn FnMut(Vec<Value>) -> Result<(), E>,
    ) -> Result<(), E> {
        let plural = Str::from(collection.plural());
        let mut listing = self.listing(collection, PAGE_SIZE);
        loop {
            match listing.next_page() {
                Ok(page) if page.is_empty() => return Ok(()),
                Ok(page) => consume(page)?,
                Err(cause) => return Err(Error::List { plural, cause }.into()),
            }
        }
    }

    pub(super) fn namespace(&self, name: &str) -> Result<Value> {
        let mut known = self.namespaces.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(namespace) = known.get(name) {
            return Ok(namespace.clone());
        }
        let found = self.find(&Collection::new("v1", "namespaces"), name)?;
        Ok(known.entry(name.into()).or_insert(found.unwrap_or_default()).clone())
    }
}

pub struct Listing<'a> {
    cluster: &'a RemoteCluster,
    pager: Pager,
    page_size: usize,
}

impl Listing<'_> {
    /// The next objects; none at the end.
    pub fn next_page(&mut self) -> Result<Vec<Value>, LookupError> {
        self.cluster.connection.block_on(async {
            let mut page = Vec::new();
            while page.len() < self.page_size
                && let Some(object) = self.pager.next().await?
            {
                page.push(object);
            }
            Ok(page)
        })
    }
}
