//! The signature envelopes of notation-go and notation-core-go.

use cms::cert::CertificateChoices;
use cms::content_info::ContentInfo;
use cms::signed_data::SignedData;
use der::{Decode, Encode};

use super::Expected::{self, Refused, Valid};
use super::{Surprises, read};
use crate::notary::envelope::Envelope;
use crate::notary::trust::TrustStores;
use crate::pki::Certificate;
use crate::{Result, parse_json};

const STAMPED: &str = "notation-go/verifier/testdata/timestamp/sigEnv";
const JWS: &str = "application/jose+json";
const COSE: &str = "application/cose";
const JWS_CONFORMANCE: &str = "notation-core-go/signature/jws/testdata/conformance.json";
const COSE_CONFORMANCE: &str = "notation-core-go/signature/cose/testdata/conformance.json";

/// With GlobalSign's root as the timestamp authority.
const ENVELOPES: [(&str, &str, Expected); 7] = [
    ("jwsWithTimestamp", JWS, Valid),
    ("coseWithTimestamp", COSE, Valid),
    ("jwsExpiredWithTimestamp", JWS, Valid),
    ("coseExpiredWithTimestamp", COSE, Valid),
    ("withoutTimestamp", JWS, Refused("no timestamp countersignature")),
    ("timestampBeforeNotBefore", JWS, Refused("is valid from 2099-09-18T11:54:34Z")),
    ("timestampAfterNotAfter", COSE, Refused("to 2001-09-18T11:54:34Z, but the timestamp")),
];

pub fn files() -> impl Iterator<Item = String> {
    let stamped = ENVELOPES.into_iter().map(|(name, ..)| format!("{STAMPED}/{name}.sig"));
    stamped.chain([JWS_CONFORMANCE, COSE_CONFORMANCE].map(String::from))
}

fn open(name: &str, media_type: &str) -> Result<Envelope> {
    Envelope::open(media_type, &read(&format!("{STAMPED}/{name}.sig")))
}

/// Upstream's trust store is not in the corpus, but a token holds the same certificate.
fn globalsigns_root() -> Vec<Certificate> {
    const THUMBPRINT: &str = "8094640eb5a7a1ca119c1fddd59f810263a7fbd1";
    let token = open("jwsWithTimestamp", JWS).unwrap().timestamp.unwrap();
    let data: SignedData = ContentInfo::from_der(&token).unwrap().content.decode_as().unwrap();
    let sha1 = |der: &[u8]| {
        hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA1_FOR_LEGACY_USE_ONLY, der))
    };
    let all = data.certificates.unwrap().0.into_vec();
    let mut all = all.iter().map(|one: &CertificateChoices| one.to_der().unwrap());
    vec![Certificate::from_der(&all.find(|der| sha1(der) == THUMBPRINT).unwrap()).unwrap()]
}

/// Everything but revocation, which only GlobalSign's servers could tell.
fn check(name: &str, media_type: &str, timestamp_authorities: Vec<Certificate>) -> Result<()> {
    let envelope = open(name, media_type)?;
    let signers = envelope.certificates.clone();
    TrustStores { signers, timestamp_authorities }.check(&envelope).map(drop)
}

#[test]
#[ignore = "needs the public corpus"]
fn each_timestamped_envelope_gets_notations_verdict() {
    let mut surprises = Surprises::default();
    for (name, media_type, expected) in ENVELOPES {
        surprises.compare(name, check(name, media_type, globalsigns_root()), expected);
    }
    let unstamped = check("coseExpiredWithTimestamp", COSE, Vec::new());
    surprises.compare("no authority", unstamped, Refused("to 2024-06-18T07:30:31Z, not at"));
    let other =
        Certificate::all_in(&super::read_text("tspclient-go/testdata/GlobalSignRootCA.crt"));
    let untrusted = check("coseWithTimestamp", COSE, other.unwrap());
    surprises.compare("another authority", untrusted, Refused("cert verification failed"));
    surprises.assert_none();
}

/// These show how a signer encodes its headers. Upstream adds a new chain and signature to verify one.
#[test]
#[ignore = "needs the public corpus"]
fn the_conformance_envelopes_are_no_whole_signatures() {
    let mut surprises = Surprises::default();
    let jws = Envelope::open(JWS, &read(JWS_CONFORMANCE));
    surprises.compare(JWS, jws, Refused("the signature has no certificate"));
    let cose = parse_json(&read(COSE_CONFORMANCE), "").unwrap();
    let cose = hex::decode(cose.str_at(&["expectedOutput", "cborHex"])).unwrap();
    // Its payload is "hello COSE", which describes no artifact.
    surprises.compare(COSE, Envelope::open(COSE, &cose), Refused("the payload is not JSON"));
    surprises.assert_none();
}
