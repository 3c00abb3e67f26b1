//! The kinds of policy, in one table. The CRDs, watches, webhooks and reports follow from it.

use std::fmt;

use kanon_value::Value;

use crate::builtin::group_and_version;
use crate::crd::VersionState::{self, Deprecated, Retired, Served, Stored};

pub const CLASSIC_GROUP: &str = "kyverno.io";
pub const CEL_GROUP: &str = "policies.kyverno.io";
pub const NATIVE_GROUP: &str = "admissionregistration.k8s.io";

/// The preferred version comes first.
pub(crate) type Versions = &'static [(&'static str, VersionState)];

const CLASSIC_V1: Versions = &[("v1", Stored), ("v2beta1", Served)];
pub(crate) const CLASSIC_V2: Versions = &[("v2", Stored), ("v2beta1", Served)];
pub(crate) const CEL_SINCE_ALPHA: Versions =
    &[("v1", Served), ("v1beta1", Stored), ("v1alpha1", Deprecated)];
const CEL_SINCE_BETA: Versions = &[("v1", Served), ("v1beta1", Stored)];
/// Which versions a cluster serves depends on its release, so discovery has to be asked.
const BUILT_IN: Versions = &[];

/// What a policy is asked to do. A request meets the stages in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Stage {
    Mutate,
    /// Verifies images, and pins them to their digests.
    VerifyImages,
    Validate,
    Generate,
    MutateExisting,
    Delete,
}

impl Stage {
    pub const ALL: [Self; 6] = [
        Self::Mutate,
        Self::VerifyImages,
        Self::Validate,
        Self::Generate,
        Self::MutateExisting,
        Self::Delete,
    ];

    /// Whether it may change the request's object, and so runs in a mutating webhook.
    pub const fn is_mutating(self) -> bool {
        matches!(self, Self::Mutate | Self::VerifyImages)
    }
}

/// A webhook that runs the policies of a kind, with Kyverno's path and name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PolicyWebhook {
    pub is_mutating: bool,
    pub path: &'static str,
    /// What its name in a webhook configuration starts with.
    pub name: &'static str,
}

const fn mutating(path: &'static str, name: &'static str) -> PolicyWebhook {
    PolicyWebhook { is_mutating: true, path, name }
}

const fn validating(path: &'static str, name: &'static str) -> PolicyWebhook {
    PolicyWebhook { is_mutating: false, path, name }
}

const CLASSIC_WEBHOOKS: &[PolicyWebhook] =
    &[validating("/validate", "validate.kyverno.svc"), mutating("/mutate", "mutate.kyverno.svc")];

macro_rules! policy_kinds {
    ($(
        $(#[doc = $doc:literal])*
        $family:ident {
            group: $group:expr,
            stages: [$($stage:ident),+],
            report_source: $source:literal,
            $($kind:ident {
                namespaced: $namespaced:literal,
                plural: $plural:literal,
                short_names: $short_names:expr,
                versions: $versions:expr,
                webhooks: $webhooks:expr,
            })+
        }
    )+) => {
        /// A cluster-wide kind together with its namespaced counterpart. They share a spec and a compiler.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum PolicyFamily {
            $($(#[doc = $doc])* $family),+
        }

        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum PolicyKind {
            $($($kind),+),+
        }

        impl PolicyFamily {
            pub const ALL: &[Self] = &[$(Self::$family),+];

            /// The cluster-wide kind comes first.
            pub const fn kinds(self) -> &'static [PolicyKind] {
                match self { $(Self::$family => &[$(PolicyKind::$kind),+]),+ }
            }

            pub const fn group(self) -> &'static str {
                match self { $(Self::$family => $group),+ }
            }

            /// The stages that one of its policies can have, in order.
            pub const fn stages(self) -> &'static [Stage] {
                match self { $(Self::$family => &[$(Stage::$stage),+]),+ }
            }

            /// The `source` of its results in a report.
            pub const fn report_source(self) -> &'static str {
                match self { $(Self::$family => $source),+ }
            }
        }

        impl PolicyKind {
            pub const ALL: &[Self] = &[$($(Self::$kind),+),+];

            pub const fn as_str(self) -> &'static str {
                match self { $($(Self::$kind => stringify!($kind)),+),+ }
            }

            pub const fn family(self) -> PolicyFamily {
                match self { $($(Self::$kind)|+ => PolicyFamily::$family),+ }
            }

            pub const fn is_namespaced(self) -> bool {
                match self { $($(Self::$kind => $namespaced),+),+ }
            }

            pub const fn plural(self) -> &'static str {
                match self { $($(Self::$kind => $plural),+),+ }
            }

            pub const fn short_names(self) -> &'static [&'static str] {
                match self { $($(Self::$kind => const { $short_names }),+),+ }
            }

            pub(crate) const fn versions(self) -> Versions {
                match self { $($(Self::$kind => $versions),+),+ }
            }

            pub const fn webhooks(self) -> &'static [PolicyWebhook] {
                match self { $($(Self::$kind => const { $webhooks }),+),+ }
            }
        }
    };
}

policy_kinds! {
    /// ClusterPolicy and Policy.
    Rules {
        group: CLASSIC_GROUP,
        stages: [Mutate, VerifyImages, Validate, Generate, MutateExisting],
        report_source: "kyverno",
        ClusterPolicy {
            namespaced: false,
            plural: "clusterpolicies",
            short_names: &["cpol"],
            versions: CLASSIC_V1,
            webhooks: CLASSIC_WEBHOOKS,
        }
        Policy {
            namespaced: true,
            plural: "policies",
            short_names: &["pol"],
            versions: CLASSIC_V1,
            webhooks: CLASSIC_WEBHOOKS,
        }
    }
    Cleanup {
        group: CLASSIC_GROUP,
        stages: [Delete],
        report_source: "kyverno",
        ClusterCleanupPolicy {
            namespaced: false,
            plural: "clustercleanuppolicies",
            short_names: &["ccleanpol"],
            versions: CLASSIC_V2,
            webhooks: &[],
        }
        CleanupPolicy {
            namespaced: true,
            plural: "cleanuppolicies",
            short_names: &["cleanpol"],
            versions: CLASSIC_V2,
            webhooks: &[],
        }
    }
    Validating {
        group: CEL_GROUP,
        stages: [Validate],
        report_source: "KyvernoValidatingPolicy",
        ValidatingPolicy {
            namespaced: false,
            plural: "validatingpolicies",
            short_names: &["vpol"],
            versions: CEL_SINCE_ALPHA,
            webhooks: &[validating("/vpol", "vpol.validate.kyverno.svc")],
        }
        NamespacedValidatingPolicy {
            namespaced: true,
            plural: "namespacedvalidatingpolicies",
            short_names: &["nvpol"],
            versions: CEL_SINCE_BETA,
            webhooks: &[validating("/nvpol", "nvpol.validate.kyverno.svc")],
        }
    }
    Mutating {
        group: CEL_GROUP,
        stages: [Mutate, MutateExisting],
        report_source: "KyvernoMutatingPolicy",
        MutatingPolicy {
            namespaced: false,
            plural: "mutatingpolicies",
            short_names: &["mpol"],
            versions: CEL_SINCE_ALPHA,
            // Only a validating webhook sees an object as it will be stored, so triggers come from one.
            webhooks: &[
                mutating("/mpol", "mpol.validate.kyverno.svc"),
                validating("/mpol-existing", "mpol.existing.kyverno.svc"),
            ],
        }
        NamespacedMutatingPolicy {
            namespaced: true,
            plural: "namespacedmutatingpolicies",
            short_names: &["nmpol"],
            versions: CEL_SINCE_BETA,
            webhooks: &[
                mutating("/nmpol", "nmpol.validate.kyverno.svc"),
                validating("/nmpol-existing", "nmpol.existing.kyverno.svc"),
            ],
        }
    }
    Generating {
        group: CEL_GROUP,
        stages: [Generate],
        report_source: "KyvernoGeneratingPolicy",
        GeneratingPolicy {
            namespaced: false,
            plural: "generatingpolicies",
            short_names: &["gpol"],
            versions: CEL_SINCE_ALPHA,
            webhooks: &[validating("/gpol", "gpol.validate.kyverno.svc")],
        }
        NamespacedGeneratingPolicy {
            namespaced: true,
            plural: "namespacedgeneratingpolicies",
            short_names: &["ngpol"],
            versions: CEL_SINCE_BETA,
            webhooks: &[validating("/ngpol", "ngpol.validate.kyverno.svc")],
        }
    }
    Deleting {
        group: CEL_GROUP,
        stages: [Delete],
        report_source: "kyverno",
        DeletingPolicy {
            namespaced: false,
            plural: "deletingpolicies",
            short_names: &["dpol"],
            versions: CEL_SINCE_ALPHA,
            webhooks: &[],
        }
        NamespacedDeletingPolicy {
            namespaced: true,
            plural: "namespaceddeletingpolicies",
            short_names: &["ndpol"],
            versions: CEL_SINCE_BETA,
            webhooks: &[],
        }
    }
    ImageValidating {
        group: CEL_GROUP,
        stages: [VerifyImages, Validate],
        report_source: "KyvernoImageValidatingPolicy",
        ImageValidatingPolicy {
            namespaced: false,
            plural: "imagevalidatingpolicies",
            short_names: &["ivpol"],
            versions: CEL_SINCE_ALPHA,
            webhooks: &[
                validating("/ivpol/validate", "ivpol.validate.kyverno.svc"),
                mutating("/ivpol/mutate", "ivpol.mutate.kyverno.svc"),
            ],
        }
        NamespacedImageValidatingPolicy {
            namespaced: true,
            plural: "namespacedimagevalidatingpolicies",
            short_names: &["nivpol"],
            versions: CEL_SINCE_BETA,
            webhooks: &[
                validating("/nivpol/validate", "ivpol.validate.kyverno.svc"),
                mutating("/nivpol/mutate", "ivpol.mutate.kyverno.svc"),
            ],
        }
    }
    /// Kubernetes' ValidatingAdmissionPolicy.
    NativeValidating {
        group: NATIVE_GROUP,
        stages: [Validate],
        report_source: "ValidatingAdmissionPolicy",
        ValidatingAdmissionPolicy {
            namespaced: false,
            plural: "validatingadmissionpolicies",
            short_names: &[],
            versions: BUILT_IN,
            webhooks: &[],
        }
    }
    /// Kubernetes' MutatingAdmissionPolicy.
    NativeMutating {
        group: NATIVE_GROUP,
        stages: [Mutate],
        report_source: "MutatingAdmissionPolicy",
        MutatingAdmissionPolicy {
            namespaced: false,
            plural: "mutatingadmissionpolicies",
            short_names: &[],
            versions: BUILT_IN,
            webhooks: &[],
        }
    }
}

impl PolicyKind {
    /// The kind of policy that `document` is, if it is one.
    pub fn of(document: &Value) -> Option<Self> {
        let (group, _) = group_and_version(document.str_at(&["apiVersion"]));
        Self::named(document.str_at(&["kind"])).filter(|kind| kind.group() == group)
    }

    /// The kind with this name, whatever the group.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.as_str() == name)
    }

    pub const fn group(self) -> &'static str {
        self.family().group()
    }

    /// The versions that its CRD serves, the preferred one first.
    pub fn served_versions(self) -> impl Iterator<Item = &'static str> {
        self.versions().iter().filter(|(_, state)| *state != Retired).map(|(version, _)| *version)
    }

    /// The `apiVersion` in which its CRD stores it, and kanon watches it. A native kind has no CRD.
    pub fn stored_api_version(self) -> Option<String> {
        let (version, _) = self.versions().iter().find(|(_, state)| *state == Stored)?;
        Some(format!("{}/{version}", self.group()))
    }

    /// ClusterPolicy or Policy.
    pub fn has_rules(self) -> bool {
        self.family() == PolicyFamily::Rules
    }

    /// Whether Kubernetes itself enforces this kind.
    pub fn is_native(self) -> bool {
        self.group() == NATIVE_GROUP
    }

    /// Whether its policies delete objects on a schedule.
    pub fn deletes(self) -> bool {
        self.family().stages().contains(&Stage::Delete)
    }
}

impl fmt::Display for PolicyKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}
