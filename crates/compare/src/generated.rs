//! The generated objects that kanon would create, rewrite or delete once it takes over.

use std::sync::Arc;

use kanon_api::meta::ObjectReference;
use kanon_background::preview::{self, Change, Previewed, Reader};
use kanon_client::Collection;
use kanon_cluster::recording::{LookupLog, RecordingEnvironment};
use kanon_engine::{Evaluation, Policy, PolicyResult, Request, Stage};
use kanon_offline::world::{RemoteCluster, Variables};
use kanon_value::{Str, Value};
use serde::Serialize;

use crate::Kyverno;

#[derive(Default, Serialize)]
pub struct Generated {
    /// How many were looked at.
    pub objects: usize,
    pub changes: Vec<GeneratedChange>,
    /// The policies whose objects could not all be checked, each with why.
    pub unchecked: Vec<(String, String)>,
}

#[derive(Serialize)]
pub struct GeneratedChange {
    /// `create`, `rewrite` or `delete`.
    pub action: &'static str,
    pub resource: ObjectReference,
    pub policy: String,
    pub rule: Str,
    pub fields: Vec<Str>,
}

struct ClusterReader<'a>(&'a Kyverno, &'a RemoteCluster);

impl Reader for ClusterReader<'_> {
    type Error = kanon_offline::Error;

    fn list(&self, collection: Collection) -> Result<Vec<Value>, Self::Error> {
        self.1.all(&collection)
    }

    fn complete(&self, request: Request) -> Result<Option<Request>, Self::Error> {
        let Request { kind, namespace, name, .. } = &request;
        if self.0.config.exclusions.filters(kind, "", namespace, name) {
            return Ok(None);
        }
        Ok(Some(Request { namespace_object: self.0.world.namespace(namespace)?, ..request }))
    }

    fn generate(&self, policy: &Arc<Policy>, request: &Request) -> (PolicyResult, LookupLog) {
        let (Kyverno { world, snapshot, config, .. }, variables) = (self.0, Variables::default());
        let environment = world.environment(&variables);
        let recording = RecordingEnvironment::new(&environment);
        let mut evaluation = Evaluation::new(&snapshot.set, request, &recording, &config.engine);
        (evaluation.run_policy(Stage::Generate, policy), recording.take_log())
    }
}

impl Generated {
    pub fn new(kyverno: &Kyverno, cluster: &RemoteCluster) -> Self {
        let (catalog, mut all) =
            (cluster.connection().lookups.discovery().catalog(), Self::default());
        for policy in kyverno.snapshot.set.policies().filter(|it| it.has_stage(Stage::Generate)) {
            let name = policy.name().to_string();
            match preview::on_start(
                policy,
                &kyverno.snapshot,
                &catalog,
                &ClusterReader(kyverno, cluster),
            ) {
                Ok((objects, changes)) => {
                    all.objects += objects;
                    changes.into_iter().for_each(|change| all.add(&name, change));
                }
                Err(error) => all.unchecked.push((name, error.to_string())),
            }
        }
        all.unchecked.dedup_by(|a, b| a.0 == b.0);
        all
    }

    fn add(&mut self, policy: &str, Previewed { rule, object, change }: Previewed) {
        let (action, fields) = match change {
            Change::Create => ("create", Vec::new()),
            Change::Rewrite(fields) => ("rewrite", fields),
            Change::Delete => ("delete", Vec::new()),
            Change::Unknown(cause) => return self.unchecked.push((policy.into(), cause)),
        };
        let resource = ObjectReference::of(&object);
        self.changes.push(GeneratedChange {
            action,
            resource,
            policy: policy.into(),
            rule,
            fields,
        });
    }
}
