//! `mutate.targets`: the stored objects that a rule patches instead of the request's.

use kanon_api::Typed;
use kanon_api::classic as api;
use kanon_value::{FieldPath, Map, Value, wildcard};

use super::Mutation;
use crate::access::Access;
use crate::budget::growth;
use crate::classic::prerequisites::{NotEntered, Prerequisites};
use crate::classic::variables::Template;
use crate::classic::{Cause, Compiler, Fault, RuleRun};
use crate::{
    ApiResource, Effect, KindSelector, LookupError, ObjectName, Outcome, ResourceName, RuleResult,
};

const TARGET_STEPS: usize = 64;

#[derive(Debug)]
pub(crate) struct Targets(Vec<(Template, Prerequisites)>);

impl Targets {
    pub fn compile(targets: &[api::Target], parent: &FieldPath, compiler: &mut Compiler) -> Self {
        compiler.reads.lookups = true;
        let compile = |(index, target): (usize, &api::Target)| {
            let path = parent.join("targets").join(index);
            compiler.note_kind(&target.resource.kind);
            let which =
                api::Target { context: Vec::new(), preconditions: None, ..target.clone() }.encode();
            (
                compiler.template(&which, &path),
                Prerequisites::compile(
                    &target.context,
                    target.preconditions.as_ref(),
                    &path,
                    compiler,
                ),
            )
        };
        Self(targets.iter().enumerate().map(compile).collect())
    }

    /// One result for each target found, and one for each entry that could not be looked up.
    pub(in crate::classic) fn run(
        &self,
        mutation: &Mutation,
        rule: &RuleRun<'_>,
    ) -> Vec<RuleResult> {
        let (mut results, budget) = (Vec::new(), rule.run.budget);
        for (index, (which, prerequisites)) in self.0.iter().enumerate() {
            let step = format!("failed to substitute variables in target[{index}]");
            let wanted = which
                .render(rule.scope)
                .and_then(|which| Fault::decode(&which))
                .map_err(|fault| fault.during(step));
            match wanted.and_then(|wanted| find(&wanted, rule.run.access)) {
                Ok(found) => results.extend(
                    found.into_iter().take_while(|_| budget.spend(TARGET_STEPS).is_ok()).map(
                        |(resource, original)| {
                            let frame = rule
                                .scope
                                .with_values(Map::from_iter([("target", original.clone())]));
                            let (outcome, cause, patched) = match prerequisites
                                .enter(frame.scope(), |scope| mutation.run(&original, false, scope))
                            {
                                Ok(ran) => ran,
                                Err(not_entered @ NotEntered::Unmet(_)) => {
                                    (Outcome::Skip, not_entered.into_cause(), None)
                                }
                                Err(not_entered) => {
                                    (Outcome::Error, not_entered.into_cause(), None)
                                }
                            };
                            if patched.as_ref().is_some_and(|patched| {
                                ObjectName::of(patched) != ObjectName::of(&original)
                            }) {
                                return rule.error(Fault::invalid(
                                    "a mutation may not change the name or namespace of its target",
                                ));
                            }
                            let patched = patched.unwrap_or_else(|| original.clone());
                            if let Err(exhausted) = budget.hold(
                                size_of::<RuleResult>()
                                    + cause.weight()
                                    + growth(&original, &patched),
                            ) {
                                return rule.error(exhausted.into());
                            }
                            RuleResult {
                                effects: vec![Effect::MutateTarget { resource, original, patched }],
                                ..rule.classic(outcome, cause)
                            }
                        },
                    ),
                ),
                Err(fault) => results.push(rule.classic(Outcome::Error, Cause::Fault(fault))),
            }
        }
        results
    }
}

fn find(wanted: &api::Target, access: Access<'_>) -> Result<Vec<(ApiResource, Value)>, Fault> {
    let kind = KindSelector::in_api_version(&wanted.resource.api_version, &wanted.resource.kind);
    access.resource(ResourceName::Kind(&kind))?;
    let mut resources = access.discover(ResourceName::Kind(&kind))?;
    // Several versions of one resource hold the same objects.
    let mut seen = std::collections::HashSet::new();
    resources.retain(|resource| {
        seen.insert((
            resource.kind.group.clone(),
            resource.plural.clone(),
            resource.subresource.clone(),
        ))
    });
    let mut found = Vec::new();
    for resource in resources {
        found.extend(
            find_in(&resource, wanted, access)?
                .into_iter()
                .map(|object| (resource.clone(), object)),
        );
    }
    Ok(found)
}

fn find_in(
    resource: &ApiResource,
    wanted: &api::Target,
    access: Access<'_>,
) -> Result<Vec<Value>, LookupError> {
    let (name, namespace) =
        (wanted.resource.name.as_str(), access.home().unwrap_or(&wanted.resource.namespace));
    let is_exact = |text: &str| !text.is_empty() && !wildcard::contains_wildcard(text);
    if is_exact(name) && is_exact(namespace) {
        return Ok(vec![access.get(resource, namespace, name)?]);
    }
    let parent = ApiResource { subresource: "".into(), ..resource.clone() };
    let listed = access.list(
        &parent,
        if is_exact(namespace) { namespace } else { "" },
        wanted.selector.as_ref(),
    )?;
    let fits = |pattern: &str, text: &str| {
        pattern.is_empty() || wildcard::matches_within(pattern, text, access.budget)
    };
    let chosen = listed.into_iter().filter_map(|object| {
        let found = ObjectName::of(&object);
        let read = || {
            if resource.subresource.is_empty() {
                Ok(object)
            } else {
                access.get(resource, &found.namespace, &found.name)
            }
        };
        (fits(namespace, &found.namespace) && fits(name, &found.name)).then(read)
    });
    chosen.collect()
}
