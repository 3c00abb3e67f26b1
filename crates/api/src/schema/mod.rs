//! What Kubernetes knows about the structure of a kind: its fields, and how its lists merge.

mod table;

use kanon_value::{Str, Value};

use self::table::FieldType;
use crate::builtin;

const OBJECT_META: &str = "meta.v1.ObjectMeta";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// Named fields.
    Object,
    /// Any keys, with values of one type.
    Map,
    List,
    String,
    Integer,
    Number,
    Boolean,
    /// A string or a number, such as a quantity or a port.
    Scalar,
    Any,
}

impl Type {
    fn called(name: &str) -> Self {
        match name {
            "object" => Self::Object,
            "array" => Self::List,
            "string" => Self::String,
            "integer" => Self::Integer,
            "number" => Self::Number,
            "boolean" => Self::Boolean,
            "scalar" => Self::Scalar,
            _ => Self::Any,
        }
    }
}

/// How server-side apply merges a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ListType {
    /// It is replaced whole.
    Atomic,
    /// Its scalars are united.
    Set,
    /// Items with equal keys are merged.
    Map(Vec<ListKey>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListKey {
    pub name: Str,
    /// The key of an item that lacks the field.
    pub default: Option<Value>,
}

/// The schema of a kind, or of a place within one. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Schema(Source);

#[derive(Clone, Debug)]
enum Source {
    Builtin(FieldType),
    OpenApi {
        schema: Value,
        /// A resource has `apiVersion`, `kind` and `metadata`, whatever its schema says.
        is_resource: bool,
    },
}

impl Schema {
    /// The schema of one of Kubernetes' own kinds. For a version that it no longer serves, such as a
    /// `batch/v1beta1` CronJob, this is the preferred version's.
    pub fn of(api_version: &str, kind: &str) -> Option<Self> {
        let entry = FieldType::of(&format!("{api_version}:{kind}")).or_else(|| {
            let (group, _) = api_version.split_once('/')?;
            let preferred = builtin::resources()
                .iter()
                .find(|other| other.kind == kind && other.group == group)?;
            FieldType::of(&format!("{}:{kind}", preferred.api_version()))
        });
        entry.map(Self::builtin)
    }

    /// The schema that a CustomResourceDefinition gives one of its versions.
    pub fn from_crd(crd: &Value, version: &str) -> Option<Self> {
        let version = crd
            .list_at(&["spec", "versions"])
            .iter()
            .find(|other| other.str_at(&["name"]) == version)?;
        version.get("schema")?.get("openAPIV3Schema").map(Self::from_open_api)
    }

    /// The schema of a custom resource, from its `openAPIV3Schema`.
    pub fn from_open_api(schema: &Value) -> Self {
        Self(Source::OpenApi { schema: schema.clone(), is_resource: true })
    }

    /// The schema of a type of Kubernetes' API, such as `core.v1.Container`.
    pub fn of_type(name: &str) -> Option<Self> {
        FieldType::of(name).map(Self::builtin)
    }

    /// As [`Self::of_type`] takes it, or `v1:Pod` for a kind. It is empty in a CRD's schema.
    pub fn type_name(&self) -> &'static str {
        match &self.0 {
            Source::Builtin(entry) => entry.type_name,
            Source::OpenApi { .. } => "",
        }
    }

    /// The `default` that a CRD gives each field of this object.
    pub fn declared_defaults(&self) -> Vec<(Str, Value)> {
        let Source::OpenApi { schema, .. } = &self.0 else { return Vec::new() };
        let fields = schema.at(&["properties"]).as_map().into_iter().flatten();
        fields.filter_map(|(name, it)| Some((name.clone(), it.get("default")?.clone()))).collect()
    }

    fn builtin(entry: FieldType) -> Self {
        Self(Source::Builtin(entry))
    }

    fn nested(schema: &Value) -> Self {
        Self(Source::OpenApi {
            schema: schema.clone(),
            is_resource: is_set(schema, "x-kubernetes-embedded-resource"),
        })
    }

    pub fn value_type(&self) -> Type {
        match &self.0 {
            Source::Builtin(entry) => entry.value_type,
            Source::OpenApi { schema, .. } if is_set(schema, "x-kubernetes-int-or-string") => {
                Type::Scalar
            }
            Source::OpenApi { schema, .. } => match Type::called(schema.str_at(&["type"])) {
                Type::Object if self.values().is_some() => Type::Map,
                other => other,
            },
        }
    }

    /// The schema of an object's field, or of a map's value.
    #[inline]
    pub fn field(&self, name: &str) -> Option<Self> {
        let declared = match &self.0 {
            Source::Builtin(entry) => {
                entry.named().and_then(|named| named.field(name)).map(Self::builtin)
            }
            Source::OpenApi { is_resource: true, .. } if name == "metadata" => {
                FieldType::of(OBJECT_META).map(Self::builtin)
            }
            Source::OpenApi { is_resource: true, .. } if matches!(name, "apiVersion" | "kind") => {
                Some(Self::builtin(FieldType::parse("string")))
            }
            Source::OpenApi { schema, .. } => {
                schema.at(&["properties"]).get(name).map(Self::nested)
            }
        };
        declared.or_else(|| self.values())
    }

    /// An object's fields, sorted by name.
    pub fn fields(&self) -> Vec<(Str, Self)> {
        let mut names: Vec<Str> = Vec::new();
        match &self.0 {
            Source::Builtin(entry) => {
                names.extend(
                    entry
                        .named()
                        .into_iter()
                        .flat_map(|named| named.fields())
                        .map(|(name, _)| Str::new_static(name)),
                );
            }
            Source::OpenApi { schema, is_resource } => {
                names.extend(
                    schema
                        .at(&["properties"])
                        .as_map()
                        .into_iter()
                        .flat_map(|fields| fields.keys().cloned()),
                );
                if *is_resource {
                    names.extend(["apiVersion", "kind", "metadata"].map(Str::new_static));
                    names.sort();
                    names.dedup();
                }
            }
        }
        names
            .into_iter()
            .filter_map(|name| self.field(&name).map(|schema| (name, schema)))
            .collect()
    }

    /// The schema of a list's items.
    pub fn items(&self) -> Option<Self> {
        match &self.0 {
            Source::Builtin(entry) => entry.contents("[]").map(Self::builtin),
            Source::OpenApi { schema, .. } => schema.get("items").map(Self::nested),
        }
    }

    /// The schema of a map's values.
    pub fn values(&self) -> Option<Self> {
        match &self.0 {
            Source::Builtin(entry) => entry.contents("{}").map(Self::builtin),
            Source::OpenApi { schema, .. } => schema
                .get("additionalProperties")
                .filter(|values| values.as_bool() != Some(false))
                .map(Self::nested),
        }
    }

    /// All that this string may be. It is empty if the schema does not say, or not of a string.
    pub fn enum_values(&self) -> Vec<&str> {
        match &self.0 {
            _ if self.value_type() != Type::String => Vec::new(),
            Source::Builtin(entry) => {
                entry.option("enum").into_iter().flat_map(|values| values.split(',')).collect()
            }
            Source::OpenApi { schema, .. } => {
                schema.list_at(&["enum"]).iter().filter_map(Value::as_str).collect()
            }
        }
    }

    /// Whether fields that the schema does not list are stored.
    pub fn keeps_unknown_fields(&self) -> bool {
        match &self.0 {
            Source::Builtin(entry) => entry.type_name == "any",
            Source::OpenApi { schema, .. } => {
                is_set(schema, "x-kubernetes-preserve-unknown-fields")
            }
        }
    }

    /// Whether a null here is stored.
    pub fn is_nullable(&self) -> bool {
        match &self.0 {
            Source::Builtin(entry) => entry.type_name == "any",
            Source::OpenApi { schema, .. } => is_set(schema, "nullable"),
        }
    }

    /// Whether a strategic merge patch merges this list, and does not replace it.
    pub fn patch_merges(&self) -> bool {
        match &self.0 {
            Source::Builtin(entry) => entry.has("merge"),
            Source::OpenApi { schema, .. } => schema
                .str_at(&["x-kubernetes-patch-strategy"])
                .split(',')
                .any(|strategy| strategy == "merge"),
        }
    }

    /// The field by which a strategic merge patch pairs this list's items.
    pub fn patch_merge_key(&self) -> Option<&str> {
        match &self.0 {
            Source::Builtin(entry) => entry.option("mergeKey"),
            Source::OpenApi { schema, .. } => schema.get("x-kubernetes-patch-merge-key")?.as_str(),
        }
    }

    /// A list that declares no type merges as it does in a strategic merge patch.
    pub fn list_type(&self) -> ListType {
        self.declared_list_type().unwrap_or_else(|| match self.patch_merge_key() {
            _ if !self.patch_merges() => ListType::Atomic,
            Some(name) => ListType::Map(vec![ListKey { name: name.into(), default: None }]),
            None => ListType::Set,
        })
    }

    fn declared_list_type(&self) -> Option<ListType> {
        match &self.0 {
            Source::Builtin(entry) if entry.has("atomic") => Some(ListType::Atomic),
            Source::Builtin(entry) if entry.has("set") => Some(ListType::Set),
            Source::Builtin(entry) => entry.list_keys().map(ListType::Map),
            Source::OpenApi { schema, .. } => match schema.str_at(&["x-kubernetes-list-type"]) {
                "atomic" => Some(ListType::Atomic),
                "set" => Some(ListType::Set),
                "map" => {
                    let names = schema
                        .list_at(&["x-kubernetes-list-map-keys"])
                        .iter()
                        .filter_map(Value::as_str);
                    let default = |name: &str| {
                        schema.at(&["items", "properties", name]).get("default").cloned()
                    };
                    Some(ListType::Map(
                        names
                            .map(|name| ListKey { name: name.into(), default: default(name) })
                            .collect(),
                    ))
                }
                _ => None,
            },
        }
    }

    /// Whether server-side apply replaces this object, map or list whole.
    pub fn is_atomic(&self) -> bool {
        match &self.0 {
            _ if self.value_type() == Type::List => self.list_type() == ListType::Atomic,
            Source::Builtin(entry) => {
                entry.has("atomic") || entry.named().is_some_and(|named| named.is_atomic())
            }
            Source::OpenApi { schema, .. } => schema.str_at(&["x-kubernetes-map-type"]) == "atomic",
        }
    }
}

fn is_set(schema: &Value, flag: &str) -> bool {
    schema.at(&[flag]).as_bool() == Some(true)
}
