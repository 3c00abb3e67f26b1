//! Writes and deletes a policy's native policy and binding.

use jiff::Timestamp;
use kanon_api::meta::ObjectReference;
use kanon_client::metadata::{self, MANAGED_BY, MANAGER};
use kanon_client::{ApiError, Collection, Mirror};
use kanon_cluster::events::{Action, Event, Reason, Source};
use kanon_engine::{Exception, KindSelector, Policy, PolicyKind, ResourceName};
use kanon_value::{Str, Value, value};

use crate::{Controller, Native, family, from_cel, from_rule};

const NO_REPORTS_LABEL: &str = "reports.kyverno.io/disabled";

/// One policy's native policy or binding.
pub struct NativeObject {
    kind: String,
    name: String,
    collection: Collection,
}

/// The last spec that was sent, and what the API server made of it with its defaults.
#[derive(Clone)]
pub struct WrittenSpec {
    sent: Value,
    kept: Value,
}

impl Controller {
    /// The policy and its binding, if the flags allow their kinds and the server has them.
    pub(crate) fn parts(&self, policy: &Policy) -> Option<[NativeObject; 2]> {
        let (prefix, kind) = family(policy.kind())?;
        let catalog = self.cluster.discovery.catalog();
        let part = |kind: String, suffix: &str| {
            let selector = KindSelector::in_api_version("admissionregistration.k8s.io/*", &kind);
            let collection =
                Collection::of(&catalog.select(ResourceName::Kind(&selector)).first()?.resource);
            Some(NativeObject {
                kind,
                name: format!("{prefix}-{}{suffix}", policy.name().name),
                collection,
            })
        };
        let parts = [part(kind.to_owned(), "")?, part(format!("{kind}Binding"), "-binding")?];
        if self.is_enabled(policy) {
            for NativeObject { collection, .. } in &parts {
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
        parts: &[NativeObject; 2],
    ) -> Result<Timestamp, GenerateError> {
        let catalog = self.cluster.discovery.catalog();
        let config = self.cluster.config();
        let native = match policy.as_rules() {
            Some(body) => {
                from_rule::translate(&policy.name().name, body.spec(), exceptions, &catalog)
            }
            None => from_cel::translate(policy, exceptions),
        };
        let mut native = native.map_err(GenerateError::Skipped)?;
        let selectors = config.webhooks.global_selectors(&self.cluster.settings.namespace);
        super::exemptions::add(
            &mut native,
            &config,
            selectors,
            policy.kind().has_rules(),
            &catalog,
        )
        .map_err(GenerateError::Skipped)?;
        let Native { policy: spec, mut binding } = native;
        let [policy_part, binding_part] = parts;
        binding.set_at(&["policyName"], policy_part.name.as_str());
        let created = self.ensure(policy, policy_part, spec).await?;
        Ok(created.max(self.ensure(policy, binding_part, binding).await?))
    }

    async fn ensure(
        &self,
        policy: &Policy,
        part: &NativeObject,
        spec: Value,
    ) -> Result<Timestamp, GenerateError> {
        let client = &self.cluster.client;
        let owner = ObjectReference::of(policy.document());
        let id = (Str::from(&part.kind), Str::from(&part.name));
        let stored = self.find(part).await?;
        let last = self.written.lock().get(&id).cloned();
        let wanted = update(policy, part, &spec, stored.as_ref(), last.as_ref())
            .map_err(GenerateError::Skipped)?;
        let is_new = stored.is_none();
        let document = match wanted {
            None => stored.unwrap_or_default(),
            Some(wanted) => {
                let written = if is_new {
                    client.create(&part.collection, &wanted).await?
                } else {
                    client.replace(&part.collection, &wanted).await?
                };
                let kept = written.at(&["spec"]).clone();
                self.written.lock().insert(id, WrittenSpec { sent: spec, kept });
                written
            }
        };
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
                related: Some(ObjectReference::of(&document)),
            });
        }
        Ok(document.str_at(&["metadata", "creationTimestamp"]).parse().unwrap_or_default())
    }

    /// Kyverno's chart grants the right to list these kinds, and not always the right to get them.
    async fn find(&self, part: &NativeObject) -> Result<Option<Value>, ApiError> {
        Ok(self.cluster.client.list(&part.collection.clone().named(&part.name)).await?.pop())
    }

    pub(crate) async fn delete_generated(
        &self,
        policy: &Policy,
        parts: impl Iterator<Item = &NativeObject>,
    ) -> Result<(), ApiError> {
        for part in parts {
            if let Some(stored) = self.find(part).await?.filter(|it| is_generated_from(it, policy))
            {
                self.cluster.client.delete_unchanged(&part.collection, &stored).await?;
            }
            self.written.lock().remove(&(Str::from(&part.kind), Str::from(&part.name)));
        }
        Ok(())
    }
}

/// What to store so that `part` has `spec`; `None` if it has. It fails if `part` is somebody else's.
fn update(
    policy: &Policy,
    part: &NativeObject,
    spec: &Value,
    stored: Option<&Value>,
    last: Option<&WrittenSpec>,
) -> Result<Option<Value>, String> {
    let NativeObject { kind, name, collection } = part;
    let mut document = match stored {
        Some(stored) if is_generated_from(stored, policy) => stored.clone(),
        Some(_) => return Err(format!("{kind} {name} belongs to somebody else")),
        None => {
            value!({"apiVersion": collection.api_version(), "kind": kind, "metadata": {"name": name}})
        }
    };
    let owner = ObjectReference::of(policy.document());
    let owner = value!({"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name, "uid": owner.uid});
    document.set_at(&["metadata", "ownerReferences"], vec![owner]);
    document.set_at(&["metadata", "labels", MANAGED_BY], MANAGER);
    match policy.document().at(&["metadata", "labels"]).get(NO_REPORTS_LABEL) {
        Some(_) => document.set_at(&["metadata", "labels", NO_REPORTS_LABEL], "true"),
        None => drop(document.remove_at(&["metadata", "labels", NO_REPORTS_LABEL])),
    }
    let has_spec = last.is_some_and(|it| it.sent == *spec && it.kept == *document.at(&["spec"]));
    if has_spec && stored == Some(&document) {
        return Ok(None);
    }
    document.set_at(&["spec"], spec.clone());
    Ok(Some(document))
}

/// By name, so that a policy that was deleted and created again takes over before the collector comes.
fn is_generated_from(object: &Value, policy: &Policy) -> bool {
    let mut owners = object.list_at(&["metadata", "ownerReferences"]).iter();
    owners.any(|it| {
        it.str_at(&["kind"]) == policy.kind().as_str() && it.str_at(&["name"]) == policy.name().name
    })
}

/// Why there is no native policy.
pub enum GenerateError {
    /// For a reason that the status is to show.
    Skipped(String),
    Api(ApiError),
}

impl From<ApiError> for GenerateError {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Forbidden(cause) => {
                Self::Skipped(format!("insufficient permissions: {cause}"))
            }
            ApiError::Invalid(cause) => {
                Self::Skipped(format!("the API server refuses it: {cause}"))
            }
            other => Self::Api(other),
        }
    }
}

#[cfg(test)]
mod tests {
    use kanon_cluster::policies::Snapshot;

    use super::*;

    #[test]
    fn the_servers_defaults_cause_no_write_and_an_edit_or_a_new_spec_does() {
        let document = value!({"apiVersion": "policies.kyverno.io/v1", "kind": "ValidatingPolicy", "metadata": {"name": "p"}, "spec": {
            "validations": [{"expression": "true"}],
        }});
        let set = Snapshot::default().updated([document]).set;
        let policy = set.policies().next().unwrap();
        let part = NativeObject {
            kind: "Kind".into(),
            name: "n".into(),
            collection: Collection::default(),
        };
        let last = WrittenSpec { sent: value!({"a": 1}), kept: value!({"a": 1, "default": 1}) };
        let written =
            |spec: &Value, stored: Option<&Value>| update(policy, &part, spec, stored, Some(&last));

        let mut stored = written(&last.sent, None).unwrap().unwrap();
        let created = stored.clone();
        stored.set_at(&["spec"], last.kept.clone());
        assert_eq!(written(&last.sent, Some(&stored)), Ok(None));
        assert!(written(&value!({"a": 2}), Some(&stored)).unwrap().is_some());
        stored.set_at(&["spec", "a"], 2i64);
        assert_eq!(written(&last.sent, Some(&stored)), Ok(Some(created)));
        stored.remove_at(&["metadata", "ownerReferences"]);
        assert_eq!(
            written(&last.sent, Some(&stored)),
            Err("Kind n belongs to somebody else".into())
        );
    }
}
