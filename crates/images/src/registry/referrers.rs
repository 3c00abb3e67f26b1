//! The artifacts that are about a digest.

use http::Method;
use http::header::{CONTENT_TYPE, LINK};

use super::{
    Descriptor, Digest, MAX_ITEMS, MAX_MANIFEST, Manifest, Repository, TagOrDigest, connection,
    in_parallel,
};
use crate::http::{Request, header};
use crate::{Result, refuse};

const MAX_PAGES: usize = 16;

impl Repository<'_> {
    /// The referrers of `subject` whose artifact type is `wanted`, each with its own digest.
    pub async fn referrers(
        self,
        subject: &Digest,
        wanted: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<(Digest, Manifest)>> {
        let mut listed = self.list_referrers(subject).await?;
        // Some clients list a referrer under the type of its placeholder config.
        listed.retain(|entry| {
            let listed_type = entry.artifact_type.as_str();
            wanted(listed_type)
                || listed_type.is_empty()
                || listed_type.starts_with("application/vnd.oci.")
        });
        if listed.len() > MAX_ITEMS {
            refuse!(
                "failed to fetch referrers: too many referrers found, max limit is {MAX_ITEMS}"
            );
        }
        let fetch = async |digest: Digest| -> Result<_> {
            let manifest = self.manifest(&TagOrDigest::Digest(digest.clone())).await?;
            // The list is not signed, but a signature of the referrer covers its subject.
            let is_about = |manifest: &Manifest| {
                manifest.subject.iter().any(|own| own.digest == subject.as_str())
            };
            Ok(manifest
                .filter(|found| is_about(found) && wanted(found.artifact_type()))
                .map(|found| (digest, found)))
        };
        let digests = listed.iter().filter_map(|entry| Digest::parse(&entry.digest).ok());
        in_parallel(digests.map(fetch).collect())
            .await
            .into_iter()
            .filter_map(Result::transpose)
            .collect()
    }

    async fn list_referrers(self, subject: &Digest) -> Result<Vec<Descriptor>> {
        let mut request =
            self.request(Method::GET, &format!("referrers/{subject}")).await?.limit(MAX_MANIFEST);
        let mut listed = Vec::new();
        for page in 0..MAX_PAGES {
            let response = self.send(request.clone()).await?;
            let is_index =
                header(&response, CONTENT_TYPE).is_some_and(|kind| kind.contains("json"));
            let lacks_api = match response.status().as_u16() {
                200..300 => !is_index,
                status => matches!(status, 400 | 404 | 405 | 406 | 501),
            };
            if page == 0 && lacks_api {
                let index = self.manifest(&TagOrDigest::Tag(subject.tag("", ""))).await?;
                return Ok(index.unwrap_or_default().manifests);
            }
            let response = connection::success(response, &request.describe())?;
            listed.extend(Manifest::parse(response.body())?.manifests);
            let next =
                header(&response, LINK).and_then(|link| link.strip_prefix('<')?.split_once('>'));
            match next.and_then(|(next, _)| request.url.join(next).ok()) {
                Some(url) if url.origin() == request.url.origin() => {
                    request = Request { url, ..request }
                }
                _ => return Ok(listed),
            }
        }
        refuse!("failed to fetch referrers: more than {MAX_PAGES} pages")
    }
}
