//! Writes and deletes a policy's native policy and binding.

use jiff::Timestamp;
use kanon_client::metadata::{self, MANAGED_BY, MANAGER};
use kanon_client::{ApiError, Collection, Mirror};
use kanon_cluster::events::{Action, Event, Reason, Source};
use kanon_engine::report::Reference;
use kanon_engine::{Exception, KindSelector, Policy, PolicyKind, ResourceName};
use kanon_value::{Str, Value, value};

use crate::{Controller, Native, family, from_cel, from_rule};

const NO_REPORTS_LABEL: &str = "reports.kyverno.io/disabled";

/// One policy's native policy or binding.
pub struct Part {
    kind: String,
    name: String,
    collection: Collection,
}

impl Controller {
    /// The policy and its binding, if the flags allow their kinds and the server has them.
    pub(crate) fn parts(&self, policy: &Policy) -> Option<[Part; 2]> {
        let (prefix, kind) = family(policy.kind())?;
        let catalog = self.cluster.discovery.catalog();
        let part = |kind: String, suffix: &str| {
            let selector = KindSelector::in_api_version("admissionregistration.k8s.io/*", &kind);
            let collection =
                Collection::of(&catalog.select(ResourceName::Kind(&selector)).first()?.resource);
            Some(Part {
                kind,
                name: format!("{prefix}-{}{suffix}", policy.name().name),
                collection,
            })
        };
        let parts = [part(kind.to_owned(), "")?, part(format!("{kind}Binding"), "-binding")?];
        if self.is_enabled(policy) {
            for Part { collection, .. } in &parts {
                self.watches.lock().entry(collection.clone()).or_insert_with(|| {
                    let managed = collection.clone().labelled(&metadata::managed_selector());
                    let mirror = Mirror::start(&self.cluster.client, managed.metadata_only());
                    mirror.send_changes_to(self.wake.clone());
                    mirror
                });
            }
        }
        Some(parts)
    }

    /// Writes both parts, and gives the time at which the later was created.
    pub(crate) async fn generate(
        &self,
        policy: &Policy,
        exceptions: &[&Exception],
        parts: &[Part; 2],
    ) -> Result<Timestamp, Unmade> {
        let (catalog, config) = (self.cluster.discovery.catalog(), self.cluster.config());
        let native = match policy.as_rules() {
            Some(body) => {
                from_rule::translate(&policy.name().name, body.spec(), exceptions, &catalog)
            }
            None => from_cel::translate(policy, exceptions),
        };
        let mut native = native.map_err(Unmade::Obstacle)?;
        let selectors = config.webhooks.global_selectors(&self.cluster.settings.namespace);
        super::exemptions::add(
            &mut native,
            &config,
            selectors,
            policy.kind().has_rules(),
            &catalog,
        )
        .map_err(Unmade::Obstacle)?;
        let Native { policy: spec, mut binding } = native;
        let [policy_part, binding_part] = parts;
        binding.set_at(&["policyName"], policy_part.name.as_str());
        let created = self.ensure(policy, policy_part, spec).await?;
        Ok(created.max(self.ensure(policy, binding_part, binding).await?))
    }

    async fn ensure(&self, policy: &Policy, part: &Part, spec: Value) -> Result<Timestamp, Unmade> {
        let (client, owner) = (&self.cluster.client, Reference::of(policy.document()));
        let mut document = self.find(part).await?.unwrap_or_else(|| {
            value!({"apiVersion": part.collection.api_version(), "kind": part.kind, "metadata": {"name": part.name}})
        });
        let (before, is_new) = (document.clone(), document.get("spec").is_none());
        if !is_new && !is_generated_from(&document, policy) {
            return Err(Unmade::Obstacle(format!(
                "{} {} belongs to somebody else",
                part.kind, part.name
            )));
        }
        let reference = value!({"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name, "uid": owner.uid});
        document.set_at(&["metadata", "ownerReferences"], vec![reference]);
        document.set_at(&["metadata", "labels", MANAGED_BY], MANAGER);
        match policy.document().at(&["metadata", "labels"]).get(NO_REPORTS_LABEL) {
            Some(_) => document.set_at(&["metadata", "labels", NO_REPORTS_LABEL], "true"),
            None => drop(document.remove_at(&["metadata", "labels", NO_REPORTS_LABEL])),
        }
        let id = (Str::from(&part.kind), Str::from(&part.name));
        let is_current = self
            .written
            .lock()
            .get(&id)
            .is_some_and(|(sent, kept)| *sent == spec && kept == before.at(&["spec"]));
        if !is_current || document != before {
            document.set_at(&["spec"], spec.clone());
            document = if is_new {
                client.create(&part.collection, &document).await
            } else {
                client.replace(&part.collection, &document).await
            }?;
            self.written.lock().insert(id, (spec, document.at(&["spec"]).clone()));
        }
        if is_new {
            let family =
                if policy.kind() == PolicyKind::MutatingPolicy { "mutating" } else { "validating" };
            let what = if part.kind.ends_with("Binding") { "policy binding" } else { "policy" };
            self.events.emit(Event {
                source: Source::Generate,
                reason: Reason::PolicyApplied,
                action: Action::Generated,
                note: format!(
                    "successfully generated {family} admission {what} {} from policy {}",
                    part.name, owner.name
                )
                .into(),
                regarding: owner,
                related: Some(Reference::of(&document)),
            });
        }
        Ok(document.str_at(&["metadata", "creationTimestamp"]).parse().unwrap_or_default())
    }

    /// Kyverno's chart grants the right to list these kinds, and not always the right to get them.
    async fn find(&self, part: &Part) -> Result<Option<Value>, ApiError> {
        Ok(self.cluster.client.list(&part.collection.clone().named(&part.name)).await?.pop())
    }

    pub(crate) async fn withdraw(
        &self,
        policy: &Policy,
        parts: impl Iterator<Item = &Part>,
    ) -> Result<(), ApiError> {
        for part in parts {
            if let Some(stored) = self.find(part).await?.filter(|it| is_generated_from(it, policy))
            {
                self.cluster
                    .client
                    .delete(&part.collection, &part.name, metadata::uid(&stored), None)
                    .await?;
            }
            self.written.lock().remove(&(Str::from(&part.kind), Str::from(&part.name)));
        }
        Ok(())
    }
}

/// By name, so that a policy that was deleted and created again takes over before the collector comes.
fn is_generated_from(object: &Value, policy: &Policy) -> bool {
    let mut owners = object.list_at(&["metadata", "ownerReferences"]).iter();
    owners.any(|it| {
        it.str_at(&["kind"]) == policy.kind().as_str() && it.str_at(&["name"]) == policy.name().name
    })
}

/// Why there is no native policy.
pub enum Unmade {
    Obstacle(String),
    Api(ApiError),
}

impl From<ApiError> for Unmade {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Forbidden(cause) => {
                Self::Obstacle(format!("insufficient permissions: {cause}"))
            }
            ApiError::Invalid(cause) => {
                Self::Obstacle(format!("the API server refuses it: {cause}"))
            }
            other => Self::Api(other),
        }
    }
}
