//! Reads Kyverno's log and the shadow's, from files or from their Pods.

use std::path::PathBuf;

use kanon_client::Collection;
use kanon_cluster::installation::{ADMISSION_LABEL, SHADOW_LABEL};
use kanon_compare::{DumpLog, Kyverno};
use kanon_decisions::history::{Archive, Filter, PodLogs, PodLogsError};
use kanon_decisions::{DecisionResult, Record};
use kanon_offline::world::RemoteCluster;

use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::load::{self, OpenHistory};

fn cluster_of<'a>(kyverno: &'a Kyverno, flag: &str) -> Result<&'a RemoteCluster> {
    kyverno.cluster().ok_or_else(|| Failure::new(format!("with --policy, {flag} needs a file")))
}

fn place(files: &[PathBuf]) -> String {
    match files {
        [] => "its Pods' logs".into(),
        _ => Vec::from_iter(files.iter().map(|it| it.to_string_lossy())).join(", "),
    }
}

/// A line that cannot be read is added to `errors`.
pub fn of_kyverno(
    files: &[PathBuf],
    kyverno: &Kyverno,
    errors: &mut Vec<Diagnostic>,
) -> Result<DumpLog> {
    let mut log = DumpLog::default();
    let mut add = |name: &str, number: usize, line: &str| {
        errors.extend(
            log.add(line).err().map(|error| Diagnostic::error(format!("{name}:{number}: {error}"))),
        );
    };
    for source in load::sources(files)? {
        let source = source?;
        (1..)
            .zip(source.text().lines())
            .for_each(|(number, line)| add(source.name(), number, line));
    }
    if files.is_empty() {
        let (cluster, namespace) = (cluster_of(kyverno, "--log")?, &kyverno.namespace);
        let (connection, pods) =
            (cluster.connection(), Collection::new("v1", "pods").in_namespace(namespace));
        let pods = cluster.all(&pods.labelled(ADMISSION_LABEL))?;
        for pod in pods.iter().filter(|pod| pod.str_at(&["status", "phase"]) == "Running") {
            let (name, mut numbers) = (pod.str_at(&["metadata", "name"]), 1..);
            let path = format!(
                "/api/v1/namespaces/{namespace}/pods/{name}/log?container=kyverno&timestamps=true"
            );
            let add = |line: &[u8]| {
                add(name, numbers.next().unwrap_or_default(), &String::from_utf8_lossy(line))
            };
            let read = connection.block_on(connection.lookups.client().each_line(&path, add));
            read.map_err(|error| Failure::new(format!("cannot read the log of {name}: {error}")))?;
        }
    }
    if log.is_empty() {
        Failure::check(std::mem::take(errors))?;
        let help = "Kyverno logs them with the values features.dumpPayload.enabled=true and features.logging.verbosity=4";
        return Err(Diagnostic::error(format!("found no request to Kyverno in {}", place(files)))
            .help(help)
            .into());
    }
    Ok(log)
}

pub fn of_shadow(
    files: &[PathBuf],
    kyverno: &Kyverno,
    errors: &mut Vec<Diagnostic>,
) -> Result<Archive> {
    let mut archive = Archive::default();
    for source in load::sources(files)? {
        OpenHistory::read(&mut archive, &*source?, errors);
    }
    if files.is_empty() {
        let connection = cluster_of(kyverno, "--shadow")?.connection();
        let logs =
            PodLogs::read(connection.lookups.client(), &kyverno.namespace, SHADOW_LABEL, None);
        let logs = connection.block_on(logs).map_err(|error| match error {
            PodLogsError::NoPods(namespace) => {
                Failure::new(format!("no shadow runs in the namespace {namespace}"))
            }
            _ => Failure::new(error),
        })?;
        errors.extend(logs.problems.iter().map(Diagnostic::error));
        archive = logs.archive;
    }
    if records(&archive).is_empty() {
        return Err(Failure::new(format!("found no record of a shadow in {}", place(files))));
    }
    Ok(archive)
}

pub fn records(archive: &Archive) -> Vec<&Record> {
    let mut records =
        archive.select(&Filter { results: DecisionResult::ALL.into(), ..Filter::default() });
    records.retain(|record| record.shadow.is_some());
    records
}
