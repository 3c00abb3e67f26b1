//! Context entries and preconditions, which are evaluated before a rule, a `foreach` element and a
//! target.

use kanon_api::classic as api;
use kanon_value::{FieldPath, Value};

use super::conditions::Conditions;
use super::variables::{ContextEntries, Query, Scope};
use super::{Cause, Compiler, Fault, QueryInput};
use crate::footprint::{Footprint, Parts};
use crate::trace::Event;

const ELEMENT_STEPS: usize = 16;

#[derive(Debug)]
pub(super) struct Prerequisites {
    context: ContextEntries,
    preconditions: Conditions,
}

pub(super) enum NotEntered {
    /// With the messages of the conditions.
    Unmet(String),
    Fault(Fault),
}

impl NotEntered {
    pub fn into_cause(self) -> Cause {
        match self {
            Self::Unmet(message) => {
                Cause::PreconditionsNotMet { message: kanon_value::message::abridged(message) }
            }
            Self::Fault(fault) => Cause::Fault(fault),
        }
    }
}

impl Prerequisites {
    pub fn compile(
        context: &[api::ContextEntry],
        preconditions: Option<&Value>,
        parent: &FieldPath,
        compiler: &mut Compiler,
    ) -> Self {
        let context = ContextEntries::compile(context, parent, compiler);
        Self {
            context,
            preconditions: compiler.conditions(preconditions, &parent.join("preconditions")),
        }
    }

    pub fn add_to(&self, footprint: &mut Footprint, element: Option<&Parts>) {
        if !self.context.is_empty() {
            footprint.read_anything();
        }
        self.preconditions.add_to(footprint, element);
    }

    /// Runs `inside` with the context entries in scope, if the preconditions hold.
    pub fn enter<T>(
        &self,
        scope: Scope<'_>,
        inside: impl FnOnce(Scope<'_>) -> T,
    ) -> Result<T, NotEntered> {
        let frame = scope.with_context(&self.context).map_err(NotEntered::Fault)?;
        match self.preconditions.evaluate(frame.scope()) {
            Ok(verdict) if verdict.holds => Ok(inside(frame.scope())),
            Ok(verdict) => Err(NotEntered::Unmet(verdict.message)),
            Err(fault) => Err(NotEntered::Fault(fault.during("failed to evaluate preconditions"))),
        }
    }
}

/// The head of a `foreach`: its list, and the prerequisites of each element.
#[derive(Debug)]
pub(super) struct Loop {
    list_path: FieldPath,
    list: Query,
    prerequisites: Prerequisites,
    /// How many loops are around it.
    depth: usize,
}

impl Loop {
    pub fn compile(
        list: &str,
        prerequisites: Prerequisites,
        depth: usize,
        path: &FieldPath,
        compiler: &mut Compiler,
    ) -> Self {
        let list_path = path.join("list");
        Self {
            list: compiler.query(list, QueryInput::Variables, &list_path),
            list_path,
            prerequisites,
            depth,
        }
    }

    /// Gives its element. `outer` is that of the loop around it.
    pub fn add_to(&self, footprint: &mut Footprint, outer: Option<&Parts>) -> Parts {
        let list = self.list.add_to(footprint, outer);
        let element = footprint.spread(&list);
        self.prerequisites.add_to(footprint, Some(&element));
        element
    }

    /// The list, or `None` if it names a key that is not there.
    pub fn elements(&self, scope: Scope<'_>) -> Result<Option<Value>, Fault> {
        let list = self.list.elements(scope)?;
        let length = list.as_ref().and_then(Value::as_list).map_or(0, <[Value]>::len);
        scope.run.budget.spend(1 + length)?;
        scope.run.tracer.record(|| Event::List { path: self.list_path.clone(), length });
        Ok(list)
    }

    /// The list, for rules to which a missing one is an error.
    pub fn required_elements(&self, scope: Scope<'_>) -> Result<Value, Fault> {
        let missing =
            || self.list.run(scope).err().unwrap_or_else(|| Fault::invalid("no such key"));
        let list = self.elements(scope).and_then(|list| list.ok_or_else(missing));
        list.map_err(|fault| {
            fault.during(format_args!("failed to evaluate list {}", self.list.source()))
        })
    }

    pub fn enter<T>(
        &self,
        scope: Scope<'_>,
        index: usize,
        element: &Value,
        inside: impl FnOnce(Scope<'_>) -> T,
    ) -> Result<T, NotEntered> {
        scope.run.budget.spend(ELEMENT_STEPS).map_err(|it| NotEntered::Fault(it.into()))?;
        let presets = scope.with_values_of_element(index).map_err(NotEntered::Fault)?;
        let scope = presets.as_ref().map_or(scope, |frame| frame.scope());
        self.prerequisites.enter(scope.with_element(element, index, self.depth).scope(), inside)
    }
}

/// The elements of a list that are not null, with their positions.
pub(super) fn present(list: &Value) -> impl DoubleEndedIterator<Item = (usize, &Value)> {
    list.as_list().unwrap_or_default().iter().enumerate().filter(|(_, element)| !element.is_null())
}
