//! The deliberate differences from Kyverno, as data.

mod facts;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use kanon_cel::{Activation, Arena, Env, Evaluation, Host, Libraries, Program, Type};
use kanon_value::{Map, Str, Value, yaml};
use serde::{Deserialize, Serialize};

pub(crate) use self::facts::Symptom;
use crate::{Error, Result};

const DATA: &str = include_str!("../../differences.yaml");

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Section {
    pub title: Str,
    pub changes_verdicts: bool,
    pub differences: Vec<Difference>,
}

/// Its texts are Markdown.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Difference {
    pub name: Str,
    pub kyverno: Str,
    pub kanon: Str,
    pub reason: Str,
    #[serde(default, skip_serializing)]
    policies: Option<Str>,
    #[serde(default, skip_serializing)]
    symptom: Option<Str>,
    #[serde(default, skip_serializing)]
    omission: Option<Str>,
}

pub fn sections() -> Result<Vec<Section>> {
    let data = yaml::parse(DATA).map_err(|error| Error::Differences(error.to_string()))?;
    Vec::deserialize(&data).map_err(|error| Error::Differences(error.to_string()))
}

/// Those that a policy on a cluster can meet.
pub(crate) struct Differences(Vec<Compiled>);

struct Compiled {
    difference: Difference,
    policies: Program,
    symptom: Option<Program>,
    omission: Option<Program>,
}

struct Facts<'a>(&'a Map);

impl Activation for Facts<'_> {
    fn value(&self, slot: usize) -> Option<&Value> {
        self.0.get(facts::NAMES.get(slot)?)
    }
}

/// No condition reads the clock or draws a number.
impl Host for Facts<'_> {
    fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH
    }

    fn random_seed(&self) -> u64 {
        0
    }
}

/// A condition that ends in an error does not hold.
fn holds(condition: &Program, facts: &Map) -> bool {
    let (arena, facts) = (Arena::default(), Facts(facts));
    Evaluation::new(&arena, &facts, &facts)
        .run(condition)
        .and_then(|it| it.to_bool())
        .unwrap_or_default()
}

impl Differences {
    pub fn load() -> Result<Self> {
        let mut env = Env::new(Libraries::KYVERNO);
        facts::NAMES.iter().enumerate().for_each(|(slot, name)| env.declare(name, Type::Dyn, slot));
        let mut compiled = Vec::new();
        for difference in sections()?.into_iter().flat_map(|it| it.differences) {
            let compile = |source: &Option<Str>| {
                let program = source.as_ref().map(|source| env.compile(source)).transpose();
                program.map_err(|error| Error::Differences(format!("{}: {error}", difference.name)))
            };
            let Difference { policies, symptom, omission, .. } = &difference;
            let (symptom, omission) = (compile(symptom)?, compile(omission)?);
            let policies = compile(policies)?;
            compiled.extend(policies.map(|policies| Compiled {
                difference,
                policies,
                symptom,
                omission,
            }));
        }
        Ok(Self(compiled))
    }

    fn met_by<'a>(&'a self, policy: &'a Map) -> impl Iterator<Item = &'a Difference> {
        self.0.iter().filter(|it| holds(&it.policies, policy)).map(|it| &it.difference)
    }

    fn explaining(&self, facts: &Map, is_omitted: bool) -> Option<&Difference> {
        let explains = |it: &&Compiled| {
            let condition = if is_omitted { &it.omission } else { &it.symptom };
            condition.as_ref().is_some_and(|own| holds(&it.policies, facts) && holds(own, facts))
        };
        self.0.iter().rfind(explains).map(|it| &it.difference)
    }
}
