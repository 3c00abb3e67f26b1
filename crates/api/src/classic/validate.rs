use kanon_value::{Str, Value};

use super::{AnyAllConditions, AttestorSet, ContextEntry};
use crate::admission::{self, AuditAnnotation, ParamKind, ParamRef};
use crate::meta::LabelSelector;
use crate::typed::Literal::Bool;

enumerations! {
    /// Whether a failure is only reported, or refuses the request.
    pub enum FailureAction {
        Audit = "Audit" | "audit",
        Enforce = "Enforce" | "enforce",
    }

    /// A level of the Pod Security Standards.
    pub enum PodSecurityLevel {
        Privileged = "privileged",
        Baseline = "baseline",
        Restricted = "restricted",
    }

    /// The Kubernetes release whose Pod Security Standards apply.
    pub enum PodSecurityVersion {
        Latest = "latest",
        V1_19 = "v1.19",
        V1_20 = "v1.20",
        V1_21 = "v1.21",
        V1_22 = "v1.22",
        V1_23 = "v1.23",
        V1_24 = "v1.24",
        V1_25 = "v1.25",
        V1_26 = "v1.26",
        V1_27 = "v1.27",
        V1_28 = "v1.28",
        V1_29 = "v1.29",
        V1_30 = "v1.30",
        V1_31 = "v1.31",
        V1_32 = "v1.32",
    }

    /// A control of the Pod Security Standards.
    pub enum PodSecurityControl {
        HostProcess = "HostProcess",
        HostNamespaces = "Host Namespaces",
        PrivilegedContainers = "Privileged Containers",
        Capabilities = "Capabilities",
        HostPathVolumes = "HostPath Volumes",
        HostPorts = "Host Ports",
        AppArmor = "AppArmor",
        SeLinux = "SELinux",
        ProcMountType = "/proc Mount Type",
        Seccomp = "Seccomp",
        Sysctls = "Sysctls",
        VolumeTypes = "Volume Types",
        PrivilegeEscalation = "Privilege Escalation",
        RunningAsNonRoot = "Running as Non-root",
        RunningAsNonRootUser = "Running as Non-root user",
    }
}

impl PodSecurityVersion {
    /// The 29 of `v1.29`, or `None` for the latest.
    pub fn minor(self) -> Option<u32> {
        self.as_str().strip_prefix("v1.")?.parse().ok()
    }
}

records! {
    /// Tests a resource with one of `pattern`, `anyPattern`, `deny`, `foreach`, `podSecurity`, `cel`
    /// and `manifests`.
    pub struct Validation {
        /// What to say on failure. It may use variables.
        pub message: Str,
        /// Audit reports a failure. Enforce also refuses the request.
        pub failure_action: Option<FailureAction>,
        /// Other actions for some namespaces. The first that matches wins.
        pub failure_action_overrides: Vec<FailureActionOverride>,
        /// Whether an object that already fails the rule may still be updated.
        #[field(default(Bool(true)))]
        pub allow_existing_violations: bool,
        /// What the resource must look like.
        pub pattern: Option<Value>,
        /// Patterns of which the resource must match one.
        pub any_pattern: Option<Value>,
        pub deny: Option<Deny>,
        /// Tests of the elements of lists.
        pub foreach: Vec<ForEachValidation>,
        pub pod_security: Option<PodSecurity>,
        pub cel: Option<Box<Cel>>,
        pub manifests: Option<Box<Manifests>>,
        /// Has no effect.
        pub assert: Option<Value>,
    }

    /// The action in some namespaces.
    pub struct FailureActionOverride {
        /// Audit or Enforce.
        pub action: Option<FailureAction>,
        /// Names of namespaces, with wildcards.
        pub namespaces: Vec<Str>,
        /// Selects namespaces by label.
        #[field(atomic)]
        pub namespace_selector: Option<LabelSelector>,
    }

    /// Fails if its conditions hold, or if it has none.
    pub struct Deny {
        /// `any` and `all` lists of conditions, or one list.
        pub conditions: Option<Value>,
    }

    /// Tests each element of a list.
    pub struct ForEachValidation {
        /// A JMESPath expression that gives the list.
        pub list: Str,
        /// Whether patterns apply to the element instead of the resource. By default they do if
        /// the element is an object.
        pub element_scope: Option<bool>,
        /// Data loaded for each element.
        pub context: Vec<ContextEntry>,
        /// An element is skipped unless these hold.
        #[field(shaped(&AnyAllConditions::SHAPE), open)]
        pub preconditions: Option<Value>,
        /// What the element must look like.
        pub pattern: Option<Value>,
        /// Patterns of which the element must match one.
        pub any_pattern: Option<Value>,
        pub deny: Option<Deny>,
        /// A list of nested loops, each with the fields of this one.
        pub foreach: Option<Value>,
    }

    /// Applies the Pod Security Standards.
    pub struct PodSecurity {
        /// The level to meet.
        pub level: Option<PodSecurityLevel>,
        /// The Kubernetes release whose standards apply. The default is latest.
        pub version: PodSecurityVersion,
        /// Controls that are waived.
        pub exclude: Vec<PodSecurityStandard>,
    }

    /// Waives a control, wholly or in part.
    pub struct PodSecurityStandard {
        /// The control.
        #[field(required)]
        pub control_name: PodSecurityControl,
        /// Waives it for containers with these images, with wildcards. Without any, it is waived
        /// for the Pod's own fields.
        pub images: Vec<Str>,
        /// Waives it for this field only.
        pub restricted_field: Str,
        /// The values that `restrictedField` may have.
        pub values: Vec<Str>,
    }

    /// Tests a resource with CEL.
    pub struct Cel {
        /// Tests that must all pass.
        pub expressions: Vec<admission::Validation>,
        /// Values that expressions read as `variables.NAME`.
        pub variables: Vec<admission::Variable>,
        /// Values to record with the result.
        pub audit_annotations: Vec<AuditAnnotation>,
        #[field(atomic)]
        pub param_kind: Option<ParamKind>,
        #[field(atomic)]
        pub param_ref: Option<ParamRef>,
        /// Whether to create a ValidatingAdmissionPolicy that enforces the rule.
        #[field(default(Bool(false)))]
        pub generate: bool,
    }

    /// Requires that the resource is a signed manifest.
    pub struct Manifests {
        /// Who must have signed it.
        pub attestors: Vec<AttestorSet>,
        /// The prefix of the annotations that hold the signature. The default is cosign.sigstore.dev.
        pub annotation_domain: Str,
        /// Fields that may differ from the signed manifest.
        pub ignore_fields: Vec<IgnoreFields>,
        pub dry_run: DryRun,
        /// An image repository that holds the signed manifests.
        pub repository: Str,
    }

    /// Fields of some objects.
    pub struct IgnoreFields {
        /// The objects.
        pub objects: Vec<ObjectPattern>,
        /// Dotted paths.
        pub fields: Vec<Str>,
    }

    /// Selects objects. An empty field matches all.
    pub struct ObjectPattern {
        /// The API group.
        pub group: Str,
        /// The API version.
        pub version: Str,
        /// The kind.
        pub kind: Str,
        /// The namespace.
        pub namespace: Str,
        /// The name.
        pub name: Str,
    }

    /// Compares with what a dry run of the signed manifest gives.
    pub struct DryRun {
        /// Whether to make the dry run.
        pub enable: bool,
        /// The namespace to make it in.
        pub namespace: Str,
    }
}
