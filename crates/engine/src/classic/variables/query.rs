use kanon_jmespath::{Budget, Expression};
use kanon_value::{Str, Value};

use super::Scope;
use crate::classic::{Fault, FaultKind};

/// A JMESPath expression, parsed once. One that does not parse fails when it is run.
#[derive(Clone, Debug)]
pub(crate) struct Query {
    source: Str,
    expression: Result<Expression, String>,
    roots: Vec<Str>,
}

impl Query {
    pub fn new(source: &str) -> Self {
        let source = source.trim();
        let expression =
            Expression::parse(source).map_err(|error| format!("incorrect query {source}: {error}"));
        let roots = expression.iter().flat_map(Expression::root_fields).collect();
        Self { source: source.into(), expression, roots }
    }

    pub fn source(&self) -> &Str {
        &self.source
    }

    pub fn syntax_error(&self) -> Option<&str> {
        self.expression.as_ref().err().map(String::as_str)
    }

    /// Whether it reads an object, or its metadata, whole.
    pub fn may_read_managed_fields(&self) -> bool {
        self.expression.iter().flat_map(Expression::field_paths).any(|path| {
            let path: Vec<&str> = path.iter().map(Str::as_str).collect();
            matches!(
                *path.as_slice(),
                [] | ["request"] | ["request", "object" | "oldObject"] | ["request", _, "metadata"]
            )
        })
    }

    fn expression(&self) -> Result<&Expression, Fault> {
        self.expression.as_ref().map_err(Fault::invalid)
    }

    /// Runs it on the variables of `scope`.
    pub fn run(&self, scope: Scope<'_>) -> Result<Value, Fault> {
        self.run_within(scope, &Budget::default())
    }

    pub fn run_within(&self, scope: Scope<'_>, budget: &Budget) -> Result<Value, Fault> {
        self.search(scope, budget)?
            .map_err(|error| Fault::from(error).during("JMESPath query failed"))
    }

    /// The elements of a `foreach` list, or `None` if it names a key that is not there. Anything but
    /// a list is its own only element.
    pub fn elements(&self, scope: Scope<'_>) -> Result<Option<Value>, Fault> {
        match self.search(scope, &Budget::default()) {
            Ok(Ok(list @ Value::List(_))) => Ok(Some(list)),
            Ok(Ok(single)) => Ok(Some(vec![single].into())),
            Ok(Err(kanon_jmespath::Error::NotFound(_))) => Ok(None),
            Ok(Err(error)) => Err(Fault::from(error).during("JMESPath query failed")),
            Err(fault) if fault.kind == FaultKind::MissingKey => Ok(None),
            Err(fault) => Err(fault),
        }
    }

    /// Context entries load first, so that `||` cannot hide one that failed.
    fn search(
        &self,
        scope: Scope<'_>,
        budget: &Budget,
    ) -> Result<Result<Value, kanon_jmespath::Error>, Fault> {
        let expression = self.expression()?;
        self.roots.iter().try_for_each(|name| scope.variable(name).map(drop))?;
        Ok(expression.search_in(&scope, &scope, budget))
    }

    /// Runs it on `data` instead of the variables.
    pub fn apply(&self, data: &Value, scope: Scope<'_>) -> Result<Value, Fault> {
        Ok(self.expression()?.search(data, &scope)?)
    }
}
