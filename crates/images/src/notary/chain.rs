//! The specification's rules for the certificates that sign code and timestamps.

use x509_cert::der::oid::db::rfc5280;
use x509_cert::ext::pkix::{BasicConstraints, KeyUsage, KeyUsages};
use x509_cert::spki::ObjectIdentifier;

use crate::pki::Certificate;
use crate::{Result, refuse};

const NOT_CODE_SIGNING: [ObjectIdentifier; 5] = [
    rfc5280::ID_KP_SERVER_AUTH,
    rfc5280::ID_KP_CLIENT_AUTH,
    rfc5280::ID_KP_EMAIL_PROTECTION,
    rfc5280::ID_KP_TIME_STAMPING,
    rfc5280::ID_KP_OCSP_SIGNING,
];

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Code,
    /// The leaf's extended usage is checked with its token.
    Timestamps,
}

/// The chain must be in order, from a leaf for `purpose` to a self-signed root.
pub fn check(chain: &[Certificate], purpose: Purpose) -> Result<()> {
    for (position, certificate) in chain.iter().enumerate() {
        let (name, issuer) = (certificate.name(), chain.get(position + 1));
        if !certificate.is_issued_by(issuer.unwrap_or(certificate)) {
            refuse!("the certificate chain is broken at {name:?}");
        }
        if issuer.is_some() && certificate.is_issued_by(certificate) {
            refuse!("the certificate chain goes on after {name:?}, which is self-signed");
        }
        certificate.check_extensions()?;
        match position.checked_sub(1) {
            None => check_leaf(certificate, purpose)?,
            Some(authorities_below) => check_authority(certificate, authorities_below)?,
        }
        if purpose == Purpose::Code && !certificate.is_critical::<KeyUsage>() {
            refuse!("certificate {name:?} must have a critical key usage");
        }
    }
    Ok(())
}

/// The one algorithm that a key of this size may use. `None` if it is not an RSA key.
pub fn rsa_algorithm(leaf: &Certificate) -> Result<Option<&'static str>> {
    match leaf.rsa_key_bytes().map(|bytes| bytes * 8) {
        None => Ok(None),
        Some(2048) => Ok(Some("PS256")),
        Some(3072) => Ok(Some("PS384")),
        Some(4096) => Ok(Some("PS512")),
        Some(bits) => refuse!("certificate {:?} has an unsupported {bits}-bit key", leaf.name()),
    }
}

fn check_leaf(leaf: &Certificate, purpose: Purpose) -> Result<()> {
    let usage = leaf.extension::<KeyUsage>().map(|usage| usage.0).unwrap_or_default();
    let only_signs =
        !leaf.is_authority() && usage - KeyUsages::NonRepudiation == KeyUsages::DigitalSignature;
    let is_for_other_uses = leaf.usages().iter().any(|usage| NOT_CODE_SIGNING.contains(usage));
    match purpose {
        Purpose::Code if !only_signs || is_for_other_uses => {
            refuse!("certificate {:?} may not sign code", leaf.name())
        }
        Purpose::Timestamps if !only_signs => {
            refuse!("certificate {:?} may not sign timestamps", leaf.name())
        }
        _ => rsa_algorithm(leaf).map(drop),
    }
}

fn check_authority(authority: &Certificate, authorities_below: usize) -> Result<()> {
    let allows = |limit: u8| usize::from(limit) >= authorities_below;
    let may_issue = authority.extension::<KeyUsage>().is_some_and(|usage| usage.key_cert_sign())
        && (authority.extension::<BasicConstraints>())
            .is_some_and(|found| found.ca && found.path_len_constraint.is_none_or(allows));
    if !may_issue {
        refuse!("certificate {:?} may not issue this chain", authority.name());
    }
    Ok(())
}
