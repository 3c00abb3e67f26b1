//! Kubernetes' controllers that make Pods from a template.

/// One kind of Pod controller. All of them are served as `v1`.
#[derive(Debug, PartialEq, Eq)]
pub struct PodController {
    pub group: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    /// Where an object of this kind has its Pod template.
    pub template: &'static [&'static str],
    /// The `apiVersion` and `kind` of the objects that it creates.
    pub creates: (&'static str, &'static str),
    /// The service account in `kube-system` that creates them.
    pub service_account: &'static str,
    /// Whether Kyverno's CEL kinds know it. Classic rules know them all.
    pub is_known_to_cel: bool,
}

const POD: (&str, &str) = ("v1", "Pod");

impl PodController {
    pub const TEMPLATE: &[&str] = &["spec", "template"];
    pub const CRON_JOB_TEMPLATE: &[&str] = &["spec", "jobTemplate", "spec", "template"];

    /// In the order in which autogen lists them.
    pub const ALL: &[Self] = &[
        Self::new("apps", "DaemonSet", "daemonsets", "daemon-set-controller"),
        Self {
            creates: ("apps/v1", "ReplicaSet"),
            ..Self::new("apps", "Deployment", "deployments", "deployment-controller")
        },
        Self::new("apps", "ReplicaSet", "replicasets", "replicaset-controller"),
        Self::new("apps", "StatefulSet", "statefulsets", "statefulset-controller"),
        Self {
            template: Self::CRON_JOB_TEMPLATE,
            creates: ("batch/v1", "Job"),
            ..Self::new("batch", "CronJob", "cronjobs", "cronjob-controller")
        },
        Self::new("batch", "Job", "jobs", "job-controller"),
        Self {
            is_known_to_cel: false,
            ..Self::new(
                "",
                "ReplicationController",
                "replicationcontrollers",
                "replication-controller",
            )
        },
    ];

    const fn new(
        group: &'static str,
        kind: &'static str,
        plural: &'static str,
        service_account: &'static str,
    ) -> Self {
        Self {
            group,
            kind,
            plural,
            template: Self::TEMPLATE,
            creates: POD,
            service_account,
            is_known_to_cel: true,
        }
    }

    /// The controller with this kind, whatever the group.
    pub fn named(kind: &str) -> Option<&'static Self> {
        Self::ALL.iter().find(|known| known.kind == kind)
    }

    pub fn of(group: &str, kind: &str) -> Option<&'static Self> {
        Self::named(kind).filter(|known| known.group == group)
    }

    pub fn known_to_cel() -> impl Iterator<Item = &'static Self> + Clone {
        Self::ALL.iter().filter(|known| known.is_known_to_cel)
    }

    /// Where an object of `kind` has the metadata and spec of a Pod. For a Pod that is its root.
    pub fn template_of(kind: &str) -> Option<&'static [&'static str]> {
        if kind == "Pod" { Some(&[]) } else { Some(Self::named(kind)?.template) }
    }

    pub fn api_version(&self) -> String {
        if self.group.is_empty() { "v1".to_owned() } else { format!("{}/v1", self.group) }
    }
}
