//! Finds the line of a Helm template that made a field.

use std::path::Path;

use kanon_advisor::address::Address;
use kanon_value::{Document, FieldPath, Source};
use similar::{Algorithm, DiffOp, capture_diff_slices};

use super::helm::Chart;
use super::origin::lines_of;
use crate::diagnostic::Location;

/// Where it starts, and its text without the indentation.
type Line<'a> = (usize, &'a str);

/// A field that comes from an included template or from the values gets its nearest parent's line.
pub(super) fn locate(
    chart: &Chart,
    path: &Path,
    document: &Document,
    field: &Address,
) -> Option<Location> {
    let template =
        chart.folder.place.join(path.strip_prefix(&chart.folder.path).ok()?).source().ok()?;
    let whole = document.span(&FieldPath::root());
    let made =
        Vec::from_iter(lines_of(document.source(), whole.start).take_while(|it| it.0 < whole.end));
    let (written, made_keys) =
        (Vec::from_iter(lines_of(&template, 0)), keys(document.source(), &made));
    let aligned =
        written.split(|it| it.1 == "---").map(|section| align(&made_keys, &template, section));
    // Of the template's documents, that whose values agree best. A computed value says nothing.
    let agreement = |pairs: &Vec<(usize, Line<'_>)>| -> isize {
        let score = |(line, (_, text)): &(usize, Line<'_>)| match made.get(*line) {
            Some(own) if own.1 == *text => 2,
            _ if text.contains("{{") => 1,
            _ => -4,
        };
        pairs.iter().map(score).sum()
    };
    let pairs = aligned.rev().max_by_key(agreement)?;
    let mut path = field.nearest_in(&document.value);
    let (start, text) = loop {
        let offset = document.key_span(&path).start;
        let line = made.partition_point(|it| it.0 <= offset).saturating_sub(1);
        match pairs.iter().find(|it| it.0 == line) {
            Some((_, found)) => break found,
            None if path.pop().is_none() => break written.iter().find(|it| !it.1.is_empty())?,
            None => {}
        }
    };
    Some(Location::new(&template, *start..start + text.len()))
}

/// Each line's column and key.
fn keys<'a>(source: &Source, lines: &[Line<'a>]) -> Vec<(usize, &'a str)> {
    let key = |(start, text): &Line<'a>| {
        (source.position(*start).column, text.split(':').next().unwrap_or(text))
    };
    lines.iter().map(key).collect()
}

/// The lines of `section` that have a counterpart, each after that one's number.
fn align<'a>(
    made: &[(usize, &'a str)],
    template: &Source,
    section: &[Line<'a>],
) -> Vec<(usize, Line<'a>)> {
    let changes = capture_diff_slices(Algorithm::Myers, made, &keys(template, section));
    let equal = changes.into_iter().filter(|it| matches!(it, DiffOp::Equal { .. }));
    let pairs = equal.flat_map(|it| it.old_range().zip(it.new_range()));
    pairs.filter_map(|(made, written)| Some((made, *section.get(written)?))).collect()
}
