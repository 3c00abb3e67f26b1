//! Keeps messages short, since they may quote any part of a policy or an object.

use std::fmt::{self, Write};

pub const MAX_BYTES: usize = 32 << 10;
/// Ends a message that was cut.
pub const CUT_MARK: &str = " [message cut]";

/// `message`, cut at [`MAX_BYTES`]. What lies beyond is not formatted.
pub fn abridged(message: impl fmt::Display) -> String {
    cut(message, MAX_BYTES)
}

/// `message`, cut at `limit` bytes.
pub fn cut(message: impl fmt::Display, limit: usize) -> String {
    let mut text = Limited { text: String::new(), limit };
    if write!(text, "{message}").is_err() {
        text.text.push_str(CUT_MARK);
        text.text.shrink_to_fit();
    }
    text.text
}

struct Limited {
    text: String,
    limit: usize,
}

impl Write for Limited {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        let end = more.floor_char_boundary(self.limit - self.text.len());
        self.text.push_str(more.get(..end).unwrap_or_default());
        if end == more.len() { Ok(()) } else { Err(fmt::Error) }
    }
}
