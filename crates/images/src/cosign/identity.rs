//! Who a signing certificate was issued to.

use kanon_api::trust::{Failure, Identity, Pattern};
use kanon_value::Str;
use x509_cert::der::Decode;
use x509_cert::spki::ObjectIdentifier;

use crate::pki::Certificate;
use crate::{OrRefuse, Result, refuse};

/// Fulcio's extensions are numbered below this. The first six are bare text, the later ones DER.
const FULCIO: &str = "1.3.6.1.4.1.57264.1.";
const NAMES: [&str; 6] = [
    "oidcIssuer",
    "githubWorkflowTrigger",
    "githubWorkflowSha",
    "githubWorkflowName",
    "githubWorkflowRepository",
    "githubWorkflowRef",
];
const ISSUER: usize = 1;
const ISSUER_IN_DER: usize = 8;

/// With half an identity, anyone who has an account at the issuer could sign.
pub fn require_whole(identities: &[Identity]) -> Result<()> {
    let is_partial = |it: &Identity| it.subjects.is_empty() || it.issuers.is_empty();
    if identities.is_empty() || identities.iter().any(is_partial) {
        refuse!("a keyless attestor needs both a subject and an issuer to verify a bundle");
    }
    Ok(())
}

pub fn check(
    certificate: &Certificate,
    identities: &[Identity],
    extensions: &[(Str, Str)],
    is_bundle: bool,
) -> Result<()> {
    let mismatches: Vec<Failure> = identities
        .iter()
        .map_while(|one| check_identity(certificate, one, is_bundle).err())
        .collect();
    if !identities.is_empty() && mismatches.len() == identities.len() {
        return Err(Failure::join(&mismatches));
    }
    for (key, wanted) in extensions {
        let named = NAMES.iter().position(|name| name == key).map(|index| index + 1);
        let Some(number) = named.or_else(|| key.strip_prefix(FULCIO)?.parse().ok()) else {
            refuse!("invalid certificate extension {key}");
        };
        let found = extension(certificate, number);
        if !kanon_value::wildcard::matches(wanted, &found) {
            refuse!("extension mismatch: expected {wanted} for key {key}, received {found}");
        }
    }
    Ok(())
}

/// For a bundle, every pattern must match. For an older signature, one of a subject's is enough, and
/// a regular expression takes the place of an exact value.
fn check_identity<'a>(
    certificate: &Certificate,
    identity: &'a Identity,
    is_bundle: bool,
) -> Result<()> {
    let in_force = |patterns: &'a [Pattern]| match patterns {
        [Pattern::Exact(_), regex @ ..] if !is_bundle && !regex.is_empty() => regex,
        all => all,
    };
    let (subjects, names) =
        (in_force(identity.subjects.as_slice()), certificate.alternative_names());
    let mut unmatched = Vec::new();
    for pattern in subjects {
        let results = names.iter().map(|name| matches(pattern, name));
        if !results.collect::<Result<Vec<_>>>()?.contains(&true) {
            unmatched.push(pattern);
        }
    }
    if let Some(first) =
        unmatched.first().filter(|_| is_bundle || unmatched.len() == subjects.len())
    {
        refuse!("subject mismatch: expected {}, received {}", text(first), names.join(", "));
    }
    let issuer = extension(certificate, ISSUER);
    for pattern in in_force(&identity.issuers) {
        if !matches(pattern, &issuer)? {
            refuse!("issuer mismatch: expected {}, received {issuer}", text(pattern));
        }
    }
    Ok(())
}

fn text((Pattern::Exact(text) | Pattern::Wildcard(text) | Pattern::Regex(text)): &Pattern) -> &str {
    text
}

/// Far more than a pattern for an identity takes.
const MAX_PATTERN_STEPS: u64 = 1_000_000;

fn matches(pattern: &Pattern, found: &str) -> Result<bool> {
    Ok(match pattern {
        Pattern::Exact(wanted) => wanted == found,
        Pattern::Wildcard(wanted) => kanon_value::wildcard::matches(wanted, found),
        Pattern::Regex(wanted) => {
            let budget = kanon_value::Budget::new(MAX_PATTERN_STEPS, kanon_value::Budget::BYTES);
            kanon_value::re2::cached(wanted, &budget)
                .and_then(|regex| Ok(regex.is_match(found, &budget)?))
                .or_refuse(&format!("invalid regexp {wanted}"))?
        }
    })
}

/// Empty if the certificate does not have it.
fn extension(certificate: &Certificate, number: usize) -> String {
    match ObjectIdentifier::new(&format!("{FULCIO}{number}"))
        .ok()
        .and_then(|oid| certificate.raw_extension(oid))
    {
        Some(bytes) if number <= NAMES.len() => String::from_utf8_lossy(bytes).into_owned(),
        Some(der) => String::from_der(der).unwrap_or_default(),
        None if number == ISSUER => extension(certificate, ISSUER_IN_DER),
        None => String::new(),
    }
}
