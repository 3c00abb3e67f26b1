//! Arithmetic, comparison and membership.

use std::cmp::Ordering;

use crate::ast::Operator;
use crate::error::{Fallible, fail};
use crate::val::compare::is_ordered;
use crate::val::{Outcome, Val};
use crate::{EvalError, Evaluation};

pub(crate) fn checked_int<'a>(result: Option<i64>) -> Outcome<'a> {
    result.map_or_else(|| fail!("integer overflow"), |number| Ok(Val::Int(number)))
}

pub(crate) fn checked_uint<'a>(result: Option<u64>) -> Outcome<'a> {
    result.map_or_else(|| fail!("unsigned integer overflow"), |number| Ok(Val::Uint(number)))
}

fn checked_duration<'a>(result: Option<i64>) -> Outcome<'a> {
    result.map_or_else(|| fail!("integer overflow"), |number| Ok(Val::Duration(number)))
}

pub(super) fn negate(operand: Val<'_>) -> Outcome<'_> {
    match operand {
        Val::Int(number) => checked_int(number.checked_neg()),
        Val::Double(number) => Ok(Val::Double(-number)),
        Val::Duration(nanoseconds) => checked_duration(nanoseconds.checked_neg()),
        Val::Bool(_) | Val::String(_) | Val::Timestamp(_) => Err(EvalError::no_overload()),
        _ => fail!("no such overload: -_"),
    }
}

/// cel-go names the operator only when the left operand's type has no form of it.
fn mismatch(operator: Operator, left: Val<'_>) -> EvalError {
    let has_a_form = match (left, operator) {
        (Val::Int(_) | Val::Uint(_) | Val::String(_) | Val::Timestamp(_) | Val::Duration(_), _) => {
            true
        }
        (Val::Double(_), _) => operator != Operator::Remainder,
        (Val::List(_) | Val::Bytes(_), Operator::Add) => true,
        _ => false,
    };
    if has_a_form { EvalError::no_overload() } else { no_form_of(operator) }
}

/// A library's value, such as a quantity, refuses `==` with anything but its own type and null.
#[inline]
fn is_incomparable(left: Val<'_>, right: Val<'_>) -> bool {
    matches!(left, Val::Opaque(_))
        && !matches!(right, Val::Null)
        && left.type_name() != right.type_name()
}

fn no_form_of(operator: Operator) -> EvalError {
    EvalError::new(format_args!("no such overload: {}", operator.function()))
}

impl<'a> Evaluation<'a> {
    #[inline]
    pub(crate) fn apply(&self, operator: Operator, left: Val<'a>, right: Val<'a>) -> Outcome<'a> {
        let ordered = |holds: fn(Ordering) -> bool| {
            if is_ordered(left) {
                self.order(left, right).map(holds)
            } else {
                Err(no_form_of(operator))
            }
        };
        let holds = match operator {
            Operator::Equal if is_incomparable(left, right) => Err(EvalError::no_overload()),
            Operator::Equal => self.equal(left, right),
            Operator::NotEqual => self.equal(left, right).map(|equal| !equal),
            Operator::Less => ordered(Ordering::is_lt),
            Operator::LessOrEqual => ordered(Ordering::is_le),
            Operator::Greater => ordered(Ordering::is_gt),
            Operator::GreaterOrEqual => ordered(Ordering::is_ge),
            Operator::In => self.contains(right, left),
            Operator::Add => return self.add(left, right),
            _ => return arithmetic(operator, left, right),
        };
        holds.map(Val::Bool)
    }

    fn contains(&self, container: Val<'a>, item: Val<'a>) -> Fallible<bool> {
        match container {
            Val::List(list) => Ok(self.position(list, item)?.is_some()),
            Val::Map(map) => self.charge(item.weight()).map(|()| map.get(item).is_some()),
            _ => Err(EvalError::no_overload()),
        }
    }

    fn add(&self, left: Val<'a>, right: Val<'a>) -> Outcome<'a> {
        match (left, right) {
            (Val::String(a), Val::String(b)) => {
                self.ensure_room(a.len() + b.len())?;
                self.string(&[a, b].concat())
            }
            (Val::Bytes(a), Val::Bytes(b)) => {
                self.ensure_room(a.len() + b.len())?;
                self.bytes(&[a, b].concat())
            }
            (Val::List(_), Val::List(b)) if b.is_empty() => Ok(left),
            (Val::List(a), Val::List(_)) if a.is_empty() => Ok(right),
            (Val::List(a), Val::List(b)) => self.list(a.len() + b.len(), a.iter().chain(b.iter())),
            _ => arithmetic(Operator::Add, left, right),
        }
    }
}

fn arithmetic<'a>(operator: Operator, left: Val<'a>, right: Val<'a>) -> Outcome<'a> {
    use Operator::{Add, Divide, Multiply, Remainder, Subtract};
    match (left, operator, right) {
        (Val::Int(_), Divide, Val::Int(0)) | (Val::Uint(_), Divide, Val::Uint(0)) => {
            fail!("division by zero")
        }
        (Val::Int(_), Remainder, Val::Int(0)) | (Val::Uint(_), Remainder, Val::Uint(0)) => {
            fail!("modulus by zero")
        }
        (Val::Int(a), Add, Val::Int(b)) => checked_int(a.checked_add(b)),
        (Val::Int(a), Subtract, Val::Int(b)) => checked_int(a.checked_sub(b)),
        (Val::Int(a), Multiply, Val::Int(b)) => checked_int(a.checked_mul(b)),
        (Val::Int(a), Divide, Val::Int(b)) => checked_int(a.checked_div(b)),
        (Val::Int(a), Remainder, Val::Int(b)) => checked_int(a.checked_rem(b)),
        (Val::Uint(a), Add, Val::Uint(b)) => checked_uint(a.checked_add(b)),
        (Val::Uint(a), Subtract, Val::Uint(b)) => checked_uint(a.checked_sub(b)),
        (Val::Uint(a), Multiply, Val::Uint(b)) => checked_uint(a.checked_mul(b)),
        (Val::Uint(a), Divide, Val::Uint(b)) => checked_uint(a.checked_div(b)),
        (Val::Uint(a), Remainder, Val::Uint(b)) => checked_uint(a.checked_rem(b)),
        (Val::Double(a), Add, Val::Double(b)) => Ok(Val::Double(a + b)),
        (Val::Double(a), Subtract, Val::Double(b)) => Ok(Val::Double(a - b)),
        (Val::Double(a), Multiply, Val::Double(b)) => Ok(Val::Double(a * b)),
        (Val::Double(a), Divide, Val::Double(b)) => Ok(Val::Double(a / b)),
        (Val::Duration(a), Add, Val::Duration(b)) => checked_duration(a.checked_add(b)),
        (Val::Duration(a), Subtract, Val::Duration(b)) => checked_duration(a.checked_sub(b)),
        (Val::Timestamp(time), Add, Val::Duration(span))
        | (Val::Duration(span), Add, Val::Timestamp(time)) => {
            time.plus(span.into()).map(Val::Timestamp)
        }
        (Val::Timestamp(time), Subtract, Val::Duration(span)) => {
            time.plus(-i128::from(span)).map(Val::Timestamp)
        }
        (Val::Timestamp(a), Subtract, Val::Timestamp(b)) => {
            checked_duration((a.nanoseconds() - b.nanoseconds()).try_into().ok())
        }
        _ => Err(mismatch(operator, left)),
    }
}
