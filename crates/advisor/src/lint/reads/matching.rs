//! The names and selectors by which a policy or an exception picks its resources.

use kanon_engine::checks;
use kanon_value::{Segment, Value};

use super::constant::{self, Syntax};
use super::junction::{self, Junction, Test};
use super::{FlawKind, Flaws, Shape};
use crate::lint::part::Part;

/// A classic `match` or `exclude`.
pub(super) fn classic(block: &Part<'_>, flaws: &mut Flaws) {
    let (name, free) = (Shape::named("request.name"), Shape::default());
    for_each(block, &mut |part, keys| {
        let site = &mut flaws.at(&part.path, None);
        match keys {
            [.., "resources", "name" | "names" | "namespaces"]
            | [.., "subjects", "name" | "namespace"]
            | [.., "matchLabels", _] => constant::check(part.text(), Syntax::Glob, &name, site),
            [.., "annotations", _] => constant::check(part.text(), Syntax::Glob, &free, site),
            [.., "roles" | "clusterRoles"] => check_exact(part, flaws),
            [.., "matchExpressions"] => check_requirements(part, flaws),
            _ => {}
        }
    });
    let any = block.at(&["any"]);
    let tests = any.value.list_at(&[]).iter().filter_map(only_requirement);
    let help = "list the values in one `NotIn`";
    junction::check(Junction::Or, tests, help, &mut flaws.at(&any.path, None));
}

/// A CEL policy's `matchConstraints`, or a binding's `matchResources`.
pub(super) fn constraints(block: &Part<'_>, flaws: &mut Flaws) {
    for_each(block, &mut |part, keys| match keys {
        [.., "resourceNames"] | [.., "matchLabels", _] | [.., "matchExpressions", "values"] => {
            check_exact(part, flaws);
        }
        [.., "matchExpressions"] => check_requirements(part, flaws),
        _ => {}
    });
}

/// The globs by which a `verifyImages` entry or an ImageValidatingPolicy picks its images.
pub(super) fn images(entry: &Part<'_>, flaws: &mut Flaws) {
    let of_policy =
        entry.items(&["matchImageReferences"]).iter().map(|it| it.at(&["glob"])).collect();
    for glob in
        [entry.items(&["imageReferences"]), entry.items(&["skipImageReferences"]), of_policy]
            .concat()
    {
        let site = &mut flaws.at(&glob.path, None);
        constant::check(glob.text(), Syntax::Glob, &Shape::named(".image"), site);
    }
}

/// Visits everything in `block`, with the keys of its path.
fn for_each(block: &Part<'_>, visit: &mut dyn FnMut(&Part<'_>, &[&str])) {
    checks::walk(block.value, &mut block.path.clone(), &mut |path, value| {
        let keys = path.segments().iter().filter_map(|segment| match segment {
            Segment::Key(key) => Some(key.as_str()),
            Segment::Index(_) => None,
        });
        visit(&Part { value, path: path.clone() }, &keys.collect::<Vec<_>>());
    });
}

fn check_exact(name: &Part<'_>, flaws: &mut Flaws) {
    let text = name.text();
    if text.contains(['*', '^', '[', '|']) {
        let message = format!("`{text}` is taken literally here");
        let help = "list each value, or test it in a condition";
        flaws.at(&name.path, None).add(FlawKind::MisreadPattern, message, help, true);
    }
}

fn check_requirements(list: &Part<'_>, flaws: &mut Flaws) {
    let tests = list.value.list_at(&[]).iter().filter_map(requirement);
    let help = "list the values in one `In`";
    junction::check(Junction::And, tests, help, &mut flaws.at(&list.path, None));
}

fn requirement(source: &Value) -> Option<Test> {
    let operator = source.str_at(&["operator"]);
    matches!(operator, "In" | "NotIn").then(|| Test {
        subject: source.str_at(&["key"]).into(),
        is_negated: operator == "NotIn",
        values: source.list_at(&["values"]).iter().map(|it| it.str_at(&[]).into()).collect(),
        are_globs: false,
    })
}

/// A filter's one requirement. The rest of the filter is its subject, so that only twins pair up.
fn only_requirement(filter: &Value) -> Option<Test> {
    ["selector", "namespaceSelector"].into_iter().find_map(|selector| {
        let keys = ["resources", selector, "matchExpressions"];
        let [only] = filter.list_at(&keys) else { return None };
        let (test, mut rest) = (requirement(only)?, filter.clone());
        rest.remove_at(&keys);
        Some(Test { subject: format!("{selector} {} {rest}", test.subject), ..test })
    })
}
