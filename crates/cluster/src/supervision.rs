//! Keeps evaluations to their namespace's share of the processors and of memory, and stops those
//! that nobody needs any more.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Instant;

use kanon_engine::{Interruption, Policy};
use kanon_runtime::share::{Permit, Shares};
use kanon_value::Str;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::memory::Budgets;
use crate::policies::Snapshot;

/// What an evaluation may hold without asking. Nearly all stay below.
pub const FREE_BYTES: usize = 128 << 10;
/// How often the engine may ask to proceed before the evaluation must take turns with other long ones.
const FREE_CHECKPOINTS: u32 = 16;

/// What one process's evaluations share.
pub struct Capacity {
    pub processors: Shares,
    /// Two sizes of reservation, each with its own memory. An evaluation waits only for a larger one
    /// than it has, and the largest is its limit, so no two can wait for each other.
    reservations: [(usize, Shares); 2],
}

impl Capacity {
    pub fn new(processors: usize, memory: &Budgets) -> Self {
        let (heavy, count) = (memory.for_one_evaluation(), memory.heavy_evaluations());
        let medium = heavy / 16;
        let mediums = (memory.evaluations - memory.for_heavy_evaluations()) / medium.max(1);
        Self {
            processors: Shares::new(processors.max(2), processors / 2),
            reservations: [
                (medium, Shares::new(mediums, mediums / 2)),
                (heavy, Shares::new(count, count / 2)),
            ],
        }
    }
}

/// One evaluation's use of the [`Capacity`]. It lives on the evaluation's thread.
pub struct Supervision<'a> {
    capacity: &'a Capacity,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    namespace: Str,
    caller: CancellationToken,
    deadline: Instant,
    runtime: Handle,
    checkpoints: Cell<u32>,
    processor: RefCell<Option<Permit>>,
    reservation: RefCell<Option<(usize, Permit)>>,
}

impl<'a> Supervision<'a> {
    /// `caller` is cancelled once nobody waits for the result.
    pub fn new(
        capacity: &'a Capacity,
        snapshots: watch::Receiver<Arc<Snapshot>>,
        namespace: Str,
        caller: CancellationToken,
        deadline: Instant,
    ) -> Self {
        Self {
            capacity,
            snapshots,
            namespace,
            caller,
            deadline,
            runtime: Handle::current(),
            checkpoints: Cell::new(0),
            processor: RefCell::new(None),
            reservation: RefCell::new(None),
        }
    }

    /// See [`kanon_engine::Environment::proceed`].
    pub fn proceed(&self, policy: &Policy, bytes: usize) -> Result<(), Interruption> {
        if self.caller.is_cancelled() {
            return Err(Interruption::CallerGone);
        }
        if Instant::now() >= self.deadline {
            return Err(Interruption::Deadline);
        }
        self.reserve(bytes)?;
        self.checkpoints.set(self.checkpoints.get().saturating_add(1));
        if self.checkpoints.get() <= FREE_CHECKPOINTS {
            return Ok(());
        }
        // The processor is given up at intervals, so that one long evaluation does not keep a
        // shorter one of its namespace waiting.
        if self.processor.borrow().is_none()
            || self.checkpoints.get().is_multiple_of(FREE_CHECKPOINTS)
        {
            let turn = self.wait(self.capacity.processors.take(self.namespace.clone(), 1))?;
            self.processor.replace(Some(turn));
        }
        match self.snapshots.borrow().get(policy) {
            Some(_) => Ok(()),
            None => Err(Interruption::PolicyGone),
        }
    }

    /// Waits until the evaluation may hold `bytes` in all. Its limit is for the engine to enforce.
    pub fn reserve(&self, bytes: usize) -> Result<(), Interruption> {
        self.growth(bytes).map_or(Ok(()), |growth| self.wait(growth))
    }

    /// The wait for a larger reservation, if `bytes` need one.
    pub fn growth(&self, bytes: usize) -> Option<impl Future<Output = ()>> {
        let reserved = self.reservation.borrow().as_ref().map_or(FREE_BYTES, |(size, _)| *size);
        let [medium, heavy] = &self.capacity.reservations;
        let (size, shares) = if bytes <= medium.0 { medium } else { heavy };
        (bytes > reserved && *size > reserved).then_some(async move {
            let permit = shares.take(self.namespace.clone(), 1).await;
            self.reservation.replace(Some((*size, permit)));
        })
    }

    /// The most that the evaluation may hold.
    pub fn limit(&self) -> usize {
        let [_, (heavy, _)] = self.capacity.reservations;
        heavy
    }

    /// Leaves the processor to others, before something that blocks.
    pub fn pause(&self) {
        self.processor.take();
    }

    /// Blocks until `future` is done, unless the evaluation is interrupted first.
    pub fn wait<T>(&self, future: impl Future<Output = T>) -> Result<T, Interruption> {
        self.pause();
        self.runtime.block_on(async {
            let timely = tokio::time::timeout_at(self.deadline.into(), future);
            let outcome = self.caller.run_until_cancelled(timely).await;
            outcome.ok_or(Interruption::CallerGone)?.map_err(|_| Interruption::Deadline)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use kanon_value::value;

    use super::*;

    struct Fixture {
        capacity: Capacity,
        snapshots: watch::Sender<Arc<Snapshot>>,
        policy: Arc<Policy>,
        runtime: tokio::runtime::Runtime,
    }

    impl Fixture {
        fn new() -> Self {
            let policy = value!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "p"}, "spec": {}});
            let snapshot = Snapshot::default().updated([policy]);
            let policy = snapshot.set.policies().next().unwrap().clone();
            Self {
                capacity: Capacity::new(2, &Budgets::within(384 << 20)),
                policy,
                snapshots: watch::Sender::new(Arc::new(snapshot)),
                runtime: tokio::runtime::Runtime::new().unwrap(),
            }
        }

        fn start(&self, namespace: &str, patience: Duration) -> Supervision<'_> {
            let _entered = self.runtime.enter();
            let (snapshots, deadline) = (self.snapshots.subscribe(), Instant::now() + patience);
            Supervision::new(
                &self.capacity,
                snapshots,
                namespace.into(),
                CancellationToken::new(),
                deadline,
            )
        }

        fn work_for_long(&self, evaluation: &Supervision<'_>) -> Result<(), Interruption> {
            (0..=FREE_CHECKPOINTS).try_for_each(|_| evaluation.proceed(&self.policy, 0))
        }
    }

    const AMPLE: Duration = Duration::from_secs(60);
    const BRIEF: Duration = Duration::from_millis(20);

    #[test]
    fn a_long_evaluation_holds_up_only_its_own_namespace() {
        let fixture = Fixture::new();
        let first = fixture.start("a", AMPLE);
        assert_eq!(fixture.work_for_long(&first), Ok(()));
        assert_eq!(fixture.work_for_long(&fixture.start("a", BRIEF)), Err(Interruption::Deadline));
        assert_eq!(fixture.work_for_long(&fixture.start("b", AMPLE)), Ok(()));
    }

    #[test]
    fn a_heavy_evaluation_holds_up_only_its_own_namespace() {
        let fixture = Fixture::new();
        let first = fixture.start("a", AMPLE);
        assert_eq!(first.reserve(30 << 20), Ok(()));
        assert_eq!(fixture.start("a", BRIEF).reserve(30 << 20), Err(Interruption::Deadline));
        assert_eq!(fixture.start("a", AMPLE).reserve(1 << 20), Ok(()));
        assert_eq!(fixture.start("b", AMPLE).reserve(30 << 20), Ok(()));
    }

    #[test]
    fn an_evaluation_stops_when_its_caller_or_its_policy_is_gone() {
        let fixture = Fixture::new();
        let abandoned = fixture.start("a", AMPLE);
        abandoned.caller.cancel();
        assert_eq!(abandoned.proceed(&fixture.policy, 0), Err(Interruption::CallerGone));
        assert_eq!(abandoned.wait(std::future::pending::<()>()), Err(Interruption::CallerGone));
        fixture.snapshots.send_replace(Arc::default());
        assert_eq!(
            fixture.work_for_long(&fixture.start("a", AMPLE)),
            Err(Interruption::PolicyGone)
        );
    }
}
