//! The kinds, with their names and versions.

use self::Service::{Deprecated, Retired, Served, Stored};
use super::columns::{self, Column};
use crate::global_context::{GlobalContextEntrySpec, GlobalContextEntryStatus};
use crate::meta::Header;
use crate::typed::{Field, Record};
use crate::update_request::{UpdateRequestSpec, UpdateRequestStatus};
use crate::{cel, classic, report};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Service {
    /// Served, and the version in which objects are stored.
    Stored,
    Served,
    /// Served with a warning.
    Deprecated,
    /// Not served. A CRD must keep listing a version in which a cluster once stored objects.
    Retired,
}

type Versions = &'static [(&'static str, Service)];

/// Kinds with one schema: usually a cluster-wide kind and its namespaced twin.
pub struct Family {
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

impl Family {
    pub fn has_status(&self) -> bool {
        self.document.field("status").is_some()
    }
}

impl Definition {
    pub fn served_versions(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.versions.iter().filter(|(_, service)| *service != Retired).map(|(name, _)| *name)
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

const CLASSIC: &str = "kyverno.io";
const CEL: &str = "policies.kyverno.io";
const KYVERNO: &[&str] = &["kyverno"];

const CLASSIC_V1: Versions = &[("v1", Stored), ("v2beta1", Served)];
const CLASSIC_V2: Versions = &[("v2", Stored), ("v2beta1", Served)];
const CEL_SINCE_ALPHA: Versions = &[("v1", Served), ("v1beta1", Stored), ("v1alpha1", Deprecated)];
const CEL_SINCE_BETA: Versions = &[("v1", Served), ("v1beta1", Stored)];

pub static FAMILIES: &[Family] = &[
    Family {
        group: CLASSIC,
        categories: KYVERNO,
        document: document!(spec: classic::Spec | required, status: classic::PolicyStatus),
        columns: columns::RULE_POLICY,
        definitions: &[
            Definition {
                kind: "ClusterPolicy",
                plural: "clusterpolicies",
                short_names: &["cpol"],
                namespaced: false,
                versions: CLASSIC_V1,
                description: "Rules that validate, mutate and generate resources, and verify images.",
            },
            Definition {
                kind: "Policy",
                plural: "policies",
                short_names: &["pol"],
                namespaced: true,
                versions: CLASSIC_V1,
                description: "The rules of a ClusterPolicy, confined to one namespace.",
            },
        ],
    },
    Family {
        group: CLASSIC,
        categories: KYVERNO,
        document: document!(spec: classic::CleanupSpec | required, status: classic::CleanupStatus),
        columns: columns::CLEANUP_POLICY,
        definitions: &[
            Definition {
                kind: "ClusterCleanupPolicy",
                plural: "clustercleanuppolicies",
                short_names: &["ccleanpol"],
                namespaced: false,
                versions: CLASSIC_V2,
                description: "Deletes resources on a schedule.",
            },
            Definition {
                kind: "CleanupPolicy",
                plural: "cleanuppolicies",
                short_names: &["cleanpol"],
                namespaced: true,
                versions: CLASSIC_V2,
                description: "Deletes resources on a schedule, in its own namespace.",
            },
        ],
    },
    Family {
        group: CLASSIC,
        categories: KYVERNO,
        document: document!(spec: classic::ExceptionSpec | required),
        columns: &[],
        definitions: &[Definition {
            kind: "PolicyException",
            plural: "policyexceptions",
            short_names: &["polex"],
            namespaced: true,
            versions: CLASSIC_V2,
            description: "Exempts resources from rules of ClusterPolicies and Policies.",
        }],
    },
    Family {
        group: CLASSIC,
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
    Family {
        group: CLASSIC,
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
    Family {
        group: CEL,
        categories: KYVERNO,
        document: document!(spec: cel::ValidatingPolicySpec | required, status: cel::PolicyStatus),
        columns: columns::CEL_POLICY,
        definitions: &[
            Definition {
                kind: "ValidatingPolicy",
                plural: "validatingpolicies",
                short_names: &["vpol"],
                namespaced: false,
                versions: CEL_SINCE_ALPHA,
                description: "Tests resources with CEL.",
            },
            Definition {
                kind: "NamespacedValidatingPolicy",
                plural: "namespacedvalidatingpolicies",
                short_names: &["nvpol"],
                namespaced: true,
                versions: CEL_SINCE_BETA,
                description: "Tests resources with CEL, in its own namespace.",
            },
        ],
    },
    Family {
        group: CEL,
        categories: KYVERNO,
        document: document!(spec: cel::MutatingPolicySpec | required, status: cel::PolicyStatus),
        columns: columns::CEL_POLICY,
        definitions: &[
            Definition {
                kind: "MutatingPolicy",
                plural: "mutatingpolicies",
                short_names: &["mpol"],
                namespaced: false,
                versions: CEL_SINCE_ALPHA,
                description: "Changes resources with CEL.",
            },
            Definition {
                kind: "NamespacedMutatingPolicy",
                plural: "namespacedmutatingpolicies",
                short_names: &["nmpol"],
                namespaced: true,
                versions: CEL_SINCE_BETA,
                description: "Changes resources with CEL, in its own namespace.",
            },
        ],
    },
    Family {
        group: CEL,
        categories: KYVERNO,
        document: document!(spec: cel::GeneratingPolicySpec | required, status: cel::GeneratingPolicyStatus),
        columns: columns::GENERATING_POLICY,
        definitions: &[
            Definition {
                kind: "GeneratingPolicy",
                plural: "generatingpolicies",
                short_names: &["gpol"],
                namespaced: false,
                versions: CEL_SINCE_ALPHA,
                description: "Creates resources when others change.",
            },
            Definition {
                kind: "NamespacedGeneratingPolicy",
                plural: "namespacedgeneratingpolicies",
                short_names: &["ngpol"],
                namespaced: true,
                versions: CEL_SINCE_BETA,
                description: "Creates resources when others change, in its own namespace.",
            },
        ],
    },
    Family {
        group: CEL,
        categories: KYVERNO,
        document: document!(spec: cel::DeletingPolicySpec | required, status: cel::DeletingPolicyStatus),
        columns: columns::CEL_POLICY,
        definitions: &[
            Definition {
                kind: "DeletingPolicy",
                plural: "deletingpolicies",
                short_names: &["dpol"],
                namespaced: false,
                versions: CEL_SINCE_ALPHA,
                description: "Deletes resources that CEL selects, on a schedule.",
            },
            Definition {
                kind: "NamespacedDeletingPolicy",
                plural: "namespaceddeletingpolicies",
                short_names: &["ndpol"],
                namespaced: true,
                versions: CEL_SINCE_BETA,
                description: "Deletes resources that CEL selects, on a schedule, in its own namespace.",
            },
        ],
    },
    Family {
        group: CEL,
        categories: KYVERNO,
        document: document!(spec: cel::ImageValidatingPolicySpec | required, status: cel::PolicyStatus),
        columns: columns::CEL_POLICY,
        definitions: &[
            Definition {
                kind: "ImageValidatingPolicy",
                plural: "imagevalidatingpolicies",
                short_names: &["ivpol"],
                namespaced: false,
                versions: CEL_SINCE_ALPHA,
                description: "Checks image signatures and attestations with CEL.",
            },
            Definition {
                kind: "NamespacedImageValidatingPolicy",
                plural: "namespacedimagevalidatingpolicies",
                short_names: &["nivpol"],
                namespaced: true,
                versions: CEL_SINCE_BETA,
                description: "Checks image signatures and attestations with CEL, in its own namespace.",
            },
        ],
    },
    Family {
        group: CEL,
        categories: &[],
        document: document!(spec: cel::ExceptionSpec | required),
        columns: &[],
        definitions: &[Definition {
            kind: "PolicyException",
            plural: "policyexceptions",
            short_names: &[],
            namespaced: true,
            versions: CEL_SINCE_ALPHA,
            description: "Exempts resources from policies of this API group.",
        }],
    },
    Family {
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
    Family {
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

pub static OPEN_REPORTS: Family = Family {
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
