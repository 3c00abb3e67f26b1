//! Which Roles and ClusterRoles a user is bound to.

use kanon_value::{Str, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::User;

#[derive(Clone, Debug)]
enum Grant {
    /// As `namespace:name`.
    Role(Str),
    /// In every namespace, if `namespace` is empty.
    ClusterRole { name: Str, namespace: Str },
}

#[derive(Debug, Default)]
pub struct RoleIndex {
    users: FxHashMap<Str, Vec<Grant>>,
    groups: FxHashMap<Str, Vec<Grant>>,
    /// The namespaces that have more bindings than are held.
    incomplete: FxHashSet<Str>,
}

/// From RoleBindings and ClusterRoleBindings. One without a `roleRef` stands in for one that is not held.
impl FromIterator<Value> for RoleIndex {
    fn from_iter<I: IntoIterator<Item = Value>>(bindings: I) -> Self {
        let mut index = Self::default();
        for binding in bindings {
            let (namespace, role) =
                (binding.str_at(&["metadata", "namespace"]), binding.str_at(&["roleRef", "name"]));
            if binding.get("roleRef").is_none() {
                index.incomplete.insert(namespace.into());
            }
            let grant = match binding.str_at(&["roleRef", "kind"]) {
                "Role" => Grant::Role(format!("{namespace}:{role}").into()),
                _ => Grant::ClusterRole { name: role.into(), namespace: namespace.into() },
            };
            for subject in binding.list_at(&["subjects"]) {
                let name = subject.str_at(&["name"]);
                let holder = match subject.str_at(&["kind"]) {
                    "Group" => index.groups.entry(name.into()),
                    "ServiceAccount" => {
                        let home = Some(subject.str_at(&["namespace"]))
                            .filter(|it| !it.is_empty())
                            .unwrap_or(namespace);
                        index.users.entry(format!("system:serviceaccount:{home}:{name}").into())
                    }
                    _ => index.users.entry(name.into()),
                };
                holder.or_default().push(grant.clone());
            }
        }
        index
    }
}

impl RoleIndex {
    /// `false` if a user may have roles in `namespace` that are not known.
    pub fn covers(&self, namespace: &str) -> bool {
        !self.incomplete.contains(namespace)
    }

    /// Sets the roles of a `user` who asks about something in `request_namespace`.
    pub fn fill(&self, user: &mut User, request_namespace: &str) {
        let of_groups = user.groups.iter().filter_map(|group| self.groups.get(group));
        for grant in self.users.get(&user.username).into_iter().chain(of_groups).flatten() {
            match grant {
                Grant::Role(role) => user.roles.push(role.clone()),
                Grant::ClusterRole { name, namespace }
                    if namespace.is_empty() || namespace == request_namespace =>
                {
                    user.cluster_roles.push(name.clone());
                }
                Grant::ClusterRole { .. } => {}
            }
        }
        for names in [&mut user.roles, &mut user.cluster_roles] {
            names.sort_unstable();
            names.dedup();
        }
    }
}
