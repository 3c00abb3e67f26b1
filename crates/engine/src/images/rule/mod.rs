//! A classic `verifyImages` rule.

mod entry;

use std::borrow::Cow;

use kanon_api::classic as api;
use kanon_api::trust::{Check, Failure, Image, Reuse, SecretName};
use kanon_value::{FieldPath, Str, wildcard};

pub(super) use self::entry::outcome_of;
pub use self::entry::without_deprecated;
use self::entry::{Plan, VerifyImagesEntry};
use super::extract::{Extractors, FoundImage};
use super::outcomes::{Status, stored_outcomes};
use super::{Cause, lookup};
use crate::classic::{Compiler, RuleRun};
use crate::evaluation::PolicyOutput;
use crate::trace::Event;
use crate::{Origin, Outcome, RuleResult};

const VERDICT_BYTES: usize = 512;

#[derive(Debug)]
pub(crate) struct RuleVerification {
    extractors: Extractors,
    entries: Vec<VerifyImagesEntry>,
}

/// The images that any entry selects, and the entries after substitution.
struct SelectedImages<'a> {
    images: Vec<FoundImage>,
    sources: Vec<Cow<'a, api::ImageVerification>>,
}

/// What one entry found out about one image.
#[derive(Default)]
struct Examined {
    digest: Option<Result<Str, Failure>>,
    verdict: Option<(Outcome, Cause)>,
}

fn result(rule: &RuleRun<'_>, (outcome, cause): (Outcome, Cause)) -> RuleResult {
    rule.result(outcome, crate::Cause::Image(cause))
}

impl RuleVerification {
    pub fn compile(rule: &api::Rule, path: &FieldPath, compiler: &mut Compiler) -> Self {
        let numbered = rule.verify_images.iter().enumerate();
        Self {
            entries: numbered
                .map(|(index, entry)| {
                    VerifyImagesEntry::compile(
                        entry,
                        &path.join("verifyImages").join(index),
                        compiler,
                    )
                })
                .collect(),
            extractors: Extractors::compile(
                &rule.image_extractors,
                &path.join("imageExtractors"),
                compiler,
            ),
        }
    }

    pub fn has_validate_checks(&self) -> bool {
        self.entries.iter().any(|entry| entry.source.verify_digest || entry.source.required)
    }

    /// Verifies the images and pins them. The object is given if its annotations are to record that.
    pub fn verify(&self, rule: &RuleRun<'_>) -> PolicyOutput {
        let selection = match self.select(rule) {
            Ok(selection) => selection,
            Err(cause) => {
                return PolicyOutput {
                    rules: vec![result(rule, (Outcome::Error, cause))],
                    patched: None,
                };
            }
        };
        // A scan judges the object as it is stored.
        if selection.images.is_empty() || rule.run.request.origin == Origin::Scan {
            return PolicyOutput { rules: self.examine(rule, &selection, None), patched: None };
        }
        let mut patched = rule.run.object.clone();
        let rules = self.examine(rule, &selection, Some(&mut patched));
        if rules.is_empty() && !selection.images.is_empty() {
            let reason = "no image has a signature to check or a digest to pin";
            rule.run.tracer.record(|| Event::NoResult(reason));
        }
        PolicyOutput { rules, patched: Some(patched) }
    }

    /// Checks `verifyDigest` and `required`. What this evaluation has not verified is verified now,
    /// since the object's annotations prove nothing.
    pub fn validate(&self, rule: &RuleRun<'_>) -> Vec<RuleResult> {
        let verdict = match self.select(rule) {
            Ok(selection) if selection.images.is_empty() => None,
            Ok(selection) => Some(self.check(rule, &selection)),
            Err(cause) => Some((Outcome::Error, cause)),
        };
        Vec::from_iter(verdict.map(|verdict| result(rule, verdict)))
    }

    fn select(&self, rule: &RuleRun<'_>) -> Result<SelectedImages<'_>, Cause> {
        let found = self.extractors.find(&rule.run, Some(rule.scope));
        let budget = rule.run.budget;
        let mut images = found
            .map_err(|cause| Cause::Unreadable(format!("failed to extract images: {cause}")))?;
        // Variables may need lookups, which an object with only other images should not wait for.
        let patterns = || self.entries.iter().flat_map(|entry| &entry.source.image_references);
        images.retain(|found| {
            let name = found.name();
            budget.check().is_ok()
                && patterns().any(|pattern| {
                    pattern.contains("{{") || wildcard::matches_within(pattern, &name, budget)
                })
        });
        // Each entry gives a result for each image.
        budget
            .hold(self.entries.len().saturating_mul(images.len()).saturating_mul(VERDICT_BYTES))
            .map_err(|exhausted| Cause::Unreadable(exhausted.to_string()))?;
        let entries = self.entries.iter().filter(|_| !images.is_empty());
        let sources =
            entries.map(|entry| entry.substituted(rule.scope)).collect::<Result<Vec<_>, _>>();
        let sources = sources.map_err(|fault| {
            Cause::Unreadable(format!("failed to substitute variables: {fault}"))
        })?;
        images.retain(|found| {
            sources.iter().any(|source| {
                wildcard::matches_any_within(&source.image_references, &found.name(), budget)
            })
        });
        if images.is_empty() {
            rule.run.tracer.record(|| Event::NoResult("no image matches imageReferences"));
        }
        Ok(SelectedImages { images, sources })
    }

    /// Runs every entry, records each image's status, and pins the images in `patched`.
    fn examine(
        &self,
        rule: &RuleRun<'_>,
        selection: &SelectedImages<'_>,
        mut patched: Option<&mut kanon_value::Value>,
    ) -> Vec<RuleResult> {
        let record = |image, status| {
            rule.run.images.record(rule.run.policy.name(), rule.name, image, status)
        };
        let stored = stored_outcomes(&rule.run, rule.name);
        let (settled, images): (Vec<&FoundImage>, Vec<&FoundImage>) =
            selection.images.iter().partition(|found| stored.str_at(&[&found.name()]) == "pass");
        settled.iter().for_each(|found| record(found.name(), Status::Pass));

        let mut names: Vec<Str> = images.iter().map(|found| found.name()).collect();
        let (mut results, mut statuses) = (Vec::new(), Vec::new());
        for (entry, source) in self.entries.iter().zip(&selection.sources) {
            let examined = examine_entry(rule, entry, source, &images);
            for (index, ((found, name), Examined { digest, mut verdict })) in
                images.iter().zip(&mut names).zip(examined).enumerate()
            {
                statuses.extend(
                    status_of(verdict.as_ref(), digest.as_ref()).map(|status| (index, status)),
                );
                match (digest.filter(|_| source.mutate_digest && !found.is_pinned()), &mut patched)
                {
                    (Some(Ok(digest)), Some(patched)) => {
                        found.pin(patched, &digest);
                        *name = found.with_digest(&digest);
                        verdict.get_or_insert((Outcome::Pass, Cause::Pinned));
                    }
                    (Some(Err(failure)), _)
                        if verdict
                            .as_ref()
                            .is_none_or(|(outcome, _)| *outcome == Outcome::Skip) =>
                    {
                        results.push((
                            Outcome::Error,
                            Cause::NotPinned(failure.context(found.name())),
                        ));
                    }
                    _ => {}
                }
                results.extend(verdict);
            }
        }
        statuses.into_iter().for_each(|(index, status)| {
            record(names.get(index).cloned().unwrap_or_default(), status)
        });
        results.into_iter().map(|verdict| result(rule, verdict)).collect()
    }

    fn check(&self, rule: &RuleRun<'_>, selection: &SelectedImages<'_>) -> (Outcome, Cause) {
        let recorded =
            |image: &str| rule.run.images.status(rule.run.policy.name(), rule.name, image);
        let examined = std::cell::OnceCell::new();
        let status = |image: &str| {
            recorded(image).or_else(|| {
                examined.get_or_init(|| self.examine(rule, selection, None));
                recorded(image)
            })
        };
        let (mut skipped, mut passed, mut undecided) = (Vec::new(), false, None);
        for (source, found) in selection
            .sources
            .iter()
            .flat_map(|source| selection.images.iter().map(move |found| (source, found)))
        {
            let image = found.name();
            let lacks_digest = source.verify_digest && !found.is_pinned();
            // If the registry's fault kept the image from being pinned, failurePolicy decides.
            let needs_status = if lacks_digest { source.mutate_digest } else { source.required };
            if !wildcard::matches_any_within(&source.image_references, &image, rule.run.budget)
                || !(lacks_digest || needs_status)
            {
                continue;
            }
            match needs_status.then(|| status(&image)).flatten() {
                Some(Status::Unavailable(failure)) => {
                    undecided = Some(Cause::NotVerified { image, failure })
                }
                _ if lacks_digest => return (Outcome::Fail, Cause::MissingDigest { image }),
                Some(Status::Fail) | None => return (Outcome::Fail, Cause::Unverified { image }),
                Some(Status::Skip) => skipped.push(image),
                Some(Status::Pass) => passed = true,
            }
        }
        match undecided {
            Some(cause) => (Outcome::Error, cause),
            None if passed || skipped.is_empty() => (Outcome::Pass, Cause::AllVerified { skipped }),
            None => (Outcome::Skip, Cause::AllSkipped { skipped }),
        }
    }
}

fn status_of(
    verdict: Option<&(Outcome, Cause)>,
    digest: Option<&Result<Str, Failure>>,
) -> Option<Status> {
    match (verdict, digest) {
        (_, Some(Err(failure))) if failure.is_unavailable() => {
            Some(Status::Unavailable(failure.clone()))
        }
        (
            Some((Outcome::Error, Cause::NotVerified { failure, .. } | Cause::Denied(failure))),
            _,
        ) => Some(Status::Unavailable(failure.clone())),
        (Some((Outcome::Pass, _)), _) => Some(Status::Pass),
        (Some((Outcome::Skip, _)), _) => Some(Status::Skip),
        (Some(_), _) => Some(Status::Fail),
        (None, _) => None,
    }
}

/// One for each of `images`.
fn examine_entry(
    rule: &RuleRun<'_>,
    entry: &VerifyImagesEntry,
    source: &api::ImageVerification,
    images: &[&FoundImage],
) -> Vec<Examined> {
    let run = &rule.run;
    let mut all: Vec<Examined> = images.iter().map(|_| Examined::default()).collect();
    let credentials = lookup::credentials(run, source.image_registry_credentials.as_ref());
    let (mut wanted, mut pending) = (Vec::new(), Vec::new());
    for (found, examined) in images.iter().copied().zip(&mut all) {
        let secrets =
            credentials.as_ref().map_or(0, |it| it.secrets.len()) + found.pull_secrets.len();
        if run.budget.hold(secrets * size_of::<SecretName>()).is_err() {
            break;
        }
        let image = found.name();
        let selected = wildcard::matches_any_within(&source.image_references, &image, run.budget);
        let listed = selected
            && wildcard::matches_any_within(&source.skip_image_references, &image, run.budget);
        let to_verify = entry.has_attestors() && selected && !listed;
        if entry.has_attestors() && !to_verify {
            let (policy, rule) = (run.policy.name().name.clone(), rule.name.clone());
            examined.verdict = Some((
                Outcome::Skip,
                Cause::Skipped { image: image.clone(), policy, rule, listed },
            ));
        }
        match credentials.clone() {
            _ if !to_verify && !source.mutate_digest => {}
            Err(failure) => {
                examined.verdict = Some((Outcome::Fail, Cause::NotVerified { image, failure }))
            }
            Ok(mut credentials) => {
                let own = |name: &Str| SecretName {
                    namespace: run.request.namespace.clone(),
                    name: name.clone(),
                };
                credentials.secrets.extend(
                    found
                        .pull_secrets
                        .iter()
                        .filter(|_| !run.request.namespace.is_empty())
                        .map(own),
                );
                wanted.push(Image { reference: found.image.to_string().into(), credentials });
                pending.push((found, examined, to_verify));
            }
        }
    }

    let mut subjects = Vec::new();
    for (((found, examined, to_verify), digest), image) in
        pending.into_iter().zip(lookup::digests(run, &wanted)).zip(wanted)
    {
        examined.digest = Some(digest.clone());
        match digest {
            _ if !to_verify => {}
            Ok(digest) => {
                let image = Image {
                    reference: format!("{}@{digest}", found.image.repository()).into(),
                    ..image
                };
                subjects.push(ImageToVerify {
                    found,
                    image,
                    digest,
                    verdict: &mut examined.verdict,
                });
            }
            Err(failure) => {
                examined.verdict = Some((
                    outcome_of(&failure),
                    Cause::NotVerified { image: found.name(), failure },
                ))
            }
        }
    }
    if !subjects.is_empty() {
        let plan = entry.plan(source, rule);
        let doubtful = judge(
            rule,
            &plan,
            subjects,
            if source.use_cache { Reuse::PassesAndRefusals } else { Reuse::Nothing },
        );
        judge(rule, &plan, doubtful, Reuse::Passes);
    }
    all
}

struct ImageToVerify<'a> {
    found: &'a FoundImage,
    image: Image,
    digest: Str,
    verdict: &'a mut Option<(Outcome, Cause)>,
}

/// Verifies all images in one batch. Returns those that may have failed because of a cached answer.
fn judge<'a>(
    rule: &RuleRun<'_>,
    plan: &Plan<'_>,
    mut subjects: Vec<ImageToVerify<'a>>,
    reuse: Reuse,
) -> Vec<ImageToVerify<'a>> {
    let count = subjects.len().saturating_mul(plan.wanted.len());
    if rule.run.budget.hold(count.saturating_mul(size_of::<Check>() + VERDICT_BYTES)).is_err() {
        return Vec::new();
    }
    let checks: Vec<Check> = (subjects.iter())
        .flat_map(|subject| {
            plan.wanted.iter().cloned().map(|(attestor, attestation)| Check {
                image: subject.image.clone(),
                attestor,
                attestation,
            })
        })
        .collect();
    let answers = lookup::answers(&rule.run, &checks, reuse);
    let mut of_each = answers.chunks(plan.wanted.len().max(1));
    subjects.retain_mut(|subject| {
        let answers = of_each.next().unwrap_or_default();
        let (outcome, _) =
            subject.verdict.insert(plan.judge(rule, subject.found, &subject.digest, answers));
        *outcome != Outcome::Pass && answers.iter().any(lookup::is_stale)
    });
    subjects
}
