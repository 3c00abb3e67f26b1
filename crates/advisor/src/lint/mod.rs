//! Finds what is wrong with a policy or an exception without running it: what a cluster would
//! refuse, and what it would accept although it does not do what its author meant.

mod finding;
mod kinds;
mod known_policies;
mod lints;
mod operations;
mod part;
mod reads;
mod subject;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use kanon_engine::{ApiResource, Catalog, PolicyKind};
use kanon_value::Value;

pub use self::finding::{Finding, Severity};
use self::kinds::Kinds;
use self::known_policies::KnownPolicies;
pub use self::lints::{LINTS, Lint};
use self::subject::LintedDocument;

/// Lists the lints that a document's author has looked at and accepts.
pub const IGNORE_ANNOTATION: &str = "lint.kanon/ignore";

/// More warnings than this would bury what `kubectl` itself says.
const MAX_ADMISSION_WARNINGS: usize = 10;

/// What is known besides the document that is checked.
pub struct Linter {
    now: Timestamp,
    known_kinds: Kinds,
    policies: KnownPolicies,
}

impl Linter {
    /// Knows Kubernetes' own kinds, and no policy.
    pub fn new(now: Timestamp) -> Self {
        Self {
            now,
            known_kinds: Kinds::new(Catalog::built_in(), false),
            policies: KnownPolicies::default(),
        }
    }

    /// Takes these as all the kinds there are. Call it before [`learn`](Self::learn).
    pub fn serve_only(&mut self, resources: impl IntoIterator<Item = ApiResource>) {
        self.known_kinds = Kinds::new(resources.into_iter().collect(), true);
    }

    /// Knows the kinds of `catalog`, and that there may be others.
    pub fn learn_kinds(&mut self, catalog: &Catalog) {
        self.known_kinds = Kinds::new(catalog.clone(), false);
    }

    /// Remembers a CustomResourceDefinition, or a policy that exceptions may name. Of two policies
    /// with one name, the later counts.
    pub fn learn(&mut self, document: &Value) {
        if PolicyKind::of(document).is_some() {
            self.policies.add(document);
        } else if document.str_at(&["kind"]) == "CustomResourceDefinition" {
            self.known_kinds.catalog.add_crd(document);
        }
    }

    /// The findings that the document does not silence, by code. `None` for a document that is not
    /// about policy.
    pub fn check(&self, document: &Value) -> Option<Vec<Finding>> {
        let subject = LintedDocument::new(self, document)?;
        let mut findings = subject.run(|_| true);
        findings.splice(..0, lints::refused::unexplained(&subject, &findings));
        Some(findings)
    }
}

/// Whether [`Linter::check`] has anything to say of such a document.
pub fn is_about_policy(document: &Value) -> bool {
    subject::DocumentType::of(document).is_some()
}

/// What the policy webhook says about a document that it accepts: only what is serious and sure.
pub fn admission_warnings(document: &Value, now: Timestamp) -> Vec<String> {
    let linter = Linter::new(now);
    let subject = LintedDocument::new(&linter, document);
    let findings = subject.iter().flat_map(|subject| subject.run(|lint| lint.warns_on_admission));
    let line = |Finding { lint, path, message, help, .. }| {
        // Kubernetes drops a warning that holds a control character.
        format!("{path}: {message}; {help} (kanon lint {})", lint.code)
            .replace(char::is_control, " ")
    };
    findings.filter(|finding| finding.is_sure).take(MAX_ADMISSION_WARNINGS).map(line).collect()
}
