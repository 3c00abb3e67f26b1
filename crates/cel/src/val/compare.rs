//! Equality and order.

use std::cmp::Ordering;
use std::sync::Arc;

use super::{List, Map, Val};
use crate::error::{Fallible, fail};
use crate::limits::MAX_VALUE_DEPTH;
use crate::{EvalError, Evaluation};

/// `Some(None)` if one is NaN. An integer meets a double as a double, as in cel-go.
fn order_numbers(left: Val<'_>, right: Val<'_>) -> Option<Option<Ordering>> {
    Some(match (left, right) {
        (Val::Int(a), Val::Int(b)) => Some(a.cmp(&b)),
        (Val::Uint(a), Val::Uint(b)) => Some(a.cmp(&b)),
        (Val::Int(a), Val::Uint(b)) => Some(i128::from(a).cmp(&b.into())),
        (Val::Uint(a), Val::Int(b)) => Some(i128::from(a).cmp(&b.into())),
        _ => as_double(left)?.partial_cmp(&as_double(right)?),
    })
}

pub(crate) fn as_double(value: Val<'_>) -> Option<f64> {
    match value {
        Val::Int(number) => Some(number as f64),
        Val::Uint(number) => Some(number as f64),
        Val::Double(number) => Some(number),
        _ => None,
    }
}

pub(crate) fn is_ordered(value: Val<'_>) -> bool {
    as_double(value).is_some()
        || matches!(
            value,
            Val::Bool(_) | Val::String(_) | Val::Bytes(_) | Val::Timestamp(_) | Val::Duration(_)
        )
}

pub(crate) fn order(left: Val<'_>, right: Val<'_>) -> Fallible<Ordering> {
    match (left, right) {
        (Val::Int(a), Val::Int(b)) | (Val::Duration(a), Val::Duration(b)) => Ok(a.cmp(&b)),
        (Val::Bool(a), Val::Bool(b)) => Ok(a.cmp(&b)),
        (Val::String(a), Val::String(b)) => Ok(a.cmp(b)),
        (Val::Bytes(a), Val::Bytes(b)) => Ok(a.cmp(b)),
        (Val::Timestamp(a), Val::Timestamp(b)) => Ok(a.nanoseconds().cmp(&b.nanoseconds())),
        _ => match order_numbers(left, right) {
            Some(Some(ordering)) => Ok(ordering),
            Some(None) => fail!("NaN values cannot be ordered"),
            None => Err(EvalError::no_overload()),
        },
    }
}

impl Evaluation<'_> {
    pub(crate) fn order(&self, left: Val<'_>, right: Val<'_>) -> Fallible<Ordering> {
        self.charge(left.weight().min(right.weight()))?;
        order(left, right)
    }

    #[inline]
    pub(crate) fn equal(&self, left: Val<'_>, right: Val<'_>) -> Fallible<bool> {
        match (left, right) {
            (Val::Bool(a), Val::Bool(b)) => Ok(a == b),
            (Val::String(a), Val::String(b)) if a.len() != b.len() || a.len() < 64 => Ok(a == b),
            _ => self.equal_at(left, right, 0),
        }
    }

    /// The first place in `list` that holds `wanted`.
    pub(crate) fn position(&self, list: List<'_>, wanted: Val<'_>) -> Fallible<Option<usize>> {
        for (index, item) in list.iter().enumerate() {
            if self.equal(item, wanted)? {
                return self.charge(index).map(|()| Some(index));
            }
        }
        self.charge(list.len()).map(|()| None)
    }

    fn equal_at(&self, left: Val<'_>, right: Val<'_>, depth: usize) -> Fallible<bool> {
        if depth > MAX_VALUE_DEPTH {
            return Err(EvalError::limit("value depth"));
        }
        self.charge(1)?;
        match (left, right) {
            (Val::List(a), Val::List(b)) => self.equal_lists(a, b, depth + 1),
            (Val::Map(a), Val::Map(b)) => self.equal_maps(a, b, depth + 1),
            (Val::Object(a), Val::Object(b)) if a.type_name == b.type_name => {
                self.equal_maps(a.fields, b.fields, depth + 1)
            }
            (Val::Optional(Some(a)), Val::Optional(Some(b))) => self.equal_at(*a, *b, depth + 1),
            _ => self.equal_scalars(left, right),
        }
    }

    fn equal_scalars(&self, left: Val<'_>, right: Val<'_>) -> Fallible<bool> {
        self.charge(left.weight().min(right.weight()) / 4)?;
        Ok(match (left, right) {
            (Val::Null, Val::Null) | (Val::Optional(None), Val::Optional(None)) => true,
            (Val::Bool(a), Val::Bool(b)) => a == b,
            (Val::String(a), Val::String(b)) | (Val::Type(a), Val::Type(b)) => a == b,
            (Val::Bytes(a), Val::Bytes(b)) => a == b,
            (Val::Duration(a), Val::Duration(b)) => a == b,
            (Val::Timestamp(a), Val::Timestamp(b)) => a.nanoseconds() == b.nanoseconds(),
            (Val::Opaque(a), Val::Opaque(b)) => a == b,
            _ => order_numbers(left, right) == Some(Some(Ordering::Equal)),
        })
    }

    fn equal_lists(&self, left: List<'_>, right: List<'_>, depth: usize) -> Fallible<bool> {
        if matches!((left, right), (List::Json(a), List::Json(b)) if Arc::ptr_eq(a, b)) {
            return Ok(true);
        }
        if left.len() != right.len() {
            return Ok(false);
        }
        for (a, b) in left.iter().zip(right.iter()) {
            if !self.equal_at(a, b, depth)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn equal_maps(&self, left: Map<'_>, right: Map<'_>, depth: usize) -> Fallible<bool> {
        if matches!((left, right), (Map::Json(a), Map::Json(b)) if Arc::ptr_eq(a, b)) {
            return Ok(true);
        }
        if left.len() != right.len() {
            return Ok(false);
        }
        for (a, b) in left.iter().zip(right.iter()) {
            if !self.equal_scalars(a.0, b.0)? || !self.equal_at(a.1, b.1, depth)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
