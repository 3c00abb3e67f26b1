//! What a classic rule reads, as CEL: its variables, its lookups and the JMESPath over them.

pub mod functions;
pub mod image_fields;
pub mod lookups;
pub mod loops;
pub mod query;
pub mod request;
pub mod scope;
pub mod template;
pub mod term;
