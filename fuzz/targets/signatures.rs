//! What a registry or an annotation can hold. An input is a letter that says what, and its bytes.
//! Nothing verifies under a key that signed nothing.
#![no_main]

#[allow(dead_code, reason = "the verification tests use the rest")]
#[path = "../../crates/images/tests/verification/internet.rs"]
mod internet;

use std::sync::{Arc, LazyLock};

use aws_lc_rs::encoding::AsDer;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair};
use base64::prelude::{BASE64_STANDARD, Engine};
use internet::{Internet, REPOSITORY, sha256};
use kanon_api::trust::{
    Attestor, Check, Cosign, Identity, Image, KeySource, Layout, ManifestSignature, ManifestSource,
    Pattern, Reuse, Scheme, Signer, TrustRoot,
};
use kanon_fuzz::tree;
use kanon_value::{Str, json};

const BUNDLE: &str = "application/vnd.dev.sigstore.bundle.v0.3+json";
const NOTARY: &str = "application/vnd.cncf.notary.signature";

static STRANGER: LazyLock<Signer> = LazyLock::new(|| {
    let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING).unwrap();
    let der = pair.public_key().as_der().unwrap();
    Signer::Key(KeySource::Pem(pem("PUBLIC KEY", &BASE64_STANDARD.encode(der.as_ref()))))
});

fn pem(label: &str, base64: &str) -> Str {
    format!("-----BEGIN {label}-----\n{base64}\n-----END {label}-----\n").into()
}

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    match data {
        [_, rest @ ..] if size > 1 && max_size > 1 => {
            1 + tree::mutate(rest, size - 1, max_size - 1, seed)
        }
        _ => libfuzzer_sys::fuzzer_mutate(data, size, max_size),
    }
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let [kind, bytes @ ..] = input {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
        runtime.unwrap().block_on(read(*kind, bytes));
    }
});

async fn read(kind: u8, bytes: &[u8]) {
    let (internet, document) = (Internet::new(), json::parse(bytes).unwrap_or_default());
    // A seed's extra field `subject` names what it signs, so that verification gets to its end.
    let subject = document.at(&["subject"]).as_str().filter(|it| it.len() == 71);
    let digest = subject.map_or_else(|| format!("sha256:{}", sha256("")), String::from);
    let anyone = || {
        let any = vec![Pattern::Wildcard("*".into())];
        let identities = vec![Identity { subjects: any.clone(), issuers: any }];
        Cosign::new(Signer::Authority { roots: "".into(), identities, extensions: vec![] })
    };
    let cosign = |trust| Scheme::Cosign(Box::new(Cosign { layout: Layout::BundlesFirst, ..trust }));
    let refer = |artifact_type, media_type| {
        internet.refer(&digest, artifact_type, internet.blob(media_type, bytes))
    };
    let scheme = match kind {
        b'b' => {
            refer(BUNDLE, BUNDLE);
            cosign(anyone())
        }
        b'n' | b'c' => {
            // A Notary signature is opened only for a manifest that exists.
            let digest = internet.image("v1");
            let refer =
                |kind, media_type| internet.refer(&digest, kind, internet.blob(media_type, bytes));
            refer(NOTARY, if kind == b'n' { "application/jose+json" } else { "application/cose" });
            let root = document.list_at(&["header", "x5c"]).last().and_then(|it| it.as_str());
            let certificates = root.map_or(AUTHORITY.into(), |root| pem("CERTIFICATE", root));
            let scheme =
                Scheme::Notary { timestamp_certificates: certificates.clone(), certificates };
            verifies(&internet, &digest, scheme).await;
            return;
        }
        b'm' => {
            internet.blob("", "");
            let tag = digest.replace(':', "-");
            for name in ["v1".into(), format!("{tag}.sig"), format!("{tag}.att"), tag] {
                internet.store(&format!("manifests/{name}"), bytes);
            }
            let image = Image { reference: format!("{REPOSITORY}:v1").into(), ..Image::default() };
            let _ = internet.client().describe(&image).await;
            cosign(anyone())
        }
        b'r' => {
            refer(BUNDLE, BUNDLE);
            cosign(Cosign {
                root: TrustRoot::Inline(String::from_utf8_lossy(bytes).into()),
                ..anyone()
            })
        }
        b'a' => {
            let [message, signature, certificate, log_entry] =
                ["message", "signature", "certificate", "bundle"]
                    .map(|key| document.str_at(&[key]).into());
            let signatures = vec![ManifestSignature { signature, certificate, log_entry }];
            let source = ManifestSource::Annotations { message, signatures };
            return drop(
                internet.client().open_manifests(&source, &attestor(cosign(anyone()))).await,
            );
        }
        _ => return,
    };
    verifies(&internet, &digest, scheme).await;
    let mut stranger = Cosign::new(STRANGER.clone());
    stranger.rekor.ignored = true;
    assert!(!verifies(&internet, &digest, cosign(stranger)).await);
}

/// Any certificate will do to have an envelope opened.
const AUTHORITY: &str = include_str!("../../crates/value/tests/value/data/certificate.pem");

fn attestor(scheme: Scheme) -> Attestor {
    Attestor { scheme, repository: "".into(), annotations: Vec::new() }
}

async fn verifies(internet: &Arc<Internet>, digest: &str, scheme: Scheme) -> bool {
    let image = Image { reference: format!("{REPOSITORY}@{digest}").into(), ..Image::default() };
    let check = Check { image, attestor: attestor(scheme), attestation: None };
    internet.client().verify(&check, Reuse::Nothing).await.verdict.is_ok()
}
