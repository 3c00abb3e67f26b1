//! The JMESPath functions that CEL has a counterpart for.

use kanon_api::schema::Type;

use super::Unsupported;
use super::cel::{self, Cel, Relation, TRUE, choice, raw};
use super::scope::Scope;
use super::term::{Shape, Term, TermOrigin};

/// Stands for the substitution of a variable into a string.
pub const AS_TEXT: &str = "substituted_as_text";

pub fn has_type(term: &Term, name: &str) -> Cel {
    cel::call("type", &term.value).compare(Relation::Equal, raw(name))
}

/// An argument that is missing is an error in both languages.
pub fn call(name: &str, arguments: &[Term], scope: &Scope<'_>) -> Result<Term, Unsupported> {
    let method = |text: &Term, method, argument: &Term, kind| {
        Term::of(text.value.method(method, &argument.value), kind)
    };
    let over_keys = |map: &Term, name: &str, item: Shape, body: &dyn Fn(Cel) -> Cel| {
        let (_, key, _) = scope.each(&Term { name: "keys".into(), ..map.clone() });
        let list = map.value.each("map", &key, body(raw(&key)));
        Term { name: name.into(), ..Term::new(list, Shape::list_of(item)) }
    };
    if name != "to_string" && arguments.iter().any(|argument| argument.present != TRUE) {
        scope.may_fail();
    }
    Ok(match (name, arguments) {
        ("length", [subject]) => Term::of(cel::call("size", subject.members()), Type::Integer),
        (_, [first, ..]) if matches!(first.origin, TermOrigin::BlankIfEmpty) => {
            return Err(format!("`{name}` of a list that defaults to '' is not converted").into());
        }
        ("contains", [subject, wanted]) => {
            let in_text = subject.value.method("contains", &wanted.value);
            let in_list = wanted.value.is_in(subject.members());
            let found = match subject.kind() {
                Type::String => in_text,
                Type::List => in_list,
                _ => choice(has_type(subject, "string"), in_text, in_list),
            };
            Term::of(found, Type::Boolean)
        }
        ("keys", [map]) => Term {
            origin: TermOrigin::Keys(map.value.clone()),
            ..over_keys(map, "keys", Shape::TEXT, &|key| key)
        },
        ("values", [map]) => over_keys(map, "values", map.shape.values(), &|key| {
            raw(format!("{}[{key}]", map.value.operand()))
        }),
        ("starts_with", [text, part]) => method(text, "startsWith", part, Type::Boolean),
        ("ends_with", [text, part]) => method(text, "endsWith", part, Type::Boolean),
        ("regex_match", [regex, text]) => {
            Term::of(text.text().method("matches", &regex.value), Type::Boolean)
        }
        ("split", [text, separator]) => Term {
            shape: Shape::list_of(Shape::TEXT),
            ..method(text, "split", separator, Type::List)
        },
        (AS_TEXT, [it]) if !matches!(it.kind(), Type::List | Type::Map | Type::Object) => {
            Term::new(it.text(), Shape::TEXT)
        }
        ("to_upper", [text]) => Term::new(text.value.method("upperAscii", ""), Shape::TEXT),
        ("to_lower", [text]) => Term::new(text.value.method("lowerAscii", ""), Shape::TEXT),
        ("to_string", [it])
            if matches!(it.kind(), Type::String | Type::Integer | Type::Boolean) =>
        {
            Term::new(choice(it.present.clone(), it.text(), cel::string("null")), Shape::TEXT)
        }
        ("sort", [list]) if list.shape.item().kind() == Type::String => {
            Term::new(list.value.method("sort", ""), list.shape.clone())
        }
        _ => {
            return Err(
                format!("this call of the JMESPath function `{name}` is not converted").into()
            );
        }
    })
}
