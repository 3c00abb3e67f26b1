//! An image verification names its images, and changes nothing while it only audits.

use kanon_api::classic as api;
use kanon_value::FieldPath;

use super::attestors;
use super::review::{Review, each};
use super::rules::Rule;

pub(super) fn check(rule: &Rule<'_>, review: &mut Review<'_>) {
    let api::Rule { name, image_extractors, verify_images, .. } = rule.rule;
    let mut extractors = image_extractors.values().flatten();
    if verify_images.is_empty() && !image_extractors.is_empty() {
        let cause = format!(
            "Invalid rule spec for rule '{name}', imageExtractors can only be defined for verifyImages rule"
        );
        review.refuse(&rule.path.join("imageExtractors"), cause);
    } else if verify_images.iter().any(|it| it.mutate_digest)
        && extractors.any(|it| !it.jmes_path.is_empty())
    {
        let cause = "jmespath may not be used in an image extractor when mutating digests with verify images";
        review.refuse(&rule.path.join("imageExtractors"), cause);
    }
    // As in Kyverno, an entry that sets no action goes by the last one that did.
    let mut action = rule.spec.validation_failure_action;
    for (verification, path) in each(verify_images, &rule.path, "verifyImages") {
        action = verification.failure_action.unwrap_or(action);
        if action == api::FailureAction::Audit && verification.mutate_digest {
            let detail = "mutateDigest must be set to false for ‘Audit’ failure action";
            review.invalid(&path.join("mutateDigest"), true, detail);
        }
        check_verification(verification, &path, review);
    }
}

fn check_verification(
    verification: &api::ImageVerification,
    path: &FieldPath,
    review: &mut Review<'_>,
) {
    if verification.image_references.is_empty() && verification.image.is_empty() {
        review.refuse(path, "An image reference is required");
    }
    for (set, path) in each(&verification.attestors, path, "attestors") {
        attestors::check(set, &path, review);
        if verification.r#type == api::ImageVerificationType::Notary {
            attestors::check_notary(set, &path, review);
        }
    }
    for (attestation, path) in each(&verification.attestations, path, "attestations") {
        for (set, path) in each(&attestation.attestors, &path, "attestors") {
            attestors::check(set, &path, review);
        }
        let kind = &attestation.predicate_type;
        if !kind.is_empty() {
            review.warn(format!(
                "predicateType has been deprecated use 'type: {kind}' instead of 'predicateType: {kind}'"
            ));
        }
    }
}
