//! Signed certificate timestamps (RFC 6962): a log's promise that a certificate was published.

use jiff::Timestamp;
use kanon_api::trust::HashAlgorithm;
use x509_cert::der::Encode;
use x509_cert::der::oid::AssociatedOid;
use x509_cert::ext::pkix::SignedCertificateTimestampList;

use super::{Certificate, PublicKey, hash};
use crate::{OrRefuse, Result, refuse};

/// Succeeds if one of the embedded timestamps is signed by the key that `log_key` gives for its log and time.
pub fn verify(
    certificate: &Certificate,
    issuer_key: &[u8],
    log_key: &dyn Fn(&[u8], Timestamp) -> Option<PublicKey>,
) -> Result<()> {
    let Some(Ok(list)) = certificate
        .extension::<SignedCertificateTimestampList>()
        .map(|list| list.parse_timestamps())
    else {
        refuse!("certificate does not include required embedded SCT");
    };
    let mut logged = certificate.fields().clone();
    logged
        .extensions
        .iter_mut()
        .for_each(|all| all.retain(|one| one.extn_id != SignedCertificateTimestampList::OID));
    let logged = logged.to_der().or_refuse("invalid certificate")?;
    let issuer_hash = hash(HashAlgorithm::Sha256, issuer_key);
    for sct in list.iter().filter_map(|serialized| serialized.parse_timestamp().ok()) {
        let time = i64::try_from(sct.timestamp)
            .ok()
            .and_then(|time| Timestamp::from_millisecond(time).ok());
        let Some(key) = time.and_then(|time| log_key(&sct.log_id.key_id, time)) else { continue };
        const VERSION_AND_PURPOSE: [u8; 2] = [0, 0];
        const PRECERTIFICATE: [u8; 2] = [0, 1];
        let message = [
            &VERSION_AND_PURPOSE[..],
            &sct.timestamp.to_be_bytes(),
            &PRECERTIFICATE,
            issuer_hash.as_ref(),
            &with_length(3, &logged),
            &with_length(2, sct.extensions.as_slice()),
        ];
        if key.verifies(key.usual_hash(), &message.concat(), sct.signature.signature.as_slice()) {
            return Ok(());
        }
    }
    refuse!("no SCT in the certificate is signed by a trusted log")
}

fn with_length(width: usize, bytes: &[u8]) -> Vec<u8> {
    bytes
        .len()
        .to_be_bytes()
        .iter()
        .skip(size_of::<usize>() - width)
        .chain(bytes)
        .copied()
        .collect()
}
