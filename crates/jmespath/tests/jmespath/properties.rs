use kanon_jmespath::{Error, Expression, Root, functions};
use kanon_value::{Budget, Value, value};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::{FixedHost, search};

const LEAVES: &[&str] = &[
    "@",
    "a",
    "list",
    "gone",
    "text",
    "`-1`",
    "`1e308`",
    "`0`",
    "`null`",
    "''",
    "'é'",
    "'1Gi'",
    "'1e999'",
    "'2562047h'",
    "'2006-01-02'",
    "'9999-12-31T23:59:59-24:00'",
    "'>1.x'",
    "&a",
];
const TOKENS: &[&str] = &[
    "a", "é", "-", "1", ".", "*", "[", "]", "[?", "[]", "{", "}", "(", ")", ",", ":", "|", "&",
    "!", "=", "<", "@", "'", "\"", "`", "\\", " ",
];

fn data() -> Value {
    value!({"a": {"a": 1, "text": null}, "list": [{"a": 2}, [{"a": "x"}], null], "text": "a b"})
}

fn expression() -> impl Strategy<Value = String> {
    select(LEAVES).prop_map(String::from).prop_recursive(4, 16, 3, |inner| {
        let suffix =
            select(&[".a", "[0]", "[::-1]", "[]", "[*].a", ".*", "[?a]", ".[a, text]"][..]);
        let operator = select(&["|", "||", "&&", "==", "<"][..]);
        let arguments = prop::collection::vec(inner.clone(), 4);
        prop_oneof![
            (inner.clone(), suffix).prop_map(|(left, suffix)| format!("({left}){suffix}")),
            (inner.clone(), operator, inner)
                .prop_map(|(a, operator, b)| format!("{a} {operator} {b}")),
            (select(functions().collect::<Vec<_>>()), arguments).prop_map(
                |(function, mut arguments)| {
                    arguments.truncate(function.parameters.len());
                    format!("{}({})", function.name, arguments.join(", "))
                }
            ),
        ]
    })
}

/// Has only the entries that an expression says it reads.
struct Declared<'e>(&'e Expression);

impl Root for Declared<'_> {
    fn field(&self, name: &str) -> Result<Option<Value>, Error> {
        let paths = self.0.field_paths();
        assert!(paths.iter().any(|path| path.first().is_none_or(|first| first == name)));
        Ok(data().get(name).cloned())
    }

    fn whole(&self) -> Result<Value, Error> {
        assert!(self.0.field_paths().contains(&Vec::new()));
        Ok(data())
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_lazy_root_gives_the_same_result_from_the_declared_fields(text in expression()) {
        let parsed = Expression::parse(&text)?;
        let lazy = parsed.search_in(&Declared(&parsed), &FixedHost, &Budget::default());
        prop_assert_eq!(lazy.map_err(|error| error.to_string()), search(&text, &data()));
    }

    #[test]
    fn any_text_parses_or_fails_within_itself(tokens in prop::collection::vec(select(TOKENS), 0..12)) {
        let text = tokens.concat();
        match Expression::parse(&text) {
            Ok(parsed) => prop_assert!(!matches!(parsed.search(&data(), &FixedHost), Err(Error::Limit(_)))),
            Err(error) => prop_assert!(text.is_char_boundary(error.offset)),
        }
    }
}
