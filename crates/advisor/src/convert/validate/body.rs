//! What a rule checks: `pattern`, `anyPattern`, `deny` and `foreach`.

use kanon_api::classic::{Deny, ForEachValidation, Validation};
use kanon_api::schema::Type;
use kanon_engine::FieldError;
use kanon_value::{FieldPath, Value};

use crate::convert::cel::{Cel, TRUE, all, any};
use crate::convert::conditions::{self, OnMissing};
use crate::convert::pattern::{self, Fit};
use crate::convert::variables::loops::{self, Loop};
use crate::convert::variables::scope::Scope;
use crate::convert::variables::term::{Term, TermOrigin};

pub struct Body<'a> {
    deny: Option<&'a Deny>,
    pattern: Option<&'a Value>,
    any_pattern: Option<&'a Value>,
    foreach: &'a [ForEachValidation],
    path: FieldPath,
    depth: usize,
}

impl<'a> Body<'a> {
    pub fn of(validate: &'a Validation, path: FieldPath) -> Self {
        Self {
            deny: validate.deny.as_ref(),
            pattern: validate.pattern.as_ref(),
            any_pattern: validate.any_pattern.as_ref(),
            foreach: &validate.foreach,
            path,
            depth: 0,
        }
    }

    /// A pattern is not checked on DELETE, and there is no `request.object` to loop over.
    pub fn ignores_deletes(&self) -> bool {
        let is_of_object =
            |each: &ForEachValidation| each.list.trim().starts_with("request.object");
        let has_pattern = self.pattern.or(self.any_pattern).is_some();
        self.deny.is_none() && (has_pattern || self.foreach.iter().all(is_of_object))
    }

    /// Patterns apply to `element`, if a loop made one their subject.
    pub fn translate(&self, element: Option<&Term>, scope: &Scope<'_>) -> Result<Fit, FieldError> {
        if let Some(deny) = self.deny {
            let path = self.path.join("deny").join("conditions");
            let denied =
                conditions::translate(deny.conditions.as_ref(), OnMissing::Error, &path, scope)?;
            Ok(Fit::of(!denied))
        } else if let Some(source) = self.pattern {
            pattern::translate(source, element, &self.path.join("pattern"), scope)
        } else if let Some(sources) = self.any_pattern {
            let fits = sources.list_at(&[]).iter().enumerate().map(|(index, source)| {
                pattern::translate(
                    source,
                    element,
                    &self.path.join("anyPattern").join(index),
                    scope,
                )
            });
            let fits = fits.collect::<Result<Vec<_>, _>>()?;
            let applies = any(fits.iter().map(|fit| fit.applies.clone()));
            let holds = any(fits.into_iter().map(Fit::passes).chain([!applies.clone()]));
            Ok(Fit { holds, applies })
        } else if self.foreach.is_empty() {
            Err(FieldError::new(&self.path, "there is no pattern, deny, foreach or cel to convert"))
        } else {
            let loops = self.foreach.iter().enumerate().map(|(index, each)| {
                self.each(each, self.path.join("foreach").join(index), element, scope)
            });
            loops.collect::<Result<_, _>>().map(Fit::together)
        }
    }

    fn each(
        &self,
        each: &ForEachValidation,
        path: FieldPath,
        outer: Option<&Term>,
        scope: &Scope<'_>,
    ) -> Result<Fit, FieldError> {
        let head = Loop::enter(&each.list, &each.context, self.depth, &path, scope)?;
        let Loop { list, item, scope, .. } = &head;
        let gate = path.join("preconditions");
        let wanted =
            conditions::translate(each.preconditions.as_ref(), OnMissing::False, &gate, scope)?;
        let nested = loops::nested(each.foreach.as_ref(), &path)?;
        let body = Body {
            deny: each.deny.as_ref(),
            pattern: each.pattern.as_ref(),
            any_pattern: each.any_pattern.as_ref(),
            foreach: &nested,
            path,
            depth: self.depth + 1,
        };
        let is_map = matches!(item.kind(), Type::Object | Type::Map | Type::Any);
        let subject = if each.element_scope.unwrap_or(is_map) { Some(item) } else { outer };
        let (fit, items) = (body.translate(subject, scope)?, list.list_or_empty());
        let applies = match all([wanted.clone(), fit.applies]) {
            Cel::Bool(true) if matches!(list.origin, TermOrigin::NeverEmpty) => TRUE,
            applies => items.exists(&head.variables(&applies), head.close(applies)),
        };
        let holds = any([!wanted, fit.holds]);
        Ok(Fit { holds: items.every(&head.variables(&holds), head.close(holds)), applies })
    }
}
