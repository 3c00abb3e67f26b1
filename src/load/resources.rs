//! Kubernetes resources and other payloads to evaluate.

use std::path::PathBuf;

use kanon_api::{FieldError, builtin};
use kanon_engine::Catalog;
use kanon_engine::GroupVersionKind;
use kanon_offline::world::{World, as_received};
use kanon_value::{Document, FieldPath, Str, Value};

use super::repository::Reading;
use super::{Depth, FolderOptions, Place, Unparsed};
use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::parallel;

pub const CRD: &str = "CustomResourceDefinition";

/// The documents of a file or folder, to be parsed one by one.
pub fn unparsed(place: &Place, depth: Depth) -> Result<Vec<Unparsed>> {
    Ok(Failure::gather(place.manifests(depth)?.iter().map(Place::split))?
        .into_iter()
        .flatten()
        .collect())
}

/// The resources in one document. Like `kubectl`, this puts one without a namespace in `default`,
/// unless its kind is known to have none.
pub fn parse(unparsed: &Unparsed, catalog: &Catalog) -> Result<Vec<Document>> {
    unparsed.parse_items()?.into_iter().map(|it| checked(it, "", catalog)).collect()
}

fn checked(mut resource: Document, namespace: &str, catalog: &Catalog) -> Result<Document> {
    check_type(&resource.value).map_err(|error| {
        Diagnostic::field(&resource, &error)
            .help("for JSON or YAML that is not a Kubernetes resource, use --json")
    })?;
    check_kind(&resource.value, catalog)
        .and_then(|()| check_metadata(&resource.value))
        .map_err(|error| Diagnostic::field(&resource, &error))?;
    send_to(namespace, &mut resource.value, catalog);
    Ok(resource)
}

/// Makes of a manifest what `kubectl --namespace` does. An empty `namespace` is `default`.
pub fn send_to(namespace: &str, manifest: &mut Value, catalog: &Catalog) {
    let own = manifest.at(&["metadata", "namespace"]);
    let is_map = |it: &Value| it.is_null() || it.as_map().is_some();
    if (own.is_null() || own.as_str() == Some(""))
        && is_map(manifest.at(&["metadata"]))
        && catalog.is_namespaced(&GroupVersionKind::of(manifest))
    {
        manifest.set_at(
            &["metadata", "namespace"],
            if namespace.is_empty() { "default" } else { namespace },
        );
    }
    as_received(manifest, catalog);
}

/// The resources in some files, and those that some folders deploy. What is wrong in a folder is
/// printed, and hides nothing else. Tells `world` of the CRDs and Namespaces.
pub fn find(
    paths: &[PathBuf],
    folders: &FolderOptions,
    world: &mut World,
) -> Result<Vec<Document>> {
    // Each with its namespace, if it is from a folder.
    let read = |path: &PathBuf| -> Result<Vec<(Document, Option<Str>)>> {
        let place = Place::new(path);
        let documents: Vec<_> = if place.is_folder() {
            let mut found = folders.open(&place, Reading::Deployed, false)?;
            Failure::check(found.problems.drain(..).map(|it| it.error))
                .unwrap_or_else(|it| it.defer());
            found.into_documents().map(|(it, namespace)| (it, Some(namespace))).collect()
        } else {
            place.items()?.into_iter().map(|it| (it, None)).collect()
        };
        if documents.is_empty() {
            Diagnostic::warning(format!("found no resource in {place}")).print();
        }
        Ok(documents)
    };
    let documents = Failure::gather(paths.iter().map(read))?.concat();
    learn(documents.iter().map(|it| &it.0.value), world);
    let checked = parallel::map(&documents, |(document, namespace)| {
        checked(document.clone(), namespace.as_deref().unwrap_or_default(), &world.catalog)
    });
    let kept =
        checked.into_iter().zip(&documents).filter_map(|(checked, (_, namespace))| match checked {
            Err(failure) if namespace.is_some() => {
                failure.defer();
                None
            }
            checked => Some(checked),
        });
    Failure::gather(kept)
}

/// Tells `world` of the CRDs and Namespaces among `manifests`, on which the others' verdicts depend.
pub fn learn<'a>(manifests: impl Iterator<Item = &'a Value> + Clone, world: &mut World) {
    let of_kind = |kind: &'static str, catalog: &Catalog| {
        let mut found =
            Vec::from_iter(manifests.clone().filter(|it| it.str_at(&["kind"]) == kind).cloned());
        found.iter_mut().for_each(|it| as_received(it, catalog));
        found
    };
    world.add_crds(of_kind(CRD, &world.catalog));
    world.namespaces.extend(of_kind("Namespace", &world.catalog));
}

/// As [`learn`]. A document that cannot be read is reported when its turn comes.
pub fn learn_from(documents: &[Unparsed], world: &mut World) {
    let likely =
        documents.iter().filter(|it| it.text().contains(CRD) || it.text().contains("Namespace"));
    let parsed = Vec::from_iter(likely.flat_map(|it| parse(it, &world.catalog)).flatten());
    learn(parsed.iter().map(|it| &it.value), world);
}

/// Every resource in a file or in a folder's own files.
pub fn load(place: &Place, catalog: &Catalog) -> Result<Vec<Document>> {
    let parsed = Failure::gather(
        unparsed(place, Depth::Flat)?.iter().map(|document| parse(document, catalog)),
    )?;
    Ok(parsed.into_iter().flatten().collect())
}

/// The CustomResourceDefinitions in a file or folder.
pub fn crds(place: &Place) -> Result<Vec<Value>> {
    let documents =
        Failure::gather(unparsed(place, Depth::Recursive)?.iter().map(Unparsed::parse_items))?;
    let values = documents.into_iter().flatten().map(|document| document.value);
    let crds: Vec<Value> = values.filter(|value| value.str_at(&["kind"]) == CRD).collect();
    if crds.is_empty() {
        Err(Failure::new(format!("{place} holds no CustomResourceDefinition")))
    } else {
        Ok(crds)
    }
}

/// A JSON or YAML object of any shape.
pub fn payload(place: &Place) -> Result<Document> {
    let document = place.document()?.ok_or_else(|| Failure::new(format!("{place} is empty")))?;
    if document.value.as_map().is_none() {
        let cause = format!("a payload must be an object, found {}", document.value.type_name());
        return Err(
            Diagnostic::field(&document, &FieldError::new(&FieldPath::root(), cause)).into()
        );
    }
    Ok(document)
}

pub(super) fn check_type(value: &Value) -> Result<(), FieldError> {
    let cause =
        match ["apiVersion", "kind"].into_iter().find(|field| value.str_at(&[field]).is_empty()) {
            None => return Ok(()),
            Some(field) if value.as_map().is_some() => format!("this resource has no {field}"),
            Some(_) => format!("expected a Kubernetes resource, found {}", value.type_name()),
        };
    Err(FieldError::new(&FieldPath::root(), cause))
}

/// A kind such as `pod` would match no policy, and so seem to violate none.
fn check_kind(resource: &Value, catalog: &Catalog) -> Result<(), FieldError> {
    let kind = GroupVersionKind::of(resource);
    if catalog.find(&kind).is_some() {
        return Ok(());
    }
    let mut known = builtin::resources().iter().filter(|known| kind.group == known.group);
    let cause = match known.find(|known| kind.kind.eq_ignore_ascii_case(known.kind)) {
        Some(known) => format!("unknown kind {:?}; did you mean {:?}?", kind.kind, known.kind),
        None if kind.kind.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') => {
            return Ok(());
        }
        None => format!("{:?} is not a valid kind", kind.kind),
    };
    Err(FieldError::new(&FieldPath::of(&["kind"]), cause))
}

/// A name of the wrong type would read as no name, and so escape the policies that select by it.
fn check_metadata(resource: &Value) -> Result<(), FieldError> {
    let fields: [(&[&str], &str); 5] = [
        (&["metadata"], "object"),
        (&["metadata", "name"], "string"),
        (&["metadata", "namespace"], "string"),
        (&["metadata", "labels"], "object"),
        (&["metadata", "annotations"], "object"),
    ];
    for (keys, wanted) in fields {
        let found = resource.at(keys).type_name();
        if found != "null" && found != wanted {
            return Err(FieldError::new(
                &FieldPath::of(keys),
                format!("expected {wanted}, found {found}"),
            ));
        }
    }
    Ok(())
}
