//! The RFC 3161 tokens of tspclient-go and notation-go.

use super::Expected::{self, Refused, Valid};
use super::{Surprises, read, read_text};
use crate::pki::{Certificate, timestamp};

const TOKENS: &str = "tspclient-go/testdata";
const SIGNED_DATA: &str = "tspclient-go/internal/cms/testdata";
const COUNTERSIGNATURES: &str = "notation-go/verifier/testdata/timestamp/countersignature";
const ROOT: &str = "GlobalSignRootCA.crt";

/// Upstream edited these without signing them again, and accepts only the edited part. The
/// signature is checked last, so this says that all else is accepted.
const VALID_BUT_FOR_ITS_SIGNATURE: Expected = Refused("signature is invalid");
const UNKNOWN_SIGNER: Expected = Refused("not signed by a trusted authority");
const NO_CERTIFICATE_HASH: Expected = Refused("no SigningCertificateV2");
const OTHER_CONTENT: Expected = Refused("content type is not");

/// Tokens about the text `notation`, by folder.
const ABOUT_NOTATION: [(&str, &[(&str, Expected)]); 3] = [
    (
        TOKENS,
        &[
            ("TimeStampToken", Valid),
            ("TimeStampTokenWithValidAndInvalidSignerInfos", Valid),
            ("TimeStampTokenWithoutSigningCertificateV2IssuerSerial", VALID_BUT_FOR_ITS_SIGNATURE),
            ("SHA1TimeStampToken", Refused("unsupported hash")),
            ("TimeStampTokenWithInvalidSignature", Refused("signature is invalid")),
            ("TimeStampTokenWithInvalidSigningCertificateV2", Refused("1.9.16.2.47")),
            ("TimeStampTokenWithInvalidTSTInfo", Refused("GeneralizedTime")),
            ("TimeStampTokenWithInvalideContentType", OTHER_CONTENT),
            ("TimeStampTokenWithMismatchCertHash", Refused("names another certificate")),
            ("TimeStampTokenWithSHA1CertHash", Refused("unsupported hash")),
            ("TimeStampTokenWithSigningCertificateV2NoCert", NO_CERTIFICATE_HASH),
            ("TimeStampTokenWithTSTInfoVersion2", Refused("version of TSTInfo")),
            ("TimeStampTokenWithWrongSigningCertificateV2IssuerChoiceTag", Refused("1.9.16.2.47")),
            ("TimeStampTokenWithoutCertificate", UNKNOWN_SIGNER),
            ("TimeStampTokenWithoutSigningCertificate", NO_CERTIFICATE_HASH),
        ],
    ),
    (
        SIGNED_DATA,
        &[
            ("TimeStampToken", Valid),
            ("TimeStampTokenWithAnInvalidAndAValidSignerInfo", Valid),
            ("TimeStampTokenWithSigningTime", VALID_BUT_FOR_ITS_SIGNATURE),
            ("Sha1SignedData", OTHER_CONTENT),
            ("SignedDataWithoutSignedAttributes", OTHER_CONTENT),
            ("TimeStampTokenInvalidSignedAttributeContentType", OTHER_CONTENT),
            ("TimeStampTokenWithInvalidCertificates", Refused("invalid timestamp")),
            ("TimeStampTokenWithInvalidContentType", OTHER_CONTENT),
            ("TimeStampTokenWithInvalidSignature", Refused("signature is invalid")),
            ("TimeStampTokenWithInvalidSigningTime", Refused("expected SET, got UTCTime")),
            ("TimeStampTokenWithSignedAttributeSHA1", Refused("unsupported hash")),
            ("TimeStampTokenWithSignerVersion2", Refused("version of SignerInfo")),
            ("TimeStampTokenWithSigningTimeBeforeExpected", Refused("is valid from")),
            ("TimeStampTokenWithUnknownSignerIssuer", UNKNOWN_SIGNER),
            ("TimeStampTokenWithoutCertificate", UNKNOWN_SIGNER),
            ("TimeStampTokenWithoutSignedAttributeContentType", OTHER_CONTENT),
            ("TimeStampTokenWithoutSignedAttributeDigest", Refused("signed digest")),
            ("TimeStampTokenWithoutSignedAttributes", NO_CERTIFICATE_HASH),
            ("TimeStampTokenWithoutSigner", Refused("no signer")),
        ],
    ),
    (
        COUNTERSIGNATURES,
        &[
            ("TimeStampToken", Valid),
            ("TimeStampTokenWithInvalidTSTInfo", Refused("GeneralizedTime")),
            ("TimeStampTokenWithInvalideContentType", OTHER_CONTENT),
            ("TimeStampTokenWithoutCertificate", UNKNOWN_SIGNER),
        ],
    ),
];

/// Tokens with what they are about. No test upstream reads the last three: two lack the attribute as
/// the first does, and one is of something unknown.
const ABOUT_OTHER_TEXT: [(&str, &str, Expected); 4] = [
    ("TimeStampTokenWithSigningCertificateV1.p7s", "test", NO_CERTIFICATE_HASH),
    ("TimeStampTokenWithSigningCertificateV1NoCert.p7s", "test", NO_CERTIFICATE_HASH),
    ("TimeStampTokenWithInvalidSigningCertificateV1.p7s", "test", NO_CERTIFICATE_HASH),
    ("TimeStampTokenNoRoot.p7s", "notation", Refused("of another signature")),
];

/// Whole responses, as cosign stores them. No test upstream reads the last, whose root is not here.
const RESPONSES: [(&str, &str, Expected); 4] = [
    ("granted.tsq", "notation", Valid),
    ("rejection.tsq", "notation", Refused("did not grant")),
    ("malformed.tsq", "notation", Refused("invalid timestamp")),
    ("validResponseWithSigningCertificateV1.tsr", "test", Refused("unknown authority")),
];

pub fn files() -> impl Iterator<Item = String> {
    let tokens = ABOUT_NOTATION.into_iter().flat_map(|(folder, tokens)| {
        tokens.iter().map(move |(name, _)| format!("{folder}/{name}.p7s"))
    });
    let others = ABOUT_OTHER_TEXT.into_iter().chain(RESPONSES);
    (tokens.chain(others.map(|(name, ..)| format!("{TOKENS}/{name}"))))
        .chain([TOKENS, SIGNED_DATA].map(|folder| format!("{folder}/{ROOT}")))
}

fn root(folder: &str) -> Vec<Certificate> {
    Certificate::all_in(&read_text(&format!("{folder}/{ROOT}"))).unwrap()
}

#[test]
#[ignore = "needs the public corpus"]
fn each_token_gets_tspclients_verdict() {
    let (mut surprises, roots) = (Surprises::default(), root(TOKENS));
    assert_eq!(roots, root(SIGNED_DATA));
    let mut check = |file: String, stamped: &str, expected| {
        let stamp = timestamp::verify_strictly(&read(&file), stamped.as_bytes(), &roots);
        surprises.compare(&file, stamp, expected);
    };
    for (folder, tokens) in ABOUT_NOTATION {
        for (name, expected) in tokens {
            check(format!("{folder}/{name}.p7s"), "notation", *expected);
        }
    }
    for (name, stamped, expected) in ABOUT_OTHER_TEXT {
        check(format!("{TOKENS}/{name}"), stamped, expected);
    }
    for (name, stamped, expected) in RESPONSES {
        let response = read(&format!("{TOKENS}/{name}"));
        surprises.compare(name, timestamp::verify(&response, stamped.as_bytes(), &roots), expected);
    }
    surprises.assert_none();
}

#[test]
#[ignore = "needs the public corpus"]
fn a_token_gives_its_time_its_accuracy_and_its_chain() {
    let (token, roots) = (read(&format!("{TOKENS}/TimeStampToken.p7s")), root(TOKENS));
    let stamp = timestamp::verify_strictly(&token, b"notation", &roots).unwrap();
    assert_eq!(
        [stamp.earliest, stamp.latest].map(|time| time.to_string()),
        ["2021-09-17T14:09:09Z", "2021-09-17T14:09:11Z"]
    );
    assert_eq!((stamp.chain.len(), stamp.chain.last()), (4, roots.first()));
    assert!(timestamp::verify_strictly(&token, b"invalid", &roots).is_err());
}

/// When this fails, `sigstore-tsa` may have come to serve in place of `pki::timestamp`.
#[test]
#[ignore = "needs the public corpus"]
fn sigstores_crate_refuses_a_commercial_authoritys_valid_token() {
    use sigstore_verify::types::{DerCertificate, SignatureBytes, TimestampToken, TsaAuthority};
    let token = read(&format!("{TOKENS}/TimeStampToken.p7s"));
    let chain = timestamp::verify_strictly(&token, b"notation", &root(TOKENS)).unwrap().chain;
    let mut chain = Vec::from_iter(chain.iter().map(|one| DerCertificate::new(one.der().to_vec())));
    let (leaf, root) = (chain.remove(0), chain.pop().unwrap());
    let verified = sigstore_verify::tsa::verify_timestamp_for_authority(
        &TimestampToken::new(token),
        &SignatureBytes::from_bytes(b"notation"),
        &TsaAuthority::new(leaf, chain, root, None),
    );
    assert!(verified.as_ref().is_err_and(|it| it.to_string().contains("EC key")), "{verified:?}");
}
