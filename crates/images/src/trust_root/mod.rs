//! Sigstore's trust root: its certificate authorities, log keys and timestamp authorities.

mod source;
mod tuf;

use jiff::Timestamp;
use kanon_api::trust::HashAlgorithm;
use serde_json::json;
use sigstore_trust_root::trusted_root::TimestampAuthority;
use sigstore_trust_root::{SigstoreInstance, TimeRange, TrustedRoot};

pub use self::source::Sources;
use crate::pki::{Certificate, PublicKey, hash, pem_blocks};
use crate::{OrRefuse, Result, encode_base64, refuse};

const INVALID: &str = "invalid trusted root";
const PUBLIC: SigstoreInstance = SigstoreInstance::PublicGood;

/// Certificates that are trusted during a period.
pub struct Authority {
    pub certificates: Vec<Certificate>,
    period: Option<TimeRange>,
}

impl Authority {
    pub fn from_pem(pem: &str) -> Result<Self> {
        Ok(Self { certificates: Certificate::all_in(pem)?, period: None })
    }

    /// As the library takes it.
    pub fn as_timestamp_authority(&self) -> Result<TimestampAuthority> {
        let certificates =
            self.certificates.iter().map(|it| json!({"rawBytes": encode_base64(it.der())}));
        let chain = json!({"certChain": {"certificates": Vec::from_iter(certificates)}});
        serde_json::from_value(chain).or_refuse("invalid TSA certificate chain")
    }

    pub fn is_trusted_at(&self, time: Timestamp) -> bool {
        self.period.is_none_or(|period| period.contains(time))
    }
}

pub struct Root {
    document: TrustedRoot,
    pub authorities: Vec<Authority>,
    pub timestamp_authorities: Vec<Authority>,
}

impl Root {
    fn parse(json: &[u8]) -> Result<Self> {
        Self::of_json(serde_json::from_slice(json).or_refuse(INVALID)?)
    }

    fn of_json(mut json: serde_json::Value) -> Result<Self> {
        // Protobuf's JSON leaves out an empty string, which the library's types require.
        for (list, key) in
            [("tlogs", "baseUrl"), ("ctlogs", "baseUrl"), ("certificateAuthorities", "uri")]
        {
            let entries = json.get_mut(list).and_then(|it| it.as_array_mut()).into_iter().flatten();
            for entry in entries.filter_map(|entry| entry.as_object_mut()) {
                entry.entry(key).or_insert_with(|| "".into());
            }
        }
        let document: TrustedRoot = serde_json::from_value(json).or_refuse(INVALID)?;
        let read = |chain: &sigstore_trust_root::trusted_root::CertChain, period| {
            let certificates = chain.certificates.iter().map(|entry| entry.raw_bytes.as_bytes());
            Ok(Authority {
                certificates: certificates.map(Certificate::from_der).collect::<Result<_>>()?,
                period,
            })
        };
        let (signing, stamping) =
            (document.certificate_authorities.iter(), document.timestamp_authorities.iter());
        Ok(Self {
            authorities: signing
                .map(|one| read(&one.cert_chain, one.valid_for))
                .collect::<Result<_>>()?,
            timestamp_authorities: stamping
                .map(|one| read(&one.cert_chain, one.valid_for))
                .collect::<Result<_>>()?,
            document,
        })
    }

    /// A root with nothing but the keys in `pem`, as both kinds of log. `origins` are the names that a
    /// Rekor 2 log with such a key may have.
    pub fn of_log(pem: &str, origins: &[&str]) -> Result<Self> {
        let logs = log_entries(pem, origins)?;
        if logs.is_empty() {
            refuse!("failed to load the log's public key: PEM decoding failed");
        }
        Self::of_json(json!({"mediaType": "", "tlogs": logs, "ctlogs": logs}))
    }

    pub fn has_rekor(&self, id: &[u8]) -> bool {
        self.document.tlogs.iter().any(|log| log.log_id.key_id.as_bytes() == id)
    }

    pub fn document(&self) -> &TrustedRoot {
        &self.document
    }

    pub fn rekor_key(&self, id: &[u8], time: Timestamp) -> Option<PublicKey> {
        let log = self.document.tlogs.iter().find(|log| log.log_id.key_id.as_bytes() == id)?;
        key_at(&log.public_key, time)
    }

    pub fn certificate_log_key(&self, id: &[u8], time: Timestamp) -> Option<PublicKey> {
        let log = self.document.ctlogs.iter().find(|log| log.log_id.key_id.as_bytes() == id)?;
        key_at(&log.public_key, time)
    }
}

fn key_at(
    key: &sigstore_trust_root::trusted_root::PublicKey,
    time: Timestamp,
) -> Option<PublicKey> {
    PublicKey::from_der(key.raw_bytes.as_bytes())
        .ok()
        .filter(|_| key.valid_for.is_none_or(|period| period.contains(time)))
}

fn log_entries(pem: &str, origins: &[&str]) -> Result<Vec<serde_json::Value>> {
    let mut entries = Vec::new();
    for der in pem_blocks(pem, "PUBLIC KEY")? {
        let entry = |origin: &str, named: &[u8]| {
            json!({
                "baseUrl": format!("https://{origin}"),
                "hashAlgorithm": "SHA2_256",
                "publicKey": {"rawBytes": encode_base64(&der), "keyDetails": "PUBLIC_KEY_DETAILS_UNSPECIFIED"},
                "logId": {"keyId": encode_base64(hash(HashAlgorithm::Sha256, named))},
            })
        };
        entries.push(entry(origins.first().unwrap_or(&""), &der));
        // Such a log's ID is that of a signed note's key, which depends on the log's name.
        if let Some(bits) = PublicKey::from_der(&der)?.ed25519_bits() {
            let named = |origin: &str| [origin.as_bytes(), b"\n\x01", bits].concat();
            entries.extend(origins.iter().map(|origin| entry(origin, &named(origin))));
        }
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_alone_names_each_of_public_sigstores_logs() {
        let public = Root::parse(PUBLIC.embedded_trusted_root_json().as_bytes()).unwrap();
        assert!(public.document.tlogs.len() > 1);
        for log in &public.document.tlogs {
            let pem = crate::pki::pem("PUBLIC KEY", log.public_key.raw_bytes.as_bytes());
            let root = Root::of_log(&pem, &[log.base_url.trim_start_matches("https://")]).unwrap();
            assert!(root.has_rekor(log.log_id.key_id.as_bytes()), "{}", log.base_url);
        }
    }
}
