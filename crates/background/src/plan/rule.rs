//! What a generate rule does for one trigger.

use kanon_client::metadata;
use kanon_engine::{Operation, Request, RuleResult};

use super::deletion::Removal;
use crate::index::Reasons;
use crate::rules::{Applicability, Rule};

#[derive(Clone, Copy)]
pub enum RulePlan<'a> {
    Nothing,
    /// Write the downstreams that the result asks for.
    Generate(&'a RuleResult, Allowed),
    /// Delete the downstreams if the rule applied to the old object.
    DeleteIfItApplied,
    Delete,
}

/// The writes that one run of a rule may make.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allowed {
    pub create: bool,
    pub update: bool,
    /// What becomes of the downstreams that the rule no longer asks for.
    pub stale: Option<Removal>,
    /// Whether to keep the trigger in the index, so that its downstreams are restored.
    pub track: bool,
    /// Whether an admitted request is behind the run, and not a resync or a repair.
    pub is_requested: bool,
}

fn is_for_stored_object(request: &Request) -> bool {
    request.subresource.is_empty() && request.operation != Operation::Delete
}

/// The updates of a terminating trigger must not bring back what its deletion removed.
pub fn ignores(rule: &Rule<'_>, request: &Request) -> bool {
    rule.synchronize && is_for_stored_object(request) && metadata::is_terminating(&request.object)
}

/// For an admitted request. Unless it `took_place`, only the change of its object counts.
pub fn for_request<'a>(
    rule: &Rule<'_>,
    applicability: Applicability<'a>,
    request: &Request,
    took_place: bool,
) -> RulePlan<'a> {
    match applicability {
        Applicability::Applies(result) if took_place && rule.may_trigger(request) => {
            let track = rule.synchronize && is_for_stored_object(request);
            let allowed = Allowed {
                create: true,
                update: rule.synchronize || !rule.is_classic(),
                stale: (track && !rule.is_classic()).then_some(Removal::Delete),
                track,
                is_requested: true,
            };
            RulePlan::Generate(result, allowed)
        }
        Applicability::Applies(_) if request.operation != Operation::Delete => RulePlan::Nothing,
        Applicability::Excepted => RulePlan::Nothing,
        _ if rule.may_unmatch(request) => RulePlan::DeleteIfItApplied,
        _ => RulePlan::Nothing,
    }
}

/// Whether `rule` has to run on a stored trigger that is queued for `reasons`.
pub fn is_due(rule: &Rule<'_>, reasons: Reasons, is_tracked: bool) -> bool {
    if reasons.resync {
        // Only running a GeneratingPolicy shows which kinds it may have generated.
        rule.existing || (rule.synchronize && (is_tracked || !rule.is_classic()))
    } else {
        rule.synchronize && reasons.drifted && is_tracked
    }
}

/// A trigger that is reconciled with no request behind it.
#[derive(Clone, Copy, Debug, Default)]
pub struct StoredTrigger {
    pub reasons: Reasons,
    /// Whether the rule synchronizes, and has applied to the trigger before.
    pub is_tracked: bool,
    /// Whether the rule would select its creation.
    pub is_selected: bool,
    /// Whether the policy gives the same result each time.
    pub is_repeatable: bool,
}

impl StoredTrigger {
    fn generates_existing(&self, rule: &Rule<'_>) -> bool {
        self.reasons.resync && rule.existing && self.is_selected
    }

    /// Any other trigger is evaluated only to find its downstreams, and nothing is reported of it.
    pub fn may_have_downstreams(&self, rule: &Rule<'_>) -> bool {
        self.is_tracked || self.generates_existing(rule)
    }
}

pub fn for_stored<'a>(
    rule: &Rule<'_>,
    applicability: Applicability<'a>,
    trigger: StoredTrigger,
) -> RulePlan<'a> {
    let StoredTrigger { reasons, is_tracked, is_repeatable, .. } = trigger;
    // A routine resync must not replace a generated password with another.
    let rewrites = is_repeatable || reasons.drifted || reasons.policy_changed;
    let is_certain_change = is_repeatable && reasons.policy_changed;
    match applicability {
        Applicability::Applies(result) => {
            let stale = if rule.is_classic() {
                is_certain_change.then_some(Removal::Release)
            } else {
                (is_repeatable || reasons.policy_changed).then_some(Removal::Delete)
            };
            let allowed = Allowed {
                create: trigger.generates_existing(rule) || (is_tracked && rewrites),
                update: rule.synchronize && rewrites,
                stale,
                track: rule.synchronize && trigger.may_have_downstreams(rule),
                is_requested: false,
            };
            RulePlan::Generate(result, allowed)
        }
        Applicability::DoesNotApply if is_tracked && is_certain_change && !rule.is_classic() => {
            RulePlan::Delete
        }
        Applicability::DoesNotApply | Applicability::Excepted => RulePlan::Nothing,
    }
}

#[cfg(test)]
mod tests {
    use kanon_engine::{Origin, Outcome};
    use kanon_value::value;

    use super::*;
    use crate::rules::Applicability::*;
    use crate::rules::tests::{result, variants};

    const RESYNC: Reasons = Reasons { resync: true, policy_changed: false, drifted: false };
    const CHANGED: Reasons = Reasons { policy_changed: true, ..RESYNC };
    const DRIFTED: Reasons = Reasons { resync: false, drifted: true, ..RESYNC };

    fn words(plan: RulePlan<'_>) -> String {
        let flags = match plan {
            RulePlan::Nothing => vec![],
            RulePlan::DeleteIfItApplied => vec![(true, "unmatch")],
            RulePlan::Delete => vec![(true, "delete")],
            RulePlan::Generate(_, allowed) => vec![
                (allowed.create, "create"),
                (allowed.update, "update"),
                (allowed.track, "track"),
                (allowed.stale == Some(Removal::Delete), "prune"),
                (allowed.stale == Some(Removal::Release), "release"),
            ],
        };
        flags.iter().filter(|it| it.0).map(|it| it.1).collect::<Vec<_>>().join(" ")
    }

    fn request(operation: Operation) -> Request {
        let namespace =
            value!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "n"}});
        Request::create(Origin::Background, namespace, "namespaces").with_operation(operation)
    }

    #[test]
    fn a_request_generates_or_unmatches() {
        use Operation::*;
        let passed = &result(Outcome::Pass, Vec::new());
        let generates =
            ["create update track", "create update track prune", "create", "create update"];
        let unmatches = ["unmatch", "unmatch", "", ""];
        for (row, (operation, applicability, took_place, expected)) in [
            (Create, Applies(passed), true, generates),
            (Update, Applies(passed), true, generates),
            (Update, Applies(passed), false, [""; 4]),
            (Create, DoesNotApply, true, [""; 4]),
            (Update, DoesNotApply, true, unmatches),
            (Update, DoesNotApply, false, unmatches),
            (Update, Excepted, true, [""; 4]),
            (Delete, Applies(passed), true, unmatches),
            (Delete, DoesNotApply, true, unmatches),
            (Delete, Excepted, true, [""; 4]),
        ]
        .into_iter()
        .enumerate()
        {
            let plan = |rule| for_request(&rule, applicability, &request(operation), took_place);
            assert_eq!(variants().map(plan).map(words), expected, "row {row}");
        }
    }

    #[test]
    fn a_rule_that_lists_delete_generates_on_a_deletion_and_tracks_nothing() {
        let passed = &result(Outcome::Pass, Vec::new());
        let mut rule = variants()[0];
        rule.triggers_on_delete = true;
        let plans = [Applies(passed), DoesNotApply]
            .map(|it| words(for_request(&rule, it, &request(Operation::Delete), true)));
        assert_eq!(plans, ["create update", ""]);
    }

    #[test]
    fn a_synchronized_rule_ignores_the_updates_of_a_terminating_trigger() {
        let mut update = request(Operation::Update);
        assert_eq!(variants().map(|rule| ignores(&rule, &update)), [false; 4]);
        update.object.set_at(&["metadata", "deletionTimestamp"], "2030-01-01T00:00:00Z");
        assert_eq!(variants().map(|rule| ignores(&rule, &update)), [true, true, false, false]);
    }

    #[test]
    fn a_tracked_trigger_is_rewritten_only_if_that_is_repeatable_or_something_changed() {
        let passed = &result(Outcome::Pass, Vec::new());
        let (write, prune) = ("create update track", "create update track prune");
        for (applicability, reasons, is_repeatable, expected) in [
            (Applies(passed), RESYNC, true, [write, prune]),
            (Applies(passed), RESYNC, false, ["track", "track"]),
            (Applies(passed), DRIFTED, false, [write, write]),
            (Applies(passed), CHANGED, true, ["create update track release", prune]),
            (Applies(passed), CHANGED, false, [write, prune]),
            (DoesNotApply, RESYNC, true, ["", ""]),
            (DoesNotApply, CHANGED, true, ["", "delete"]),
            (DoesNotApply, CHANGED, false, ["", ""]),
            (Excepted, CHANGED, true, ["", ""]),
        ] {
            let trigger =
                StoredTrigger { reasons, is_repeatable, is_tracked: true, is_selected: true };
            let plans = variants().map(|rule| words(for_stored(&rule, applicability, trigger)));
            assert_eq!(plans[..2], expected, "{trigger:?}");
        }
    }

    #[test]
    fn an_untracked_trigger_gets_downstreams_only_by_generate_existing() {
        let passed = &result(Outcome::Pass, Vec::new());
        for (existing, is_selected, reasons, expected) in [
            (true, true, RESYNC, true),
            (false, true, RESYNC, false),
            (true, false, RESYNC, false),
            (true, true, DRIFTED, false),
        ] {
            for mut rule in variants() {
                rule.existing = existing;
                let trigger = StoredTrigger { reasons, is_selected, ..StoredTrigger::default() };
                let plan = words(for_stored(&rule, Applies(passed), trigger));
                assert_eq!(plan.contains("create"), expected, "{existing} {trigger:?}");
            }
        }
    }

    #[test]
    fn only_a_synchronized_rule_runs_again() {
        for (reasons, is_tracked, expected) in [
            (RESYNC, true, [true, true, false, false]),
            (RESYNC, false, [false, true, false, false]),
            (DRIFTED, true, [true, true, false, false]),
            (DRIFTED, false, [false; 4]),
            (Reasons::default(), true, [false; 4]),
        ] {
            let due = variants().map(|rule| is_due(&rule, reasons, is_tracked));
            assert_eq!(due, expected, "{reasons:?} {is_tracked}");
        }
    }
}
