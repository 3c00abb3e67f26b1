use std::collections::BTreeMap;

use kanon_value::{Map, to_value, value};
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    enabled: bool,
    limit: Option<u32>,
    names: Vec<String>,
    labels: BTreeMap<String, String>,
    extra: Map,
}

#[test]
fn null_reads_as_unset() {
    let nulls = value!({"enabled": null, "limit": null, "names": null, "extra": null});
    assert_eq!(Settings::deserialize(&nulls).unwrap(), Settings::default());
    assert!(Settings::deserialize(&value!({"other": null})).is_err());
}

#[test]
fn structs_convert_both_ways() {
    let full = value!({"enabled": true, "limit": 3, "names": ["a"], "labels": {"a": "b"}, "extra": {"c": [1]}});
    assert_eq!(to_value(&Settings::deserialize(&full).unwrap()).unwrap(), full);
}

#[test]
fn type_errors_use_the_words_of_yaml() {
    let error = Settings::deserialize(&value!({"names": {"a": 1}})).unwrap_err();
    assert_eq!(error.to_string(), "expected a list, found a map");
}
