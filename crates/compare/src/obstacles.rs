//! What kanon would not accept of the installation as it is.

use kanon_engine::{FieldError, ObjectName, checks};
use kanon_serve::Args;
use serde::Serialize;

use crate::Kyverno;
use crate::installation::{arguments, first_line};

#[derive(Clone, Debug, Serialize)]
pub struct Obstacle {
    /// Such as `ClusterPolicy require-team`.
    pub subject: String,
    pub consequence: &'static str,
    pub causes: Vec<String>,
}

pub fn of_policies(kyverno: &Kyverno) -> impl Iterator<Item = Obstacle> {
    kyverno.snapshot.stored.iter().filter_map(|(key, stored)| {
        let (consequence, errors) = match &stored.compiled {
            Err(errors) => ("would not be enforced", errors.to_vec()),
            Ok(compiled) => match stored.policy().map(|it| it.gaps()) {
                Some(gaps @ [_, ..]) => ("would be enforced only in part", gaps.to_vec()),
                _ => ("would run, but could not be applied again", checks::offline(compiled)),
            },
        };
        let causes = Vec::from_iter(errors.iter().map(FieldError::to_string));
        let subject = format!("{} {}", key.kind, key.name);
        (!causes.is_empty()).then_some(Obstacle { subject, consequence, causes })
    })
}

pub fn of_flags(kyverno: &Kyverno) -> impl Iterator<Item = Obstacle> {
    kyverno.deployments.values().filter_map(|deployment| {
        let error = kanon_flags::parse::<Args>(arguments(deployment)).err()?;
        Some(Obstacle {
            subject: format!("Deployment {}", ObjectName::of(deployment)),
            consequence: "would not start",
            causes: vec![first_line(&error)],
        })
    })
}
