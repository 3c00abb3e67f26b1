//! What can be wrong with the two sides of a comparison, in whichever language.

use kanon_api::schema::Type;
use kanon_value::Quantity;

use super::constant::{self, Syntax};
use super::{FlawKind, Shape, Site};

/// Maps and fields of Kubernetes' own kinds that hold quantities. Other scalars may be numbers.
const QUANTITIES: &[&str] = &[
    ".allocatable.",
    ".capacity.",
    ".hard.",
    ".limits.",
    ".limits[].",
    ".overhead.",
    ".requests.",
    ".sizeLimit",
    ".used.",
];

/// Checks each string that the policy writes for `written` against `field`.
pub(super) fn check_constants(field: &Shape, written: &Shape, syntax: Syntax, site: &mut Site<'_>) {
    for text in written.written() {
        constant::check(text, syntax, field, site);
    }
}

/// For a language whose `==` knows only strings.
pub(super) fn check_equality(left: &Shape, right: &Shape, site: &mut Site<'_>) {
    for (field, written) in [(left, right), (right, left)] {
        check_constants(field, written, Syntax::Exact, site);
        for text in written.written().iter().filter(|_| is_quantity(field) && field.is_built_in()) {
            let stored = text.parse::<Quantity>().map(|amount| amount.to_string());
            if let Some(stored) =
                stored.ok().filter(|it| it != text.as_str() && !field.has_constant(text))
            {
                let message =
                    format!("{} is compared as a string, and is never `{text}`", field.label());
                let help = format!("Kubernetes writes that quantity as `{stored}`");
                site.add(FlawKind::QuantityAsString, message, help, true);
            }
        }
    }
}

/// For a language whose `<` knows no quantities. `help` names what does.
pub(super) fn check_order(left: &Shape, right: &Shape, help: &str, site: &mut Site<'_>) {
    let has_unit = |text: &str| {
        text.starts_with(|first: char| first.is_ascii_digit())
            && text.ends_with(char::is_alphabetic)
            && text.parse::<Quantity>().is_ok()
    };
    let field = [left, right].into_iter().find(|side| is_quantity(side)).map(Shape::label);
    let written = left.written().iter().chain(right.written()).find(|text| has_unit(text));
    let what = written.map(|text| format!("`{text}`"));
    if let Some(what) = what.or(field.map(|label| label.trim_start_matches('.').into())) {
        let message = format!("{what} is a quantity, but is compared as a string");
        site.add(FlawKind::QuantityAsString, message, help, true);
    }
}

fn is_quantity(field: &Shape) -> bool {
    let has = |marks: &[&str]| marks.iter().any(|mark| field.label().contains(mark));
    match field.value_type() {
        Some(Type::Scalar) => has(QUANTITIES),
        None => has(&[".resources.limits.", ".resources.requests."]),
        Some(_) => false,
    }
}

/// Reports a list on one side and a single value on the other.
pub(super) fn check_list(left: &Shape, right: &Shape, help: &str, site: &mut Site<'_>) -> bool {
    let is_mistake = |list: &Shape, single: &Shape| {
        // `list || ''` is compared with `''` to see whether it is there.
        let is_default = single.constants().iter().any(|text| list.has_constant(text));
        list.is_list() && single.is_single() && !is_default
    };
    let sides = [(left, right), (right, left)];
    let Some((list, _)) = sides.into_iter().find(|(a, b)| is_mistake(a, b)) else { return false };
    let message = match list.label().trim_start_matches('.') {
        "" => "a list is compared with a single value".into(),
        label => format!("{label} gives a list, but is compared with a single value"),
    };
    site.add(FlawKind::ListAsValue, message, help, true);
    true
}
