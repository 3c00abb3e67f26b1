//! Watches the role bindings.

use std::sync::{Arc, OnceLock};

use kanon_client::{Client, Collection, Mirror, Quota};
use kanon_engine::RoleIndex;
use kanon_runtime::share::Shares;
use kanon_runtime::tasks;
use kanon_value::{Value, value};
use tokio::sync::{mpsc, watch};

/// Room for some ten thousand subjects.
const BYTES_FOR_A_NAMESPACE: usize = 4 << 20;

/// Watches the bindings only once something needs them: a large cluster has many.
pub struct Bindings {
    client: Client,
    index: OnceLock<watch::Receiver<Option<Arc<RoleIndex>>>>,
}

impl Bindings {
    pub fn new(client: Client) -> Self {
        Self { client, index: OnceLock::new() }
    }

    pub fn start(&self) -> watch::Receiver<Option<Arc<RoleIndex>>> {
        let start = || {
            let (sender, receiver) = watch::channel(None);
            tasks::spawn("role bindings", follow(self.client.clone(), sender));
            receiver
        };
        self.index.get_or_init(start).clone()
    }

    /// Waits for the bindings to be listed.
    pub async fn index(&self) -> Option<Arc<RoleIndex>> {
        self.start().wait_for(Option::is_some).await.ok()?.clone()
    }
}

async fn follow(client: Client, index: watch::Sender<Option<Arc<RoleIndex>>>) {
    let (sender, mut changes) = mpsc::unbounded_channel();
    let quota = Arc::new(Quota {
        bytes: Shares::new(usize::MAX, BYTES_FOR_A_NAMESPACE),
        is_exempt: Box::new(|binding| binding.str_at(&["metadata", "namespace"]).is_empty()),
        stand_in,
    });
    let mirrors = ["rolebindings", "clusterrolebindings"].map(|plural| {
        let bindings = Collection::new("rbac.authorization.k8s.io/v1", plural);
        Mirror::start_within(&client, bindings, essentials, Some(quota.clone()))
    });
    for mirror in &mirrors {
        mirror.synced().await;
        mirror.send_changes_to(sender.clone());
    }
    loop {
        while changes.try_recv().is_ok() {}
        let bindings = Vec::from_iter(mirrors.iter().flat_map(Mirror::all));
        index
            .send_replace(Some(Arc::new(tasks::blocking(|| RoleIndex::from_iter(bindings)).await)));
        changes.recv().await;
    }
}

fn stand_in(binding: Value) -> Option<Value> {
    Some(value!({"metadata": binding.at(&["metadata"])}))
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

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the namespace's RoleBindings take more than {BYTES_FOR_A_NAMESPACE} bytes")]
pub struct TooManyBindings;

#[cfg(test)]
mod tests {
    use kanon_engine::User;

    use super::*;

    #[test]
    fn a_binding_that_is_not_held_fails_only_its_own_namespace() {
        let binding =
            essentials(value!({"metadata": {"namespace": "a"}, "roleRef": {"name": "r"}}));
        assert!(RoleIndex::from_iter([binding.clone()]).covers("a"));
        let index = RoleIndex::from_iter(stand_in(binding));
        assert_eq!(["a", "b"].map(|it| index.covers(it)), [false, true]);
    }

    #[test]
    fn a_role_binding_grants_a_cluster_role_in_its_own_namespace_only() {
        let binding = |namespace: &str, kind: &str, role: &str, subject: Value| {
            essentials(
                value!({"metadata": {"namespace": namespace}, "roleRef": {"kind": kind, "name": role}, "subjects": [subject]}),
            )
        };
        let account = value!({"kind": "ServiceAccount", "name": "ci"});
        let index = RoleIndex::from_iter([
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
