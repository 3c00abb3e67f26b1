//! The resources and operations that a webhook asks to be called for.

use std::collections::{BTreeMap, BTreeSet};

use kanon_api::admission::{NamedRuleWithOperations, Scope};
use kanon_api::classic::ResourceFilter;
use kanon_client::{Catalog, WebhookKind};
use kanon_engine::classic::Rule as Compiled;
use kanon_engine::{KindSelector, Policy, ResourceName, Stage};
use kanon_value::{Str, Value, value, wildcard};

pub const EVERY_OPERATION: &[&str] = &["CONNECT", "CREATE", "DELETE", "UPDATE"];
pub const WRITES: &[&str] = &["CREATE", "UPDATE"];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rule {
    /// The groups, versions, resources and operations, each sorted.
    lists: [Vec<Str>; 4],
    scope: Scope,
}

impl Rule {
    pub fn new(
        groups: &[&str],
        versions: &[&str],
        resources: &[&str],
        operations: &[&str],
    ) -> Self {
        Self::sorted(
            [groups, versions, resources, operations]
                .map(|list| list.iter().copied().map(Str::from).collect()),
            Scope::All,
        )
    }

    fn sorted(mut lists: [Vec<Str>; 4], scope: Scope) -> Self {
        for list in &mut lists {
            list.sort_unstable();
            list.dedup();
        }
        Self { lists, scope }
    }

    /// The part of this that is about namespaced resources.
    pub fn namespaced(self) -> Option<Self> {
        (self.scope != Scope::Cluster).then_some(Self { scope: Scope::Namespaced, ..self })
    }

    /// Whether it names this resource, for some operation.
    pub fn covers(&self, group: &str, version: &str, resource: &str) -> bool {
        let [groups, versions, resources, _] = &self.lists;
        has(groups, group)
            && has(versions, version)
            && resources.iter().any(|it| resource_covers(it, resource))
    }

    pub fn narrowed_to(&self, group: &Str, version: &Str, resource: &Str) -> Option<Self> {
        let [.., operations] = self.lists.clone();
        let lists =
            [vec![group.clone()], vec![version.clone()], vec![resource.clone()], operations];
        self.covers(group, version, resource).then_some(Self { lists, scope: self.scope })
    }

    /// A CEL policy's rule, for its own operations or for all.
    pub fn of_cel(rule: &NamedRuleWithOperations, every_operation: bool) -> Self {
        let written = rule.operations.iter().map(|operation| operation.as_str());
        let operations = if every_operation { EVERY_OPERATION.to_vec() } else { written.collect() };
        let operations = operations.into_iter().map(Str::from).collect();
        let mut lists = [
            rule.api_groups.clone(),
            rule.api_versions.clone(),
            rule.resources.clone(),
            operations,
        ];
        // The API server refuses a list in which a wildcard stands beside what it covers.
        let [groups, versions, resources, operations] = &mut lists;
        for list in [groups, versions, operations]
            .into_iter()
            .filter(|list| list.iter().any(|item| item == "*"))
        {
            *list = vec!["*".into()];
        }
        let all = resources.clone();
        resources.retain(|resource| {
            !all.iter().any(|other| other != resource && resource_covers(other, resource))
        });
        Self::sorted(lists, rule.scope.unwrap_or(Scope::All))
    }
}

fn has(list: &[Str], item: &str) -> bool {
    list.iter().any(|it| it == "*" || it == item)
}

/// The rules once each, in Kyverno's order: shorter lists first.
pub fn encode(mut rules: Vec<Rule>) -> Value {
    rules.sort_by_cached_key(|rule| {
        (rule.lists.clone().map(|list| (list.len(), list)), rule.scope.as_str())
    });
    rules.dedup();
    let encode = |Rule { lists: [groups, versions, resources, operations], scope }| value!({"apiGroups": groups, "apiVersions": versions, "resources": resources, "operations": operations, "scope": scope.as_str()});
    rules.into_iter().map(encode).collect()
}

/// `*` is every resource but no subresource, and `pods/*` is not `pods`.
fn resource_covers(wide: &str, narrow: &str) -> bool {
    let covers = |wide: &str, narrow: &str| wide == "*" || wide == narrow;
    match (wide.split_once('/'), narrow.split_once('/')) {
        (Some(("*", "*")), _) => true,
        (Some((parent, child)), Some((other_parent, other_child))) => {
            covers(parent, other_parent) && covers(child, other_child)
        }
        (None, None) => covers(wide, narrow),
        _ => false,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    group: Str,
    version: Str,
    scope: Scope,
    resource: Str,
    operation: &'static str,
}

impl Entry {
    fn covers(&self, other: &Self) -> bool {
        self.operation == other.operation
            && [(&self.group, &other.group), (&self.version, &other.version)]
                .iter()
                .all(|(wide, narrow)| *wide == "*" || wide == narrow)
            && (self.scope == Scope::All || self.scope == other.scope)
            && resource_covers(&self.resource, &other.resource)
    }
}

type Kinds = BTreeMap<Str, BTreeSet<&'static str>>;

/// The rules that cover classic `policies` in a webhook of this `kind`, but for what `covered` does.
pub fn of_classic<'a>(
    policies: impl IntoIterator<Item = &'a Policy>,
    kind: WebhookKind,
    catalog: &Catalog,
    covered: &[Rule],
) -> Vec<Rule> {
    let mut wanted = BTreeMap::<(Str, bool), BTreeSet<&'static str>>::new();
    for policy in policies {
        for rule in policy.as_rules().into_iter().flat_map(|policy| policy.rules()) {
            for (name, operations) in kinds_of(rule, kind) {
                wanted.entry((name, policy.kind().is_namespaced())).or_default().extend(operations);
            }
        }
    }
    let mut entries = BTreeSet::new();
    for ((name, namespaced), operations) in wanted {
        for (group, version, scope, resource) in
            resolve(&KindSelector::parse(&name), namespaced, catalog)
        {
            let entry = Entry { group, version, scope, resource, operation: "" };
            entries.extend(operations.iter().map(|operation| Entry { operation, ..entry.clone() }));
        }
    }
    entries.retain(|Entry { group, version, resource, operation, .. }| {
        !covered
            .iter()
            .any(|rule| rule.covers(group, version, resource) && has(&rule.lists[3], operation))
    });
    merge(&entries)
}

fn kinds_of(rule: &Compiled, kind: WebhookKind) -> Kinds {
    let (stages, default_operations): (&[Stage], _) = match kind {
        WebhookKind::Mutating => (&[Stage::Mutate, Stage::VerifyImages], WRITES),
        WebhookKind::Validating => {
            (&[Stage::Validate, Stage::Generate, Stage::MutateExisting], EVERY_OPERATION)
        }
    };
    if !stages.iter().any(|stage| rule.has_stage(*stage)) {
        return Kinds::new();
    }
    let rule = rule.with_own_kinds();
    let operations = |filter: &ResourceFilter, default: &[&'static str]| match filter
        .resources
        .operations
        .as_slice()
    {
        [] => default.to_vec(),
        written => written.iter().map(|operation| operation.as_str()).collect(),
    };
    let mut kinds = Kinds::new();
    for filter in rule.r#match.filters() {
        for name in &filter.resources.kinds {
            kinds.entry(name.clone()).or_default().extend(operations(filter, default_operations));
        }
    }
    for filter in rule
        .exclude
        .iter()
        .flat_map(|exclude| &exclude.any)
        .filter(|filter| is_unconditional(filter))
    {
        let (names, excluded) = (&filter.resources.kinds, operations(filter, EVERY_OPERATION));
        for (_, remaining) in
            kinds.iter_mut().filter(|(name, _)| names.is_empty() || names.contains(name))
        {
            remaining.retain(|operation| !excluded.contains(operation));
        }
    }
    // Changes to what a rule generated, or to what it copies, may have to be undone or followed.
    if let Some(generation) = &rule.generate {
        for pattern in
            generation.foreach.iter().map(|each| &each.pattern).chain([&generation.pattern])
        {
            for name in pattern
                .clone_list
                .kinds
                .iter()
                .chain([&pattern.target.kind])
                .filter(|name| !name.is_empty())
            {
                kinds.entry(name.clone()).or_default().extend(["CREATE", "DELETE", "UPDATE"]);
            }
        }
    }
    kinds
}

/// Whether the filter names kinds or operations, and nothing else.
fn is_unconditional(filter: &ResourceFilter) -> bool {
    let mut rest = filter.clone();
    rest.resources.kinds.clear();
    rest.resources.operations.clear();
    rest.is_empty() && !filter.is_empty()
}

/// The groups, versions, scopes and resources that `selector` stands for.
fn resolve(
    selector: &KindSelector,
    namespaced_policy: bool,
    catalog: &Catalog,
) -> Vec<(Str, Str, Scope, Str)> {
    let scope = |namespaced| if namespaced { Scope::Namespaced } else { Scope::All };
    let path = |plural: &str, child: &str| {
        Str::from(if child.is_empty() { plural.to_owned() } else { format!("{plural}/{child}") })
    };
    let KindSelector { group, version, kind, subresource, .. } = selector;
    // A webhook's only wildcard is a whole `*`.
    if kind == "*"
        && [group, version, subresource]
            .iter()
            .all(|part| *part == "*" || !wildcard::contains_wildcard(part))
    {
        return vec![(
            group.clone(),
            version.clone(),
            scope(namespaced_policy),
            path("*", subresource),
        )];
    }
    let served =
        catalog.select(ResourceName::Kind(selector)).into_iter().map(|served| &served.resource);
    let mut served = served
        .filter(|resource| subresource.is_empty() || !resource.subresource.is_empty())
        .peekable();
    if served.peek().is_none() {
        let [group, version, child] = [group, version, subresource]
            .map(|part| if wildcard::contains_wildcard(part) { "*" } else { part });
        let rule = |plural: String| {
            (group.into(), version.into(), scope(namespaced_policy), path(&plural, child))
        };
        return awaited_plurals(selector, catalog).into_iter().map(rule).collect();
    }
    served
        .map(|it| {
            (
                it.kind.group.clone(),
                it.kind.version.clone(),
                scope(it.namespaced),
                path(&it.plural, &it.subresource),
            )
        })
        .collect()
}

/// The names that a kind may get which is not served yet. Registering them ahead checks the first
/// objects of a new CRD, whenever kanon hears of it. They cover nothing that is served now.
fn awaited_plurals(selector: &KindSelector, catalog: &Catalog) -> Vec<String> {
    let KindSelector { group, version, kind, .. } = selector;
    if selector.is_plural {
        return vec![kind.to_string()];
    }
    let resources = catalog.all().iter().map(|served| &served.resource);
    let is_any_group = wildcard::contains_wildcard(group);
    let in_group = resources.filter(|it| is_any_group || it.kind.group == *group);
    if group.contains('.') && !is_any_group && in_group.clone().next().is_none() {
        return vec!["*".into()];
    }
    if kind.is_empty() || !kind.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        return Vec::new();
    }
    let in_version =
        in_group.filter(|it| wildcard::contains_wildcard(version) || it.kind.version == *version);
    let singular = kind.to_lowercase();
    let endings: &[&str] = match singular.as_bytes() {
        [.., b's'] => &["", "es"],
        [.., b'x' | b'z' | b'h' | b'o'] => &["s", "es"],
        _ => &["s"],
    };
    let plurals = endings.iter().map(|ending| format!("{singular}{ending}"));
    let plurals = plurals.chain(singular.strip_suffix('y').map(|stem| format!("{stem}ies")));
    plurals.filter(|plural| !in_version.clone().any(|it| it.plural == *plural)).collect()
}

/// One rule for the resources that agree on everything else.
fn merge(entries: &BTreeSet<Entry>) -> Vec<Rule> {
    let wide: Vec<&Entry> = entries.iter().filter(|entry| entry.resource.contains('*')).collect();
    let mut operations = BTreeMap::<_, Vec<Str>>::new();
    for entry in entries
        .iter()
        .filter(|entry| !wide.iter().any(|other| other != entry && other.covers(entry)))
    {
        operations
            .entry((&entry.group, &entry.version, entry.scope, &entry.resource))
            .or_default()
            .push(entry.operation.into());
    }
    let mut resources = BTreeMap::<_, Vec<Str>>::new();
    for ((group, version, scope, resource), operations) in operations {
        resources.entry((group, version, scope, operations)).or_default().push(resource.clone());
    }
    let rule = |((group, version, scope, operations), mut resources): (
        (&Str, &Str, Scope, Vec<Str>),
        Vec<Str>,
    )| {
        const DEBUG_CONTAINERS: &str = "pods/ephemeralcontainers";
        let has = |wanted: &str| resources.iter().any(|resource| resource_covers(resource, wanted));
        if matches!((group.as_str(), version.as_str()), ("" | "*", "v1" | "*"))
            && has("pods")
            && !has(DEBUG_CONTAINERS)
        {
            resources.push(DEBUG_CONTAINERS.into());
        }
        Rule::sorted([vec![group.clone()], vec![version.clone()], resources, operations], scope)
    };
    resources.into_iter().map(rule).collect()
}
