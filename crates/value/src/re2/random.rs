use fastrand::Rng;
use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, Hir, HirKind};

use super::translate::translate;
use super::{MAX_OUTPUT_LENGTH, RegexError};
use crate::Budget;

/// How many more times than it must an open-ended repetition such as `a+` may repeat.
const MAX_EXTRA_REPEATS: u32 = 16;

/// A text that `pattern` matches. One seed always gives the same text.
pub fn random_text(pattern: &str, seed: u64, budget: &Budget<'_>) -> Result<String, RegexError> {
    let invalid = |_| RegexError::Syntax { problem: "invalid syntax", fragment: pattern.into() };
    let translated = translate(pattern)?;
    // Repetitions are not written out here, so they cost nothing yet.
    budget.spend(super::building_cost(super::size_of_pattern(&pattern.replace('{', ""))?) / 4)?;
    let syntax = regex_syntax::parse(&translated).map_err(invalid)?;
    let mut generator =
        Generator { random: Rng::with_seed(seed), text: String::new(), steps: 0, budget };
    generator.generate(&syntax)?;
    Ok(generator.text)
}

struct Generator<'a> {
    budget: &'a Budget<'a>,
    random: Rng,
    text: String,
    steps: usize,
}

impl Generator<'_> {
    fn generate(&mut self, syntax: &Hir) -> Result<(), RegexError> {
        // A step counts for more than a byte, since picking from a class is slow beside copying.
        self.steps += 32;
        self.budget.spend(4)?;
        self.budget.ensure_room(self.text.len())?;
        if self.steps + self.text.len() > MAX_OUTPUT_LENGTH {
            return Err(RegexError::OutputTooLong);
        }
        match syntax.kind() {
            HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => {}
            HirKind::Literal(literal) => self.text.push_str(&String::from_utf8_lossy(&literal.0)),
            HirKind::Class(Class::Unicode(class)) => self.pick(class),
            HirKind::Capture(group) => self.generate(&group.sub)?,
            HirKind::Concat(parts) => parts.iter().try_for_each(|part| self.generate(part))?,
            HirKind::Alternation(options) => {
                self.random.choice(options).map_or(Ok(()), |option| self.generate(option))?;
            }
            HirKind::Repetition(repeat) => {
                let most = repeat.max.unwrap_or(repeat.min + MAX_EXTRA_REPEATS);
                for _ in 0..self.random.u32(repeat.min..=most) {
                    self.generate(&repeat.sub)?;
                }
            }
        }
        Ok(())
    }

    /// Keeps to printable ASCII if the class has any.
    fn pick(&mut self, class: &ClassUnicode) {
        let mut printable = ClassUnicode::new([ClassUnicodeRange::new(' ', '~')]);
        printable.intersect(class);
        let ranges = if printable.ranges().is_empty() { class } else { &printable }.ranges();
        let count: usize = ranges.iter().map(ClassUnicodeRange::len).sum();
        let mut characters = ranges.iter().flat_map(|range| range.start()..=range.end());
        let picked = characters.nth(self.random.usize(..count.max(1)));
        self.text.extend(picked.or(ranges.first().map(ClassUnicodeRange::start)));
    }
}
