use std::collections::BTreeMap;

use kanon_value::{Str, Value};

use super::{AnyAllConditions, Deny, FailureAction, ImageRegistryCredentials};
use crate::typed::Literal::{Bool, Text};

enumerations! {
    /// The format of signatures.
    pub enum ImageVerificationType {
        Cosign = "Cosign",
        SigstoreBundle = "SigstoreBundle",
        Notary = "Notary",
    }
}

records! {
    /// What is required of some images.
    pub struct ImageVerification {
        /// The format of the signatures. The default is Cosign.
        pub r#type: ImageVerificationType,
        /// The images to check, with wildcards.
        pub image_references: Vec<Str>,
        /// Images to leave out, with wildcards.
        pub skip_image_references: Vec<Str>,
        /// Who must have signed the image. Every set must be satisfied.
        pub attestors: Vec<AttestorSet>,
        /// Signed statements that the image must have.
        pub attestations: Vec<Attestation>,
        pub validate: Option<ImageValidation>,
        /// Audit reports a failure. Enforce also refuses the request.
        pub failure_action: Option<FailureAction>,
        /// The repository that holds the signatures, if not the image's own.
        pub repository: Str,
        /// Whether Cosign signatures are found as OCI 1.1 referrers.
        #[field(rename("cosignOCI11"))]
        pub cosign_oci11: bool,
        pub image_registry_credentials: Option<ImageRegistryCredentials>,
        /// Whether an image without a digest is pinned to the one that was verified.
        #[field(default(Bool(true)))]
        pub mutate_digest: bool,
        /// Whether an image must have a digest.
        #[field(default(Bool(true)))]
        pub verify_digest: bool,
        /// Whether an image that was not verified fails.
        #[field(default(Bool(true)))]
        pub required: bool,
        /// Whether a recent verification of the same image may be reused.
        #[field(default(Bool(true)))]
        pub use_cache: bool,
        /// The older form of `imageReferences`.
        pub image: Str,
        /// The older form of an attestor's `keys.publicKeys`.
        pub key: Str,
        /// The older form of an attestor's `keyless.roots`.
        pub roots: Str,
        /// The older form of an attestor's `keyless.subject`.
        pub subject: Str,
        /// The older form of an attestor's `keyless.issuer`.
        pub issuer: Str,
        /// The older form of an attestor's `annotations`.
        pub annotations: BTreeMap<Str, Str>,
        /// The older form of an attestor's `keyless.additionalExtensions`.
        pub additional_extensions: BTreeMap<Str, Str>,
    }

    /// A test across the named attestations.
    pub struct ImageValidation {
        /// What to say on failure.
        pub message: Str,
        pub deny: Option<Deny>,
    }

    /// A signed statement about an image.
    pub struct Attestation {
        /// The variable by which `validate` reads the statement.
        pub name: Str,
        /// The predicate type or artifact type.
        pub r#type: Str,
        /// The older form of `type`.
        pub predicate_type: Str,
        /// Who must have signed it.
        pub attestors: Vec<AttestorSet>,
        /// Tests of the predicate that must all pass.
        #[field(shaped(&Vec::<AnyAllConditions>::SHAPE))]
        pub conditions: Vec<Value>,
    }

    /// Signers, of whom some or all must have signed.
    pub struct AttestorSet {
        /// How many entries must verify. The default is all.
        #[field(minimum(1))]
        pub count: Option<i64>,
        /// The signers.
        pub entries: Vec<Attestor>,
    }

    /// A signer: one of `keys`, `certificates`, `keyless` and `attestor`.
    pub struct Attestor {
        pub keys: Option<StaticKeyAttestor>,
        pub certificates: Option<CertificateAttestor>,
        pub keyless: Option<KeylessAttestor>,
        /// A nested set, with `count` and `entries`.
        pub attestor: Option<Value>,
        /// Annotations that the signature must carry.
        pub annotations: BTreeMap<Str, Str>,
        /// The repository that holds this signer's signatures.
        pub repository: Str,
        /// The hash: sha224, sha256, sha384 or sha512.
        #[field(default(Text("sha256")))]
        pub signature_algorithm: Str,
    }

    /// A signer known by public key.
    pub struct StaticKeyAttestor {
        /// PEM public keys, or `k8s://namespace/name` for a Secret.
        pub public_keys: Str,
        /// The URI of a key in a key management service.
        pub kms: Str,
        pub secret: Option<SecretReference>,
        /// The older place of the entry's `signatureAlgorithm`.
        #[field(default(Text("sha256")))]
        pub signature_algorithm: Str,
        pub rekor: Option<Rekor>,
        pub ctlog: Option<CtLog>,
    }

    /// A Secret with the public key in `cosign.pub`.
    pub struct SecretReference {
        /// Its name.
        #[field(required)]
        pub name: Str,
        /// Its namespace.
        #[field(required)]
        pub namespace: Str,
    }

    /// A signer known by certificate.
    pub struct CertificateAttestor {
        /// The signer's PEM certificate.
        pub cert: Str,
        /// PEM certificates that it must chain to.
        pub cert_chain: Str,
        pub rekor: Option<Rekor>,
        pub ctlog: Option<CtLog>,
    }

    /// A signer known by the identity in a short-lived certificate.
    pub struct KeylessAttestor {
        /// The OIDC issuer, with wildcards.
        pub issuer: Str,
        /// A regular expression for the issuer.
        pub issuer_reg_exp: Str,
        /// The identity, with wildcards.
        pub subject: Str,
        /// A regular expression for the identity.
        pub subject_reg_exp: Str,
        /// PEM roots to trust instead of Sigstore's.
        pub roots: Str,
        /// Extensions that the certificate must have.
        pub additional_extensions: BTreeMap<Str, Str>,
        pub rekor: Option<Rekor>,
        pub ctlog: Option<CtLog>,
    }

    /// The transparency log of signatures.
    pub struct Rekor {
        /// Its address.
        pub url: Str,
        /// Its PEM public key.
        pub pubkey: Str,
        /// Accepts a signature that is not in the log.
        pub ignore_tlog: bool,
    }

    /// The transparency log of certificates.
    pub struct CtLog {
        /// Its PEM public key.
        pub pubkey: Str,
        /// Accepts a certificate without proof that it was logged.
        #[field(rename("ignoreSCT"))]
        pub ignore_sct: bool,
        /// The PEM chain of a timestamp authority.
        pub tsa_cert_chain: Str,
    }

    /// Where a resource holds images.
    pub struct ImageExtractor {
        /// A slash-separated path, in which `*` stands for each element.
        #[field(required)]
        pub path: Str,
        /// The field at the path that holds the image, if the path leads to an object.
        pub value: Str,
        /// The group under `images`. The default is "custom".
        pub name: Str,
        /// The field at the path that names the image within the group.
        pub key: Str,
        /// Turns the text that was found into an image reference.
        pub jmes_path: Str,
    }
}
