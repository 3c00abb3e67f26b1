//! Compiled policies and exceptions of every kind, behind one type each.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use jiff::Timestamp;
use kanon_api::builtin::group_and_version;
use kanon_api::policy_kind::{CEL_GROUP, CLASSIC_GROUP, NATIVE_GROUP};
use kanon_value::{FieldPath, Str, Value};

use crate::{
    ApiResource, FailurePolicy, FieldError, MAX_POLICY_BYTES, Operations, PolicyFamily, PolicyKind,
    Reads, Stage, budget, cel_policy, classic, exception_index,
};

/// A namespace, empty for a cluster-scoped object, and a name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectName {
    pub namespace: Str,
    pub name: Str,
}

impl ObjectName {
    /// As it is displayed.
    pub fn to_text(&self) -> Str {
        if self.namespace.is_empty() { self.name.clone() } else { self.to_string().into() }
    }

    pub fn of(object: &Value) -> Self {
        let field = |key| object.str_at(&["metadata", key]).into();
        Self { namespace: field("namespace"), name: field("name") }
    }
}

/// `name`, or `namespace/name`.
impl fmt::Display for ObjectName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.namespace.is_empty() {
            write!(formatter, "{}/", self.namespace)?;
        }
        self.name.fmt(formatter)
    }
}

/// How an exception or a binding names a policy.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum PolicyReference {
    /// One with rules, or a cleanup policy.
    Classic(ObjectName),
    /// In any namespace.
    OfKind(PolicyKind, Str),
}

/// Identifies one compiled policy within this process. Files may give two policies one name, and
/// an edited policy keeps its name, so each compilation gets a new id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PolicyId(u64);

/// Identifies one compiled exception, as a [`PolicyId`] does a policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ExceptionId(u64);

fn next_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// The type of resource that a request must be for, if a policy is to match it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ResourceKey {
    Kind(Str),
    /// A plural, without a subresource.
    Resource(Str),
    Anything,
}

impl ResourceKey {
    /// Those that stand for `resource`.
    pub fn all_of(resource: &ApiResource) -> [Self; 3] {
        [
            Self::Kind(resource.kind.kind.clone()),
            Self::Resource(resource.plural.clone()),
            Self::Anything,
        ]
    }
}

/// Requests that a policy might match. The index needs a superset, not an exact answer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Interest {
    pub stage: Stage,
    pub resource: ResourceKey,
    pub operations: Operations,
    /// The only ones that a request may be in, if they can be listed.
    pub namespaces: Option<Arc<[Str]>>,
}

impl Interest {
    /// Whether requests for `resource` are among these.
    pub fn covers(&self, resource: &ApiResource) -> bool {
        match &self.resource {
            ResourceKey::Kind(kind) => *kind == resource.kind.kind,
            ResourceKey::Resource(plural) => *plural == resource.plural,
            ResourceKey::Anything => true,
        }
    }
}

/// What callers need to know about a policy of any kind.
#[derive(Clone, Debug, Default)]
pub struct Traits {
    pub admission: bool,
    pub background: bool,
    pub failure_policy: FailurePolicy,
    pub timeout_seconds: Option<i32>,
    /// Without what its exceptions read: see [`crate::PolicySet::reads_of`].
    pub reads: Reads,
    pub interests: Vec<Interest>,
}

#[derive(Debug)]
pub(crate) enum PolicyBody {
    Rules(Box<classic::RulePolicy>),
    Cleanup(Box<classic::CleanupPolicy>),
    Cel(Box<cel_policy::CelPolicy>),
}

#[derive(Debug)]
pub struct Policy {
    id: PolicyId,
    kind: PolicyKind,
    name: ObjectName,
    document: Value,
    traits: Traits,
    weight: usize,
    pub(crate) body: PolicyBody,
}

impl Policy {
    pub fn id(&self) -> PolicyId {
        self.id
    }

    pub fn kind(&self) -> PolicyKind {
        self.kind
    }

    pub fn name(&self) -> &ObjectName {
        &self.name
    }

    pub(crate) fn references(&self) -> impl Iterator<Item = PolicyReference> {
        let classic = self.as_cel().is_none().then(|| PolicyReference::Classic(self.name.clone()));
        classic.into_iter().chain([PolicyReference::OfKind(self.kind, self.name.name.clone())])
    }

    /// The document that this was compiled from.
    pub fn document(&self) -> &Value {
        &self.document
    }

    pub fn traits(&self) -> &Traits {
        &self.traits
    }

    /// About the bytes that this holds, with its document.
    pub fn weight(&self) -> usize {
        self.weight
    }

    /// Why some rules are not in force, in a policy from [`compile_partly`].
    pub fn gaps(&self) -> &[FieldError] {
        self.as_rules().map_or(&[], classic::RulePolicy::gaps)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.document.at(&["metadata", "annotations", key]).as_str()
    }

    /// An unscored policy's failures are reported as warnings.
    pub fn is_scored(&self) -> bool {
        self.annotation("policies.kyverno.io/scored") != Some("false")
    }

    pub fn has_stage(&self, stage: Stage) -> bool {
        self.traits.interests.iter().any(|interest| interest.stage == stage)
    }

    /// Whether it could have a result for an object of `resource`.
    pub fn could_match(&self, resource: &ApiResource) -> bool {
        self.traits.interests.iter().any(|interest| interest.covers(resource))
    }

    /// Whether both say the same, once the defaults are filled in.
    pub fn has_spec_of(&self, other: &Self) -> bool {
        let autogen = |it: &Self| it.annotation(classic::CONTROLLERS_ANNOTATION).map(Str::from);
        match (&self.body, &other.body) {
            (PolicyBody::Rules(own), PolicyBody::Rules(others)) => {
                own.spec() == others.spec() && autogen(self) == autogen(other)
            }
            (PolicyBody::Cel(own), PolicyBody::Cel(others)) => own.spec() == others.spec(),
            _ => false,
        }
    }

    pub fn as_rules(&self) -> Option<&classic::RulePolicy> {
        if let PolicyBody::Rules(policy) = &self.body { Some(policy) } else { None }
    }

    pub fn as_cleanup(&self) -> Option<&classic::CleanupPolicy> {
        if let PolicyBody::Cleanup(policy) = &self.body { Some(policy) } else { None }
    }

    pub fn as_cel(&self) -> Option<&cel_policy::CelPolicy> {
        if let PolicyBody::Cel(policy) = &self.body { Some(policy) } else { None }
    }
}

#[derive(Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "an exception is made once, and shared behind an Arc"
)]
pub(crate) enum ExceptionBody {
    Classic(classic::RuleException),
    Cel(cel_policy::CelException),
}

/// A PolicyException of either API group.
#[derive(Debug)]
pub struct Exception {
    id: ExceptionId,
    name: ObjectName,
    document: Value,
    reads: Reads,
    pub(crate) weight: usize,
    pub(crate) body: ExceptionBody,
    /// What it may select. An empty namespace or name stands for any.
    pub(crate) objects: Box<[ObjectName]>,
}

impl Exception {
    pub fn id(&self) -> ExceptionId {
        self.id
    }

    pub fn name(&self) -> &ObjectName {
        &self.name
    }

    pub fn document(&self) -> &Value {
        &self.document
    }

    pub fn expires_at(&self) -> Option<Timestamp> {
        match &self.body {
            ExceptionBody::Classic(_) => None,
            ExceptionBody::Cel(exception) => exception.expires_at(),
        }
    }

    /// Whether this lists `policy`, whichever rules and resources it selects.
    pub fn names(&self, policy: &Policy) -> bool {
        let listed = self.policies();
        policy.references().any(|it| listed.contains(&it))
    }

    pub(crate) fn policies(&self) -> Vec<PolicyReference> {
        match &self.body {
            ExceptionBody::Classic(it) => it.policies().map(PolicyReference::Classic).collect(),
            ExceptionBody::Cel(it) => it
                .policies()
                .map(|(kind, name)| PolicyReference::OfKind(kind, name.clone()))
                .collect(),
        }
    }

    /// What deciding whether it applies depends on.
    pub fn reads(&self) -> &Reads {
        &self.reads
    }
}

/// Anything that a [`crate::PolicySet`] is made of.
#[derive(Clone, Debug)]
pub enum Compiled {
    Policy(Arc<Policy>),
    Exception(Arc<Exception>),
    /// A native admission policy's binding.
    Binding(Arc<cel_policy::Binding>),
}

impl Compiled {
    /// About the bytes that this holds, with its document.
    pub fn weight(&self) -> usize {
        match self {
            Self::Policy(policy) => policy.weight,
            Self::Exception(exception) => exception.weight,
            Self::Binding(binding) => size_of_val(&**binding) + BINDING_BYTES,
        }
    }
}

/// Gives the body, what it reads, and its weight.
type CompileException = fn(&Value) -> Result<(ExceptionBody, Reads, usize), Vec<FieldError>>;

/// What a usual binding holds. Only a cluster's administrators write them.
const BINDING_BYTES: usize = 2 << 10;
/// About what a map of a document takes once it is decoded into a type with many fields.
const DECODED_MAP_BYTES: usize = 512;

/// Compiles a policy, exception or binding, or gives `None` for a document of any other kind. This
/// finds what stops a document from running; [`crate::checks`] finds what stops it being accepted.
pub fn compile(document: &Value) -> Option<Result<Compiled, Vec<FieldError>>> {
    Some(compile_partly(document)?.and_then(|compiled| match &compiled {
        Compiled::Policy(policy) if !policy.gaps().is_empty() => Err(policy.gaps().to_vec()),
        _ => Ok(compiled),
    }))
}

/// As [`compile`], for a document that is already stored: a classic rule that does not compile is
/// left out, and noted in [`Policy::gaps`], so that the others stay in force.
pub fn compile_partly(document: &Value) -> Option<Result<Compiled, Vec<FieldError>>> {
    let exception = |compile: CompileException| {
        let decoded = decoded_weight(document)?;
        let (body, reads, weight) = compile(document)?;
        let mut exception = Exception {
            id: ExceptionId(next_id()),
            name: ObjectName::of(document),
            document: document.clone(),
            reads,
            weight: within_limit(decoded + weight)?,
            body,
            objects: Box::default(),
        };
        exception.objects = exception_index::keys_of(&exception);
        Ok(Compiled::Exception(Arc::new(exception)))
    };
    let (group, _) = group_and_version(document.str_at(&["apiVersion"]));
    Some(match (group, document.str_at(&["kind"])) {
        (CLASSIC_GROUP, "PolicyException") => exception(|document| {
            classic::RuleException::compile(document)
                .map(|(body, reads, weight)| (ExceptionBody::Classic(body), reads, weight))
        }),
        (CEL_GROUP, "PolicyException") => exception(|document| {
            cel_policy::CelException::compile(document)
                .map(|(body, reads, weight)| (ExceptionBody::Cel(body), reads, weight))
        }),
        (NATIVE_GROUP, "ValidatingAdmissionPolicyBinding" | "MutatingAdmissionPolicyBinding") => {
            cel_policy::Binding::compile(document)
                .map(|binding| Compiled::Binding(Arc::new(binding)))
        }
        _ => compile_policy(PolicyKind::of(document)?, document)
            .map(|policy| Compiled::Policy(Arc::new(policy))),
    })
}

fn within_limit(weight: usize) -> Result<usize, Vec<FieldError>> {
    if weight > MAX_POLICY_BYTES { Err(budget::too_large()) } else { Ok(weight) }
}

/// What `document` and its decoded spec take, known before the spec is decoded.
pub(crate) fn decoded_weight(document: &Value) -> Result<usize, Vec<FieldError>> {
    fn maps(value: &Value) -> usize {
        match value {
            Value::Map(map) => 1 + map.values().map(maps).sum::<usize>(),
            Value::List(items) => items.iter().map(maps).sum(),
            _ => 0,
        }
    }
    let rules = document.list_at(&["spec", "rules"]).len() * size_of::<kanon_api::classic::Rule>();
    within_limit(document.weight() + rules + DECODED_MAP_BYTES * maps(document.at(&["spec"])))
}

fn compile_policy(kind: PolicyKind, document: &Value) -> Result<Policy, Vec<FieldError>> {
    let decoded = decoded_weight(document)?;
    let mut name = ObjectName::of(document);
    if name.name.is_empty() {
        return Err(vec![FieldError::new(
            &FieldPath::of(&["metadata", "name"]),
            "a policy needs a name",
        )]);
    }
    name.namespace = match name.namespace {
        _ if !kind.is_namespaced() => Str::default(),
        unset if unset.is_empty() => "default".into(),
        namespace => namespace,
    };
    let (body, mut traits, weight) = match kind.family() {
        PolicyFamily::Rules => classic::RulePolicy::compile(document)
            .map(|(policy, traits, weight)| (PolicyBody::Rules(policy.into()), traits, weight)),
        PolicyFamily::Cleanup => classic::CleanupPolicy::compile(document)
            .map(|(policy, traits, weight)| (PolicyBody::Cleanup(policy.into()), traits, weight)),
        PolicyFamily::Validating
        | PolicyFamily::Mutating
        | PolicyFamily::Generating
        | PolicyFamily::Deleting
        | PolicyFamily::ImageValidating
        | PolicyFamily::NativeValidating
        | PolicyFamily::NativeMutating => cel_policy::CelPolicy::compile(kind, document)
            .map(|(policy, traits, weight)| (PolicyBody::Cel(policy.into()), traits, weight)),
    }?;
    traits.interests.shrink_to_fit();
    // The index holds an interest once for each of its namespaces.
    let indexed =
        traits.interests.iter().map(|it| 1 + it.namespaces.as_deref().map_or(0, <[Str]>::len));
    let weight = within_limit(
        size_of::<Policy>() + decoded + weight + 2 * size_of::<Interest>() * indexed.sum::<usize>(),
    )?;
    Ok(Policy {
        id: PolicyId(next_id()),
        kind,
        name,
        document: document.clone(),
        traits,
        weight,
        body,
    })
}
