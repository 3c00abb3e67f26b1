//! Asking a responder about one certificate (RFC 6960).

use std::time::Duration;

use aws_lc_rs::digest;
use der::asn1::OctetString;
use der::oid::db::{rfc5280, rfc5912, rfc6960};
use der::{Any, Decode, Encode};
use jiff::Timestamp;
use kanon_api::trust::Failure;
use x509_cert::ext::pkix::AuthorityInfoAccessSyntax;
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_ocsp::{
    BasicOcspResponse, CertId, CertStatus, OcspRequest, OcspResponse, OcspResponseStatus,
    TbsRequest,
};

use super::{Inquiry, Status, urls};
use crate::http::Request;
use crate::pki::{Certificate, instant};
use crate::{OrRefuse, Result, refuse};

const TIMEOUT: Duration = Duration::from_secs(2);
const INVALID: &str = "invalid OCSP message";

pub fn addresses(certificate: &Certificate) -> Result<Vec<String>> {
    let descriptions =
        certificate.extension::<AuthorityInfoAccessSyntax>().into_iter().flat_map(|all| all.0);
    let ocsp = descriptions.filter(|description| description.access_method == rfc5280::ID_AD_OCSP);
    urls(ocsp.map(|description| description.access_location))
}

/// `None` if the responder says that it does not know the certificate.
pub async fn ask(inquiry: &Inquiry<'_>, url: &str) -> Result<Option<Status>> {
    let id = identify(inquiry.certificate, inquiry.issuer)?;
    let request_list =
        vec![x509_ocsp::Request { req_cert: id.clone(), single_request_extensions: None }];
    let question = OcspRequest {
        tbs_request: TbsRequest { request_list, ..Default::default() },
        optional_signature: None,
    };
    let request =
        Request::post(url, "application/ocsp-request", question.to_der().or_refuse(INVALID)?)?;
    let answer = tokio::time::timeout(TIMEOUT, inquiry.fetch(request))
        .await
        .map_err(|_| Failure::unavailable("timed out"))??;
    let answer = open(&answer, inquiry.issuer)?;
    let Some(single) = answer.tbs_response_data.responses.iter().find(|single| {
        (&single.cert_id.serial_number, &single.cert_id.issuer_key_hash)
            == (&id.serial_number, &id.issuer_key_hash)
    }) else {
        refuse!("the answer is about another certificate")
    };
    // An answer with no end could be replayed for ever after a revocation.
    if single.next_update.is_none_or(|next| instant(next.0.to_unix_duration()) < Timestamp::now()) {
        refuse!("the answer is out of date, or does not say when it will be");
    }
    if single.single_extensions.iter().flatten().any(|extension| extension.critical) {
        refuse!("the answer has an unsupported critical extension");
    }
    Ok(match single.cert_status {
        CertStatus::Good(_) => Some(Status::Good),
        CertStatus::Revoked(_) => Some(Status::Revoked),
        CertStatus::Unknown(_) => None,
    })
}

fn identify(certificate: &Certificate, issuer: &Certificate) -> Result<CertId> {
    let sha1 = |bytes: &[u8]| {
        OctetString::new(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, bytes).as_ref())
            .or_refuse(INVALID)
    };
    Ok(CertId {
        hash_algorithm: AlgorithmIdentifierOwned {
            oid: rfc5912::ID_SHA_1,
            parameters: Some(Any::null()),
        },
        issuer_name_hash: sha1(&issuer.fields().subject.to_der().or_refuse(INVALID)?)?,
        issuer_key_hash: sha1(issuer.key()?.bits())?,
        serial_number: certificate.fields().serial_number.clone(),
    })
}

/// The answer, if `issuer` signed it or a responder that `issuer` appointed did.
fn open(bytes: &[u8], issuer: &Certificate) -> Result<BasicOcspResponse> {
    let OcspResponse { response_status, response_bytes } =
        OcspResponse::from_der(bytes).or_refuse(INVALID)?;
    let Some(answer) = response_bytes.filter(|answer| {
        response_status == OcspResponseStatus::Successful
            && answer.response_type == rfc6960::ID_PKIX_OCSP_BASIC
    }) else {
        refuse!("no answer")
    };
    let answer = BasicOcspResponse::from_der(answer.response.as_bytes()).or_refuse(INVALID)?;
    let sent = Vec::from_iter(answer.certs.iter().flatten().filter_map(|one| one.to_der().ok()));
    let sent = Certificate::chain(sent.iter().map(Vec::as_slice))?;
    let delegates = sent.iter().filter(|delegate| {
        delegate.usages().contains(&rfc5280::ID_KP_OCSP_SIGNING)
            && delegate.check_valid_at(Timestamp::now()).is_ok()
            && delegate.is_issued_by(issuer)
    });
    let mut keys = std::iter::once(issuer).chain(delegates).filter_map(|one| one.key().ok());
    if !keys.any(|key| {
        key.verifies_x509(&answer.signature_algorithm, &answer.tbs_response_data, &answer.signature)
    }) {
        refuse!("the answer is not signed for the certificate's issuer");
    }
    Ok(answer)
}
