//! Blocking threads, behind a line that is bounded in bytes.
//!
//! Work that hangs fills what all share. So each [`Lane`] has a few threads and places of its own
//! besides, and the other lanes still move.

use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::cost::MAX_WEIGHT;

/// What one place holds. A heavier request takes several.
const PLACE_BYTES: usize = 128 << 10;
const MAX_LANES: usize = 32;
const PLACES_FOR_A_LANES_THREAD: usize = 8;

/// Equal for the requests that are likely to be held up by the same thing.
pub type Lane = u64;

#[derive(Clone, Copy)]
pub struct Job {
    pub lane: Lane,
    /// See [`super::cost::weight`].
    pub weight: usize,
    pub deadline: Instant,
}

/// The bytes that the jobs of all pools may weigh together. Their places alone add up to more than
/// a Pod's memory, and one job may weigh more than all of a pool's.
#[derive(Clone)]
pub struct Budget(Arc<Semaphore>);

impl Budget {
    pub fn new() -> Self {
        Self(Semaphore::new(MAX_WEIGHT).into())
    }

    fn take(&self, weight: usize) -> Option<OwnedSemaphorePermit> {
        self.0.clone().try_acquire_many_owned(weight.try_into().ok()?).ok()
    }
}

struct Room {
    size: usize,
    places: Arc<Semaphore>,
    threads: Arc<Semaphore>,
}

impl Room {
    fn new(threads: usize, size: usize) -> Self {
        Self { size, places: Semaphore::new(size).into(), threads: Semaphore::new(threads).into() }
    }

    fn take_places(&self, count: usize) -> Option<OwnedSemaphorePermit> {
        self.places.clone().try_acquire_many_owned(count.try_into().ok()?).ok()
    }
}

/// The right to a thread. It is the thread that must hold it: the client may hang up first.
pub struct Turn {
    _permits: [OwnedSemaphorePermit; 3],
    _lane: Option<Arc<Room>>,
}

pub struct Pool {
    pub name: &'static str,
    budget: Budget,
    shared: Room,
    lane_threads: usize,
    lanes: Mutex<FxHashMap<Lane, Weak<Room>>>,
}

impl Pool {
    pub fn new(name: &'static str, threads: usize, waiting: usize, budget: &Budget) -> Self {
        let threads = threads.clamp(1, 256);
        let shared = Room::new(threads, threads + waiting.min(1 << 20));
        Self { name, budget: budget.clone(), shared, lane_threads: 0, lanes: Mutex::default() }
    }

    pub fn with_lanes(self, lane_threads: usize) -> Self {
        Self { lane_threads, ..self }
    }

    /// `None` at once if the line is full, or at the deadline if no thread came free.
    pub async fn turn(&self, Job { lane, weight, deadline }: Job) -> Option<Turn> {
        let bytes = self.budget.take(weight)?;
        let count = weight.div_ceil(PLACE_BYTES).clamp(1, self.shared.size);
        let places = self.shared.take_places(count);
        if places.is_some()
            && let Ok(thread) = self.shared.threads.clone().try_acquire_owned()
        {
            return Some(Turn { _permits: [bytes, places?, thread], _lane: None });
        }
        let lane = self.room_of(lane);
        let places = places.or_else(|| lane.as_ref()?.take_places(count))?;
        let own = lane.as_deref().unwrap_or(&self.shared);
        let thread = tokio::select! {
            biased;
            thread = own.threads.clone().acquire_owned() => thread,
            thread = self.shared.threads.clone().acquire_owned() => thread,
            () = tokio::time::sleep_until(deadline.into()) => return None,
        };
        Some(Turn { _permits: [bytes, places, thread.ok()?], _lane: lane })
    }

    fn room_of(&self, lane: Lane) -> Option<Arc<Room>> {
        let mut lanes = self.lanes.lock();
        if let Some(room) = lanes.get(&lane).and_then(Weak::upgrade) {
            return Some(room);
        }
        lanes.retain(|_, room| room.strong_count() > 0);
        (self.lane_threads > 0 && lanes.len() < MAX_LANES).then(|| {
            let size = self.lane_threads * PLACES_FOR_A_LANES_THREAD;
            let room = Arc::new(Room::new(self.lane_threads, size));
            lanes.insert(lane, Arc::downgrade(&room));
            room
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::{FutureExt, poll};

    use super::*;

    fn job(lane: Lane, places: usize) -> Job {
        let deadline = Instant::now() + Duration::from_secs(3600);
        Job { lane, weight: places * PLACE_BYTES, deadline }
    }

    fn at_once(pool: &Pool, job: Job) -> Option<Turn> {
        pool.turn(job).now_or_never().expect("it waits")
    }

    #[tokio::test]
    async fn a_full_lane_is_shed_at_once_and_another_still_runs() {
        let pool = Pool::new("test", 2, 1, &Budget::new()).with_lanes(1);
        let mut running = Vec::from_iter((0..3).map(|_| at_once(&pool, job(1, 1)).unwrap()));
        let mut waiting = Vec::from_iter((0..8).map(|_| Box::pin(pool.turn(job(1, 1)))));
        for waiter in &mut waiting {
            assert!(poll!(waiter).is_pending());
        }
        assert!(at_once(&pool, job(1, 1)).is_none());
        assert!(at_once(&pool, job(2, 1)).is_some());
        running.remove(0);
        assert!(waiting.remove(0).await.is_some());
    }

    #[tokio::test]
    async fn lanes_are_bounded_and_forgotten_when_empty() {
        let pool = Pool::new("test", 1, 0, &Budget::new()).with_lanes(1);
        let mut running = Vec::from_iter((0..100).filter_map(|lane| at_once(&pool, job(lane, 1))));
        assert_eq!(running.len(), 1 + MAX_LANES);
        running.pop();
        assert!(at_once(&pool, job(100, 1)).is_some());
    }

    #[tokio::test]
    async fn the_line_is_measured_in_bytes_and_the_heaviest_job_runs_alone() {
        let pool = Pool::new("test", 4, 6, &Budget::new());
        let heavy = at_once(&pool, job(0, 7)).unwrap();
        assert!(at_once(&pool, job(0, 4)).is_none() && at_once(&pool, job(0, 3)).is_some());
        drop(heavy);
        let heaviest = at_once(&pool, job(0, 1000));
        assert!(heaviest.is_some() && at_once(&pool, job(0, 1)).is_none());
    }

    #[tokio::test]
    async fn a_job_waits_no_longer_than_its_deadline() {
        let pool = Pool::new("test", 1, 1, &Budget::new());
        let _running = at_once(&pool, job(0, 1));
        assert!(pool.turn(Job { deadline: Instant::now(), ..job(0, 1) }).await.is_none());
    }

    #[tokio::test]
    async fn all_pools_draw_on_one_budget() {
        let budget = Budget::new();
        let [first, second] = ["first", "second"].map(|name| Pool::new(name, 1, 0, &budget));
        let over_half = job(0, MAX_WEIGHT / PLACE_BYTES / 2 + 1);
        let running = at_once(&first, over_half).unwrap();
        assert!(at_once(&second, over_half).is_none() && at_once(&second, job(0, 1)).is_some());
        drop(running);
        assert!(at_once(&second, over_half).is_some());
    }
}
