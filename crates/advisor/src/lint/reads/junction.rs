//! Finds two tests of one value that make an "or" always true, or an "and" never.

use kanon_value::{Quantity, duration, wildcard};

use super::{FlawKind, Site};

/// Every pair is compared, so what is past these is not looked at.
const MAX_TESTS: usize = 32;
const MAX_VALUES: usize = 32;
const MAX_VALUE_BYTES: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Junction {
    Or,
    And,
}

/// Whether `subject` is one of `values`.
pub(super) struct Test {
    pub subject: String,
    pub is_negated: bool,
    pub values: Vec<String>,
    pub are_globs: bool,
}

impl Test {
    /// `None` if a glob cannot say it.
    pub fn of_ends(subject: String, start: &str, end: &str) -> Option<Self> {
        let is_plain = !wildcard::contains_wildcard(start) && !wildcard::contains_wildcard(end);
        let values = vec![format!("{start}*{end}")];
        is_plain.then_some(Self { subject, is_negated: false, values, are_globs: true })
    }

    pub fn negated(self) -> Self {
        Self { is_negated: !self.is_negated, ..self }
    }

    fn is_small(&self) -> bool {
        (1..=MAX_VALUES).contains(&self.values.len())
            && self.values.iter().all(|value| value.len() <= MAX_VALUE_BYTES)
    }

    fn excludes(&self, other: &Self) -> bool {
        let is_glob = |test: &Self, text| test.are_globs && wildcard::contains_wildcard(text);
        self.values.iter().all(|a| {
            other.values.iter().all(|b| match (is_glob(self, a), is_glob(other, b)) {
                (true, true) => ends_differ(a, b),
                (true, false) => !wildcard::matches(a, b),
                (false, true) => !wildcard::matches(b, a),
                (false, false) => a != b && !is_same_amount(a, b),
            })
        })
    }
}

/// Whether no text can start, or none can end, as both globs ask.
fn ends_differ(a: &str, b: &str) -> bool {
    let clash = |(a, b): (char, char)| a != b;
    let is_plain = |(a, b): &(char, char)| *a != '*' && *b != '*';
    let is_fixed = |(a, b): &(char, char)| *a != '?' && *b != '?';
    a.chars().zip(b.chars()).take_while(is_plain).filter(is_fixed).any(clash)
        || a.chars().rev().zip(b.chars().rev()).take_while(is_plain).filter(is_fixed).any(clash)
}

fn is_same_amount(a: &str, b: &str) -> bool {
    let quantities = a.parse::<Quantity>().ok().zip(b.parse::<Quantity>().ok());
    let durations = duration::parse(a).ok().zip(duration::parse(b).ok());
    quantities.is_some_and(|(a, b)| a.cmp(&b).is_eq()) || durations.is_some_and(|(a, b)| a == b)
}

/// `help` says how to write the other junction.
pub(super) fn check(
    junction: Junction,
    tests: impl IntoIterator<Item = Test>,
    help: &str,
    site: &mut Site<'_>,
) {
    let is_or = junction == Junction::Or;
    let tests = tests.into_iter().filter(|test| test.is_negated == is_or && test.is_small());
    let tests: Vec<Test> = tests.take(MAX_TESTS).collect();
    let mut pairs =
        (1..).zip(&tests).flat_map(|(next, a)| tests.iter().skip(next).map(move |b| (a, b)));
    let Some((a, b)) = pairs.find(|(a, b)| a.subject == b.subject && a.excludes(b)) else { return };
    let verdict = match junction {
        Junction::Or => "\"or\" of negations holds for every value",
        Junction::And => "\"and\" holds for no value",
    };
    let (a, b) = (a.values.join(", "), b.values.join(", "));
    let message = format!("nothing is both `{a}` and `{b}`, so this {verdict}");
    site.add(FlawKind::ConstantTest, message, help, true);
}
