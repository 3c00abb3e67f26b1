use std::collections::BTreeMap;
use std::fmt;

use kanon_api::trust::{Failure, HashAlgorithm};
use kanon_value::Str;
use serde::{Deserialize, Deserializer};

use crate::pki::hash;
use crate::{Result, refuse};

/// `algorithm:hex`, which is safe to put in a URL.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Digest {
    text: Str,
    algorithm: HashAlgorithm,
}

impl Digest {
    pub fn parse(text: &str) -> Result<Self> {
        let is_hex = |hex: &str| hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        let algorithm = match text.split_once(':').filter(|(_, hex)| is_hex(hex)) {
            Some(("sha256", hex)) if hex.len() == 64 => HashAlgorithm::Sha256,
            Some(("sha512", hex)) if hex.len() == 128 => HashAlgorithm::Sha512,
            _ => refuse!("invalid digest {text:?}"),
        };
        Ok(Self { text: text.into(), algorithm })
    }

    pub fn of(bytes: &[u8]) -> Self {
        let algorithm = HashAlgorithm::Sha256;
        Self { text: format!("sha256:{}", hex::encode(hash(algorithm, bytes))).into(), algorithm }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn algorithm(&self) -> HashAlgorithm {
        self.algorithm
    }

    /// The algorithm's name and the hexadecimal value.
    pub fn parts(&self) -> (&str, &str) {
        self.text.split_once(':').unwrap_or_default()
    }

    /// The tag under which things about this digest are stored.
    pub fn tag(&self, prefix: &str, suffix: &str) -> Str {
        format!("{prefix}{}{suffix}", self.text.replace(':', "-")).into()
    }

    pub fn check(&self, bytes: &[u8]) -> Result<()> {
        if hex::encode(hash(self.algorithm, bytes)) != self.parts().1 {
            return Err(Failure::unavailable("the registry's answer does not match its digest"));
        }
        Ok(())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(formatter)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Descriptor {
    pub media_type: Str,
    pub artifact_type: Str,
    pub digest: Str,
    pub size: usize,
    #[serde(deserialize_with = "nullable")]
    pub annotations: BTreeMap<String, String>,
    platform: Option<Platform>,
}

impl Descriptor {
    pub fn annotation(&self, key: &str) -> &str {
        self.annotations.get(key).map_or("", String::as_str)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: Str,
    architecture: Str,
}

/// An image manifest or an index.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Manifest {
    artifact_type: Str,
    pub config: Option<Descriptor>,
    #[serde(alias = "blobs", deserialize_with = "nullable")]
    pub layers: Vec<Descriptor>,
    #[serde(deserialize_with = "nullable")]
    pub manifests: Vec<Descriptor>,
    pub subject: Option<Descriptor>,
    #[serde(deserialize_with = "nullable")]
    pub annotations: BTreeMap<String, String>,
}

impl Manifest {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        // A proxy's page of apology comes with a 200 too, and must not read as "not signed".
        serde_json::from_slice(bytes)
            .map_err(|error| Failure::unavailable(error).context("invalid manifest"))
    }

    pub fn artifact_type(&self) -> &str {
        match &self.config {
            Some(config) if self.artifact_type.is_empty() => &config.media_type,
            _ => &self.artifact_type,
        }
    }

    pub fn default_platform(&self) -> Option<&Descriptor> {
        self.manifests.iter().min_by_key(|entry| {
            match entry
                .platform
                .as_ref()
                .map(|platform| (platform.os.as_str(), platform.architecture.as_str()))
            {
                None | Some(("linux", "amd64")) => 0,
                Some(("unknown", _)) => 2,
                Some(_) => 1,
            }
        })
    }
}

/// Go writes an empty list or map as null.
fn nullable<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    input: D,
) -> std::result::Result<T, D::Error> {
    Ok(Option::deserialize(input)?.unwrap_or_default())
}
