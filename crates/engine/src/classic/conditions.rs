//! `any` and `all` lists of conditions: preconditions, `deny`, exceptions and cleanup.

use kanon_value::{FieldPath, Str, Value};

use super::operator::Operator;
use super::variables::{Scope, Template};
use super::{Compiler, Fault};
use crate::footprint::{Footprint, Parts};
use crate::trace::Event;

#[derive(Debug)]
struct Condition {
    path: FieldPath,
    key: Template,
    operator: Operator,
    value: Template,
    message: Str,
}

/// With no conditions at all, they hold.
#[derive(Debug, Default)]
pub(crate) struct Conditions {
    /// An `any` that is written and empty does not hold.
    any: Option<Box<[Condition]>>,
    all: Box<[Condition]>,
    /// Written as a plain list, whose messages are joined without a space.
    is_plain_list: bool,
}

pub(crate) struct ConditionsResult {
    pub holds: bool,
    /// The messages of the conditions that decided, not yet substituted.
    pub message: String,
}

fn check_fields(source: &Value, known: &[&str], path: &FieldPath, compiler: &mut Compiler) {
    let Some(map) = source.as_map() else {
        return compiler.error(
            path,
            format!("expected a map with {}, found {}", known.join(", "), source.type_name()),
        );
    };
    for key in map.keys().filter(|key| !known.contains(&key.as_str())) {
        compiler.error(
            &path.join(key.clone()),
            format!("unknown field `{key}`, expected one of {}", known.join(", ")),
        );
    }
}

impl Condition {
    fn compile(source: &Value, path: FieldPath, compiler: &mut Compiler) -> Option<Self> {
        check_fields(source, &["key", "operator", "value", "message"], &path, compiler);
        let key = compiler.template(source.at(&["key"]), &path.join("key"));
        let value = compiler.template(source.at(&["value"]), &path.join("value"));
        compiler.note_variables_in(source.at(&["message"]));
        let operator = Operator::parse(source.as_map().map(|_| source.str_at(&["operator"]))?);
        let operator =
            operator.map_err(|cause| compiler.error(&path.join("operator"), cause)).ok()?;
        Some(Self { path, key, operator, value, message: source.str_at(&["message"]).into() })
    }

    fn compile_list(
        source: &Value,
        path: &FieldPath,
        compiler: &mut Compiler,
    ) -> Option<Box<[Self]>> {
        if !matches!(source, Value::Null | Value::List(_)) {
            compiler.error(
                path,
                format!("expected a list of conditions, found {}", source.type_name()),
            );
        }
        let items = source.as_list()?.iter().enumerate();
        Some(
            items
                .filter_map(|(index, item)| Self::compile(item, path.join(index), compiler))
                .collect(),
        )
    }

    fn holds(&self, scope: Scope<'_>) -> Result<bool, Fault> {
        let budget = scope.run.budget;
        let _scope = budget.scope();
        budget.spend(4 + self.message.len() / 16)?;
        let render = |template: &Template, side: &str| {
            template.render(scope).map_err(|fault| {
                fault.during(format_args!("failed to substitute variables in condition {side}"))
            })
        };
        let (key, value) = (render(&self.key, "key")?, render(&self.value, "value")?);
        let holds = self.operator.holds(&key, &value, budget)?;
        let operator = self.operator;
        scope.run.tracer.record(|| Event::Condition {
            path: self.path.clone(),
            key,
            operator: operator.name(),
            value,
            holds,
        });
        Ok(holds)
    }
}

impl Conditions {
    pub(super) fn compile(source: &Value, path: &FieldPath, compiler: &mut Compiler) -> Self {
        if matches!(source, Value::Null | Value::List(_)) {
            let all = Condition::compile_list(source, path, compiler).unwrap_or_default();
            return Self { any: None, all, is_plain_list: true };
        }
        check_fields(source, &["any", "all"], path, compiler);
        let mut group = |key| Condition::compile_list(source.at(&[key]), &path.join(key), compiler);
        Self { any: group("any"), all: group("all").unwrap_or_default(), is_plain_list: false }
    }

    pub fn add_to(&self, footprint: &mut Footprint, element: Option<&Parts>) {
        let conditions = self.any.iter().flatten().chain(&self.all);
        for template in conditions.flat_map(|it| [&it.key, &it.value]) {
            template.for_each_text(&mut FieldPath::root(), &mut |_, text| {
                let value = match (text, text.queries().next()) {
                    (Template::Variable(_), Some(query)) => query.add_to(footprint, element),
                    // The parts of a text may make up another variable.
                    _ => footprint.read_anything(),
                };
                footprint.read_whole(&value);
            });
        }
    }

    pub fn evaluate(&self, scope: Scope<'_>) -> Result<ConditionsResult, Fault> {
        let (mut of_true, mut of_false) = (String::new(), String::new());
        let mut holds = |condition: &Condition| {
            let holds = condition.holds(scope)?;
            let messages = if holds { &mut of_true } else { &mut of_false };
            if !messages.is_empty() && !condition.message.is_empty() {
                messages.push_str(if self.is_plain_list { ";" } else { "; " });
            }
            messages.push_str(&condition.message);
            Ok(holds)
        };
        let any = self.any.as_deref().map_or(Ok(true), |any| some_gives(true, any, &mut holds))?;
        let holds = !some_gives(false, &self.all, &mut holds)? && any;
        Ok(ConditionsResult { holds, message: if holds { of_true } else { of_false } })
    }

    /// As exceptions and cleanup policies read them: `all` first, and an empty `any` holds.
    pub fn hold_all_first(&self, scope: Scope<'_>) -> Result<bool, Fault> {
        let (any, mut holds) =
            (self.any.as_deref().unwrap_or_default(), |condition: &Condition| {
                condition.holds(scope)
            });
        Ok(!some_gives(false, &self.all, &mut holds)?
            && (any.is_empty() || some_gives(true, any, &mut holds)?))
    }
}

fn some_gives(
    wanted: bool,
    conditions: &[Condition],
    holds: &mut dyn FnMut(&Condition) -> Result<bool, Fault>,
) -> Result<bool, Fault> {
    for condition in conditions {
        if holds(condition)? == wanted {
            return Ok(true);
        }
    }
    Ok(false)
}
