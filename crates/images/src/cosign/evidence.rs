//! A cosign signature of any layout, read into one form. Nothing here is verified yet.

use bytes::Bytes;
use kanon_value::Value;
use sigstore_verify::types::{Bundle, SignatureContent};

use super::envelope_entry::EnvelopeEntry;
use super::rekor::LogEntry;
use crate::pki::{Certificate, pem_blocks};
use crate::registry::Descriptor;
use crate::{OrRefuse, Result, decode_base64, parse_json, refuse};

pub const ENVELOPE_TYPE: &str = "application/vnd.dsse.envelope.v1+json";

pub enum Content {
    /// The signature is of these bytes.
    Message(Bytes),
    /// The signature is of the image's manifest.
    Manifest,
    /// DSSE. `encoded` is the whole envelope, if it was stored by itself.
    Envelope { payload_type: String, payload: Vec<u8>, encoded: Bytes },
}

pub enum LogProof {
    Absent,
    Entry(LogEntry),
    Bundle(Box<Bundle>, Vec<EnvelopeEntry>),
}

pub struct Evidence {
    pub content: Content,
    /// An envelope may have several.
    pub signatures: Vec<Vec<u8>>,
    /// The leaf first.
    pub certificates: Vec<Certificate>,
    pub timestamps: Vec<Vec<u8>>,
    pub log: LogProof,
    /// What its manifest says, which is not signed.
    pub created: Option<jiff::Timestamp>,
}

impl Evidence {
    /// A layer of a `.sig` or `.att` image.
    pub fn of_layer(layer: &Descriptor, bytes: Bytes) -> Result<Self> {
        let annotation =
            |name: &str| layer.annotation(&format!("dev.sigstore.cosign/{name}")).to_owned();
        let signature =
            decode_base64(layer.annotation("dev.cosignproject.cosign/signature"), "the signature")?;
        let chain = match annotation("certificate") {
            leaf if leaf.is_empty() => leaf,
            leaf => leaf + &annotation("chain"),
        };
        let mut evidence =
            Self::of_message(bytes.clone(), signature, &chain, annotation("bundle").as_bytes())?;
        if let Ok(timestamp) = serde_json::from_str::<Value>(&annotation("rfc3161timestamp")) {
            evidence.timestamps.push(decode_base64(
                timestamp.str_at(&["SignedRFC3161Timestamp"]),
                "the timestamp",
            )?);
        }
        if layer.media_type == ENVELOPE_TYPE {
            let envelope = parse_json(&bytes, "the attestation")?;
            let signatures = envelope.list_at(&["signatures"]).iter().take(16);
            evidence.signatures = signatures
                .map(|one| decode_base64(one.str_at(&["sig"]), "the signature"))
                .collect::<Result<_>>()?;
            evidence.content = Content::Envelope {
                payload_type: envelope.str_at(&["payloadType"]).into(),
                payload: decode_base64(envelope.str_at(&["payload"]), "the payload")?,
                encoded: bytes,
            };
        }
        Ok(evidence)
    }

    /// `chain` is PEM and `log_entry` is cosign's JSON; either may be empty.
    pub fn of_message(
        message: Bytes,
        signature: Vec<u8>,
        chain: &str,
        log_entry: &[u8],
    ) -> Result<Self> {
        Ok(Self {
            content: Content::Message(message),
            signatures: vec![signature],
            certificates: Certificate::chain(
                pem_blocks(chain, "CERTIFICATE")?.iter().map(Vec::as_slice),
            )?,
            timestamps: Vec::new(),
            created: None,
            log: if log_entry.is_empty() {
                LogProof::Absent
            } else {
                LogProof::Entry(LogEntry::of_annotation(log_entry)?)
            },
        })
    }

    pub fn of_bundle(bytes: &[u8]) -> Result<Self> {
        const INVALID: &str = "invalid bundle";
        let mut json = unfolded(serde_json::from_slice(bytes).or_refuse(INVALID)?);
        let envelope_entries = EnvelopeEntry::take_from(&mut json).or_refuse(INVALID)?;
        let bundle: Bundle = serde_json::from_value(json).or_refuse(INVALID)?;
        let (content, signature) = match &bundle.content {
            SignatureContent::MessageSignature(signed) => (Content::Manifest, &signed.signature),
            SignatureContent::DsseEnvelope(envelope) => {
                let (payload_type, payload) =
                    (envelope.payload_type.clone(), envelope.payload.as_bytes().to_vec());
                (
                    Content::Envelope { payload_type, payload, encoded: Bytes::new() },
                    &envelope.signature.sig,
                )
            }
            _ => refuse!("invalid bundle: unsupported content"),
        };
        let material = &bundle.verification_material;
        // As in cosign, the rest of the chain must come from the trust root.
        let certificates =
            Certificate::chain(bundle.signing_certificate().map(|it| it.as_bytes()))?;
        let timestamps = material.timestamp_verification_data.rfc3161_timestamps.iter().take(16);
        Ok(Self {
            content,
            signatures: vec![signature.as_bytes().to_vec()],
            certificates,
            timestamps: timestamps
                .map(|timestamp| timestamp.signed_timestamp.as_bytes().to_vec())
                .collect(),
            created: None,
            log: LogProof::Bundle(Box::new(bundle), envelope_entries),
        })
    }

    pub fn is_bundle(&self) -> bool {
        matches!(self.log, LogProof::Bundle(..))
    }
}

/// Removes the line breaks that Go allows in base64 and Sigstore's types do not. The checkpoint is
/// the only text in a bundle that has lines.
fn unfolded(value: serde_json::Value) -> serde_json::Value {
    use serde_json::Value::{Array, Object, String};
    match value {
        String(text) => String(text.replace(['\r', '\n'], "")),
        Array(items) => items.into_iter().map(unfolded).collect(),
        Object(fields) => (fields.into_iter())
            .map(
                |(key, field)| {
                    if key == "checkpoint" { (key, field) } else { (key, unfolded(field)) }
                },
            )
            .collect(),
        other => other,
    }
}
