//! The language's own operators and functions.

pub(super) mod basics;
pub(super) mod conversions;
pub(super) mod operators;
pub(super) mod optionals;
pub(super) mod time;
