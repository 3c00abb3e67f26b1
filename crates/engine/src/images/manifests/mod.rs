//! `validate.manifests`: the object must be what a trusted party signed.

mod difference;

use kanon_api::Typed;
use kanon_api::classic as api;
use kanon_api::trust::{Attestor, Failure, Image, ManifestSignature, ManifestSource};
use kanon_value::{FieldPath, Str, Value};

use self::difference::Ignored;
use super::attestors::{AttestorResult, AttestorResults, Planner};
use super::rule::outcome_of;
use super::{Cause, lookup};
use crate::classic::{Compiler, Fault, RuleRun, Template};
use crate::evaluation::Run;
use crate::trace::Event;
use crate::{Method, Operation, Outcome, ResourceName, RuleResult};

const DEFAULT_DOMAIN: &str = "cosign.sigstore.dev";
const DRY_RUN_NAMESPACE: &str = "kyverno-dryrun";
const NOT_FOUND: &str = "YAML manifest not found for this resource";
const MAX_SIGNATURES: usize = 32;

#[derive(Debug)]
pub(crate) struct ManifestVerification(Template);

impl ManifestVerification {
    pub fn compile(rule: &api::Rule, path: &FieldPath, compiler: &mut Compiler) -> Self {
        let path = path.join("validate").join("manifests");
        let source = rule
            .validate
            .as_ref()
            .and_then(|validate| validate.manifests.as_deref().cloned())
            .unwrap_or_default();
        if source.attestors.is_empty() {
            compiler.error(&path.join("attestors"), "an attestor is required");
        }
        Self(compiler.template(&source.encode(), &path))
    }

    pub fn validate(&self, rule: &RuleRun<'_>) -> Vec<RuleResult> {
        let run = &rule.run;
        if run.request.operation == Operation::Delete {
            run.tracer.record(|| Event::NoResult("a manifest is not verified on DELETE"));
            return Vec::new();
        }
        let (outcome, cause) =
            match self.0.render(rule.scope).and_then(|source| Fault::decode(&source)) {
                // The rule's own dry run of a signed manifest comes through here.
                _ if run.request.dry_run => (Outcome::Pass, Cause::ManifestDryRun),
                Err(fault) => (
                    Outcome::Error,
                    Cause::Unreadable(format!("failed to substitute variables: {fault}")),
                ),
                Ok(source) => match (Verification { run, source: &source }).verify() {
                    Ok(reports) => (Outcome::Pass, Cause::ManifestVerified(reports)),
                    Err(failure) => (outcome_of(&failure), Cause::ManifestNotVerified(failure)),
                },
            };
        vec![rule.result(outcome, crate::Cause::Image(cause))]
    }
}

fn conclude(tally: &AttestorResults) -> AttestorResult {
    let counts = format!("verifiedCount {}; requiredCount {}", tally.passes.len(), tally.required);
    if tally.is_met() {
        return Ok(format!(
            "manifest verification succeeded; {counts}; message {}",
            tally.passes.join(",")
        ));
    }
    Err(match tally.failure(",") {
        Failure::Refused(cause) => {
            Failure::Refused(format!("manifest verification failed; {counts}; message {cause}"))
        }
        unavailable => unavailable,
    })
}

struct Verification<'a> {
    run: &'a Run<'a>,
    source: &'a api::Manifests,
}

impl Verification<'_> {
    fn verify(&self) -> Result<Vec<String>, Failure> {
        let inherited = api::ImageVerification {
            repository: self.source.repository.clone(),
            ..Default::default()
        };
        let mut planner = Planner::new(self.run, &inherited);
        let sets = planner.sets(&self.source.attestors, "", None);
        let mut ask = |path: &str, index: usize| {
            let (attestor, _) = planner.wanted.get(index).ok_or_else(lookup::no_answer)?;
            // Kyverno's spelling.
            self.signer(attestor)
                .map(|signer| format!("singed by a valid signer: {signer}"))
                .map_err(|failure| failure.context(path))
        };
        sets.iter().map(|set| conclude(&set.tally(&mut ask, conclude))).collect()
    }

    fn domain(&self) -> &str {
        if self.source.annotation_domain.is_empty() {
            DEFAULT_DOMAIN
        } else {
            &self.source.annotation_domain
        }
    }

    fn annotation(&self, name: &str) -> &str {
        self.run.object.str_at(&["metadata", "annotations", &format!("{}/{name}", self.domain())])
    }

    /// Here an attestor's `annotations` are the object's, and its `repository` holds the manifests.
    fn signer(&self, attestor: &Attestor) -> Result<Str, Failure> {
        for (key, wanted) in &attestor.annotations {
            let found = self.run.object.str_at(&["metadata", "annotations", key]);
            if found != wanted {
                return Err(Failure::Refused(format!(
                    "annotations mismatch: {found} does not match expected value {wanted} for key {key}"
                )));
            }
        }
        let bare = Attestor {
            scheme: attestor.scheme.clone(),
            repository: Str::default(),
            annotations: Vec::new(),
        };
        let mut failures = Vec::new();
        for source in self.sources(&attestor.repository) {
            let opened = lookup::service(self.run)?.open_manifests(&source, &bare);
            let opened = opened.map_err(|failure| failure.context("failed to verify signature"));
            match opened.and_then(|signed| self.compare(&signed.documents).map(|()| signed.signer))
            {
                Err(failure) => failures.push(failure),
                signer => return signer,
            }
        }
        Err(if failures.is_empty() {
            Failure::refused("message not found").context(NOT_FOUND)
        } else {
            Failure::join(&failures)
        })
    }

    fn sources(&self, repository: &str) -> Vec<ManifestSource> {
        let images = Some(self.annotation("resourceBundleRef"))
            .filter(|images| !images.is_empty())
            .unwrap_or(repository);
        if !images.is_empty() {
            let image = |reference: &str| {
                ManifestSource::Image(Image {
                    reference: reference.trim().into(),
                    ..Image::default()
                })
            };
            return images.split(',').take(MAX_SIGNATURES).map(image).collect();
        }
        let signature = |number: usize| {
            let part = |name: &str| {
                Str::from(if number == 0 {
                    self.annotation(name)
                } else {
                    self.annotation(&format!("{name}_{number}"))
                })
            };
            ManifestSignature {
                signature: part("signature"),
                certificate: part("certificate"),
                log_entry: part("bundle"),
            }
        };
        let signatures = (0..MAX_SIGNATURES)
            .map(signature)
            .take_while(|signed| !signed.signature.is_empty())
            .collect();
        match self.annotation("message") {
            "" => Vec::new(),
            message => vec![ManifestSource::Annotations { message: message.into(), signatures }],
        }
    }

    /// Succeeds if one of `documents` is the object, but for the fields that are ignored.
    fn compare(&self, documents: &[Value]) -> Result<(), Failure> {
        let object = self.run.object;
        let same = |document: &Value, path: &[&str]| document.at(path) == object.at(path);
        let mut candidates: Vec<&Value> =
            documents.iter().filter(|document| same(document, &["kind"])).collect();
        candidates.sort_by_key(|document| {
            [["metadata", "name"], ["metadata", "namespace"]].map(|path| !same(document, &path))
        });
        let Some(closest) = candidates.first() else {
            return Err(Failure::refused("failed to find a YAML manifest in the signed message")
                .context(NOT_FOUND));
        };
        let ignored = Ignored::new(object, self.domain(), &self.source.ignore_fields);
        if candidates
            .iter()
            .any(|candidate| ignored.differences(candidate, object, self.run.budget).is_empty())
        {
            return Ok(());
        }
        let defaulted =
            self.source.dry_run.enable.then(|| self.dry_run(closest)).transpose()?.flatten();
        match ignored.differences(defaulted.as_ref().unwrap_or(closest), object, self.run.budget) {
            none if none.is_empty() => Ok(()),
            items => Err(Failure::Refused(format!(
                "failed to verify signature. diff found; {}",
                difference::describe(object, items)
            ))),
        }
    }

    /// `signed` as the API server would store it, or `None` if the controller may not ask.
    fn dry_run(&self, signed: &Value) -> Result<Option<Value>, Failure> {
        let (name, api_version) = (["metadata", "name"], signed.str_at(&["apiVersion"]));
        let plural = &self.run.request.resource.resource;
        let Ok(resource) = self.run.access.resource(ResourceName::Plural { api_version, plural })
        else {
            return Ok(None);
        };
        let namespace = Some(self.source.dry_run.namespace.as_str())
            .filter(|namespace| !namespace.is_empty())
            .unwrap_or(DRY_RUN_NAMESPACE);
        let Ok(namespace) = self.run.access.namespace_for(&resource, namespace) else {
            return Ok(None);
        };
        let root = if api_version.contains('/') { "apis" } else { "api" };
        let within =
            if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
        let mut trial = signed.clone();
        trial.remove_at(&["metadata", "namespace"]);
        // On an update the name is taken.
        if self.run.request.operation == Operation::Update {
            trial.set_at(&name, format!("{}-dryrun", signed.str_at(&name)));
        }
        let path = format!("/{root}/{api_version}{within}/{plural}?dryRun=All");
        match self.run.access.call_api(Method::Post, &path, Some(&trial)) {
            Ok(mut stored) => {
                stored.set_at(&name, signed.at(&name).clone());
                Ok(Some(stored))
            }
            // The object is known to differ, so `failurePolicy` must not admit it.
            Err(crate::LookupError::Failed(cause)) => {
                Err(Failure::Refused(format!("the dry run failed: {cause}")))
            }
            Err(_) => Ok(None),
        }
    }
}
