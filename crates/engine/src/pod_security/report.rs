use std::fmt;

use kanon_api::classic::{PodSecurityLevel, PodSecurityVersion};
use kanon_value::{FieldPath, ImageReference, Str, Value, go};

use super::controls::Control;
use super::offence::{Container, Offence, Problem};

/// The controls that a Pod breaks.
#[derive(Clone, Debug)]
pub struct PodSecurityReport {
    pub(super) level: Option<PodSecurityLevel>,
    pub(super) version: PodSecurityVersion,
    pub(super) template_path: FieldPath,
    pub(super) broken: Vec<Broken>,
    pub(super) needed_exceptions: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Broken {
    pub control: &'static Control,
    pub offences: Vec<Offence>,
    /// Kyverno's reports also name the containers that an exclusion covers.
    pub before_exclusions: Option<Vec<Offence>>,
}

impl PodSecurityReport {
    /// Each broken control's name, with the images, as written, that no exclusion covers.
    pub fn uncovered(&self) -> impl Iterator<Item = (&'static str, Vec<Str>)> {
        self.broken.iter().map(|Broken { control, offences, .. }| {
            let left = offenders(control, offences).into_iter();
            let images = left.map(|container| container.image.clone()).collect();
            (control.name.map_or("", |name| name.as_str()), images)
        })
    }

    /// Each field of the object that breaks a control, and what is wrong with it.
    pub fn offences(&self) -> impl Iterator<Item = (FieldPath, String)> {
        self.broken.iter().flat_map(move |Broken { control, offences, .. }| {
            let (level, version) = (self.level(), self.version);
            let message = format!("violates PodSecurity \"{level}:{version}\": {}", control.reason);
            // Containers lack a field only because the Pod's own has the wrong value.
            let is_inherited = offences.iter().any(|it| it.container.is_none());
            let own = offences.iter().filter(move |it| {
                !(is_inherited && it.container.is_some() && it.problem == Problem::Missing)
            });
            own.map(move |it| (self.template_path.concat(&it.path()), message.clone()))
        })
    }

    pub(crate) fn weight(&self) -> usize {
        let count =
            |it: &Broken| it.offences.len() + it.before_exclusions.as_ref().map_or(0, Vec::len);
        size_of::<Self>() + super::OFFENCE_BYTES * self.broken.iter().map(count).sum::<usize>()
    }

    pub fn allowed(&self) -> bool {
        self.broken.is_empty()
    }

    /// Whether it passes only thanks to exceptions.
    pub fn exempted(&self) -> bool {
        self.allowed() && self.needed_exceptions
    }

    fn level(&self) -> &'static str {
        self.level.map_or("", PodSecurityLevel::as_str)
    }

    pub(crate) fn write_message(&self, rule: &str, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.allowed() {
            return write!(out, "Validation rule '{rule}' passed.");
        }
        write!(
            out,
            "Validation rule '{rule}' failed. It violates PodSecurity \"{}:{}\": ",
            self.level(),
            self.version
        )?;
        self.broken.iter().try_for_each(|Broken { control, offences, .. }| {
            let mut values: Vec<_> = offences
                .iter()
                .map(|offence| {
                    (offence.container.is_none().then_some(&offence.field), &offence.problem)
                })
                .collect();
            values.dedup();
            let plural = if control.id == "appArmorProfile" && values.len() > 1 { "s" } else { "" };
            let listed = offences
                .iter()
                .filter(|_| control.name.is_some())
                .map(|offence| self.describe(offence));
            write!(
                out,
                "(Forbidden reason: {}{plural}, field error list: [{}])",
                control.reason,
                listed.collect::<Vec<_>>().join(", ")
            )
        })
    }

    fn describe(&self, offence: &Offence) -> String {
        // Kyverno puts even a bare Pod's annotations under a template.
        let field = match self.template_path.is_root() {
            true if offence.field.starts_with("metadata") => {
                format!("spec.template.{}", offence.field)
            }
            true => offence.field.to_string(),
            false => format!("{}.{}", self.template_path, offence.field),
        };
        match &offence.problem {
            Problem::Missing => format!("{field}: Required value"),
            Problem::Forbidden(Value::Null) => format!("{field}: Forbidden"),
            Problem::Forbidden(value) => {
                format!("{field} is forbidden, forbidden values found: {}", go::display(value))
            }
        }
    }

    pub(crate) fn properties(&self, default_registry: &str) -> Vec<(Str, Str)> {
        if self.allowed() {
            return Vec::new();
        }
        let controls = self.broken.iter().map(|Broken { control, offences, before_exclusions }| {
            let named = offenders(control, before_exclusions.as_ref().unwrap_or(offences));
            let images = Value::from(images(&named, default_registry));
            let name = control.name.map_or("", |name| name.as_str());
            format!(r#"{{"ID":"{}","Name":"{name}","Images":{images}}}"#, control.id)
        });
        let ids: Vec<&str> = self.broken.iter().map(|broken| broken.control.id).collect();
        vec![
            ("standard".into(), self.level().into()),
            ("version".into(), self.version.as_str().into()),
            ("controls".into(), ids.join(",").into()),
            ("controlsJSON".into(), format!("[{}]", controls.collect::<Vec<_>>().join(",")).into()),
        ]
    }
}

/// The containers whose images are listed for `control`.
fn offenders<'a>(control: &Control, offences: &'a [Offence]) -> Vec<&'a Container> {
    let (mut containers, mut seen) = (Vec::new(), rustc_hash::FxHashSet::default());
    for container in offences.iter().filter_map(|offence| offence.container.as_ref()) {
        if control.lists_images && seen.insert((container.list, container.index)) {
            containers.push(container);
        }
    }
    containers
}

fn images(containers: &[&Container], default_registry: &str) -> Option<Value> {
    let qualified = containers.iter().map(|container| {
        ImageReference::parse(&container.image, default_registry)
            .map_or_else(|_| container.name.to_string(), |image| image.to_string())
    });
    (!containers.is_empty()).then(|| qualified.collect())
}
