//! The findings of one object: from lint, from the API server's reading of it, and from admission.

use std::path::Path;
use std::sync::Arc;

use kanon_advisor::address::Address;
use kanon_advisor::lint::Severity;
use kanon_advisor::workload::label;
use kanon_api::meta::ObjectReference;
use kanon_offline::simulation::{Deployment, Flaw, FlawKind, Verdict, Violation};
use kanon_value::{FieldPath, Value};

use super::cluster::Cluster;
use super::finding::{Finding, INVALID_VALUE, Subject, UNDECIDED, UNKNOWN_FIELD, UNKNOWN_KIND};
use crate::diagnostic::{Location, Result};
use crate::load::repository::{Object, Unit};
use crate::load::settings::Settings;
use crate::output::ci::Check;

#[derive(Default)]
pub struct Checked {
    pub findings: Vec<Finding>,
    pub is_linted: bool,
    pub is_excluded: bool,
}

pub struct Inspection<'a> {
    pub cluster: &'a Cluster,
    pub settings: &'a Settings,
    /// With its position.
    pub unit: (usize, &'a Unit),
    pub object: &'a Object,
    /// Whether every finding will need its line, which is then found on this thread.
    pub places_all: bool,
}

impl Inspection<'_> {
    pub fn run(&self) -> Result<Checked> {
        let Self { cluster, unit, object, places_all, .. } = *self;
        let manifest = cluster.sent(unit.1, object);
        let (runner, namespaces) = cluster.seen_by(unit.0);
        let Deployment { flaws, violations, is_excluded } =
            cluster.simulation.deploy(runner, &manifest, namespaces)?;
        let lints = cluster.linter.check(&manifest);
        let is_linted = lints.is_some();
        if !is_linted && flaws.is_empty() && violations.is_empty() {
            return Ok(Checked { is_excluded, ..Checked::default() });
        }
        let (mut object, subject) = (object.clone(), self.subject(&manifest));
        object.document.value = manifest;
        let sent = Findings { cluster, unit: unit.1, object: &object, subject, places_all };
        let mut findings: Vec<Finding> = match lints {
            Some(lints) => lints.iter().map(|it| sent.of_lint(it)).collect(),
            None => flaws.iter().map(|it| sent.of_flaw(it)).collect(),
        };
        findings.extend(violations.iter().map(|it| sent.of_violation(it)));
        Ok(Checked { findings, is_linted, is_excluded })
    }

    fn subject(&self, manifest: &Value) -> Subject {
        let unit = self.unit.1;
        let mut reference = ObjectReference::of(manifest);
        if reference.name.is_empty() {
            reference.name = manifest.str_at(&["metadata", "generateName"]).into();
        }
        Subject {
            label: label(&reference).trim().into(),
            unit: unit.name.clone(),
            file: self.settings.name_of(&unit.file.path),
        }
    }
}

/// Words and places the findings of one object, as the API server gets it.
struct Findings<'a> {
    cluster: &'a Cluster,
    unit: &'a Unit,
    object: &'a Object,
    subject: Subject,
    places_all: bool,
}

impl Findings<'_> {
    fn at(&self, field: &Address, check: Arc<Check>, severity: Severity, message: &str) -> Finding {
        let (unit, manifest) = (self.unit, &self.object.document.value);
        let location = unit.locate(self.object, field);
        Finding {
            location: Some(if self.places_all { location.found() } else { location }),
            field: field.to_string(),
            is_missing: field.value_in(manifest).is_none(),
            ..Finding::new(check, severity, message, self.subject.clone())
        }
    }

    fn address(&self, path: &FieldPath) -> Address {
        Address::of(&self.object.document.value, path)
    }

    fn of_lint(&self, lint: &kanon_advisor::lint::Finding) -> Finding {
        let document = &self.object.document;
        let found = self.at(
            &self.address(&lint.path),
            Check::of_lint(lint.lint).into(),
            lint.severity,
            &lint.message,
        );
        let exact =
            self.unit.is_as_written().then(|| Location::within(document, lint.span(document)));
        Finding {
            help: Some(lint.help.clone()),
            location: exact.or(found.location),
            is_missing: false,
            ..found
        }
    }

    fn of_flaw(&self, Flaw { kind, field, message, meant }: &Flaw) -> Finding {
        let check = match kind {
            FlawKind::UnknownKind => &UNKNOWN_KIND,
            FlawKind::UnknownField => &UNKNOWN_FIELD,
            FlawKind::InvalidValue => &INVALID_VALUE,
        };
        let found = self.at(&self.address(field), check.check(), Severity::Error, message);
        Finding {
            help: meant.as_ref().map(|it| format!("did you mean `{it}`?")),
            is_missing: false,
            ..found
        }
    }

    fn of_violation(&self, violation: &Violation) -> Finding {
        let Violation { policy, rule, policy_path, verdict, message, field, has_value, made_kind } =
            violation;
        let (check, policy_spot) = self.cluster.check_of(policy, rule, policy_path);
        let severity =
            if *verdict == Verdict::Refused { Severity::Error } else { Severity::Warning };
        let mut finding = match verdict {
            Verdict::Undecided => {
                let message = format!(
                    "{} is not checked: it looks up something that the files do not hold",
                    check.id
                );
                let found = self.at(&Address::default(), UNDECIDED.check(), severity, &message);
                let help =
                    "--cluster lets it ask a cluster, and --allow-network registries and services";
                // It is said once, at the policy, where that is a file.
                let written = self.cluster.document_of(policy);
                let in_file = written.filter(|it| Path::new(it.source().name()).is_file());
                let location =
                    in_file.map(|it| Location::of(it, &FieldPath::of(&["metadata", "name"])));
                Finding { help: Some(help.into()), location, field: check.id.clone(), ..found }
            }
            _ => {
                let mut found = self.at(field, check, severity, message);
                if found.is_missing && *has_value {
                    found.help = Some("the policy saw the value of a default or a mutation".into());
                }
                found
            }
        };
        finding.policy_spot = policy_spot;
        finding.made_kind = made_kind.as_ref().map(ToString::to_string);
        finding
    }
}
