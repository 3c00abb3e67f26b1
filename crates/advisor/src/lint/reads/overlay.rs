//! Patterns, patches and generated data, which are laid over a resource.

use kanon_api::schema::Type;
use kanon_engine::classic::Anchor;
use kanon_value::yaml;

use super::{Flaws, Shape};
use crate::lint::part::Part;

/// Wildcards, variables, references and directives such as `$patch` name no one field.
fn is_plain(key: &str) -> bool {
    !key.contains(['*', '?', '{', '$'])
}

pub(super) fn check(overlay: &Part<'_>, shape: &Shape, flaws: &mut Flaws) {
    if shape.is_unknown() {
        return;
    }
    overlay.items(&[]).iter().for_each(|item| check(item, &shape.items(), flaws));
    for (key, child) in overlay.entries() {
        let (_, name) = Anchor::split(key);
        if is_plain(name) {
            let shape = flaws.field(shape, name, &child.path, None);
            check(&child, &shape, flaws);
        }
    }
}

pub(super) fn check_json_patch(patch: &Part<'_>, shape: &Shape, flaws: &mut Flaws) {
    let operations = yaml::parse(patch.text()).unwrap_or_default();
    for pointer in operations.list_at(&[]).iter().map(|operation| operation.str_at(&["path"])) {
        let mut shape = shape.clone();
        for step in pointer.split('/').skip(1) {
            let is_index = step == "-" || step.starts_with("{{") || step.parse::<i64>().is_ok();
            shape = match shape.value_type() {
                Some(Type::List) if is_index => shape.items(),
                _ if is_plain(step) => flaws.field(&shape, step, &patch.path, Some(pointer)),
                _ => break,
            };
        }
    }
}
