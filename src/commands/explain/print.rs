//! An explanation for a terminal.

use std::fmt::Display;
use std::io::{self, Write};

use kanon_advisor::explain::{
    Change, Computed, Evaluated, Field, PolicyExplanation, RuleExplanation, Step, brief,
};
use kanon_advisor::workload::label;
use kanon_engine::Outcome;
use kanon_offline::replay::KeptDecision;
use kanon_offline::simulation::{Explanation, GeneratedState, OnServer};
use kanon_value::Value;
use unicode_width::UnicodeWidthStr;

use crate::output::{Palette, Tone, text};

/// In characters: of a source line before and from the marked part, and of an expression.
const LONGEST_LEAD: usize = 60;
const LONGEST_TEXT: usize = 100;
const MOST_CAUSES: usize = 5;

pub struct Printer<'a> {
    out: &'a mut dyn Write,
    palette: Palette,
    all: bool,
    /// Whether the rules that decided are named before all else, since there may be many others.
    pub opens_with_cause: bool,
    is_first: bool,
    /// Whether the request that is being printed is refused, so that nothing is written.
    is_refused: bool,
}

fn is_optional(text: &str) -> bool {
    text == "optional.none()" || text.starts_with("optional.of(")
}

fn clipped(text: &str) -> String {
    let mut letters = text.chars();
    let kept: String = letters.by_ref().take(LONGEST_TEXT).collect();
    kept + if letters.next().is_some() { "…" } else { "" }
}

/// The text before a field on its line, the field's part of the line, and the rest.
fn excerpt(field: &Field) -> [String; 3] {
    let (lead, rest) = field.document.source().split_line(field.span.start);
    let (lead, rest) = (lead.trim_start(), rest.trim_end());
    let lead = match lead.char_indices().nth_back(LONGEST_LEAD) {
        Some((cut, _)) => format!("…{}", lead.split_at(cut).1),
        None => lead.to_owned(),
    };
    let (marked, tail) = rest.split_at(rest.floor_char_boundary(field.span.len()));
    [lead, clipped(marked), clipped(tail)].map(|part| text::line(&part).replace('\t', " "))
}

impl<'a> Printer<'a> {
    pub fn new(out: &'a mut dyn Write, palette: Palette, all: bool) -> Self {
        Self { out, palette, all, opens_with_cause: false, is_first: true, is_refused: false }
    }

    fn paint(&self, tone: Tone, content: &str) -> String {
        self.palette.paint(tone, text::line(content)).to_string()
    }

    /// `content` is already safe to print.
    fn line(&mut self, depth: usize, content: impl Display) -> io::Result<()> {
        writeln!(self.out, "{}", format!("{}{content}", "  ".repeat(depth)).trim_end())
    }

    pub fn explanation(&mut self, explanation: &Explanation) -> io::Result<()> {
        let Explanation { resource, operation, user, hidden_by, policies, not_run, .. } =
            explanation;
        if !std::mem::take(&mut self.is_first) {
            writeln!(self.out)?;
        }
        let name = self.paint(Tone::Heading, &label(resource));
        let on = if operation.is_empty() { String::new() } else { format!(" on {operation}") };
        let by = if user.is_empty() { String::new() } else { format!(" by {}", text::line(user)) };
        let is_refused_there = explanation.on_server.as_ref().map(|it| it.refused);
        let decision = match explanation.refused {
            true if is_refused_there == Some(false) => {
                self.paint(Tone::Doubtful, "refused as written")
            }
            false if is_refused_there == Some(true) => {
                self.paint(Tone::Doubtful, "passes as written")
            }
            true => self.paint(Tone::Bad, "refused"),
            false if explanation.kept.is_some() => {
                self.paint(Tone::Good, "admitted by this webhook")
            }
            false if explanation.refused_pods.is_empty() => self.paint(Tone::Good, "admitted"),
            false => self.paint(Tone::Bad, "stored, but its Pods are refused"),
        };
        match explanation.background {
            true => self.line(0, format!("{name} in a background scan")),
            false => self.line(0, format!("{name}{on}{by}: {decision}")),
        }?;
        self.is_refused = explanation.refused;
        if self.opens_with_cause {
            self.causes(explanation)?;
        }
        explanation.kept.iter().try_for_each(|kept| self.kept(kept))?;
        explanation.generated.iter().try_for_each(|state| self.generated(state))?;
        for policy in &explanation.refused_by_others {
            self.line(1, format!("{} refuses it, and is not shown", text::line(policy)))?;
        }
        for warning in &explanation.warnings {
            let heading = self.paint(Tone::Doubtful, "Warning:");
            self.line(1, format!("{heading} {}", text::line(warning)))?;
        }
        explanation.on_server.iter().try_for_each(|it| self.on_server(it))?;
        self.hidden("The admission controller's policies", hidden_by)?;
        self.hidden(
            "Classic policies without match conditions of their own",
            &explanation.hidden_from_classic_by,
        )?;
        let is_relevant = |policy: &PolicyExplanation| policy.rules.iter().any(|it| !it.other_kind);
        let every_rule = self.all || policies.len() == 1 && !policies.iter().any(is_relevant);
        let mut others = Vec::new();
        for policy in policies {
            if every_rule || is_relevant(policy) {
                self.policy(policy, every_rule)?;
            } else if !policies.iter().any(|it| it.name == policy.name && is_relevant(it))
                && !others.contains(&policy.name.as_str())
            {
                others.push(policy.name.as_str());
            }
        }
        if !(others.is_empty() && not_run.is_empty()) {
            writeln!(self.out)?;
        }
        for policy in not_run {
            let name = self.paint(Tone::Name, &policy.name);
            self.line(0, format!("{} {name} does not run: {}", policy.kind, policy.reason))?;
        }
        if !others.is_empty() {
            self.line(0, format!("For other kinds: {}", text::line(&others.join(", "))))?;
        }
        explanation.refused_pods.iter().try_for_each(|made| self.explanation(made))
    }

    fn causes(&mut self, explanation: &Explanation) -> io::Result<()> {
        let mut causes = Vec::new();
        for request in [explanation].into_iter().chain(&explanation.refused_pods) {
            for (policy, rule) in
                request.policies.iter().flat_map(|it| it.rules.iter().map(move |rule| (it, rule)))
            {
                let name = format!("{}/{}", policy.name, rule.name);
                let name = name.trim_end_matches('/');
                let waivers = rule.exceptions.iter().filter(|it| it.applies && !request.refused);
                causes.extend(
                    waivers.map(|it| (1, format!("{name} is waived by the exception {}", it.name))),
                );
                for result in rule.results.iter().filter(|_| policy.stage != "delete") {
                    let message = result.message.lines().next().unwrap_or_default();
                    match result.result {
                        _ if result.refuses && request.refused => {
                            causes.push((0, format!("{name} refuses: {message}")))
                        }
                        Outcome::Fail if !request.refused => {
                            causes.push((2, format!("{name} fails, and refuses nothing")))
                        }
                        Outcome::Error if !request.refused => {
                            causes.push((2, format!("{name} has an error: {message}")))
                        }
                        _ => {}
                    }
                }
            }
        }
        causes.sort_by_key(|(rank, _)| *rank);
        causes.dedup();
        causes
            .iter()
            .take(MOST_CAUSES)
            .try_for_each(|(_, cause)| self.line(1, text::line(cause)))?;
        match causes.len().saturating_sub(MOST_CAUSES) {
            0 => Ok(()),
            more => self.line(1, format!("and {more} more, below")),
        }
    }

    fn kept(&mut self, kept: &KeptDecision) -> io::Result<()> {
        let KeptDecision { time, cluster, webhook, .. } = kept;
        self.line(
            1,
            text::line(&format!(
                "Decided at {time:.0} in the cluster {cluster}, by the webhook {webhook}"
            )),
        )?;
        let Some(answer) = &kept.recorded_answer else { return Ok(()) };
        let why = if kept.masked {
            "values were masked"
        } else {
            "it ran out of time or room then, or kanon has changed"
        };
        self.line(
            1,
            self.paint(
                Tone::Doubtful,
                &format!("What follows differs from the answer then: {why}"),
            ),
        )?;
        let said = answer
            .refusal
            .iter()
            .chain(&answer.warnings)
            .flat_map(|it| it.lines())
            .filter(|it| !it.is_empty());
        said.clone().try_for_each(|line| self.line(2, text::line(line)))
    }

    fn generated(&mut self, state: &GeneratedState) -> io::Result<()> {
        let rule = format!("{}/{}", state.policy, state.rule);
        let exists = match state.exists {
            Some(true) => ", which exists",
            Some(false) => ", which does not exist",
            None => "",
        };
        let line =
            format!("{} generates {}{exists}", rule.trim_end_matches('/'), label(&state.resource));
        self.line(1, text::line(&line))?;
        state
            .problems
            .iter()
            .try_for_each(|it| self.line(2, self.paint(Tone::Bad, &format!("• {it}"))))
    }

    fn on_server(&mut self, on_server: &OnServer) -> io::Result<()> {
        let OnServer { refused, invalid, filtered_by, failing, passing, changes } = on_server;
        let heading = match (invalid.is_empty(), refused) {
            (false, _) => "The API server refuses it before any policy runs:",
            (true, true) => "In a cluster it is refused, and the results differ:",
            (true, false) => "In a cluster it is admitted, and the results differ:",
        };
        self.line(1, self.paint(Tone::Doubtful, heading))?;
        let lines = (invalid.iter().cloned())
            .chain(
                filtered_by
                    .iter()
                    .map(|it| format!("the chart's resourceFilters exempt {it} by default")),
            )
            .chain(changes.iter().map(|change| format!("the API server first {change}")))
            .chain(failing.iter().map(|policy| format!("{policy} then fails")))
            .chain(passing.iter().map(|policy| format!("{policy} then no longer fails")));
        lines.into_iter().try_for_each(|line| self.line(2, format!("• {}", text::line(&line))))
    }

    fn hidden(&mut self, policies: &str, reasons: &[String]) -> io::Result<()> {
        if reasons.is_empty() {
            return Ok(());
        }
        let heading = format!("{policies} never see this request:");
        writeln!(self.out, "\n{}", self.paint(Tone::Doubtful, &heading))?;
        reasons.iter().try_for_each(|reason| self.line(1, text::line(reason)))?;
        self.line(0, "What follows is what they would say.")
    }

    fn policy(&mut self, policy: &PolicyExplanation, every_rule: bool) -> io::Result<()> {
        let name = self.paint(Tone::Name, &policy.name);
        writeln!(self.out, "\n{} {name} ({})", policy.kind, policy.stage)?;
        let mut rules = policy.rules.iter().filter(|rule| every_rule || !rule.other_kind);
        rules.try_for_each(|rule| self.rule(rule, policy.stage))
    }

    fn rule(&mut self, rule: &RuleExplanation, stage: &str) -> io::Result<()> {
        let name = if rule.name.is_empty() {
            String::new()
        } else {
            format!(" {}", self.paint(Tone::Heading, &rule.name))
        };
        if rule.results.is_empty() {
            let word = if rule.matched { "no result" } else { "no match" };
            self.line(1, format!("{}{name}", self.paint(Tone::Doubtful, word)))?;
        }
        for verdict in &rule.results {
            let (tone, effect) = match verdict.result {
                _ if verdict.refuses => (Tone::Bad, ", which refuses the request"),
                Outcome::Pass if stage == "delete" => (Tone::Doubtful, ", so it would be deleted"),
                Outcome::Fail if stage == "delete" => (Tone::Good, ", so it is kept"),
                Outcome::Fail | Outcome::Error => (Tone::Bad, ", which refuses nothing"),
                Outcome::Pass => (Tone::Good, ""),
                Outcome::Warn | Outcome::Skip => (Tone::Doubtful, ""),
            };
            self.line(1, format!("{}{name}{effect}", self.paint(tone, verdict.result.as_str())))?;
            // The steps say why a rule was skipped, in plainer words than its message.
            if !matches!(verdict.result, Outcome::Pass | Outcome::Skip) {
                text::lines(&verdict.message).lines().try_for_each(|line| self.line(2, line))?;
            }
        }
        let all = self.all;
        rule.steps
            .iter()
            .filter(|step| all || step.decisive)
            .try_for_each(|it| self.step(2, it))?;
        let has_failed = rule
            .results
            .iter()
            .any(|it| matches!(it.result, Outcome::Fail | Outcome::Warn | Outcome::Error));
        let shows_misses = all || has_failed || !rule.changes.is_empty() || stage == "delete";
        for exception in rule.exceptions.iter().filter(|it| it.applies || shows_misses) {
            let verb = if exception.applies { "applies" } else { "does not apply:" };
            let name = self.paint(Tone::Name, &exception.name);
            self.line(2, format!("• the exception {name} {verb}"))?;
            exception.reasons.iter().try_for_each(|reason| self.step(3, reason))?;
        }
        rule.changes.iter().try_for_each(|change| self.change(change))
    }

    fn step(&mut self, depth: usize, step: &Step) -> io::Result<()> {
        let bullet = if step.decisive { '•' } else { '◦' };
        self.line(depth, format!("{bullet} {}", text::line(&step.text)))?;
        if step.decisive {
            self.fields(depth + 2, &step.fields)?;
        }
        for Evaluated { expression, depth: nesting, outcome } in &step.values {
            let value = match outcome {
                // JSON has no optionals, so the trace spells them as text.
                Computed::Value(Value::String(spelt)) if is_optional(spelt) => {
                    self.paint(Tone::Name, &clipped(spelt))
                }
                Computed::Value(value) => self.paint(Tone::Name, &brief(value)),
                Computed::Error(error) => self.paint(Tone::Bad, &format!("error: {error}")),
            };
            let expression = clipped(expression);
            self.line(depth + 2 + nesting, format!("{} → {value}", text::line(&expression)))?;
        }
        match &step.hint {
            Some(hint) => self.line(
                depth + 2,
                format!("{} {}", self.paint(Tone::Good, "hint:"), text::line(hint)),
            ),
            None => Ok(()),
        }
    }

    fn fields(&mut self, depth: usize, fields: &[Field]) -> io::Result<()> {
        let place = |field: &Field| format!("{}:{}", text::line(&field.file), field.line);
        let width = fields.iter().map(|field| place(field).width()).max().unwrap_or_default();
        for field in fields {
            let (place, [lead, marked, tail]) = (place(field), excerpt(field));
            let padding = " ".repeat(width - place.width());
            self.line(depth, format!("{place}{padding} | {lead}{marked}{tail}"))?;
            let carets = self.paint(Tone::Bad, &"^".repeat(marked.width().max(1)));
            self.line(
                depth,
                format!("{} | {}{carets}", " ".repeat(width), " ".repeat(lead.width())),
            )?;
        }
        Ok(())
    }

    fn change(&mut self, change: &Change) -> io::Result<()> {
        let verb = match (change.generated, self.is_refused) {
            (true, false) => "generates",
            (true, true) => "would generate",
            (false, false) => "changes",
            (false, true) => "would change",
        };
        self.line(2, format!("• it {verb} {}", text::line(&label(&change.resource))))?;
        for (number, line) in change.diff.lines().enumerate() {
            let shown = match line.chars().next() {
                Some('@') if number == 0 => continue,
                Some('@') => "…".into(),
                Some('+') => self.paint(Tone::Good, line),
                Some('-') => self.paint(Tone::Bad, line),
                _ => self.paint(Tone::Plain, line),
            };
            self.line(4, shown)?;
        }
        Ok(())
    }
}
