//! An image's manifest and configuration, in the shapes that policies read.

use kanon_api::classic::ImageRegistryCredentials;
use kanon_api::trust::{Failure, Image, ImageData};
use kanon_value::{ImageReference, Map, Value};

use super::lookup;
use crate::LookupError;
use crate::evaluation::Run;

fn fetch(
    run: &Run<'_>,
    reference: &str,
    credentials: Option<&ImageRegistryCredentials>,
) -> Result<(ImageReference, ImageData), LookupError> {
    let service = run.environment.images()?;
    if !service.is_online() {
        return Err(LookupError::Offline("the image registry"));
    }
    let fetch = || {
        let parsed = ImageReference::parse(reference, "docker.io").map_err(Failure::refused)?;
        let image = Image {
            reference: parsed.to_string().into(),
            credentials: lookup::credentials(run, credentials)?,
        };
        let digest = lookup::digests(run, std::slice::from_ref(&image))
            .pop()
            .ok_or_else(lookup::no_answer)??;
        let data = service.describe(&Image {
            reference: format!("{}@{digest}", parsed.repository()).into(),
            ..image
        })?;
        Ok((parsed, data))
    };
    fetch().map_err(|failure| match failure {
        Failure::Refused(cause) => LookupError::NotFound(cause),
        Failure::Unavailable(cause) => LookupError::Failed(cause),
    })
}

/// The value of an `imageRegistry` context entry.
pub fn image_data(
    run: Run<'_>,
    reference: &str,
    credentials: Option<&ImageRegistryCredentials>,
) -> Result<Value, LookupError> {
    let (ImageReference { tag, digest, .. }, data) = fetch(&run, reference, credentials)?;
    let separator = if tag.is_empty() || digest.is_empty() { "" } else { "@" };
    let fields: [(&str, Value); 8] = [
        ("configData", data.config),
        ("identifier", format!("{tag}{separator}{digest}").into()),
        ("image", reference.into()),
        ("manifest", data.manifest),
        ("manifestList", data.index),
        ("resolvedImage", format!("{}/{}@{}", data.registry, data.repository, data.digest).into()),
        ("registry", data.registry.into()),
        ("repository", data.repository.into()),
    ];
    Ok(Map::from_iter(fields).into())
}

/// The value of CEL's `image.GetMetadata`.
pub fn image_metadata(run: Run<'_>, reference: &str) -> Result<Value, LookupError> {
    image_metadata_with(&run, reference, None)
}

pub fn image_metadata_with(
    run: &Run<'_>,
    reference: &str,
    credentials: Option<&ImageRegistryCredentials>,
) -> Result<Value, LookupError> {
    if let Some(known) = run.environment.images()?.known_image(reference) {
        return Ok(known);
    }
    let (parsed, data) = fetch(run, reference, credentials)?;
    let tag = parsed.digest.is_empty().then_some(parsed.tag);
    let tagged = tag.as_ref().map(|tag| format!(":{tag}")).unwrap_or_default();
    let fields: [(&str, Value); 10] = [
        ("config", data.config),
        ("identifier", tag.clone().unwrap_or(parsed.digest).into()),
        ("image", reference.into()),
        ("imageIndex", data.index),
        ("manifest", data.manifest),
        (
            "resolvedImage",
            format!("{}/{}{tagged}@{}", data.registry, data.repository, data.digest).into(),
        ),
        ("digest", data.digest.into()),
        ("registry", data.registry.into()),
        ("repository", data.repository.into()),
        ("tag", tag.into()),
    ];
    Ok(fields.into_iter().filter(|(_, value)| !value.is_null()).collect::<Map>().into())
}
