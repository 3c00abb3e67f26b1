//! Rekor 2's entries for DSSE envelopes, which cosign 3.0 writes and Sigstore's crates cannot read.

use jiff::Timestamp;
use kanon_api::trust::HashAlgorithm;
use kanon_value::Value;
use serde_json::json;
use sigstore_verify::types::TransparencyLogEntry;

use super::evidence::Content;
use super::rekor::VerifiedSignature;
use crate::pki::hash;
use crate::trust_root::Root;
use crate::{OrRefuse, Result, decode_base64, parse_json, refuse};

const FAILED: &str = "failed to verify log inclusion";

pub struct EnvelopeEntry(pub TransparencyLogEntry);

impl EnvelopeEntry {
    /// Takes these entries out of a bundle, so that the library can read the rest.
    pub fn take_from(bundle: &mut serde_json::Value) -> serde_json::Result<Vec<Self>> {
        let entries = bundle.pointer_mut("/verificationMaterial/tlogEntries");
        let Some(entries) = entries.and_then(|it| it.as_array_mut()) else { return Ok(Vec::new()) };
        let kind = json!({"kind": "dsse", "version": "0.0.2"});
        let read = |mut entry: serde_json::Value| {
            // All but the body has the same form in Rekor 2's other kind.
            if let Some(kind) = entry.pointer_mut("/kindVersion/kind") {
                *kind = "hashedrekord".into();
            }
            serde_json::from_value(entry).map(Self)
        };
        entries.extract_if(.., |entry| entry.get("kindVersion") == Some(&kind)).map(read).collect()
    }

    /// The log must have been trusted at `time`.
    pub fn verify(
        &self,
        logged: &VerifiedSignature<'_>,
        root: &Root,
        time: Timestamp,
    ) -> Result<()> {
        let Self(entry) = self;
        let proof = entry.inclusion_proof.as_ref();
        let Some((proof, checkpoint)) = proof.zip(proof.and_then(|it| it.checkpoint.checkpoint()))
        else {
            refuse!("{FAILED}: the entry has no inclusion proof")
        };
        let Some(key) = root.rekor_key(entry.log_id.key_id.as_bytes(), time) else {
            refuse!("{FAILED}: unknown transparency log")
        };
        let is_signed = checkpoint.signatures().iter().any(|it| {
            key.verifies(key.usual_hash(), checkpoint.signed_data(), it.signature.as_bytes())
        });
        if !is_signed {
            refuse!("{FAILED}: the checkpoint has no valid signature from the entry's log");
        }
        let body = entry.canonicalized_body.as_bytes();
        sigstore_merkle::verify_inclusion_proof(
            &sigstore_merkle::hash_leaf(body),
            entry.log_index.get(),
            checkpoint.tree_size(),
            &proof.hashes,
            checkpoint.root_hash(),
        )
        .or_refuse(FAILED)?;
        if !describes(parse_json(body, "the entry")?.at(&["spec", "dsseV002"]), logged) {
            refuse!("the log entry is of another signature");
        }
        Ok(())
    }
}

fn describes(
    spec: &Value,
    VerifiedSignature { evidence, signature, key }: &VerifiedSignature<'_>,
) -> bool {
    let Content::Envelope { payload, .. } = &evidence.content else { return false };
    let is = |encoded: &str, bytes: &[u8]| decode_base64(encoded, "").is_ok_and(|it| it == bytes);
    let (kind, signer) = match evidence.certificates.first() {
        Some(leaf) => ("x509Certificate", leaf.der()),
        None => ("publicKey", key.der()),
    };
    let is_ours = |one: &Value| {
        is(one.str_at(&["content"]), signature)
            && is(one.str_at(&["verifier", kind, "rawBytes"]), signer)
    };
    is(spec.str_at(&["payloadHash", "digest"]), hash(HashAlgorithm::Sha256, payload).as_ref())
        && spec.list_at(&["signatures"]).iter().any(is_ours)
}
