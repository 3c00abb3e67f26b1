//! Reads what `lint` checks, and tells the linter what surrounds it.

use kanon_advisor::lint::Linter;
use kanon_client::Collection;
use kanon_engine::{ApiResource, ObjectName, PolicyKind};
use kanon_value::{Document, Source, Value, yaml};

use super::Args;
use crate::diagnostic::{Failure, Result};
use crate::load::{Depth, Place, Unparsed, resources};
use crate::parallel;

const CRD: &str = "CustomResourceDefinition";

pub fn load(args: &Args, linter: &mut Linter) -> Result<Vec<Document>> {
    let read = args.paths.iter().map(|path| read(&Place::new(path)));
    let mut documents: Vec<Document> = Failure::gather(read)?.into_iter().flatten().collect();
    if args.cluster {
        let cluster = args.kubeconfig.connect()?;
        linter.serve_only(cluster.served());
        for resource in cluster.listable().iter().filter(|resource| is_wanted(resource)) {
            for object in cluster.all(&Collection::of(resource))? {
                linter.learn(&object);
                // A generated admission policy would repeat the findings of its owner.
                let is_generated = resource.kind.group == "admissionregistration.k8s.io"
                    && !object.list_at(&["metadata", "ownerReferences"]).is_empty();
                if args.paths.is_empty() && resource.kind.kind != CRD && !is_generated {
                    documents.extend(as_document(object)?);
                }
            }
        }
    }
    for path in &args.crd_paths {
        resources::crds(&Place::new(path))?.iter().for_each(|crd| linter.learn(crd));
    }
    if !args.paths.is_empty() {
        documents.iter().for_each(|document| linter.learn(&document.value));
    }
    Ok(documents)
}

/// A folder may hold templates and other text that is not YAML. That is an error only in what seems
/// to be a policy.
fn read(place: &Place) -> Result<Vec<Document>> {
    let is_folder = place.is_folder();
    let names_policy_api = |line: &str| {
        line.contains("apiVersion")
            && ["kyverno.io/", "admissionregistration.k8s.io/"].iter().any(|it| line.contains(it))
    };
    let parse = |unparsed: &Unparsed| match unparsed.parse_items() {
        Err(_) if is_folder && !unparsed.text().lines().any(names_policy_api) => Ok(Vec::new()),
        parsed => parsed,
    };
    let parsed = parallel::map(&resources::unparsed(place, Depth::Recursive)?, parse);
    Ok(Failure::gather(parsed)?.into_iter().flatten().collect())
}

fn is_wanted(resource: &ApiResource) -> bool {
    let (group, kind) = (resource.kind.group.as_str(), resource.kind.kind.as_str());
    matches!(
        (group, kind),
        ("apiextensions.k8s.io", CRD) | ("kyverno.io" | "policies.kyverno.io", "PolicyException")
    ) || PolicyKind::ALL.iter().any(|policy| (policy.group(), policy.as_str()) == (group, kind))
}

/// Writes a stored object out, so that findings have lines to show.
fn as_document(mut object: Value) -> Result<Option<Document>> {
    object.remove_at(&["status"]);
    object.remove_at(&["metadata", "managedFields"]);
    let name = format!("{}/{}", object.str_at(&["kind"]), ObjectName::of(&object));
    let source = Source::new(name, yaml::to_string_unfolded(&object)).map_err(Failure::new)?;
    source.pieces().first().map_or(Ok(None), |piece| piece.parse().map_err(Failure::new))
}
