//! RFC 3161 timestamps, with which an authority attests that some bytes existed at a time.
//!
//! `sigstore-tsa` verifies only ECDSA tokens in whole seconds, of an authority whose own certificate
//! is pinned. Policies may trust roots, and commercial authorities sign with RSA.

mod ber;
mod info;
mod signer;

use cms::cert::CertificateChoices;
use cms::content_info::{CmsVersion, ContentInfo};
use cms::signed_data::{SignedData, SignerInfos};
use der::oid::db::{rfc5280, rfc5911, rfc5912};
use der::{Any, Decode, Encode};
use jiff::Timestamp;
use kanon_api::trust::{Failure, HashAlgorithm};
use x509_cert::ext::pkix::ExtendedKeyUsage;
use x509_cert::spki::{AlgorithmIdentifierOwned, ObjectIdentifier};

use self::info::Info;
use self::signer::Signer;
use super::Certificate;
use crate::{OrRefuse, Result, refuse};

const TST_INFO: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.9.16.1.4");
const INVALID: &str = "invalid timestamp";
/// A token with a chain of four RSA certificates takes 7 KiB.
const MAX_TOKEN: usize = 64 << 10;
const MAX_SIGNERS: usize = 4;

/// A verified timestamp. The true time is somewhere from `earliest` to `latest`.
#[derive(Debug)]
pub struct Stamp {
    pub earliest: Timestamp,
    pub latest: Timestamp,
    /// From the authority's certificate to a trusted root.
    pub chain: Vec<Certificate>,
}

/// The time at which `token`, or a response that holds one, says that `stamped` existed. If
/// `trusted` has leaves, one of them must be the signer.
pub fn verify(token: &[u8], stamped: &[u8], trusted: &[Certificate]) -> Result<Timestamp> {
    let token = Token::read(&without_response(to_der(token)?)?, stamped)?;
    let [signer] = token.signers.0.as_slice() else { refuse!("{INVALID}: expected one signer") };
    let signer = Signer(signer);
    let certificate = token.certificate_of(&signer, trusted)?;
    token.check_signer(&signer, certificate, &Vec::from_iter(trusted), &token.certificates)?;
    Ok(token.info.time)
}

/// As [`verify`], by Notary's rules: a bare token, which holds its signer's certificate and names it
/// by hash, under a trusted certificate that is a root. One valid signer is enough.
pub fn verify_strictly(token: &[u8], stamped: &[u8], trusted: &[Certificate]) -> Result<Stamp> {
    let token = Token::read(&to_der(token)?, stamped)?;
    if token.version != CmsVersion::V3 {
        refuse!("{INVALID}: unsupported version of SignedData");
    }
    let (roots, others): (Vec<_>, Vec<_>) = trusted.iter().partition(|one| one.is_self_issued());
    let intermediates = Vec::from_iter(token.certificates.iter().chain(others).cloned());
    let chain_of = |signer: Signer<'_>| {
        signer.check_form()?;
        let certificate = token.certificate_of(&signer, trusted)?;
        if !token.certificates.contains(certificate) {
            refuse!("{INVALID}: it does not hold its signer's certificate");
        }
        signer.check_names(certificate)?;
        token.check_signer(&signer, certificate, &roots, &intermediates)
    };
    let mut chain = Err(Failure::Refused(format!("{INVALID}: it has no signer")));
    for signer in token.signers.0.iter() {
        chain = chain.or_else(|_| chain_of(Signer(signer)));
    }
    let Info { time, accuracy } = token.info;
    Ok(Stamp {
        earliest: time.checked_sub(accuracy).or_refuse(INVALID)?,
        latest: time.checked_add(accuracy).or_refuse(INVALID)?,
        chain: chain?,
    })
}

/// A token that is about the right bytes. Its signers are not verified yet.
struct Token {
    version: CmsVersion,
    content: Any,
    info: Info,
    certificates: Vec<Certificate>,
    signers: SignerInfos,
}

impl Token {
    fn read(der: &[u8], stamped: &[u8]) -> Result<Self> {
        let outer = ContentInfo::from_der(der).or_refuse(INVALID)?;
        let data: SignedData = outer.content.decode_as().or_refuse(INVALID)?;
        let is_timestamp = outer.content_type == rfc5911::ID_SIGNED_DATA
            && data.encap_content_info.econtent_type == TST_INFO;
        let Some(content) = data.encap_content_info.econtent.filter(|_| is_timestamp) else {
            refuse!("{INVALID}: its content type is not a signed TSTInfo");
        };
        if data.signer_infos.0.len() > MAX_SIGNERS {
            refuse!("{INVALID}: it has more than {MAX_SIGNERS} signers");
        }
        let choices = data.certificates.iter().flat_map(|set| set.0.iter());
        let encoded = Vec::from_iter(choices.filter_map(|choice| match choice {
            CertificateChoices::Certificate(certificate) => certificate.to_der().ok(),
            CertificateChoices::Other(_) => None,
        }));
        Ok(Self {
            version: data.version,
            info: Info::read(content.value(), stamped)?,
            content,
            certificates: Certificate::chain(encoded.iter().map(Vec::as_slice))?,
            signers: data.signer_infos,
        })
    }

    fn certificate_of<'a>(
        &'a self,
        signer: &Signer<'_>,
        trusted: &'a [Certificate],
    ) -> Result<&'a Certificate> {
        let pinned = Vec::from_iter(trusted.iter().filter(|one| !one.is_authority()));
        let candidates =
            if pinned.is_empty() { self.certificates.iter().collect() } else { pinned };
        let found = candidates.into_iter().find(|certificate| signer.has(certificate));
        found.ok_or_else(|| Failure::refused("the timestamp is not signed by a trusted authority"))
    }

    /// Returns the chain from `certificate` to one of `anchors`.
    fn check_signer(
        &self,
        signer: &Signer<'_>,
        certificate: &Certificate,
        anchors: &[&Certificate],
        intermediates: &[Certificate],
    ) -> Result<Vec<Certificate>> {
        let usage = &rfc5280::ID_KP_TIME_STAMPING;
        if certificate.usages() != [*usage] || !certificate.is_critical::<ExtendedKeyUsage>() {
            refuse!("certificate {:?} may not sign timestamps", certificate.name());
        }
        let chain = certificate.path_to(anchors, intermediates, usage, self.info.time)?;
        if let Some(time) = signer.signing_time()? {
            chain.iter().try_for_each(|certificate| certificate.check_valid_at(time))?;
        }
        signer.check_signature(self.content.value(), certificate)?;
        Ok(chain)
    }
}

fn to_der(token: &[u8]) -> Result<Vec<u8>> {
    if token.len() > MAX_TOKEN {
        refuse!("{INVALID}: it is larger than {MAX_TOKEN} bytes");
    }
    ber::to_der(token)
}

/// The token in an authority's response. Anything that is no response is returned as it is.
fn without_response(der: Vec<u8>) -> Result<Vec<u8>> {
    /// Granted, and granted with modifications.
    const GRANTED: [u8; 2] = [0, 1];
    let fields = Vec::<Any>::from_der(&der).or_refuse(INVALID)?;
    let Some(status) = fields.first().and_then(|status| status.decode_as::<Vec<Any>>().ok()) else {
        return Ok(der);
    };
    match (status.first().map(Any::decode_as), fields.get(1)) {
        (Some(Ok(code)), Some(token)) if GRANTED.contains(&code) => {
            token.to_der().or_refuse(INVALID)
        }
        _ => refuse!("{INVALID}: the authority did not grant it"),
    }
}

fn hash_algorithm(identifier: &AlgorithmIdentifierOwned) -> Result<HashAlgorithm> {
    match identifier.oid {
        rfc5912::ID_SHA_256 => Ok(HashAlgorithm::Sha256),
        rfc5912::ID_SHA_384 => Ok(HashAlgorithm::Sha384),
        rfc5912::ID_SHA_512 => Ok(HashAlgorithm::Sha512),
        other => refuse!("the timestamp uses the unsupported hash {other}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{decode_base64, decode_base64_url, parse_json};

    /// Its signature has expired, so verifying the layout never comes to this RSA token of DigiCert's.
    #[test]
    #[ignore = "needs the public corpus"]
    fn a_commercial_authoritys_token_gives_its_time() {
        let corpus = std::env::var("KANON_CORPUS").unwrap();
        let blobs = std::fs::read_dir(format!(
            "{corpus}/notary/oci_layout/e2e-with-timestamped-signature/blobs/sha256"
        ))
        .unwrap();
        let mut documents =
            blobs.filter_map(|file| parse_json(&std::fs::read(file.ok()?.path()).ok()?, "").ok());
        let envelope = documents.find(|document| document.get("protected").is_some()).unwrap();
        let token = envelope.str_at(&["header", "io.cncf.notary.timestampSignature"]);
        let token = decode_base64(token, "").unwrap();
        let signature = decode_base64_url(envelope.str_at(&["signature"]), "").unwrap();
        let (authorities, leaves): (Vec<_>, Vec<_>) = Token::read(&token, &signature)
            .unwrap()
            .certificates
            .into_iter()
            .partition(Certificate::is_authority);
        let time = verify(&token, &signature, &authorities).unwrap();
        assert!(time.to_string().starts_with("2025-01-21T09:17:4"), "{time}");
        assert!(verify(&token, b"another signature", &authorities).is_err());
        assert!(verify(&token, &signature, &leaves).is_err());
    }
}
