//! The images in an object, and the rules that verify them and signed manifests. Registries and
//! cryptography are behind [`ImageService`].

pub(crate) mod attestor_spec;
mod attestors;
mod cause;
mod data;
mod extract;
pub(crate) mod lookup;
mod manifests;
mod outcomes;
mod rule;
mod service;
#[cfg(test)]
mod tests;

pub use self::attestors::keys_of;
pub use self::rule::without_deprecated;
pub use cause::Cause;
pub(crate) use data::{image_data, image_metadata, image_metadata_with};
pub(crate) use extract::Extractors;
pub(crate) use manifests::ManifestVerification;
pub(crate) use outcomes::Verified;
pub(crate) use rule::RuleVerification;
pub use service::ImageService;
