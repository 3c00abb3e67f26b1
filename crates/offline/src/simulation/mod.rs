//! Predicts what a cluster does with an object, for `check`, `explain`, `impact`, `exception` and `bench`.

mod deployment;
mod exception;
mod explain;
mod generated;
mod installation;
mod on_server;
mod precedent;
mod validity;

use std::collections::BTreeMap;
use std::sync::Arc;

use kanon_advisor::impact::enforced;
use kanon_advisor::workload::{Answer, Submission};
use kanon_cluster::policies::Key;
use kanon_engine::admission::AdmissionChain;
use kanon_engine::admission::placement::failure_actions;
use kanon_engine::{Actions, Compiled, Origin, PolicyResult, RoleIndex, Settings, User};
use kanon_telemetry::Redactor;
use kanon_value::{Document, Value};

pub use self::deployment::{Deployment, Verdict, Violation};
pub use self::exception::{CheckedExceptions, ExceptionError, ExceptionWriter};
pub(crate) use self::explain::reference_to;
pub use self::explain::{ExplainOptions, Explanation, NotRun};
pub use self::generated::GeneratedState;
pub use self::installation::{AdmissionController, InstalledPolicies};
pub use self::on_server::OnServer;
pub(crate) use self::precedent::Footprints;
pub use self::validity::{Flaw, FlawKind};
use crate::Result;
use crate::runner::{RequestOptions, Runner};
use crate::world::{GlobalEntry, World};

/// A policy, exception or binding, and where it was written.
pub type Item = (Compiled, Document);

/// `base`, with `changes` added or in place of their namesakes, in the order in which a cluster runs them.
pub fn overlay(base: &[Item], changes: &[Item]) -> Vec<Item> {
    let key = |(item, document): &Item| match item {
        Compiled::Policy(policy) => Key::of_policy(policy),
        _ => Key::of(&document.value),
    };
    let by_key: BTreeMap<Key, &Item> = base.iter().chain(changes).map(|it| (key(it), it)).collect();
    by_key.into_values().cloned().collect()
}

/// The policies among `items` that only audit or warn somewhere, made to refuse, and likewise the
/// bindings.
pub fn enforce_audited(items: &[Item]) -> Vec<Item> {
    let audits = |(item, _): &&Item| match item {
        Compiled::Policy(policy) => {
            let actions = failure_actions(policy);
            if policy.kind().has_rules() {
                actions.audit
            } else {
                actions != Actions::default() && !actions.deny
            }
        }
        Compiled::Binding(_) => true,
        Compiled::Exception(_) => false,
    };
    let enforce = |(_, document): &Item| {
        let denies =
            document.value.list_at(&["spec", "validationActions"]).contains(&"Deny".into());
        let compiled = kanon_engine::compile_partly(&enforced(&document.value)).filter(|_| !denies);
        Some((compiled?.ok()?, document.clone()))
    };
    items.iter().filter(audits).filter_map(enforce).collect()
}

pub struct Simulation {
    pub world: Arc<World>,
    pub settings: Settings,
    controller: Option<AdmissionController>,
    roles: Option<RoleIndex>,
}

impl Simulation {
    /// Loads what `items` need of the world. They are all that any of the runners will be given.
    pub fn new<'a>(
        mut world: World,
        controller: Option<AdmissionController>,
        mut items: impl Iterator<Item = &'a Item> + Clone,
    ) -> Result<Self> {
        let policies = items.clone().filter_map(|(item, _)| match item {
            Compiled::Policy(policy) => Some(&**policy),
            _ => None,
        });
        world.global_context = GlobalEntry::load_used(&world, policies)?;
        let needs_roles = controller.as_ref().is_some_and(|it| it.config.exclusions.needs_roles())
            || items.any(|(item, _)| match item {
                Compiled::Policy(policy) => policy.traits().reads.roles,
                Compiled::Exception(exception) => exception.reads().roles,
                Compiled::Binding(_) => false,
            });
        let roles =
            world.cluster.as_ref().filter(|_| needs_roles).map(installation::roles).transpose()?;
        let settings = Settings {
            presets_replace_lookups: world.values.has_variables(),
            ..controller.as_ref().map(|it| it.config.engine.clone()).unwrap_or_default()
        };
        Ok(Self { world: Arc::new(world), settings, controller, roles })
    }

    /// `items` are in the order that [`overlay`] gives.
    pub fn runner(&self, items: &[Item]) -> Runner {
        let set = Arc::new(items.iter().map(|(item, _)| item.clone()).collect());
        let controller = self.controller.as_ref();
        let exclusions = controller.map(|it| it.config.exclusions.clone()).unwrap_or_default();
        let chain = AdmissionChain::new(set, self.settings.clone(), exclusions, Default::default())
            .with_webhook_match(controller.map(|it| it.webhook_match.clone()).unwrap_or_default());
        Runner::of_chain(chain, self.world.clone())
    }

    /// `user`, or else the one who is asking, with the roles that count for `object`.
    pub fn user_for(&self, object: &Value, user: Option<&User>) -> User {
        self.user_in(object.str_at(&["metadata", "namespace"]), user)
    }

    pub(crate) fn user_in(&self, namespace: &str, user: Option<&User>) -> User {
        let mut user = user.unwrap_or(&self.world.user).clone();
        if let Some(roles) = &self.roles {
            roles.fill(&mut user, namespace);
        }
        user
    }

    /// What admission says to each request in the life of `object`.
    pub fn answers(&self, runner: &Runner, object: &Value) -> Result<Vec<Answer>> {
        let answer = |submission: Submission| {
            let object = &submission.object;
            let user = self.user_for(object, submission.user.as_ref());
            let options = RequestOptions {
                operation: Some(submission.operation()),
                user: Some(&user),
                ..RequestOptions::default()
            };
            let mut decision =
                runner.admit(&runner.prepare(object, Origin::Admission, options)?, options);
            redact(object, &mut decision.results);
            Ok(Answer { submission, decision })
        };
        Submission::all_for(object).into_iter().map(answer).collect()
    }
}

/// Takes the data of Secrets out of the messages, and gives the means to do so for other texts.
fn redact(object: &Value, results: &mut [PolicyResult]) -> Redactor {
    let redactor = Redactor::of_results(&[object], results);
    redactor.redact_results(results);
    redactor
}
