//! The controllers must have the rights that a policy needs. A refusal shows the role to add.

use kanon_value::{FieldPath, Map, Value, value, wildcard, yaml};

use super::review::{Review, each};
use super::rules::Rule;
use super::{Controller, Permission, generate};
use crate::{ApiResource, KindSelector};

/// What a controller must be able to do.
#[derive(Clone, Copy)]
pub(super) struct RequiredRights<'a> {
    pub controller: Controller,
    pub verbs: &'a [&'a str],
    pub api_version: &'a str,
    pub kind: &'a str,
    pub namespace: &'a str,
    pub name: &'a str,
}

/// The part of a [`RequiredRights`] that is not granted.
pub(super) struct MissingRights<'a> {
    need: RequiredRights<'a>,
    user: String,
    resource: ApiResource,
    pub verbs: Vec<&'a str>,
}

impl<'a> RequiredRights<'a> {
    pub fn new(controller: Controller, verbs: &'a [&'a str], kind: &'a str) -> Self {
        Self { controller, verbs, api_version: "", kind, namespace: "", name: "" }
    }

    fn kind_in_full(&self) -> String {
        [self.api_version, self.kind].join("/").trim_start_matches('/').into()
    }

    /// Asks the cluster, if there is one and the kind is known before a request.
    pub fn lack(self, path: &FieldPath, review: &mut Review<'_>) -> Option<MissingRights<'a>> {
        let cluster = review.context.cluster?;
        let user = cluster.user(self.controller).filter(|_| !self.kind_in_full().contains("{{"))?;
        let resources =
            review.discover(&KindSelector::in_api_version(self.api_version, self.kind), path)?;
        if resources.is_empty() && self.controller != Controller::Reports {
            let cause = format!("failed to get GVR for kind {}", self.kind_in_full());
            // Kyverno lets an update point a stored rule at a kind that is not served yet.
            if review.context.old.is_some() {
                review.warn(cause)
            } else {
                review.refuse(path, cause)
            }
        }
        let resource = resources.into_iter().next()?;
        // What a variable or a wildcard will stand for is not known, so the right must cover all.
        let fixed = |text: &'a str| if text.contains(['{', '*', '?']) { "" } else { text };
        let namespace = if resource.namespaced { fixed(self.namespace) } else { "" };
        let mut verbs = Vec::new();
        for verb in self.verbs.iter().copied() {
            let permission = Permission {
                user: &user,
                verb,
                resource: &resource,
                namespace,
                name: fixed(self.name),
            };
            match cluster.allows(permission) {
                Ok(true) => {}
                Ok(false) => verbs.push(verb),
                Err(error) => {
                    review.refuse(
                        path,
                        format!("failed to check the permissions of {user}: {error}"),
                    );
                    return None;
                }
            }
        }
        (!verbs.is_empty()).then_some(MissingRights { need: self, user, resource, verbs })
    }
}

impl MissingRights<'_> {
    fn summary(&self) -> String {
        let (user, verbs, kind) = (&self.user, self.verbs.join(","), self.need.kind_in_full());
        let place = match self.need.namespace {
            "" => String::new(),
            namespace => format!(" in namespace {namespace}"),
        };
        format!("{user} requires permissions {verbs} for resource {kind}{place}")
    }

    pub fn remedy(&self) -> String {
        let ApiResource { kind, plural, subresource, .. } = &self.resource;
        let controller = self.need.controller.name();
        let resource = [plural.as_str(), subresource].join("/");
        let resource = resource.trim_end_matches('/');
        let mut role = value!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRole",
            "metadata": {"name": format!("kyverno:{controller}-controller:{}", resource.replace('/', "-"))},
            "rules": [{"apiGroups": [kind.group], "resources": [resource], "verbs": self.need.verbs}],
        });
        let label = format!("rbac.kyverno.io/aggregate-to-{controller}-controller");
        role.set_at(&["metadata", "labels"], Map::from_iter([(label, Value::from("true"))]));
        format!("This ClusterRole grants what is needed:\n{}", yaml::to_string(&role))
    }
}

pub(super) fn check(rule: &Rule<'_>, review: &mut Review<'_>) {
    if review.context.cluster.is_none() {
        return;
    }
    check_targets(rule, review);
    check_generated(rule, review);
    for kind in rule.matched_kinds().filter(|kind| !wildcard::contains_wildcard(kind)) {
        // A subresource cannot be listed, and so is never scanned.
        if KindSelector::parse(kind).subresource.is_empty() {
            let need = RequiredRights::new(Controller::Reports, &["get", "list", "watch"], kind);
            need.lack(&rule.path, review).into_iter().for_each(|lack| review.warn(lack.summary()));
        }
    }
}

fn check_targets(rule: &Rule<'_>, review: &mut Review<'_>) {
    let targets = rule.mutation().map_or(&[][..], |mutation| &mutation.targets);
    for (target, path) in each(targets, &rule.path.join("mutate"), "targets") {
        let target = &target.resource;
        let need = RequiredRights {
            api_version: &target.api_version,
            namespace: review.home.unwrap_or(&target.namespace),
            name: &target.name,
            ..RequiredRights::new(Controller::Background, &["get", "update"], &target.kind)
        };
        if let Some(lack) = need.lack(&path, review) {
            let (user, summary, remedy) = (&lack.user, lack.summary(), lack.remedy());
            review.refuse(&path, format!(
                "auth check fails, additional privileges are required for the service account '{user}': {summary}. {remedy}"
            ));
        }
    }
}

fn check_generated(rule: &Rule<'_>, review: &mut Review<'_>) {
    let needs: &[(Controller, &[&str])] = match rule.generation() {
        Some(generation) if generation.synchronize => &[
            (Controller::Admission, &["list", "get"]),
            (Controller::Background, &["get", "create", "update", "delete"]),
        ],
        _ => &[(Controller::Background, &["get", "create"])],
    };
    for (pattern, path) in generate::patterns(rule) {
        let target = &pattern.target;
        let (api_version, kinds) = match pattern.clone_list.kinds.as_slice() {
            [] => (target.api_version.as_str(), std::slice::from_ref(&target.kind)),
            kinds => ("", kinds),
        };
        for kind in kinds.iter().filter(|kind| !kind.is_empty()) {
            for (controller, verbs) in needs {
                let need = RequiredRights {
                    api_version,
                    namespace: &target.namespace,
                    ..RequiredRights::new(*controller, verbs, kind)
                };
                if let Some(lack) = need.lack(&path, review) {
                    review.refuse(&path, format!("{}. {}", lack.summary(), lack.remedy()));
                }
            }
        }
    }
}
