//! What a classic rule does once it has matched, compiled once for all its copies.

use std::sync::Arc;

use kanon_api::Typed;
use kanon_api::classic as api;
use kanon_value::{Commons, FieldPath, Shared, Value};

use super::Compiler;
use super::action::Enforcement;
use super::compiler::Part;
use super::generate::Generation;
use super::mutate::{Mutation, Targets};
use super::prerequisites::Prerequisites;
use super::validate::Validation;
use super::variables::Template;
use crate::cel_policy::RuleValidation;
use crate::images::{ManifestVerification, RuleVerification};

static LOGIC: Commons<Part<RuleLogic>> = Commons::new();

/// All of a rule but its `match` and `exclude`. Those that autogen makes from it share this, and so
/// do its copies in other policies.
#[derive(Debug)]
pub(super) struct RuleLogic {
    pub path: Arc<FieldPath>,
    pub prerequisites: Prerequisites,
    pub properties: Option<Template>,
    pub enforcement: Enforcement,
    pub body: RuleBody,
}

#[derive(Debug)]
pub(super) enum RuleBody {
    Validate(Validation),
    PodSecurity(api::PodSecurity),
    Cel(Box<RuleValidation>),
    Manifests(ManifestVerification),
    Mutate(Mutation),
    MutateExisting(Mutation, Targets),
    Generate(Generation),
    VerifyImages(RuleVerification),
}

impl RuleLogic {
    /// `written` is the value that `source` was decoded from. `None` if it does not compile.
    pub fn shared(
        (source, written): (&api::Rule, &Value),
        path: FieldPath,
        spec: &api::Spec,
        compiler: &mut Compiler,
    ) -> Option<Shared<Part<Self>>> {
        let mut rest = written.clone();
        rest.remove_at(&["match"]);
        rest.remove_at(&["exclude"]);
        let action = spec.validation_failure_action.encode();
        let overrides = spec.validation_failure_action_overrides.encode();
        let inputs = Value::from_iter([rest, path.pointer().into(), action, overrides]);
        compiler.shared(&LOGIC, &inputs, |compiler| {
            Self::compile((source, written), path, spec, compiler)
        })
    }

    /// Of the policy, this must read no more than [`Self::shared`] compares.
    fn compile(
        (source, written): (&api::Rule, &Value),
        path: FieldPath,
        spec: &api::Spec,
        compiler: &mut Compiler,
    ) -> Option<Self> {
        let (context, preconditions) = (&source.context, source.preconditions.as_ref());
        Some(Self {
            properties: (!source.report_properties.is_empty())
                .then(|| compiler.lenient_template(&source.report_properties.encode())),
            prerequisites: Prerequisites::compile(context, preconditions, &path, compiler),
            enforcement: Enforcement::new(source, spec),
            body: RuleBody::compile((source, written), &path, compiler)?,
            path: path.into(),
        })
    }
}

impl RuleBody {
    fn compile(
        (rule, written): (&api::Rule, &Value),
        path: &FieldPath,
        compiler: &mut Compiler,
    ) -> Option<Self> {
        Some(if let Some(validate) = &rule.validate {
            let at = path.join("validate");
            if validate.manifests.is_some() {
                compiler.reads.lookups = true;
                // The signature covers all but what the API server adds.
                compiler.reads.note_object(|field| matches!(field, ["spec" | "data"]));
                Self::Manifests(ManifestVerification::compile(rule, path, compiler))
            } else if let Some(pod_security) = &validate.pod_security {
                compiler.reads.spec = true;
                Self::PodSecurity(pod_security.clone())
            } else if let Some(source) = &validate.cel {
                source.param_kind.iter().for_each(|it| compiler.note_kind(&it.kind));
                let cel = RuleValidation::compile(rule, &validate.message, source, path);
                compiler.hold(cel.weight);
                compiler.reads.include(&cel.reads);
                Self::Cel(cel.into())
            } else {
                Self::Validate(Validation::compile(
                    (validate, written.at(&["validate"])),
                    &at,
                    compiler,
                )?)
            }
        } else if let Some(mutate) = &rule.mutate {
            let at = path.join("mutate");
            let mutation = Mutation::compile(mutate, &at, compiler);
            match mutate.targets.as_slice() {
                [] => Self::Mutate(mutation),
                targets => Self::MutateExisting(mutation, Targets::compile(targets, &at, compiler)),
            }
        } else if let Some(generate) = &rule.generate {
            Self::Generate(Generation::compile(generate, &path.join("generate"), compiler))
        } else {
            compiler.reads.lookups = true;
            compiler.reads.spec = true;
            Self::VerifyImages(RuleVerification::compile(rule, path, compiler))
        })
    }
}
