//! Evaluates a node. Each kind has a function of its own, so that the frames of a deep recursion
//! stay small. `TRACE` is a constant, so an untraced run holds no tracing code.

use std::cell::OnceCell;

use super::node::{Fallback, Item, LibraryCall, Node, Op};
use super::operators;
use crate::admission_types::JSON_PATCH;
use crate::ast::Operator;
use crate::error::{Fallible, fail};
use crate::library::{self, MAX_ARGUMENTS};
use crate::limits::LOOKUP_COST;
use crate::val::{List, Map, Outcome, Val, text};
use crate::{EvalError, Evaluation};

/// The macro variables in force, innermost first.
pub(super) type Scope<'s, 'a> = Option<&'s Frame<'s, 'a>>;

pub(super) struct Frame<'s, 'a> {
    pub binding: Binding<'s, 'a>,
    pub outer: Scope<'s, 'a>,
}

pub(super) enum Binding<'s, 'a> {
    Value(Val<'a>),
    Lazy(&'a Node, &'s OnceCell<Outcome<'a>>),
}

/// The state of `&&`, `||`, `all` or `exists`, in which a decisive operand outweighs any error.
pub(super) struct Vote {
    decisive: bool,
    first_error: Option<EvalError>,
}

impl Vote {
    pub fn new(decisive: bool) -> Self {
        Self { decisive, first_error: None }
    }

    /// Whether `operand` settles it.
    #[inline]
    pub fn cast(&mut self, operand: Outcome<'_>) -> Fallible<bool> {
        match operand {
            Ok(Val::Bool(flag)) => return Ok(flag == self.decisive),
            Err(error) if error.is_limit() => return Err(error),
            _ if self.first_error.is_some() => {}
            other => self.first_error = Some(other.err().unwrap_or_else(EvalError::no_overload)),
        }
        Ok(false)
    }

    #[inline]
    pub fn undecided<'a>(self) -> Outcome<'a> {
        self.first_error.map_or(Ok(Val::Bool(!self.decisive)), Err)
    }
}

#[inline]
pub(super) fn truth(outcome: Outcome<'_>) -> Fallible<bool> {
    if let Val::Bool(flag) = outcome? { Ok(flag) } else { Err(EvalError::no_overload()) }
}

impl<'a> Evaluation<'a> {
    pub(super) fn eval<const TRACE: bool>(
        &self,
        node: &'a Node,
        scope: Scope<'_, 'a>,
    ) -> Outcome<'a> {
        self.spend(1);
        let outcome = match &node.op {
            Op::Constant(constant) => return Ok(constant.value()),
            Op::Input { slot, name } => self.input(*slot, name),
            Op::Local(distance) => self.local::<TRACE>(*distance, scope),
            Op::Variable(variable) => self.variable::<TRACE>(variable),
            Op::Path(path) => self.path::<TRACE>(path, scope),
            Op::Not(operand) => truth(self.eval::<TRACE>(operand, scope)).map(|it| Val::Bool(!it)),
            Op::Negate(operand) => self.eval::<TRACE>(operand, scope).and_then(operators::negate),
            Op::Binary(operator, operands) => self.binary::<TRACE>(*operator, operands, scope),
            Op::Logic { decisive, operands } => self.logic::<TRACE>(*decisive, operands, scope),
            Op::Conditional(parts) => self.conditional::<TRACE>(parts, scope),
            Op::Fallback(kind, parts) => self.fallback::<TRACE>(*kind, parts, scope),
            Op::List(items) => self.list_literal::<TRACE>(items, scope),
            Op::Map(entries) => self.map_literal::<TRACE>(entries, scope).map(Val::Map),
            Op::Object(object) => self.object_literal::<TRACE>(&object.0, &object.1, scope),
            Op::Loop(comprehension) => self.comprehension::<TRACE>(comprehension, scope),
            Op::Bind(parts) => self.bind::<TRACE>(parts, scope),
            Op::Call(call) => self.library_call::<TRACE>(call, scope),
            Op::HostCall(call) => self.host_call::<TRACE>(call.0, &call.1, scope),
        };
        if TRACE {
            self.record(node, &outcome);
        }
        outcome
    }

    #[inline]
    pub(super) fn input(&self, slot: usize, name: &str) -> Outcome<'a> {
        match self.activation.value(slot) {
            Some(value) => Ok(value.into()),
            None => fail!("no such attribute(s): {name}"),
        }
    }

    #[inline]
    pub(super) fn local<const TRACE: bool>(
        &self,
        distance: usize,
        scope: Scope<'_, 'a>,
    ) -> Outcome<'a> {
        let mut frame = scope;
        for _ in 0..distance {
            frame = frame.and_then(|frame| frame.outer);
        }
        let frame = frame.ok_or_else(EvalError::no_overload)?;
        match frame.binding {
            Binding::Value(value) => Ok(value),
            Binding::Lazy(node, cell) => {
                if let Some(known) = cell.get() {
                    return known.clone();
                }
                let outcome = self.eval::<TRACE>(node, frame.outer);
                cell.get_or_init(|| outcome).clone()
            }
        }
    }

    fn bind<const TRACE: bool>(
        &self,
        [value, body]: &'a [Node; 2],
        outer: Scope<'_, 'a>,
    ) -> Outcome<'a> {
        let cell = OnceCell::new();
        self.eval::<TRACE>(body, Some(&Frame { binding: Binding::Lazy(value, &cell), outer }))
    }

    fn binary<const TRACE: bool>(
        &self,
        operator: Operator,
        [left, right]: &'a [Node; 2],
        scope: Scope<'_, 'a>,
    ) -> Outcome<'a> {
        let left = self.eval::<TRACE>(left, scope)?;
        let right = match &right.op {
            Op::Constant(constant) => constant.value(),
            _ => self.eval::<TRACE>(right, scope)?,
        };
        self.apply(operator, left, right)
    }

    fn logic<const TRACE: bool>(
        &self,
        decisive: bool,
        operands: &'a [Node],
        scope: Scope<'_, 'a>,
    ) -> Outcome<'a> {
        let mut vote = Vote::new(decisive);
        for operand in operands {
            if vote.cast(self.eval::<TRACE>(operand, scope))? {
                return Ok(Val::Bool(decisive));
            }
            self.pay_for_errors(&vote);
        }
        vote.undecided()
    }

    /// An error is far slower to make than a value, and these ones are absorbed.
    #[inline]
    pub(super) fn pay_for_errors(&self, vote: &Vote) {
        if vote.first_error.is_some() {
            self.spend(8);
        }
    }

    fn conditional<const TRACE: bool>(
        &self,
        [condition, then, otherwise]: &'a [Node; 3],
        scope: Scope<'_, 'a>,
    ) -> Outcome<'a> {
        let holds = truth(self.eval::<TRACE>(condition, scope))?;
        self.eval::<TRACE>(if holds { then } else { otherwise }, scope)
    }

    fn fallback<const TRACE: bool>(
        &self,
        kind: Fallback,
        [optional, other]: &'a [Node; 2],
        scope: Scope<'_, 'a>,
    ) -> Outcome<'a> {
        let value = self.eval::<TRACE>(optional, scope)?;
        if matches!(value, Val::Optional(None)) {
            return self.eval::<TRACE>(other, scope);
        }
        if kind == Fallback::LenientOrValue && !matches!(other.op, Op::Constant(_)) {
            self.eval::<TRACE>(other, scope)?;
        }
        match (kind, value) {
            (Fallback::Or, Val::Optional(_)) => Ok(value),
            (_, Val::Optional(Some(inner))) => Ok(*inner),
            (Fallback::LenientOrValue, _) => Ok(value),
            _ => Err(EvalError::no_overload()),
        }
    }

    fn list_literal<const TRACE: bool>(
        &self,
        items: &'a [Item],
        scope: Scope<'_, 'a>,
    ) -> Outcome<'a> {
        let places = self.slice(items.len(), Val::Null)?;
        let mut length = 0;
        for item in items {
            let value = present(item, None, self.eval::<TRACE>(&item.node, scope)?)?;
            if let (Some(value), Some(place)) = (value, places.get_mut(length)) {
                *place = value;
                length += 1;
            }
        }
        Ok(Val::List(List::Built(places.get(..length).unwrap_or_default())))
    }

    fn map_literal<const TRACE: bool>(
        &self,
        entries: &'a [(Node, Item)],
        scope: Scope<'_, 'a>,
    ) -> Fallible<Map<'a>> {
        let mut values = Vec::with_capacity(entries.len());
        for (key, item) in entries {
            let key = self.eval::<TRACE>(key, scope)?;
            let value = present(item, Some(key), self.eval::<TRACE>(&item.node, scope)?)?;
            values.extend(value.map(|value| (key, value)));
        }
        self.map(values)
    }

    fn object_literal<const TRACE: bool>(
        &self,
        type_name: &'a str,
        fields: &'a [(Node, Item)],
        scope: Scope<'_, 'a>,
    ) -> Outcome<'a> {
        let fields = self.map_literal::<TRACE>(fields, scope)?;
        if type_name == JSON_PATCH {
            check_patch(fields)?;
        }
        self.object(type_name, fields)
    }

    fn library_call<const TRACE: bool>(
        &self,
        call: &'a LibraryCall,
        scope: Scope<'_, 'a>,
    ) -> Outcome<'a> {
        let mut values = [Val::Null; MAX_ARGUMENTS];
        for (value, argument) in values.iter_mut().zip(&call.arguments) {
            *value = self.eval::<TRACE>(argument, scope)?;
        }
        library::dispatch(self, call, values.get(..call.arguments.len()).unwrap_or_default())
    }

    fn host_call<const TRACE: bool>(
        &self,
        function: &str,
        arguments: &'a [Node],
        scope: Scope<'_, 'a>,
    ) -> Outcome<'a> {
        let mut values = Vec::with_capacity(arguments.len());
        for argument in arguments {
            values.push(self.json(self.eval::<TRACE>(argument, scope)?)?);
        }
        self.charge(LOOKUP_COST)?;
        self.keep(self.host.call(function, &values).map_err(EvalError::new)?)
    }
}

/// What `item` adds to a literal, under `key` if it is a map.
fn present<'a>(item: &Item, key: Option<Val<'a>>, value: Val<'a>) -> Fallible<Option<Val<'a>>> {
    match (value, key) {
        _ if !item.optional => Ok(Some(value)),
        (Val::Optional(inner), _) => Ok(inner.copied()),
        (_, Some(key)) => fail!(
            "cannot initialize optional entry '{}' from non-optional value {}",
            text::plain(key),
            text::plain(value)
        ),
        (_, None) => fail!(
            "cannot initialize optional list element from non-optional value {}",
            text::plain(value)
        ),
    }
}

fn check_patch(fields: Map<'_>) -> Fallible<()> {
    for name in ["op", "path", "from"] {
        if let Some(value) = fields.field(name).filter(|value| !matches!(value, Val::String(_))) {
            return fail!("unexpected type {} for JSONPatchType '{name}' field", value.type_name());
        }
    }
    Ok(())
}
