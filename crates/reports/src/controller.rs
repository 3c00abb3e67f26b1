//! The reports leader: its shared state, and the queues that [`crate::scheduling`],
//! [`crate::aggregation`] and [`crate::repair`] fill.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future;
use kanon_api::meta::ObjectReference;
use kanon_client::ApiError;
use kanon_cluster::events::Events;
use kanon_cluster::queue::Queue;
use kanon_cluster::state::Cluster;
use kanon_runtime::share::Shares;
use kanon_value::Str;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, SetOnce};
use tokio::task::{AbortHandle, JoinError};

use crate::index::Key;
use crate::plan::{GroupKind, Plan};
use crate::scheduling::inputs;
use crate::store::Store;
use crate::watcher::Watcher;
use crate::{ReportSettings, admission_flags};

/// Long enough for the watch to show this process's own writes, and for Kubernetes to finish a deletion.
const REPAIR_DELAY: Duration = Duration::from_secs(1);
/// Each list holds a page. One namespace gets at most half of them.
const CONCURRENT_RESCANS: usize = 4;
const CONCURRENT_FIRST_LISTS: usize = 2;

#[derive(Debug, thiserror::Error)]
pub enum ScanError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("the evaluation stopped: {0}")]
    Evaluation(#[from] JoinError),
}

/// Work on reports.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Job {
    /// Evaluate the resource again: its report was changed by someone else, or could not be written.
    Repair(ObjectReference),
    /// Drop the stale entries of a namespace's marked reports, from this one on.
    Prune(Key),
    /// Its kind went: delete it, unless the resource is back.
    Remove(ObjectReference),
    /// Take in the EphemeralReports of this namespace.
    Aggregate(Str),
}

impl Job {
    fn namespace(&self) -> Str {
        match self {
            Self::Repair(it) | Self::Remove(it) => it.namespace.clone(),
            Self::Prune((namespace, _)) | Self::Aggregate(namespace) => namespace.clone(),
        }
    }
}

/// What the controller's tasks have in common.
pub struct Shared {
    pub cluster: Arc<Cluster>,
    pub events: Events,
    pub store: Store,
    /// The bytes of the objects that wait for a check.
    pub waiting: Shares,
    /// How many objects are checked at a time.
    pub checks: Shares,
    /// How many of those are evaluated at a time.
    pub evaluators: Shares,
    /// For the lists that watches begin with.
    pub first_lists: Semaphore,
    /// Kinds to scan again, each in a namespace or with an empty one in all.
    pub lists: Queue<(GroupKind, Str)>,
    pub plan: RwLock<Arc<Plan>>,
    pub jobs: Queue<Job>,
}

impl Shared {
    pub fn plan(&self) -> Arc<Plan> {
        self.plan.read().clone()
    }

    pub fn rescan_soon(&self, kind: GroupKind, namespace: Str) {
        self.lists.add_after((kind, namespace), REPAIR_DELAY);
    }

    pub fn repair_soon(&self, subject: ObjectReference) {
        self.jobs.add_after(Job::Repair(subject), REPAIR_DELAY);
    }
}

/// Runs for as long as this process leads the reports role.
pub async fn run(cluster: Arc<Cluster>, settings: Arc<ReportSettings>, events: Events) {
    let following = admission_flags::follow(&cluster).await;

    let writers = settings.aggregation_workers.clamp(1, 1024);
    // With one, a namespace could keep it.
    let evaluators = settings.background_scan_workers.clamp(2, 1024);
    let shared = Arc::new(Shared {
        events,
        store: Store::new(cluster.clone(), &settings),
        waiting: Shares::new(cluster.settings.memory.queues, cluster.settings.memory.queues / 4),
        checks: Shares::new(4 * writers, writers),
        evaluators: Shares::new(evaluators, evaluators / 2),
        first_lists: Semaphore::new(CONCURRENT_FIRST_LISTS),
        lists: Queue::new("resource-report-controller")
            .by_namespace(|(_, namespace): &(GroupKind, Str)| namespace.clone()),
        plan: RwLock::new(Arc::new(Plan::new(inputs(&cluster, &settings, 0)))),
        jobs: Queue::new("background-scan-controller").by_namespace(Job::namespace),
        cluster: cluster.clone(),
    });
    let controller = &Controller { shared, watchers: Mutex::default() };
    let listed = [SetOnce::new(), SetOnce::new()];
    let work = async {
        // A scan that did not know of every report would try to create them all again.
        future::join_all(listed.iter().map(SetOnce::wait)).await;
        let Shared { lists, jobs, .. } = &*controller.shared;
        tokio::join!(
            controller.follow_plan(&settings),
            controller.follow_namespaces(),
            controller.follow_ephemerals(true),
            controller.follow_ephemerals(false),
            lists.run(CONCURRENT_RESCANS, |(kind, namespace)| controller.rescan(kind, namespace)),
            jobs.run(2 * writers, |job| controller.work(job)),
        )
    };
    let [namespaced, clustered] = &listed;
    tokio::join!(
        following,
        controller.follow_reports(true, namespaced),
        controller.follow_reports(false, clustered),
        work
    );
}

pub struct Controller {
    pub shared: Arc<Shared>,
    pub watchers: Mutex<BTreeMap<GroupKind, (Arc<Watcher>, AbortHandle)>>,
}

impl Controller {
    pub fn watcher(&self, kind: &GroupKind) -> Option<Arc<Watcher>> {
        self.watchers.lock().get(kind).map(|(watcher, _)| watcher.clone())
    }

    async fn work(&self, job: Job) -> Result<(), ScanError> {
        let store = &self.shared.store;
        match job {
            Job::Repair(subject) => self.repair(&subject).await?,
            Job::Prune(first) => self.prune(&first).await?,
            Job::Remove(subject) => {
                let _lock = store.lock(&subject).await;
                if store.has_report(&subject) && self.is_gone(&subject).await? {
                    store.remove(&subject).await?;
                }
            }
            Job::Aggregate(namespace) => self.aggregate_namespace(namespace).await?,
        }
        Ok(())
    }
}
