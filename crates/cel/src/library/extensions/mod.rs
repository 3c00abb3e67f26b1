//! cel-go's extensions, at the versions that Kyverno chooses.

pub(super) mod encoders;
pub(super) mod format;
pub(super) mod lists;
pub(super) mod math;
pub(super) mod strings;
