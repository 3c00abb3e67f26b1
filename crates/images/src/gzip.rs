//! Content that may have been compressed.

use std::io::Read;

use flate2::read::GzDecoder;

use crate::{OrRefuse, Result, refuse};

/// The most that a message, an attestation or all of an archive may unpack to.
pub const MAX_UNPACKED: usize = 16 << 20;
const GZIP: [u8; 2] = [0x1f, 0x8b];

/// Bytes that are not gzip are returned as they are.
pub fn gunzip(bytes: &[u8]) -> Result<Vec<u8>> {
    if !bytes.starts_with(&GZIP) {
        return Ok(bytes.to_vec());
    }
    let mut unpacked = Vec::new();
    GzDecoder::new(bytes)
        .take(MAX_UNPACKED as u64 + 1)
        .read_to_end(&mut unpacked)
        .or_refuse("invalid gzip")?;
    if unpacked.len() > MAX_UNPACKED {
        refuse!("the content unpacks to more than {MAX_UNPACKED} bytes");
    }
    Ok(unpacked)
}
