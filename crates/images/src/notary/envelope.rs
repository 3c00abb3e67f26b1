//! Notary's two signature envelopes, JWS and COSE, read into one form.

use coset::cbor::Value as Cbor;
use coset::{CoseSign1, Label, RegisteredLabelWithPrivate, TaggedCborSerializable};
use jiff::Timestamp;
use kanon_value::Value;

use super::chain::rsa_algorithm;
use crate::pki::Certificate;
use crate::{OrRefuse, Result, decode_base64, decode_base64_url, parse_json, refuse};

const PAYLOAD_TYPE: &str = "application/vnd.cncf.notary.payload.v1+json";
const SCHEME: &str = "io.cncf.notary.signingScheme";
const EXPIRY: &str = "io.cncf.notary.expiry";
const SIGNING_TIME: &str = "io.cncf.notary.signingTime";
const AUTHENTIC_SIGNING_TIME: &str = "io.cncf.notary.authenticSigningTime";
const PLUGIN: &str = "io.cncf.notary.verificationPlugin";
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
    signing_time: Option<Timestamp>,
    /// The names of all the protected attributes, and of those that a verifier must understand.
    names: Vec<String>,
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
        if let Some(wanted) = rsa_algorithm(leaf)?.filter(|wanted| *wanted != signed.algorithm) {
            refuse!("a key of this size must sign with {wanted}, not {:?}", signed.algorithm);
        }
        if !leaf.key()?.verifies_jose(&signed.algorithm, &signed.message, &envelope.signature) {
            refuse!("signature is invalid");
        }
        signed.check_attributes()?;
        match (signed.signing_time, envelope.expiry) {
            (None, _) => refuse!("the signature has no signing time"),
            (Some(made), Some(expiry)) if expiry <= made => {
                refuse!("the signature expires before it was made")
            }
            _ => Ok(envelope),
        }
    }
}

impl Signed {
    fn check_attributes(&self) -> Result<()> {
        let has = |wanted: &str| self.names.iter().any(|name| name == wanted);
        if self.content_type != PAYLOAD_TYPE {
            refuse!("unsupported payload type {:?}", self.content_type);
        }
        // The other scheme needs a signing authority's trust store, which a policy cannot give.
        if self.scheme != "notary.x509" {
            refuse!("unsupported signing scheme {:?}", self.scheme);
        }
        if has(AUTHENTIC_SIGNING_TIME) {
            refuse!("only a signing authority may give an authentic signing time");
        }
        let mut critical = Vec::from_iter(self.critical.iter().map(String::as_str));
        let unknown = critical.iter().copied().find(|name| ![SCHEME, EXPIRY].contains(name));
        if let Some(name) = unknown.or(has(PLUGIN).then_some(PLUGIN)) {
            refuse!("the signature has the attribute {name:?}, which needs a plugin");
        }
        let required: &[_] = if has(EXPIRY) { &[EXPIRY, SCHEME] } else { &[SCHEME] };
        critical.sort_unstable();
        if critical != required {
            refuse!("the signature's critical attributes must be {}", required.join(" and "));
        }
        Ok(())
    }
}

fn read_jws(bytes: &[u8]) -> Result<(Envelope, Signed)> {
    let jws = parse_json(bytes, "the envelope")?;
    let part = |name| match jws.str_at(&[name]) {
        padded if padded.ends_with('=') => refuse!("{name} is padded, which JWS forbids"),
        encoded => decode_base64_url(encoded, name),
    };
    let protected = parse_json(&part("protected")?, "the protected header")?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let time = |name| {
        let time = protected.get(name).map(|time| text(time).parse::<Timestamp>());
        time.transpose().or_refuse(&format!("invalid {name}"))
    };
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
        expiry: time(EXPIRY)?,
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
        signing_time: time(SIGNING_TIME)?,
        names: protected
            .as_map()
            .iter()
            .flat_map(|all| all.keys())
            .map(ToString::to_string)
            .collect(),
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
    let time = |name| find(protected, named(name)).map(|time| epoch_time(&time, name)).transpose();
    let chain = find(&cose.unprotected, X5CHAIN).and_then(|chain| chain.into_array().ok());
    let envelope = Envelope {
        payload: parse_json(cose.payload.as_deref().unwrap_or_default(), "the payload")?,
        signature: cose.signature.clone(),
        certificates: Certificate::chain(
            chain.iter().flatten().map(|der| der.as_bytes().map_or(&[][..], Vec::as_slice)),
        )?,
        expiry: time(EXPIRY)?,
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
        signing_time: time(SIGNING_TIME)?,
        names: (protected.rest.iter())
            .filter_map(|(label, _)| match label {
                Label::Text(name) => Some(name.clone()),
                Label::Int(_) => None,
            })
            .collect(),
        critical: (protected.crit.iter())
            .map(|label| match label {
                RegisteredLabelWithPrivate::Text(name) => name.clone(),
                other => format!("{other:?}"),
            })
            .collect(),
    };
    Ok((envelope, signed))
}

fn epoch_time(time: &Cbor, name: &str) -> Result<Timestamp> {
    const EPOCH_TIME: u64 = 1;
    let seconds = time.as_tag().filter(|(tag, _)| *tag == EPOCH_TIME);
    let seconds = seconds.and_then(|(_, seconds)| i64::try_from(seconds.as_integer()?).ok());
    let Some(time) = seconds.and_then(|seconds| Timestamp::from_second(seconds).ok()) else {
        refuse!("invalid {name}")
    };
    Ok(time)
}
