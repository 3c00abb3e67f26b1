//! Looking a certificate up in a revocation list, and in the delta list that continues it (RFC 5280).

use der::asn1::Uint;
use der::oid::db::rfc5280::{
    ID_CE_CRL_NUMBER, ID_CE_CRL_REASONS, ID_CE_DELTA_CRL_INDICATOR, ID_CE_FRESHEST_CRL,
    ID_CE_INVALIDITY_DATE, ID_CE_ISSUING_DISTRIBUTION_POINT,
};
use der::{Decode, DecodeOwned};
use jiff::Timestamp;
use kanon_api::trust::Failure;
use x509_cert::crl::{CertificateList, RevokedCert, TbsCertList};
use x509_cert::ext::Extensions;
use x509_cert::ext::pkix::crl::dp::DistributionPoint;
use x509_cert::ext::pkix::name::DistributionPointName;
use x509_cert::ext::pkix::{CrlDistributionPoints, CrlReason, KeyUsage};
use x509_cert::spki::ObjectIdentifier;

use super::{Inquiry, Status, urls};
use crate::http::Request;
use crate::pki::{Certificate, instant};
use crate::{OrRefuse, Result, refuse};

const MAX_LIST: usize = 32 << 20;
const INVALID: &str = "invalid revocation list";

pub fn addresses(certificate: &Certificate) -> Result<Vec<String>> {
    urls_at(certificate.extension::<CrlDistributionPoints>().map(|points| points.0))
}

fn urls_at(points: Option<Vec<DistributionPoint>>) -> Result<Vec<String>> {
    urls(points.into_iter().flatten().flat_map(|point| match point.distribution_point {
        Some(DistributionPointName::FullName(names)) => names,
        _ => Vec::new(),
    }))
}

pub async fn read(inquiry: &Inquiry<'_>, url: &str) -> Result<Status> {
    let base = download(inquiry, url, &[ID_CE_ISSUING_DISTRIBUTION_POINT]).await?;
    let mut entries = base.revoked_certificates.clone().unwrap_or_default();
    // No delta list can undo this, so its outage must not hide it.
    if entries.iter().any(|entry| reason(entry).is_ok_and(is_final)) {
        return Ok(Status::Revoked);
    }
    match download_delta(inquiry, &base).await? {
        Some(delta) => entries.extend(delta.revoked_certificates.into_iter().flatten()),
        None if inquiry.certificate.raw_extension(ID_CE_FRESHEST_CRL).is_some() => {
            refuse!("the certificate names a delta list, but its list does not")
        }
        None => {}
    }
    status(&entries)
}

/// A hold lasts until a later entry lifts it.
fn status(entries: &[RevokedCert]) -> Result<Status> {
    let (mut held, mut lifted) = (None, None);
    for entry in entries {
        let since = Some(entry.revocation_date.to_unix_duration());
        match reason(entry)? {
            reason if is_final(reason) => return Ok(Status::Revoked),
            CrlReason::CertificateHold => held = held.max(since),
            _ => lifted = lifted.max(since),
        }
        check_critical(&entry.crl_entry_extensions, &[ID_CE_INVALIDITY_DATE])?;
    }
    Ok(if held.is_some() && held >= lifted { Status::Revoked } else { Status::Good })
}

fn reason(entry: &RevokedCert) -> Result<CrlReason> {
    Ok(extension(&entry.crl_entry_extensions, ID_CE_CRL_REASONS)?.unwrap_or(CrlReason::Unspecified))
}

fn is_final(reason: CrlReason) -> bool {
    !matches!(reason, CrlReason::CertificateHold | CrlReason::RemoveFromCRL)
}

/// `None` if `base` names none. Its addresses are mirrors of one list.
async fn download_delta(inquiry: &Inquiry<'_>, base: &TbsCertList) -> Result<Option<TbsCertList>> {
    let mut failures = Vec::new();
    for url in urls_at(extension(&base.crl_extensions, ID_CE_FRESHEST_CRL)?)? {
        let understood = [ID_CE_ISSUING_DISTRIBUTION_POINT, ID_CE_DELTA_CRL_INDICATOR];
        let delta = download(inquiry, &url, &understood).await;
        match delta.and_then(|delta| check_continues(&delta, base).map(|()| delta)) {
            Ok(delta) => return Ok(Some(delta)),
            Err(failure) => failures.push(failure.context(url)),
        }
    }
    if failures.is_empty() { Ok(None) } else { Err(Failure::join(&failures)) }
}

/// A delta list must start no later than its base, and be newer.
fn check_continues(delta: &TbsCertList, base: &TbsCertList) -> Result<()> {
    // The numbers have up to 20 bytes, with no leading zero.
    let number = |list: &TbsCertList, id| -> Result<_> {
        let number = extension::<Uint>(&list.crl_extensions, id)?;
        Ok(number.map(|number| (number.len(), number.as_bytes().to_vec())))
    };
    let start = number(delta, ID_CE_DELTA_CRL_INDICATOR)?;
    let (base, end) = (number(base, ID_CE_CRL_NUMBER)?, number(delta, ID_CE_CRL_NUMBER)?);
    if start.is_none() || !(start..end).contains(&base) {
        refuse!("the delta list does not continue the list that names it");
    }
    Ok(())
}

/// The issuer's current list, with only its entries for the certificate.
async fn download(
    inquiry: &Inquiry<'_>,
    url: &str,
    understood: &[ObjectIdentifier],
) -> Result<TbsCertList> {
    let bytes = inquiry.fetch(Request::get(url)?.limit(MAX_LIST)).await?;
    let CertificateList { tbs_cert_list: mut list, signature_algorithm, signature } =
        CertificateList::from_der(&bytes).or_refuse(INVALID)?;
    if !inquiry.issuer.key()?.verifies_x509(&signature_algorithm, &list, &signature) {
        refuse!("the list is not signed by the certificate's issuer");
    }
    if inquiry.issuer.extension::<KeyUsage>().is_some_and(|usage| !usage.crl_sign()) {
        refuse!("the certificate's issuer may not sign revocation lists");
    }
    if list.next_update.is_none_or(|next| instant(next.to_unix_duration()) < Timestamp::now()) {
        refuse!("the list is out of date");
    }
    check_critical(&list.crl_extensions, understood)?;
    if let Some(entries) = &mut list.revoked_certificates {
        entries.retain(|entry| entry.serial_number == inquiry.certificate.fields().serial_number);
    }
    Ok(list)
}

fn check_critical(extensions: &Option<Extensions>, understood: &[ObjectIdentifier]) -> Result<()> {
    if extensions.iter().flatten().any(|one| one.critical && !understood.contains(&one.extn_id)) {
        refuse!("the list has an unsupported critical extension");
    }
    Ok(())
}

fn extension<T: DecodeOwned>(all: &Option<Extensions>, id: ObjectIdentifier) -> Result<Option<T>> {
    let found = all.iter().flatten().find(|one| one.extn_id == id);
    found.map(|one| T::from_der(one.extn_value.as_bytes())).transpose().or_refuse(INVALID)
}
