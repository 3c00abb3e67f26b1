//! Asks again and again for what is new.

use std::process::ExitCode;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kanon_decisions::history::{Filter, History};
use kanon_decisions::{Gap, GapCause, Record};
use kanon_offline::world::RemoteCluster;
use kanon_value::Str;
use rustc_hash::FxHashMap;

use super::print::Printer;
use crate::diagnostic::{Failure, Result};
use crate::load::pod_logs;
use crate::output;

const INTERVAL: Duration = Duration::from_secs(2);
/// Each round looks back this far, for slow writes and clocks that differ.
const OVERLAP: SignedDuration = SignedDuration::from_secs(60);
/// A record this old gets no higher count.
const FORGOTTEN_AFTER: SignedDuration = SignedDuration::from_hours(1);

/// `logs` is the cluster and kanon's namespace, if `history` came from there.
pub fn run(
    history: &History,
    logs: Option<(&RemoteCluster, Str)>,
    filter: &Filter,
    limit: Option<usize>,
    printer: &mut Printer<'_>,
) -> Result<ExitCode> {
    let poll = |since: Timestamp| -> Result<(Timestamp, Vec<Record>, Vec<Gap>)> {
        let since = since.checked_sub(OVERLAP).unwrap_or(since);
        match (history, &logs) {
            (History::Database(database), _) => Ok((
                database.now()?,
                database.written_since(filter, since)?,
                history.period(filter)?.gaps,
            )),
            (_, Some((cluster, namespace))) => {
                let (now, archive) =
                    (Timestamp::now(), pod_logs(cluster, namespace, Some(since))?.archive);
                let records = archive.select(filter).into_iter().cloned().collect();
                let mut gaps = History::Archive(archive).period(filter)?.gaps;
                gaps.retain(|gap| gap.cause == GapCause::Dropped);
                Ok((now, records, gaps))
            }
            _ => Err(Failure::new("--follow needs --cluster or --database")),
        }
    };
    let period = history.period(filter)?;
    printer.follow(&period)?;
    // Each record's count and each gap's, and when that was last seen.
    let mut shown = FxHashMap::<Str, (u64, Timestamp)>::default();
    let mut gaps = FxHashMap::from_iter(period.gaps.iter().map(|gap| (gap_key(gap), gap.count)));
    let mut since = period.to.unwrap_or_else(Timestamp::now);
    let mut oldest = None;
    history.each(filter, limit, |record| {
        oldest.get_or_insert(record.time);
        shown.insert(record.id.clone(), (record.count, since));
        Ok::<_, Failure>(printer.record(record)?)
    })?;
    let is_left_out = |it: &Record| {
        limit.is_some() && Some(it.last_time) < oldest && Some(it.last_time) < period.to
    };
    loop {
        printer.flush()?;
        if output::has_lost_reader() {
            return Ok(ExitCode::SUCCESS);
        }
        std::thread::sleep(INTERVAL);
        let (now, records, new_gaps) = match poll(since) {
            Ok(found) => found,
            // Pods come and go, and the next round looks back as far as this one.
            Err(failure) if logs.is_some() => {
                failure.print();
                continue;
            }
            Err(failure) => return Err(failure),
        };
        for record in records.into_iter().filter(|it| !is_left_out(it)) {
            let known = shown.insert(record.id.clone(), (record.count, now));
            if known.is_none_or(|(count, _)| count < record.count) {
                printer.record(record)?;
            }
        }
        for gap in new_gaps {
            if gaps.insert(gap_key(&gap), gap.count).is_none_or(|count| count < gap.count) {
                printer.gap(&gap)?;
            }
        }
        shown.retain(|_, (_, seen)| now.duration_since(*seen) < FORGOTTEN_AFTER);
        since = now;
    }
}

fn gap_key(gap: &Gap) -> (GapCause, Str, Option<Str>, Timestamp) {
    (gap.cause, gap.replica.clone(), gap.namespace.clone(), gap.from)
}
