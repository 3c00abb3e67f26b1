//! The webhooks' URL paths, which are Kyverno's.

use std::fmt;

use kanon_client::WebhookKind;
use kanon_engine::{FailurePolicy, ObjectName};
use kanon_value::Str;

pub const POLICY: &str = "/policyvalidate";
pub const POLICY_DEFAULTS: &str = "/policymutate";
pub const HEALTH: &str = "/verifymutate";
pub const EXCEPTION: &str = "/exceptionvalidate";
pub const CEL_EXCEPTION: &str = "/celexception/validate";
pub const GLOBAL_CONTEXT: &str = "/globalcontextvalidate";
pub const TTL: &str = "/verifyttl";

/// Kyverno's cleanup controller uses `/validate`, which is taken where admission runs beside it.
pub fn cleanup_policy(beside_admission: bool) -> &'static str {
    if beside_admission { "/cleanupvalidate" } else { "/validate" }
}

/// Which policies a resource webhook runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Family {
    /// ClusterPolicies and Policies.
    Classic,
    Validating,
    Mutating,
    Generating,
    ImageValidating,
}

/// One type of resource webhook.
#[derive(Debug, PartialEq, Eq)]
pub struct Hook {
    pub path: &'static str,
    /// What its name in a webhook configuration starts with.
    pub name: &'static str,
    pub family: Family,
    pub kind: WebhookKind,
    /// Whether it is for the namespaced kind of its family; `None` for both kinds.
    pub namespaced: Option<bool>,
}

const fn hook(
    path: &'static str,
    name: &'static str,
    family: Family,
    kind: WebhookKind,
    namespaced: Option<bool>,
) -> Hook {
    Hook { path, name, family, kind, namespaced }
}

pub static HOOKS: [Hook; 14] = {
    use Family::{Classic, Generating, ImageValidating};
    use WebhookKind::{Mutating, Validating};

    [
        hook("/validate", "validate.kyverno.svc", Classic, Validating, None),
        hook("/mutate", "mutate.kyverno.svc", Classic, Mutating, None),
        hook("/vpol", "vpol.validate.kyverno.svc", Family::Validating, Validating, Some(false)),
        hook("/nvpol", "nvpol.validate.kyverno.svc", Family::Validating, Validating, Some(true)),
        hook("/mpol", "mpol.validate.kyverno.svc", Family::Mutating, Mutating, Some(false)),
        hook("/nmpol", "nmpol.validate.kyverno.svc", Family::Mutating, Mutating, Some(true)),
        // Only a validating webhook sees an object as it will be stored, so triggers come from these.
        hook(
            "/mpol-existing",
            "mpol.existing.kyverno.svc",
            Family::Mutating,
            Validating,
            Some(false),
        ),
        hook(
            "/nmpol-existing",
            "nmpol.existing.kyverno.svc",
            Family::Mutating,
            Validating,
            Some(true),
        ),
        hook("/gpol", "gpol.validate.kyverno.svc", Generating, Validating, Some(false)),
        hook("/ngpol", "ngpol.validate.kyverno.svc", Generating, Validating, Some(true)),
        hook(
            "/ivpol/validate",
            "ivpol.validate.kyverno.svc",
            ImageValidating,
            Validating,
            Some(false),
        ),
        hook(
            "/nivpol/validate",
            "ivpol.validate.kyverno.svc",
            ImageValidating,
            Validating,
            Some(true),
        ),
        hook("/ivpol/mutate", "ivpol.mutate.kyverno.svc", ImageValidating, Mutating, Some(false)),
        hook("/nivpol/mutate", "ivpol.mutate.kyverno.svc", ImageValidating, Mutating, Some(true)),
    ]
};

/// Which of a hook's policies one webhook runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Members {
    All,
    /// All Policies, and no ClusterPolicy.
    Namespaced,
    /// The classic policies with this failure policy and no webhook of their own.
    Shared(FailurePolicy),
    One(FailurePolicy, ObjectName),
    /// CEL policies' names, with slashes between them.
    Named(Str),
    /// The CEL policies of one [`super::placement::Placement::group`], which are too many to name.
    Group(u64),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResourceRoute {
    pub hook: &'static Hook,
    pub members: Members,
}

pub fn lower_case(failure_policy: FailurePolicy) -> &'static str {
    match failure_policy {
        FailurePolicy::Fail => "fail",
        FailurePolicy::Ignore => "ignore",
    }
}

impl ResourceRoute {
    pub fn parse(path: &str) -> Option<Self> {
        let (group, path) = match path.strip_prefix("/group/") {
            Some(rest) => {
                let (number, path) = rest.split_at_checked(16)?;
                (Some(u64::from_str_radix(number, 16).ok()?), path)
            }
            None => (None, path),
        };
        let (hook, rest) = HOOKS.iter().find_map(|hook| match path.strip_prefix(hook.path)? {
            "" => Some((hook, "")),
            rest => Some((hook, rest.strip_prefix('/')?)),
        })?;
        let members = match (group, rest) {
            (Some(group), "") => Members::Group(group),
            (Some(_), _) => return None,
            (None, "") => Members::All,
            (None, "namespaced") if hook.family == Family::Classic => Members::Namespaced,
            (None, rest) if hook.family == Family::Classic => classic_members(rest)?,
            (None, names) => Members::Named(names.into()),
        };
        Some(Self { hook, members })
    }
}

fn classic_members(rest: &str) -> Option<Members> {
    let (first, policy) = rest.split_once('/').unwrap_or((rest, ""));
    let failure_policy = [FailurePolicy::Fail, FailurePolicy::Ignore]
        .into_iter()
        .find(|it| lower_case(*it) == first)?;
    if policy.is_empty() {
        return Some(Members::Shared(failure_policy));
    }
    let policy = policy.strip_prefix("finegrained/")?;
    let (namespace, name) = policy.split_once('/').unwrap_or(("", policy));
    Some(Members::One(
        failure_policy,
        ObjectName { namespace: namespace.into(), name: name.into() },
    ))
}

impl fmt::Display for ResourceRoute {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.hook.path;
        match &self.members {
            Members::All => formatter.write_str(path),
            Members::Namespaced => write!(formatter, "{path}/namespaced"),
            Members::Shared(failure) => write!(formatter, "{path}/{}", lower_case(*failure)),
            Members::One(failure, name) => {
                write!(formatter, "{path}/{}/finegrained/{name}", lower_case(*failure))
            }
            Members::Named(names) => write!(formatter, "{path}/{names}"),
            Members::Group(group) => write!(formatter, "/group/{group:016x}{path}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    Resource(ResourceRoute),
    /// A policy, exception or GlobalContextEntry is being written.
    Check(&'static str),
    Ttl,
    /// Kyverno registers these two webhooks, and they change nothing.
    Accept(&'static str),
}

impl Route {
    /// `admission` and `cleanup` say which roles the process has.
    pub fn parse(path: &str, admission: bool, cleanup: bool) -> Option<Self> {
        let among = |known: &[&'static str]| known.iter().copied().find(|known| *known == path);
        let of_admission = || {
            (ResourceRoute::parse(path).map(Self::Resource))
                .or_else(|| {
                    among(&[POLICY, EXCEPTION, CEL_EXCEPTION, GLOBAL_CONTEXT]).map(Self::Check)
                })
                .or_else(|| among(&[POLICY_DEFAULTS, HEALTH]).map(Self::Accept))
        };
        let of_cleanup = || {
            among(&[cleanup_policy(admission)])
                .map(Self::Check)
                .or((path == TTL).then_some(Self::Ttl))
        };
        admission.then(of_admission).flatten().or_else(|| cleanup.then(of_cleanup).flatten())
    }

    /// The path without policies' names, for logs and metrics.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Resource(route) => route.hook.path,
            Self::Check(path) | Self::Accept(path) => path,
            Self::Ttl => TTL,
        }
    }

    pub fn kind(&self) -> WebhookKind {
        match self {
            Self::Resource(route) => route.hook.kind,
            Self::Check(_) | Self::Ttl => WebhookKind::Validating,
            Self::Accept(_) => WebhookKind::Mutating,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_reads_back_as_it_was_written() {
        for path in [
            "/validate",
            "/mutate/ignore",
            "/validate/fail/finegrained/p",
            "/validate/fail/finegrained/ns/p",
            "/mutate/namespaced",
            "/vpol/a/b",
            "/mpol-existing/a",
            "/nivpol/mutate/a",
            "/group/00000000000000ff/mpol",
        ] {
            assert_eq!(
                ResourceRoute::parse(path).map(|route| route.to_string()).as_deref(),
                Some(path)
            );
        }
    }

    #[test]
    fn other_paths_are_unknown() {
        for path in [
            "",
            "/",
            "/validated",
            "/validate/maybe",
            "/validate/fail/p",
            "/ivpol/a",
            "/group/é/vpol",
        ] {
            assert_eq!(Route::parse(path, true, true), None, "{path}");
        }
    }

    #[test]
    fn each_role_serves_its_own_paths() {
        assert_eq!(Route::parse("/validate", false, true), Some(Route::Check("/validate")));
        assert!(matches!(Route::parse("/validate", true, true), Some(Route::Resource(_))));
        assert_eq!(
            Route::parse("/cleanupvalidate", true, true),
            Some(Route::Check("/cleanupvalidate"))
        );
        assert_eq!(
            [Route::parse(TTL, true, false), Route::parse(POLICY, false, true)],
            [None, None]
        );
    }
}
