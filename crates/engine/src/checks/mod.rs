//! What must hold before a policy, exception or GlobalContextEntry is accepted. The command line
//! and the policy webhooks both ask here, so they refuse the same documents.

mod attestors;
mod author;
mod background;
mod cel_fields;
mod cel_policies;
mod cleanup;
mod clone_list;
mod cluster;
mod conditions;
mod context_entries;
mod controllers;
mod empty_match;
mod exceptions;
mod filters;
mod generate;
mod global_context;
mod immutable_fields;
mod json_patch;
mod kinds;
mod labels;
mod mutate;
mod overrides;
mod patterns;
mod permissions;
mod pod_security;
mod references;
mod review;
mod rules;
mod schedule;
mod spec;
mod subresources;
#[cfg(test)]
mod tests;
mod validate;
mod variables;
mod verify_images;

pub use author::Right;
pub use cluster::{Cluster, Controller, Permission};
use kanon_value::Value;
use review::Review;
pub use schedule::Schedule;
pub use variables::{Use as VariableUse, uses as variable_uses, walk};

use crate::{Compiled, FieldError, PolicyFamily, PolicyKind, Settings, compile};

/// What is known besides the document. The default is what the command line knows: nothing.
#[derive(Clone, Copy, Default)]
pub struct Context<'a> {
    /// The stored document, on an update.
    pub old: Option<&'a Value>,
    pub cluster: Option<&'a dyn Cluster>,
    /// The server's settings, for the checks that depend on its flags.
    pub settings: Option<&'a Settings>,
}

#[derive(Clone, Debug, Default)]
pub struct Findings {
    pub errors: Vec<FieldError>,
    pub warnings: Vec<String>,
}

impl Findings {
    /// The errors as one message, joined as Kubernetes joins them. `None` if there are none.
    pub fn refusal(&self) -> Option<String> {
        let messages: Vec<String> = self.errors.iter().map(FieldError::to_string).collect();
        match messages.as_slice() {
            [] => None,
            [only] => Some(only.clone()),
            several => Some(format!("[{}]", several.join(", "))),
        }
    }
}

/// Everything that stops `document` from being accepted, [`compile`]'s errors included. A document
/// of an unrelated kind has no findings.
pub fn check(document: &Value, context: &Context<'_>) -> Findings {
    match compile(document).transpose() {
        Ok(compiled) => run(document, compiled.as_ref(), Vec::new(), context),
        // Checking it would cost as much as compiling it.
        Err(errors) if errors.ends_with(&crate::budget::too_large()) => {
            Findings { errors: crate::budget::too_large(), warnings: Vec::new() }
        }
        Err(errors) => run(document, None, errors, context),
    }
}

/// [`check`]'s errors without a cluster, for a document that is compiled already.
pub fn offline(compiled: &Compiled) -> Vec<FieldError> {
    let document = match compiled {
        Compiled::Policy(policy) => policy.document(),
        Compiled::Exception(exception) => exception.document(),
        Compiled::Binding(_) => return Vec::new(),
    };
    run(document, Some(compiled), Vec::new(), &Context::default()).errors
}

fn run(
    document: &Value,
    compiled: Option<&Compiled>,
    errors: Vec<FieldError>,
    context: &Context<'_>,
) -> Findings {
    let policy = if let Some(Compiled::Policy(policy)) = compiled { Some(&**policy) } else { None };
    let kind = PolicyKind::of(document);
    let review = &mut Review::new(document, kind, *context, errors);
    review.accept(kanon_api::crd::validate(document));
    let group = document.str_at(&["apiVersion"]).split('/').next().unwrap_or_default();
    match (kind, group, document.str_at(&["kind"])) {
        (Some(kind), ..) => match kind.family() {
            PolicyFamily::Rules => match policy.and_then(|it| it.as_rules()) {
                Some(policy) => rules::check(policy.spec(), review),
                None => review.with_spec(rules::check),
            },
            PolicyFamily::Cleanup => review.with_spec(cleanup::check),
            PolicyFamily::Validating
            | PolicyFamily::Mutating
            | PolicyFamily::Generating
            | PolicyFamily::Deleting
            | PolicyFamily::ImageValidating => cel_policies::check(kind, policy, review),
            // The API server checks its own kinds.
            PolicyFamily::NativeValidating | PolicyFamily::NativeMutating => {}
        },
        (_, "kyverno.io", "PolicyException") => review.with_spec(exceptions::check_classic),
        (_, "policies.kyverno.io", "PolicyException") => review.with_spec(exceptions::check_cel),
        (_, "kyverno.io", "GlobalContextEntry") => review.with_spec(global_context::check),
        _ => {}
    }
    if let Some(policy) = policy {
        for broken in policy.as_rules().into_iter().flat_map(|it| it.broken_expressions()) {
            review.warn(format!("{broken}; the rule will fail whatever it checks"));
        }
        controllers::check(review);
        author::check(policy, review);
    }
    std::mem::take(&mut review.findings)
}
