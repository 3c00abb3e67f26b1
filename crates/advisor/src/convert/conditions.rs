//! `any` and `all` lists of conditions, and their operators, as CEL.

use kanon_api::schema::Type;
use kanon_engine::FieldError;
use kanon_value::{FieldPath, Value, go, json, wildcard};

use super::cel::{self, Cel, FALSE, Relation, TRUE, all, any, choice, raw};
use super::functions::has_type;
use super::scalar::{self, TextPattern};
use super::scope::Scope;
use super::term::{Term, TermOrigin};
use super::{MAX_DEPTH, Unsupported, template};

type Test = Result<Cel, Unsupported>;

/// What a condition does when it reads a key that is not there.
#[derive(Clone, Copy, PartialEq)]
pub enum OnMissing {
    Error,
    /// As in the preconditions of a `foreach`, and in exceptions.
    False,
}

pub fn translate(
    source: Option<&Value>,
    on_missing: OnMissing,
    path: &FieldPath,
    scope: &Scope<'_>,
) -> Result<Cel, FieldError> {
    let group = |conditions: &[Value], path: &FieldPath| {
        let tests = conditions.iter().enumerate().map(|(index, source)| {
            let path = path.join(index);
            let (test, may_fail) =
                scope.watch(|| Condition { scope, path: &path }.translate(source, on_missing));
            let test = test.map_err(|why| why.at(&path))?;
            Ok(if may_fail && on_missing == OnMissing::Error { test.fallible() } else { test })
        });
        let tests = tests.collect::<Result<Vec<_>, FieldError>>()?;
        if tests.iter().filter(|test| test.may_fail()).count() > MAX_DEPTH {
            return Err(FieldError::new(
                path,
                "too many conditions read a field that may be missing",
            ));
        }
        Ok(tests)
    };
    let test = match source {
        None => TRUE,
        Some(Value::List(conditions)) => all(group(conditions, path)?),
        Some(groups) => {
            let some = groups.at(&["any"]).as_list().map(|it| group(it, &path.join("any")));
            let every = all(group(groups.list_at(&["all"]), &path.join("all"))?);
            both(some.transpose()?.map_or(TRUE, any), every)
        }
    };
    Ok(scope.target.settle(test))
}

/// A classic rule evaluates `all` whatever `any` came to, so an error in either counts.
fn both(some: Cel, every: Cel) -> Cel {
    match (some.may_fail(), every.may_fail()) {
        (_, false) => all([some, every]),
        (false, true) => all([every, some]),
        (true, true) => raw(format!("[{}, {}]", some.in_order(), every.in_order()))
            .compare(Relation::Equal, raw("[true, true]"))
            .fallible(),
    }
}

struct Condition<'a> {
    scope: &'a Scope<'a>,
    path: &'a FieldPath,
}

/// `AnyIn` and its relatives.
#[derive(Clone, Copy)]
struct Membership {
    needs_all: bool,
    negated: bool,
}

fn is_number(term: &Term) -> bool {
    matches!(term.kind(), Type::Integer | Type::Number)
}

fn negated_if(negated: bool, test: Cel) -> Cel {
    if negated { !test } else { test }
}

impl Condition<'_> {
    fn translate(&self, source: &Value, on_missing: OnMissing) -> Test {
        let side = |field| {
            let term = template::value(source.at(&[field]), self.scope)?;
            let term = if on_missing == OnMissing::False { term.missing_as_null() } else { term };
            if term.present != term.not_null {
                self.scope.may_fail();
            }
            Ok::<_, Unsupported>(term)
        };
        let (key, value) = (side("key")?, side("value")?);
        let membership =
            |needs_all, negated| self.membership(Membership { needs_all, negated }, &key, &value);
        let operator = source.str_at(&["operator"]);
        let test = match operator.to_ascii_lowercase().as_str() {
            "equals" | "equal" => all([value.not_null.clone(), self.equal(&key, &value)?]),
            "notequals" | "notequal" => !all([value.not_null.clone(), self.equal(&key, &value)?]),
            "anyin" => return membership(false, false),
            "allin" => return membership(true, false),
            "anynotin" => return membership(false, true),
            "allnotin" => return membership(true, true),
            "in" if key.kind() == Type::String => return membership(true, false),
            "notin" if key.kind() == Type::String => return membership(false, true),
            "greaterthan" => order(&key, Relation::Greater, &value)?,
            "greaterthanorequals" => order(&key, Relation::AtLeast, &value)?,
            "lessthan" => order(&key, Relation::Less, &value)?,
            "lessthanorequals" => order(&key, Relation::AtMost, &value)?,
            _ => {
                return Err(
                    format!("the deprecated operator {operator} is not converted here").into()
                );
            }
        };
        Ok(all([key.not_null, test]))
    }

    fn note_plain_text(&self) {
        let message = "the converted policy compares these as plain text; the classic one reads `*` and `?` in a variable's value as wildcards";
        self.scope.note(self.path, message);
    }

    fn equal(&self, key: &Term, value: &Term) -> Test {
        let same = key.value.compare(Relation::Equal, value.value.clone());
        let is_blank = |term: &Term| matches!(term.origin, TermOrigin::BlankIfEmpty);
        Ok(match (value.as_literal(), key.kind()) {
            (Some(Value::String(text)), _) if is_blank(key) => {
                all([Cel::Bool(wildcard::matches(text, "")), key.value.is_empty()])
            }
            _ if is_blank(key) || is_blank(value) => {
                return Err("comparing a list that defaults to '' is not converted".into());
            }
            (Some(Value::String(_)), Type::Boolean)
            | (Some(Value::List(_) | Value::Bool(_)), Type::String) => FALSE,
            (Some(Value::String(text)), _) if scalar::is_amount(text) => {
                scalar::compare_amount(key, Relation::Equal, text)?
            }
            (Some(Value::String(_)), Type::Integer | Type::Number) => FALSE,
            (Some(Value::String(text)), _) if wildcard::contains_wildcard(text) => {
                scalar::fits(key, text)
            }
            (Some(Value::String(text)), _) => key.value.equals(text),
            (Some(Value::Bool(flag)), Type::Boolean)
                if key.optional.is_none() && !is_field(&key.value) =>
            {
                negated_if(!flag, key.value.clone())
            }
            (None, Type::Scalar) => {
                return Err("comparing two values that may be quantities is not converted".into());
            }
            (None, Type::String | Type::Any) => {
                self.note_plain_text();
                same
            }
            _ => same,
        })
    }

    fn membership(&self, how: Membership, key: &Term, set: &Term) -> Test {
        let one =
            |item: &Term| self.is_member(item, set).map(|found| negated_if(how.negated, found));
        let each = |list: &Cel| {
            let (_, variable, item) = self.scope.each(key);
            let test = one(&item)?;
            Ok::<_, Unsupported>(if how.needs_all {
                list.every(&variable, test)
            } else {
                list.exists(&variable, test)
            })
        };
        let is_single =
            matches!(set.as_literal(), Some(Value::Bool(_) | Value::Int(_) | Value::Float(_)));
        if is_single && (how.needs_all || key.kind() != Type::List) {
            return Err("this operator needs a list or a string as its value".into());
        }
        let is_plain_list = |term: &Term| {
            term.kind() == Type::List
                && matches!(term.origin, TermOrigin::Other | TermOrigin::Keys(_))
        };
        // Two lists overlap whichever is the key, and the written one reads best as the set.
        if !how.needs_all
            && !how.negated
            && key.as_literal().is_some_and(|it| it.as_list().is_some())
            && is_plain_list(set)
        {
            return self.membership(how, set, key);
        }
        let mut guard = key.not_null.clone();
        let test = match (&key.origin, key.kind()) {
            (TermOrigin::Literal(Value::List(items)), _) => {
                let tests = items.iter().map(|item| one(&Term::literal(item)));
                let tests = tests.collect::<Result<Vec<_>, _>>()?;
                if how.needs_all { all(tests) } else { any(tests) }
            }
            (_, Type::Map | Type::Object) => {
                return Err("a map is not converted as the key of this operator".into());
            }
            (TermOrigin::BlankIfEmpty, _) => {
                match (one(&Term::literal(&"".into()))?, each(&key.value)?) {
                    (blank, items) if blank == Cel::Bool(how.needs_all) => items,
                    (blank, items) => choice(!key.value.is_empty(), items, blank),
                }
            }
            // No item of an empty list is in the set or out of it, which is the answer for null too.
            (_, Type::List)
                if !how.needs_all && key.or_empty.is_some() && key.not_null == key.present =>
            {
                guard = TRUE;
                each(&key.list_or_empty())?
            }
            (_, Type::List) => each(key.members())?,
            (_, Type::Any) => choice(has_type(key, "list"), each(&key.value)?, one(key)?),
            _ => one(key)?,
        };
        Ok(all([guard, set.not_null.clone(), test]))
    }

    fn is_member(&self, item: &Term, set: &Term) -> Test {
        let text = |value: &Value| value.as_str().map_or_else(|| go::display(value), str::to_owned);
        let listed = match set.as_literal() {
            Some(Value::String(range)) if scalar::range(range, "-").is_some() => {
                return TextPattern::parse(range).test(item);
            }
            Some(Value::String(list)) if json::parse(list.as_bytes()).is_ok() => {
                return Err("a set that is written as JSON in a string is not converted".into());
            }
            Some(Value::List(members)) => members.iter().map(text).collect(),
            Some(single) => vec![text(single)],
            None => return self.is_in_variable(item, item.as_literal().map(text), set),
        };
        Ok(match item.as_literal().map(text) {
            Some(item) => Cel::Bool(listed.iter().any(|member| {
                wildcard::matches(member, &item) || wildcard::matches(&item, member)
            })),
            None => {
                let star = self.star(item).filter(|_| !listed.is_empty());
                any(listed.iter().map(|member| scalar::fits(item, member)).chain(star))
            }
        })
    }

    /// A `*` in the resource matches anything, which rules about RBAC rely on.
    fn star(&self, item: &Term) -> Option<Cel> {
        let applies = self.scope.target.is_about_roles() && item.value != super::scope::operation();
        (applies && matches!(item.kind(), Type::String | Type::Any))
            .then(|| item.text().equals("*"))
    }

    fn is_in_variable(&self, item: &Term, written: Option<String>, set: &Term) -> Test {
        let (_, variable, member) = self.scope.each(set);
        let fits = |member: &Term, pattern| {
            any([scalar::fits(member, pattern)].into_iter().chain(self.star(member)))
        };
        match (set.kind(), written.as_deref()) {
            (Type::List, Some(pattern))
                if matches!(set.origin, TermOrigin::BlankIfEmpty)
                    && wildcard::matches(pattern, "") =>
            {
                Err("a set that defaults to '' is not converted with this key".into())
            }
            (Type::List | Type::Any, Some(pattern)) => Ok(match fits(&member, pattern) {
                Cel::OneOf(subject, texts) if *subject == member.value && texts.len() == 1 => {
                    cel::string(pattern).is_in(set.members())
                }
                test => set.members().exists(&variable, test),
            }),
            (Type::List, None) if item.kind() == member.kind() || member.kind() == Type::Any => {
                self.note_plain_text();
                Ok(item.value.is_in(set.members()))
            }
            (Type::Any, None) => Err(Unsupported::untyped(set)),
            _ => {
                Err("a set that is a variable is converted only if it is a list of the key's type"
                    .into())
            }
        }
    }
}

/// A field has no static type, so it cannot be a whole condition.
fn is_field(value: &Cel) -> bool {
    matches!(value, Cel::Primary(text) if !text.ends_with(')') || text.contains(".orValue("))
}

fn order(key: &Term, relation: Relation, value: &Term) -> Test {
    match (value.as_literal(), value.as_literal().and_then(Value::as_f64)) {
        _ if is_number(key) && is_number(value) => {
            Ok(all([value.not_null.clone(), key.value.compare(relation, value.value.clone())]))
        }
        (Some(Value::String(bound)), _) => scalar::compare_amount(key, relation, bound),
        (_, Some(bound)) if matches!(key.kind(), Type::String | Type::Scalar | Type::Any) => {
            Ok(all([
                key.text().method("matches", "'^-?[0-9]+([.][0-9]+)?$'"),
                cel::call("double", &key.value).compare(relation, raw(format!("{bound:?}"))),
            ]))
        }
        _ => Err(
            "ordering two values that may be quantities, durations or versions is not converted"
                .into(),
        ),
    }
}
