//! Keeps strangers from getting answers where the API server presents no certificate.
//!
//! The leader starts each webhook's path with a random segment, and every replica serves only the
//! paths that the stored configurations name. The API server prints a URL when a call fails, so the
//! segment is replaced at intervals.

use std::sync::Arc;
use std::time::Duration;

use kanon_client::{ApiError, Client, Collection, Mirror, WebhookKind, webhook_label};
use kanon_cluster::settings::{ClusterSettings, Role};
use kanon_runtime::tasks;
use kanon_value::{Str, Value};
use rustc_hash::FxHashMap;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::{Instant, sleep_until};

const SECRET_DIGITS: usize = 32;
/// How long a path is served after it was replaced, for the API servers that have yet to notice.
const GRACE: Duration = Duration::from_secs(60);
/// Strangers can cause a list no more often than this.
const LIST_INTERVAL: Duration = Duration::from_secs(1);

/// The segment that paths start with, and its slash.
pub fn new_secret() -> Result<String, aws_lc_rs::error::Unspecified> {
    let mut bytes = [0; SECRET_DIGITS / 2];
    aws_lc_rs::rand::fill(&mut bytes)?;
    Ok(format!("/{:032x}", u128::from_ne_bytes(bytes)))
}

pub fn without_secret(path: &str) -> &str {
    match path.get(1..).and_then(|rest| rest.split_at_checked(SECRET_DIGITS)) {
        Some((secret, rest)) if secret.bytes().all(|byte| byte.is_ascii_hexdigit()) => rest,
        _ => path,
    }
}

/// The field of a webhook that holds its path, what comes before the path there, and the path.
fn address(webhook: &Value) -> (&'static [&'static str], &str, &str) {
    const URL: &[&str] = &["clientConfig", "url"];
    const PATH: &[&str] = &["clientConfig", "service", "path"];
    match webhook.at(URL).as_str() {
        Some(url) => {
            let start = url.match_indices('/').nth(2).map_or(url.len(), |(at, _)| at);
            let (origin, path) = url.split_at(start);
            (URL, origin, path)
        }
        None => (PATH, "", webhook.str_at(PATH)),
    }
}

/// Gives a stored webhook's path this `secret`, in place of any other.
pub fn set_secret(webhook: &mut Value, secret: &str) {
    let (field, origin, path) = address(webhook);
    let changed = format!("{origin}{secret}{}", without_secret(path));
    webhook.set_at(field, changed);
}

fn paths_of(configuration: Value) -> Value {
    configuration.list_at(&["webhooks"]).iter().map(|webhook| address(webhook).2).collect()
}

/// For each path, since when it may no longer be registered.
#[derive(Default)]
struct Known(FxHashMap<Str, Option<Instant>>);

impl Known {
    fn contains(&self, path: &str) -> bool {
        self.0.get(path).is_some_and(|since| since.is_none_or(|it| it.elapsed() < GRACE))
    }

    fn replace(&mut self, lists: impl Iterator<Item = Value>) {
        self.0.retain(|_, since| since.get_or_insert_with(Instant::now).elapsed() < GRACE);
        lists.for_each(|paths| self.0.extend(each(&paths).map(|path| (path, None))));
    }

    /// For what the watch has not shown, and so may never withdraw.
    fn add_for_now(&mut self, paths: &Value) {
        for path in each(paths) {
            self.0
                .entry(path)
                .or_insert(Some(Instant::now()))
                .iter_mut()
                .for_each(|it| *it = Instant::now());
        }
    }
}

fn each(paths: &Value) -> impl Iterator<Item = Str> {
    paths.as_list().into_iter().flatten().filter_map(Value::as_str).map(Str::from)
}

/// The last list that an unknown path caused.
struct Listing {
    began: Instant,
    outcome: Result<(), ApiError>,
}

pub struct RegisteredPaths {
    client: Client,
    collections: Vec<Collection>,
    known: watch::Sender<Known>,
    listing: Mutex<Listing>,
}

impl RegisteredPaths {
    pub fn start(client: &Client, settings: &ClusterSettings) -> Arc<Self> {
        // The cleanup role has no mutating webhooks, and no right to see them.
        let mutating = settings.has(Role::Admission).then_some(WebhookKind::Mutating);
        let kinds = mutating.into_iter().chain([WebhookKind::Validating]);
        let paths = Arc::new(Self {
            client: client.clone(),
            collections: kinds
                .map(|kind| kind.configurations().labelled(webhook_label(settings.is_shadow)))
                .collect(),
            known: watch::Sender::default(),
            listing: Mutex::new(Listing { began: Instant::now(), outcome: Ok(()) }),
        });
        tasks::spawn("webhook paths", paths.clone().follow());
        paths
    }

    async fn follow(self: Arc<Self>) {
        let (sender, mut changes) = mpsc::unbounded_channel();
        let start = |it: &Collection| Mirror::start_trimmed(&self.client, it.clone(), paths_of);
        let mirrors = Vec::from_iter(self.collections.iter().map(start));
        mirrors.iter().for_each(|mirror| mirror.send_changes_to(sender.clone()));
        loop {
            self.known.send_modify(|known| known.replace(mirrors.iter().flat_map(Mirror::all)));
            changes.recv().await;
        }
    }

    /// An API server may hear of a new path before this process's watch does. So a path is unknown
    /// only if a list that began after the question lacks it too.
    pub async fn contains(&self, path: &str) -> Result<bool, ApiError> {
        if self.known.borrow().contains(path) {
            return Ok(true);
        }
        let mut known = self.known.subscribe();
        let watched = async move { known.wait_for(|known| known.contains(path)).await.is_ok() };
        tokio::select! {
            true = watched => Ok(true),
            listed = Box::pin(self.list_after(Instant::now())) => {
                listed.map(|()| self.known.borrow().contains(path))
            }
        }
    }

    async fn list_after(&self, asked: Instant) -> Result<(), ApiError> {
        let mut listing = self.listing.lock().await;
        if listing.began < asked {
            sleep_until(listing.began + LIST_INTERVAL).await;
            // This stands if the caller hangs up first.
            *listing = Listing { began: Instant::now(), outcome: Err(ApiError::Timeout) };
            listing.outcome = self.list().await;
        }
        listing.outcome.clone()
    }

    async fn list(&self) -> Result<(), ApiError> {
        for collection in &self.collections {
            for configuration in self.client.list(collection).await? {
                self.known.send_modify(|known| known.add_for_now(&paths_of(configuration)));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;

    #[test]
    fn a_secret_replaces_the_one_before_in_a_url_and_in_a_service() {
        let [first, second] = [(); 2].map(|()| new_secret().unwrap());
        assert_ne!(first, second);
        for client in
            [value!({"url": "https://[::1]:9443/vpol/a"}), value!({"service": {"path": "/vpol/a"}})]
        {
            let plain = value!({"clientConfig": client});
            let mut webhook = plain.clone();
            [&first, &second].into_iter().for_each(|secret| set_secret(&mut webhook, secret));
            assert_eq!(address(&webhook).2, format!("{second}/vpol/a"));
            set_secret(&mut webhook, "");
            assert_eq!(webhook, plain);
        }
    }

    #[test]
    fn a_path_that_was_replaced_is_served_for_a_while_only() {
        let mut known = Known::default();
        known.replace([value!(["/old"])].into_iter());
        known.replace([value!(["/new"])].into_iter());
        let served = |known: &Known| ["/old", "/new", "/other"].map(|path| known.contains(path));
        assert_eq!(served(&known), [true, true, false]);
        known.0.values_mut().flatten().for_each(|since| *since -= GRACE);
        assert_eq!(served(&known), [false, true, false]);
    }
}
