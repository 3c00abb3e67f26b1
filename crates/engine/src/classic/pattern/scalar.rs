//! The leaves of a pattern: values, wildcards, comparisons and ranges, joined by `|` and `&`.

use std::borrow::Cow;
use std::cmp::Ordering;

use kanon_value::{Budget, Quantity, Str, Value, duration, wildcard};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    /// The operator at the start of `text`, and the rest. A single character is never an operator.
    pub fn split(text: &str) -> (Self, &str) {
        let marks = [
            (">=", Self::AtLeast),
            ("<=", Self::AtMost),
            (">", Self::Greater),
            ("<", Self::Less),
            ("!", Self::NotEqual),
        ];
        let found = marks
            .into_iter()
            .find_map(|(mark, comparison)| Some((comparison, text.strip_prefix(mark)?)));
        found.filter(|_| text.len() > 1).unwrap_or((Self::Equal, text))
    }

    /// The same comparison, with its sides swapped.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Equal | Self::NotEqual => self,
            Self::Less => Self::Greater,
            Self::AtMost => Self::AtLeast,
            Self::Greater => Self::Less,
            Self::AtLeast => Self::AtMost,
        }
    }

    pub fn opposite(self) -> Self {
        match self {
            Self::Equal => Self::NotEqual,
            Self::NotEqual => Self::Equal,
            Self::Less => Self::AtLeast,
            Self::AtMost => Self::Greater,
            Self::Greater => Self::AtMost,
            Self::AtLeast => Self::Less,
        }
    }

    pub fn accepts(self, ordering: Ordering) -> bool {
        match self {
            Self::Equal => ordering.is_eq(),
            Self::NotEqual => ordering.is_ne(),
            Self::Less => ordering.is_lt(),
            Self::AtMost => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::AtLeast => ordering.is_ge(),
        }
    }
}

#[derive(Clone, Debug)]
struct Bound {
    comparison: Comparison,
    text: Str,
    duration: Option<i64>,
    quantity: Option<Box<Quantity>>,
}

impl Bound {
    fn new(comparison: Comparison, text: &str) -> Self {
        Self {
            comparison,
            text: text.into(),
            duration: duration::parse(text).ok(),
            quantity: text.parse().ok().map(Box::new),
        }
    }

    fn accepts(&self, value: &Value, budget: &Budget<'_>) -> bool {
        let is_amount = self.duration.is_some() || self.quantity.is_some();
        let steps = if is_amount { 16 + value.as_str().map_or(0, str::len) / 4 } else { 1 };
        if budget.spend(steps).is_err() {
            return false;
        }
        if let Some(ordering) = is_amount.then(|| self.compare_amounts(value)).flatten() {
            return self.comparison.accepts(ordering);
        }
        let text: Cow<'_, str> = match value {
            Value::String(text) => text.as_str().into(),
            Value::Bool(true) => "true".into(),
            Value::Bool(false) => "false".into(),
            Value::Int(_) | Value::Float(_) => value.to_string().into(),
            Value::Null | Value::List(_) | Value::Map(_) => return false,
        };
        match self.comparison {
            Comparison::Equal => wildcard::matches_within(&self.text, &text, budget),
            Comparison::NotEqual => !wildcard::matches_within(&self.text, &text, budget),
            _ => false,
        }
    }

    /// An absent field counts as zero.
    fn compare_amounts(&self, value: &Value) -> Option<Ordering> {
        let text: Cow<'_, str> = match value {
            Value::Null => "0".into(),
            Value::String(text) => text.as_str().into(),
            Value::Int(number) => number.to_string().into(),
            Value::Float(number) => format!("{number:.6}").into(),
            _ => return None,
        };
        let as_durations =
            self.duration.and_then(|bound| Some(duration::parse(&text).ok()?.cmp(&bound)));
        as_durations.or_else(|| Some(text.parse::<Quantity>().ok()?.cmp(self.quantity.as_ref()?)))
    }
}

#[derive(Clone, Debug)]
enum Term {
    One(Bound),
    Inside(Box<[Bound; 2]>),
    Outside(Box<[Bound; 2]>),
}

impl Term {
    fn parse(text: &str) -> Self {
        let bounds =
            |(low, high), below, above| Box::new([Bound::new(below, low), Bound::new(above, high)]);
        if let Some(ends) = split_range(text, "!-") {
            Self::Outside(bounds(ends, Comparison::Less, Comparison::Greater))
        } else if let Some(ends) = split_range(text, "-") {
            Self::Inside(bounds(ends, Comparison::AtLeast, Comparison::AtMost))
        } else {
            let (comparison, rest) = Comparison::split(text);
            Self::One(Bound::new(comparison, rest.trim()))
        }
    }

    fn accepts(&self, value: &Value, budget: &Budget<'_>) -> bool {
        match self {
            Self::One(bound) => bound.accepts(value, budget),
            Self::Inside(bounds) => bounds.iter().all(|bound| bound.accepts(value, budget)),
            Self::Outside(bounds) => bounds.iter().any(|bound| bound.accepts(value, budget)),
        }
    }
}

/// The ends of a range such as `1Gi-2Gi` or `-5!-5`.
pub(crate) fn split_range<'a>(text: &'a str, separator: &str) -> Option<(&'a str, &'a str)> {
    let is_amount = |text: &str| {
        let number = text
            .strip_prefix(['-', '+'])
            .unwrap_or(text)
            .trim_end_matches(|c: char| c.is_ascii_alphabetic());
        number
            .splitn(2, '.')
            .all(|digits| !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()))
    };
    let (at, _) = text.match_indices(separator).find(|(at, _)| *at > 0)?;
    let (low, rest) = text.split_at_checked(at)?;
    let high = rest.strip_prefix(separator)?;
    (is_amount(low) && is_amount(high)).then_some((low, high))
}

/// A string pattern: alternatives, each a list of terms that must all hold.
#[derive(Clone, Debug)]
pub(crate) struct TextPattern {
    source: Str,
    alternatives: Box<[Box<[Term]>]>,
}

impl TextPattern {
    /// About the bytes that `source` takes once it is parsed.
    pub fn weight(source: &str) -> usize {
        let terms = 1 + source.bytes().filter(|byte| matches!(byte, b'|' | b'&')).count();
        2 * source.len() + (2 * size_of::<Bound>() + size_of::<Quantity>()) * 2 * terms
    }

    /// Whether the pattern `source` accepts no other text than itself.
    pub fn is_exact(source: &str) -> bool {
        let is_plain = |bound: &Bound| {
            bound.text == source && bound.duration.is_none() && bound.quantity.is_none()
        };
        !source.contains(['|', '&', '*', '?'])
            && matches!(Term::parse(source), Term::One(bound) if is_plain(&bound))
    }

    pub fn parse(source: &str) -> Self {
        let terms = |alternative: &str| {
            alternative.split('&').map(|term| Term::parse(term.trim_matches(' '))).collect()
        };
        Self { source: source.into(), alternatives: source.split('|').map(terms).collect() }
    }

    pub fn accepts(&self, value: &Value, budget: &Budget<'_>) -> bool {
        value.as_str() == Some(&self.source)
            || self
                .alternatives
                .iter()
                .any(|terms| terms.iter().all(|term| term.accepts(value, budget)))
    }
}

/// A pattern that is a number, a boolean or null. Null accepts every zero value.
pub(super) fn literal_accepts(pattern: &Value, value: &Value) -> bool {
    match (pattern, value) {
        (Value::Null, Value::Bool(flag)) => !flag,
        (Value::Null, Value::String(text)) => text.is_empty(),
        (Value::Null, Value::Int(_) | Value::Float(_)) => value.as_i64() == Some(0),
        (Value::Int(number), Value::String(text)) => text.parse() == Ok(*number),
        (Value::Float(number), Value::String(text)) => text.parse() == Ok(*number),
        _ => pattern == value,
    }
}
