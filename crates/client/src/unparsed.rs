use std::num::NonZeroU64;

use bytes::Bytes;
use kanon_engine::ObjectName;
use kanon_value::{Str, Value, json, value};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::ApiError;

#[derive(Deserialize)]
struct WithMetadata<M> {
    metadata: M,
}

/// Which object, in which version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Identity {
    pub namespace: Str,
    pub name: Str,
    pub uid: Str,
    pub resource_version: Str,
}

impl Identity {
    /// `None` if the server's versions are not numbers, and so have no order.
    pub fn version(&self) -> Option<NonZeroU64> {
        self.resource_version.parse().ok()
    }
}

/// An object of a list or a watch, still as JSON. Parsed, it may take forty times the memory, so
/// its reader can first wait for room, or skip it.
#[derive(Clone, Debug)]
pub struct Unparsed {
    pub identity: Identity,
    json: Bytes,
    /// The `apiVersion` and `kind`, which the items of a list may lack.
    listed_as: [Str; 2],
    managed_fields: bool,
}

/// serde_json skips what it is not asked for at any depth, and without memory.
pub(crate) fn metadata<M: DeserializeOwned>(json: &[u8]) -> Result<M, ApiError> {
    serde_json::from_slice(json)
        .map(|object: WithMetadata<M>| object.metadata)
        .map_err(|error| ApiError::Unreadable(error.to_string()))
}

impl Unparsed {
    pub(crate) fn new(json: &[u8], listed_as: [Str; 2], managed_fields: bool) -> Self {
        let identity = metadata(json).unwrap_or_default();
        Self { identity, json: Bytes::copy_from_slice(json), listed_as, managed_fields }
    }

    pub fn name(&self) -> ObjectName {
        ObjectName { namespace: self.identity.namespace.clone(), name: self.identity.name.clone() }
    }

    /// The bytes that it takes now.
    pub fn size(&self) -> usize {
        self.json.len()
    }

    /// About the bytes that it takes once it is parsed.
    pub fn weight(&self) -> usize {
        json::weight(&self.json)
    }

    #[must_use]
    pub fn with_managed_fields(self, managed_fields: bool) -> Self {
        Self { managed_fields, ..self }
    }

    /// Fails, naming the object, if it is nested more deeply than a [`Value`] may be.
    pub fn parse(&self) -> Result<Value, ApiError> {
        self.parse_without(&[])
    }

    /// Like [`Self::parse`], leaving out the fields at `paths`.
    pub fn parse_without(&self, paths: &[&[&str]]) -> Result<Value, ApiError> {
        let managed = (!self.managed_fields).then_some(&["metadata", "managedFields"][..]);
        let skipped: Vec<_> = paths.iter().copied().chain(managed).collect();
        let mut object = json::parse_skipping(&self.json, &skipped)
            .map_err(|error| ApiError::Unreadable(format!("object {}: {error}", self.name())))?;
        if object.get("kind").is_none() {
            let [api_version, kind] = self.listed_as.clone();
            object.set_at(&["apiVersion"], api_version);
            object.set_at(&["kind"], kind);
        }
        Ok(object)
    }

    /// The identity, times, labels and annotations alone, which even an unreadable object has.
    pub fn outline(&self) -> Value {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Tags {
            creation_timestamp: Value,
            deletion_timestamp: Value,
            labels: Value,
            annotations: Value,
        }
        let Tags { creation_timestamp, deletion_timestamp, labels, annotations } =
            metadata(&self.json).unwrap_or_default();
        let Identity { namespace, name, uid, resource_version } = &self.identity;
        value!({"metadata": {
            "namespace": namespace, "name": name, "uid": uid, "resourceVersion": resource_version,
            "creationTimestamp": creation_timestamp, "deletionTimestamp": deletion_timestamp,
            "labels": labels, "annotations": annotations,
        }})
    }
}
