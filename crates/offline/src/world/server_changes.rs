//! What the API server does to a manifest that the command line does not: defaults and pruning.
//! They are those of Kubernetes 1.34 with its default plugins.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use kanon_api::schema::{Schema, Type};
use kanon_value::{FieldPath, ImageReference, Segment, Str, Value, json, value};
use rustc_hash::FxHashMap;

/// A type of Kubernetes' API, and what it gets for the fields that are not set.
const DEFAULTS: &[(&str, &str)] = &[
    (
        "apps.v1.DaemonSetSpec",
        r#"{"revisionHistoryLimit": 10, "updateStrategy": {"type": "RollingUpdate"}}"#,
    ),
    (
        "apps.v1.DeploymentSpec",
        r#"{"replicas": 1, "revisionHistoryLimit": 10, "progressDeadlineSeconds": 600, "strategy": {"type": "RollingUpdate"}}"#,
    ),
    ("apps.v1.ReplicaSetSpec", r#"{"replicas": 1}"#),
    (
        "apps.v1.StatefulSetSpec",
        r#"{"replicas": 1, "revisionHistoryLimit": 10, "podManagementPolicy": "OrderedReady", "updateStrategy": {"type": "RollingUpdate"}}"#,
    ),
    ("autoscaling.v1.HorizontalPodAutoscalerSpec", r#"{"minReplicas": 1}"#),
    ("autoscaling.v2.HorizontalPodAutoscalerSpec", r#"{"minReplicas": 1}"#),
    (
        "batch.v1.CronJobSpec",
        r#"{"concurrencyPolicy": "Allow", "suspend": false, "successfulJobsHistoryLimit": 3, "failedJobsHistoryLimit": 1}"#,
    ),
    (
        "core.v1.Container",
        r#"{"resources": {}, "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File"}"#,
    ),
    ("core.v1.ContainerPort", r#"{"protocol": "TCP"}"#),
    ("core.v1.HTTPGetAction", r#"{"path": "/", "scheme": "HTTP"}"#),
    ("core.v1.HostPathVolumeSource", r#"{"type": ""}"#),
    ("core.v1.PersistentVolumeClaimSpec", r#"{"volumeMode": "Filesystem"}"#),
    (
        "core.v1.PodSpec",
        r#"{"dnsPolicy": "ClusterFirst", "restartPolicy": "Always", "schedulerName": "default-scheduler", "securityContext": {}, "terminationGracePeriodSeconds": 30}"#,
    ),
    (
        "core.v1.Probe",
        r#"{"failureThreshold": 3, "periodSeconds": 10, "successThreshold": 1, "timeoutSeconds": 1}"#,
    ),
    ("core.v1.ReplicationControllerSpec", r#"{"replicas": 1}"#),
    ("core.v1.ServicePort", r#"{"protocol": "TCP"}"#),
    ("core.v1.ServiceSpec", r#"{"type": "ClusterIP", "sessionAffinity": "None"}"#),
    ("rbac.authorization.k8s.io/v1:ClusterRole", r#"{"rules": null}"#),
    ("rbac.authorization.k8s.io/v1:Role", r#"{"rules": null}"#),
    ("v1:Secret", r#"{"type": "Opaque"}"#),
];

/// Go leaves these out when they are false or zero. Other such fields are pointers, and stay.
const OMITTED_IF_ZERO: &[&str] = &[
    "hostIPC",
    "hostNetwork",
    "hostPID",
    "hostPort",
    "initialDelaySeconds",
    "minReadySeconds",
    "nodePort",
    "paused",
    "readOnly",
    "stdin",
    "stdinOnce",
    "tty",
];

/// Here an empty string means something else than no string.
const KEPT_IF_EMPTY: &[&str] = &["apiGroup", "storageClassName", "type"];

const TOKEN_VOLUME: &str = "kube-api-access";
const TOKEN_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
static TOKEN_MOUNTS: LazyLock<Value> =
    LazyLock::new(|| value!([{"name": TOKEN_VOLUME, "mountPath": TOKEN_FOLDER, "readOnly": true}]));
static TOKEN_VOLUMES: LazyLock<Value> = LazyLock::new(|| {
    let sources = value!([{"serviceAccountToken": {"path": "token"}}]);
    value!([{"name": TOKEN_VOLUME, "projected": {"sources": sources}}])
});

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChangeCause {
    UnknownField,
    EmptyValue,
    StringData,
    ServiceAccountToken,
    /// Of the fields with this name.
    Default(Str),
}

#[derive(Debug)]
pub struct ServerChange {
    pub cause: ChangeCause,
    pub path: FieldPath,
    /// `None` removes the field.
    value: Option<Value>,
}

impl ServerChange {
    pub fn apply_all<'a>(changes: impl IntoIterator<Item = &'a Self>, object: &mut Value) {
        let mut changes = changes.into_iter().peekable();
        while let Some(parents) = changes.peek().map(|it| it.parents()) {
            let mut parent =
                parents.iter().try_fold(&mut *object, |value, segment| match segment {
                    Segment::Key(key) => value.get_mut(key),
                    Segment::Index(index) => value.as_list_mut()?.get_mut(*index),
                });
            // The defaults of one map follow each other, and share the way down.
            while let Some(change) = changes.next_if(|it| it.parents() == parents) {
                parent.iter_mut().for_each(|parent| change.apply_in(parent));
            }
        }
    }

    fn parents(&self) -> &[Segment] {
        self.path.segments().split_last().map_or(&[], |it| it.1)
    }

    fn apply_in(&self, parent: &mut Value) {
        let Some(Segment::Key(key)) = self.path.segments().last() else { return };
        match (&self.value, parent.get_mut(key).and_then(Value::as_list_mut)) {
            (Some(added), Some(items)) => items.extend(added.list_at(&[]).iter().cloned()),
            (Some(value), None) => parent.set_at(&[key], value.clone()),
            (None, _) => drop(parent.remove_at(&[key])),
        }
    }

    /// Ends the sentence "The API server ...".
    pub fn describe(&self) -> String {
        let path = &self.path;
        match (&self.cause, &self.value) {
            (ChangeCause::UnknownField, _) => format!("drops {path}, which the kind does not have"),
            (ChangeCause::EmptyValue, _) => format!("drops {path}, which is empty, false or zero"),
            (ChangeCause::StringData, _) => "moves stringData into data".into(),
            (ChangeCause::ServiceAccountToken, _) => {
                format!("adds the service account's token to {path}")
            }
            (ChangeCause::Default(_), value) => {
                format!("sets {path} to {}", value.clone().unwrap_or_default())
            }
        }
    }
}

#[derive(Debug, Default)]
pub struct ServerChanges {
    pub changes: Vec<ServerChange>,
    /// The fields that the server cannot decode, each with the type that it needs.
    pub mistyped: Vec<(FieldPath, &'static str)>,
}

impl ServerChanges {
    pub fn of(object: &Value, schema: &Schema) -> Self {
        let mut found = Self::default();
        found.visit(object, schema, &mut FieldPath::root());
        match schema.type_name() {
            "v1:Pod" => found.complete_pod(object.at(&["spec"])),
            "v1:Secret" => found.encode_secret(object),
            _ => {}
        }
        found
    }

    /// For a Pod whose template has had its own.
    pub fn of_made_pod(pod: &Value) -> Self {
        let mut found = Self::default();
        found.complete_pod(pod.at(&["spec"]));
        found
    }

    fn add(&mut self, cause: ChangeCause, path: FieldPath, value: Option<Value>) {
        self.changes.push(ServerChange { cause, path, value });
    }

    fn set(&mut self, parent: &FieldPath, key: impl Into<Str>, value: impl Into<Value>) {
        let key = key.into();
        self.add(ChangeCause::Default(key.clone()), parent.join(key), Some(value.into()));
    }

    fn visit(&mut self, value: &Value, schema: &Schema, path: &mut FieldPath) {
        if let Some(needed) = needed_type(value, schema) {
            return self.mistyped.push((path.clone(), needed));
        }
        if let Some(items) = value.as_list()
            && let Some(schema) = schema.items()
        {
            for (index, item) in items.iter().enumerate() {
                path.push(index);
                self.visit(item, &schema, path);
                path.pop();
            }
        }
        let Some(fields) = value.as_map() else { return };
        let is_struct = schema.value_type() == Type::Object;
        for (key, field) in fields {
            path.push(key.clone());
            match schema.field(key) {
                None if is_struct && !schema.keeps_unknown_fields() => {
                    self.add(ChangeCause::UnknownField, path.clone(), None)
                }
                None => {}
                Some(own) if is_struct && is_omitted(key, field, &own) => {
                    self.add(ChangeCause::EmptyValue, path.clone(), None)
                }
                Some(own) => self.visit(field, &own, path),
            }
            path.pop();
        }
        for_each_default(value, schema, |key, default| {
            if value.get(key).is_none() {
                self.set(path, key.clone(), default.clone());
            }
        });
    }

    /// What a Pod gets, and its template does not.
    fn complete_pod(&mut self, spec: &Value) {
        let at_spec = FieldPath::of(&["spec"]);
        if spec.str_at(&["serviceAccountName"]).is_empty() {
            let account = spec.at(&["serviceAccount"]).as_str().unwrap_or("default");
            self.set(&at_spec, "serviceAccountName", account);
        }
        if spec.get("enableServiceLinks").is_none() {
            self.set(&at_spec, "enableServiceLinks", true);
        }
        let is_on_host = spec.at(&["hostNetwork"]).as_bool() == Some(true);
        let wants_token = spec.at(&["automountServiceAccountToken"]).as_bool() != Some(false);
        let mut mounts_token = false;
        for list in ["containers", "initContainers"] {
            for (index, container) in spec.list_at(&[list]).iter().enumerate() {
                let path = at_spec.join(list).join(index);
                let [limits, given] =
                    ["limits", "requests"].map(|it| container.at(&["resources", it]));
                let mut requests = given.clone();
                for (name, limit) in limits.as_map().into_iter().flatten() {
                    if given.get(name).is_none() {
                        requests.set_at(&[name], limit.clone());
                    }
                }
                if requests != *given {
                    self.set(&path.join("resources"), "requests", requests);
                }
                for (index, port) in container.list_at(&["ports"]).iter().enumerate() {
                    if is_on_host && port.at(&["hostPort"]).as_i64().unwrap_or(0) == 0 {
                        let number = port.at(&["containerPort"]).clone();
                        self.set(&path.join("ports").join(index), "hostPort", number);
                    }
                }
                let mut mounts = container.list_at(&["volumeMounts"]).iter();
                if wants_token && mounts.all(|it| it.str_at(&["mountPath"]) != TOKEN_FOLDER) {
                    self.add(
                        ChangeCause::ServiceAccountToken,
                        path.join("volumeMounts"),
                        Some(TOKEN_MOUNTS.clone()),
                    );
                    mounts_token = true;
                }
            }
        }
        if mounts_token {
            self.add(
                ChangeCause::ServiceAccountToken,
                at_spec.join("volumes"),
                Some(TOKEN_VOLUMES.clone()),
            );
        }
    }

    fn encode_secret(&mut self, secret: &Value) {
        let Some(texts) = secret.at(&["stringData"]).as_map() else { return };
        let mut data = secret.at(&["data"]).clone();
        for (key, text) in texts {
            data.set_at(&[key], BASE64_STANDARD.encode(text.str_at(&[])));
        }
        self.add(ChangeCause::StringData, FieldPath::of(&["data"]), Some(data));
        self.add(ChangeCause::StringData, FieldPath::of(&["stringData"]), None);
    }
}

fn needed_type(value: &Value, schema: &Schema) -> Option<&'static str> {
    let (fits, name) = match schema.value_type() {
        Type::Object | Type::Map => (value.as_map().is_some(), "a map"),
        Type::List => (value.as_list().is_some(), "a list"),
        Type::String => (value.as_str().is_some(), "a string"),
        Type::Integer | Type::Number => (value.as_f64().is_some(), "a number"),
        Type::Boolean => (value.as_bool().is_some(), "true or false"),
        Type::Scalar => {
            (value.as_str().is_some() || value.as_f64().is_some(), "a string or a number")
        }
        Type::Any => (true, ""),
    };
    (!fits && !value.is_null()).then_some(name)
}

/// A custom resource is stored as it is written.
fn is_omitted(key: &str, value: &Value, schema: &Schema) -> bool {
    let is_empty = match (schema.value_type(), value) {
        (Type::List, Value::List(items)) => items.is_empty() && key != "rules",
        (Type::Map, Value::Map(map)) => map.is_empty(),
        (Type::String, Value::String(text)) => text.is_empty() && !KEPT_IF_EMPTY.contains(&key),
        (_, Value::Bool(false) | Value::Int(0)) => OMITTED_IF_ZERO.contains(&key),
        _ => false,
    };
    is_empty && !schema.type_name().is_empty()
}

fn for_each_default(value: &Value, schema: &Schema, mut visit: impl FnMut(&Str, &Value)) {
    static LISTED: LazyLock<FxHashMap<&str, Value>> = LazyLock::new(|| {
        let parse = |text: &str| json::parse(text.as_bytes()).unwrap_or_default();
        DEFAULTS.iter().map(|(name, text)| (*name, parse(text))).collect()
    });
    let listed = LISTED.get(schema.type_name()).and_then(Value::as_map);
    for (key, default) in schema.declared_defaults().iter().chain(listed.into_iter().flatten()) {
        visit(key, default);
    }
    let computed = match schema.type_name() {
        "core.v1.Container" => {
            Some(("imagePullPolicy", pull_policy(value.str_at(&["image"])).into()))
        }
        "core.v1.ServicePort" => Some(("targetPort", value.at(&["port"]).clone())),
        "core.v1.Volume" if value.as_map().is_some_and(|it| it.len() == 1) => {
            Some(("emptyDir", Value::empty_map()))
        }
        _ => None,
    };
    computed.inspect(|(key, default)| visit(&Str::new_static(key), default));
}

fn pull_policy(image: &str) -> &'static str {
    match ImageReference::parse(image, "docker.io") {
        Ok(image) if image.tag == "latest" => "Always",
        _ => "IfNotPresent",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed(mut object: Value, schema: &Schema) -> Value {
        ServerChange::apply_all(&ServerChanges::of(&object, schema).changes, &mut object);
        object
    }

    #[test]
    fn every_default_is_for_a_field_of_its_type() {
        for (name, text) in DEFAULTS {
            let schema = Schema::of_type(name).unwrap();
            let defaults = json::parse(text.as_bytes()).unwrap();
            let mut fields = defaults.as_map().unwrap().iter();
            assert!(fields.all(|(key, it)| needed_type(it, &schema.field(key).unwrap()).is_none()));
        }
    }

    #[test]
    fn a_custom_resource_gets_its_schemas_defaults_and_keeps_its_empty_values() {
        let fields = value!({"size": {"type": "integer", "default": 3}, "tags": {"type": "array"}});
        let spec = value!({"type": "object", "properties": fields});
        let schema =
            Schema::from_open_api(&value!({"type": "object", "properties": {"spec": spec}}));
        let fleet = changed(value!({"spec": {"tags": [], "typo": 1}}), &schema);
        assert_eq!(fleet, value!({"spec": {"size": 3, "tags": []}}));
    }

    #[test]
    fn a_secrets_text_becomes_data() {
        let secret = value!({"data": {"a": "eA=="}, "stringData": {"b": "y"}});
        let secret = changed(secret, &Schema::of("v1", "Secret").unwrap());
        assert_eq!(secret, value!({"data": {"a": "eA==", "b": "eQ=="}, "type": "Opaque"}));
    }
}
