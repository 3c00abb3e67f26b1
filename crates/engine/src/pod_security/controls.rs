//! The controls of the Pod Security Standards, in the order in which Kyverno reports them.

use kanon_api::classic::PodSecurityControl as Name;
use kanon_value::Value;

use super::offence::{Holder, Offence, Pod, Problem};

#[derive(Debug)]
pub(super) struct Control {
    pub id: &'static str,
    /// What an exclusion calls it. One without a name cannot be excluded.
    pub name: Option<Name>,
    pub is_baseline: bool,
    pub reason: &'static str,
    /// Whether reports list the images of the containers at fault.
    pub lists_images: bool,
    pub offences: fn(Pod<'_>) -> Vec<Offence>,
}

const fn baseline(
    id: &'static str,
    name: Name,
    reason: &'static str,
    offences: fn(Pod<'_>) -> Vec<Offence>,
) -> Control {
    Control { id, name: Some(name), is_baseline: true, reason, lists_images: true, offences }
}

const fn restricted(
    id: &'static str,
    name: Name,
    reason: &'static str,
    offences: fn(Pod<'_>) -> Vec<Offence>,
) -> Control {
    Control { is_baseline: false, ..baseline(id, name, reason, offences) }
}

pub(super) static CONTROLS: [Control; 18] = [
    restricted(
        "allowPrivilegeEscalation",
        Name::PrivilegeEscalation,
        "allowPrivilegeEscalation != false",
        escalation,
    ),
    baseline("appArmorProfile", Name::AppArmor, "forbidden AppArmor profile", app_armor),
    baseline(
        "capabilities_baseline",
        Name::Capabilities,
        "non-default capabilities",
        extra_capabilities,
    ),
    restricted(
        "capabilities_restricted",
        Name::Capabilities,
        "unrestricted capabilities",
        any_capabilities,
    ),
    baseline("hostNamespaces", Name::HostNamespaces, "host namespaces", host_namespaces),
    baseline("hostPathVolumes", Name::HostPathVolumes, "hostPath volumes", host_paths),
    Control {
        lists_images: false,
        ..baseline("hostPorts", Name::HostPorts, "hostPort", host_ports)
    },
    Control {
        name: None,
        lists_images: false,
        ..baseline(
            "hostProbesAndHostLifecycle",
            Name::HostPorts,
            "probe or lifecycle host",
            probe_hosts,
        )
    },
    baseline("privileged", Name::PrivilegedContainers, "privileged", privileged),
    baseline("procMount", Name::ProcMountType, "procMount", proc_mount),
    restricted("restrictedVolumes", Name::VolumeTypes, "restricted volume types", volume_types),
    restricted("runAsNonRoot", Name::RunningAsNonRoot, "runAsNonRoot != true", may_run_as_root),
    restricted("runAsUser", Name::RunningAsNonRootUser, "runAsUser=0", runs_as_root),
    Control {
        lists_images: false,
        ..baseline("seLinuxOptions", Name::SeLinux, "seLinuxOptions", se_linux)
    },
    baseline("seccompProfile_baseline", Name::Seccomp, "seccompProfile", unconfined_seccomp),
    restricted("seccompProfile_restricted", Name::Seccomp, "seccompProfile", unset_seccomp),
    baseline("sysctls", Name::Sysctls, "forbidden sysctls", sysctls),
    baseline("windowsHostProcess", Name::HostProcess, "hostProcess", host_process),
];

pub const DEFAULT_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
pub const SAFE_VOLUMES: [&str; 9] = [
    "configMap",
    "csi",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "image",
    "persistentVolumeClaim",
    "projected",
    "secret",
];
/// Each with the version that first allows it.
pub const SAFE_SYSCTLS: [(&str, u32); 12] = [
    ("kernel.shm_rmid_forced", 0),
    ("net.ipv4.ip_local_port_range", 0),
    ("net.ipv4.ip_unprivileged_port_start", 0),
    ("net.ipv4.ping_group_range", 0),
    ("net.ipv4.tcp_syncookies", 0),
    ("net.ipv4.ip_local_reserved_ports", 27),
    ("net.ipv4.tcp_fin_timeout", 29),
    ("net.ipv4.tcp_keepalive_intvl", 29),
    ("net.ipv4.tcp_keepalive_probes", 29),
    ("net.ipv4.tcp_keepalive_time", 29),
    ("net.ipv4.tcp_rmem", 32),
    ("net.ipv4.tcp_wmem", 32),
];
pub const SE_LINUX_TYPES: [(&str, u32); 5] = [
    ("", 0),
    ("container_t", 0),
    ("container_init_t", 0),
    ("container_kvm_t", 0),
    ("container_engine_t", 31),
];
const SECCOMP_TYPE: &str = "securityContext.seccompProfile.type";

fn is_false(value: &Value) -> bool {
    value.as_bool() == Some(false)
}

fn is_empty(value: &Value) -> bool {
    value.as_str() == Some("")
}

fn is_confining(profile: &Value) -> bool {
    matches!(profile.as_str(), Some("RuntimeDefault" | "Localhost"))
}

fn is_allowed_in(version: u32, table: &[(&str, u32)], value: &Value) -> bool {
    table.iter().any(|(name, since)| value.as_str() == Some(name) && *since <= version)
}

fn elements<'a>(
    holder: Holder<'a>,
    field: &str,
) -> impl Iterator<Item = (usize, &'a Value)> + use<'a> {
    holder.read(field).as_list().unwrap_or_default().iter().enumerate()
}

/// The containers that leave `field` unset, unless the Pod sets it for them.
fn unset<'a>(pod: Pod<'a>, field: &'a str, is_inherited: bool) -> impl Iterator<Item = Offence> {
    let lacking =
        pod.containers().filter(move |container| !is_inherited && container.read(field).is_null());
    lacking.map(move |container| container.offence(field, Problem::Missing))
}

/// The entries of a list of capabilities that are not in `allowed`, sorted.
fn capabilities_beyond(container: Holder<'_>, field: &str, allowed: &[&str]) -> Option<Offence> {
    let mut names: Vec<&str> =
        elements(container, field).filter_map(|(_, name)| name.as_str()).collect();
    names.retain(|name| !allowed.contains(name));
    names.sort_unstable();
    names.dedup();
    (!names.is_empty())
        .then(|| container.offence(field, Problem::Forbidden(names.into_iter().collect())))
}

fn escalation(pod: Pod<'_>) -> Vec<Offence> {
    const FIELD: &str = "securityContext.allowPrivilegeEscalation";
    let offence = |container: Holder<'_>| match container.read(FIELD) {
        Value::Null if container.read("securityContext").is_null() => {
            Some(container.offence(FIELD, Problem::Missing))
        }
        Value::Null => Some(container.offence(FIELD, Problem::Forbidden("nil".into()))),
        _ => container.limit(FIELD, is_false),
    };
    pod.containers().filter(|_| !pod.is_exempt_as_windows()).filter_map(offence).collect()
}

fn app_armor(pod: Pod<'_>) -> Vec<Offence> {
    let annotations = pod.template.at(&["metadata", "annotations"]).as_map().into_iter().flatten();
    let forbidden = annotations.filter(|(key, value)| {
        let profile = value.as_str().unwrap_or_default();
        key.starts_with("container.apparmor.security.beta.kubernetes.io/")
            && !(profile.is_empty()
                || profile == "runtime/default"
                || profile.starts_with("localhost/"))
    });
    let annotated = forbidden.map(|(key, value)| Offence {
        container: None,
        field: format!("metadata.annotations[{key}]"),
        problem: Problem::Forbidden(value.clone()),
    });
    pod.holders()
        .filter_map(|holder| holder.limit("securityContext.appArmorProfile.type", is_confining))
        .chain(annotated)
        .collect()
}

fn extra_capabilities(pod: Pod<'_>) -> Vec<Offence> {
    let added = |container| {
        capabilities_beyond(container, "securityContext.capabilities.add", &DEFAULT_CAPABILITIES)
    };
    pod.containers().filter_map(added).collect()
}

fn any_capabilities(pod: Pod<'_>) -> Vec<Offence> {
    const DROP: &str = "securityContext.capabilities.drop";
    if pod.is_exempt_as_windows() {
        return Vec::new();
    }
    let keeping = pod.containers().filter(|container| {
        !elements(*container, DROP).any(|(_, name)| name.as_str() == Some("ALL"))
    });
    let kept = keeping.map(|container| {
        capabilities_beyond(container, DROP, &[])
            .unwrap_or_else(|| container.offence(DROP, Problem::Missing))
    });
    let added = |container| {
        capabilities_beyond(container, "securityContext.capabilities.add", &["NET_BIND_SERVICE"])
    };
    kept.chain(pod.containers().filter_map(added)).collect()
}

fn host_namespaces(pod: Pod<'_>) -> Vec<Offence> {
    ["hostNetwork", "hostPID", "hostIPC"]
        .into_iter()
        .filter_map(|field| pod.spec().limit(field, is_false))
        .collect()
}

fn host_paths(pod: Pod<'_>) -> Vec<Offence> {
    let of_host =
        elements(pod.spec(), "volumes").filter(|(_, volume)| !volume.at(&["hostPath"]).is_null());
    let offence = |(index, volume): (usize, &Value)| {
        pod.spec().offence(
            &format!("volumes[{index}].hostPath"),
            Problem::Forbidden(volume.at(&["hostPath", "path"]).clone()),
        )
    };
    of_host.map(offence).collect()
}

fn host_ports(pod: Pod<'_>) -> Vec<Offence> {
    let ports = pod.containers().flat_map(|container| {
        elements(container, "ports")
            .map(move |(index, port)| (container, index, port.at(&["hostPort"])))
    });
    let bound = ports.filter(|(_, _, port)| !port.is_null() && port.as_i64() != Some(0));
    bound
        .map(|(container, index, port)| {
            container.offence(&format!("ports[{index}].hostPort"), Problem::Forbidden(port.clone()))
        })
        .collect()
}

fn probe_hosts(pod: Pod<'_>) -> Vec<Offence> {
    const HANDLERS: [&str; 5] = [
        "livenessProbe",
        "readinessProbe",
        "startupProbe",
        "lifecycle.postStart",
        "lifecycle.preStop",
    ];
    let mut offences = Vec::new();
    for container in pod.containers() {
        for handler in HANDLERS.into_iter().filter(|handler| !container.read(handler).is_null()) {
            offences.extend(["httpGet", "tcpSocket"].iter().filter_map(|action| {
                container.limit(&format!("{handler}.{action}.host"), is_empty)
            }));
        }
    }
    offences
}

fn privileged(pod: Pod<'_>) -> Vec<Offence> {
    pod.containers()
        .filter_map(|container| container.limit("securityContext.privileged", is_false))
        .collect()
}

fn proc_mount(pod: Pod<'_>) -> Vec<Offence> {
    let is_default = |mount: &Value| mount.as_str() == Some("Default");
    pod.containers()
        .filter_map(|container| container.limit("securityContext.procMount", is_default))
        .collect()
}

fn volume_types(pod: Pod<'_>) -> Vec<Offence> {
    let offence = |(index, volume): (usize, &Value)| {
        let set = volume
            .as_map()
            .into_iter()
            .flatten()
            .filter(|(key, source)| key != "name" && !source.is_null());
        let sources: Vec<&str> = set.map(|(key, _)| key.as_str()).collect();
        let source = sources
            .iter()
            .find(|source| !SAFE_VOLUMES.contains(source))
            .or(sources.is_empty().then_some(&"unknown"))?;
        Some(
            pod.spec()
                .offence(&format!("volumes[{index}].{source}"), Problem::Forbidden(Value::Null)),
        )
    };
    elements(pod.spec(), "volumes").filter_map(offence).collect()
}

fn may_run_as_root(pod: Pod<'_>) -> Vec<Offence> {
    const FIELD: &str = "securityContext.runAsNonRoot";
    let is_true = |value: &Value| value.as_bool() == Some(true);
    let explicit = pod.holders().filter_map(|holder| holder.limit(FIELD, is_true));
    explicit.chain(unset(pod, FIELD, is_true(pod.spec().read(FIELD)))).collect()
}

fn runs_as_root(pod: Pod<'_>) -> Vec<Offence> {
    let is_other_user = |user: &Value| user.as_i64().is_some_and(|user| user != 0);
    pod.holders()
        .filter_map(|holder| holder.limit("securityContext.runAsUser", is_other_user))
        .collect()
}

fn se_linux(pod: Pod<'_>) -> Vec<Offence> {
    let offences = |holder: Holder<'_>| {
        [
            holder.limit("securityContext.seLinuxOptions.type", |name| {
                is_allowed_in(pod.version, &SE_LINUX_TYPES, name)
            }),
            holder.limit("securityContext.seLinuxOptions.user", is_empty),
            holder.limit("securityContext.seLinuxOptions.role", is_empty),
        ]
    };
    pod.holders().flat_map(offences).flatten().collect()
}

fn unconfined_seccomp(pod: Pod<'_>) -> Vec<Offence> {
    pod.holders().filter_map(|holder| holder.limit(SECCOMP_TYPE, is_confining)).collect()
}

/// Profiles that are not set come up only when none that is set is wrong.
fn unset_seccomp(pod: Pod<'_>) -> Vec<Offence> {
    match unconfined_seccomp(pod) {
        _ if pod.is_exempt_as_windows() => Vec::new(),
        none if none.is_empty() => {
            unset(pod, SECCOMP_TYPE, !pod.spec().read(SECCOMP_TYPE).is_null()).collect()
        }
        explicit => explicit,
    }
}

fn sysctls(pod: Pod<'_>) -> Vec<Offence> {
    let names = elements(pod.spec(), "securityContext.sysctls")
        .map(|(index, sysctl)| (index, sysctl.at(&["name"])));
    let offence = |(index, name): (usize, &Value)| {
        pod.spec().offence(
            &format!("securityContext.sysctls[{index}].name"),
            Problem::Forbidden(name.clone()),
        )
    };
    names
        .filter(|(_, name)| !is_allowed_in(pod.version, &SAFE_SYSCTLS, name))
        .map(offence)
        .collect()
}

fn host_process(pod: Pod<'_>) -> Vec<Offence> {
    pod.holders()
        .filter_map(|holder| holder.limit("securityContext.windowsOptions.hostProcess", is_false))
        .collect()
}
