//! An ImageValidatingPolicy's attestors and attestations, reduced to what the verifier is asked.

use kanon_api::cel as api;
use kanon_api::trust::{
    Attestor, Cosign, Failure, Identity, KeySource, Layout, Log, Pattern, Scheme, SecretName,
    Signer, TrustRoot, TufRoot,
};
use kanon_value::Str;

use super::attestors::{pairs, patterns};
use super::lookup;
use crate::evaluation::Run;

/// Each expression of `attestor`, with the field that its result goes into and its own path.
pub fn expressions(attestor: &mut api::Attestor) -> Vec<(Str, &mut Str, Vec<Str>)> {
    let path = |dotted: &str| dotted.split('.').map(Str::from).collect();
    let (mut found, mut either) = (Vec::new(), Vec::new());
    if let Some(api::Notary { certs, tsa_certs }) = &mut attestor.notary {
        either.extend([(certs, "notary.certs"), (tsa_certs, "notary.tsaCerts")]);
    }
    if let Some(api::Cosign { key, keyless, certificate, trusted_root, .. }) = &mut attestor.cosign
    {
        either.push((trusted_root, "cosign.trustedRoot"));
        if let Some(api::Certificate { cert, cert_chain }) = certificate {
            either.extend([
                (cert, "cosign.certificate.cert"),
                (cert_chain, "cosign.certificate.certChain"),
            ]);
        }
        found.extend(
            key.iter_mut()
                .map(|key| (key.expression.clone(), &mut key.data, path("cosign.key.expression"))),
        );
        for identity in keyless.iter_mut().flat_map(|keyless| &mut keyless.identities) {
            found.push((
                identity.subject_expression.clone(),
                &mut identity.subject_reg_exp,
                path("cosign.keyless.identities"),
            ));
        }
    }
    for (field, name) in either {
        found.extend(field.iter_mut().map(|field| {
            (field.expression.clone(), &mut field.value, path(&format!("{name}.expression")))
        }));
    }
    found.retain(|(source, ..)| !source.is_empty());
    found
}

fn text(field: &Option<api::StringOrExpression>) -> Str {
    field.as_ref().map(|field| field.value.clone()).unwrap_or_default()
}

/// The attestor, whose expressions have been evaluated, and the Secrets for its signatures' repository.
pub fn attestor(
    run: &Run<'_>,
    source: &api::Attestor,
) -> Result<(Attestor, Vec<SecretName>), Failure> {
    let Some(spec) = &source.cosign else {
        let notary = source.notary.clone().unwrap_or_default();
        let scheme = Scheme::Notary {
            certificates: text(&notary.certs),
            timestamp_certificates: text(&notary.tsa_certs),
        };
        return Ok((
            Attestor { scheme, repository: Str::default(), annotations: Vec::new() },
            Vec::new(),
        ));
    };
    let mut trust = Cosign {
        layout: Layout::BundlesFirst,
        root: root(spec),
        ..Cosign::new(signer(run, spec)?)
    };
    trust.hash = spec.key.as_ref().map_or("", |key| &key.hash_algorithm).parse()?;
    if let Some(log) = &spec.ctlog {
        trust.rekor = Log {
            ignored: log.insecure_ignore_tlog,
            key: log.rekor_pub_key.clone(),
            url: log.url.clone(),
        };
        trust.certificate_log = Log {
            ignored: log.insecure_ignore_sct,
            key: log.ct_log_pub_key.clone(),
            ..Log::default()
        };
        trust.timestamp_chain = log.tsa_cert_chain.clone();
    }
    let api::Source { repository, tag_prefix, pull_secrets } =
        spec.source.clone().unwrap_or_default();
    trust.tag_prefix = tag_prefix;
    lookup::confine(run, &mut trust)?;
    let secrets = pull_secrets
        .iter()
        .map(|secret| lookup::secret(run, &secret.name))
        .collect::<Result<_, _>>()?;
    Ok((
        Attestor {
            scheme: Scheme::Cosign(Box::new(trust)),
            repository,
            annotations: pairs(&spec.annotations),
        },
        secrets,
    ))
}

fn signer(run: &Run<'_>, spec: &api::Cosign) -> Result<Signer, Failure> {
    match (&spec.keyless, &spec.key, &spec.certificate) {
        (Some(keyless), ..) => Ok(Signer::Authority {
            roots: keyless.roots.clone(),
            identities: match keyless.identities.as_slice() {
                // Unlike a certificate chain, a keyless attestor is meant to name someone.
                [] => vec![Identity::default()],
                named => named.iter().map(identity).collect(),
            },
            extensions: pairs(&keyless.additional_extensions),
        }),
        (_, Some(key), _) if key.data.is_empty() => lookup::key(run, &key.kms),
        (_, Some(key), _) => Ok(Signer::Key(KeySource::Pem(key.data.clone()))),
        (.., Some(certificate)) => {
            Ok(lookup::certificate(&text(&certificate.cert), &text(&certificate.cert_chain)))
        }
        _ => Err(Failure::refused("a cosign attestor needs key, keyless or certificate")),
    }
}

fn identity(source: &api::Identity) -> Identity {
    Identity {
        subjects: patterns(Pattern::Exact, &source.subject, &source.subject_reg_exp),
        issuers: patterns(Pattern::Exact, &source.issuer, &source.issuer_reg_exp),
    }
}

fn root(spec: &api::Cosign) -> TrustRoot {
    match (text(&spec.trusted_root), &spec.tuf) {
        (inline, _) if !inline.is_empty() => TrustRoot::Inline(inline),
        (_, Some(tuf)) if *tuf != api::Tuf::default() => TrustRoot::Tuf {
            mirror: tuf.mirror.clone(),
            root: match &tuf.root {
                root if !root.path.is_empty() => TufRoot::Location(root.path.clone()),
                root if !root.data.is_empty() => TufRoot::Base64(root.data.clone()),
                _ => TufRoot::PublicSigstore,
            },
        },
        _ => TrustRoot::Configured,
    }
}

/// The type to ask `attestor` for.
pub fn attestation_type(
    attestation: &api::Attestation,
    attestor: &Attestor,
) -> Result<Str, Failure> {
    match (&attestor.scheme, &attestation.intoto, &attestation.referrer) {
        (Scheme::Cosign(_), Some(intoto), _) => Ok(predicate_type(&intoto.r#type).into()),
        (Scheme::Cosign(_), None, _) => {
            Err(Failure::refused("cosign verifier only supports intoto attestations"))
        }
        (_, _, Some(referrer)) => Ok(referrer.r#type.clone()),
        (_, _, None) => {
            Err(Failure::refused("notary verifier only supports oci 1.1 referrers as attestations"))
        }
    }
}

/// Expands the short names of `cosign attest --type`.
fn predicate_type(name: &str) -> &str {
    match name {
        "custom" => "https://cosign.sigstore.dev/attestation/v1",
        "cyclonedx" => "https://cyclonedx.org/bom",
        "link" => "https://in-toto.io/Link/v1",
        "openvex" => "https://openvex.dev/ns",
        "slsaprovenance" | "slsaprovenance02" => "https://slsa.dev/provenance/v0.2",
        "slsaprovenance1" => "https://slsa.dev/provenance/v1",
        "spdx" | "spdxjson" => "https://spdx.dev/Document",
        "vuln" => "https://cosign.sigstore.dev/attestation/vuln/v1",
        uri => uri,
    }
}
