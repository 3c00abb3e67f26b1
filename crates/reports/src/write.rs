//! Works out the one write that brings a report up to date.

use kanon_api::meta::ObjectReference;
use kanon_api::report::{Format, Report, ReportResult};
use kanon_client::metadata::is_managed;
use kanon_engine::GroupVersionKind;
use kanon_value::Value;

use crate::entries::{self, NewResults};
use crate::plan::Plan;
use crate::report_metadata;

#[derive(Debug, PartialEq, Eq)]
pub enum ReportWrite {
    Create(Value),
    Replace(Value),
    Delete,
}

pub struct ReportChange {
    pub before: Vec<ReportResult>,
    /// Empty if there is to be no report.
    pub after: Vec<ReportResult>,
    pub write: Option<ReportWrite>,
}

/// What `update` does to the `stored` report on `subject`. `None` if something else manages that.
pub fn change(
    plan: &Plan,
    format: Format,
    subject: &ObjectReference,
    stored: Option<&Value>,
    update: &NewResults,
) -> Option<ReportChange> {
    if stored.is_some_and(|report| !is_managed(report)) {
        return None;
    }
    let before = stored.map(|it| entries::read(it.list_at(&["results"]))).unwrap_or_default();
    let kind = GroupVersionKind::new(&subject.api_version, &subject.kind);
    let after = update.applied_to(&before, plan, &kind);
    let wanted = Report::new(subject.clone(), after);
    let (after, document) = (&wanted.results, |metadata| format.document(metadata, &wanted));
    let write = match stored {
        Some(_) if after.is_empty() => Some(ReportWrite::Delete),
        _ if *after == before => None,
        Some(report) => Some(ReportWrite::Replace(document(report.at(&["metadata"]).clone()))),
        None => Some(ReportWrite::Create(document(report_metadata(subject)))),
    };
    Some(ReportChange { before, after: wanted.results, write })
}

#[cfg(test)]
mod tests {
    use kanon_engine::Outcome::{self, Fail, Pass};
    use kanon_value::value;

    use super::*;
    use crate::fixtures::{classic, entry, plan};

    fn scanned(stored: Option<&Value>, result: Option<Outcome>) -> Option<Option<ReportWrite>> {
        let pod = value!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "a", "name": "p", "uid": "1"}});
        let entries = Vec::from_iter(result.map(|result| entry("p", result, 0)));
        let update = NewResults { scanned: Some(entries), recorded: Vec::new() };
        let plan = plan(&[classic("p", &["Pod"])]);
        change(&plan, Format::WgPolicy, &ObjectReference::of(&pod), stored, &update)
            .map(|it| it.write)
    }

    #[test]
    fn a_report_exists_while_it_has_results_and_is_written_when_they_change() {
        assert_eq!(scanned(None, None), Some(None));
        let Some(Some(ReportWrite::Create(mut report))) = scanned(None, Some(Fail)) else {
            panic!()
        };
        report.set_at(&["metadata", "resourceVersion"], "7");
        assert_eq!(scanned(Some(&report), Some(Fail)), Some(None));
        let Some(Some(ReportWrite::Replace(new))) = scanned(Some(&report), Some(Pass)) else {
            panic!()
        };
        assert_eq!(new.at(&["metadata"]), report.at(&["metadata"]));
        assert_eq!(scanned(Some(&report), None), Some(Some(ReportWrite::Delete)));
    }

    #[test]
    fn a_report_that_something_else_manages_is_neither_replaced_nor_deleted() {
        let foreign = value!({"metadata": {"name": "1"}});
        assert_eq!([Some(Fail), None].map(|result| scanned(Some(&foreign), result)), [None, None]);
    }
}
