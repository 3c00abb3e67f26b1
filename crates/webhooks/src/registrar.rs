//! One attempt to make a role's stored webhook configurations equal to the wanted ones.

use kanon_client::{ApiError, WebhookKind, metadata};
use kanon_cluster::config::Config;
use kanon_cluster::policies::Snapshot;
use kanon_cluster::settings::Role;
use kanon_cluster::state::Cluster;
use kanon_value::Value;

use crate::configuration::{ClientConfig, Configuration};
use crate::refusals::{Refusals, dry_run};
use crate::resources::{Listed, Planner};
use crate::store::{Store, with_client_config};
use crate::{Registration, fixed, owner};

const BOTH_KINDS: &[WebhookKind] = &[WebhookKind::Validating, WebhookKind::Mutating];

pub struct Registrar<'a> {
    pub cluster: &'a Cluster,
    pub registration: &'a Registration,
    pub role: Role,
    pub store: Store,
    pub refusals: Refusals,
}

/// How one attempt to write all configurations went.
pub struct Attempt {
    pub result: Result<(), ApiError>,
    /// Whether each has the bundle, also if it is otherwise out of date.
    pub are_callable: bool,
}

impl Registrar<'_> {
    /// Tries every configuration, also after one fails.
    pub async fn reconcile(
        &mut self,
        snapshot: &Snapshot,
        config: &Config,
        client_config: ClientConfig<'_>,
    ) -> Attempt {
        let Self { cluster, registration, .. } = *self;
        let settings = &config.webhooks;
        let mut catalog = cluster.discovery.catalog();
        if self.role == Role::Admission {
            // A policy may be for a CRD that is newer than the last poll.
            catalog = cluster.discovery.refresh().await.unwrap_or(catalog);
        }
        self.refusals.forget_changed(snapshot);
        let planner = Planner { registration, settings, catalog: &catalog };
        let (resources, fixed): (&[_], _) = match self.role {
            Role::Admission if registration.is_shadow => (BOTH_KINDS, Vec::new()),
            Role::Admission => (BOTH_KINDS, fixed::of_admission(registration, settings)),
            _ => (&[], fixed::of_cleanup(registration, settings)),
        };
        let resources = resources.iter().map(|kind| (planner.configuration(*kind, &[]), true));
        let configurations =
            Vec::from_iter(resources.chain(fixed.into_iter().map(|it| (it, false))));
        // The Namespace goes seconds before what is in it, and the ClusterRole stays behind.
        let is_removed = cluster
            .namespaces
            .get("", &registration.namespace)
            .is_some_and(|it| metadata::is_terminating(&it));
        let owners = owner::references(cluster, self.registration.owner_role.as_deref()).await;
        let mut attempt = Attempt { result: Ok(()), are_callable: true };
        for (configuration, is_for_resources) in configurations {
            let kind = configuration.kind;
            let name = configuration.name();
            let result = match &owners {
                _ if is_removed => self.store.delete(kind, &name).await,
                Err(error) => Err(error.clone()),
                Ok(owners) => {
                    let encode = |configuration: &Configuration| {
                        let mut encoded =
                            configuration.encode(registration, settings, client_config);
                        encoded.set_at(&["metadata", "ownerReferences"], owners.clone());
                        encoded
                    };
                    match is_for_resources {
                        true => {
                            self.store_resources(&planner, kind, snapshot, client_config, &encode)
                                .await
                        }
                        false => self.store.write(kind, encode(&configuration)).await,
                    }
                }
            };
            if result.is_err() {
                attempt.are_callable &=
                    self.store.write_client_config(kind, &name, client_config).await.is_ok();
            }
            attempt.result = attempt.result.and(result);
        }
        attempt
    }

    async fn store_resources(
        &mut self,
        planner: &Planner<'_>,
        kind: WebhookKind,
        snapshot: &Snapshot,
        client_config: ClientConfig<'_>,
        encode: &(dyn Fn(&Configuration) -> Value + Sync),
    ) -> Result<(), ApiError> {
        let plan = |policies: &[Listed]| encode(&planner.configuration(kind, policies));
        let mut wanted = plan(&self.refusals.accepted(snapshot));
        // The webhooks are then the operator's, but for what the API server needs to call them.
        if planner.registration.options.fixed_webhooks
            && !planner.registration.is_shadow
            && let Some(stored) = self.store.get(kind, wanted.str_at(&["metadata", "name"]))
        {
            wanted.set_at(
                &["webhooks"],
                with_client_config(stored, client_config).at(&["webhooks"]).clone(),
            );
        }
        match self.store.write(kind, wanted).await {
            Err(ApiError::Invalid(cause)) => {
                // If the settings are to blame, no policy must be.
                let probe = Configuration {
                    webhooks: planner.for_everything(kind),
                    ..planner.configuration(kind, &[])
                };
                let client = self.cluster.lookups.client();
                if dry_run(client, kind, encode(&probe)).await?.is_some() {
                    return Err(ApiError::Invalid(cause));
                }
                self.refusals.bisect(client, kind, snapshot, &plan).await?;
                self.store.write(kind, plan(&self.refusals.accepted(snapshot))).await
            }
            other => other,
        }
    }
}
