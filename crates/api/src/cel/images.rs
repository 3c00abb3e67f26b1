use std::collections::BTreeMap;

use kanon_value::Str;

use super::{EvaluationSettings, ImageValidatingAutogen, WebhookConfiguration};
use crate::admission::{
    AuditAnnotation, FailurePolicy, MatchCondition, MatchResources, Validation, ValidationAction,
    Variable,
};
use crate::classic::ImageRegistryCredentials;
use crate::typed::Literal::{Bool, EmptyObject, Text};

records! {
    /// Which images to check, and what is required of them.
    pub struct ImageValidatingPolicySpec {
        #[field(atomic)]
        pub match_constraints: Option<MatchResources>,
        /// The policy is skipped unless these all hold.
        pub match_conditions: Vec<MatchCondition>,
        /// The images to check. Without this list, all are.
        pub match_image_references: Vec<MatchImageReference>,
        /// Where else images are found. Each expression gives a list, read as `images.NAME`.
        pub images: Vec<Variable>,
        /// Values that expressions read as `variables.NAME`.
        pub variables: Vec<Variable>,
        /// Signers, read as `attestors.NAME`.
        #[field(required)]
        pub attestors: Vec<Attestor>,
        /// Types of signed statement, read as `attestations.NAME`.
        pub attestations: Vec<Attestation>,
        /// Tests, run in order until one fails.
        #[field(required)]
        pub validations: Vec<Validation>,
        /// Deny (the default) refuses a failing request, Warn warns the client, and Audit only reports.
        #[field(unique)]
        pub validation_actions: Vec<ValidationAction>,
        #[field(default(EmptyObject))]
        pub validation_configurations: ValidationConfigurations,
        pub credentials: Option<ImageRegistryCredentials>,
        /// Values to record with a result.
        pub audit_annotations: Vec<AuditAnnotation>,
        /// Fail (the default) refuses a request if the policy cannot be evaluated. Ignore admits it.
        pub failure_policy: Option<FailurePolicy>,
        pub evaluation: EvaluationSettings,
        pub autogen: ImageValidatingAutogen,
        pub webhook_configuration: WebhookConfiguration,
    }

    /// Selects images, by either `glob` or `expression`.
    #[constraint(ExactlyOne("glob", "expression"))]
    pub struct MatchImageReference {
        /// An image reference with wildcards.
        pub glob: Str,
        /// A CEL test of the reference `ref`.
        pub expression: Str,
    }

    /// What is required of digests.
    pub struct ValidationConfigurations {
        /// Whether an image without a digest is pinned to the one that was verified.
        #[field(default(Bool(true)))]
        pub mutate_digest: bool,
        /// Whether an image must have a digest.
        #[field(default(Bool(true)))]
        pub verify_digest: bool,
        /// Whether an image that was not verified fails.
        #[field(default(Bool(true)))]
        pub required: bool,
    }

    /// A type of signed statement: either `intoto` or `referrer`.
    pub struct Attestation {
        /// The name by which expressions refer to it.
        #[field(required)]
        pub name: Str,
        /// An in-toto statement.
        pub intoto: Option<AttestationType>,
        /// An OCI referrer.
        pub referrer: Option<AttestationType>,
    }

    /// Identifies a statement.
    pub struct AttestationType {
        /// The predicate type or artifact type.
        #[field(required)]
        pub r#type: Str,
    }

    /// A signer: either `cosign` or `notary`.
    #[constraint(ExactlyOne("cosign", "notary"))]
    pub struct Attestor {
        /// The name by which expressions refer to it.
        #[field(required)]
        pub name: Str,
        pub cosign: Option<Cosign>,
        pub notary: Option<Notary>,
    }

    /// Text that is either given or computed.
    #[constraint(ExactlyOne("value", "expression"))]
    pub struct StringOrExpression {
        /// The text.
        pub value: Str,
        /// A CEL expression that gives the text.
        pub expression: Str,
    }

    /// A signer who uses Notary.
    pub struct Notary {
        /// PEM certificates to trust.
        pub certs: Option<StringOrExpression>,
        /// PEM certificates of timestamp authorities to trust.
        pub tsa_certs: Option<StringOrExpression>,
    }

    /// A signer who uses Cosign, known by one of `key`, `keyless` and `certificate`.
    pub struct Cosign {
        pub key: Option<Key>,
        pub keyless: Option<Keyless>,
        pub certificate: Option<Certificate>,
        pub source: Option<Source>,
        pub ctlog: Option<CtLog>,
        pub tuf: Option<Tuf>,
        /// A Sigstore trusted root, as JSON.
        pub trusted_root: Option<StringOrExpression>,
        /// Annotations that the signature must carry.
        pub annotations: BTreeMap<Str, Str>,
    }

    /// A public key.
    pub struct Key {
        /// The key, in PEM.
        pub data: Str,
        /// A CEL expression that gives the key.
        pub expression: Str,
        /// The URI of a key in a key management service.
        pub kms: Str,
        /// The hash: sha224, sha256 (the default), sha384 or sha512.
        pub hash_algorithm: Str,
    }

    /// Identities in short-lived certificates.
    pub struct Keyless {
        /// One of these must have signed.
        #[field(required)]
        pub identities: Vec<Identity>,
        /// PEM roots to trust instead of Sigstore's.
        pub roots: Str,
        /// Extensions that the certificate must have.
        pub additional_extensions: BTreeMap<Str, Str>,
    }

    /// An OIDC identity.
    pub struct Identity {
        /// The issuer.
        pub issuer: Str,
        /// A regular expression for the issuer.
        pub issuer_reg_exp: Str,
        /// The subject.
        pub subject: Str,
        /// A regular expression for the subject.
        pub subject_reg_exp: Str,
        /// A CEL expression that gives the subject.
        pub subject_expression: Str,
    }

    /// A signer's certificate.
    pub struct Certificate {
        /// The certificate, in PEM.
        pub cert: Option<StringOrExpression>,
        /// PEM certificates that it must chain to.
        pub cert_chain: Option<StringOrExpression>,
    }

    /// Where signatures are kept.
    pub struct Source {
        /// The repository, if not the image's own.
        pub repository: Str,
        /// What the tags of signatures start with.
        pub tag_prefix: Str,
        /// Secrets with credentials for the repository.
        #[field(rename("PullSecrets"))]
        pub pull_secrets: Vec<PullSecret>,
    }

    /// An image pull Secret.
    pub struct PullSecret {
        /// Its name.
        #[field(default(Text("")))]
        pub name: Str,
    }

    /// The transparency logs.
    pub struct CtLog {
        /// The address of Rekor.
        pub url: Str,
        /// Rekor's PEM public key.
        pub rekor_pub_key: Str,
        /// The certificate log's PEM public key.
        pub ct_log_pub_key: Str,
        /// The PEM chain of a timestamp authority.
        pub tsa_cert_chain: Str,
        /// Accepts a signature that is not in Rekor.
        pub insecure_ignore_tlog: bool,
        /// Accepts a certificate without proof that it was logged.
        #[field(rename("insecureIgnoreSCT"))]
        pub insecure_ignore_sct: bool,
    }

    /// A TUF repository that serves the trusted root of a private Sigstore.
    pub struct Tuf {
        /// Its address.
        pub mirror: Str,
        pub root: TufRoot,
    }

    /// The repository's first root.json.
    pub struct TufRoot {
        /// Its URL or path.
        pub path: Str,
        /// Its contents, in base64.
        pub data: Str,
    }
}
