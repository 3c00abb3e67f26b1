//! One validate rule as the spec of a ValidatingPolicy.

use kanon_api::admission::EXPRESSION_FIELDS;
use kanon_api::classic::{self as api, FailureAction};
use kanon_api::{PodController, Typed};
use kanon_engine::classic::Rule;
use kanon_engine::{FailurePolicy, FieldError, GroupVersionKind, KindSelector, Operation, Policy};
use kanon_value::{FieldPath, Value, value};

use super::audience::MatchAndExclude;
use super::body::Body;
use super::cel::{Cel, FALSE, all};
use super::conditions::{self, OnMissing};
use super::kinds::MatchedRequests;
use super::scope::{Collected, Scope, operation};
use super::template;

pub struct Draft {
    pub spec: Value,
    /// The same checks for the `ephemeralcontainers` subresource, which autogen allows no rule for.
    pub ephemeral_spec: Option<Value>,
    pub target: MatchedRequests,
    pub notes: Vec<FieldError>,
}

/// A rule as written, with the rules that autogen made from it.
pub struct SourceRule<'a> {
    pub policy: &'a Policy,
    pub spec: &'a api::Spec,
    pub rule: &'a Rule,
    pub derived: Vec<&'a Rule>,
}

/// Named match conditions, one for each part of `test`.
pub fn match_conditions(name: &str, test: Cel) -> Vec<Value> {
    let parts = test.in_order().conjuncts();
    // The parts of a guarded test may be split: a false condition outweighs an error in another.
    let condition = |(index, part): (usize, &Cel)| {
        let name = if parts.len() == 1 { name.to_owned() } else { format!("{name}-{}", index + 1) };
        value!({"name": name, "expression": part.pretty()})
    };
    parts.iter().enumerate().map(condition).collect()
}

fn set_list(spec: &mut Value, key: &str, items: Vec<Value>) {
    if !items.is_empty() {
        spec.set_at(&[key], Value::from(items));
    }
}

fn one_line(message: &str) -> String {
    message.split_whitespace().collect::<Vec<_>>().join(" ")
}

impl SourceRule<'_> {
    fn path(&self, keys: &[&str]) -> FieldPath {
        self.rule.path().concat(&FieldPath::of(keys))
    }

    fn validation(&self) -> Result<&api::Validation, FieldError> {
        let rule = self.rule.source();
        let refuse = |keys: &[&str], why| Err(FieldError::new(&self.path(keys), why));
        let overridden =
            "a ValidatingPolicy has one action for all namespaces: split the rule first";
        match &rule.validate {
            None => refuse(
                &["name"],
                "only validate rules are converted: move this one to a policy of its own",
            ),
            Some(it) if it.pod_security.is_some() => refuse(
                &["validate", "podSecurity"],
                "a ValidatingPolicy has no built-in Pod Security Standards",
            ),
            Some(it) if it.manifests.is_some() => refuse(
                &["validate", "manifests"],
                "a ValidatingPolicy cannot verify signed manifests",
            ),
            Some(it) if !it.failure_action_overrides.is_empty() => {
                refuse(&["validate", "failureActionOverrides"], overridden)
            }
            Some(it)
                if it.failure_action.is_none()
                    && !self.spec.validation_failure_action_overrides.is_empty() =>
            {
                Err(FieldError::new(
                    &FieldPath::of(&["spec", "validationFailureActionOverrides"]),
                    overridden,
                ))
            }
            Some(validation) => Ok(validation),
        }
    }

    fn preconditions(&self, scope: &Scope<'_>) -> Result<Cel, FieldError> {
        let source = self.rule.source().preconditions.as_ref();
        conditions::translate(source, OnMissing::Error, &self.path(&["preconditions"]), scope)
    }

    pub fn draft(&self, crds: &[Value]) -> Result<Draft, FieldError> {
        let (rule, path, validation) = (self.rule.source(), self.rule.path(), self.validation()?);
        let (body, has_autogen) =
            (Body::of(validation, path.join("validate")), !self.derived.is_empty());
        let mut audience = MatchAndExclude::new(rule, path, crds)?;
        let gate = {
            let (target, collected) = (audience.target(has_autogen), Collected::default());
            let scope =
                Scope::for_conditions(&target, &collected).with_context(&rule.context, path)?;
            all([self.preconditions(&scope)?, !audience.excluded(&scope)?])
        };
        let ignores_deletes = validation.cel.is_none() && body.ignores_deletes();
        audience.narrow(|it| {
            !(ignores_deletes && it == Operation::Delete)
                && gate.clone().given(&operation(), &[it.as_str()]) != FALSE
        })?;

        let (target, collected) = (audience.target(has_autogen), Collected::default());
        let outer = Scope::for_conditions(&target, &collected).with_context(&rule.context, path)?;
        let webhook = self.spec.webhook_configuration.iter().flat_map(|it| &it.match_conditions);
        let mut conditions: Vec<Value> = webhook.map(Typed::encode).collect();
        conditions.extend(match_conditions("match", audience.included(&outer)?));
        conditions.extend(match_conditions("not-excluded", !audience.excluded(&outer)?));
        let preconditions = self.preconditions(&outer)?;
        let mut spec = self.settings(validation, &target, &outer);
        if self
            .derived
            .iter()
            .flat_map(|rule| rule.kinds())
            .any(|it| it.kind == "ReplicationController")
        {
            outer.note(&FieldPath::of(&["kind"]), "a ValidatingPolicy's autogen leaves out ReplicationControllers; their Pods are still checked");
        }
        if let Some(cel) = &validation.cel {
            if preconditions.may_fail() && !rule.cel_preconditions.is_empty() {
                return Err(FieldError::new(
                    &self.path(&["preconditions"]),
                    "these may be an error, which a false `celPreconditions` entry would hide: give each field a default with `||`",
                ));
            }
            conditions.extend(match_conditions("precondition", preconditions));
            conditions.extend(rule.cel_preconditions.iter().map(Typed::encode));
            self.copy_cel(cel, &validation.message, &target, &mut spec)?;
        } else {
            let applies = body.translate(None, &outer)?.applies;
            // On its own, a false condition would outweigh an error in the preconditions.
            if preconditions.may_fail() {
                conditions.extend(match_conditions("precondition", all([preconditions, applies])));
            } else {
                conditions.extend(match_conditions("precondition", preconditions));
                conditions.extend(match_conditions("has-something-to-check", applies));
            }
            let inner =
                Scope::for_validations(&target, &collected).with_context(&rule.context, path)?;
            // Among the parts that must all hold, a false one refuses as an error does.
            let parts = body.translate(None, &inner)?.holds.conjuncts();
            let holds = all(parts.into_iter().map(Cel::in_order));
            let check = self.with_message(&holds, &validation.message, &inner);
            set_list(&mut spec, "validations", vec![check]);
            let variables = collected.variables.take().into_iter();
            set_list(
                &mut spec,
                "variables",
                variables
                    .map(|(name, it)| value!({"name": name, "expression": it.pretty()}))
                    .collect(),
            );
        }
        set_list(&mut spec, "matchConditions", conditions);

        let reads_ephemeral = selects_field(&spec, "ephemeralContainers");
        let ephemeral_spec =
            audience.ephemeral_constraints().filter(|_| reads_ephemeral).map(|constraints| {
                let mut spec = spec.clone();
                spec.set_at(&["matchConstraints"], constraints);
                spec.set_at(&["evaluation", "background", "enabled"], false);
                spec
            });
        spec.set_at(&["matchConstraints"], audience.constraints());
        if let Some(controllers) = self.controllers(&audience)? {
            spec.set_at(&["autogen", "podControllers", "controllers"], controllers);
        }
        Ok(Draft { spec, ephemeral_spec, target, notes: collected.notes.into_inner() })
    }

    /// The list of controllers, unless the default is right.
    fn controllers(&self, audience: &MatchAndExclude<'_>) -> Result<Option<Value>, FieldError> {
        let kinds = self.derived.iter().flat_map(|rule| rule.kinds());
        let plural = |selector: &KindSelector| {
            let kind = |it: &PodController| GroupVersionKind::new(&it.api_version(), it.kind);
            let mut built_in = PodController::ALL.iter();
            built_in.find(|it| selector.matches_kind(&kind(it))).map_or("", |it| it.plural)
        };
        let mut plurals =
            Vec::from_iter(kinds.map(plural).filter(|it| *it != "replicationcontrollers"));
        plurals.sort();
        plurals.dedup();
        let mut known = Vec::from_iter(PodController::known_to_cel().map(|it| it.plural));
        known.sort_unstable();
        let is_possible = audience.is_only_pods() && plurals.iter().all(|it| known.contains(it));
        match is_possible {
            true if plurals == known => Ok(None),
            true => Ok(Some(plurals.into_iter().collect())),
            false if self.derived.is_empty() => Ok(None),
            false => Err(FieldError::new(
                &self.path(&["match"]),
                "a ValidatingPolicy's autogen needs a rule for Pods alone, and a custom controller is not converted",
            )),
        }
    }

    fn settings(
        &self,
        validation: &api::Validation,
        target: &MatchedRequests,
        scope: &Scope<'_>,
    ) -> Value {
        let (traits, rule) = (self.policy.traits(), self.rule.source());
        let action = validation.failure_action.unwrap_or(self.spec.validation_failure_action);
        let is_enforced = action == FailureAction::Enforce;
        let mut spec = match (is_enforced, self.spec.emit_warning) {
            (true, _) => value!({"validationActions": ["Deny"]}),
            (false, true) => value!({"validationActions": ["Audit", "Warn"]}),
            (false, false) => value!({"validationActions": ["Audit"]}),
        };
        for (mode, is_on) in [("admission", traits.admission), ("background", traits.background)] {
            if !is_on {
                spec.set_at(&["evaluation", mode, "enabled"], false);
            }
        }
        if let Some(seconds) = traits.timeout_seconds {
            spec.set_at(&["webhookConfiguration", "timeoutSeconds"], Value::Int(seconds.into()));
        }
        if traits.failure_policy == FailurePolicy::Ignore {
            spec.set_at(&["failurePolicy"], "Ignore");
            if is_enforced {
                scope.note(&self.path(&["name"]), "an error in a ValidatingPolicy's validation refuses the request, even under `failurePolicy: Ignore`");
            }
        }
        let tolerates = validation.allow_existing_violations && validation.cel.is_none();
        if is_enforced
            && tolerates
            && [Operation::Create, Operation::Update]
                .iter()
                .all(|it| target.operations.contains(it))
        {
            scope.note(&self.path(&["name"]), "the classic rule allows updates of resources that already violate it; a ValidatingPolicy refuses them");
        }
        if !rule.report_properties.is_empty() {
            scope.note(
                &self.path(&["reportProperties"]),
                "these are left out: write them as `auditAnnotations`",
            );
        }
        spec
    }

    fn with_message(&self, test: &Cel, message: &str, scope: &Scope<'_>) -> Value {
        let (mut validation, message) = (value!({"expression": test.pretty()}), one_line(message));
        match message.contains("{{").then(|| template::message(&message, scope)) {
            Some(Ok(expression)) => {
                validation.set_at(&["messageExpression"], expression.to_string())
            }
            None if message.is_empty() => {}
            None => validation.set_at(&["message"], message),
            Some(Err(_)) => {
                scope.note(
                    &self.path(&["validate", "message"]),
                    "the variables in this message are kept as text",
                );
                validation.set_at(&["message"], message);
            }
        }
        validation
    }

    fn copy_cel(
        &self,
        cel: &api::Cel,
        message: &str,
        target: &MatchedRequests,
        spec: &mut Value,
    ) -> Result<(), FieldError> {
        let path = self.path(&["validate", "cel"]);
        if cel.param_kind.is_some() {
            return Err(FieldError::new(
                &path.join("paramKind"),
                "a ValidatingPolicy has no parameters: read them with `resource.Get`",
            ));
        }
        let text = self.rule.source().encode().to_string().replace(' ', "").replace("!=", "==");
        let compares = |name: &str| {
            text.contains(&format!("{name}==null")) || text.contains(&format!("null=={name}"))
        };
        let sees = |operation| target.operations.contains(&operation);
        if (compares("oldObject") && sees(Operation::Create))
            || (compares("object") && sees(Operation::Delete))
        {
            return Err(FieldError::new(
                &path,
                "in a ValidatingPolicy a missing object is not null: test `request.operation` instead",
            ));
        }
        let validations = cel.expressions.iter().map(|validation| {
            let mut written = validation.encode();
            if validation.message.is_empty() && !message.is_empty() {
                written.set_at(&["message"], one_line(message));
            }
            written
        });
        set_list(spec, "validations", validations.collect());
        set_list(spec, "variables", cel.variables.iter().map(Typed::encode).collect());
        set_list(
            spec,
            "auditAnnotations",
            cel.audit_annotations.iter().map(Typed::encode).collect(),
        );
        Ok(())
    }
}

/// Whether an expression in `spec` selects a field called `name`, of any value.
fn selects_field(spec: &Value, name: &str) -> bool {
    let mut found = false;
    kanon_engine::checks::walk(spec, &mut FieldPath::root(), &mut |_, part| {
        let sources = EXPRESSION_FIELDS.into_iter().filter_map(|key| part.get(key)?.as_str());
        for tree in sources.filter_map(|source| kanon_cel::parse(source).ok()) {
            tree.walk(&mut |node| {
                found |= node.selection().is_some_and(|(_, field)| field == name)
            });
        }
    });
    found
}
