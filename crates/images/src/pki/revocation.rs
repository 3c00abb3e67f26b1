//! Whether a certificate is revoked: by OCSP, or failing that by a revocation list.

use aws_lc_rs::digest;
use jiff::Timestamp;
use kanon_api::trust::Failure;
use x509_cert::crl::CertificateList;
use x509_cert::der::asn1::OctetString;
use x509_cert::der::oid::db::{rfc5280, rfc5912};
use x509_cert::der::{Any, Decode, Encode};
use x509_cert::ext::pkix::name::{DistributionPointName, GeneralName};
use x509_cert::ext::pkix::{AuthorityInfoAccessSyntax, CrlDistributionPoints};
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_ocsp::{BasicOcspResponse, CertId, CertStatus, OcspRequest, OcspResponse, TbsRequest};

use super::{Certificate, instant};
use crate::http::{Request, Transport};
use crate::{OrRefuse, Result, refuse};

const MAX_LIST: usize = 32 << 20;
const OCSP_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(2);

/// Call it only for a trusted chain: it fetches the addresses in `certificate`.
pub async fn check(
    transport: &dyn Transport,
    certificate: &Certificate,
    issuer: &Certificate,
) -> Result<()> {
    let mut failures = Vec::new();
    let responders = responders(certificate).into_iter().map(|url| (url, true));
    for (url, is_responder) in
        responders.chain(lists(certificate).into_iter().map(|url| (url, false)))
    {
        let revoked = if is_responder {
            let asked = tokio::time::timeout(
                OCSP_TIMEOUT,
                ask_responder(transport, &url, certificate, issuer),
            );
            asked.await.unwrap_or_else(|_| Err(Failure::unavailable("timed out")))
        } else {
            read_list(transport, &url, certificate, issuer).await
        };
        match revoked {
            Ok(true) => refuse!("certificate {:?} is revoked", certificate.name()),
            Ok(false) => return Ok(()),
            Err(failure) => failures.push(failure.context(url)),
        }
    }
    if failures.is_empty() {
        return Ok(());
    }
    let cause = Failure::join(&failures);
    Err(Failure::Unavailable(format!(
        "the revocation status of certificate {:?} is unknown: {cause}",
        certificate.name()
    )))
}

fn url_of(name: GeneralName) -> Option<String> {
    let GeneralName::UniformResourceIdentifier(url) = name else { return None };
    Some(url.to_string())
}

fn responders(certificate: &Certificate) -> Vec<String> {
    let descriptions =
        certificate.extension::<AuthorityInfoAccessSyntax>().into_iter().flat_map(|all| all.0);
    let ocsp = descriptions.filter(|description| description.access_method == rfc5280::ID_AD_OCSP);
    ocsp.filter_map(|description| url_of(description.access_location)).collect()
}

fn lists(certificate: &Certificate) -> Vec<String> {
    let points = certificate.extension::<CrlDistributionPoints>().into_iter().flat_map(|all| all.0);
    let names = points.flat_map(|point| match point.distribution_point {
        Some(DistributionPointName::FullName(names)) => names,
        _ => Vec::new(),
    });
    names.filter_map(url_of).collect()
}

async fn fetch(transport: &dyn Transport, request: Request) -> Result<bytes::Bytes> {
    request.download(transport).await?.ok_or_else(|| Failure::refused("not found"))
}

async fn ask_responder(
    transport: &dyn Transport,
    url: &str,
    certificate: &Certificate,
    issuer: &Certificate,
) -> Result<bool> {
    const INVALID: &str = "invalid OCSP message";
    let issuer_key = issuer.key()?;
    let sha1 = |bytes: &[u8]| {
        OctetString::new(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, bytes).as_ref())
    };
    let id = CertId {
        hash_algorithm: AlgorithmIdentifierOwned {
            oid: rfc5912::ID_SHA_1,
            parameters: Some(Any::null()),
        },
        issuer_name_hash: issuer
            .fields()
            .subject
            .to_der()
            .and_then(|name| sha1(&name))
            .or_refuse(INVALID)?,
        issuer_key_hash: sha1(issuer_key.bits()).or_refuse(INVALID)?,
        serial_number: certificate.fields().serial_number.clone(),
    };
    let request_list =
        vec![x509_ocsp::Request { req_cert: id.clone(), single_request_extensions: None }];
    let question = OcspRequest {
        tbs_request: TbsRequest { request_list, ..Default::default() },
        optional_signature: None,
    };
    let answer = fetch(
        transport,
        Request::post(url, "application/ocsp-request", question.to_der().or_refuse(INVALID)?)?,
    )
    .await?;
    let Some(answer) = OcspResponse::from_der(&answer).or_refuse(INVALID)?.response_bytes else {
        refuse!("no answer")
    };
    let answer = BasicOcspResponse::from_der(answer.response.as_bytes()).or_refuse(INVALID)?;

    let now = Timestamp::now();
    let delegates = answer
        .certs
        .iter()
        .flatten()
        .filter_map(|sent| Certificate::from_der(&sent.to_der().ok()?).ok())
        .filter(|delegate| {
            delegate.usages().contains(&rfc5280::ID_KP_OCSP_SIGNING)
                && delegate.check_valid_at(now).is_ok()
                && delegate.is_issued_by(issuer)
        });
    let mut keys =
        std::iter::once(issuer_key).chain(delegates.filter_map(|delegate| delegate.key().ok()));
    if !keys.any(|key| {
        key.verifies_x509(&answer.signature_algorithm, &answer.tbs_response_data, &answer.signature)
    }) {
        refuse!("the answer is not signed for the certificate's issuer");
    }
    let current = answer.tbs_response_data.responses.iter().find(|single| {
        (&single.cert_id.serial_number, &single.cert_id.issuer_key_hash)
            == (&id.serial_number, &id.issuer_key_hash)
            && single.next_update.is_none_or(|next| now <= instant(next.0.to_unix_duration()))
    });
    match current.map(|single| &single.cert_status) {
        Some(CertStatus::Good(_)) => Ok(false),
        Some(CertStatus::Revoked(_)) => Ok(true),
        Some(CertStatus::Unknown(_)) | None => refuse!("no current answer about the certificate"),
    }
}

async fn read_list(
    transport: &dyn Transport,
    url: &str,
    certificate: &Certificate,
    issuer: &Certificate,
) -> Result<bool> {
    let bytes = fetch(transport, Request::get(url)?.limit(MAX_LIST)).await?;
    let CertificateList { tbs_cert_list: list, signature_algorithm, signature } =
        CertificateList::from_der(&bytes).or_refuse("invalid revocation list")?;
    if !issuer.key()?.verifies_x509(&signature_algorithm, &list, &signature) {
        refuse!("the list is not signed by the certificate's issuer");
    }
    if list.next_update.is_none_or(|next| instant(next.to_unix_duration()) < Timestamp::now()) {
        refuse!("the list is out of date");
    }
    if list
        .crl_extensions
        .iter()
        .flatten()
        .any(|one| one.critical && one.extn_id != rfc5280::ID_CE_ISSUING_DISTRIBUTION_POINT)
    {
        refuse!("the list has an unsupported critical extension");
    }
    Ok(list
        .revoked_certificates
        .iter()
        .flatten()
        .any(|revoked| revoked.serial_number == certificate.fields().serial_number))
}
