use kanon_value::{edit_file, yaml};

/// Asks for the values of `after`, and expects its very text, with either kind of line end.
#[track_caller]
fn edits(before: &str, after: &str) {
    let values = yaml::parse_all(&format!("{}\n", after.trim_end())).unwrap();
    for end in ["\n", "\r\n"].into_iter().filter(|end| *end == "\n" || before.contains('\n')) {
        let edited = edit_file("test", before.replace('\n', end).as_bytes(), &values).unwrap();
        assert_eq!(String::from_utf8(edited).unwrap(), after.replace('\n', end));
    }
}

#[test]
fn a_scalar_keeps_its_quotes_and_what_is_around_it() {
    edits("z:   'a'  # é\n\ny1: \"a\"\nx: &x a\n", "z:   'b'  # é\n\ny1: \"b\"\nx: &x b\n");
    edits("a: >-\n  x\nb:\nc: # c\nd: {e: }\n", "a: z\nb: 1\nc: 2 # c\nd: {e: 3 }\n");
    edits("a: []\nb:\n- c # c\nd: 1", "a: [x]\nb: [] # c\nd: 1");
}

#[test]
fn a_block_moves_under_a_new_key_with_the_indentation_of_its_file() {
    edits(
        "l:\n- m: # m\n    # r\n    r: |\n      x\n\n      z\n  n1: 1\n",
        "l:\n- m: # m\n    any:\n    # r\n    - r: |\n        x\n\n        z\n  n1: 1\n",
    );
    edits("m:\n    r:\n        - a\n", "m:\n    any:\n        - r:\n              - a\n");
    edits("m:\n    r:\n    - a\n", "m:\n    any:\n    - r:\n      - a\n");
    edits("p:\n- # a - b\n  o: In\n- o: In", "p:\n  all:\n  - # a - b\n    o: AllIn\n  - o: In");
    edits("m:\n  any: []\n  r: a\n", "m:\n  any:\n    - r: a\n");
    edits("m: {r: a} # m\np: [ a ]\n", "m: {any: [{r: a}]} # m\np: {all: [ a ]}\n");
}

#[test]
fn keys_are_renamed_added_and_removed_in_place() {
    edits("# top\nname: a # n\nz: 1", "# top\nkind: T\nmetadata:\n  name: a # n\nz: 1");
    edits("a: 1 # a\n# z\nz: 1\n", "a: 1 # a\nkind: T\n# z\nz: 1\n");
    edits(
        "- ns: x # ns\n  'status': ok\n  resource: \"r\" # r\n  gone: # g\n\n  z: 1\n",
        "# ns\n- 'result': ok\n  resources:\n    - \"x/r\" # r\n  # g\n\n  z: 1\n",
    );
    edits("- {a: 1, status: ok, b: 2, c: 3}\n", "- {result: ok}\n");
    edits("a: 1\nb: 2", "a: 1");
}

#[test]
fn items_are_added_and_removed_in_place() {
    edits("a:\n- b # b\nc: [d]\n", "a:\n- b # b\n- e\n- f: 1\n  g: 2\nc: [d, e]\n");
    edits("a:\n- b\n- b # again\n- c\nd: [e, e, f, f]\n", "a:\n- b\n# again\n- c\nd: [e, f]\n");
    edits(
        "- {p: a, r: [x]}\n- {p: a, r: [z]}\n- {p: b, r: [x]} # b\n",
        "- {p: a, r: [x, z]}\n- {p: b, r: [x]} # b\n",
    );
}

#[test]
fn an_alias_stays_unless_it_must_differ_from_its_anchor() {
    edits("a: &m\n  r: x\nb: *m\n", "a: &m\n  any:\n    - r: x\nb: *m\n");
    edits("a: &m {r: x}\nb: *m\n", "a: &m {r: x}\nb:\n  any:\n    - *m\n");
    edits("a: &m [In]\nb: *m\n", "a: &m [AllIn]\nb: [In]\n");
    edits(
        "- &a {p: a, status: ok}\n- <<: *a\n  p: b\n- <<: *a\n  status: bad\n",
        "- &a {p: a, result: ok}\n- <<: *a\n  p: b\n- <<: *a\n  result: bad\n",
    );
}

#[test]
fn json_stays_json_and_other_documents_stay_as_they_are() {
    edits(
        "{\n\t\"name\": \"a\",\n\t\"z\": [1, 1]\n}\n{\"b\":1}",
        "{\n\t\"metadata\": {\"name\": \"a\"},\n\t\"z\": [1]\n}\n{\"a\": \"x\", \"b\":1}",
    );
    edits(
        "# a\n---\nb:   1\n--- # c\n---\nnull\n---\nd: 1\n...\n",
        "# a\n---\nb:   1\n--- # c\n---\nnull\n---\nd: 2\n...\n",
    );
}

#[test]
fn the_encoding_stays() {
    let encodings: [fn(&str) -> Vec<u8>; 4] = [
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace('\n', "\r").into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for encode in encodings {
        let after = "a: é\nb: 1\n";
        let edited = edit_file("test", &encode("a: é\n"), &yaml::parse_all(after).unwrap());
        assert_eq!(edited.unwrap(), encode(after));
    }
}

#[test]
fn what_cannot_be_changed_in_place_is_refused() {
    let refusal = |before: &str, after| {
        let values = yaml::parse_all(after).unwrap();
        edit_file("test", before.as_bytes(), &values).unwrap_err().to_string()
    };
    assert_eq!(
        refusal("a: 1\n---\n<<: {b: 1}\nc: 1\n", "a: 1\n---\nc: 1"),
        "test:3:1: this document cannot be changed in place"
    );
    assert!(refusal("a: 1\rb: 1\n", "a: 1").contains("carriage return"));
    assert!(refusal("a: 1\n", "a: 1\n---\nb: 1").contains("would not read back"));
}
