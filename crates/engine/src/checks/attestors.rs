//! A set of attestors must be satisfiable, and each entry must say what it trusts.

use kanon_api::classic as api;
use kanon_value::FieldPath;

use super::review::{Review, each};

pub(super) fn check(set: &api::AttestorSet, path: &FieldPath, review: &mut Review<'_>) {
    if set.entries.is_empty() {
        review.refuse(path, "An entry is required");
    } else if set.count.is_some_and(|count| count > set.entries.len() as i64) {
        review.refuse(&path.join("count"), "Count cannot exceed length of entries");
    }
    for (entry, path) in each(&set.entries, path, "entries") {
        let (field, cause) =
            match (&entry.keys, &entry.certificates, &entry.keyless, &entry.attestor) {
                (Some(keys), None, None, None) => ("keys", keys_problem(keys)),
                (None, Some(it), None, None) => {
                    let is_empty = it.cert.is_empty() && it.cert_chain.is_empty();
                    ("certificates", is_empty.then_some("cert or certChain required"))
                }
                // With neither `rekor` nor `roots`, it means the public Sigstore instance.
                (None, None, Some(keyless), None) => {
                    let lacks_url =
                        keyless.rekor.as_ref().is_some_and(|rekor| rekor.url.is_empty());
                    ("keyless", lacks_url.then_some("An URL is required"))
                }
                (None, None, None, Some(nested)) => {
                    let path = path.join("attestor");
                    if let Some(nested) = review.accept(kanon_api::decode(nested, &path)) {
                        check(&nested, &path, review);
                    }
                    continue;
                }
                _ => {
                    review.refuse(
                        &path,
                        "keys, certificates, keyless, or a nested attestor is required",
                    );
                    continue;
                }
            };
        if let Some(cause) = cause {
            review.refuse(&path.join(field), cause);
        }
    }
}

fn keys_problem(keys: &api::StaticKeyAttestor) -> Option<&'static str> {
    if keys.public_keys.is_empty() {
        let is_empty = keys.kms.is_empty() && keys.secret.is_none();
        return is_empty.then_some("A public key, kms key or secret is required");
    }
    let known = ["", "sha224", "sha256", "sha384", "sha512"];
    (!known.contains(&&*keys.signature_algorithm)).then_some("Invalid signature algorithm provided")
}

pub(super) fn check_notary(set: &api::AttestorSet, path: &FieldPath, review: &mut Review<'_>) {
    for (entry, path) in each(&set.entries, path, "entries") {
        if entry.keyless.is_some() {
            review.refuse(&path.join("keyless"), "Keyless field is not allowed for type notary");
        }
        if entry.keys.is_some() {
            review.refuse(&path.join("keys"), "Keys field is not allowed for type notary");
        }
    }
}
