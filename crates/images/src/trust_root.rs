//! Sigstore's trust root: its certificate authorities, log keys and timestamp authorities.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kanon_api::trust::{Failure, HashAlgorithm, Log, TrustRoot, TufRoot};
use serde_json::json;
use sigstore_trust_root::{SigstoreInstance, TRUSTED_ROOT_TARGET, TimeRange, TrustedRoot};
use sigstore_tuf::transport::FetchFuture;
use sigstore_tuf::{Error as TufError, Updater};

use crate::cache::Keep;
use crate::http::{Request, SMALL, Transport};
use crate::pki::{Certificate, PublicKey, hash, pem_blocks};
use crate::{Client, OrRefuse, Result, decode_base64, encode_base64, refuse};

const LIFETIME: Duration = Duration::from_secs(3600);
/// How long public Sigstore may take before the copy in the binary is used, and for how long that is.
const PUBLIC_TIMEOUT: Duration = Duration::from_secs(3);
const FALLBACK_LIFETIME: Duration = Duration::from_secs(600);
const MAX_INLINE: usize = 1 << 20;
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
        let document: TrustedRoot =
            serde_json::from_slice(json).or_refuse("invalid trusted root")?;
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

    /// A root with nothing but the keys in `log`, as both kinds of log.
    pub fn of_log(log: &Log) -> Result<Self> {
        let logs = log_entries(&log.key, &log.url)?;
        if logs.is_empty() {
            refuse!("failed to load the log's public key: PEM decoding failed");
        }
        Self::parse(json!({"mediaType": "", "tlogs": logs, "ctlogs": logs}).to_string().as_bytes())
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

fn log_entries(pem: &str, url: &str) -> Result<Vec<serde_json::Value>> {
    let entry = |der: &Vec<u8>| {
        json!({
            "baseUrl": url,
            "hashAlgorithm": "SHA2_256",
            "publicKey": {"rawBytes": encode_base64(der), "keyDetails": "PUBLIC_KEY_DETAILS_UNSPECIFIED"},
            "logId": {"keyId": encode_base64(hash(HashAlgorithm::Sha256, der))},
        })
    };
    Ok(pem_blocks(pem, "PUBLIC KEY")?.iter().map(entry).collect())
}

impl Client {
    pub(crate) async fn trust_root(&self, wanted: &TrustRoot) -> Result<Arc<Root>> {
        let load = Box::pin(async {
            let (root, lifetime) = match wanted {
                TrustRoot::Configured => {
                    self.load_root(&self.options.trust_root, &self.options.transport).await
                }
                named => self.load_root(named, &self.options.policy_transport).await,
            };
            let keep = if root.is_ok() { Keep::small(lifetime) } else { Keep::NOT };
            (
                root.map(Arc::new)
                    .map_err(|failure| failure.context("failed to get the trusted root")),
                keep,
            )
        });
        self.roots.get_usable_or_load(wanted, |_| true, load).await
    }

    async fn load_root(
        &self,
        source: &TrustRoot,
        transport: &Arc<dyn Transport>,
    ) -> (Result<Root>, Duration) {
        let root = match source {
            TrustRoot::Inline(json) if json.len() > MAX_INLINE => {
                Err(Failure::Refused(format!("it is larger than {MAX_INLINE} bytes")))
            }
            TrustRoot::Inline(json) => Root::parse(json.as_bytes()),
            TrustRoot::Tuf { mirror, root } => update(transport, mirror, root).await,
            TrustRoot::Configured => {
                let fetch = tokio::time::timeout(
                    PUBLIC_TIMEOUT,
                    update(transport, "", &TufRoot::PublicSigstore),
                );
                if let Ok(Ok(root)) = fetch.await {
                    return (Ok(root), LIFETIME);
                }
                return (
                    Root::parse(PUBLIC.embedded_trusted_root_json().as_bytes()),
                    FALLBACK_LIFETIME,
                );
            }
        };
        (root, LIFETIME)
    }
}

async fn update(
    transport: &Arc<dyn Transport>,
    mirror: &str,
    first_root: &TufRoot,
) -> Result<Root> {
    let first_root = match first_root {
        TufRoot::PublicSigstore => PUBLIC.tuf_root().to_vec(),
        TufRoot::Base64(encoded) => decode_base64(encoded, "the TUF root")?,
        TufRoot::Location(location) => match read(&**transport, location, SMALL).await? {
            Some(bytes) => bytes,
            None => refuse!("there is no TUF root at {location}"),
        },
    };
    let base =
        if mirror.is_empty() { PUBLIC.tuf_url() } else { mirror }.trim_end_matches('/').to_owned();
    let mut updater = Updater::new(Mirror { base, transport: transport.clone() }, &first_root)
        .or_refuse("invalid TUF root")?;
    let now = Timestamp::now();
    updater.refresh(now).await.map_err(Failure::unavailable)?;
    let mut target = async |name: &str| match updater.get_target(name, now).await {
        Err(TufError::TargetNotFound(_)) => Ok(String::new()),
        found => found
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
            .map_err(Failure::unavailable),
    };
    let document = target(TRUSTED_ROOT_TARGET).await?;
    if !document.is_empty() {
        return Root::parse(document.as_bytes());
    }
    // Older private instances publish each key by itself.
    let (rekor, certificate_log) = (
        log_entries(&target("rekor.pub").await?, "")?,
        log_entries(&target("ctfe.pub").await?, "")?,
    );
    let chain =
        target("fulcio_v1.crt.pem").await? + &target("fulcio_intermediate_v1.crt.pem").await?;
    let root = Root::parse(
        json!({"mediaType": "", "tlogs": rekor, "ctlogs": certificate_log}).to_string().as_bytes(),
    )?;
    Ok(Root { authorities: Vec::from_iter(Authority::from_pem(&chain).ok()), ..root })
}

/// A URL or a file.
async fn read(transport: &dyn Transport, location: &str, limit: usize) -> Result<Option<Vec<u8>>> {
    use tokio::io::AsyncReadExt;
    if location.starts_with("https://") || location.starts_with("http://") {
        return Ok(Request::get(location)?.limit(limit).download(transport).await?.map(Into::into));
    }
    let file =
        match tokio::fs::File::open(location.strip_prefix("file://").unwrap_or(location)).await {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            opened => opened.or_refuse(location)?,
        };
    let mut bytes = Vec::new();
    file.take(limit as u64).read_to_end(&mut bytes).await.or_refuse(location)?;
    Ok(Some(bytes))
}

struct Mirror {
    base: String,
    transport: Arc<dyn Transport>,
}

impl Mirror {
    fn fetch(&self, path: String, limit: u64) -> FetchFuture<'_> {
        Box::pin(async move {
            let limit = usize::try_from(limit).unwrap_or(usize::MAX).clamp(SMALL / 16, 8 * SMALL);
            let bytes = read(&*self.transport, &format!("{}/{path}", self.base), limit).await;
            bytes.map_err(|failure| TufError::transport(failure.to_string()))
        })
    }
}

impl sigstore_tuf::Repository for Mirror {
    fn fetch_metadata<'a>(&'a self, name: &'a str, limit: u64) -> FetchFuture<'a> {
        self.fetch(name.to_owned(), limit)
    }

    fn fetch_target<'a>(&'a self, path: &'a str, limit: u64) -> FetchFuture<'a> {
        self.fetch(format!("targets/{path}"), limit)
    }
}
