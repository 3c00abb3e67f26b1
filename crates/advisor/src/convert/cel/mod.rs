//! CEL expressions that simplify themselves as they are built.

mod layout;
mod order;

pub use kanon_engine::classic::Comparison as Relation;
use kanon_value::{Value, wildcard};

#[derive(Clone, Debug, PartialEq)]
pub enum Cel {
    Bool(bool),
    /// Text that needs no parentheses anywhere.
    Primary(String),
    Sum(Vec<Cel>),
    Compare(Box<Cel>, Relation, Box<Cel>),
    /// A subject, and the strings that it may equal.
    OneOf(Box<Cel>, Vec<String>),
    In(Box<Cel>, Box<Cel>),
    Not(Box<Cel>),
    And(Vec<Cel>),
    Or(Vec<Cel>),
    Choice(Box<[Cel; 3]>),
    /// `list.name(variable, body)`.
    Macro {
        list: Box<Cel>,
        name: &'static str,
        variable: String,
        body: Box<Cel>,
    },
    /// Items between brackets, each after a label such as `key: `, which may be empty.
    Group {
        open: String,
        items: Vec<(String, Cel)>,
        close: &'static str,
    },
    /// A receiver, and what is selected from it or called on it.
    Member(Box<Cel>, Box<Cel>),
    /// A condition that is an error for some resources: see [`Cel::in_order`].
    Fallible(Box<Cel>),
}

pub const TRUE: Cel = Cel::Bool(true);
pub const FALSE: Cel = Cel::Bool(false);

pub fn raw(text: impl Into<String>) -> Cel {
    Cel::Primary(text.into())
}

pub fn quote(text: &str) -> String {
    let mut quoted = String::from("'");
    for letter in text.chars() {
        match letter {
            '\'' | '\\' => quoted.extend(['\\', letter]),
            _ if letter.is_control() => quoted += &format!("\\u{:04x}", u32::from(letter)),
            _ => quoted.push(letter),
        }
    }
    quoted + "'"
}

pub fn string(text: &str) -> Cel {
    raw(quote(text))
}

pub fn literal(value: &Value) -> Cel {
    match value {
        Value::Bool(flag) => Cel::Bool(*flag),
        Value::String(text) => string(text),
        Value::List(items) => list(items.iter().map(literal), have_one_type(items.iter())),
        Value::Map(fields) => {
            let entries = fields.iter().map(|(key, it)| (string(key), literal(it)));
            map(entries, have_one_type(fields.values()))
        }
        Value::Float(number) => raw(format!("{number:?}")),
        Value::Null | Value::Int(_) => raw(value.to_string()),
    }
}

/// Whether the literals for `values` are sure to have one type.
pub fn have_one_type<'v>(values: impl Iterator<Item = &'v Value> + Clone) -> bool {
    let first = values.clone().next().map(std::mem::discriminant);
    values.into_iter().all(|it| it.is_scalar() && Some(std::mem::discriminant(it)) == first)
}

pub fn group(open: &str, items: impl IntoIterator<Item = Cel>, close: &'static str) -> Cel {
    let items = items.into_iter().map(|item| (String::new(), item)).collect();
    Cel::Group { open: open.into(), items, close }
}

/// CEL refuses a literal whose members have several types, unless each is `dyn`.
fn collection(open: &str, items: Vec<(String, Cel)>, close: &'static str, is_even: bool) -> Cel {
    let is_even = is_even || items.len() == 1;
    let items = items.into_iter().map(|(key, it)| (key, if is_even { it } else { it.dynamic() }));
    Cel::Group { open: open.into(), items: items.collect(), close }
}

pub fn list(items: impl IntoIterator<Item = Cel>, have_one_type: bool) -> Cel {
    collection("[", items.into_iter().map(|it| (String::new(), it)).collect(), "]", have_one_type)
}

pub fn map(entries: impl IntoIterator<Item = (Cel, Cel)>, have_one_type: bool) -> Cel {
    let entries = entries.into_iter().map(|(key, value)| (format!("{key}: "), value));
    collection("{", entries.collect(), "}", have_one_type)
}

/// `Type{field: value}`.
pub fn record<'f>(name: &str, fields: impl IntoIterator<Item = (&'f str, Cel)>) -> Cel {
    let items = fields.into_iter().map(|(field, value)| (format!("{field}: "), value)).collect();
    Cel::Group { open: format!("{name}{{"), items, close: "}" }
}

pub fn call(function: &str, argument: &Cel) -> Cel {
    call_with(function, [argument.clone()])
}

pub fn call_with(function: &str, arguments: impl IntoIterator<Item = Cel>) -> Cel {
    group(&format!("{function}("), arguments, ")")
}

/// Lists or strings, one after the other.
pub fn sum(parts: impl IntoIterator<Item = Cel>) -> Cel {
    let spread = |part| if let Cel::Sum(inner) = part { inner } else { vec![part] };
    <[Cel; 1]>::try_from(Vec::from_iter(parts.into_iter().flat_map(spread)))
        .map_or_else(Cel::Sum, |[only]| only)
}

/// `body`, in which `name` stands for `value`.
pub fn bind(name: &str, value: &Cel, body: Cel) -> Cel {
    if !body.mentions(name) {
        return body;
    }
    let may_fail = body.may_fail();
    let bound = group(&format!("cel.bind({name}, "), [value.clone(), body.in_order()], ")");
    if may_fail { bound.fallible() } else { bound }
}

/// Whether `name` is in `text` as a whole word, and not as a field.
pub fn mentions(text: &str, name: &str) -> bool {
    let is_word = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
    text.match_indices(name).any(|(at, _)| {
        let (before, rest) = text.split_at_checked(at).unwrap_or_default();
        !before.ends_with(|it| is_word(it) || ".?'".contains(it))
            && !rest.trim_start_matches(name).starts_with(is_word)
    })
}

pub fn all(parts: impl IntoIterator<Item = Cel>) -> Cel {
    join(parts, true)
}

pub fn any(parts: impl IntoIterator<Item = Cel>) -> Cel {
    join(parts, false)
}

/// `&&` if `neutral` is true, and otherwise `||`.
pub fn join(parts: impl IntoIterator<Item = Cel>, neutral: bool) -> Cel {
    let spread = |part| match (part, neutral) {
        (Cel::And(inner), true) | (Cel::Or(inner), false) => inner,
        (other, _) => vec![other],
    };
    let mut kept: Vec<Cel> = Vec::new();
    for part in parts.into_iter().flat_map(spread) {
        match part {
            Cel::Bool(flag) if flag == neutral => {}
            Cel::Bool(_) => return part,
            _ if kept.contains(&part) => {}
            _ if kept.last_mut().is_some_and(|last| last.absorb(&part, neutral)) => {}
            _ => kept.push(part),
        }
    }
    match <[Cel; 1]>::try_from(kept) {
        Ok([only]) => only,
        Err(kept) if kept.is_empty() => Cel::Bool(neutral),
        Err(kept) if neutral => Cel::And(kept),
        Err(kept) => Cel::Or(kept),
    }
}

pub fn choice(condition: Cel, then: Cel, otherwise: Cel) -> Cel {
    match (condition, then, otherwise) {
        (Cel::Bool(true), then, _) => then,
        (Cel::Bool(false), _, otherwise) => otherwise,
        (_, then, otherwise) if then == otherwise => then,
        (condition, then, Cel::Bool(false)) => all([condition, then]),
        (condition, then, Cel::Bool(true)) => any([!condition, then]),
        (condition, Cel::Bool(true), otherwise) => any([condition, otherwise]),
        (condition, Cel::Bool(false), otherwise) => all([!condition, otherwise]),
        (condition, then, otherwise) => Cel::Choice(Box::new([condition, then, otherwise])),
    }
}

impl std::ops::Not for Cel {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::Bool(flag) => Self::Bool(!flag),
            Self::Not(inner) => *inner,
            Self::Fallible(inner) => (!*inner).fallible(),
            Self::Compare(left, relation, right) => Self::Compare(left, relation.opposite(), right),
            Self::And(parts) => any(parts.into_iter().map(Self::not)),
            Self::Or(parts) => all(parts.into_iter().map(Self::not)),
            Self::Macro { list, name: "all", variable, body } => list.exists(&variable, !*body),
            Self::Macro { list, name: "exists", variable, body } => list.every(&variable, !*body),
            other => Self::Not(Box::new(other)),
        }
    }
}

impl Cel {
    /// Merges `a == 'x' || a == 'y'`, or its negation, into one test.
    fn absorb(&mut self, next: &Self, negated: bool) -> bool {
        match (self, next, negated) {
            (Self::Not(own), Self::Not(next), true) => own.absorb(next, false),
            (Self::OneOf(subject, texts), Self::OneOf(other, more), false) if subject == other => {
                let new: Vec<_> = more.iter().filter(|it| !texts.contains(it)).cloned().collect();
                texts.extend(new);
                true
            }
            _ => false,
        }
    }

    pub fn compare(&self, relation: Relation, other: Self) -> Self {
        Self::Compare(Box::new(self.clone()), relation, Box::new(other))
    }

    pub fn equals(&self, text: &str) -> Self {
        Self::OneOf(Box::new(self.clone()), vec![text.into()])
    }

    pub fn is_in(&self, collection: &Self) -> Self {
        Self::In(Box::new(self.clone()), Box::new(collection.clone()))
    }

    pub fn is_empty(&self) -> Self {
        call("size", self).compare(Relation::Equal, raw("0"))
    }

    pub fn method(&self, name: &str, argument: impl std::fmt::Display) -> Self {
        self.then(raw(format!(".{name}({argument})")))
    }

    pub fn method_with(&self, name: &str, arguments: impl IntoIterator<Item = Self>) -> Self {
        self.then(call_with(&format!(".{name}"), arguments))
    }

    pub fn then(&self, suffix: Self) -> Self {
        Self::Member(Box::new(self.clone()), Box::new(suffix))
    }

    pub fn dynamic(self) -> Self {
        match &self {
            Self::Group { open, .. } if open == "dyn(" => self,
            _ => call("dyn", &self),
        }
    }

    pub fn mentions(&self, name: &str) -> bool {
        mentions(&self.to_string(), name)
    }

    pub fn each(&self, name: &'static str, variable: &str, body: Self) -> Self {
        let (list, body) = (Box::new(self.clone()), Box::new(body));
        Self::Macro { list, name, variable: variable.into(), body }
    }

    pub fn every(&self, variable: &str, body: Self) -> Self {
        match body {
            Self::Bool(true) => TRUE,
            Self::Bool(false) => self.is_empty(),
            _ => self.each("all", variable, body),
        }
    }

    pub fn exists(&self, variable: &str, body: Self) -> Self {
        match body {
            Self::Bool(true) => !self.is_empty(),
            Self::Bool(false) => FALSE,
            _ => self.each("exists", variable, body),
        }
    }

    /// Whether this string fits a pattern with `*` and `?`, in the plainest words that say so.
    pub fn fits(&self, pattern: &str) -> Self {
        if !wildcard::contains_wildcard(pattern) {
            return self.equals(pattern);
        }
        let core = pattern.trim_matches('*');
        let is_plain = !wildcard::contains_wildcard(core);
        match (core, pattern.starts_with('*'), pattern.ends_with('*')) {
            ("", ..) => TRUE,
            ("?", true, _) | ("?", _, true) => !self.equals(""),
            (_, true, true) if is_plain => self.method("contains", quote(core)),
            (_, false, true) if is_plain => self.method("startsWith", quote(core)),
            (_, true, false) if is_plain => self.method("endsWith", quote(core)),
            _ => self.method("matches", quote(&regex_of(pattern))),
        }
    }

    /// As [`Self::fits`], for a pattern that is computed.
    pub fn fits_computed(&self, pattern: &Self) -> Self {
        let wild = pattern.method("replace", r"'*', r'\E.*\Q'").method("replace", r"'?', r'\E.\Q'");
        self.method_with("matches", [sum([raw(r"r'(?s)^\Q'"), wild, raw(r"r'\E$'")])])
    }

    /// Drops the tests that are settled if `subject` is one of `possible`.
    pub fn given(self, subject: &Self, possible: &[&str]) -> Self {
        let given = |part: Self| part.given(subject, possible);
        match self {
            Self::OneOf(tested, texts) if *tested == *subject => {
                let is_listed = |value: &&str| texts.iter().any(|text| text == value);
                match possible.iter().copied().filter(is_listed).count() {
                    0 => FALSE,
                    count if count == possible.len() => TRUE,
                    _ => Self::OneOf(tested, texts),
                }
            }
            Self::Not(inner) => !given(*inner),
            Self::Fallible(inner) => given(*inner).fallible(),
            Self::And(parts) => all(parts.into_iter().map(given)),
            Self::Or(parts) => any(parts.into_iter().map(given)),
            other => other,
        }
    }

    /// The parts that must all hold.
    pub fn conjuncts(self) -> Vec<Self> {
        match self {
            Self::Bool(true) => Vec::new(),
            Self::And(parts) => parts,
            other => vec![other],
        }
    }
}

pub fn regex_of(pattern: &str) -> String {
    // A wildcard also matches a line break.
    let mut regex = String::from("(?s)^");
    for letter in pattern.replace("?*", "\0").chars() {
        match letter {
            '\0' => regex += ".+",
            '*' => regex += ".*",
            '?' => regex.push('.'),
            '.' | '+' | '(' | ')' | '{' | '}' | '|' | '$' => regex.extend(['[', letter, ']']),
            '\\' | '^' | '[' | ']' => regex.extend(['\\', letter]),
            _ => regex.push(letter),
        }
    }
    regex + "$"
}
