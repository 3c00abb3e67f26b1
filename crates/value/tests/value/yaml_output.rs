use kanon_value::{value, yaml};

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
