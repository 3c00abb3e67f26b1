//! The signatures of what the evaluator has built in.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::library::{Signature, signature};

const DECLARATIONS: &[&str] = &[
    "!_(bool) bool",
    "-_(T) T for double|int",
    "_?_:_(bool, A, A) A",
    "_==_|_!=_(A, A) bool",
    "_+_(T, T) T for bytes|double|duration|int|list(A)|string|uint",
    "_+_(duration, timestamp) timestamp",
    "_+_|_-_(timestamp, duration) timestamp",
    "_-_(T, T) T for double|duration|int|uint",
    "_-_(timestamp, timestamp) duration",
    "_*_|_/_(T, T) T for double|int|uint",
    "_%_(T, T) T for int|uint",
    "_<_(T, T) bool for bool|int|uint|double|string|bytes|timestamp|duration",
    "_<_(int, T) bool for double|uint",
    "_<_(uint, T) bool for double|int",
    "_<_(double, T) bool for int|uint",
    "@in(A, T) bool for list(A)|map(A, B)",
    "_[_](list(A), int) A",
    "_[_](map(A, B), A) B",
    "_[?_](list(A), int) optional(A)",
    "_[?_](map(A, B), A) optional(B)",
    "_[_]|_[?_](optional(list(A)), int) optional(A)",
    "_[_]|_[?_](optional(map(A, B)), A) optional(B)",
    "<optional(A)>.or(optional(A)) optional(A)",
    "<optional(A)>.orValue(A) A",
    // What macros call, with the type of the macro or of its variable as the result.
    "<optional(A)>.hasValue() A",
    "cel.@mapInsert(map(A, B), map(A, B)) map(A, B)",
    "<list(A)>.@sortByAssociatedKeys(list(T)) list(A) for int|uint|double|bool|duration|timestamp|string|bytes",
];

pub(crate) fn operator(name: &str) -> &'static [Signature] {
    static BY_NAME: LazyLock<HashMap<&str, Vec<Signature>>> = LazyLock::new(|| {
        let mut operators = HashMap::<_, Vec<_>>::with_capacity(24);
        for declaration in DECLARATIONS {
            for name in signature::names(declaration) {
                operators
                    .entry(name)
                    .or_default()
                    .extend(signature::parse(declaration).into_iter().flatten());
            }
        }
        operators
    });
    let name = if matches!(name, "_<=_" | "_>_" | "_>=_") { "_<_" } else { name };
    BY_NAME.get(name).map_or(&[], Vec::as_slice)
}

#[cfg(test)]
#[test]
fn every_declaration_parses() {
    for declaration in DECLARATIONS {
        assert!(signature::parse(declaration).is_some(), "{declaration}");
    }
}
