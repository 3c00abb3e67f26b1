use std::collections::BTreeMap;

use jiff::Timestamp;
use kanon_value::{Str, Value};

use super::OwnerReference;

records! {
    /// What every object starts with.
    pub struct Header {
        /// The group and version of this object's schema.
        pub api_version: Str,
        /// The kind of this object.
        pub kind: Str,
        pub metadata: ObjectMeta,
    }

    /// An object's identity and bookkeeping.
    pub struct ObjectMeta {
        pub name: Str,
        pub generate_name: Str,
        pub namespace: Str,
        pub labels: BTreeMap<Str, Str>,
        pub annotations: BTreeMap<Str, Str>,
        pub uid: Str,
        pub resource_version: Str,
        pub generation: i64,
        pub creation_timestamp: Option<Timestamp>,
        pub deletion_timestamp: Option<Timestamp>,
        pub deletion_grace_period_seconds: Option<i64>,
        pub owner_references: Vec<OwnerReference>,
        pub finalizers: Vec<Str>,
        pub managed_fields: Vec<Value>,
        pub self_link: Str,
    }
}
