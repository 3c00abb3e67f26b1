//! One document, with what several lints need to know about it.

use std::cell::OnceCell;

use kanon_api::{FieldError, Typed, cel, classic, decode_lenient};
use kanon_engine::{Compiled, Policy, PolicyFamily, PolicyKind, checks};
use kanon_value::{FieldPath, Segment, Value};

use super::lints::Reporter;
use super::part::Part;
use super::reads::{self, Flaw};
use super::{Finding, IGNORE_ANNOTATION, LINTS, Lint, Linter, Severity};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DocumentType {
    /// ClusterPolicy and Policy.
    Rules,
    Cleanup,
    /// Policies that are written in CEL, Kubernetes' own included.
    Cel,
    RuleException,
    CelException,
    /// Bindings and GlobalContextEntries.
    Auxiliary,
    /// Meant as one of the others, but its `apiVersion` and `kind` do not say so.
    Unrecognised,
}

impl DocumentType {
    pub fn of(document: &Value) -> Option<Self> {
        let group = document.str_at(&["apiVersion"]).split('/').next().unwrap_or_default();

        Some(match (PolicyKind::of(document), group, document.str_at(&["kind"])) {
            (Some(kind), ..) if kind.has_rules() => Self::Rules,
            (Some(_), "kyverno.io", _) => Self::Cleanup,
            (Some(_), ..) => Self::Cel,
            (_, "kyverno.io", "PolicyException") => Self::RuleException,
            (_, "policies.kyverno.io", "PolicyException") => Self::CelException,
            (_, "kyverno.io", "UpdateRequest") => return None,
            (_, "kyverno.io", "GlobalContextEntry")
            | (
                _,
                "admissionregistration.k8s.io",
                "ValidatingAdmissionPolicyBinding" | "MutatingAdmissionPolicyBinding",
            ) => Self::Auxiliary,
            (_, "kyverno.io" | "policies.kyverno.io", _) => Self::Unrecognised,
            // Other projects have a Policy and a ClusterPolicy too.
            (.., kind)
                if PolicyKind::named(kind).is_some()
                    && strsim::osa_distance(group, "kyverno.io") <= 2 =>
            {
                Self::Unrecognised
            }
            _ => return None,
        })
    }
}

pub(super) struct LintedDocument<'a> {
    pub linter: &'a Linter,
    pub family: DocumentType,
    pub unknown_fields: Vec<FieldError>,
    /// Without its unknown fields, which would stop every other check.
    pub document: Value,
    compilation: OnceCell<Compilation>,
    flaws: OnceCell<Vec<Flaw>>,
}

struct Compilation {
    compiled: Option<Compiled>,
    refusals: Vec<FieldError>,
}

impl<'a> LintedDocument<'a> {
    pub fn new(linter: &'a Linter, written: &Value) -> Option<Self> {
        let (family, mut document) = (DocumentType::of(written)?, written.clone());
        let unknown_fields = unknown_fields(family, written);
        unknown_fields.iter().for_each(|field| drop(document.remove_path(&field.path)));
        let (compilation, flaws) = Default::default();
        Some(Self { linter, family, unknown_fields, document, compilation, flaws })
    }

    pub fn run(&self, wanted: fn(&Lint) -> bool) -> Vec<Finding> {
        let mut findings = Vec::new();
        for lint in LINTS.iter().copied().filter(|lint| wanted(lint)) {
            (lint.check)(self, &mut Reporter { lint, findings: &mut findings });
        }
        findings.retain(|finding| finding.severity == Severity::Error || !self.silences(finding));
        findings
    }

    fn silences(&self, finding: &Finding) -> bool {
        let listed = self.document.str_at(&["metadata", "annotations", IGNORE_ANNOTATION]);
        let rule = match finding.path.segments() {
            [_, rules, Segment::Index(index), ..] if *rules == "rules".into() => {
                self.document.list_at(&["spec", "rules"]).get(*index)
            }
            _ => None,
        };
        listed.split([',', '\n']).any(|entry| match entry.split_once(':') {
            Some((lint, name)) => {
                finding.lint.is_called(lint.trim())
                    && rule.is_some_and(|rule| rule.str_at(&["name"]) == name.trim())
            }
            None => finding.lint.is_called(entry.trim()),
        })
    }

    fn compilation(&self) -> &Compilation {
        self.compilation.get_or_init(|| match kanon_engine::compile(&self.document) {
            Some(Ok(compiled)) => {
                Compilation { refusals: checks::offline(&compiled), compiled: Some(compiled) }
            }
            _ => Compilation { compiled: None, refusals: refusals(&self.document) },
        })
    }

    /// Why a cluster would refuse the document, besides its unknown fields.
    pub fn refusals(&self) -> &[FieldError] {
        &self.compilation().refusals
    }

    pub fn policy(&self) -> Option<&Policy> {
        match &self.compilation().compiled {
            Some(Compiled::Policy(policy)) => Some(policy),
            _ => None,
        }
    }

    pub fn flaws(&self) -> &[Flaw] {
        self.flaws.get_or_init(|| reads::flaws(self))
    }

    pub fn root(&self) -> Part<'_> {
        Part { value: &self.document, path: FieldPath::root() }
    }

    pub fn spec(&self) -> Part<'_> {
        self.root().at(&["spec"])
    }

    /// The spec, if the document is of `family`.
    pub fn spec_of(&self, family: DocumentType) -> Option<Part<'_>> {
        (self.family == family).then(|| self.spec())
    }

    /// A classic policy's rules, as written.
    pub fn rules(&self) -> Vec<Part<'_>> {
        self.spec_of(DocumentType::Rules).map(|spec| spec.items(&["rules"])).unwrap_or_default()
    }

    /// A CEL policy's `resourceRules`.
    pub fn resource_rules(&self) -> Vec<Part<'_>> {
        let mode = self.document.str_at(&["spec", "evaluation", "mode"]);
        let spec = self.spec_of(DocumentType::Cel).filter(|_| matches!(mode, "" | "Kubernetes"));
        spec.map(|spec| spec.items(&["matchConstraints", "resourceRules"])).unwrap_or_default()
    }

    pub fn policy_family(&self) -> Option<PolicyFamily> {
        PolicyKind::of(&self.document).map(PolicyKind::family)
    }
}

pub(super) fn refusals(document: &Value) -> Vec<FieldError> {
    checks::check(document, &checks::Context::default()).errors
}

fn unknown_fields(family: DocumentType, document: &Value) -> Vec<FieldError> {
    fn of<T: Typed>(document: &Value) -> Vec<FieldError> {
        let decoded = decode_lenient::<T>(document.at(&["spec"]), &FieldPath::of(&["spec"]));
        decoded.map(|(_, unknown)| unknown).unwrap_or_default()
    }
    match PolicyKind::of(document).map(PolicyKind::family) {
        Some(PolicyFamily::Rules) => of::<classic::Spec>(document),
        Some(PolicyFamily::Cleanup) => of::<classic::CleanupSpec>(document),
        Some(PolicyFamily::Validating) => of::<cel::ValidatingPolicySpec>(document),
        Some(PolicyFamily::Mutating) => of::<cel::MutatingPolicySpec>(document),
        Some(PolicyFamily::Generating) => of::<cel::GeneratingPolicySpec>(document),
        Some(PolicyFamily::Deleting) => of::<cel::DeletingPolicySpec>(document),
        Some(PolicyFamily::ImageValidating) => of::<cel::ImageValidatingPolicySpec>(document),
        None if family == DocumentType::RuleException => of::<classic::ExceptionSpec>(document),
        None if family == DocumentType::CelException => of::<cel::ExceptionSpec>(document),
        Some(PolicyFamily::NativeValidating | PolicyFamily::NativeMutating) | None => Vec::new(),
    }
}
