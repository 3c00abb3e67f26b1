//! Searches for objects on which a policy does something that its author cannot have meant.

mod dictionary;
mod format;
mod maker;
mod mutation;
mod recipe;
mod remedy;
mod search;
mod shrink;
mod trial;
mod twins;
mod validation;
mod versions;

use std::collections::BTreeMap;
use std::sync::Arc;

use kanon_engine::{Policy, PolicySet, Settings, Stage};
use kanon_value::{FieldPath, Str, Value};

use self::dictionary::Dictionary;
use self::maker::Maker;
use self::mutation::Mutations;
pub use self::remedy::Remedy;
pub use self::trial::Case;
use self::trial::Trial;
use self::validation::Validations;
use self::versions::Versions;
use crate::world::{Emulation, World};

/// How many times as long the search goes on before it says that nothing passes, or nothing fails.
const PERSISTENCE: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Problem {
    InitContainer,
    EphemeralContainer,
    SecondItem,
    Controller,
    Update,
    NeverFails,
    NeverPasses,
    Error,
    Deletion,
    Unsettled,
    Undone,
    MutationRefused,
    NewlyRefused,
    NewlyAdmitted,
    MutatedDifferently,
    WritesDifferently,
}

impl Problem {
    /// Its name, and what it is.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::InitContainer => (
                "init-container",
                "what is refused in a container is admitted in an init container",
            ),
            Self::EphemeralContainer => (
                "ephemeral-container",
                "what is refused in a container is admitted through kubectl debug",
            ),
            Self::SecondItem => {
                ("second-item", "what is refused in a list's first item is admitted in its second")
            }
            Self::Controller => {
                ("controller", "a workload is admitted, and then its Pods are refused")
            }
            Self::Update => ("update", "what is refused at creation is admitted as an update"),
            Self::NeverFails => ("never-fails", "no object failed this rule"),
            Self::NeverPasses => ("never-passes", "no object passed this rule"),
            Self::Error => ("error", "a valid object makes this rule end in an error"),
            Self::Deletion => ("deletion", "this rule also refuses deletions, and does not say so"),
            Self::Unsettled => ("unsettled", "this mutation changes its own result"),
            Self::Undone => ("undone", "two mutations undo each other"),
            Self::MutationRefused => {
                ("mutation-refused", "a policy refuses the result of this mutation")
            }
            Self::NewlyRefused => ("newly-refused", "only the new version refuses this object"),
            Self::NewlyAdmitted => ("newly-admitted", "only the old version refuses this object"),
            Self::MutatedDifferently => {
                ("mutated-differently", "the two versions change this object differently")
            }
            Self::WritesDifferently => (
                "writes-differently",
                "the two versions generate, change or delete other things because of this object",
            ),
        }
    }
}

pub struct Example {
    pub label: &'static str,
    pub case: Case,
}

impl Example {
    fn new(label: &'static str, case: Case) -> Self {
        Self { label, case }
    }
}

pub struct Finding {
    pub problem: Problem,
    pub policy: Arc<Policy>,
    /// Empty for a CEL policy.
    pub rule: Str,
    /// In the policy.
    pub place: FieldPath,
    pub detail: String,
    pub examples: Vec<Example>,
}

/// Why nothing can be said about a policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotProbed {
    #[error("it neither validates nor mutates")]
    OtherStage,
    #[error("it looks things up")]
    Lookups,
    #[error("none of its kinds can be made: give a sample, or the kind's CRD")]
    NoKind,
    #[error("no object that was made is one that it judges: give a sample")]
    NotReached,
}

pub struct Probed {
    pub objects: usize,
    pub findings: Vec<Finding>,
}

pub struct Probe<'a> {
    pub world: &'a World,
    pub set: &'a PolicySet,
    pub samples: &'a [Value],
    pub seed: u64,
    /// How many objects are made for each policy.
    pub objects: usize,
}

impl Probe<'_> {
    /// `show` gets each object that the search makes.
    pub fn run(
        &self,
        policy: &Arc<Policy>,
        mut show: impl FnMut(&Value),
    ) -> Result<Probed, NotProbed> {
        if !policy.has_stage(Stage::Validate) && !policy.has_stage(Stage::Mutate) {
            return Err(NotProbed::OtherStage);
        }
        if policy.traits().reads.lookups {
            return Err(NotProbed::Lookups);
        }
        let settings = Settings::default();
        let trial = Trial { world: self.world, set: self.set, settings: &settings };
        let (mut maker, seeds) = self.prepare(&trial, policy, None)?;
        let (mut validations, mut mutations) =
            (Validations::new(&trial, policy), Mutations::new(&trial, policy));
        let limit = self.objects.saturating_mul(PERSISTENCE);
        let objects = search::explore(&trial, &mut maker, &seeds, limit, |round, object| {
            if round >= self.objects && !validations.is_one_sided() {
                return None;
            }
            show(object);
            let validated = policy.has_stage(Stage::Validate).then(|| validations.visit(object));
            let mutated = policy.has_stage(Stage::Mutate).then(|| mutations.visit(object));
            Some(validated.into_iter().chain(mutated).collect())
        });
        if !validations.has_verdicts() && !mutations.has_verdicts() {
            return Err(NotProbed::NotReached);
        }
        let reads = &policy.traits().reads;
        let reads_more = [
            reads.user,
            reads.roles,
            reads.old_object,
            reads.status,
            reads.namespace_object,
            reads.clock,
        ];
        let mut findings = validations.findings(!maker.is_partial && !reads_more.contains(&true));
        let others =
            self.set.policies().filter(|it| it.id() != policy.id() && !it.traits().reads.lookups);
        findings.extend(mutations.findings(&Vec::from_iter(others)));
        Ok(Probed { objects, findings })
    }

    /// Searches with the words of `policy`, which is of either version, for what the two decide differently.
    pub fn compare(&self, policy: &Arc<Policy>, old_set: &PolicySet) -> Result<Probed, NotProbed> {
        let settings = Settings::default();
        let (own, other) =
            if self.set.contains(policy.id()) { (self.set, old_set) } else { (old_set, self.set) };
        let own = &Trial { world: self.world, set: own, settings: &settings };
        let namesake = other.policies().find(|it| it.name() == policy.name());
        if policy.traits().reads.lookups && self.world.emulation != Emulation::Cluster {
            return Err(NotProbed::Lookups);
        }
        let (mut maker, seeds) = self.prepare(own, policy, namesake)?;
        let (mut validations, mut mutations) =
            (Validations::new(own, policy), Mutations::new(own, policy));
        let (versions, mut found, mut is_judged) =
            (Versions::new(own, self.set, old_set), BTreeMap::new(), false);
        let objects = search::explore(own, &mut maker, &seeds, self.objects, |_, object| {
            if let Some((problem, _)) = versions.disagreement(object, &mut is_judged) {
                found.entry(problem).or_insert_with(|| object.clone());
            }
            Some(validations.visit(object) + &mutations.visit(object))
        });
        let is_for_admission = policy.has_stage(Stage::Validate) || policy.has_stage(Stage::Mutate);
        let has_verdicts = validations.has_verdicts() || mutations.has_verdicts();
        if found.is_empty() && !has_verdicts && (is_for_admission || !is_judged) {
            return Err(NotProbed::NotReached);
        }
        let findings = found.into_values().filter_map(|it| versions.finding(policy, it));
        Ok(Probed { objects, findings: findings.collect() })
    }

    fn prepare(
        &self,
        trial: &Trial<'_>,
        policy: &Policy,
        namesake: Option<&Arc<Policy>>,
    ) -> Result<(Maker, Vec<Value>), NotProbed> {
        let seeds = Some(search::seeds(trial, policy, self.samples)).filter(|it| !it.is_empty());
        let mut dictionary = Dictionary::default();
        dictionary.add_policy(policy.document());
        namesake.iter().for_each(|it| dictionary.add_policy(it.document()));
        Ok((Maker::new(dictionary, self.seed), seeds.ok_or(NotProbed::NoKind)?))
    }
}
