//! What each rule does with one resource or payload, and why.

use kanon_advisor::explain::{Case, Documents, PolicyExplanation, explain, rendered};
use kanon_advisor::workload::{Submission, next_creations};
use kanon_api::meta::ObjectReference;
use kanon_engine::admission::{Decision, Exclusion};
use kanon_engine::trace::Trace;
use kanon_engine::{
    GroupVersionKind, Operation, Origin, Payload, Policy, PolicyResult, Request, User,
};
use kanon_value::{Document, Str, Value, wildcard};
use rustc_hash::FxHashSet;
use serde::Serialize;

use super::{GeneratedState, OnServer, Simulation, redact};
use crate::Result;
use crate::replay::KeptDecision;
use crate::runner::{RequestOptions, Runner};

#[derive(Clone, Copy, Default)]
pub struct ExplainOptions<'a> {
    pub payload: Payload,
    /// Without one, the values file's counts, and then CREATE.
    pub operation: Option<Operation>,
    /// Whether a scan looks at the resource, in place of admission.
    pub background: bool,
    /// A wildcard pattern for the names of the policies to show. All of them run.
    pub policy: Option<&'a str>,
}

impl ExplainOptions<'_> {
    pub fn shows(&self, policy: &Policy) -> bool {
        self.policy.is_none_or(|pattern| wildcard::matches(pattern, &policy.name().name))
    }

    fn why_not_run(&self, policy: &Policy) -> &'static str {
        let traits = policy.traits();
        match self.payload {
            _ if policy.as_cel().map(|cel| cel.payload()).unwrap_or_default() == self.payload => {
                match self.background {
                    true if !traits.background => "it is not for background scans",
                    true => "a scan runs none of its rules",
                    false if !traits.admission => "it is not for admission",
                    false => "it has no rule for this request",
                }
            }
            Payload::Kubernetes => "its evaluation.mode is not Kubernetes",
            Payload::Json => "its evaluation.mode is not JSON",
            Payload::Http => "its evaluation.mode is not HTTP",
            Payload::Envoy => "its evaluation.mode is not Envoy",
        }
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// For a payload, its mode as the kind and its file as the name.
    pub resource: ObjectReference,
    /// Empty for a payload.
    pub operation: &'static str,
    pub user: Str,
    pub background: bool,
    pub refused: bool,
    /// For a workload that is not refused: the requests by which controllers would make its Pods,
    /// and which are.
    pub refused_pods: Vec<Explanation>,
    /// Set if the API server changes the manifest so that a verdict changes, or cannot read it.
    pub on_server: Option<OnServer>,
    /// The policies that refuse the request, and that [`ExplainOptions::policy`] leaves out.
    #[serde(skip)]
    pub refused_by_others: Vec<String>,
    /// What the API server passes on to the client.
    pub warnings: Vec<Str>,
    /// The admission controller's settings that keep the request from its policies.
    pub hidden_by: Vec<String>,
    /// Those that keep it from the classic policies only.
    pub hidden_from_classic_by: Vec<String>,
    /// With a cluster: each object that a rule generates, as it is there.
    pub generated: Vec<GeneratedState>,
    /// Set for a request that was kept.
    pub kept: Option<KeptDecision>,
    pub policies: Vec<PolicyExplanation>,
    pub not_run: Vec<NotRun>,
    /// What admission decides for a resource. Its messages may quote a Secret.
    #[serde(skip)]
    pub decision: Decision,
}

/// Where a request comes from.
#[derive(Clone, Copy)]
enum Sender<'a> {
    /// It is made of the object. Without a user, whoever is asking sends it.
    User(Option<&'a User>),
    Review(&'a Request),
}

/// The object, or for a subresource, its parent.
pub(crate) fn reference_to(request: &Request) -> ObjectReference {
    let mut reference = ObjectReference::of(request.subject());
    if reference.name.is_empty() && !request.uid.is_empty() {
        (reference.kind, reference.namespace) =
            (request.kind.kind.clone(), request.namespace.clone());
        reference.name = match request.subresource.as_str() {
            "" => request.stable_name().into(),
            subresource => format!("{}/{subresource}", request.name).into(),
        };
    }
    reference
}

#[derive(Serialize)]
pub struct NotRun {
    pub kind: &'static str,
    pub name: String,
    pub reason: &'static str,
}

impl Explanation {
    /// Adds what each policy did, from its `results` and the events of `case`.
    pub(crate) fn describe(
        &mut self,
        case: Case<'_>,
        results: &mut [PolicyResult],
        options: ExplainOptions<'_>,
    ) {
        let redactor = redact(&case.resource.value, results);
        let warnings = self.decision.warnings.iter();
        self.warnings = warnings.map(|it| redactor.redact(it.as_str().into())).collect();
        results.sort_by_cached_key(|PolicyResult { policy, stage, .. }| {
            let position = || case.documents.find(policy.document()).map(|(at, _)| at);
            let is_free = !(options.background || stage.is_mutating());
            is_free.then(|| (*stage, policy.kind().family(), position()))
        });
        let explained = explain(&Case { results, ..case }).into_iter().zip(&*results);
        let shown = explained.filter(|(_, result)| options.shows(&result.policy));
        self.policies = shown.map(|(policy, _)| policy).collect();
        let others = results.iter().filter(|it| it.refuses() && !options.shows(&it.policy));
        if self.refused {
            let name = |it: &PolicyResult| format!("{} {}", it.policy.kind(), it.policy.name());
            self.refused_by_others = others.map(name).collect();
            self.refused_by_others.dedup();
        }
    }
}

impl Simulation {
    /// `documents` are those of the runner's policies, exceptions and bindings. Where the order in
    /// which policies run decides nothing, they are shown in the order of these.
    pub fn explain(
        &self,
        runner: &Runner,
        documents: &[Document],
        resource: &Document,
        options: ExplainOptions<'_>,
    ) -> Result<Explanation> {
        let review = self.world.review_in(&resource.value).transpose()?;
        let mut explanation = match &review {
            Some(request) => {
                let key = if request.object.is_null() { "oldObject" } else { "object" };
                let object = resource.part(&["request", key]);
                self.explain_request(runner, documents, &object, Sender::Review(request), options)?
            }
            None => {
                self.explain_request(runner, documents, resource, Sender::User(None), options)?
            }
        };
        let is_stored = matches!(explanation.operation, "CREATE" | "UPDATE");
        if is_stored && !(explanation.refused || options.background) {
            let options = ExplainOptions { operation: Some(Operation::Create), ..options };
            let mut requests = next_creations(&explanation.decision.object);
            while let Some(Submission { object, user, .. }) = requests.pop() {
                let Some(made) = rendered(&object, "as its controller makes it") else { continue };
                let next = self.explain_request(
                    runner,
                    documents,
                    &made,
                    Sender::User(user.as_ref()),
                    options,
                )?;
                match next.on_server.as_ref().map_or(next.refused, |it| it.refused) {
                    true => explanation.refused_pods.insert(0, next),
                    false => requests.extend(next_creations(&next.decision.object)),
                }
            }
        }
        Ok(explanation)
    }

    fn explain_request(
        &self,
        runner: &Runner,
        documents: &[Document],
        resource: &Document,
        sender: Sender<'_>,
        options: ExplainOptions<'_>,
    ) -> Result<Explanation> {
        let trace = Trace::default();
        let (mut explanation, mut results) = match options.payload {
            Payload::Kubernetes if options.background => scan(runner, resource, &trace)?,
            Payload::Kubernetes => {
                self.admit(runner, resource, sender, options.operation, &trace)?
            }
            Payload::Json => apply(runner, resource, options.payload, "JSON", &trace)?,
            Payload::Http => apply(runner, resource, options.payload, "HTTP", &trace)?,
            Payload::Envoy => apply(runner, resource, options.payload, "Envoy", &trace)?,
        };
        if !(explanation.refused || options.background) {
            let shown =
                Vec::from_iter(results.iter().filter(|it| options.shows(&it.policy)).cloned());
            explanation.generated = self.generated(&resource.value, &shown);
        }
        let case = Case {
            resource,
            has_namespaces: self.world.cluster.is_some(),
            documents: &Documents::new(documents),
            results: &[],
            events: &trace.take(),
        };
        explanation.describe(case, &mut results, options);
        let run = FxHashSet::from_iter(results.iter().map(|it| it.policy.id()));
        let has_run = |policy: &Policy| run.contains(&policy.id());
        let idle = runner.set.policies().filter(|policy| options.shows(policy) && !has_run(policy));
        explanation.not_run.extend(idle.map(|policy| NotRun {
            kind: policy.kind().as_str(),
            name: policy.name().to_string(),
            reason: options.why_not_run(policy),
        }));
        Ok(explanation)
    }

    /// If a setting hides the request, the results are what the policies would say without it.
    fn admit(
        &self,
        runner: &Runner,
        resource: &Document,
        sender: Sender<'_>,
        operation: Option<Operation>,
        trace: &Trace,
    ) -> Result<(Explanation, Vec<PolicyResult>)> {
        let object = &resource.value;
        let user = match sender {
            Sender::User(user) => self.user_for(object, user),
            Sender::Review(request) => self.user_in(&request.namespace, Some(&request.user)),
        };
        let options = RequestOptions { operation, user: Some(&user), ..RequestOptions::default() };
        let mut prepared = runner.prepare(object, Origin::Admission, options)?;
        if let Sender::Review(request) = sender {
            prepared.request = Request { user: user.clone(), ..request.clone() };
        } else if prepared.request.operation == Operation::Update
            && let Some(stored) = self.world.stored(object)?
        {
            let options = RequestOptions { stored: Some(&stored), ..options };
            prepared = runner.prepare(object, Origin::Admission, options)?;
        }
        let exclusions = runner.exclusions_of(&prepared);
        let traced = RequestOptions { trace: Some(trace), ..options };
        let mut decision =
            runner.admit(&prepared, if exclusions.is_empty() { traced } else { options });
        let results = match exclusions.is_empty() {
            true => std::mem::take(&mut decision.results),
            false => runner.without_exclusions().admit(&prepared, traced).results,
        };
        let schema = self.world.catalog.schema(&GroupVersionKind::of(object));
        // The API server has made its changes to the object of a review.
        let is_new = matches!(sender, Sender::User(_))
            && prepared.request.operation == Operation::Create
            && exclusions.is_empty();
        let admit = |changed: &Value| {
            Ok(runner.admit(&runner.prepare(changed, Origin::Admission, options)?, options))
        };
        let filtered =
            self.controller.is_none().then(|| OnServer::filtered(runner, &prepared, &results));
        let on_server = match schema.filter(|_| is_new) {
            _ if let Some(Some(filtered)) = filtered => Some(filtered),
            Some(it) => OnServer::find(object, &it, &results, admit)?,
            None => None,
        };
        let describe = |are_conditions: bool| {
            let is_meant =
                |it: &&Exclusion| matches!(it, Exclusion::MatchCondition(_)) == are_conditions;
            let describe = |it| Some(self.controller.as_ref()?.describe(it, &user));
            exclusions.iter().filter(is_meant).filter_map(describe).collect()
        };
        let explanation = Explanation {
            resource: reference_to(&prepared.request),
            operation: prepared.request.operation.as_str(),
            user: user.username.clone(),
            refused: !decision.is_allowed(),
            hidden_by: describe(false),
            hidden_from_classic_by: describe(true),
            on_server,
            decision,
            ..Explanation::default()
        };
        Ok((explanation, results))
    }
}

fn scan(
    runner: &Runner,
    resource: &Document,
    trace: &Trace,
) -> Result<(Explanation, Vec<PolicyResult>)> {
    let nobody = User::default();
    let options = RequestOptions {
        operation: Some(Operation::Create),
        user: Some(&nobody),
        ..Default::default()
    };
    let explanation = Explanation {
        resource: ObjectReference::of(&resource.value),
        operation: Operation::Create.as_str(),
        background: true,
        ..Explanation::default()
    };
    Ok((explanation, runner.scan(&runner.prepare(&resource.value, Origin::Scan, options)?, trace)))
}

/// No cluster sees a payload, so it goes the way of `kanon apply`.
fn apply(
    runner: &Runner,
    document: &Document,
    payload: Payload,
    mode: &str,
    trace: &Trace,
) -> Result<(Explanation, Vec<PolicyResult>)> {
    let options = RequestOptions { trace: Some(trace), ..RequestOptions::default() };
    let results: Vec<PolicyResult> = (runner.apply(&document.value, payload, options)?.into_iter())
        .map(|it| PolicyResult {
            policy: it.policy.clone(),
            stage: it.stage,
            rules: it.rules,
            patched: None,
        })
        .collect();
    let explanation = Explanation {
        resource: ObjectReference {
            kind: format!("{mode} payload").into(),
            name: document.source().name().into(),
            ..ObjectReference::default()
        },
        user: runner.world.user.username.clone(),
        refused: results.iter().any(PolicyResult::refuses),
        ..Explanation::default()
    };
    Ok((explanation, results))
}

#[cfg(test)]
mod tests {
    use kanon_cluster::config::Config;
    use kanon_engine::ObjectName;
    use kanon_value::value;

    use super::*;
    use crate::simulation::AdmissionController;
    use crate::world::{Network, World};

    #[test]
    fn a_false_match_condition_hides_a_request_and_the_rules_still_speak() {
        let policy = value!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "p"}, "spec": {"rules": [{
            "name": "r", "match": {"any": [{"resources": {"kinds": ["Node"]}}]},
            "validate": {"failureAction": "Enforce", "deny": {}},
        }]}});
        let items =
            [(kanon_engine::compile(&policy).unwrap().unwrap(), rendered(&policy, "").unwrap())];
        let conditions =
            value!([{"name": "c", "expression": "request.name != 'hidden'"}]).to_string();
        let config = Config::read(&value!({"matchConditions": conditions}), Default::default());
        let config_map = ObjectName { namespace: "a".into(), name: "b".into() };
        let controller = AdmissionController::new(config_map, config);
        let world = World::new(Network::new(false, Vec::new()));
        let simulation = Simulation::new(world, Some(controller), items.iter()).unwrap();
        let explain = |name: &str| {
            let node = value!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}});
            let node = rendered(&node, "").unwrap();
            simulation.explain(&simulation.runner(&items), &[], &node, Default::default()).unwrap()
        };
        assert!(explain("other").refused);
        let hidden = explain("hidden");
        assert!(!hidden.refused && hidden.policies[0].rules[0].results[0].refuses);
        assert_eq!(
            hidden.hidden_from_classic_by,
            ["the match condition c of the ConfigMap a/b is false"]
        );
    }
}
