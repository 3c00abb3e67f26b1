//! Conditions, patterns and expressions, with the values that they saw.

use kanon_engine::trace::{Event, SubExpression};
use kanon_engine::{Outcome, Stage};
use kanon_value::{FieldPath, Segment, Value};

use super::field::{Field, PolicyContext, Role};
use super::focus::Focus;
use super::{Computed, Evaluated, Step, expression};

/// A `foreach` over a long list repeats its steps. The last are kept, since a failure ends it.
const MOST_STEPS: usize = 50;

pub(super) fn has_key(path: &FieldPath, key: &str) -> bool {
    path.segments().iter().any(|segment| matches!(segment, Segment::Key(own) if own == key))
}

/// Turns the comparisons of a rule, or of an exception, into steps.
pub(super) struct Steps<'a> {
    scene: &'a PolicyContext<'a>,
    role: Role,
    document: &'a Value,
    /// The rule's, which tells what decided it.
    outcome: Option<Outcome>,
    steps: Vec<Step>,
    /// Those evaluated since the last step, which the next one reads.
    variables: Vec<Evaluated>,
    focus: Focus<'a>,
}

impl<'a> Steps<'a> {
    pub fn new(
        scene: &'a PolicyContext<'a>,
        role: Role,
        document: &'a Value,
        outcome: Option<Outcome>,
    ) -> Self {
        let focus = Focus::new(scene.object, document);
        Self { scene, role, document, outcome, steps: Vec::new(), variables: Vec::new(), focus }
    }

    fn field(&self, path: &FieldPath) -> Option<Field> {
        self.scene.in_document(self.role, self.document, path)
    }

    fn is_unmet(&self) -> bool {
        matches!(self.outcome, None | Some(Outcome::Skip))
    }

    fn is_pass(&self) -> bool {
        self.outcome == Some(Outcome::Pass)
    }

    pub fn add(&mut self, event: &Event) {
        self.focus.follow(event);
        let step = match event {
            Event::Variable { expression, value } => {
                let (expression, outcome) = (expression.to_string(), self.scene.computed(value));
                let variable = Evaluated { expression, depth: 0, outcome };
                if !self.variables.contains(&variable) {
                    self.variables.push(variable);
                }
                return;
            }
            Event::PodTemplate(template) => {
                self.variables.clear();
                let text = format!("the object is the Pod that {} makes", template.path);
                Step { decisive: false, ..Step::decisive(text, []) }
            }
            Event::Element { .. } => {
                // A failure ends the loop, so the earlier elements had no part in it.
                if !self.is_unmet() {
                    self.steps.iter_mut().for_each(|step| step.decisive = false);
                    self.variables.clear();
                }
                return;
            }
            Event::List { path, length } => {
                let text = match length {
                    0 => "the foreach list is empty".into(),
                    length => format!("the foreach list has a length of {length}"),
                };
                let decisive = *length == 0 && self.is_unmet();
                Step { decisive, ..Step::decisive(text, [self.field(path)]) }
            }
            Event::Condition { path, key, operator, value, holds } => {
                self.condition(path, [key, value], operator, *holds)
            }
            Event::Expression { path, source, value, parts } => {
                self.expression(path, source, value, parts)
            }
            Event::PatternMismatch { path, resource_path, wanted, found } => {
                self.mismatch(path, resource_path, wanted, found.as_ref())
            }
            Event::NoResult(reason) => {
                Step { decisive: self.outcome.is_none(), ..Step::decisive(*reason, []) }
            }
            _ => return,
        };
        self.push(step);
    }

    fn push(&mut self, mut step: Step) {
        step.values.append(&mut self.variables);
        if let Some((index, _)) = &self.focus.element {
            step.text = format!("for element {index}, {}", step.text);
        }
        if self.steps.len() == MOST_STEPS {
            self.steps.remove(self.steps.iter().position(|it| !it.decisive).unwrap_or_default());
        }
        self.steps.push(step);
    }

    pub fn finish(mut self) -> Vec<Step> {
        let is_error = |it: &Evaluated| matches!(it.outcome, Computed::Error(_));
        if self.outcome == Some(Outcome::Error) && self.variables.iter().any(is_error) {
            let path = self.scene.result.rules.iter().find(|it| it.outcome == Outcome::Error);
            let failed = self.variables.iter().find(|it| is_error(it));
            let field = path.and_then(|result| self.field(&result.policy_path));
            let field = field.zip(failed).map(|(field, it)| field.narrowed(&[&it.expression]));
            self.push(Step::decisive("a variable has no value", [field]));
        }
        self.steps
    }

    fn condition(&self, path: &FieldPath, sides: [&Value; 2], operator: &str, holds: bool) -> Step {
        let deletes = self.role == Role::Policy && self.scene.result.stage == Stage::Delete;
        let (name, decisive) = if has_key(path, "preconditions") {
            ("precondition", !holds && self.is_unmet())
        } else if has_key(path, "deny") {
            ("deny condition", holds && self.outcome == Some(Outcome::Fail))
        } else {
            ("condition", if self.is_pass() { holds && deletes } else { !holds })
        };
        let [key, value] = sides.map(|side| self.scene.brief(side));
        let verb = if holds { "holds" } else { "does not hold" };
        let queries = self.variables.iter().map(|it| it.expression.as_str());
        let in_resource = self.focus.of_condition(queries);
        let fields = [self.field(path), in_resource.and_then(|path| self.scene.in_resource(&path))];
        Step {
            decisive,
            ..Step::decisive(format!("the {name} {key} {operator} {value} {verb}"), fields)
        }
    }

    fn expression(
        &self,
        path: &FieldPath,
        source: &str,
        value: &Result<Value, String>,
        parts: &[SubExpression],
    ) -> Step {
        let story = expression::tell(self.scene, source, value, parts);
        // In the HTTP and Envoy modes a validation gives a response, or null to go on.
        let responds =
            has_key(path, "validations") && path.segments().last() == Some(&"expression".into());
        let (verb, decisive) = match value {
            Err(_) => ("cannot be evaluated", !self.is_pass()),
            Ok(Value::Bool(false)) => ("is false", !self.is_pass()),
            Ok(Value::Bool(true)) => ("is true", false),
            Ok(Value::Null) if responds => ("gives no response", self.is_unmet()),
            Ok(_) if responds => ("gives the response", !self.is_pass()),
            Ok(_) => ("was evaluated", false),
        };
        // The policy's file may have the expression folded.
        let first_line = |text: &'_ str| text.trim().lines().next().unwrap_or_default().to_owned();
        let lines = [story.culprit, source].map(first_line);
        let mut texts: Vec<&str> = lines.iter().map(String::as_str).collect();
        texts.extend(story.culprit.split_whitespace().next());
        let in_resource = self.focus.of_expression(source, value, parts).pop().filter(|_| decisive);
        let fields = [
            self.field(path).map(|field| field.narrowed(&texts)),
            in_resource.and_then(|path| self.scene.in_resource(&path)),
        ];
        Step { decisive, values: story.values, ..Step::decisive(format!("{path} {verb}"), fields) }
    }

    fn mismatch(
        &self,
        path: &FieldPath,
        resource_path: &FieldPath,
        wanted: &Value,
        found: Option<&Value>,
    ) -> Step {
        let whole = self.focus.of_mismatch(resource_path);
        let name = whole.as_ref().unwrap_or(resource_path);
        let found = found.map_or("missing".into(), |found| self.scene.brief(found));
        let is_forbidden =
            matches!(path.segments().last(), Some(Segment::Key(key)) if key.starts_with("X("));
        let text = match self.scene.brief(wanted) {
            _ if is_forbidden => format!("{name} is {found}, but the pattern forbids the field"),
            wanted if self.is_unmet() => {
                format!("{name} is {found}, and the pattern applies only to {wanted}")
            }
            wanted => format!("{name} is {found}, but the pattern wants {wanted}"),
        };
        let fields = [self.field(path), whole.and_then(|path| self.scene.in_resource(&path))];
        Step { decisive: !self.is_pass(), ..Step::decisive(text, fields) }
    }
}
