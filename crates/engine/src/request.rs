//! What a policy is asked about.

use std::fmt;
use std::str::FromStr;

use kanon_value::{Map, Str, Value};

use crate::{GroupVersionKind, GroupVersionResource};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Operation {
    #[default]
    Create,
    Update,
    Delete,
    Connect,
}

impl Operation {
    pub const ALL: [Self; 4] = [Self::Create, Self::Update, Self::Delete, Self::Connect];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Connect => "CONNECT",
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("unknown operation {0:?}: expected CREATE, UPDATE, DELETE or CONNECT")]
pub struct UnknownOperation(String);

impl FromStr for Operation {
    type Err = UnknownOperation;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::ALL
            .into_iter()
            .find(|known| known.as_str() == text)
            .ok_or_else(|| UnknownOperation(text.into()))
    }
}

impl fmt::Display for Operation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

/// A set of operations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Operations(u8);

impl Operations {
    pub const ALL: Self = Self(0b1111);

    pub fn contains(self, operation: Operation) -> bool {
        self.0 & (1 << operation as u8) != 0
    }
}

impl FromIterator<Operation> for Operations {
    fn from_iter<I: IntoIterator<Item = Operation>>(operations: I) -> Self {
        Self(operations.into_iter().fold(0, |bits, operation| bits | 1 << operation as u8))
    }
}

/// Where a request comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    /// The API server, about a write.
    Admission,
    /// The scanner, about a stored object.
    Scan,
    /// A controller that generates, mutates existing objects or deletes.
    Background,
    /// Nobody: the object is a manifest, and as in Kyverno's command line, the request has little else.
    #[default]
    Manifest,
}

/// What `object` holds. A CEL policy's `evaluation.mode` chooses which of these it sees.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Payload {
    #[default]
    Kubernetes,
    Json,
    Http,
    Envoy,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct User {
    pub username: Str,
    pub uid: Str,
    pub groups: Vec<Str>,
    pub extra: Map,
    /// Each as `namespace:name`.
    pub roles: Vec<Str>,
    pub cluster_roles: Vec<Str>,
}

impl User {
    /// Reads an AdmissionRequest's `userInfo`.
    pub fn from_user_info(info: &Value) -> Self {
        Self {
            username: info.str_at(&["username"]).into(),
            uid: info.str_at(&["uid"]).into(),
            groups: info
                .list_at(&["groups"])
                .iter()
                .filter_map(Value::as_str)
                .map(Str::from)
                .collect(),
            extra: info.at(&["extra"]).as_map().cloned().unwrap_or_default(),
            ..Self::default()
        }
    }

    /// An AdmissionRequest's `userInfo`, without the fields that are empty.
    pub fn user_info(&self) -> Value {
        let fields = [
            ("extra", (!self.extra.is_empty()).then(|| self.extra.clone().into())),
            ("groups", (!self.groups.is_empty()).then(|| self.groups.iter().cloned().collect())),
            ("uid", (!self.uid.is_empty()).then(|| self.uid.clone().into())),
            ("username", (!self.username.is_empty()).then(|| Value::from(self.username.clone()))),
        ];
        Map::of_fields(fields).into()
    }
}

/// An AdmissionRequest's `requestKind`, `requestResource` and `requestSubResource`.
#[derive(Clone, Debug, Default)]
pub struct Requested {
    pub kind: GroupVersionKind,
    pub resource: GroupVersionResource,
    pub subresource: Str,
}

impl Requested {
    /// Reads them from an AdmissionRequest, if they say more than its other fields.
    pub fn of(request: &Value) -> Option<Box<Self>> {
        let text = |keys: &[&str]| Str::from(request.str_at(keys));
        let is_converted = [["requestKind", "kind"], ["requestResource", "resource"]]
            .into_iter()
            .any(|[original, sent]| {
                request
                    .get(original)
                    .is_some_and(|it| it.as_map().is_some() && it != request.at(&[sent]))
            });
        is_converted.then(|| {
            Box::new(Self {
                kind: GroupVersionKind {
                    group: text(&["requestKind", "group"]),
                    version: text(&["requestKind", "version"]),
                    kind: text(&["requestKind", "kind"]),
                },
                resource: GroupVersionResource {
                    group: text(&["requestResource", "group"]),
                    version: text(&["requestResource", "version"]),
                    resource: text(&["requestResource", "resource"]),
                },
                subresource: text(&["requestSubResource"]),
            })
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub origin: Origin,
    pub payload: Payload,
    pub uid: Str,
    pub operation: Operation,
    /// The kind that policies match on: for a subresource, its parent's.
    pub kind: GroupVersionKind,
    /// The AdmissionRequest's `kind`: for a subresource, its own, such as `Scale`.
    pub object_kind: GroupVersionKind,
    pub resource: GroupVersionResource,
    pub subresource: Str,
    /// What the client asked for, if the API server converted the request to another version.
    pub requested: Option<Box<Requested>>,
    pub name: Str,
    pub namespace: Str,
    /// Null on DELETE.
    pub object: Value,
    /// Null on CREATE and CONNECT.
    pub old_object: Value,
    pub user: User,
    pub dry_run: bool,
    pub options: Value,
    /// The Namespace that the object is in; null if there is none.
    pub namespace_object: Value,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the AdmissionReview's {field} must be {wanted}")]
pub struct InvalidRequest {
    pub field: &'static str,
    wanted: &'static str,
}

impl Request {
    /// Reads an AdmissionReview's `request`. For a subresource, `kind` is not yet its parent's.
    pub fn from_admission_request(request: &Value) -> Result<Self, InvalidRequest> {
        let require = |holds: bool, field, wanted| {
            holds.then_some(()).ok_or(InvalidRequest { field, wanted })
        };
        let text = |keys: &[&str]| {
            if let Value::String(text) = request.at(keys) { text.clone() } else { Str::default() }
        };
        require(request.as_map().is_some(), "request", "an object")?;
        let operation = request.str_at(&["operation"]).parse();
        let wanted = "CREATE, UPDATE, DELETE or CONNECT";
        let kind = GroupVersionKind {
            group: text(&["kind", "group"]),
            version: text(&["kind", "version"]),
            kind: text(&["kind", "kind"]),
        };
        let request = Self {
            origin: Origin::Admission,
            uid: text(&["uid"]),
            operation: operation
                .map_err(|_| InvalidRequest { field: "request.operation", wanted })?,
            object_kind: kind.clone(),
            kind,
            resource: GroupVersionResource {
                group: text(&["resource", "group"]),
                version: text(&["resource", "version"]),
                resource: text(&["resource", "resource"]),
            },
            subresource: text(&["subResource"]),
            requested: Requested::of(request),
            name: text(&["name"]),
            namespace: text(&["namespace"]),
            object: request.at(&["object"]).clone(),
            old_object: request.at(&["oldObject"]).clone(),
            user: User::from_user_info(request.at(&["userInfo"])),
            dry_run: request.at(&["dryRun"]).as_bool().unwrap_or_default(),
            options: request.at(&["options"]).clone(),
            ..Self::default()
        };
        let is_object = |value: &Value| matches!(value, Value::Null | Value::Map(_));
        require(!request.uid.is_empty(), "request.uid", "a string that is not empty")?;
        require(!request.kind.kind.is_empty(), "request.kind.kind", "a string that is not empty")?;
        require(
            !request.resource.resource.is_empty(),
            "request.resource.resource",
            "a string that is not empty",
        )?;
        require(is_object(&request.object), "request.object", "an object or null")?;
        require(is_object(&request.old_object), "request.oldObject", "an object or null")?;
        Ok(request)
    }

    /// Presents `object` as a CREATE by nobody. `plural` is its resource's name.
    pub fn create(origin: Origin, object: Value, plural: &str) -> Self {
        let kind = GroupVersionKind::of(&object);
        let GroupVersionKind { group, version, .. } = kind.clone();
        Self {
            origin,
            resource: GroupVersionResource { group, version, resource: plural.into() },
            object_kind: kind.clone(),
            kind,
            name: object.str_at(&["metadata", "name"]).into(),
            namespace: object.str_at(&["metadata", "namespace"]).into(),
            object,
            ..Self::default()
        }
    }

    /// Presents a created object under another operation: an UPDATE changes nothing, and a DELETE
    /// has the old object only.
    #[must_use]
    pub fn with_operation(mut self, operation: Operation) -> Self {
        match operation {
            Operation::Update => self.old_object = self.object.clone(),
            Operation::Delete => self.old_object = std::mem::take(&mut self.object),
            Operation::Create | Operation::Connect => {}
        }
        Self { operation, ..self }
    }

    /// The object, or on DELETE the old one.
    pub fn subject(&self) -> &Value {
        if self.object.is_null() { &self.old_object } else { &self.object }
    }

    /// The controller that the object belongs to. A Deployment's Pod belongs to the Deployment, whose
    /// name its ReplicaSet has before the hash of the template.
    pub fn owning_workload(&self) -> Option<(&str, &str)> {
        let metadata = self.subject().at(&["metadata"]);
        let mut owners = metadata.list_at(&["ownerReferences"]).iter();
        let owner = owners.find(|it| it.at(&["controller"]).as_bool() == Some(true))?;
        let (kind, name) = (owner.str_at(&["kind"]), owner.str_at(&["name"]));
        let hash = metadata.at(&["labels", "pod-template-hash"]).as_str();
        let deployment = hash.and_then(|hash| name.strip_suffix(hash)?.strip_suffix('-'));
        Some(
            deployment
                .filter(|_| kind == "ReplicaSet")
                .map_or((kind, name), |it| ("Deployment", it)),
        )
    }

    /// The name, or for an object whose name the API server chooses, what that starts with.
    pub fn stable_name(&self) -> &str {
        let prefix = self.object.str_at(&["metadata", "generateName"]);
        if self.operation == Operation::Create && !prefix.is_empty() { prefix } else { &self.name }
    }

    pub fn is_for_namespace(&self) -> bool {
        self.kind.is_namespace()
    }

    pub fn namespace_labels(&self) -> &Value {
        self.namespace_object.at(&["metadata", "labels"])
    }

    /// The AdmissionRequest, as policies read it, with `object` in place of the original.
    pub fn admission_request(&self, object: &Value) -> Map {
        let qualified = |group: &Str, version: &Str, key, name: &Str| -> Value {
            Map::of_fields([
                ("group", Some(group.clone().into())),
                (key, Some(name.clone().into())),
                ("version", Some(version.clone().into())),
            ])
            .into()
        };
        let of_kind = |it: &GroupVersionKind| qualified(&it.group, &it.version, "kind", &it.kind);
        let of_resource =
            |it: &GroupVersionResource| qualified(&it.group, &it.version, "resource", &it.resource);
        let (kind, resource) = (of_kind(&self.object_kind), of_resource(&self.resource));
        let requested = self.requested.as_deref();
        let if_set = |text: &Str| (!text.is_empty()).then(|| Value::from(text.clone()));
        let fields = [
            ("dryRun", Some(self.dry_run.into())),
            ("kind", Some(kind.clone())),
            ("name", if_set(&self.name)),
            ("namespace", if_set(&self.namespace)),
            ("object", Some(object.clone())),
            ("oldObject", Some(self.old_object.clone())),
            ("operation", Some(self.operation.as_str().into())),
            ("options", Some(self.options.clone())),
            ("requestKind", Some(requested.map_or(kind, |it| of_kind(&it.kind)))),
            (
                "requestResource",
                Some(requested.map_or(resource.clone(), |it| of_resource(&it.resource))),
            ),
            (
                "requestSubResource",
                if_set(requested.map_or(&self.subresource, |it| &it.subresource)),
            ),
            ("resource", Some(resource)),
            ("subResource", if_set(&self.subresource)),
            ("uid", Some(self.uid.clone().into())),
            ("userInfo", Some(self.user.user_info())),
        ];
        Map::of_fields(fields)
    }
}
