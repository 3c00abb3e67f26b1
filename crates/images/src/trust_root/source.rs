//! Keeping a trust root current. The last good one serves while the next is fetched.

use std::sync::Arc;
use std::time::Duration;

use kanon_api::trust::{Failure, TrustRoot, TufRoot};
use kanon_runtime::tasks::spawn_isolated;
use tokio::sync::watch;
use tokio::time::Instant;

use super::tuf::Mirror;
use super::{PUBLIC, Root};
use crate::cache::{Cache, Keep};
use crate::{Client, Result, deadline, refuse};

const REFRESH_PERIOD: Duration = Duration::from_secs(3600);
const RETRY_PERIOD: Duration = Duration::from_secs(60);
/// Anyone can present a signature from an unknown log, so not each one causes a refresh.
const SHORTEST_PERIOD: Duration = Duration::from_secs(5);
const REFRESH_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a caller waits for a newer root when there is an older one.
const PATIENCE: Duration = Duration::from_secs(3);
const MAX_INLINE: usize = 1 << 20;

/// Sources stay until others need their room, since each remembers what must not be rolled back.
pub struct Sources {
    /// No number of policies may push out the operator's.
    configured: Cache<TrustRoot, Result<Arc<Source>>>,
    named: Cache<TrustRoot, Result<Arc<Source>>>,
}

impl Default for Sources {
    fn default() -> Self {
        Self { configured: Cache::new(1), named: Cache::new(32) }
    }
}

struct Source {
    /// `None` for a root that is given in full.
    mirror: Option<Mirror>,
    state: watch::Sender<State>,
}

#[derive(Clone, Default)]
struct State {
    root: Option<Arc<Root>>,
    /// Why the last refresh failed.
    failure: Option<Failure>,
    /// When the last refresh began.
    asked: Option<Instant>,
    is_refreshing: bool,
}

impl Client {
    /// If the root lacks the log or authority that `knows` looks for, a newer one is fetched. If that
    /// fails, nobody can tell whether they are to be trusted.
    pub(crate) async fn trust_root(
        &self,
        wanted: &TrustRoot,
        knows: impl Fn(&Root) -> bool,
    ) -> Result<Arc<Root>> {
        let sources = match wanted {
            TrustRoot::Configured => &self.roots.configured,
            _ => &self.roots.named,
        };
        let open = async {
            let source = self.open_source(wanted).map(Arc::new);
            (source, Keep::small(Duration::MAX))
        };
        let root =
            async { sources.get_usable_or_load(wanted, |_| true, open).await?.root(knows).await };
        root.await.map_err(|failure| failure.context("failed to get the trusted root"))
    }

    fn open_source(&self, wanted: &TrustRoot) -> Result<Source> {
        let options = &self.options;
        let (wanted, transport) = match wanted {
            TrustRoot::Configured => (&options.trust_root, options.transport.clone()),
            named => (named, options.policy_transport.clone()),
        };
        let (mirror, document) = match (wanted, options.variable("TUF_MIRROR")) {
            (TrustRoot::Inline(json), _) if json.len() > MAX_INLINE => {
                refuse!("it is larger than {MAX_INLINE} bytes")
            }
            (TrustRoot::Inline(json), _) => (None, Some(json.as_str())),
            (TrustRoot::Tuf { mirror, root }, _) => {
                (Some(Mirror::new(mirror, root.clone(), transport)), None)
            }
            (TrustRoot::Configured, Some(mirror)) => {
                let file = options.variable("TUF_ROOT_JSON");
                let root = file.map_or(TufRoot::PublicSigstore, |it| TufRoot::Location(it.into()));
                (Some(Mirror::new(mirror, root, transport)), None)
            }
            (TrustRoot::Configured, None) => (
                Some(Mirror::new("", TufRoot::PublicSigstore, transport)),
                Some(PUBLIC.embedded_trusted_root_json()),
            ),
        };
        let root = document.map(|json| Root::parse(json.as_bytes()).map(Arc::new)).transpose()?;
        Ok(Source { mirror, state: watch::Sender::new(State { root, ..State::default() }) })
    }
}

impl Source {
    async fn root(self: Arc<Self>, knows: impl Fn(&Root) -> bool) -> Result<Arc<Root>> {
        let before = self.state.borrow().clone();
        let is_useful = before.root.as_deref().is_some_and(&knows);
        self.refresh_after(match (&before.root, is_useful, &before.failure) {
            (None, ..) => Duration::ZERO,
            (_, false, _) => SHORTEST_PERIOD,
            (_, true, Some(_)) => RETRY_PERIOD,
            (_, true, None) => REFRESH_PERIOD,
        });
        let mut changes = self.state.subscribe();
        let refreshed = async { drop(changes.wait_for(|state| !state.is_refreshing).await) };
        if before.root.is_none() {
            refreshed.await;
        } else if !is_useful || before.asked.is_none() {
            // The copy in the binary may have keys that were withdrawn since.
            deadline::briefly(PATIENCE, refreshed).await;
        }
        let State { root, failure, is_refreshing, .. } = self.state.borrow().clone();
        match (root, failure) {
            (Some(root), None) if !is_refreshing => Ok(root),
            (Some(root), _) if knows(&root) => Ok(root),
            (None, Some(failure)) => Err(failure),
            (_, failure) => Err(Failure::Unavailable(format!(
                "the last known one lacks the signature's log, and no newer one came: {}",
                failure.unwrap_or_else(late)
            ))),
        }
    }

    /// Starts a refresh if none began within `period`. It goes on when its caller gives up.
    fn refresh_after(&self, period: Duration) {
        let Some(mirror) = &self.mirror else { return };
        let is_due = self.state.send_if_modified(|state| {
            let is_due =
                !state.is_refreshing && state.asked.is_none_or(|it| it.elapsed() >= period);
            if is_due {
                (state.asked, state.is_refreshing) = (Some(Instant::now()), true);
            }
            is_due
        });
        if is_due {
            spawn_isolated(refresh(mirror.clone(), self.state.clone()));
        }
    }
}

async fn refresh(mirror: Mirror, state: watch::Sender<State>) {
    // A task of its own, so that not even a panic in the library leaves the state refreshing.
    let update = async move { tokio::time::timeout(REFRESH_TIMEOUT, mirror.update()).await };
    let root = match spawn_isolated(update).await {
        Ok(root) => root.unwrap_or_else(|_| Err(late())),
        Err(error) => Err(Failure::unavailable(error)),
    };
    state.send_modify(|state| {
        if let (Err(error), None) = (&root, &state.failure) {
            tracing::warn!(%error, "cannot refresh Sigstore's trust root");
        }
        state.is_refreshing = false;
        match root {
            Ok(root) => (state.root, state.failure) = (Some(Arc::new(root)), None),
            Err(failure) => state.failure = Some(failure),
        }
    });
}

fn late() -> Failure {
    Failure::unavailable("the TUF repository did not answer in time")
}
