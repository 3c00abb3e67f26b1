//! Selection and indexing.

use super::node::{Key, Op, Path};
use super::tree::Scope;
use crate::error::{Fallible, fail};
use crate::library::zeroed;
use crate::val::{Map, Outcome, Val, text};
use crate::{EvalError, Evaluation};

impl<'a> Evaluation<'a> {
    pub(super) fn path<const TRACE: bool>(
        &self,
        path: &'a Path,
        scope: Scope<'_, 'a>,
    ) -> Outcome<'a> {
        self.spend(path.steps.len());
        // A name alone is no step of a trace: it would repeat the whole object.
        let root = match &path.root.op {
            Op::Local(distance) => self.local::<TRACE>(*distance, scope),
            Op::Input { slot, name } => self.input(*slot, name),
            _ => self.eval::<TRACE>(&path.root, scope),
        };
        let absent = if path.tests_presence { Val::Bool(false) } else { Val::NONE };
        let (mut value, mut optional) = match root? {
            Val::Optional(None) => return Ok(absent),
            Val::Optional(Some(inner)) => (*inner, true),
            other => (other, false),
        };
        for (index, step) in path.steps.iter().enumerate() {
            optional |= step.optional;
            let may_be_absent = optional || (path.tests_presence && index + 1 == path.steps.len());
            let found = match (&step.key, value) {
                (Key::Field(name), Val::Map(Map::Json(map))) => match map.get(name) {
                    None if !may_be_absent => return Err(no_such_key(Val::String(name))),
                    found => found.map(Val::from),
                },
                (key, _) => self.step::<TRACE>(value, key, may_be_absent, scope)?,
            };
            match found {
                Some(found) => value = found,
                None => return Ok(absent),
            }
        }
        match (path.tests_presence, optional) {
            (true, _) => Ok(Val::Bool(true)),
            (false, true) => self.some(value),
            (false, false) => Ok(value),
        }
    }

    fn step<const TRACE: bool>(
        &self,
        from: Val<'a>,
        key: &'a Key,
        may_be_absent: bool,
        scope: Scope<'_, 'a>,
    ) -> Fallible<Option<Val<'a>>> {
        let key = match key {
            Key::ZeroedField(name, ty) => {
                return zeroed::field(self, from, name, ty, may_be_absent);
            }
            Key::Field(name) => Val::String(name),
            Key::Index(node) => self.eval::<TRACE>(node, scope)?,
        };
        self.charge(key.weight())?;
        look_up(from, key, may_be_absent)
    }
}

fn no_such_key(key: Val<'_>) -> EvalError {
    EvalError::new(format_args!("no such key: {}", text::plain(key)))
}

fn look_up<'a>(from: Val<'a>, key: Val<'_>, may_be_absent: bool) -> Fallible<Option<Val<'a>>> {
    if !matches!(key, Val::String(_) | Val::Int(_) | Val::Uint(_) | Val::Double(_) | Val::Bool(_)) {
        return fail!("invalid qualifier type: {}", key.go_type());
    }
    let found = match from {
        Val::Map(map) => map.get(key),
        Val::Object(object) => object.fields.get(key),
        Val::List(list) => usize::try_from(list_index(key)?).ok().and_then(|index| list.get(index)),
        _ => None,
    };
    match from {
        _ if found.is_some() || may_be_absent => Ok(found),
        Val::List(_) => fail!("index out of bounds: {}", text::plain(key)),
        _ => Err(no_such_key(key)),
    }
}

fn list_index(key: Val<'_>) -> Fallible<i64> {
    let index = match key {
        Val::Int(index) => Some(index),
        Val::Uint(index) => index.try_into().ok(),
        Val::Double(index) => (index.fract() == 0.0).then_some(index as i64),
        _ => return fail!("unsupported index type '{}' in list", key.type_name()),
    };
    index.map_or_else(|| fail!("unsupported index value {} in list", text::plain(key)), Ok)
}
