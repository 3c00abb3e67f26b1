//! Reads what `lint` checks, and tells the linter what surrounds it.

use std::path::PathBuf;

use kanon_advisor::lint::Linter;
use kanon_client::Collection;
use kanon_engine::{ApiResource, ObjectName, PolicyKind};
use kanon_value::{Document, Source, Value, yaml};

use super::Args;
use crate::commands::check::ignored_by;
use crate::diagnostic::{Failure, Result};
use crate::load::Place;
use crate::load::repository::{Finder, Reading};
use crate::load::resources::{self, CRD};

pub(super) fn load(args: &Args, linter: &mut Linter) -> Result<Vec<Document>> {
    let read = args.paths.iter().map(|path| read(&Place::new(path), args));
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

/// The codes that the flag and the settings leave out.
pub(super) fn ignored(args: &Args) -> Result<Vec<&'static str>> {
    let start = Place::new(args.paths.first().map_or(".".as_ref(), PathBuf::as_path));
    Ok([ignored_by(&Finder::new(&args.folders, &start)?.settings)?, args.ignore.clone()].concat())
}

/// In a folder, a broken file is an error only if it seems to hold a policy, and hides no other.
fn read(place: &Place, args: &Args) -> Result<Vec<Document>> {
    if !place.is_folder() {
        return place.items();
    }
    let mut found = args.folders.open(place, Reading::AsWritten, false)?;
    let errors = found.problems.drain(..).filter(|it| it.is_in_policy).map(|it| it.error);
    Failure::check(errors).unwrap_or_else(|it| it.defer());
    Ok(found.into_documents().map(|it| it.0).collect())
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
