//! How `apply` and `test` run policies, to match Kyverno's command line.
//!
//! As in a cluster, the mutations come first, and in a cluster's order of kinds. But
//! - policies of one kind run in the order given, and each only once;
//! - a policy runs even if it is not for admission, and nothing is excluded;
//! - an ImageValidatingPolicy pins no digest.
//!
//! [`crate::Settings::kyverno_cli`] has the differences within a policy.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::{AdmissionChain, AdmitOptions, Decision};
use crate::{
    Environment, Payload, Policy, PolicyFamily, PolicyKind, PolicyResult, PolicySet, Request, Stage,
};

/// Each sees the mutations of those before it.
const ORDER: [(PolicyFamily, Stage); 13] = [
    (PolicyFamily::NativeMutating, Stage::Mutate),
    (PolicyFamily::Mutating, Stage::Mutate),
    (PolicyFamily::Rules, Stage::Mutate),
    (PolicyFamily::Rules, Stage::VerifyImages),
    (PolicyFamily::Rules, Stage::Validate),
    (PolicyFamily::Mutating, Stage::MutateExisting),
    (PolicyFamily::Validating, Stage::Validate),
    (PolicyFamily::Generating, Stage::Generate),
    (PolicyFamily::Rules, Stage::Generate),
    (PolicyFamily::NativeValidating, Stage::Validate),
    (PolicyFamily::ImageValidating, Stage::Validate),
    (PolicyFamily::Deleting, Stage::Delete),
    (PolicyFamily::Cleanup, Stage::Delete),
];

/// One policy in one stage. It gives at most one result.
pub struct Step {
    pub policy: Arc<Policy>,
    pub stage: Stage,
}

impl Step {
    /// A classic policy's rules for existing objects answer together with its other mutate rules.
    fn stages(&self) -> impl Iterator<Item = Stage> {
        let with_targets = self.stage == Stage::Mutate && self.policy.kind().has_rules();
        let stages = [self.stage].into_iter().chain(with_targets.then_some(Stage::MutateExisting));
        stages.filter(|stage| self.policy.has_stage(*stage))
    }

    /// How an input of kind `payload` is shown to the policy, if at all. A ValidatingPolicy for JSON
    /// also reads Kubernetes resources, as plain JSON.
    pub fn presents(&self, payload: Payload) -> Option<Payload> {
        use PolicyKind::*;
        let wanted = self.policy.as_cel().map_or(Payload::Kubernetes, |policy| policy.payload());
        match (payload, wanted, self.policy.kind()) {
            _ if payload == wanted => Some(payload),
            (Payload::Kubernetes, Payload::Json, ValidatingPolicy | NamespacedValidatingPolicy)
            | (Payload::Json, _, DeletingPolicy | ImageValidatingPolicy) => Some(Payload::Json),
            _ => None,
        }
    }
}

pub fn steps(set: &PolicySet) -> Vec<Step> {
    let steps = ORDER.into_iter().flat_map(|(family, stage)| {
        let policies = set.policies().filter(move |policy| policy.kind().family() == family);
        policies.map(move |policy| Step { policy: policy.clone(), stage })
    });
    steps.filter(|step| step.stages().next().is_some()).collect()
}

pub(super) fn admit(
    chain: &AdmissionChain,
    steps: &[Step],
    request: &Request,
    environment: &dyn Environment,
    options: AdmitOptions<'_>,
) -> Decision {
    let mut evaluation = chain.evaluation(request, environment, options);
    let is_traced = options.trace.is_some();
    let is_indexed = request.payload == Payload::Kubernetes && !is_traced;
    let mut candidates = [const { None }; Stage::ALL.len()];
    let mut is_candidate = |policy: &Arc<Policy>, stage: Stage| {
        let find = || FxHashSet::from_iter(chain.set.candidates(stage, request).map(|it| it.id()));
        let known = candidates.get_mut(stage as usize);
        known.is_some_and(|known| known.get_or_insert_with(find).contains(&policy.id()))
    };
    let mut results = Vec::new();
    for step @ Step { policy, stage } in steps {
        let mut found: Option<PolicyResult> = None;
        for own in step.stages().filter(|own| !is_indexed || is_candidate(policy, *own)) {
            let result = evaluation.run_policy(own, policy);
            match &mut found {
                Some(found) => found.rules.extend(result.rules),
                None => found = Some(PolicyResult { stage: *stage, ..result }),
            }
        }
        results
            .extend(found.filter(|it| is_traced || !it.rules.is_empty() || it.patched.is_some()));
    }
    evaluation.settle(&mut results);
    chain.mark_refusals(&mut results, options);
    let refusing = results.iter().flat_map(|result| &result.rules).find(|rule| rule.refuses);
    Decision {
        refusal: refusing.map(|rule| rule.message()),
        warnings: Vec::new(),
        object: evaluation.object().clone(),
        results,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_has_its_turn() {
        for family in PolicyFamily::ALL {
            assert!(ORDER.iter().any(|(listed, _)| listed == family), "{family:?}");
        }
    }
}
