//! Which Roles and ClusterRoles a user is bound to.

use std::sync::{Arc, OnceLock};

use kanon_engine::User;
use kanon_value::{Str, Value};
use rustc_hash::FxHashMap;
use tokio::sync::{mpsc, watch};

use crate::api::{Client, Collection, Mirror};

/// Watches the bindings only once something needs them: a large cluster has many.
pub struct Bindings {
    client: Client,
    index: OnceLock<watch::Receiver<Option<Arc<Index>>>>,
}

impl Bindings {
    pub fn new(client: Client) -> Self {
        Self { client, index: OnceLock::new() }
    }

    pub fn start(&self) -> watch::Receiver<Option<Arc<Index>>> {
        let start = || {
            let (sender, receiver) = watch::channel(None);
            tokio::spawn(follow(self.client.clone(), sender));
            receiver
        };
        self.index.get_or_init(start).clone()
    }

    /// Waits for the bindings to be listed.
    pub async fn index(&self) -> Option<Arc<Index>> {
        self.start().wait_for(Option::is_some).await.ok()?.clone()
    }
}

async fn follow(client: Client, index: watch::Sender<Option<Arc<Index>>>) {
    let (sender, mut changes) = mpsc::unbounded_channel();
    let mirrors = ["rolebindings", "clusterrolebindings"].map(|plural| {
        Mirror::start_trimmed(
            &client,
            Collection::new("rbac.authorization.k8s.io/v1", plural),
            essentials,
        )
    });
    for mirror in &mirrors {
        mirror.synced().await;
        mirror.send_changes_to(sender.clone());
    }
    loop {
        while changes.try_recv().is_ok() {}
        index.send_replace(Some(Arc::new(mirrors.iter().flat_map(Mirror::all).collect())));
        changes.recv().await;
    }
}

fn essentials(binding: Value) -> Value {
    let mut kept = Value::Null;
    for path in [
        &["metadata", "namespace"] as &[&str],
        &["roleRef", "kind"],
        &["roleRef", "name"],
        &["subjects"],
    ] {
        kept.set_at(path, binding.at(path).clone());
    }
    kept
}

#[derive(Clone, Debug)]
enum Grant {
    /// As `namespace:name`.
    Role(Str),
    /// In every namespace, if `namespace` is empty.
    ClusterRole { name: Str, namespace: Str },
}

#[derive(Debug, Default)]
pub struct Index {
    users: FxHashMap<Str, Vec<Grant>>,
    groups: FxHashMap<Str, Vec<Grant>>,
}

impl FromIterator<Value> for Index {
    fn from_iter<I: IntoIterator<Item = Value>>(bindings: I) -> Self {
        let mut index = Self::default();
        for binding in bindings {
            let (namespace, role) =
                (binding.str_at(&["metadata", "namespace"]), binding.str_at(&["roleRef", "name"]));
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

impl Index {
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

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;

    #[test]
    fn a_role_binding_grants_a_cluster_role_in_its_own_namespace_only() {
        let binding = |namespace: &str, kind: &str, role: &str, subject: Value| {
            essentials(
                value!({"metadata": {"namespace": namespace}, "roleRef": {"kind": kind, "name": role}, "subjects": [subject]}),
            )
        };
        let account = value!({"kind": "ServiceAccount", "name": "ci"});
        let index = Index::from_iter([
            binding("a", "Role", "deployer", account.clone()),
            binding("a", "ClusterRole", "admin", account.clone()),
            binding("b", "Role", "other", account),
            binding("", "ClusterRole", "view", value!({"kind": "Group", "name": "staff"})),
            binding("", "ClusterRole", "edit", value!({"kind": "User", "name": "staff"})),
        ]);
        let roles_in = |namespace| {
            let mut user = User {
                username: "system:serviceaccount:a:ci".into(),
                groups: vec!["staff".into()],
                ..User::default()
            };
            index.fill(&mut user, namespace);
            (user.roles.join(","), user.cluster_roles.join(","))
        };
        assert_eq!(roles_in("a"), ("a:deployer".into(), "admin,view".into()));
        assert_eq!(roles_in("b"), ("a:deployer".into(), "view".into()));
    }
}
