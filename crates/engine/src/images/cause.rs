use std::fmt;

use kanon_api::trust::Failure;
use kanon_value::Str;

/// Why a rule about images or a signed manifest came to its outcome.
#[derive(Clone, Debug)]
pub enum Cause {
    Signed {
        image: Str,
    },
    Attested {
        image: Str,
    },
    /// The attestations passed the entry's `validate`.
    Validated {
        rule: Str,
    },
    Pinned,
    /// The entry's references do not select the image, or with `listed` its `skipImageReferences` do.
    Skipped {
        image: Str,
        policy: Str,
        rule: Str,
        listed: bool,
    },
    NotVerified {
        image: Str,
        failure: Failure,
    },
    NotAttested {
        verified: usize,
        required: usize,
        failure: Failure,
    },
    Denied(Failure),
    NotPinned(Failure),
    /// The object's images, or the rule's variables, could not be read.
    Unreadable(String),
    MissingDigest {
        image: Str,
    },
    Unverified {
        image: Str,
    },
    AllVerified {
        skipped: Vec<Str>,
    },
    AllSkipped {
        skipped: Vec<Str>,
    },
    /// An ImageValidatingPolicy passed its validations, but no policy verified `images`.
    Required {
        images: Vec<Str>,
        first_was_tried: bool,
    },
    /// A later policy verified them.
    RequiredByAnother,
    /// An ImageValidatingPolicy has no verdict, because a server gave no answer.
    Outage(String),
    /// One report for each attestor set.
    ManifestVerified(Vec<String>),
    ManifestNotVerified(Failure),
    ManifestDryRun,
}

impl Cause {
    /// Whether admission shows this as a warning, whatever the outcome.
    pub fn is_warning(&self) -> bool {
        matches!(self, Self::Skipped { listed: true, .. })
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Signed { image } => write!(out, "verified image signatures for {image}"),
            Self::Attested { image } => write!(out, "verified image attestations for {image}"),
            Self::Validated { rule } => {
                write!(out, "verifyImages validation is passed in {rule} rule")
            }
            Self::Pinned => out.write_str("mutated image digest"),
            Self::Skipped { image, policy, rule, .. } => {
                write!(
                    out,
                    "skipping image reference image {image}, policy {policy} ruleName {rule}"
                )
            }
            Self::NotVerified { image, failure } => {
                write!(out, "failed to verify image {image}: {failure}")
            }
            Self::NotAttested { verified, required, failure } => write!(
                out,
                "image attestations verification failed, verifiedCount: {verified}, requiredCount: {required}, error: {failure}"
            ),
            Self::Denied(failure) => write!(out, "validation in verifyImages failed: {failure}"),
            Self::NotPinned(failure) => write!(out, "failed to update digest: {failure}"),
            Self::Unreadable(cause) | Self::Outage(cause) => out.write_str(cause),
            Self::MissingDigest { image } => write!(out, "missing digest for {image}"),
            Self::Unverified { image } => write!(out, "unverified image {image}"),
            Self::AllVerified { skipped } if skipped.is_empty() => out.write_str("image verified"),
            Self::AllVerified { skipped } => {
                write!(out, "image verified, skipped images: {}", skipped.join(" "))
            }
            Self::AllSkipped { skipped } => {
                write!(out, "image skipped, skipped images: {}", skipped.join(" "))
            }
            Self::Required { images, first_was_tried } => {
                let image = images.first().map_or("", Str::as_str);
                if *first_was_tried {
                    write!(out, "image {image} failed signature or attestation verification")
                } else {
                    write!(
                        out,
                        "image {image} is not verified: no policy performed a signature or attestation check on it"
                    )
                }
            }
            Self::RequiredByAnother => out.write_str("success"),
            Self::ManifestVerified(sets) => {
                write!(out, "verified manifest signatures; {}", sets.join(","))
            }
            Self::ManifestNotVerified(Failure::Refused(cause)) => out.write_str(cause),
            Self::ManifestNotVerified(cause) => {
                write!(out, "error occurred during manifest verification: {cause}")
            }
            Self::ManifestDryRun => out.write_str("allowed because of DryRun request"),
        }
    }
}
