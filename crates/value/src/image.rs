//! Container image references, by the grammar of the OCI distribution project.

use std::fmt;

use smol_str::format_smolstr;

use crate::Str;

const MAX_PATH_LENGTH: usize = 255;
const MAX_TAG_LENGTH: usize = 128;

/// A part that the reference lacks is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ImageReference {
    /// Such as `docker.io` or `localhost:5000`.
    pub registry: Str,
    /// The repository within the registry, such as `bitnami/nginx`. No `library/` is added.
    pub path: Str,
    /// The last component of the path.
    pub name: Str,
    /// `latest` when the text has neither a tag nor a digest.
    pub tag: Str,
    pub digest: Str,
    /// Whether the text names no registry, so that `registry` is the default one.
    pub uses_default_registry: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct ImageReferenceError {
    /// The text, with the default registry in front if it names none.
    pub image: String,
    cause: &'static str,
}

impl ImageReference {
    pub fn parse(text: &str, default_registry: &str) -> Result<Self, ImageReferenceError> {
        let uses_default_registry = text.split_once('/').is_none_or(|(first, _)| {
            first != "localhost"
                && !first.contains(|c: char| c == '.' || c == ':' || c.is_uppercase())
        });
        let qualified = uses_default_registry.then(|| [default_registry, text].join("/"));
        let image = qualified.as_deref().unwrap_or(text);
        let refuse = |cause| ImageReferenceError { image: image.into(), cause };

        let Some(reference) = Self::split(image) else {
            return Err(refuse(match Self::split(&image.to_lowercase()) {
                Some(_) => "repository name must be lowercase",
                None => "invalid reference format",
            }));
        };
        if reference.path.len() > MAX_PATH_LENGTH {
            return Err(refuse("repository name must not be more than 255 characters"));
        }
        check_digest(&reference.digest).map_err(refuse)?;
        Ok(Self { uses_default_registry, ..reference })
    }

    fn split(image: &str) -> Option<Self> {
        let (tagged, digest) = match image.split_once('@') {
            Some((tagged, digest)) => is_digest(digest).then_some((tagged, digest))?,
            None => (image, ""),
        };
        let (repository, tag) = match tagged.rsplit_once(':').filter(|it| !it.1.contains('/')) {
            Some((repository, tag)) => is_tag(tag).then_some((repository, tag))?,
            None => (tagged, if digest.is_empty() { "latest" } else { "" }),
        };
        let (registry, path) =
            repository.split_once('/').filter(|it| is_registry(it.0)).unwrap_or(("", repository));
        path.split('/').all(is_path_component).then(|| Self {
            registry: registry.into(),
            path: path.into(),
            name: path.rsplit('/').next().unwrap_or(path).into(),
            tag: tag.into(),
            digest: digest.into(),
            uses_default_registry: false,
        })
    }

    /// `registry/path`.
    pub fn repository(&self) -> Str {
        match self.registry.as_str() {
            "" => self.path.clone(),
            registry => format_smolstr!("{registry}/{}", self.path),
        }
    }
}

/// `registry/path@digest` if there is a digest, else `registry/path:tag`.
impl fmt::Display for ImageReference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.digest.as_str() {
            "" => write!(formatter, "{}:{}", self.repository(), self.tag),
            digest => write!(formatter, "{}@{digest}", self.repository()),
        }
    }
}

fn consists_of(text: &str, allowed: impl Fn(u8) -> bool) -> bool {
    !text.is_empty() && text.bytes().all(allowed)
}

fn is_registry(text: &str) -> bool {
    let host = match text.rsplit_once(':') {
        Some((host, port)) if consists_of(port, |byte| byte.is_ascii_digit()) => host,
        _ => text,
    };
    match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => consists_of(address, |byte| byte.is_ascii_hexdigit() || byte == b':'),
        None => host.split('.').all(|label| {
            consists_of(label, |byte| byte.is_ascii_alphanumeric() || byte == b'-')
                && label.trim_matches('-') == label
        }),
    }
}

fn is_path_component(text: &str) -> bool {
    let is_word = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.starts_with(is_word)
        && text.ends_with(is_word)
        && text
            .split(is_word)
            .all(|gap| gap.bytes().all(|byte| byte == b'-') || matches!(gap, "." | "_" | "__"))
}

fn is_tag(text: &str) -> bool {
    text.len() <= MAX_TAG_LENGTH
        && !text.starts_with(['.', '-'])
        && consists_of(text, |byte| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte))
}

fn is_digest(text: &str) -> bool {
    text.split_once(':').is_some_and(|(algorithm, hex)| {
        hex.len() >= 32
            && hex.bytes().all(|byte| byte.is_ascii_hexdigit())
            && algorithm.split(['-', '_', '+', '.']).all(|word| {
                word.starts_with(|c: char| c.is_ascii_alphabetic())
                    && word.bytes().all(|byte| byte.is_ascii_alphanumeric())
            })
    })
}

fn check_digest(digest: &str) -> Result<(), &'static str> {
    let Some((algorithm, hex)) = digest.split_once(':') else { return Ok(()) };
    let length = match algorithm {
        "sha256" => 64,
        "sha384" => 96,
        "sha512" => 128,
        _ => return Err("unsupported digest algorithm"),
    };
    if hex.len() != length {
        Err("invalid checksum digest length")
    } else if hex.bytes().any(|byte| byte.is_ascii_uppercase()) {
        Err("invalid checksum digest format")
    } else {
        Ok(())
    }
}
