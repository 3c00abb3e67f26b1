//! Finds every field that makes a rule fail: from the trace, and where that cannot tell, by running
//! the rule without parts of the object.

use kanon_engine::trace::{Event, Trace};
use kanon_engine::{Cause, Outcome, Policy, RuleResult, classic};
use kanon_value::{FieldPath, Map, Segment, Value};

use super::focus::Focus;
use super::steps::has_key;

const MOST_FAULTS: usize = 100;
/// Runs of the policy for one rule's failure.
const MOST_TRIALS: usize = 1000;
/// An expression reads these to choose what it applies to, more often than to refuse them.
const SELECTING_KEYS: [&str; 5] = ["apiVersion", "image", "kind", "metadata", "name"];

/// A field that must change, or be added.
#[derive(Debug)]
pub struct Fault {
    pub field: FieldPath,
    pub message: String,
}

/// Runs a policy's validations on an object.
type Judge<'a> = dyn Fn(&Value, Option<&Trace>) -> Vec<RuleResult> + 'a;

/// At least one. `failure` is what `judge` gives for `object`.
pub fn faults(
    policy: &Policy,
    failure: &RuleResult,
    object: &Value,
    judge: &Judge<'_>,
) -> Vec<Fault> {
    if let Cause::Classic(classic::Cause::PodSecurity { report, .. }) = &failure.cause {
        return report.offences().map(|(field, message)| Fault { field, message }).collect();
    }
    // A trial would repeat the policy's lookups, and nothing that is taken away ends an error.
    let is_tried = failure.outcome != Outcome::Error && !policy.traits().reads.lookups;
    let trials = if is_tried { MOST_TRIALS } else { 0 };
    let mut search = Search { policy, failure, judge, trials };
    let (mut faults, mut rest, mut removed) = (Vec::<Fault>::new(), object.clone(), Vec::new());
    // A rule stops at its first fault, so the next shows once that is gone.
    while let Some(Fault { field, message }) = search.first_fault(&rest) {
        let (item, found) = (outermost_item(&field), rest.resolve(&field));
        if !(faults.is_empty() || item.is_some() || found.is_some_and(Value::is_scalar)) {
            break;
        }
        let original = removed.iter().rev().fold(field.clone(), restored);
        // What an item lacks may be what was taken from it.
        let is_echo = faults.last().is_some_and(|last| {
            let is_parent = last.field.segments().starts_with(original.segments());
            is_parent || found.is_none() && outermost_item(&last.field) == outermost_item(&original)
        });
        faults.extend((!is_echo).then_some(Fault { field: original, message }));
        if !is_tried || removed.len() == MOST_FAULTS {
            break;
        }
        let gone = match item {
            None => field,
            Some(item) if found.is_none() => item,
            Some(item) => match search.without(&rest, &field) {
                left if left.iter().any(|it| it.outcome == Outcome::Error) => item,
                left if left.iter().any(|it| search.is_same(it)) => field,
                _ => break,
            },
        };
        if !remove(&mut rest, &gone) {
            break;
        }
        removed.push(gone);
    }
    if faults.is_empty() {
        faults.push(Fault::of_object(failure));
    }
    faults
}

impl Fault {
    pub fn of_object(failure: &RuleResult) -> Self {
        /// Kyverno's wording adds the rule and the path, which a fault has already.
        fn own_words(cause: &classic::Cause) -> Option<String> {
            match cause {
                classic::Cause::PatternFailed(it) => Some(it.message.to_string()),
                classic::Cause::Denied { message, .. } => Some(message.to_string()),
                classic::Cause::InElement(cause) => own_words(cause),
                _ => None,
            }
        }
        let own = if let Cause::Classic(cause) = &failure.cause { own_words(cause) } else { None };
        let own = own.filter(|it| !it.is_empty()).map(kanon_value::message::abridged);
        Self { field: FieldPath::root(), message: own.unwrap_or_else(|| failure.message()) }
    }
}

struct Search<'a> {
    policy: &'a Policy,
    failure: &'a RuleResult,
    judge: &'a Judge<'a>,
    trials: usize,
}

impl Search<'_> {
    fn is_same(&self, result: &RuleResult) -> bool {
        let RuleResult { rule, outcome, policy_path, .. } = self.failure;
        (&result.rule, &result.outcome) == (rule, outcome)
            && (result.policy_path == *policy_path || matches!(result.cause, Cause::Classic(_)))
    }

    fn without(&self, object: &Value, field: &FieldPath) -> Vec<RuleResult> {
        let mut trial = object.clone();
        remove(&mut trial, field);
        (self.judge)(&trial, None)
    }

    fn first_fault(&mut self, object: &Value) -> Option<Fault> {
        let trace = Trace::unprinted();
        let result = (self.judge)(object, Some(&trace)).into_iter().find(|it| self.is_same(it))?;
        let mut field = likeliest(self.compared(object, &trace.take()), object).unwrap_or_default();
        if object.resolve(&field).is_some() {
            field = self.narrow(&mut object.clone(), &field).unwrap_or(field);
        }
        Some(Fault { field, ..Fault::of_object(&result) })
    }

    /// The fields of the comparisons that failed the rule.
    fn compared(&self, object: &Value, events: &[Event]) -> Vec<FieldPath> {
        let mut focus = Focus::new(object, self.policy.document());
        let (mut fields, mut queries, mut is_in_rule) = (Vec::new(), Vec::new(), false);
        for event in events {
            focus.follow(event);
            match event {
                Event::RuleStarted { .. } | Event::PodTemplate(_) if !fields.is_empty() => break,
                Event::RuleStarted { rule, .. } => {
                    is_in_rule = *rule == self.failure.rule || !self.policy.kind().has_rules();
                }
                _ if !is_in_rule => {}
                Event::Element { .. } => fields.clear(),
                Event::Variable { expression, .. } => queries.push(expression.as_str()),
                Event::Condition { path, holds, .. } => {
                    let queries = queries.drain(..);
                    if *holds && has_key(path, "deny") {
                        fields.extend(focus.of_condition(queries));
                    }
                }
                Event::PatternMismatch { resource_path, wanted, found, .. } => {
                    let below =
                        if found.is_none() { only_demand(wanted) } else { FieldPath::root() };
                    fields.extend(focus.of_mismatch(&resource_path.concat(&below)));
                }
                Event::Expression { path, source, value, parts } => {
                    let validates = has_key(path, "validations") || has_key(path, "expressions");
                    if validates && matches!(value, Ok(Value::Bool(false)) | Err(_)) {
                        let mut read = focus.of_expression(source, value, parts);
                        let last = read.pop();
                        read.retain(|it| !SELECTING_KEYS.iter().any(|key| has_key(it, key)));
                        return read.into_iter().chain(last).collect();
                    }
                }
                _ => {}
            }
        }
        fields
    }

    /// The deepest field below `parent` without which the rule is content. Those that make no
    /// difference stay removed, since they may be faults too.
    fn narrow(&mut self, object: &mut Value, parent: &FieldPath) -> Option<FieldPath> {
        let value = object.resolve(parent)?;
        let keys = value.as_map().into_iter().flat_map(|it| it.keys().cloned().map(Segment::Key));
        let children =
            Vec::from_iter(keys.chain((0..value.list_at(&[]).len()).map(Segment::Index)));
        for child in children.into_iter().rev().map(|it| parent.join(it)) {
            if parent.is_root() && (has_key(&child, "kind") || has_key(&child, "apiVersion")) {
                continue;
            }
            self.trials = self.trials.checked_sub(1)?;
            let mut trial = object.clone();
            remove(&mut trial, &child);
            let mut results = (self.judge)(&trial, None);
            results.retain(|it| it.rule == self.failure.rule || it.outcome == Outcome::Error);
            if results.iter().any(|it| self.is_same(it)) {
                *object = trial;
                continue;
            }
            let is_content = results.iter().all(|it| it.outcome != Outcome::Error);
            if let Some(found) = self.narrow(object, &child).or(is_content.then_some(child)) {
                return Some(found);
            }
        }
        None
    }
}

/// The way down a pattern, for as long as it asks for a single field.
fn only_demand(mut pattern: &Value) -> FieldPath {
    let mut path = FieldPath::root();
    while let Some([(key, inner)]) = pattern.as_map().map(Map::entries)
        && !key.contains(['(', '*'])
    {
        path.push(key.clone());
        pattern = inner;
    }
    path
}

/// A wrong value goes before a missing one. Of those, one that the item before has is likelier to
/// be meant than one that could be set anywhere.
fn likeliest(mut fields: Vec<FieldPath>, object: &Value) -> Option<FieldPath> {
    let last = fields.last()?.clone();
    if let Some(wrong) = fields.iter().rfind(|it| object.resolve(it).is_some_and(Value::is_scalar))
    {
        return Some(wrong.clone());
    }
    // Of several fields that would each do, none is the missing one.
    let mut parent = last.clone();
    parent.pop();
    if fields
        .iter()
        .filter(|it| it.segments().split_last().is_some_and(|it| it.1 == parent.segments()))
        .count()
        > 2
    {
        return Some(parent);
    }
    let is_later_item = last.segments().iter().any(|it| matches!(it, Segment::Index(1..)));
    if is_later_item || object.resolve(&last).is_some() {
        return Some(last);
    }
    let gaps = |field: &FieldPath| {
        let mut rest = field.clone();
        std::iter::from_fn(|| object.resolve(&rest).is_none().then(|| rest.pop())).count()
    };
    fields.retain(|it| object.resolve(it).is_none());
    fields.into_iter().min_by_key(gaps)
}

fn outermost_item(field: &FieldPath) -> Option<FieldPath> {
    let depth = field.segments().iter().position(|it| matches!(it, Segment::Index(_)))?;
    Some(field.segments().iter().take(depth + 1).cloned().collect())
}

/// `false` if there is no such field.
fn remove(object: &mut Value, field: &FieldPath) -> bool {
    let mut parent = field.clone();
    match (parent.pop(), object.resolve_mut(&parent)) {
        (Some(Segment::Key(key)), Some(map)) => map.remove_at(&[&key]).is_some(),
        (Some(Segment::Index(index)), Some(list)) => {
            list.as_list_mut().filter(|it| index < it.len()).map(|it| it.remove(index)).is_some()
        }
        _ => false,
    }
}

/// Where `field` was before `removed` was taken away.
fn restored(field: FieldPath, removed: &FieldPath) -> FieldPath {
    let mut segments = field.segments().to_vec();
    if let Some((Segment::Index(gone), list)) = removed.segments().split_last()
        && segments.starts_with(list)
        && let Some(Segment::Index(index)) = segments.get_mut(list.len())
        && *index >= *gone
    {
        *index += 1;
    }
    segments.into_iter().collect()
}
