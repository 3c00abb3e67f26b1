//! Changes a document's text to hold another value, and leaves the rest as it was written.
//!
//! A pass makes one kind of simple change to each map or list that differs, and the text is then
//! parsed again. So a change to an anchor's value reaches its aliases before they are looked at.

use std::ops::Range;

use super::write::to_flow;
use super::{Layout, Outline, comments, to_string_laid_out};
use crate::source::Section;
use crate::{Map, Str, Value, json};

const MAX_PASSES: usize = 100;

/// The text of `section`, changed so that it reads as `wanted`. `None` if no way to was found.
pub(crate) fn edit(section: &Section, file: &str, wanted: &Value) -> Option<String> {
    let original = section.text(file);
    let line_end = if original.contains("\r\n") { "\r\n" } else { "\n" };
    let ending = if original.ends_with('\n') { "" } else { line_end };
    let mut text = format!("{original}{ending}");
    for _ in 0..MAX_PASSES {
        let value = section.parse(&text).ok()?;
        if value == *wanted {
            return text.strip_suffix(ending).map(Into::into);
        }
        let outline = Outline::scan(&text);
        let mut pass = Pass {
            text: &text,
            comments: comments::spans(&text),
            is_json: section.is_json,
            steps: [None; 2],
            reach: Reach::Written,
            edits: Vec::new(),
        };
        pass.learn_steps(&outline);
        for reach in [Reach::Written, Reach::Merges, Reach::Aliases] {
            if pass.edits.is_empty() {
                pass.reach = reach;
                pass.node(&outline, false, &value, wanted)?;
            }
        }
        text = pass.result(line_end)?;
    }
    None
}

/// What a pass may change. Whatever takes its value from an anchor waits for the rest.
#[derive(Clone, Copy)]
enum Reach {
    Written,
    Merges,
    Aliases,
}

struct Pass<'a> {
    text: &'a str,
    comments: Vec<Range<usize>>,
    is_json: bool,
    /// By how much the document indents a map, and a list, under its key.
    steps: [Option<usize>; 2],
    reach: Reach,
    edits: Vec<(Range<usize>, String)>,
}

impl Pass<'_> {
    fn result(mut self, line_end: &str) -> Option<String> {
        self.edits.sort_by_key(|(range, _)| (range.start, range.end));
        let (mut result, mut done) = (String::new(), 0);
        for (range, text) in &self.edits {
            result += self.text.get(done..range.start)?;
            result += &text.replace('\n', line_end);
            done = range.end;
        }
        Some(result + self.text.get(done..)?).filter(|result| result != self.text)
    }

    fn learn_steps(&mut self, node: &Outline) {
        for member in node.members.iter().filter(|member| is_block(member)) {
            let depth = |key: &Range<usize>| {
                self.column(self.content_start(member)).checked_sub(self.column(key.start))
            };
            let step = member.key.as_ref().and_then(depth);
            let [of_maps, of_lists] = &mut self.steps;
            let known = if is_list(member) { of_lists } else { of_maps };
            *known = known.or(step);
            self.learn_steps(member);
        }
    }

    fn node(&mut self, node: &Outline, in_flow: bool, old: &Value, new: &Value) -> Option<()> {
        let is_alias = self.slice(node.value.clone()).starts_with('*') && node.members.is_empty();
        let waits = match self.reach {
            Reach::Written => is_alias || node.members.iter().any(is_merge),
            Reach::Merges => is_alias,
            Reach::Aliases => false,
        };
        match (old, new) {
            _ if old == new || waits => Some(()),
            (_, Value::Map(map)) if let Some(key) = wrapping_key(old, map) => {
                self.wrap(node, in_flow, Some(key), new)
            }
            (Value::Map(_) | Value::String(_), Value::List(items)) if items.len() == 1 => {
                self.wrap(node, in_flow, None, new)
            }
            (Value::Map(old), Value::Map(new)) if !node.members.is_empty() && !new.is_empty() => {
                self.map(node, old, new)
            }
            (Value::List(old), Value::List(new)) if !node.members.is_empty() && !new.is_empty() => {
                self.list(node, old, new)
            }
            _ => self.replace(node, in_flow, old, new),
        }
    }

    fn map(&mut self, node: &Outline, old: &Map, new: &Map) -> Option<()> {
        let written = |key: &Str| node.members.iter().rfind(|it| it.name.as_ref() == Some(key));
        let changed = Vec::from_iter(new.iter().filter(|(key, it)| old.get(key) != Some(it)));
        let added = Vec::from_iter(changed.iter().filter(|(key, _)| written(key).is_none()));
        let is_gone = |member: &Outline| {
            !is_merge(member) && member.name.as_ref().is_some_and(|key| !new.contains_key(key))
        };
        for member in node.members.iter().filter(|member| is_gone(member)) {
            let (name, span) = (member.name.as_ref()?, member.key.clone()?);
            let was = old.get(name)?;
            let heir = added.iter().find(|(key, it)| key.starts_with(&**name) || holds(it, was));
            if let Some((key, _)) = heir {
                self.edits.push((span.clone(), self.quoted_like(span, &key.clone().into())));
                return Some(());
            }
        }
        if let Some((key, value)) = added.first() {
            // What comes after a `<<` overrides it.
            let precedes = |it: &Outline| it.name.as_ref().is_some_and(|name| name < key);
            let sorted = node.members.iter().take_while(|it| precedes(it)).count();
            let index = sorted.max(node.members.iter().rposition(is_merge).map_or(0, |at| at + 1));
            let block = Map::from_iter([(key.clone(), value.clone())]).into();
            let flow = format!("{}: {}", self.flow(&key.clone().into()), self.flow(value));
            return self.add(node, index, &block, &flow);
        }
        let gone = Vec::from_iter(node.members.iter().map(is_gone));
        if gone.contains(&true) {
            return self.remove(node, &gone);
        }
        changed.iter().try_for_each(|(key, value)| {
            self.node(written(key)?, node.is_flow, old.get(key)?, value)
        })
    }

    fn list(&mut self, node: &Outline, old: &[Value], new: &[Value]) -> Option<()> {
        if let Some(more) = new.get(old.len()..).filter(|more| !more.is_empty()) {
            let flow = Vec::from_iter(more.iter().map(|item| self.flow(item))).join(", ");
            return self.add(node, old.len(), &more.to_vec().into(), &flow);
        }
        if old.len() > new.len() {
            let (mut surplus, mut rest) = (old.len() - new.len(), new.iter().peekable());
            let is_gone = |item| {
                let is_gone = rest.next_if(|next| surplus == 0 || resembles(item, next)).is_none();
                surplus -= usize::from(is_gone);
                is_gone
            };
            return self.remove(node, &Vec::from_iter(old.iter().map(is_gone)));
        }
        let mut members = node.members.iter().zip(old.iter().zip(new));
        members.try_for_each(|(member, (old, new))| self.node(member, node.is_flow, old, new))
    }

    /// Puts members before the one at `index`: those of `block`, or between brackets, `flow`.
    fn add(&mut self, node: &Outline, index: usize, block: &Value, flow: &str) -> Option<()> {
        let neighbour = node.members.get(index.saturating_sub(1))?;
        let (start, end) = (self.start(node, neighbour), neighbour.value.end);
        let new_line = new_line(self.column(start));
        let gap = if self.starts_line(start) { &new_line } else { " " };
        let print = |value: &Value| to_string_laid_out(value, &Layout::default());
        let lines = match block.as_list() {
            Some(items) => {
                let item = |item| format!("- {}\n", print(item).trim_end().replace('\n', "\n  "));
                items.iter().map(item).collect()
            }
            None => print(block),
        };
        let lines = lines.trim_end().replace('\n', &new_line);
        match (node.is_flow, index) {
            (true, 0) => self.insert(start, format!("{flow},{gap}")),
            (true, _) => self.insert(end, format!(",{gap}{flow}")),
            (false, 0) => self.insert(start, lines + &new_line),
            (false, _) => self.insert(self.line_end(end), new_line + &lines),
        }
        Some(())
    }

    fn remove(&mut self, node: &Outline, gone: &[bool]) -> Option<()> {
        let last_kept = gone.iter().rposition(|is_gone| !is_gone)?;
        for (index, member) in node.members.iter().enumerate() {
            if gone.get(index) != Some(&true) {
                continue;
            }
            let (start, end) = (self.start(node, member), member.value.end);
            if !node.is_flow && self.starts_line(start) {
                self.cut(self.line_start(start)..self.next_line(end));
            } else if index > last_kept {
                self.cut(node.members.get(index - 1)?.value.end..end);
            } else {
                self.cut(start..self.start(node, node.members.get(index + 1)?));
                if !node.is_flow {
                    // The next member has moved up beside the dash.
                    break;
                }
            }
        }
        Some(())
    }

    /// Makes `node` the value of `key` in a new map, or without a key, the item of a new list.
    fn wrap(
        &mut self,
        node: &Outline,
        in_flow: bool,
        key: Option<&Str>,
        new: &Value,
    ) -> Option<()> {
        let opener = key.map_or("-".into(), |key| self.flow(&key.clone().into()) + ":");
        if in_flow || node.is_flow {
            let (open, close) = key.map_or(("[".into(), "]"), |_| (format!("{{{opener} "), "}"));
            self.insert(node.value.start, open);
            self.insert(node.value.end, close.into());
            return Some(());
        }
        let Some(colon) = self.after_colon(node) else {
            return self.replace(node, in_flow, &Value::Null, new);
        };
        let [map_step, list_step] = self.steps.map(|step| step.unwrap_or(2));
        let outer = self.column(node.key.as_ref()?.start) + key.map_or(list_step, |_| map_step);
        if !is_block(node) {
            if self.slice(colon..node.value.end).contains('\n') {
                return self.replace(node, in_flow, &Value::Null, new);
            }
            self.insert(colon, new_line(outer) + &opener);
            return Some(());
        }
        let inner = outer + key.map_or(2, |_| if is_list(node) { list_step } else { map_step });
        let start = self.content_start(node);
        let (column, mut line) = (self.column(start), self.next_line(colon));
        if key.is_some() {
            self.insert(self.line_end(colon), new_line(outer) + &opener);
        }
        while line < node.value.end {
            let text = self.slice(line..self.line_end(line));
            let indent = text.len() - text.trim_start_matches(' ').len();
            if key.is_none() && line + column == start {
                self.edits.push((line..start, " ".repeat(outer) + "- "));
            } else if !text.is_empty() {
                let inner = if key.is_none() && line < start { outer } else { inner };
                let shifted = (indent + inner).saturating_sub(column);
                self.edits.push((line..line + indent, " ".repeat(shifted)));
            }
            line = self.next_line(line);
        }
        Some(())
    }

    fn replace(&mut self, node: &Outline, in_flow: bool, old: &Value, new: &Value) -> Option<()> {
        let range = self.content_start(node)..node.value.end;
        let text = self.quoted_like(range.clone(), new);
        // A block, or a value that is left out, has no span that a line could take the place of.
        let has_no_span = |colon: &usize| {
            old.is_null() || !in_flow && self.slice(*colon..range.end).contains('\n')
        };
        let (range, text) = match self.after_colon(node).filter(has_no_span) {
            Some(colon) => (colon..range.end.max(colon), format!(" {text}")),
            None => (range, text),
        };
        self.insert(range.start, text);
        self.cut(range);
        Some(())
    }

    fn insert(&mut self, at: usize, text: String) {
        self.edits.push((at..at, text));
    }

    /// Deletes `range`. Its comments move above the line on which it starts.
    fn cut(&mut self, range: Range<usize>) {
        let line = self.line_start(range.start);
        let indent =
            " ".repeat(self.slice(line..range.end).bytes().take_while(|it| *it == b' ').count());
        let first = self.comments.partition_point(|span| span.start < range.start);
        let within = self.comments.iter().skip(first).take_while(|span| span.start < range.end);
        let kept = within.map(|span| format!("{indent}{}\n", self.slice(span.clone())));
        self.insert(line, kept.collect());
        self.edits.push((range, String::new()));
    }

    fn flow(&self, value: &Value) -> String {
        if self.is_json { json::to_string(value) } else { to_flow(value) }
    }

    /// `value` on one line, and if it is a string, in the quotes that `range` has.
    fn quoted_like(&self, range: Range<usize>, value: &Value) -> String {
        let quote = self.slice(range).chars().next().filter(|it| matches!(it, '\'' | '"'));
        let is_simple =
            |text: &&str| !text.contains(|c: char| c.is_control() || "'\"\\".contains(c));
        match quote.zip(value.as_str().filter(is_simple)) {
            Some((quote, text)) => format!("{quote}{text}{quote}"),
            None => self.flow(value),
        }
    }

    /// Where `member` of `node` starts, with its key or dash.
    fn start(&self, node: &Outline, member: &Outline) -> usize {
        let content = || self.content_start(member);
        if !is_block(node) || member.key.is_some() {
            return member.key.as_ref().map_or_else(content, |key| key.start);
        }
        let is_dash = |at: &usize| {
            let comment = self.comments.get(self.comments.partition_point(|it| it.end <= *at));
            self.text.as_bytes().get(at + 1).is_some_and(u8::is_ascii_whitespace)
                && !comment.is_some_and(|comment| comment.contains(at))
        };
        self.slice(0..content()).rmatch_indices('-').map(|(at, _)| at).find(is_dash).unwrap_or(0)
    }

    fn content_start(&self, node: &Outline) -> usize {
        let first = node.members.first().filter(|_| is_block(node));
        first.map_or(node.value.start, |first| self.start(node, first))
    }

    fn after_colon(&self, node: &Outline) -> Option<usize> {
        let rest = self.text.get(node.key.as_ref()?.end..)?.trim_ascii_start().strip_prefix(':')?;
        Some(self.text.len() - rest.len())
    }

    fn line_start(&self, at: usize) -> usize {
        self.slice(0..at).rfind('\n').map_or(0, |end| end + 1)
    }

    fn next_line(&self, at: usize) -> usize {
        self.slice(at..self.text.len()).find('\n').map_or(self.text.len(), |end| at + end + 1)
    }

    fn line_end(&self, at: usize) -> usize {
        at + self.slice(at..self.next_line(at)).trim_end_matches(['\r', '\n']).len()
    }

    fn column(&self, at: usize) -> usize {
        at - self.line_start(at)
    }

    fn starts_line(&self, at: usize) -> bool {
        self.slice(self.line_start(at)..at).trim_ascii().is_empty()
    }

    fn slice(&self, range: Range<usize>) -> &str {
        self.text.get(range).unwrap_or_default()
    }
}

fn new_line(indent: usize) -> String {
    format!("\n{}", " ".repeat(indent))
}

fn is_block(node: &Outline) -> bool {
    !node.is_flow && !node.members.is_empty()
}

fn is_list(node: &Outline) -> bool {
    node.members.first().is_some_and(|first| first.key.is_none())
}

fn is_merge(member: &Outline) -> bool {
    member.name.as_deref() == Some("<<")
}

/// Whether `outer` is `inner`, or maps and lists around nothing else.
fn holds(outer: &Value, inner: &Value) -> bool {
    outer == inner || only_member(outer).is_some_and(|member| holds(member, inner))
}

fn only_member(value: &Value) -> Option<&Value> {
    match (value.as_list(), value.as_map().map(Map::entries)) {
        (Some([member]), _) | (_, Some([(_, member)])) => Some(member),
        _ => None,
    }
}

/// The only key of `new`, if `old` has moved under it, whole or in part.
fn wrapping_key<'m>(old: &Value, new: &'m Map) -> Option<&'m Str> {
    let [(key, value)] = new.entries() else { return None };
    let is_part = |value: &Value| {
        let is_old = |(key, value): &(Str, Value)| old.get(key) == Some(value);
        value.as_map().is_some_and(|map| !map.is_empty() && map.iter().all(is_old))
    };
    let has_moved = match old {
        Value::Null => false,
        Value::Map(_) => is_part(value) || matches!(value.as_list(), Some([item]) if is_part(item)),
        _ => true,
    };
    has_moved.then_some(key)
}

/// Whether `new` may be what `old` became, though its keys were renamed and its lists changed.
fn resembles(old: &Value, new: &Value) -> bool {
    let (Some(old), Some(new)) = (old.as_map(), new.as_map()) else { return old == new };
    new.values().all(|value| value.as_list().is_some() || old.values().any(|it| it == value))
}
