//! What the parts of a classic policy share while they compile.

use kanon_api::Typed;
use kanon_value::{FieldPath, Value};

use super::conditions::Conditions;
use super::mentions;
use super::variables::{Query, Template};
use crate::FieldError;

/// Collects every error instead of stopping at the first, and notes what the policy reads.
#[derive(Default)]
pub(crate) struct Compiler {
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
        Self { needs_lookups, ..Self::default() }
    }

    pub fn error(&mut self, path: &FieldPath, cause: impl ToString) {
        self.errors.push(FieldError::new(path, cause));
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

    pub fn finish<T>(self, compiled: T) -> Result<T, Vec<FieldError>> {
        if self.errors.is_empty() { Ok(compiled) } else { Err(self.errors) }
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
        let template = Template::compile(source, location);
        template.for_each_query(&mut path.clone(), &mut |path, query| self.inspect(query, path));
        template
    }

    /// A JMESPath expression without braces, such as a `foreach` list.
    pub fn query(&mut self, source: &str, path: &FieldPath) -> Query {
        let query = Query::new(source);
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
