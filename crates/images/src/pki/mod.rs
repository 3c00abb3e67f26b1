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
use crate::{OrRefuse, Result};

pub fn hash(algorithm: HashAlgorithm, bytes: &[u8]) -> digest::Digest {
    let algorithm = match algorithm {
        HashAlgorithm::Sha224 => &digest::SHA224,
        HashAlgorithm::Sha256 => &digest::SHA256,
        HashAlgorithm::Sha384 => &digest::SHA384,
        HashAlgorithm::Sha512 => &digest::SHA512,
    };
    digest::digest(algorithm, bytes)
}

/// The contents of the blocks with `label`.
pub fn pem_blocks(text: &str, label: &str) -> Result<Vec<Vec<u8>>> {
    // YAML may leave blank lines in a block, which the parser would take for the end of headers.
    let blocks = pem::parse_many(text.replace('\n', " ")).or_refuse("invalid PEM")?;
    Ok(blocks.into_iter().filter(|it| it.tag() == label).map(pem::Pem::into_contents).collect())
}

pub fn pem(label: &str, der: &[u8]) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(label, der), config)
}

/// X.509 writes "never" as the last second of 9999, which is past the range of a `Timestamp`.
fn instant(since_epoch: std::time::Duration) -> Timestamp {
    i64::try_from(since_epoch.as_secs())
        .ok()
        .and_then(|second| Timestamp::from_second(second).ok())
        .unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pem_may_be_indented_folded_and_concatenated() {
        let block = pem("KEY", &[7; 60]);
        for separator in ["\n", "\r\n", "\n    ", " ", "\n\n"] {
            let text = (block.repeat(2) + &pem("OTHER", &[1])).replace('\n', separator);
            assert_eq!(pem_blocks(&text, "KEY").unwrap(), [[7; 60]; 2], "{separator:?}");
        }
        assert!(pem_blocks(&block.replace("BwcH", "B?cH"), "KEY").is_err());
    }
}
