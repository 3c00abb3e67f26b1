//! Advice about policies, drawn from what the engine does with them. Like the engine, it has no I/O and no clock.

pub mod lint;
