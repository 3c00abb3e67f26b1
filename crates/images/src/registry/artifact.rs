//! Whole artifacts, such as a set of policies.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::Method;
use http::header::{CONTENT_TYPE, LOCATION};
use kanon_value::Str;
use serde_json::json;

use super::{Digest, Manifest, Repository, TagOrDigest, connection};
use crate::http::{Request, header};
use crate::{Result, refuse};

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const MAX_LAYERS: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layer {
    pub media_type: Str,
    pub annotations: BTreeMap<String, String>,
    pub content: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Artifact {
    pub config_type: Str,
    pub layers: Vec<Layer>,
}

impl Repository<'_> {
    /// The layers whose media type is `wanted`.
    pub async fn pull(
        self,
        target: &TagOrDigest,
        wanted: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<Layer>> {
        let manifest = Manifest::parse(&self.required_manifest(target).await?)?;
        let descriptors: Vec<_> =
            manifest.layers.iter().filter(|layer| wanted(&layer.media_type)).collect();
        let contents = self.blobs(&descriptors, MAX_LAYERS).await?;
        let layers = descriptors.into_iter().zip(contents).map(|(layer, content)| {
            Ok(Layer {
                media_type: layer.media_type.clone(),
                annotations: layer.annotations.clone(),
                content: content?,
            })
        });
        layers.collect()
    }

    /// The manifest is written last, so a failed push leaves the tag as it was.
    pub async fn push(self, target: &TagOrDigest, artifact: &Artifact) -> Result<Digest> {
        if artifact.layers.len() > MAX_LAYERS {
            refuse!("an artifact may have at most {MAX_LAYERS} layers");
        }
        let digests: Vec<String> =
            artifact.layers.iter().map(|layer| Digest::of(&layer.content).to_string()).collect();
        let config = json!({"architecture": "", "os": "", "rootfs": {"type": "layers", "diff_ids": digests}});
        let content = config.to_string().into();
        let config = Layer {
            media_type: artifact.config_type.clone(),
            annotations: BTreeMap::new(),
            content,
        };
        let config = self.upload(&config).await?;
        let uploads =
            super::in_parallel(artifact.layers.iter().map(|layer| self.upload(layer)).collect())
                .await;
        let layers = uploads.into_iter().collect::<Result<Vec<_>>>()?;
        let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": layers});
        let body = Bytes::from(manifest.to_string());
        let request = self.request(Method::PUT, &format!("manifests/{}", target.as_str())).await?;
        let request =
            Request { body: body.clone(), ..request }.header(CONTENT_TYPE, MANIFEST_TYPE)?;
        connection::success(self.send(request.clone()).await?, &request.describe())?;
        Ok(Digest::of(&body))
    }

    /// Returns the layer's descriptor.
    async fn upload(self, layer: &Layer) -> Result<serde_json::Value> {
        let digest = Digest::of(&layer.content);
        let start = self.request(Method::POST, "blobs/uploads/").await?;
        let started = connection::success(self.send(start.clone()).await?, &start.describe())?;
        let url = header(&started, LOCATION).and_then(|location| start.url.join(location).ok());
        let Some(mut url) = url.filter(|url| self.may_visit(&start.url, url)) else {
            refuse!("{}: the registry names no secure place to upload to", start.describe());
        };
        url.query_pairs_mut().append_pair("digest", digest.as_str());
        let is_elsewhere = url.origin() != start.url.origin();
        let put = Request { method: Method::PUT, url, body: layer.content.clone(), ..start };
        let put = put.header(CONTENT_TYPE, "application/octet-stream")?;
        let description = put.describe();
        let response = if is_elsewhere {
            put.send(&*self.client.options.transport).await.map_err(Into::into)
        } else {
            self.send(put).await
        };
        connection::success(response?, &description)?;
        let (size, annotations) = (layer.content.len(), &layer.annotations);
        Ok(
            json!({"mediaType": layer.media_type, "digest": digest.as_str(), "size": size, "annotations": annotations}),
        )
    }
}
