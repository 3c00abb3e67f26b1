//! What the parts of a classic policy share while they compile.

use std::ops::Deref;

use kanon_api::Typed;
use kanon_value::{Budget, Commons, FieldPath, Shared, Value, message};

use super::conditions::Conditions;
use super::reads::QueryInput;
use super::variables::{Query, Template};
use crate::{FieldError, Reads, budget};

/// Collects every error instead of stopping at the first, and notes what the policy reads.
pub(crate) struct Compiler {
    /// Holds what the parts do. Once it has run out they are no use, and [`Self::finish`] says so.
    pub budget: Budget<'static>,
    pub errors: Vec<FieldError>,
    /// What the parts read that were compiled since this was last taken.
    pub reads: Reads,
}

/// A compiled part of a policy, with what it reads and costs, for each policy that shares it.
#[derive(Debug)]
pub(super) struct Part<T> {
    compiled: T,
    reads: Reads,
    steps: u64,
    bytes: usize,
}

impl<T> Deref for Part<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.compiled
    }
}

impl Compiler {
    pub fn new() -> Self {
        Self { budget: budget::for_compiling(), errors: Vec::new(), reads: Reads::default() }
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

    /// Compiles a part, unless another policy has one from the same `inputs`. It counts the same
    /// either way. `None` if there are errors.
    pub(super) fn shared<T>(
        &mut self,
        commons: &Commons<Part<T>>,
        inputs: &Value,
        compile: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<Shared<Part<T>>> {
        let (steps, bytes) = (self.budget.spent(), self.budget.in_use());
        let earlier = std::mem::take(&mut self.reads);
        let part = commons.get_or_try(inputs, || {
            let compiled = compile(self).ok_or(())?;
            let (steps, bytes) = (self.budget.spent() - steps, self.budget.in_use() - bytes);
            let is_sound = self.errors.is_empty() && self.budget.check().is_ok();
            is_sound.then(|| Part { compiled, reads: self.reads.clone(), steps, bytes }).ok_or(())
        });
        self.reads.include(&earlier);
        let part = part.ok()?;
        self.reads.include(&part.reads);
        self.hold((bytes + part.bytes).saturating_sub(self.budget.in_use()));
        self.budget.owe((steps + part.steps).saturating_sub(self.budget.spent()) as usize);
        Some(part)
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
        template
            .for_each_query(&mut path.clone(), &mut |path, query| self.check_syntax(query, path));
        self.note_template(&template);
        template
    }

    /// A template whose syntax errors do not stop its rule from being enforced, such as a message.
    pub fn lenient_template(&mut self, source: &Value) -> Template {
        let template = Template::compile(source, "", &self.budget);
        self.note_template(&template);
        template
    }

    /// A JMESPath expression without braces, such as a `foreach` list.
    pub fn query(&mut self, source: &str, input: QueryInput, path: &FieldPath) -> Query {
        self.hold(2 * size_of_val(path.segments()));
        let query = Query::new(source, &self.budget);
        self.check_syntax(&query, path);
        self.reads.note_query(&query, input);
        query
    }

    pub fn conditions(&mut self, source: Option<&Value>, path: &FieldPath) -> Conditions {
        Conditions::compile(source.unwrap_or(&Value::Null), path, self)
    }

    fn check_syntax(&mut self, query: &Query, path: &FieldPath) {
        if let Some(error) = query.syntax_error() {
            self.error(path, error);
        }
    }
}
