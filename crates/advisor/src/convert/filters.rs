//! The filters of `match` and `exclude` as CEL.

use kanon_api::classic::{MatchResources, ResourceFilter};
use kanon_api::meta::{LabelSelector, SelectorOperator, Subject};
use kanon_engine::{FieldError, KindSelector, Operation};
use kanon_value::{FieldPath, Str, wildcard};

use super::Unsupported;
use super::cel::{self, Cel, FALSE, TRUE, all, any, choice, raw};
use super::kinds::request_kind;
use super::scope::{Scope, operation_in};
use super::term::{Shape, Term};

#[derive(Clone, Copy, PartialEq)]
pub enum FilterUse {
    /// Its `namespaceSelector` is left to the match constraints.
    Match,
    Exclude,
    Exception,
}

pub struct Filter<'a> {
    pub source: &'a ResourceFilter,
    pub path: FieldPath,
    usage: FilterUse,
}

pub struct MatchBlock<'a> {
    pub filters: Vec<Filter<'a>>,
    pub needs_all: bool,
}

impl<'a> MatchBlock<'a> {
    pub fn new(source: &'a MatchResources, path: &FieldPath, usage: FilterUse) -> Self {
        let listed = |key: &str, filters: &'a [ResourceFilter]| {
            let filter =
                |(index, source)| Filter { source, path: path.join(key).join(index), usage };
            filters.iter().enumerate().map(filter).collect()
        };
        let filters = match (source.any.as_slice(), source.all.as_slice()) {
            ([], []) => vec![Filter { source: &source.filter, path: path.clone(), usage }],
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

fn fits_any(subject: &Cel, patterns: &[Str]) -> Cel {
    if patterns.is_empty() {
        TRUE
    } else {
        any(patterns.iter().map(|pattern| subject.fits(pattern)))
    }
}

impl Filter<'_> {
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
        Ok(scope.target.settle(all([kinds, operation_in(self.operations()), self.details(scope)?])))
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
            let (group, version) = (raw("request.kind.group"), raw("request.kind.version"));
            all([
                request_kind().fits(&kind.kind),
                group.fits(&kind.group),
                version.fits(&kind.version),
            ])
        };
        Ok(if selectors.is_empty() { TRUE } else { any(selectors.iter().map(test)) })
    }

    /// Everything but kinds and operations.
    pub fn details(&self, scope: &Scope<'_>) -> Result<Cel, FieldError> {
        let ResourceFilter { resources: wanted, subjects, roles, cluster_roles } = self.source;
        let read = |path: &[&str]| scope.resolve(path).map_err(|why| why.at(&self.path));
        let metadata = |key| read(&["request", "object", "metadata", key]);
        if !roles.is_empty() || !cluster_roles.is_empty() {
            let field = if roles.is_empty() { "clusterRoles" } else { "roles" };
            return Err(FieldError::new(
                &self.path.join(field),
                "a ValidatingPolicy cannot read a user's roles",
            ));
        }
        let blank = || cel::string("");
        let name = metadata("name")?.or_value(blank());
        let is_namespace = scope.target.settle_kind(request_kind().equals("Namespace"));
        let namespace = choice(
            is_namespace.clone(),
            name.clone(),
            read(&["request", "namespace"])?.or_value(blank()),
        );
        let (annotations, labels) = (metadata("annotations")?, metadata("labels")?);
        let of_namespace = match (&wanted.namespace_selector, self.usage) {
            (None, _) | (_, FilterUse::Match) => TRUE,
            (Some(selector), FilterUse::Exception) => {
                let labels = Term::new(raw("namespaceObject.metadata"), Shape::ANY).field("labels");
                let is_known = raw("namespaceObject").compare(cel::Relation::NotEqual, raw("null"));
                any([is_namespace, selects(selector, &labels.only_if(is_known))])
            }
            (Some(_), FilterUse::Exclude) => {
                let path = self.path.join("resources").join("namespaceSelector");
                return Err(FieldError::new(
                    &path,
                    "this is not converted under `exclude`: move its opposite to `match`",
                ));
            }
        };
        let username = read(&["request", "userInfo", "username"])?.value;
        let groups = read(&["request", "userInfo", "groups"])?.list_or_empty();
        let is_subject =
            any(subjects.iter().map(|subject| is_subject(subject, &username, &groups)));
        let user = match self.usage {
            _ if subjects.is_empty() => TRUE,
            // `match` leaves out the clauses about a user if there is none.
            FilterUse::Match => any([all([username.equals(""), groups.is_empty()]), is_subject]),
            FilterUse::Exclude | FilterUse::Exception => is_subject,
        };
        Ok(all([
            if wanted.name.is_empty() { TRUE } else { name.fits(&wanted.name) },
            fits_any(&name, &wanted.names),
            fits_any(&namespace, &wanted.namespaces),
            all(wanted.annotations.iter().map(|(key, value)| has_tag(&annotations, key, value))),
            wanted.selector.as_ref().map_or(TRUE, |selector| selects(selector, &labels)),
            of_namespace,
            user,
        ]))
    }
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

fn selects(selector: &LabelSelector, labels: &Term) -> Cel {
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
