use kanon_value::value;

use crate::assert_table;

#[test]
fn a_missing_key_is_an_error_unless_an_operator_reads_it_as_null() {
    assert_table(
        &value!({"a": {"null": null}, "list": [{"x": 1}, {}]}),
        r#"
        a.gone => error: Unknown key "gone" in path
        a.gone.deeper[0] => error: Unknown key "gone" in path
        a && a.gone => error: Unknown key "gone" in path
        a.null.deeper => null
        list.gone => null
        a.gone || 'default' => "default"
        a.gone || a.also_gone => null
        a.gone && a => null
        !(a.gone) => true
        a.gone == `null` => true
        a.gone | @ => null
        a.gone[] => null
        a.gone[*] => null
        a.gone.* => null
        list[].x => [1]
        list[?!x] => [{}]
        [a.gone] => [null]
        {k: a.gone} => {"k":null}
        not_null(a.gone, 'x') => "x"
        "#,
    );
}

#[test]
fn a_failed_call_is_hidden_only_as_the_source_of_some_projections() {
    assert_table(
        &value!({}),
        r#"
        keys(gone)[] => null
        keys(gone)[?@] => null
        keys(gone)[*] => error: Invalid type for: <nil>, expected: []jmespath.JpType{"object"}
        keys(gone) || 'x' => error: Invalid type for: <nil>, expected: []jmespath.JpType{"object"}
        'x' || nope() => "x"
        nope() => error: unknown function: nope
        keys() => error: incorrect number of args
        "#,
    );
}

#[test]
fn commas_are_optional_and_syntax_errors_are_worded_as_in_kyverno() {
    assert_table(
        &value!({"x": 1, "y": 2}),
        r#"
        {a: x b: y} => {"a":1,"b":2}
        add(x y,) => 3
        a-b => error: SyntaxError: Unexpected token at the end of the expression: tNumber
        a/b => error: SyntaxError: Unknown char: '/'
        a. => error: SyntaxError: Expected identifier, lbracket, or lbrace
        a || => error: SyntaxError: Incomplete expression
        'a => error: SyntaxError: Unclosed delimiter: '
        `a` => error: invalid character 'a' looking for beginning of value
        "#,
    );
}

#[test]
fn slices_take_any_bounds() {
    assert_table(
        &value!([0, 1, 2, 3]),
        "
        [1:3] => [1,2]
        [::-2] => [3,1]
        [2:-9:-1] => [2,1,0]
        [9223372036854775807::-9223372036854775808] => [3]
        [-9223372036854775808] => null
        [::0] => error: Invalid slice, step cannot be 0
        ",
    );
}
