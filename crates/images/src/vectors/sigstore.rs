//! The bundles and trusted roots of sigstore-conformance, sigstore-go and cosign.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use kanon_api::trust::{Cosign, Identity, KeySource, Layout, Pattern, Signer, TrustRoot};

use super::Expected::{self, Refused, Valid};
use super::{Surprises, corpus, read, read_text};
use crate::cosign::{Evidence, Verifier};
use crate::registry::Digest;
use crate::{Client, Options, Request, Response, Result, SendError, Transport, parse_json};

const BEACON: &str = "https://github.com/sigstore-conformance/extremely-dangerous-public-oidc-beacon/.github/workflows/extremely-dangerous-oidc-beacon.yml@refs/heads/main";
const RELEASE: &str =
    "https://github.com/sigstore/sigstore-js/.github/workflows/release.yml@refs/heads/main";
const ACTIONS: &str = "https://token.actions.githubusercontent.com";
const GITHUB: &str = "https://github.com/login/oauth";

const PUBLIC_GOOD: &str = "sigstore-go/pkg/testing/data/trusted-roots/public-good.json";
const EXAMPLE_ROOT: &str = "sigstore-go/examples/trusted-root-public-good.json";

const EMPTY_IMAGE: &str = "sha256:732112270d7e59418a8c080b134b24cabd67d250d0d0147a97ed95ba5c280aa4";
const SIGSTORE_JS_1: &str = "sha512:76176ffa33808b54602c7c35de5c6e9a4deb96066dba6533f50ac234f4f1f4c6b3527515dc17c06fbe2860030f410eee69ea20079bd3a2c6f3dcf3b329b10751";
const SIGSTORE_JS_2: &str = "sha512:46d4e2f74c4877316640000a6fdf8a8b59f1e0847667973e9859f774dd31b8f1e0937813b777fb66a2ac67d50540fe34640966eee9fc2ccca387082b4c85cd3c";
const SLSA_PACKAGE: &str = "sha512:bbfd372fc9beeb777fe35d05bb10c0c70a9733d366a75fed7dd18866c7391de3ee7e88ba74dd47abf3e15c845e547fcf0e5c3da80854c751554224d3a6d4e55f";

/// Keys are PEM without its first and last lines.
#[derive(Clone, Copy)]
enum SignedBy {
    Identity {
        subject: &'static str,
        issuer: &'static str,
    },
    LoggedKey(&'static str),
    /// With a timestamp of the root's authority, and no log entry.
    StampedKey(&'static str),
}

#[derive(Clone, Copy)]
struct Case {
    bundle: &'static str,
    root: &'static str,
    artifact: &'static str,
    signer: SignedBy,
    expected: Expected,
}

const CASES: [Case; 8] = [
    Case {
        bundle: "cosign/pkg/cosign/testdata/oci-attestation.sigstore.json",
        root: "cosign/pkg/cosign/testdata/trusted_root_pgi.json",
        artifact: EMPTY_IMAGE,
        signer: SignedBy::Identity { subject: "cody@soyland.com", issuer: GITHUB },
        expected: Valid,
    },
    Case {
        bundle: "sigstore-go/examples/bundle-provenance.json",
        root: EXAMPLE_ROOT,
        artifact: SIGSTORE_JS_1,
        signer: SignedBy::Identity { subject: RELEASE, issuer: ACTIONS },
        expected: Valid,
    },
    Case {
        bundle: "sigstore-go/examples/bundle-publish.json",
        root: EXAMPLE_ROOT,
        artifact: SIGSTORE_JS_1,
        signer: SignedBy::LoggedKey(
            "MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAE1Olb3zMAFFxXKHiIkQO5cJ3Yhl5i6UPp+IhuteBJbuHcA5UogKo0EWtlWwW6KSaKoTNEYL7JlCQiVnkhBktUgg==",
        ),
        expected: Valid,
    },
    Case {
        bundle: "sigstore-go/pkg/testing/data/bundles/sigstore.js@2.0.0-provenance.sigstore.json",
        root: PUBLIC_GOOD,
        artifact: SIGSTORE_JS_2,
        signer: SignedBy::Identity { subject: RELEASE, issuer: ACTIONS },
        expected: Valid,
    },
    // Upstream reads only this one's identity. The next is the same with a second signature.
    Case {
        bundle: "sigstore-go/pkg/testing/data/bundles/dsse.sigstore.json",
        root: PUBLIC_GOOD,
        artifact: SLSA_PACKAGE,
        signer: SignedBy::Identity { subject: "brian@dehamer.com", issuer: GITHUB },
        expected: Valid,
    },
    Case {
        bundle: "sigstore-go/pkg/testing/data/bundles/dsse-2sigs.sigstore.json",
        root: PUBLIC_GOOD,
        artifact: SLSA_PACKAGE,
        signer: SignedBy::Identity { subject: "brian@dehamer.com", issuer: GITHUB },
        expected: Refused("exactly one signature"),
    },
    Case {
        bundle: "sigstore-go/pkg/testing/data/bundles/othername.sigstore.json",
        root: "sigstore-go/pkg/testing/data/trusted-roots/scaffolding.json",
        artifact: "sha256:bc103b4a84971ef6459b294a2b98568a2bfb72cded09d4acd1e16366a401f95b",
        signer: SignedBy::Identity { subject: "foo!oidc.local", issuer: "http://oidc.local:8080" },
        expected: Valid,
    },
    // Upstream refuses this only for the period that its test gives the key. A policy gives none.
    Case {
        bundle: "sigstore-go/pkg/testing/data/bundles/public-key-validity.sigstore.json",
        root: "sigstore-go/pkg/testing/data/trusted-roots/public-key-validity.json",
        artifact: "sha256:6ae8a75555209fd6c44157c0aed8016e763ff435a19cf186f76863140143ff72",
        signer: SignedBy::StampedKey(
            "MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAE4M25NDTMbDCpLsh9zJtoZOeD5l38fUpzTdK3JWjJGf1Gb75J0xooxS+n/gdN3ch6dUU9ZyRy75JQPvMBl/uEdA==",
        ),
        expected: Valid,
    },
];

pub fn files() -> impl Iterator<Item = String> {
    CASES.into_iter().flat_map(|case| [case.bundle, case.root]).map(String::from)
}

struct Offline;

impl Transport for Offline {
    fn send(&self, _: Request) -> BoxFuture<'_, std::result::Result<Response, SendError>> {
        Box::pin(async { Err(SendError::Unreachable("no such host".into())) })
    }
}

fn client() -> Client {
    Client::new(Options::new(Arc::new(Offline)))
}

async fn verify(bundle: &[u8], artifact: &Digest, trust: Cosign) -> Result<()> {
    let (client, trust) = (client(), Cosign { layout: Layout::BundlesOnly, ..trust });
    let verifier = Verifier::new(&client, &trust).await?;
    verifier.verify(&Evidence::of_bundle(bundle)?, artifact).await.map(drop)
}

fn keyless(subject: &str, issuer: &str) -> Signer {
    let [subjects, issuers] =
        [subject, issuer].map(|text| vec![Pattern::Exact(text.trim().into())]);
    let identities = vec![Identity { subjects, issuers }];
    Signer::Authority { roots: "".into(), identities, extensions: Vec::new() }
}

fn key_pem(base64: &str) -> String {
    format!("-----BEGIN PUBLIC KEY-----\n{base64}\n-----END PUBLIC KEY-----\n")
}

impl Case {
    async fn verify(self) -> Result<()> {
        let signer = match self.signer {
            SignedBy::Identity { subject, issuer } => keyless(subject, issuer),
            SignedBy::LoggedKey(key) | SignedBy::StampedKey(key) => {
                Signer::Key(KeySource::Pem(key_pem(key).into()))
            }
        };
        let root = TrustRoot::Inline(read_text(self.root).into());
        let mut trust = Cosign { root, ..Cosign::new(signer) };
        if let SignedBy::StampedKey(_) = self.signer {
            let root = client().trust_root(&trust.root, |_| true).await?;
            let chain = root.timestamp_authorities.iter().flat_map(|one| &one.certificates);
            trust.timestamp_chain = chain.map(|one| one.to_pem()).collect::<String>().into();
            trust.rekor.ignored = true;
        }
        verify(&read(self.bundle), &Digest::parse(self.artifact)?, trust).await
    }
}

#[tokio::test]
#[ignore = "needs the public corpus"]
async fn each_bundle_gets_its_projects_verdict() {
    let mut surprises = Surprises::default();
    for case in CASES {
        surprises.compare(case.bundle, case.verify().await, case.expected);
    }
    surprises.assert_none();
}

#[tokio::test]
#[ignore = "needs the public corpus"]
async fn no_bundle_signs_another_artifact_or_is_by_another_signer() {
    let mut surprises = Surprises::default();
    for case in CASES {
        let artifact = if case.artifact == EMPTY_IMAGE { SLSA_PACKAGE } else { EMPTY_IMAGE };
        surprises.compare(case.bundle, Case { artifact, ..case }.verify().await, Refused(""));
        let signer = SignedBy::Identity { subject: "foo@oidc.local", issuer: GITHUB };
        surprises.compare(case.bundle, Case { signer, ..case }.verify().await, Refused(""));
    }
    surprises.assert_none();
}

/// A folder of sigstore-conformance, whose files replace its defaults.
async fn verify_conformance(case: &Path, adjust: impl FnOnce(&mut Cosign)) -> Result<()> {
    let text = |name: &str| fs::read_to_string(case.join(name)).ok();
    let signer = match text("key.pub") {
        Some(pem) => Signer::Key(KeySource::Pem(pem.into())),
        None => keyless(
            text("identity").as_deref().unwrap_or(BEACON),
            text("issuer").as_deref().unwrap_or(ACTIONS),
        ),
    };
    let root = text("trusted_root.json")
        .unwrap_or_else(|| sigstore_trust_root::SIGSTORE_PRODUCTION_TRUSTED_ROOT.into());
    let mut trust = Cosign { root: TrustRoot::Inline(root.into()), ..Cosign::new(signer) };
    adjust(&mut trust);
    let artifact = fs::read(case.join("artifact")).or_else(|_| fs::read(case.join("../a.txt")));
    let bundle = fs::read(case.join("bundle.sigstore.json")).unwrap();
    verify(&bundle, &Digest::of(&artifact.unwrap()), trust).await
}

#[tokio::test]
#[ignore = "needs the public corpus"]
async fn each_conformance_bundle_gets_the_verdict_in_its_name() {
    let entries = fs::read_dir(corpus("sigstore")).unwrap().map(|entry| entry.unwrap().path());
    let cases = Vec::from_iter(entries.filter(|path| path.is_dir()));
    assert_eq!(cases.len(), 70);
    let mut surprises = Surprises::default();
    for case in cases {
        let name = case.file_name().unwrap().to_string_lossy();
        let expected = if name.ends_with("_fail") { Refused("") } else { Valid };
        surprises.compare(&name, verify_conformance(&case, |_| {}).await, expected);
    }
    surprises.assert_none();
}

#[tokio::test]
#[ignore = "needs the public corpus"]
async fn a_policys_own_log_keys_replace_the_trust_roots() {
    let root = sigstore_trust_root::SIGSTORE_PRODUCTION_TRUSTED_ROOT;
    let root = parse_json(root.as_bytes(), "").unwrap();
    let keys = |logs: &str| -> String {
        let each = root.list_at(&[logs]).iter();
        each.map(|log| key_pem(log.str_at(&["publicKey", "rawBytes"]))).collect()
    };
    let mut surprises = Surprises::default();
    for (rekor, certificate_log, expected) in [
        ("tlogs", "ctlogs", Valid),
        ("ctlogs", "ctlogs", Refused("unknown transparency log")),
        ("tlogs", "tlogs", Refused("no SCT in the certificate")),
    ] {
        let with_keys = |trust: &mut Cosign| {
            trust.rekor.key = keys(rekor).into();
            trust.certificate_log.key = keys(certificate_log).into();
        };
        let verdict = verify_conformance(&corpus("sigstore/happy-path-v0.3"), with_keys).await;
        surprises.compare(rekor, verdict, expected);
    }
    surprises.assert_none();
}
