//! The state that all checks of one document share.

use std::fmt::Display;

use kanon_api::Typed;
use kanon_value::{FieldPath, Value};

use super::{Context, Findings};
use crate::{ApiResource, FieldError, KindSelector, LookupError, PolicyKind};

/// A generated policy may repeat one mistake in every rule, so the errors are capped.
const MAX_FINDINGS: usize = 100;

pub(super) struct Review<'a> {
    pub document: &'a Value,
    pub context: Context<'a>,
    /// The namespace that a namespaced policy is confined to.
    pub home: Option<&'a str>,
    pub findings: Findings,
}

impl<'a> Review<'a> {
    pub fn new(
        document: &'a Value,
        kind: Option<PolicyKind>,
        context: Context<'a>,
        errors: Vec<FieldError>,
    ) -> Self {
        let namespace =
            document.at(&["metadata", "namespace"]).as_str().filter(|it| !it.is_empty());
        let home = kind.filter(|kind| kind.is_namespaced()).map(|_| namespace.unwrap_or("default"));
        Self { document, context, home, findings: Findings { errors, warnings: Vec::new() } }
    }

    /// Runs `check` if the spec has the right shape.
    pub fn with_spec<T: Typed>(&mut self, check: impl FnOnce(&T, &mut Self)) {
        if let Some(spec) = self.accept(kanon_api::decode_spec(self.document)) {
            check(&spec, self);
        }
    }

    pub fn accept<T>(&mut self, result: Result<T, Vec<FieldError>>) -> Option<T> {
        result.map_err(|errors| errors.into_iter().for_each(|error| self.add(error))).ok()
    }

    fn add(&mut self, error: FieldError) {
        let errors = &mut self.findings.errors;
        if errors.len() < MAX_FINDINGS && !errors.contains(&error) {
            errors.push(error);
        }
    }

    pub fn refuse(&mut self, path: &FieldPath, cause: impl ToString) {
        self.add(FieldError::new(path, cause));
    }

    pub fn forbid(&mut self, path: &FieldPath, detail: impl Display) {
        self.refuse(path, format!("Forbidden: {detail}"));
    }

    pub fn require(&mut self, path: &FieldPath, detail: impl Display) {
        self.refuse(path, format!("Required value: {detail}"));
    }

    pub fn invalid(&mut self, path: &FieldPath, value: impl Into<Value>, detail: impl Display) {
        self.refuse(path, format!("Invalid value: {}: {detail}", value.into()));
    }

    pub fn warn(&mut self, warning: impl Into<String>) {
        let (warnings, warning) = (&mut self.findings.warnings, warning.into());
        if warnings.len() < MAX_FINDINGS && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    /// What the cluster serves as `kind`. `None` without a cluster, or if asking it failed, which
    /// is a refusal.
    pub fn discover(&mut self, kind: &KindSelector, path: &FieldPath) -> Option<Vec<ApiResource>> {
        match self.context.cluster?.discover(kind) {
            Ok(resources) => Some(resources),
            Err(LookupError::NotFound(_) | LookupError::NotServed(_)) => Some(Vec::new()),
            Err(error) => {
                self.refuse(path, format!("failed to look up the kind {kind}: {error}"));
                None
            }
        }
    }

    /// Whether the cluster serves `kind` in namespaces. `None` if that cannot be known.
    pub fn is_namespaced(&mut self, kind: &KindSelector, path: &FieldPath) -> Option<bool> {
        if !kind.subresource.is_empty() || kind.kind.contains(['*', '?', '{']) {
            return None;
        }
        let resources = self.discover(kind, path).filter(|found| !found.is_empty())?;
        Some(resources.iter().any(|resource| resource.namespaced))
    }
}

/// Each of `items` with its path, given the path of what holds them under `key`.
pub(super) fn each<'i, T>(
    items: &'i [T],
    parent: &FieldPath,
    key: &'static str,
) -> impl Iterator<Item = (&'i T, FieldPath)> {
    items.iter().enumerate().map(move |(index, item)| (item, parent.join(key).join(index)))
}
