//! What `explain`, `impact` and `exception` work on: policies and resources, from files and a cluster.

mod admission;
mod args;
pub mod installation;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use kanon_admission::RoleIndex;
use kanon_advisor::explain::rendered;
use kanon_advisor::workload::{Answer, Submission, user_named};
use kanon_api::builtin;
use kanon_client::Collection;
use kanon_cluster::policies::Key;
use kanon_engine::{
    ApiResource, Cause, Compiled, GroupVersionKind, ObjectName, Origin, Outcome, PolicyResult,
    RuleResult, Settings, Stage, User,
};
use kanon_telemetry::Redactor;
use kanon_value::{Document, Value};

use self::admission::Admission;
pub use self::admission::Hidden;
pub use self::args::{ClusterFlag, ClusterOptions, Sources, duration};
use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::load::{Checkout, Depth, GitOptions, Place, Policies, resources};
use crate::parallel;
use crate::runner::{Question, Runner};
use crate::world::{Cluster, Emulation, GlobalEntry, World};

/// Admission always has a user. This one has no role and is in no particular group.
const STAND_IN_USER: &str = "someone";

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

/// A policy that a cluster would refuse is an error: advice without it would mislead.
pub fn load_policies(paths: &[PathBuf], exceptions: &[PathBuf]) -> Result<Vec<Item>> {
    let (places, _checkouts) = Checkout::resolve(paths, GitOptions::default())?;
    let (mut policies, mut warnings) = (Policies::default(), Vec::new());
    let added =
        Failure::gather(places.iter().map(|place| policies.add(place, true, &mut warnings)));
    warnings.iter().for_each(Diagnostic::print);
    added?;
    Failure::check(policies.rejected.iter().flat_map(|policy| policy.diagnostics()))?;
    if !paths.is_empty() && policies.items().is_empty() {
        let places: Vec<String> = places.iter().map(Place::to_string).collect();
        return Err(Failure::new(format!("found no policy in {}", places.join(", "))));
    }
    Failure::gather(exceptions.iter().map(|path| policies.add_exceptions(&Place::new(path))))?;
    Ok(policies.items().to_vec())
}

pub struct Situation {
    pub origin: Origin,
    pub world: Arc<World>,
    pub settings: Settings,
    /// From files.
    pub given: Vec<Item>,
    pub installed: Vec<Item>,
    /// From files.
    pub resources: Vec<Document>,
    admission: Option<Admission>,
    /// Runs the admission controller's match conditions.
    match_conditions: Runner,
    roles: Option<RoleIndex>,
}

impl Situation {
    /// `baseline` holds policies that will run besides the given and the installed ones.
    pub fn load(
        sources: &Sources,
        use_cluster: bool,
        origin: Origin,
        baseline: &[Item],
    ) -> Result<Self> {
        let given = load_policies(&sources.policies, &sources.exceptions)?;
        let mut warnings = Vec::new();
        let world = sources.world.load(&mut warnings);
        warnings.iter().for_each(Diagnostic::print);
        let mut world = world?;
        world.now = sources.now.unwrap_or(world.now);
        if let Some(name) = &sources.user {
            world.user = user_named(name);
            world.user.groups.extend(sources.groups.iter().map(Into::into));
        } else if origin == Origin::Admission && world.user == User::default() {
            world.user = user_named(STAND_IN_USER);
        }
        let (mut installed, mut admission) = (Vec::new(), None);
        if use_cluster {
            let cluster = world.cluster.insert(sources.cluster_options.kubeconfig.connect()?);
            (installed, admission) = (installation::policies(cluster)?, Admission::read(cluster)?);
            world.has_targets = true;
        } else if origin != Origin::CommandLine {
            world.emulation = Emulation::Cluster;
        }
        let resources = load_resources(sources, &world)?;
        world.resources.extend(resources.iter().map(|document| document.value.clone()));
        let all = || given.iter().chain(&installed).chain(baseline).map(|(item, _)| item);
        let policies = all().filter_map(|item| match item {
            Compiled::Policy(policy) => Some(&**policy),
            _ => None,
        });
        world.global_context = GlobalEntry::load_used(&world, policies)?;
        let needs_roles = admission.as_ref().is_some_and(|it| it.config.needs_roles())
            || all().any(|item| match item {
                Compiled::Policy(policy) => policy.traits().reads.roles,
                Compiled::Exception(exception) => exception.reads().roles,
                Compiled::Binding(_) => false,
            });
        let roles =
            world.cluster.as_ref().filter(|_| needs_roles).map(installation::roles).transpose()?;
        let mut settings =
            admission.as_ref().map(|it| it.config.engine.clone()).unwrap_or_default();
        settings.exceptions = sources.exception_scope(settings.exceptions);
        let world = Arc::new(world);
        let conditions = admission.as_ref().map(Admission::match_conditions).unwrap_or_default();
        let match_conditions =
            Runner::for_origin(origin, conditions, world.clone(), settings.clone());
        Ok(Self {
            origin,
            world,
            settings,
            given,
            installed,
            resources,
            admission,
            match_conditions,
            roles,
        })
    }

    /// The installed policies with the given ones. On the command line they run as they were given.
    pub fn items(&self) -> Vec<Item> {
        match self.origin {
            Origin::CommandLine => self.given.clone(),
            _ => overlay(&self.installed, &self.given),
        }
    }

    pub fn runner(&self, items: &[Item]) -> Runner {
        let set = items.iter().map(|(item, _)| item.clone()).collect();
        Runner::for_origin(self.origin, set, self.world.clone(), self.settings.clone())
    }

    /// The resources from files, and the cluster's `KIND/NAME` if one is named.
    pub fn subjects(&self, named: Option<&str>, options: &ClusterOptions) -> Result<Vec<Document>> {
        let mut subjects = self.resources.clone();
        subjects.retain(|document| !GlobalEntry::is_defined_by(&document.value));
        if let Some((cluster, named)) = self.world.cluster.as_ref().zip(named) {
            let object = fetch(cluster, named, options.namespace.as_deref())?;
            subjects.extend(rendered(&object, "in the cluster"));
        }
        if subjects.is_empty() {
            let help = "give --resource FILE, or --cluster KIND/NAME";
            return Err(Diagnostic::error("found no resource").help(help).into());
        }
        Ok(subjects)
    }

    /// The cluster's version of `object`, if there is one.
    pub fn stored(&self, object: &Value) -> Result<Option<Value>> {
        let resource = self.world.resource_of(&GroupVersionKind::of(object));
        let Some((cluster, resource)) = self.world.cluster.as_ref().zip(resource) else {
            return Ok(None);
        };
        let ObjectName { namespace, name } = ObjectName::of(object);
        cluster.find(&collection(&resource, &namespace), &name)
    }

    /// `user`, or else the one who is asking, with the roles that count for `object`. A scan has none.
    pub fn user_for(&self, object: &Value, user: Option<&User>) -> User {
        if self.origin == Origin::Scan {
            return User::default();
        }
        let mut user = user.unwrap_or(&self.world.user).clone();
        if let Some(roles) = &self.roles {
            roles.fill(&mut user, object.str_at(&["metadata", "namespace"]));
        }
        user
    }

    /// Why the admission controller does not show this request to its policies.
    pub fn hidden(&self, object: &Value, question: Question<'_>) -> Result<Hidden> {
        let Some(admission) = self.admission.as_ref().filter(|_| self.origin == Origin::Admission)
        else {
            return Ok(Hidden::default());
        };
        let namespace = self.world.namespace(object.str_at(&["metadata", "namespace"]))?;
        let responses = self.match_conditions.ask(object, Question { trace: None, ..question })?;
        let rules = responses.iter().flat_map(|response| &response.rules);
        let unmet = rules.filter(|rule| rule.outcome == Outcome::Fail);
        Ok(Hidden {
            from_all: admission.hides(
                object,
                &namespace,
                question.user.unwrap_or(&self.world.user),
            ),
            from_classic: unmet.map(RuleResult::message).collect(),
        })
    }

    /// What admission says to each request in the life of `object`.
    pub fn answers(&self, runner: &Runner, object: &Value) -> Result<Vec<Answer>> {
        let answer = |submission: Submission| {
            let object = &submission.object;
            let user = self.user_for(object, submission.user.as_ref());
            let question = Question {
                operation: Some(submission.operation()),
                stored: Some(object),
                user: Some(&user),
                ..Question::default()
            };
            let mut results = results(runner, object, question)?;
            let hidden = self.hidden(object, question)?;
            results.retain(|it| !(it.rules.is_empty() || hidden.covers(it)));
            Ok(Answer { submission, results })
        };
        Submission::all_for(object).into_iter().map(answer).collect()
    }
}

/// One result for each policy and stage that ran. No message quotes a Secret's data.
pub fn results(
    runner: &Runner,
    object: &Value,
    question: Question<'_>,
) -> Result<Vec<PolicyResult>> {
    let mut current = object.clone();
    let mut results = Vec::new();
    for response in runner.ask(object, question)? {
        let is_changed = response.stage <= Stage::VerifyImages && response.object != current;
        current = response.object;
        let (policy, patched) = (response.policy.clone(), is_changed.then(|| current.clone()));
        // Where `apply` excuses a generate rule's error, the error is the thing to explain.
        let mut rules = response.rules;
        rules.extend(response.excused);
        results.push(PolicyResult { policy, stage: response.stage, rules, patched });
    }
    let redactor = Redactor::of_results(&[object], &results);
    for rule in results.iter_mut().flat_map(|result| &mut result.rules) {
        let is_existing_violation =
            matches!(rule.cause, Cause::Classic(kanon_engine::classic::Cause::ExistingViolation));
        if rule.outcome != Outcome::Pass && !is_existing_violation {
            let message = rule.message();
            let redacted = redactor.redact(message.as_str().into());
            if redacted != message {
                rule.cause = Cause::Worded(redacted);
            }
        }
    }
    Ok(results)
}

fn load_resources(sources: &Sources, world: &World) -> Result<Vec<Document>> {
    let split = |path: &PathBuf| resources::unparsed(&Place::new(path), Depth::Recursive);
    let unparsed: Vec<_> =
        Failure::gather(sources.resources.iter().map(split))?.into_iter().flatten().collect();
    let parsed = parallel::map(&unparsed, |document| resources::parse(document, &world.catalog));
    Ok(Failure::gather(parsed)?.into_iter().flatten().collect())
}

fn collection(resource: &ApiResource, namespace: &str) -> Collection {
    Collection::of(resource).in_namespace(if resource.namespaced { namespace } else { "" })
}

/// Reads `deployment/web`, with the kind spelt in any way that kubectl takes.
fn fetch(cluster: &Cluster, named: &str, namespace: Option<&str>) -> Result<Value> {
    let (written, name) =
        named.split_once('/').filter(|(_, name)| !name.is_empty()).ok_or_else(|| {
            Diagnostic::error(format!("expected KIND/NAME after --cluster, found {named:?}"))
                .help("for example --cluster deployment/web; policies go before the flag")
        })?;
    let (word, group) = match builtin::by_name(written) {
        Some(known) => (known.plural, Some(known.group)),
        None => {
            written.split_once('.').map_or((written, None), |(word, group)| (word, Some(group)))
        }
    };
    let resource = cluster.listable().into_iter().find(|resource| {
        [&resource.plural, &resource.kind.kind].iter().any(|it| it.eq_ignore_ascii_case(word))
            && group.is_none_or(|group| group == resource.kind.group)
    });
    let resource =
        resource.ok_or_else(|| Failure::new(format!("the cluster has no kind {written:?}")))?;
    let namespace = namespace.unwrap_or(cluster.connection().lookups.client().default_namespace());
    cluster.find(&collection(&resource, namespace), name)?.ok_or_else(|| {
        let place =
            if resource.namespaced { format!(" in namespace {namespace}") } else { String::new() };
        Failure::new(format!("there is no {} {name:?}{place}", resource.kind.kind))
    })
}
