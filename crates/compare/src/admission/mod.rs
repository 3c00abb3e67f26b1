//! Compares the answers in Kyverno's log with a shadow's records, and with a replay where it has none.

mod dump;
mod round;
mod rounds;

use jiff::{SignedDuration, Timestamp};
use kanon_api::meta::ObjectReference;
use kanon_decisions::Record;
use kanon_decisions::shadow::RoundAnswer;
use kanon_value::Str;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};
use serde::Serialize;

pub use self::dump::{DumpError, DumpLog};
use self::rounds::{LONGEST_CALL, LoggedRound};
use crate::finding::{self, Cause, Finding, Said, Tally};
use crate::{Kyverno, Result, Usage};

/// Records this close to an end of Kyverno's log may belong to calls that it lacks.
const MARGIN: SignedDuration = SignedDuration::from_secs(2);

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionComparison {
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
    pub requests: Tally,
    /// Those that the shadow has a record of. The others were replayed.
    pub shadowed: usize,
    /// The shadow's records of calls that Kyverno did not get, and that kanon would admit unchanged.
    pub only_shadow: usize,
    /// The shadow's records from before or after Kyverno's log.
    pub outside_log: usize,
    /// Whether a shadow's records were given.
    #[serde(skip)]
    pub has_shadow: bool,
    /// The requests that Kyverno refused, warned about or changed.
    pub acted_on: usize,
    /// The requests, by user.
    pub users: std::collections::BTreeMap<Str, usize>,
    pub findings: Vec<Finding>,
    /// Kyverno's, and the shadow's.
    pub usage: Option<[Usage; 2]>,
}

/// The shadow's records that have an answer, by their request's digest, the oldest first.
struct Shadow<'a>(FxHashMap<&'a str, Vec<&'a Record>>);

impl<'a> Shadow<'a> {
    /// Those of `round`, and of its repeats.
    fn of(&self, round: &LoggedRound) -> &[&'a Record] {
        let records = self.0.get(round.digest.as_str()).map_or(&[][..], Vec::as_slice);
        let [from, to] = [-LONGEST_CALL, 2 * LONGEST_CALL].map(|offset| {
            records.partition_point(|it| it.time.duration_since(round.time) < offset)
        });
        records.get(from..to).unwrap_or_default()
    }
}

struct Judged<'a> {
    user: Str,
    findings: Vec<Finding>,
    is_shadowed: bool,
    is_acted_on: bool,
    records: Vec<&'a str>,
}

impl AdmissionComparison {
    /// `records` are the shadow's, the oldest first.
    pub fn new(kyverno: &Kyverno, log: &DumpLog, records: &[&Record]) -> Result<Self> {
        let mut shadow = Shadow(FxHashMap::default());
        for record in records {
            let answered = record.shadow.as_ref().filter(|it| it.answer.is_some());
            answered
                .into_iter()
                .for_each(|it| shadow.0.entry(&it.request).or_default().push(record));
        }
        let judged = log.lines.par_iter().flat_map_iter(|(_, lines)| {
            let calls = lines.values().filter_map(|line| dump::parse(line).ok().flatten());
            rounds::writes(calls.collect()).into_iter().map(|write| judge(kyverno, &write, &shadow))
        });
        let mut all = Self {
            from: log.period.map(|it| it.0),
            to: log.period.map(|it| it.1),
            has_shadow: !records.is_empty(),
            ..Self::default()
        };
        let mut joined = FxHashSet::default();
        for Judged { user, findings, is_shadowed, is_acted_on, records } in
            judged.collect::<Result<Vec<_>>>()?
        {
            all.shadowed += usize::from(is_shadowed);
            all.acted_on += usize::from(is_acted_on);
            joined.extend(records);
            all.add(user, findings);
        }
        let is_covered = |record: &Record| {
            log.period.is_some_and(|(from, to)| {
                record.time.duration_since(from).min(to.duration_since(record.time)) > MARGIN
            })
        };
        for record in records.iter().filter(|it| !joined.contains(it.id.as_str())) {
            match record.shadow.as_ref().and_then(|it| it.answer.as_ref()) {
                _ if !is_covered(record) => all.outside_log += 1,
                Some(answer) if *answer != RoundAnswer::default() => {
                    all.shadowed += 1;
                    all.add(record.user.clone(), vec![not_asked(record, answer)]);
                }
                _ => all.only_shadow += 1,
            }
        }
        finding::sort(&mut all.findings);
        Ok(all)
    }

    fn add(&mut self, user: Str, mut findings: Vec<Finding>) {
        *self.users.entry(user).or_default() += 1;
        self.requests.count(findings.iter().map(|it| &it.cause).min());
        self.findings.append(&mut findings);
    }
}

fn judge<'a>(kyverno: &Kyverno, write: &[LoggedRound], shadow: &Shadow<'a>) -> Result<Judged<'a>> {
    let mut judged = Judged {
        user: Str::default(),
        findings: Vec::new(),
        is_shadowed: true,
        is_acted_on: write.iter().any(|it| it.answer() != RoundAnswer::default()),
        records: Vec::new(),
    };
    for round in write {
        let records = shadow.of(round);
        let nearest = records.iter().min_by_key(|it| it.time.duration_since(round.time).abs());
        judged.findings.extend(round::compare(kyverno, round, nearest.copied())?);
        judged.user = round.request.user.username.clone();
        judged.is_shadowed &= nearest.is_some();
        judged.records.extend(records.iter().map(|it| it.id.as_str()));
    }
    Ok(judged)
}

fn not_asked(record: &Record, answer: &RoundAnswer) -> Finding {
    let object = &record.object;
    let policy =
        answer.refused_by.iter().chain(&answer.warned_by).next().cloned().unwrap_or_default();
    Finding {
        cause: Cause::Unexplained(
            "Kyverno was not asked, or the log of one of its replicas is missing".into(),
        ),
        rule: Str::default(),
        resource: ObjectReference {
            api_version: object.api_version.clone(),
            kind: object.kind.clone(),
            namespace: object.namespace.clone(),
            name: object.name.clone(),
            ..ObjectReference::default()
        },
        request: format!("{} by {}", record.operation, record.user).into(),
        time: Some(record.time),
        kyverno: Said { result: "none", message: Str::default() },
        kanon: Said {
            result: round::result_of(answer, &policy),
            message: round::recorded(record, &policy).1,
        },
        policy,
    }
}
