//! The JMESPath functions that CEL has a counterpart for.

use kanon_api::schema::Type;
use kanon_value::Value;

use super::image_fields::ImagePart;
use super::scope::Scope;
use super::term::{Shape, Term, TermOrigin};
use crate::convert::Unsupported;
use crate::convert::cel::{
    self, Cel, Relation, TRUE, all, call as convert, call_with, choice, raw,
};

pub fn has_type(term: &Term, name: &str) -> Cel {
    cel::call("type", &term.value).compare(Relation::Equal, raw(name))
}

/// An argument that is missing is an error in both languages.
pub fn call(name: &str, arguments: &[Term], scope: &Scope<'_>) -> Result<Term, Unsupported> {
    let takes_null = matches!(name, "to_string" | "to_number" | "to_array");
    if !takes_null && arguments.iter().any(|argument| argument.present != TRUE) {
        scope.may_fail();
    }
    let is_blank =
        arguments.first().is_some_and(|it| matches!(it.origin, TermOrigin::BlankIfEmpty));
    if is_blank && name != "length" {
        return Err(format!("`{name}` of a list that defaults to '' is not converted").into());
    }
    (of_collections(name, arguments, scope))
        .or_else(|| of_strings(name, arguments))
        .or_else(|| of_numbers(name, arguments))
        .or_else(|| of_time(name, arguments))
        .ok_or_else(|| {
            format!("this call of the JMESPath function `{name}` is not converted").into()
        })
}

fn text(value: Cel) -> Term {
    Term::new(value, Shape::TEXT)
}

fn flag(value: Cel) -> Term {
    Term::of(value, Type::Boolean)
}

fn written(term: &Term) -> Option<&str> {
    term.as_literal()?.as_str()
}

fn key_variable(map: &Term, scope: &Scope<'_>) -> String {
    scope.avoiding(&map.value).with_variable("key").1
}

pub fn values(map: &Term, scope: &Scope<'_>) -> Term {
    if let Shape::Image(ImagePart::ByContainer) = map.shape {
        let shape = Shape::list_of(Shape::Image(ImagePart::OfContainer));
        return Term { shape, ..map.clone() };
    }
    let key = key_variable(map, scope);
    let list = map.value.each("map", &key, map.entry(&raw(&key)).value);
    Term { name: "values".into(), ..Term::new(list, Shape::list_of(map.shape.values())) }
}

fn of_collections(name: &str, arguments: &[Term], scope: &Scope<'_>) -> Option<Term> {
    Some(match (name, arguments) {
        ("length", [subject]) => Term::of(cel::call("size", subject.members()), Type::Integer),
        ("contains", [subject, wanted]) => {
            let in_text = subject.value.method("contains", &wanted.value);
            let in_list = wanted.value.is_in(subject.members());
            flag(match subject.kind() {
                Type::String => in_text,
                Type::List => in_list,
                _ => choice(has_type(subject, "string"), in_text, in_list),
            })
        }
        ("keys", [map]) => {
            let key = key_variable(map, scope);
            Term {
                origin: TermOrigin::Keys(map.value.clone()),
                name: "keys".into(),
                ..Term::new(map.value.each("map", &key, raw(&key)), Shape::list_of(Shape::TEXT))
            }
        }
        ("values", [map]) => values(map, scope),
        ("label_match", [wanted, labels]) => {
            let key = key_variable(wanted, &scope.avoiding(&labels.value));
            let [wanted_value, label] = [wanted, labels].map(|it| it.found().entry(&raw(&key)));
            let is_same = label.value.compare(Relation::Equal, wanted_value.value);
            flag(wanted.value.every(&key, all([label.present, is_same])))
        }
        ("merge", [base, over]) => {
            let key = key_variable(base, &scope.avoiding(&over.value));
            let keys = [base, over].map(|it| it.value.each("map", &key, raw(&key)));
            let [old, new] = [base, over].map(|it| it.found().entry(&raw(&key)));
            let value = choice(new.present, new.value.dynamic(), old.value.dynamic());
            let entry = cel::map([(raw(&key), value)], true);
            let keys = cel::sum(keys).method("distinct", "");
            Term::of(keys.each("transformMapEntry", &format!("_, {key}"), entry), Type::Map)
        }
        ("to_array", [list]) if list.kind() == Type::List => {
            Term::new(list.or_value(raw("[dyn(null)]")), list.shape.clone())
        }
        ("sort", [list]) if list.shape.item().kind() == Type::String => {
            Term::new(list.value.method("sort", ""), list.shape.clone())
        }
        ("join", [glue, list]) => text(match &list.origin {
            TermOrigin::Parts(parts) => {
                cel::sum(parts.iter().flat_map(|it| [glue.value.clone(), it.text()]).skip(1))
            }
            _ => list.value.method("join", &glue.value),
        }),
        _ => return None,
    })
}

fn of_strings(name: &str, arguments: &[Term]) -> Option<Term> {
    let method = |method: &str| {
        let (subject, rest) = arguments.split_first()?;
        Some(subject.value.method_with(method, rest.iter().map(|it| it.value.clone())))
    };
    let parsed =
        |function, it: &Term| Term::new(convert(function, &it.value).dynamic(), Shape::ANY);
    Some(match (name, arguments) {
        ("starts_with", [_, _]) => flag(method("startsWith")?),
        ("ends_with", [_, _]) => flag(method("endsWith")?),
        ("to_upper", [_]) => text(method("upperAscii")?),
        ("to_lower", [_]) => text(method("lowerAscii")?),
        ("replace_all", [_, _, _]) => text(method("replace")?),
        ("split", [_, _]) => Term::new(method("split")?, Shape::list_of(Shape::TEXT)),
        ("regex_match", [regex, it]) => flag(it.text().method("matches", &regex.value)),
        ("pattern_match", [pattern, it]) => flag(match written(pattern) {
            Some(pattern) => it.text().fits(pattern),
            None => it.text().fits_computed(&pattern.value),
        }),
        ("regex_replace_all" | "regex_replace_all_literal", [regex, it, new]) => {
            let new = written(new)?.replace('\\', "\\\\");
            let new = if name == "regex_replace_all" { with_cel_groups(&new)? } else { new };
            text(call_with("regex.replace", [it.text(), regex.value.clone(), cel::string(&new)]))
        }
        ("to_string", [it]) => text(match it.kind() {
            Type::Any => {
                let is_scalar = cel::any(["string", "int", "bool"].map(|name| has_type(it, name)));
                let json = convert("json.marshal", &it.value);
                choice(it.present.clone(), choice(is_scalar, it.text(), json), cel::string("null"))
            }
            _ => it.clone().missing_as_null().printed(),
        }),
        ("base64_encode", [it]) => text(convert("base64.encode", &convert("bytes", &it.text()))),
        ("base64_decode", [it]) => text(convert("string", &convert("base64.decode", &it.value))),
        ("parse_json", [it]) => parsed("json.unmarshal", it),
        ("parse_yaml", [it]) => parsed("yaml.parse", it),
        ("random", [regex]) => text(convert("random", &regex.value)),
        _ => return None,
    })
}

/// `$1` and `${1}` as `\1`. CEL has no names for groups, and no numbers above 9.
fn with_cel_groups(replacement: &str) -> Option<String> {
    let mut parts = replacement.split('$');
    let mut rewritten = parts.next()?.to_owned();
    for part in parts {
        let is_word = |letter: char| letter.is_ascii_alphanumeric() || letter == '_';
        let (group, rest) = match part.strip_prefix('{') {
            Some(braced) => braced.split_once('}')?,
            None => part.split_at_checked(part.find(|it| !is_word(it)).unwrap_or(part.len()))?,
        };
        rewritten += &format!("\\{}{rest}", group.parse::<u8>().ok().filter(|it| *it < 10)?);
    }
    Some(rewritten)
}

fn of_numbers(name: &str, arguments: &[Term]) -> Option<Term> {
    let is_number = |it: &Term| matches!(it.kind(), Type::Integer | Type::Number);
    // A quantity or a duration would be a string.
    let may_be_number =
        |shape: Shape| matches!(shape.kind(), Type::Integer | Type::Number | Type::Any);
    let number = |value| Term::of(value, Type::Number);
    Some(match (name, arguments) {
        ("to_number", [it]) if is_number(it) => it.clone().missing_as_null(),
        ("to_number", [it]) if let Some(text) = written(it) => {
            Term::literal(&text.parse::<f64>().map_or(Value::Null, Value::Float))
        }
        ("to_number", [it]) => {
            let is_numeric = it.text().method("matches", "'^-?[0-9]+([.][0-9]+)?$'");
            number(convert("double", &it.value)).only_if(all([it.present.clone(), is_numeric]))
        }
        ("sum" | "max" | "min", [list]) if may_be_number(list.shape.item()) => {
            let shape = if list.shape.item().kind() == Type::Integer {
                Type::Integer
            } else {
                Type::Number
            };
            Term::of(list.value.method(name, ""), shape)
        }
        ("add" | "subtract" | "multiply", [a, b])
            if [a, b].iter().all(|it| may_be_number(it.shape.clone())) =>
        {
            let sign = match name {
                "add" => '+',
                "subtract" => '-',
                _ => '*',
            };
            let [a, b] = [a, b].map(|it| convert("double", &it.value));
            number(raw(format!("({a} {sign} {b})")))
        }
        _ => return None,
    })
}

fn of_time(name: &str, arguments: &[Term]) -> Option<Term> {
    let now = || raw("time.truncate(time.now(), duration('1s'))");
    let now_text = convert("string", &now());
    let instant = |it: &Term| match written(it) {
        Some("") => now(),
        _ if it.value == now_text => now(),
        _ => convert("timestamp", &it.value),
    };
    let between = |start, end| {
        Term::new(raw(format!("({} - {})", instant(end), instant(start))), Shape::Duration)
    };
    Some(match (name, arguments) {
        ("time_now" | "time_now_utc", []) => text(now_text.clone()),
        ("time_since", [layout, start, end]) if written(layout) == Some("") => between(start, end),
        ("time_diff", [start, end]) => between(start, end),
        ("time_to_cron", [time]) => text(convert("time.toCron", &instant(time))),
        ("time_add", [time, span]) => {
            text(convert("string", &cel::sum([instant(time), convert("duration", &span.value)])))
        }
        ("time_before", [a, b]) => flag(instant(a).compare(Relation::Less, instant(b))),
        ("time_after", [a, b]) => flag(instant(a).compare(Relation::Greater, instant(b))),
        _ => return None,
    })
}
