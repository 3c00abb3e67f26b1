//! The comments of a document, and what each is about.

use std::ops::Range;

use granit_parser::Event;

use super::Outline;
use super::read::parser;
use crate::{FieldPath, Segment};

/// Where the comments of `text` are, in order, each from its `#` to the end of its line.
pub(super) fn spans(text: &str) -> Vec<Range<usize>> {
    let events = parser(text, true).map_while(Result::ok);
    let comments = events.filter(|(event, _)| matches!(event, Event::Comment { .. }));
    let mut spans: Vec<_> = comments.filter_map(|(_, span)| span.byte_range()).collect();
    spans.sort_by_key(|span| span.start);
    spans
}

/// The comments of the document at `range` of `file`, each with its subject.
pub(crate) fn comments(
    file: &str,
    range: Range<usize>,
    outline: &Outline,
) -> Vec<(FieldPath, String)> {
    let mut subjects = Vec::new();
    add_subjects(outline, &FieldPath::root(), &mut subjects);
    let text = file.get(range.clone()).unwrap_or_default();
    let with_subject = |span: Range<usize>| {
        let line = text.get(..span.start)?.rfind('\n').map_or(0, |end| end + 1);
        let next = subjects.partition_point(|(start, _)| *start < line);
        let subject = subjects.get(next).filter(|(start, _)| next > 0 || *start < span.start);
        Some((subject.map(|(_, path)| path.clone()).unwrap_or_default(), words(text.get(span)?)?))
    };
    let header = header(file.get(..range.start).unwrap_or_default());
    let header = header.map(|words| (FieldPath::root(), words));
    header.chain(spans(text).into_iter().filter_map(with_subject)).collect()
}

/// The comments above a file's first `---`, if `before` holds no document.
fn header(before: &str) -> impl Iterator<Item = String> {
    let lines = || before.lines().map(|line| line.strip_prefix("---").unwrap_or(line).trim_start());
    let is_header = lines().all(|line| line.is_empty() || line.starts_with(['#', '%']));
    lines().take_while(move |_| is_header).filter_map(words)
}

fn words(comment: &str) -> Option<String> {
    let text = comment.strip_prefix('#')?;
    Some(text.strip_prefix(' ').unwrap_or(text).trim_end().into())
}

/// Every key and list item with where it starts, in source order.
fn add_subjects(outline: &Outline, path: &FieldPath, subjects: &mut Vec<(usize, FieldPath)>) {
    for (index, member) in outline.members.iter().enumerate() {
        let path = path.join(member.name.clone().map_or(Segment::Index(index), Segment::Key));
        subjects.push((member.key.as_ref().unwrap_or(&member.value).start, path.clone()));
        add_subjects(member, &path, subjects);
    }
}
