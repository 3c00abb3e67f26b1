//! Prints CEL with the parentheses that it needs, on one line or on several.

use std::fmt;

use super::{Cel, Relation, quote};

/// With its indentation in a policy, a line then fits in 100 columns.
const WIDTH: usize = 86;
const INDENT: usize = 2;
const SHORT: usize = 28;

impl Cel {
    /// This as the receiver of a call, or the operand of `!`.
    pub fn operand(&self) -> String {
        match self {
            _ if self.is_primary() => self.to_string(),
            _ => format!("({self})"),
        }
    }

    fn is_primary(&self) -> bool {
        use Cel::*;
        matches!(self, Bool(_) | Primary(_) | Macro { .. } | Group { .. } | Member(..))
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

    fn broken_operand(&self, indent: usize) -> String {
        if self.is_primary() {
            self.broken(indent)
        } else {
            format!("({})", self.broken(indent + 1))
        }
    }

    /// What follows `start`, on its last line if it fits there.
    fn after(&self, start: &str, indent: usize) -> String {
        let (flat, inner) = (self.to_string(), indent + INDENT);
        let used = start.rsplit_once('\n').map_or(indent + start.len(), |(_, last)| last.len());
        match self {
            _ if used + flat.len() <= WIDTH => format!("{start}{flat}"),
            Self::Group { open, .. } if used + open.len() <= WIDTH => {
                format!("{start}{}", self.split(indent))
            }
            _ => format!("{}{}{}", start.trim_end(), line(inner), self.broken(inner)),
        }
    }

    fn broken(&self, indent: usize) -> String {
        let flat = self.to_string();
        if indent + flat.len() <= WIDTH { flat } else { self.split(indent) }
    }

    fn split(&self, indent: usize) -> String {
        let inner = indent + INDENT;
        let clause = |part: &Self| match part.is_compound() {
            true => format!("({})", part.broken(indent + 1)),
            false => part.broken(indent),
        };
        let lines = |parts: &[Self], operator: &str| {
            let separator = format!(" {operator}{}", line(indent));
            parts.iter().map(clause).collect::<Vec<_>>().join(&separator)
        };
        match self {
            Self::And(parts) => lines(parts, "&&"),
            Self::Or(parts) => lines(parts, "||"),
            Self::Sum(parts) => {
                filled(parts.iter().map(|it| it.broken_operand(indent)), " +", WIDTH, indent)
            }
            Self::Choice(parts) => {
                let ([condition, then, otherwise], next) = (&**parts, line(inner));
                let [then, otherwise] = [then, otherwise].map(|it| match it.is_compound() {
                    true => it.broken_operand(inner + INDENT),
                    false => it.broken(inner + INDENT),
                });
                format!("{}{next}? {then}{next}: {otherwise}", clause(condition))
            }
            Self::Macro { list, name, variable, body } => {
                let head = Self::Primary(format!(".{name}({variable},"));
                let head = head.after(&list.broken_operand(indent), indent);
                format!("{head}{}{})", line(inner), body.broken(inner))
            }
            Self::Member(receiver, suffix) => {
                suffix.after(&receiver.broken_operand(indent), indent)
            }
            Self::Group { open, items, close } => match items.as_slice() {
                // `dyn({` and `[JSONPatch{` open on one line.
                [(label, only @ Self::Group { .. })] if !open.ends_with(' ') => {
                    format!("{open}{label}{}{close}", only.split(indent))
                }
                [(_, only)] if open == "[" => format!("[{}]", only.broken(indent + 1)),
                _ => {
                    let item = |(label, item): &(String, Self)| match label.as_str() {
                        "" => item.broken(inner),
                        label => item.after(label, inner),
                    };
                    let items = filled(items.iter().map(item), ",", SHORT, inner);
                    format!("{}{}{items}{close}", open.trim_end(), line(inner))
                }
            },
            Self::OneOf(subject, texts) if texts.len() > 1 => {
                let texts = filled(texts.iter().map(|it| quote(it)), ",", WIDTH, inner);
                format!("{} in [{}{texts}]", subject.broken_operand(indent), line(inner))
            }
            Self::OneOf(subject, texts) => {
                let start = format!("{} == ", subject.broken_operand(indent));
                Self::Primary(quote(&texts.concat())).after(&start, indent)
            }
            Self::Compare(left, relation, right) if right.is_primary() => {
                let start = format!("{} {} ", left.broken_operand(indent), symbol(*relation));
                right.after(&start, indent)
            }
            Self::In(item, collection) if collection.is_primary() => {
                collection.after(&format!("{} in ", item.broken_operand(indent)), indent)
            }
            Self::Not(operand) => format!("!{}", operand.broken_operand(indent)),
            Self::Fallible(operand) => operand.split(indent),
            _ => self.to_string(),
        }
    }
}

fn line(indent: usize) -> String {
    format!("\n{}", " ".repeat(indent))
}

/// Items up to `short` long share a line.
fn filled(
    items: impl Iterator<Item = String>,
    separator: &str,
    short: usize,
    indent: usize,
) -> String {
    let (mut text, mut used) = (String::new(), 0);
    for item in items {
        let is_short = item.len() <= short && !item.contains('\n');
        if used > 0 && is_short && indent + used + item.len() < WIDTH {
            text.extend([separator, " "]);
        } else if !text.is_empty() {
            text.extend([separator.into(), line(indent)]);
            used = 0;
        }
        used = if is_short { used + item.len() + separator.len() + 1 } else { 0 };
        text += &item;
    }
    text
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
                format!("{} {} {}", left.side(), symbol(*relation), right.side())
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
            Self::Group { open, items, close } => {
                let items = Vec::from_iter(items.iter().map(|(label, it)| format!("{label}{it}")));
                format!("{open}{}{close}", items.join(", "))
            }
            Self::Member(receiver, suffix) => format!("{}{suffix}", receiver.operand()),
        })
    }
}

fn symbol(relation: Relation) -> &'static str {
    match relation {
        Relation::Equal => "==",
        Relation::NotEqual => "!=",
        Relation::Less => "<",
        Relation::AtMost => "<=",
        Relation::Greater => ">",
        Relation::AtLeast => ">=",
    }
}
