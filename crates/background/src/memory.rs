//! The memory of one job. Parsed, an object may take forty times its size.

use kanon_client::{Collection, Unparsed};
use kanon_cluster::failure::Failure;
use kanon_cluster::state::Cluster;
use kanon_runtime::share::Permit;
use kanon_value::{Str, Value};
use parking_lot::Mutex;

/// Every worker may hold a few objects of this weight.
const UNRESERVED_WEIGHT: usize = 256 << 10;
/// A watch or a list, which holds one object at a time, parses none that weighs more.
pub const MAX_PARSED_WEIGHT: usize = 4 << 20;

/// A job with larger objects reserves over half of the budget, so such jobs run one at a time.
/// Each reserves only once, which rules out a deadlock.
pub struct JobMemory<'a> {
    cluster: &'a Cluster,
    /// The namespace whose quota the job counts against.
    pub namespace: Str,
    reservation: Mutex<Option<Permit>>,
    /// The weight of what the job holds until it ends.
    kept: Mutex<usize>,
}

/// `object`, or if it is heavy or cannot be parsed, its name, labels and annotations.
pub fn parse_if_small(object: &Unparsed) -> Value {
    let whole = (object.weight() <= MAX_PARSED_WEIGHT).then(|| object.parse().ok());
    whole.flatten().unwrap_or_else(|| object.outline())
}

impl<'a> JobMemory<'a> {
    pub fn new(cluster: &'a Cluster, namespace: Str) -> Self {
        Self { cluster, namespace, reservation: Mutex::default(), kept: Mutex::default() }
    }

    pub fn has_reservation(&self) -> bool {
        self.reservation.lock().is_some()
    }

    pub fn fits(&self, weight: usize) -> bool {
        weight <= UNRESERVED_WEIGHT || self.has_reservation()
    }

    pub async fn reserve(&self) {
        // Admission in the same process needs memory for the reviews of this job's writes.
        let holder = format!("background/{}", self.namespace);
        let permit =
            self.cluster.objects.take(holder, self.cluster.settings.memory.objects / 2 + 1).await;
        *self.reservation.lock() = Some(permit);
    }

    pub fn release(&self) {
        self.reservation.lock().take();
    }

    /// For an object that is dropped before the next is read.
    pub async fn parse(&self, object: &Unparsed) -> Result<Value, Failure> {
        // This role has no use for the budgets of reviews and their bodies.
        let memory = &self.cluster.settings.memory;
        let limit = memory.objects + memory.bodies + memory.reviews;
        let weight = object.weight();
        if *self.kept.lock() + weight > limit {
            return Err(Failure::permanent(format!(
                "the trigger and its target need more than the limit of {limit} bytes of memory"
            )));
        }
        if !self.fits(weight) {
            self.reserve().await;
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
