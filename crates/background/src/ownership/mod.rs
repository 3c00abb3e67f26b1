//! Which policy and trigger a downstream (a generated object) belongs to, and the proof of that.

pub mod labels;
pub mod signature;
