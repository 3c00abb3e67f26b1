//! Counts what each exception admits, and notes it in the exception's status. Every replica notes
//! what it has seen itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kanon_api::Typed;
use kanon_api::exception_status::{ExceptionNeed, ExceptionStatus};
use kanon_api::policy_kind::{CEL_GROUP, CLASSIC_GROUP};
use kanon_cluster::observer::Observer;
use kanon_cluster::policies::{Key, write_status};
use kanon_cluster::state::Cluster;
use kanon_engine::{Operation, Policy, Request, RuleResult};
use kanon_runtime::tasks::TaskGroup;
use kanon_telemetry::{Reviewed, metrics, shortened};
use kanon_value::Str;
use parking_lot::Mutex;

use crate::exception_expiry::to_the_second;

/// Each write reaches every controller's watch, so a busy exception gets few.
const WRITE_INTERVAL: Duration = Duration::from_secs(5);
const PRECISION: SignedDuration = SignedDuration::from_secs(60);
const MOST_NEEDS: usize = 20;
const MOST_WAITING: usize = 5 * MOST_NEEDS;
const NAME_BYTES: usize = 400;
/// Stands for the needs that there is no room for, so that they are not forgotten.
const OTHERS: &str = "others";

/// The latest use by each workload under each rule: its time, and whether it was needed.
type Uses = BTreeMap<(Str, Str), (Timestamp, bool)>;

#[derive(Default)]
struct Waiting(Mutex<BTreeMap<Key, Uses>>);

pub fn note_exception_uses(cluster: &Arc<Cluster>, tasks: &mut TaskGroup) {
    let (waiting, cluster) = (Arc::new(Waiting::default()), cluster.clone());
    cluster.observers.add(waiting.clone());
    tasks.spawn("uses of exceptions", async move {
        let pause = || cluster.shutdown.run_until_cancelled(tokio::time::sleep(WRITE_INTERVAL));
        while pause().await.is_some() {
            waiting.write(&cluster).await;
        }
        waiting.write(&cluster).await;
    });
}

impl Observer for Waiting {
    fn reviewed(&self, review: &Arc<Reviewed>) {
        let results = review.results.iter().filter(|_| review.allowed && !review.request.dry_run);
        for (policy, rule) in results.flat_map(|it| it.rules.iter().map(|rule| (&it.policy, rule)))
        {
            for name in rule.all_exceptions() {
                // What could not be found out counts as needed.
                let is_needed = rule.needs_exceptions != Some(false);
                metrics::exception_used(name, policy, is_needed);
                let group = if policy.kind().has_rules() { CLASSIC_GROUP } else { CEL_GROUP };
                let key =
                    Key { group: group.into(), kind: "PolicyException".into(), name: name.clone() };
                let subject = (workload_of(&review.request), rule_of(policy, rule));
                add(self.0.lock().entry(key).or_default(), subject, (Timestamp::now(), is_needed));
            }
        }
    }
}

fn workload_of(request: &Request) -> Str {
    let (kind, name) =
        request.owning_workload().unwrap_or((&request.kind.kind, request.stable_name()));
    let slash = if request.namespace.is_empty() { "" } else { "/" };
    let operation = match request.operation {
        Operation::Create | Operation::Update if request.subresource.is_empty() => String::new(),
        other => format!("{other} "),
    };
    shortened(format!("{operation}{kind} {}{slash}{name}", request.namespace).into(), NAME_BYTES)
}

/// A workload and its Pods meet the same rule under different names.
fn rule_of(policy: &Policy, rule: &RuleResult) -> Str {
    let name = rule.rule.trim_start_matches("autogen-cronjob-").trim_start_matches("autogen-");
    match policy.kind().has_rules() {
        true => shortened(format!("{}/{name}", policy.name()).into(), NAME_BYTES),
        false => policy.name().to_string().into(),
    }
}

fn add(uses: &mut Uses, mut subject: (Str, Str), (time, mut is_needed): (Timestamp, bool)) {
    if uses.len() >= MOST_WAITING && !uses.contains_key(&subject) {
        subject = (OTHERS.into(), Str::default());
        is_needed |= uses.get(&subject).is_some_and(|(_, was_needed)| *was_needed);
    }
    let known = uses.entry(subject).or_insert((time, is_needed));
    *known = (time, is_needed).max(*known);
}

impl Waiting {
    async fn write(&self, cluster: &Cluster) {
        let waiting = std::mem::take(&mut *self.0.lock());
        for (key, uses) in waiting {
            let stored = cluster.snapshot().stored.get(&key).map(|it| it.document.clone());
            let Some(mut document) = stored else { continue };
            let observed = ExceptionStatus::read(document.at(&["status"]));
            let desired = with_uses(observed.clone(), &uses);
            if desired == observed {
                continue;
            }
            document.set_at(&["status"], desired.encode());
            let written = write_status(&cluster.client, &document).await.inspect_err(|error| {
                tracing::warn!(%error, exception = %key.name, "cannot note the use of an exception");
            });
            if !matches!(written, Ok(Some(_))) {
                let mut waiting = self.0.lock();
                let again = waiting.entry(key).or_default();
                uses.into_iter().for_each(|(subject, latest)| add(again, subject, latest));
            }
        }
    }
}

/// A workload that no longer needs the exception leaves the list, and one that is gone stays on it.
fn with_uses(mut status: ExceptionStatus, uses: &Uses) -> ExceptionStatus {
    let advance = |known: &mut Option<Timestamp>, time: Timestamp| {
        if known.is_none_or(|known| time.duration_since(known) >= PRECISION) {
            *known = Some(to_the_second(time));
        }
    };
    for ((workload, rule), &(time, is_needed)) in uses {
        advance(&mut status.last_used, time);
        let is_same = |it: &ExceptionNeed| (&it.workload, &it.rule) == (workload, rule);
        match status.needed_by.iter_mut().find(|it| is_same(it)) {
            Some(need) if is_needed => advance(&mut need.time, time),
            None if is_needed => {
                let (workload, rule, time) =
                    (workload.clone(), rule.clone(), Some(to_the_second(time)));
                status.needed_by.push(ExceptionNeed { workload, rule, time });
            }
            _ if workload == OTHERS => {}
            _ => status.needed_by.retain(|it| !is_same(it) || it.time > Some(time)),
        }
    }
    status.needed_by.sort_by_key(|need| std::cmp::Reverse(need.time));
    if let Some(first_over) = status.needed_by.get(MOST_NEEDS).map(|need| need.time) {
        status.needed_by.truncate(MOST_NEEDS);
        if status.needed_by.iter().all(|need| need.workload != OTHERS) {
            status.needed_by.push(ExceptionNeed {
                workload: OTHERS.into(),
                rule: Str::default(),
                time: first_over,
            });
        } else {
            let others = status.needed_by.iter_mut().filter(|need| need.workload == OTHERS);
            others.for_each(|need| need.time = need.time.max(first_over));
        }
    }
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    fn used(
        status: ExceptionStatus,
        workload: &str,
        second: i64,
        is_needed: bool,
    ) -> ExceptionStatus {
        let time = Timestamp::from_second(second).unwrap();
        with_uses(status, &Uses::from([((workload.into(), "p".into()), (time, is_needed))]))
    }

    fn workloads(status: &ExceptionStatus) -> Vec<&str> {
        status.needed_by.iter().map(|need| need.workload.as_str()).collect()
    }

    #[test]
    fn only_the_same_workload_ends_a_need_and_only_by_a_later_use() {
        let status = used(used(ExceptionStatus::default(), "job", 100, true), "web", 200, true);
        let status = used(used(status, "other", 300, false), "web", 150, false);
        assert_eq!(workloads(&status), ["web", "job"]);
        let status = used(status, "web", 400, false);
        assert_eq!((workloads(&status), status.last_used.unwrap().as_second()), (vec!["job"], 400));
    }

    #[test]
    fn a_use_within_a_minute_needs_no_write() {
        let status = used(ExceptionStatus::default(), "web", 100, true);
        assert_eq!(used(status.clone(), "web", 159, true), status);
    }

    #[test]
    fn needs_that_do_not_fit_are_not_forgotten() {
        let mut status = ExceptionStatus::default();
        for is_needed in [true, false] {
            for number in 0..50 {
                status = used(
                    status,
                    &number.to_string(),
                    number + 100 * i64::from(!is_needed),
                    is_needed,
                );
                assert!(status.needed_by.len() <= MOST_NEEDS + 1);
            }
        }
        assert_eq!(workloads(&status), [OTHERS]);
    }
}
