//! YAML and JSON: a file loads or fails at a real place, and what is written reads back.
#![no_main]

use kanon_value::{Document, FieldPath, Source, Value, edit_file, go, json, yaml};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let parsed = json::parse(bytes);
    assert_eq!(json::parse_skipping(bytes, &[&["metadata"]]).is_ok(), parsed.is_ok());
    if let Ok(theirs) = serde_json::from_slice::<Value>(bytes) {
        // serde_json rounds some decimals differently.
        assert_eq!(parsed.unwrap().type_name(), theirs.type_name());
    }
    let Ok(source) = Source::new("input", bytes) else { return };
    for document in source.documents() {
        match document {
            Ok(document) => {
                locate(&document, &document.value, &FieldPath::root());
                document
                    .items()
                    .iter()
                    .for_each(|item| locate(item, &item.value, &FieldPath::root()));
                reads_back(&document.value);
                document.comments();
            }
            Err(error) => assert!(error.line <= source.text().split(['\n', '\r']).count()),
        }
    }
    if let Ok(values) = source.documents().map(|it| it.map(|it| it.value)).collect() {
        edit(bytes, values);
    }
});

/// An edit may be refused, but one that changes no value changes no byte.
fn edit(bytes: &[u8], mut values: Vec<Value>) {
    assert!(edit_file("input", bytes, &values).ok().is_none_or(|same| same == bytes));
    for map in values.iter_mut().filter_map(Value::as_map_mut) {
        let first_key = map.keys().next().cloned();
        let first = first_key.and_then(|key| map.remove(&key));
        map.values_mut().for_each(|child| child.set_at(&["added"], first.clone()));
    }
    drop(edit_file("input", bytes, &values));
}

/// Follows the last child of each map and list.
fn locate(document: &Document, value: &Value, path: &FieldPath) {
    let text = document.source().text();
    assert!(text.get(document.span(path)).is_some() && text.get(document.key_span(path)).is_some());
    if let Some((key, child)) = value.as_map().and_then(|map| map.entries().last()) {
        locate(document, child, &path.join(key.clone()));
    } else if let Some(list @ [.., child]) = value.as_list() {
        locate(document, child, &path.join(list.len() - 1));
    }
}

fn reads_back(value: &Value) {
    let text = json::to_string(value);
    assert_eq!(text.len(), value.json_size());
    // Numbers are compared as JSON gives them back: a large whole float returns as an integer.
    let value = &json::parse(text.as_bytes()).unwrap();
    assert_eq!(&json::parse(go::json_indent(value).as_bytes()).unwrap(), value);
    for text in [yaml::to_string(value), yaml::to_string_unfolded(value)] {
        assert_eq!(&yaml::parse(&text).unwrap(), value, "{text}");
    }
    go::display(value);
}
