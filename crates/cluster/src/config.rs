//! The settings in the main ConfigMap, which apply without a restart.

use kanon_api::meta::{LabelSelector, LabelSelectorRequirement, SelectorOperator};
use kanon_engine::{GroupVersionKind, KindSelector, Settings, User};
use kanon_flags::go_bool;
use kanon_value::{FieldPath, Map, Str, Value, wildcard};
use rustc_hash::FxHashMap;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    /// From the flags and the ConfigMap together.
    pub engine: Settings,
    /// Whether the ConfigMap was read, or the flags say that there is none. Until then the resource
    /// filters are unknown.
    pub is_complete: bool,
    pub generate_success_events: bool,
    /// Empty means every action.
    pub success_event_actions: Vec<Str>,
    pub update_request_threshold: usize,
    pub webhooks: WebhookSettings,
    filters: Filters,
    excluded: Subjects,
    included: Subjects,
}

/// What is added to the webhook configurations.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct WebhookSettings {
    /// The `webhooks` key: the selectors of namespaces and of objects.
    pub selectors: Option<[LabelSelector; 2]>,
    pub annotations: Map,
    pub labels: Map,
    pub match_conditions: Vec<Value>,
}

impl WebhookSettings {
    /// The namespaces and the objects that every policy is confined to. Unless the ConfigMap says
    /// otherwise, that is everything outside kanon's own namespace.
    pub fn global_selectors(&self, own_namespace: &str) -> [LabelSelector; 2] {
        self.selectors.clone().unwrap_or_else(|| {
            let others = namespace_selector(SelectorOperator::NotIn, vec![own_namespace.into()]);
            [others, LabelSelector::default()]
        })
    }
}

pub fn namespace_selector(operator: SelectorOperator, values: Vec<Str>) -> LabelSelector {
    let key = "kubernetes.io/metadata.name".into();
    let match_expressions = vec![LabelSelectorRequirement { key, operator, values }];
    LabelSelector { match_expressions, ..LabelSelector::default() }
}

impl Config {
    /// Reads a ConfigMap's `data` over the `engine` settings that the flags gave. A value that cannot
    /// be read is logged, and its default is used.
    pub fn read(data: &Value, mut engine: Settings) -> Self {
        engine.default_registry =
            setting(data, "defaultRegistry", registry).unwrap_or(engine.default_registry);
        engine.default_registry_mutation =
            setting(data, "enableDefaultRegistryMutation", go_bool).unwrap_or(true);
        engine.max_context_size =
            setting(data, "maxContextSize", byte_count).unwrap_or(engine.max_context_size);
        let string_map = |text: &str| {
            json(text)?
                .as_map()
                .filter(|map| map.values().all(|value| value.as_str().is_some()))
                .cloned()
        };
        Self {
            engine,
            is_complete: false,
            generate_success_events: setting(data, "generateSuccessEvents", go_bool)
                .unwrap_or_default(),
            success_event_actions: comma_list(data.str_at(&["successEventActions"]))
                .map(Str::from)
                .collect(),
            update_request_threshold: setting(data, "updateRequestThreshold", |text| {
                text.parse().ok()
            })
            .unwrap_or(1000),
            webhooks: WebhookSettings {
                selectors: setting(data, "webhooks", selectors),
                annotations: setting(data, "webhookAnnotations", string_map).unwrap_or_default(),
                labels: setting(data, "webhookLabels", string_map).unwrap_or_default(),
                match_conditions: setting(data, "matchConditions", |text| {
                    Some(json(text)?.as_list()?.to_vec())
                })
                .unwrap_or_default(),
            },
            filters: Filters::parse(data.str_at(&["resourceFilters"])),
            excluded: Subjects::read(data, |entry| (!entry.starts_with('!')).then_some(entry)),
            included: Subjects::read(data, |entry| entry.strip_prefix('!').map(str::trim)),
        }
    }

    /// Whether `resourceFilters` hides this object from policies.
    pub fn filters(
        &self,
        kind: &GroupVersionKind,
        subresource: &str,
        namespace: &str,
        name: &str,
    ) -> bool {
        let is_namespace = kind.is_namespace();
        let named = self.filters.by_kind.get(&kind.kind).into_iter().flatten();
        named.chain(&self.filters.any_kind).any(|filter| {
            let selects = wildcard::matches(&filter.namespace, namespace)
                && wildcard::matches(&filter.name, name);
            (selects || is_namespace && wildcard::matches(&filter.namespace, name))
                && filter.kind.matches(kind, subresource)
                && filter.groups.is_none_or(|groups| groups.contains(&kind.group.as_str()))
        })
    }

    pub fn resource_filters(&self) -> impl Iterator<Item = &Filter> {
        self.filters.by_kind.values().flatten().chain(&self.filters.any_kind)
    }

    /// Those who are exempt, and those who are not after all.
    pub fn subjects(&self) -> [&Subjects; 2] {
        [&self.excluded, &self.included]
    }

    /// Whether `user`'s requests are exempt from policies.
    pub fn excludes(&self, user: &User) -> bool {
        self.excluded.contains(user) && !self.included.contains(user)
    }

    /// Whether [`Self::excludes`] reads the user's roles.
    pub fn needs_roles(&self) -> bool {
        [&self.excluded, &self.included]
            .iter()
            .any(|list| !list.roles.is_empty() || !list.cluster_roles.is_empty())
    }
}

fn setting<T>(data: &Value, key: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    let text = data.str_at(&[key]).trim();
    if matches!(text, "" | "null") {
        return None;
    }
    let parsed = parse(text);
    if parsed.is_none() {
        tracing::error!(
            key,
            value = text,
            "cannot read a setting in the ConfigMap; using its default"
        );
    }
    parsed
}

fn registry(text: &str) -> Option<Str> {
    let host = text.split('/').next().filter(|host| !host.is_empty())?;
    host.chars()
        .all(|letter| letter.is_ascii_alphanumeric() || "-._:".contains(letter))
        .then(|| text.into())
}

fn byte_count(text: &str) -> Option<usize> {
    let bytes = text.parse::<kanon_value::Quantity>().ok()?.as_f64();
    (bytes >= 0.0).then_some(bytes as usize)
}

fn json(text: &str) -> Option<Value> {
    kanon_value::json::parse(text.as_bytes()).ok()
}

/// Before Kyverno 1.13 this was a list, of which the first item counted.
fn selectors(text: &str) -> Option<[LabelSelector; 2]> {
    let value = json(text)?;
    let map = value.as_list().map_or(Some(&value), <[Value]>::first)?.as_map()?;
    let selector = |key| match map.get(key).filter(|selector| !selector.is_null()) {
        Some(selector) => kanon_api::decode::<LabelSelector>(selector, &FieldPath::root()).ok(),
        None => Some(LabelSelector::default()),
    };
    Some([selector("namespaceSelector")?, selector("objectSelector")?])
}

fn comma_list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|entry| !entry.is_empty())
}

#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    pub kind: KindSelector,
    /// What narrows a `kind` that names no group.
    pub groups: Option<&'static [&'static str]>,
    pub namespace: Str,
    pub name: Str,
}

/// The groups of the kinds that kanon's chart, and Kyverno's, filter without naming one. A custom
/// resource of the same name is not what they mean.
fn own_groups(kind: &str) -> Option<&'static [&'static str]> {
    Some(match kind {
        "Binding" | "ConfigMap" | "Node" | "Pod" | "Secret" | "Service" | "ServiceAccount" => &[""],
        "Event" => &["", "events.k8s.io"],
        "APIService" => &["apiregistration.k8s.io"],
        "Deployment" | "ReplicaSet" => &["apps"],
        "TokenReview" => &["authentication.k8s.io"],
        "SubjectAccessReview" | "SelfSubjectAccessReview" => &["authorization.k8s.io"],
        "Job" => &["batch"],
        "NetworkPolicy" => &["networking.k8s.io"],
        "PodDisruptionBudget" => &["policy"],
        "ClusterRole" | "ClusterRoleBinding" | "Role" | "RoleBinding" => {
            &["rbac.authorization.k8s.io"]
        }
        "EphemeralReport" | "ClusterEphemeralReport" => &["reports.kyverno.io"],
        _ => return None,
    })
}

/// The chart sets over a hundred, and every request meets them.
#[derive(Clone, Debug, Default, PartialEq)]
struct Filters {
    by_kind: FxHashMap<Str, Vec<Filter>>,
    any_kind: Vec<Filter>,
}

impl Filters {
    /// Reads `[kind,namespace,name]` entries, ignoring what is between them.
    fn parse(text: &str) -> Self {
        let mut filters = Self::default();
        for (entry, _) in text.split('[').skip(1).filter_map(|rest| rest.split_once(']')) {
            let mut parts = entry.split(',').map(str::trim);
            let [kind, namespace, name] = [(); 3].map(|()| parts.next().unwrap_or_default());
            if kind.is_empty() || parts.next().is_some() {
                tracing::error!(
                    entry,
                    "ignoring a resource filter that is not [kind,namespace,name]"
                );
                continue;
            }
            let kind = KindSelector::parse(kind);
            let filter = Filter {
                groups: own_groups(&kind.kind).filter(|_| kind.group == "*"),
                kind,
                namespace: namespace.into(),
                name: name.into(),
            };
            if filter.kind.kind.contains(['*', '?']) {
                filters.any_kind.push(filter);
            } else {
                filters.by_kind.entry(filter.kind.kind.clone()).or_default().push(filter);
            }
        }
        filters
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subjects {
    pub usernames: Vec<Str>,
    pub groups: Vec<Str>,
    roles: Vec<Str>,
    cluster_roles: Vec<Str>,
}

impl Subjects {
    fn read(data: &Value, select: fn(&str) -> Option<&str>) -> Self {
        let keys = ["excludeUsernames", "excludeGroups", "excludeRoles", "excludeClusterRoles"];
        let [usernames, groups, roles, cluster_roles] = keys
            .map(|key| comma_list(data.str_at(&[key])).filter_map(select).map(Str::from).collect());
        Self { usernames, groups, roles, cluster_roles }
    }

    fn contains(&self, user: &User) -> bool {
        let any = |patterns: &[Str], names: &[Str]| {
            patterns.iter().any(|pattern| names.iter().any(|name| wildcard::matches(pattern, name)))
        };
        any(&self.usernames, std::slice::from_ref(&user.username))
            || any(&self.groups, &user.groups)
            || any(&self.roles, &user.roles)
            || any(&self.cluster_roles, &user.cluster_roles)
    }
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;

    fn read(data: Value) -> Config {
        Config::read(&data, Settings::default())
    }

    #[test]
    fn filters_select_by_kind_namespace_and_name() {
        let config = read(
            value!({"resourceFilters": "[*/*,kube-system,*] [Pod/binding,*,*]\n[Secret,a,tls-*][a,b,c,d]"}),
        );
        let filtered = |kind, subresource, namespace, name| {
            config.filters(&GroupVersionKind::new("v1", kind), subresource, namespace, name)
        };
        assert!(
            filtered("Pod", "", "kube-system", "x") && filtered("Pod", "exec", "kube-system", "x")
        );
        assert!(
            filtered("Namespace", "", "", "kube-system") && !filtered("Namespace", "", "", "a")
        );
        assert!(filtered("Pod", "binding", "a", "x") && !filtered("Pod", "", "a", "x"));
        assert!(filtered("Secret", "", "a", "tls-1") && !filtered("Secret", "", "a", "token"));
    }

    #[test]
    fn an_exclamation_mark_brings_a_user_back() {
        let config = read(value!({"excludeGroups": "system:*", "excludeUsernames": "! scheduler"}));
        let user = |name: &str| User {
            username: name.into(),
            groups: vec!["system:nodes".into()],
            ..User::default()
        };
        assert!(config.excludes(&user("node")));
        assert!(!config.excludes(&user("scheduler")) && !config.excludes(&User::default()));
        assert!(
            !config.needs_roles() && read(value!({"excludeClusterRoles": "admin"})).needs_roles()
        );
    }

    #[test]
    fn a_bad_value_leaves_its_default_and_the_other_settings() {
        let config = read(value!({
            "defaultRegistry": "not a host", "webhookLabels": "{\"a\": 1}", "maxContextSize": "4Mi",
            "webhooks": "[{\"objectSelector\": {}}]", "updateRequestThreshold": "many",
        }));
        assert_eq!(
            (config.engine.default_registry.as_str(), config.engine.max_context_size),
            ("docker.io", 4 << 20)
        );
        assert_eq!(config.update_request_threshold, 1000);
        assert_eq!(config.webhooks.selectors, Some(Default::default()));
        assert!(config.webhooks.labels.is_empty());
    }

    #[test]
    fn a_filter_on_a_built_in_kind_does_not_hide_its_namesakes() {
        let filters = "[Node,*,*][Event,*,*][Widget,*,*][a.example/*/Binding,*,*]";
        let config = read(value!({"resourceFilters": filters}));
        for (api_version, kind, is_filtered) in [
            ("v1", "Node", true),
            ("a.example/v1", "Node", false),
            ("events.k8s.io/v1", "Event", true),
            ("a.example/v1", "Event", false),
            ("a.example/v1", "Widget", true),
            ("a.example/v1", "Binding", true),
        ] {
            let kind = GroupVersionKind::new(api_version, kind);
            assert_eq!(config.filters(&kind, "", "a", "x"), is_filtered, "{kind:?}");
        }
    }
}
