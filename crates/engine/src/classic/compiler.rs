//! What the parts of a classic policy share while they compile.

use kanon_api::Typed;
use kanon_value::{Budget, FieldPath, Value, message};

use super::conditions::Conditions;
use super::mentions;
use super::variables::{Query, Template};
use crate::{FieldError, budget};

/// Collects every error instead of stopping at the first, and notes what the policy reads.
pub(crate) struct Compiler {
    /// Holds what the parts do. Once it has run out they are no use, and [`Self::finish`] says so.
    pub budget: Budget<'static>,
    pub errors: Vec<FieldError>,
    pub needs_lookups: bool,
    pub needs_managed_fields: bool,
    /// How many keys autogen put in front of the patterns of the rule being compiled.
    pub wrapper_depth: usize,
}

impl Compiler {
    pub fn new(document: &Value) -> Self {
        // The call may be in a message, or in an expression that is put together for each request.
        let needs_lookups = mentions(document.at(&["spec"]), "is_external_url");
        Self {
            budget: budget::for_compiling(),
            errors: Vec::new(),
            needs_lookups,
            needs_managed_fields: false,
            wrapper_depth: 0,
        }
    }

    pub fn error(&mut self, path: &FieldPath, cause: impl std::fmt::Display) {
        let cause = message::abridged(cause);
        if self.hold(cause.len() + size_of_val(path.segments())) {
            self.errors.push(FieldError::new(path, cause));
        }
    }

    /// Counts `bytes` as part of the policy, and says whether there was room.
    pub fn hold(&self, bytes: usize) -> bool {
        self.budget.hold(bytes).is_ok()
    }

    /// Keeps the errors of a part that was compiled elsewhere.
    pub fn accept<T>(
        &mut self,
        part: Result<T, impl IntoIterator<Item = FieldError>>,
    ) -> Option<T> {
        part.map_err(|errors| self.errors.extend(errors)).ok()
    }

    /// A list that the CRD leaves free-form because it nests, such as a `foreach` in a `foreach`.
    pub fn nested<T: Typed>(&mut self, source: Option<&Value>, path: &FieldPath) -> Vec<T> {
        source.and_then(|source| self.accept(kanon_api::decode(source, path))).unwrap_or_default()
    }

    /// The bytes that the parts hold, if they all compiled.
    pub fn finish(self) -> Result<usize, Vec<FieldError>> {
        self.budget.check().map_err(|_| budget::too_large())?;
        if self.errors.is_empty() { Ok(self.budget.in_use()) } else { Err(self.errors) }
    }

    /// A value with `{{ }}` variables and `$( )` references in it.
    pub fn template(&mut self, source: &Value, path: &FieldPath) -> Template {
        self.template_at(source, path, "")
    }

    pub fn text(&mut self, source: &str, path: &FieldPath) -> Template {
        self.template(&source.into(), path)
    }

    /// `location` is where Kyverno's messages, and `{{@}}`, take the value to be.
    pub fn template_at(&mut self, source: &Value, path: &FieldPath, location: &str) -> Template {
        self.hold(size_of::<Template>() + size_of_val(path.segments()));
        let template = Template::compile(source, location, &self.budget);
        template.for_each_query(&mut path.clone(), &mut |path, query| self.inspect(query, path));
        template
    }

    /// A JMESPath expression without braces, such as a `foreach` list.
    pub fn query(&mut self, source: &str, path: &FieldPath) -> Query {
        self.hold(2 * size_of_val(path.segments()));
        let query = Query::new(source, &self.budget);
        self.inspect(&query, path);
        query
    }

    pub fn conditions(&mut self, source: Option<&Value>, path: &FieldPath) -> Conditions {
        Conditions::compile(source.unwrap_or(&Value::Null), path, self)
    }

    fn inspect(&mut self, query: &Query, path: &FieldPath) {
        match query.syntax_error() {
            Some(error) => self.error(path, error),
            None => self.needs_managed_fields |= query.may_read_managed_fields(),
        }
    }
}
