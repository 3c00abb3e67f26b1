//! Semantic versions.

use std::cmp::Ordering;

use semver::{BuildMetadata, Version};

use crate::EvalError;
use crate::error::{Fallible, fail};
use crate::library::{Call, Function, function};
use crate::val::{Opaque, Val};

pub(crate) const FUNCTIONS: &[Function] = &[
    function("semver(string) kubernetes.Semver", |call| call.opaque(Opaque::Semver(parse(call)?))),
    function("semver(string, bool) kubernetes.Semver", |call| {
        call.opaque(Opaque::Semver(parse(call)?))
    }),
    function("isSemver(string) bool", |call| Ok(Val::Bool(parse(call).is_ok()))),
    function("isSemver(string, bool) bool", |call| Ok(Val::Bool(parse(call).is_ok()))),
    function("<kubernetes.Semver>.isGreaterThan(kubernetes.Semver) bool", |call| {
        Ok(Val::Bool(compare(call)?.is_gt()))
    }),
    function("<kubernetes.Semver>.isLessThan(kubernetes.Semver) bool", |call| {
        Ok(Val::Bool(compare(call)?.is_lt()))
    }),
    function("<kubernetes.Semver>.compareTo(kubernetes.Semver) int", |call| {
        Ok(Val::Int(compare(call)? as i64))
    }),
    function("<kubernetes.Semver>.major() int", |call| {
        Ok(Val::Int(version(call, 0)?.major.cast_signed()))
    }),
    function("<kubernetes.Semver>.minor() int", |call| {
        Ok(Val::Int(version(call, 0)?.minor.cast_signed()))
    }),
    function("<kubernetes.Semver>.patch() int", |call| {
        Ok(Val::Int(version(call, 0)?.patch.cast_signed()))
    }),
];

fn version<'a>(call: &Call<'_, 'a>, index: usize) -> Fallible<&'a Version> {
    if let Opaque::Semver(version) = call.own(index)? {
        Ok(version)
    } else {
        Err(EvalError::no_overload())
    }
}

fn compare(call: &Call<'_, '_>) -> Fallible<Ordering> {
    Ok(version(call, 0)?.cmp_precedence(version(call, 1)?))
}

fn parse(call: &Call<'_, '_>) -> Fallible<Version> {
    let normalizes = matches!(call.value(1), Val::Bool(true));
    let text = if normalizes { normalize(call.str(0)?)? } else { call.str(0)?.into() };
    match Version::parse(&text) {
        Ok(version) => Ok(Version { build: BuildMetadata::EMPTY, ..version }),
        Err(_) if text.is_empty() => fail!("Version string empty"),
        Err(_) if text.split('.').nth(2).is_none() => fail!("No Major.Minor.Patch elements found"),
        Err(cause) => Err(EvalError::new(cause)),
    }
}

/// Drops a leading `v` and leading zeros, and fills in a missing minor or patch number.
fn normalize(text: &str) -> Fallible<String> {
    let without_zeros = |part: &str| {
        let rest = part.trim_start_matches('0');
        let needs_zero = part.len() > rest.len() && !rest.starts_with(|c: char| c.is_ascii_digit());
        [if needs_zero { "0" } else { "" }, rest].concat()
    };
    let text = text.strip_prefix('v').unwrap_or(text);
    let mut parts: Vec<String> = text.splitn(3, '.').map(without_zeros).collect();
    if parts.len() < 3 && parts.last().is_some_and(|last| last.contains(['+', '-'])) {
        return fail!("short version cannot contain PreRelease/Build meta data");
    }
    parts.resize(3, "0".into());
    Ok(parts.join("."))
}
