//! The results in Kyverno's policy reports.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use kanon_api::Typed;
use kanon_api::meta::ObjectReference;
use kanon_api::report::ReportResult;
use kanon_client::metadata::is_managed;
use kanon_engine::GroupVersionKind;
use kanon_offline::world::RemoteCluster;
use kanon_value::{Str, Value};
use rustc_hash::FxHashMap;

use crate::{Error, Result};

pub struct StoredReport {
    pub scope: ObjectReference,
    /// Each with its time. Most are alike in everything else, and are held once.
    pub entries: Vec<(Arc<ReportResult>, Timestamp)>,
}

/// By the group and kind of their objects, and by those objects' UIDs.
pub type StoredReports = BTreeMap<(Str, Str), FxHashMap<Str, StoredReport>>;

pub fn read(cluster: &RemoteCluster, group: &str) -> Result<StoredReports> {
    let (mut reports, mut distinct) =
        (StoredReports::new(), FxHashMap::<Value, Arc<ReportResult>>::default());
    let mut entry = |item: &Value| {
        let time =
            Timestamp::from_second(item.at(&["timestamp", "seconds"]).as_i64().unwrap_or_default());
        let mut item = item.clone();
        item.remove_at(&["timestamp"]);
        let entry = distinct.entry(item).or_insert_with_key(|item| ReportResult::read(item).into());
        (entry.clone(), time.unwrap_or_default())
    };
    for resource in cluster.listable().iter().filter(|it| it.kind.group == group) {
        cluster.each_page(resource, "", &mut |page| {
            for report in page.iter().filter(|report| is_managed(report)) {
                let scope = ObjectReference::read(report.at(&["scope"]));
                // A tenant may write reports, but speaks only for its own namespace.
                if scope.uid.is_empty()
                    || scope.namespace != report.str_at(&["metadata", "namespace"])
                {
                    continue;
                }
                let GroupVersionKind { group, kind, .. } =
                    GroupVersionKind::new(&scope.api_version, &scope.kind);
                let entries = report.list_at(&["results"]).iter().map(&mut entry).collect();
                if report.str_at(&["metadata", "name"]) == scope.uid {
                    reports
                        .entry((group, kind))
                        .or_default()
                        .insert(scope.uid.clone(), StoredReport { scope, entries });
                }
            }
            Ok::<_, Error>(())
        })?;
    }
    Ok(reports)
}
