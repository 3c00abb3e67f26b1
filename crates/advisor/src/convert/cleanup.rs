//! A cleanup policy as a DeletingPolicy.

use kanon_api::Typed;
use kanon_api::classic::CleanupSpec;
use kanon_engine::classic::FilterUse;
use kanon_engine::{FieldError, PolicyFamily};
use kanon_value::{FieldPath, value};

use super::Source;
use super::conditions::{self, OnMissing};
use super::rule::{Draft, Drafts, add_variables, set_list};
use super::selection::audience::MatchAndExclude;
use super::selection::kinds::View;
use super::selection::match_conditions::MatchConditions;
use super::variables::scope::Collected;

pub fn convert(source: Source<'_>, cleanup: &CleanupSpec) -> Result<Drafts, FieldError> {
    let (path, blocks) = (FieldPath::of(&["spec"]), (&cleanup.r#match, cleanup.exclude.as_ref()));
    let uses = [FilterUse::CleanupMatch, FilterUse::Exemption];
    let audience = MatchAndExclude::new(blocks, uses, &path, source.catalog)?;
    let (target, collected) = (audience.target(View::Stored), Collected::default());
    if let Some(unknown) = target.resources.iter().find(|it| it.is_guessed) {
        let kind = &unknown.selector.kind;
        let why =
            format!("what is deleted should not rest on a guessed plural: give the CRD of {kind}");
        return Err(FieldError::new(&path.join("match"), why));
    }
    let scope =
        source.scope(&target, &collected).with_variables().with_context(&cleanup.context, &path)?;
    let written = conditions::without_empty_any(cleanup.conditions.as_ref());
    let holds = conditions::translate(
        written.as_ref(),
        OnMissing::Error,
        &path.join("conditions"),
        &scope,
    )?;
    let mut conditions = MatchConditions::default();
    conditions.add("match", audience.included(&scope)?, &scope);
    conditions.add("exclude", !audience.excluded(&scope)?, &scope);
    conditions.add("require", holds, &scope);
    let mut spec =
        value!({"schedule": cleanup.schedule, "matchConstraints": audience.stored_constraints()});
    set_list(&mut spec, "conditions", conditions.into_values());
    add_variables(&mut spec, &collected);
    if let Some(propagation) = cleanup.deletion_propagation_policy {
        spec.set_at(&["deletionPropagationPolicy"], propagation.encode());
    }
    let policies = vec![Draft { family: PolicyFamily::Deleting, suffix: String::new(), spec }];
    Ok(Drafts { policies, target, collected })
}
