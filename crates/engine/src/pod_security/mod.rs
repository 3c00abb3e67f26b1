//! `validate.podSecurity`: the Pod Security Standards, with exclusions.

mod controls;
mod offence;
mod report;

use kanon_api::PodController;
use kanon_api::classic::{self as api, PodSecurityLevel, PodSecurityStandard};
use kanon_value::{Budget, FieldPath, wildcard};

use self::controls::{CONTROLS, Control};
pub use self::controls::{DEFAULT_CAPABILITIES, SAFE_SYSCTLS, SAFE_VOLUMES, SE_LINUX_TYPES};
use self::offence::{Offence, Pod, Problem};
use self::report::Broken;
pub use self::report::PodSecurityReport;
use crate::evaluation::Run;

/// With the name of its field.
const OFFENCE_BYTES: usize = size_of::<Offence>() + 64;

#[derive(Debug, thiserror::Error)]
#[error("Error while getting new resource: could not find correct resource type")]
pub(crate) struct NotAWorkload;

/// Checks a Pod or a Pod controller. `exempt` holds the exclusions of exceptions. The report
/// means nothing if `budget` has run out.
pub(crate) fn check(
    rule: &api::PodSecurity,
    run: &Run<'_>,
    exempt: &[PodSecurityStandard],
) -> Result<PodSecurityReport, NotAWorkload> {
    let Run { object, budget, .. } = *run;
    let keys = PodController::template_of(run.type_of(object).1).ok_or(NotAWorkload)?;
    let template_path =
        run.owner.map_or_else(|| FieldPath::of(keys), |owner| owner.template().path.clone());
    let pod = Pod { template: object.at(keys), version: rule.version.minor().unwrap_or(u32::MAX) };
    let in_level = |control: &&Control| match rule.level {
        Some(PodSecurityLevel::Privileged) => false,
        Some(PodSecurityLevel::Baseline) => control.is_baseline,
        Some(PodSecurityLevel::Restricted) | None => true,
    };
    let mut report = PodSecurityReport {
        level: rule.level,
        version: rule.version,
        template_path,
        broken: Vec::new(),
        needed_exceptions: false,
    };
    let has_exclusions = !(rule.exclude.is_empty() && exempt.is_empty());
    let steps = 8 + budget.weigh(pod.template).unwrap_or_default() / 256;
    for control in CONTROLS.iter().filter(in_level) {
        if budget.spend(steps).is_err() {
            break;
        }
        let mut offences = (control.offences)(pod);
        if budget.hold(2 * offences.len() * OFFENCE_BYTES).is_err() {
            break;
        }
        let before_exclusions = has_exclusions.then(|| offences.clone());
        exclude(&mut offences, control, &rule.exclude, budget);
        report.needed_exceptions |= !offences.is_empty();
        exclude(&mut offences, control, exempt, budget);
        if !offences.is_empty() {
            report.broken.push(Broken { control, offences, before_exclusions });
        }
    }
    Ok(report)
}

/// An exclusion with images covers those images' containers, and one without covers the Pod's own
/// fields. A field that the Pod could have set for its containers counts as the Pod's, for one of them.
fn exclude(
    offences: &mut Vec<Offence>,
    control: &Control,
    exclusions: &[PodSecurityStandard],
    budget: &Budget<'_>,
) {
    for exclusion in
        exclusions.iter().filter(|exclusion| Some(exclusion.control_name) == control.name)
    {
        if budget.spend(32 * offences.len()).is_err() {
            return;
        }
        let mut inherited = exclusion.images.is_empty();
        offences.retain(|offence| {
            let covered = (exclusion.restricted_field.is_empty()
                || exclusion.restricted_field == offence.general_field())
                && (exclusion.values.is_empty()
                    || offence.values().iter().all(|value| {
                        wildcard::matches_any_within(&exclusion.values, value, budget)
                    }))
                && match &offence.container {
                    None => exclusion.images.is_empty(),
                    Some(container) if exclusion.images.is_empty() => {
                        offence.problem == Problem::Missing
                            && container.list == "containers"
                            && std::mem::take(&mut inherited)
                    }
                    Some(container) => {
                        wildcard::matches_any_within(&exclusion.images, &container.image, budget)
                    }
                };
            !covered
        });
    }
}
