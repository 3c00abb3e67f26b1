use kanon_value::{MAX_DEPTH, json, value};

#[test]
fn reads_what_go_reads() {
    let parsed =
        json::parse(br#" {"a":1,"a":[-0.5e1,"\ud83d\ude00\ud83d\/",18446744073709551616]} "#);
    assert_eq!(parsed.unwrap(), value!({"a": [-5.0, "😀\u{fffd}/", 18446744073709551616.0]}));
    assert_eq!(json::parse(b"\"\xff\"").unwrap(), value!("\u{fffd}"));
}

#[test]
fn errors_say_where_and_why() {
    for (text, error) in [
        ("", "line 1, column 1: unexpected end of JSON input"),
        ("[1,\n]", "line 2, column 1: invalid character ']' looking for beginning of value"),
        ("01", "line 1, column 2: invalid character '1' after top-level value"),
        ("test", "line 1, column 2: invalid character 'e' in literal true (expecting 'r')"),
        ("\"\n\"", "line 1, column 2: invalid character '\\n' in string literal"),
        ("1e999", "line 1, column 6: number is out of range"),
    ] {
        assert_eq!(json::parse(text.as_bytes()).unwrap_err().to_string(), error);
    }
}

#[test]
fn depth_is_limited() {
    let nested = |depth| "{\"a\":".repeat(depth) + "1" + &"}".repeat(depth);
    assert!(json::parse(nested(MAX_DEPTH).as_bytes()).is_ok());
    assert!(json::parse(nested(MAX_DEPTH + 1).as_bytes()).is_err());
    assert!(json::parse_skipping(nested(100_000).as_bytes(), &[&["a"]]).is_err());
}

#[test]
fn skipped_paths_are_left_out_but_checked() {
    let paths: &[&[&str]] = &[&["a", "b"], &["c"]];
    let text = br#"{"a":{"b":{"x":["}"]},"c":1},"b":2,"c":3}"#;
    assert_eq!(json::parse_skipping(text, paths).unwrap(), value!({"a": {"c": 1}, "b": 2}));
    assert!(json::parse_skipping(br#"{"c":[1,,2]}"#, paths).is_err());
}

#[test]
fn the_weight_of_a_text_is_near_that_of_its_value() {
    for item in
        ["{}", "[[[0]]]", r#"{"x":1}"#, "0", r#""a text that is too long to be kept inline""#]
    {
        let text = format!("[{}]", vec![item; 1000].join(","));
        let parsed = json::parse(text.as_bytes()).unwrap().weight();
        let ratio = json::weight(text.as_bytes()) as f64 / parsed as f64;
        assert!((0.8..1.5).contains(&ratio), "{item}: {ratio}");
    }
}
