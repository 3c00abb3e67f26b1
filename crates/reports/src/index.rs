//! Which reports exist, and a hash of what each says.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::Arc;

use kanon_api::meta::ObjectReference;
use kanon_api::report::ReportResult;
use kanon_client::Identity;
use kanon_engine::GroupVersionKind;
use kanon_runtime::share::{Permit, Shares};
use kanon_value::Str;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::plan::{Plan, ResultSource, ResultState};
use crate::uid::Uid;
use crate::{Digest, entries};

/// Where a report's entries came from. Most reports share one with many others, so the stale ones
/// are found without reading any.
#[derive(Debug, PartialEq, Eq, Hash)]
struct SourceSet {
    kind: GroupVersionKind,
    /// `None` if its namespace had no memory for them.
    sources: Option<Vec<ResultSource>>,
}

impl SourceSet {
    /// `None` if only the report itself can tell.
    fn is_stale(&self, plan: &Plan) -> Option<bool> {
        Some(self.sources.as_ref()?.is_empty() || self.has(ResultState::Stale, plan)?)
    }

    fn has(&self, state_of: ResultState, plan: &Plan) -> Option<bool> {
        Some(self.sources.as_ref()?.iter().any(|it| plan.state_of(it, &self.kind) == state_of))
    }
}

/// A namespace and a resource's UID. A tenant may name a report of its own after any UID.
pub type Key = (Str, Uid);

fn key(subject: &ObjectReference) -> Key {
    (subject.namespace.clone(), Uid::new(&subject.uid))
}

/// What is kept of a report's entries.
pub struct Content {
    set: Arc<SourceSet>,
    digest: Option<Digest>,
}

/// A report as the API server has it.
#[derive(Clone, Copy)]
pub enum Stored<'a> {
    Found(&'a Identity),
    Written(&'a Identity),
}

impl Stored<'_> {
    fn version(self) -> Option<NonZeroU64> {
        let (Self::Found(report) | Self::Written(report)) = self;
        report.version()
    }
}

struct Known {
    name: Box<str>,
    set: Arc<SourceSet>,
    /// Its `resourceVersion` as last seen or written.
    version: Option<NonZeroU64>,
    /// Whether this process wrote that version.
    is_own: bool,
    /// Of the entries as last seen or written.
    digest: Option<Digest>,
    /// Of the entries that it was last found right to have, or is being given.
    wanted: Option<Digest>,
    /// Whether the list in progress has yet to show it.
    unlisted: bool,
    /// Whether it is to be pruned.
    is_marked: bool,
}

impl Known {
    fn subject(&self, (namespace, uid): Key) -> ObjectReference {
        let kind = self.set.kind.kind.clone();
        let api_version = self.set.kind.api_version().into();
        ObjectReference {
            kind,
            api_version,
            namespace,
            name: self.name.as_ref().into(),
            uid: uid.text(),
            ..ObjectReference::default()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReportState {
    pub digest: Option<Digest>,
    /// Whether it says what this process last decided that it should.
    pub is_settled: bool,
}

pub struct Index {
    reports: BTreeMap<Key, Known>,
    /// Each is charged to the namespace that first had it.
    source_sets: FxHashMap<Arc<SourceSet>, Option<Permit>>,
    memory: Shares,
}

impl Index {
    /// The sources of all reports may take `bytes`.
    pub fn new(bytes: usize) -> Self {
        Self {
            reports: BTreeMap::new(),
            source_sets: FxHashMap::default(),
            memory: Shares::new(bytes, bytes / 4),
        }
    }

    pub fn state(&self, subject: &ObjectReference) -> Option<ReportState> {
        let known = self.reports.get(&key(subject))?;
        Some(ReportState {
            digest: known.digest,
            is_settled: known.wanted.is_some() && known.wanted == known.digest,
        })
    }

    /// Notes a report that the API server showed. It is `true` if that differs from what was wanted.
    pub fn observe(
        &mut self,
        subject: &ObjectReference,
        report: &Identity,
        entries: &[ReportResult],
    ) -> bool {
        let content = self.content(subject, entries);
        self.note(subject, Stored::Found(report), content)
    }

    fn note(&mut self, subject: &ObjectReference, report: Stored<'_>, content: Content) -> bool {
        let Content { set, digest } = content;
        let (version, is_own) = (report.version(), matches!(report, Stored::Written(_)));
        let (key, name) = (key(subject), subject.name.as_str().into());
        let (wanted, is_marked) =
            self.reports.get(&key).map(|it| (it.wanted, it.is_marked)).unwrap_or_default();
        let known =
            Known { name, set, version, is_own, digest, wanted, unlisted: false, is_marked };
        self.reports.insert(key, known);
        wanted.is_some() && wanted != digest
    }

    /// Whether this process wrote this very version, so that it need not be read.
    pub fn is_own(&self, report: &Identity) -> bool {
        let known = self.reports.get(&(report.namespace.clone(), Uid::new(&report.name)));
        known.is_some_and(|it| it.is_own && it.version.is_some() && it.version == report.version())
    }

    /// Notes that `report` is right with this `content`. It is `true` if the watch has shown a later
    /// version meanwhile, which says something else.
    pub fn confirm(
        &mut self,
        subject: &ObjectReference,
        report: Stored<'_>,
        content: Content,
    ) -> bool {
        let is_later = |it: &&mut Known| report.version().is_some_and(|own| it.version > Some(own));
        if let Some(later) = self.reports.get_mut(&key(subject)).filter(is_later) {
            later.wanted = content.digest;
            return later.wanted != later.digest;
        }
        self.note(subject, report, content);
        self.settle(subject);
        false
    }

    fn content(&mut self, subject: &ObjectReference, entries: &[ReportResult]) -> Content {
        let kind = GroupVersionKind::new(&subject.api_version, &subject.kind);
        let mut set =
            SourceSet { kind, sources: Some(entries.iter().map(ResultSource::of).collect()) };
        let mut permit = None;
        if !self.source_sets.contains_key(&set) {
            let weight = set.sources.iter().flatten().map(ResultSource::weight).sum();
            permit = self.memory.try_take(subject.namespace.clone(), weight);
            set.sources.take_if(|_| permit.is_none());
        }
        let entry = self.source_sets.entry(Arc::new(set));
        let set = entry.key().clone();
        entry.or_insert(permit);
        Content { set, digest: entries::digest(entries) }
    }

    /// Notes what a report is about to be given, since the watch may show that before the write returns.
    pub fn expect(&mut self, subject: &ObjectReference, entries: &[ReportResult]) -> Content {
        let content = self.content(subject, entries);
        if let Some(known) = self.reports.get_mut(&key(subject)) {
            known.wanted = content.digest;
        }
        content
    }

    /// Notes that the report is right as it was last observed.
    pub fn settle(&mut self, subject: &ObjectReference) {
        if let Some(known) = self.reports.get_mut(&key(subject)) {
            known.wanted = known.digest;
        }
    }

    /// It is `true` if the report was known.
    pub fn forget(&mut self, subject: &ObjectReference) -> bool {
        self.reports.remove(&key(subject)).is_some()
    }

    pub fn start_list(&mut self, namespaced: bool) {
        for ((namespace, _), known) in &mut self.reports {
            known.unlisted |= namespace.is_empty() != namespaced;
        }
    }

    /// Forgets the reports that the list did not show, and gives their resources.
    pub fn end_list(&mut self, namespaced: bool) -> Vec<ObjectReference> {
        let gone = self.reports.extract_if(.., |(namespace, _), known| {
            known.unlisted && namespace.is_empty() != namespaced
        });
        gone.map(|(key, known)| known.subject(key)).collect()
    }

    /// The resources of the kinds that `wanted` accepts: those whose reports a scan could write
    /// again, and those that may have an entry that `plan` counts as recorded.
    pub fn of_kinds(
        &mut self,
        plan: &Plan,
        wanted: impl Fn(&GroupVersionKind) -> bool,
    ) -> [Vec<ObjectReference>; 2] {
        [false, true].map(|records| {
            let reports = self.selected(|set| {
                wanted(&set.kind) && set.has(ResultState::Recorded, plan).unwrap_or(true) == records
            });
            reports.map(|(key, known)| known.subject(key.clone())).collect()
        })
    }

    pub fn may_be_stale(&self, subject: &ObjectReference, plan: &Plan) -> bool {
        self.reports.get(&key(subject)).is_some_and(|it| it.set.is_stale(plan).unwrap_or(true))
    }

    /// Marks the reports, of the kinds that `wanted` accepts, that have a stale entry or none at all.
    /// With `in_doubt`, also those whose sources are not known. Gives the first of each namespace.
    pub fn mark_stale(
        &mut self,
        plan: &Plan,
        in_doubt: bool,
        wanted: impl Fn(&GroupVersionKind) -> bool,
    ) -> Vec<Key> {
        let mut firsts = Vec::<Key>::new();
        for (key, known) in
            self.selected(|set| wanted(&set.kind) && set.is_stale(plan).unwrap_or(in_doubt))
        {
            known.is_marked = true;
            if firsts.last().is_none_or(|(namespace, _)| *namespace != key.0) {
                firsts.push(key.clone());
            }
        }
        firsts
    }

    /// The resources of up to `most` marked reports, from `first` on within its namespace, and the
    /// marked report that follows them.
    pub fn marked(&self, first: &Key, most: usize) -> (Vec<ObjectReference>, Option<Key>) {
        let in_namespace = self.reports.range(first..).take_while(|(key, _)| key.0 == first.0);
        let mut marked = in_namespace.filter(|(_, known)| known.is_marked);
        let subjects = marked.by_ref().take(most).map(|(key, it)| it.subject(key.clone()));
        (subjects.collect(), marked.next().map(|(key, _)| key.clone()))
    }

    pub fn unmark(&mut self, subject: &ObjectReference) {
        if let Some(known) = self.reports.get_mut(&key(subject)) {
            known.is_marked = false;
        }
    }

    fn selected(
        &mut self,
        selects: impl Fn(&SourceSet) -> bool,
    ) -> impl Iterator<Item = (&Key, &mut Known)> {
        self.source_sets.retain(|set, _| Arc::strong_count(set) > 1);
        let sets: FxHashSet<_> =
            self.source_sets.keys().filter(|set| selects(set)).map(Arc::as_ptr).collect();
        self.reports.iter_mut().filter(move |(_, known)| sets.contains(&Arc::as_ptr(&known.set)))
    }
}

#[cfg(test)]
mod tests {
    use kanon_engine::Outcome::{Fail, Pass};

    use super::*;
    use crate::fixtures::{classic, entry, plan};

    fn pod(uid: &str) -> ObjectReference {
        let kind = "Pod".into();
        let api_version = "v1".into();
        ObjectReference {
            kind,
            api_version,
            namespace: "a".into(),
            name: uid.into(),
            uid: uid.into(),
            ..ObjectReference::default()
        }
    }

    fn at(version: u64) -> Identity {
        let resource_version = version.to_string().into();
        Identity { namespace: "a".into(), name: "1".into(), resource_version, uid: Str::default() }
    }

    fn stale(index: &mut Index, plan: &Plan, in_doubt: bool) -> Vec<ObjectReference> {
        let firsts = index.mark_stale(plan, in_doubt, |_| true);
        firsts.iter().flat_map(|first| index.marked(first, usize::MAX).0).collect()
    }

    #[test]
    fn a_write_that_the_watch_shows_before_it_returns_is_no_drift() {
        let mut index = Index::new(1 << 20);
        index.observe(&pod("1"), &at(1), &[entry("p", Fail, 0)]);
        index.settle(&pod("1"));
        index.expect(&pod("1"), &[entry("p", Pass, 5)]);
        assert!(!index.state(&pod("1")).unwrap().is_settled);
        assert!(!index.observe(&pod("1"), &at(1), &[entry("p", Pass, 5)]));
    }

    #[test]
    fn only_the_version_that_was_written_need_not_be_read() {
        let mut index = Index::new(1 << 20);
        assert!(!index.is_own(&at(5)));
        let content = index.expect(&pod("1"), &[entry("p", Fail, 0)]);
        assert!(!index.confirm(&pod("1"), Stored::Written(&at(5)), content));
        assert_eq!([4, 5, 6].map(|it| index.is_own(&at(it))), [false, true, false]);
    }

    #[test]
    fn a_version_that_was_only_found_right_is_still_read() {
        let mut index = Index::new(1 << 20);
        let content = index.expect(&pod("1"), &[entry("p", Fail, 0)]);
        assert!(!index.confirm(&pod("1"), Stored::Found(&at(5)), content));
        assert!(!index.is_own(&at(5)), "someone may have taken its owner away");
    }

    #[test]
    fn an_edit_that_the_watch_shows_before_a_write_returns_is_drift() {
        let mut index = Index::new(1 << 20);
        let content = index.expect(&pod("1"), &[entry("p", Fail, 0)]);
        index.observe(&pod("1"), &at(6), &[entry("p", Pass, 0)]);
        assert!(index.confirm(&pod("1"), Stored::Written(&at(5)), content));
        assert!(!index.state(&pod("1")).unwrap().is_settled);
    }

    #[test]
    fn stale_reports_are_given_a_few_at_a_time_and_by_namespace() {
        let mut index = Index::new(1 << 20);
        let other = ObjectReference { namespace: "b".into(), ..pod("0") };
        for subject in [pod("1"), pod("2"), pod("3"), other.clone()] {
            index.observe(&subject, &at(1), &[entry("deleted", Fail, 0)]);
        }
        let [first, of_other] = [key(&pod("1")), key(&other)];
        assert_eq!(index.mark_stale(&plan(&[]), false, |_| true), [first.clone(), of_other]);
        assert_eq!(index.marked(&first, 2), (vec![pod("1"), pod("2")], Some(key(&pod("3")))));
        index.unmark(&pod("2"));
        assert_eq!(index.marked(&first, 2), (vec![pod("1"), pod("3")], None));
    }

    #[test]
    fn only_a_change_to_a_settled_report_is_drift() {
        let mut index = Index::new(1 << 20);
        assert!(!index.observe(&pod("1"), &at(1), &[entry("p", Fail, 0)]));
        index.settle(&pod("1"));
        assert!(!index.observe(&pod("1"), &at(1), &[entry("p", Fail, 5)]));
        assert!(index.observe(&pod("1"), &at(1), &[entry("p", Pass, 5)]));
        assert!(!index.state(&pod("1")).unwrap().is_settled);
    }

    #[test]
    fn a_list_forgets_the_reports_of_its_scope_that_it_did_not_show() {
        let mut index = Index::new(1 << 20);
        let subjects =
            [pod("1"), pod("2"), ObjectReference { namespace: Str::default(), ..pod("3") }];
        for subject in &subjects {
            index.observe(subject, &at(1), &[entry("p", Fail, 0)]);
        }
        index.start_list(true);
        index.observe(&pod("1"), &at(1), &[entry("p", Fail, 0)]);
        assert_eq!(index.end_list(true), [pod("2")]);
        assert_eq!(subjects.map(|it| index.state(&it).is_some()), [true, false, true]);
    }

    #[test]
    fn reports_of_a_deleted_policy_are_found_in_memory() {
        let mut index = Index::new(1 << 20);
        index.observe(&pod("1"), &at(1), &[entry("kept", Fail, 0)]);
        index.observe(&pod("2"), &at(1), &[entry("deleted", Fail, 0), entry("kept", Fail, 0)]);
        assert_eq!(stale(&mut index, &plan(&[classic("kept", &["Pod"])]), false), [pod("2")]);
    }

    #[test]
    fn a_report_that_no_scan_could_write_again_is_told_apart() {
        let mut at_admission = classic("recorded", &["Pod"]);
        at_admission.set_at(&["spec", "background"], false);
        let plan = plan(&[classic("scanned", &["Pod"]), at_admission]);
        let mut index = Index::new(1 << 20);
        index.observe(&pod("1"), &at(1), &[entry("scanned", Fail, 0)]);
        index.observe(&pod("2"), &at(1), &[entry("recorded", Fail, 0), entry("scanned", Fail, 0)]);
        assert_eq!(index.of_kinds(&plan, |_| true), [[pod("1")], [pod("2")]]);
        assert!(index.of_kinds(&plan, |_| false).iter().all(Vec::is_empty));
    }

    #[test]
    fn a_tenants_reports_disturb_no_other_namespace() {
        let mut index = Index::new(4000);
        let plan = plan(&[]);
        let tenant = |uid: &str| ObjectReference { namespace: "tenant".into(), ..pod(uid) };
        for number in (0..100).map(|number| number.to_string()) {
            index.observe(&tenant(&number), &at(1), &[entry(&number, Pass, 0)]);
        }
        index.observe(&pod("1"), &at(1), &[entry("p", Fail, 0)]);
        index.settle(&pod("1"));
        index.observe(&tenant("1"), &at(1), &[]);
        assert!(index.forget(&tenant("1")) && index.state(&pod("1")).unwrap().is_settled);
        let known = stale(&mut index, &plan, false);
        assert!(known.contains(&pod("1")) && known.len() < 10);
        assert_eq!(stale(&mut index, &plan, true).len(), 100);
    }
}
