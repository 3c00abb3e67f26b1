//! Which resources the API server serves. It is polled, since watching CRDs takes a right that the
//! controllers do not have; an unchanged answer costs two empty responses.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http::header::{ACCEPT, ETAG, IF_NONE_MATCH};
use kanon_engine::{ApiResource, Catalog, GroupVersionKind, Served};
use kanon_value::{Str, Value};
use tokio::sync::{Mutex, watch};

use crate::client::{Call, parse};
use crate::{ApiError, Client};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList,application/json";
/// Before Kubernetes 1.27 a poll takes one call for each group version.
const POLL_WITHOUT_AGGREGATION: Duration = Duration::from_secs(60);

/// What one of `/api` and `/apis` last answered.
#[derive(Default)]
struct Root {
    /// Empty if the server does not aggregate.
    etag: String,
    served: Vec<Served>,
}

pub struct Discovery {
    client: Client,
    roots: Mutex<[Root; 2]>,
    catalog: watch::Sender<Arc<Catalog>>,
}

impl Discovery {
    /// Empty until the first [`Self::refresh`].
    pub fn new(client: Client) -> Self {
        Self { client, roots: Mutex::default(), catalog: watch::Sender::default() }
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.catalog.borrow().clone()
    }

    pub fn changes(&self) -> watch::Receiver<Arc<Catalog>> {
        self.catalog.subscribe()
    }

    /// Asks the server now, for a caller that may know of a CRD newer than the last poll.
    pub async fn refresh(&self) -> Result<Arc<Catalog>, ApiError> {
        let mut roots = self.roots.lock().await;
        let mut is_confirmed = false;
        loop {
            let [core, groups] = &*roots;
            let read = <[_; 2]>::from(tokio::try_join!(
                self.read_root("/api", core),
                self.read_root("/apis", groups)
            )?);
            let loses = |(new, known): (&Option<Root>, &Root)| {
                new.as_ref().is_some_and(|new| new.served.len() < known.served.len())
            };
            if !is_confirmed && read.iter().zip(&*roots).any(loses) {
                // Webhook rules and reports would go with the resources.
                self.client.check_ready().await?;
                is_confirmed = true;
                continue;
            }
            if read.iter().any(Option::is_some) {
                roots
                    .iter_mut()
                    .zip(read)
                    .for_each(|(root, new)| *root = new.unwrap_or_else(|| std::mem::take(root)));
                let catalog: Catalog =
                    roots.iter().flat_map(|root| root.served.iter().cloned()).collect();
                if catalog != *self.catalog() {
                    self.catalog.send_replace(Arc::new(catalog));
                }
            }
            return Ok(self.catalog());
        }
    }

    /// Keeps the catalog current, for ever.
    pub async fn follow(&self, interval: Duration) {
        loop {
            let aggregated = self.roots.lock().await.iter().all(|root| !root.etag.is_empty());
            tokio::time::sleep(if aggregated { interval } else { POLL_WITHOUT_AGGREGATION }).await;
            if let Err(error) = self.refresh().await {
                tracing::debug!(%error, "cannot refresh the list of served resources");
            }
        }
    }

    /// `None` if nothing changed since `known`.
    async fn read_root(&self, path: &str, known: &Root) -> Result<Option<Root>, ApiError> {
        let headers = &[(ACCEPT, AGGREGATED), (IF_NONE_MATCH, known.etag.as_str())];
        let response = self.client.fetch(&Call::get(path, headers)).await?;
        if response.status() == StatusCode::NOT_MODIFIED {
            return Ok(None);
        }
        let document = parse(response.body())?;
        if document.str_at(&["kind"]) == "APIGroupDiscoveryList" {
            let etag = response
                .headers()
                .get(ETAG)
                .and_then(|etag| etag.to_str().ok())
                .unwrap_or_default();
            return Ok(Some(Root {
                etag: etag.to_owned(),
                served: read_aggregated(&document, &known.served),
            }));
        }
        let mut served = Vec::new();
        for api_version in group_versions(&document) {
            match self.client.call(&format!("{path}/{api_version}"), None).await {
                Ok(list) => served.extend(read_resource_list(&list)),
                Err(_) => served.extend(remembered(&known.served, api_version)),
            }
        }
        Ok(Some(Root { etag: String::new(), served }))
    }
}

/// An extension server that is down has not stopped serving its resources.
fn remembered(known: &[Served], api_version: &str) -> impl Iterator<Item = Served> {
    known.iter().filter(move |served| served.resource.kind.api_version() == api_version).cloned()
}

fn verbs(entry: &Value) -> impl Iterator<Item = &str> {
    entry.list_at(&["verbs"]).iter().filter_map(Value::as_str)
}

fn read_aggregated(document: &Value, known: &[Served]) -> Vec<Served> {
    let mut served = Vec::new();
    for group in document.list_at(&["items"]) {
        for version in group.list_at(&["versions"]) {
            let in_version = |kind: &str| GroupVersionKind {
                group: group.str_at(&["metadata", "name"]).into(),
                version: version.str_at(&["version"]).into(),
                kind: kind.into(),
            };
            if version.str_at(&["freshness"]) == "Stale"
                && version.list_at(&["resources"]).is_empty()
            {
                served.extend(remembered(known, &in_version("").api_version()));
            }
            for entry in version.list_at(&["resources"]) {
                let resource = ApiResource {
                    kind: in_version(entry.str_at(&["responseKind", "kind"])),
                    plural: entry.str_at(&["resource"]).into(),
                    subresource: Str::default(),
                    namespaced: entry.str_at(&["scope"]) == "Namespaced",
                };
                served.push(Served::new(resource.clone(), verbs(entry)));
                served.extend(entry.list_at(&["subresources"]).iter().map(|child| {
                    let subresource = child.str_at(&["subresource"]).into();
                    Served::new(ApiResource { subresource, ..resource.clone() }, verbs(child))
                }));
            }
        }
    }
    served
}

/// The versions that an `APIVersions` or an `APIGroupList` names.
fn group_versions(document: &Value) -> Vec<&str> {
    let grouped =
        document.list_at(&["groups"]).iter().flat_map(|group| group.list_at(&["versions"]));
    let core = document.list_at(&["versions"]).iter().filter_map(Value::as_str);
    core.chain(grouped.map(|version| version.str_at(&["groupVersion"]))).collect()
}

fn read_resource_list(list: &Value) -> impl Iterator<Item = Served> {
    let entries = list.list_at(&["resources"]);
    entries.iter().map(move |entry| {
        let name = entry.str_at(&["name"]);
        let (plural, subresource) = name.split_once('/').unwrap_or((name, ""));
        let parent =
            entries.iter().find(|other| other.str_at(&["name"]) == plural).unwrap_or(entry);
        let resource = ApiResource {
            kind: GroupVersionKind::new(list.str_at(&["groupVersion"]), parent.str_at(&["kind"])),
            plural: plural.into(),
            subresource: subresource.into(),
            namespaced: entry.at(&["namespaced"]).as_bool().unwrap_or_default(),
        };
        Served::new(resource, verbs(entry))
    })
}

#[cfg(test)]
mod tests {
    use kanon_engine::{KindSelector, ResourceName};
    use kanon_value::value;

    use super::*;

    fn aggregated(versions: Value) -> Value {
        value!({"items": [{"metadata": {"name": "apps"}, "versions": versions}]})
    }

    fn version(name: &str) -> Value {
        value!({"version": name, "resources": [{
            "resource": "deployments", "scope": "Namespaced", "responseKind": {"kind": "Deployment"}, "verbs": ["list"],
            "subresources": [{"subresource": "scale", "responseKind": {"kind": "Scale"}, "verbs": ["get"]}],
        }]})
    }

    #[test]
    fn both_formats_give_the_same_resources() {
        let list = value!({"groupVersion": "apps/v1", "resources": [
            {"name": "deployments", "kind": "Deployment", "namespaced": true, "verbs": ["list"]},
            {"name": "deployments/scale", "kind": "Scale", "namespaced": true, "verbs": ["get"]},
        ]});
        let served = read_aggregated(&aggregated(value!([version("v1")])), &[]);
        assert_eq!(served, read_resource_list(&list).collect::<Vec<_>>());
        assert_eq!(served[1].resource.kind.kind, "Deployment");
        assert!(served[0].supports("list") && !served[0].supports("get"));
    }

    #[test]
    fn the_first_version_is_preferred() {
        let served = read_aggregated(&aggregated(value!([version("v2"), version("v1")])), &[]);
        let catalog: Catalog = served.into_iter().collect();
        let selected = catalog.select(ResourceName::Kind(&KindSelector::parse("Deployment")));
        let found: Vec<_> =
            selected.iter().map(|it| (it.resource.kind.version.as_str(), it.preferred)).collect();
        assert_eq!(found, [("v2", true), ("v1", false)]);
        let scale = catalog
            .select(ResourceName::Plural { api_version: "apps/v1", plural: "deployments/scale" });
        assert_eq!(scale.len(), 1);
    }

    #[test]
    fn a_group_that_is_down_keeps_its_resources() {
        let known = read_aggregated(&aggregated(value!([version("v1")])), &[]);
        assert_eq!(
            read_aggregated(&aggregated(value!([{"version": "v1", "freshness": "Stale"}])), &known),
            known
        );
        assert!(read_aggregated(&aggregated(value!([])), &known).is_empty());
    }
}
