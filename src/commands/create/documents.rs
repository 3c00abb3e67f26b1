//! Each document's flags, and the document that they give.

use std::collections::BTreeMap;

use clap::ArgAction;
use kanon_value::{Map, Value, go, value, yaml};

use crate::diagnostic::{Failure, Result};

const CLI_API_VERSION: &str = "cli.kyverno.io/v1alpha1";

fn malformed(text: &str, form: &str) -> Failure {
    Failure::new(format!("{text:?} is not of the form {form}"))
}

/// Drops the top-level fields that no flag filled.
fn without_empty(mut document: Value) -> Value {
    let is_empty =
        |value: &Value| [Value::Null, value!(""), value!([]), value!({})].contains(value);
    document.as_map_mut().into_iter().for_each(|fields| fields.retain(|_, value| !is_empty(value)));
    document
}

fn pairs<'a>(items: impl IntoIterator<Item = &'a str>) -> Result<Vec<(&'a str, &'a str)>> {
    items
        .into_iter()
        .map(|item| item.split_once('=').ok_or_else(|| malformed(item, "KEY=VALUE")))
        .collect()
}

/// A ClusterRole that gives controllers more rights
#[derive(clap::Args)]
pub struct ClusterRole {
    name: String,
    /// The API groups; '' is the core group
    #[arg(short = 'g', long, required = true, value_delimiter = ',')]
    api_groups: Vec<String>,
    /// The resources, in the plural
    #[arg(long, required = true, value_delimiter = ',')]
    resources: Vec<String>,
    /// The verbs, or `all`
    #[arg(long, required = true, value_delimiter = ',')]
    verbs: Vec<String>,
    /// The controllers that get the rights
    #[arg(long, value_delimiter = ',', default_value = "background-controller")]
    #[arg(value_parser = ["admission-controller", "background-controller", "cleanup-controller", "reports-controller"])]
    controllers: Vec<String>,
}

impl ClusterRole {
    pub fn document(&self) -> Value {
        let labels: Map = self
            .controllers
            .iter()
            .map(|name| (format!("rbac.kyverno.io/aggregate-to-{name}"), "true"))
            .collect();
        let verbs = if self.verbs == ["all"] {
            value!(["create", "get", "update", "delete", "list", "watch"])
        } else {
            value!(self.verbs)
        };
        value!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRole",
            "metadata": { "name": format!("kyverno-{}-permission", self.name), "labels": labels },
            "rules": [{ "apiGroups": self.api_groups, "resources": self.resources, "verbs": verbs }],
        })
    }
}

/// A PolicyException for classic rules
#[derive(clap::Args)]
pub struct Exception {
    name: String,
    /// The exception's namespace
    #[arg(long, default_value = "default")]
    namespace: String,
    /// A policy and its rules
    #[arg(long, required = true, value_name = "POLICY,RULE...")]
    policy_rules: Vec<String>,
    /// A filter, of which one must match: kind=, name=, namespace= and operation=, joined by commas
    #[arg(long, value_name = "FILTER", required_unless_present = "all", conflicts_with = "all")]
    any: Vec<String>,
    /// A filter, of which all must match
    #[arg(long, value_name = "FILTER")]
    all: Vec<String>,
    /// Whether scans honour it
    #[arg(short, long, default_value_t = true, action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    background: bool,
}

impl Exception {
    pub fn document(&self) -> Result<Value> {
        let rules = |text: &String| {
            let (policy, rules) =
                text.split_once(',').ok_or_else(|| malformed(text, "POLICY,RULE..."))?;
            Ok(value!({ "policyName": policy, "ruleNames": rules.split(',').collect::<Value>() }))
        };
        let filter = |text: &String| {
            let mut fields = BTreeMap::<_, Vec<_>>::new();
            for (key, value) in pairs(text.split(','))? {
                if !["kind", "name", "namespace", "operation"].contains(&key) {
                    return Err(malformed(text, "kind=,name=,namespace=,operation="));
                }
                fields.entry(format!("{key}s")).or_default().push(value);
            }
            Ok(value!({ "resources": fields }))
        };
        let (mode, filters) =
            if self.any.is_empty() { ("all", &self.all) } else { ("any", &self.any) };
        Ok(value!({
            "apiVersion": "kyverno.io/v2",
            "kind": "PolicyException",
            "metadata": { "name": self.name, "namespace": self.namespace },
            "spec": {
                "background": self.background,
                "exceptions": self.policy_rules.iter().map(rules).collect::<Result<Value>>()?,
                "match": { mode: filters.iter().map(filter).collect::<Result<Value>>()? },
            },
        }))
    }
}

/// The ConfigMap that chooses the namespaces that metrics cover
#[derive(clap::Args)]
pub struct MetricsConfig {
    /// The ConfigMap's name
    #[arg(short, long, default_value = "kyverno-metrics")]
    name: String,
    /// The ConfigMap's namespace
    #[arg(long, default_value = "kyverno")]
    namespace: String,
    /// Namespaces to cover
    #[arg(short, long, value_delimiter = ',')]
    include: Vec<String>,
    /// Namespaces to leave out
    #[arg(short, long, value_delimiter = ',')]
    exclude: Vec<String>,
}

impl MetricsConfig {
    pub fn document(&self) -> Value {
        let namespaces =
            without_empty(value!({ "include": self.include, "exclude": self.exclude }));
        value!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": { "name": self.name, "namespace": self.namespace },
            "data": { "namespaces": go::json_indent(&namespaces) + "\n" },
        })
    }
}

const RESULT_FORM: &str = "POLICY,RULE,RESOURCE,NAMESPACE,KIND[,PATCHED_FILE]";

/// A test file
#[derive(clap::Args)]
pub struct Test {
    /// The test's name
    #[arg(short, long, default_value = "test-name")]
    name: String,
    /// Files with policies
    #[arg(short, long, value_delimiter = ',')]
    policy: Vec<String>,
    /// Files with resources
    #[arg(short, long, value_delimiter = ',')]
    resource: Vec<String>,
    /// A values file
    #[arg(short = 'f', long)]
    values: Option<String>,
    /// A result that should be a pass
    #[arg(long, value_name = RESULT_FORM)]
    pass: Vec<String>,
    /// A result that should be a failure
    #[arg(long, value_name = RESULT_FORM)]
    fail: Vec<String>,
    /// A result that should be a skip
    #[arg(long, value_name = RESULT_FORM)]
    skip: Vec<String>,
}

impl Test {
    pub fn document(&self) -> Result<Value> {
        let mut results = Vec::new();
        for (outcome, given) in [("pass", &self.pass), ("fail", &self.fail), ("skip", &self.skip)] {
            for text in given {
                let parts: Vec<&str> = text.splitn(6, ',').collect();
                let [policy, rule, name, namespace, kind, patched @ ..] = parts.as_slice() else {
                    return Err(malformed(text, RESULT_FORM));
                };
                let resource = if namespace.is_empty() {
                    (*name).to_owned()
                } else {
                    format!("{namespace}/{name}")
                };
                results.push(without_empty(value!({
                    "policy": policy, "rule": rule, "resources": [resource], "kind": kind, "patchedResources": patched.first(), "result": outcome,
                })));
            }
        }
        Ok(without_empty(value!({
            "apiVersion": CLI_API_VERSION,
            "kind": "Test",
            "metadata": { "name": self.name },
            "policies": self.policy,
            "resources": self.resource,
            "variables": self.values,
            "results": results,
        })))
    }
}

/// A user-info file
#[derive(clap::Args)]
pub struct UserInfo {
    /// The user's name
    #[arg(short, long)]
    username: Option<String>,
    /// The user's groups
    #[arg(short, long, value_delimiter = ',')]
    group: Vec<String>,
    /// The user's roles, each as NAMESPACE:NAME
    #[arg(short, long, value_delimiter = ',')]
    role: Vec<String>,
    /// The user's cluster roles
    #[arg(short, long, value_delimiter = ',')]
    cluster_role: Vec<String>,
}

impl UserInfo {
    pub fn document(&self) -> Value {
        without_empty(value!({
            "apiVersion": CLI_API_VERSION,
            "kind": "UserInfo",
            "roles": self.role,
            "clusterRoles": self.cluster_role,
            "userInfo": without_empty(value!({ "username": self.username, "groups": self.group })),
        }))
    }
}

/// A values file
#[derive(clap::Args)]
pub struct Values {
    /// A variable of every policy
    #[arg(short, long, value_delimiter = ',', value_name = "KEY=VALUE")]
    global: Vec<String>,
    /// A namespace's labels
    #[arg(short, long, value_name = "NAMESPACE,KEY=VALUE...")]
    ns_selector: Vec<String>,
    /// Variables of one rule
    #[arg(long, value_name = "POLICY,RULE,KEY=VALUE...")]
    rule: Vec<String>,
    /// Variables for one resource
    #[arg(long, value_name = "POLICY,RESOURCE,KEY=VALUE...")]
    resource: Vec<String>,
}

impl Values {
    pub fn document(&self) -> Result<Value> {
        // `replicas=3` is a number, as it would be in the file.
        let typed = |text: &str| {
            yaml::parse(text)
                .ok()
                .filter(|value| value.as_map().is_none() && !value.is_null())
                .unwrap_or_else(|| text.into())
        };
        let variables = |items: Vec<&str>| {
            Ok::<Map, Failure>(
                pairs(items)?.into_iter().map(|(key, text)| (key, typed(text))).collect(),
            )
        };
        let mut policies = BTreeMap::<&str, BTreeMap<&str, Vec<Value>>>::new();
        for (list, given) in [("rules", &self.rule), ("resources", &self.resource)] {
            for text in given {
                let mut parts = text.split(',');
                let (policy, name) = parts
                    .next()
                    .zip(parts.next())
                    .ok_or_else(|| malformed(text, "POLICY,NAME,KEY=VALUE..."))?;
                let entry = value!({ "name": name, "values": variables(parts.collect())? });
                policies.entry(policy).or_default().entry(list).or_default().push(entry);
            }
        }
        let policies = policies.into_iter().map(|(name, lists)| {
            let mut policy = value!(lists);
            policy.set_at(&["name"], name);
            policy
        });
        let namespace = |text: &String| {
            let (name, labels) =
                text.split_once(',').ok_or_else(|| malformed(text, "NAMESPACE,KEY=VALUE..."))?;
            Ok(value!({ "name": name, "labels": Map::from_iter(pairs(labels.split(','))?) }))
        };
        Ok(without_empty(value!({
            "apiVersion": CLI_API_VERSION,
            "kind": "Values",
            "globalValues": variables(self.global.iter().map(String::as_str).collect())?,
            "namespaceSelector": self.ns_selector.iter().map(namespace).collect::<Result<Value>>()?,
            "policies": policies.collect::<Value>(),
        })))
    }
}
