//! Decides a request: which policies see it and in what order, what refuses it, what warns, and
//! what work follows.
//!
//! The API server calls a webhook once for each route, so the server asks for one [`Part`] at a time.
//! The commands that predict admission ask for the whole request, which is made of the same calls.

mod api_server;
mod chain;
mod exclusions;
pub mod kyverno_cli;
mod messages;
pub mod placement;
pub mod route;
mod spans;

use kanon_value::Value;

pub use self::chain::{AdmissionChain, AdmissionFlags, Needs};
pub use self::exclusions::{Exclusion, Exclusions, ResourceFilter, UserPatterns, WebhookMatch};
pub use self::messages::{policies_refusing, policy_warning, warns};
use self::route::{ResourceRoute, Round};
use crate::stopwatch::Stopwatch;
use crate::trace::Trace;
use crate::{Environment, Policy, PolicyResult, Request};

/// How much of a request's way through admission is decided.
#[derive(Clone, Copy, Default)]
pub enum Part<'a> {
    /// Native policies and every webhook, in the API server's order, and then the work that follows.
    #[default]
    WholeRequest,
    /// As much of the whole request as its answer depends on. An object that `is_mutated` is only
    /// validated.
    Answer { is_mutated: bool },
    /// The answers of the webhooks in one round. The API server runs the native policies itself.
    Round(Round),
    /// One call of one webhook. The rules that only audit and need a lookup are left to
    /// [`AdmissionChain::audit`], and the work that follows to the background controller.
    Webhook(&'a ResourceRoute),
    /// These steps, in place of the API server's order: see [`kyverno_cli`].
    KyvernoCli(&'a [kyverno_cli::Step]),
}

pub type Foresight<'a> = &'a (dyn Fn(&Policy, &Value) -> bool + 'a);

#[derive(Clone, Copy, Default)]
pub struct AdmitOptions<'a> {
    pub part: Part<'a>,
    /// With a trace, the policies that have no result are among the results too.
    pub trace: Option<&'a Trace>,
    pub stopwatch: Option<&'a dyn Stopwatch>,
    /// Tells the policies whose verdict on an object the caller knows. Their validations are left out.
    pub foresight: Option<Foresight<'a>>,
    /// Whether the deadline of the environment's lookups has passed.
    pub is_late: Option<&'a dyn Fn() -> bool>,
}

#[derive(Clone, Debug, Default)]
pub struct Decision {
    /// The message with which the request is refused.
    pub refusal: Option<String>,
    pub warnings: Vec<String>,
    /// The request's object after the mutations.
    pub object: Value,
    /// For a whole request these go on after a refusal, to say all that stands in its way.
    pub results: Vec<PolicyResult>,
}

impl Decision {
    /// Admits the request as it is.
    pub fn allow(request: &Request) -> Self {
        Self { object: request.object.clone(), ..Self::default() }
    }

    pub fn is_allowed(&self) -> bool {
        self.refusal.is_none()
    }
}

pub fn admit(
    chain: &AdmissionChain,
    request: &Request,
    environment: &dyn Environment,
    options: AdmitOptions<'_>,
) -> Decision {
    match options.part {
        Part::WholeRequest | Part::Answer { .. } | Part::Round(_) => {
            api_server::admit(chain, request, environment, options)
        }
        Part::Webhook(route) => chain
            .screen(route, request)
            .unwrap_or_else(|| chain.decide(route, request, environment, options)),
        Part::KyvernoCli(steps) => kyverno_cli::admit(chain, steps, request, environment, options),
    }
}

/// The first results are mostly all, and need no copying.
fn append(results: &mut Vec<PolicyResult>, mut more: Vec<PolicyResult>) {
    if results.is_empty() { *results = more } else { results.append(&mut more) }
}

/// Adds what [`AdmissionChain::audit`] found, keeping to one result for each policy and stage.
pub fn merge_audited(results: &mut Vec<PolicyResult>, audited: Vec<PolicyResult>) {
    for later in audited {
        match results.iter_mut().find(|known| known.is_of(&later.policy, later.stage)) {
            Some(known) => known.rules.extend(later.rules),
            None => results.push(later),
        }
    }
}
