//! Blocking threads, and the memory of the requests that wait for them.
//!
//! Both are shared out by namespace. A service that hangs holds up requests of every namespace, so
//! they are also shared out by the lookups that a request depends on.

use std::time::Instant;

use kanon_runtime::share::{Permit, Shares};
use kanon_value::Str;

/// What a waiting request counts for at least: its connection takes memory too.
const LIGHTEST: usize = 32 << 10;
/// What each namespace can still have in progress when a few others have taken all the rest.
const RESERVED_FOR_EACH: usize = 4 * LIGHTEST;
const UNLIMITED: usize = u32::MAX as usize;

/// Equal for the requests that wait for the same policies' lookups.
pub type Dependency = u64;

#[derive(Clone)]
pub struct Job {
    pub namespace: Str,
    pub dependency: Option<Dependency>,
    pub deadline: Instant,
}

/// A job's share of a [`Division`].
pub struct Reservation {
    _of_dependency: Option<[Permit; 2]>,
    _of_namespace: Permit,
}

/// A dependency has at most half of the total, and half of any namespace's share.
struct Division {
    by_both: Shares<(Str, Dependency)>,
    by_dependency: Shares<Dependency>,
    by_namespace: Shares,
}

impl Division {
    fn new(total: usize, share: usize) -> Self {
        Self {
            by_both: Shares::new(UNLIMITED, share / 2),
            by_dependency: Shares::new(UNLIMITED, total / 2),
            by_namespace: Shares::new(total, share),
        }
    }
}

pub struct Pool {
    pub name: &'static str,
    threads: Division,
}

impl Pool {
    /// One namespace gets `share` of the `threads`.
    pub fn new(name: &'static str, threads: usize, share: usize) -> Self {
        Self { name, threads: Division::new(threads, share) }
    }

    /// The right to a thread; `None` if none came free before the deadline. It is the thread that
    /// must hold it: the client may hang up first.
    pub async fn turn(&self, Job { namespace, dependency, deadline }: &Job) -> Option<Reservation> {
        let Division { by_both, by_dependency, by_namespace } = &self.threads;
        let turn = async {
            let _of_dependency = match *dependency {
                Some(it) => Some([
                    by_both.take((namespace.clone(), it), 1).await,
                    by_dependency.take(it, 1).await,
                ]),
                None => None,
            };
            Reservation {
                _of_dependency,
                _of_namespace: by_namespace.take(namespace.clone(), 1).await,
            }
        };
        tokio::time::timeout_at((*deadline).into(), turn).await.ok()
    }
}

/// The bytes of the requests that wait for any pool's threads, or run on them.
pub struct RequestBacklog {
    bytes: Division,
    reserve: Shares,
}

impl RequestBacklog {
    pub fn new(budget: usize) -> Self {
        let reserve = budget / 8;
        Self {
            bytes: Division::new(budget - reserve, (budget - reserve) / 2),
            reserve: Shares::new(reserve, RESERVED_FOR_EACH),
        }
    }

    /// Room for a request of `weight` bytes, or `None` at once.
    pub fn enter(
        &self,
        Job { namespace, dependency, .. }: &Job,
        weight: usize,
    ) -> Option<Reservation> {
        let (Division { by_both, by_dependency, by_namespace }, weight) =
            (&self.bytes, weight.max(LIGHTEST));
        let _of_dependency = match *dependency {
            Some(it) => Some([
                by_both.try_take((namespace.clone(), it), weight)?,
                by_dependency.try_take(it, weight)?,
            ]),
            None => None,
        };
        let _of_namespace = by_namespace
            .try_take_whole(namespace.clone(), weight)
            .or_else(|| self.reserve.try_take_whole(namespace.clone(), weight))?;
        Some(Reservation { _of_dependency, _of_namespace })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::FutureExt;

    use super::*;

    fn job(namespace: &str, dependency: Option<Dependency>) -> Job {
        let deadline = Instant::now() + Duration::from_secs(60);
        Job { namespace: namespace.into(), dependency, deadline }
    }

    fn all_turns(pool: &Pool, job: &Job) -> Vec<Reservation> {
        std::iter::from_fn(|| pool.turn(job).now_or_never()?).collect()
    }

    #[tokio::test]
    async fn a_hung_dependency_leaves_threads_to_the_others_in_every_namespace() {
        let pool = Pool::new("test", 16, 8);
        let held = ["a", "b", "c"].map(|namespace| all_turns(&pool, &job(namespace, Some(1))));
        assert_eq!(held.each_ref().map(Vec::len), [4, 4, 0]);
        assert_eq!(all_turns(&pool, &job("a", Some(2))).len(), 4);
    }

    #[tokio::test]
    async fn a_namespace_leaves_threads_to_the_others_whatever_it_depends_on() {
        let pool = Pool::new("test", 16, 8);
        let held = [1, 2, 3].map(|dependency| all_turns(&pool, &job("a", Some(dependency))));
        assert_eq!(held.each_ref().map(Vec::len), [4, 4, 0]);
        assert_eq!(all_turns(&pool, &job("b", Some(1))).len(), 4);
    }

    #[tokio::test]
    async fn a_job_gives_up_at_its_deadline() {
        let pool = Pool::new("test", 2, 1);
        let _held = all_turns(&pool, &job("a", None));
        assert!(pool.turn(&Job { deadline: Instant::now(), ..job("a", None) }).await.is_none());
    }

    #[test]
    fn a_few_namespaces_cannot_fill_the_backlog_for_all() {
        let backlog = RequestBacklog::new(24 << 20);
        let fill = |namespace| {
            Vec::from_iter(std::iter::from_fn(|| backlog.enter(&job(namespace, None), 0)))
        };
        let held = ["a", "b", "c", "d"].map(fill);
        assert_eq!(held.each_ref().map(Vec::len), [340, 340, 4, 4]);
        drop(held);
        assert!(backlog.enter(&job("a", None), 12 << 20).is_none());
    }
}
