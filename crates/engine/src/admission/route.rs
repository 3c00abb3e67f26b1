//! The resource webhooks and their URL paths, which are Kyverno's.

use std::fmt;
use std::sync::LazyLock;

use kanon_value::Str;
use serde::{Deserialize, Serialize};

use crate::{FailurePolicy, ObjectName, PolicyFamily, PolicyKind, Stage};

/// The API server calls the mutating webhooks one after the other, and then the validating ones together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Round {
    Mutating,
    Validating,
}

impl Round {
    /// A route for each of its hooks, with all of that hook's policies.
    pub fn routes(self) -> impl Iterator<Item = ResourceRoute> {
        let hooks = HOOKS.iter().filter(move |hook| hook.is_mutating == (self == Self::Mutating));
        hooks.map(|hook| ResourceRoute { hook, members: Members::All })
    }
}

/// One type of resource webhook.
#[derive(Debug, PartialEq, Eq)]
pub struct Hook {
    pub path: &'static str,
    /// What its name in a webhook configuration starts with.
    pub name: &'static str,
    pub family: PolicyFamily,
    pub is_mutating: bool,
    /// Whether it is for the namespaced kind of its family; `None` for both kinds.
    pub namespaced: Option<bool>,
}

impl Hook {
    /// The stages that it runs for its answer.
    pub fn stages(&self) -> &'static [Stage] {
        let [mutating, validating, _] = self.divided_stages();
        if self.is_mutating { mutating } else { validating }
    }

    /// The stages that it hands over to the background controller. Only a validating webhook sees an
    /// object as it will be stored.
    pub fn triggers(&self) -> &'static [Stage] {
        let [.., later] = self.divided_stages();
        if self.is_mutating { &[] } else { later }
    }

    /// Those that mutate, those that validate, and those that follow the answer.
    fn divided_stages(&self) -> [&'static [Stage]; 3] {
        let all = self.family.stages();
        let (answering, later) = all.split_at(all.partition_point(|it| *it <= Stage::Validate));
        let (mutating, validating) = answering.split_at(all.partition_point(|it| it.is_mutating()));
        [mutating, validating, later]
    }
}

pub static HOOKS: LazyLock<Vec<Hook>> = LazyLock::new(|| {
    let mut hooks: Vec<Hook> = Vec::new();
    for kind in PolicyKind::ALL {
        for webhook in kind.webhooks() {
            match hooks.iter_mut().find(|hook| hook.path == webhook.path) {
                Some(shared) => shared.namespaced = None,
                None => hooks.push(Hook {
                    path: webhook.path,
                    name: webhook.name,
                    family: kind.family(),
                    is_mutating: webhook.is_mutating,
                    namespaced: Some(kind.is_namespaced()),
                }),
            }
        }
    }
    hooks
});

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
            (None, "namespaced") if hook.family == PolicyFamily::Rules => Members::Namespaced,
            (None, rest) if hook.family == PolicyFamily::Rules => classic_members(rest)?,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hook_has_only_the_stages_of_its_round() {
        for hook in HOOKS.iter() {
            let mut stages = hook.stages().iter().chain(hook.triggers());
            assert!(stages.all(|it| it.is_mutating() == hook.is_mutating), "{hook:?}");
        }
    }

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
}
