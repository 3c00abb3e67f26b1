//! OCSP responders and revocation lists, as a Notary signature's certificates name them.

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CrlDistributionPoint, DnType, IsCa,
    KeyUsagePurpose,
};
use x509_cert::der::{Decode, Encode};

use crate::asn1::{
    Der, ECDSA_WITH_SHA256, FUTURE, PAST, algorithm, extension, fields, integer, octets, oid,
    sequence, signed, tagged, time,
};
use crate::internet::{Internet, reply};
use crate::notarising::{Signing, add_extension};
use crate::signing::{Authority, authority, new_key};
use crate::{Verdict, assert_refused, assert_unavailable};

pub const SERIAL: u32 = 7;
pub const LIST: &str = "http://list.test/";
const SECOND_LIST: &str = "http://second.test/";
const DELTA: &str = "http://delta.test/";
const RESPONDER: &str = "http://ocsp.test/";
const SECOND_RESPONDER: &str = "http://second-ocsp.test/";
const COMPROMISED: u8 = 1;
const ON_HOLD: u8 = 6;
const RELEASED: u8 = 8;

/// Gives a certificate `SERIAL`, and these addresses to ask about it.
pub fn revocable(params: &mut CertificateParams, responders: &[&str], lists: &[&str]) {
    params.serial_number = Some(u64::from(SERIAL).into());
    params.crl_distribution_points =
        lists.iter().map(|url| CrlDistributionPoint { uris: vec![(*url).into()] }).collect();
    if !responders.is_empty() {
        let access = |url: &&str| sequence(&[oid("1.3.6.1.5.5.7.48.1"), tagged(0x86, url)]);
        let value = sequence(&Vec::from_iter(responders.iter().map(access)));
        add_extension(params, &[1, 3, 6, 1, 5, 5, 7, 1, 1], false, value);
    }
}

fn points(url: &str) -> Der {
    sequence(&[sequence(&[tagged(0xa0, tagged(0xa0, tagged(0x86, url)))])])
}

fn entry(serial: u32, reason: u8, since: &str) -> Der {
    let reason = extension("2.5.29.21", false, tagged(0x0a, [reason]));
    sequence(&[integer(serial), time(since), sequence(&[reason])])
}

pub struct List {
    number: u32,
    until: &'static str,
    entries: Vec<Der>,
    extensions: Vec<Der>,
}

impl List {
    pub fn revoking(serial: u32) -> Self {
        let entries = vec![entry(serial, COMPROMISED, PAST)];
        Self { number: 5, until: FUTURE, entries, extensions: Vec::new() }
    }

    pub fn clear() -> Self {
        Self::revoking(SERIAL + 1)
    }

    fn with_delta(self) -> Self {
        Self { extensions: vec![extension("2.5.29.46", false, points(DELTA))], ..self }
    }

    fn changes_since(self, base: u32) -> Self {
        Self { number: 6, extensions: vec![extension("2.5.29.27", true, integer(base))], ..self }
    }

    pub fn signed_by(mut self, issuer: &Authority) -> Der {
        self.extensions.push(extension("2.5.29.20", false, integer(self.number)));
        let content = sequence(&[
            integer(1),
            algorithm(ECDSA_WITH_SHA256),
            fields(issuer.der()).subject.to_der().unwrap(),
            time(PAST),
            time(self.until),
            sequence(&self.entries),
            tagged(0xa0, sequence(&self.extensions)),
        ]);
        signed(content, issuer.key())
    }
}

/// A responder's answer about `SERIAL`. `rest` is what follows its `thisUpdate`.
fn answer(issuer: &Authority, signer: &Authority, status: Der, rest: &[Der]) -> Der {
    let sha1 = |bytes: &[u8]| {
        octets(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA1_FOR_LEGACY_USE_ONLY, bytes))
    };
    let issuer = fields(issuer.der());
    let key = sha1(issuer.subject_public_key_info.subject_public_key.raw_bytes());
    let name = sha1(&issuer.subject.to_der().unwrap());
    let id = sequence(&[algorithm("1.3.14.3.2.26"), name, key.clone(), integer(SERIAL)]);
    let single = sequence(&[id, status, time(PAST), rest.concat()]);
    let data = sequence(&[tagged(0xa2, key), time(PAST), sequence(&[single])]);
    let basic = sequence(&[oid("1.3.6.1.5.5.7.48.1.1"), octets(signed(data, signer.key()))]);
    let answer = sequence(&[tagged(0x0a, [0]), tagged(0xa0, basic)]);
    x509_ocsp::OcspResponse::from_der(&answer).unwrap();
    answer
}

fn good() -> Der {
    tagged(0x80, [])
}

fn revoked() -> Der {
    tagged(0xa1, time(PAST))
}

fn unknown() -> Der {
    tagged(0x82, [])
}

fn until(end: &str) -> Der {
    tagged(0xa0, time(end))
}

/// The verdict when only these addresses answer.
pub async fn served(signing: &Signing<'_>, files: &[(&str, Der)]) -> Verdict {
    let internet = Internet::new();
    for (url, content) in files {
        let content = content.clone();
        internet.serve(url, move |_| reply(200, &[], content.clone()));
    }
    signing.verdict_in(&internet).await
}

fn naming(root: &Authority, responders: &[&str], lists: &[&str]) -> Signing<'static> {
    Signing::with_leaf(root, |params| revocable(params, responders, lists))
}

fn authority_params(name: &str, usages: &[KeyUsagePurpose]) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = usages.to_vec();
    params
}

#[tokio::test]
async fn a_list_must_be_the_issuers_current_and_clear() {
    let root = authority();
    let signing = naming(&root, &[], &[LIST]);
    let attempt = async |list: List, signer: &Authority| {
        served(&signing, &[(LIST, list.signed_by(signer))]).await
    };
    attempt(List::clear(), &root).await.unwrap();
    assert_refused(attempt(List::revoking(SERIAL), &root).await, "is revoked");
    assert_unavailable(attempt(List { until: PAST, ..List::clear() }, &root).await, "out of date");
    assert_unavailable(attempt(List::clear(), &authority()).await, "not signed by");
    let extensions = vec![extension("1.2.3.4", true, integer(1))];
    assert_unavailable(attempt(List { extensions, ..List::clear() }, &root).await, "critical");
    assert_unavailable(served(&signing, &[]).await, "status of certificate");
}

#[tokio::test]
async fn a_lists_issuer_must_be_allowed_to_sign_lists() {
    let params = authority_params("root", &[KeyUsagePurpose::KeyCertSign]);
    let root = CertifiedIssuer::self_signed(params, new_key()).unwrap();
    let files = [(LIST, List::clear().signed_by(&root))];
    assert_unavailable(served(&naming(&root, &[], &[LIST]), &files).await, "may not sign");
}

#[tokio::test]
async fn every_list_of_a_certificate_is_read() {
    let root = authority();
    let signing = naming(&root, &[], &[LIST, SECOND_LIST]);
    let clear = |url| (url, List::clear().signed_by(&root));
    let revoking = (SECOND_LIST, List::revoking(SERIAL).signed_by(&root));
    served(&signing, &[clear(LIST), clear(SECOND_LIST)]).await.unwrap();
    assert_refused(served(&signing, &[clear(LIST), revoking.clone()]).await, "is revoked");
    assert_refused(served(&signing, &[revoking]).await, "is revoked");
    assert_unavailable(served(&signing, &[clear(LIST)]).await, SECOND_LIST);
}

async fn with_delta(base: List, delta: List) -> Verdict {
    let root = authority();
    let files = [(LIST, base.with_delta().signed_by(&root)), (DELTA, delta.signed_by(&root))];
    served(&naming(&root, &[], &[LIST]), &files).await
}

#[tokio::test]
async fn a_delta_list_revokes() {
    with_delta(List::clear(), List::clear().changes_since(5)).await.unwrap();
    let delta = List::revoking(SERIAL).changes_since(5);
    assert_refused(with_delta(List::clear(), delta).await, "is revoked");
}

#[tokio::test]
async fn a_delta_list_must_be_there_and_continue_its_base() {
    let delta = || List::clear().changes_since(5);
    for (delta, words) in [
        (List { number: 5, ..delta() }, "does not continue"),
        (List::clear().changes_since(6), "does not continue"),
        (List { number: 6, ..List::clear() }, "does not continue"),
        (List { until: PAST, ..delta() }, "out of date"),
    ] {
        assert_unavailable(with_delta(List::clear(), delta).await, words);
    }
    let root = authority();
    let signing = naming(&root, &[], &[LIST]);
    let base = (LIST, List::clear().with_delta().signed_by(&root));
    let foreign = (DELTA, delta().signed_by(&authority()));
    assert_unavailable(served(&signing, &[base.clone(), foreign]).await, "not signed by");
    assert_unavailable(served(&signing, &[base]).await, DELTA);
    assert_unavailable(served(&signing, &[(LIST, delta().signed_by(&root))]).await, "critical");
    let revoking = (LIST, List::revoking(SERIAL).with_delta().signed_by(&root));
    assert_refused(served(&signing, &[revoking]).await, "is revoked");
}

#[tokio::test]
async fn a_delta_list_that_only_the_certificate_names_leaves_the_status_unknown() {
    let root = authority();
    let signing = Signing::with_leaf(&root, |params| {
        revocable(params, &[], &[LIST]);
        add_extension(params, &[2, 5, 29, 46], false, points(DELTA));
    });
    let files = [(LIST, List::clear().signed_by(&root))];
    assert_unavailable(served(&signing, &files).await, "delta list");
}

#[tokio::test]
async fn a_later_entry_lifts_a_hold_but_no_other_revocation() {
    const LATER: &str = "20210101000000Z";
    let list =
        |reason, since| List { entries: vec![entry(SERIAL, reason, since)], ..List::clear() };
    let delta = |reason, since| list(reason, since).changes_since(5);
    with_delta(list(ON_HOLD, PAST), delta(RELEASED, LATER)).await.unwrap();
    for (base, delta) in [
        (list(ON_HOLD, PAST), List::clear().changes_since(5)),
        (list(ON_HOLD, LATER), delta(RELEASED, PAST)),
        (list(ON_HOLD, PAST), delta(RELEASED, PAST)),
        (list(COMPROMISED, PAST), delta(RELEASED, LATER)),
    ] {
        assert_refused(with_delta(base, delta).await, "is revoked");
    }
}

#[tokio::test]
async fn a_responders_answer_must_be_the_issuers_and_good() {
    let root = authority();
    let signing = naming(&root, &[RESPONDER], &[]);
    let attempt = async |signer: &Authority, status| {
        served(&signing, &[(RESPONDER, answer(&root, signer, status, &[until(FUTURE)]))]).await
    };
    attempt(&root, good()).await.unwrap();
    assert_refused(attempt(&root, revoked()).await, "is revoked");
    assert_unavailable(attempt(&root, unknown()).await, "is unknown");
    assert_unavailable(attempt(&authority(), good()).await, "not signed for");
}

async fn good_with(rest: &[Der]) -> Verdict {
    let root = authority();
    let files = [(RESPONDER, answer(&root, &root, good(), rest))];
    served(&naming(&root, &[RESPONDER], &[]), &files).await
}

#[tokio::test]
async fn a_responders_answer_must_say_until_when_it_holds() {
    assert_unavailable(good_with(&[]).await, "out of date");
    assert_unavailable(good_with(&[until(PAST)]).await, "out of date");
}

#[tokio::test]
async fn a_responders_answer_may_have_no_critical_extension() {
    let with = |critical| tagged(0xa1, sequence(&[extension("1.2.3.4", critical, integer(1))]));
    good_with(&[until(FUTURE), with(false)]).await.unwrap();
    assert_unavailable(good_with(&[until(FUTURE), with(true)]).await, "critical");
}

#[tokio::test]
async fn the_first_responder_that_answers_decides_or_leaves_it_to_the_lists() {
    let root = authority();
    let signing = naming(&root, &[RESPONDER, SECOND_RESPONDER], &[LIST]);
    let says = |url, status| (url, answer(&root, &root, status, &[until(FUTURE)]));
    let revoking = || (LIST, List::revoking(SERIAL).signed_by(&root));
    served(&signing, &[says(SECOND_RESPONDER, good()), revoking()]).await.unwrap();
    served(&signing, &[(LIST, List::clear().signed_by(&root))]).await.unwrap();
    let files = [says(RESPONDER, unknown()), says(SECOND_RESPONDER, good()), revoking()];
    assert_refused(served(&signing, &files).await, "is revoked");
}

#[tokio::test]
async fn only_plain_http_addresses_are_asked() {
    let (root, url) = (authority(), "https://list.test/");
    let files = [(url, List::clear().signed_by(&root))];
    assert_unavailable(served(&naming(&root, &[], &[url]), &files).await, "only http");
}

#[tokio::test]
async fn a_revoked_leaf_is_refused_although_its_issuers_status_is_unknown() {
    let root = authority();
    let mut params =
        authority_params("middle", &[KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign]);
    revocable(&mut params, &[], &[SECOND_LIST]);
    let middle = CertifiedIssuer::signed_by(params, new_key(), &root).unwrap();
    let mut signing = naming(&middle, &[], &[LIST]);
    signing.chain.push(root.der().to_vec());
    let attempt = async |list: List| served(&signing, &[(LIST, list.signed_by(&middle))]).await;
    assert_unavailable(attempt(List::clear()).await, "CN=middle");
    assert_refused(attempt(List::revoking(SERIAL)).await, "is revoked");
}
