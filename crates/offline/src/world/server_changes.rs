//! What the API server does to a manifest that the command line does not: defaults and pruning.
//! They are those of Kubernetes 1.34 with its default plugins.

use std::borrow::Cow;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use kanon_api::schema::{Schema, Type};
use kanon_value::{FieldPath, ImageReference, Map, Segment, Str, Value, json, value};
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

pub struct ServerChange<'a> {
    pub cause: ChangeCause,
    parent: &'a FieldPath,
    key: &'a str,
    /// `None` removes the field.
    value: Option<&'a Value>,
}

impl ServerChange<'_> {
    pub fn path(&self) -> FieldPath {
        self.parent.join(self.key)
    }

    /// Ends the sentence "The API server ...".
    pub fn describe(&self) -> String {
        let path = self.path();
        match &self.cause {
            ChangeCause::UnknownField => format!("drops {path}, which the kind does not have"),
            ChangeCause::EmptyValue => format!("drops {path}, which is empty, false or zero"),
            ChangeCause::StringData => "moves stringData into data".into(),
            ChangeCause::ServiceAccountToken => {
                format!("adds the service account's token to {path}")
            }
            ChangeCause::Default(_) => {
                format!("sets {path} to {}", self.value.unwrap_or(&Value::Null))
            }
        }
    }
}

/// A field that the server cannot decode.
pub struct Mistyped {
    pub field: FieldPath,
    pub needed: &'static str,
    pub found: Value,
}

/// Makes the server's changes to one object.
pub struct Reception<'a> {
    allows: &'a mut dyn FnMut(&ServerChange<'_>) -> bool,
    /// That of the value at hand.
    path: FieldPath,
    mistyped: Vec<Mistyped>,
}

impl<'a> Reception<'a> {
    /// `allows` is asked before each change.
    pub fn new(allows: &'a mut dyn FnMut(&ServerChange<'_>) -> bool) -> Self {
        Self { allows, path: FieldPath::root(), mistyped: Vec::new() }
    }

    pub fn receive(mut self, object: &mut Value, schema: &Schema) -> Vec<Mistyped> {
        if let Some(changed) = self.visit(object, schema) {
            *object = changed;
        }
        match schema.type_name() {
            "v1:Pod" => self.complete_pod(object),
            "v1:Secret" => self.encode_secret(object),
            _ => {}
        }
        self.mistyped
    }

    /// Adds what a Pod gets, and its template does not.
    pub fn complete_pod(&mut self, pod: &mut Value) {
        self.in_field(pod, "spec", Self::complete_spec);
    }

    fn allows(&mut self, cause: ChangeCause, key: &str, value: Option<&Value>) -> bool {
        (self.allows)(&ServerChange { cause, parent: &self.path, key, value })
    }

    fn change(&mut self, parent: &mut Value, cause: ChangeCause, key: &Str, value: Option<Value>) {
        if self.allows(cause, key, value.as_ref())
            && let Some(fields) = parent.as_map_mut()
        {
            match value {
                Some(value) => fields.insert(key.clone(), value),
                None => fields.remove(key),
            };
        }
    }

    fn set(&mut self, parent: &mut Value, key: &Str, value: Value) {
        self.change(parent, ChangeCause::Default(key.clone()), key, Some(value));
    }

    fn below<T>(&mut self, segment: impl Into<Segment>, work: impl FnOnce(&mut Self) -> T) -> T {
        self.path.push(segment);
        let done = work(self);
        self.path.pop();
        done
    }

    fn in_field(
        &mut self,
        parent: &mut Value,
        key: &'static str,
        work: impl FnOnce(&mut Self, &mut Value),
    ) {
        if let Some(field) = parent.get_mut(key) {
            self.below(Str::new_static(key), |this| work(this, field));
        }
    }

    fn in_items(&mut self, list: &mut Value, mut work: impl FnMut(&mut Self, &mut Value)) {
        for (index, item) in list.as_list_mut().into_iter().flatten().enumerate() {
            self.below(index, |this| work(this, item));
        }
    }

    /// `None` if `value` stays as it is.
    fn visit(&mut self, value: &Value, schema: &Schema) -> Option<Value> {
        if let Some(needed) = needed_type(value, schema) {
            self.mistyped.push(Mistyped { field: self.path.clone(), needed, found: value.clone() });
            return None;
        }
        match value {
            Value::List(items) => self.visit_items(items, &schema.items()?).map(Value::from),
            Value::Map(fields) => self.visit_fields(fields, schema).map(Value::from),
            _ => None,
        }
    }

    fn visit_items(&mut self, items: &[Value], schema: &Schema) -> Option<Vec<Value>> {
        let mut changed = None::<Vec<Value>>;
        for (index, item) in items.iter().enumerate() {
            if let Some(item) = self.below(index, |this| this.visit(item, schema)) {
                *changed.get_or_insert_with(|| items.to_vec()).get_mut(index)? = item;
            }
        }
        changed
    }

    fn visit_fields(&mut self, fields: &Map, schema: &Schema) -> Option<Map> {
        let is_struct = schema.value_type() == Type::Object;
        let mut changed = Cow::Borrowed(fields);
        for (key, field) in fields {
            let dropped = match schema.field(key) {
                None if is_struct && !schema.keeps_unknown_fields() => ChangeCause::UnknownField,
                None => continue,
                Some(own) if is_struct && is_omitted(key, field, &own) => ChangeCause::EmptyValue,
                Some(own) if field.is_scalar() && needed_type(field, &own).is_none() => continue,
                Some(own) => {
                    if let Some(field) = self.below(key.clone(), |this| this.visit(field, &own)) {
                        changed.to_mut().insert(key.clone(), field);
                    }
                    continue;
                }
            };
            if self.allows(dropped, key, None) {
                changed.to_mut().remove(key);
            }
        }
        for_each_default(fields, schema, |key, default| {
            if !changed.contains_key(key)
                && self.allows(ChangeCause::Default(key.clone()), key, Some(default))
            {
                changed.to_mut().insert(key.clone(), default.clone());
            }
        });
        if let Cow::Owned(changed) = changed { Some(changed) } else { None }
    }

    fn complete_spec(&mut self, spec: &mut Value) {
        if spec.str_at(&["serviceAccountName"]).is_empty() {
            let account = spec.at(&["serviceAccount"]).as_str().unwrap_or("default").into();
            self.set(spec, &Str::new_static("serviceAccountName"), account);
        }
        if spec.get("enableServiceLinks").is_none() {
            self.set(spec, &Str::new_static("enableServiceLinks"), true.into());
        }
        let is_on_host = spec.at(&["hostNetwork"]).as_bool() == Some(true);
        let wants_token = spec.at(&["automountServiceAccountToken"]).as_bool() != Some(false);
        let mut mounts_token = false;
        let mut complete = |this: &mut Self, container: &mut Value| {
            this.request_limits(container);
            if is_on_host {
                this.in_field(container, "ports", |this, it| this.in_items(it, Self::open_on_host));
            }
            let mut mounts = container.list_at(&["volumeMounts"]).iter();
            if wants_token && mounts.all(|it| it.str_at(&["mountPath"]) != TOKEN_FOLDER) {
                this.add_token(container, "volumeMounts", &TOKEN_MOUNTS);
                mounts_token = true;
            }
        };
        for list in ["containers", "initContainers"] {
            self.in_field(spec, list, |this, it| this.in_items(it, &mut complete));
        }
        if mounts_token {
            self.add_token(spec, "volumes", &TOKEN_VOLUMES);
        }
    }

    /// A container requests what it only has a limit for.
    fn request_limits(&mut self, container: &mut Value) {
        let [limits, given] = ["limits", "requests"].map(|it| container.at(&["resources", it]));
        let mut requests = given.clone();
        for (name, limit) in limits.as_map().into_iter().flatten() {
            if given.get(name).is_none() {
                requests.set_at(&[name], limit.clone());
            }
        }
        if requests != *given {
            let key = Str::new_static("requests");
            self.in_field(container, "resources", |this, it| this.set(it, &key, requests));
        }
    }

    fn open_on_host(&mut self, port: &mut Value) {
        if port.at(&["hostPort"]).as_i64().unwrap_or(0) == 0 {
            let number = port.at(&["containerPort"]).clone();
            self.set(port, &Str::new_static("hostPort"), number);
        }
    }

    fn add_token(&mut self, parent: &mut Value, key: &'static str, added: &Value) {
        let items = match parent.list_at(&[key]) {
            [] => added.clone(),
            own => [own, added.list_at(&[])].concat().into(),
        };
        self.change(parent, ChangeCause::ServiceAccountToken, &Str::new_static(key), Some(items));
    }

    fn encode_secret(&mut self, secret: &mut Value) {
        let Some(texts) = secret.at(&["stringData"]).as_map() else { return };
        let mut data = secret.at(&["data"]).clone();
        for (key, text) in texts {
            data.set_at(&[key], BASE64_STANDARD.encode(text.str_at(&[])));
        }
        self.change(secret, ChangeCause::StringData, &"data".into(), Some(data));
        self.change(secret, ChangeCause::StringData, &"stringData".into(), None);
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

fn for_each_default(fields: &Map, schema: &Schema, mut visit: impl FnMut(&Str, &Value)) {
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
            let image = fields.get("image").and_then(Value::as_str).unwrap_or_default();
            Some(("imagePullPolicy", Str::new_static(pull_policy(image)).into()))
        }
        "core.v1.ServicePort" => Some(("targetPort", fields.get("port").cloned().into())),
        "core.v1.Volume" if fields.len() == 1 => Some(("emptyDir", Value::empty_map())),
        _ => None,
    };
    computed.inspect(|(key, default)| visit(&Str::new_static(key), default));
}

fn pull_policy(image: &str) -> &'static str {
    // Most images end in a tag or a digest, which spares them the parsing.
    let is_pinned = image.bytes().rfind(|it| matches!(it, b':' | b'/')) == Some(b':')
        && !image.contains(":latest");
    let is_latest = || ImageReference::parse(image, "docker.io").is_ok_and(|it| it.tag == "latest");
    if !is_pinned && is_latest() { "Always" } else { "IfNotPresent" }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed(mut object: Value, schema: &Schema) -> Value {
        Reception::new(&mut |_| true).receive(&mut object, schema);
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
    fn an_empty_value_gives_way_to_the_default() {
        let pod = value!({"spec": {"dnsPolicy": "", "containers": [{"image": "a", "imagePullPolicy": ""}]}});
        let pod = changed(pod, &Schema::of("v1", "Pod").unwrap());
        assert_eq!(pod.str_at(&["spec", "dnsPolicy"]), "ClusterFirst");
        assert_eq!(pod.list_at(&["spec", "containers"])[0].str_at(&["imagePullPolicy"]), "Always");
    }

    #[test]
    fn a_secrets_text_becomes_data() {
        let secret = value!({"data": {"a": "eA=="}, "stringData": {"b": "y"}});
        let secret = changed(secret, &Schema::of("v1", "Secret").unwrap());
        assert_eq!(secret, value!({"data": {"a": "eA==", "b": "eQ=="}, "type": "Opaque"}));
    }
}
