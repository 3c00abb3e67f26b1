//! Rekor's signed statement that it logged a signature, in the form that cosign used before bundles.

use jiff::Timestamp;
use kanon_api::trust::HashAlgorithm;
use kanon_value::{Value, value};
use sigstore_verify::types::{Sha256Hash, TransparencyLogEntry};

use super::evidence::{Content, Evidence};
use crate::http::{Request, Transport};
use crate::pki::{Certificate, PublicKey, hash};
use crate::trust_root::Root;
use crate::{OrRefuse, Result, decode_base64, encode_base64, parse_json, refuse};

/// A log entry and its signed entry timestamp.
#[derive(Clone)]
pub struct LogEntry {
    /// Holds `body`, `integratedTime`, `logID` and `logIndex`.
    fields: Value,
    signature: Vec<u8>,
}

/// A signature that has been checked against its key.
pub struct VerifiedSignature<'a> {
    pub evidence: &'a Evidence,
    pub signature: &'a [u8],
    pub key: &'a PublicKey,
}

impl LogEntry {
    pub fn of_annotation(json: &[u8]) -> Result<Self> {
        let bundle = parse_json(json, "the log entry")?;
        Self::new(bundle.at(&["Payload"]), bundle.str_at(&["SignedEntryTimestamp"]))
    }

    fn new(fields: &Value, signature: &str) -> Result<Self> {
        let signed = ["body", "integratedTime", "logID", "logIndex"]
            .map(|key| (key, fields.at(&[key]).clone()));
        Ok(Self {
            fields: kanon_value::Map::from_iter(signed).into(),
            signature: decode_base64(signature, "the log's signature")?,
        })
    }

    pub fn log_id(&self) -> Result<Vec<u8>> {
        hex::decode(self.fields.str_at(&["logID"])).or_refuse("invalid log ID")
    }

    /// The time at which the log took in `logged`.
    pub fn verify(&self, logged: &VerifiedSignature<'_>, root: &Root) -> Result<Timestamp> {
        let time = self
            .fields
            .at(&["integratedTime"])
            .as_i64()
            .and_then(|time| Timestamp::from_second(time).ok());
        let Some(time) = time.filter(|time| time.duration_since(Timestamp::now()).as_mins() < 5)
        else {
            refuse!("the log entry has no valid time");
        };
        let Some(key) = root.rekor_key(&self.log_id()?, time) else {
            refuse!("rekor log public key not found for payload")
        };
        // Compact JSON with sorted keys is the canonical form of these four fields.
        if !key.verifies(key.usual_hash(), self.fields.to_string().as_bytes(), &self.signature) {
            refuse!("the log entry's signature is invalid");
        }
        if !logged.is_described_by(&parse_json(
            &decode_base64(self.fields.str_at(&["body"]), "the entry")?,
            "the entry",
        )?) {
            refuse!("the log entry is of another signature");
        }
        Ok(time)
    }
}

impl VerifiedSignature<'_> {
    fn is_described_by(&self, body: &Value) -> bool {
        let spec = body.at(&["spec"]);
        let is_signature =
            |encoded: &str| decode_base64(encoded, "").is_ok_and(|bytes| bytes == self.signature);
        match (body.str_at(&["kind"]), &self.evidence.content) {
            ("hashedrekord" | "rekord", Content::Message(message)) => {
                is_hash(spec.at(&["data", "hash"]), message)
                    && is_signature(spec.str_at(&["signature", "content"]))
                    && self.is_signer(spec.str_at(&["signature", "publicKey", "content"]))
            }
            ("dsse", Content::Envelope { payload, .. }) => {
                let is_ours = |one: &Value| {
                    is_signature(one.str_at(&["signature"]))
                        && self.is_signer(one.str_at(&["verifier"]))
                };
                is_hash(spec.at(&["payloadHash"]), payload)
                    && spec.list_at(&["signatures"]).iter().any(is_ours)
            }
            ("intoto", Content::Envelope { encoded, .. }) => {
                let signers =
                    spec.list_at(&["content", "envelope", "signatures"]).iter().chain([spec]);
                is_hash(spec.at(&["content", "hash"]), encoded)
                    && signers
                        .into_iter()
                        .any(|signer| self.is_signer(signer.str_at(&["publicKey"])))
            }
            _ => false,
        }
    }

    fn is_signer(&self, encoded_pem: &str) -> bool {
        let pem = String::from_utf8(decode_base64(encoded_pem, "").unwrap_or_default())
            .unwrap_or_default();
        // Whoever watches the log for a key or an identity must find the signature there.
        match self.evidence.certificates.first() {
            Some(ours) => {
                Certificate::all_in(&pem).is_ok_and(|logged| logged.first() == Some(ours))
            }
            None => PublicKey::from_pem(&pem).is_ok_and(|key| key == *self.key),
        }
    }

    /// Asks the log at `url` for the entries of a signature that carries none.
    pub async fn look_up(&self, transport: &dyn Transport, url: &str) -> Result<Vec<LogEntry>> {
        let signer = encode_base64(
            self.evidence
                .certificates
                .first()
                .map_or_else(|| self.key.to_pem(), Certificate::to_pem),
        );
        let entry =
            |kind: &str, spec: Value| value!({"apiVersion": "0.0.1", "kind": kind, "spec": spec});
        let entries = match &self.evidence.content {
            Content::Message(message) => {
                let hashed = value!({"algorithm": "sha256", "value": hex::encode(hash(HashAlgorithm::Sha256, message))});
                let signature = value!({"content": encode_base64(self.signature), "publicKey": {"content": signer}});
                vec![entry(
                    "hashedrekord",
                    value!({"data": {"hash": hashed}, "signature": signature}),
                )]
            }
            Content::Envelope { encoded, .. } => {
                let envelope = String::from_utf8_lossy(encoded);
                vec![
                    entry(
                        "dsse",
                        value!({"proposedContent": {"envelope": envelope, "verifiers": [signer]}}),
                    ),
                    entry(
                        "intoto",
                        value!({"content": {"envelope": envelope}, "publicKey": signer}),
                    ),
                ]
            }
            Content::Manifest => Vec::new(),
        };
        let url = format!("{}/api/v1/log/entries/retrieve", url.trim_end_matches('/'));
        let found =
            Request::post(&url, "application/json", value!({"entries": entries}).to_string())?
                .json(transport)
                .await?;
        let by_uuid = found.as_list().unwrap_or_default().iter().filter_map(Value::as_map);
        let entries = by_uuid.flat_map(|entries| entries.values());
        entries
            .map(|entry| {
                check_inclusion(entry)?;
                LogEntry::new(entry, entry.str_at(&["verification", "signedEntryTimestamp"]))
            })
            .collect()
    }
}

/// The library lets such an entry stand for the certificate's bare key, and cosign does not.
pub fn names_certificate(entry: &TransparencyLogEntry) -> bool {
    let body = parse_json(entry.canonicalized_body.as_bytes(), "").unwrap_or_default();
    let spec = body.at(&["spec"]);
    let is_certificate = |pem: &str| Certificate::all_in(pem).is_ok();
    is_certificate(spec.str_at(&["signature", "publicKey", "content"]))
        || spec.list_at(&["signatures"]).iter().any(|it| is_certificate(it.str_at(&["verifier"])))
        || (spec.list_at(&["content", "envelope", "signatures"]).iter())
            .any(|it| is_certificate(it.str_at(&["publicKey"])))
        || !spec.at(&["hashedRekordV002", "signature", "verifier", "x509Certificate"]).is_null()
}

fn check_inclusion(entry: &Value) -> Result<()> {
    const FAILED: &str = "verifying inclusion proof";
    let proof = entry.at(&["verification", "inclusionProof"]);
    let number = |key| proof.at(&[key]).as_i64().and_then(|it| u64::try_from(it).ok());
    let Some((index, size)) = number("logIndex").zip(number("treeSize")) else {
        refuse!("{FAILED}: the log gave none")
    };
    let node =
        |hex: &Value| Sha256Hash::from_hex(hex.as_str().unwrap_or_default()).or_refuse(FAILED);
    let path = proof.list_at(&["hashes"]).iter().map(node).collect::<Result<Vec<_>>>()?;
    let leaf = sigstore_merkle::hash_leaf(&decode_base64(entry.str_at(&["body"]), "the entry")?);
    let root = node(proof.at(&["rootHash"]))?;
    sigstore_merkle::verify_inclusion_proof(&leaf, index, size, &path, &root).or_refuse(FAILED)
}

fn is_hash(signed_content: &Value, bytes: &[u8]) -> bool {
    let algorithm = signed_content.str_at(&["algorithm"]).parse();
    algorithm.is_ok_and(|algorithm| {
        hex::encode(hash(algorithm, bytes)) == signed_content.str_at(&["value"])
    })
}
