//! What a policy would do if a finding were mended.

use std::sync::Arc;

use kanon_engine::{Outcome, Policy, Request, Settings, Stage};
use kanon_value::Str;

use super::trial::{Trial, objects, rule_of};
use super::{Finding, Probe, Problem};

/// A request, and the result that a rule should have for it.
pub struct Remedy {
    pub request: Request,
    /// For a refused mutation, the policy that refuses it.
    pub policy: Arc<Policy>,
    pub rule: Str,
    pub outcome: Outcome,
    /// Whether some way to mend the policy gives another outcome.
    pub is_guess: bool,
}

impl Probe<'_> {
    /// The error says why no one result is right.
    pub fn remedy(&self, finding: &Finding) -> Result<Remedy, &'static str> {
        const UNREPEATABLE: &str = "its example does not show it again";
        let settings = Settings::default();
        let trial = Trial { world: self.world, set: self.set, settings: &settings };
        let Finding { policy, rule, examples, .. } = finding;
        let case = &examples.last().ok_or(UNREPEATABLE)?.case;
        let request = trial.request(case);
        let expecting = |outcome, is_guess| Remedy {
            request: request.clone(),
            policy: policy.clone(),
            rule: rule.clone(),
            outcome,
            is_guess,
        };
        let mutated = || trial.mutate(policy, &request).ok_or(UNREPEATABLE);
        match finding.problem {
            Problem::InitContainer
            | Problem::EphemeralContainer
            | Problem::SecondItem
            | Problem::Controller
            | Problem::Update => Ok(expecting(Outcome::Fail, false)),
            Problem::Error => Ok(expecting(Outcome::Pass, true)),
            Problem::Deletion if policy.kind().has_rules() => Ok(expecting(Outcome::Skip, false)),
            Problem::Deletion => Err("a row cannot expect that a CEL policy does not match"),
            Problem::Unsettled => {
                // What a mutation that changes nothing comes to.
                let idle = if policy.kind().has_rules() { Outcome::Skip } else { Outcome::Pass };
                Ok(Remedy { request: mutated()?, ..expecting(idle, true) })
            }
            Problem::MutationRefused => {
                let after = mutated()?;
                let mut others = self.set.policies().filter(|it| !it.traits().reads.lookups);
                let refuser = others.find_map(|other| {
                    let results = |request| trial.run(other, Stage::Validate, request).rules;
                    let refusal = results(&after).into_iter().find(objects)?;
                    (!results(&request).iter().any(objects))
                        .then(|| (other.clone(), rule_of(other, &refusal)))
                });
                let (policy, rule) = refuser.ok_or(UNREPEATABLE)?;
                Ok(Remedy { policy, rule, ..expecting(Outcome::Pass, true) })
            }
            Problem::NeverFails => Err("only its author knows an object that should fail"),
            Problem::NeverPasses => Err("only its author knows an object that should pass"),
            Problem::Undone => Err("either mutation may be the one that is meant"),
            Problem::NewlyRefused
            | Problem::NewlyAdmitted
            | Problem::MutatedDifferently
            | Problem::WritesDifferently => Err("either version may be the one that is meant"),
        }
    }
}
