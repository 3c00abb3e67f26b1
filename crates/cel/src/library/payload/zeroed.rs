//! Reads JSON as Go would after decoding it into a struct or a protobuf message.

use crate::error::{Fallible, fail};
use crate::library::extensions::encoders::decode_base64;
use crate::val::{Instant, List, Map, Val};
use crate::{Evaluation, Type};

/// Go matches JSON keys in any case, and protobuf takes `requestId` for `request_id`.
fn is_same_name(left: &str, right: &str) -> bool {
    let letters =
        |name| str::bytes(name).filter(|byte| *byte != b'_').map(|byte| byte.to_ascii_lowercase());
    letters(left).eq(letters(right))
}

/// The value of a field, as it was written, unless it is absent or null.
pub(super) fn find<'a>(from: Val<'a>, name: &str) -> Option<Val<'a>> {
    let fields = match from {
        Val::Map(map) => map,
        Val::Object(object) => object.fields,
        _ => return None,
    };
    let loosely = || {
        fields.iter().find(|entry| matches!(entry.0, Val::String(key) if is_same_name(key, name)))
    };
    fields.field(name).or_else(|| Some(loosely()?.1)).filter(|value| !matches!(value, Val::Null))
}

/// The field `name`, of type `ty`. An unset field is `None` if it `may_be_absent`, and else zero.
pub(crate) fn field<'a>(
    evaluation: &Evaluation<'a>,
    from: Val<'a>,
    name: &str,
    ty: &Type,
    may_be_absent: bool,
) -> Fallible<Option<Val<'a>>> {
    if !may_be_absent && !matches!(from, Val::Map(_) | Val::Object(_)) {
        return fail!("no such key: {name}");
    }
    evaluation.charge(from.weight())?;
    let value = match (find(from, name), ty) {
        (None, _) => return Ok((!may_be_absent).then(|| zero(ty))),
        (Some(Val::String(text)), Type::Bytes) => evaluation.bytes(&decode_base64(text)?)?,
        (Some(Val::String(text)), Type::Timestamp) => Val::Timestamp(Instant::parse(text)?),
        (Some(Val::String(text)), Type::Int) => text.parse().map_or(Val::String(text), Val::Int),
        (Some(Val::Int(number @ 0..)), Type::Uint) => Val::Uint(number.cast_unsigned()),
        (Some(value), _) => value,
    };
    let is_unset = value.is_zero() && !matches!(ty, Type::Object(_) | Type::Dyn);
    Ok(Some(value).filter(|_| !(may_be_absent && is_unset)))
}

fn zero(ty: &Type) -> Val<'static> {
    match ty {
        Type::Bool => Val::Bool(false),
        Type::Int => Val::Int(0),
        Type::Uint => Val::Uint(0),
        Type::String => Val::String(""),
        Type::Bytes => Val::Bytes(&[]),
        Type::Timestamp => Instant::from_seconds(0).map_or(Val::Null, Val::Timestamp),
        Type::List(_) => Val::List(List::Built(&[])),
        Type::Map(_) | Type::Object(_) => Val::Map(Map::Built(&[])),
        _ => Val::Null,
    }
}
