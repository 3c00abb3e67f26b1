//! An exclusion from a Pod Security Standard must be able to apply.

use kanon_api::classic::{self as api, PodSecurityControl as Control};
use kanon_value::FieldPath;

use super::review::{Review, each};
use super::rules::Rule;

pub(super) fn check(rule: &Rule<'_>, review: &mut Review<'_>) {
    let Some(standard) = rule.rule.validate.as_ref().and_then(|it| it.pod_security.as_ref()) else {
        return;
    };
    // Kyverno's messages leave `validate` out of this path.
    for (exclusion, path) in each(&standard.exclude, &rule.path.join("podSecurity"), "exclude") {
        check_exclusion(exclusion, &path, review);
        let control = exclusion.control_name;
        let is_restricted_only = matches!(
            control,
            Control::VolumeTypes
                | Control::PrivilegeEscalation
                | Control::RunningAsNonRoot
                | Control::RunningAsNonRootUser
        );
        if is_restricted_only && standard.level == Some(api::PodSecurityLevel::Baseline) {
            let detail = "Invalid control name defined at the given level";
            review.invalid(&path.join("controlName"), control.as_str(), detail);
        }
    }
}

pub(super) fn check_exclusion(
    exclusion: &api::PodSecurityStandard,
    path: &FieldPath,
    review: &mut Review<'_>,
) {
    let control = exclusion.control_name;
    let images_problem = match (control, exclusion.images.is_empty()) {
        (
            Control::Capabilities
            | Control::PrivilegedContainers
            | Control::HostPorts
            | Control::ProcMountType
            | Control::PrivilegeEscalation,
            true,
        ) => Some("exclude.images must be specified for the container level control"),
        (
            Control::HostNamespaces
            | Control::HostPathVolumes
            | Control::Sysctls
            | Control::VolumeTypes,
            false,
        ) => Some("exclude.images must not be specified for the pod level control"),
        _ => None,
    };
    if let Some(detail) = images_problem {
        review.invalid(&path.join("controlName"), control.as_str(), detail);
    }
    let missing = match (exclusion.restricted_field.is_empty(), exclusion.values.is_empty()) {
        (false, true) => "values",
        (true, false) => "restrictedField",
        _ => return,
    };
    review.forbid(&path.join(missing), format!("{missing} is required"));
}
