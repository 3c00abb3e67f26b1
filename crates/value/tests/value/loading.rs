use kanon_value::{Document, FieldPath, LoadError, MAX_DEPTH, Source, Value, value, yaml};

fn load(bytes: impl AsRef<[u8]>) -> Result<Vec<Document>, LoadError> {
    Source::new("test.yaml", bytes)?.documents().collect()
}

fn values(bytes: impl AsRef<[u8]>) -> Result<Value, LoadError> {
    Ok(load(bytes)?.into_iter().map(|document| document.value).collect())
}

#[test]
fn scalars_resolve_as_in_kubernetes() {
    let text = "[yes, 'no', Off, ~, 0644, 0x1F, 1_000, 08, 1.0, .5, 1e3, 2024-01-01, 1:30, inf, \
                !!str 1, !!int '2', !!binary aGk=]";
    let expected =
        r#"[true,"no",false,null,420,31,1000,8,1,0.5,1000,"2024-01-01","1:30","inf","1",2,"hi"]"#;
    assert_eq!(yaml::parse(text).unwrap().to_string(), expected);
    let keys = yaml::parse("on: a\n0x10: b\nc: 1\nc: 2\nd:\n").unwrap();
    assert_eq!(keys, value!({"true": "a", "16": "b", "c": 2, "d": null}));
}

#[test]
fn anchors_and_merge_keys_expand() {
    let merged = yaml::parse("a: &a {x: 1, z: 1}\nb: &b {x: 2, w: 2}\nc: {<<: [*a, *b], z: 3}");
    assert_eq!(merged.unwrap().at(&["c"]), &value!({"x": 1, "w": 2, "z": 3}));
}

#[test]
fn files_as_people_save_them_read_alike() {
    let clean = "a: |\n  é\n  x\n---\nb: 2\n";
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
    let variants: [Vec<u8>; 10] = [
        clean.into(),
        format!("\u{feff}{clean}").into(),
        clean.replace('\n', "\r\n").into(),
        utf16(&format!("\u{feff}{clean}"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{clean}"), u16::to_be_bytes),
        format!("---\n# Source: chart\n--- # note\n{clean}...\n---\nnull\n---").into(),
        format!("%YAML 1.1\n---\n{clean}").into(),
        "{\"a\": \"é\\nx\\n\"}{\n\t\"b\": 2}\n".into(),
        "{\"a\": \"é\\nx\\n\"}\n---\n{b: 2} # flow\n".into(),
        "--- {a: \"é\\nx\\n\"}\n--- {b: 2}".into(),
    ];
    for (index, bytes) in variants.into_iter().enumerate() {
        assert_eq!(values(bytes), Ok(value!([{"a": "é\nx\n"}, {"b": 2}])), "variant {index}");
    }
}

#[test]
fn an_encoding_is_not_guessed() {
    let unmarked = values(*b"a\0:\0 \x001\0").unwrap_err().to_string();
    assert!(unmarked.starts_with("test.yaml:1:2: a NUL character: save the file as"), "{unmarked}");
    let cut_short = values(*b"\xff\xfea\0\n\0b").unwrap_err();
    assert_eq!(cut_short.to_string(), "test.yaml:2:1: invalid UTF-16LE: save the file as UTF-8");
}

#[test]
fn a_file_without_a_last_line_break_reads_as_one_with_it() {
    assert_eq!(values("a: |\n  x"), Ok(value!([{"a": "x\n"}])));
    assert_eq!(yaml::parse("a: |\n  x"), Ok(value!({"a": "x"})));
}

#[test]
fn a_broken_document_is_located_and_hides_no_other() {
    let source = Source::new("test.yaml", "a: 1\n---\nb: *gone\n---\nc: 1\n").unwrap();
    let [first, broken, last] = source.documents().collect::<Vec<_>>().try_into().unwrap();
    assert!(first.is_ok() && last.is_ok());
    assert!(broken.unwrap_err().to_string().starts_with("test.yaml:3:4: "));
    assert_eq!(
        values(*b"a: 1\nb: \xff").unwrap_err().to_string(),
        "test.yaml:2:4: invalid UTF-8: save the file as UTF-8"
    );
    assert!(values("a: {{ b }}").unwrap_err().cause.contains("in quotes"));
    assert!(values("a: .inf").is_err() && values("a: &a [*a]").is_err());
}

#[test]
fn bombs_hit_a_limit() {
    let mut wide = String::from("a0: &a0 x\n");
    let mut deep = wide.clone();
    for level in 1..=MAX_DEPTH {
        wide += &format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9));
        deep += &format!("a{level}: &a{level} [*a{}]\n", level - 1);
    }
    assert_eq!(values(wide).unwrap_err().cause, "aliases expand to more than 8 MiB");
    assert!(values(deep).unwrap_err().cause.contains("200 levels"));
    for opener in ["[", "- ", "{a: "] {
        assert!(values(opener.repeat(100_000)).is_err());
    }
}

#[test]
fn fields_know_where_they_were_written() {
    let text = "x: é\n---\nkind: PodList\napiVersion: v1\nitems:\n- spec:\n    é: [1, {b: 'two'}]\n    c: |\n      text\n\n# end\n";
    let pod = load(text).unwrap()[1].items().remove(0);
    assert_eq!((pod.value.str_at(&["apiVersion"]), pod.value.str_at(&["kind"])), ("v1", "Pod"));
    let written = |range| text.get(range).unwrap();
    let list = FieldPath::of(&["spec", "é"]);
    assert_eq!(written(pod.span(&list)), "[1, {b: 'two'}]");
    assert_eq!(written(pod.span(&list.join(1).join("b"))), "'two'");
    assert_eq!(written(pod.key_span(&list.join("absent").join(0))), "é");
    assert!(written(pod.span(&FieldPath::of(&["spec"]))).starts_with("é: [1"));
    assert!(written(pod.span(&FieldPath::root())).ends_with("text"));
    assert_eq!(pod.position(&list.join(1).join("b")).to_string(), "7:13");
}

#[test]
fn json_fields_have_positions_too() {
    let documents = load("{\"a\": 1}\n{\n\t\"a\": [\"\\ud83d\\ude00\",\n2]}").unwrap();
    assert_eq!(documents[1].position(&FieldPath::of(&["a"]).join(1)).to_string(), "4:1");
}
