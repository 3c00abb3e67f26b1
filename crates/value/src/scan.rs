//! A step that the hand-written parsers of this crate share.

/// Splits off the start of `text` for as long as `wanted` holds.
pub(crate) fn take_while<'t>(text: &mut &'t str, wanted: impl Fn(char) -> bool) -> &'t str {
    let (taken, rest) = text.split_at(text.find(|c| !wanted(c)).unwrap_or(text.len()));
    *text = rest;
    taken
}
