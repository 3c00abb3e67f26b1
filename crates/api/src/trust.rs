//! The questions that the engine asks about images and signed manifests, and their answers.
//!
//! Every kind of policy is reduced to these types, so one verifier serves them all. An empty string
//! is an unset one.

use kanon_value::{Str, Value};
use serde::Serialize;

/// Why a verification or a registry lookup failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// A definite no: the image or signature is absent, forbidden, or not signed as required.
    #[error("{0}")]
    Refused(String),
    /// No answer: a server is slow, down, overloaded or sends bad data.
    #[error("{0}")]
    Unavailable(String),
}

impl Failure {
    pub fn refused(cause: impl ToString) -> Self {
        Self::Refused(cause.to_string())
    }

    pub fn unavailable(cause: impl ToString) -> Self {
        Self::Unavailable(cause.to_string())
    }

    pub fn is_unavailable(&self) -> bool {
        matches!(self, Self::Unavailable(_))
    }

    #[must_use]
    pub fn context(self, prefix: impl std::fmt::Display) -> Self {
        match self {
            Self::Refused(cause) => Self::Refused(format!("{prefix}: {cause}")),
            Self::Unavailable(cause) => Self::Unavailable(format!("{prefix}: {cause}")),
        }
    }

    /// Combines the failures of alternatives. It is a refusal only if all of them are.
    pub fn join(failures: &[Self]) -> Self {
        let mut causes: Vec<String> = failures.iter().map(Self::to_string).collect();
        causes.dedup();
        let cause = causes.join("; ");
        if failures.iter().any(Self::is_unavailable) {
            Self::Unavailable(cause)
        } else {
            Self::Refused(cause)
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct SecretName {
    /// Empty for the controller's own.
    pub namespace: Str,
    pub name: Str,
}

impl SecretName {
    /// Reads `name` or `namespace/name`.
    pub fn parse(text: &str, default_namespace: &str) -> Self {
        let text = text.strip_prefix('/').unwrap_or(text);
        let (namespace, name) = text.split_once('/').unwrap_or((default_namespace, text));
        Self { namespace: namespace.into(), name: name.into() }
    }
}

/// A source of registry credentials outside the cluster's Secrets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Provider {
    /// Docker's configuration file and credential helpers.
    Default,
    Amazon,
    Azure,
    Google,
    GitHub,
}

impl Provider {
    pub const ALL: [Self; 5] =
        [Self::Default, Self::Amazon, Self::Azure, Self::Google, Self::GitHub];
}

impl std::str::FromStr for Provider {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match name {
            "default" => Ok(Self::Default),
            "amazon" => Ok(Self::Amazon),
            "azure" => Ok(Self::Azure),
            "google" => Ok(Self::Google),
            "github" => Ok(Self::GitHub),
            _ => Err(format!(
                "unknown provider {name:?}: expected default, amazon, azure, google or github"
            )),
        }
    }
}

/// How to reach a registry. The operator's settings are added to these.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Credentials {
    pub secrets: Vec<SecretName>,
    pub providers: Vec<Provider>,
    /// Whether a registry may use plain HTTP, or a certificate that nobody vouches for.
    pub allow_insecure: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Image {
    pub reference: Str,
    pub credentials: Credentials,
}

/// What a registry holds about an image.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ImageData {
    pub registry: Str,
    pub repository: Str,
    /// Of the index, if there is one.
    pub digest: Str,
    /// Null for an image of one platform.
    pub index: Value,
    pub manifest: Value,
    pub config: Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub enum HashAlgorithm {
    Sha224,
    #[default]
    Sha256,
    Sha384,
    Sha512,
}

impl std::str::FromStr for HashAlgorithm {
    type Err = Failure;

    fn from_str(name: &str) -> Result<Self, Failure> {
        match name {
            "sha224" => Ok(Self::Sha224),
            "" | "sha256" => Ok(Self::Sha256),
            "sha384" => Ok(Self::Sha384),
            "sha512" => Ok(Self::Sha512),
            _ => Err(Failure::Refused(format!("invalid signature algorithm provided {name}"))),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum KeySource {
    Pem(Str),
    /// The `cosign.pub` of a Secret.
    Secret(SecretName),
    /// A cosign key URI, such as `awskms:///alias/name` or `file:///keys/cosign.pub`.
    Kms(Str),
    /// What one of those holds, in PEM. Any of its versions may have signed.
    Versions(Vec<Str>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum Pattern {
    Exact(Str),
    Wildcard(Str),
    /// RE2, not anchored.
    Regex(Str),
}

/// Who a certificate must have been issued to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Identity {
    /// For the certificate's alternative names. A bundle's must match all, an older signature's one.
    pub subjects: Vec<Pattern>,
    /// All must match.
    pub issuers: Vec<Pattern>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum Signer {
    Key(KeySource),
    /// The key of this certificate, which `chain` must vouch for if it is set.
    Certificate {
        certificate: Str,
        chain: Str,
    },
    /// Any certificate under `roots`, or without them under the trust root's authorities, that has
    /// the `extensions` and, if there are any, one of the `identities`.
    Authority {
        roots: Str,
        identities: Vec<Identity>,
        extensions: Vec<(Str, Str)>,
    },
}

/// A transparency log's part in a verification.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Log {
    pub ignored: bool,
    /// PEM, in place of the trust root's keys.
    pub key: Str,
    /// Where to look up a signature that carries no proof.
    pub url: Str,
}

/// The root that a TUF client starts from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub enum TufRoot {
    #[default]
    PublicSigstore,
    /// A file or URL.
    Location(Str),
    Base64(Str),
}

/// Where Sigstore's authorities and log keys come from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub enum TrustRoot {
    /// The operator's choice, by default public Sigstore.
    #[default]
    Configured,
    Tuf {
        mirror: Str,
        root: TufRoot,
    },
    /// The text of a `trusted_root.json`.
    Inline(Str),
}

/// Where cosign's signatures are looked for, and what counts as one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub enum Layout {
    /// The `.sig` and `.att` tags, then referrers. A bundle signs an image if `cosign sign` made it.
    #[default]
    TagsFirst,
    /// Referrers, then the tags unless there are bundles and all fail. Any statement about an image
    /// signs it.
    BundlesFirst,
    /// Any bundle about an image signs it, and nothing else does.
    BundlesOnly,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Cosign {
    pub signer: Signer,
    pub hash: HashAlgorithm,
    pub rekor: Log,
    pub certificate_log: Log,
    /// The timestamp authority's PEM chain, in addition to the trust root's.
    pub timestamp_chain: Str,
    pub root: TrustRoot,
    pub layout: Layout,
    pub tag_prefix: Str,
}

impl Cosign {
    /// Trusts `signer`, with every check on.
    pub fn new(signer: Signer) -> Self {
        let (hash, rekor, certificate_log, timestamp_chain, root, layout, tag_prefix) =
            Default::default();
        Self { signer, hash, rekor, certificate_log, timestamp_chain, root, layout, tag_prefix }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum Scheme {
    Cosign(Box<Cosign>),
    /// Strict verification against these PEM trust stores.
    Notary {
        certificates: Str,
        timestamp_certificates: Str,
    },
    /// Reads a referrer without asking who made it. It signs no image.
    Unsigned,
}

/// One party whose signature is wanted.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Attestor {
    pub scheme: Scheme,
    /// Where the signatures are, if not beside the image.
    pub repository: Str,
    /// What the signed content must say.
    pub annotations: Vec<(Str, Str)>,
}

/// Which cached answers may be reused. An outage is never cached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reuse {
    Nothing,
    /// Only signatures that passed, since a statement may be what a policy refuses.
    #[default]
    Passes,
    /// Everything, for a first try, so that no request is made if the policy passes on that.
    PassesAndRefusals,
}

impl Reuse {
    pub fn allows(self, verdict: &Result<Vec<Value>, Failure>) -> bool {
        match self {
            Self::Nothing => false,
            Self::Passes => verdict.as_ref().is_ok_and(Vec::is_empty),
            Self::PassesAndRefusals => true,
        }
    }
}

/// Did `attestor` sign `image`, or attest something about it?
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Check {
    /// Its reference has a digest.
    pub image: Image,
    pub attestor: Attestor,
    /// A predicate type, or for Notary an artifact type. `None` asks for the image's signature.
    pub attestation: Option<Str>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Answer {
    /// The verified in-toto statements, oldest first, or the referrer's content. Empty for a signature.
    pub verdict: Result<Vec<Value>, Failure>,
    /// Whether this comes from an earlier request.
    pub reused: bool,
}

/// One signature of a manifest, as its annotations encode it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ManifestSignature {
    pub signature: Str,
    pub certificate: Str,
    pub log_entry: Str,
}

/// Where the signed form of a Kubernetes object is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ManifestSource {
    Annotations { message: Str, signatures: Vec<ManifestSignature> },
    Image(Image),
}

#[derive(Clone, Debug, PartialEq)]
pub struct SignedManifests {
    pub documents: Vec<Value>,
    /// The certificate's subject; empty for a key.
    pub signer: Str,
}
