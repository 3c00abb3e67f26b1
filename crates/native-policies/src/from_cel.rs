//! A ValidatingPolicy or MutatingPolicy as a native policy, with its exceptions built in.

use kanon_api::Typed;
use kanon_api::admission::{
    EXPRESSION_FIELDS, MatchCondition, MutatingAdmissionPolicySpec,
    ValidatingAdmissionPolicyBindingSpec, ValidatingAdmissionPolicySpec, ValidationAction,
    Variable,
};
use kanon_api::cel::ExceptionSpec;
use kanon_engine::cel_policy::Spec;
use kanon_engine::{Exception, Policy};
use kanon_value::{Str, Value};

use crate::Native;

type Allowed = fn(&ExceptionSpec) -> &[Str];

/// The fields of `exceptions`, which become variables.
const ALLOWANCES: [(&str, Allowed); 2] =
    [("allowedImages", |it| &it.images), ("allowedValues", |it| &it.allowed_values)];

/// The error says what stands in the way.
pub fn translate(policy: &Policy, exceptions: &[&Exception]) -> Result<Native, String> {
    let cel = policy.as_cel().ok_or("it is not a CEL policy")?;
    if cel.selections().len() > 1 {
        return Err("pod controllers autogen is enabled".into());
    }
    if !policy.traits().admission {
        return Err("it does not apply at admission".into());
    }
    let exceptions: Vec<_> =
        exceptions.iter().map(|it| ExceptionSpec::read(it.document().at(&["spec"]))).collect();
    let exemptions = exemptions(&exceptions, cel.spec().conditions());
    let (spec, binding) = match cel.spec() {
        Spec::Validating(spec) => {
            let native = ValidatingAdmissionPolicySpec {
                match_constraints: spec.match_constraints.clone(),
                match_conditions: [&spec.match_conditions[..], &exemptions].concat(),
                variables: spec.variables.clone(),
                validations: spec.validations.clone(),
                audit_annotations: spec.audit_annotations.clone(),
                ..ValidatingAdmissionPolicySpec::default()
            };
            let mut validation_actions = spec.validation_actions.clone();
            if validation_actions.is_empty() {
                validation_actions.push(ValidationAction::Deny);
            }
            let binding =
                ValidatingAdmissionPolicyBindingSpec { validation_actions, ..Default::default() };
            (native.encode(), binding.encode())
        }
        Spec::Mutating(_) if cel.switches().server_side_apply => {
            return Err(
                "useServerSideApply is enabled, and a native policy cannot replace atomic fields"
                    .into(),
            );
        }
        Spec::Mutating(_) if cel.switches().has_targets || cel.switches().mutate_existing => {
            return Err("it mutates existing resources".into());
        }
        Spec::Mutating(spec) => {
            let native = MutatingAdmissionPolicySpec {
                match_constraints: spec.match_constraints.clone(),
                match_conditions: [&exemptions[..], &spec.match_conditions].concat(),
                variables: spec.variables.clone(),
                mutations: spec.mutations.clone(),
                failure_policy: spec.failure_policy,
                reinvocation_policy: Some(spec.reinvocation_policy.unwrap_or_default()),
                param_kind: None,
            };
            (native.encode(), Value::empty_map())
        }
        _ => return Err("it has no native counterpart".into()),
    };
    Ok(Native { policy: with_allowances(spec, &exceptions), binding })
}

/// An expression that holds when all of an exception's conditions do.
fn selects(exception: &ExceptionSpec) -> String {
    // A condition may end in a comment, which would swallow the bracket.
    let closed = |it: &MatchCondition| {
        format!("({}{})", it.expression, if it.expression.contains("//") { "\n" } else { "" })
    };
    match exception.match_conditions.as_slice() {
        [] => "true".to_owned(),
        [only] => closed(only),
        several => format!("({})", several.iter().map(closed).collect::<Vec<_>>().join(" && ")),
    }
}

/// One condition for each exception that exempts wholly, under a name that no other has.
fn exemptions(exceptions: &[ExceptionSpec], own: &[MatchCondition]) -> Vec<MatchCondition> {
    let mut conditions: Vec<MatchCondition> = Vec::new();
    for (index, exception) in exceptions.iter().enumerate() {
        if ALLOWANCES.iter().all(|(_, allowed)| allowed(exception).is_empty()) {
            let is_free = |name: &Str| own.iter().chain(&conditions).all(|it| it.name != *name);
            let name = exception.match_conditions.first().map(|it| it.name.clone()).filter(is_free);
            let name = name.unwrap_or_else(|| format!("kyverno.io/exception-{index}").into());
            conditions.push(MatchCondition {
                name,
                expression: format!("!{}", selects(exception)).into(),
            });
        }
    }
    conditions
}

/// Turns `exceptions.allowedImages` and `exceptions.allowedValues` into variables.
fn with_allowances(mut spec: Value, exceptions: &[ExceptionSpec]) -> Value {
    for (name, allowed) in ALLOWANCES {
        let lists: Vec<String> = (exceptions.iter().filter(|it| !allowed(it).is_empty()))
            .map(|exception| {
                let list = format!(
                    "[{}]",
                    allowed(exception).iter().map(|it| quoted(it)).collect::<Vec<_>>().join(", ")
                );
                if exception.match_conditions.is_empty() {
                    list
                } else {
                    format!("({} ? {list} : [])", selects(exception))
                }
            })
            .collect();
        let written = spec.list_at(&["variables"]).to_vec();
        if !redirect_to_variable(&mut spec, name) && lists.is_empty() {
            continue;
        }
        let mut variables = spec.list_at(&["variables"]).to_vec();
        // A variable can read only those before it.
        let first_reader = variables.iter().zip(&written).position(|(new, old)| new != old);
        let expression = if lists.is_empty() { "[]".to_owned() } else { lists.join(" + ") };
        let variable = Variable { name: name.into(), expression: expression.into() };
        variables.insert(first_reader.unwrap_or(variables.len()), variable.encode());
        spec.set_at(&["variables"], variables);
    }
    spec
}

pub fn quoted(text: &str) -> String {
    format!(
        "'{}'",
        text.replace('\\', r"\\").replace('\'', r"\'").replace('\n', r"\n").replace('\r', r"\r")
    )
}

/// Rewrites `exceptions.NAME` as `variables.NAME` in the expressions in `part`, and says whether
/// there was one.
fn redirect_to_variable(part: &mut Value, name: &str) -> bool {
    let mut has_changed = false;
    for key in EXPRESSION_FIELDS {
        let mut source = part.str_at(&[key]).to_owned();
        let Ok(tree) = kanon_cel::parse(&source) else { continue };
        let mut spans = Vec::new();
        tree.walk(&mut |node| {
            if let Some((operand, field)) = node.selection()
                && field == name
                && operand.is_name("exceptions")
            {
                spans.push(operand.span.clone());
            }
        });
        for span in spans.into_iter().rev() {
            source.replace_range(span, "variables");
            part.set_at(&[key], source.as_str());
            has_changed = true;
        }
    }
    let mut visit = |child| has_changed |= redirect_to_variable(child, name);
    match part {
        Value::List(_) => part.as_list_mut().into_iter().flatten().for_each(&mut visit),
        _ => part.as_map_mut().into_iter().flat_map(|map| map.values_mut()).for_each(&mut visit),
    }
    has_changed
}
