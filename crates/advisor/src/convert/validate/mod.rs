//! A validate rule as a ValidatingPolicy, or as one for each action if that depends on the namespace.

mod body;
mod pod_security;

use kanon_api::Typed;
use kanon_api::admission::ParameterNotFoundAction;
use kanon_api::classic::{self as api, FailureAction};
use kanon_engine::{FailurePolicy, FieldError, Operation, PolicyFamily};
use kanon_value::{Value, value};

use self::body::Body;
use super::cel::{self, Cel, FALSE, TRUE, all, choice, raw};
use super::rule::{Draft, Drafts, Frame, SourceRule, set_list};
use super::selection::filters::{fits_any, is_namespace, selects_namespace};
use super::selection::kinds::Resource;
use super::selection::match_conditions::MatchConditions;
use super::variables::lookups::Collection;
use super::variables::scope::Scope;
use super::variables::template;
use super::variables::term::{Shape, Term};

pub fn convert(rule: &SourceRule<'_>, validation: &api::Validation) -> Result<Drafts, FieldError> {
    if validation.manifests.is_some() {
        return rule.refuse(
            &["validate", "manifests"],
            "a ValidatingPolicy cannot verify signed manifests",
        );
    }
    let body = Body::of(validation, rule.path(&["validate"]));
    let ignores_deletes = validation.cel.is_none() && body.ignores_deletes();
    let frame =
        Frame::new(rule, rule.usual_view(), |it| !(ignores_deletes && it == Operation::Delete))?;
    let outer = frame.with_context(frame.scope())?;
    let inner = frame.with_context(frame.scope().with_variables())?;
    let (mut spec, mut conditions) = (Value::empty_map(), frame.selection(&outer)?);
    let preconditions = frame.preconditions(&outer)?;
    if let Some(cel) = &validation.cel {
        if preconditions.may_fail() && !rule.rule.source().cel_preconditions.is_empty() {
            return rule.refuse(
                &["preconditions"],
                "these may be an error, which a false `celPreconditions` entry would hide: give each field a default with `||`",
            );
        }
        conditions.add("require", preconditions, &outer);
        copy_cel(&frame, cel, &validation.message, &mut conditions, &mut spec)?;
    } else if let Some(standard) = &validation.pod_security {
        conditions.add("require", preconditions, &outer);
        let path = rule.path(&["validate", "podSecurity"]);
        let checks = pod_security::checks(standard, &inner).map_err(|why| why.at(&path))?;
        let check = |(test, reason): &(Cel, String)| {
            with_message(&frame, test, &format!("{} {reason}", validation.message), &inner)
        };
        set_list(&mut spec, "validations", checks.iter().map(check).collect());
    } else {
        let applies = body.translate(None, &outer)?.applies;
        // On its own, a false condition would outweigh an error in the preconditions.
        if preconditions.may_fail() {
            conditions.add("require", all([preconditions, applies]), &outer);
        } else {
            conditions.add("require", preconditions, &outer);
            conditions.add_whole("has-something-to-check", applies, &outer);
        }
        // Among the parts that must all hold, a false one refuses as an error does.
        let parts = body.translate(None, &inner)?.holds.conjuncts();
        let holds = all(parts.into_iter().map(Cel::in_order));
        set_list(
            &mut spec,
            "validations",
            vec![with_message(&frame, &holds, &validation.message, &inner)],
        );
    }
    let tolerates = validation.allow_existing_violations && validation.cel.is_none();
    let policies = with_actions(
        &frame,
        validation.failure_action,
        PolicyFamily::Validating,
        &spec,
        &conditions,
    );
    let is_enforced =
        policies.iter().any(|it| it.spec.list_at(&["validationActions"]) == ["Deny".into()]);
    if is_enforced
        && tolerates
        && [Operation::Create, Operation::Update]
            .iter()
            .all(|it| frame.target.operations.contains(it))
    {
        frame.note(&["name"], "the classic rule allows updates of resources that already violate it; a ValidatingPolicy refuses them");
    }
    Ok(frame.finish(policies))
}

/// The policies with `spec`: one, or else one for the namespaces that enforce and one for the others.
pub fn with_actions(
    frame: &Frame<'_>,
    own: Option<FailureAction>,
    family: PolicyFamily,
    spec: &Value,
    conditions: &MatchConditions,
) -> Vec<Draft> {
    let (rule, scope) = (frame.rule, frame.scope());
    let of_rule = rule.rule.source().validate.iter().flat_map(|it| &it.failure_action_overrides);
    let of_policy = rule.spec.validation_failure_action_overrides.iter().filter(|_| own.is_none());
    let enforces = |action| Cel::Bool(action == FailureAction::Enforce);
    let namespace =
        choice(is_namespace(&scope), cel::string(""), raw("request.?namespace.orValue('')"));
    let otherwise = enforces(own.unwrap_or(rule.spec.validation_failure_action));
    let is_enforced = of_rule.chain(of_policy).rfold(otherwise, |rest, entry| {
        let is_selected = entry.namespace_selector.as_ref().map_or(TRUE, selects_namespace);
        let applies = all([fits_any(&namespace, &entry.namespaces), is_selected]);
        entry.action.map_or(rest.clone(), |action| choice(applies, enforces(action), rest))
    });
    if is_enforced != FALSE && rule.source.policy.traits().failure_policy == FailurePolicy::Ignore {
        frame.note(&["name"], "an error in a CEL policy's validation refuses the request, even under `failurePolicy: Ignore`");
    }
    let audit = if rule.spec.emit_warning { value!(["Audit", "Warn"]) } else { value!(["Audit"]) };
    let is_split = !matches!(is_enforced, Cel::Bool(_));
    let variants =
        [("enforced", value!(["Deny"]), is_enforced.clone()), ("audited", audit, !is_enforced)];
    let mut policies = Vec::new();
    for (name, actions, test) in variants.into_iter().filter(|it| it.2 != FALSE) {
        let (mut spec, mut conditions) = (spec.clone(), conditions.clone());
        spec.set_at(&["validationActions"], actions);
        conditions.add_whole(&format!("{name}-here"), test, &scope);
        policies.extend(frame.policies(family, spec, conditions).into_iter().map(|draft| {
            match is_split {
                true => Draft { suffix: format!("-{name}{}", draft.suffix), ..draft },
                false => draft,
            }
        }));
    }
    policies
}

fn one_line(message: &str) -> String {
    message.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn with_message(frame: &Frame<'_>, test: &Cel, message: &str, scope: &Scope<'_>) -> Value {
    let (mut validation, message) = (value!({"expression": test.pretty()}), one_line(message));
    match message.contains("{{").then(|| template::message(&message, scope)) {
        Some(Ok(expression)) => validation.set_at(&["messageExpression"], expression.pretty()),
        None if message.is_empty() => {}
        None => validation.set_at(&["message"], message),
        Some(Err(_)) => {
            frame.note(&["validate", "message"], "the variables in this message are kept as text");
            validation.set_at(&["message"], message);
        }
    }
    validation
}

fn copy_cel(
    frame: &Frame<'_>,
    cel: &api::Cel,
    message: &str,
    conditions: &mut MatchConditions,
    spec: &mut Value,
) -> Result<(), FieldError> {
    let source = frame.rule.rule.source();
    let text = source.encode().to_string().replace(' ', "").replace("!=", "==");
    let compares = |name: &str| {
        text.contains(&format!("{name}==null")) || text.contains(&format!("null=={name}"))
    };
    let sees = |operation| frame.target.operations.contains(&operation);
    if (compares("oldObject") && sees(Operation::Create))
        || (compares("object") && sees(Operation::Delete))
    {
        return frame.rule.refuse(
            &["validate", "cel"],
            "in a ValidatingPolicy a missing object is not null: test `request.operation` instead",
        );
    }
    let (mut validations, scope) = (Vec::new(), frame.scope().with_variables());
    let parameter = cel.param_kind.as_ref().map(|_| parameter(frame, cel)).transpose()?;
    let variable = parameter.as_ref().map(|it| scope.shared("params", it.value.clone()));
    if let Some((parameter, variable)) = parameter.as_ref().zip(variable.as_ref()) {
        let action = cel.param_ref.as_ref().and_then(|it| it.parameter_not_found_action);
        if action == Some(ParameterNotFoundAction::Allow) {
            conditions.add_whole("has-parameters", parameter.present.clone(), &scope);
        } else {
            let expression = format!("dyn({variable}) != null");
            validations.push(value!({"expression": expression, "message": "The policy's parameters are missing."}));
        }
    }
    let with_parameter = |mut written: Value, parameter: Option<&Cel>| {
        for key in kanon_api::admission::EXPRESSION_FIELDS {
            let source = written.str_at(&[key]).trim();
            if let Some(parameter) = parameter.filter(|_| cel::mentions(source, "params")) {
                written.set_at(&[key], format!("cel.bind(params, {parameter},\n{source}\n)"));
            }
        }
        written
    };
    for condition in &source.cel_preconditions {
        conditions.push(with_parameter(condition.encode(), parameter.as_ref().map(|it| &it.value)));
    }
    let copy = |written: Value| with_parameter(written, variable.as_ref());
    validations.extend(cel.expressions.iter().map(|validation| {
        let mut written = copy(validation.encode());
        if validation.message.is_empty() && !message.is_empty() {
            written.set_at(&["message"], one_line(message));
        }
        written
    }));
    set_list(spec, "validations", validations);
    set_list(spec, "variables", cel.variables.iter().map(Typed::encode).map(copy).collect());
    set_list(
        spec,
        "auditAnnotations",
        cel.audit_annotations.iter().map(Typed::encode).map(copy).collect(),
    );
    Ok(())
}

/// The object that `paramRef` names.
fn parameter(frame: &Frame<'_>, cel: &api::Cel) -> Result<Term, FieldError> {
    let (scope, path) = (frame.scope(), frame.rule.path(&["validate", "cel", "paramRef"]));
    let named =
        cel.param_kind.as_ref().zip(cel.param_ref.as_ref()).filter(|(_, it)| !it.name.is_empty());
    let (kind, reference) = named
        .ok_or_else(|| FieldError::new(&path, "only parameters that have a name are converted"))?;
    let resource =
        Resource::of(&kind.api_version, &kind.kind, scope.catalog).map_err(|why| why.at(&path))?;
    resource.guess_note().iter().for_each(|note| scope.note(&path, note));
    let namespace = match reference.namespace.as_str() {
        "" if !resource.is_cluster_scoped() => Term::new(raw("request.namespace"), Shape::TEXT),
        namespace => Term::literal(&namespace.into()),
    };
    let collection = Collection::of(&resource, namespace, &scope).map_err(|why| why.at(&path))?;
    Ok(collection.get(&cel::string(&reference.name)))
}
