//! Where each value of a document was written.

use std::ops::Range;

use granit_parser::{Event, ScalarStyle, Span, StructureStyle};

use super::read::{key, parser, scalar};
use crate::{Segment, Str};

/// The byte ranges of a value and of its members. An alias has no members.
#[derive(Debug, Default)]
pub(crate) struct Outline {
    pub key: Option<Range<usize>>,
    pub value: Range<usize>,
    pub name: Option<Str>,
    pub members: Vec<Outline>,
    /// Whether it is a list or map between brackets.
    pub is_flow: bool,
}

struct Open {
    outline: Outline,
    is_map: bool,
    /// The key whose value comes next.
    key: Option<Outline>,
}

impl Outline {
    /// `text` has been parsed before. Should it be JSON that is not YAML, the outline is partial.
    pub fn scan(text: &str) -> Self {
        let mut open = Vec::<Open>::new();
        for (event, span) in parser(text, false).map_while(Result::ok) {
            let mut outline = Self { value: trimmed(text, &span), ..Self::default() };
            match event {
                Event::SequenceStart { style, .. } | Event::MappingStart { style, .. } => {
                    let is_map = matches!(event, Event::MappingStart { .. });
                    outline.is_flow = style == StructureStyle::Flow;
                    open.push(Open { outline, is_map, key: None });
                    continue;
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                    let Some(closed) = open.pop() else { continue };
                    let end = outline.value.end;
                    outline = closed.outline;
                    if outline.is_flow {
                        outline.value.end = outline.value.end.max(end);
                    }
                }
                Event::Scalar { value, style, tag, .. } => {
                    if open.last().is_some_and(|parent| parent.is_map && parent.key.is_none()) {
                        let value = scalar(
                            &value,
                            matches!(style, ScalarStyle::Plain { .. }),
                            tag.as_deref(),
                        );
                        outline.name = value.and_then(key).ok();
                    }
                }
                Event::Alias { .. } => {}
                _ => continue,
            }
            match open.last_mut() {
                Some(parent) => parent.add(outline),
                None => return outline,
            }
        }
        open.into_iter().next().map(|root| root.outline).unwrap_or_default()
    }

    /// Follows `path` as far as it exists.
    pub fn nearest<'p>(&self, path: impl Iterator<Item = &'p Segment>) -> &Self {
        let mut outline = self;
        for segment in path {
            let member = match segment {
                Segment::Key(key) => {
                    outline.members.iter().rfind(|member| member.name.as_ref() == Some(key))
                }
                Segment::Index(index) => outline.members.get(*index).filter(|it| it.key.is_none()),
            };
            let Some(member) = member else { break };
            outline = member;
        }
        outline
    }
}

impl Open {
    fn add(&mut self, mut member: Outline) {
        let extent = &mut self.outline.value;
        extent.start = extent.start.min(member.value.start);
        extent.end = extent.end.max(member.value.end);
        if self.is_map {
            let Some(key) = self.key.take() else {
                self.key = Some(member);
                return;
            };
            (member.name, member.key) = (key.name, Some(key.value));
        }
        self.outline.members.push(member);
    }
}

/// The span without the white space that trails a block scalar.
fn trimmed(text: &str, span: &Span) -> Range<usize> {
    let range = span.byte_range().unwrap_or_default();
    range.start..range.start + text.get(range).unwrap_or_default().trim_ascii_end().len()
}
