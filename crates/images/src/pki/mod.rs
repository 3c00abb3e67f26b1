//! Keys, certificates and timestamps, as both cosign and Notary use them.

mod certificate;
mod key;
pub mod revocation;
pub mod sct;
pub mod timestamp;

use aws_lc_rs::digest;
use jiff::Timestamp;
use kanon_api::trust::HashAlgorithm;

pub use self::certificate::Certificate;
pub use self::key::PublicKey;
use crate::{Result, decode_base64};

pub fn hash(algorithm: HashAlgorithm, bytes: &[u8]) -> digest::Digest {
    let algorithm = match algorithm {
        HashAlgorithm::Sha224 => &digest::SHA224,
        HashAlgorithm::Sha256 => &digest::SHA256,
        HashAlgorithm::Sha384 => &digest::SHA384,
        HashAlgorithm::Sha512 => &digest::SHA512,
    };
    digest::digest(algorithm, bytes)
}

/// The contents of the blocks with `label`. Policies indent, fold and concatenate them freely.
pub fn pem_blocks(text: &str, label: &str) -> Result<Vec<Vec<u8>>> {
    let (begin, end) = (format!("-----BEGIN {label}-----"), format!("-----END {label}-----"));
    let bodies =
        text.split(&begin).skip(1).map(|rest| rest.split_once(&end).map_or("?", |(body, _)| body));
    bodies.map(|body| decode_base64(body, "the PEM block")).collect()
}

pub fn pem(label: &str, der: &[u8]) -> String {
    let lines: Vec<String> = der.chunks(48).map(crate::encode_base64).collect();
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"))
}

/// X.509 writes "never" as the last second of 9999, which is past the range of a `Timestamp`.
fn instant(since_epoch: std::time::Duration) -> Timestamp {
    i64::try_from(since_epoch.as_secs())
        .ok()
        .and_then(|second| Timestamp::from_second(second).ok())
        .unwrap_or(Timestamp::MAX)
}
