//! Tells globs and regular expressions from text that only has their characters.

use super::Shape;
use super::constant::Syntax;

/// Fields of Kubernetes' own kinds in which a `*` is ordinary data.
const HOLD_STARS: &[&str] = &[
    "apiGroups",
    "apiVersions",
    "args",
    "command",
    "nonResourceURLs",
    "resourceNames",
    "resources",
    "value",
    "verbs",
];
/// Fields of any kind that hold a name.
const NAMES: &[&str] = &[
    ".image",
    ".metadata.name",
    ".metadata.namespace",
    ".serviceAccountName",
    "ClassName",
    "request.name",
    "request.namespace",
    ".userInfo.username",
    ".userInfo.groups",
];

fn path(field: &Shape) -> &str {
    field.label().trim_end_matches("[]")
}

fn last_key(field: &Shape) -> &str {
    path(field).rsplit('.').next().unwrap_or_default()
}

fn is_label(field: &Shape) -> bool {
    [".labels.", ".matchLabels.", ".nodeSelector."].iter().any(|it| field.label().contains(it))
}

/// Whether the field's values have none of the characters of globs and regular expressions.
pub(super) fn holds_name(field: &Shape) -> bool {
    let is_free = [".annotations.", ".data."].iter().any(|it| field.label().contains(it));
    let is_named = NAMES.iter().any(|end| path(field).ends_with(end))
        || (field.is_built_in() && matches!(last_key(field), "name" | "namespace"));
    is_label(field) || !field.enum_values().is_empty() || (is_named && !is_free)
}

/// Whether `text`, which is compared literally with `field`, was meant as a glob.
pub(super) fn is_glob(text: &str, syntax: Syntax, field: &Shape) -> bool {
    if !text.contains('*') {
        return text.contains('?') && text.contains(char::is_alphanumeric) && holds_name(field);
    }
    // A lone star is how RBAC and many others say "all".
    if !text.contains(char::is_alphanumeric) {
        return syntax == Syntax::Exact && (is_label(field) || last_key(field) == "image");
    }
    let is_host = text.starts_with("*.") || text.contains("//*.");
    let is_data = HOLD_STARS.contains(&last_key(field))
        || [".paths[].", ".data."].iter().any(|it| field.label().contains(it));
    let is_media_type_or_schedule = text.contains(char::is_whitespace)
        || ["text/*", "image/*", "application/*"].iter().any(|it| text.contains(it));
    // What a custom kind does with a star is its own business.
    holds_name(field) || (field.is_built_in() && !is_host && !is_data && !is_media_type_or_schedule)
}

/// Whether `text`, which is not read as a regular expression, was meant as one.
pub(super) fn is_regex(text: &str, field: &Shape) -> bool {
    let has = |marks: &[&str]| marks.iter().any(|mark| text.contains(mark));
    let has_class = has(&["[a-z", "[A-Z", "[0-9", "[a-f", "[1-9", "\\d+", "\\d{", "\\w+"]);
    let (starts, ends) = (text.starts_with('^'), text.ends_with('$'));
    if holds_name(field) {
        // In `registry.*` the dot may be meant.
        let has_any = text.starts_with(".*") || has(&["/.*", "-.*", ":.*", ".+"]);
        let has_group = has(&["("]) && has(&["|"]) && has(&[")"]);
        return text.len() > 1
            && (starts || ends || has_class || has_any || has_group || has(&["\\."]));
    }
    let label = field.label().to_ascii_lowercase();
    let holds_regex = ["regex", "pattern", "match", "expr", ".paths[]."];
    let is_anchored = starts && (ends || has(&[".*", ".+", "\\."]));
    (is_anchored || has_class)
        && !text.contains(char::is_whitespace)
        && !holds_regex.iter().any(|word| label.contains(word))
}

/// Whether `text`, which is read as a regular expression, was meant as a glob.
pub(super) fn is_glob_for_regex(text: &str) -> bool {
    let plain = text.trim_start_matches('^').replace("\\.", "_");
    if plain.starts_with('*') {
        return true;
    }
    if plain.contains(['[', '(', '\\', '+', '{']) || plain.contains(".*") {
        return false;
    }
    // Few mean to repeat a separator, or the last letter of a word.
    let mut pieces = plain.rsplit('*').skip(1);
    pieces.any(|before| {
        (before.len() > 1 && before.ends_with(['/', ':', '-']))
            || before.chars().rev().take_while(char::is_ascii_alphabetic).count() > 2
    })
}
