//! Get, list and watch.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use kanon_value::{Value, value};

use crate::handler::Route;
use crate::selector::Selector;
use crate::status::Status;
use crate::store::{Change, Key, Store};
use crate::{ApiServer, State};

pub fn get(store: &Store, route: &Route) -> Result<Value, Status> {
    let key = &route.key;
    store.get(key).cloned().ok_or_else(|| Status::not_found(key.plural, &key.name))
}

/// A `continue` token is the list's revision and the last object read: `revision/namespace/name`.
pub fn list(store: &Store, route: &Route) -> Result<Value, Status> {
    let selector = Selector::of(route)?;
    let (revision, last) = match route.parameter("continue").split_once('/') {
        Some(token) => token,
        None if route.parameter("resourceVersionMatch") == "Exact" => {
            (route.parameter("resourceVersion"), "")
        }
        None => ("", ""),
    };
    let revision = revision.parse().unwrap_or(store.revision());
    let (namespace, name) = last.split_once('/').unwrap_or_default();
    let after = Key::new(route.resource, namespace, name);
    let limit = route.parameter("limit").parse().unwrap_or(usize::MAX - 1);
    let page =
        store.page_at(route.resource, revision, (&after, limit + 1), |it| selector.matches(it));
    let mut page = page.ok_or_else(|| match last {
        "" => Status::expired(),
        _ => Status::expired()
            .with(&["metadata", "continue"], format!("{}/{last}", store.revision())),
    })?;
    let has_more = page.len() > limit;
    page.truncate(limit);
    let token = page.last().filter(|_| has_more);
    let token = token.map(|(key, _)| format!("{revision}/{}/{}", key.namespace, key.name));
    let mut list = shown(route, value!({"metadata": {"resourceVersion": revision.to_string()}}));
    list.set_at(&["kind"], format!("{}List", list.str_at(&["kind"])));
    list.set_at(&["metadata", "continue"], token.unwrap_or_default());
    list.set_at(
        &["items"],
        Value::from_iter(page.into_iter().map(|(_, it)| shown(route, it.clone()))),
    );
    Ok(list)
}

pub fn shown(route: &Route, object: Value) -> Value {
    if !route.is_metadata_only {
        return route.in_version(object);
    }
    let metadata = object.at(&["metadata"]);
    value!({"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": metadata})
}

pub fn watch(
    server: ApiServer,
    state: &State,
    route: Route,
) -> Result<BoxStream<'static, Value>, Status> {
    let revision = route.parameter("resourceVersion").parse();
    let revision =
        revision.map_err(|_| Status::new(400, "a watch needs a resourceVersion here"))?;
    let timeout = Duration::from_secs(route.parameter("timeoutSeconds").parse().unwrap_or(1800));
    let selector = Selector::of(&route)?;
    let watch = Watch { server, route, selector, revision: Some(revision), cuts: state.cuts };
    let events = stream::unfold(watch, |mut watch| async { Some((watch.next().await?, watch)) });
    Ok(events.take_until(tokio::time::sleep(timeout)).boxed())
}

struct Watch {
    server: ApiServer,
    route: Route,
    selector: Selector,
    /// Up to where it has read; `None` once it has expired.
    revision: Option<u64>,
    cuts: u64,
}

impl Watch {
    async fn next(&mut self) -> Option<Value> {
        let server = self.server.clone();
        let mut changed = server.changed.subscribe();
        loop {
            let revision = self.revision?;
            {
                let state = server.state.lock();
                let resource = self.route.resource;
                let served =
                    state.discovery.find(resource.group, resource.version, resource.plural);
                if state.cuts != self.cuts || served.is_none() {
                    return None;
                }
                if !state.paused.contains(resource.plural)
                    && let Some(event) = self.event_after(&state.store, revision)
                {
                    return Some(event);
                }
            }
            changed.changed().await.ok()?;
        }
    }

    fn event_after(&mut self, store: &Store, revision: u64) -> Option<Value> {
        let Some(changes) = store.changes_after(revision) else {
            self.revision = None;
            return Some(value!({"type": "ERROR", "object": Status::expired().0}));
        };
        changes.iter().find_map(|change| {
            self.revision = Some(change.revision);
            self.event(change)
        })
    }

    /// An object that enters or leaves the selection is added or deleted.
    fn event(&self, change: &Change) -> Option<Value> {
        if !change.key.is_of(self.route.resource) {
            return None;
        }
        let selected = |it: &Option<Value>| it.clone().filter(|it| self.selector.matches(it));
        let (kind, mut object) = match (selected(&change.old), selected(&change.new)) {
            (None, Some(new)) => ("ADDED", new),
            (Some(_), Some(new)) => ("MODIFIED", new),
            (Some(old), None) => ("DELETED", old),
            (None, None) => return None,
        };
        object.set_at(&["metadata", "resourceVersion"], change.revision.to_string());
        Some(value!({"type": kind, "object": shown(&self.route, object)}))
    }
}
