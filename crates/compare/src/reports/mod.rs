//! Compares Kyverno's policy reports with a scan of the same objects.

mod object;
mod stored;

use std::collections::BTreeMap;

use kanon_api::meta::ObjectReference;
use kanon_client::{Collection, metadata};
use kanon_engine::{ApiResource, GroupVersionKind};
use kanon_offline::world::RemoteCluster;
use kanon_reports::preview::{Inputs, Preview};
use kanon_value::{Str, Value};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;

use self::object::{Judge, said};
use self::stored::StoredReport;
use crate::finding::{self, Cause, Finding, Tally};
use crate::installation::flags;
use crate::{Error, Kyverno, Result};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReportComparison {
    pub objects: usize,
    pub results: Tally,
    /// Of the same results, the failures and errors whose messages differ.
    pub reworded: usize,
    /// Results that no scan gives, such as those of mutations. kanon keeps them as they are.
    pub from_admission: usize,
    /// The kinds that policies match and that could not be compared, each with why.
    pub unread_kinds: BTreeMap<Str, String>,
    pub findings: Vec<Finding>,
}

impl ReportComparison {
    pub fn new(kyverno: &Kyverno, cluster: &RemoteCluster) -> Result<Self> {
        let reporter = ["reports-controller", "admission-controller"]
            .iter()
            .find_map(|it| kyverno.deployments.get(*it));
        let settings = flags(reporter.unwrap_or(&Value::Null))?.reports();
        let group = if settings.openreports_enabled { "openreports.io" } else { "wgpolicyk8s.io" };
        let mut stored = stored::read(cluster, group)?;
        let catalog = cluster.connection().lookups.discovery().catalog();
        let preview = Preview::new(Inputs {
            settings: settings.into(),
            set: kyverno.snapshot.set.clone(),
            config: kyverno.config.clone(),
            catalog,
            now: kyverno.world.now,
            round: 0,
        });
        let key =
            |GroupVersionKind { group, kind, .. }: &GroupVersionKind| (group.clone(), kind.clone());
        let mut resources =
            BTreeMap::from_iter(cluster.listable().into_iter().map(|it| (key(&it.kind), it)));
        resources.retain(|kind, _| stored.contains_key(kind));
        resources.extend(preview.resources().map(|it| (key(&it.kind), it.clone())));
        let mut comparison = Self::default();
        for (kind, resource) in &resources {
            let mut reports = stored.remove(kind).unwrap_or_default();
            let judge = Judge {
                kyverno,
                cluster,
                preview: &preview,
                resource,
                is_reported: !reports.is_empty(),
            };
            let cause = match comparison.add_objects(&judge, &mut reports) {
                Ok(()) => Cause::Stale("the object is gone".into()),
                Err(error) => {
                    comparison.unread_kinds.insert(resource.kind.kind.clone(), error.to_string());
                    Cause::Unchecked("you may not list this kind, or the list failed".into())
                }
            };
            reports.into_values().for_each(|report| comparison.add_unmatched(report, &cause));
        }
        let cause = Cause::Stale("the cluster no longer serves this kind".into());
        stored
            .into_values()
            .flat_map(|it| it.into_values())
            .for_each(|it| comparison.add_unmatched(it, &cause));
        finding::sort(&mut comparison.findings);
        Ok(comparison)
    }

    /// Takes each object's report out of `reports`.
    fn add_objects(
        &mut self,
        judge: &Judge<'_>,
        reports: &mut FxHashMap<Str, StoredReport>,
    ) -> Result<()> {
        let resource: &ApiResource = judge.resource;
        let collection = Collection::of(resource).with_managed_fields();
        judge.cluster.each_page_of(collection, &mut |page| {
            let with_report = |object: Value| (reports.remove(metadata::uid(&object)), object);
            let page = Vec::from_iter(page.into_iter().map(with_report));
            let judged =
                page.par_iter().map(|(report, object)| judge.compare(object, report.as_ref()));
            for judged in judged.collect::<Result<Vec<_>>>()? {
                self.objects += usize::from(judged.same > 0 || !judged.findings.is_empty());
                self.results.same += judged.same;
                self.reworded += judged.reworded;
                self.from_admission += judged.from_admission;
                judged.findings.into_iter().for_each(|finding| self.add(finding));
            }
            Ok::<_, Error>(())
        })
    }

    fn add_unmatched(&mut self, StoredReport { scope, entries }: StoredReport, cause: &Cause) {
        for (entry, time) in entries {
            // Without the object, nothing tells what in the message is a Secret's.
            let kyverno = crate::Said { message: Str::default(), ..said(Some(&entry)) };
            self.add(Finding {
                cause: cause.clone(),
                policy: entry.policy.clone(),
                rule: entry.rule.clone(),
                resource: ObjectReference::clone(&scope),
                request: Str::default(),
                time: Some(time),
                kyverno,
                kanon: said(None),
            });
        }
    }

    fn add(&mut self, finding: Finding) {
        self.results.count(Some(&finding.cause));
        self.findings.push(finding);
    }
}
