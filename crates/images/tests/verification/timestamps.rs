//! The timestamps that countersign Notary signatures.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, SigningKey, date_time_ymd,
};
use x509_cert::der::Encode;

use crate::asn1::{
    Der, ECDSA_WITH_SHA256, algorithm, fields, integer, octets, oid, sequence, tagged, time,
};
use crate::notarising::{Signing, add_extension, hashed};
use crate::revocation::{LIST, List, SERIAL, revocable, served};
use crate::signing::{Authority, authority, issue, new_key};
use crate::{Verdict, assert_refused, assert_unavailable};

const SHA256: &str = "2.16.840.1.101.3.4.2.1";
const TST_INFO: &str = "1.2.840.113549.1.9.16.1.4";

/// A timestamp authority whose tokens are valid until a test changes it.
struct Stamping {
    key: KeyPair,
    chain: Vec<Der>,
    trusted: String,
    version: u32,
    policy: &'static str,
    time: &'static str,
    accuracy: Der,
    /// The certificate that SigningCertificateV2 names.
    named: Option<Der>,
    content_type: &'static str,
    signing_time: &'static str,
    algorithm: &'static str,
    /// Encodes each of the token's outer layers.
    wrap: fn(u8, Der) -> Der,
}

impl Stamping {
    fn new() -> Self {
        Self::with_leaf(&authority(), |_| {})
    }

    fn with_leaf(root: &Authority, adjust: impl FnOnce(&mut CertificateParams)) -> Self {
        let key = new_key();
        let leaf = issue(root, &key, |params| {
            params.extended_key_usages.clear();
            add_extension(params, &[2, 5, 29, 37], true, sequence(&[oid("1.3.6.1.5.5.7.3.8")]));
            adjust(params);
        });
        Self {
            key,
            chain: vec![leaf.der().to_vec(), root.der().to_vec()],
            trusted: root.pem(),
            version: 1,
            policy: "1.2.3.4",
            time: "20200601000000Z",
            accuracy: Vec::new(),
            named: Some(leaf.der().to_vec()),
            content_type: TST_INFO,
            signing_time: "200601000000Z",
            algorithm: ECDSA_WITH_SHA256,
            wrap: tagged,
        }
    }

    fn token(&self, stamped: &[u8]) -> Der {
        let info = sequence(&[
            integer(self.version),
            oid(self.policy),
            sequence(&[algorithm(SHA256), octets(hashed(stamped))]),
            integer(1),
            time(self.time),
            self.accuracy.clone(),
        ]);
        let wrap = self.wrap;
        let data = [
            integer(3),
            tagged(0x31, algorithm(SHA256)),
            wrap(0x30, [oid(TST_INFO), wrap(0xa0, wrap(0x04, info.clone()))].concat()),
            wrap(0xa0, self.chain.concat()),
            wrap(0x31, self.signer(&info)),
        ];
        wrap(0x30, [oid("1.2.840.113549.1.7.2"), wrap(0xa0, wrap(0x30, data.concat()))].concat())
    }

    fn signer(&self, info: &[u8]) -> Der {
        let attribute = |id, value| sequence(&[oid(id), tagged(0x31, value)]);
        let mut attributes = vec![
            attribute("1.2.840.113549.1.9.3", oid(self.content_type)),
            attribute("1.2.840.113549.1.9.4", octets(hashed(info))),
            attribute("1.2.840.113549.1.9.5", tagged(0x17, self.signing_time)),
        ];
        attributes.extend(self.named.iter().map(|certificate| {
            let id = sequence(&[octets(hashed(certificate))]);
            attribute("1.2.840.113549.1.9.16.2.47", sequence(&[sequence(&[id])]))
        }));
        attributes.sort();
        let leaf = fields(&self.chain[0]);
        sequence(&[
            integer(1),
            sequence(&[leaf.issuer.to_der().unwrap(), leaf.serial_number.to_der().unwrap()]),
            algorithm(SHA256),
            tagged(0xa0, attributes.concat()),
            algorithm(self.algorithm),
            octets(self.key.sign(&tagged(0x31, attributes.concat())).unwrap()),
        ])
    }

    async fn verdict(&self) -> Verdict {
        self.verdict_with(&|signature| self.token(signature), &[]).await
    }

    /// On a signature whose certificate was valid during 2020.
    async fn verdict_with(&self, stamper: &dyn Fn(&[u8]) -> Der, files: &[(&str, Der)]) -> Verdict {
        let expired = Signing::with_leaf(&authority(), |params| {
            params.not_before = date_time_ymd(2020, 1, 1);
            params.not_after = date_time_ymd(2021, 1, 1);
        });
        let timestamp_authorities = self.trusted.clone();
        served(&Signing { stamper: Some(stamper), timestamp_authorities, ..expired }, files).await
    }
}

#[tokio::test]
async fn a_trusted_timestamp_of_the_signature_outlasts_its_certificate() {
    let stamping = Stamping::new();
    stamping.verdict().await.unwrap();
    let of_other = stamping.verdict_with(&|_| stamping.token(b"other"), &[]).await;
    assert_refused(of_other, "of another signature");
    for (stamping, words) in [
        (Stamping { time: "20210601000000Z", ..Stamping::new() }, "is valid from"),
        (Stamping { key: new_key(), ..Stamping::new() }, "signature is invalid"),
        (Stamping { trusted: authority().pem(), ..Stamping::new() }, "cert verification failed"),
        (Stamping { trusted: String::new(), ..Stamping::new() }, "is valid from"),
    ] {
        assert_refused(stamping.verdict().await, words);
    }
}

#[tokio::test]
async fn the_certificate_must_be_valid_throughout_the_timestamps_accuracy() {
    let attempt = async |time, accuracy: &[Der]| {
        Stamping { time, accuracy: sequence(accuracy), ..Stamping::new() }.verdict().await
    };
    let (millisecond, microsecond) = (tagged(0x80, [1]), tagged(0x81, [1]));
    for time in ["20200101000002Z", "20201231235958Z"] {
        attempt(time, &[integer(2)]).await.unwrap();
        assert_refused(attempt(time, &[integer(3)]).await, "is valid from");
        assert_refused(attempt(time, &[integer(2), millisecond.clone()]).await, "is valid from");
        assert_refused(attempt(time, &[integer(2), microsecond.clone()]).await, "is valid from");
    }
}

#[tokio::test]
async fn the_baseline_policy_implies_an_accuracy_of_a_second() {
    let late = || Stamping { time: "20201231235959.5Z", ..Stamping::new() };
    late().verdict().await.unwrap();
    let baseline = Stamping { policy: "0.4.0.2023.1.1", ..late() };
    assert_refused(baseline.verdict().await, "is valid from");
}

#[tokio::test]
async fn a_token_must_name_its_certificate_by_hash() {
    let unnamed = Stamping { named: None, ..Stamping::new() };
    assert_refused(unnamed.verdict().await, "no SigningCertificateV2");
    let misnamed = Stamping { named: Some(authority().der().to_vec()), ..Stamping::new() };
    assert_refused(misnamed.verdict().await, "names another certificate");
}

#[tokio::test]
async fn a_token_must_be_well_formed() {
    let mut verdicts = Vec::new();
    for (stamping, words) in [
        (Stamping { version: 2, ..Stamping::new() }, "version"),
        (Stamping { content_type: "1.2.840.113549.1.7.1", ..Stamping::new() }, "content type"),
        (Stamping { signing_time: "700601000000Z", ..Stamping::new() }, "is valid from"),
        (Stamping { algorithm: "1.2.840.10045.4.1", ..Stamping::new() }, "signature algorithm"),
    ] {
        verdicts.push((stamping.verdict().await, words));
    }
    let stamping = Stamping::new();
    let response = |stamped: &[u8]| sequence(&[sequence(&[integer(0)]), stamping.token(stamped)]);
    verdicts.push((stamping.verdict_with(&response, &[]).await, "invalid timestamp"));
    assert!(verdicts.iter().all(|(verdict, _)| verdict.is_err()), "{verdicts:?}");
    verdicts.into_iter().for_each(|(verdict, words)| assert_refused(verdict, words));
}

#[tokio::test]
async fn the_authoritys_certificate_must_be_only_for_timestamps() {
    let adjustments: [fn(&mut CertificateParams); 3] = [
        |params| params.key_usages.clear(),
        |params| params.key_usages.push(KeyUsagePurpose::KeyEncipherment),
        |params| {
            params.custom_extensions.clear();
            params.extended_key_usages = vec![ExtendedKeyUsagePurpose::TimeStamping];
        },
    ];
    for adjust in adjustments {
        let verdict = Stamping::with_leaf(&authority(), adjust).verdict().await;
        assert_refused(verdict, "may not sign timestamps");
    }
}

fn under_intermediate(root: &Authority, usage: KeyUsagePurpose) -> Stamping {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "middle");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![usage];
    Stamping::with_leaf(&CertifiedIssuer::signed_by(params, new_key(), root).unwrap(), |_| {})
}

#[tokio::test]
async fn the_authoritys_chain_must_end_in_a_trusted_root() {
    let root = authority();
    let mut stamping = under_intermediate(&root, KeyUsagePurpose::KeyCertSign);
    assert_refused(stamping.verdict().await, "unknown authority");
    stamping.trusted += &root.pem();
    stamping.verdict().await.unwrap();
}

#[tokio::test]
async fn the_authoritys_issuers_must_be_allowed_to_issue() {
    let root = authority();
    let stamping =
        Stamping { trusted: root.pem(), ..under_intermediate(&root, KeyUsagePurpose::CrlSign) };
    assert_refused(stamping.verdict().await, "may not issue");
}

#[tokio::test]
async fn the_authoritys_chain_is_checked_for_revocation() {
    let root = authority();
    let stamping = Stamping::with_leaf(&root, |params| revocable(params, &[], &[LIST]));
    let attempt = async |list: List| {
        let files = [(LIST, list.signed_by(&root))];
        stamping.verdict_with(&|signature| stamping.token(signature), &files).await
    };
    attempt(List::clear()).await.unwrap();
    assert_refused(attempt(List::revoking(SERIAL)).await, "is revoked");
    assert_unavailable(stamping.verdict().await, "revocation status");
}

#[tokio::test]
async fn a_token_may_be_in_ber() {
    let padded_length = |tag, content: Der| {
        [&[tag, 0x84][..], &u32::try_from(content.len()).unwrap().to_be_bytes(), &content].concat()
    };
    let streamed = |tag: u8, content: Der| {
        let content =
            if tag == 0x04 { content.chunks(9).flat_map(octets).collect() } else { content };
        [&[tag | 0x20, 0x80][..], &content, &[0, 0]].concat()
    };
    for wrap in [padded_length as fn(u8, Der) -> Der, streamed] {
        Stamping { wrap, ..Stamping::new() }.verdict().await.unwrap();
    }
}

#[tokio::test]
async fn a_token_has_limits() {
    let deep = (0..100).fold(Vec::new(), |inner, _| tagged(0x30, inner));
    let streamed = [[0x30, 0x80].repeat(10_000), [0, 0].repeat(10_000)].concat();
    let wide = tagged(0x31, Vec::from_iter((0..1000).flat_map(integer)));
    for (token, words) in [
        (deep, "too many parts"),
        (wide, "too many parts"),
        (streamed, "invalid timestamp"),
        (octets(vec![0; 1 << 20]), "larger than"),
    ] {
        assert_refused(Stamping::new().verdict_with(&|_| token.clone(), &[]).await, words);
    }
}
