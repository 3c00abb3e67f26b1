//! What the corpus lacks: COSE, chains, revocation and signed referrers.

use coset::cbor::Value as Cbor;
use coset::{CoseSign1Builder, HeaderBuilder, TaggedCborSerializable, iana};
use kanon_api::trust::{Check, Scheme};
use rcgen::{
    CertificateParams, CertificateRevocationListParams, CrlDistributionPoint,
    ExtendedKeyUsagePurpose, KeyIdMethod, RevokedCertParams, date_time_ymd,
};
use serde_json::json;

use crate::internet::{Internet, reply};
use crate::signing::{Authority, authority, issue, new_key, sign_fixed};
use crate::{assert_refused, assert_unavailable, check, verify};

const SCHEME: &str = "io.cncf.notary.signingScheme";

struct Signing<'a> {
    /// The digest in the payload.
    target: &'a str,
    issuer: &'a Authority,
    /// The certificate that the chain ends with.
    root: &'a Authority,
    leaf: fn(&mut CertificateParams),
    critical: &'a str,
}

impl<'a> Signing<'a> {
    fn new(target: &'a str, root: &'a Authority) -> Self {
        Self { target, issuer: root, root, leaf: |_| {}, critical: SCHEME }
    }

    fn attach(&self, internet: &Internet, subject: &str) {
        let key = new_key();
        let chain = [issue(self.issuer, &key, self.leaf).der(), self.root.der()]
            .map(|der| Cbor::Bytes(der.to_vec()));
        let protected = (HeaderBuilder::new().algorithm(iana::Algorithm::ES256))
            .content_type("application/vnd.cncf.notary.payload.v1+json".into())
            .add_critical_label(coset::RegisteredLabelWithPrivate::Text(SCHEME.into()))
            .add_critical_label(coset::RegisteredLabelWithPrivate::Text(self.critical.into()))
            .text_value(SCHEME.into(), "notary.x509".into());
        let envelope = (CoseSign1Builder::new().protected(protected.build()))
            .unprotected(HeaderBuilder::new().value(33, Cbor::Array(chain.into())).build())
            .payload(json!({"targetArtifact": {"digest": self.target}}).to_string().into())
            .create_signature(&[], |message| sign_fixed(&key, message));
        let layer = internet.blob("application/cose", envelope.build().to_tagged_vec().unwrap());
        internet.refer(subject, "application/vnd.cncf.notary.signature", layer);
    }
}

fn trusting(digest: &str, root: &Authority) -> Check {
    check(
        digest,
        Scheme::Notary { certificates: root.pem().into(), timestamp_certificates: "".into() },
    )
}

#[tokio::test]
async fn a_cose_signature_must_be_of_the_image_and_chain_to_the_trust_store() {
    let (root, other, digest) = (authority(), authority(), Internet::new().image("v1"));
    let attempt = async |signing: Signing<'_>| {
        let internet = Internet::new();
        signing.attach(&internet, &digest);
        verify(&internet.client(), &trusting(&digest, &root)).await
    };
    let good = || Signing::new(&digest, &root);
    attempt(good()).await.unwrap();
    assert_refused(
        attempt(Signing::new(&digest, &other)).await,
        "not produced by a trusted signer",
    );
    assert_refused(attempt(Signing { issuer: &other, ..good() }).await, "chain is broken");
    assert_refused(attempt(Signing { target: "sha256:0", ..good() }).await, "another artifact");
    assert_refused(
        attempt(Signing { critical: "io.cncf.notary.verificationPlugin", ..good() }).await,
        "needs a plugin",
    );
    let for_servers = |params: &mut CertificateParams| {
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth)
    };
    assert_refused(attempt(Signing { leaf: for_servers, ..good() }).await, "may not sign code");
}

#[tokio::test]
async fn a_revocation_list_must_be_the_issuers_current_and_clear() {
    let (internet, root) = (Internet::new(), authority());
    let digest = internet.image("v1");
    let leaf = |params: &mut CertificateParams| {
        params.serial_number = Some(7.into());
        params.crl_distribution_points =
            vec![CrlDistributionPoint { uris: vec!["http://crl.test/".into()] }];
    };
    Signing { leaf, ..Signing::new(&digest, &root) }.attach(&internet, &digest);
    let attempt = async |signer: &Authority, serial: u64, until: i32| {
        let (serial_number, start) = (serial.into(), date_time_ymd(2020, 1, 1));
        let list = CertificateRevocationListParams {
            this_update: start,
            next_update: date_time_ymd(until, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: vec![RevokedCertParams {
                serial_number,
                revocation_time: start,
                reason_code: None,
                invalidity_date: None,
            }],
            key_identifier_method: KeyIdMethod::Sha256,
        };
        let der = list.signed_by(signer).unwrap().der().to_vec();
        internet.serve("http://crl.test/", move |_| reply(200, &[], der.clone()));
        verify(&internet.client(), &trusting(&digest, &root)).await
    };
    attempt(&root, 8, 2999).await.unwrap();
    assert_refused(attempt(&root, 7, 2999).await, "is revoked");
    assert_unavailable(attempt(&root, 8, 2021).await, "out of date");
    assert_unavailable(attempt(&authority(), 8, 2999).await, "not signed by");
}

#[tokio::test]
async fn only_a_signed_referrer_is_an_attestation() {
    let (internet, root) = (Internet::new(), authority());
    let digest = internet.image("v1");
    let [_, signed] = ["forged", "signed"].map(|name| {
        internet.refer(&digest, "sbom", internet.blob("", json!({"name": name}).to_string()))
    });
    let check = Check { attestation: Some("sbom".into()), ..trusting(&digest, &root) };
    assert_refused(verify(&internet.client(), &check).await, "no signature is associated");
    Signing::new(&signed, &root).attach(&internet, &signed);
    assert_eq!(verify(&internet.client(), &check).await.unwrap()[0].str_at(&["name"]), "signed");
}
