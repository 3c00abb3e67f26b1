//! Patterns, patches and generated data, which are laid over a resource.

use kanon_api::schema::Type;
use kanon_engine::classic::Anchor;
use kanon_value::{Value, yaml};

use super::conditions::has_variables;
use super::{Flaws, Shape, Site, comparison, constant, leaf};
use crate::lint::part::Part;

/// Wildcards, variables, references and directives such as `$patch` name no one field.
fn is_plain(key: &str) -> bool {
    !key.contains(['*', '?', '{', '$'])
}

/// What the strings of an overlay are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Leaves {
    Patterns,
    /// Values, but patterns under a conditional anchor.
    Patch,
    Values,
    /// Under `X()`, only the key counts.
    Unused,
}

pub(super) fn check(overlay: &Part<'_>, shape: &Shape, leaves: Leaves, flaws: &mut Flaws) {
    match (overlay.value, leaves) {
        (_, Leaves::Unused) => {}
        // A single pattern is applied to each item of a list.
        (Value::String(_), Leaves::Patterns) => leaf::check(overlay, &shape.members(), flaws),
        (Value::String(text), _) => check_value(text, shape, &mut flaws.at(&overlay.path, None)),
        (Value::List(_), Leaves::Patterns) => {
            let (list, help) = (Shape::default().listed(), "join the alternatives with `|`");
            comparison::check_list(&list, shape, help, &mut flaws.at(&overlay.path, None));
        }
        _ => {}
    }
    overlay.items(&[]).iter().for_each(|item| check(item, &shape.items(), leaves, flaws));
    for (key, child) in overlay.entries() {
        let (anchor, name) = Anchor::split(key);
        let leaves = match (leaves, anchor) {
            (Leaves::Patterns, Some(Anchor::Negation)) => Leaves::Unused,
            (Leaves::Patch, Some(anchor)) if anchor.is_condition() => Leaves::Patterns,
            _ => leaves,
        };
        let shape = if is_plain(name) {
            flaws.field(shape, name, &child.path, None)
        } else {
            Shape::named(&format!("{}.{name}", shape.label()))
        };
        check(&child, &shape, leaves, flaws);
    }
}

fn check_value(text: &str, shape: &Shape, site: &mut Site<'_>) {
    if !has_variables(text) {
        constant::check_enum(text, false, shape, site);
    }
}

pub(super) fn check_json_patch(patch: &Part<'_>, shape: &Shape, flaws: &mut Flaws) {
    let operations = yaml::parse(patch.text()).unwrap_or_default();
    for operation in operations.list_at(&[]) {
        let (pointer, mut shape) = (operation.str_at(&["path"]), shape.clone());
        for step in pointer.split('/').skip(1) {
            let is_index = step == "-" || step.starts_with("{{") || step.parse::<i64>().is_ok();
            shape = match shape.value_type() {
                Some(Type::List) if is_index => shape.items(),
                _ if is_plain(step) => flaws.field(&shape, step, &patch.path, Some(pointer)),
                _ => Shape::default(),
            };
        }
        let value = operation.str_at(&["value"]);
        check_value(value, &shape, &mut flaws.at(&patch.path, Some(value)));
    }
}
