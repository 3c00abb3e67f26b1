//! The policies whose webhooks the API server refuses. They are left out, so that they cannot keep
//! all the others from being registered.

use std::collections::BTreeMap;
use std::sync::Arc;

use kanon_client::{ApiError, Client, WebhookKind};
use kanon_cluster::policies::{Key, Snapshot};
use kanon_engine::{FieldError, Policy};
use kanon_value::{FieldPath, Value};

use crate::resources::Listed;

/// What the API server would not take of a policy's webhook.
enum Refused {
    /// Its match conditions, which use functions that only kanon has, for example.
    Conditions,
    Everything(String),
}

#[derive(Default)]
pub struct Refusals(BTreeMap<Key, (Arc<Policy>, Refused)>);

impl Refusals {
    /// A policy that has changed gets another chance.
    pub fn forget_changed(&mut self, snapshot: &Snapshot) {
        self.0.retain(|key, (policy, _)| {
            let current = snapshot.stored.get(key).and_then(|stored| stored.policy());
            current.is_some_and(|current| current.id() == policy.id())
        });
    }

    /// The policies to register.
    pub fn accepted(&self, snapshot: &Snapshot) -> Vec<Listed> {
        let listed = |policy: &Arc<Policy>| match self.0.get(&Key::of_policy(policy)) {
            Some((_, Refused::Everything(_))) => None,
            refused => Some(Listed { policy: policy.clone(), with_conditions: refused.is_none() }),
        };
        snapshot.set.policies().filter_map(listed).collect()
    }

    /// The snapshot in which a policy without a webhook counts as not compiled.
    pub fn covered(&self, snapshot: &Arc<Snapshot>) -> Arc<Snapshot> {
        let mut covered = None;
        for (key, (_, refused)) in &self.0 {
            if let Refused::Everything(cause) = refused
                && let Some(stored) =
                    covered.get_or_insert_with(|| snapshot.stored.clone()).get_mut(key)
            {
                let cause = format!("the API server refuses its webhook: {cause}");
                stored.compiled = Err([FieldError::new(&FieldPath::root(), cause)].into());
            }
        }
        covered.map_or_else(|| snapshot.clone(), |stored| Arc::new(Snapshot::of(stored)))
    }

    /// Finds the refused policies by dry runs of ever smaller groups.
    pub async fn bisect(
        &mut self,
        client: &Client,
        kind: WebhookKind,
        snapshot: &Snapshot,
        encode: &(dyn Fn(&[Listed]) -> Value + Sync),
    ) -> Result<(), ApiError> {
        let mut suspects = vec![self.accepted(snapshot)];
        while let Some(mut group) = suspects.pop() {
            let Some(cause) = dry_run(client, kind, encode(&group)).await? else { continue };
            match group.as_mut_slice() {
                [] => {}
                [Listed { policy, with_conditions: with_conditions @ true }] => {
                    *with_conditions = false;
                    self.insert(policy, Refused::Conditions);
                    suspects.push(group);
                }
                [Listed { policy, .. }] => {
                    tracing::error!(kind = %policy.kind(), name = %policy.name(), cause, "the API server refuses the policy's webhook");
                    self.insert(policy, Refused::Everything(cause));
                }
                _ => suspects.extend([group.split_off(group.len() / 2), group]),
            }
        }
        Ok(())
    }

    fn insert(&mut self, policy: &Arc<Policy>, refused: Refused) {
        self.0.insert(Key::of_policy(policy), (policy.clone(), refused));
    }
}

/// Why the API server would not store `configuration`; `None` if it would.
pub async fn dry_run(
    client: &Client,
    kind: WebhookKind,
    mut configuration: Value,
) -> Result<Option<String>, ApiError> {
    configuration.set_at(&["metadata", "name"], "kyverno-dry-run-webhook-cfg");
    match client.create_dry_run(&kind.configurations(), &configuration).await {
        Err(ApiError::Invalid(cause)) => Ok(Some(cause)),
        other => other.map(|_| None),
    }
}
