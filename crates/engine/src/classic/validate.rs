//! `pattern`, `anyPattern`, `deny` and `foreach`.

use std::borrow::Cow;
use std::sync::Arc;

use kanon_api::classic as api;
use kanon_value::{Budget, Commons, FieldPath, Shared, Str, Value, message};

use super::cause::PatternFailure;
use super::compiler::Part;
use super::conditions::Conditions;
use super::pattern::{Mismatch, Pattern, Violation};
use super::prerequisites::{Loop, NotEntered, Prerequisites, present};
use super::variables::{Scope, Template};
use super::{Cause, Compiler, Fault};
use crate::footprint::{Footprint, Parts};
use crate::trace::Event;
use crate::{Operation, Outcome};

#[derive(Debug)]
pub(super) struct Validation {
    message_source: Str,
    message: Template,
    check: Shared<Part<Check>>,
}

/// Rules that differ in their name, message or preconditions often check the same.
static CHECKS: Commons<Part<Check>> = Commons::new();

#[derive(Debug)]
struct Check {
    path: Arc<FieldPath>,
    test: CheckKind,
}

#[derive(Debug)]
enum CheckKind {
    Deny(Conditions),
    Patterns(Patterns),
    ForEach(Vec<ForEach>),
    /// A `validate` with only a message, or with `assert`.
    Nothing,
}

#[derive(Debug)]
struct Patterns {
    is_any: bool,
    template: Template,
    /// Compiled now if there are no variables, and otherwise for each request.
    fixed: Option<Box<[Pattern]>>,
}

#[derive(Debug)]
struct ForEach {
    head: Loop,
    element_scope: Option<bool>,
    check: Check,
}

pub(super) struct CheckResult<'a> {
    pub outcome: Outcome,
    pub cause: Cause,
    pub path: &'a Arc<FieldPath>,
}

/// The fields that a `validate` and its `foreach` entries share.
struct CheckFields<'a> {
    deny: Option<&'a api::Deny>,
    pattern: Option<&'a Value>,
    any_pattern: Option<&'a Value>,
    foreach: &'a [api::ForEachValidation],
}

impl Check {
    fn compile(
        fields: &CheckFields<'_>,
        parent: &FieldPath,
        depth: usize,
        compiler: &mut Compiler,
    ) -> Self {
        let (path, test) = if let Some(deny) = fields.deny {
            let path = parent.join("deny");
            let conditions =
                compiler.conditions(deny.conditions.as_ref(), &path.join("conditions"));
            (path, CheckKind::Deny(conditions))
        } else if let Some(source) = fields.pattern.or(fields.any_pattern) {
            let is_any = fields.pattern.is_none();
            let path = parent.join(if is_any { "anyPattern" } else { "pattern" });
            let template = compiler.template(source, &path);
            let patterns =
                source.as_list().filter(|_| is_any).unwrap_or(std::slice::from_ref(source));
            patterns.iter().for_each(|pattern| compiler.note_overlay(pattern));
            let fixed = template
                .constant()
                .map(|it| compile_patterns(it, is_any, &compiler.budget).map(Vec::into_boxed_slice))
                .transpose();
            let fixed = fixed.unwrap_or_else(|fault| {
                compiler.error(&path, fault);
                None
            });
            (path, CheckKind::Patterns(Patterns { is_any, template, fixed }))
        } else if fields.foreach.is_empty() {
            (parent.clone(), CheckKind::Nothing)
        } else {
            let path = parent.join("foreach");
            let compile =
                |(index, entry)| ForEach::compile(entry, &path.join(index), depth, compiler);
            let loops = fields.foreach.iter().enumerate().map(compile).collect();
            (path, CheckKind::ForEach(loops))
        };
        Self { path: Arc::new(path), test }
    }

    /// A pattern applies to one of `subjects`: the object, or an element of a loop around it.
    fn add_to(&self, footprint: &mut Footprint, subjects: &Parts, element: Option<&Parts>) {
        match &self.test {
            CheckKind::Deny(conditions) => conditions.add_to(footprint, element),
            CheckKind::Patterns(Patterns { fixed: Some(patterns), .. }) => {
                patterns.iter().for_each(|pattern| pattern.add_to(footprint, subjects));
            }
            CheckKind::Patterns(_) => drop(footprint.read_anything()),
            CheckKind::ForEach(loops) => {
                loops.iter().for_each(|ForEach { head, check, .. }| {
                    let element = head.add_to(footprint, element);
                    let subjects = footprint.either([subjects.clone(), element.clone()]);
                    check.add_to(footprint, &subjects, Some(&element));
                })
            }
            CheckKind::Nothing => {}
        }
    }

    fn result_of(&self, outcome: Outcome, cause: Cause) -> Option<CheckResult<'_>> {
        Some(CheckResult { outcome, cause, path: &self.path })
    }

    fn error(&self, fault: Fault) -> Option<CheckResult<'_>> {
        self.result_of(Outcome::Error, Cause::Fault(fault))
    }
}

fn compile_patterns(
    source: &Value,
    is_any: bool,
    budget: &Budget<'_>,
) -> Result<Vec<Pattern>, Fault> {
    let sources = if is_any { source.as_list() } else { Some(std::slice::from_ref(source)) };
    let sources = sources
        .ok_or_else(|| Fault::invalid("failed to deserialize anyPattern, expected type array"))?;
    sources.iter().map(|source| Ok(Pattern::compile(source, budget)?)).collect()
}

impl ForEach {
    fn compile(
        source: &api::ForEachValidation,
        path: &FieldPath,
        depth: usize,
        compiler: &mut Compiler,
    ) -> Self {
        let prerequisites =
            Prerequisites::compile(&source.context, source.preconditions.as_ref(), path, compiler);
        let nested: Vec<_> = compiler.nested(source.foreach.as_ref(), &path.join("foreach"));
        let (deny, pattern, any_pattern) =
            (source.deny.as_ref(), source.pattern.as_ref(), source.any_pattern.as_ref());
        Self {
            head: Loop::compile(&source.list, prerequisites, depth, path, compiler),
            element_scope: source.element_scope,
            check: Check::compile(
                &CheckFields { deny, pattern, any_pattern, foreach: &nested },
                path,
                depth + 1,
                compiler,
            ),
        }
    }
}

impl Validation {
    /// `written` is the value that `source` was decoded from. `None` if it does not compile.
    pub fn compile(
        (source, written): (&api::Validation, &Value),
        path: &FieldPath,
        compiler: &mut Compiler,
    ) -> Option<Self> {
        let (deny, pattern, any_pattern) =
            (source.deny.as_ref(), source.pattern.as_ref(), source.any_pattern.as_ref());
        let fields = CheckFields { deny, pattern, any_pattern, foreach: &source.foreach };
        let mut rest = written.clone();
        rest.remove_at(&["message"]);
        let inputs = Value::from_iter([rest, path.pointer().into()]);
        Some(Self {
            message_source: source.message.clone(),
            message: compiler.lenient_template(&source.message.clone().into()),
            check: compiler
                .shared(&CHECKS, &inputs, |it| Some(Check::compile(&fields, path, 0, it)))?,
        })
    }

    /// The message is left out: a failure that stands for another object is reported only once.
    pub fn add_to(&self, footprint: &mut Footprint) {
        let object = footprint.object();
        self.check.add_to(footprint, &object, None);
    }

    pub fn run(&self, rule: &Str, scope: Scope<'_>) -> Option<CheckResult<'_>> {
        NamedValidation { rule, validation: self }.run_check(&self.check, None, scope)
    }
}

/// A validation as a part of the rule that was written, or of one that autogen made from it.
struct NamedValidation<'r> {
    rule: &'r Str,
    validation: &'r Validation,
}

impl NamedValidation<'_> {
    /// Patterns apply to `element` where a `foreach` made one their scope.
    fn run_check<'a>(
        &self,
        check: &'a Check,
        element: Option<&Value>,
        scope: Scope<'_>,
    ) -> Option<CheckResult<'a>> {
        let run = scope.run;
        match &check.test {
            CheckKind::Deny(conditions) => match conditions.evaluate(scope) {
                Ok(verdict) if verdict.holds => {
                    let message = self.deny_message(&verdict.message, scope);
                    check.result_of(
                        Outcome::Fail,
                        Cause::Denied { rule: self.rule.clone(), message },
                    )
                }
                Ok(_) => check.result_of(Outcome::Pass, Cause::Passed { rule: self.rule.clone() }),
                Err(fault) => check.error(fault.during("failed to check deny conditions")),
            },
            CheckKind::Patterns(patterns) => {
                let rendered = || {
                    compile_patterns(&patterns.template.render(scope)?, patterns.is_any, run.budget)
                        .map(Cow::Owned)
                };
                let compiled = match patterns
                    .fixed
                    .as_deref()
                    .map_or_else(rendered, |fixed| Ok(Cow::Borrowed(fixed)))
                {
                    Ok(compiled) => compiled,
                    Err(fault) => return check.error(fault.during("variable substitution failed")),
                };
                if element.is_none() && run.request.operation == Operation::Delete {
                    run.tracer.record(|| Event::NoResult("a pattern is not checked on DELETE"));
                    return None;
                }
                self.run_patterns(check, patterns, &compiled, element, scope)
            }
            CheckKind::ForEach(loops) => self.run_loops(check, loops, element, scope),
            CheckKind::Nothing => {
                run.tracer.record(|| Event::NoResult("the rule has nothing to check"));
                None
            }
        }
    }

    fn deny_message(&self, of_conditions: &str, scope: Scope<'_>) -> Str {
        let Validation { message, message_source, .. } = self.validation;
        let rendered = if of_conditions.is_empty() {
            message.render_message(scope)
        } else {
            let separator = if message_source.is_empty() { "" } else { "; " };
            let joined = format!("{message_source}{separator}{of_conditions}").into();
            Template::compile(&joined, "", scope.run.budget).render_message(scope)
        };
        match rendered {
            Value::String(text) => abridged(text),
            _ => "the produced message didn't resolve to a string, check your policy definition."
                .into(),
        }
    }

    fn run_patterns<'a>(
        &self,
        check: &'a Check,
        patterns: &Patterns,
        compiled: &[Pattern],
        element: Option<&Value>,
        scope: Scope<'_>,
    ) -> Option<CheckResult<'a>> {
        let subject = element.unwrap_or(scope.run.object);
        let (mut failed, mut skipped) = (Vec::new(), Vec::new());
        for (index, pattern) in compiled.iter().enumerate() {
            let alternative = patterns.is_any.then_some(index);
            let Err(Violation { mut mismatch, is_error }) =
                pattern.check(subject, scope.run.budget)
            else {
                let rule = self.rule.clone();
                let cause = if patterns.is_any {
                    Cause::AlternativePassed { rule, index }
                } else {
                    Cause::Passed { rule }
                };
                return check.result_of(Outcome::Pass, cause);
            };
            scope.run.tracer.record(|| {
                let base = alternative
                    .map_or_else(|| (*check.path).clone(), |index| check.path.join(index));
                mismatch_event(&base, pattern, &mismatch, subject)
            });
            if let Some(owner) = scope.run.owner.filter(|_| element.is_none()) {
                mismatch.relocate(owner.template());
            }
            if mismatch.is_skip() {
                skipped.push((index, mismatch))
            } else {
                failed.push((alternative, mismatch, is_error))
            }
        }
        if let Some((_, _, is_error)) = failed.first() {
            let outcome =
                if *is_error && !patterns.is_any { Outcome::Error } else { Outcome::Fail };
            let as_text = |message: Value| match message {
                Value::String(text) => Some(abridged(text)),
                other => scope
                    .run
                    .budget
                    .ensure_room_for_text(&other)
                    .ok()
                    .map(|()| message::abridged(other).into()),
            };
            let failure = PatternFailure {
                rule: self.rule.clone(),
                message: as_text(self.validation.message.render_message(scope)).unwrap_or_default(),
                mismatches: failed,
            };
            return check.result_of(outcome, Cause::PatternFailed(Box::new(failure)));
        }
        match skipped.pop() {
            None => check.result_of(Outcome::Pass, Cause::Passed { rule: self.rule.clone() }),
            Some((_, only)) if !patterns.is_any => {
                check.result_of(Outcome::Skip, Cause::PatternSkipped(Box::new(only)))
            }
            Some(last) => {
                skipped.push(last);
                check.result_of(
                    Outcome::Skip,
                    Cause::AlternativesSkipped { rule: self.rule.clone(), skipped },
                )
            }
        }
    }

    fn run_loops<'a>(
        &self,
        check: &'a Check,
        loops: &'a [ForEach],
        outer: Option<&Value>,
        scope: Scope<'_>,
    ) -> Option<CheckResult<'a>> {
        let (mut applied, mut list_fault) = (false, None);
        for each in loops {
            let _of_list = scope.run.budget.scope();
            let list = match each.head.elements(scope) {
                Ok(list) => list.unwrap_or_default(),
                Err(fault) if !fault.is_ordinary() => {
                    return check.error(fault.during("failed to evaluate list"));
                }
                Err(fault) => {
                    list_fault = Some(fault);
                    continue;
                }
            };
            for (index, element) in present(&list) {
                let _of_element = scope.run.budget.scope();
                let is_map = element.as_map().is_some();
                if each.element_scope == Some(true) && !is_map {
                    return check.error(Fault::invalid(format!(
                        "failed to process foreach: cannot use elementScope=true foreach rules for elements that are not maps, expected type=map got type={}",
                        kanon_value::go::type_name(element)
                    )));
                }
                let subject =
                    if each.element_scope.unwrap_or(is_map) { Some(element) } else { outer };
                let result_of = match each.head.enter(scope, index, element, |scope| {
                    self.run_check(&each.check, subject, scope)
                }) {
                    Ok(result_of) => result_of,
                    // Policies rely on passing over an element that lacks a key; an outage is no such thing.
                    Err(NotEntered::Fault(fault)) if !fault.is_ordinary() => {
                        each.check.error(fault)
                    }
                    Err(_) => None,
                };
                match result_of {
                    Some(CheckResult { outcome: Outcome::Pass, .. }) => applied = true,
                    Some(CheckResult { outcome: Outcome::Skip, .. }) | None => {}
                    Some(CheckResult { outcome, cause, path }) => {
                        return Some(CheckResult {
                            outcome,
                            cause: Cause::InElement(Box::new(cause)),
                            path,
                        });
                    }
                }
            }
        }
        match list_fault {
            _ if applied => check.result_of(Outcome::Pass, Cause::ElementsPassed),
            Some(fault) => check.error(fault.during("failed to evaluate list")),
            None => {
                scope
                    .run
                    .tracer
                    .record(|| Event::NoResult("no element of the foreach list was checked"));
                None
            }
        }
    }
}

fn abridged(text: Str) -> Str {
    if text.len() > message::MAX_BYTES { message::abridged(text).into() } else { text }
}

fn mismatch_event(
    base: &FieldPath,
    pattern: &Pattern,
    mismatch: &Mismatch,
    subject: &Value,
) -> Event {
    let resource_path = mismatch.field();
    let (within, wanted) = pattern.locate(&resource_path);
    Event::PatternMismatch {
        path: base.concat(&within),
        wanted: wanted.clone(),
        found: subject.resolve(&resource_path).cloned(),
        resource_path,
    }
}
