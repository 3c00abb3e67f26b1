//! The work that an UpdateRequest stores, in the format that Kyverno also writes.

pub mod backlog;
pub mod evidence;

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

use self::backlog::Usage;
use self::evidence::{Evidence, FirstRead, UnreadableEvidence, WriteKind, version};
use crate::ownership::labels::is_label_value;
use crate::rules::{PolicyRef, Task};

const MUTATE_POLICY_LABEL: &str = "mutate.updaterequest.kyverno.io/policy-name";
/// The annotation that holds the downstream of an [`Action::Restore`].
const RESTORE_ANNOTATION: &str = "kanon/target-v1";
const USER: [&str; 3] = ["spec", "context", "userInfo"];
const REVIEWED_USER: [&str; 5] =
    ["spec", "context", "admissionRequestInfo", "admissionRequest", "userInfo"];

#[derive(Clone, Debug)]
pub enum Action {
    /// Act on a request that was admitted, once it turns out to have been stored.
    Admitted(Box<Request>, Option<Box<Evidence>>),
    /// Bring the downstreams of the stored trigger up to date.
    Reconcile,
    /// The same, if the downstream with this [`crate::ownership::labels::proof`] is deleted or relabelled.
    Restore(Value),
    /// The rules are gone: delete what they generated of these kinds. Kyverno also lists the objects.
    DeleteDownstream(Vec<GroupVersionKind>, Vec<ResourceSpec>),
}

/// What an UpdateRequest asks of one policy for one trigger.
#[derive(Clone, Debug)]
pub struct WorkItem {
    pub policy: PolicyRef,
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

impl WorkItem {
    pub fn task(&self) -> Task {
        Task::new(&self.policy, &self.trigger)
    }

    pub fn evidence(&self) -> Option<&Evidence> {
        if let Action::Admitted(_, evidence) = &self.action { evidence.as_deref() } else { None }
    }

    /// The name of its UpdateRequest, which only reviews of the same write share.
    pub fn name(&self) -> String {
        let ResourceSpec { kind, namespace, name, uid, .. } = &self.trigger;
        let write = match &self.action {
            Action::Admitted(request, evidence) => {
                let write_kind = WriteKind::of(request);
                let write =
                    match evidence.as_deref().filter(|it| it.first_read == FirstRead::Matches) {
                        Some(evidence) if write_kind == WriteKind::Update => {
                            format!("{} {}", version(&request.old_object), evidence.changes_text())
                        }
                        Some(evidence) if write_kind != WriteKind::Unrecorded => {
                            format!(
                                "{} {}",
                                evidence.uid,
                                metadata::is_terminating(&request.old_object)
                            )
                        }
                        // A review that no read has confirmed must not be merged into another.
                        _ => {
                            let evidence = evidence.as_deref().map(Evidence::to_json);
                            format!("{} {}", request.uid, evidence.unwrap_or_default())
                        }
                    };
                format!("{} {} {write}", write_kind.as_str(), request.subresource)
            }
            Action::Reconcile => String::new(),
            Action::Restore(target) => target.to_string(),
            Action::DeleteDownstream(kinds, _) => {
                kinds.iter().map(|it| format!("{}/{} ", it.group, it.kind)).collect()
            }
        };
        let PolicyRef { request_type, name: policy } = &self.policy;
        let identity =
            format!("{request_type}\n{policy}\n{kind}\n{namespace}\n{name}\n{uid}\n{write}");
        format!("ur-{}", evidence::digest(&identity.into()))
    }

    fn document(&self) -> Value {
        let mut spec = UpdateRequestSpec {
            request_type: Some(self.policy.request_type),
            policy: self.policy.name.to_string().into(),
            resource: self.trigger.clone(),
            delete_downstream: matches!(self.action, Action::DeleteDownstream(..)),
            ..UpdateRequestSpec::default()
        };
        let mut triggers = vec![self.trigger.clone()];
        match &self.action {
            Action::Admitted(request, _) => spec.context = context(request),
            Action::Reconcile | Action::Restore(_) => {}
            Action::DeleteDownstream(kinds, _) => {
                triggers = kinds.iter().map(any_of_kind).collect()
            }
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
            matches!(self.policy.request_type, RequestType::Generate | RequestType::CelGenerate);
        let label =
            if is_generate { kanon_engine::labels::POLICY_NAME } else { MUTATE_POLICY_LABEL };
        if is_label_value(&self.policy.name.name) {
            document.set_at(&["metadata", "labels", label], self.policy.name.name.clone());
        }
        if let Action::Restore(target) = &self.action {
            document.set_at(&["metadata", "annotations", RESTORE_ANNOTATION], target.to_string());
        }
        self.evidence().inspect(|evidence| evidence.write(&mut document));
        document.set_at(&["spec"], spec.encode());
        document
    }

    /// Stores its UpdateRequest, merged with the one that still waits under its name.
    pub async fn store(&self, cluster: &Cluster, usage: &Usage) -> Result<(), ApiError> {
        let client = cluster.lookups.client();
        let requests = collection(cluster);
        let mut document = self.document();
        usage.write(&mut document);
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

    /// What `document` asks for: one item for each trigger, of which Kyverno batches a hundred.
    pub fn read(document: &Value, catalog: &Catalog) -> Result<Vec<Self>, UnreadableEvidence> {
        let evidence = Evidence::read(document)?.map(Box::new);
        let target = document.str_at(&["metadata", "annotations", RESTORE_ANNOTATION]);
        let target = kanon_value::json::parse(target.as_bytes()).ok();
        let spec = UpdateRequestSpec::read(document.at(&["spec"]));
        let (namespace, name) = spec.policy.split_once('/').unwrap_or(("", &spec.policy));
        let name = ObjectName { namespace: namespace.into(), name: name.into() };
        let policy =
            PolicyRef { request_type: spec.request_type.unwrap_or(RequestType::Generate), name };
        let request = request(&spec.context, catalog);
        let whole = RuleContext {
            rule: spec.rule.clone(),
            trigger: spec.resource.clone(),
            ..RuleContext::default()
        };
        let entries = if spec.rule_context.is_empty() { vec![whole] } else { spec.rule_context };
        let left_to_delete = document.list_at(&["status", "generatedResources"]);
        let mut items: Vec<Self> = Vec::new();
        // After a restart, the resync of each policy does what `cacheRestore` asks for.
        for entry in entries.into_iter().filter(|entry| !entry.cache_restore) {
            let (trigger, action) = match &request {
                Some(request) => {
                    (trigger_of(request), Action::Admitted(request.clone(), evidence.clone()))
                }
                None if spec.delete_downstream && entry.trigger.name.is_empty() => {
                    let kind =
                        GroupVersionKind::new(&entry.trigger.api_version, &entry.trigger.kind);
                    (entry.trigger, Action::DeleteDownstream(vec![kind], Vec::new()))
                }
                None if entry.delete_downstream && !left_to_delete.is_empty() => {
                    let mut kinds: Vec<_> =
                        left_to_delete.iter().map(GroupVersionKind::of).collect();
                    kinds.sort();
                    kinds.dedup();
                    let listed = left_to_delete.iter().map(ResourceSpec::read).collect();
                    (ResourceSpec::default(), Action::DeleteDownstream(kinds, listed))
                }
                None => (entry.trigger, target.clone().map_or(Action::Reconcile, Action::Restore)),
            };
            let rule = if policy.is_classic() { entry.rule } else { Str::default() };
            match items.iter_mut().find(|item| item.trigger == trigger) {
                Some(item) if item.rules.contains(&rule) => {}
                Some(item) => item.rules.push(rule),
                None => {
                    items.push(Self { policy: policy.clone(), rules: vec![rule], trigger, action })
                }
            }
        }
        Ok(items)
    }
}

fn any_of_kind(kind: &GroupVersionKind) -> ResourceSpec {
    ResourceSpec {
        api_version: kind.api_version().into(),
        kind: kind.kind.clone(),
        ..ResourceSpec::default()
    }
}

/// Merges two UpdateRequests for one write that is yet to be made.
/// If they name different users, at least one was
/// refused or made up, and Kubernetes does not record which: policies then see no user.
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

    fn policy() -> PolicyRef {
        PolicyRef {
            request_type: RequestType::Generate,
            name: ObjectName { namespace: "a".into(), name: "p".into() },
        }
    }

    fn admitted(operation: Operation, rule: &str, old: &str, new: &str) -> WorkItem {
        let object = |data| value!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c", "uid": "u"}, "data": data});
        let mut request = Request::create(Origin::Background, object(new), "configmaps");
        (request.operation, request.old_object) = (operation, object(old));
        request.user =
            User { username: "ann".into(), roles: vec!["a:r".into()], ..User::default() };
        let trigger = trigger_of(&request);
        let evidence = Evidence::stated_by(&request, jiff::Timestamp::UNIX_EPOCH).unwrap();
        let evidence = Some(evidence.with(FirstRead::Matches).into());
        WorkItem {
            policy: policy(),
            rules: vec![rule.into()],
            trigger,
            action: Action::Admitted(request.into(), evidence),
        }
    }

    fn read(document: &Value) -> Vec<WorkItem> {
        WorkItem::read(document, &Catalog::default()).unwrap()
    }

    #[test]
    fn every_item_is_a_valid_update_request_that_reads_back() {
        let admitted = admitted(Operation::Update, "r", "1", "2");
        let removal =
            Action::DeleteDownstream(vec![GroupVersionKind::new("v1", "Secret")], Vec::new());
        let removal =
            WorkItem { action: removal, trigger: ResourceSpec::default(), ..admitted.clone() };
        let restore = Action::Restore(value!({"kind": "Secret"}));
        let [reconcile, restore] =
            [Action::Reconcile, restore].map(|action| WorkItem { action, ..admitted.clone() });
        for item in [reconcile, restore, removal, admitted] {
            let document = item.document();
            assert_eq!(kanon_api::crd::validate(&document), Ok(()));
            let [found] = &read(&document)[..] else { panic!("{document}") };
            assert_eq!((&found.policy, &found.rules), (&item.policy, &item.rules));
            assert_eq!(format!("{:?}", found.action), format!("{:?}", item.action));
        }
    }

    #[test]
    fn a_name_keeps_its_stored_form() {
        let changes = format!(r#" [(["data"], "{}")]"#, evidence::digest(&"2".into()));
        for (operation, write) in [
            (Operation::Create, "Creation  u false".to_owned()),
            (Operation::Delete, "Deletion  u false".to_owned()),
            (Operation::Update, format!("Update  {changes}")),
        ] {
            let identity = format!("generate\na/p\nConfigMap\n\nc\nu\n{write}");
            let expected = format!("ur-{}", evidence::digest(&identity.into()));
            assert_eq!(admitted(operation, "r", "1", "2").name(), expected, "{write}");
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
            let [item] = &read(&document)[..] else { panic!() };
            let Action::Admitted(request, _) = &item.action else { panic!() };
            assert_eq!(item.rules, ["b", "a"]);
            assert_eq!((request.user.username.as_str(), request.user.roles.len()), expected);
        }
    }

    #[test]
    fn a_batch_of_kyvernos_gives_an_item_for_each_trigger() {
        let entry =
            |rule, uid| value!({"rule": rule, "trigger": {"kind": "Namespace", "uid": uid}});
        let entries = [entry("a", "1"), entry("b", "1"), entry("a", "2")];
        let items = read(
            &value!({"spec": {"requestType": "generate", "policy": "p", "ruleContext": entries}}),
        );
        let found: Vec<_> = items
            .iter()
            .map(|it| format!("{} {:?} {:?}", it.trigger.uid, it.rules, it.action))
            .collect();
        assert_eq!(found, [r#"1 ["a", "b"] Reconcile"#, r#"2 ["a"] Reconcile"#]);
    }

    #[test]
    fn kyverno_names_what_a_deleted_policy_left_in_the_status() {
        let entry = value!({"rule": "a", "deleteDownstream": true, "trigger": {"kind": "Namespace", "uid": "1"}});
        let mut document =
            value!({"spec": {"requestType": "generate", "policy": "p", "ruleContext": [entry]}});
        assert!(matches!(read(&document)[0].action, Action::Reconcile));
        document.set_at(
            &["status"],
            value!({"generatedResources": [{"apiVersion": "v1", "kind": "Secret"}]}),
        );
        assert!(
            matches!(&read(&document)[0].action, Action::DeleteDownstream(kinds, listed) if kinds[0].kind == listed[0].kind)
        );
    }
}
