//! The memory of one job. Parsed, an object may take forty times its size.

use kanon_client::{Collection, Unparsed};
use kanon_cluster::state::Cluster;
use kanon_runtime::share::Permit;
use kanon_value::{Str, Value};
use parking_lot::Mutex;

use crate::Failure;

/// Every worker may hold a few objects of this weight.
const ORDINARY: usize = 256 << 10;
/// A watch or a list, which holds one object at a time, parses none that weighs more.
pub const HEAVY: usize = 4 << 20;

/// Jobs with larger objects take turns. Each waits only once, so none waits for another that waits.
pub struct Room<'a> {
    cluster: &'a Cluster,
    /// Whose share the job takes.
    pub namespace: Str,
    turn: Mutex<Option<Permit>>,
    /// The weight of what the job holds until it ends.
    kept: Mutex<usize>,
}

/// `object`, or if it is heavy or cannot be parsed, its name, labels and annotations.
pub fn skimmed(object: &Unparsed) -> Value {
    let whole = (object.weight() <= HEAVY).then(|| object.parse().ok());
    whole.flatten().unwrap_or_else(|| object.outline())
}

impl<'a> Room<'a> {
    pub fn new(cluster: &'a Cluster, namespace: Str) -> Self {
        Self { cluster, namespace, turn: Mutex::default(), kept: Mutex::default() }
    }

    pub fn has_turn(&self) -> bool {
        self.turn.lock().is_some()
    }

    pub fn has_room_for(&self, weight: usize) -> bool {
        weight <= ORDINARY || self.has_turn()
    }

    pub async fn take_turn(&self) {
        // Admission in the same process needs room for the reviews of this job's writes.
        let holder = format!("background/{}", self.namespace);
        let permit =
            self.cluster.objects.take(holder, self.cluster.settings.memory.objects / 2 + 1).await;
        *self.turn.lock() = Some(permit);
    }

    pub fn end_turn(&self) {
        self.turn.lock().take();
    }

    /// For an object that is dropped before the next is read.
    pub async fn parse(&self, object: &Unparsed) -> Result<Value, Failure> {
        // This role has no use for the budgets of reviews and their bodies.
        let memory = &self.cluster.settings.memory;
        let (weight, limit) = (object.weight(), memory.objects + memory.bodies + memory.reviews);
        if *self.kept.lock() + weight > limit {
            return Err(Failure::lasting(format!(
                "the trigger and its target need more than the limit of {limit} bytes of memory"
            )));
        }
        if !self.has_room_for(weight) {
            self.take_turn().await;
        }
        Ok(object.parse()?)
    }

    pub async fn find(
        &self,
        collection: &Collection,
        name: &str,
    ) -> Result<Option<Value>, Failure> {
        match self.cluster.client.find_unparsed(collection, name).await? {
            Some(object) => self.parse(&object).await.map(Some),
            None => Ok(None),
        }
    }

    /// Counts `object` until the job ends.
    pub fn keep(&self, object: Option<&Value>) {
        *self.kept.lock() += object.map_or(0, Value::weight);
    }
}
