//! A classic rule's attestor sets, and how many of their members must agree.

use std::collections::BTreeMap;

use kanon_api::classic::{self as api, ImageVerificationType};
use kanon_api::trust::{
    Attestor, Cosign, Failure, HashAlgorithm, Identity, Layout, Log, Pattern, Scheme, Signer,
};
use kanon_value::Str;

use super::lookup::{self, PUBLIC_REKOR};
use crate::classic::Fault;
use crate::evaluation::Run;

const MAX_NESTING: usize = 8;
const KEY_END: &str = "-----END PUBLIC KEY-----";

pub struct Set {
    required: usize,
    members: Vec<Member>,
}

enum Member {
    /// `index` is into [`Planner::wanted`].
    One {
        path: String,
        index: usize,
    },
    Nested(Set),
    Invalid(Failure),
}

/// The results of the attestors in one set.
pub struct AttestorResults {
    pub required: usize,
    pub passes: Vec<String>,
    failures: Vec<Failure>,
}

impl AttestorResults {
    pub fn is_met(&self) -> bool {
        self.passes.len() >= self.required
    }

    /// Why the set is not met. It is an outage if the attestors that could not be checked might have
    /// met it.
    pub fn failure(&self, separator: &str) -> Failure {
        let cause = match self.failures.as_slice() {
            [] => format!(
                "{} attestors are required, and there are {}",
                self.required,
                self.passes.len()
            ),
            failures => failures.iter().map(Failure::to_string).collect::<Vec<_>>().join(separator),
        };
        let undecided = self.failures.iter().filter(|failure| failure.is_unavailable()).count();
        if self.passes.len() + undecided >= self.required {
            Failure::Unavailable(cause)
        } else {
            Failure::Refused(cause)
        }
    }
}

/// A description of how an attestor passed, or why it failed.
pub type AttestorResult = Result<String, Failure>;

impl Set {
    /// Asks members, by path and index, until enough have passed. `conclude` gives the result of a
    /// nested set.
    pub fn tally(
        &self,
        ask: &mut dyn FnMut(&str, usize) -> AttestorResult,
        conclude: fn(&AttestorResults) -> AttestorResult,
    ) -> AttestorResults {
        let mut tally =
            AttestorResults { required: self.required, passes: Vec::new(), failures: Vec::new() };
        for member in &self.members {
            let word = match member {
                _ if tally.is_met() => break,
                Member::One { path, index } => ask(path, *index),
                Member::Nested(set) => conclude(&set.tally(ask, conclude)),
                Member::Invalid(failure) => Err(failure.clone()),
            };
            match word {
                Ok(pass) => tally.passes.push(pass),
                Err(failure) => tally.failures.push(failure),
            }
        }
        tally
    }
}

/// Turns attestor sets into a flat list of what to ask, so that all of it can be asked at once.
pub struct Planner<'a> {
    run: &'a Run<'a>,
    entry: &'a api::ImageVerification,
    /// Each with the type of attestation that is wanted of it.
    pub wanted: Vec<(Attestor, Option<Str>)>,
}

impl<'a> Planner<'a> {
    /// `entry` has the settings that attestors inherit.
    pub fn new(run: &'a Run<'a>, entry: &'a api::ImageVerification) -> Self {
        Self { run, entry, wanted: Vec::new() }
    }

    /// `path` is that of the owner of `sets`, for messages.
    pub fn sets(
        &mut self,
        sets: &[api::AttestorSet],
        path: &str,
        attestation: Option<&Str>,
    ) -> Vec<Set> {
        let numbered = sets.iter().enumerate();
        numbered
            .map(|(index, set)| {
                self.set(set, &format!("{path}.attestors[{index}]"), attestation, 0)
            })
            .collect()
    }

    fn set(
        &mut self,
        set: &api::AttestorSet,
        path: &str,
        attestation: Option<&Str>,
        depth: usize,
    ) -> Set {
        let mut members = Vec::new();
        for (entry, key) in set
            .entries
            .iter()
            .flat_map(|entry| keys_of(entry).into_iter().map(move |key| (entry, key)))
        {
            let path = format!("{path}.entries[{}]", members.len());
            members.push(match &entry.attestor {
                Some(_) if depth >= MAX_NESTING => Member::Invalid(Failure::Refused(format!(
                    "{path}: attestors nest more than {MAX_NESTING} deep"
                ))),
                Some(nested) => match Fault::decode(nested) {
                    Ok(nested) => Member::Nested(self.set(
                        &nested,
                        &format!("{path}.attestor"),
                        attestation,
                        depth + 1,
                    )),
                    Err(fault) => Member::Invalid(Failure::Refused(format!(
                        "failed to unmarshal nested attestor {path}: {fault}"
                    ))),
                },
                None => self.member(entry, &key, path, attestation),
            });
        }
        let count =
            set.count.and_then(|count| usize::try_from(count).ok()).filter(|count| *count > 0);
        Set { required: count.unwrap_or(members.len()).max(1), members }
    }

    fn member(
        &mut self,
        entry: &api::Attestor,
        key: &Str,
        mut path: String,
        attestation: Option<&Str>,
    ) -> Member {
        let scheme = if self.entry.r#type == ImageVerificationType::Notary {
            notary(entry, attestation.is_some())
        } else {
            let kinds = [
                (entry.keys.is_some(), ".keys"),
                (entry.certificates.is_some(), ".certificates"),
                (entry.keyless.is_some(), ".keyless"),
            ];
            path.extend(kinds.iter().find(|(is_set, _)| *is_set).map(|(_, kind)| *kind));
            self.cosign(entry, key, attestation.is_some())
                .map(|trust| Scheme::Cosign(Box::new(trust)))
        };
        let scheme = match scheme {
            Ok(scheme) => scheme,
            Err(failure) => return Member::Invalid(failure.context(path)),
        };
        let repository =
            if entry.repository.is_empty() { &self.entry.repository } else { &entry.repository }
                .clone();
        let annotations = pairs(if entry.annotations.is_empty() {
            &self.entry.annotations
        } else {
            &entry.annotations
        });
        self.wanted.push((Attestor { scheme, repository, annotations }, attestation.cloned()));
        Member::One { path, index: self.wanted.len() - 1 }
    }

    fn cosign(
        &self,
        entry: &api::Attestor,
        key: &Str,
        is_attestation: bool,
    ) -> Result<Cosign, Failure> {
        let unchecked = Some(api::CtLog { ignore_sct: true, ..api::CtLog::default() });
        let (signer, rekor, ctlog) = match (&entry.keys, &entry.certificates, &entry.keyless) {
            (Some(keys), ..) => (lookup::key(self.run, key)?, &keys.rekor, &keys.ctlog),
            (_, Some(api::CertificateAttestor { cert, cert_chain, rekor, ctlog }), _) => {
                (lookup::certificate(cert, cert_chain), rekor, ctlog)
            }
            (.., Some(keyless)) => (keyless_signer(keyless), &keyless.rekor, &keyless.ctlog),
            _ if is_attestation => (lookup::anyone_under(&self.entry.roots), &None, &unchecked),
            _ => {
                return Err(Failure::refused(
                    "keys, certificates, keyless, or a nested attestor is required",
                ));
            }
        };
        let mut trust = Cosign::new(signer);
        // Both fields default to sha256, so the one with another value wins.
        let of_key =
            entry.keys.as_ref().map(|keys| keys.signature_algorithm.parse()).transpose()?;
        trust.hash = of_key
            .filter(|hash| *hash != HashAlgorithm::default())
            .map_or_else(|| entry.signature_algorithm.parse(), Ok)?;
        trust.rekor = match rekor {
            Some(rekor) => Log {
                ignored: rekor.ignore_tlog,
                key: rekor.pubkey.clone(),
                url: rekor.url.clone(),
            },
            None => Log { url: PUBLIC_REKOR.into(), ..Log::default() },
        };
        if let Some(ctlog) = ctlog {
            trust.certificate_log =
                Log { ignored: ctlog.ignore_sct, key: ctlog.pubkey.clone(), ..Log::default() };
            trust.timestamp_chain = ctlog.tsa_cert_chain.clone();
        }
        if self.entry.r#type == ImageVerificationType::SigstoreBundle {
            trust.layout = Layout::BundlesOnly;
            // Kyverno asks no SCT of this type, and GitHub's own authority issues none.
            trust.certificate_log.ignored |= trust.certificate_log.key.is_empty();
        }
        lookup::confine(self.run, &mut trust)?;
        Ok(trust)
    }
}

fn notary(entry: &api::Attestor, is_attestation: bool) -> Result<Scheme, Failure> {
    match &entry.certificates {
        Some(trusted) => Ok(Scheme::Notary {
            certificates: [trusted.cert.as_str(), &trusted.cert_chain].join("\n").into(),
            timestamp_certificates: trusted
                .ctlog
                .as_ref()
                .map(|ctlog| ctlog.tsa_cert_chain.clone())
                .unwrap_or_default(),
        }),
        None if is_attestation && entry.keys.is_none() && entry.keyless.is_none() => {
            Ok(Scheme::Unsigned)
        }
        None => Err(Failure::refused("a Notary attestor needs certificates")),
    }
}

/// Those of the two that are set. `kind` says how `plain` is read.
pub fn patterns(kind: fn(Str) -> Pattern, plain: &Str, regex: &Str) -> Vec<Pattern> {
    let both = [(plain, kind), (regex, Pattern::Regex)].into_iter();
    both.filter(|(text, _)| !text.is_empty()).map(|(text, kind)| kind(text.clone())).collect()
}

fn keyless_signer(keyless: &api::KeylessAttestor) -> Signer {
    let (subjects, issuers) = (
        patterns(Pattern::Wildcard, &keyless.subject, &keyless.subject_reg_exp),
        patterns(Pattern::Wildcard, &keyless.issuer, &keyless.issuer_reg_exp),
    );
    let extensions = pairs(&keyless.additional_extensions);
    Signer::Authority {
        roots: keyless.roots.clone(),
        identities: vec![Identity { subjects, issuers }],
        extensions,
    }
}

/// Each key in `publicKeys` counts as an entry of its own. Any other entry has one item, perhaps empty.
pub fn keys_of(entry: &api::Attestor) -> Vec<Str> {
    let Some(keys) = &entry.keys else { return vec![Str::default()] };
    if keys.public_keys.matches(KEY_END).nth(1).is_some() {
        return keys
            .public_keys
            .split_inclusive(KEY_END)
            .filter(|key| key.ends_with(KEY_END))
            .map(Str::from)
            .collect();
    }
    vec![match &keys.secret {
        _ if !keys.public_keys.is_empty() => keys.public_keys.clone(),
        Some(secret) => format!("k8s://{}/{}", secret.namespace, secret.name).into(),
        None => keys.kms.clone(),
    }]
}

pub fn pairs(map: &BTreeMap<Str, Str>) -> Vec<(Str, Str)> {
    map.iter().map(|(key, value)| (key.clone(), value.clone())).collect()
}
