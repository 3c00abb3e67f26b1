use std::net::{IpAddr, Ipv4Addr};

use kanon_value::ImageReference;
use url::Url;

use super::{Arguments, Effect, Function, Outcome, STRING, Type};
use crate::Error;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "image_normalize",
        &[STRING],
        Type::String,
        "the image with its registry, and its digest or else its tag",
        image_normalize,
    ),
    Function::new(
        "is_external_url",
        &[STRING],
        Type::Bool,
        "whether the URL's host is neither a loopback nor a private address",
        is_external_url,
    )
    .with_effect(Effect::NameResolution),
];

fn image_normalize(arguments: &Arguments<'_>) -> Outcome {
    let host = arguments.evaluator.host;
    let (registry, adds) = (host.default_registry(), host.adds_default_registry());
    let mut image = ImageReference::parse(arguments.text(0), registry).map_err(|error| {
        arguments.error(format!(
            "bad image: {}, defaultRegistry: {registry}, enableDefaultRegistryMutation: {adds}: {error}",
            error.image
        ))
    })?;
    if image.uses_default_registry && !adds {
        image.registry = "".into();
    }
    Ok(image.to_string().into())
}

fn is_external_url(arguments: &Arguments<'_>) -> Outcome {
    let text = arguments.text(0);
    let url = Url::parse(text).map_err(|error| arguments.error(format!("{text}: {error}")))?;
    let name = url.host_str().ok_or_else(|| arguments.error(format!("{text}: no host")))?;
    let addresses = match name.trim_matches(['[', ']']).parse() {
        Ok(address) => vec![address],
        Err(_) if name == "localhost" => vec![Ipv4Addr::LOCALHOST.into()],
        Err(_) => arguments.evaluator.host.resolve(name).map_err(Error::External)?,
    };
    let is_internal = |address: &IpAddr| match address.to_canonical() {
        IpAddr::V4(address) => address.is_loopback() || address.is_private(),
        IpAddr::V6(address) => address.is_loopback() || address.is_unique_local(),
    };
    Ok((!addresses.iter().any(is_internal)).into())
}
