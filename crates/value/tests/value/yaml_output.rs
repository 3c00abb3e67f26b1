use kanon_value::yaml::Layout;
use kanon_value::{FieldPath, value, yaml};

#[test]
fn strings_are_quoted_only_when_needed() {
    let texts = value!([
        "a b",
        "",
        "yes",
        "1.0",
        "2024-01-01",
        "1:30",
        "a: b",
        "*x",
        "it's",
        "'",
        "\t",
        "a \nb"
    ]);
    let expected = r#"- a b
- ""
- "yes"
- "1.0"
- "2024-01-01"
- "1:30"
- 'a: b'
- '*x'
- it's
- ''''
- "\t"
- "a \nb"
"#;
    assert_eq!(yaml::to_string(&texts), expected);
}

#[test]
fn the_two_styles_differ_in_folding_and_list_indentation() {
    let words = "word ".repeat(16);
    let value = value!({"a10": [{"b": "x\ny", "c": {}}, [1]], "a9": format!("{words}and more")});
    let first_line = words.trim_end();
    let list = "- b: |-\n    x\n    y\n  c: {}\n- - 1\n";
    assert_eq!(yaml::to_string(&value), format!("a9: {first_line}\n  and more\na10:\n{list}"));
    let indented: String = list.lines().map(|line| format!("  {line}\n")).collect();
    assert_eq!(yaml::to_string_unfolded(&value), format!("a9: {words}and more\na10:\n{indented}"));
}

#[test]
fn a_layout_orders_keys_and_places_comments() {
    let value = value!({"a": [{"name": "x", "b": ["y", "z"]}], "c": [1, 2], "b": 0, "name": "w"});
    let item = FieldPath::of(&["a"]).join(0);
    let comments = [
        (item.join("name"), "first key".into()),
        (item.clone(), "item".into()),
        (item.join("b").join(1), "two\r\n\nlines: 1\u{2028}- \0".into()),
        (FieldPath::of(&["c", "gone", "too"]), "orphan".into()),
        (FieldPath::root(), "## top".into()),
    ];
    let layout = Layout { first_keys: &["name", "c"], last_keys: &["a"], comments: &comments };
    let expected = r#"### top
name: w
# orphan
c: [1, 2]
b: 0
a:
  # item
  # first key
  - name: x
    b:
      - "y"
      # two
      #
      # lines: 1
      # - �
      - z
"#;
    assert_eq!(yaml::to_string_laid_out(&value, &layout), expected);
}

#[test]
fn laid_out_strings_take_the_plainest_form() {
    let value = value!({
        "a": ["*", "a,b", "it's", "'x'", "apps/v1", "a?", null, "😀"],
        "b": "!has(x) || x == 'y'",
        "c": "x == 'y' && \n\tz",
        "d": ["x\ny"],
    });
    let expected = "a: ['*', 'a,b', it's, \"'x'\", apps/v1, 'a?', null, 😀]\n\
        b: \"!has(x) || x == 'y'\"\nc: |-\n  x == 'y' && \n  \tz\nd:\n  - |-\n    x\n    y\n";
    assert_eq!(yaml::to_string_laid_out(&value, &Layout::default()), expected);
}

#[test]
fn laid_out_lines_end_at_column_100() {
    let print = |value| yaml::to_string_laid_out(&value!({"key": value}), &Layout::default());
    let x = |count| "x".repeat(count);
    assert_eq!(print(value!([x(90), "b"])), format!("key: [{}, b]\n", x(90)));
    assert_eq!(print(value!([x(91), "b"])), format!("key:\n  - {}\n  - b\n", x(91)));
    assert_eq!(print(value!(x(93) + " b")), format!("key: {} b\n", x(93)));
    assert_eq!(print(value!(x(96) + " b c")), format!("key: >-\n  {} b\n  c\n", x(96)));
    assert_eq!(print(value!(x(97) + " b  c")), format!("key: >-\n  {}\n  b  c\n", x(97)));
    assert_eq!(print(value!(x(200))), format!("key: {}\n", x(200)));
}
