//! A namespaced policy runs with the controllers' rights, so its author must hold each right that
//! it uses. What cannot be known before a request needs the right on `*`.

mod cel;
mod classic;
mod metadata_only;

use std::collections::BTreeMap;
use std::fmt;

use kanon_value::{FieldPath, Str, Value, wildcard};

use super::review::Review;
use crate::classic::{CONTROLLERS_ANNOTATION, has_markup};
use crate::{KindSelector, Policy};
use kanon_api::policy_kind::{CEL_GROUP, CLASSIC_GROUP};

/// Each is one SubjectAccessReview.
const MAX_RIGHTS: usize = 200;
const RBAC_GROUP: &str = "rbac.authorization.k8s.io";
const ANY: &str = "*";

/// Something that a policy does in its namespace. `*` stands for all, and so does an empty name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Right {
    pub group: Str,
    pub resource: Str,
    pub subresource: Str,
    pub name: Str,
    pub verb: &'static str,
}

/// As `kubectl auth can-i` takes it.
impl fmt::Display for Right {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} {}", self.verb, self.resource)?;
        let parts = [(".", &self.group), ("/", &self.name), (" --subresource=", &self.subresource)];
        let mut given = parts.into_iter().filter(|(_, part)| !part.is_empty());
        given.try_for_each(|(lead, part)| write!(out, "{lead}{part}"))
    }
}

/// Objects that a policy reaches.
#[derive(Clone, Debug, Default)]
struct Objects {
    group: Str,
    resource: Str,
    subresource: Str,
    name: Str,
}

impl Objects {
    /// `resource` may end in `/subresource`.
    fn new(group: &str, resource: &str) -> Self {
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        // RBAC's `*` covers subresources, and it has no `pods/*`.
        let is_any = resource == ANY || subresource == ANY;
        let (resource, subresource) = if is_any { (ANY, "") } else { (resource, subresource) };
        let [group, resource, subresource] = [group, resource, subresource].map(Str::from);
        Self { group, resource, subresource, name: Str::default() }
    }

    fn any() -> Self {
        Self::new(ANY, ANY)
    }

    /// A name that is not fixed stands for all.
    fn named(self, name: &str) -> Self {
        let is_fixed = !is_variable(name) && !wildcard::contains_wildcard(name);
        Self { name: if is_fixed { name.into() } else { Str::default() }, ..self }
    }

    /// Whoever may read or write an object may see what is sent to its subresources.
    fn parent(self) -> Self {
        Self { subresource: Str::default(), ..self }
    }

    fn may_be(&self, group: &str, resource: impl Fn(&str) -> bool) -> bool {
        (self.group == ANY || self.group == group)
            && (self.resource == ANY || resource(&self.resource))
    }
}

fn is_variable(text: &str) -> bool {
    has_markup(&text.into())
}

/// The rights of one policy, each with the first field that needs it.
struct Rights<'r, 'a> {
    review: &'r mut Review<'a>,
    needed: BTreeMap<Right, FieldPath>,
    /// The field being read.
    path: FieldPath,
}

impl Rights<'_, '_> {
    fn is_full(&self) -> bool {
        self.needed.len() > MAX_RIGHTS
    }

    fn need(&mut self, verbs: &[&'static str], objects: &Objects) {
        for verb in verbs {
            let Objects { group, resource, subresource, name } = objects.clone();
            let name = if matches!(*verb, "list" | "create") { Str::default() } else { name };
            if !self.is_full() {
                let right = Right { group, resource, subresource, name, verb };
                self.needed.entry(right).or_insert_with(|| self.path.clone());
            }
        }
    }

    /// Some objects, such as Roles, grant rights themselves, and the API server asks only whether the
    /// controller
    /// may write those. `content` is what is written, as far as that is known.
    fn need_to_write(&mut self, verbs: &[&'static str], objects: &Objects, content: &Value) {
        self.need(verbs, objects);
        // A policy that a controller writes has that controller for its author.
        let is_policy = |resource: &str| resource.ends_with("policies");
        if [CLASSIC_GROUP, CEL_GROUP].iter().any(|group| objects.may_be(group, is_policy)) {
            return self.need(&[ANY], &Objects::any());
        }
        if objects.may_be(RBAC_GROUP, |resource| resource == "roles") {
            self.need(&["escalate"], &Objects::new(RBAC_GROUP, "roles"));
        }
        if objects.may_be(RBAC_GROUP, |resource| resource == "rolebindings") {
            // A variable in a key could replace what is written here.
            let has_fixed_keys =
                |it: &Value| it.as_map().is_some_and(|map| !map.keys().any(|key| is_variable(key)));
            let role = Some(content.at(&["roleRef"]))
                .filter(|role| has_fixed_keys(content) && has_fixed_keys(role));
            let field = |key| role.map_or("", |role| role.str_at(&[key]));
            for (other, resource) in [("ClusterRole", "roles"), ("Role", "clusterroles")] {
                if field("kind") != other {
                    self.need(&["bind"], &Objects::new(RBAC_GROUP, resource).named(field("name")));
                }
            }
        }
    }

    /// The resources of `kind` that a namespaced policy can reach.
    fn of_selector(&mut self, kind: &KindSelector) -> Vec<Objects> {
        let group = if wildcard::contains_wildcard(&kind.group) { ANY } else { &kind.group };
        let is_open = wildcard::contains_wildcard(&kind.kind) || self.is_full();
        let served = if is_open { None } else { self.review.discover(kind, &self.path) };
        // The plural of a kind that is not served yet could be anything.
        let Some(served) = served.filter(|served| !served.is_empty()) else {
            return vec![Objects::new(group, ANY)];
        };
        let namespaced = served.into_iter().filter(|resource| resource.namespaced);
        namespaced
            .map(|it| Objects {
                subresource: it.subresource,
                ..Objects::new(&it.kind.group, &it.plural)
            })
            .collect()
    }

    fn of_kind(&mut self, api_version: &str, kind: &str) -> Vec<Objects> {
        if is_variable(api_version) || is_variable(kind) {
            return vec![Objects::any()];
        }
        self.of_selector(&KindSelector::in_api_version(api_version, kind))
    }

    /// For the part of a spec that says how images or manifests are verified.
    fn need_secrets_of(&mut self, verification: &Value) {
        if names_secret(verification) {
            self.need(&["get"], &Objects::new("", "secrets"));
        }
    }
}

fn names_secret(value: &Value) -> bool {
    let is_set = |value: &Value| value.as_map().is_some() || !value.list_at(&[]).is_empty();
    let may_be_uri =
        |key: &Value| key.as_str().is_some_and(|it| it.contains("k8s://") || is_variable(it));
    match value {
        Value::List(items) => items.iter().any(names_secret),
        Value::Map(map) => map.iter().any(|(field, child)| match field.as_str() {
            "secret" | "secrets" | "PullSecrets" => is_set(child),
            "publicKeys" | "kms" | "data" => may_be_uri(child),
            "key" => {
                may_be_uri(child)
                    || !child.str_at(&["expression"]).is_empty()
                    || names_secret(child)
            }
            // These may be text with a variable, which becomes a list of attestors.
            "attestor" => may_be_uri(child) || has_markup(child) || names_secret(child),
            "conditions" => false,
            _ => names_secret(child),
        }),
        _ => false,
    }
}

pub(super) fn check(policy: &Policy, review: &mut Review<'_>) {
    let (Some(cluster), Some(home)) = (review.context.cluster, review.home) else { return };
    // The annotation chooses kinds to match.
    let inputs: [&[&str]; 2] = [&["spec"], &["metadata", "annotations", CONTROLLERS_ANNOTATION]];
    let is_same =
        |old: &Value| inputs.iter().all(|path| old.at(path) == policy.document().at(path));
    if review.context.old.is_some_and(is_same) || !review.findings.errors.is_empty() {
        return;
    }
    let path = FieldPath::of(&["spec"]);
    let ask = |right: &Right, review: &mut Review<'_>| {
        let failed = |error| {
            review.refuse(&path, format!("failed to check the author's permissions: {error}"))
        };
        cluster.author_may(right, home).map_err(failed).ok()
    };
    let Objects { group, resource, subresource, name } = Objects::any();
    if ask(&Right { group, resource, subresource, name, verb: ANY }, review) != Some(false) {
        return;
    }
    let mut rights = Rights { review, needed: BTreeMap::new(), path: path.clone() };
    classic::collect(policy, &mut rights);
    cel::collect(policy, &mut rights);
    if rights.is_full() {
        return review.forbid(&path, format!(
            "the policy needs more than {MAX_RIGHTS} rights, which only an author with every right in namespace {home} may use at once"
        ));
    }
    let mut lacking = BTreeMap::<String, (FieldPath, Vec<String>)>::new();
    for (right, field) in rights.needed {
        match ask(&right, review) {
            None => return,
            Some(true) => {}
            Some(false) => lacking
                .entry(field.to_string())
                .or_insert((field, Vec::new()))
                .1
                .push(right.to_string()),
        }
    }
    for (field, rights) in lacking.into_values() {
        review.forbid(&field, format!(
            "a namespaced policy may do only what its author may, and in namespace {home} you may not: {}",
            rights.join(", ")
        ));
    }
}
