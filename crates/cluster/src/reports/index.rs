//! Which reports exist, and a hash of what each says.

use std::sync::Arc;

use kanon_engine::GroupVersionKind;
use kanon_engine::report::{Entry, Reference};
use kanon_value::Str;
use rustc_hash::{FxHashMap, FxHashSet};

use super::entries;
use super::plan::{Claim, Plan, Standing};

/// Where a report's entries came from. Most reports share one with many others, so the stale ones
/// are found without reading any.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Shape {
    kind: GroupVersionKind,
    claims: Vec<Claim>,
}

impl Shape {
    fn is_stale(&self, plan: &Plan) -> bool {
        self.claims.is_empty() || self.has(Standing::Stale, plan)
    }

    fn has(&self, standing: Standing, plan: &Plan) -> bool {
        self.claims.iter().any(|claim| plan.standing(claim, &self.kind) == standing)
    }
}

struct Known {
    namespace: Str,
    name: Str,
    shape: Arc<Shape>,
    /// Of the entries as last seen or written.
    digest: Option<u64>,
    /// Of the entries that it was last found right to have.
    wanted: Option<u64>,
    /// Whether the list in progress has yet to show it.
    unlisted: bool,
}

impl Known {
    fn subject(&self, uid: &Str) -> Reference {
        let (kind, api_version) =
            (self.shape.kind.kind.clone(), self.shape.kind.api_version().into());
        let (namespace, name) = (self.namespace.clone(), self.name.clone());
        Reference { kind, api_version, namespace, name, uid: uid.clone(), ..Reference::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReportState {
    pub digest: Option<u64>,
    /// Whether it says what this process last decided that it should.
    pub is_settled: bool,
}

/// By the UID of the resource.
#[derive(Default)]
pub struct Index {
    reports: FxHashMap<Str, Known>,
    shapes: FxHashSet<Arc<Shape>>,
}

impl Index {
    pub fn state(&self, uid: &str) -> Option<ReportState> {
        let known = self.reports.get(uid)?;
        Some(ReportState {
            digest: known.digest,
            is_settled: known.wanted.is_some() && known.wanted == known.digest,
        })
    }

    /// Notes a report that the API server showed. It is `true` if that differs from what was wanted.
    pub fn observe(&mut self, subject: &Reference, entries: &[Entry]) -> bool {
        let kind = GroupVersionKind::new(&subject.api_version, &subject.kind);
        let shape = Shape { kind, claims: entries.iter().map(Claim::of).collect() };
        let shape = self.shapes.get(&shape).cloned().unwrap_or_else(|| Arc::new(shape));
        self.shapes.insert(shape.clone());
        let (digest, wanted) = (
            entries::digest(entries),
            self.reports.get(&subject.uid).and_then(|known| known.wanted),
        );
        let (namespace, name) = (subject.namespace.clone(), subject.name.clone());
        self.reports.insert(
            subject.uid.clone(),
            Known { namespace, name, shape, digest, wanted, unlisted: false },
        );
        wanted.is_some() && wanted != digest
    }

    /// Notes that the report is right as it was last observed.
    pub fn settle(&mut self, uid: &str) {
        if let Some(known) = self.reports.get_mut(uid) {
            known.wanted = known.digest;
        }
    }

    /// It is `true` if the report was known.
    pub fn forget(&mut self, uid: &str) -> bool {
        self.reports.remove(uid).is_some()
    }

    pub fn start_list(&mut self, namespaced: bool) {
        self.reports
            .values_mut()
            .filter(|known| known.namespace.is_empty() != namespaced)
            .for_each(|it| it.unlisted = true);
    }

    /// Forgets the reports that the list did not show, and gives their resources.
    pub fn end_list(&mut self, namespaced: bool) -> Vec<Reference> {
        let gone = self
            .reports
            .extract_if(|_, known| known.unlisted && known.namespace.is_empty() != namespaced);
        gone.map(|(uid, known)| known.subject(&uid)).collect()
    }

    /// The resources of the kinds that `wanted` accepts: those whose reports a scan could write
    /// again, and those with an entry that `plan` carries.
    pub fn of_kinds(
        &mut self,
        plan: &Plan,
        wanted: impl Fn(&GroupVersionKind) -> bool,
    ) -> [Vec<Reference>; 2] {
        [false, true].map(|carries| {
            self.subjects(|shape| {
                wanted(&shape.kind) && shape.has(Standing::Carried, plan) == carries
            })
        })
    }

    pub fn is_stale(&self, uid: &str, plan: &Plan) -> bool {
        self.reports.get(uid).is_some_and(|known| known.shape.is_stale(plan))
    }

    /// The resources, of the kinds that `wanted` accepts, whose reports have a stale entry or none at all.
    pub fn stale(
        &mut self,
        plan: &Plan,
        wanted: impl Fn(&GroupVersionKind) -> bool,
    ) -> Vec<Reference> {
        self.subjects(|shape| wanted(&shape.kind) && shape.is_stale(plan))
    }

    fn subjects(&mut self, selects: impl Fn(&Shape) -> bool) -> Vec<Reference> {
        self.shapes.retain(|shape| Arc::strong_count(shape) > 1);
        let selected: FxHashSet<_> =
            self.shapes.iter().filter(|shape| selects(shape)).map(Arc::as_ptr).collect();
        let reports =
            self.reports.iter().filter(|(_, known)| selected.contains(&Arc::as_ptr(&known.shape)));
        reports.map(|(uid, known)| known.subject(uid)).collect()
    }
}

#[cfg(test)]
mod tests {
    use kanon_engine::Outcome::{Fail, Pass};

    use super::super::fixtures::{classic, entry, plan};
    use super::*;

    fn pod(uid: &str) -> Reference {
        let (kind, api_version) = ("Pod".into(), "v1".into());
        Reference {
            kind,
            api_version,
            namespace: "a".into(),
            name: uid.into(),
            uid: uid.into(),
            ..Reference::default()
        }
    }

    #[test]
    fn only_a_change_to_a_settled_report_is_drift() {
        let mut index = Index::default();
        assert!(!index.observe(&pod("1"), &[entry("p", Fail, 0)]));
        index.settle("1");
        assert!(!index.observe(&pod("1"), &[entry("p", Fail, 5)]));
        assert!(index.observe(&pod("1"), &[entry("p", Pass, 5)]));
        assert!(!index.state("1").unwrap().is_settled);
    }

    #[test]
    fn a_list_forgets_the_reports_of_its_scope_that_it_did_not_show() {
        let mut index = Index::default();
        for subject in [pod("1"), pod("2"), Reference { namespace: Str::default(), ..pod("3") }] {
            index.observe(&subject, &[entry("p", Fail, 0)]);
        }
        index.start_list(true);
        index.observe(&pod("1"), &[entry("p", Fail, 0)]);
        assert_eq!(index.end_list(true), [pod("2")]);
        assert_eq!(["1", "2", "3"].map(|uid| index.state(uid).is_some()), [true, false, true]);
    }

    #[test]
    fn reports_of_a_deleted_policy_are_found_in_memory() {
        let mut index = Index::default();
        index.observe(&pod("1"), &[entry("kept", Fail, 0)]);
        index.observe(&pod("2"), &[entry("deleted", Fail, 0), entry("kept", Fail, 0)]);
        assert_eq!(index.stale(&plan(&[classic("kept", &["Pod"])]), |_| true), [pod("2")]);
    }

    #[test]
    fn a_report_that_no_scan_could_write_again_is_told_apart() {
        let mut at_admission = classic("carried", &["Pod"]);
        at_admission.set_at(&["spec", "background"], false);
        let (plan, mut index) =
            (plan(&[classic("scanned", &["Pod"]), at_admission]), Index::default());
        index.observe(&pod("1"), &[entry("scanned", Fail, 0)]);
        index.observe(&pod("2"), &[entry("carried", Fail, 0), entry("scanned", Fail, 0)]);
        assert_eq!(index.of_kinds(&plan, |_| true), [[pod("1")], [pod("2")]]);
        assert!(index.of_kinds(&plan, |_| false).iter().all(Vec::is_empty));
    }
}
