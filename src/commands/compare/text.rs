//! A comparison for a terminal, with the answer last.

use std::io::{self, Write};

use super::outline::{Group, Outline};
use crate::output::text::line;
use crate::output::{Cell, Palette, Table, Tone};

const MOST_ITEMS: usize = 3;

pub fn write(out: &mut dyn Write, outline: &Outline, palette: Palette) -> io::Result<()> {
    writeln!(out, "{}", line(&outline.subject))?;
    for section in &outline.sections {
        writeln!(out, "\n{}", palette.paint(Tone::Heading, section.title))?;
        section.lines.iter().try_for_each(|text| writeln!(out, "  {}", line(text)))?;
        section.groups.iter().try_for_each(|group| write_group(out, group, palette))?;
        if let [heading, rows @ ..] = section.table.as_slice() {
            let mut table = Table::new(heading.iter().map(String::as_str));
            rows.iter()
                .for_each(|row| table.push(row.iter().map(|cell| Cell::new(cell, Tone::Plain))));
            writeln!(out)?;
            table.write(out, palette)?;
        }
    }
    let tone = if outline.is_yes { Tone::Good } else { Tone::Bad };
    writeln!(out, "\n{}\n{}", outline.figure, palette.paint(tone, line(&outline.answer)))?;
    outline.reasons.iter().try_for_each(|reason| writeln!(out, "  {reason}"))
}

fn write_group(out: &mut dyn Write, group: &Group, palette: Palette) -> io::Result<()> {
    writeln!(out, "  {}: {}", palette.paint(group.tone, line(&group.label)), line(&group.title))?;
    group.notes.iter().try_for_each(|note| writeln!(out, "      {}", line(note)))?;
    group
        .items
        .iter()
        .take(MOST_ITEMS)
        .try_for_each(|item| writeln!(out, "    - {}", line(item)))?;
    match group.items.len().saturating_sub(MOST_ITEMS) {
        0 => Ok(()),
        more => writeln!(out, "    - and {more} more, which -o html and -o json list"),
    }
}
