//! Kubernetes resources and other payloads to evaluate.

use kanon_api::{FieldError, builtin};
use kanon_engine::Catalog;
use kanon_engine::GroupVersionKind;
use kanon_offline::world::{World, as_received};
use kanon_value::{Document, FieldPath, Value};

use super::{Depth, Place, Unparsed};
use crate::diagnostic::{Diagnostic, Failure, Result};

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
    let mut resources = unparsed.parse_items()?;
    for resource in &mut resources {
        check_type(&resource.value).map_err(|error| {
            Diagnostic::field(resource, &error)
                .help("for JSON or YAML that is not a Kubernetes resource, use --json")
        })?;
        check_kind(&resource.value, catalog)
            .and_then(|()| check_metadata(&resource.value))
            .map_err(|error| Diagnostic::field(resource, &error))?;
        let value = &mut resource.value;
        if value.str_at(&["metadata", "namespace"]).is_empty()
            && catalog.is_namespaced(&GroupVersionKind::of(value))
        {
            value.set_at(&["metadata", "namespace"], "default");
        }
        as_received(value, catalog);
    }
    Ok(resources)
}

/// Tells `world` of the CRDs and Namespaces among `documents`, on which the others' verdicts depend.
/// A document that cannot be read is reported when its turn comes.
pub fn learn_from(documents: &[Unparsed], world: &mut World) {
    let of_kind = |kind: &'static str, catalog: &Catalog| {
        let likely = documents.iter().filter(|it| it.text().contains(kind));
        let parsed = likely.flat_map(|it| parse(it, catalog)).flatten().map(|it| it.value);
        Vec::from_iter(parsed.filter(|it| it.str_at(&["kind"]) == kind))
    };
    world.add_crds(of_kind("CustomResourceDefinition", &world.catalog));
    world.namespaces.extend(of_kind("Namespace", &world.catalog));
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
    let crds: Vec<Value> =
        values.filter(|value| value.str_at(&["kind"]) == "CustomResourceDefinition").collect();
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
