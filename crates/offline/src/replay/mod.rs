//! Decides past requests again: as they were decided, or under other policies.

mod audit_log;
mod change;
mod flips;
mod writes;

use std::sync::Arc;

use jiff::Timestamp;
use kanon_advisor::explain::{Case, Documents, rendered};
use kanon_cluster::transcript::Playback;
use kanon_decisions::history::{History, HistoryError};
use kanon_decisions::{FormatError, KeptAnswer, KeptPolicies, KeptRequest};
use kanon_engine::admission::route::ResourceRoute;
use kanon_engine::admission::{AdmissionChain, AdmitOptions, Decision, Part, merge_audited};
use kanon_engine::trace::Trace;
use kanon_engine::{PolicyResult, Request, admit, patch};
use kanon_value::{Document, Str};
use rustc_hash::FxHashMap;
use serde::Serialize;

pub use self::audit_log::{AuditEvent, Unreplayable};
pub use self::change::{Flip, PolicyChange};
pub use self::flips::{FlipGroup, Flips};
pub use self::writes::{Write, Writes};
use crate::simulation::{ExplainOptions, Explanation, Item, overlay, reference_to};
use crate::{Error, Result};

/// Beyond this many, what was compiled for earlier requests is forgotten.
pub const MOST_POLICY_VERSIONS: usize = 256;

/// One call of a webhook that was kept.
pub struct KeptCall {
    pub kept: KeptRequest,
    pub request: Request,
    route: ResourceRoute,
}

/// The policies and settings under which a request was decided.
pub struct PoliciesThen {
    pub items: Vec<Item>,
    pub chain: AdmissionChain,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KeptDecision {
    pub id: Str,
    pub time: Timestamp,
    pub cluster: Str,
    pub webhook: Str,
    pub masked: bool,
    /// What was answered then, if the replay comes to something else.
    pub recorded_answer: Option<KeptAnswer>,
}

impl KeptCall {
    pub fn parse(id: &str, text: &str) -> Result<Self> {
        let unreadable = |cause| HistoryError::Unreadable { id: id.into(), cause };
        Ok(KeptRequest::parse(text).and_then(Self::new).map_err(unreadable)?)
    }

    pub fn new(kept: KeptRequest) -> Result<Self, FormatError> {
        Ok(Self { request: kept.to_request()?, route: kept.route()?, kept })
    }

    /// Makes the same call, with the same clock and the same answers to its lookups.
    fn decide(&self, then: &PoliciesThen, playback: &Playback, trace: Option<&Trace>) -> Decision {
        let is_late = || self.kept.late;
        let part = Part::Webhook(&self.route);
        let options = AdmitOptions { part, trace, is_late: Some(&is_late), ..Default::default() };
        admit(&then.chain, &self.request, &playback.environment(), options)
    }

    /// Whether the same policies give the answer that was recorded: the refusal, the warnings and the patch.
    pub fn is_reproduced(&self, then: &PoliciesThen) -> bool {
        self.agrees_with(&self.decide(
            then,
            &Playback::new(self.kept.clock, &self.kept.lookups),
            None,
        ))
    }

    fn agrees_with(&self, decision: &Decision) -> bool {
        let KeptAnswer { refusal, refused_by, warnings, patch: operations } = &self.kept.answer;
        let patch = match refusal {
            Some(_) => operations.clone(),
            None => patch::diff(&self.request.object, &decision.object),
        };
        if self.kept.masked {
            // The texts were masked too, so only their causes can be compared.
            let [now, then] = [&patch, operations].map(|it| it.iter().map(|op| op.at(&["path"])));
            return *refused_by == KeptAnswer::rules_refusing(&decision.results)
                && warnings.len() == decision.warnings.len()
                && now.eq(then);
        }
        refusal.as_deref() == decision.refusal.as_deref()
            && warnings.iter().eq(&decision.warnings)
            && patch == *operations
    }

    /// With the results, those of the audit after the answer too.
    pub fn explain(
        &self,
        then: &PoliciesThen,
        options: ExplainOptions<'_>,
    ) -> Option<(Explanation, Vec<PolicyResult>)> {
        let Self { kept, request, route } = self;
        let (playback, trace) = (Playback::new(kept.clock, &kept.lookups), Trace::default());
        let mut decision = self.decide(then, &playback, Some(&trace));
        let recorded_answer = (!self.agrees_with(&decision)).then(|| kept.answer.clone());
        let mut results = std::mem::take(&mut decision.results);
        if kept.answer.refusal.is_none() && !request.dry_run {
            let traced = AdmitOptions { trace: Some(&trace), ..AdmitOptions::default() };
            let environment = playback.environment();
            merge_audited(
                &mut results,
                then.chain.audit(route, request, &decision.object, &environment, traced),
            );
        }
        let mut explanation = Explanation {
            resource: reference_to(request),
            operation: request.operation.as_str(),
            user: request.user.username.clone(),
            refused: kept.answer.refusal.is_some(),
            kept: Some(KeptDecision {
                id: kept.id.clone(),
                time: kept.clock,
                cluster: kept.cluster.clone(),
                webhook: kept.webhook.clone(),
                masked: kept.masked,
                recorded_answer,
            }),
            decision,
            ..Explanation::default()
        };
        let documents: Vec<Document> = then.items.iter().map(|(_, it)| it.clone()).collect();
        let case = Case {
            resource: &rendered(request.subject(), "as it was sent")?,
            has_namespaces: true,
            documents: &Documents::new(&documents),
            results: &[],
            events: &trace.take(),
        };
        explanation.describe(case, &mut results, options);
        Some((explanation, results))
    }
}

impl PoliciesThen {
    pub fn new(parts: &[Arc<(KeptPolicies, Vec<Item>)>]) -> Self {
        let items = overlay(&Vec::from_iter(parts.iter().flat_map(|it| it.1.iter().cloned())), &[]);
        let settings = parts.iter().find_map(|it| it.0.settings.as_ref());
        let (engine, flags) = settings.map(|it| (it.engine(), it.flags())).unwrap_or_default();
        let set = Arc::new(items.iter().map(|(item, _)| item.clone()).collect());
        Self { chain: AdmissionChain::new(set, engine, Default::default(), flags), items }
    }

    pub fn compile(kept: KeptPolicies) -> Result<Arc<(KeptPolicies, Vec<Item>)>> {
        let compile = |document| {
            let (compiled, document) =
                kanon_engine::compile_partly(document).zip(rendered(document, "as it was"))?;
            let failed = |errors: Vec<_>| {
                let cause = errors.first().map(ToString::to_string).unwrap_or_default();
                Error::KeptPolicy(format!("{}: {cause}", document.source().name()))
            };
            Some(compiled.map_err(failed).map(|compiled| (compiled, document)))
        };
        let items = kept.documents.iter().filter_map(compile).collect::<Result<_>>()?;
        Ok(Arc::new((kept, items)))
    }
}

/// Reads and compiles each version of the policies once.
pub struct PolicyVersions<'a> {
    history: &'a History,
    parts: FxHashMap<Str, Arc<(KeptPolicies, Vec<Item>)>>,
    whole: FxHashMap<Vec<Str>, Arc<PoliciesThen>>,
}

impl<'a> PolicyVersions<'a> {
    pub fn new(history: &'a History) -> Self {
        Self { history, parts: FxHashMap::default(), whole: FxHashMap::default() }
    }

    pub fn get(&mut self, ids: &[Str]) -> Result<Arc<PoliciesThen>> {
        if let Some(known) = self.whole.get(ids) {
            return Ok(known.clone());
        }
        if self.whole.len() >= MOST_POLICY_VERSIONS {
            *self = Self::new(self.history);
        }
        let mut parts = Vec::new();
        for id in ids {
            let part = match self.parts.get(id) {
                Some(known) => known.clone(),
                None => PoliciesThen::compile(self.history.policies(id)?)?,
            };
            self.parts.insert(id.clone(), part.clone());
            parts.push(part);
        }
        Ok(self.whole.entry(ids.into()).or_insert(PoliciesThen::new(&parts).into()).clone())
    }
}
