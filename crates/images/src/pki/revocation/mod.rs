//! Whether a certificate is revoked: by OCSP, or failing that by its revocation lists.

mod list;
mod ocsp;

use kanon_api::trust::Failure;
use x509_cert::ext::pkix::name::GeneralName;

use super::Certificate;
use crate::http::{Request, Transport};
use crate::{Result, refuse};

/// How many responders, lists or delta lists may be named in one place.
const MAX_ADDRESSES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Good,
    Revoked,
}

/// Each chain goes from its leaf to its root, and must be trusted: the addresses in it are fetched.
/// A revocation is an answer even if another certificate's status is unknown.
pub async fn check(transport: &dyn Transport, chains: &[&[Certificate]]) -> Result<()> {
    let mut unknown = None;
    for chain in chains {
        // From the root down, so that no address from a revoked issuer is fetched.
        for (certificate, issuer) in chain.iter().zip(chain.iter().skip(1)).rev() {
            let name = certificate.name();
            match (Inquiry { transport, certificate, issuer }).status().await {
                Ok(Status::Good) => {}
                Ok(Status::Revoked) => refuse!("certificate {name:?} is revoked"),
                Err(cause) => {
                    unknown.get_or_insert(Failure::Unavailable(format!(
                        "the revocation status of certificate {name:?} is unknown: {cause}"
                    )));
                }
            }
        }
    }
    unknown.map_or(Ok(()), Err)
}

struct Inquiry<'a> {
    transport: &'a dyn Transport,
    certificate: &'a Certificate,
    issuer: &'a Certificate,
}

impl Inquiry<'_> {
    /// A certificate that names no address cannot be revoked.
    async fn status(&self) -> Result<Status> {
        let mut failures = Vec::new();
        for url in ocsp::addresses(self.certificate)? {
            match ocsp::ask(self, &url).await {
                Ok(Some(status)) => return Ok(status),
                Ok(None) => {
                    failures.push(Failure::unavailable("the responder does not know").context(url));
                    break;
                }
                Err(failure) => failures.push(failure.context(url)),
            }
        }
        // Each list may cover only some reasons for revocation, so all must be clear.
        let lists = list::addresses(self.certificate)?;
        let mut is_settled = !lists.is_empty() || failures.is_empty();
        for url in lists {
            match list::read(self, &url).await {
                Ok(Status::Good) => {}
                Ok(Status::Revoked) => return Ok(Status::Revoked),
                Err(failure) => {
                    is_settled = false;
                    failures.push(failure.context(url));
                }
            }
        }
        if is_settled { Ok(Status::Good) } else { Err(Failure::join(&failures)) }
    }

    async fn fetch(&self, request: Request) -> Result<bytes::Bytes> {
        // As in notation. The answers are signed, and TLS would need revocation checks of its own.
        if request.url.scheme() != "http" {
            refuse!("only http addresses are supported");
        }
        request.download(self.transport).await?.ok_or_else(|| Failure::refused("not found"))
    }
}

fn urls(names: impl Iterator<Item = GeneralName>) -> Result<Vec<String>> {
    let urls = Vec::from_iter(names.filter_map(|name| match name {
        GeneralName::UniformResourceIdentifier(url) => Some(url.to_string()),
        _ => None,
    }));
    if urls.len() > MAX_ADDRESSES {
        refuse!("more than {MAX_ADDRESSES} addresses are named");
    }
    Ok(urls)
}
