//! What to scan, worked out from the policies, the settings, the served resources and the time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use kanon_api::report::ReportResult;
use kanon_client::Catalog;
use kanon_cluster::config::Config;
use kanon_cluster::policies::exceptions_in_force;
use kanon_engine::report;
use kanon_engine::{
    ApiResource, Exception, GroupVersionKind, Outcome, Policy, PolicyId, PolicySet, ResourceKey,
};
use kanon_value::Str;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{ReportSettings, content_digest, coverage, digest};

pub struct Inputs {
    pub settings: Arc<ReportSettings>,
    pub set: Arc<PolicySet>,
    pub config: Arc<Config>,
    pub catalog: Arc<Catalog>,
    pub now: Timestamp,
    /// How many scan intervals have passed.
    pub round: u64,
}

/// A group and a kind: the same objects, whatever the version.
pub type GroupKind = (Str, Str);

pub fn group_kind(kind: &GroupVersionKind) -> GroupKind {
    (kind.group.clone(), kind.kind.clone())
}

/// One version of a kind, and the policies that are shown the objects in it.
#[derive(Default)]
pub struct View {
    pub resource: ApiResource,
    pub policies: FxHashSet<PolicyId>,
    pub reads_managed_fields: bool,
    /// Whether a policy may wait for a lookup, or is a tenant's.
    pub needs_thread: bool,
}

/// The policies for a kind that are cluster-wide, or are of one namespace.
pub struct Group {
    pub views: Vec<View>,
    /// Changes when a result could, for an object and a namespace that did not.
    pub fingerprint: u64,
    /// Whether a change of status alone could change a result.
    pub reads_status: bool,
}

/// A kind to scan.
pub struct Target {
    /// Its version. Namespaced policies have no say in it, since a new watch lists every namespace.
    pub watched: ApiResource,
    /// By the namespace of the policies.
    groups: BTreeMap<Str, Group>,
}

impl Target {
    /// Those that apply to an object in `namespace`, the cluster-wide one first.
    pub fn groups(&self, namespace: &str) -> impl Iterator<Item = &Group> + use<'_> {
        let own = self.groups.get(namespace).filter(|_| !namespace.is_empty());
        self.groups.get("").into_iter().chain(own)
    }

    pub fn views(&self, namespace: &str) -> impl Iterator<Item = &View> + use<'_> {
        self.groups(namespace).flat_map(|group| &group.views)
    }

    /// The namespaces in which results may differ from those of `before`. An empty one stands for all.
    pub fn changed_since(&self, before: &Self) -> BTreeSet<Str> {
        let fingerprint = |of: &Self, namespace: &str| Some(of.groups.get(namespace)?.fingerprint);
        let has_changed =
            |namespace: &str| fingerprint(self, namespace) != fingerprint(before, namespace);
        if has_changed("") {
            return [Str::default()].into();
        }
        self.groups
            .keys()
            .chain(before.groups.keys())
            .filter(|it| has_changed(it))
            .cloned()
            .collect()
    }
}

/// What an entry says about where it came from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ResultSource {
    source: Str,
    policy: Str,
    rule: Str,
    process: Str,
    exceptions: Str,
}

impl ResultSource {
    /// About the bytes that it takes.
    pub fn weight(&self) -> usize {
        let Self { source, policy, rule, process, exceptions } = self;
        let texts = [source, policy, rule, process, exceptions];
        size_of::<Self>()
            + texts.iter().filter(|it| it.is_heap_allocated()).map(|it| it.len()).sum::<usize>()
    }

    pub fn of(entry: &ReportResult) -> Self {
        let property = |key: &str| entry.properties.get(key).cloned().unwrap_or_default();
        let ReportResult { source, policy, rule, .. } = entry;
        let (process, exceptions) = (property("process"), property("exceptions"));
        Self {
            source: source.clone(),
            policy: policy.clone(),
            rule: rule.clone(),
            process,
            exceptions,
        }
    }
}

/// What keeps a result in a report up to date.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ResultState {
    /// Scans recompute it.
    Scanned,
    /// Admission or the background controller recorded it, and no scan can recompute it.
    Recorded,
    /// Nothing: its policy, rule or exception is gone, or no longer applies to the kind.
    Stale,
}

pub struct Plan {
    pub inputs: Inputs,
    pub targets: BTreeMap<GroupKind, Arc<Target>>,
    /// By an entry's `source` and `policy`.
    pub reported: FxHashMap<(Str, Str), Arc<Policy>>,
    /// The names of each reported policy's exceptions.
    in_force: FxHashSet<(PolicyId, Str)>,
}

impl Plan {
    pub fn new(inputs: Inputs) -> Self {
        let reported =
            || inputs.set.policies().filter(|policy| kanon_engine::scan::is_reported(policy));
        let mut versions = BTreeMap::<GroupKind, Vec<&ApiResource>>::new();
        for served in inputs
            .catalog
            .all()
            .iter()
            .filter(|served| served.supports("list") && served.supports("watch"))
        {
            if served.resource.subresource.is_empty()
                && coverage::can_have_report(&served.resource.kind)
            {
                versions
                    .entry(group_kind(&served.resource.kind))
                    .or_default()
                    .push(&served.resource);
            }
        }
        // Without scans, objects are still evaluated as they are written, in admission's place.
        let runs = |policy: &Policy| {
            inputs.settings.background_scan
                || policy.traits().admission && !policy.kind().is_native()
        };
        let scanned = Scanned::from_iter(
            reported().filter(|policy| runs(policy)).map(|it| (it, inputs.describe(it))),
        );
        let config = &inputs.config;
        let filters = (!inputs.settings.skip_resource_filters)
            .then_some((config.is_complete, &config.exclusions));
        let settings = digest(&(&config.engine, filters));
        let target = |(kind, versions): (GroupKind, Vec<_>)| {
            let group = |(namespace, policies): (&Str, Vec<_>)| {
                Some((namespace.clone(), inputs.group(&versions, &policies, settings)?))
            };
            let groups: BTreeMap<Str, Group> =
                scanned.interested_in(&versions).into_iter().filter_map(group).collect();
            let chosen = groups.get("").and_then(|it| it.views.first()).map(|it| &it.resource);
            let watched = chosen.or(versions.first().copied())?.clone();
            (!groups.is_empty()).then(|| (kind, Arc::new(Target { watched, groups })))
        };
        let key = |policy: &Policy| {
            (policy.kind().family().report_source().into(), policy.name().to_string().into())
        };
        let exceptions = |policy: &Arc<Policy>| {
            Vec::from_iter(
                inputs.exceptions(policy).iter().map(|it| (policy.id(), it.name().name.clone())),
            )
        };
        Self {
            in_force: reported().flat_map(exceptions).collect(),
            targets: versions.into_iter().filter_map(target).collect(),
            reported: reported().map(|policy| (key(policy), policy.clone())).collect(),
            inputs,
        }
    }

    /// When the next exception expires.
    pub fn valid_until(&self) -> Option<Timestamp> {
        self.inputs
            .set
            .exceptions()
            .iter()
            .filter_map(|it| it.expires_at())
            .filter(|end| *end > self.inputs.now)
            .min()
    }

    pub fn state_of(&self, origin: &ResultSource, kind: &GroupVersionKind) -> ResultState {
        let Some(policy) = self.reported.get(&(origin.source.clone(), origin.policy.clone()))
        else {
            return ResultState::Stale;
        };
        let is_scanned = |view: &View| {
            view.policies.contains(&policy.id())
                && coverage::scan_reaches(policy, Some(&origin.rule), &view.resource)
        };
        let target = self.targets.get(&group_kind(kind));
        if target.is_some_and(|it| it.views(&policy.name().namespace).any(is_scanned)) {
            return ResultState::Scanned;
        }
        let is_in_force = |name: &str| self.in_force.contains(&(policy.id(), name.into()));
        // A kind that discovery has yet to show keeps its entries.
        let served = self.inputs.catalog.of_kind(kind);
        let holds = (origin.process.is_empty() || origin.process == report::process(policy))
            && origin.exceptions.split_terminator(',').all(is_in_force)
            && served.is_none_or(|it| {
                coverage::could_carry(&self.inputs.settings, policy, &origin.rule, &it.resource)
            });
        if holds { ResultState::Recorded } else { ResultState::Stale }
    }

    /// Whether `--allowedResults` lists the entry's result. An unscored failure counts as a failure.
    pub fn allows(&self, entry: &ReportResult) -> bool {
        let outcome = if entry.result == Outcome::Warn && !entry.scored {
            Outcome::Fail
        } else {
            entry.result
        };
        self.inputs.settings.allowed_results.iter().any(|allowed| allowed == outcome.as_str())
    }
}

/// What a scan needs to know of a policy together with its exceptions and bindings.
#[derive(Clone, Copy, Hash)]
struct Description {
    digest: u64,
    reads_status: bool,
    looks_up: bool,
}

type Described<'a> = (&'a Arc<Policy>, Description);

/// The policies that scans run. A cluster may serve thousands of kinds, so each meets only its own.
struct Scanned<'a> {
    policies: Vec<Described<'a>>,
    positions: FxHashMap<&'a ResourceKey, Vec<usize>>,
}

impl<'a> FromIterator<Described<'a>> for Scanned<'a> {
    fn from_iter<I: IntoIterator<Item = Described<'a>>>(policies: I) -> Self {
        let policies = Vec::from_iter(policies);
        let mut positions = FxHashMap::<_, Vec<_>>::default();
        for (position, (policy, _)) in policies.iter().enumerate() {
            for interest in &policy.traits().interests {
                positions.entry(&interest.resource).or_default().push(position);
            }
        }
        positions.values_mut().for_each(Vec::dedup);
        Self { policies, positions }
    }
}

impl<'a> Scanned<'a> {
    /// Those that might match one of `versions`, by their namespace and in the set's order.
    fn interested_in(&self, versions: &[&ApiResource]) -> BTreeMap<&'a Str, Vec<Described<'a>>> {
        let keys = versions.iter().flat_map(|it| ResourceKey::all_of(it));
        let positions =
            BTreeSet::from_iter(keys.filter_map(|key| self.positions.get(&key)).flatten());
        let mut by_namespace = BTreeMap::<_, Vec<_>>::new();
        for &described in positions.into_iter().filter_map(|it| self.policies.get(*it)) {
            by_namespace.entry(&described.0.name().namespace).or_default().push(described);
        }
        by_namespace
    }
}

impl Inputs {
    fn exceptions(&self, policy: &Arc<Policy>) -> Vec<&Exception> {
        exceptions_in_force(&self.set, policy, &self.config.engine.exceptions, self.now)
    }

    fn describe(&self, policy: &Arc<Policy>) -> Description {
        let exceptions = self.exceptions(policy);
        let documents =
            [policy.document()].into_iter().chain(exceptions.iter().map(|it| it.document()));
        let contents: Vec<_> =
            documents.map(|it| (it.at(&["metadata", "name"]), content_digest(it))).collect();
        Description {
            digest: digest(&(policy.name(), contents, self.set.bindings_of(policy))),
            looks_up: policy.traits().reads.lookups
                || exceptions.iter().any(|it| it.reads().lookups),
            reads_status: policy.traits().reads.status
                || exceptions.iter().any(|it| it.reads().status),
        }
    }

    /// Each policy sees a kind in the most preferred of the `versions` that it matches.
    fn group(
        &self,
        versions: &[&ApiResource],
        scanned: &[Described<'_>],
        settings: u64,
    ) -> Option<Group> {
        let mut views: Vec<View> =
            versions.iter().map(|it| View { resource: (*it).clone(), ..View::default() }).collect();
        let mut descriptions = Vec::new();
        for (policy, description) in scanned {
            if let Some(view) =
                views.iter_mut().find(|view| coverage::scan_reaches(policy, None, &view.resource))
            {
                view.policies.insert(policy.id());
                view.reads_managed_fields |= policy.traits().reads.managed_fields;
                view.needs_thread |= description.looks_up || policy.kind().is_namespaced();
                descriptions.push(*description);
            }
        }
        views.retain(|view| !view.policies.is_empty());
        let versions: Vec<_> = views.iter().map(|view| &view.resource).collect();
        let fingerprint = digest(&(&descriptions, versions, settings, self.round));
        let reads_status = descriptions.iter().any(|description| description.reads_status);
        (!views.is_empty()).then_some(Group { views, fingerprint, reads_status })
    }
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;
    use crate::fixtures::{classic, entry, exception, plan, plan_with, resource, validating};

    fn fingerprint(plan: &Plan, kind: &str) -> u64 {
        plan.targets[&group_kind(&resource(kind).kind)].groups[""].fingerprint
    }

    #[test]
    fn a_wildcard_leaves_out_events_and_reports() {
        let kinds: Vec<Str> =
            plan(&[classic("p", &["*"])]).targets.into_keys().map(|(_, kind)| kind).collect();
        assert_eq!(kinds, ["ConfigMap", "Pod", "Deployment", "HorizontalPodAutoscaler"]);
    }

    #[test]
    fn each_policy_sees_a_version_that_it_matches() {
        let old = classic("old", &["autoscaling/v1/HorizontalPodAutoscaler"]);
        let plan = plan(&[old, classic("any", &["HorizontalPodAutoscaler"])]);
        let views = plan.targets.values().flat_map(|target| target.views(""));
        let only_policy = |view: &View| {
            let mut all = plan.inputs.set.policies();
            all.find(|it| view.policies.contains(&it.id())).unwrap().name().to_string()
        };
        let seen: Vec<_> =
            views.map(|it| (it.resource.kind.version.as_str(), only_policy(it))).collect();
        assert_eq!(seen, [("v2", "any".to_owned()), ("v1", "old".to_owned())]);
    }

    #[test]
    fn a_policy_changes_the_fingerprints_of_its_kinds_alone() {
        let before = plan(&[classic("maps", &["ConfigMap"]), validating("pods", "true")]);
        let after = plan(&[classic("maps", &["ConfigMap"]), validating("pods", "false")]);
        assert_eq!(fingerprint(&before, "ConfigMap"), fingerprint(&after, "ConfigMap"));
        assert_ne!(fingerprint(&before, "Pod"), fingerprint(&after, "Pod"));
    }

    #[test]
    fn a_kind_that_only_some_filters_of_all_name_is_not_scanned_and_loses_its_entries() {
        let mut policy = classic("p", &["Pod"]);
        let filters = [value!(["Pod"]), value!(["Pod", "ConfigMap"])]
            .map(|kinds| value!({"resources": {"kinds": kinds}}));
        let rule =
            value!({"name": "r", "match": {"all": Vec::from(filters)}, "validate": {"deny": {}}});
        policy.set_at(&["spec", "rules"], value!([rule]));
        let plan = plan(&[policy]);
        let source = ResultSource::of(&entry("p", Outcome::Fail, 0));
        let found = ["Pod", "ConfigMap"].map(|name| resource(name).kind).map(|kind| {
            (plan.targets.contains_key(&group_kind(&kind)), plan.state_of(&source, &kind))
        });
        assert_eq!(found, [(true, ResultState::Scanned), (false, ResultState::Stale)]);
    }

    #[test]
    fn an_expiry_ends_the_plan_and_changes_the_fingerprint() {
        let at = |second| {
            plan_with(
                crate::fixtures::settings(),
                &[validating("p", "false"), exception("p", 100)],
                second,
            )
        };
        assert_eq!(
            [at(99).valid_until(), at(100).valid_until()],
            [Timestamp::from_second(100).ok(), None]
        );
        assert_eq!(fingerprint(&at(0), "Pod"), fingerprint(&at(99), "Pod"));
        assert_ne!(fingerprint(&at(99), "Pod"), fingerprint(&at(100), "Pod"));
    }

    #[test]
    fn an_entry_stands_while_its_rule_applies_to_the_kind() {
        let mut at_admission = classic("admission", &["Pod"]);
        at_admission.set_at(&["spec", "background"], false);
        let mut unreported = classic("unreported", &["Pod"]);
        unreported.set_at(&["metadata", "labels"], value!({"reports.kyverno.io/disabled": ""}));
        let plan = plan(&[
            classic("scan", &["Pod"]),
            at_admission,
            unreported,
            classic("maps", &["ConfigMap"]),
        ]);
        let state_of =
            |entry: &ReportResult| plan.state_of(&ResultSource::of(entry), &resource("Pod").kind);
        let found = ["scan", "admission", "unreported", "maps", "gone"]
            .map(|name| state_of(&entry(name, Outcome::Fail, 0)));
        assert_eq!(
            found,
            [
                ResultState::Scanned,
                ResultState::Recorded,
                ResultState::Stale,
                ResultState::Stale,
                ResultState::Stale
            ]
        );
        for (property, value) in [("exceptions", "deleted"), ("process", "background scan")] {
            let mut outdated = entry("admission", Outcome::Skip, 0);
            outdated.properties.insert(property.into(), value.into());
            assert_eq!(state_of(&outdated), ResultState::Stale, "{property}");
        }
    }

    #[test]
    fn a_skip_falls_with_a_classic_exception_that_no_namespace_honours() {
        let mut policy = classic("p", &["Pod"]);
        policy.set_at(&["spec", "background"], false);
        let exception = value!({"apiVersion": "kyverno.io/v2", "kind": "PolicyException", "metadata": {"name": "e", "namespace": "a"}, "spec": {
            "exceptions": [{"policyName": "p", "ruleNames": ["r"]}],
            "match": {"any": [{"resources": {"kinds": ["Pod"]}}]},
        }});
        let mut skip = entry("p", Outcome::Skip, 0);
        skip.properties.insert("exceptions".into(), "e".into());
        let mut plan = plan(&[policy, exception]);
        assert_eq!(
            plan.state_of(&ResultSource::of(&skip), &resource("Pod").kind),
            ResultState::Recorded
        );
        Arc::make_mut(&mut plan.inputs.config).engine.exceptions =
            kanon_engine::ExceptionScope::Unset;
        let plan = Plan::new(plan.inputs);
        assert_eq!(
            plan.state_of(&ResultSource::of(&skip), &resource("Pod").kind),
            ResultState::Stale
        );
    }

    #[test]
    fn a_namespaced_policy_touches_its_own_namespace_alone() {
        let cluster = classic("p", &["autoscaling/v1/HorizontalPodAutoscaler"]);
        let mut tenant = classic("p", &["autoscaling/v2/HorizontalPodAutoscaler"]);
        tenant.set_at(&["kind"], "Policy");
        tenant.set_at(&["metadata", "namespace"], "a");
        let [before, after] = [plan(std::slice::from_ref(&cluster)), plan(&[cluster, tenant])]
            .map(|plan| plan.targets.into_values().next().unwrap());
        assert_eq!(after.changed_since(&before), ["a".into()].into());
        assert_eq!(before.changed_since(&after), ["a".into()].into());
        assert_eq!(after.watched, before.watched);
        assert_eq!(["a", "b"].map(|namespace| after.views(namespace).count()), [2, 1]);
    }
}
