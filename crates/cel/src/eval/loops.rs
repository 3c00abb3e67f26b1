//! Comprehensions, run as plain loops.

use super::node::{Loop, Node};
use super::tree::{Binding, Frame, Scope, Vote, truth};
use crate::ast::Macro;
use crate::error::{Fallible, fail};
use crate::library::sort_by_keys;
use crate::val::{List, Map, Outcome, Val, text};
use crate::{EvalError, Evaluation};

/// What a loop runs over, and where.
#[derive(Clone, Copy)]
struct Walk<'s, 'a> {
    range: Val<'a>,
    length: usize,
    has_second: bool,
    outer: Scope<'s, 'a>,
}

impl<'a> Walk<'_, 'a> {
    /// The values of the first variable and of the second.
    #[inline]
    fn at(self, index: usize) -> (Val<'a>, Val<'a>) {
        let pair = match self.range {
            Val::List(list) if self.has_second => list.get(index).map(|it| (Val::count(index), it)),
            Val::List(list) => list.get(index).map(|item| (item, item)),
            Val::Map(map) => map.entry(index),
            _ => None,
        };
        pair.unwrap_or((Val::Null, Val::Null))
    }
}

impl<'a> Evaluation<'a> {
    pub(super) fn comprehension<const TRACE: bool>(
        &self,
        comprehension: &'a Loop,
        outer: Scope<'_, 'a>,
    ) -> Outcome<'a> {
        let Loop { kind, has_second, ref body, .. } = *comprehension;
        let range = self.eval::<TRACE>(&comprehension.range, outer)?;
        if matches!(kind, Macro::OptMap | Macro::OptFlatMap) {
            return self.map_optional::<TRACE>(kind, range, body, outer);
        }
        let walk = Walk { range, length: length(range, has_second)?, has_second, outer };
        match kind {
            Macro::All | Macro::Exists => self.quantify::<TRACE>(walk, body, kind == Macro::Exists),
            _ => self.gather::<TRACE>(walk, comprehension),
        }
    }

    fn map_optional<const TRACE: bool>(
        &self,
        kind: Macro,
        optional: Val<'a>,
        body: &'a Node,
        outer: Scope<'_, 'a>,
    ) -> Outcome<'a> {
        let value = match optional {
            Val::Optional(Some(value)) => *value,
            Val::Optional(None) => return Ok(optional),
            other => return fail!("no such overload: hasValue({})", other.type_name()),
        };
        let mapped =
            self.eval::<TRACE>(body, Some(&Frame { binding: Binding::Value(value), outer }))?;
        if kind == Macro::OptMap { self.some(mapped) } else { Ok(mapped) }
    }

    #[inline]
    fn turn<const TRACE: bool>(
        &self,
        walk: Walk<'_, 'a>,
        index: usize,
        node: &'a Node,
    ) -> Outcome<'a> {
        self.charge(1)?;
        let (first, second) = walk.at(index);
        let first = Frame { binding: Binding::Value(first), outer: walk.outer };
        let second = Frame { binding: Binding::Value(second), outer: Some(&first) };
        self.eval::<TRACE>(node, Some(if walk.has_second { &second } else { &first }))
    }

    fn quantify<const TRACE: bool>(
        &self,
        walk: Walk<'_, 'a>,
        body: &'a Node,
        decisive: bool,
    ) -> Outcome<'a> {
        let mut vote = Vote::new(decisive);
        for index in 0..walk.length {
            if vote.cast(self.turn::<TRACE>(walk, index, body))? {
                return Ok(Val::Bool(decisive));
            }
            self.pay_for_errors(&vote);
        }
        vote.undecided()
    }

    /// The macros that select or transform. As in cel-go, an error does not end the loop, and a
    /// later error of the condition replaces it.
    fn gather<const TRACE: bool>(
        &self,
        walk: Walk<'_, 'a>,
        comprehension: &'a Loop,
    ) -> Outcome<'a> {
        let (condition, transform) = match comprehension.kind {
            Macro::Filter | Macro::ExistsOne => (Some(&comprehension.body), None),
            _ => (comprehension.filter.as_ref(), Some(&comprehension.body)),
        };
        let mut results = Results::new(self, comprehension.kind, walk.length)?;
        let mut failure = None;
        for index in 0..walk.length {
            let selected =
                condition.map_or(Ok(true), |it| truth(self.turn::<TRACE>(walk, index, it)));
            let key = walk.at(index).0;
            let step = match (selected, transform) {
                (Ok(true), Some(body)) if failure.is_none() => {
                    self.turn::<TRACE>(walk, index, body).and_then(|it| results.add(self, key, it))
                }
                (Ok(true), None) => results.add(self, key, key),
                (selected, _) => selected.map(drop),
            };
            match step {
                Err(error) if error.is_limit() || condition.is_none() => return Err(error),
                Err(error) => failure = Some(error),
                Ok(()) => continue,
            }
            self.spend(8);
        }
        failure.map_or_else(|| results.finish(self, walk.range), Err)
    }
}

fn length(range: Val<'_>, has_second: bool) -> Fallible<usize> {
    match range {
        Val::List(list) => Ok(list.len()),
        Val::Map(map) => Ok(map.len()),
        _ if has_second => fail!("unsupported comprehension range type: {}", range.go_type()),
        _ => fail!("got '{}', expected iterable type", range.go_type()),
    }
}

/// What a macro has gathered so far.
struct Results<'a> {
    kind: Macro,
    count: usize,
    items: &'a mut [Val<'a>],
    entries: Vec<(Val<'a>, Val<'a>)>,
}

impl<'a> Results<'a> {
    fn new(evaluation: &Evaluation<'a>, kind: Macro, length: usize) -> Fallible<Self> {
        let makes_list = matches!(kind, Macro::Filter | Macro::Map | Macro::SortBy);
        let items = if makes_list { evaluation.slice(length, Val::Null)? } else { &mut [] };
        Ok(Self { kind, count: 0, items, entries: Vec::new() })
    }

    fn add(&mut self, evaluation: &Evaluation<'a>, key: Val<'a>, value: Val<'a>) -> Fallible<()> {
        if let Some(place) = self.items.get_mut(self.count) {
            *place = value;
        }
        self.count += 1;
        match (self.kind, value) {
            (Macro::TransformMap, _) => self.entries.push((key, value)),
            (Macro::TransformMapEntry, Val::Map(map)) => {
                evaluation.charge(map.len())?;
                self.entries.extend(map.iter());
            }
            (Macro::TransformMapEntry, other) => {
                return fail!("no such overload: cel.@mapInsert(map, {})", other.type_name());
            }
            _ => return Ok(()),
        }
        evaluation.ensure_room(size_of_val(self.entries.as_slice()))
    }

    fn finish(mut self, evaluation: &Evaluation<'a>, range: Val<'a>) -> Outcome<'a> {
        let items: &'a [Val<'a>] = self.items;
        let list = List::Built(items.get(..self.count).unwrap_or_default());
        match (self.kind, range) {
            (Macro::ExistsOne, _) => Ok(Val::Bool(self.count == 1)),
            (Macro::SortBy, Val::List(unsorted)) => sort_by_keys(evaluation, unsorted, list),
            (Macro::SortBy, _) => Err(EvalError::no_overload()),
            (Macro::TransformMap | Macro::TransformMapEntry, _) => {
                evaluation.charge(self.entries.iter().map(|entry| entry.0.weight()).sum())?;
                evaluation.budget.sort_by(&mut self.entries, |a, b| Map::key_order(a.0, b.0))?;
                let map = evaluation.map(self.entries.clone())?;
                let mut pairs = self.entries.iter().zip(self.entries.iter().skip(1));
                match pairs.find(|(a, b)| Map::key_order(a.0, b.0).is_eq()) {
                    Some((a, _)) => fail!("insert failed: key {} already exists", text::plain(a.0)),
                    None => Ok(Val::Map(map)),
                }
            }
            _ => Ok(Val::List(list)),
        }
    }
}
