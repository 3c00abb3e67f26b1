//! The filters of `match` and `exclude` as CEL.

use kanon_api::classic::{MatchResources, ResourceFilter};
use kanon_api::meta::{LabelSelector, SelectorOperator, Subject};
use kanon_engine::classic::FilterUse;
use kanon_engine::{FieldError, KindSelector, Operation};
use kanon_value::{FieldPath, Str, wildcard};

use super::kinds::View;
use super::roles;
use crate::convert::Unsupported;
use crate::convert::cel::{self, Cel, FALSE, TRUE, all, any, choice, raw};
use crate::convert::variables::scope::{Scope, operation_in};
use crate::convert::variables::term::{Shape, Term};

pub struct Filter<'a> {
    pub source: &'a ResourceFilter,
    pub path: FieldPath,
    usage: FilterUse,
    /// Whether its `namespaceSelector` is left to the match constraints.
    pub is_constrained: bool,
}

pub struct MatchBlock<'a> {
    pub filters: Vec<Filter<'a>>,
    pub needs_all: bool,
}

impl<'a> MatchBlock<'a> {
    pub fn new(source: &'a MatchResources, path: &FieldPath, usage: FilterUse) -> Self {
        let listed = |key: &str, filters: &'a [ResourceFilter]| {
            let filter = |(index, source)| Filter::new(source, path.join(key).join(index), usage);
            filters.iter().enumerate().map(filter).collect()
        };
        let filters = match (source.any.as_slice(), source.all.as_slice()) {
            ([], []) => vec![Filter::new(&source.filter, path.clone(), usage)],
            ([], all) => listed("all", all),
            (any, _) => listed("any", any),
        };
        Self { filters, needs_all: source.any.is_empty() }
    }

    pub fn test(&self, scope: &Scope<'_>) -> Result<Cel, FieldError> {
        let tests =
            self.filters.iter().map(|filter| filter.test(scope)).collect::<Result<Vec<_>, _>>()?;
        Ok(if self.needs_all { all(tests) } else { any(tests) })
    }
}

pub fn fits_any(subject: &Cel, patterns: &[Str]) -> Cel {
    if patterns.is_empty() {
        TRUE
    } else {
        any(patterns.iter().map(|pattern| subject.fits(pattern)))
    }
}

impl<'a> Filter<'a> {
    fn new(source: &'a ResourceFilter, path: FieldPath, usage: FilterUse) -> Self {
        Self { source, path, usage, is_constrained: false }
    }

    pub fn operations(&self) -> Vec<Operation> {
        let listed = &self.source.resources.operations;
        let is_listed = |it: &Operation| {
            listed.is_empty() || listed.iter().any(|other| other.as_str() == it.as_str())
        };
        Operation::ALL.into_iter().filter(is_listed).collect()
    }

    fn test(&self, scope: &Scope<'_>) -> Result<Cel, FieldError> {
        if self.source.is_empty() {
            return Ok(FALSE);
        }
        let kinds =
            self.kinds(scope).map_err(|why| why.at(&self.path.join("resources").join("kinds")))?;
        let is_stored = scope.target.view == View::Stored;
        let operations = if is_stored { TRUE } else { operation_in(self.operations()) };
        Ok(scope.target.settle(all([kinds, operations, self.details(scope)?])))
    }

    fn kinds(&self, scope: &Scope<'_>) -> Result<Cel, Unsupported> {
        let selectors: Vec<_> =
            self.source.resources.kinds.iter().map(|it| KindSelector::parse(it)).collect();
        let resources = &scope.target.resources;
        if scope.target.has_subresources() || selectors.iter().any(|it| !it.subresource.is_empty())
        {
            let covers_all =
                resources.iter().all(|resource| selectors.contains(&resource.selector));
            return if covers_all || selectors.is_empty() {
                Ok(TRUE)
            } else {
                Err("telling subresources apart in a condition is not converted".into())
            };
        }
        let test = |kind: &KindSelector| {
            let in_group = match (scope.target.view, kind.group.as_str()) {
                (View::Stored, "*" | "") => {
                    raw("object.apiVersion").fits(&format!("*{}", kind.version))
                }
                (View::Stored, group) => {
                    raw("object.apiVersion").fits(&format!("{group}/{}", kind.version))
                }
                (_, group) => all([
                    raw("request.kind.group").fits(group),
                    raw("request.kind.version").fits(&kind.version),
                ]),
            };
            all([scope.target.kind().fits(&kind.kind), in_group])
        };
        Ok(if selectors.is_empty() { TRUE } else { any(selectors.iter().map(test)) })
    }

    /// Everything but kinds and operations.
    pub fn details(&self, scope: &Scope<'_>) -> Result<Cel, FieldError> {
        let wanted = &self.source.resources;
        let read = |path: &[&str]| scope.resolve(path).map_err(|why| why.at(&self.path));
        let metadata = |key| read(&["request", "object", "metadata", key]);
        let blank = || cel::string("");
        let unnamed = match scope.target.may_be_unnamed {
            true => metadata("generateName")?.or_value(blank()),
            false => blank(),
        };
        let (name, own_name) =
            (metadata("name")?.or_value(unnamed), metadata("name")?.or_value(blank()));
        let is_namespace = is_namespace(scope);
        let namespace = choice(
            is_namespace.clone(),
            own_name,
            read(&["request", "namespace"])?.or_value(blank()),
        );
        let (annotations, labels) = (metadata("annotations")?, metadata("labels")?);
        let selector = wanted.namespace_selector.as_ref().filter(|_| !self.is_constrained);
        let of_namespace = selector.map_or(TRUE, |selector| {
            let passes = match self.usage {
                FilterUse::RuleMatch | FilterUse::RuleExclude => FALSE,
                FilterUse::Exemption if scope.target.view == View::Stored => TRUE,
                FilterUse::Exemption | FilterUse::CleanupMatch => selects(selector, &labels),
            };
            choice(is_namespace, passes, selects_namespace(selector))
        });
        Ok(all([
            if wanted.name.is_empty() { TRUE } else { name.fits(&wanted.name) },
            fits_any(&name, &wanted.names),
            fits_any(&namespace, &wanted.namespaces),
            all(wanted.annotations.iter().map(|(key, value)| has_tag(&annotations, key, value))),
            wanted.selector.as_ref().map_or(TRUE, |selector| selects(selector, &labels)),
            of_namespace,
            self.user(scope).map_err(|why| why.at(&self.path))?,
        ]))
    }

    fn user(&self, scope: &Scope<'_>) -> Result<Cel, Unsupported> {
        let ResourceFilter { subjects, roles, cluster_roles, .. } = self.source;
        let has_roles = !roles.is_empty() || !cluster_roles.is_empty();
        if subjects.is_empty() && !has_roles {
            return Ok(TRUE);
        }
        let is_in_rule = matches!(self.usage, FilterUse::RuleMatch | FilterUse::RuleExclude);
        if has_roles && (!is_in_rule || !scope.home.is_empty()) {
            return Err("an exception or a namespaced policy cannot read a user's roles".into());
        }
        if has_roles {
            scope.note(&self.path, "CEL is not told a user's roles, so the converted policy lists the role bindings for each request; `subjects` would cost less");
        }
        let username = scope.resolve(&["request", "userInfo", "username"])?.value;
        let groups = scope.resolve(&["request", "userInfo", "groups"])?.list_or_empty();
        let is_listed = any(subjects.iter().map(|it| is_subject(it, &username, &groups)));
        let is_listed = if subjects.is_empty() { TRUE } else { is_listed };
        let is_user = all([is_listed, roles::are_held(roles, cluster_roles, &username, &groups)]);
        Ok(match self.usage {
            // `match` leaves out the clauses about a user if there is none.
            FilterUse::RuleMatch => any([all([username.equals(""), groups.is_empty()]), is_user]),
            FilterUse::RuleExclude | FilterUse::CleanupMatch | FilterUse::Exemption => is_user,
        })
    }
}

pub fn is_namespace(scope: &Scope<'_>) -> Cel {
    scope.target.settle_kind(scope.target.kind().equals("Namespace"))
}

pub fn selects_namespace(selector: &LabelSelector) -> Cel {
    let labels = Term::new(raw("namespaceObject.metadata"), Shape::ANY).field("labels");
    let is_known = raw("namespaceObject").compare(cel::Relation::NotEqual, raw("null"));
    selects(selector, &labels.only_if(is_known))
}

fn is_subject(subject: &Subject, username: &Cel, groups: &Cel) -> Cel {
    match subject.kind.as_str() {
        "ServiceAccount" => {
            username.fits(&format!("system:serviceaccount:{}:{}", subject.namespace, subject.name))
        }
        "Group" => groups.exists("group", raw("group").fits(&subject.name)),
        "User" => username.fits(&subject.name),
        _ => FALSE,
    }
}

fn has_tag(tags: &Term, key: &str, value: &str) -> Cel {
    if wildcard::contains_wildcard(key) {
        let found = raw(format!("{}[key]", tags.value.operand()));
        return tags
            .or_value(raw("{}"))
            .exists("key", all([raw("key").fits(key), found.fits(value)]));
    }
    let tag = tags.field(key);
    if wildcard::matches(value, "") {
        all([tag.present, tag.value.fits(value)])
    } else {
        tag.or_value(cel::string("")).fits(value)
    }
}

pub fn selects(selector: &LabelSelector, labels: &Term) -> Cel {
    let requirements = selector.match_expressions.iter().map(|requirement| {
        let is_listed =
            any(requirement.values.iter().map(|value| has_tag(labels, &requirement.key, value)));
        match requirement.operator {
            SelectorOperator::In => is_listed,
            SelectorOperator::NotIn => !is_listed,
            SelectorOperator::Exists => labels.field(&requirement.key).present,
            SelectorOperator::DoesNotExist => !labels.field(&requirement.key).present,
        }
    });
    all(selector
        .match_labels
        .iter()
        .map(|(key, value)| has_tag(labels, key, value))
        .chain(requirements))
}
