//! A classic rule's attestor sets as the attestors of an ImageValidatingPolicy, and tests of their count.

use std::collections::BTreeMap;

use kanon_api::Typed;
use kanon_api::cel as new;
use kanon_api::classic::{self as old, AttestorSet, ImageVerification, ImageVerificationType};
use kanon_engine::classic::has_markup;
use kanon_engine::images::keys_of;
use kanon_value::{FieldPath, Str, Value, wildcard};

use crate::convert::cel::{self, Cel, Relation, all, choice, raw, regex_of};
use crate::convert::variables::scope::Scope;
use crate::convert::variables::template;
use crate::convert::{MAX_DEPTH, Unsupported};

const DEFAULT_HASH: &str = "sha256";

/// The call that counts how many of a list of attestors have signed.
type Count<'a> = &'a dyn Fn(Cel) -> Cel;

pub struct Attestors<'a> {
    entry: &'a ImageVerification,
    scope: &'a Scope<'a>,
    written: Vec<new::Attestor>,
}

impl<'a> Attestors<'a> {
    pub fn new(entry: &'a ImageVerification, scope: &'a Scope<'a>) -> Self {
        Self { entry, scope, written: Vec::new() }
    }

    pub fn into_values(self) -> Vec<Value> {
        self.written.iter().map(Typed::encode).collect()
    }

    pub fn are_met(&mut self, sets: &[AttestorSet], count: Count<'_>) -> Result<Cel, Unsupported> {
        sets.iter().map(|set| self.is_met(set, count, 0)).collect::<Result<Vec<_>, _>>().map(all)
    }

    fn is_met(
        &mut self,
        set: &AttestorSet,
        count: Count<'_>,
        depth: usize,
    ) -> Result<Cel, Unsupported> {
        let (mut listed, mut nested) = (Vec::new(), Vec::new());
        for entry in &set.entries {
            if let Some(inner) = &entry.attestor {
                let inner =
                    kanon_api::decode(inner, &FieldPath::root()).ok().filter(|_| depth < MAX_DEPTH);
                let is_met = self.is_met(
                    &inner.ok_or("this nested attestor is not valid")?,
                    count,
                    depth + 1,
                )?;
                nested.push(choice(is_met, raw("1"), raw("0")));
                continue;
            }
            for key in keys_of(entry) {
                let name = format!("signer{}", self.written.len() + 1);
                listed.push(raw(format!("attestors.{name}")));
                self.written.push(self.attestor(name.into(), entry, &key)?);
            }
        }
        let members = listed.len() + nested.len();
        let needed =
            set.count.filter(|it| *it > 0).map_or(members.max(1).to_string(), |it| it.to_string());
        Ok(cel::sum([count(cel::list(listed, true))].into_iter().chain(nested))
            .compare(Relation::AtLeast, raw(needed)))
    }

    /// Text that may be computed, as a value and an expression of which one is empty.
    fn either(&self, source: &str) -> Result<new::StringOrExpression, Unsupported> {
        let text = template::text(source, self.scope)?;
        Ok(match text.as_literal().and_then(Value::as_str) {
            Some(value) => {
                new::StringOrExpression { value: value.into(), expression: Str::default() }
            }
            None => new::StringOrExpression {
                value: Str::default(),
                expression: text.value.pretty().into(),
            },
        })
    }

    fn optional(&self, source: &str) -> Result<Option<new::StringOrExpression>, Unsupported> {
        (!source.trim().is_empty()).then(|| self.either(source)).transpose()
    }

    fn attestor(
        &self,
        name: Str,
        entry: &old::Attestor,
        key: &Str,
    ) -> Result<new::Attestor, Unsupported> {
        let attestor = if self.entry.r#type == ImageVerificationType::Notary {
            let trusted =
                entry.certificates.as_ref().ok_or("a Notary attestor needs certificates")?;
            let notary = new::Notary {
                certs: self
                    .optional([trusted.cert.as_str(), &trusted.cert_chain].join("\n").trim())?,
                tsa_certs: self
                    .optional(trusted.ctlog.as_ref().map_or("", |it| &it.tsa_cert_chain))?,
            };
            new::Attestor { name, notary: Some(notary), cosign: None }
        } else {
            new::Attestor { name, notary: None, cosign: Some(self.cosign(entry, key)?) }
        };
        match has_markup(&attestor.encode()) {
            true => Err("in an attestor, only a key or a certificate may be a variable".into()),
            false => Ok(attestor),
        }
    }

    fn cosign(&self, entry: &old::Attestor, key: &Str) -> Result<new::Cosign, Unsupported> {
        let own_or = |own: &BTreeMap<Str, Str>| {
            if own.is_empty() { self.entry.annotations.clone() } else { own.clone() }
        };
        let mut cosign =
            new::Cosign { annotations: own_or(&entry.annotations), ..Default::default() };
        let repository =
            [&entry.repository, &self.entry.repository].into_iter().find(|it| !it.is_empty());
        cosign.source =
            repository.map(|it| new::Source { repository: it.clone(), ..Default::default() });
        let (rekor, ctlog) = if let Some(keys) = &entry.keys {
            let hashes = [&keys.signature_algorithm, &entry.signature_algorithm];
            let hash_algorithm = hashes
                .into_iter()
                .find(|it| !it.is_empty() && *it != DEFAULT_HASH)
                .cloned()
                .unwrap_or_default();
            cosign.key = Some(if key.contains("://") {
                new::Key { kms: key.clone(), hash_algorithm, ..Default::default() }
            } else {
                let new::StringOrExpression { value, expression } = self.either(key.trim())?;
                new::Key { data: value, expression, hash_algorithm, ..Default::default() }
            });
            (&keys.rekor, &keys.ctlog)
        } else if let Some(own) = &entry.certificates {
            cosign.certificate = Some(new::Certificate {
                cert: self.optional(&own.cert)?,
                cert_chain: self.optional(&own.cert_chain)?,
            });
            (&own.rekor, &own.ctlog)
        } else if let Some(own) = &entry.keyless {
            let (subject, subject_reg_exp) = exact_or_regex(&own.subject, &own.subject_reg_exp)?;
            let (issuer, issuer_reg_exp) = exact_or_regex(&own.issuer, &own.issuer_reg_exp)?;
            let identities = vec![new::Identity {
                issuer,
                issuer_reg_exp,
                subject,
                subject_reg_exp,
                ..Default::default()
            }];
            let (roots, additional_extensions) =
                (own.roots.clone(), own.additional_extensions.clone());
            cosign.keyless = Some(new::Keyless { identities, roots, additional_extensions });
            (&own.rekor, &own.ctlog)
        } else {
            return Err("an attestor needs keys, certificates or keyless".into());
        };
        let (rekor, ctlog) = (rekor.clone().unwrap_or_default(), ctlog.clone().unwrap_or_default());
        let needs_no_sct =
            self.entry.r#type == ImageVerificationType::SigstoreBundle && ctlog.pubkey.is_empty();
        let logs = new::CtLog {
            url: rekor.url,
            rekor_pub_key: rekor.pubkey,
            insecure_ignore_tlog: rekor.ignore_tlog,
            ct_log_pub_key: ctlog.pubkey,
            tsa_cert_chain: ctlog.tsa_cert_chain,
            insecure_ignore_sct: ctlog.ignore_sct || needs_no_sct,
        };
        Ok(new::Cosign { ctlog: Some(logs).filter(|it| *it != new::CtLog::default()), ..cosign })
    }
}

/// An ImageValidatingPolicy reads no wildcards in an identity.
fn exact_or_regex(pattern: &Str, regex: &Str) -> Result<(Str, Str), Unsupported> {
    match (wildcard::contains_wildcard(pattern), regex.is_empty()) {
        (false, _) => Ok((pattern.clone(), regex.clone())),
        (true, true) if !pattern.contains("{{") => Ok((Str::default(), regex_of(pattern).into())),
        (true, _) => Err(
            "an identity with wildcards is converted only without variables or a second pattern"
                .into(),
        ),
    }
}
