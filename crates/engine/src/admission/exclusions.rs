//! The settings in the main ConfigMap that keep requests from policies.

use kanon_api::admission::MatchCondition;
use kanon_api::meta::LabelSelector;
use kanon_value::{FieldPath, Str, Value, wildcard};
use rustc_hash::FxHashMap;

use crate::cel_policy::Conditions;
use crate::{FieldError, GroupVersionKind, KindSelector, Request, User};

/// A setting that keeps a request from policies.
#[derive(Clone, Debug, PartialEq)]
pub enum Exclusion {
    /// What is between the brackets of an entry of `resourceFilters`.
    ResourceFilter(Str),
    User,
    NamespaceSelector(LabelSelector),
    ObjectSelector(LabelSelector),
    /// The name of one. It counts only for the classic policies that have none of their own.
    MatchCondition(Str),
}

/// `resourceFilters` and the `exclude*` keys, which the webhook applies.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exclusions {
    /// The chart sets over a hundred filters, and every request meets them.
    by_kind: FxHashMap<Str, Vec<ResourceFilter>>,
    any_kind: Vec<ResourceFilter>,
    excluded: UserPatterns,
    included: UserPatterns,
}

impl std::hash::Hash for Exclusions {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        let Self { by_kind, any_kind, excluded, included } = self;
        let in_order = std::collections::BTreeMap::from_iter(by_kind);
        (in_order, any_kind, excluded, included).hash(state);
    }
}

impl Exclusions {
    /// Reads a ConfigMap's `data`. `on_invalid` gets each filter that is not `[kind,namespace,name]`.
    pub fn read(data: &Value, mut on_invalid: impl FnMut(&str)) -> Self {
        let mut exclusions = Self {
            excluded: UserPatterns::read(data, |entry| (!entry.starts_with('!')).then_some(entry)),
            included: UserPatterns::read(data, |entry| entry.strip_prefix('!').map(str::trim)),
            ..Self::default()
        };
        let entries = data.str_at(&["resourceFilters"]).split('[').skip(1);
        for (entry, _) in entries.filter_map(|rest| rest.split_once(']')) {
            match ResourceFilter::parse(entry) {
                None => on_invalid(entry),
                Some(filter) if filter.kind.kind.contains(['*', '?']) => {
                    exclusions.any_kind.push(filter)
                }
                Some(filter) => {
                    exclusions.by_kind.entry(filter.kind.kind.clone()).or_default().push(filter)
                }
            }
        }
        exclusions
    }

    /// Whether `resourceFilters` hides this object from policies.
    pub fn filters(
        &self,
        kind: &GroupVersionKind,
        subresource: &str,
        namespace: &str,
        name: &str,
    ) -> bool {
        self.filters_for(kind).any(|filter| filter.selects(kind, subresource, namespace, name))
    }

    fn filters_for(&self, kind: &GroupVersionKind) -> impl Iterator<Item = &ResourceFilter> {
        self.by_kind.get(&kind.kind).into_iter().flatten().chain(&self.any_kind)
    }

    pub fn resource_filters(&self) -> impl Iterator<Item = &ResourceFilter> {
        self.by_kind.values().flatten().chain(&self.any_kind)
    }

    /// Those who are exempt, and those who are not after all.
    pub fn users(&self) -> [&UserPatterns; 2] {
        [&self.excluded, &self.included]
    }

    /// Whether `user`'s requests are exempt from policies.
    pub fn excludes(&self, user: &User) -> bool {
        self.excluded.contains(user) && !self.included.contains(user)
    }

    /// Whether [`Self::excludes`] reads the user's roles.
    pub fn needs_roles(&self) -> bool {
        self.users().iter().any(|list| !list.roles.is_empty() || !list.cluster_roles.is_empty())
    }

    pub(super) fn cover(&self, request: &Request) -> bool {
        let Request { kind, subresource, namespace, name, user, .. } = request;
        self.excludes(user) || self.filters(kind, subresource, namespace, name)
    }

    pub(super) fn reasons(&self, request: &Request) -> Vec<Exclusion> {
        let Request { kind, subresource, namespace, name, user, .. } = request;
        self.filters_for(kind)
            .filter(|filter| filter.selects(kind, subresource, namespace, name))
            .map(|filter| Exclusion::ResourceFilter(filter.written.clone()))
            .chain(self.excludes(user).then_some(Exclusion::User))
            .collect()
    }
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct ResourceFilter {
    pub kind: KindSelector,
    /// What narrows a `kind` that names no group.
    pub groups: Option<&'static [&'static str]>,
    pub namespace: Str,
    pub name: Str,
    written: Str,
}

impl ResourceFilter {
    fn parse(entry: &str) -> Option<Self> {
        let mut parts = entry.split(',').map(str::trim);
        let [kind, namespace, name] = [(); 3].map(|()| parts.next().unwrap_or_default());
        if kind.is_empty() || parts.next().is_some() {
            return None;
        }
        let kind = KindSelector::parse(kind);
        Some(Self {
            groups: own_groups(&kind.kind).filter(|_| kind.group == "*"),
            kind,
            namespace: namespace.into(),
            name: name.into(),
            written: entry.into(),
        })
    }

    fn selects(
        &self,
        kind: &GroupVersionKind,
        subresource: &str,
        namespace: &str,
        name: &str,
    ) -> bool {
        let is_named =
            wildcard::matches(&self.namespace, namespace) && wildcard::matches(&self.name, name);
        (is_named || kind.is_namespace() && wildcard::matches(&self.namespace, name))
            && self.kind.matches(kind, subresource)
            && self.groups.is_none_or(|groups| groups.contains(&kind.group.as_str()))
    }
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

#[derive(Clone, Debug, Default, PartialEq, Hash)]
pub struct UserPatterns {
    pub usernames: Vec<Str>,
    pub groups: Vec<Str>,
    roles: Vec<Str>,
    cluster_roles: Vec<Str>,
}

impl UserPatterns {
    fn read(data: &Value, select: fn(&str) -> Option<&str>) -> Self {
        let keys = ["excludeUsernames", "excludeGroups", "excludeRoles", "excludeClusterRoles"];
        let [usernames, groups, roles, cluster_roles] = keys.map(|key| {
            let entries = data.str_at(&[key]).split(',').map(str::trim);
            entries.filter(|it| !it.is_empty()).filter_map(select).map(Str::from).collect()
        });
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

/// The selectors and match conditions that the ConfigMap puts on the webhooks, which the API server
/// applies.
#[derive(Debug, Default)]
pub struct WebhookMatch {
    namespaces: LabelSelector,
    objects: LabelSelector,
    pub(super) conditions: Vec<(Str, Conditions)>,
}

impl WebhookMatch {
    pub fn new([namespaces, objects]: [LabelSelector; 2]) -> Self {
        Self { namespaces, objects, conditions: Vec::new() }
    }

    pub fn add_condition(&mut self, condition: &MatchCondition) -> Result<(), Vec<FieldError>> {
        let path = FieldPath::of(&["matchConditions"]);
        let (compiled, ..) = Conditions::compile(std::slice::from_ref(condition), &path)?;
        self.conditions.push((condition.name.clone(), compiled));
        Ok(())
    }

    pub(super) fn unmet_selectors(
        &self,
        request: &Request,
    ) -> impl Iterator<Item = Exclusion> + use<> {
        const LABELS: &[&str] = &["metadata", "labels"];
        let namespace =
            if request.is_for_namespace() { request.subject() } else { &request.namespace_object };
        let is_in_namespaces = self.namespaces.is_empty() || namespace.is_null() || {
            // The API server sets this label before admission.
            let mut labels = namespace.at(LABELS).clone();
            let (key, name) =
                (["kubernetes.io/metadata.name"], namespace.str_at(&["metadata", "name"]));
            if labels.at(&key).as_str() != Some(name) {
                labels.set_at(&key, name);
            }
            self.namespaces.matches(&labels)
        };
        let is_in_objects = [&request.object, &request.old_object]
            .iter()
            .any(|object| !object.is_null() && self.objects.matches(object.at(LABELS)));
        let unmet = [
            (!is_in_namespaces).then(|| Exclusion::NamespaceSelector(self.namespaces.clone())),
            (!is_in_objects).then(|| Exclusion::ObjectSelector(self.objects.clone())),
        ];
        unmet.into_iter().flatten()
    }
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;

    fn read(data: Value) -> Exclusions {
        Exclusions::read(&data, |_| {})
    }

    #[test]
    fn filters_select_by_kind_namespace_and_name() {
        let exclusions = read(
            value!({"resourceFilters": "[*/*,kube-system,*] [Pod/binding,*,*]\n[Secret,a,tls-*][a,b,c,d]"}),
        );
        let filtered = |kind, subresource, namespace, name| {
            exclusions.filters(&GroupVersionKind::new("v1", kind), subresource, namespace, name)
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
        let exclusions =
            read(value!({"excludeGroups": "system:*", "excludeUsernames": "! scheduler"}));
        let user = |name: &str| User {
            username: name.into(),
            groups: vec!["system:nodes".into()],
            ..User::default()
        };
        assert!(exclusions.excludes(&user("node")));
        assert!(!exclusions.excludes(&user("scheduler")) && !exclusions.excludes(&User::default()));
        assert!(
            !exclusions.needs_roles()
                && read(value!({"excludeClusterRoles": "admin"})).needs_roles()
        );
    }

    #[test]
    fn a_filter_on_a_built_in_kind_does_not_hide_its_namesakes() {
        let filters = "[Node,*,*][Event,*,*][Widget,*,*][a.example/*/Binding,*,*]";
        let exclusions = read(value!({"resourceFilters": filters}));
        for (api_version, kind, is_filtered) in [
            ("v1", "Node", true),
            ("a.example/v1", "Node", false),
            ("events.k8s.io/v1", "Event", true),
            ("a.example/v1", "Event", false),
            ("a.example/v1", "Widget", true),
            ("a.example/v1", "Binding", true),
        ] {
            let kind = GroupVersionKind::new(api_version, kind);
            assert_eq!(exclusions.filters(&kind, "", "a", "x"), is_filtered, "{kind:?}");
        }
    }
}
