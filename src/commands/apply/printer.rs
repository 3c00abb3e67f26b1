//! Gathers what was rendered for each resource, and prints it in Kyverno's order.

use std::io::{self, Write};

use kanon_api::report::Summary;
use kanon_engine::PolicySet;

use super::objects::OutputFiles;
use super::render::{Format, Rendered, Renderer, RuleError};
use super::report::Reports;
use super::{Args, records};
use crate::diagnostic::{Diagnostic, Result};
use crate::load::Policies;
use crate::output::ci::Log;
use crate::output::{self, Palette, Spool, Table, text};

const DIVIDER: &str = "----------------------------------------------------------------------";

pub struct Printer<'a> {
    args: &'a Args,
    renderer: &'a Renderer<'a>,
    resources: usize,
    /// The resources and payloads, and those of them that some rule has a result for.
    inputs: usize,
    checked: usize,
    summary: Summary,
    /// The first error of each rule, and on how many more resources it had one.
    errors: Vec<(RuleError, usize)>,
    objects: Spool,
    files: Option<OutputFiles<'a>>,
    text: Spool,
    table: Table,
    reports: Reports,
    log: Option<Log>,
}

impl<'a> Printer<'a> {
    pub fn new(args: &'a Args, renderer: &'a Renderer<'a>) -> Self {
        Self {
            args,
            renderer,
            resources: 0,
            inputs: 0,
            checked: 0,
            summary: Summary::default(),
            errors: Vec::new(),
            objects: Spool::default(),
            files: args.output.as_deref().map(OutputFiles::new),
            text: Spool::default(),
            table: Table::of_results(args.detailed_results),
            reports: Reports::new(args.output_format.syntax()),
            log: args.output_format.for_ci().map(Log::new),
        }
    }

    pub fn resources(&self) -> usize {
        self.resources
    }

    pub fn checked_nothing(&self) -> bool {
        self.inputs > 0 && self.checked == 0
    }

    pub fn add(&mut self, rendered: Rendered) -> Result<()> {
        self.resources += usize::from(rendered.is_resource);
        self.inputs += 1;
        self.checked += usize::from(!rendered.outcomes.is_empty());
        rendered.outcomes.into_iter().for_each(|outcome| self.summary.count(outcome));
        for error in rendered.errors {
            let is_same = |first: &RuleError| {
                first.policy.id() == error.policy.id() && first.rule.rule == error.rule.rule
            };
            match self.errors.iter_mut().find(|(first, _)| is_same(first)) {
                Some((_, more)) => *more += 1,
                None => self.errors.push((error, 0)),
            }
        }
        match &mut self.log {
            Some(log) => rendered.records.into_iter().try_for_each(|record| log.add(record))?,
            None => self.objects.push(&rendered.objects.text)?,
        }
        if let Some(files) = &mut self.files {
            rendered.objects.files.into_iter().for_each(|(name, text)| files.add(name, &text));
        }
        self.text.push(&rendered.text)?;
        rendered.rows.into_iter().for_each(|row| self.table.push_numbered(row));
        for (policy, outcome, item) in rendered.entries {
            self.reports.add(policy, outcome, &item)?;
        }
        Ok(())
    }

    pub fn finish(mut self, policies: &Policies, set: &PolicySet) -> Result<Summary> {
        self.summary.error += policies.rejected.len();
        self.files.take().map(OutputFiles::write).transpose()?;
        let (summary, errors) = (self.summary, std::mem::take(&mut self.errors));
        let (mut out, offline) = (output::stdout(), !self.args.cluster);
        if let Some(mut log) = self.log.take() {
            records::of_rejected(policies).try_for_each(|record| log.add(record))?;
            log.write("kanon apply", &mut out)?;
            out.flush()?;
        } else if self.renderer.pipes_objects {
            std::mem::take(&mut self.objects).write_to(&mut out)?;
            out.flush()?;
            self.write(&mut output::stderr(), Palette::for_stderr(), policies, set)?;
        } else {
            self.write(&mut out, Palette::for_stdout(), policies, set)?;
        }
        policies
            .rejected
            .iter()
            .flat_map(|policy| policy.diagnostics())
            .for_each(|error| error.print());
        errors.iter().for_each(|(error, more)| explain(error, *more, policies, offline).print());
        Ok(summary)
    }

    fn write(
        self,
        out: &mut dyn Write,
        palette: Palette,
        policies: &Policies,
        set: &PolicySet,
    ) -> io::Result<()> {
        let format = self.renderer.format;
        let is_prose = matches!(format, Format::Lines | Format::Table);
        if is_prose && !self.args.stdin {
            let rules: usize = set
                .policies()
                .map(|policy| policy.as_rules().map_or(1, |rules| rules.rules().len()))
                .sum();
            write!(out, "\nApplying {rules} policy rule(s) to {} resource(s)", self.resources)?;
            if let exceptions @ 1.. = set.exceptions().len() {
                write!(out, " with {exceptions} exception(s)")?;
            }
            writeln!(out, "...")?;
        }
        if !self.objects.is_empty() {
            self.objects.write_to(out)?;
            writeln!(out)?;
        }
        if is_prose && !policies.rejected.is_empty() {
            writeln!(out, "{DIVIDER}\nPolicies Skipped:")?;
            for (number, policy) in (1_usize..).zip(&policies.rejected) {
                writeln!(
                    out,
                    "{number}. {}: {}",
                    text::line(&policy.name),
                    text::lines(&policy.reason())
                )?;
            }
            writeln!(out, "{DIVIDER}")?;
        }
        self.text.write_to(out)?;
        let Summary { pass, fail, warn, error, skip } = self.summary;
        match format {
            Format::Lines => writeln!(
                out,
                "\npass: {pass}, fail: {fail}, warn: {warn}, error: {error}, skip: {skip} "
            ),
            Format::Table => self.table.write(out, palette),
            Format::Report => self.reports.write(out),
            Format::Exceptions | Format::Records => Ok(()),
        }?;
        out.flush()
    }
}

/// Kyverno only counts most errors; this says what they were, and where in the policy.
fn explain(error: &RuleError, more: usize, policies: &Policies, offline: bool) -> Diagnostic {
    let RuleError { policy, rule, resource, is_counted } = error;
    let others = if more == 0 { String::new() } else { format!(" and {more} more") };
    let message = format!(
        "policy {} could not be evaluated on {resource}{others}: {}",
        policy.name(),
        rule.message()
    );
    let error = Diagnostic::error(message).at(policies.locate(policy, &rule.policy_path));
    if !is_counted {
        error.into_warning().help("as in Kyverno, a generate rule passes by matching")
    } else if offline && policy.traits().reads.lookups {
        error.help("what this policy looks up may need --cluster, --registry, --context-file or --values-file")
    } else {
        error
    }
}
