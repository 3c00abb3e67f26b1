use std::cell::RefCell;

use kanon_jmespath::{Error, Expression, Root};
use kanon_value::{Budget, Value, value};

use crate::FixedHost;

#[test]
fn paths_cover_what_is_read_from_the_root() {
    for (text, expected) in [
        ("a.b[0].c || d", "a.b d"),
        ("a.b.[c, d.e][].f", "a.b.c a.b.d.e"),
        ("a | sort_by(b, &c)", "a.b"),
        ("a.b[?c == d].e", "a.b"),
        ("a | 'constant'", "a"),
        ("[keys(@), a]", " a"),
    ] {
        let paths = Expression::parse(text).unwrap().field_paths();
        assert_eq!(paths.iter().map(|path| path.join(".")).collect::<Vec<_>>().join(" "), expected);
    }
    assert_eq!(Expression::parse("b.x || a || b.y").unwrap().root_fields(), ["a", "b"]);
}

#[test]
fn wrong_calls_are_found_without_running() {
    let error = Expression::parse("a || b[?nope(c)]").unwrap().check().unwrap_err();
    assert_eq!((error.message.as_str(), error.offset), ("unknown function: nope", 8));
    assert!(Expression::parse("length(a, b)").unwrap().check().is_err());
    assert_eq!(Expression::parse("merge(a, b, c)").unwrap().check(), Ok(()));
}

#[test]
fn the_tree_prints_as_kyverno_prints_it() {
    let expected =
        "ASTNotExpression {\n  children: {\n    ASTField {\n      value: \"a\"\n    }\n}\n";
    assert_eq!(Expression::parse("!a").unwrap().ast().outline(), expected);
}

#[derive(Default)]
struct Lazy(RefCell<String>);

impl Root for Lazy {
    fn field(&self, name: &str) -> Result<Option<Value>, Error> {
        self.0.borrow_mut().push_str(name);
        match name {
            "broken" => Err(Error::External("outage".into())),
            "gone" => Ok(None),
            _ => Ok(Some(value!({"name": name}))),
        }
    }

    fn whole(&self) -> Result<Value, Error> {
        Ok(value!({"whole": true}))
    }
}

#[test]
fn a_root_is_asked_only_for_what_is_reached_and_its_failures_are_never_hidden() {
    let root = Lazy::default();
    let search =
        |text| Expression::parse(text).unwrap().search_in(&root, &FixedHost, &Budget::default());
    assert_eq!(search("[a, b, c, d, @.e || f][].name"), Ok(value!(["a", "b", "c", "d", "e"])));
    assert_eq!(*root.0.borrow(), "abcde");
    assert_eq!(search("keys(@)"), Ok(value!(["whole"])));
    assert_eq!(search("gone"), Err(Error::NotFound("gone".into())));
    assert_eq!(search("broken[] || a"), Err(Error::External("outage".into())));
}
