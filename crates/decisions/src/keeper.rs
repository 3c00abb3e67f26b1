//! Makes a call safe to leave the process: its messages for the record, and the whole of it for keeping.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use kanon_cluster::policies::without_autogen_status;
use kanon_cluster::transcript::{Lookup, RANDOM, Transcript};
use kanon_engine::admission::AdmissionChain;
use kanon_engine::{Outcome, PolicyResult, Request};
use kanon_telemetry::Redactor;
use kanon_value::{Str, Value};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::kept::KeptSettings;
use crate::mask::{Masker, redacted, without_generated_secrets};
use crate::{Call, Evidence, KeptAnswer, KeptPolicies, KeptRequest};

/// The most bytes that are searched for Secrets' values in one request.
const MOST_SEARCHED: usize = 1 << 28;

type PoliciesByNamespace = BTreeMap<Str, Arc<KeptPolicies>>;

pub struct Keeper {
    cluster: Str,
    names: Vec<Str>,
    /// Those of the latest chain.
    policies: Mutex<(Weak<AdmissionChain>, PoliciesByNamespace)>,
}

/// A call whose Secrets and named values are masked where they stand.
pub struct Masked<'a> {
    call: Call<'a>,
    evidence: Option<&'a Evidence>,
    /// The object, the old one, and the Namespace.
    objects: [Value; 3],
    lookups: Vec<Lookup>,
    /// For where they are quoted.
    pub redactor: Redactor,
}

impl Keeper {
    /// `names` are wildcard patterns for the fields and variables to mask.
    pub fn new(cluster: Str, names: &[Str]) -> Self {
        let names = names.iter().map(|name| name.trim().to_lowercase().into()).collect();
        Self { cluster, names, policies: Mutex::default() }
    }

    pub fn mask<'a>(&self, call: Call<'a>, evidence: Option<&'a Evidence>) -> Masked<'a> {
        let nothing = Transcript::default();
        Masked { evidence, ..self.mask_with(call, evidence.map_or(&nothing, |it| &it.transcript)) }
    }

    /// For a call that is not to be kept.
    pub fn mask_with<'a>(&self, call: Call<'a>, transcript: &Transcript) -> Masked<'a> {
        let mut masker = Masker::new(&self.names);
        let Request { object, old_object, namespace_object, .. } = call.request;
        let objects = [object, old_object, namespace_object].map(|it| masker.masked(it));
        if !call.patch.is_empty() || call.refusal.is_some() {
            masker.masked(call.object);
        }
        // A seed would give away the password that was made of it.
        let is_secret = call.request.kind.kind == "Secret";
        let lookups =
            transcript.lookups().iter().filter(|it| !(is_secret && it.question == RANDOM));
        let lookups = Vec::from_iter(lookups.map(|it| {
            let (body, known) = (masker.masked(&it.body), masker.found().len());
            let answer = masker.masked(&it.answer);
            Lookup { body, answer, masked: masker.found().len() > known, ..it.clone() }
        }));
        Masked {
            call,
            evidence: None,
            objects,
            lookups,
            redactor: transcript.redactor(masker.found()),
        }
    }

    /// `None` if no policy decided, or there is too much to mask.
    pub fn keep(
        &self,
        masked: Masked<'_>,
        id: Str,
    ) -> Option<(KeptRequest, Vec<Arc<KeptPolicies>>)> {
        let Masked { call, evidence, mut objects, mut lookups, redactor } = masked;
        let evidence = evidence.filter(|it| it.transcript.knows_all_secrets())?;
        let text = |text: &str| redactor.redact(text.into());
        let mut patch = call.patch.to_vec();
        let is_masked = redactor.searches() > 0;
        if is_masked {
            let looked_up = lookups.iter_mut().flat_map(|it| [&mut it.body, &mut it.answer]);
            let added = patch.iter_mut().filter_map(|operation| operation.get_mut("value"));
            let values = Vec::from_iter(objects.iter_mut().chain(looked_up).chain(added));
            let bytes: usize = values.iter().map(|value| value.weight()).sum();
            if bytes.saturating_mul(redactor.searches()) > MOST_SEARCHED {
                return None;
            }
            for value in values {
                if let Some(redacted) = redacted(value, &redactor) {
                    *value = redacted;
                }
            }
            lookups.iter_mut().for_each(|it| it.question = text(&it.question));
        }
        let (Request { kind, subresource, user, namespace: home, .. }, [object, old, namespace]) =
            (call.request, objects);
        let mut request = call.request.admission_request(&object);
        request.insert("oldObject", old);
        let policies = self.policies_of(&evidence.chain, home);
        let kept = KeptRequest {
            schema: KeptRequest::SCHEMA.into(),
            id,
            cluster: self.cluster.clone(),
            clock: evidence.clock,
            webhook: evidence.route.to_string().into(),
            request: request.into(),
            parent: (!subresource.is_empty())
                .then(|| [kind.api_version().into(), kind.kind.clone()]),
            roles: evidence.has_roles.then(|| [user.roles.clone(), user.cluster_roles.clone()]),
            managed_fields: evidence.has_managed_fields,
            namespace,
            lookups,
            policies: policies.iter().map(|it| it.id.clone()).collect(),
            late: evidence.is_late,
            masked: is_masked,
            share: None,
            answer: KeptAnswer {
                refusal: call.refusal.map(|it| redacted_refusal(it, call.results, &redactor)),
                refused_by: KeptAnswer::rules_refusing(call.results),
                warnings: call.warnings.iter().map(|it| text(it)).collect(),
                patch,
            },
        };
        Some((kept, policies))
    }

    /// Those that can see a request in `namespace`. A tenant's edits so cost no copy of the others.
    fn policies_of(&self, chain: &Arc<AdmissionChain>, namespace: &str) -> Vec<Arc<KeptPolicies>> {
        let mut known = self.policies.lock();
        if known.0.as_ptr() != Arc::as_ptr(chain) {
            *known = (Arc::downgrade(chain), self.divided(chain));
        }
        let own = known.1.get(namespace).filter(|_| !namespace.is_empty());
        known.1.get("").into_iter().chain(own).cloned().collect()
    }

    fn divided(&self, chain: &AdmissionChain) -> PoliciesByNamespace {
        let exceptions = chain.set().exceptions().iter().map(|it| it.document());
        let mut documents = BTreeMap::from([("", Vec::from_iter(exceptions))]);
        for policy in chain.set().policies().filter(|policy| !policy.kind().is_native()) {
            documents.entry(&policy.name().namespace).or_default().push(policy.document());
        }
        let kept = |(namespace, documents): (&str, Vec<&Value>)| {
            let settings = namespace.is_empty().then(|| KeptSettings::of(chain));
            let mut digest = Sha256::new_with_prefix(crate::encode(&(&self.cluster, &settings)));
            for metadata in documents.iter().map(|document| document.at(&["metadata"])) {
                let version = ["uid", "resourceVersion"].map(|key| metadata.str_at(&[key]));
                digest.update(version.join(" ") + "\n");
            }
            let documents = documents.into_iter().map(without_generated_secrets);
            let kept = KeptPolicies {
                schema: KeptPolicies::SCHEMA.into(),
                id: hex::encode(digest.finalize().get(..16).unwrap_or_default()).into(),
                namespace: namespace.into(),
                settings,
                documents: documents.map(without_autogen_status).collect(),
            };
            (namespace.into(), Arc::new(kept))
        };
        documents.into_iter().map(kept).collect()
    }
}

/// A refusal has the rules' messages as YAML, in which a value may look different.
fn redacted_refusal(refusal: &str, results: &[PolicyResult], redactor: &Redactor) -> Str {
    let rules = results.iter().flat_map(|it| &it.rules).filter(|_| redactor.searches() > 0);
    let objecting = rules.filter(|it| !matches!(it.outcome, Outcome::Pass | Outcome::Skip));
    let messages = Vec::from_iter(objecting.map(|rule| rule.message())).join("; ");
    match redactor.redact(messages.as_str().into()) {
        redacted if redacted != messages => redacted,
        _ => redactor.redact(refusal.into()),
    }
}
