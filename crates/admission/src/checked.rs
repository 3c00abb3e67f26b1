//! The webhooks that check policies, exceptions and GlobalContextEntries before they are stored.

use kanon_client::Access;
use kanon_client::metadata::is_terminating;
use kanon_cluster::environment::ClusterEnvironment;
use kanon_cluster::settings::Role;
use kanon_cluster::state::Cluster;
use kanon_cluster::ttl::{TTL_LABEL, Ttl};
use kanon_engine::checks::{self, Context, Controller, Permission, Right};
use kanon_engine::{
    ApiResource, Environment, KindSelector, LookupError, Request, ResourceName, User,
};
use kanon_value::Value;

use crate::review::Answer;

pub fn document(
    advice: super::Advice,
    cluster: &Cluster,
    request: &Request,
    environment: &ClusterEnvironment<'_>,
) -> Answer {
    let (new, old) = (&request.object, &request.old_object);
    // Whatever became wrong with a document that is being deleted, its finalizers must be removable.
    if is_terminating(new) && new.at(&["spec"]) == old.at(&["spec"]) {
        return Answer::default();
    }
    let (config, asked) = (cluster.config(), Asked { cluster, environment, author: &request.user });
    let old = Some(old).filter(|old| !old.is_null());
    let mut findings =
        checks::check(new, &Context { old, cluster: Some(&asked), settings: Some(&config.engine) });
    if findings.errors.is_empty() {
        let mut added = advice(new, environment.now());
        // One warning for a field is enough.
        added.retain(|it| {
            findings.warnings.iter().all(|own| own.split(':').next() != it.split(':').next())
        });
        findings.warnings.append(&mut added);
    }
    Answer { refusal: findings.refusal(), warnings: findings.warnings, patch: Vec::new() }
}

pub fn ttl_label(object: &Value) -> Answer {
    let label = object.at(&["metadata", "labels", TTL_LABEL]).as_str();
    let warning = label.and_then(|label| label.parse::<Ttl>().err()).map(|error| {
        format!("{TTL_LABEL} label value cannot be parsed as any recognizable format ({error})")
    });
    Answer { warnings: warning.into_iter().collect(), ..Answer::default() }
}

struct Asked<'a> {
    author: &'a User,
    cluster: &'a Cluster,
    environment: &'a ClusterEnvironment<'a>,
}

impl checks::Cluster for Asked<'_> {
    fn discover(&self, kind: &KindSelector) -> Result<Vec<ApiResource>, LookupError> {
        self.environment.discover(ResourceName::Kind(kind))
    }

    fn user(&self, controller: Controller) -> Option<String> {
        self.cluster
            .settings
            .user_of(match controller {
                Controller::Admission => Role::Admission,
                Controller::Reports => Role::Reports,
                Controller::Background => Role::Background,
                Controller::Cleanup => Role::Cleanup,
            })
            .map(str::to_owned)
    }

    fn author_may(&self, right: &Right, namespace: &str) -> Result<bool, LookupError> {
        let Right { verb, group, resource, subresource, name } = right;
        let access = Access { user: None, verb, group, resource, subresource, namespace, name };
        let review = self.cluster.lookups.client().refusal_for(Some(self.author), access);
        Ok(self.environment.wait("accessReview", review)?.is_none())
    }

    fn allows(
        &self,
        Permission { user, verb, resource, namespace, name }: Permission<'_>,
    ) -> Result<bool, LookupError> {
        let access = Access {
            // Outside a cluster this process is whoever its kubeconfig says, not its ServiceAccount.
            user: Some(user).filter(|user| *user != self.cluster.settings.users.own),
            verb,
            group: &resource.kind.group,
            resource: &resource.plural,
            subresource: &resource.subresource,
            namespace,
            name,
        };
        Ok(self
            .environment
            .wait("accessReview", self.cluster.lookups.client().refusal_of(access))?
            .is_none())
    }
}
