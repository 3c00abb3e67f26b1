//! Turns one resource's responses into text, on the thread that evaluated it.

use std::fmt::Write;
use std::sync::Arc;

use kanon_api::meta::ObjectReference;
use kanon_engine::{
    ApiResource, ObjectName, Outcome, Payload, Policy, PolicyKind, RuleResult, Stage,
};
use kanon_offline::runner::{RequestOptions, Response, Runner};
use kanon_value::{Document, Value};

use super::objects::{self, Objects};
use super::{Args, exceptions, records, report};
use crate::diagnostic::Result;
use crate::load::Policies;
use crate::output::ci::Record;
use crate::output::{Cell, Tone, text};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Lines,
    Table,
    Report,
    Exceptions,
    /// For a CI system.
    Records,
}

/// A rule that could not be evaluated on a resource.
pub struct RuleError {
    pub policy: Arc<Policy>,
    pub rule: RuleResult,
    pub resource: String,
    /// `false` for a generate rule that passes all the same.
    pub is_counted: bool,
}

/// All that is printed about one resource.
#[derive(Default)]
pub struct Rendered {
    pub is_resource: bool,
    pub outcomes: Vec<Outcome>,
    pub errors: Vec<RuleError>,
    pub objects: Objects,
    /// In the formats `Lines` and `Exceptions`.
    pub text: String,
    /// Without their IDs.
    pub rows: Vec<[Cell; 6]>,
    /// Each with its policy's name, if that has a namespace and so a report of its own.
    pub entries: Vec<(Option<ObjectName>, Outcome, String)>,
    pub records: Vec<Record>,
}

pub struct Renderer<'a> {
    args: &'a Args,
    runner: &'a Runner,
    policies: &'a Policies,
    pub format: Format,
    /// Whether standard output gets nothing but resources.
    pub pipes_objects: bool,
}

impl<'a> Renderer<'a> {
    pub fn new(args: &'a Args, runner: &'a Runner, policies: &'a Policies) -> Self {
        let format = match args {
            _ if args.output_format.for_ci().is_some() => Format::Records,
            Args { policy_report: true, .. } => Format::Report,
            Args { generate_exceptions: true, .. } => Format::Exceptions,
            Args { table: true, .. } => Format::Table,
            _ => Format::Lines,
        };
        let writes =
            |policy: &Arc<Policy>| objects::STAGES.iter().any(|stage| policy.has_stage(*stage));
        let pipes_objects = args.stdin
            && args.output.is_none()
            && matches!(format, Format::Lines | Format::Table)
            && runner.set.policies().any(writes);
        Self { args, runner, policies, format, pipes_objects }
    }

    pub fn evaluate_document(&self, document: &Document, payload: Payload) -> Result<Rendered> {
        self.render(&document.value, payload, RequestOptions::default(), Some(document))
    }

    pub fn evaluate_stored(
        &self,
        object: &Value,
        subresource: Option<&ApiResource>,
    ) -> Result<Rendered> {
        let options = RequestOptions { subresource, ..RequestOptions::default() };
        self.render(object, Payload::Kubernetes, options, None)
    }

    fn render(
        &self,
        object: &Value,
        payload: Payload,
        options: RequestOptions<'_>,
        document: Option<&Document>,
    ) -> Result<Rendered> {
        let options =
            RequestOptions { assesses_exceptions: self.format == Format::Report, ..options };
        let responses = self.runner.apply(object, payload, options)?;
        let label = match payload {
            Payload::Kubernetes => {
                let ObjectName { namespace, name } = ObjectName::of(object);
                text::line(&format!("{namespace}/{}/{name}", object.str_at(&["kind"]))).into_owned()
            }
            Payload::Json | Payload::Http | Payload::Envoy => "JSON payload".into(),
        };
        let mut objects = if self.pipes_objects {
            Objects::for_pipe(object, &responses)
        } else {
            Objects::by_policy(self.args, &label, &responses)
        };
        // Once the resources go to files, what is left is prose that would spoil the documents.
        if self.args.output.is_some() && matches!(self.format, Format::Report | Format::Exceptions)
        {
            objects.text.clear();
        }
        let mut rendered = Rendered { is_resource: true, objects, ..Rendered::default() };
        for response in &responses {
            for rule in &response.rules {
                let outcome = self.outcome(response, rule);
                if outcome != Outcome::Skip
                    || response.policy.kind() != PolicyKind::ValidatingAdmissionPolicy
                {
                    rendered.outcomes.push(outcome);
                }

                self.render_rule(response, rule, payload, &label, &mut rendered)?;
                if self.format == Format::Records {
                    let record = records::of_rule(
                        (response, rule, outcome),
                        &label,
                        document,
                        self.policies,
                    );
                    rendered.records.push(record);
                }
            }
            let errors = response.rules.iter().filter(|rule| rule.outcome == Outcome::Error);
            let errors = errors
                .map(|rule| (rule, true))
                .chain(response.excused.iter().map(|rule| (rule, false)));
            rendered.errors.extend(errors.map(|(rule, is_counted)| RuleError {
                policy: response.policy.clone(),
                rule: rule.clone(),
                resource: label.clone(),
                is_counted,
            }));
            if self.format == Format::Lines {
                self.write_lines(response, &label, &mut rendered.text);
            }
        }
        Ok(rendered)
    }

    fn is_audit_warning(&self, response: &Response<'_>, rule: &RuleResult) -> bool {
        self.args.audit_warn
            && !rule.actions.deny
            && matches!(response.stage, Stage::Validate | Stage::VerifyImages)
    }

    fn outcome(&self, response: &Response<'_>, rule: &RuleResult) -> Outcome {
        match rule.outcome {
            Outcome::Fail
                if !response.policy.is_scored() || self.is_audit_warning(response, rule) =>
            {
                Outcome::Warn
            }
            outcome => outcome,
        }
    }

    fn render_rule(
        &self,
        response: &Response<'_>,
        rule: &RuleResult,
        payload: Payload,
        label: &str,
        into: &mut Rendered,
    ) -> Result<()> {
        let (policy, outcome) = (response.policy, self.outcome(response, rule));
        match self.format {
            Format::Report => {
                // Kyverno also honours a namespace that is written on a cluster-scoped policy.
                let written = Some(ObjectName::of(policy.document()))
                    .filter(|name| !name.namespace.is_empty());
                let name = written.unwrap_or_else(|| policy.name().clone());
                let mut entry = kanon_engine::report::result(policy, rule, self.runner.world.now);
                (entry.policy, entry.result) = (name.to_string().into(), outcome);
                let resource_version =
                    response.object.str_at(&["metadata", "resourceVersion"]).into();
                entry.resources.push(ObjectReference {
                    resource_version,
                    ..ObjectReference::of(&response.object)
                });
                let own_report = Some(name).filter(|name| !name.namespace.is_empty());
                into.entries.push((
                    own_report,
                    outcome,
                    report::item(&entry, self.args.output_format.syntax())?,
                ));
            }
            Format::Exceptions if outcome == Outcome::Fail && payload == Payload::Kubernetes => {
                if let Some(exception) = exceptions::for_failure(self.args, response, rule) {
                    let _ = writeln!(
                        into.text,
                        "---\n{}",
                        report::document(&exception, self.args.output_format.syntax())
                    );
                }
            }
            Format::Table => {
                let (verdict, tone) = match outcome {
                    Outcome::Pass => ("Pass", Tone::Good),
                    Outcome::Fail => ("Fail", Tone::Bad),
                    Outcome::Warn => ("Warn", Tone::Doubtful),
                    Outcome::Error => ("Error", Tone::Bad),
                    Outcome::Skip => ("Skip", Tone::Name),
                };
                into.rows.push([
                    Cell::new(&policy.name().to_string(), Tone::Name),
                    Cell::new(if policy.kind().has_rules() { &rule.rule } else { "" }, Tone::Name),
                    Cell::new(label.trim_start_matches('/'), Tone::Name),
                    Cell::new(verdict, tone),
                    Cell::new("", Tone::Plain),
                    Cell::new(
                        &if self.args.detailed_results { rule.message() } else { String::new() },
                        Tone::Plain,
                    ),
                ]);
            }
            Format::Lines | Format::Exceptions | Format::Records => {}
        }
        Ok(())
    }

    fn write_lines(&self, response: &Response<'_>, label: &str, out: &mut String) {
        let policy = || text::line(&response.policy.name().name);
        let mut write = |line: std::fmt::Arguments<'_>| {
            let _ = writeln!(out, "{line}");
        };
        for rule in &response.rules {
            let action = match (response.stage, rule.outcome) {
                (Stage::Mutate | Stage::MutateExisting, Outcome::Skip) => {
                    write(format_args!("\nskipped mutate policy {} -> resource {label}", policy()));
                    continue;
                }
                (Stage::Mutate | Stage::MutateExisting, Outcome::Error) => "mutate",
                (Stage::Generate, Outcome::Error) => "generate",
                _ => continue,
            };
            write(format_args!(
                "\nerror while applying {action} policy {} -> resource {label} ",
                policy()
            ));
            write(format_args!("error: {}", text::lines(&rule.message())));
        }
        let failed = || response.rules.iter().filter(|rule| rule.outcome == Outcome::Fail);
        if failed().next().is_some() {
            let how = if failed().all(|rule| self.is_audit_warning(response, rule)) {
                " as audit warning"
            } else {
                ""
            };
            write(format_args!("policy {} -> resource {label} failed{how}:", policy()));
        }
        for (number, rule) in (1_usize..).zip(failed()) {
            let message = Some(rule.message()).filter(|message| !message.is_empty());
            let message = message.as_deref().unwrap_or("validation failed");
            write(format_args!("{number} - {} {}", text::line(&rule.rule), text::lines(message)));
        }
    }
}
