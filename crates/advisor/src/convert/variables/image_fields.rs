//! The variable `images`, and the value of an `imageRegistry` entry, as CEL.

use kanon_api::schema::Type;

use super::term::{Shape, Term};
use crate::convert::cel::{self, Cel, Relation, any, choice, quote, raw};

/// The start of an image that names its registry.
pub const REGISTRY: &str = "^([^/]*[.:][^/]*|localhost)/";
pub const DEFAULT_REGISTRY: &str = "docker.io";

/// What a term's value really is.
#[derive(Clone, Copy, Debug)]
pub enum ImagePart {
    /// `images`: a Pod's spec.
    Groups,
    /// `images.containers`: a list of containers.
    ByContainer,
    /// `images.containers.NAME`: a container.
    OfContainer,
    /// What `image.GetMetadata` gives.
    Metadata,
}

impl ImagePart {
    pub fn of_container(containers: &Term, name: &Cel) -> Term {
        let is_named = raw("named.name").compare(Relation::Equal, name.clone());
        let named = containers.list_or_empty().each("filter", "named", is_named);
        let found = Term::new(named, Shape::list_of(Shape::Image(Self::OfContainer))).index(0);
        // A name that is not there is an error, and not null.
        Term { not_null: cel::TRUE, ..found }
    }

    pub fn field(self, whole: &Term, key: &str) -> Term {
        let plain = Term { shape: Shape::ANY, ..whole.clone() };
        let text = |value| Term { present: whole.present.clone(), ..Term::new(value, Shape::TEXT) };
        let own = |key| plain.field(key).value;
        match (self, key) {
            (Self::Groups, _) => {
                let list = plain.field(key);
                let list = if key == "containers" { list.found() } else { list };
                Term { shape: Shape::Image(Self::ByContainer), ..list }
            }
            (Self::ByContainer, _) => Self::of_container(whole, &cel::string(key)),
            (Self::OfContainer, _) => {
                let part = reference_part(&own("image"), key);
                Term {
                    present: cel::all([whole.present.clone(), part.present]),
                    ..text(part.value)
                }
            }
            (Self::Metadata, "configData") => plain.field("config").found(),
            (Self::Metadata, "manifest") => plain.field(key).found(),
            (Self::Metadata, "manifestList") => plain.field("imageIndex").missing_as_null(),
            (Self::Metadata, "image" | "registry" | "repository" | "identifier") => text(own(key)),
            (Self::Metadata, "resolvedImage") => {
                let [slash, at] = ["/", "@"].map(cel::string);
                text(cel::sum([own("registry"), slash, own("repository"), at, own("digest")]))
            }
            (Self::Metadata, _) => Term::absent(),
        }
    }
}

/// One field of a classic rule's image, from the image as it is written.
fn reference_part(image: &Cel, key: &str) -> Term {
    let find = |regex: &str| cel::call_with("regex.extract", [image.clone(), cel::string(regex)]);
    let without = |regex: &str| {
        cel::call_with("regex.replace", [image.clone(), cel::string(regex), raw("''")])
    };
    let part = |key| reference_part(image, key).value;
    let is_pinned = image.method("contains", "'@'");
    let tag = find("^[^@]*:([^/@]+)(?:@|$)");
    let repository = || cel::sum([part("registry"), cel::string("/"), part("path")]);
    let (value, present) = match key {
        "registry" => (find(REGISTRY).method("orValue", quote(DEFAULT_REGISTRY)), cel::TRUE),
        "path" => (without(&format!("{REGISTRY}|[:@].*$")), cel::TRUE),
        "name" => (without("^.*/|[:@].*$"), cel::TRUE),
        "digest" => (find("@(.*)").method("value", ""), is_pinned),
        "tag" => {
            let value = choice(
                is_pinned.clone(),
                tag.method("value", ""),
                tag.method("orValue", "'latest'"),
            );
            (value, any([!is_pinned, tag.method("hasValue", "")]))
        }
        "referenceWithTag" => {
            let tag = reference_part(image, "tag").or_value(cel::string(""));
            (cel::sum([repository(), cel::string(":"), tag]), cel::TRUE)
        }
        "reference" => {
            let [digest, tag] =
                [("@", "digest"), (":", "tag")].map(|it| cel::sum([cel::string(it.0), part(it.1)]));
            (cel::sum([repository(), choice(is_pinned, digest, tag)]), cel::TRUE)
        }
        _ => return Term::absent(),
    };
    Term { present, ..Term::of(value, Type::String) }
}
