//! The operators of conditions, with Kyverno's conversions between strings, numbers and amounts.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::HashSet;

use kanon_value::{Budget, Exhausted, Quantity, Value, duration, go, json, wildcard};

use super::pattern::{Comparison, TextPattern, split_range};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    Equals,
    NotEquals,
    Membership(Membership),
    Order(Comparison),
    DurationOrder(Comparison),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Membership {
    In,
    NotIn,
    AnyIn,
    AllIn,
    AnyNotIn,
    AllNotIn,
}

const OPERATORS: [(&str, Operator); 18] = [
    ("Equals", Operator::Equals),
    ("NotEquals", Operator::NotEquals),
    ("AnyIn", Operator::Membership(Membership::AnyIn)),
    ("AllIn", Operator::Membership(Membership::AllIn)),
    ("AnyNotIn", Operator::Membership(Membership::AnyNotIn)),
    ("AllNotIn", Operator::Membership(Membership::AllNotIn)),
    ("GreaterThan", Operator::Order(Comparison::Greater)),
    ("GreaterThanOrEquals", Operator::Order(Comparison::AtLeast)),
    ("LessThan", Operator::Order(Comparison::Less)),
    ("LessThanOrEquals", Operator::Order(Comparison::AtMost)),
    ("DurationGreaterThan", Operator::DurationOrder(Comparison::Greater)),
    ("DurationGreaterThanOrEquals", Operator::DurationOrder(Comparison::AtLeast)),
    ("DurationLessThan", Operator::DurationOrder(Comparison::Less)),
    ("DurationLessThanOrEquals", Operator::DurationOrder(Comparison::AtMost)),
    ("In", Operator::Membership(Membership::In)),
    ("NotIn", Operator::Membership(Membership::NotIn)),
    ("Equal", Operator::Equals),
    ("NotEqual", Operator::NotEquals),
];

impl Operator {
    pub fn parse(name: &str) -> Result<Self, String> {
        let found = OPERATORS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found.map(|(_, operator)| *operator).ok_or_else(|| {
            let known = OPERATORS.map(|(known, _)| known).join(", ");
            format!("entered value of `operator` is invalid: {name:?}. valid values: {known}")
        })
    }

    pub fn name(self) -> &'static str {
        OPERATORS.iter().find(|(_, operator)| *operator == self).map_or("", |(name, _)| name)
    }

    /// Values that cannot be compared make a condition false, and a null key makes every one false.
    pub fn holds(self, key: &Value, value: &Value, budget: &Budget<'_>) -> Result<bool, Exhausted> {
        budget.spend_on_whole(key)?;
        budget.spend_on_whole(value)?;
        let holds = match self {
            _ if key.is_null() => false,
            Self::Equals => equal(key, value, budget),
            Self::NotEquals => !equal(key, value, budget),
            Self::Membership(membership) => match key {
                Value::List(keys) => membership.holds_for_list(keys, value, budget),
                Value::Map(_) => None,
                _ => membership.holds_for_one(&text(key, budget), value, budget),
            }
            .unwrap_or(false),
            Self::Order(comparison) => {
                order(key, value).is_some_and(|ordering| comparison.accepts(ordering))
            }
            Self::DurationOrder(comparison) => nanoseconds(key)
                .zip(nanoseconds(value))
                .is_some_and(|(key, value)| comparison.accepts(key.cmp(&value))),
        };
        budget.check().map(|()| holds)
    }
}

fn text<'v>(value: &'v Value, budget: &Budget<'_>) -> Cow<'v, str> {
    match (value, value.as_i64()) {
        (Value::String(text), _) => text.as_str().into(),
        (_, Some(integer)) => integer.to_string().into(),
        _ if budget.ensure_room_for_text(value).is_err() => "".into(),
        _ => go::display(value).into(),
    }
}

/// A quick test, so that most strings are not parsed as quantities or durations.
fn as_amount(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| {
        text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first))
    })
}

/// A duration, or a number of whole seconds.
fn nanoseconds(value: &Value) -> Option<i128> {
    match value.as_f64() {
        Some(seconds) => Some(i128::from(seconds as i64) * 1_000_000_000),
        None => duration::parse(as_amount(value)?).ok().map(i128::from),
    }
}

/// Needs at least one duration with a unit.
fn order_durations(key: &Value, value: &Value) -> Option<Ordering> {
    let usable = |side: &Value| side.as_str() != Some("0");
    let applies =
        usable(key) && usable(value) && (key.as_str().is_some() || value.as_str().is_some());
    if applies { Some(nanoseconds(key)?.cmp(&nanoseconds(value)?)) } else { None }
}

fn quantity(value: &Value) -> Option<Quantity> {
    as_amount(value)?.parse().ok()
}

fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

fn equal(key: &Value, value: &Value, budget: &Budget<'_>) -> bool {
    match key {
        Value::Int(_) | Value::Float(_) if value.as_str().is_some() => {
            key.as_f64() == number(value)
        }
        Value::String(key_text) => match (order_durations(key, value), quantity(key)) {
            (Some(ordering), _) => ordering.is_eq(),
            (None, Some(amount)) => quantity(value).is_some_and(|other| amount.cmp(&other).is_eq()),
            (None, None) => value
                .as_str()
                .is_some_and(|pattern| wildcard::matches_within(pattern, key_text, budget)),
        },
        _ => key == value,
    }
}

fn order(key: &Value, value: &Value) -> Option<Ordering> {
    let version = |side: &Value| semver::Version::parse(side.as_str()?).ok();
    order_durations(key, value).or_else(|| Some(quantity(key)?.cmp(&quantity(value)?))).or_else(
        || match number(key) {
            Some(key) => key.partial_cmp(&number(value)?),
            None => Some(version(key)?.cmp_precedence(&version(value)?)),
        },
    )
}

fn match_either_way(a: &str, b: &str, budget: &Budget<'_>) -> bool {
    wildcard::matches_within(a, b, budget) || wildcard::matches_within(b, a, budget)
}

/// Members that are looked up many times. Only wildcards are compared one by one.
struct Members<'a> {
    plain: HashSet<Cow<'a, str>>,
    wild: Vec<Cow<'a, str>>,
}

impl<'a> Members<'a> {
    fn new(members: &'a [Value], has_wildcards: bool, budget: &Budget<'_>) -> Option<Self> {
        let mut sorted = Self { plain: HashSet::default(), wild: Vec::new() };
        for member in members {
            let member = text(member, budget);
            let copied = if let Cow::Owned(text) = &member { text.len() } else { 0 };
            budget.hold(2 * size_of_val(&member) + copied).and(budget.spend(4)).ok()?;
            if has_wildcards && wildcard::contains_wildcard(&member) {
                sorted.wild.push(member);
            } else {
                sorted.plain.insert(member);
            }
        }
        Some(sorted)
    }

    fn match_either_way(&self, key: &str, budget: &Budget<'_>) -> bool {
        let mut plain = self.plain.iter().take_while(|_| budget.check().is_ok());
        let mut wild = self.wild.iter().take_while(|_| budget.check().is_ok());
        self.plain.contains(key)
            || wild.any(|member| match_either_way(member, key, budget))
            || (wildcard::contains_wildcard(key)
                && plain.any(|member| wildcard::matches_within(key, member, budget)))
    }
}

/// Up to this many pairs, comparing each is faster than sorting the members out.
const FEW_PAIRS: usize = 32;

impl Membership {
    fn is_legacy(self) -> bool {
        matches!(self, Self::In | Self::NotIn)
    }

    fn is_negative(self) -> bool {
        matches!(self, Self::NotIn | Self::AnyNotIn | Self::AllNotIn)
    }

    fn range(self, set: &str) -> Option<TextPattern> {
        split_range(set, "-").filter(|_| !self.is_legacy()).map(|_| TextPattern::parse(set))
    }

    /// A string as a set: a JSON list, or else itself.
    fn members(self, set: &str, budget: &Budget<'_>) -> Option<Vec<Value>> {
        budget.hold(json::weight(set.as_bytes())).ok()?;
        match json::parse(set.as_bytes()) {
            Ok(Value::Null) => Some(Vec::new()),
            Ok(Value::List(items)) if items.iter().all(|item| item.as_str().is_some()) => {
                Some(items.to_vec())
            }
            _ if self.is_legacy() => None,
            Ok(Value::List(items)) => Some(items.to_vec()),
            _ => Some(vec![set.into()]),
        }
    }

    fn holds_for_one(self, key: &str, set: &Value, budget: &Budget<'_>) -> Option<bool> {
        let found = match set {
            Value::List(members) => {
                members.iter().any(|member| match_either_way(&text(member, budget), key, budget))
            }
            Value::String(set) if wildcard::matches_within(set, key, budget) => true,
            Value::String(set) => match self.range(set) {
                Some(range) => range.accepts(&key.into(), budget),
                None => self.members(set, budget)?.iter().any(|member| text(member, budget) == key),
            },
            Value::Bool(_) | Value::Int(_) | Value::Float(_) if !self.is_legacy() => {
                text(set, budget) == key
            }
            _ => return None,
        };
        Some(found != self.is_negative())
    }

    fn holds_for_list(self, keys: &[Value], set: &Value, budget: &Budget<'_>) -> Option<bool> {
        let members: Cow<'_, [Value]> = match set {
            Value::List(members) => members.as_slice().into(),
            Value::String(_) if keys == std::slice::from_ref(set) => keys.into(),
            Value::String(set) => match self.range(set) {
                Some(range) => {
                    return Some(
                        self.quantify(keys, budget, &|key| range.accepts(&key.into(), budget)),
                    );
                }
                None => self.members(set, budget)?.into(),
            },
            Value::Bool(_) | Value::Int(_) | Value::Float(_) if !self.is_legacy() => {
                std::slice::from_ref(set).into()
            }
            _ => return None,
        };
        if self.is_legacy() {
            members.iter().all(|member| member.as_str().is_some()).then_some(())?;
            let members = Members::new(&members, false, budget)?;
            return Some(self.quantify(keys, budget, &|key| members.plain.contains(key)));
        }
        if keys.len().saturating_mul(members.len()) <= FEW_PAIRS {
            return Some(self.quantify(keys, budget, &|key| {
                members.iter().any(|member| match_either_way(&text(member, budget), key, budget))
            }));
        }
        let members = Members::new(&members, true, budget)?;
        Some(self.quantify(keys, budget, &|key| members.match_either_way(key, budget)))
    }

    fn quantify(
        self,
        keys: &[Value],
        budget: &Budget<'_>,
        is_member: &dyn Fn(&str) -> bool,
    ) -> bool {
        let keys = keys.iter().take_while(|_| budget.spend(4).is_ok());
        let mut found = keys.map(|key| is_member(&text(key, budget)));
        match self {
            Self::AnyIn => found.any(|found| found),
            Self::AllIn | Self::In => found.all(|found| found),
            Self::AnyNotIn | Self::NotIn => found.any(|found| !found),
            Self::AllNotIn => found.all(|found| !found),
        }
    }
}
