//! `any` and `all` lists of conditions, and their operators, as CEL.

use kanon_api::schema::Type;
use kanon_engine::FieldError;
use kanon_value::{FieldPath, Value, go, json, wildcard};

use super::cel::{self, Cel, FALSE, Relation, TRUE, all, any, choice, raw};
use super::scalar::{self, TextPattern};
use super::variables::functions::has_type;
use super::variables::scope::{Hazards, Scope, operation};
use super::variables::template;
use super::variables::term::{Shape, Term, TermOrigin};
use super::{MAX_DEPTH, Unsupported};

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
            let (test, Hazards { may_fail, .. }) =
                scope.watch(|| Condition::translate(source, on_missing, &path, scope));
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
        (true, true) => cel::list([some.in_order(), every.in_order()], true)
            .compare(Relation::Equal, raw("[true, true]"))
            .fallible(),
    }
}

struct Condition<'a> {
    scope: &'a Scope<'a>,
    path: &'a FieldPath,
    /// Whether the value is computed from something that is written with wildcards.
    has_wildcards: bool,
    /// Whether the key is a list, against which the members of a list in JSON are patterns too.
    has_many_keys: bool,
}

/// `AnyIn` and its relatives.
#[derive(Clone, Copy)]
struct Membership {
    needs_all: bool,
    negated: bool,
}

fn negated_if(negated: bool, test: Cel) -> Cel {
    if negated { !test } else { test }
}

impl Condition<'_> {
    fn translate(
        source: &Value,
        on_missing: OnMissing,
        path: &FieldPath,
        scope: &Scope<'_>,
    ) -> Test {
        let side = |field| {
            let term = template::value(source.at(&[field]), scope)?;
            let term = if on_missing == OnMissing::False { term.missing_as_null() } else { term };
            if term.present != term.not_null {
                scope.may_fail();
            }
            Ok::<_, Unsupported>(term)
        };
        let (key, (value, Hazards { has_wildcards, .. })) =
            (side("key")?, scope.watch(|| side("value")));
        let has_many_keys = key.kind() == Type::List;
        let (condition, value) = (Condition { scope, path, has_wildcards, has_many_keys }, value?);
        let test = condition.compare(key.clone(), source.str_at(&["operator"]), value.clone())?;
        Ok([value, key].iter().fold(test, |test, side| condition.keeping_error(test, side)))
    }

    /// A test whose answer needs no look at `side` is still an error where that is missing.
    fn keeping_error(&self, test: Cel, side: &Term) -> Cel {
        let is_settled = matches!(test, Cel::Bool(_)) || test == side.not_null;
        if !is_settled || side.present == side.not_null {
            return test;
        }
        let message = "this condition has the same answer whatever the field holds, and is an error without it: check its value and that value's type";
        self.scope.note(self.path, message);
        let count = cel::call("size", &cel::list([side.or_null()], true));
        let is_read = count.compare(Relation::Equal, raw("1"));
        match test {
            FALSE => !is_read,
            test => all([is_read, test]),
        }
    }

    fn compare(&self, key: Term, operator: &str, value: Term) -> Test {
        let membership =
            |needs_all, negated| self.membership(Membership { needs_all, negated }, &key, &value);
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
            (Some(Value::String(_)), Type::List | Type::Map | Type::Object) => FALSE,
            (Some(Value::Int(_)), Type::Number) => {
                key.value.clone().dynamic().compare(Relation::Equal, value.value.clone())
            }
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
                any([same, scalar::compare_computed(key, Relation::Equal, value)])
            }
            (None, Type::String | Type::Any) if self.has_wildcards => {
                key.text().fits_computed(&value.text())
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
                && !self.has_wildcards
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
            (_, Type::Any) => {
                let single = Term { shape: Shape::Of(Type::Scalar), ..key.clone() };
                choice(has_type(key, "list"), each(&key.value)?, one(&single)?)
            }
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
            Some(Value::String(list))
                if let Ok(Value::List(members)) = json::parse(list.as_bytes()) =>
            {
                if !self.has_many_keys {
                    return Ok(any(members.iter().map(|it| item.text().equals(&text(it)))));
                }
                members.iter().map(text).collect()
            }
            Some(Value::List(members)) => members.iter().map(text).collect(),
            Some(single) => vec![text(single)],
            None if let TermOrigin::Parts(parts) = &set.origin => {
                // A list among the members is compared as one text, which nothing fits.
                let scalars = parts.iter().filter(|it| it.kind() != Type::List);
                let tests = scalars.map(|part| match Term::list(vec![part.clone()]) {
                    written if written.as_literal().is_some() => self.is_member(item, &written),
                    _ => self.equal(
                        &Term::new(item.text(), Shape::TEXT),
                        &Term::new(part.printed(), Shape::TEXT),
                    ),
                });
                return tests.collect::<Result<Vec<_>, _>>().map(any);
            }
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
        let applies = self.scope.target.is_about_roles() && item.value != operation();
        (applies && matches!(item.kind(), Type::String | Type::Any))
            .then(|| item.text().equals("*"))
    }

    /// A string is one pattern, or a list in JSON.
    fn is_in_text(&self, item: &Term, set: &Term) -> Cel {
        let (item, set) = (item.text(), set.text());
        if !self.has_wildcards {
            let message = "the converted policy compares these as plain text; the classic one also reads the value as a pattern, a range or a list in JSON";
            self.scope.note(self.path, message);
            return item.compare(Relation::Equal, set);
        }
        self.scope.note(
            self.path,
            "if this value is a range, such as `1-5`, the converted policy reads it as text",
        );
        let members = cel::call("json.unmarshal", &set).dynamic();
        let listed = raw("string(listed)");
        let is_listed = members.exists(
            "listed",
            match self.has_many_keys {
                true => item.fits_computed(&listed),
                false => item.compare(Relation::Equal, listed),
            },
        );
        choice(
            set.method("trim", "").method("startsWith", "'['"),
            is_listed,
            item.fits_computed(&set),
        )
    }

    fn is_in_variable(&self, item: &Term, written: Option<String>, set: &Term) -> Test {
        let (_, variable, member) = self.scope.avoiding(&item.value).each(set);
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
            (Type::String | Type::Scalar | Type::Integer, _) => Ok(self.is_in_text(item, set)),
            (Type::Any, _) => {
                let as_shape = |shape| Term { shape, ..set.clone() };
                let in_list =
                    self.is_in_variable(item, written, &as_shape(Shape::list_of(Shape::ANY)))?;
                let in_text = self.is_in_text(item, &as_shape(Shape::Of(Type::Scalar)));
                Ok(choice(has_type(set, "list"), in_list, in_text))
            }
            (Type::List, Some(pattern)) => Ok(match fits(&member, pattern) {
                Cel::OneOf(subject, texts) if *subject == member.value && texts.len() == 1 => {
                    cel::string(pattern).is_in(set.members())
                }
                test => set.members().exists(&variable, test),
            }),
            (Type::List, None) if self.has_wildcards => {
                Ok(set.members().exists(&variable, item.text().fits_computed(&member.text())))
            }
            (Type::List, None) => {
                self.note_plain_text();
                Ok(match item.kind() == member.kind() || member.kind() == Type::Any {
                    true => item.value.is_in(set.members()),
                    false => {
                        let is_same = member.text().compare(Relation::Equal, item.text());
                        set.members().exists(&variable, is_same)
                    }
                })
            }
            _ => Err("a set that is a variable must be a list or a string".into()),
        }
    }
}

/// A field has no static type, so it cannot be a whole condition.
fn is_field(value: &Cel) -> bool {
    let text = value.to_string();
    matches!(value, Cel::Primary(_) | Cel::Member(..))
        && (!text.ends_with(')') || text.contains(".orValue("))
}

fn order(key: &Term, relation: Relation, value: &Term) -> Test {
    let test = match (key.as_literal(), value.as_literal()) {
        (_, Some(Value::String(bound))) => scalar::compare_amount(key, relation, bound)?,
        (Some(Value::String(bound)), _) => {
            scalar::compare_amount(value, relation.mirrored(), bound)?
        }
        _ => scalar::compare_computed(key, relation, value),
    };
    Ok(all([value.not_null.clone(), test]))
}

/// In an exception or a cleanup policy, an empty `any` holds.
pub fn without_empty_any(source: Option<&Value>) -> Option<Value> {
    let mut written = source?.clone();
    if written.list_at(&["any"]).is_empty() {
        written.remove_at(&["any"]);
    }
    Some(written)
}
