//! Advice about policies, drawn from what the engine does with them. Like the engine, it has no I/O and no clock.

pub mod address;
pub mod compliance;
pub mod convert;
pub mod coverage;
pub mod exception;
pub mod explain;
pub mod impact;
pub mod lint;
pub mod workload;

fn serialize_display<S: serde::Serializer>(
    value: &impl std::fmt::Display,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}
