//! `generator.Apply`.

use super::failed_to;
use crate::Effect;
use crate::error::fail;
use crate::library::{Call, Function, function};
use crate::limits::LOOKUP_COST;
use crate::val::{Outcome, Val};

pub(crate) const FUNCTIONS: &[Function] =
    &[function("<generator.Context>.Apply|apply(string, list(map(string, any))) bool", |call| {
        apply(call, call.str(1)?, 2)
    })
    .with_effect(Effect::Generator)];

pub(crate) const NAMESPACED_FUNCTIONS: &[Function] =
    &[function("<generator.Context>.Apply|apply(list(map(string, any))) bool", |call| {
        apply(call, "", 1)
    })
    .with_effect(Effect::Generator)];

fn apply<'a>(call: &Call<'_, 'a>, namespace: &str, index: usize) -> Outcome<'a> {
    call.charge(LOOKUP_COST)?;
    if let Some(other) = call.items(index)?.iter().find(|item| !matches!(item, Val::Map(_))) {
        return fail!(
            "invalid arg {index}: type conversion error from {} to map",
            other.type_name()
        );
    }
    let objects = call.json(call.value(index))?.as_list().unwrap_or_default().to_vec();
    call.host
        .generate(namespace, objects)
        .map_err(|cause| failed_to("generate resources", &cause))?;
    Ok(Val::Bool(true))
}
