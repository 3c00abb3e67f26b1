//! What the controller needs to know about a policy, in the same terms for every kind.

use std::sync::Arc;

use kanon_api::admission::OperationType;
use kanon_api::classic as api;
use kanon_api::meta::ResourceSpec;
use kanon_api::update_request::RequestType;
use kanon_client::Catalog;
use kanon_cluster::policies::{Key, Snapshot, Stored};
use kanon_cluster::stored::{listable, matched_resources, of_kinds, resource_rules};
use kanon_engine::labels::{REPLACES_ANNOTATION, replacing};
use kanon_engine::{
    ApiResource, KindSelector, ObjectName, Operation, Outcome, Policy, PolicyFamily, PolicyKind,
    PolicyResult, Reads, Request, RuleResult, Stage, classic,
};
use kanon_value::{Str, Value};

/// One stage of one policy, as UpdateRequests name it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PolicyRef {
    pub request_type: RequestType,
    pub name: ObjectName,
}

impl PolicyRef {
    pub fn of(policy: &Policy, stage: Stage) -> Self {
        let request_type = match (policy.kind().has_rules(), stage) {
            (true, Stage::Generate) => RequestType::Generate,
            (true, _) => RequestType::Mutate,
            (false, Stage::Generate) => RequestType::CelGenerate,
            (false, _) => RequestType::CelMutate,
        };
        Self { request_type, name: policy.name().clone() }
    }

    pub fn stage(&self) -> Stage {
        match self.request_type {
            RequestType::Generate | RequestType::CelGenerate => Stage::Generate,
            RequestType::Mutate | RequestType::CelMutate => Stage::MutateExisting,
        }
    }

    pub fn is_classic(&self) -> bool {
        matches!(self.request_type, RequestType::Generate | RequestType::Mutate)
    }

    pub fn kind(&self) -> PolicyKind {
        use PolicyKind::*;
        let (cluster_wide, namespaced) = match self.request_type {
            RequestType::Generate | RequestType::Mutate => (ClusterPolicy, Policy),
            RequestType::CelGenerate => (GeneratingPolicy, NamespacedGeneratingPolicy),
            RequestType::CelMutate => (MutatingPolicy, NamespacedMutatingPolicy),
        };
        if self.name.namespace.is_empty() { cluster_wide } else { namespaced }
    }

    pub fn stored<'a>(&self, snapshot: &'a Snapshot) -> Option<&'a Stored> {
        let kind = self.kind();
        let name = self.name.clone();
        snapshot.stored.get(&Key { group: kind.group().into(), kind: kind.as_str().into(), name })
    }

    /// The policy, if it exists and compiles.
    pub fn find<'a>(&self, snapshot: &'a Snapshot) -> Option<&'a Arc<Policy>> {
        self.stored(snapshot)?.policy()
    }

    /// The GeneratingPolicy that says that it replaces this classic policy's `rule`, if that is gone.
    pub fn heir(&self, rule: &str, snapshot: &Snapshot) -> Option<Self> {
        let has_rule = |policy: &Arc<Policy>| {
            Rule::all(policy, Stage::Generate).iter().any(|it| it.name == rule)
        };
        // A version that does not compile deletes no rule.
        let remains = || self.stored(snapshot).is_some_and(|it| it.policy().is_none_or(has_rule));
        if self.request_type != RequestType::Generate || remains() {
            return None;
        }
        let wanted = replacing(&self.name.name, rule);
        let heir = snapshot.set.policies().find(|it| {
            it.kind().family() == PolicyFamily::Generating
                && it.name().namespace == self.name.namespace
                && it.document().str_at(&["metadata", "annotations", REPLACES_ANNOTATION]) == wanted
        });
        heir.map(|it| Self::of(it, Stage::Generate))
    }
}

/// One policy's work for one trigger: the unit of locking and of the resync queue.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Task {
    pub policy: PolicyRef,
    /// Empty for what is not stored, such as an exec into a Pod.
    pub trigger_uid: Str,
    /// Whose quota it counts against: the policy's namespace, or else the trigger's.
    pub namespace: Str,
}

impl Task {
    pub fn new(policy: &PolicyRef, trigger: &ResourceSpec) -> Self {
        let home = &policy.name.namespace;
        let namespace = if home.is_empty() { &trigger.namespace } else { home }.clone();
        Self { policy: policy.clone(), trigger_uid: trigger.uid.clone(), namespace }
    }
}

/// A classic rule, or a whole CEL policy.
#[derive(Clone, Copy)]
pub struct Rule<'a> {
    policy: &'a Policy,
    classic: Option<&'a classic::Rule>,
    /// Empty for a CEL policy.
    pub name: &'a str,
    pub synchronize: bool,
    /// Whether triggers that are older than the policy count.
    pub existing: bool,
    pub orphan: bool,
    /// Whether it asks for DELETE by name. Otherwise a deletion only removes its downstreams.
    pub triggers_on_delete: bool,
    pub skips_background: bool,
    pub server_side_apply: bool,
}

impl<'a> Rule<'a> {
    /// The rules of `stage` that have one of `names`.
    pub fn named(policy: &'a Policy, stage: Stage, names: &[Str]) -> Vec<Self> {
        let mut rules = Self::all(policy, stage);
        rules.retain(|rule| names.iter().any(|name| name == rule.name));
        rules
    }

    /// The rules of `stage`. As in Kyverno, those that autogen made never write.
    pub fn all(policy: &'a Policy, stage: Stage) -> Vec<Self> {
        match policy.as_rules() {
            Some(body) => (body.rules().iter())
                .filter(|rule| rule.has_stage(stage) && !rule.is_autogen())
                .map(|rule| Self::of_classic(policy, body.spec(), rule))
                .collect(),
            None => Self::of_cel(policy).filter(|_| policy.has_stage(stage)).into_iter().collect(),
        }
    }

    fn of_classic(policy: &'a Policy, spec: &api::Spec, rule: &'a classic::Rule) -> Self {
        let source = rule.source();
        let generate = source.generate.as_ref();
        let existing = match generate {
            Some(generate) => generate.generate_existing.unwrap_or(spec.generate_existing),
            None => (source.mutate.as_ref())
                .and_then(|mutate| mutate.mutate_existing_on_policy_update)
                .unwrap_or(spec.mutate_existing_on_policy_update),
        };
        let mut operations = source.r#match.filters().flat_map(|it| &it.resources.operations);
        Self {
            policy,
            classic: Some(rule),
            name: rule.name(),
            synchronize: generate.is_some_and(|generate| generate.synchronize),
            existing,
            orphan: generate.is_some_and(|generate| generate.orphan_downstream_on_policy_delete),
            triggers_on_delete: operations.any(|operation| *operation == api::Operation::Delete),
            skips_background: source.skip_background_requests,
            server_side_apply: spec.use_server_side_apply,
        }
    }

    fn of_cel(policy: &'a Policy) -> Option<Self> {
        let switches = policy.as_cel()?.switches();
        let triggers_on_delete = lists(policy, OperationType::Delete)
            || (switches.mutate_existing && lists(policy, OperationType::All));
        Some(Self {
            policy,
            classic: None,
            name: "",
            synchronize: switches.synchronize,
            existing: switches.generate_existing || switches.mutate_existing,
            orphan: switches.orphan_downstream,
            triggers_on_delete,
            skips_background: switches.skip_background_requests,
            server_side_apply: switches.server_side_apply,
        })
    }

    pub fn is_classic(&self) -> bool {
        self.classic.is_some()
    }

    /// Whether the match clauses select `request`. Conditions are not evaluated.
    pub fn selects(&self, request: &Request) -> bool {
        match self.classic {
            Some(rule) => rule.selects(request, request.subject()),
            None => self.policy.as_cel().is_some_and(|cel| cel.selection_of(request).is_some()),
        }
    }

    /// Whether the rule may generate or mutate because of `request`.
    pub fn may_trigger(&self, request: &Request) -> bool {
        request.operation != Operation::Delete || self.triggers_on_delete
    }

    /// Whether `request` could cost a trigger its downstreams.
    pub fn may_unmatch(&self, request: &Request) -> bool {
        self.synchronize
            && match request.operation {
                Operation::Update => true,
                Operation::Delete => !self.triggers_on_delete,
                Operation::Create | Operation::Connect => false,
            }
    }

    /// The request that would have applied this rule to the old object of an UPDATE or a DELETE.
    pub fn for_old_object(&self, request: &Request) -> Request {
        let as_update = Request {
            operation: Operation::Update,
            object: request.old_object.clone(),
            ..request.clone()
        };
        match request.operation {
            Operation::Delete if self.is_classic() => request.clone(),
            Operation::Delete if !self.selects(&as_update) => {
                Request { operation: Operation::Create, old_object: Value::Null, ..as_update }
            }
            _ => as_update,
        }
    }

    /// Whether `result` is one of this rule's.
    pub fn gave(&self, result: &RuleResult) -> bool {
        !self.is_classic() || result.rule == self.name
    }

    /// What a generate rule, which has at most one result, came to.
    pub fn applicability<'r>(&self, result: &'r PolicyResult) -> Applicability<'r> {
        match result.rules.iter().find(|result| self.gave(result)) {
            Some(result) if !result.exceptions.is_empty() && result.effects.is_empty() => {
                Applicability::Excepted
            }
            Some(result) if result.outcome != Outcome::Skip => Applicability::Applies(result),
            _ => Applicability::DoesNotApply,
        }
    }

    /// The kinds that a classic rule generates, each with whether they outlive it, as the copies of
    /// a `clone` do. A CEL policy's are known only once it has run.
    pub fn downstream_kinds(&self) -> Vec<(KindSelector, bool)> {
        let Some(generate) = self.classic.and_then(|rule| rule.source().generate.as_ref()) else {
            return Vec::new();
        };
        let mut kinds = Vec::new();
        for pattern in generate.foreach.iter().map(|it| &it.pattern).chain([&generate.pattern]) {
            let listed = pattern.clone_list.kinds.iter();
            kinds.extend(listed.map(|kind| (KindSelector::parse(kind), false)));
            if !pattern.target.kind.is_empty() {
                let target = &pattern.target;
                let kind = KindSelector::in_api_version(&target.api_version, &target.kind);
                kinds.push((kind, !pattern.clone.name.is_empty()));
            }
        }
        kinds
    }

    /// The resources that hold this rule's triggers.
    pub fn trigger_resources(&self, catalog: &Catalog) -> Vec<ApiResource> {
        match self.classic {
            Some(rule) => listable(self.policy, of_kinds(rule.kinds(), catalog)),
            None => matched_resources(self.policy, catalog),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Applicability<'a> {
    /// It passed, or failed with an error.
    Applies(&'a RuleResult),
    Excepted,
    DoesNotApply,
}

/// Whether a CEL policy's constraints name `operation`.
pub fn lists(policy: &Policy, operation: OperationType) -> bool {
    resource_rules(policy).any(|rule| rule.operations.contains(&operation))
}

/// Whether the stored trigger alone gives the result that its request gave.
pub fn is_repeatable(policy: &Policy) -> bool {
    let Reads { user, request_uid, old_object, clock, random, operation, .. } =
        policy.traits().reads;
    // A classic policy reads the operation mostly to tell a resync from a request.
    let reads_operation = operation && !policy.kind().has_rules();
    !(user || request_uid || old_object || clock || random || reads_operation)
}

#[cfg(test)]
pub mod tests {
    use std::sync::LazyLock;

    use kanon_engine::{Cause, Effect};
    use kanon_value::value;

    use super::*;

    pub fn compiled(document: &Value) -> Arc<Policy> {
        let snapshot = Snapshot::default().updated([document.clone()]);
        snapshot.set.policies().next().unwrap().clone()
    }

    /// A synchronized rule `r` that gives each Namespace labelled `team` a ConfigMap with `data`.
    pub fn generating(data: &str) -> Value {
        value!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "p"}, "spec": {"rules": [{
            "name": "r",
            "match": {"any": [{"resources": {"kinds": ["Namespace"], "selector": {"matchLabels": {"team": "*"}}}}]},
            "generate": {
                "apiVersion": "v1", "kind": "ConfigMap", "name": "c", "namespace": "{{request.object.metadata.name}}",
                "synchronize": true, "data": {"data": {"key": data}},
            },
        }]}})
    }

    /// A synchronized GeneratingPolicy `p` that gives each Namespace a ConfigMap.
    pub fn generating_with_cel() -> Value {
        value!({"apiVersion": "policies.kyverno.io/v1beta1", "kind": "GeneratingPolicy", "metadata": {"name": "p"}, "spec": {
            "evaluation": {"synchronize": {"enabled": true}},
            "matchConstraints": {"resourceRules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["namespaces"]},
            ]},
            "generate": [{"expression": "generator.Apply(object.metadata.name, [{'apiVersion': dyn('v1'), 'kind': dyn('ConfigMap'), 'metadata': dyn({'name': 'c'})}])"}],
        }})
    }

    /// A classic rule and a GeneratingPolicy that synchronize, and the same two that do not.
    pub fn variants() -> [Rule<'static>; 4] {
        static POLICIES: LazyLock<[Arc<Policy>; 2]> =
            LazyLock::new(|| [compiled(&generating("a")), compiled(&generating_with_cel())]);
        let [classic, cel] = POLICIES.each_ref().map(|it| Rule::all(it, Stage::Generate)[0]);
        [classic, cel, Rule { synchronize: false, ..classic }, Rule { synchronize: false, ..cel }]
    }

    pub fn result(outcome: Outcome, effects: Vec<Effect>) -> RuleResult {
        let cause = Cause::Worded("why".into());
        let result =
            RuleResult::new("r".into(), outcome, cause, Default::default(), Arc::default());
        RuleResult { effects, ..result }
    }

    #[test]
    fn only_a_policy_that_reads_nothing_but_its_trigger_is_repeatable() {
        let repeatable = |data| is_repeatable(&compiled(&generating(data)));
        assert!(repeatable("{{request.object.metadata.name}}"));
        assert!(repeatable("random(numbers) and userInfo are only words here"));
        assert!(!repeatable("{{ to_lower(random ('[a-z]{8}')) }}"));
        assert!(!repeatable("{{ time_now_utc() }}"));
        assert!(!repeatable("{{request.uid}}"));
        assert!(!repeatable("{{request.oldObject.metadata.name || ''}}"));
        assert!(!repeatable("{{request.userInfo.username}}"));
    }

    #[test]
    fn a_rule_inherits_generate_existing_from_its_policy() {
        let mut document = generating("a");
        assert!(!Rule::all(&compiled(&document), Stage::Generate)[0].existing);
        document.set_at(&["spec", "generateExisting"], true);
        let policy = compiled(&document);
        assert!(Rule::all(&policy, Stage::Generate)[0].existing);
        assert!(Rule::all(&policy, Stage::MutateExisting).is_empty());
    }
}
