//! A `verifyImages` rule as an ImageValidatingPolicy for each of its entries.

mod attestors;

use kanon_api::Typed;
use kanon_api::classic::{self as api, FailureAction, ImageVerification, ImageVerificationType};
use kanon_engine::images::without_deprecated;
use kanon_engine::{FieldError, Operation, PolicyFamily};
use kanon_value::{FieldPath, Str, Value, value};

use self::attestors::Attestors;
use super::Unsupported;
use super::cel::{self, Cel, all, any, call_with, choice, quote, raw};
use super::conditions::{self, OnMissing};
use super::rule::{Draft, Drafts, Frame, SourceRule, set_list};
use super::selection::kinds::View;
use super::validate::with_actions;
use super::variables::image_fields::{DEFAULT_REGISTRY, REGISTRY};
use super::variables::query;
use super::variables::scope::Scope;
use super::variables::term::{Shape, Term};

pub fn convert(rule: &SourceRule<'_>) -> Result<Drafts, FieldError> {
    let frame = Frame::new(rule, rule.usual_view(), |it| {
        matches!(it, Operation::Create | Operation::Update)
    })?;
    if frame.target.view == View::Workloads {
        return rule
            .refuse(&["verifyImages"], "a quoted `object` is not converted in this kind of rule");
    }
    let conditions = frame.conditions(&frame.with_context(frame.scope())?)?;
    let scope = frame.with_context(frame.scope().with_variables())?;
    let entries = &rule.rule.source().verify_images;
    let action = entries
        .iter()
        .filter_map(|it| it.failure_action)
        .max_by_key(|it| *it == FailureAction::Enforce);
    let is_enforced =
        action.unwrap_or(rule.spec.validation_failure_action) == FailureAction::Enforce;
    let mut policies = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        let (entry, path) =
            (without_deprecated(entry.clone()), rule.path(&["verifyImages"]).join(index));
        let mut spec = checks(&entry, &path, &scope)?;
        set_list(
            &mut spec,
            "matchImageReferences",
            references(&entry).map_err(|why| why.at(&path))?,
        );
        let custom =
            extractors(&frame, &scope).map_err(|why| why.at(&rule.path(&["imageExtractors"])))?;
        if entry.mutate_digest && is_enforced && !custom.is_empty() {
            scope.note(&path, "an ImageValidatingPolicy pins only the images of Pods, so these need their digests already");
        }
        set_list(&mut spec, "images", custom);
        let is_verified = entry.required && !spec.list_at(&["attestors"]).is_empty();
        // What only audits may change nothing.
        let settings = value!({"mutateDigest": entry.mutate_digest && is_enforced, "verifyDigest": entry.verify_digest, "required": is_verified});
        spec.set_at(&["validationConfigurations"], settings);
        if let Some(credentials) = &entry.image_registry_credentials {
            spec.set_at(&["credentials"], credentials.encode());
        }
        let number = if entries.len() == 1 { String::new() } else { format!("-{}", index + 1) };
        let drafts =
            with_actions(&frame, action, PolicyFamily::ImageValidating, &spec, &conditions);
        policies.extend(
            drafts.into_iter().map(|it| Draft { suffix: format!("{number}{}", it.suffix), ..it }),
        );
    }
    Ok(frame.finish(policies))
}

/// A spec with the attestors, the attestations and the validation.
fn checks(
    entry: &ImageVerification,
    path: &FieldPath,
    scope: &Scope<'_>,
) -> Result<Value, FieldError> {
    let (mut attestors, image) = (Attestors::new(entry, scope), raw("image"));
    let signed = attestors.are_met(&entry.attestors, &|listed| {
        call_with("verifyImageSignatures", [image.clone(), listed])
    });
    let (mut tests, mut attestations) =
        (vec![signed.map_err(|why| why.at(&path.join("attestors")))?], Vec::new());
    let (mut named, is_notary) =
        (scope.avoiding(&image), entry.r#type == ImageVerificationType::Notary);
    for (index, attestation) in entry.attestations.iter().enumerate() {
        let (path, name) =
            (path.join("attestations").join(index), format!("attestation{}", index + 1));
        if attestation.attestors.is_empty() {
            return Err(FieldError::new(
                &path,
                "an attestation without attestors is not converted",
            ));
        }
        let format = if is_notary { "referrer" } else { "intoto" };
        attestations.push(value!({"name": name, format: {"type": attestation.r#type}}));
        let arguments = [image.clone(), raw(format!("attestations.{name}"))];
        let count = |listed| {
            call_with("verifyAttestationSignatures", arguments.iter().cloned().chain([listed]))
        };
        let is_signed =
            attestors.are_met(&attestation.attestors, &count).map_err(|why| why.at(&path))?;
        let payload = call_with("extractPayload", arguments.clone());
        let payload = if is_notary { payload } else { payload.then(raw(".predicate")) };
        let predicate = Term::new(named.define("predicate", payload), Shape::ANY);
        named = named.with(&attestation.name, predicate.clone());
        let inner = named.clone().with_predicate(predicate);
        let groups = attestation.conditions.iter().enumerate().map(|(index, group)| {
            scope.note(&path, "the classic rule checks every statement of this type; the converted policy checks the newest");
            conditions::translate(Some(group), OnMissing::Error, &path.join("conditions").join(index), &inner)
        });
        tests.extend([is_signed.fallible(), all(groups.collect::<Result<Vec<_>, _>>()?)]);
    }
    let mut message = "An image lacks a required signature or attestation.";
    if let Some(api::ImageValidation { message: own, deny: Some(deny) }) = &entry.validate {
        tests.push(!conditions::translate(
            deny.conditions.as_ref(),
            OnMissing::Error,
            &path.join("validate"),
            &named,
        )?);
        message = if own.is_empty() { message } else { own };
    }
    let test = named.bind_since(scope, all(tests).in_order());
    let every = raw("images").every("group", raw("images[group]").every("image", test));
    let mut spec = value!({"attestors": attestors.into_values(), "validations": [{"expression": every.pretty(), "message": message}]});
    set_list(&mut spec, "attestations", attestations);
    Ok(spec)
}

/// A classic rule matches an image's full name, and a glob matches the image as it is written.
fn references(entry: &ImageVerification) -> Result<Vec<Value>, Unsupported> {
    let (wanted, skipped) = (&entry.image_references, &entry.skip_image_references);
    if wanted.iter().chain(skipped).any(|it| it.contains("{{")) {
        return Err("a variable in an image reference is not converted".into());
    }
    let is_plain = |pattern: &Str| {
        let (registry, rest) = pattern.split_once('/').unwrap_or_default();
        let is_elsewhere = registry.contains(['.', ':'])
            && !kanon_value::wildcard::matches(registry, DEFAULT_REGISTRY);
        pattern == "*"
            || is_elsewhere && rest.ends_with('*') && !rest.contains([':', '@', '[', '{', '\\'])
    };
    if skipped.is_empty() && wanted.iter().all(is_plain) {
        return Ok(wanted.iter().map(|glob| value!({"glob": glob})).collect());
    }
    let image = raw("ref");
    let find = |regex: &str| image.method("find", quote(regex));
    let registry = choice(
        image.method("matches", quote(REGISTRY)),
        cel::string(""),
        cel::string(&format!("{DEFAULT_REGISTRY}/")),
    );
    let untagged = find("^[^@]*");
    let tag = choice(
        untagged.method("matches", "':[^/]*$'"),
        untagged.method("find", "':[^/]*$'"),
        cel::string(":latest"),
    );
    let with = |end: Cel| cel::sum([registry.clone(), find("^([^/]*/)*[^/:@]*"), end]);
    let name = with(choice(image.method("contains", "'@'"), find("@.*"), tag.clone()));
    let fits = |names, patterns: &[Str]| {
        cel::list(names, true).exists("name", any(patterns.iter().map(|it| raw("name").fits(it))))
    };
    // Pinning adds a digest before the image is verified, so its tag must still count.
    let is_wanted = all([fits(vec![with(tag), name.clone()], wanted), !fits(vec![name], skipped)]);
    Ok(vec![value!({"expression": is_wanted.pretty()})])
}

fn extractors(frame: &Frame<'_>, scope: &Scope<'_>) -> Result<Vec<Value>, Unsupported> {
    let mut found = Vec::new();
    for (kind, extractors) in &frame.rule.rule.source().image_extractors {
        for extractor in extractors {
            let steps = extractor
                .path
                .split('/')
                .map(str::trim)
                .chain([extractor.value.as_str()])
                .filter(|it| !it.is_empty());
            let query: String = steps
                .map(|it| if it == "*" { "[]".into() } else { format!(".{}", Value::from(it)) })
                .collect();
            if !extractor.jmes_path.is_empty() {
                return Err("an extractor with `jmesPath` is not converted".into());
            }
            let images = query::translate(&format!("request.object{query}"), None, scope)?;
            let images = match query.contains("[]") {
                true => images.list_or_empty(),
                false => choice(images.present, cel::list([images.value], true), raw("[]")),
            };
            let images = choice(
                frame.target.settle_kind(frame.target.kind().equals(kind)),
                images,
                raw("[]"),
            );
            found.push(value!({"name": format!("custom{}", found.len() + 1), "expression": images.pretty()}));
        }
    }
    Ok(found)
}
