use kanon_api::trust::{
    Answer, Attestor, Check, Failure, Image, ImageData, ManifestSource, Reuse, SignedManifests,
};
use kanon_value::{Str, Value};

/// Registries and signatures. Calls block until the request's deadline at the latest, and work on
/// the items of a batch at the same time.
pub trait ImageService {
    /// Whether registries may be asked. Signatures in annotations are verified either way.
    fn is_online(&self) -> bool;

    /// The digest that each image's tag points at now.
    fn resolve(&self, images: &[Image]) -> Vec<Result<Str, Failure>>;

    /// One answer for each check, in order.
    fn verify(&self, checks: &[Check], reuse: Reuse) -> Vec<Answer>;

    fn describe(&self, image: &Image) -> Result<ImageData, Failure>;

    /// The manifests in `source`, if `attestor` signed them.
    fn open_manifests(
        &self,
        source: &ManifestSource,
        attestor: &Attestor,
    ) -> Result<SignedManifests, Failure>;

    /// What CEL's `image.GetMetadata` gives for `reference` without asking a registry.
    fn known_image(&self, _reference: &str) -> Option<Value> {
        None
    }
}
