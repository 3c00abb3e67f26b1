//! Warns of a `validate.cel` expression that reads a field which none of the rule's kinds has.

use kanon_api::builtin;
use kanon_api::schema::{Schema, Type};
use kanon_cel::ast::{Expr, ExprKind};

use super::review::{Review, each};
use super::rules::Rule;
use crate::KindSelector;

pub(super) fn check(rule: &Rule<'_>, review: &mut Review<'_>) {
    // Only a cluster shows warnings, and this parses each expression a second time.
    let validation = rule.rule.validate.as_ref().filter(|_| review.context.cluster.is_some());
    let Some(cel) = validation.and_then(|it| it.cel.as_ref()) else { return };
    let Some(schemas) = rule.matched_kinds().map(schema_of).collect::<Option<Vec<_>>>() else {
        return;
    };
    let kinds = rule.matched_kinds().collect::<Vec<_>>().join(", ");
    for (entry, path) in
        each(&cel.expressions, &rule.path.join("validate").join("cel"), "expressions")
    {
        let sources =
            [("expression", &entry.expression), ("messageExpression", &entry.message_expression)];
        for (key, source) in sources {
            let Ok(expression) = kanon_cel::parse(source) else { continue };
            expression.walk(&mut |node| {
                if let Some((parent, field)) = selection(node)
                    && !schemas.is_empty()
                    && schemas.iter().all(|schema| lacks(schema, &parent, field))
                {
                    review.warn(format!("{path}.{key}: undefined field '{field}'; {parent} has no such field in {kinds}"));
                }
            });
        }
    }
}

/// `None` unless `kind` is just one of Kubernetes' own.
fn schema_of(kind: &str) -> Option<Schema> {
    let selector = Some(KindSelector::parse(kind)).filter(|it| it.subresource.is_empty())?;
    let resource = builtin::resources().iter().find(|it| {
        selector.matches_kind(&crate::GroupVersionKind::new(&it.api_version(), it.kind))
            && selector.kind == it.kind
    })?;
    Schema::of(&resource.api_version(), resource.kind)
}

/// The two parts of `a.b.field` or `has(a.b.field)`.
fn selection(node: &Expr) -> Option<(String, &str)> {
    match &node.kind {
        ExprKind::Select { operand, field, .. } | ExprKind::Has { operand, field } => {
            Some((operand.dotted_name()?, field))
        }
        _ => None,
    }
}

fn lacks(schema: &Schema, parent: &str, field: &str) -> bool {
    let mut keys = parent.split('.');
    matches!(keys.next(), Some("object" | "oldObject"))
        && keys.try_fold(schema.clone(), |schema, key| schema.field(key)).is_some_and(|schema| {
            schema.value_type() == Type::Object
                && !schema.keeps_unknown_fields()
                && schema.field(field).is_none()
        })
}
