//! Registries and image signatures: cosign, Sigstore bundles and Notary.
//!
//! A [`Client`] answers the questions in [`kanon_api::trust`]. It sets no deadline of its own: call
//! it [`within`] one.

mod cache;
mod client;
mod cloud;
mod cosign;
mod credentials;
mod deadline;
mod gzip;
mod http;
mod keys;
mod manifests;
mod network;
mod notary;
mod pki;
mod registry;
mod trust_root;
#[cfg(test)]
mod vectors;

pub use client::{Client, Options};
pub use credentials::{SecretData, Secrets};
pub use deadline::within;
pub use http::{Request, Response, Route, SendError, Transport};
pub use network::{Network, client_builder};
pub use registry::{Artifact, Layer};

type Result<T> = std::result::Result<T, kanon_api::trust::Failure>;

/// Returns a refusal with this message.
macro_rules! refuse {
    ($($message:tt)+) => { return Err(kanon_api::trust::Failure::Refused(format!($($message)+))) };
}
use refuse;

/// Turns another crate's error into a refusal.
trait OrRefuse<T> {
    fn or_refuse(self, context: &str) -> Result<T>;
}

impl<T, E: std::fmt::Display> OrRefuse<T> for std::result::Result<T, E> {
    fn or_refuse(self, context: &str) -> Result<T> {
        self.map_err(|error| kanon_api::trust::Failure::Refused(format!("{context}: {error}")))
    }
}

/// As Go decodes it, which skips line breaks.
fn decode_base64(text: &str, what: &str) -> Result<Vec<u8>> {
    decode_in(&base64::alphabet::STANDARD, &text.split_ascii_whitespace().collect::<String>(), what)
}

/// The URL-safe form, which JSON Web Signatures and Keys use.
fn decode_base64_url(text: &str, what: &str) -> Result<Vec<u8>> {
    decode_in(&base64::alphabet::URL_SAFE, text, what)
}

fn decode_in(alphabet: &base64::alphabet::Alphabet, text: &str, what: &str) -> Result<Vec<u8>> {
    use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
    let config = GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true);
    base64::Engine::decode(&GeneralPurpose::new(alphabet, config), text)
        .map_err(|_| kanon_api::trust::Failure::Refused(format!("{what} is not base64")))
}

fn encode_base64(bytes: impl AsRef<[u8]>) -> String {
    base64::Engine::encode(&base64::engine::general_purpose::STANDARD, bytes)
}

fn parse_json(bytes: &[u8], what: &str) -> Result<kanon_value::Value> {
    serde_json::from_slice(bytes).or_refuse(&format!("{what} is not JSON"))
}
