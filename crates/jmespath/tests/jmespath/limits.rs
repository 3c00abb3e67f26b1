use kanon_value::{MAX_DEPTH, value};

use crate::search;

#[test]
fn deep_expressions_are_refused_and_the_deepest_allowed_fit_the_stack() {
    let data = value!({"a": [[1]]});
    for (before, after) in [
        ("(", ")"),
        ("!", ""),
        ("[", "]"),
        ("{k: ", "}"),
        ("not_null(", ")"),
        ("", ".a"),
        ("", " || a"),
        ("a[?", "]"),
    ] {
        let nested = |depth| format!("{}a{}", before.repeat(depth), after.repeat(depth));
        let error = |depth| search(&nested(depth), &data).err().unwrap_or_default();
        assert_eq!(error(MAX_DEPTH - 3), "", "{before}{after}");
        assert!(error(MAX_DEPTH + 1).contains("nests more than"), "{before}{after}");
        assert!(error(100_000).contains("too long"), "{before}{after}");
    }
    let mapped = format!("{}@{}", "map(&".repeat(95), ", [@])".repeat(95));
    assert!(search(&mapped, &data).is_ok());
}

#[test]
fn results_cannot_explode() {
    let text = value!("x".repeat(10_000));
    for expression in [
        vec!["[@, @]"; 100].join(" | "),
        "replace_all(replace_all(@, 'x', @), 'x', @)[]".into(),
        "join(@, split(@, ''))".into(),
        "regex_replace_all('', @, @)".into(),
        vec!["[[[[[[[[[[@]]]]]]]]]]"; 30].join(" | "),
    ] {
        let error = search(&expression, &text).unwrap_err();
        assert!(error.starts_with("JMESPath limit reached"), "{expression}: {error}");
    }
}

#[test]
fn a_text_beyond_a_limit_is_not_read_as_null() {
    let padding = format!("{}{}", "[".repeat(MAX_DEPTH), "]".repeat(MAX_DEPTH));
    for (expression, text) in [
        ("parse_json(@).items[]", format!(r#"{{"items": [1], "padding": {padding}}}"#)),
        ("parse_yaml(@).items[]", format!("items: [1]\npadding: {padding}")),
        ("regex_replace_all(@, 'a', 'b')[]", "a".repeat(100_000)),
    ] {
        let error = search(expression, &text.into()).unwrap_err();
        assert!(error.starts_with("JMESPath limit reached"), "{expression}: {error}");
    }
    assert_eq!(search("parse_json(@).items[]", &"{".into()), Ok(value!(null)));
}
