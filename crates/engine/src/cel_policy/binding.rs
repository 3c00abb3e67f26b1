//! The bindings of native admission policies, and the parameters that they name.

use kanon_api::admission::{
    MatchResources, MutatingAdmissionPolicyBindingSpec, ParamKind, ParamRef,
    ValidatingAdmissionPolicyBindingSpec,
};
use kanon_api::decode_spec;
use kanon_value::{Str, Value};

use super::compiler::spec_field;
use super::matching::{self, Candidate};
use super::spec;
use crate::evaluation::Run;
use crate::policy::PolicyReference;
use crate::{Actions, FieldError, KindSelector, LookupError, Policy, PolicyKind, ResourceName};

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Binding {
    name: Str,
    policy_kind: PolicyKind,
    policy_name: Str,
    match_resources: Option<MatchResources>,
    param_ref: Option<ParamRef>,
    pub(super) actions: Actions,
}

impl Binding {
    pub(crate) fn compile(document: &Value) -> Result<Self, Vec<FieldError>> {
        let name = document.str_at(&["metadata", "name"]).into();
        let binding = if document.str_at(&["kind"]) == "MutatingAdmissionPolicyBinding" {
            let MutatingAdmissionPolicyBindingSpec { policy_name, param_ref, match_resources } =
                decode_spec(document)?;
            let policy_kind = PolicyKind::MutatingAdmissionPolicy;
            Self {
                name,
                policy_kind,
                policy_name,
                match_resources,
                param_ref,
                actions: Actions::DENY,
            }
        } else {
            let ValidatingAdmissionPolicyBindingSpec {
                policy_name,
                param_ref,
                match_resources,
                validation_actions,
            } = decode_spec(document)?;
            let (policy_kind, actions) =
                (PolicyKind::ValidatingAdmissionPolicy, spec::actions(&validation_actions));
            Self { name, policy_kind, policy_name, match_resources, param_ref, actions }
        };
        let resources = binding.match_resources.iter();
        let errors: Vec<_> = resources
            .flat_map(|resources| {
                matching::selector_errors(resources, &spec_field("matchResources"))
            })
            .collect();
        if errors.is_empty() { Ok(binding) } else { Err(errors) }
    }

    pub fn name(&self) -> &Str {
        &self.name
    }

    pub fn match_resources(&self) -> Option<&MatchResources> {
        self.match_resources.as_ref()
    }

    pub fn param_ref(&self) -> Option<&ParamRef> {
        self.param_ref.as_ref()
    }

    pub fn binds(&self, policy: &Policy) -> bool {
        policy.references().any(|it| it == self.policy())
    }

    pub(crate) fn policy(&self) -> PolicyReference {
        PolicyReference::OfKind(self.policy_kind, self.policy_name.clone())
    }

    /// Paths in the trace of a miss are in the binding's document.
    pub(super) fn selects(&self, run: Run<'_>) -> bool {
        let candidate = Candidate::of(run.request, run.object);
        let Some(unmet) =
            self.match_resources.as_ref().filter(|resources| !candidate.is_selected(resources))
        else {
            return true;
        };
        run.tracer.record(|| candidate.miss([unmet].into_iter(), &spec_field("matchResources")));
        false
    }
}

/// The objects of `kind` that `reference` names or selects. A name that is not there is `NotFound`.
pub(super) fn parameters(
    run: Run<'_>,
    kind: &ParamKind,
    reference: &ParamRef,
) -> Result<Vec<Value>, LookupError> {
    let resource = run.access.resource(ResourceName::Kind(&KindSelector::in_api_version(
        &kind.api_version,
        &kind.kind,
    )))?;
    let own = if Candidate::of(run.request, run.object).is_namespace() {
        ""
    } else {
        &run.request.namespace
    };
    let namespace = match (resource.namespaced, reference.namespace.as_str()) {
        (true, "") if own.is_empty() => {
            Err("can't use namespaced paramRef to match cluster-scoped resources")
        }
        (true, "") => Ok(own),
        (false, named) if !named.is_empty() => {
            Err("paramRef.namespace must not be provided for a cluster-scoped `paramKind`")
        }
        (_, named) => Ok(named),
    };
    let namespace = namespace.map_err(|cause| LookupError::Failed(cause.into()))?;
    match &reference.selector {
        _ if !reference.name.is_empty() => {
            run.access.get(&resource, namespace, &reference.name).map(|found| vec![found])
        }
        Some(selector) => run.access.list(&resource, namespace, Some(selector)),
        None => Ok(Vec::new()),
    }
}
