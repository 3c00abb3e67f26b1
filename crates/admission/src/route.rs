//! The webhooks' URL paths, which are Kyverno's.

use kanon_client::WebhookKind;
use kanon_engine::admission::route::{ResourceRoute, Round};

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

pub fn shadow(round: Round) -> &'static str {
    if round == Round::Mutating { "/shadow/mutate" } else { "/shadow/validate" }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    Shadow(Round),
    Resource(ResourceRoute),
    /// A policy, exception or GlobalContextEntry is being written.
    Check(&'static str),
    Ttl,
    /// Kyverno registers these two webhooks, and they change nothing.
    Accept(&'static str),
}

impl Route {
    /// A shadow serves only these, which cannot refuse or change anything.
    pub fn of_shadow(path: &str) -> Option<Self> {
        [Round::Mutating, Round::Validating]
            .into_iter()
            .find(|it| shadow(*it) == path)
            .map(Self::Shadow)
    }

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
            Self::Shadow(round) => shadow(*round),
        }
    }

    pub fn kind(&self) -> WebhookKind {
        match self {
            Self::Resource(route) => WebhookKind::of(route.hook),
            Self::Check(_) | Self::Ttl => WebhookKind::Validating,
            Self::Accept(_) => WebhookKind::Mutating,
            Self::Shadow(round) => WebhookKind::of_round(*round),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
