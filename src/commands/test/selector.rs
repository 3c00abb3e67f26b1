//! `--test-case-selector`.

use kanon_value::wildcard;

use super::suite::Expectation;
use crate::diagnostic::Diagnostic;

/// Wildcard patterns, all of which must match.
#[derive(Default)]
pub struct Selector {
    policies: Vec<String>,
    rules: Vec<String>,
    resources: Vec<String>,
}

fn all_match(patterns: &[String], name: &str) -> bool {
    patterns.iter().all(|pattern| wildcard::matches(pattern, name))
}

impl Selector {
    /// A term that makes no sense is ignored with a warning, as it is by Kyverno.
    pub fn parse(text: &str) -> Self {
        let mut selector = Self::default();
        for term in text.split(',').filter(|term| !term.trim().is_empty()) {
            match term.split_once('=').map(|(key, pattern)| (key.trim(), pattern.trim().to_owned()))
            {
                Some(("policy", pattern)) => selector.policies.push(pattern),
                Some(("rule", pattern)) => selector.rules.push(pattern),
                Some(("resource", pattern)) => selector.resources.push(pattern),
                _ => Diagnostic::warning(format!("ignoring {term:?} in --test-case-selector"))
                    .help("write policy=PATTERN, rule=PATTERN or resource=PATTERN")
                    .print(),
            }
        }
        selector
    }

    /// Deselects `expectation`, or those of its resources that do not match.
    pub fn narrow(&self, expectation: &mut Expectation) {
        let named_none = expectation.resources.is_empty();
        expectation.resources.retain(|resource| all_match(&self.resources, &resource.text));
        expectation.selected = all_match(&self.policies, &expectation.policy)
            && (expectation.rule.is_empty() || all_match(&self.rules, &expectation.rule))
            && (named_none || !expectation.resources.is_empty());
    }

    /// Whether to check a resource for an expectation that names none.
    pub fn accepts_resource(&self, namespace: &str, name: &str) -> bool {
        all_match(&self.resources, name)
            || all_match(&self.resources, &format!("{namespace}/{name}"))
    }
}
