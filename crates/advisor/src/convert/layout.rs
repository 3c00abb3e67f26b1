//! Prints CEL with the parentheses that it needs, on one line or on several.

use std::fmt;

use super::cel::{Cel, quote};

const WIDTH: usize = 90;
const INDENT: usize = 2;

impl Cel {
    /// This as the receiver of a call, or the operand of `!`.
    pub fn operand(&self) -> String {
        match self {
            Self::Bool(_) | Self::Primary(_) | Self::Macro { .. } => self.to_string(),
            _ => format!("({self})"),
        }
    }

    fn side(&self) -> String {
        if matches!(self, Self::Sum(_)) { self.to_string() } else { self.operand() }
    }

    /// `&&` within `||` gets parentheses too, for the reader.
    fn is_compound(&self) -> bool {
        matches!(self, Self::And(_) | Self::Or(_) | Self::Choice(_))
    }

    fn clause(&self) -> String {
        if self.is_compound() { self.operand() } else { self.to_string() }
    }

    /// Breaks what does not fit on a line.
    pub fn pretty(&self) -> String {
        self.broken(0)
    }

    fn broken(&self, indent: usize) -> String {
        let flat = self.to_string();
        let line = |indent: usize| format!("\n{}", " ".repeat(indent));
        let clause = |part: &Self| match part.is_compound() {
            true => format!("({})", part.broken(indent + 1)),
            false => part.broken(indent),
        };
        let lines = |parts: &[Self], operator: &str| {
            let separator = format!(" {operator}{}", line(indent));
            parts.iter().map(clause).collect::<Vec<_>>().join(&separator)
        };
        match self {
            _ if indent + flat.len() <= WIDTH => flat,
            Self::And(parts) => lines(parts, "&&"),
            Self::Or(parts) => lines(parts, "||"),
            Self::Choice(parts) => {
                let ([condition, then, otherwise], next) = (&**parts, line(indent + INDENT));
                let [condition, then, otherwise] = [condition, then, otherwise].map(clause);
                format!("{condition}{next}? {then}{next}: {otherwise}")
            }
            Self::Macro { list, name, variable, body } => {
                let list = match &**list {
                    Self::Macro { .. } => list.broken(indent),
                    other => other.operand(),
                };
                let inner = indent + INDENT;
                format!("{list}.{name}({variable},{}{})", line(inner), body.broken(inner))
            }
            _ => flat,
        }
    }
}

impl fmt::Display for Cel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joined = |parts: &[Self], print: fn(&Self) -> String, separator: &str| {
            parts.iter().map(print).collect::<Vec<_>>().join(separator)
        };
        formatter.write_str(&match self {
            Self::Bool(flag) => flag.to_string(),
            Self::Primary(text) => text.clone(),
            Self::Fallible(inner) => inner.to_string(),
            Self::Sum(parts) => joined(parts, Self::side, " + "),
            Self::Compare(left, relation, right) => {
                format!("{} {} {}", left.side(), relation.symbol(), right.side())
            }
            Self::OneOf(subject, texts) => match texts.as_slice() {
                [only] => format!("{} == {}", subject.side(), quote(only)),
                _ => {
                    let texts: Vec<_> = texts.iter().map(|text| quote(text)).collect();
                    format!("{} in [{}]", subject.side(), texts.join(", "))
                }
            },
            Self::In(item, collection) => format!("{} in {}", item.side(), collection.side()),
            Self::Not(inner) => match &**inner {
                Self::OneOf(subject, texts) if texts.len() == 1 => {
                    format!("{} != {}", subject.side(), quote(&texts.concat()))
                }
                other => format!("!{}", other.operand()),
            },
            Self::And(parts) => joined(parts, Self::clause, " && "),
            Self::Or(parts) => joined(parts, Self::clause, " || "),
            Self::Choice(parts) => {
                let [condition, then, otherwise] = parts.each_ref().map(Self::clause);
                format!("{condition} ? {then} : {otherwise}")
            }
            Self::Macro { list, name, variable, body } => {
                format!("{}.{name}({variable}, {body})", list.operand())
            }
        })
    }
}
