//! A background scan of one stored object.

use rustc_hash::FxHashSet;

use crate::admission::Exclusions;
use crate::classic::Rule;
use crate::set::EVERYWHERE;
use crate::trace::Trace;
use crate::{
    Environment, Evaluation, Policy, PolicyFamily, PolicyId, PolicyResult, PolicySet, Request,
    Settings, Stage, assess_exceptions,
};

/// All that [`stages`] may give.
const SCANNED: &[Stage] = &[Stage::Mutate, Stage::VerifyImages, Stage::Validate];

#[derive(Clone, Copy, Default)]
pub struct ScanOptions<'a> {
    /// Those of the set's policies that are to run, if not all.
    pub policies: Option<&'a FxHashSet<PolicyId>>,
    /// Only its resource filters count, since a scan has no user.
    pub exclusions: Option<&'a Exclusions>,
    /// The stages in which classic rules do not run.
    pub disabled_stages: &'a [Stage],
    /// Whether to find out which exceptions are needed.
    pub assesses_exceptions: bool,
    /// With a trace, the policies that have no result are among the results too.
    pub trace: Option<&'a Trace>,
}

/// The results for the object of `request`, whose origin is [`crate::Origin::Scan`]. Each policy
/// sees the object as it is stored.
pub fn scan(
    set: &PolicySet,
    request: &Request,
    environment: &dyn Environment,
    settings: &Settings,
    options: ScanOptions<'_>,
) -> Vec<PolicyResult> {
    let Request { kind, namespace, name, .. } = request;
    if options.exclusions.is_some_and(|it| it.filters(kind, "", namespace, name)) {
        return Vec::new();
    }
    let evaluation =
        || Evaluation::new(set, request, environment, settings).observed(options.trace, None);
    // Validation changes nothing, so those policies share one evaluation, and its work.
    let mut validation = evaluation();
    let mut results = Vec::new();
    let policies: Vec<_> = match options.trace {
        Some(_) => set.policies().collect(),
        None => set.candidates_in(SCANNED, request, EVERYWHERE).map(|it| &it.policy).collect(),
    };
    let is_wanted = |policy: &Policy| options.policies.is_none_or(|it| it.contains(&policy.id()));
    for policy in policies.into_iter().filter(|it| is_wanted(it)) {
        let is_classic = policy.kind().has_rules();
        let runs = |stage: &&Stage| {
            policy.has_stage(**stage) && !(is_classic && options.disabled_stages.contains(stage))
        };
        for &stage in stages(policy).iter().filter(runs) {
            let mut result = match stage {
                Stage::Validate => validation.run_policy(stage, policy),
                _ => evaluation().run_policy(stage, policy),
            };
            if stage == Stage::Validate && is_classic && policy.has_stage(Stage::VerifyImages) {
                result
                    .rules
                    .retain(|it| rule_named(policy, &it.rule).and_then(stage_of) == Some(stage));
            }
            if options.assesses_exceptions {
                assess_exceptions(&mut result, set, request, environment, settings);
            }
            if !result.rules.is_empty() || options.trace.is_some() {
                results.push(result);
            }
        }
    }
    results
}

/// The stages that a scan runs for `policy`.
pub fn stages(policy: &Policy) -> &'static [Stage] {
    let has_targets = policy.as_cel().is_some_and(|cel| cel.switches().has_targets);
    match policy.kind().family() {
        _ if !policy.traits().background => &[],
        PolicyFamily::Rules => &[Stage::Validate, Stage::VerifyImages],
        PolicyFamily::Validating
        | PolicyFamily::ImageValidating
        | PolicyFamily::NativeValidating => &[Stage::Validate],
        PolicyFamily::Mutating if has_targets => &[],
        PolicyFamily::Mutating | PolicyFamily::NativeMutating => &[Stage::Mutate],
        PolicyFamily::Generating | PolicyFamily::Deleting | PolicyFamily::Cleanup => &[],
    }
}

/// Native policies are reported on request, and the others unless they opt out.
pub fn is_reported(policy: &Policy) -> bool {
    let label = |key| policy.document().at(&["metadata", "labels", key]).as_str();
    if policy.kind().is_native() {
        label("reports.kyverno.io/enabled") == Some("true")
    } else {
        !policy.has_stage(Stage::Delete) && label("reports.kyverno.io/disabled").is_none()
    }
}

/// The stage that gives a rule's verdict. An image rule has a second look while validating.
pub fn stage_of(rule: &Rule) -> Option<Stage> {
    Stage::ALL.into_iter().find(|stage| rule.has_stage(*stage))
}

pub fn rule_named<'a>(policy: &'a Policy, name: &str) -> Option<&'a Rule> {
    policy.as_rules()?.rules().iter().find(|rule| rule.name() == name)
}
