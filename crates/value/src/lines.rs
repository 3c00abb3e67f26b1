//! Finds the line and the column of a byte, in a time that does not depend on the line's length: a
//! whole file of JSON is often one line.

use std::ops::Range;

use crate::Position;

const BLOCK_BYTES: usize = 128;

pub(crate) struct Lines {
    starts: Vec<usize>,
    /// For each block of the text, how many characters start before it.
    characters: Vec<usize>,
}

fn characters_in(bytes: &[u8]) -> usize {
    if bytes.is_ascii() {
        return bytes.len();
    }
    bytes.iter().filter(|byte| !matches!(byte, 0x80..0xc0)).count()
}

impl Lines {
    pub fn of(text: &str) -> Self {
        let after_breaks = memchr::memchr_iter(b'\n', text.as_bytes()).map(|index| index + 1);
        let totals = text.as_bytes().chunks(BLOCK_BYTES).scan(0, |total, block| {
            *total += characters_in(block);
            Some(*total)
        });
        Self {
            starts: [0].into_iter().chain(after_breaks).collect(),
            characters: [0].into_iter().chain(totals).collect(),
        }
    }

    /// The number of the line that `offset` is in, and its bytes without the line feed.
    pub fn find(&self, text: &str, offset: usize) -> (usize, Range<usize>) {
        let number = self.starts.partition_point(|start| *start <= offset);
        let start = self.starts.get(number - 1).copied().unwrap_or_default();
        (number, start..self.starts.get(number).map_or(text.len(), |next| next - 1))
    }

    pub fn position(&self, text: &str, offset: usize) -> Position {
        let before = |offset: usize| {
            let rest = text.as_bytes().get(offset - offset % BLOCK_BYTES..offset);
            self.characters.get(offset / BLOCK_BYTES).copied().unwrap_or_default()
                + rest.map_or(0, characters_in)
        };
        let (line, bytes) = self.find(text, offset);
        Position { line, column: 1 + before(offset) - before(bytes.start) }
    }
}

#[cfg(test)]
#[test]
fn every_place_is_where_counting_from_the_start_puts_it() {
    let text = ["a", "", &"é€😀x".repeat(90), &"b".repeat(3 * BLOCK_BYTES), "ü"].join("\n");
    let (lines, mut expected) = (Lines::of(&text), Position { line: 1, column: 1 });
    for (offset, character) in text.char_indices().chain([(text.len(), ' ')]) {
        assert_eq!(lines.position(&text, offset), expected);
        let (number, bytes) = lines.find(&text, offset);
        assert_eq!(text.get(bytes), text.lines().nth(number - 1));
        expected = match character {
            '\n' => Position { line: expected.line + 1, column: 1 },
            _ => Position { column: expected.column + 1, ..expected },
        };
    }
}
