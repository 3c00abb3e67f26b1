//! The cluster's policies and exceptions, compiled as they change.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use jiff::Timestamp;
use kanon_client::metadata::without_last_applied;
use kanon_client::{ApiError, Catalog, Change, Client, Collection, Mirror, Patch, Quota};
use kanon_engine::{
    Compiled, Exception, ExceptionScope, FieldError, KindSelector, ObjectName, Policy, PolicyKind,
    PolicySet, ResourceName, Stage,
};
use kanon_runtime::tasks;
use kanon_value::{FieldPath, Str, Value};
use tokio::sync::{mpsc, watch};

use crate::policy_share::{Loaded, Tenancy};
use crate::settings::{ClusterSettings, Role};

const TIME_TO_LIST: Duration = Duration::from_secs(5);
/// Each snapshot's readers go through all its documents. With this pause after it, a stream of
/// changes takes the same small part of a core however many documents there are.
const PAUSE_PER_DOCUMENT: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const NOT_LOADED: &str = "not loaded, since the namespace's policies take more than twice --maxNamespacePolicyBytes: delete or shorten some, and then edit this one";

/// Names one stored policy, exception or binding. Policies run in this order.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub group: Str,
    pub kind: Str,
    pub name: ObjectName,
}

impl Key {
    pub fn of(document: &Value) -> Self {
        let (group, _) = document.str_at(&["apiVersion"]).split_once('/').unwrap_or_default();
        Self {
            group: group.into(),
            kind: document.str_at(&["kind"]).into(),
            name: ObjectName::of(document),
        }
    }

    pub fn of_policy(policy: &Policy) -> Self {
        Self {
            group: policy.kind().group().into(),
            kind: policy.kind().as_str().into(),
            name: policy.name().clone(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Stored {
    /// As last seen, [`with_hashed_autogen`]. The compiled item keeps the document that it was compiled from.
    pub document: Value,
    /// Stays the same `Arc` until the spec, labels or annotations change, or whether a native
    /// policy was generated from it.
    pub compiled: Result<Compiled, Arc<[FieldError]>>,
}

impl Stored {
    pub fn policy(&self) -> Option<&Arc<Policy>> {
        if let Ok(Compiled::Policy(policy)) = &self.compiled { Some(policy) } else { None }
    }
}

/// Stores the status of a policy's `document`. It is `None` if the policy has changed or gone since
/// it was read: the watch then brings the newer version, or the deletion.
pub async fn write_status(client: &Client, document: &Value) -> Result<Option<Value>, ApiError> {
    unless_outdated(client.replace(&status_of(document), document).await)
}

/// Like [`write_status`], for a writer that leaves all but the fields in `changes` as they are.
pub async fn patch_status(
    client: &Client,
    document: &Value,
    mut changes: Value,
) -> Result<Option<Value>, ApiError> {
    let version = ["metadata", "resourceVersion"];
    changes.set_at(&version, document.at(&version).clone());
    let name = document.str_at(&["metadata", "name"]);
    unless_outdated(client.patch(&status_of(document), name, Patch::Merge(&changes)).await)
}

fn status_of(document: &Value) -> Collection {
    let Key { kind, name, .. } = Key::of(document);
    let policies = Collection::new(document.str_at(&["apiVersion"]), &plural(&kind));
    policies.in_namespace(&name.namespace).subresource("status")
}

fn unless_outdated(written: Result<Value, ApiError>) -> Result<Option<Value>, ApiError> {
    match written {
        Err(ApiError::Conflict(_) | ApiError::NotFound(_)) => Ok(None),
        written => written.map(Some),
    }
}

/// `document` as a snapshot holds it. `status.autogen` has two more copies of each rule, which are
/// only ever compared, so a hash stands for them.
pub fn with_hashed_autogen(mut document: Value) -> Value {
    static KEYS: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    if let Some(autogen) = document.get_mut("status").and_then(|it| it.get_mut("autogen")) {
        *autogen = KEYS.hash_one(&*autogen).cast_signed().into();
    }
    document
}

/// The exceptions of `policy` that count at `now`.
pub fn exceptions_in_force<'a>(
    set: &'a PolicySet,
    policy: &Arc<Policy>,
    scope: &ExceptionScope,
    now: Timestamp,
) -> Vec<&'a Exception> {
    let is_honoured = |exception: &&Exception| match scope {
        ExceptionScope::Disabled => false,
        ExceptionScope::Unset => !policy.kind().has_rules(),
        ExceptionScope::Namespace(namespace) => *namespace == exception.name().namespace,
        ExceptionScope::Everywhere => true,
    };
    let exceptions = set.exceptions_of(policy).iter().map(Arc::as_ref);
    exceptions
        .filter(is_honoured)
        .filter(|it| it.expires_at().is_none_or(|end| now < end))
        .collect()
}

/// Every policy, exception and binding that the process's roles use, at one moment.
#[derive(Debug, Default)]
pub struct Snapshot {
    /// Those that compiled. It stays the same `Arc` when only a status changes.
    pub set: Arc<PolicySet>,
    pub stored: BTreeMap<Key, Stored>,
}

impl Snapshot {
    /// The snapshot of `documents`, compiling only those that differ from this one's.
    #[must_use]
    pub fn updated(&self, documents: impl IntoIterator<Item = Value>) -> Self {
        self.updated_within(documents, Loaded::default())
    }

    /// What is compiled already goes first, so that a new policy never displaces one in force.
    pub fn updated_within(
        &self,
        documents: impl IntoIterator<Item = Value>,
        mut loaded: Loaded,
    ) -> Self {
        let not_loaded = Arc::from([FieldError::new(&FieldPath::root(), NOT_LOADED)]);
        let known = |document: &Value| {
            let known = self.stored.get(&Key::of(document))?;
            compiles_alike(&known.document, document).then_some(&known.compiled)
        };
        let mut documents = Vec::from_iter(documents.into_iter().map(|it| (known(&it), it)));
        documents.sort_by_key(|(known, _)| !matches!(known, Some(Ok(_))));
        let (mut stored, mut recompiled) = (BTreeMap::new(), false);
        for (known, document) in documents {
            let key = Key::of(&document);
            let compiled = match known {
                Some(known) if known.as_ref().err() != Some(&not_loaded) => known.clone(),
                _ if loaded.has_room_for(&document) => {
                    let Some(compiled) = compile(&key, &document) else { continue };
                    recompiled = true;
                    compiled
                }
                _ => {
                    if known.is_none() {
                        tracing::error!(kind = %key.kind, name = %key.name, "{NOT_LOADED}");
                        recompiled = true;
                    }
                    Err(not_loaded.clone())
                }
            };
            compiled.iter().for_each(|compiled| loaded.add(&document, compiled));
            stored.insert(key, Stored { document, compiled });
        }
        if recompiled || stored.len() != self.stored.len() {
            return Self::of(stored);
        }
        Self { set: self.set.clone(), stored }
    }

    pub fn of(stored: BTreeMap<Key, Stored>) -> Self {
        Self {
            set: Arc::new(stored.values().filter_map(|item| item.compiled.clone().ok()).collect()),
            stored,
        }
    }

    pub fn get(&self, policy: &Policy) -> Option<&Stored> {
        self.stored.get(&Key::of_policy(policy))
    }
}

fn compile(key: &Key, document: &Value) -> Option<Result<Compiled, Arc<[FieldError]>>> {
    let compiled = kanon_engine::compile_partly(document)?;
    let (errors, consequence) = match &compiled {
        Ok(Compiled::Policy(policy)) => {
            (policy.gaps(), "a rule does not compile, and is not applied")
        }
        Ok(_) => (&[][..], ""),
        Err(errors) => (errors.as_slice(), "does not compile, and is not applied"),
    };
    for error in errors {
        tracing::error!(kind = %key.kind, name = %key.name, %error, "{consequence}");
    }
    Some(compiled.map_err(Arc::from))
}

fn compiles_alike(known: &Value, document: &Value) -> bool {
    let inputs: [&[&str]; 4] =
        [&["metadata", "uid"], &["metadata", "labels"], &["metadata", "annotations"], &["spec"]];
    // A policy's first status turns these from absent to false.
    let flags: [&[&str]; 2] =
        [&["status", "generated"], &["status", "validatingadmissionpolicy", "generated"]];
    let is_set = |document: &Value, path| document.at(path).as_bool() == Some(true);
    inputs.iter().all(|path| known.at(path) == document.at(path))
        && flags.iter().all(|path| is_set(known, path) == is_set(document, path))
}

pub fn plural(kind: &str) -> String {
    let kind = kind.to_lowercase();
    kind.strip_suffix('y').map_or_else(|| format!("{kind}s"), |stem| format!("{stem}ies"))
}

/// What this process's roles need, and their default rights allow them, to watch.
fn collections(settings: &ClusterSettings, catalog: &Catalog) -> Vec<Collection> {
    let checks = settings.has(Role::Admission) || settings.has(Role::Reports);
    let checks_or_writes = checks || settings.has(Role::Background);
    let is_run = |stage: &Stage| match stage {
        Stage::Mutate | Stage::VerifyImages | Stage::Validate => checks,
        Stage::Generate | Stage::MutateExisting => checks_or_writes,
        Stage::Delete => settings.has(Role::Cleanup),
    };
    let own = PolicyKind::ALL.iter().filter(|kind| kind.family().stages().iter().any(is_run));
    let own =
        own.filter_map(|kind| Some(Collection::new(&kind.stored_api_version()?, kind.plural())));

    let exceptions = [
        (
            "kyverno.io/v2",
            checks_or_writes || settings.engine.exceptions != ExceptionScope::Disabled,
        ),
        ("policies.kyverno.io/v1beta1", true),
    ];
    let exceptions = exceptions.into_iter().filter(|(_, wanted)| *wanted);
    let exceptions = exceptions.map(|(version, _)| Collection::new(version, "policyexceptions"));

    let native = [
        (PolicyKind::ValidatingAdmissionPolicy, settings.validating_admission_policy_reports),
        (PolicyKind::MutatingAdmissionPolicy, settings.mutating_admission_policy_reports),
    ];
    let native = native.into_iter().filter(|(_, wanted)| *wanted && settings.has(Role::Reports));
    let native = native.flat_map(|(kind, _)| [kind.to_string(), format!("{kind}Binding")]);
    let native = native.filter_map(|kind| {
        let selector = KindSelector::in_api_version("admissionregistration.k8s.io/*", &kind);
        catalog
            .select(ResourceName::Kind(&selector))
            .first()
            .map(|served| Collection::of(&served.resource))
    });
    own.chain(exceptions).chain(native).collect()
}

/// The last snapshot that the webhook configurations were found to cover; `None` before the first.
pub type Registered = watch::Receiver<Option<Arc<Snapshot>>>;

/// The watches that snapshots are compiled from.
pub struct Sources {
    client: Client,
    trim: fn(Value) -> Value,
    tenancy: Tenancy,
    quota: Arc<Quota>,
    mirrors: BTreeMap<Collection, Mirror>,
    sender: mpsc::UnboundedSender<Change>,
    changes: mpsc::UnboundedReceiver<Change>,
}

impl Sources {
    /// Returns once every kind has been listed in full.
    pub async fn watch(client: &Client, settings: &ClusterSettings, catalog: &Catalog) -> Self {
        let (sender, changes) = mpsc::unbounded_channel();
        let trim: fn(Value) -> Value = if settings.has(Role::Admission) {
            |it| with_hashed_autogen(without_prose(it)).shared()
        } else if settings.has(Role::Reports) {
            |it| without_autogen_status(without_prose(it)).shared()
        } else {
            |it| without_rules_that_only_judge(it).shared()
        };
        let (client, tenancy) = (client.clone(), Tenancy::of(settings));
        let mut sources = Self {
            client,
            trim,
            quota: tenancy.quota(),
            tenancy,
            mirrors: BTreeMap::new(),
            sender,
            changes,
        };
        sources.watch_only(collections(settings, catalog)).await;
        sources
    }

    async fn watch_only(&mut self, wanted: Vec<Collection>) {
        let start = |collection: &Collection| {
            let quota = Some(self.quota.clone());
            (
                collection.clone(),
                Mirror::start_within(&self.client, collection.clone(), self.trim, quota),
            )
        };
        let added =
            Vec::from_iter(wanted.iter().filter(|it| !self.mirrors.contains_key(it)).map(start));
        for (collection, mirror) in added {
            mirror.synced().await;
            mirror.send_changes_to(self.sender.clone());
            self.mirrors.insert(collection, mirror);
        }
        self.mirrors.retain(|collection, _| wanted.contains(collection));
    }

    /// Compiles off the async threads, which may be serving requests.
    pub async fn compile(&mut self, previous: Arc<Snapshot>) -> Snapshot {
        while self.changes.try_recv().is_ok() {}
        let documents: Vec<Value> = self.mirrors.values().flat_map(Mirror::all).collect();
        let loaded = Loaded::within(self.tenancy.clone());
        tasks::blocking(move || previous.updated_within(documents, loaded)).await
    }

    /// An upgrade of Kubernetes can change the versions in which the native kinds are served.
    pub async fn follow(
        mut self,
        settings: &ClusterSettings,
        mut catalogs: watch::Receiver<Arc<Catalog>>,
        snapshots: &watch::Sender<Arc<Snapshot>>,
    ) {
        catalogs.mark_changed();
        loop {
            tokio::select! {
                _ = self.changes.recv() => {}
                Ok(()) = catalogs.changed() => {
                    let wanted = collections(settings, &catalogs.borrow_and_update());
                    if wanted.len() == self.mirrors.len() && wanted.iter().all(|it| self.mirrors.contains_key(it)) {
                        continue;
                    }
                    // A kind that may not be listed must not stop the changes of the others.
                    if tokio::time::timeout(TIME_TO_LIST, self.watch_only(wanted)).await.is_err() {
                        catalogs.mark_changed();
                    }
                }
            }
            let previous = snapshots.borrow().clone();
            let snapshot = self.compile(previous).await;
            let count = u32::try_from(snapshot.stored.len()).unwrap_or(u32::MAX);
            snapshots.send_replace(Arc::new(snapshot));
            tokio::time::sleep(PAUSE_PER_DOCUMENT.saturating_mul(count).min(LONGEST_PAUSE)).await;
        }
    }
}

/// Leaves out the longest annotations, which are for people and kubectl.
fn without_prose(document: Value) -> Value {
    let mut document = without_last_applied(document);
    document.remove_at(&["metadata", "annotations", "policies.kyverno.io/description"]);
    document
}

/// Only the role that writes it reads it.
pub fn without_autogen_status(mut document: Value) -> Value {
    document.remove_at(&["status", "autogen"]);
    document
}

/// Most policies give the background role no work. Their names stay, to tell who owns
/// what they once generated.
fn without_rules_that_only_judge(document: Value) -> Value {
    let mut document = without_autogen_status(without_prose(document));
    let writes = |rule: &Value| {
        !rule.at(&["generate"]).is_null() || !rule.at(&["mutate", "targets"]).is_null()
    };
    let rules = document.list_at(&["spec", "rules"]);
    if !rules.is_empty() && !rules.iter().any(writes) {
        document.remove_at(&["spec", "rules"]);
        document.remove_at(&["metadata", "annotations"]);
    }
    document
}

#[cfg(test)]
mod tests {
    use kanon_value::value;

    use super::*;

    fn policy(name: &str, key: &str) -> Value {
        value!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": name}, "spec": {"rules": [{
            "name": "r", "match": {"any": [{"resources": {"kinds": ["Pod"]}}]},
            "validate": {"deny": {"conditions": {"all": [{"key": key, "operator": "Equals", "value": "a"}]}}},
        }]}})
    }

    #[test]
    fn only_what_changed_is_compiled_again() {
        let first = Snapshot::default().updated([policy("a", "x"), policy("b", "x")]);
        let second = first.updated([policy("a", "x"), policy("b", "y")]);
        let kept: Vec<bool> = first
            .set
            .policies()
            .zip(second.set.policies())
            .map(|(a, b)| a.id() == b.id())
            .collect();
        assert_eq!(kept, [true, false]);
        assert_eq!(second.updated([policy("a", "x")]).set.policies().len(), 1);
    }

    #[test]
    fn the_background_role_keeps_whole_policies_that_write_and_the_names_of_the_rest() {
        let snapshot =
            Snapshot::default().updated([without_rules_that_only_judge(policy("a", "x"))]);
        let kept = snapshot.set.policies().map(|it| it.as_rules().unwrap().rules().len());
        assert_eq!(kept.collect::<Vec<_>>(), [0]);
        for rule in
            [value!({"generate": {"kind": "Secret"}}), value!({"mutate": {"targets": [{}]}})]
        {
            let mut mixed = policy("b", "x");
            let judging = mixed.list_at(&["spec", "rules"])[0].clone();
            mixed.set_at(&["spec", "rules"], vec![judging, rule]);
            assert_eq!(without_rules_that_only_judge(mixed.clone()), mixed);
        }
    }

    #[test]
    fn a_new_status_keeps_the_set() {
        let first = Snapshot::default().updated([policy("a", "x")]);
        let mut ready = policy("a", "x");
        let native = value!({"generated": false});
        ready
            .set_at(&["status"], value!({"generated": false, "validatingadmissionpolicy": native}));
        let second = first.updated([ready.clone()]);
        assert!(Arc::ptr_eq(&first.set, &second.set));
        assert_eq!(second.stored[&Key::of(&ready)].document, ready);
        ready.set_at(&["status", "validatingadmissionpolicy", "generated"], true);
        assert!(!Arc::ptr_eq(&first.set, &second.updated([ready]).set));
    }

    #[test]
    fn a_policy_that_does_not_compile_leaves_the_others_serving() {
        let mut broken = policy("b", "x");
        broken.set_at(&["spec", "rules"], "not a list");
        let snapshot = Snapshot::default().updated([policy("a", "x"), broken.clone()]);
        assert_eq!(snapshot.set.policies().len(), 1);
        assert!(snapshot.stored[&Key::of(&broken)].compiled.is_err());
    }
}
