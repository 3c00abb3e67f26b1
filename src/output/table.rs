use std::io::{self, Write};

use unicode_width::UnicodeWidthStr;

use super::{Palette, Tone, text};

/// Longer lines are wrapped at spaces.
const WIDEST_LINE: usize = 100;

pub fn result_columns(detailed: bool) -> impl Iterator<Item = &'static str> {
    ["ID", "POLICY", "RULE", "RESOURCE", "RESULT", "REASON"]
        .into_iter()
        .chain(detailed.then_some("MESSAGE"))
}

pub struct Cell {
    text: String,
    tone: Tone,
}

impl Cell {
    pub fn new(content: &str, tone: Tone) -> Self {
        let mut text = text::lines(content.trim_end()).replace('\t', "    ");
        if text.len() > WIDEST_LINE {
            text = text.lines().map(wrap).collect::<Vec<_>>().join("\n");
        }
        Self { text, tone }
    }

    fn width(&self) -> usize {
        self.text.lines().map(UnicodeWidthStr::width).max().unwrap_or_default()
    }
}

fn wrap(line: &str) -> String {
    let (mut wrapped, mut used) = (String::new(), 0);
    for word in line.split_inclusive(' ') {
        if used > 0 && used + word.width() > WIDEST_LINE {
            wrapped.push('\n');
            used = 0;
        }
        wrapped.push_str(word);
        used += word.width();
    }
    wrapped
}

/// A table in the style of Kyverno's.
pub struct Table {
    heading: Vec<Cell>,
    rows: Vec<Vec<Cell>>,
}

impl Table {
    pub fn new<'a>(heading: impl IntoIterator<Item = &'a str>) -> Self {
        Self {
            heading: heading.into_iter().map(|name| Cell::new(name, Tone::Heading)).collect(),
            rows: Vec::new(),
        }
    }

    /// The table of `apply` and `test`.
    pub fn of_results(detailed: bool) -> Self {
        Self::new(result_columns(detailed))
    }

    /// Adds a row that starts with its number.
    pub fn push_numbered(&mut self, cells: impl IntoIterator<Item = Cell>) {
        self.push(
            [Cell::new(&(self.rows.len() + 1).to_string(), Tone::Plain)].into_iter().chain(cells),
        );
    }

    /// Cells beyond the heading's are dropped.
    pub fn push(&mut self, cells: impl IntoIterator<Item = Cell>) {
        self.rows.push(cells.into_iter().take(self.heading.len()).collect());
    }

    pub fn write(&self, out: &mut dyn Write, palette: Palette) -> io::Result<()> {
        let mut widths: Vec<usize> = self.heading.iter().map(Cell::width).collect();
        for row in &self.rows {
            widths.iter_mut().zip(row).for_each(|(width, cell)| *width = cell.width().max(*width));
        }
        let rule = widths.iter().map(|width| "─".repeat(width + 2)).collect::<Vec<_>>().join("│");
        writeln!(out, "│{rule}│")?;
        write_row(out, &self.heading, &widths, palette)?;
        writeln!(out, "│{rule}│")?;
        self.rows.iter().try_for_each(|row| write_row(out, row, &widths, palette))?;
        writeln!(out, "│{rule}│")
    }
}

fn write_row(
    out: &mut dyn Write,
    row: &[Cell],
    widths: &[usize],
    palette: Palette,
) -> io::Result<()> {
    let mut columns: Vec<_> =
        row.iter().map(|cell| (cell.text.lines().peekable(), cell.tone)).collect();
    loop {
        for ((lines, tone), width) in columns.iter_mut().zip(widths) {
            let line = lines.next().unwrap_or_default();
            write!(
                out,
                "│ {}{} ",
                palette.paint(*tone, line),
                " ".repeat(width.saturating_sub(line.width()))
            )?;
        }
        writeln!(out, "│")?;
        if columns.iter_mut().all(|(lines, _)| lines.peek().is_none()) {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_with_wide_letters_and_several_lines() {
        let mut table = Table::new(["ID", "TEXT"]);
        table.push(["1", "소유자\nok", "dropped"].map(|text| Cell::new(text, Tone::Bad)));
        let mut out = Vec::new();
        Palette::remove_color();
        table.write(&mut out, Palette::for_stdout()).unwrap();
        let expected = "│────│────────│\n│ ID │ TEXT   │\n│────│────────│\n│ 1  │ 소유자 │\n│    │ ok     │\n│────│────────│\n";
        assert_eq!(String::from_utf8(out).unwrap(), expected);
    }
}
