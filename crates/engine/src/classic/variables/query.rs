use kanon_jmespath::Expression;
use kanon_value::{Budget, Str, Value, message};

use super::Scope;
use super::built_in::WORKLOAD;
use crate::classic::{Fault, FaultKind};
use crate::footprint::{Footprint, Parts};

/// A JMESPath expression, parsed once. One that does not parse fails when it is run.
#[derive(Clone, Debug)]
pub(crate) struct Query {
    source: Str,
    expression: Result<Expression, String>,
    /// What runs under autogen, if it differs.
    on_workload: Option<Box<Expression>>,
    roots: Vec<Str>,
}

/// In Kyverno, quotes around `object` keep autogen away, so that a rule can read the workload.
fn on_workload(source: &str, budget: &Budget<'_>) -> Option<Box<Expression>> {
    let redirect = |text: String, key: &str| {
        text.replace(&format!("request.\"{key}\""), &format!("\"{WORKLOAD}\".{key}"))
    };
    let redirected = ["object", "oldObject"]
        .into_iter()
        .fold(source.contains('"').then_some(source)?.into(), redirect);
    let is_needed = redirected != source && budget.hold(Expression::weight(&redirected)).is_ok();
    is_needed.then(|| Expression::parse(&redirected).ok().map(Box::new))?
}

impl Query {
    pub fn new(source: &str, budget: &Budget<'_>) -> Self {
        let source = source.trim();
        let paid = budget.hold(Expression::weight(source)).and(budget.spend(64 + 4 * source.len()));
        let expression = paid.map_err(|exhausted| exhausted.to_string()).and_then(|()| {
            Expression::parse(source).map_err(|error| {
                message::abridged(format_args!("incorrect query {source}: {error}"))
            })
        });
        let roots = expression.iter().flat_map(Expression::root_fields).collect();
        Self { source: source.into(), expression, on_workload: on_workload(source, budget), roots }
    }

    pub fn source(&self) -> &Str {
        &self.source
    }

    pub fn syntax_error(&self) -> Option<&str> {
        self.expression.as_ref().err().map(String::as_str)
    }

    pub fn expression(&self) -> Result<&Expression, Fault> {
        self.expression.as_ref().map_err(Fault::invalid)
    }

    pub fn add_to(&self, footprint: &mut Footprint, element: Option<&Parts>) -> Parts {
        match (&self.expression, &self.on_workload) {
            (Ok(it), None) => footprint.of_jmespath(it.ast(), &Parts::variables(), element),
            _ => footprint.read_anything(),
        }
    }

    /// Runs it on the variables of `scope`.
    pub fn run(&self, scope: Scope<'_>) -> Result<Value, Fault> {
        self.search(scope)?.map_err(|error| Fault::from(error).during("JMESPath query failed"))
    }

    /// The elements of a `foreach` list, or `None` if it names a key that is not there. Anything but
    /// a list is its own only element.
    pub fn elements(&self, scope: Scope<'_>) -> Result<Option<Value>, Fault> {
        match self.search(scope) {
            Ok(Ok(list @ Value::List(_))) => Ok(Some(list)),
            Ok(Ok(single)) => Ok(Some(vec![single].into())),
            Ok(Err(kanon_jmespath::Error::NotFound(_))) => Ok(None),
            Ok(Err(error)) => Err(Fault::from(error).during("JMESPath query failed")),
            Err(fault) if fault.kind == FaultKind::MissingKey => Ok(None),
            Err(fault) => Err(fault),
        }
    }

    /// Context entries load first, so that `||` cannot hide one that failed.
    fn search(&self, scope: Scope<'_>) -> Result<Result<Value, kanon_jmespath::Error>, Fault> {
        let expression = match &self.on_workload {
            Some(expression) if scope.run.owner.is_some() => expression,
            _ => self.expression()?,
        };
        self.roots.iter().try_for_each(|name| scope.variable(name).map(drop))?;
        Ok(expression.search_in(&scope, &scope, scope.run.budget))
    }

    /// Runs it on `data` instead of the variables.
    pub fn apply(&self, data: &Value, scope: Scope<'_>) -> Result<Value, Fault> {
        Ok(self.expression()?.search_within(data, &scope, scope.run.budget)?)
    }
}
