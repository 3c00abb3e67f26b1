//! Merging an apply configuration into an object, as server-side apply does: lists by their keys.

use kanon_api::admission::MatchResources;
use kanon_api::builtin;
use kanon_api::schema::{ListType, Schema, Type};
use kanon_value::{FieldPath, Map, Segment, Value};
use rustc_hash::FxHashMap;

use crate::evaluation::Run;
use crate::{ApiResource, Environment, GroupVersionKind, KindSelector, LookupError, ResourceName};

/// What a patch may do to a list or map that can only be replaced whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Atomics {
    Refuse,
    Replace,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum MergeError {
    #[error("failed to convert patch object to typed object: .{0}: field not declared in schema")]
    UnknownField(FieldPath),
    #[error(
        "failed to convert patch object to typed object: .{path}: expected {wanted}, got {found}"
    )]
    WrongType { path: FieldPath, wanted: &'static str, found: &'static str },
    #[error("failed to convert patch object to typed object: .{0}: duplicate entries for one key")]
    DuplicateKey(FieldPath),
    #[error(".{0}: associative list with keys has an element that omits all key fields")]
    MissingKey(FieldPath),
    #[error("invalid ApplyConfiguration: may not mutate atomic arrays, maps or structs: .{0}")]
    Atomic(FieldPath),
    #[error("the schema of {kind} is not known, so the list .{path} cannot be merged")]
    NoSchema { kind: String, path: FieldPath },
    #[error("failed to read the schema: {0}")]
    Lookup(#[from] LookupError),
}

/// Whether `constraints` may select a custom resource, whose schema has to be looked up.
pub(super) fn may_need_definitions(constraints: &MatchResources) -> bool {
    let is_built_in =
        |group: &str| builtin::resources().iter().any(|resource| resource.group == group);
    constraints
        .resource_rules
        .iter()
        .flat_map(|rule| &rule.api_groups)
        .any(|group| !is_built_in(group))
}

pub(super) fn apply(
    run: &Run<'_>,
    object: &Value,
    patch: &Value,
    atomics: Atomics,
) -> Result<Value, MergeError> {
    let (api_version, kind) = run.type_of(object);
    let schema = match Schema::of(api_version, kind) {
        None => custom_schema(run.environment, &GroupVersionKind::of(object))?,
        built_in => built_in,
    };
    let mut patch = patch.clone();
    patch.remove_at(&["apiVersion"]);
    patch.remove_at(&["kind"]);
    let unknown_kind = schema.is_none().then_some(kind);
    Merger { atomics, unknown_kind, path: FieldPath::root() }.merge(object, &patch, schema.as_ref())
}

/// The schema is not shown to the policy, so it is read for a namespaced one too.
fn custom_schema(
    environment: &dyn Environment,
    kind: &GroupVersionKind,
) -> Result<Option<Schema>, LookupError> {
    let read = || {
        let selector = KindSelector::in_api_version(&kind.api_version(), &kind.kind);
        let Some(resource) =
            environment.discover(ResourceName::Kind(&selector))?.into_iter().next()
        else {
            return Ok(None);
        };
        let definitions = ApiResource {
            kind: GroupVersionKind::new("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
            plural: "customresourcedefinitions".into(),
            ..ApiResource::default()
        };
        let definition =
            environment.get(&definitions, "", &format!("{}.{}", resource.plural, kind.group))?;
        Ok(Schema::from_crd(&definition, &kind.version))
    };
    match read() {
        Err(
            LookupError::NotFound(_)
            | LookupError::NotServed(_)
            | LookupError::Offline(_)
            | LookupError::Forbidden(_),
        ) => Ok(None),
        found => found,
    }
}

/// Walks the patch. Where the schema is `None`, maps merge and everything else is replaced.
struct Merger<'a> {
    atomics: Atomics,
    unknown_kind: Option<&'a str>,
    path: FieldPath,
}

impl Merger<'_> {
    fn merge(
        &mut self,
        live: &Value,
        patch: &Value,
        schema: Option<&Schema>,
    ) -> Result<Value, MergeError> {
        let schema = schema.filter(|schema| schema.value_type() != Type::Any);
        if let Some(schema) = schema {
            self.check_type(patch, schema.value_type())?;
            if matches!(patch, Value::List(_) | Value::Map(_)) && schema.is_atomic() {
                return match self.atomics {
                    Atomics::Refuse => Err(MergeError::Atomic(self.path.clone())),
                    Atomics::Replace => Ok(patch.clone()),
                };
            }
        }
        match (patch, schema) {
            (Value::Map(fields), _) => {
                let mut merged =
                    live.as_map().map(|map| map.entries().to_vec()).unwrap_or_default();
                for (key, value) in fields.iter() {
                    let field = self.at(key.clone(), |merger| {
                        let field = schema.and_then(|schema| schema.field(key));
                        if field.is_none()
                            && schema.is_some_and(|schema| !accepts_any_field(schema))
                        {
                            return Err(MergeError::UnknownField(merger.path.clone()));
                        }
                        merger.merge(live.at(&[key]), value, field.as_ref())
                    })?;
                    merged.push((key.clone(), field));
                }
                Ok(Map::from_entries(merged).into())
            }
            (Value::List(items), Some(schema)) => {
                self.merge_list(live.as_list().unwrap_or_default(), items, schema)
            }
            (Value::List(_), None) => match self.unknown_kind {
                Some(kind)
                    if live != patch && live.as_list().is_some_and(|items| !items.is_empty()) =>
                {
                    Err(MergeError::NoSchema { kind: kind.into(), path: self.path.clone() })
                }
                _ => Ok(patch.clone()),
            },
            (Value::Null, Some(schema)) if has_members(live) && !schema.is_atomic() => {
                Ok(live.clone())
            }
            _ => Ok(patch.clone()),
        }
    }

    fn at<T>(&mut self, segment: impl Into<Segment>, step: impl FnOnce(&mut Self) -> T) -> T {
        self.path.push(segment);
        let result = step(self);
        self.path.pop();
        result
    }

    fn check_type(&self, patch: &Value, wanted: Type) -> Result<(), MergeError> {
        let (fits, wanted) = match wanted {
            Type::Object | Type::Map => (patch.as_map().is_some(), "a map"),
            Type::List => (patch.as_list().is_some(), "a list"),
            Type::String => (patch.as_str().is_some(), "a string"),
            Type::Integer | Type::Number => (patch.as_f64().is_some(), "a number"),
            Type::Boolean => (patch.as_bool().is_some(), "a boolean"),
            Type::Scalar => (!matches!(patch, Value::List(_) | Value::Map(_)), "a scalar"),
            Type::Any => (true, "anything"),
        };
        if fits || patch.is_null() {
            return Ok(());
        }
        Err(MergeError::WrongType { path: self.path.clone(), wanted, found: patch.type_name() })
    }

    /// The patch's items keep their order among themselves, and so do the others. A new item goes in
    /// front of the next patched one that was there already, or else at the end.
    fn merge_list(
        &mut self,
        live: &[Value],
        patch: &[Value],
        schema: &Schema,
    ) -> Result<Value, MergeError> {
        let (list_type, item_schema) = (schema.list_type(), schema.items());
        let (live_keys, patch_keys) = (self.keys(live, &list_type)?, self.keys(patch, &list_type)?);
        let mut stored: FxHashMap<&Value, Vec<&Value>> =
            patch_keys.iter().map(|key| (key, Vec::new())).collect();
        if stored.len() < patch.len() {
            return Err(MergeError::DuplicateKey(self.path.clone()));
        }
        for (key, item) in live_keys.iter().zip(live) {
            stored.entry(key).and_modify(|items| items.push(item));
        }
        let is_stored = |key: &&Value| stored.get(key).is_some_and(|items| !items.is_empty());
        let mut anchors = patch_keys.iter().filter(is_stored).peekable();
        let mut remaining = live_keys.iter().zip(live).peekable();
        let mut merged = Vec::with_capacity(live.len() + patch.len());
        for (index, (key, item)) in patch_keys.iter().zip(patch).enumerate() {
            while let Some((passed, kept)) =
                remaining.next_if(|(other, _)| anchors.peek() != Some(other))
            {
                merged.extend((!stored.contains_key(passed)).then(|| kept.clone()));
            }
            anchors.next_if_eq(&key);
            // Items that share a key cannot be told apart, so the patch's replaces them all.
            let base = match stored.get(key).map(Vec::as_slice) {
                Some([only]) => *only,
                _ => &Value::Null,
            };
            merged.push(self.at(index, |merger| merger.merge(base, item, item_schema.as_ref()))?);
        }
        merged.extend(
            remaining.filter(|(key, _)| !stored.contains_key(key)).map(|(_, item)| item.clone()),
        );
        Ok(merged.into())
    }

    fn keys(&self, items: &[Value], list_type: &ListType) -> Result<Vec<Value>, MergeError> {
        let ListType::Map(fields) = list_type else { return Ok(items.to_vec()) };
        let key = |item: &Value| {
            let parts = fields.iter().map(|field| item.get(&field.name).or(field.default.as_ref()));
            if parts.clone().all(|part| part.is_none()) {
                return Err(MergeError::MissingKey(self.path.clone()));
            }
            Ok(parts.map(|part| part.cloned().unwrap_or_default()).collect())
        };
        items.iter().map(key).collect()
    }
}

fn accepts_any_field(schema: &Schema) -> bool {
    schema.keeps_unknown_fields() || schema.fields().is_empty()
}

fn has_members(value: &Value) -> bool {
    value.as_map().is_some_and(|map| !map.is_empty())
        || value.as_list().is_some_and(|items| !items.is_empty())
}
