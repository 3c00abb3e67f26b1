//! Fetching a trust root from a TUF repository.

use std::sync::Arc;

use jiff::Timestamp;
use kanon_api::trust::{Failure, TufRoot};
use serde_json::json;
use sigstore_trust_root::TRUSTED_ROOT_TARGET;
use sigstore_tuf::transport::FetchFuture;
use sigstore_tuf::{Error as TufError, MemoryStore, Updater};

use super::{Authority, PUBLIC, Root, log_entries};
use crate::http::{SMALL, Transport, read};
use crate::{OrRefuse, Result, decode_base64, refuse};

#[derive(Clone)]
pub struct Mirror {
    base: String,
    first_root: TufRoot,
    transport: Arc<dyn Transport>,
    /// The metadata that was last trusted. With it, older metadata is refused.
    seen: Arc<MemoryStore>,
}

impl Mirror {
    pub fn new(url: &str, first_root: TufRoot, transport: Arc<dyn Transport>) -> Self {
        let base = if url.is_empty() { PUBLIC.tuf_url() } else { url }.trim_end_matches('/');
        Self { base: base.into(), first_root, transport, seen: Arc::new(MemoryStore::new()) }
    }

    pub async fn update(&self) -> Result<Root> {
        let first_root = match &self.first_root {
            TufRoot::PublicSigstore => PUBLIC.tuf_root().to_vec(),
            TufRoot::Base64(encoded) => decode_base64(encoded, "the TUF root")?,
            TufRoot::Location(location) => match read(&*self.transport, location, SMALL).await? {
                Some(bytes) => bytes,
                None => refuse!("there is no TUF root at {location}"),
            },
        };
        let mut updater = Updater::new(self.clone(), &first_root)
            .or_refuse("invalid TUF root")?
            .with_store(self.seen.clone());
        let now = Timestamp::now();
        let failed = |error: TufError| Failure::Unavailable(kanon_runtime::with_causes(&error));
        updater.refresh(now).await.map_err(failed)?;
        let mut target = async |name: &str| match updater.get_target(name, now).await {
            Err(TufError::TargetNotFound(_)) => Ok(String::new()),
            found => {
                found.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).map_err(failed)
            }
        };
        let document = target(TRUSTED_ROOT_TARGET).await?;
        if !document.is_empty() {
            return Root::parse(document.as_bytes());
        }
        // Older private instances publish each key by itself.
        let (rekor, certificate_log) = (
            log_entries(&target("rekor.pub").await?, &[])?,
            log_entries(&target("ctfe.pub").await?, &[])?,
        );
        let chain =
            target("fulcio_v1.crt.pem").await? + &target("fulcio_intermediate_v1.crt.pem").await?;
        let root =
            Root::of_json(json!({"mediaType": "", "tlogs": rekor, "ctlogs": certificate_log}))?;
        Ok(Root { authorities: Vec::from_iter(Authority::from_pem(&chain).ok()), ..root })
    }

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
