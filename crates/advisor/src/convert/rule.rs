//! What the conversions of all rules share: which requests they are about, and under what conditions.

use kanon_api::classic::{self as api};
use kanon_api::{PodController, Typed};
use kanon_engine::classic::{FilterUse, Rule};
use kanon_engine::{
    FailurePolicy, FieldError, GroupVersionKind, KindSelector, Operation, PolicyFamily,
};
use kanon_value::{FieldPath, Value, value};

use super::Source;
use super::cel::{self, Cel, FALSE, all};
use super::conditions::{self, OnMissing};
use super::selection::audience::MatchAndExclude;
use super::selection::kinds::{MatchedRequests, View};
use super::selection::match_conditions::MatchConditions;
use super::variables::scope::{Collected, QUOTED_OBJECTS, Scope, operation};

/// The spec of one policy.
#[derive(Clone)]
pub struct Draft {
    pub family: PolicyFamily,
    /// What tells its name from those of the rule's other policies.
    pub suffix: String,
    pub spec: Value,
}

/// The policies for one rule.
pub struct Drafts {
    pub policies: Vec<Draft>,
    pub target: MatchedRequests,
    pub collected: Collected,
}

/// A rule as written, with the rules that autogen made from it.
pub struct SourceRule<'a> {
    pub source: Source<'a>,
    pub spec: &'a api::Spec,
    pub rule: &'a Rule,
    pub derived: Vec<&'a Rule>,
}

impl SourceRule<'_> {
    pub fn path(&self, keys: &[&str]) -> FieldPath {
        self.rule.path().concat(&FieldPath::of(keys))
    }

    pub fn refuse<T>(&self, keys: &[&str], why: &str) -> Result<T, FieldError> {
        Err(FieldError::new(&self.path(keys), why))
    }

    /// Whether some expression has `text` in it.
    pub fn mentions(&self, text: &str) -> bool {
        let mut found = false;
        kanon_engine::checks::walk(
            &self.rule.source().encode(),
            &mut FieldPath::root(),
            &mut |_, part| {
                found |= part.as_str().is_some_and(|it| it.contains(text));
            },
        );
        found
    }

    /// Autogen, unless the rule also reads the workload itself.
    pub fn usual_view(&self) -> View {
        match self.derived.is_empty() {
            true => View::AsSent,
            false if QUOTED_OBJECTS.iter().any(|(quoted, _)| self.mentions(quoted)) => {
                View::Workloads
            }
            false => View::Autogen,
        }
    }

    /// A rule that writes other objects acts on a deletion only if it says so.
    pub fn is_triggered_by(&self, operation: Operation) -> bool {
        let mut listed =
            self.rule.source().r#match.filters().flat_map(|it| &it.resources.operations);
        operation != Operation::Delete || listed.any(|it| *it == api::Operation::Delete)
    }

    fn controllers(&self) -> Result<Vec<&'static PodController>, FieldError> {
        let built_in = |selector: &KindSelector| {
            let kind = |it: &PodController| GroupVersionKind::new(&it.api_version(), it.kind);
            PodController::ALL.iter().find(|it| selector.matches_kind(&kind(it)))
        };
        let controllers: Option<_> =
            self.derived.iter().flat_map(|it| it.kinds()).map(built_in).collect();
        controllers.map_or_else(
            || self.refuse(&["match"], "autogen for a custom workload is not converted"),
            Ok,
        )
    }
}

/// One rule, while it is converted.
pub struct Frame<'a> {
    pub rule: &'a SourceRule<'a>,
    pub audience: MatchAndExclude<'a>,
    pub target: MatchedRequests,
    collected: Collected,
}

pub fn set_list(spec: &mut Value, key: &str, items: Vec<Value>) {
    if !items.is_empty() {
        spec.set_at(&[key], Value::from(items));
    }
}

impl<'a> Frame<'a> {
    /// The policy selects the operations that `is_wanted` accepts, and that the rule does not rule out.
    pub fn new(
        rule: &'a SourceRule<'a>,
        view: View,
        is_wanted: impl Fn(Operation) -> bool,
    ) -> Result<Self, FieldError> {
        let source = rule.rule.source();
        let (blocks, uses) = (
            (&source.r#match, source.exclude.as_deref()),
            [FilterUse::RuleMatch, FilterUse::RuleExclude],
        );
        let audience = MatchAndExclude::new(blocks, uses, rule.rule.path(), rule.source.catalog)?;
        let controllers = rule.controllers()?;
        if !controllers.is_empty() && !audience.is_only_pods() {
            return rule.refuse(
                &["match"],
                "autogen is converted only for a rule that is about Pods alone: split the rule",
            );
        }
        let target = |audience: &MatchAndExclude<'_>| MatchedRequests {
            controllers: controllers.clone(),
            may_be_unnamed: source.mutate.is_some(),
            ..audience.target(view)
        };
        let mut frame =
            Self { rule, target: target(&audience), audience, collected: Collected::default() };
        let scope = frame.with_context(frame.scope())?;
        let gate = all([frame.preconditions(&scope)?, !frame.audience.excluded(&scope)?]);
        frame.audience.narrow(|it| {
            is_wanted(it) && gate.clone().given(&operation(), &[it.as_str()]) != FALSE
        })?;
        Ok(Self { target: target(&frame.audience), collected: Collected::default(), ..frame })
    }

    /// It has neither the rule's context nor the policy's variables.
    pub fn scope(&self) -> Scope<'_> {
        self.rule.source.scope(&self.target, &self.collected)
    }

    pub fn with_context<'s>(&self, scope: Scope<'s>) -> Result<Scope<'s>, FieldError> {
        scope.with_context(&self.rule.rule.source().context, self.rule.rule.path())
    }

    pub fn note(&self, keys: &[&str], message: &str) {
        self.scope().note(&self.rule.path(keys), message);
    }

    pub fn preconditions(&self, scope: &Scope<'_>) -> Result<Cel, FieldError> {
        let source = self.rule.rule.source().preconditions.as_ref();
        conditions::translate(source, OnMissing::Error, &self.rule.path(&["preconditions"]), scope)
    }

    /// The conditions for `match` and `exclude`.
    pub fn selection(&self, scope: &Scope<'_>) -> Result<MatchConditions, FieldError> {
        let mut conditions = MatchConditions::for_webhook();
        let webhook =
            self.rule.spec.webhook_configuration.iter().flat_map(|it| &it.match_conditions);
        webhook.for_each(|it| conditions.push(it.encode()));
        conditions.add("match", self.audience.included(scope)?, scope);
        conditions.add("exclude", !self.audience.excluded(scope)?, scope);
        Ok(conditions)
    }

    /// Those, and the preconditions.
    pub fn conditions(&self, scope: &Scope<'_>) -> Result<MatchConditions, FieldError> {
        let mut conditions = self.selection(scope)?;
        conditions.add("require", self.preconditions(scope)?, scope);
        Ok(conditions)
    }

    /// Completes `spec`. A rule for Pods also checks `kubectl debug`, a subresource that autogen allows
    /// no rule for, so a spec that reads ephemeral containers gives a second policy.
    pub fn policies(
        &self,
        family: PolicyFamily,
        mut spec: Value,
        conditions: MatchConditions,
    ) -> Vec<Draft> {
        set_list(&mut spec, "matchConditions", conditions.into_values());
        add_variables(&mut spec, &self.collected);
        self.add_settings(family, &mut spec);
        let is_for_admission =
            family != PolicyFamily::Generating && spec.get("targetMatchConstraints").is_none();
        let reads_ephemeral = family == PolicyFamily::ImageValidating
            || spec.to_string().contains("ephemeralContainers");
        let ephemeral =
            self.audience.ephemeral_constraints().filter(|_| is_for_admission && reads_ephemeral);
        let ephemeral = ephemeral.map(|constraints| {
            let mut spec = spec.clone();
            spec.set_at(&["matchConstraints"], constraints);
            spec.set_at(&["evaluation", "background", "enabled"], false);
            Draft { family, suffix: "-ephemeral".into(), spec }
        });
        let listed = if self.target.view == View::Workloads {
            self.target.controllers.as_slice()
        } else {
            &[]
        };
        let constraints = self.audience.constraints(
            listed,
            family == PolicyFamily::Mutating,
            self.rule.source.catalog,
        );
        spec.set_at(&["matchConstraints"], constraints);
        if family != PolicyFamily::Generating && listed.is_empty() && self.audience.is_only_pods() {
            self.add_autogen(&mut spec);
        }
        [Draft { family, suffix: String::new(), spec }].into_iter().chain(ephemeral).collect()
    }

    fn add_autogen(&self, spec: &mut Value) {
        let (known, others): (Vec<&PodController>, Vec<_>) =
            self.target.controllers.iter().partition(|it| it.is_known_to_cel);
        if !others.is_empty() {
            let note = "a CEL policy's autogen leaves out ReplicationControllers; their Pods are still checked";
            self.scope().note(&FieldPath::of(&["kind"]), note);
        }
        if known.len() != PodController::known_to_cel().count() {
            let plurals: Value = known.iter().map(|it| it.plural).collect();
            spec.set_at(&["autogen", "podControllers", "controllers"], plurals);
        }
    }

    fn add_settings(&self, family: PolicyFamily, spec: &mut Value) {
        let (traits, rule) = (self.rule.source.policy.traits(), self.rule.rule.source());
        let generates = family == PolicyFamily::Generating;
        for (mode, is_on) in
            [("admission", traits.admission), ("background", traits.background || generates)]
        {
            if !is_on {
                spec.set_at(&["evaluation", mode, "enabled"], false);
            }
        }
        if let Some(seconds) = traits.timeout_seconds {
            spec.set_at(&["webhookConfiguration", "timeoutSeconds"], Value::Int(seconds.into()));
        }
        if traits.failure_policy == FailurePolicy::Ignore && !generates {
            spec.set_at(&["failurePolicy"], "Ignore");
        }
        if !rule.skip_background_requests && (generates || family == PolicyFamily::Mutating) {
            spec.set_at(&["evaluation", "skipBackgroundRequests"], false);
        }
        if !rule.report_properties.is_empty() {
            self.note(
                &["reportProperties"],
                "`reportProperties` are left out: write them as `auditAnnotations`",
            );
        }
    }

    pub fn finish(self, policies: Vec<Draft>) -> Drafts {
        Drafts { policies, target: self.target, collected: self.collected }
    }
}

/// Puts the collected variables that `spec` reads before its own.
pub fn add_variables(spec: &mut Value, collected: &Collected) {
    let (mut text, mut used) = (spec.to_string().replace("\\n", " "), Vec::new());
    for (name, value) in collected.variables.borrow().iter().rev() {
        if cel::mentions(&text, &format!("variables.{name}")) {
            text += &format!(" {value}");
            used.push(value!({"name": name, "expression": value.clone().in_order().pretty()}));
        }
    }
    used.reverse();
    used.extend_from_slice(spec.list_at(&["variables"]));
    set_list(spec, "variables", used);
}
