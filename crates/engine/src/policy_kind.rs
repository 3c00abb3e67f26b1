//! The kinds of policy, and their API groups.

use std::fmt;

use kanon_value::Value;

pub(crate) const CLASSIC_GROUP: &str = "kyverno.io";
pub(crate) const CEL_GROUP: &str = "policies.kyverno.io";
pub(crate) const NATIVE_GROUP: &str = "admissionregistration.k8s.io";

macro_rules! policy_kinds {
    ($($kind:ident: $group:expr, $namespaced:expr;)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum PolicyKind {
            $($kind),+
        }

        impl PolicyKind {
            pub const ALL: &[Self] = &[$(Self::$kind),+];

            pub fn as_str(self) -> &'static str {
                match self { $(Self::$kind => stringify!($kind)),+ }
            }

            pub fn group(self) -> &'static str {
                match self { $(Self::$kind => $group),+ }
            }

            pub fn is_namespaced(self) -> bool {
                match self { $(Self::$kind => $namespaced),+ }
            }
        }
    };
}

policy_kinds! {
    ClusterPolicy: CLASSIC_GROUP, false;
    Policy: CLASSIC_GROUP, true;
    ClusterCleanupPolicy: CLASSIC_GROUP, false;
    CleanupPolicy: CLASSIC_GROUP, true;
    ValidatingPolicy: CEL_GROUP, false;
    NamespacedValidatingPolicy: CEL_GROUP, true;
    MutatingPolicy: CEL_GROUP, false;
    NamespacedMutatingPolicy: CEL_GROUP, true;
    GeneratingPolicy: CEL_GROUP, false;
    NamespacedGeneratingPolicy: CEL_GROUP, true;
    DeletingPolicy: CEL_GROUP, false;
    NamespacedDeletingPolicy: CEL_GROUP, true;
    ImageValidatingPolicy: CEL_GROUP, false;
    NamespacedImageValidatingPolicy: CEL_GROUP, true;
    ValidatingAdmissionPolicy: NATIVE_GROUP, false;
    MutatingAdmissionPolicy: NATIVE_GROUP, false;
}

impl PolicyKind {
    /// The kind of policy that `document` is, if it is one.
    pub fn of(document: &Value) -> Option<Self> {
        let wanted = group_and_kind(document);
        Self::ALL.iter().copied().find(|kind| (kind.group(), kind.as_str()) == wanted)
    }

    /// ClusterPolicy or Policy.
    pub fn has_rules(self) -> bool {
        matches!(self, Self::ClusterPolicy | Self::Policy)
    }

    /// Whether Kubernetes itself enforces this kind.
    pub fn is_native(self) -> bool {
        self.group() == NATIVE_GROUP
    }
}

impl fmt::Display for PolicyKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

pub(crate) fn group_and_kind(document: &Value) -> (&str, &str) {
    (
        document.str_at(&["apiVersion"]).split_once('/').unwrap_or_default().0,
        document.str_at(&["kind"]),
    )
}
