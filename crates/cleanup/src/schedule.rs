//! When a policy runs, and what its status says of that.

use std::time::Duration;

use jiff::Timestamp;
use kanon_engine::checks::Schedule;
use kanon_value::Value;

use crate::sleep_before;

const LAST_RUN: [&str; 2] = ["status", "lastExecutionTime"];

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Run,
    /// Look again after `pause`. `update` is the policy with a status that is yet to be written.
    Wait {
        pause: Duration,
        update: Option<Value>,
    },
}

/// What to do `now` about the policy `document`. `last_run` is the last by this process, which the
/// status shows only later. However many runs were missed, they make one. `None` if no run is to come.
pub fn next_step(
    schedule: &Schedule,
    document: &Value,
    last_run: Option<Timestamp>,
    now: Timestamp,
) -> Option<Step> {
    let time_at = |path: &[&str]| document.str_at(path).parse::<Timestamp>().ok();
    let shown = time_at(&LAST_RUN);
    let since = last_run.max(shown).or_else(|| time_at(&["metadata", "creationTimestamp"]))?;
    let Some(pause) = sleep_before(schedule.next_after(since)?, now) else {
        return Some(Step::Run);
    };
    let unrecorded =
        last_run.filter(|time| Some(time.as_second()) > shown.map(Timestamp::as_second));
    let update = unrecorded.map(|time| {
        let mut document = document.clone();
        document.set_at(&LAST_RUN, format!("{time:.0}"));
        document
    });
    Some(Step::Wait { pause, update })
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;

    fn time(clock: &str) -> Timestamp {
        format!("2030-01-01T{clock}:00Z").parse().unwrap()
    }

    fn step(document: &Value, last_run: Option<&str>, now: &str) -> Step {
        next_step(&"0 * * * *".parse().unwrap(), document, last_run.map(time), time(now)).unwrap()
    }

    fn wait(minutes: u64, update: Option<&Value>) -> Step {
        Step::Wait { pause: Duration::from_secs(60 * minutes), update: update.cloned() }
    }

    #[test]
    fn missed_runs_make_one_which_is_recorded_once() {
        let new = value!({"metadata": {"creationTimestamp": time("00:30")}});
        assert_eq!(step(&new, None, "00:58"), wait(2, None));
        assert_eq!(step(&new, None, "09:55"), Step::Run);

        let mut recorded = new.clone();
        recorded.set_at(&LAST_RUN, time("09:55").to_string());
        assert_eq!(step(&new, Some("09:55"), "09:56"), wait(4, Some(&recorded)));
        assert_eq!(step(&recorded, Some("09:55"), "09:56"), wait(4, None));
        // As the next leader sees it.
        assert_eq!(step(&recorded, None, "09:56"), wait(4, None));
        assert_eq!(step(&recorded, None, "10:01"), Step::Run);
    }
}
