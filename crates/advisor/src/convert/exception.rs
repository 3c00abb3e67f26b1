//! A classic PolicyException as the match conditions of one for a CEL policy.

use kanon_api::classic::ExceptionSpec;
use kanon_engine::classic::{FilterUse, Rule};
use kanon_engine::{FieldError, Stage};
use kanon_value::{FieldPath, Value, wildcard};

use super::Source;
use super::cel::{FALSE, TRUE, all, any, raw};
use super::conditions::{self, OnMissing};
use super::selection::filters::MatchBlock;
use super::selection::kinds::{MatchedRequests, Resource, View};
use super::selection::match_conditions::MatchConditions;
use super::variables::scope::{Collected, Scope};

/// `forms` are a rule and those that autogen made of it, or none for a cleanup policy. `None` if the
/// exception covers nothing that they check.
pub fn conditions(
    exception: &ExceptionSpec,
    source: Source<'_>,
    forms: &[&Rule],
    target: &MatchedRequests,
    collected: &Collected,
) -> Result<Option<Vec<Value>>, FieldError> {
    let is_listed = |rule: &Rule| {
        let entries = exception
            .exceptions
            .iter()
            .filter(|it| it.policy_name == source.policy.name().to_string());
        entries.flat_map(|entry| &entry.rule_names).any(|name| wildcard::matches(name, rule.name()))
    };
    let listed: Vec<&Rule> = forms.iter().copied().filter(|rule| is_listed(rule)).collect();
    if listed.is_empty() && !forms.is_empty() {
        return Ok(None);
    }
    let path = |key| FieldPath::of(&["spec", key]);
    if !exception.pod_security.is_empty() {
        let why =
            "an exception for single controls is not converted: move them to the rule's `exclude`";
        return Err(FieldError::new(&path("podSecurity"), why));
    }
    if listed.iter().any(|rule| rule.has_stage(Stage::MutateExisting)) {
        let why = "a MutatingPolicy's exception selects its targets, and not its triggers: move this to the rule's `exclude`";
        return Err(FieldError::new(&path("match"), why));
    }
    if exception.background == Some(false) && source.policy.traits().background {
        let note = "the converted exception also applies in background scans";
        collected.notes.borrow_mut().push(FieldError::new(&path("background"), note));
    }
    // Autogen rewrites no exception, so this one sees the controllers as they are.
    let controllers = forms.iter().filter(|it| it.is_autogen()).flat_map(|rule| rule.kinds());
    let controllers = controllers
        .flat_map(|kind| Resource::named(&kind.to_string(), source.catalog).unwrap_or_default());
    let resources = target.resources.iter().cloned().chain(controllers).collect();
    let view = if target.view == View::Stored { View::Stored } else { View::AsSent };
    let target = MatchedRequests {
        may_be_unnamed: target.may_be_unnamed,
        ..MatchedRequests::new(resources, target.operations.clone(), view)
    };
    let scope = Scope::new(&target, source.catalog, "", collected);

    let mut selected = target.settle_kind(
        MatchBlock::new(&exception.r#match, &path("match"), FilterUse::Exemption).test(&scope)?,
    );
    let mut covered = TRUE;
    if listed.len() < forms.len() {
        let kinds: Vec<&str> =
            listed.iter().flat_map(|rule| rule.kinds()).map(|it| it.kind.as_str()).collect();
        covered = any(kinds.iter().map(|kind| target.kind().equals(kind)));
        selected = selected.given(&target.kind(), &kinds);
    }
    let written = conditions::without_empty_any(exception.conditions.as_ref());
    let holds =
        conditions::translate(written.as_ref(), OnMissing::False, &path("conditions"), &scope)?;
    // `policyRefs` have no namespace, so they also name the policy's namesakes in other namespaces.
    let at_home = match source.policy.name().namespace.as_str() {
        "" => TRUE,
        home if view == View::Stored => raw("object.metadata.?namespace.orValue('')").equals(home),
        home => raw("request.?namespace.orValue('')").equals(home),
    };
    let selected = all([at_home, covered, selected]);
    Ok((selected != FALSE).then(|| {
        let mut conditions = MatchConditions::default();
        conditions.add("match", selected, &scope);
        conditions.add("condition", holds, &scope);
        conditions.into_values()
    }))
}
