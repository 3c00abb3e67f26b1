//! Deletes the synchronized targets of a policy or rule that was deleted.

use kanon_api::meta::ResourceSpec;
use kanon_client::{Collection, Identity, Unparsed};
use kanon_cluster::policies::plural;
use kanon_engine::{GroupVersionKind, Policy, ResourceName, Stage};
use kanon_value::Str;

use crate::labels::{self, Owner};
use crate::order::{Action, Order};
use crate::room::{self, Room};
use crate::rules::{PolicyId, Rule};
use crate::signature::Provenance;
use crate::write::Fate;
use crate::{Controller, Failure};

/// What one rule left behind of one kind.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Removal {
    policy: PolicyId,
    rule: Str,
    kind: GroupVersionKind,
}

impl Removal {
    pub fn namespace(&self) -> &Str {
        &self.policy.name.namespace
    }

    pub fn order(self) -> Order {
        let Self { policy, rule, kind } = self;
        Order {
            policy,
            rules: vec![rule],
            trigger: ResourceSpec::default(),
            action: Action::Remove(vec![kind], Vec::new()),
        }
    }
}

impl Controller {
    /// What has to go when `old` becomes `new`, or is deleted.
    pub(crate) fn removals(
        &self,
        id: &PolicyId,
        old: &Policy,
        new: Option<&Policy>,
    ) -> Vec<Removal> {
        let remaining = new.map(|new| Rule::all(new, Stage::Generate)).unwrap_or_default();
        let (catalog, mut removals) = (self.cluster.discovery.catalog(), Vec::new());
        for rule in Rule::all(old, Stage::Generate) {
            if !rule.synchronize || rule.orphan || remaining.iter().any(|it| it.name == rule.name) {
                continue;
            }
            let kinds: Vec<GroupVersionKind> = if rule.is_classic() {
                let declared = rule.target_kinds();
                let doomed =
                    declared.iter().filter(|(kind, _)| !declared.contains(&(kind.clone(), true)));
                let served = doomed.filter_map(|(kind, _)| {
                    catalog.select(ResourceName::Kind(kind)).first().copied()
                });
                served.map(|served| served.resource.kind.clone()).collect()
            } else {
                self.downstream.target_resources(id).iter().map(|it| it.kind.clone()).collect()
            };
            removals.extend(kinds.into_iter().map(|kind| Removal {
                policy: id.clone(),
                rule: rule.name.into(),
                kind,
            }));
        }
        removals
    }

    pub(crate) async fn remove(
        &self,
        order: &Order,
        kinds: &[GroupVersionKind],
        listed: &[ResourceSpec],
    ) -> Result<(), Failure> {
        // Jobs that began under the old policy may still be creating targets.
        for task in self.locks.held_for(&order.policy) {
            drop(self.locks.lock(&task).await);
        }
        let rules = self.still_absent(order).await?;
        let (name, mut failures) = (&order.policy.name, Vec::new());
        if rules.is_empty() || !labels::is_label_value(&name.name) {
            return Ok(());
        }
        for kind in kinds {
            let resource = self.resource(kind).await?;
            let collection = Collection::of(&resource);
            let generated = collection.clone().in_namespace(&name.namespace);
            let generated = generated.labelled(&labels::generated(Some(name.name.as_str())));
            let mut objects = self.cluster.client.pager(generated.metadata_only());
            while let Some(unparsed) = objects.next_unparsed().await? {
                let (object, Identity { namespace, name, .. }) =
                    (room::skimmed(&unparsed), &unparsed.identity);
                let owner = Owner::of(&object, &self.cluster.snapshot());
                let is_doomed = owner
                    .is_some_and(|it| it.policy == order.policy && rules.contains(&it.rule))
                    && (order.policy.is_classic() || labels::source_of(&object).is_none());
                let is_listed = |it: &ResourceSpec| {
                    it.kind == kind.kind && it.namespace == *namespace && it.name == *name
                };
                let is_believed = self.key.verify(&resource, &object).is_some()
                    || self.key.inherits(&object)
                    || listed.iter().any(is_listed);
                if is_doomed && is_believed {
                    let collection = collection.clone().in_namespace(namespace);
                    let provenance = Provenance::claimed_by(&object);
                    failures.extend(self.remove_one(&collection, unparsed, provenance).await.err());
                }
            }
        }
        Failure::of_all(failures)
    }

    async fn remove_one(
        &self,
        collection: &Collection,
        listed: Unparsed,
        provenance: Provenance,
    ) -> Result<(), Failure> {
        let room = &Room::new(&self.cluster, listed.identity.namespace.clone());
        if provenance == Provenance::Created {
            return self.give_up(room, collection, &listed, Fate::Deleted).await;
        }
        let whole = self.cluster.client.find_unparsed(collection, &listed.identity.name).await?;
        match whole.filter(|whole| whole.identity.uid == listed.identity.uid) {
            Some(whole) => self.give_up(room, collection, &whole, Fate::Released).await,
            None => Ok(()),
        }
    }

    /// The order's rules that the API server confirms to be gone. The policy may be back; and a
    /// list, unlike a get, tells a missing policy from a server that does not serve its kind yet.
    async fn still_absent(&self, order: &Order) -> Result<Vec<Str>, Failure> {
        let (kind, name) = (order.policy.kind(), &order.policy.name);
        let version = if kind.has_rules() { "v1" } else { "v1beta1" };
        let policies =
            Collection::new(&format!("{}/{version}", kind.group()), &plural(kind.as_str()));
        let found = self
            .cluster
            .client
            .list(&policies.in_namespace(&name.namespace).named(&name.name))
            .await?;
        let is_present = |rule: &Str| {
            found.iter().any(|policy| {
                let mut rules = policy.list_at(&["spec", "rules"]).iter();
                !kind.has_rules()
                    || rules.any(|it| it.str_at(&["name"]) == rule && it.get("generate").is_some())
            })
        };
        Ok(order.rules.iter().filter(|rule| !is_present(rule)).cloned().collect())
    }
}
