//! EphemeralReports, which take recorded entries to the reports leader. A resource has at most one,
//! named after its UID and deleted with it.

use kanon_api::Typed;
use kanon_api::meta::{ObjectReference, OwnerReference};
use kanon_api::report::{EphemeralReportSpec, ReportResult, Summary};
use kanon_client::{ApiError, Collection};
use kanon_cluster::state::Cluster;
use kanon_engine::GroupVersionKind;
use kanon_value::{Value, value};

use crate::{entries, is_closed, parse_report, report_metadata};

const API_VERSION: &str = "reports.kyverno.io/v1";
const UID_LABEL: &str = "audit.kyverno.io/resource.uid";

pub fn collection(namespaced: bool) -> Collection {
    Collection::new(
        API_VERSION,
        if namespaced { "ephemeralreports" } else { "clusterephemeralreports" },
    )
}

pub fn collection_in(namespace: &str) -> Collection {
    collection(!namespace.is_empty()).in_namespace(namespace)
}

/// Adds `entries` to those that wait for `subject`. `source` is the value of Kyverno's source label.
pub async fn add(
    cluster: &Cluster,
    subject: &ObjectReference,
    source: &str,
    entries: Vec<ReportResult>,
) -> Result<(), ApiError> {
    let client = &cluster.client;
    let reports = &collection_in(&subject.namespace);
    let mut metadata = report_metadata(subject);
    metadata.set_at(&["labels", UID_LABEL], subject.uid.clone());
    metadata.set_at(&["labels", "audit.kyverno.io/source"], source);
    let created = client.create(reports, &document(subject, metadata.clone(), &entries)).await;
    let written = match created {
        Err(ApiError::AlreadyExists(_)) => match client.find_unparsed(reports, &subject.uid).await?
        {
            Some(waiting) => {
                let _memory =
                    cluster.objects.take(subject.namespace.clone(), waiting.weight()).await;
                let waiting = parse_report(&waiting)?;
                let older = entries::read(waiting.list_at(&["spec", "results"]));
                let entries = entries::fitted(entries::overlaid(older, entries));
                client
                    .replace(
                        reports,
                        &document(subject, waiting.at(&["metadata"]).clone(), &entries),
                    )
                    .await
            }
            None => client.create(reports, &document(subject, metadata, &entries)).await,
        },
        other => other,
    };
    match written {
        Err(ApiError::Forbidden(_) | ApiError::NotFound(_))
            if is_closed(cluster, &subject.namespace) =>
        {
            Ok(())
        }
        other => other.map(drop),
    }
}

fn document(subject: &ObjectReference, metadata: Value, entries: &[ReportResult]) -> Value {
    let ObjectReference { api_version, kind, name, uid, .. } = subject.clone();
    let spec = EphemeralReportSpec {
        owner: OwnerReference { api_version, kind, name, uid, ..OwnerReference::default() },
        summary: Summary::of(entries),
        results: entries.to_vec(),
    };
    value!({
        "apiVersion": API_VERSION,
        "kind": if subject.namespace.is_empty() { "ClusterEphemeralReport" } else { "EphemeralReport" },
        "metadata": metadata,
        "spec": spec.encode(),
    })
}

/// The resource and its entries. Those that Kyverno left may have no owner yet, and name it in labels.
pub fn read(report: &Value) -> Option<(ObjectReference, Vec<ReportResult>)> {
    let label = |key: &str| report.str_at(&["metadata", "labels", key]);
    let mut subject = match report.list_at(&["metadata", "ownerReferences"]).first() {
        Some(owner) => ObjectReference::parse(owner)?,
        None => {
            let [group, version, kind] = ["group", "version", "kind"]
                .map(|part| label(&format!("audit.kyverno.io/resource.{part}")).into());
            let kind = GroupVersionKind { group, version, kind };
            let name = report
                .str_at(&["metadata", "annotations", "audit.kyverno.io/resource.name"])
                .into();
            ObjectReference {
                api_version: kind.api_version().into(),
                kind: kind.kind,
                name,
                uid: label(UID_LABEL).into(),
                ..ObjectReference::default()
            }
        }
    };
    subject.namespace = report.str_at(&["metadata", "namespace"]).into();
    let is_whole = [&subject.api_version, &subject.kind, &subject.name, &subject.uid]
        .iter()
        .all(|part| !part.is_empty());
    is_whole
        .then(|| (subject, entries::fitted(entries::read(report.list_at(&["spec", "results"])))))
}

#[cfg(test)]
mod tests {
    use kanon_engine::Outcome;

    use super::*;
    use crate::fixtures::entry;

    fn deployment() -> ObjectReference {
        ObjectReference::of(
            &value!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": "a", "name": "d", "uid": "1"}}),
        )
    }

    #[test]
    fn what_is_written_is_read_back() {
        let subject = deployment();
        let entries = vec![entry("p", Outcome::Fail, 5)];
        assert_eq!(
            read(&document(&subject, report_metadata(&subject), &entries)),
            Some((subject, entries))
        );
    }

    #[test]
    fn an_unowned_report_names_its_resource_in_labels_or_is_of_no_use() {
        let mut report = value!({"metadata": {"namespace": "a", "annotations": {"audit.kyverno.io/resource.name": "d"}, "labels": {
            "audit.kyverno.io/resource.group": "apps", "audit.kyverno.io/resource.version": "v1",
            "audit.kyverno.io/resource.kind": "Deployment", UID_LABEL: "1",
        }}});
        assert_eq!(read(&report), Some((deployment(), Vec::new())));
        report.set_at(&["metadata", "labels", UID_LABEL], "");
        assert_eq!(read(&report), None);
    }
}
