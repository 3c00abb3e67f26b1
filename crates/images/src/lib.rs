//! Registries and image signatures: cosign, Sigstore bundles and Notary.
//!
//! A [`Client`] answers the questions in [`kanon_api::trust`]. It sets no deadline of its own: drop
//! a future to give up on it.

mod cache;
mod client;
mod cloud;
mod cosign;
mod credentials;
mod http;
mod kms;
mod manifests;
mod notary;
mod pki;
mod registry;
mod trust_root;

pub use client::{Client, Options};
pub use credentials::{SecretData, Secrets};
pub use http::{Network, Request, Response, Transport};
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

fn decode_base64(text: &str, what: &str) -> Result<Vec<u8>> {
    use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new()
            .with_decode_padding_mode(DecodePaddingMode::Indifferent)
            .with_decode_allow_trailing_bits(true),
    );
    // DSSE allows either alphabet, and PEM breaks its lines.
    let standard = |byte| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => other,
    };
    let compact: Vec<u8> =
        text.bytes().filter(|byte| !byte.is_ascii_whitespace()).map(standard).collect();
    base64::Engine::decode(&LENIENT, compact)
        .map_err(|_| kanon_api::trust::Failure::Refused(format!("{what} is not base64")))
}

fn encode_base64(bytes: impl AsRef<[u8]>) -> String {
    base64::Engine::encode(&base64::engine::general_purpose::STANDARD, bytes)
}

fn parse_json(bytes: &[u8], what: &str) -> Result<kanon_value::Value> {
    serde_json::from_slice(bytes).or_refuse(&format!("{what} is not JSON"))
}
