//! A classic PolicyException as the match conditions of one for a ValidatingPolicy.

use kanon_api::classic::ExceptionSpec;
use kanon_engine::FieldError;
use kanon_engine::classic::Rule;
use kanon_value::{FieldPath, Value, wildcard};

use super::cel::{FALSE, TRUE, all, any, raw};
use super::conditions::{self, OnMissing};
use super::filters::{FilterUse, MatchBlock};
use super::kinds::{MatchedRequests, Resource, request_kind};
use super::rule::{SourceRule, match_conditions};
use super::scope::{Collected, Scope};

/// `None` if the exception covers nothing that the rule checks.
pub fn conditions(
    exception: &ExceptionSpec,
    source: &SourceRule<'_>,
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
    let forms: Vec<&Rule> = source.derived.iter().copied().chain([source.rule]).collect();
    let listed: Vec<&Rule> = forms.iter().copied().filter(|rule| is_listed(rule)).collect();
    if listed.is_empty() {
        return Ok(None);
    }
    let path = |key| FieldPath::of(&["spec", key]);
    if exception.background == Some(false) && source.policy.traits().background {
        let note = "the converted exception also applies in background scans";
        collected.notes.borrow_mut().push(FieldError::new(&path("background"), note));
    }
    // Autogen rewrites no exception, so this one sees the controllers as they are.
    let controllers = source.derived.iter().flat_map(|rule| rule.kinds());
    let controllers =
        controllers.flat_map(|kind| Resource::named(&kind.to_string(), &[]).unwrap_or_default());
    let resources = target.resources.iter().cloned().chain(controllers).collect();
    let target = MatchedRequests::new(resources, target.operations.clone(), false);
    let scope = Scope::for_conditions(&target, collected);

    let mut selected = target.settle_kind(
        MatchBlock::new(&exception.r#match, &path("match"), FilterUse::Exception).test(&scope)?,
    );
    let mut covered = TRUE;
    if listed.len() < forms.len() {
        let kinds: Vec<&str> =
            listed.iter().flat_map(|rule| rule.kinds()).map(|it| it.kind.as_str()).collect();
        covered = any(kinds.iter().map(|kind| request_kind().equals(kind)));
        selected = selected.given(&request_kind(), &kinds);
    }
    // Here an empty `any` holds.
    let mut written = exception.conditions.clone();
    if let Some(written) = written.as_mut().filter(|it| it.list_at(&["any"]).is_empty()) {
        written.remove_at(&["any"]);
    }
    let holds =
        conditions::translate(written.as_ref(), OnMissing::False, &path("conditions"), &scope)?;
    // `policyRefs` have no namespace, so they also name the policy's namesakes in other namespaces.
    let at_home = match source.policy.name().namespace.as_str() {
        "" => TRUE,
        home => raw("request.?namespace.orValue('')").equals(home),
    };
    let selected = all([at_home, covered, selected]);
    Ok((selected != FALSE).then(|| {
        [match_conditions("match", selected), match_conditions("condition", holds)].concat()
    }))
}
