//! Rewrites a classic policy and its exceptions in the CEL kinds, with a policy for each rule.

mod cel;
mod cleanup;
mod compare;
mod conditions;
mod exception;
mod generate;
mod mutate;
mod pattern;
mod rule;
mod scalar;
mod selection;
mod validate;
mod variables;
mod verify_images;
mod writer;

use std::sync::Arc;

pub use compare::{Comparison, SideResult};
use kanon_api::classic::ApplyRules;
use kanon_engine::classic::Rule;
use kanon_engine::{Catalog, Exception, FieldError, Policy, PolicySet, Stage};
use kanon_value::{FieldPath, Str, Value};
use rule::{Drafts, SourceRule};
use selection::kinds::MatchedRequests;
use variables::scope::{Collected, Scope};
use writer::Writer;
pub use writer::Written;

const MAX_DEPTH: usize = 32;
const MAX_EXPRESSION_BYTES: usize = 20_000;

/// The order in which people write the keys of policies and other objects. The rest are sorted.
pub const KEY_ORDER: [&str; 30] = [
    "apiVersion",
    "kind",
    "metadata",
    "name",
    "namespace",
    "labels",
    "annotations",
    "spec",
    "schedule",
    "validationActions",
    "failurePolicy",
    "evaluation",
    "webhookConfiguration",
    "autogen",
    "policyRefs",
    "matchConstraints",
    "matchConditions",
    "targetMatchConstraints",
    "targetMatchConditions",
    "matchImageReferences",
    "images",
    "attestors",
    "attestations",
    "validationConfigurations",
    "variables",
    "apiGroups",
    "apiVersions",
    "patchType",
    "resourceRules",
    "expression",
];

/// Something to say about one field of a policy or an exception.
#[derive(Clone, Debug, PartialEq)]
pub struct Remark {
    pub document: Value,
    pub path: FieldPath,
    pub message: String,
}

impl Remark {
    fn new(document: &Value, error: FieldError) -> Self {
        Self { document: document.clone(), path: error.path, message: error.cause }
    }
}

/// Why an expression has no CEL.
struct Unsupported(String);

impl<T: Into<String>> From<T> for Unsupported {
    fn from(why: T) -> Self {
        Self(why.into())
    }
}

impl Unsupported {
    fn at(self, path: &FieldPath) -> FieldError {
        FieldError::new(path, self.0)
    }
}

fn within_limit(expressions: &[&cel::Cel]) -> Result<(), Unsupported> {
    match expressions.iter().any(|it| it.to_string().len() > MAX_EXPRESSION_BYTES) {
        true => {
            Err(format!("the CEL for this would be over {MAX_EXPRESSION_BYTES} bytes long").into())
        }
        false => Ok(()),
    }
}

#[derive(Clone, Copy)]
struct Source<'a> {
    policy: &'a Policy,
    catalog: &'a Catalog,
}

impl<'a> Source<'a> {
    fn scope(self, target: &'a MatchedRequests, collected: &'a Collected) -> Scope<'a> {
        let is_namespaced = self.policy.kind().is_namespaced();
        let home = match self.policy.name().namespace.as_str() {
            "" if is_namespaced => "default",
            home if is_namespaced => home,
            _ => "",
        };
        Scope::new(target, self.catalog, home, collected)
    }
}

/// A rule with its autogen rules, and the policies that take their place.
#[derive(Debug)]
pub struct Pairing {
    pub stage: Stage,
    /// None for a cleanup policy.
    pub rules: Vec<Str>,
    pub policies: Vec<Str>,
}

pub struct Conversion {
    /// The policies and exceptions that replace the classic ones.
    pub documents: Vec<Written>,
    /// Where they are known to behave otherwise.
    pub notes: Vec<Remark>,
    pub pairings: Vec<Pairing>,
    /// The classic policy with its exceptions.
    pub before: PolicySet,
    /// `documents`, compiled.
    pub after: PolicySet,
}

pub fn is_classic(policy: &Policy) -> bool {
    policy.as_rules().is_some() || policy.as_cleanup().is_some()
}

/// Converts all of `policy` and the `exceptions` that name it, or gives what stands in the way: the
/// first obstacle in each rule. `catalog` tells the plurals and field types of resources.
pub fn convert(
    policy: &Arc<Policy>,
    exceptions: &[Arc<Exception>],
    catalog: &Catalog,
) -> Result<Conversion, Vec<Remark>> {
    let remark = |error| Remark::new(policy.document(), error);
    let refuse =
        |keys: &[&str], why: &str| Err(vec![remark(FieldError::new(&FieldPath::of(keys), why))]);
    let (source, name) = (Source { policy, catalog }, policy.name().name.as_str());
    let mut writer = Writer::new(policy, exceptions, source);
    if let Some(cleanup) = policy.as_cleanup() {
        let drafts =
            cleanup::convert(source, cleanup.spec()).map_err(|error| vec![remark(error)])?;
        writer.add(name, Stage::Delete, &[], drafts).map_err(|obstacle| vec![obstacle])?;
        return Ok(writer.finish());
    }
    let Some(classic) = policy.as_rules() else {
        return refuse(&["kind"], "only classic policies are converted");
    };
    let (derived, written): (Vec<&Rule>, Vec<&Rule>) =
        classic.rules().iter().partition(|it| it.is_autogen());
    if written.is_empty() {
        return refuse(&["spec"], "the policy has no rules");
    }
    if written.len() > 1 && classic.spec().apply_rules == ApplyRules::One {
        return refuse(
            &["spec", "applyRules"],
            "CEL policies do not stop at the first that applies",
        );
    }
    let mut obstacles = Vec::new();
    for (rule, name) in written.iter().copied().zip(names(name, &written)) {
        let derived = Vec::from_iter(derived.iter().copied().filter(|it| it.path() == rule.path()));
        let forms = [&[rule], derived.as_slice()].concat();
        let drafted =
            draft(&SourceRule { source, spec: classic.spec(), rule, derived }).map_err(remark);
        obstacles.extend(
            drafted.and_then(|(stage, drafts)| writer.add(&name, stage, &forms, drafts)).err(),
        );
    }
    if obstacles.is_empty() { Ok(writer.finish()) } else { Err(obstacles) }
}

fn draft(rule: &SourceRule<'_>) -> Result<(Stage, Drafts), FieldError> {
    let source = rule.rule.source();
    Ok(if let Some(validation) = &source.validate {
        (Stage::Validate, validate::convert(rule, validation)?)
    } else if let Some(mutation) = &source.mutate {
        let stage = if mutation.targets.is_empty() { Stage::Mutate } else { Stage::MutateExisting };
        (stage, mutate::convert(rule, mutation)?)
    } else if let Some(generation) = &source.generate {
        (Stage::Generate, generate::convert(rule, generation)?)
    } else {
        (Stage::VerifyImages, verify_images::convert(rule)?)
    })
}

/// The name of each rule's policy. MutatingPolicies run in the order of their names, so those are
/// numbered if they would not keep the order of the rules.
fn names(policy: &str, rules: &[&Rule]) -> Vec<String> {
    if rules.len() == 1 {
        return vec![policy.into()];
    }
    let mutates = |rule: &Rule| rule.has_stage(Stage::Mutate);
    let is_in_order =
        rules.iter().filter(|it| mutates(it)).map(|it| name_part(it.name())).is_sorted();
    let width = rules.len().to_string().len();
    let name = |(index, rule): (usize, &&Rule)| match mutates(rule) && !is_in_order {
        true => format!("{policy}-{:0width$}-{}", index + 1, name_part(rule.name())),
        false => format!("{policy}-{}", name_part(rule.name())),
    };
    rules.iter().enumerate().map(name).collect()
}

/// A rule's name may hold anything, and a resource's may not.
fn name_part(rule: &str) -> String {
    let words =
        rule.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_ascii_lowercase()
}
