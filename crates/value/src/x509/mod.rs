//! Certificates and signing requests as Go's `crypto/x509` structures look in JSON, which is the
//! shape that policies read.

mod extensions;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use x509_parser::asn1_rs::{Oid, Tag};
use x509_parser::num_bigint::{BigInt, BigUint};
use x509_parser::pem::Pem;
use x509_parser::prelude::{
    ASN1Time, AlgorithmIdentifier, AttributeTypeAndValue, FromDer, ParsedCriAttribute,
    SubjectPublicKeyInfo, X509Certificate, X509CertificationRequest, X509Name,
};
use x509_parser::public_key::PublicKey;
use x509_parser::signature_algorithm::SignatureAlgorithm;

use crate::{Map, Value};

/// Printing a number takes time in the square of its length.
const MAX_NUMBER_BYTES: usize = 8 << 10;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("failed to decode PEM block")]
    NotPem,
    #[error("PEM block neither contains a CERTIFICATE or CERTIFICATE REQUEST")]
    OtherBlock,
    #[error("x509: malformed certificate")]
    Malformed,
    #[error("certificate should use rsa algorithm")]
    NotRsa,
}

/// The first PEM block of `text`, as JMESPath's `x509_decode` gives it.
pub fn decode(text: &str) -> Result<Value, DecodeError> {
    decode_with(text, |certificate| certificate_fields(certificate).map(Value::from))
}

/// As CEL's `x509.decode` gives it: a certificate has fewer fields, and a 64-bit serial number.
pub fn decode_for_cel(text: &str) -> Result<Value, DecodeError> {
    const LEFT_OUT: [&str; 9] = [
        "Policies",
        "PolicyMappings",
        "SignatureAlgorithm",
        "Subject",
        "SubjectKeyId",
        "URIs",
        "UnhandledCriticalExtensions",
        "UnknownExtKeyUsage",
        "Version",
    ];
    decode_with(text, |certificate| {
        let mut fields = certificate_fields(certificate)?;
        fields.retain(|key, _| {
            !(LEFT_OUT.contains(&key.as_str())
                || key.starts_with("Inhibit")
                || key.starts_with("RequireExplicit"))
        });
        let low_bits = certificate.serial.iter_u64_digits().next().unwrap_or_default();
        fields.insert("SerialNumber", low_bits.cast_signed());
        Ok(fields.into())
    })
}

fn decode_with(
    text: &str,
    describe: fn(&X509Certificate<'_>) -> Result<Value, DecodeError>,
) -> Result<Value, DecodeError> {
    let block = Pem::iter_from_buffer(text.as_bytes()).next().and_then(Result::ok);
    let block = block.ok_or(DecodeError::NotPem)?;
    let der = block.contents.as_slice();
    // The parser's label is the first word only.
    let header = text.split("-----BEGIN ").nth(1).and_then(|rest| rest.split("-----").next());
    match header {
        Some("CERTIFICATE") => match X509Certificate::from_der(der) {
            Ok(([], certificate)) => describe(&certificate),
            _ => Err(DecodeError::Malformed),
        },
        Some("CERTIFICATE REQUEST") => match X509CertificationRequest::from_der(der) {
            Ok(([], request)) => request_fields(&request, der).map(Value::from),
            _ => Err(DecodeError::Malformed),
        },
        _ => Err(DecodeError::OtherBlock),
    }
}

fn certificate_fields(certificate: &X509Certificate<'_>) -> Result<Map, DecodeError> {
    let serial = certificate.raw_serial();
    if serial.len() > MAX_NUMBER_BYTES {
        return Err(DecodeError::Malformed);
    }
    let serial = BigInt::from_signed_bytes_be(serial).to_string();
    let fields = [
        ("Raw", bytes(certificate.as_raw())),
        ("RawTBSCertificate", bytes(certificate.tbs_certificate.as_ref())),
        ("RawIssuer", bytes(certificate.issuer.as_raw())),
        ("Signature", bytes(&certificate.signature_value.data)),
        ("SignatureAlgorithm", signature_algorithm(&certificate.signature_algorithm)),
        ("Version", (i64::from(certificate.version.0) + 1).into()),
        ("SerialNumber", crate::json::parse(serial.as_bytes()).unwrap_or_default()),
        ("Issuer", name(&certificate.issuer)),
        ("NotBefore", time(certificate.validity.not_before)?),
        ("NotAfter", time(certificate.validity.not_after)?),
    ];
    let subject = subject_fields(&certificate.subject, &certificate.subject_pki)?;
    let extensions = extensions::certificate_fields(certificate.extensions());
    Ok(fields.into_iter().chain(subject).chain(extensions).collect())
}

fn request_fields(request: &X509CertificationRequest<'_>, der: &[u8]) -> Result<Map, DecodeError> {
    let info = &request.certification_request_info;
    let requested =
        info.iter_attributes().find_map(|attribute| match attribute.parsed_attribute() {
            ParsedCriAttribute::ExtensionRequest(request) => {
                Some((&attribute.oid, &request.extensions))
            }
            _ => None,
        });
    let attributes = requested.map(|(kind, extensions)| {
        let values = extensions.iter().map(|it| typed_value(&it.oid, bytes(it.value)));
        typed_value(kind, Value::from_iter([values.collect::<Value>()]))
    });
    let fields = [
        ("Raw", bytes(der)),
        ("RawTBSCertificateRequest", bytes(info.raw)),
        ("Signature", bytes(&request.signature_value.data)),
        ("SignatureAlgorithm", signature_algorithm(&request.signature_algorithm)),
        ("Version", i64::from(info.version.0).into()),
        ("Attributes", list(attributes)),
    ];
    let subject = subject_fields(&info.subject, &info.subject_pki)?;
    let extensions = extensions::shared_fields(requested.map_or(&[], |(_, list)| list));
    Ok(fields.into_iter().chain(subject).chain(extensions).collect())
}

fn subject_fields(
    subject: &X509Name<'_>,
    key_info: &SubjectPublicKeyInfo<'_>,
) -> Result<[(&'static str, Value); 5], DecodeError> {
    let Ok(PublicKey::RSA(key)) = key_info.parsed() else { return Err(DecodeError::NotRsa) };
    if key.modulus.len() > MAX_NUMBER_BYTES {
        return Err(DecodeError::Malformed);
    }
    let exponent = key.try_exponent().map_err(|_| DecodeError::Malformed)?;
    let modulus = BigUint::from_bytes_be(key.modulus).to_string();
    Ok([
        ("Subject", name(subject)),
        ("RawSubject", bytes(subject.as_raw())),
        ("RawSubjectPublicKeyInfo", bytes(key_info.raw)),
        ("PublicKeyAlgorithm", 1.into()),
        ("PublicKey", object([("N", modulus.into()), ("E", exponent.into())])),
    ])
}

fn name(name: &X509Name<'_>) -> Value {
    let values = |attribute: u8| {
        let all = name.iter_attributes();
        all.filter(move |it| it.attr_type().as_bytes() == [0x55, 4, attribute]).map(attribute_text)
    };
    let last = |attribute| values(attribute).last().unwrap_or_else(|| "".into());
    let names = name.iter_attributes().map(|it| typed_value(it.attr_type(), attribute_text(it)));
    object([
        ("CommonName", last(3)),
        ("SerialNumber", last(5)),
        ("Country", list(values(6))),
        ("Locality", list(values(7))),
        ("Province", list(values(8))),
        ("StreetAddress", list(values(9))),
        ("Organization", list(values(10))),
        ("OrganizationalUnit", list(values(11))),
        ("PostalCode", list(values(17))),
        ("Names", list(names)),
        ("ExtraNames", Value::Null),
    ])
}

fn attribute_text(attribute: &AttributeTypeAndValue<'_>) -> Value {
    let data = attribute.as_slice();
    match attribute.attr_value().tag() {
        Tag::BmpString => {
            let units = data.as_chunks().0.iter().map(|pair| u16::from_be_bytes(*pair));
            String::from_utf16_lossy(&units.collect::<Vec<_>>()).into()
        }
        Tag::T61String => data.iter().map(|byte| char::from(*byte)).collect::<String>().into(),
        _ => String::from_utf8_lossy(data).as_ref().into(),
    }
}

/// The number of the Go constant, or 0 for an unknown algorithm.
fn signature_algorithm(identifier: &AlgorithmIdentifier<'_>) -> Value {
    if let Ok(SignatureAlgorithm::RSASSA_PSS(parameters)) = identifier.try_into() {
        return Value::Int(match parameters.hash_algorithm_oid().to_id_string().as_str() {
            "2.16.840.1.101.3.4.2.1" => 13,
            "2.16.840.1.101.3.4.2.2" => 14,
            "2.16.840.1.101.3.4.2.3" => 15,
            _ => 0,
        });
    }
    Value::Int(match identifier.algorithm.to_id_string().as_str() {
        "1.2.840.113549.1.1.4" => 2,
        "1.2.840.113549.1.1.5" | "1.3.14.3.2.29" => 3,
        "1.2.840.113549.1.1.11" => 4,
        "1.2.840.113549.1.1.12" => 5,
        "1.2.840.113549.1.1.13" => 6,
        "1.2.840.10040.4.3" => 7,
        "2.16.840.1.101.3.4.3.2" => 8,
        "1.2.840.10045.4.1" => 9,
        "1.2.840.10045.4.3.2" => 10,
        "1.2.840.10045.4.3.3" => 11,
        "1.2.840.10045.4.3.4" => 12,
        "1.3.101.112" => 16,
        _ => 0,
    })
}

fn time(time: ASN1Time) -> Result<Value, DecodeError> {
    // Adding to a civil time reaches the end of 9999, which stands for "never expires".
    let since_epoch = jiff::SignedDuration::from_secs(time.timestamp());
    let civil = jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0).checked_add(since_epoch);
    civil.map(|civil| format!("{civil}Z").into()).map_err(|_| DecodeError::Malformed)
}

fn bytes(data: &[u8]) -> Value {
    STANDARD.encode(data).into()
}

fn arcs(oid: &Oid<'_>) -> Value {
    oid.to_id_string().split('.').filter_map(|arc| arc.parse::<i64>().ok()).collect()
}

fn typed_value(kind: &Oid<'_>, value: Value) -> Value {
    object([("Type", arcs(kind)), ("Value", value)])
}

fn object<const N: usize>(fields: [(&str, Value); N]) -> Value {
    Map::from_iter(fields).into()
}

/// Go writes a slice that nothing was appended to as null.
fn list(items: impl IntoIterator<Item = Value>) -> Value {
    let items = Vec::from_iter(items);
    if items.is_empty() { Value::Null } else { items.into() }
}
