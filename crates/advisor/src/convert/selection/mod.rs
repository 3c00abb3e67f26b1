//! Which requests a rule is about, as match constraints and match conditions.

pub mod audience;
pub mod filters;
pub mod kinds;
pub mod match_conditions;
pub mod roles;
