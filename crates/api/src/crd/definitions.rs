//! The kinds, with their names and versions.

use self::VersionState::{Deprecated, Retired, Served, Stored};
use super::columns::{self, Column};
use crate::exception_status::ExceptionStatus;
use crate::global_context::{GlobalContextEntrySpec, GlobalContextEntryStatus};
use crate::meta::Header;
use crate::policy_kind::{
    CEL_GROUP, CEL_SINCE_ALPHA, CLASSIC_GROUP, CLASSIC_V2, PolicyKind, Versions,
};
use crate::typed::{Field, Record};
use crate::update_request::{UpdateRequestSpec, UpdateRequestStatus};
use crate::{cel, classic, report};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum VersionState {
    /// Served, and the version in which objects are stored.
    Stored,
    Served,
    /// Served with a warning.
    Deprecated,
    /// Not served. A CRD must keep listing a version in which a cluster once stored objects.
    Retired,
}

/// Kinds with one schema: usually a cluster-wide kind and its namespaced twin.
pub struct SchemaKinds {
    pub group: &'static str,
    pub categories: &'static [&'static str],
    pub document: Record,
    pub columns: &'static [Column],
    pub definitions: &'static [Definition],
}

pub struct Definition {
    pub kind: &'static str,
    pub plural: &'static str,
    pub short_names: &'static [&'static str],
    pub namespaced: bool,
    /// Preferred first.
    pub versions: Versions,
    pub description: &'static str,
}

impl SchemaKinds {
    pub fn has_status(&self) -> bool {
        self.document.field("status").is_some()
    }
}

impl Definition {
    const fn of_policy(kind: PolicyKind, description: &'static str) -> Self {
        Self {
            kind: kind.as_str(),
            plural: kind.plural(),
            short_names: kind.short_names(),
            namespaced: kind.is_namespaced(),
            versions: kind.versions(),
            description,
        }
    }

    pub fn served_versions(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.versions.iter().filter(|(_, state)| *state != Retired).map(|(name, _)| *name)
    }
}

/// A record of the header and the given fields, each with options of [`Field`].
macro_rules! document {
    ($($name:ident: $type:ty $(| $option:ident)?),+) => {
        Record::new("", &[
            Field::of::<Header>("header", "").inline(),
            $(Field::of::<$type>(stringify!($name), "")$(.$option())?),+
        ])
    };
}

const KYVERNO: &[&str] = &["kyverno"];

pub static KINDS: &[SchemaKinds] = &[
    SchemaKinds {
        group: CLASSIC_GROUP,
        categories: KYVERNO,
        document: document!(spec: classic::Spec | required, status: classic::PolicyStatus),
        columns: columns::RULE_POLICY,
        definitions: &[
            Definition::of_policy(
                PolicyKind::ClusterPolicy,
                "Rules that validate, mutate and generate resources, and verify images.",
            ),
            Definition::of_policy(
                PolicyKind::Policy,
                "The rules of a ClusterPolicy, confined to one namespace.",
            ),
        ],
    },
    SchemaKinds {
        group: CLASSIC_GROUP,
        categories: KYVERNO,
        document: document!(spec: classic::CleanupSpec | required, status: classic::CleanupStatus),
        columns: columns::CLEANUP_POLICY,
        definitions: &[
            Definition::of_policy(
                PolicyKind::ClusterCleanupPolicy,
                "Deletes resources on a schedule.",
            ),
            Definition::of_policy(
                PolicyKind::CleanupPolicy,
                "Deletes resources on a schedule, in its own namespace.",
            ),
        ],
    },
    SchemaKinds {
        group: CLASSIC_GROUP,
        categories: KYVERNO,
        document: document!(spec: classic::ExceptionSpec | required, status: ExceptionStatus),
        columns: columns::EXCEPTION,
        definitions: &[Definition {
            kind: "PolicyException",
            plural: "policyexceptions",
            short_names: &["polex"],
            namespaced: true,
            versions: CLASSIC_V2,
            description: "Exempts resources from rules of ClusterPolicies and Policies.",
        }],
    },
    SchemaKinds {
        group: CLASSIC_GROUP,
        categories: KYVERNO,
        document: document!(spec: GlobalContextEntrySpec | required, status: GlobalContextEntryStatus),
        columns: columns::GLOBAL_CONTEXT_ENTRY,
        definitions: &[Definition {
            kind: "GlobalContextEntry",
            plural: "globalcontextentries",
            short_names: &["gctxentry"],
            namespaced: false,
            versions: &[("v2", Served), ("v2beta1", Stored), ("v2alpha1", Deprecated)],
            description: "Data that is cached once and shared by policies.",
        }],
    },
    SchemaKinds {
        group: CLASSIC_GROUP,
        categories: KYVERNO,
        document: document!(spec: UpdateRequestSpec, status: UpdateRequestStatus),
        columns: columns::UPDATE_REQUEST,
        definitions: &[Definition {
            kind: "UpdateRequest",
            plural: "updaterequests",
            short_names: &["ur"],
            namespaced: true,
            versions: &[("v2", Stored), ("v1beta1", Retired)],
            description: "Internal: work that waits for the background controller.",
        }],
    },
    SchemaKinds {
        group: CEL_GROUP,
        categories: KYVERNO,
        document: document!(spec: cel::ValidatingPolicySpec | required, status: cel::PolicyStatus),
        columns: columns::CEL_POLICY,
        definitions: &[
            Definition::of_policy(PolicyKind::ValidatingPolicy, "Tests resources with CEL."),
            Definition::of_policy(
                PolicyKind::NamespacedValidatingPolicy,
                "Tests resources with CEL, in its own namespace.",
            ),
        ],
    },
    SchemaKinds {
        group: CEL_GROUP,
        categories: KYVERNO,
        document: document!(spec: cel::MutatingPolicySpec | required, status: cel::PolicyStatus),
        columns: columns::CEL_POLICY,
        definitions: &[
            Definition::of_policy(PolicyKind::MutatingPolicy, "Changes resources with CEL."),
            Definition::of_policy(
                PolicyKind::NamespacedMutatingPolicy,
                "Changes resources with CEL, in its own namespace.",
            ),
        ],
    },
    SchemaKinds {
        group: CEL_GROUP,
        categories: KYVERNO,
        document: document!(spec: cel::GeneratingPolicySpec | required, status: cel::GeneratingPolicyStatus),
        columns: columns::GENERATING_POLICY,
        definitions: &[
            Definition::of_policy(
                PolicyKind::GeneratingPolicy,
                "Creates resources when others change.",
            ),
            Definition::of_policy(
                PolicyKind::NamespacedGeneratingPolicy,
                "Creates resources when others change, in its own namespace.",
            ),
        ],
    },
    SchemaKinds {
        group: CEL_GROUP,
        categories: KYVERNO,
        document: document!(spec: cel::DeletingPolicySpec | required, status: cel::DeletingPolicyStatus),
        columns: columns::CEL_POLICY,
        definitions: &[
            Definition::of_policy(
                PolicyKind::DeletingPolicy,
                "Deletes resources that CEL selects, on a schedule.",
            ),
            Definition::of_policy(
                PolicyKind::NamespacedDeletingPolicy,
                "Deletes resources that CEL selects, on a schedule, in its own namespace.",
            ),
        ],
    },
    SchemaKinds {
        group: CEL_GROUP,
        categories: KYVERNO,
        document: document!(spec: cel::ImageValidatingPolicySpec | required, status: cel::PolicyStatus),
        columns: columns::CEL_POLICY,
        definitions: &[
            Definition::of_policy(
                PolicyKind::ImageValidatingPolicy,
                "Checks image signatures and attestations with CEL.",
            ),
            Definition::of_policy(
                PolicyKind::NamespacedImageValidatingPolicy,
                "Checks image signatures and attestations with CEL, in its own namespace.",
            ),
        ],
    },
    SchemaKinds {
        group: CEL_GROUP,
        categories: &[],
        document: document!(spec: cel::ExceptionSpec | required, status: ExceptionStatus),
        columns: columns::EXCEPTION,
        definitions: &[Definition {
            kind: "PolicyException",
            plural: "policyexceptions",
            short_names: &[],
            namespaced: true,
            versions: CEL_SINCE_ALPHA,
            description: "Exempts resources from policies of this API group.",
        }],
    },
    SchemaKinds {
        group: "wgpolicyk8s.io",
        categories: &[],
        document: document!(body: report::Report | inline),
        columns: columns::POLICY_REPORT,
        definitions: &[
            Definition {
                kind: "ClusterPolicyReport",
                plural: "clusterpolicyreports",
                short_names: &["cpolr"],
                namespaced: false,
                versions: &[("v1alpha2", Stored)],
                description: "The results of policies for a cluster-scoped resource.",
            },
            Definition {
                kind: "PolicyReport",
                plural: "policyreports",
                short_names: &["polr"],
                namespaced: true,
                versions: &[("v1alpha2", Stored)],
                description: "The results of policies for a namespaced resource.",
            },
        ],
    },
    SchemaKinds {
        group: "reports.kyverno.io",
        categories: KYVERNO,
        document: document!(spec: report::EphemeralReportSpec | required),
        columns: columns::EPHEMERAL_REPORT,
        definitions: &[
            Definition {
                kind: "ClusterEphemeralReport",
                plural: "clusterephemeralreports",
                short_names: &["cephr"],
                namespaced: false,
                versions: &[("v1", Stored)],
                description: "Internal: results on their way into a cluster-scoped resource's report.",
            },
            Definition {
                kind: "EphemeralReport",
                plural: "ephemeralreports",
                short_names: &["ephr"],
                namespaced: true,
                versions: &[("v1", Stored)],
                description: "Internal: results on their way into a namespaced resource's report.",
            },
        ],
    },
];

pub static OPEN_REPORTS: SchemaKinds = SchemaKinds {
    group: "openreports.io",
    categories: &[],
    document: document!(body: report::OpenReport | inline),
    columns: columns::OPEN_REPORT,
    definitions: &[
        Definition {
            kind: "ClusterReport",
            plural: "clusterreports",
            short_names: &["creps"],
            namespaced: false,
            versions: &[("v1alpha1", Stored)],
            description: "The results of policies for a cluster-scoped resource.",
        },
        Definition {
            kind: "Report",
            plural: "reports",
            short_names: &["reps"],
            namespaced: true,
            versions: &[("v1alpha1", Stored)],
            description: "The results of policies for a namespaced resource.",
        },
    ],
};
