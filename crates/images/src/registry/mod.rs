//! The OCI distribution protocol. Whatever is fetched by digest is checked against it.

mod artifact;
mod authorization;
mod connection;
mod manifest;
mod reach;
mod referrers;

use std::collections::HashMap;

use bytes::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, StatusCode};
use kanon_api::trust::{Credentials, Image, ImageData};
use kanon_value::{Str, Value};

pub use self::artifact::{Artifact, Layer};
pub(crate) use self::connection::Connections;
pub(crate) use self::manifest::{Descriptor, Digest, Manifest};
use crate::http::{Response, SMALL, header, is_transient};
use crate::{Client, OrRefuse, Result, parse_json, refuse};

const DOCKER_HUB: &str = "index.docker.io";
const MAX_MANIFEST: usize = 4 << 20;
const MAX_BLOB: usize = 32 << 20;
/// The most that one image's signatures or attestations may add up to.
const MAX_TOTAL: usize = 64 << 20;
/// The most signatures, attestations or referrers of one kind that an image may have.
pub(crate) const MAX_ITEMS: usize = 1000;
const PARALLEL_FETCHES: usize = 8;
const MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.oci.artifact.manifest.v1+json";

/// A repository, and how to reach it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Location {
    pub host: Str,
    pub path: Str,
    pub credentials: Credentials,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum TagOrDigest {
    Tag(Str),
    Digest(Digest),
}

impl TagOrDigest {
    fn as_str(&self) -> &str {
        match self {
            Self::Tag(tag) => tag,
            Self::Digest(digest) => digest.as_str(),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Repository<'a> {
    pub client: &'a Client,
    pub location: &'a Location,
}

impl Location {
    pub fn parse(reference: &str, credentials: &Credentials) -> Result<(Self, TagOrDigest)> {
        let parsed = kanon_value::ImageReference::parse(reference, "docker.io")
            .or_refuse(&format!("failed to parse image {reference}"))?;
        let host = if parsed.registry == "docker.io" { DOCKER_HUB } else { &parsed.registry };
        let library =
            if host == DOCKER_HUB && !parsed.path.contains('/') { "library/" } else { "" };
        let target = match parsed.digest.as_str() {
            "" => TagOrDigest::Tag(parsed.tag.clone()),
            digest => TagOrDigest::Digest(Digest::parse(digest)?),
        };
        let path = format!("{library}{}", parsed.path).into();
        Ok((Self { host: host.into(), path, credentials: credentials.clone() }, target))
    }

    pub fn with_digest(&self, digest: &str) -> Str {
        format!("{}/{}@{digest}", self.host, self.path).into()
    }

    pub fn of(image: &Image) -> Result<(Self, TagOrDigest)> {
        Self::parse(&image.reference, &image.credentials)
    }
}

impl Repository<'_> {
    pub async fn resolve(self, target: &TagOrDigest) -> Result<Digest> {
        if let TagOrDigest::Digest(digest) = target {
            return Ok(digest.clone());
        }
        // A HEAD is free of Docker Hub's pull limit. The digest needs no proof: it is what gets verified and pinned.
        let request = self.request(Method::HEAD, &format!("manifests/{}", target.as_str())).await?;
        let description = request.describe();
        let response = self.send(request.header(ACCEPT, MANIFEST_TYPES)?).await?;
        match header(&response, "docker-content-digest").map(Digest::parse) {
            Some(Ok(digest)) if response.status().is_success() => Ok(digest),
            _ if is_transient(&response) => Err(connection::failure(&response, &description)),
            _ => Ok(Digest::of(&self.required_manifest(target).await?)),
        }
    }

    /// The inner failure says that there is no such manifest.
    async fn manifest_response(self, target: &TagOrDigest) -> Result<Result<Response>> {
        let request = self.request(Method::GET, &format!("manifests/{}", target.as_str())).await?;
        let description = request.describe();
        let response =
            self.send(request.header(ACCEPT, MANIFEST_TYPES)?.limit(MAX_MANIFEST)).await?;
        if response.status() == StatusCode::NOT_FOUND {
            return Ok(Err(connection::failure(&response, &description)));
        }
        let response = connection::success(response, &description)?;
        if let TagOrDigest::Digest(digest) = target {
            digest.check(response.body()).map_err(|failure| failure.context(description))?;
        }
        Ok(Ok(response))
    }

    async fn required_manifest(self, target: &TagOrDigest) -> Result<Bytes> {
        self.manifest_response(target).await?.map(Response::into_body)
    }

    /// What the registry has under `digest`, which must exist.
    pub async fn descriptor(self, digest: &Digest) -> Result<Descriptor> {
        let response = self.manifest_response(&TagOrDigest::Digest(digest.clone())).await??;
        let media_type = header(&response, CONTENT_TYPE).and_then(|it| it.split(';').next());
        let mut descriptor = Descriptor::default();
        descriptor.media_type = media_type.unwrap_or_default().trim().into();
        (descriptor.digest, descriptor.size) = (digest.as_str().into(), response.body().len());
        Ok(descriptor)
    }

    /// `None` if the registry has none.
    pub async fn manifest(self, target: &TagOrDigest) -> Result<Option<Manifest>> {
        self.manifest_response(target).await?.ok().map(|it| Manifest::parse(it.body())).transpose()
    }

    pub async fn blob(self, descriptor: &Descriptor) -> Result<Bytes> {
        let digest = Digest::parse(&descriptor.digest)?;
        if descriptor.size > MAX_BLOB {
            refuse!("layer size {} exceeds {MAX_BLOB} for digest {digest}", descriptor.size);
        }
        let request = self.request(Method::GET, &format!("blobs/{digest}")).await?;
        let description = request.describe();
        // An error or a redirect may be longer than a small blob.
        let response = self.send(request.limit(descriptor.size.max(SMALL / 16))).await?;
        let bytes = connection::success(response, &description)?.into_body();
        digest.check(&bytes).map_err(|failure| failure.context(description))?;
        Ok(bytes)
    }

    /// Each of the blobs, in order.
    pub async fn blobs(
        self,
        descriptors: &[&Descriptor],
        max_count: usize,
    ) -> Result<Vec<Result<Bytes>>> {
        let fetched =
            descriptors.iter().map(|descriptor| descriptor.size).filter(|size| *size <= MAX_BLOB);
        if descriptors.len() > max_count || fetched.sum::<usize>() > MAX_TOTAL {
            refuse!("too many layers: the limit is {max_count}, with {MAX_TOTAL} bytes in all");
        }
        // Every signature of an image usually has the same payload.
        let key = |descriptor: &Descriptor| (descriptor.digest.clone(), descriptor.size);
        let distinct: HashMap<_, _> = descriptors.iter().map(|it| (key(it), *it)).collect();
        let contents = in_parallel(distinct.values().map(|it| self.blob(it)).collect()).await;
        let contents: HashMap<_, _> = distinct.into_keys().zip(contents).collect();
        Ok(descriptors.iter().filter_map(|it| contents.get(&key(it)).cloned()).collect())
    }

    /// Of an index, the manifest for linux/amd64, or else the first for a real platform.
    pub async fn describe(self, target: &TagOrDigest) -> Result<ImageData> {
        let mut bytes = self.required_manifest(target).await?;
        let digest = if let TagOrDigest::Digest(digest) = target {
            digest.clone()
        } else {
            Digest::of(&bytes)
        };
        let mut index = Value::Null;
        if let Some(chosen) = Manifest::parse(&bytes)?.default_platform() {
            index = parse_json(&bytes, "the index")?;
            bytes = self
                .required_manifest(&TagOrDigest::Digest(Digest::parse(&chosen.digest)?))
                .await?;
        }
        let Some(config) = Manifest::parse(&bytes)?.config else {
            refuse!("the manifest has no config")
        };
        Ok(ImageData {
            registry: self.location.host.clone(),
            repository: self.location.path.clone(),
            digest: digest.as_str().into(),
            index,
            manifest: parse_json(&bytes, "the manifest")?,
            config: parse_json(&self.blob(&config).await?, "the config")?,
        })
    }
}

async fn in_parallel<T>(fetches: Vec<impl Future<Output = T>>) -> Vec<T> {
    use futures_util::StreamExt;
    futures_util::stream::iter(fetches).buffered(PARALLEL_FETCHES).collect().await
}
