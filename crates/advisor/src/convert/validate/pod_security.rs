//! `validate.podSecurity` as one validation for each control.

use kanon_api::classic::PodSecurityControl as Control;
use kanon_api::classic::{PodSecurity, PodSecurityLevel, PodSecurityStandard};
use kanon_engine::pod_security::{
    DEFAULT_CAPABILITIES, SAFE_SYSCTLS, SAFE_VOLUMES, SE_LINUX_TYPES,
};

use crate::convert::Unsupported;
use crate::convert::cel::{self, Cel, FALSE, Relation, TRUE, all, any, raw};
use crate::convert::selection::filters::fits_any;
use crate::convert::variables::scope::Scope;
use crate::convert::variables::term::{Shape, Term};

const LISTS: [&str; 3] = ["containers", "initContainers", "ephemeralContainers"];
const CONFINING: [&str; 2] = ["RuntimeDefault", "Localhost"];
const SECCOMP: &str = "securityContext.seccompProfile.type";
const NON_ROOT: &str = "securityContext.runAsNonRoot";
const ADDED: &str = "securityContext.capabilities.add[]";
const APP_ARMOR: &str = "container.apparmor.security.beta.kubernetes.io/*";
const HANDLERS: [&str; 5] =
    ["livenessProbe", "readinessProbe", "startupProbe", "lifecycle.postStart", "lifecycle.preStop"];

/// Who has a field: the Pod's spec, its containers, or both.
#[derive(Clone, Copy, PartialEq)]
enum Holder {
    Pod,
    Containers,
    Both,
}

/// Writes the tests of one control.
#[derive(Clone)]
struct Tests<'a> {
    pod: &'a Term,
    scope: &'a Scope<'a>,
    exclusions: Vec<&'a PodSecurityStandard>,
}

type Allowed<'a> = &'a dyn Fn(&Term) -> Cel;

fn one_of<'n>(names: impl IntoIterator<Item = &'n str> + Clone) -> impl Fn(&Term) -> Cel {
    move |it| any(names.clone().into_iter().map(|name| it.value.equals(name)))
}

fn is(value: &'static str) -> impl Fn(&Term) -> Cel {
    move |it| it.value.compare(Relation::Equal, raw(value))
}

/// Each test, with what to say if it fails.
pub fn checks(
    standard: &PodSecurity,
    scope: &Scope<'_>,
) -> Result<Vec<(Cel, String)>, Unsupported> {
    use Holder::*;
    let pod =
        scope.pod().ok_or("`podSecurity` is converted only for Pods and their controllers")?;
    let version = standard.version.minor().unwrap_or(u32::MAX);
    let since = |table: &'static [(&str, u32)]| {
        one_of(table.iter().filter(move |it| it.1 <= version).map(|it| it.0))
    };
    let of = |control: Option<Control>| {
        let exclusions =
            standard.exclude.iter().filter(|it| Some(it.control_name) == control).collect();
        Tests { pod: &pod, scope, exclusions }
    };
    let limit = |control, holder, fields: &[&str], allowed: Allowed<'_>| {
        all(fields.iter().map(|field| of(Some(control)).limit(holder, field, allowed)))
    };
    let hosts = HANDLERS
        .iter()
        .flat_map(|it| ["httpGet", "tcpSocket"].map(|action| format!("{it}.{action}.host")));
    let baseline = [
        (
            limit(
                Control::HostNamespaces,
                Pod,
                &["hostNetwork", "hostPID", "hostIPC"],
                &is("false"),
            ),
            "host namespaces",
        ),
        (
            limit(
                Control::PrivilegedContainers,
                Containers,
                &["securityContext.privileged"],
                &is("false"),
            ),
            "privileged containers",
        ),
        (
            limit(
                Control::HostProcess,
                Both,
                &["securityContext.windowsOptions.hostProcess"],
                &is("false"),
            ),
            "host processes",
        ),
        (
            limit(Control::Capabilities, Containers, &[ADDED], &one_of(DEFAULT_CAPABILITIES)),
            "non-default capabilities",
        ),
        (
            limit(Control::HostPathVolumes, Pod, &["volumes[*].hostPath"], &|_| FALSE),
            "hostPath volumes",
        ),
        (limit(Control::HostPorts, Containers, &["ports[*].hostPort"], &is("0")), "host ports"),
        (
            all(hosts.map(|field| of(None).limit(Containers, &field, &one_of([""])))),
            "a host in a probe or a lifecycle handler",
        ),
        (
            all([
                limit(
                    Control::AppArmor,
                    Both,
                    &["securityContext.appArmorProfile.type"],
                    &one_of(CONFINING),
                ),
                of(Some(Control::AppArmor)).app_armor_annotations(),
            ]),
            "an unconfined AppArmor profile",
        ),
        (
            all([
                limit(
                    Control::SeLinux,
                    Both,
                    &["securityContext.seLinuxOptions.type"],
                    &since(&SE_LINUX_TYPES),
                ),
                limit(
                    Control::SeLinux,
                    Both,
                    &["securityContext.seLinuxOptions.user", "securityContext.seLinuxOptions.role"],
                    &one_of([""]),
                ),
            ]),
            "custom SELinux options",
        ),
        (
            limit(
                Control::ProcMountType,
                Containers,
                &["securityContext.procMount"],
                &one_of(["Default"]),
            ),
            "an unmasked /proc",
        ),
        (
            limit(Control::Seccomp, Both, &[SECCOMP], &one_of(CONFINING)),
            "an unconfined seccomp profile",
        ),
        (
            limit(
                Control::Sysctls,
                Pod,
                &["securityContext.sysctls[*].name"],
                &since(&SAFE_SYSCTLS),
            ),
            "unsafe sysctls",
        ),
    ];
    let is_windows =
        read(&pod.field("spec").found(), "os.name").or_value(cel::string("")).equals("windows");
    let on_linux = |test| any([all([Cel::Bool(version >= 25), is_windows.clone()]), test]);
    let escalation = "securityContext.allowPrivilegeEscalation";
    let restricted = [
        (of(Some(Control::VolumeTypes)).volume_types(), "volumes of a restricted type"),
        (
            on_linux(all([
                limit(Control::PrivilegeEscalation, Containers, &[escalation], &is("false")),
                of(Some(Control::PrivilegeEscalation))
                    .required(escalation, &|it| it.present.clone()),
            ])),
            "privilege escalation",
        ),
        (
            all([
                limit(Control::RunningAsNonRoot, Both, &[NON_ROOT], &is("true")),
                of(Some(Control::RunningAsNonRoot)).inherited(NON_ROOT),
            ]),
            "a container without runAsNonRoot",
        ),
        (
            limit(Control::RunningAsNonRootUser, Both, &["securityContext.runAsUser"], &|it| {
                !is("0")(it)
            }),
            "the user 0",
        ),
        (
            on_linux(of(Some(Control::Seccomp)).inherited(SECCOMP)),
            "a container without a seccomp profile",
        ),
        (
            on_linux(all([
                limit(Control::Capabilities, Containers, &[ADDED], &one_of(["NET_BIND_SERVICE"])),
                of(Some(Control::Capabilities))
                    .required("securityContext.capabilities.drop", &|it| {
                        cel::string("ALL").is_in(&it.list_or_empty())
                    }),
            ])),
            "capabilities other than NET_BIND_SERVICE, and not dropping ALL",
        ),
    ];
    let level = standard.level.unwrap_or(PodSecurityLevel::Restricted);
    let checks = match level {
        PodSecurityLevel::Privileged => Vec::new(),
        PodSecurityLevel::Baseline => baseline.into(),
        PodSecurityLevel::Restricted => baseline.into_iter().chain(restricted).collect(),
    };
    let worded =
        |(test, reason)| (test, format!("The {level} Pod Security Standard forbids {reason}."));
    let checks =
        Vec::from_iter(checks.into_iter().filter(|it: &(Cel, &str)| it.0 != TRUE).map(worded));
    Ok(if checks.is_empty() { vec![(TRUE, String::new())] } else { checks })
}

fn read(holder: &Term, field: &str) -> Term {
    field.split('.').fold(holder.clone(), |term, key| term.field(key))
}

impl Tests<'_> {
    fn spec(&self) -> Term {
        self.pod.field("spec").found()
    }

    /// Whether an exclusion covers `value` in `field`, which is of the Pod unless there is a `container`.
    fn is_excluded(&self, field: &str, container: Option<&Term>, value: Option<&Term>) -> Cel {
        any(self.exclusions.iter().map(|it| {
            let is_field = it.restricted_field.is_empty()
                || it.restricted_field == field.trim_end_matches("[]");
            let is_holder = match container {
                _ if it.images.is_empty() => Cel::Bool(container.is_none()),
                Some(container) => fits_any(&container.field("image").value, &it.images),
                None => FALSE,
            };
            all([
                Cel::Bool(is_field),
                is_holder,
                value.map_or(TRUE, |value| fits_any(&value.text(), &it.values)),
            ])
        }))
    }

    /// The containers, with the path by which an exclusion names their fields.
    fn containers(&self) -> Vec<(String, Term)> {
        let lists = LISTS.map(|list| (format!("spec.{list}[*]"), self.spec().member(list)));
        if self.exclusions.iter().any(|it| !it.restricted_field.is_empty()) {
            return lists.into();
        }
        let [(path, first), ..] = lists.clone();
        let every =
            self.scope.shared("allContainers", cel::sum(lists.map(|it| it.1.list_or_empty())));
        vec![(path, Term { name: first.name, ..Term::new(every, first.shape) })]
    }

    /// `field` is unset or `allowed`. `[*]` in it stands for each item of a list, and so does a last `[]`.
    fn limit(&self, holder: Holder, field: &str, allowed: Allowed<'_>) -> Cel {
        let test = |holder: &Term, path: &str, container: Option<&Term>| {
            let is_fine = |value: &Term| {
                // An exclusion names a hostPath volume by its path.
                let shown =
                    if field.ends_with("hostPath") { value.field("path") } else { value.clone() };
                let is_excluded =
                    self.is_excluded(&format!("{path}.{field}"), container, Some(&shown));
                any([!value.present.clone(), allowed(&value.found()), is_excluded])
            };
            let Some((list, rest)) = field.split_once("[*].").or(field.split_once("[]")) else {
                return is_fine(&read(holder, field));
            };
            let list = read(holder, list);
            let (_, variable, item) = self.scope.avoiding(&holder.value).each(&list);
            list.list_or_empty()
                .every(&variable, is_fine(&if rest.is_empty() { item } else { read(&item, rest) }))
        };
        let of_containers =
            self.containers().into_iter().filter(|_| holder != Holder::Pod).map(|(path, list)| {
                let (_, variable, container) = self.scope.each(&list);
                list.list_or_empty().every(&variable, test(&container, &path, Some(&container)))
            });
        all((holder != Holder::Containers)
            .then(|| test(&self.spec(), "spec", None))
            .into_iter()
            .chain(of_containers))
    }

    /// Every container's `field` is `set`. Each exclusion without images excuses one of `containers`.
    fn required(&self, field: &str, is_set: Allowed<'_>) -> Cel {
        let is_general = |it: &&&PodSecurityStandard| {
            it.images.is_empty()
                && (it.restricted_field.is_empty()
                    || it.restricted_field == format!("spec.containers[*].{field}"))
        };
        let excused = self.exclusions.iter().filter(is_general).count();
        let lists = match excused {
            0 => self.containers(),
            _ => LISTS.map(|list| (format!("spec.{list}[*]"), self.spec().member(list))).into(),
        };
        all(lists.into_iter().enumerate().map(|(index, (path, list))| {
            let (_, variable, container) = self.scope.each(&list);
            let is_fine = any([
                is_set(&read(&container, field)),
                self.is_excluded(&format!("{path}.{field}"), Some(&container), None),
            ]);
            if index > 0 || excused == 0 || is_fine == TRUE {
                return list.list_or_empty().every(&variable, is_fine);
            }
            let lacking = list.list_or_empty().each("filter", &variable, !is_fine);
            cel::call("size", &lacking).compare(Relation::AtMost, raw(excused.to_string()))
        }))
    }

    /// `field` is set by the Pod, or else by every container.
    fn inherited(&self, field: &str) -> Cel {
        let own = read(&self.spec(), field);
        let is_inherited = if field == NON_ROOT {
            own.or_value(FALSE).compare(Relation::Equal, TRUE)
        } else {
            own.present
        };
        any([is_inherited, self.required(field, &|it| it.present.clone())])
    }

    fn volume_types(&self) -> Cel {
        let source = Term::new(raw("source"), Shape::TEXT);
        let is_excluded =
            self.exclusions.iter().filter(|it| it.images.is_empty()).map(|it| {
                match it.restricted_field.strip_prefix("spec.volumes[*].") {
                    Some(named) => source.value.equals(named),
                    None => Cel::Bool(it.restricted_field.is_empty()),
                }
            });
        let is_fine =
            any([one_of(["name"].into_iter().chain(SAFE_VOLUMES))(&source), any(is_excluded)]);
        self.spec()
            .field("volumes")
            .list_or_empty()
            .every("volume", raw("volume").every("source", is_fine))
    }

    fn app_armor_annotations(&self) -> Cel {
        let annotations = self.scope.top_field(self.pod, "metadata").field("annotations");
        let (key, profile) = (raw("key"), annotations.entry(&raw("key")).found());
        let is_excluded = self.exclusions.iter().filter(|it| it.images.is_empty()).map(|it| {
            let named = it
                .restricted_field
                .strip_prefix("metadata.annotations[")
                .and_then(|it| it.strip_suffix(']'));
            let is_field =
                named.map_or(Cel::Bool(it.restricted_field.is_empty()), |named| key.equals(named));
            all([is_field, fits_any(&profile.value, &it.values)])
        });
        let is_confined =
            any(["", "runtime/default", "localhost/*"].map(|it| profile.value.fits(it)));
        annotations
            .or_value(raw("{}"))
            .every("key", any([!key.fits(APP_ARMOR), is_confined, any(is_excluded)]))
    }
}
