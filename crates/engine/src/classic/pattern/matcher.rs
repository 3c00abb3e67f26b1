//! Matches a value against a pattern.

use kanon_value::{Budget, FieldPath, Map, Segment, Str, Value, go, message, wildcard};

use super::mismatch::Reason;
use super::{Anchor, Field, Mismatch, Pattern, Shape, scalar};

#[derive(Clone, Debug)]
pub(crate) struct Violation {
    pub mismatch: Mismatch,
    /// Kyverno reports this mismatch as an error and without its path: mostly because the key of a
    /// `(key)` or `^(key)` that it met on the way was nowhere in the resource.
    pub is_error: bool,
}

impl Pattern {
    /// The answer means nothing if `budget` has run out.
    pub fn check(&self, value: &Value, budget: &Budget<'_>) -> Result<(), Violation> {
        let mut matcher = Matcher { budget, anchor_keys: Vec::new(), skipped_elements: 0 };
        matcher.check(self, value, &Trail::Root).map_err(|mismatch| {
            let is_error = match mismatch.reason {
                Reason::TooShort { .. } => true,
                Reason::Forbidden => false,
                _ => !mismatch.is_skip() && matcher.anchor_keys.iter().any(|(_, found)| !found),
            };
            Violation { mismatch: *mismatch, is_error }
        })
    }
}

/// The way from the root, kept on the stack until a mismatch needs it.
enum Trail<'a> {
    Root,
    Key(&'a Trail<'a>, &'a Str),
    Index(&'a Trail<'a>, usize),
}

impl Trail<'_> {
    fn path(&self) -> FieldPath {
        let (parent, segment) = match self {
            Self::Root => return FieldPath::root(),
            Self::Key(parent, key) => (parent, Segment::Key((*key).clone())),
            Self::Index(parent, index) => (parent, Segment::Index(*index)),
        };
        let mut path = parent.path();
        path.push(segment);
        path
    }

    #[cold]
    fn fail(&self, reason: Reason) -> Fit {
        Err(Box::new(Mismatch { path: self.path(), reason }))
    }
}

const MISMATCH_STEPS: usize = 8;
/// More skipped elements than a message has room for. Beyond them a list keeps only its first.
const MAX_QUOTED_ELEMENTS: usize = 1_000;

type Fit = Result<(), Box<Mismatch>>;

struct Matcher<'p> {
    budget: &'p Budget<'p>,
    skipped_elements: usize,
    /// Each `(key)` and `^(key)` met so far, and whether any map had that key.
    anchor_keys: Vec<(&'p Str, bool)>,
}

impl<'p> Matcher<'p> {
    fn check(&mut self, pattern: &'p Pattern, value: &Value, trail: &Trail<'_>) -> Fit {
        let budget = self.budget;
        if budget.spend(2).is_err() {
            return trail.fail(Reason::NotAList);
        }
        let accepts = |value: &Value| match &pattern.shape {
            Shape::Text(text) => text.accepts(value, budget),
            _ => {
                budget.spend(1 + value.as_str().map_or(0, str::len) / 16).is_ok()
                    && scalar::literal_accepts(&pattern.source, value)
            }
        };
        match (&pattern.shape, value) {
            (Shape::Map { anchored, plain }, Value::Map(map)) => {
                self.check_map(anchored, plain, map, trail)
            }
            (Shape::Map { .. }, _) => trail.fail(Reason::NotAMap(go::type_name(value))),
            (Shape::List(patterns), Value::List(items)) => {
                self.check_list(patterns, value, items, trail)
            }
            (Shape::List(_), _) => trail.fail(Reason::NotAList),
            _ if value
                .as_list()
                .map_or_else(|| accepts(value), |items| items.iter().all(accepts)) =>
            {
                Ok(())
            }
            _ => trail.fail(Reason::Value {
                found: self.quoted(value),
                wanted: self.quoted(&pattern.source),
            }),
        }
    }

    /// As much of `value` as a message shows.
    fn quoted(&self, value: &Value) -> Value {
        self.budget.owe(MISMATCH_STEPS);
        match value {
            Value::String(text) if text.len() > message::MAX_BYTES => {
                message::abridged(text).into()
            }
            Value::List(_) | Value::Map(_) => match self.budget.ensure_room_for_text(value) {
                Ok(()) => message::abridged(go::display(value)).into(),
                Err(_) => Value::Null,
            },
            _ => value.clone(),
        }
    }

    fn check_map(
        &mut self,
        anchored: &'p [Field],
        plain: &'p [Field],
        map: &Map,
        trail: &Trail<'_>,
    ) -> Fit {
        for field in anchored
            .iter()
            .filter(|field| matches!(field.anchor, Some(Anchor::Conditional | Anchor::Existence)))
        {
            self.note_anchor_key(field, map);
        }
        let (mut skipped, mut held) = (Vec::<Mismatch>::new(), false);
        let unmet_here = |skipped: &[Mismatch]| skipped.iter().any(Mismatch::is_own_condition);
        for field in anchored {
            match self.check_field(field, map, trail) {
                Ok(()) => held = true,
                Err(mismatch) if mismatch.is_skip() => skipped.push(*mismatch),
                Err(_) if unmet_here(&skipped) => {}
                violation => return violation,
            }
        }
        if !skipped.is_empty() && (!held || unmet_here(&skipped)) {
            return trail.fail(Reason::AllSkipped(skipped));
        }
        plain.iter().try_for_each(|field| self.check_field(field, map, trail))
    }

    fn note_anchor_key(&mut self, field: &'p Field, map: &Map) {
        self.budget.owe(self.anchor_keys.len() / 2);
        let found = map.contains_key(&field.key);
        match self.anchor_keys.iter_mut().find(|(key, _)| **key == field.source_key) {
            Some((_, ever)) => *ever |= found,
            None => self.anchor_keys.push((&field.source_key, found)),
        }
    }

    /// A wildcard key stands for every key that it matches: a condition needs one of them to hold,
    /// and anything else needs all.
    fn check_field(&mut self, field: &'p Field, map: &Map, trail: &Trail<'_>) -> Fit {
        self.budget.owe(1 + field.key.len() / 16);
        if !field.is_wildcard {
            return self.check_entry(field, &field.key, map.get(&field.key), trail);
        }
        let mut last = None;
        let budget = self.budget;
        for (key, value) in
            map.iter().filter(|(key, _)| wildcard::matches_within(&field.key, key, budget))
        {
            let fit = self.check_entry(field, key, Some(value), trail);
            if fit.is_ok() == field.anchor.is_some_and(Anchor::is_condition) {
                return fit;
            }
            last = Some(fit);
        }
        last.unwrap_or_else(|| self.check_entry(field, &field.key, None, trail))
    }

    fn check_entry(
        &mut self,
        field: &'p Field,
        key: &Str,
        value: Option<&Value>,
        parent: &Trail<'_>,
    ) -> Fit {
        let (pattern, trail) = (&field.pattern, &Trail::Key(parent, key));
        match (field.anchor, value) {
            (None | Some(Anchor::Add), _) => match value.unwrap_or(&Value::Null) {
                Value::Null if pattern.source.as_str() == Some("*") => {
                    parent.fail(Reason::Absent(key.clone()))
                }
                _ if pattern.source.as_str() == Some("*") => Ok(()),
                value => self.check(pattern, value, trail),
            },
            (Some(Anchor::Conditional), None) => trail.fail(Reason::Condition(None)),
            (Some(_), None) => Ok(()),
            (Some(Anchor::Negation), Some(_)) => trail.fail(Reason::Forbidden),
            (Some(Anchor::Equality), Some(value)) => self.check(pattern, value, trail),
            (Some(Anchor::Conditional), Some(value)) => self
                .check(pattern, value, trail)
                .or_else(|inner| trail.fail(Reason::Condition(Some(inner)))),
            (Some(Anchor::Global), Some(value)) => self
                .check(pattern, value, trail)
                .or_else(|inner| trail.fail(Reason::GlobalCondition(inner))),
            (Some(Anchor::Existence), Some(value)) => self.check_existence(pattern, value, trail),
        }
    }

    fn check_existence(&mut self, pattern: &'p Pattern, value: &Value, trail: &Trail<'_>) -> Fit {
        let (Shape::List(wanted), Some(items)) = (&pattern.shape, value.as_list()) else {
            return trail.fail(Reason::ExistenceNeedsLists);
        };
        wanted.iter().try_for_each(|pattern| {
            if !matches!(pattern.shape, Shape::Map { .. }) {
                return trail.fail(Reason::ExistenceNeedsLists);
            }
            let found = items.iter().any(|item| self.check(pattern, item, &Trail::Root).is_ok());
            if found { Ok(()) } else { trail.fail(Reason::NoElementFits) }
        })
    }

    /// The first pattern applies to every element, except in a list of lists, which goes by position.
    fn check_list(
        &mut self,
        patterns: &'p [Pattern],
        list: &Value,
        items: &[Value],
        trail: &Trail<'_>,
    ) -> Fit {
        let Some(first) = patterns.first() else { return trail.fail(Reason::EmptyPatternList) };
        match first.shape {
            Shape::Literal | Shape::Text(_) => self.check(first, list, trail),
            Shape::Map { .. } => self.check_elements(&mut std::iter::repeat(first), items, trail),
            Shape::List(_) if items.len() < patterns.len() => {
                trail.fail(Reason::TooShort { found: items.len(), wanted: patterns.len() })
            }
            Shape::List(_) => self.check_elements(&mut patterns.iter(), items, trail),
        }
    }

    fn check_elements(
        &mut self,
        patterns: &mut dyn Iterator<Item = &'p Pattern>,
        items: &[Value],
        trail: &Trail<'_>,
    ) -> Fit {
        let (mut skipped, mut held) = (Vec::new(), false);
        for (index, (item, pattern)) in items.iter().zip(patterns).enumerate() {
            let working = self.budget.scope();
            let fit = self.check(pattern, item, &Trail::Index(trail, index));
            drop(working);
            match fit {
                Ok(()) => held = true,
                Err(mismatch) if mismatch.is_skip() => {
                    self.skipped_elements += 1;
                    let is_quoted =
                        skipped.is_empty() || self.skipped_elements <= MAX_QUOTED_ELEMENTS;
                    if is_quoted && self.budget.hold(mismatch.weight()).is_ok() {
                        skipped.push(*mismatch);
                    }
                }
                violation => return violation,
            }
        }
        if held || skipped.is_empty() { Ok(()) } else { trail.fail(Reason::AllSkipped(skipped)) }
    }
}
