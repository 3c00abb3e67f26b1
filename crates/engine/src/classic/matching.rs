//! `match` and `exclude`, for rules, exceptions and cleanup policies alike.

use std::ops::ControlFlow;
use std::sync::Arc;

use kanon_api::Typed;
use kanon_api::classic as api;
use kanon_api::meta::{LabelSelector, Subject};
use kanon_value::{Budget, FieldPath, Str, Value, wildcard};

use crate::evaluation::Run;
use crate::trace::{Clause, Event};
use crate::{
    Interest, KindSelector, ObjectName, Operation, Operations, Request, ResourceKey, Stage, User,
    exception_index,
};

/// The index holds each of a filter's kinds once for each of its namespaces.
const MAX_INDEXED_NAMESPACES: usize = 32;

/// Where a filter is used, which changes how a few of its fields are read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FilterUse {
    /// With no user, as in a scan, clauses about the user are left out.
    RuleMatch,
    RuleExclude,
    CleanupMatch,
    /// An exception, or a cleanup policy's `exclude`.
    Exemption,
}

#[derive(Debug)]
enum FilterField {
    Operations(Operations),
    Kinds(Vec<KindSelector>),
    Names(Vec<Str>),
    Namespaces(Vec<Str>),
    Annotations(Vec<(Str, Str)>),
    Labels(Box<Selector>),
    NamespaceLabels(Box<Selector>),
    Roles(Vec<Str>),
    ClusterRoles(Vec<Str>),
    Subjects(Vec<Subject>),
}

/// A label selector whose `matchLabels` may hold wildcards.
#[derive(Debug)]
pub(crate) struct Selector {
    wildcards: Vec<(Str, Str)>,
    exact: LabelSelector,
}

impl Selector {
    pub fn new(selector: &LabelSelector) -> Self {
        let is_wild = |(key, value): &(Str, Str)| {
            wildcard::contains_wildcard(key) || wildcard::contains_wildcard(value)
        };
        let (wildcards, plain): (Vec<_>, Vec<_>) =
            selector.match_labels.clone().into_iter().partition(is_wild);
        Self {
            wildcards,
            exact: LabelSelector { match_labels: plain.into_iter().collect(), ..selector.clone() },
        }
    }

    pub fn matches(&self, labels: &Value, budget: &Budget<'_>) -> bool {
        self.exact.matches(labels) && has_tags(&self.wildcards, labels, budget)
    }
}

fn has_tags(wanted: &[(Str, Str)], tags: &Value, budget: &Budget<'_>) -> bool {
    wanted.iter().all(|(key, value)| {
        let mut tags = tags.as_map().into_iter().flatten();
        tags.any(|(name, text)| {
            wildcard::matches_within(key, name, budget)
                && wildcard::matches_within(value, text.as_str().unwrap_or_default(), budget)
        })
    })
}

/// The request and the object that a filter is asked about.
#[derive(Clone, Copy)]
pub(crate) struct Candidate<'a> {
    pub request: &'a Request,
    pub object: &'a Value,
    pub budget: &'a Budget<'a>,
    /// A cleanup judges a stored object, and has no operation.
    pub is_cleanup: bool,
}

impl<'a> Candidate<'a> {
    pub fn of(run: &Run<'a>) -> Self {
        let is_cleanup = run.stage == Stage::Delete;
        Self { request: run.request, object: run.subject(), budget: run.budget, is_cleanup }
    }

    pub fn name(self) -> &'a str {
        let name = self.object.str_at(&["metadata", "name"]);
        if name.is_empty() { self.object.str_at(&["metadata", "generateName"]) } else { name }
    }

    pub fn namespace(self) -> &'a str {
        if self.request.is_for_namespace() {
            self.object.str_at(&["metadata", "name"])
        } else {
            &self.request.namespace
        }
    }

    /// `Pod` also covers the Pod's ephemeral containers.
    fn is_of_kind(self, selector: &KindSelector) -> bool {
        let Request { kind, subresource, .. } = self.request;
        selector.matches(kind, subresource)
            || (subresource == "ephemeralcontainers"
                && kind.kind == "Pod"
                && kind.group.is_empty()
                && selector.matches_kind(kind))
    }
}

fn is_subject(subject: &Subject, user: &User, budget: &Budget<'_>) -> bool {
    let matches = |pattern: &str, name: &str| wildcard::matches_within(pattern, name, budget);
    match subject.kind.as_str() {
        "ServiceAccount" => matches(
            &format!("system:serviceaccount:{}:{}", subject.namespace, subject.name),
            &user.username,
        ),
        "Group" => user.groups.iter().any(|group| matches(&subject.name, group)),
        "User" => matches(&subject.name, &user.username),
        _ => false,
    }
}

impl FilterField {
    fn is_about_user(&self) -> bool {
        matches!(self, Self::Roles(_) | Self::ClusterRoles(_) | Self::Subjects(_))
    }

    fn passes(&self, candidate: Candidate<'_>, usage: FilterUse) -> bool {
        let Candidate { request, object, budget, is_cleanup } = candidate;
        budget.owe(match self {
            Self::Kinds(kinds) => 2 * kinds.len(),
            Self::Roles(roles) => roles.len() * request.user.roles.len(),
            Self::ClusterRoles(roles) => roles.len() * request.user.cluster_roles.len(),
            _ => 1,
        });
        budget.check().is_ok()
            && match self {
                Self::Operations(operations) => {
                    is_cleanup || operations.contains(request.operation)
                }
                Self::Kinds(kinds) => kinds.iter().any(|kind| candidate.is_of_kind(kind)),
                Self::Names(names) => wildcard::matches_any_within(names, candidate.name(), budget),
                Self::Namespaces(namespaces) => {
                    wildcard::matches_any_within(namespaces, candidate.namespace(), budget)
                }
                Self::Annotations(wanted) => {
                    has_tags(wanted, object.at(&["metadata", "annotations"]), budget)
                }
                Self::Labels(selector) => {
                    selector.matches(object.at(&["metadata", "labels"]), budget)
                }
                Self::NamespaceLabels(selector) if request.is_for_namespace() => match usage {
                    FilterUse::RuleMatch | FilterUse::RuleExclude => false,
                    // Kyverno spares every Namespace here, and a switch must not delete them.
                    FilterUse::Exemption if is_cleanup => true,
                    FilterUse::Exemption | FilterUse::CleanupMatch => {
                        selector.matches(object.at(&["metadata", "labels"]), budget)
                    }
                },
                Self::NamespaceLabels(selector) => {
                    selector.matches(request.namespace_labels(), budget)
                }
                Self::Roles(roles) => roles.iter().any(|role| request.user.roles.contains(role)),
                Self::ClusterRoles(roles) => {
                    roles.iter().any(|role| request.user.cluster_roles.contains(role))
                }
                Self::Subjects(subjects) => {
                    subjects.iter().any(|subject| is_subject(subject, &request.user, budget))
                }
            }
    }

    /// What was compared, and what the candidate has.
    fn evidence(&self, candidate: Candidate<'_>) -> (&'static str, Value) {
        let Candidate { request, object, .. } = candidate;
        match self {
            Self::Operations(_) => ("operation", request.operation.as_str().into()),
            Self::Kinds(_) if request.subresource.is_empty() => {
                ("kind", request.kind.kind.clone().into())
            }
            Self::Kinds(_) => {
                ("kind", format!("{}/{}", request.kind.kind, request.subresource).into())
            }
            Self::Names(_) => ("name", candidate.name().into()),
            Self::Namespaces(_) => ("namespace", candidate.namespace().into()),
            Self::Annotations(_) => {
                ("annotations", object.at(&["metadata", "annotations"]).clone())
            }
            Self::Labels(_) => ("labels", object.at(&["metadata", "labels"]).clone()),
            Self::NamespaceLabels(_) => ("namespace labels", request.namespace_labels().clone()),
            Self::Roles(_) => ("roles", request.user.roles.iter().cloned().collect()),
            Self::ClusterRoles(_) => {
                ("cluster roles", request.user.cluster_roles.iter().cloned().collect())
            }
            Self::Subjects(_) => ("user", request.user.user_info()),
        }
    }
}

/// Tests that must all pass, each with its field's path within the filter.
#[derive(Debug)]
struct Filter {
    path: FieldPath,
    source: Value,
    tests: Box<[(&'static [&'static str], FilterField)]>,
}

impl Filter {
    fn new(filter: &api::ResourceFilter, path: FieldPath) -> Self {
        let wanted = &filter.resources;
        let listed = |items: &[Str]| (!items.is_empty()).then(|| items.to_vec());
        let operations = wanted
            .operations
            .iter()
            .filter_map(|operation| operation.as_str().parse::<Operation>().ok());
        let annotations: Vec<_> = wanted.annotations.clone().into_iter().collect();
        let kinds = |kinds: Vec<Str>| {
            FilterField::Kinds(kinds.iter().map(|kind| KindSelector::parse(kind)).collect())
        };
        let selector = |source| Box::new(Selector::new(source));
        let tests: [(&[&str], _); 11] = [
            (&["resources", "kinds"], listed(&wanted.kinds).map(kinds)),
            (
                &["resources", "operations"],
                (!wanted.operations.is_empty())
                    .then(|| FilterField::Operations(operations.collect())),
            ),
            (
                &["resources", "name"],
                (!wanted.name.is_empty()).then(|| FilterField::Names(vec![wanted.name.clone()])),
            ),
            (&["resources", "names"], listed(&wanted.names).map(FilterField::Names)),
            (&["resources", "namespaces"], listed(&wanted.namespaces).map(FilterField::Namespaces)),
            (
                &["resources", "annotations"],
                (!annotations.is_empty()).then_some(FilterField::Annotations(annotations)),
            ),
            (
                &["resources", "selector"],
                wanted.selector.as_ref().map(selector).map(FilterField::Labels),
            ),
            (
                &["resources", "namespaceSelector"],
                wanted.namespace_selector.as_ref().map(selector).map(FilterField::NamespaceLabels),
            ),
            (&["roles"], listed(&filter.roles).map(FilterField::Roles)),
            (&["clusterRoles"], listed(&filter.cluster_roles).map(FilterField::ClusterRoles)),
            (
                &["subjects"],
                (!filter.subjects.is_empty())
                    .then(|| FilterField::Subjects(filter.subjects.clone())),
            ),
        ];
        let tests = tests.into_iter().filter_map(|(field, test)| Some((field, test?))).collect();
        Self { path, source: filter.encode().shared(), tests }
    }

    fn tests_for(
        &self,
        candidate: Candidate<'_>,
        usage: FilterUse,
    ) -> impl Iterator<Item = &(&'static [&'static str], FilterField)> {
        self.tests.iter().filter(move |(_, test)| {
            !(test.is_about_user()
                && usage == FilterUse::RuleMatch
                && candidate.request.user == User::default())
        })
    }

    /// A filter with nothing to test selects nothing.
    fn selects(&self, candidate: Candidate<'_>, usage: FilterUse) -> bool {
        let passed = self.tests_for(candidate, usage).try_fold(false, |_, (_, test)| {
            if test.passes(candidate, usage) {
                ControlFlow::Continue(true)
            } else {
                ControlFlow::Break(())
            }
        });
        passed == ControlFlow::Continue(true)
    }

    fn kinds(&self) -> Option<&[KindSelector]> {
        self.tests.iter().find_map(|(_, test)| {
            if let FilterField::Kinds(kinds) = test { Some(kinds.as_slice()) } else { None }
        })
    }

    fn operations(&self) -> Operations {
        let listed = |(_, test): &(_, FilterField)| {
            if let FilterField::Operations(operations) = test { Some(*operations) } else { None }
        };
        self.tests.iter().find_map(listed).unwrap_or(Operations::ALL)
    }

    fn plain_namespaces(&self) -> Option<Arc<[Str]>> {
        let listed = self.tests.iter().find_map(|(_, test)| {
            if let FilterField::Namespaces(namespaces) = test {
                Some(namespaces.as_slice())
            } else {
                None
            }
        })?;
        (is_plain(listed) && listed.len() <= MAX_INDEXED_NAMESPACES).then(|| listed.into())
    }

    /// What it may select. An empty namespace or name stands for any.
    fn objects(&self) -> Vec<ObjectName> {
        let (mut namespaces, mut names) = (None, None);
        for (_, test) in &self.tests {
            match test {
                FilterField::Namespaces(listed) if is_plain(listed) => namespaces = Some(listed),
                FilterField::Names(listed) if is_plain(listed) => names = Some(listed),
                _ => {}
            }
        }
        exception_index::objects(namespaces.map(Vec::as_slice), names.map(Vec::as_slice))
    }
}

fn is_plain(names: &[Str]) -> bool {
    !names.iter().any(|name| wildcard::contains_wildcard(name))
}

#[derive(Debug)]
pub(crate) struct MatchBlock {
    filters: Vec<Filter>,
    needs_all: bool,
    usage: FilterUse,
}

impl MatchBlock {
    pub fn new(source: &api::MatchResources, path: &FieldPath, usage: FilterUse) -> Self {
        let listed = |key: &str, filters: &[api::ResourceFilter]| {
            filters
                .iter()
                .enumerate()
                .map(|(index, filter)| Filter::new(filter, path.join(key).join(index)))
                .collect()
        };
        let (filters, needs_all) = match (source.any.as_slice(), source.all.as_slice()) {
            ([], []) => (vec![Filter::new(&source.filter, path.clone())], false),
            ([], all) => (listed("all", all), true),
            (any, _) => (listed("any", any), false),
        };
        Self { filters, needs_all, usage }
    }

    pub fn selects(&self, candidate: Candidate<'_>) -> bool {
        let selects = |filter: &Filter| filter.selects(candidate, self.usage);
        if self.needs_all {
            self.filters.iter().all(selects)
        } else {
            self.filters.iter().any(selects)
        }
    }

    /// The clauses behind the answer of [`Self::selects`]: all that failed, or all that held.
    pub fn explain(&self, candidate: Candidate<'_>) -> Vec<Clause> {
        let selected = self.selects(candidate);
        let mut clauses = Vec::new();
        for filter in
            self.filters.iter().filter(|filter| filter.selects(candidate, self.usage) == selected)
        {
            let before = clauses.len();
            let tests = filter.tests_for(candidate, self.usage);
            for (field, test) in
                tests.filter(|(_, test)| test.passes(candidate, self.usage) == selected)
            {
                let (subject, found) = test.evidence(candidate);
                let path = filter.path.concat(&FieldPath::of(field));
                clauses.push(Clause {
                    path,
                    subject,
                    wanted: filter.source.at(field).clone(),
                    found,
                });
            }
            if clauses.len() == before {
                clauses.push(Clause {
                    path: filter.path.clone(),
                    subject: "filter",
                    wanted: filter.source.clone(),
                    found: Value::Null,
                });
            }
        }
        clauses
    }

    pub fn kinds(&self) -> impl Iterator<Item = &KindSelector> {
        self.filters.iter().filter_map(Filter::kinds).flatten()
    }

    /// What it may select. An empty namespace or name stands for any.
    pub fn objects(&self) -> Vec<ObjectName> {
        let mut each = self.filters.iter().map(Filter::objects);
        if !self.needs_all {
            return each.flatten().collect();
        }
        let any = vec![ObjectName::default()];
        each.find(|objects| *objects != any).unwrap_or(any)
    }

    pub fn interests(&self, stage: Stage) -> Vec<Interest> {
        // Under `all`, the kinds of any one filter include everything that can match.
        let bounding =
            self.filters.iter().find(|filter| self.needs_all && filter.kinds().is_some());
        let mut interests = Vec::new();
        for filter in bounding.map_or(self.filters.as_slice(), std::slice::from_ref) {
            let subject = |kind: &KindSelector| {
                if kind.is_plural {
                    ResourceKey::Resource(kind.kind.clone())
                } else if wildcard::contains_wildcard(&kind.kind) {
                    ResourceKey::Anything
                } else {
                    ResourceKey::Kind(kind.kind.clone())
                }
            };
            let subjects = filter
                .kinds()
                .map_or(vec![ResourceKey::Anything], |kinds| kinds.iter().map(subject).collect());
            let namespaces = filter.plain_namespaces();
            // A Namespace is matched by its name, whichever namespace the request names.
            let is_contained = |subject: &ResourceKey| matches!(subject, ResourceKey::Kind(kind) if kind != "Namespace");
            interests.extend(subjects.into_iter().map(|subject| Interest {
                stage,
                namespaces: namespaces.clone().filter(|_| is_contained(&subject)),
                resource: subject,
                operations: if stage == Stage::Delete {
                    Operations::ALL
                } else {
                    filter.operations()
                },
            }));
        }
        interests
    }
}

/// A `match` with its `exclude`.
#[derive(Debug)]
pub(crate) struct MatchAndExclude {
    pub included: MatchBlock,
    excluded: Option<MatchBlock>,
}

impl MatchAndExclude {
    pub fn new(
        included: &api::MatchResources,
        excluded: Option<&api::MatchResources>,
        parent: &FieldPath,
        [match_usage, exclude_usage]: [FilterUse; 2],
    ) -> Self {
        let excluded = excluded
            .map(|excluded| MatchBlock::new(excluded, &parent.join("exclude"), exclude_usage));
        Self { included: MatchBlock::new(included, &parent.join("match"), match_usage), excluded }
    }

    pub fn contains(&self, candidate: Candidate<'_>) -> bool {
        self.included.selects(candidate)
            && !self.excluded.as_ref().is_some_and(|excluded| excluded.selects(candidate))
    }

    /// Why a candidate does not match, or is excluded.
    pub fn explain(&self, candidate: Candidate<'_>) -> Event {
        match self.excluded.as_ref().filter(|_| self.included.selects(candidate)) {
            Some(excluded) => Event::Excluded(excluded.explain(candidate)),
            None => Event::NotMatched(self.included.explain(candidate)),
        }
    }
}
