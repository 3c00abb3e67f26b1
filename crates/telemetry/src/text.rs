use kanon_value::Str;

/// Cuts `text` to `limit` bytes, between characters, and marks the cut.
pub fn shortened(text: Str, limit: usize) -> Str {
    if text.len() <= limit {
        return text;
    }
    format!(
        "{}...",
        text.get(..text.floor_char_boundary(limit.saturating_sub(3))).unwrap_or_default()
    )
    .into()
}
