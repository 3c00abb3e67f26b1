//! `kanon impact --replay`: what a change of policies would have done to past requests.

use std::io::Write as _;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use kanon_decisions::DecisionResult;
use kanon_decisions::history::{Archive, Filter, History};
use kanon_offline::replay::{
    AuditEvent, Flips, KeptCall, MOST_POLICY_VERSIONS, PolicyChange, PolicyVersions, Write, Writes,
};
use kanon_offline::simulation::{Item, Simulation};
use kanon_value::{Source, Str, json};
use rustc_hash::FxHashMap;

use super::print_replay::{Reproduction, print_flips, print_reproduction};
use super::{Args, Proposal};
use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::load::{self, OpenHistory};
use crate::output::{self, Progress};
use crate::parallel;

const AUDIT_GROUP: &str = "\"audit.k8s.io/";
const LINES_AT_A_TIME: usize = 1000;

struct Replay<'a> {
    filter: Filter,
    proposal: &'a Proposal,
    /// Without one, each request's own policies are the baseline.
    change: Option<Arc<PolicyChange>>,
    flips: Flips,
    errors: Vec<Diagnostic>,
    progress: Progress,
}

pub fn run(
    args: &Args,
    files: &[PathBuf],
    simulation: &Simulation,
    base: Option<Vec<Item>>,
    proposal: &Proposal,
) -> Result<ExitCode> {
    let namespace = args.sources.admission.cluster_options.namespace.as_deref();
    let filter = Filter { results: DecisionResult::ALL.into(), ..args.range.filter(namespace)? };
    let change = |base: &[Item]| {
        Arc::new(PolicyChange::in_cluster_of(
            &simulation.runner(&[]),
            base,
            &proposal.applied_to(base),
        ))
    };
    let (flips, errors, progress) = (Flips::default(), Vec::new(), Progress::new("requests", None));
    let mut replay =
        Replay { filter, proposal, change: base.as_deref().map(change), flips, errors, progress };
    let is_unchanged = proposal.given.is_empty() && args.as_written;
    let (mut archive, mut has_audit_log) = (Archive::default(), false);
    for source in load::sources(files)? {
        let source = source?;
        let first = source.text().lines().find(|line| line.contains('{')).unwrap_or_default();
        if first.contains(AUDIT_GROUP) && !first.starts_with(r#"{"schema":"kanon."#) {
            if is_unchanged || proposal.given.is_empty() && base.is_none() {
                return Err(Failure::new("an audit log has no policies: give some, or --cluster"));
            }
            has_audit_log = true;
            let change = replay.change.clone().unwrap_or_else(|| change(&[]));
            replay.audit_log(&source, simulation, &change)?;
        } else if OpenHistory::read(&mut archive, &source, &mut replay.errors) == 0 {
            let error = format!("found no kept request and no audit event in {}", source.name());
            return Err(Diagnostic::error(error)
                .help("an audit log has one event a line; policies go before --replay")
                .into());
        }
    }
    let history = match (files, &args.history.database) {
        ([], None) => return Err(Failure::new("--replay needs a file or --database")),
        ([_, ..], None) => History::Archive(archive),
        _ => args.history.open(files, None)?.history,
    };
    let period = (!has_audit_log).then(|| history.period(&replay.filter)).transpose()?;
    let reproduction = is_unchanged.then(|| replay.reproduce(&history)).transpose()?;
    if !is_unchanged {
        replay.kept_requests(&history)?;
    }
    let Replay { filter, flips, errors, progress, .. } = replay;
    drop(progress);
    if reproduction.as_ref().map_or(flips.requests, |it| it.calls) == 0
        && flips.passed_over.is_empty()
    {
        Failure::check(errors)?;
        let Filter { since, until, cluster, namespace, .. } = filter;
        let help = match since.or(until).is_some() || cluster.or(namespace).is_some() {
            true => "there may be some in another period, namespace or cluster",
            false => "whole requests are kept with the chart's decisions.keep, or --decisionKeep",
        };
        return Err(Diagnostic::error("found no request to replay").help(help).into());
    }
    let mut out = output::stdout();
    let is_disruptive = match &reproduction {
        Some(it) => {
            print_reproduction(&mut out, args.output, it).map(|()| !it.different.is_empty())
        }
        None => print_flips(&mut out, args.output, &flips, period.as_ref(), &filter)
            .map(|()| flips.is_disruptive()),
    }?;
    out.flush()?;
    Failure::check(errors)?;
    Ok(if args.exit_code && is_disruptive { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

impl Replay<'_> {
    fn parse(&mut self, page: &[(&str, &str)]) -> Vec<KeptCall> {
        let parsed = parallel::map(page, |(id, text)| KeptCall::parse(id, text)).into_iter();
        parsed
            .filter_map(|it| it.map_err(|error| self.errors.push(Diagnostic::error(error))).ok())
            .collect()
    }

    fn judge(&mut self, writes: &[(Write, Arc<PolicyChange>)]) {
        for ((write, change), flip) in
            writes.iter().zip(parallel::map(writes, |(write, change)| change.flip(write)))
        {
            self.flips.add(write, change, flip);
            self.progress.advance();
        }
    }

    fn kept_requests(&mut self, history: &History) -> Result<()> {
        let (mut versions, mut changes) =
            (PolicyVersions::new(history), FxHashMap::<Vec<Str>, _>::default());
        let (proposal, fixed) = (self.proposal, self.change.clone());
        let mut with_change = |write: Write| -> Result<_> {
            if let Some(known) = fixed.as_ref().or(changes.get(&write.policies)) {
                return Ok((write, Arc::clone(known)));
            }
            if changes.len() >= MOST_POLICY_VERSIONS {
                changes.clear();
            }
            let then = versions.get(&write.policies)?;
            let change = Arc::new(PolicyChange::since(&then, &proposal.applied_to(&then.items)));
            changes.insert(write.policies.clone(), change.clone());
            Ok((write, change))
        };
        let mut writes = Writes::default();
        history.each_kept(&self.filter.clone(), |page| {
            let mut done = Vec::new();
            self.parse(page).into_iter().for_each(|call| writes.add(call, &mut done));
            self.judge(&done.into_iter().map(&mut with_change).collect::<Result<Vec<_>>>()?);
            Ok::<_, Failure>(())
        })?;
        self.judge(&writes.finish().into_iter().map(with_change).collect::<Result<Vec<_>>>()?);
        Ok(())
    }

    fn reproduce(&mut self, history: &History) -> Result<Reproduction> {
        let (mut versions, mut found) = (PolicyVersions::new(history), Reproduction::default());
        history.each_kept(&self.filter.clone(), |page| {
            let calls = self
                .parse(page)
                .into_iter()
                .map(|call| Ok((versions.get(&call.kept.policies)?, call)));
            let calls = calls.collect::<Result<Vec<_>>>()?;
            for ((_, call), is_same) in
                calls.iter().zip(parallel::map(&calls, |(then, call)| call.is_reproduced(then)))
            {
                found.calls += 1;
                found.with_lookups += usize::from(!call.kept.lookups.is_empty());
                let others = if call.kept.masked {
                    &mut found.different_and_masked
                } else {
                    &mut found.different
                };
                others.extend((!is_same).then(|| call.kept.id.clone()));
                self.progress.advance();
            }
            Ok::<_, Failure>(())
        })?;
        Ok(found)
    }

    fn audit_log(
        &mut self,
        source: &Source,
        simulation: &Simulation,
        change: &Arc<PolicyChange>,
    ) -> Result<()> {
        let lines = Vec::from_iter(
            (1..).zip(source.text().lines()).filter(|(_, line)| !line.trim().is_empty()),
        );
        let (filter, has_baseline) = (self.filter.clone(), self.change.is_some());
        let read = |(number, line): &(usize, &str)| {
            let invalid = |cause: &str| {
                Diagnostic::error(format!(
                    "{}:{number}: not an audit event: {cause}",
                    source.name()
                ))
            };
            let event = json::parse(line.as_bytes()).map_err(|error| invalid(&error.cause))?;
            let time = event
                .str_at(&["requestReceivedTimestamp"])
                .parse()
                .map_err(|_| invalid("it has no requestReceivedTimestamp"))?;
            let namespace = event.str_at(&["objectRef", "namespace"]);
            if !filter.overlaps(time, time)
                || filter.namespace.as_ref().is_some_and(|it| it != namespace)
            {
                return Ok(AuditEvent::Other);
            }
            simulation.audit_event(&event, time, has_baseline).map_err(Diagnostic::error)
        };
        for lines in lines.chunks(LINES_AT_A_TIME) {
            let mut writes = Vec::new();
            for event in parallel::map(lines, read) {
                match event {
                    Ok(AuditEvent::Other) => {}
                    Ok(AuditEvent::Unreplayable(cause, what)) => {
                        *self
                            .flips
                            .passed_over
                            .entry(cause)
                            .or_default()
                            .entry(what)
                            .or_default() += 1
                    }
                    Ok(AuditEvent::Write(write)) => writes.push((*write, change.clone())),
                    Err(error) => self.errors.push(error),
                }
            }
            self.judge(&writes);
        }
        Ok(())
    }
}
