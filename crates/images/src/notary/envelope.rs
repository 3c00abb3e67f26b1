//! Notary's two signature envelopes, JWS and COSE, read into one form.

use coset::cbor::Value as Cbor;
use coset::{CoseSign1, Label, RegisteredLabelWithPrivate, TaggedCborSerializable};
use jiff::Timestamp;
use kanon_value::Value;

use crate::pki::Certificate;
use crate::{OrRefuse, Result, decode_base64, decode_base64_url, parse_json, refuse};

const PAYLOAD_TYPE: &str = "application/vnd.cncf.notary.payload.v1+json";
const SCHEME: &str = "io.cncf.notary.signingScheme";
const EXPIRY: &str = "io.cncf.notary.expiry";
const TIMESTAMP: &str = "io.cncf.notary.timestampSignature";
const X5CHAIN: Label = Label::Int(33);

/// An envelope whose signature is that of the first certificate's key.
pub struct Envelope {
    pub payload: Value,
    pub signature: Vec<u8>,
    pub certificates: Vec<Certificate>,
    pub expiry: Option<Timestamp>,
    pub timestamp: Option<Vec<u8>>,
}

/// What the signature covers, and the headers that say how to read it.
struct Signed {
    message: Vec<u8>,
    algorithm: String,
    content_type: String,
    scheme: String,
    critical: Vec<String>,
}

impl Envelope {
    pub fn open(media_type: &str, bytes: &[u8]) -> Result<Self> {
        let (envelope, signed) = match media_type {
            "application/jose+json" => read_jws(bytes)?,
            "application/cose" => read_cose(bytes)?,
            other => refuse!("unsupported signature envelope {other:?}"),
        };
        let Some(leaf) = envelope.certificates.first() else {
            refuse!("the signature has no certificate")
        };
        if !leaf.key()?.verifies_jose(&signed.algorithm, &signed.message, &envelope.signature) {
            refuse!("signature is invalid");
        }
        if signed.content_type != PAYLOAD_TYPE {
            refuse!("unsupported payload type {:?}", signed.content_type);
        }
        // The other scheme needs a signing authority's trust store, which a policy cannot give.
        if signed.scheme != "notary.x509" || !signed.critical.iter().any(|name| name == SCHEME) {
            refuse!("unsupported signing scheme {:?}", signed.scheme);
        }
        if let Some(name) =
            signed.critical.iter().find(|name| ![SCHEME, EXPIRY].contains(&name.as_str()))
        {
            refuse!("the signature has the critical attribute {name:?}, which needs a plugin");
        }
        Ok(envelope)
    }
}

fn read_jws(bytes: &[u8]) -> Result<(Envelope, Signed)> {
    let jws = parse_json(bytes, "the envelope")?;
    let part = |name| decode_base64_url(jws.str_at(&[name]), name);
    let protected = parse_json(&part("protected")?, "the protected header")?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let chain = jws
        .list_at(&["header", "x5c"])
        .iter()
        .map(|encoded| decode_base64(&text(encoded), "the certificate"));
    let envelope = Envelope {
        payload: parse_json(&part("payload")?, "the payload")?,
        signature: part("signature")?,
        certificates: Certificate::chain(
            chain.collect::<Result<Vec<_>>>()?.iter().map(Vec::as_slice),
        )?,
        expiry: protected
            .get(EXPIRY)
            .map(|time| text(time).parse().or_refuse("invalid expiry"))
            .transpose()?,
        timestamp: jws
            .at(&["header", TIMESTAMP])
            .as_str()
            .map(|token| decode_base64(token, "the timestamp"))
            .transpose()?,
    };
    let signed = Signed {
        message: format!("{}.{}", jws.str_at(&["protected"]), jws.str_at(&["payload"])).into(),
        algorithm: text(protected.at(&["alg"])),
        content_type: text(protected.at(&["cty"])),
        scheme: text(protected.at(&[SCHEME])),
        critical: protected.list_at(&["crit"]).iter().map(text).collect(),
    };
    Ok((envelope, signed))
}

fn read_cose(bytes: &[u8]) -> Result<(Envelope, Signed)> {
    let cose = CoseSign1::from_tagged_slice(bytes).or_refuse("invalid COSE envelope")?;
    let find = |header: &coset::Header, wanted: Label| {
        header.rest.iter().find(|(label, _)| *label == wanted).map(|(_, value)| value.clone())
    };
    let (protected, named) = (&cose.protected.header, |name: &str| Label::Text(name.into()));
    let chain = match find(&cose.unprotected, X5CHAIN) {
        Some(Cbor::Array(chain)) => chain,
        single => Vec::from_iter(single),
    };
    let envelope = Envelope {
        payload: parse_json(cose.payload.as_deref().unwrap_or_default(), "the payload")?,
        signature: cose.signature.clone(),
        certificates: Certificate::chain(
            chain.iter().map(|der| der.as_bytes().map_or(&[][..], Vec::as_slice)),
        )?,
        expiry: find(protected, named(EXPIRY)).map(|time| epoch_time(&time)).transpose()?,
        timestamp: find(&cose.unprotected, named(TIMESTAMP))
            .and_then(|token| token.into_bytes().ok()),
    };
    let signed = Signed {
        message: cose.tbs_data(&[]),
        algorithm: match &protected.alg {
            Some(RegisteredLabelWithPrivate::Assigned(algorithm)) => format!("{algorithm:?}"),
            _ => String::new(),
        },
        content_type: match &protected.content_type {
            Some(coset::ContentType::Text(text)) => text.clone(),
            _ => String::new(),
        },
        scheme: find(protected, named(SCHEME))
            .and_then(|scheme| scheme.into_text().ok())
            .unwrap_or_default(),
        critical: (protected.crit.iter())
            .map(|label| match label {
                RegisteredLabelWithPrivate::Text(name) => name.clone(),
                other => format!("{other:?}"),
            })
            .collect(),
    };
    Ok((envelope, signed))
}

fn epoch_time(time: &Cbor) -> Result<Timestamp> {
    let seconds = time.as_tag().and_then(|(_, seconds)| i64::try_from(seconds.as_integer()?).ok());
    let Some(seconds) = seconds else { refuse!("invalid expiry") };
    Timestamp::from_second(seconds).or_refuse("invalid expiry")
}
