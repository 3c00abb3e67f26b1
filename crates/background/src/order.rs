//! The work that an UpdateRequest stores, in the format that Kyverno also writes.

use kanon_api::Typed;
use kanon_api::meta::ResourceSpec;
use kanon_api::update_request::{
    AdmissionRequestInfo, RequestContext, RequestInfo, RequestType, RuleContext, UpdateRequestSpec,
    UserInfo,
};
use kanon_client::{ApiError, Catalog, Collection, metadata};
use kanon_cluster::state::Cluster;
use kanon_engine::{GroupVersionKind, GroupVersionResource, ObjectName, Origin, Request, User};
use kanon_value::{Str, Value, value};

use crate::Task;
use crate::backlog::Charge;
use crate::evidence::{self, Before, Evidence, Trace, UnreadableEvidence, version};
use crate::labels::{self, is_label_value};
use crate::rules::PolicyId;

const MUTATE_POLICY_LABEL: &str = "mutate.updaterequest.kyverno.io/policy-name";
/// The annotation that holds the target of an [`Action::Restore`].
const TARGET: &str = "kanon/target-v1";
const USER: [&str; 3] = ["spec", "context", "userInfo"];
const REVIEWED_USER: [&str; 5] =
    ["spec", "context", "admissionRequestInfo", "admissionRequest", "userInfo"];

#[derive(Clone, Debug)]
pub enum Action {
    /// Act on a request that was admitted, once it turns out to have been stored.
    Admitted(Box<Request>, Option<Box<Evidence>>),
    /// Bring the targets of the stored trigger up to date.
    Visit,
    /// The same, if the target of which this is the [`labels::proof`] is deleted or relabelled.
    Restore(Value),
    /// The rules are gone: delete what they generated of these kinds. Kyverno also lists the objects.
    Remove(Vec<GroupVersionKind>, Vec<ResourceSpec>),
}

#[derive(Clone, Debug)]
pub struct Order {
    pub policy: PolicyId,
    pub rules: Vec<Str>,
    pub trigger: ResourceSpec,
    pub action: Action,
}

pub fn collection(cluster: &Cluster) -> Collection {
    Collection::new("kyverno.io/v2", "updaterequests").in_namespace(&cluster.settings.namespace)
}

pub fn reference(object: &Value) -> ResourceSpec {
    let ObjectName { namespace, name } = ObjectName::of(object);
    let (api_version, kind) =
        (object.str_at(&["apiVersion"]).into(), object.str_at(&["kind"]).into());
    ResourceSpec { api_version, kind, namespace, name, uid: metadata::uid(object).into() }
}

/// The object of a subresource, such as the options of an exec, may have no name of its own.
pub fn trigger_of(request: &Request) -> ResourceSpec {
    let trigger = reference(request.subject());
    if request.subresource.is_empty() || !trigger.name.is_empty() {
        return trigger;
    }
    ResourceSpec { namespace: request.namespace.clone(), name: request.name.clone(), ..trigger }
}

impl Order {
    pub fn task(&self) -> Task {
        Task::new(&self.policy, &self.trigger)
    }

    pub fn evidence(&self) -> Option<&Evidence> {
        if let Action::Admitted(_, evidence) = &self.action { evidence.as_deref() } else { None }
    }

    /// The same only for orders about one and the same write.
    pub fn name(&self) -> String {
        let ResourceSpec { kind, namespace, name, uid, .. } = &self.trigger;
        let occasion = match &self.action {
            Action::Admitted(request, evidence) => {
                let trace = Trace::of(request);
                let write = match evidence.as_deref().filter(|it| it.before == Before::AsReviewed) {
                    Some(Evidence { changes, .. }) if trace == Trace::Update => {
                        format!("{} {changes:?}", version(&request.old_object))
                    }
                    Some(evidence) if trace != Trace::Nothing => {
                        format!(
                            "{} {}",
                            evidence.uid,
                            metadata::is_terminating(&request.old_object)
                        )
                    }
                    // What nothing bears out so far must not take another's place.
                    _ => format!("{} {evidence:?}", request.uid),
                };
                format!("{trace:?} {} {write}", request.subresource)
            }
            Action::Visit => String::new(),
            Action::Restore(target) => target.to_string(),
            Action::Remove(kinds, _) => {
                kinds.iter().map(|it| format!("{}/{} ", it.group, it.kind)).collect()
            }
        };
        let (work, policy) = (self.policy.work, &self.policy.name);
        let identity = format!("{work}\n{policy}\n{kind}\n{namespace}\n{name}\n{uid}\n{occasion}");
        format!("ur-{}", evidence::digest(&identity.into()))
    }

    fn document(&self) -> Value {
        let mut spec = UpdateRequestSpec {
            request_type: Some(self.policy.work),
            policy: self.policy.name.to_string().into(),
            resource: self.trigger.clone(),
            delete_downstream: matches!(self.action, Action::Remove(..)),
            ..UpdateRequestSpec::default()
        };
        let mut triggers = vec![self.trigger.clone()];
        match &self.action {
            Action::Admitted(request, _) => spec.context = context(request),
            Action::Visit | Action::Restore(_) => {}
            Action::Remove(kinds, _) => triggers = kinds.iter().map(any_of_kind).collect(),
        }
        for rule in &self.rules {
            spec.rule_context.extend(triggers.iter().map(|trigger| RuleContext {
                rule: rule.clone(),
                trigger: trigger.clone(),
                delete_downstream: spec.delete_downstream,
                ..RuleContext::default()
            }));
        }
        let mut document = value!({"apiVersion": "kyverno.io/v2", "kind": "UpdateRequest", "metadata": {"name": self.name()}});
        let is_generate =
            matches!(self.policy.work, RequestType::Generate | RequestType::CelGenerate);
        let label = if is_generate { labels::POLICY_NAME } else { MUTATE_POLICY_LABEL };
        if is_label_value(&self.policy.name.name) {
            document.set_at(&["metadata", "labels", label], self.policy.name.name.clone());
        }
        if let Action::Restore(target) = &self.action {
            document.set_at(&["metadata", "annotations", TARGET], target.to_string());
        }
        self.evidence().inspect(|evidence| evidence.write(&mut document));
        document.set_at(&["spec"], spec.encode());
        document
    }

    /// Stores the order, merged with the one that still waits under its name.
    pub async fn file(&self, cluster: &Cluster, charge: &Charge) -> Result<(), ApiError> {
        let (client, requests, mut document) =
            (cluster.lookups.client(), collection(cluster), self.document());
        charge.write(&mut document);
        loop {
            let waiting = match client.create(&requests, &document).await {
                Err(ApiError::AlreadyExists(_)) => client.find(&requests, &self.name()).await?,
                created => return created.map(drop),
            };
            if let Some(waiting) = waiting {
                match client.replace(&requests, &merged(waiting, &document)).await {
                    Err(ApiError::Conflict(_) | ApiError::NotFound(_)) => {}
                    replaced => return replaced.map(drop),
                }
            }
        }
    }

    /// What `document` asks for: one order for each trigger, of which Kyverno batches a hundred.
    pub fn read(document: &Value, catalog: &Catalog) -> Result<Vec<Self>, UnreadableEvidence> {
        let evidence = Evidence::read(document)?.map(Box::new);
        let target = document.str_at(&["metadata", "annotations", TARGET]);
        let target = kanon_value::json::parse(target.as_bytes()).ok();
        let spec = UpdateRequestSpec::read(document.at(&["spec"]));
        let (namespace, name) = spec.policy.split_once('/').unwrap_or(("", &spec.policy));
        let name = ObjectName { namespace: namespace.into(), name: name.into() };
        let policy = PolicyId { work: spec.request_type.unwrap_or(RequestType::Generate), name };
        let request = request(&spec.context, catalog);
        let whole = RuleContext {
            rule: spec.rule.clone(),
            trigger: spec.resource.clone(),
            ..RuleContext::default()
        };
        let entries = if spec.rule_context.is_empty() { vec![whole] } else { spec.rule_context };
        let left_to_delete = document.list_at(&["status", "generatedResources"]);
        let mut orders: Vec<Self> = Vec::new();
        // After a restart, the sweep of each policy does what `cacheRestore` asks for.
        for entry in entries.into_iter().filter(|entry| !entry.cache_restore) {
            let (trigger, action) = match &request {
                Some(request) => {
                    (trigger_of(request), Action::Admitted(request.clone(), evidence.clone()))
                }
                None if spec.delete_downstream && entry.trigger.name.is_empty() => {
                    let kind =
                        GroupVersionKind::new(&entry.trigger.api_version, &entry.trigger.kind);
                    (entry.trigger, Action::Remove(vec![kind], Vec::new()))
                }
                None if entry.delete_downstream && !left_to_delete.is_empty() => {
                    let mut kinds: Vec<_> =
                        left_to_delete.iter().map(GroupVersionKind::of).collect();
                    kinds.sort();
                    kinds.dedup();
                    let listed = left_to_delete.iter().map(ResourceSpec::read).collect();
                    (ResourceSpec::default(), Action::Remove(kinds, listed))
                }
                None => (entry.trigger, target.clone().map_or(Action::Visit, Action::Restore)),
            };
            let rule = if policy.is_classic() { entry.rule } else { Str::default() };
            match orders.iter_mut().find(|order| order.trigger == trigger) {
                Some(order) if order.rules.contains(&rule) => {}
                Some(order) => order.rules.push(rule),
                None => {
                    orders.push(Self { policy: policy.clone(), rules: vec![rule], trigger, action })
                }
            }
        }
        Ok(orders)
    }
}

fn any_of_kind(kind: &GroupVersionKind) -> ResourceSpec {
    ResourceSpec {
        api_version: kind.api_version().into(),
        kind: kind.kind.clone(),
        ..ResourceSpec::default()
    }
}

/// Both tell of one write, which is yet to be made. If they name different users, at least one was
/// refused or made up, and Kubernetes does not record which: the write is then nobody's.
fn merged(mut waiting: Value, next: &Value) -> Value {
    let mut entries = next.list_at(&["spec", "ruleContext"]).to_vec();
    for entry in waiting.list_at(&["spec", "ruleContext"]) {
        if !entries.contains(entry) {
            entries.push(entry.clone());
        }
    }
    let identity = |document: &Value| {
        ["username", "groups"].map(|key| document.at(&REVIEWED_USER).at(&[key]).clone())
    };
    if identity(&waiting) != identity(next) {
        waiting.remove_at(&USER);
        waiting.remove_at(&REVIEWED_USER);
    }
    waiting.set_at(&["spec", "ruleContext"], entries);
    // The later review's time renews the wait for the write.
    if let Ok(Some(evidence)) = Evidence::read(next) {
        evidence.write(&mut waiting);
    }
    waiting
}

fn context(request: &Request) -> RequestContext {
    let mut fields = request.admission_request(&request.object);
    fields.retain(|_, value| !value.is_null());
    RequestContext {
        user_info: RequestInfo {
            roles: request.user.roles.clone(),
            cluster_roles: request.user.cluster_roles.clone(),
            user_info: UserInfo::read(&request.user.user_info()),
            synchronize: false,
        },
        admission_request_info: AdmissionRequestInfo {
            admission_request: Some(fields.into()),
            operation: request.operation.as_str().into(),
        },
    }
}

fn request(context: &RequestContext, catalog: &Catalog) -> Option<Box<Request>> {
    let fields = context.admission_request_info.admission_request.as_ref()?;
    let text = |path: &[&str]| Str::from(fields.str_at(path));
    let object = |key| Some(fields.at(&[key])).filter(|it| it.get("kind").is_some()).cloned();
    let object_kind = GroupVersionKind {
        group: text(&["kind", "group"]),
        version: text(&["kind", "version"]),
        kind: text(&["kind", "kind"]),
    };
    let resource = GroupVersionResource {
        group: text(&["resource", "group"]),
        version: text(&["resource", "version"]),
        resource: text(&["resource", "resource"]),
    };
    let RequestInfo { roles, cluster_roles, .. } = context.user_info.clone();
    Some(Box::new(Request {
        origin: Origin::Background,
        uid: text(&["uid"]),
        operation: fields.str_at(&["operation"]).parse().ok()?,
        kind: catalog.kind_of(&resource).unwrap_or(&object_kind).clone(),
        object_kind,
        resource,
        subresource: text(&["subResource"]),
        name: text(&["name"]),
        namespace: text(&["namespace"]),
        object: object("object").unwrap_or_default(),
        old_object: object("oldObject").unwrap_or_default(),
        user: User { roles, cluster_roles, ..User::from_user_info(fields.at(&["userInfo"])) },
        options: fields.at(&["options"]).clone(),
        ..Request::default()
    }))
}

#[cfg(test)]
mod tests {
    use kanon_engine::Operation;

    use super::*;

    fn policy() -> PolicyId {
        PolicyId {
            work: RequestType::Generate,
            name: ObjectName { namespace: "a".into(), name: "p".into() },
        }
    }

    fn admitted(operation: Operation, rule: &str, old: &str, new: &str) -> Order {
        let object = |data| value!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c", "uid": "u"}, "data": data});
        let mut request = Request::create(Origin::Background, object(new), "configmaps");
        (request.operation, request.old_object) = (operation, object(old));
        request.user =
            User { username: "ann".into(), roles: vec!["a:r".into()], ..User::default() };
        let trigger = trigger_of(&request);
        let evidence = Evidence::claimed_by(&request, jiff::Timestamp::UNIX_EPOCH).unwrap();
        let evidence = Some(evidence.with(Before::AsReviewed).into());
        Order {
            policy: policy(),
            rules: vec![rule.into()],
            trigger,
            action: Action::Admitted(request.into(), evidence),
        }
    }

    fn read(document: &Value) -> Vec<Order> {
        Order::read(document, &Catalog::default()).unwrap()
    }

    #[test]
    fn every_order_is_a_valid_update_request_that_reads_back() {
        let admitted = admitted(Operation::Update, "r", "1", "2");
        let removal = Action::Remove(vec![GroupVersionKind::new("v1", "Secret")], Vec::new());
        let removal =
            Order { action: removal, trigger: ResourceSpec::default(), ..admitted.clone() };
        let restore = Action::Restore(value!({"kind": "Secret"}));
        let [visit, restore] =
            [Action::Visit, restore].map(|action| Order { action, ..admitted.clone() });
        for order in [visit, restore, removal, admitted] {
            let document = order.document();
            assert_eq!(kanon_api::crd::validate(&document), Ok(()));
            let [found] = &read(&document)[..] else { panic!("{document}") };
            assert_eq!((&found.policy, &found.rules), (&order.policy, &order.rules));
            assert_eq!(format!("{:?}", found.action), format!("{:?}", order.action));
        }
    }

    #[test]
    fn only_reviews_of_one_write_merge_and_neither_user_wins() {
        let first = admitted(Operation::Update, "a", "1", "2");
        assert_ne!(first.name(), admitted(Operation::Update, "a", "1", "3").name());
        assert_ne!(first.name(), admitted(Operation::Create, "a", "1", "2").name());
        for (user, expected) in [("ann", ("ann", 1)), ("eve", ("", 0))] {
            let mut second = admitted(Operation::Update, "b", "1", "2");
            let Action::Admitted(request, _) = &mut second.action else { panic!() };
            request.user.username = user.into();
            assert_eq!(first.name(), second.name());
            let document = merged(first.document(), &second.document());
            assert_eq!(kanon_api::crd::validate(&document), Ok(()));
            let [order] = &read(&document)[..] else { panic!() };
            let Action::Admitted(request, _) = &order.action else { panic!() };
            assert_eq!(order.rules, ["b", "a"]);
            assert_eq!((request.user.username.as_str(), request.user.roles.len()), expected);
        }
    }

    #[test]
    fn a_batch_of_kyvernos_gives_an_order_for_each_trigger() {
        let entry =
            |rule, uid| value!({"rule": rule, "trigger": {"kind": "Namespace", "uid": uid}});
        let entries = [entry("a", "1"), entry("b", "1"), entry("a", "2")];
        let orders = read(
            &value!({"spec": {"requestType": "generate", "policy": "p", "ruleContext": entries}}),
        );
        let found: Vec<_> = orders
            .iter()
            .map(|it| format!("{} {:?} {:?}", it.trigger.uid, it.rules, it.action))
            .collect();
        assert_eq!(found, [r#"1 ["a", "b"] Visit"#, r#"2 ["a"] Visit"#]);
    }

    #[test]
    fn kyverno_names_what_a_deleted_policy_left_in_the_status() {
        let entry = value!({"rule": "a", "deleteDownstream": true, "trigger": {"kind": "Namespace", "uid": "1"}});
        let mut document =
            value!({"spec": {"requestType": "generate", "policy": "p", "ruleContext": [entry]}});
        assert!(matches!(read(&document)[0].action, Action::Visit));
        document.set_at(
            &["status"],
            value!({"generatedResources": [{"apiVersion": "v1", "kind": "Secret"}]}),
        );
        assert!(
            matches!(&read(&document)[0].action, Action::Remove(kinds, listed) if kinds[0].kind == listed[0].kind)
        );
    }
}
