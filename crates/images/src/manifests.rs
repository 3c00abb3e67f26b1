//! Kubernetes manifests that are signed as `kubectl sigstore sign` does it.

use std::io::Read;

use kanon_api::trust::{
    Attestor, Check, Cosign, Failure, Image, ManifestSignature, ManifestSource, Reuse, Scheme,
    SignedManifests,
};
use kanon_value::{Str, Value};

use crate::client::summarise;
use crate::cosign::{Evidence, Verifier};
use crate::gzip::{MAX_UNPACKED, gunzip};
use crate::registry::{Digest, Location};
use crate::{Client, OrRefuse, Result, decode_base64, refuse};

impl Client {
    /// The manifests in `source`. They are only unpacked once `attestor`'s signature is verified.
    pub async fn open_manifests(
        &self,
        source: &ManifestSource,
        attestor: &Attestor,
    ) -> Result<SignedManifests> {
        match source {
            ManifestSource::Image(image) => self.open_image(image, attestor).await,
            ManifestSource::Annotations { message, signatures } => {
                let attestor = self.with_key(attestor).await?;
                let Scheme::Cosign(trust) = &attestor.scheme else {
                    refuse!("only cosign signs manifests")
                };
                let message = bytes::Bytes::from(unpack_annotation(message, "the message")?);
                let mut failures = Vec::new();
                for signature in signatures {
                    match self.signer_of(&message, signature, trust).await {
                        Ok(signer) => {
                            return Ok(SignedManifests { documents: documents(&message)?, signer });
                        }
                        Err(failure) => failures.push(failure),
                    }
                }
                Err(if failures.is_empty() {
                    Failure::refused("signature not found")
                } else {
                    summarise(failures)
                })
            }
        }
    }

    async fn signer_of(
        &self,
        message: &bytes::Bytes,
        signed: &ManifestSignature,
        trust: &Cosign,
    ) -> Result<Str> {
        let evidence = Evidence::of_message(
            message.clone(),
            decode_base64(&signed.signature, "the signature")?,
            &String::from_utf8_lossy(&unpack_annotation(&signed.certificate, "the certificate")?),
            &unpack_annotation(&signed.log_entry, "the bundle")?,
        )?;
        let mut trust = trust.clone();
        // The signing tool logs only certificates, so a bare key needs no entry.
        trust.rekor.ignored |= signed.certificate.is_empty() && signed.log_entry.is_empty();
        Verifier::new(self, &trust).await?.verify(&evidence, &Digest::of(message)).await?;
        let names =
            evidence.certificates.first().map(|leaf| leaf.alternative_names()).unwrap_or_default();
        Ok(names.first().map(Str::from).unwrap_or_default())
    }

    async fn open_image(&self, image: &Image, attestor: &Attestor) -> Result<SignedManifests> {
        let (location, _) = Location::of(image)?;
        let image =
            Image { reference: location.with_digest(&self.resolve(image).await?), ..image.clone() };
        self.verify(
            &Check { image: image.clone(), attestor: attestor.clone(), attestation: None },
            Reuse::Passes,
        )
        .await
        .verdict?;
        let mut all = Vec::new();
        for layer in self.pull(&image, &|_| true).await? {
            all.extend(documents(&layer.content)?);
        }
        Ok(SignedManifests { documents: all, signer: Str::default() })
    }
}

fn unpack_annotation(encoded: &str, what: &str) -> Result<Vec<u8>> {
    gunzip(&decode_base64(encoded, what)?)
}

/// The documents of a YAML file, or of the YAML files in a tar archive.
fn documents(content: &[u8]) -> Result<Vec<Value>> {
    const INVALID: &str = "invalid archive";
    let content = gunzip(content)?;
    if content.get(257..262) != Some(b"ustar") {
        return parse_yaml(&content);
    }
    let mut all = Vec::new();
    for entry in tar::Archive::new(content.as_slice()).entries().or_refuse(INVALID)? {
        let entry = entry.or_refuse(INVALID)?;
        if [".yaml", ".yml", ".signed"]
            .iter()
            .any(|ending| entry.path_bytes().ends_with(ending.as_bytes()))
        {
            let mut text = Vec::new();
            entry.take(MAX_UNPACKED as u64).read_to_end(&mut text).or_refuse(INVALID)?;
            all.extend(parse_yaml(&text)?);
        }
    }
    Ok(all)
}

fn parse_yaml(bytes: &[u8]) -> Result<Vec<Value>> {
    kanon_value::yaml::parse_all(&String::from_utf8_lossy(bytes))
        .or_refuse("invalid signed manifest")
}
