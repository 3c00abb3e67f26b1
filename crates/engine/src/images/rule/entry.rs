//! One entry of `verifyImages`, and its verdict on one image.

use std::borrow::Cow;

use kanon_api::Typed;
use kanon_api::classic::{self as api, ImageVerificationType};
use kanon_api::trust::{Answer, Attestor, Failure};
use kanon_value::{FieldPath, Map, Str, Value};

use crate::Outcome;
use crate::classic::{Compiler, Conditions, Fault, RuleRun, Scope, Template};
use crate::images::Cause;
use crate::images::attestors::{AttestorResult, AttestorResults, Planner, Set};
use crate::images::extract::FoundImage;

#[derive(Debug)]
pub struct VerifyImagesEntry {
    /// With the deprecated fields folded in, and without what is evaluated for each image.
    pub source: api::ImageVerification,
    /// `source`, if it has variables.
    template: Option<Template>,
    /// For each attestation.
    conditions: Vec<Vec<Conditions>>,
    /// With its message.
    deny: Option<(Conditions, Str)>,
}

/// What an entry asks about each of its images.
pub struct Plan<'a> {
    entry: &'a VerifyImagesEntry,
    source: &'a api::ImageVerification,
    pub wanted: Vec<(Attestor, Option<Str>)>,
    signatures: Vec<Set>,
    attestations: Vec<Vec<Set>>,
}

impl VerifyImagesEntry {
    pub fn compile(
        written: &api::ImageVerification,
        path: &FieldPath,
        compiler: &mut Compiler,
    ) -> Self {
        let mut source = without_deprecated(written.clone());
        let mut conditions = Vec::new();
        for (index, attestation) in source.attestations.iter_mut().enumerate() {
            let path = path.join("attestations").join(index).join("conditions");
            let numbered = std::mem::take(&mut attestation.conditions).into_iter().enumerate();
            conditions.push(
                numbered
                    .map(|(index, group)| compiler.conditions(Some(&group), &path.join(index)))
                    .collect(),
            );
        }
        let deny = source.validate.take().and_then(|validate| {
            let path = path.concat(&FieldPath::of(&["validate", "deny", "conditions"]));
            compiler.note_variables_in(&validate.message.clone().into());
            Some((compiler.conditions(validate.deny?.conditions.as_ref(), &path), validate.message))
        });
        let template = Some(compiler.template(&source.encode(), path));
        let template = template.filter(|template| template.constant() != Some(&source.encode()));
        Self { source, template, conditions, deny }
    }

    pub fn substituted(&self, scope: Scope<'_>) -> Result<Cow<'_, api::ImageVerification>, Fault> {
        match &self.template {
            Some(template) => Fault::decode(&template.render(scope)?).map(Cow::Owned),
            None => Ok(Cow::Borrowed(&self.source)),
        }
    }

    pub fn has_attestors(&self) -> bool {
        !self.source.attestors.is_empty() || !self.source.attestations.is_empty()
    }

    /// `source` is this entry after substitution.
    pub fn plan<'a>(
        &'a self,
        source: &'a api::ImageVerification,
        rule: &'a RuleRun<'a>,
    ) -> Plan<'a> {
        let mut planner = Planner::new(&rule.run, source);
        let signatures = planner.sets(&source.attestors, "", None);
        let anyone = [api::AttestorSet { count: None, entries: vec![api::Attestor::default()] }];
        let attestations = (source.attestations.iter().enumerate())
            .map(|(index, attestation)| {
                let sets = if attestation.attestors.is_empty() {
                    &anyone[..]
                } else {
                    &attestation.attestors
                };
                planner.sets(sets, &format!(".attestations[{index}]"), Some(&attestation.r#type))
            })
            .collect();
        Plan { entry: self, source, wanted: planner.wanted, signatures, attestations }
    }
}

/// `entry`, with its older fields moved to their present places.
pub fn without_deprecated(mut entry: api::ImageVerification) -> api::ImageVerification {
    entry
        .image_references
        .extend(Some(std::mem::take(&mut entry.image)).filter(|image| !image.is_empty()));
    for attestation in
        entry.attestations.iter_mut().filter(|attestation| attestation.r#type.is_empty())
    {
        attestation.r#type = attestation.predicate_type.clone();
    }
    let mut attestor = api::Attestor::default();
    if !entry.key.is_empty() {
        attestor.keys = Some(api::StaticKeyAttestor {
            public_keys: std::mem::take(&mut entry.key),
            ..Default::default()
        });
    } else if !entry.issuer.is_empty() || !entry.subject.is_empty() {
        attestor.keyless = Some(api::KeylessAttestor {
            issuer: entry.issuer.clone(),
            subject: entry.subject.clone(),
            roots: entry.roots.clone(),
            additional_extensions: entry.additional_extensions.clone(),
            ..Default::default()
        });
    } else {
        return entry;
    }
    let set = api::AttestorSet { count: None, entries: vec![attestor] };
    entry.attestations.iter_mut().for_each(|attestation| attestation.attestors.push(set.clone()));
    if entry.attestations.is_empty() {
        entry.attestors.push(set);
    }
    entry
}

pub fn outcome_of(failure: &Failure) -> Outcome {
    if failure.is_unavailable() { Outcome::Error } else { Outcome::Fail }
}

fn conclude(tally: &AttestorResults) -> AttestorResult {
    if tally.is_met() { Ok(String::new()) } else { Err(tally.failure("; ")) }
}

fn failure_of(fault: Fault, step: &str) -> Failure {
    let failure =
        if fault.is_ordinary() { Failure::refused(fault) } else { Failure::unavailable(fault) };
    failure.context(step)
}

fn render(message: &str, scope: Scope<'_>) -> Str {
    let rendered = Template::compile(&message.into(), "", scope.run.budget).render_message(scope);
    rendered.as_str().unwrap_or(message).into()
}

impl Plan<'_> {
    /// `answers` are those to [`Self::wanted`].
    pub fn judge(
        &self,
        rule: &RuleRun<'_>,
        found: &FoundImage,
        digest: &str,
        answers: &[Answer],
    ) -> (Outcome, Cause) {
        let verdict = |index: usize| {
            answers.get(index).map_or_else(
                || Err(crate::images::lookup::no_answer()),
                |answer| answer.verdict.clone(),
            )
        };
        for set in &self.signatures {
            let mut ask = |path: &str, index| {
                verdict(index).map(|_| String::new()).map_err(|failure| failure.context(path))
            };
            if let Err(failure) = conclude(&set.tally(&mut ask, conclude)) {
                return (outcome_of(&failure), Cause::NotVerified { image: found.name(), failure });
            }
        }
        if self.attestations.is_empty() && self.entry.deny.is_none() {
            return (Outcome::Pass, Cause::Signed { image: found.name() });
        }
        let image = found.with_digest(digest);
        let mut named = Map::from_iter([("image", found.fields())]);
        for ((attestation, sets), conditions) in
            self.source.attestations.iter().zip(&self.attestations).zip(&self.entry.conditions)
        {
            let mut ask = |path: &str, index| {
                let predicates: Vec<Value> =
                    verdict(index)?.iter().map(|statement| self.predicate(statement)).collect();
                if let Some(newest) = predicates.last().filter(|_| !attestation.name.is_empty()) {
                    named.insert(attestation.name.clone(), newest.clone());
                }
                let frame = rule.scope.with_values(named.clone());
                let subject = format!("{image} and predicate {}", attestation.r#type);
                let checked = predicates.iter().try_for_each(|predicate| {
                    check(conditions, predicate, &subject, frame.scope())
                });
                checked.map(|()| String::new()).map_err(|failure| failure.context(path))
            };
            if let Some(tally) =
                sets.iter().map(|set| set.tally(&mut ask, conclude)).find(|tally| !tally.is_met())
            {
                return match tally.failure("; ") {
                    failure if failure.is_unavailable() => {
                        (Outcome::Error, Cause::NotVerified { image: found.name(), failure })
                    }
                    failure => (
                        Outcome::Fail,
                        Cause::NotAttested {
                            verified: tally.passes.len(),
                            required: tally.required,
                            failure,
                        },
                    ),
                };
            }
        }
        let Some((conditions, message)) = &self.entry.deny else {
            return (Outcome::Pass, Cause::Attested { image });
        };
        match check_deny(conditions, message, rule.scope.with_values(named).scope()) {
            Ok(()) => (Outcome::Pass, Cause::Validated { rule: rule.name.clone() }),
            Err(failure) => (outcome_of(&failure), Cause::Denied(failure)),
        }
    }

    fn predicate(&self, statement: &Value) -> Value {
        if self.source.r#type == ImageVerificationType::Notary {
            statement
        } else {
            statement.at(&["predicate"])
        }
        .clone()
    }
}

/// The conditions see the predicate's fields as variables.
fn check(
    conditions: &[Conditions],
    predicate: &Value,
    subject: &str,
    scope: Scope<'_>,
) -> Result<(), Failure> {
    const STEP: &str = "failed to check attestations";
    if conditions.is_empty() {
        return Ok(());
    }
    let fields = predicate
        .as_map()
        .ok_or_else(|| Failure::refused("the predicate is not an object").context(STEP))?;
    let frame = scope.with_values(fields.clone());
    for group in conditions {
        let verdict = group.evaluate(frame.scope()).map_err(|fault| failure_of(fault, STEP))?;
        if !verdict.holds {
            return Err(Failure::Refused(format!(
                "attestation checks failed for {subject}: {}",
                render(&verdict.message, frame.scope())
            )));
        }
    }
    Ok(())
}

fn check_deny(conditions: &Conditions, message: &str, scope: Scope<'_>) -> Result<(), Failure> {
    let verdict = conditions
        .evaluate(scope)
        .map_err(|fault| failure_of(fault, "failed to check deny conditions"))?;
    if !verdict.holds {
        return Ok(());
    }
    let parts: Vec<&str> =
        [message, &verdict.message].into_iter().filter(|part| !part.is_empty()).collect();
    Err(match parts.as_slice() {
        [] => Failure::refused("validation error: imageVerify  failed"),
        parts => Failure::refused(render(&parts.join("; "), scope)),
    })
}
