//! The images in an object, and the rules that verify them and signed manifests. Registries and
//! cryptography are behind [`ImageService`].

mod attestors;
mod cause;
mod data;
mod extract;
mod lookup;
mod manifests;
mod outcomes;
mod rule;
mod service;

pub use cause::Cause;
pub(crate) use data::{image_data, image_metadata};
pub(crate) use extract::Extractors;
pub(crate) use manifests::ManifestVerification;
pub(crate) use outcomes::Verified;
pub(crate) use rule::RuleVerification;
pub use service::ImageService;
