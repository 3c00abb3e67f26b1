//! RFC 3161 timestamps, with which an authority attests that some bytes existed at a time.
//!
//! `sigstore-tsa` verifies only ECDSA tokens of an authority whose own certificate is pinned. Notary
//! trusts roots, and commercial authorities sign with RSA.

use cms::cert::CertificateChoices;
use cms::content_info::ContentInfo;
use cms::signed_data::{SignedData, SignerIdentifier, SignerInfo};
use jiff::Timestamp;
use kanon_api::trust::HashAlgorithm;
use x509_cert::der::oid::db::{rfc5280, rfc5912, rfc6268};
use x509_cert::der::{Any, Decode, Encode};
use x509_cert::ext::pkix::SubjectKeyIdentifier;
use x509_cert::spki::{AlgorithmIdentifierOwned, ObjectIdentifier};

use super::{Certificate, hash};
use crate::{OrRefuse, Result, refuse};

const TST_INFO: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.9.16.1.4");
const INVALID: &str = "invalid timestamp";

/// The time at which `token`, or a response that holds one, says that `stamped` existed. If
/// `trusted` has leaves, one of them must be the signer.
pub fn verify(token: &[u8], stamped: &[u8], trusted: &[Certificate]) -> Result<Timestamp> {
    let data = signed_data(token).or_refuse(INVALID)?;
    let content = &data.encap_content_info;
    let (Some(info), [signer]) = (
        content.econtent.as_ref().filter(|_| content.econtent_type == TST_INFO),
        data.signer_infos.0.as_slice(),
    ) else {
        refuse!("{INVALID}: expected one signer of a TSTInfo");
    };
    let time = stamped_time(info.value(), stamped)?;
    let embedded = embedded_certificates(&data)?;
    let pinned: Vec<&Certificate> =
        trusted.iter().filter(|certificate| !certificate.is_authority()).collect();
    let candidates = if pinned.is_empty() { embedded.iter().collect() } else { pinned };
    let Some(certificate) =
        candidates.into_iter().find(|certificate| is_signer(certificate, &signer.sid))
    else {
        refuse!("the timestamp is not signed by a trusted authority");
    };
    check_signature(signer, info.value(), certificate)?;
    if certificate.usages() != [rfc5280::ID_KP_TIME_STAMPING] {
        refuse!("certificate {:?} is not for timestamping", certificate.name());
    }
    certificate.verify_path(
        &Vec::from_iter(trusted),
        &embedded,
        &rfc5280::ID_KP_TIME_STAMPING,
        time,
    )?;
    Ok(time)
}

fn signed_data(token: &[u8]) -> x509_cert::der::Result<SignedData> {
    let content = ContentInfo::from_der(token).or_else(|error| {
        match Vec::<Any>::from_der(token)?.as_slice() {
            [_status, token] => token.decode_as(),
            _ => Err(error),
        }
    });
    content?.content.decode_as()
}

fn embedded_certificates(data: &SignedData) -> Result<Vec<Certificate>> {
    let encoded =
        data.certificates.iter().flat_map(|set| set.0.iter()).filter_map(|choice| match choice {
            CertificateChoices::Certificate(certificate) => certificate.to_der().ok(),
            CertificateChoices::Other(_) => None,
        });
    Certificate::chain(encoded.collect::<Vec<_>>().iter().map(Vec::as_slice))
}

fn stamped_time(info: &[u8], stamped: &[u8]) -> Result<Timestamp> {
    let fields = Vec::<Any>::from_der(info).or_refuse(INVALID)?;
    let [_version, _policy, imprint, _serial, time, ..] = fields.as_slice() else {
        refuse!("{INVALID}")
    };
    let [algorithm, hashed]: [Any; 2] = imprint.decode_as().or_refuse(INVALID)?;
    if hash(hash_algorithm(&algorithm.decode_as().or_refuse(INVALID)?)?, stamped).as_ref()
        != hashed.value()
    {
        refuse!("the timestamp is of another signature");
    }
    // Unlike a certificate's times, this one may have a fraction of a second.
    let time =
        jiff::civil::DateTime::strptime("%Y%m%d%H%M%S%.fZ", time.value()).or_refuse(INVALID)?;
    jiff::tz::Offset::UTC.to_timestamp(time).or_refuse(INVALID)
}

fn is_signer(certificate: &Certificate, signer: &SignerIdentifier) -> bool {
    let fields = certificate.fields();
    match signer {
        SignerIdentifier::IssuerAndSerialNumber(id) => {
            fields.issuer == id.issuer && fields.serial_number == id.serial_number
        }
        SignerIdentifier::SubjectKeyIdentifier(id) => {
            certificate.extension::<SubjectKeyIdentifier>().as_ref() == Some(id)
        }
    }
}

fn check_signature(signer: &SignerInfo, content: &[u8], certificate: &Certificate) -> Result<()> {
    let algorithm = hash_algorithm(&signer.digest_alg)?;
    let Some(attributes) = &signer.signed_attrs else {
        refuse!("{INVALID}: it has no signed attributes")
    };
    let digest = attributes.iter().find(|attribute| attribute.oid == rfc6268::ID_MESSAGE_DIGEST);
    let covers_content = digest.and_then(|digest| digest.values.get(0)).map(Any::value)
        == Some(hash(algorithm, content).as_ref());
    let signed = attributes.to_der().or_refuse(INVALID)?;
    if !covers_content
        || !certificate.key()?.verifies(algorithm, &signed, signer.signature.as_bytes())
    {
        refuse!("the timestamp's signature is invalid");
    }
    Ok(())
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
        let (authorities, leaves): (Vec<_>, Vec<_>) =
            embedded_certificates(&signed_data(&token).unwrap())
                .unwrap()
                .into_iter()
                .partition(Certificate::is_authority);
        let time = verify(&token, &signature, &authorities).unwrap();
        assert!(time.to_string().starts_with("2025-01-21T09:17:4"), "{time}");
        assert!(verify(&token, b"another signature", &authorities).is_err());
        assert!(verify(&token, &signature, &leaves).is_err());
    }
}
