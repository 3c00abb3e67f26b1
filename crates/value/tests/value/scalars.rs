use kanon_value::{ImageReference, Quantity, QuantityError, duration, go, value, wildcard};

#[test]
fn wildcards_match_whole_texts() {
    for (pattern, text, expected) in [
        ("", "", true),
        ("", "a", false),
        ("*", "", true),
        ("?*", "", false),
        ("?", "é", true),
        ("a*a", "a", false),
        ("*:*", "nginx:1", true),
        ("a*b?d*e", "abbcdde", true),
        ("a*b?d*e", "abde", false),
        ("a.c", "abc", false),
    ] {
        assert_eq!(wildcard::matches(pattern, text), expected, "{pattern} on {text}");
    }
    assert!(!wildcard::matches(&format!("{}b*", "*a".repeat(200)), &"a".repeat(100_000)));
}

#[test]
fn quantities_print_canonically() {
    for (text, canonical) in [
        ("0Gi", "0"),
        ("0.5", "500m"),
        ("1000m", "1"),
        ("1.5Gi", "1536Mi"),
        ("1024Ki", "1Mi"),
        ("0.5Ki", "512"),
        ("1500000", "1500k"),
        ("12e6", "12e6"),
        ("1e4", "10e3"),
        ("-0.1n", "-1n"),
        ("100Ei", "9223372036854775807"),
        ("1e2000000000", "100e1999999998"),
    ] {
        assert_eq!(text.parse::<Quantity>().unwrap().to_string(), canonical, "{text}");
    }
    assert_eq!("1x".parse::<Quantity>(), Err(QuantityError::Format));
    assert_eq!("1K".parse::<Quantity>(), Err(QuantityError::Suffix));
}

#[test]
fn quantities_calculate_exactly() {
    let of = |text: &str| text.parse::<Quantity>().unwrap();
    assert_eq!(of("1Ki"), of("1024"));
    assert!(of("1G") < of("1Gi") && of("-1e100") < of("1n") && of("1e100") > of("9E"));
    assert_eq!((of("1Gi") + of("512Mi")).to_string(), "1536Mi");
    assert_eq!((of("0") - of("1Mi")).to_string(), "-1Mi");
    assert_eq!((of("100m") * of("2.5")).to_string(), "250m");
    assert_eq!(of("10").checked_div(of("3")).unwrap().to_string(), "3");
    assert_eq!(of("10").checked_div(of("0")), None);
    assert_eq!(
        [of("2k").as_i64(), of("1000m").as_i64(), of("10E").as_i64()],
        [Some(2000), None, None]
    );
    assert_eq!((of("250m").as_f64(), of("-1").sign()), (0.25, -1));
}

#[test]
fn durations_read_and_print_as_in_go() {
    for (text, printed) in [
        ("0", "0s"),
        ("1.5h", "1h30m0s"),
        ("-90s", "-1m30s"),
        ("1500us", "1.5ms"),
        (".5us", "500ns"),
        ("-9223372036854775808ns", "-2562047h47m16.854775808s"),
    ] {
        assert_eq!(duration::format(duration::parse(text).unwrap()), printed);
    }
    for (text, error) in [
        ("1d", r#"time: unknown unit "d" in duration "1d""#),
        ("5", r#"time: missing unit in duration "5""#),
        ("3000000h", r#"time: invalid duration "3000000h""#),
    ] {
        assert_eq!(duration::parse(text).unwrap_err().to_string(), error);
    }
}

#[test]
fn values_print_as_in_go() {
    let value = value!({"b": [1, 0.5, 1234567.0, 0.00001, null], "a": "<x>"});
    assert_eq!(go::display(&value), "map[a:<x> b:[1 0.5 1.234567e+06 1e-05 <nil>]]");
    assert_eq!(go::json(&value), r#"{"a":"\u003cx\u003e","b":[1,0.5,1234567,0.00001,null]}"#);
    assert_eq!(
        go::json_indent(&value!({"a": [1], "b": {}})),
        "{\n  \"a\": [\n    1\n  ],\n  \"b\": {}\n}"
    );
    assert_eq!(go::quote("é\"\n\x1b\u{a0}"), r#""é\"\n\x1b\u00a0""#);
}

#[test]
fn image_references_split_into_parts() {
    let digest = format!("sha256:{}", "a".repeat(64));
    let parts = |text: &str| {
        let image = ImageReference::parse(text, "docker.io").unwrap();
        [image.registry, image.path, image.name, image.tag, image.digest]
    };
    assert_eq!(parts("nginx"), ["docker.io", "nginx", "nginx", "latest", ""]);
    assert_eq!(parts("localhost:5000/a/b__c:v1"), ["localhost:5000", "a/b__c", "b__c", "v1", ""]);
    assert_eq!(parts(&format!("[::1]:80/a@{digest}")), ["[::1]:80", "a", "a", "", &digest]);
    for (text, error) in [
        ("", "invalid reference format"),
        ("a/b:", "invalid reference format"),
        ("a..b", "invalid reference format"),
        ("Nginx", "repository name must be lowercase"),
        (&format!("a@{digest}a"), "invalid checksum digest length"),
    ] {
        assert_eq!(ImageReference::parse(text, "docker.io").unwrap_err().to_string(), error);
    }
}
