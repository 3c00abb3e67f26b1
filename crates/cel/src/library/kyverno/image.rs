//! Image references. This library follows go-containerregistry, whose grammar and defaults
//! (`index.docker.io`, `library/`) differ from those that classic rules see.

use crate::EvalError;
use crate::error::{Fallible, fail};
use crate::library::kubernetes::url::parse_authority;
use crate::library::{Call, Function, function};
use crate::val::{Opaque, Val};

const DOCKER_HUB: &str = "index.docker.io";

pub(crate) const FUNCTIONS: &[Function] = &[
    function("image|parseImageReference(string) kyverno.image", |call| {
        match Image::parse(call.str(0)?) {
            Some(image) => call.opaque(Opaque::Image(Box::new(image))),
            None => fail!("could not parse reference: {}", call.str(0)?),
        }
    }),
    function("isImage(string) bool", |call| Ok(Val::Bool(Image::parse(call.str(0)?).is_some()))),
    function("<kyverno.image>.containsDigest() bool", |call| {
        Ok(Val::Bool(!image(call)?.digest.is_empty()))
    }),
    function("<kyverno.image>.registry() string", |call| Ok(Val::String(&image(call)?.registry))),
    function("<kyverno.image>.repository() string", |call| {
        Ok(Val::String(&image(call)?.repository))
    }),
    function("<kyverno.image>.identifier() string", |call| {
        image(call).map(|it| Val::String(if it.digest.is_empty() { &it.tag } else { &it.digest }))
    }),
    function("<kyverno.image>.tag() string", |call| Ok(Val::String(&image(call)?.tag))),
    function("<kyverno.image>.digest() string", |call| Ok(Val::String(&image(call)?.digest))),
];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Image {
    pub text: String,
    registry: String,
    repository: String,
    /// `latest` if the text has neither a tag nor a digest.
    tag: String,
    digest: String,
}

fn image<'a>(call: &Call<'_, 'a>) -> Fallible<&'a Image> {
    if let Opaque::Image(image) = call.own(0)? { Ok(image) } else { Err(EvalError::no_overload()) }
}

fn is_made_of(
    text: &str,
    lengths: std::ops::RangeInclusive<usize>,
    allowed: fn(u8) -> bool,
) -> bool {
    lengths.contains(&text.len()) && text.bytes().all(allowed)
}

impl Image {
    fn parse(text: &str) -> Option<Self> {
        let (tagged, digest) = text.split_once('@').map_or((text, None), |it| (it.0, Some(it.1)));
        let (name, tag) =
            tagged.rsplit_once(':').filter(|it| !it.1.contains('/')).unwrap_or((tagged, "latest"));
        let has_registry = |first: &str| first == "localhost" || first.contains(['.', ':']);
        let (registry, path) = match name.split_once('/').filter(|it| has_registry(it.0)) {
            Some(("docker.io", path)) => (DOCKER_HUB, path),
            parts => parts.unwrap_or((DOCKER_HUB, name)),
        };
        let is_digest = |digest: &str| {
            let hex = digest.strip_prefix("sha256:").unwrap_or_default();
            is_made_of(hex, 64..=64, |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
        };
        let is_valid = digest.is_none_or(is_digest)
            && is_made_of(tag, 1..=128, |byte| {
                byte.is_ascii_alphanumeric() || b"_-.".contains(&byte)
            })
            && is_made_of(
                path,
                2..=255,
                |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_' | b'-' | b'.' | b'/'),
            )
            && parse_authority("", registry).is_ok_and(|host| host == registry);
        let is_official = registry == DOCKER_HUB && !path.contains('/');
        is_valid.then(|| Self {
            text: text.into(),
            registry: registry.into(),
            repository: [if is_official { "library/" } else { "" }, path].concat(),
            tag: if digest.is_some() && name == tagged { "" } else { tag }.into(),
            digest: digest.unwrap_or_default().into(),
        })
    }
}
