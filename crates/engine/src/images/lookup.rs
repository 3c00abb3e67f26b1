//! The image service, as one policy may use it.

use kanon_api::classic::{CredentialProvider, ImageRegistryCredentials};
use kanon_api::trust::{
    Answer, Check, Cosign, Credentials, Failure, Image, KeySource, Provider, Reuse, SecretName,
    Signer, TrustRoot, TufRoot,
};
use kanon_value::Str;

use super::ImageService;
use crate::access::LOOKUP_STEPS;
use crate::evaluation::Run;

pub const PUBLIC_REKOR: &str = "https://rekor.sigstore.dev";

pub fn service<'a>(run: &Run<'a>) -> Result<&'a dyn ImageService, Failure> {
    run.budget.spend(LOOKUP_STEPS).map_err(Failure::unavailable)?;
    run.environment.images().map_err(Failure::unavailable)
}

/// A Secret that a policy names: by default in the policy's namespace, or else the controller's.
pub fn secret(run: &Run<'_>, reference: &str) -> Result<SecretName, Failure> {
    let secret = SecretName::parse(reference, run.access.home().unwrap_or_default());
    run.access.check_namespace(&secret.namespace).map_err(Failure::refused)?;
    Ok(secret)
}

pub fn credentials(
    run: &Run<'_>,
    source: Option<&ImageRegistryCredentials>,
) -> Result<Credentials, Failure> {
    let Some(source) = source else { return Ok(Credentials::default()) };
    let provider = |provider: &CredentialProvider| match provider {
        CredentialProvider::Default => Provider::Default,
        CredentialProvider::Amazon => Provider::Amazon,
        CredentialProvider::Azure => Provider::Azure,
        CredentialProvider::Google => Provider::Google,
        CredentialProvider::Github => Provider::GitHub,
    };
    Ok(Credentials {
        secrets: source.secrets.iter().map(|name| secret(run, name)).collect::<Result<_, _>>()?,
        providers: source.providers.iter().map(provider).collect(),
        allow_insecure: source.allow_insecure_registry,
    })
}

/// A key in PEM, or a URI or path of one.
pub fn key(run: &Run<'_>, text: &Str) -> Result<Signer, Failure> {
    Ok(Signer::Key(match text.trim().split_once("://") {
        Some(("k8s", name)) => KeySource::Secret(secret(run, name)?),
        Some(_) if !text.contains("-----BEGIN") => KeySource::Kms(text.trim().into()),
        None if is_path(text.trim()) => KeySource::Kms(format!("file://{}", text.trim()).into()),
        _ if text.contains("-----BEGIN PGP") => {
            return Err(Failure::refused("PGP keys are not supported"));
        }
        _ => KeySource::Pem(text.clone()),
    }))
}

fn is_path(text: &str) -> bool {
    !text.contains("-----BEGIN") && (text.starts_with('/') || text.contains('.'))
}

/// A certificate, or with only a chain, any certificate under that.
pub fn certificate(certificate: &Str, chain: &Str) -> Signer {
    if certificate.is_empty() && !chain.is_empty() {
        return anyone_under(chain);
    }
    Signer::Certificate { certificate: certificate.clone(), chain: chain.clone() }
}

pub fn anyone_under(roots: &Str) -> Signer {
    Signer::Authority { roots: roots.clone(), identities: Vec::new(), extensions: Vec::new() }
}

/// Keeps a namespaced policy from the controller's files and, unless that is allowed, from addresses
/// of its own choice. Without its Rekor URL, the proofs that signatures carry are still checked.
pub fn confine(run: &Run<'_>, trust: &mut Cosign) -> Result<(), Failure> {
    if run.access.home().is_none() {
        return Ok(());
    }
    let mut locations = Vec::new();
    if let TrustRoot::Tuf { mirror, root } = &trust.root {
        locations.extend(Some(mirror).filter(|mirror| !mirror.is_empty()));
        if let TufRoot::Location(location) = root {
            locations.push(location);
        }
    }
    if let Signer::Key(KeySource::Kms(uri)) = &trust.signer
        && matches!(uri.split_once("://"), Some(("https" | "http" | "file" | "env", _)))
    {
        locations.push(uri);
    }
    if let Some(file) = locations
        .iter()
        .find(|location| !location.starts_with("https://") && !location.starts_with("http://"))
    {
        return Err(Failure::Refused(format!("a namespaced policy may not read the file {file}")));
    }
    if run.settings.http_in_namespaced_policies {
        return Ok(());
    }
    if trust.rekor.url.trim_end_matches('/') != PUBLIC_REKOR {
        trust.rekor.url = Str::default();
    }
    let has_endpoint =
        |uri: &str| uri.strip_prefix("awskms://").is_some_and(|rest| !rest.starts_with('/'));
    if !locations.is_empty()
        || matches!(&trust.signer, Signer::Key(KeySource::Kms(uri)) if has_endpoint(uri))
    {
        return Err(Failure::refused(
            "HTTP calls are not allowed in namespaced policies: see --allowHTTPInNamespacedPolicies",
        ));
    }
    Ok(())
}

/// Each image's digest. A tag is resolved once in an evaluation, so every rule verifies, and pins, the same one.
pub fn digests(run: &Run<'_>, images: &[Image]) -> Vec<Result<Str, Failure>> {
    let mut tags = run.images.tags.borrow_mut();
    let own = |image: &Image| image.reference.split_once('@').map(|(_, digest)| Str::from(digest));
    let unknown: Vec<Image> = images
        .iter()
        .filter(|image| own(image).is_none() && !tags.contains_key(&image.reference))
        .cloned()
        .collect();
    let resolved = match service(run) {
        _ if unknown.is_empty() => Vec::new(),
        Ok(service) => service.resolve(&unknown),
        Err(failure) => vec![Err(failure); unknown.len()],
    };
    for (image, digest) in unknown.iter().zip(&resolved) {
        if let Ok(digest) = digest {
            tags.entry(image.reference.clone()).or_insert_with(|| digest.clone());
        }
    }
    let failure = |image: &Image| {
        let found = unknown.iter().zip(&resolved).find(|(other, _)| *other == image);
        found.and_then(|(_, result)| result.clone().err()).unwrap_or_else(no_answer)
    };
    images
        .iter()
        .map(|image| {
            own(image).or_else(|| tags.get(&image.reference).cloned()).ok_or_else(|| failure(image))
        })
        .collect()
}

/// One answer for each check.
pub fn answers(run: &Run<'_>, checks: &[Check], reuse: Reuse) -> Vec<Answer> {
    let (mut answers, failure) = match service(run) {
        _ if checks.is_empty() => return Vec::new(),
        Ok(service) => (service.verify(checks, reuse), None),
        Err(failure) => (Vec::new(), Some(failure)),
    };
    answers.resize_with(checks.len(), || Answer {
        verdict: Err(failure.clone().unwrap_or_else(no_answer)),
        reused: false,
    });
    answers
}

pub fn no_answer() -> Failure {
    Failure::unavailable("the image service gave no answer")
}

/// A refusal or a statement from an earlier request, which a new signature may have overturned.
pub fn is_stale(answer: &Answer) -> bool {
    answer.reused && !Reuse::Passes.allows(&answer.verdict)
}
