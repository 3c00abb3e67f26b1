//! Runs cleanup policies and DeletingPolicies on their schedules.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use kanon_client::metadata;
use kanon_cluster::events::Events;
use kanon_cluster::failure::Failure;
use kanon_cluster::policies::{Key, write_status};
use kanon_cluster::queue::Queue;
use kanon_cluster::state::Cluster;
use kanon_engine::Stage;
use kanon_engine::checks::Schedule;
use kanon_value::Str;
use parking_lot::Mutex;

use crate::WORKERS;
use crate::run::Run;
use crate::schedule::{Step, next_step};
use crate::scope::DeletionSpec;

struct Controller<'a> {
    cluster: &'a Arc<Cluster>,
    events: &'a Events,
    queue: Queue<Key>,
    /// Each policy's UID and last run, which its status shows only later.
    last_runs: Mutex<BTreeMap<Key, (Str, Timestamp)>>,
}

pub async fn run(cluster: &Arc<Cluster>, events: &Events) {
    let queue =
        Queue::new("cleanup-controller").by_namespace(|key: &Key| key.name.namespace.clone());
    let controller = Controller { cluster, events, queue, last_runs: Mutex::default() };
    tokio::join!(
        controller.follow(),
        controller.queue.run(WORKERS, |key| controller.reconcile(key))
    );
}

impl Controller<'_> {
    async fn follow(&self) {
        let mut snapshots = self.cluster.snapshots();
        loop {
            let snapshot = snapshots.borrow_and_update().clone();
            self.last_runs.lock().retain(|key, _| snapshot.stored.contains_key(key));
            let deleting = snapshot.set.policies().filter(|policy| policy.has_stage(Stage::Delete));
            deleting.for_each(|policy| self.queue.add(Key::of_policy(policy)));
            drop(snapshot);
            if snapshots.changed().await.is_err() {
                return;
            }
        }
    }

    async fn reconcile(&self, key: Key) -> Result<(), Failure> {
        let snapshot = self.cluster.snapshot();
        let Some(stored) = snapshot.stored.get(&key) else { return Ok(()) };
        let Some(policy) = stored.policy() else { return Ok(()) };
        let Some(spec) = DeletionSpec::of(policy) else { return Ok(()) };
        let run = Run { cluster: self.cluster, events: self.events, policy, spec };
        let schedule = match run.spec.schedule.parse::<Schedule>() {
            Ok(schedule) => schedule,
            Err(error) => {
                run.announce(None, Some(&format!("invalid schedule: {error}")));
                return Ok(());
            }
        };
        let uid = metadata::uid(&stored.document);
        let last_run = self
            .last_runs
            .lock()
            .get(&key)
            .filter(|(known, _)| known == uid)
            .map(|(_, time)| *time);
        match next_step(&schedule, &stored.document, last_run, Timestamp::now()) {
            None => {}
            Some(Step::Wait { pause, update }) => {
                self.queue.add_after(key, pause);
                if let Some(document) = update {
                    write_status(&self.cluster.client, &document).await?;
                }
            }
            Some(Step::Run) => {
                run.execute().await?;
                self.last_runs.lock().insert(key.clone(), (uid.into(), Timestamp::now()));
                self.queue.add(key);
            }
        }
        Ok(())
    }
}
