//! The policies and settings of the Kyverno that is compared.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use kanon_client::Collection;
use kanon_cluster::config::Config;
use kanon_cluster::policies::{Key, Snapshot};
use kanon_engine::admission::AdmissionChain;
use kanon_engine::{ExceptionScope, ObjectName, Policy};
use kanon_offline::simulation::InstalledPolicies;
use kanon_offline::world::{GlobalEntry, RemoteCluster, World};
use kanon_serve::Args;
use kanon_value::{Str, Value};

use crate::changes::changed_at;
use crate::differences::Differences;
use crate::{Error, Result};

const COMPONENT: &str = "app.kubernetes.io/component";

pub struct Kyverno {
    pub(crate) world: World,
    pub namespace: Str,
    /// Those of the admission controller's release, by component.
    pub(crate) deployments: BTreeMap<Str, Value>,
    pub(crate) snapshot: Snapshot,
    pub(crate) config: Arc<Config>,
    pub(crate) chain: AdmissionChain,
    pub(crate) differences: Differences,
    /// When each policy, exception and binding was last written.
    written: BTreeMap<Key, Timestamp>,
    /// When each Namespace was, if there is a cluster.
    namespaces: Option<BTreeMap<Str, Timestamp>>,
    /// Whether reports honour the exceptions that admission does.
    pub(crate) has_one_exception_scope: bool,
}

/// The container that runs a controller.
pub fn container(deployment: &Value) -> &Value {
    let mut containers = deployment.list_at(&["spec", "template", "spec", "containers"]).iter();
    containers.find(|it| !config_map_of(it).is_empty()).unwrap_or(&Value::Null)
}

fn config_map_of(container: &Value) -> &str {
    let variable =
        container.list_at(&["env"]).iter().find(|it| it.str_at(&["name"]) == "INIT_CONFIG");
    variable.map_or("", |it| it.str_at(&["value"]))
}

pub fn arguments(deployment: &Value) -> impl Iterator<Item = &str> {
    let arguments = container(deployment).list_at(&["args"]).iter().filter_map(Value::as_str);
    arguments.skip_while(|argument| *argument == "serve")
}

/// What kanon would make of the flags that it knows.
pub fn flags(deployment: &Value) -> Result<Args> {
    kanon_flags::parse_known(arguments(deployment)).map_err(|error| Error::Flags {
        deployment: ObjectName::of(deployment).name,
        cause: first_line(&error),
    })
}

pub fn first_line(error: &impl ToString) -> String {
    error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ").into()
}

impl Kyverno {
    /// Reads the one that runs in `namespace`.
    pub fn read(mut world: World, cluster: RemoteCluster, namespace: Str) -> Result<Self> {
        let all = Collection::new("apps/v1", "deployments").in_namespace(&namespace);
        let mut all = cluster.all(&all.labelled(COMPONENT))?;
        all.retain(|it| !container(it).is_null());
        let label = |it: &Value, key: &str| Str::from(it.str_at(&["metadata", "labels", key]));
        let deployments =
            BTreeMap::from_iter(all.into_iter().map(|it| (label(&it, COMPONENT), it)));
        let admission = deployments.get("admission-controller");
        let admission = admission.ok_or_else(|| Error::NotInstalled(namespace.clone()))?;
        let maps = Collection::new("v1", "configmaps").in_namespace(&namespace);
        let stored = cluster.find(&maps, config_map_of(container(admission)))?.unwrap_or_default();
        let mut args = flags(admission)?;
        args.namespace = namespace.to_string();
        let config = Config::read(stored.at(&["data"]), args.cluster().engine);
        let of_reports = deployments.get("reports-controller").map(flags).transpose()?;
        let has_one_exception_scope =
            of_reports.is_none_or(|it| it.exceptions.scope() == args.exceptions.scope());
        let collections = InstalledPolicies::collections(&cluster).into_iter();
        let lists = collections.map(|it| cluster.all(&it.with_managed_fields()));
        let documents = lists.collect::<Result<Vec<_>, _>>()?.concat();
        let namespaces = cluster.all(&Collection::new("v1", "namespaces").with_managed_fields())?;
        let dated = |it: &Value| Some((ObjectName::of(it).name, changed_at(it, false)?));
        let namespaces = Some(namespaces.iter().filter_map(dated).collect());
        world.cluster = Some(cluster);
        Ok(Self {
            deployments,
            namespaces,
            has_one_exception_scope,
            ..Self::new(world, &args, config, documents)?
        })
    }

    /// One with these policies and no settings, in which every exception counts.
    pub fn of_files(world: World, policies: Vec<Value>) -> Result<Self> {
        let args = flags(&Value::Null)?;
        let mut config = Config::read(&Value::Null, args.cluster().engine);
        config.engine.exceptions = ExceptionScope::Everywhere;
        Self::new(world, &args, config, policies)
    }

    fn new(
        mut world: World,
        args: &Args,
        config: Config,
        mut documents: Vec<Value>,
    ) -> Result<Self> {
        let mut written = BTreeMap::new();
        for document in &mut documents {
            written.extend(changed_at(document, false).map(|time| (Key::of(document), time)));
            document.remove_at(&["metadata", "managedFields"]);
        }
        let snapshot = Snapshot::default().updated(documents);
        for policy in snapshot.set.policies() {
            // An entry that cannot be loaded from here fails the lookups of it, which are then named.
            let entries = GlobalEntry::load_used(&world, [&**policy].into_iter());
            world.global_context.extend(entries.unwrap_or_default());
        }
        let (engine, exclusions) = (config.engine.clone(), config.exclusions.clone());
        let chain =
            AdmissionChain::new(snapshot.set.clone(), engine, exclusions, args.admission().options)
                .with_webhook_match(config.webhooks.webhook_match(&args.namespace).0.into());
        Ok(Self {
            world,
            namespace: args.namespace.as_str().into(),
            deployments: BTreeMap::new(),
            snapshot,
            config: config.into(),
            chain,
            differences: Differences::load()?,
            written,
            namespaces: None,
            has_one_exception_scope: true,
        })
    }

    pub fn cluster(&self) -> Option<&RemoteCluster> {
        self.world.cluster.as_ref()
    }

    /// When `policy`, an exception for it or a binding of it was last written.
    pub(crate) fn policy_changed_at(&self, policy: &Policy) -> Option<Timestamp> {
        let exceptions =
            self.snapshot.set.exceptions_of(policy).iter().map(|it| Key::of(it.document()));
        let is_bound = !self.snapshot.set.bindings_of(policy).is_empty();
        let bindings = self.snapshot.stored.iter().filter(|_| is_bound).filter(|(_, stored)| {
            stored.document.str_at(&["spec", "policyName"]) == policy.name().name
        });
        let keys = exceptions.chain(bindings.map(|(key, _)| key.clone()));
        keys.chain([Key::of_policy(policy)]).filter_map(|key| self.written.get(&key).copied()).max()
    }

    /// When the labels of a Namespace may last have changed, if `policy` reads it.
    pub(crate) fn namespace_changed_at(&self, policy: &Policy, name: &str) -> Option<Timestamp> {
        let reads = self.snapshot.set.reads_of(policy);
        let namespaces = self
            .namespaces
            .as_ref()
            .filter(|_| reads.namespace_labels || reads.namespace_object)?;
        (!name.is_empty()).then(|| namespaces.get(name).copied().unwrap_or(self.world.now))
    }
}
