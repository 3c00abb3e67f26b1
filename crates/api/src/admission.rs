//! `admissionregistration.k8s.io`: native admission policies, and the parts that Kyverno's kinds
//! borrow from them.

use kanon_value::Str;

use crate::meta::LabelSelector;

/// The fields that hold CEL, wherever they are in a policy.
pub const EXPRESSION_FIELDS: [&str; 3] = ["expression", "messageExpression", "valueExpression"];

enumerations! {
    /// What happens to a request when a policy cannot be evaluated.
    pub enum FailurePolicy {
        Fail = "Fail",
        Ignore = "Ignore",
    }

    /// An operation that a resource rule covers.
    #[crd(unlisted)]
    pub enum OperationType {
        All = "*",
        Create = "CREATE",
        Update = "UPDATE",
        Delete = "DELETE",
        Connect = "CONNECT",
    }

    /// Whether a resource rule covers namespaced or cluster-scoped resources.
    #[crd(unlisted)]
    pub enum Scope {
        All = "*",
        Cluster = "Cluster",
        Namespaced = "Namespaced",
    }

    /// Whether a rule also covers the same resource in other versions.
    #[crd(unlisted)]
    pub enum MatchPolicy {
        Equivalent = "Equivalent",
        Exact = "Exact",
    }

    /// What a failed validation leads to.
    pub enum ValidationAction {
        Deny = "Deny",
        Audit = "Audit",
        Warn = "Warn",
    }

    /// The form of a mutation.
    #[crd(unlisted)]
    pub enum PatchType {
        ApplyConfiguration = "ApplyConfiguration",
        JsonPatch = "JSONPatch",
    }

    /// Whether mutations run again after a later change.
    #[crd(unlisted)]
    pub enum ReinvocationPolicy {
        Never = "Never",
        IfNeeded = "IfNeeded",
    }

    /// What happens when a binding finds no parameters.
    #[crd(unlisted)]
    pub enum ParameterNotFoundAction {
        Deny = "Deny",
        Allow = "Allow",
    }
}

records! {
    /// The requests that a policy applies to.
    #[derive(Hash)]
    pub struct MatchResources {
        /// A request must match one of these.
        pub resource_rules: Vec<NamedRuleWithOperations>,
        /// A request that matches one of these is left out.
        pub exclude_resource_rules: Vec<NamedRuleWithOperations>,
        /// Selects by the labels of the object's namespace.
        #[field(atomic)]
        pub namespace_selector: Option<LabelSelector>,
        /// Selects by the labels of the new or the old object.
        #[field(atomic)]
        pub object_selector: Option<LabelSelector>,
        /// Equivalent (the default) also matches a resource through its other versions. Exact does not.
        pub match_policy: Option<MatchPolicy>,
    }

    /// Operations on resources.
    #[derive(Hash, PartialOrd, Ord)]
    pub struct NamedRuleWithOperations {
        /// API groups: "" is the core group, and "*" is all.
        pub api_groups: Vec<Str>,
        /// API versions, or "*".
        pub api_versions: Vec<Str>,
        /// Plural names, such as "pods", "pods/exec", "pods/*" or "*".
        pub resources: Vec<Str>,
        /// CREATE, UPDATE, DELETE, CONNECT, or "*".
        pub operations: Vec<OperationType>,
        /// Names of objects. Empty means all.
        pub resource_names: Vec<Str>,
        /// Cluster, Namespaced, or "*" (the default).
        pub scope: Option<Scope>,
    }

    /// A CEL test of a request.
    #[derive(Hash, PartialOrd, Ord)]
    pub struct MatchCondition {
        /// Identifies the condition in messages.
        #[field(required)]
        pub name: Str,
        /// A CEL expression that gives a boolean.
        #[field(required)]
        pub expression: Str,
    }

    /// A named CEL expression.
    pub struct Variable {
        /// The name by which other expressions read the value.
        #[field(required)]
        pub name: Str,
        /// A CEL expression, evaluated on first use.
        #[field(required)]
        pub expression: Str,
    }

    /// A CEL test that an object must pass.
    pub struct Validation {
        /// A CEL expression that gives true for an acceptable object.
        #[field(required)]
        pub expression: Str,
        /// What to say on failure.
        pub message: Str,
        /// A CEL expression that gives the message. It takes precedence over `message`.
        pub message_expression: Str,
        /// The status reason of a refusal: Unauthorized, Forbidden, Invalid or RequestEntityTooLarge.
        pub reason: Str,
    }

    /// A value to record with a result.
    pub struct AuditAnnotation {
        /// The name to record it under.
        #[field(required)]
        pub key: Str,
        /// A CEL expression that gives a string, or null to record nothing.
        #[field(required)]
        pub value_expression: Str,
    }

    /// A change to an object.
    pub struct Mutation {
        /// ApplyConfiguration or JSONPatch.
        #[field(required)]
        pub patch_type: PatchType,
        /// An `Object{...}` to merge into the object.
        pub apply_configuration: Option<PatchExpression>,
        /// A list of `JSONPatch{...}` operations.
        pub json_patch: Option<PatchExpression>,
    }

    /// Computes a patch.
    pub struct PatchExpression {
        /// A CEL expression that gives the patch.
        pub expression: Str,
    }

    /// The kind of object that holds a policy's parameters.
    pub struct ParamKind {
        /// Its group and version.
        pub api_version: Str,
        /// Its kind.
        pub kind: Str,
    }

    /// The objects that expressions read as `params`.
    #[derive(Hash)]
    pub struct ParamRef {
        /// One object's name. Give this or `selector`.
        pub name: Str,
        /// The namespace to look in. By default it is the request's.
        pub namespace: Str,
        /// Selects objects by label. The policy runs once for each.
        #[field(atomic)]
        pub selector: Option<LabelSelector>,
        /// Allow or Deny: what to do if there is no such object.
        pub parameter_not_found_action: Option<ParameterNotFoundAction>,
    }

    /// The spec of a ValidatingAdmissionPolicy.
    pub struct ValidatingAdmissionPolicySpec {
        pub param_kind: Option<ParamKind>,
        pub match_constraints: Option<MatchResources>,
        pub match_conditions: Vec<MatchCondition>,
        pub variables: Vec<Variable>,
        pub validations: Vec<Validation>,
        pub audit_annotations: Vec<AuditAnnotation>,
        pub failure_policy: Option<FailurePolicy>,
    }

    /// The spec of a ValidatingAdmissionPolicyBinding.
    pub struct ValidatingAdmissionPolicyBindingSpec {
        pub policy_name: Str,
        pub param_ref: Option<ParamRef>,
        pub match_resources: Option<MatchResources>,
        pub validation_actions: Vec<ValidationAction>,
    }

    /// The spec of a MutatingAdmissionPolicy.
    pub struct MutatingAdmissionPolicySpec {
        pub param_kind: Option<ParamKind>,
        pub match_constraints: Option<MatchResources>,
        pub match_conditions: Vec<MatchCondition>,
        pub variables: Vec<Variable>,
        pub mutations: Vec<Mutation>,
        pub failure_policy: Option<FailurePolicy>,
        pub reinvocation_policy: Option<ReinvocationPolicy>,
    }

    /// The spec of a MutatingAdmissionPolicyBinding.
    pub struct MutatingAdmissionPolicyBindingSpec {
        pub policy_name: Str,
        pub param_ref: Option<ParamRef>,
        pub match_resources: Option<MatchResources>,
    }
}

/// An entry of `resources`, such as `pods/exec`, as its two parts. The second may be empty.
pub fn split_resource(entry: &str) -> (&str, &str) {
    // Each request asks this of each policy, and `split_once` is slow to start on a short text.
    let parts = entry
        .bytes()
        .position(|it| it == b'/')
        .and_then(|at| entry.get(..at).zip(entry.get(at + 1..)));
    parts.unwrap_or((entry, ""))
}

/// What a resource rule selects, as the API server reads it.
impl NamedRuleWithOperations {
    pub fn has_group(&self, group: &str) -> bool {
        self.api_groups.iter().any(|listed| is_or_any(listed, group))
    }

    pub fn has_version(&self, version: &str) -> bool {
        self.api_versions.iter().any(|listed| is_or_any(listed, version))
    }

    pub fn has_operation(&self, operation: OperationType) -> bool {
        self.operations.iter().any(|listed| *listed == operation || *listed == OperationType::All)
    }

    /// `subresource` is empty for the resource itself, which `pods/*` selects too.
    pub fn has_resource(&self, plural: &str, subresource: &str) -> bool {
        self.subresources_of(plural).any(|listed| is_or_any(listed, subresource))
    }

    /// The subresources that it lists for `plural`, with an empty one for the resource itself.
    pub fn subresources_of(&self, plural: &str) -> impl Iterator<Item = &str> {
        // Most entries are ruled out by their first letter, without being split.
        let may_be =
            |entry: &&Str| entry.starts_with('*') || entry.bytes().next() == plural.bytes().next();
        let entries = self.resources.iter().filter(may_be).map(|entry| split_resource(entry));
        entries.filter_map(move |(listed, part)| is_or_any(listed, plural).then_some(part))
    }
}

fn is_or_any(listed: &str, name: &str) -> bool {
    listed == "*" || kanon_value::is_same_name(listed, name)
}
