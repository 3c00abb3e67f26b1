//! Tests of one value against text: wildcards, amounts, ranges, `|` and `&`.

use kanon_api::schema::Type;
use kanon_value::{Quantity, Value, duration, wildcard};

use super::Unsupported;
use super::cel::{self, Cel, FALSE, Relation, all, any, call, raw};
use super::variables::term::{Shape, Term};

/// Whether `subject`, written as text, fits a pattern with wildcards.
pub fn fits(subject: &Term, pattern: &str) -> Cel {
    let is = |value| subject.value.compare(Relation::Equal, value);
    match subject.kind() {
        Type::Object | Type::Map | Type::List => FALSE,
        _ if wildcard::contains_wildcard(pattern) => subject.text().fits(pattern),
        Type::Boolean => pattern.parse().map_or(FALSE, |flag| is(Cel::Bool(flag))),
        Type::Integer => pattern.parse::<i64>().map_or(FALSE, |number| is(raw(number.to_string()))),
        _ => subject.text().equals(pattern),
    }
}

pub fn is_amount(text: &str) -> bool {
    text.parse::<Quantity>().is_ok() || duration::parse(text).is_ok()
}

/// Compares `subject` with a number, a quantity or a duration. It is false for other subjects.
pub fn compare_amount(subject: &Term, relation: Relation, bound: &str) -> Result<Cel, Unsupported> {
    let (text, is_quantity) = (subject.text(), bound.parse::<Quantity>().is_ok());
    let is_duration = bound != "0" && duration::parse(bound).is_ok();
    match (subject.kind(), bound.parse::<i64>()) {
        _ if is_duration && matches!(subject.shape, Shape::Duration) => {
            Ok(subject.value.compare(relation, call("duration", &cel::string(bound))))
        }
        (Type::Object | Type::Map | Type::List | Type::Boolean, _) => Ok(FALSE),
        (Type::Integer | Type::Number, Ok(number)) => {
            Ok(subject.value.compare(relation, raw(number.to_string())))
        }
        (Type::String | Type::Any, _) if is_quantity && is_duration => {
            Err(format!("`{bound}` may be minutes or thousandths here").into())
        }
        _ if is_quantity => {
            let order =
                call("quantity", &text).method("compareTo", call("quantity", &cel::string(bound)));
            Ok(all([call("isQuantity", &text), order.compare(relation, raw("0"))]))
        }
        _ if is_duration => {
            let bound = call("duration", &cel::string(bound));
            Ok(all([is_duration_text(&text), call("duration", &text).compare(relation, bound)]))
        }
        _ => Err(format!("`{bound}` is not a number, a quantity or a duration").into()),
    }
}

fn is_duration_text(text: &Cel) -> Cel {
    text.method("matches", "'^(0|([0-9.]+(ns|us|ms|s|m|h))+)$'")
}

fn as_duration_text(term: &Term) -> Cel {
    match term.as_literal().and_then(Value::as_f64) {
        Some(seconds) => cel::string(&format!("{}s", seconds.trunc())),
        None if is_number(term) => {
            cel::sum([call("string", &call("int", &term.value)), cel::string("s")])
        }
        None => term.text(),
    }
}

fn is_number(term: &Term) -> bool {
    matches!(term.kind(), Type::Integer | Type::Number)
}

/// Compares two computed values as whatever both are: numbers, durations, quantities or versions.
pub fn compare_computed(left: &Term, relation: Relation, right: &Term) -> Cel {
    if is_number(left) && is_number(right) {
        return left.value.compare(relation, right.value.clone());
    }
    let sides = [left, right];
    let both = |test: &dyn Fn(&Cel) -> Cel| all(sides.map(|it| test(&it.text())));
    if sides.into_iter().any(is_number) {
        let is_numeric = |it: &Term| match is_number(it) {
            true => cel::TRUE,
            false => it
                .text()
                .method("matches", "'^[-+]?([0-9]+[.]?|[.][0-9])[0-9]*([eE][-+]?[0-9]+)?$'"),
        };
        let [low, high] = sides.map(|it| match is_number(it) {
            true => it.value.clone(),
            false => call("double", &it.value),
        });
        let [low, high] =
            if relation == Relation::Equal { [low.dynamic(), high] } else { [low, high] };
        let as_numbers = all([all(sides.map(is_numeric)), low.compare(relation, high)]);
        if relation == Relation::Equal {
            return as_numbers;
        }
        // Beside a duration a number is whole seconds, and `500m` is a duration.
        let is_duration = |it: &Term| match is_number(it) {
            true => cel::TRUE,
            false => it.text().method("matches", "'^([0-9.]+(ns|us|ms|s|m|h))+$'"),
        };
        let [low, high] = sides.map(|it| call("duration", &as_duration_text(it)));
        return any([as_numbers, all([all(sides.map(is_duration)), low.compare(relation, high)])]);
    }
    let parsed = |function| sides.map(|it| call(function, &it.text()));
    let ordered =
        |[low, high]: [Cel; 2]| low.method_with("compareTo", [high]).compare(relation, raw("0"));
    let quantities = all([both(&|it| call("isQuantity", it)), ordered(parsed("quantity"))]);
    if sides.iter().any(|it| it.kind() == Type::Scalar) {
        return quantities;
    }
    let [low, high] = parsed("duration");
    let versions = all([both(&|it| call("isSemver", it)), ordered(parsed("semver"))]);
    cel::choice(both(&is_duration_text), low.compare(relation, high), any([quantities, versions]))
}

/// The ends of `1Gi-2Gi`.
pub fn range<'t>(text: &'t str, separator: &str) -> Option<(&'t str, &'t str)> {
    let ends = text
        .match_indices(separator)
        .filter_map(|(at, _)| Some((text.get(..at)?, text.get(at + separator.len()..)?)));
    ends.take(2).find(|(low, high)| is_amount(low) && is_amount(high))
}

/// A string in a pattern, as alternatives of bounds that must all hold.
pub struct TextPattern<'t>(Vec<Vec<Bound<'t>>>);

enum Bound<'t> {
    One(Relation, &'t str),
    Inside(&'t str, &'t str),
    Outside(&'t str, &'t str),
}

impl<'t> Bound<'t> {
    fn parse(text: &'t str) -> Self {
        if let Some((low, high)) = range(text, "!-") {
            return Self::Outside(low, high);
        }
        if let Some((low, high)) = range(text, "-") {
            return Self::Inside(low, high);
        }
        let (relation, rest) = Relation::split(text);
        Self::One(relation, rest.trim())
    }
}

impl<'t> TextPattern<'t> {
    pub fn parse(text: &'t str) -> Self {
        let bounds = |part: &'t str| part.split('&').map(|it| Bound::parse(it.trim())).collect();
        Self(text.split('|').map(bounds).collect())
    }

    fn fold(
        &self,
        test: &dyn Fn(Relation, &str) -> Result<Cel, Unsupported>,
    ) -> Result<Cel, Unsupported> {
        let bound = |bound: &Bound<'_>| match *bound {
            Bound::One(relation, text) => test(relation, text),
            Bound::Inside(low, high) => {
                Ok(all([test(Relation::AtLeast, low)?, test(Relation::AtMost, high)?]))
            }
            Bound::Outside(low, high) => {
                Ok(any([test(Relation::Less, low)?, test(Relation::Greater, high)?]))
            }
        };
        let alternatives = self
            .0
            .iter()
            .map(|bounds| bounds.iter().map(bound).collect::<Result<Vec<_>, _>>().map(all));
        alternatives.collect::<Result<Vec<_>, _>>().map(any)
    }

    pub fn test(&self, subject: &Term) -> Result<Cel, Unsupported> {
        self.fold(&|relation, text| match relation {
            _ if matches!(subject.kind(), Type::Object | Type::Map) => Ok(FALSE),
            Relation::Equal if !is_amount(text) => Ok(fits(subject, text)),
            Relation::NotEqual if !is_amount(text) => Ok(!fits(subject, text)),
            Relation::NotEqual => Ok(!compare_amount(subject, Relation::Equal, text)?),
            _ => compare_amount(subject, relation, text),
        })
    }

    /// An absent field counts as zero, and fits nothing but amounts.
    pub fn accepts_absence(&self) -> Result<Cel, Unsupported> {
        self.fold(&|relation, text| {
            let quantity = || text.parse::<Quantity>().ok().map(|bound| bound.sign());
            Ok(Cel::Bool(duration::parse(text).ok().or_else(quantity).is_some_and(|bound| {
                match relation {
                    Relation::Equal => bound == 0,
                    Relation::NotEqual => bound != 0,
                    Relation::Less => bound > 0,
                    Relation::AtMost => bound >= 0,
                    Relation::Greater => bound < 0,
                    Relation::AtLeast => bound <= 0,
                }
            })))
        })
    }
}
