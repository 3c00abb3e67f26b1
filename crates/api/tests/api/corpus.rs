//! Comparisons with Kyverno's CRDs and the public policy library.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::read_to_string;
use std::path::{Path, PathBuf};

use flate2::read::GzDecoder;
use kanon_api::crd::{crds, validate};
use kanon_api::{Typed, cel, classic, decode, decode_spec};
use kanon_value::{FieldPath, Map, Value, yaml};

use crate::messages;

fn corpus() -> PathBuf {
    std::env::var_os("KANON_CORPUS").expect("KANON_CORPUS names the corpus").into()
}

/// A field of one of Kyverno's CRDs.
struct Reference<'a> {
    /// Such as `.spec.rules[].reportProperties.*`.
    path: &'a str,
    type_name: &'a str,
    constraints: Value,
}

impl Reference<'_> {
    /// How `root` prunes, refuses or defaults this field differently.
    fn difference(&self, root: &Value) -> Option<String> {
        let (mut schema, mut required) = (root, false);
        for step in self.path.replace("[]", ".[]").split('.').filter(|step| !step.is_empty()) {
            required = schema.list_at(&["required"]).contains(&step.into());
            schema = match step {
                "[]" => schema.get("items"),
                "*" => schema.get("additionalProperties"),
                name => schema.at(&["properties"]).get(name),
            }
            .or_else(|| keeps_unknown(schema).then_some(schema))
            .unwrap_or(root.at(&["absent"]));
        }
        let theirs = |keyword| self.constraints.at(&[keyword]);
        let tighter = |keyword: &&'static str| {
            schema.get(keyword).is_some_and(|ours| ours != theirs(keyword))
        };
        let our_values = schema.list_at(&["enum"]);
        let their_values = theirs("enum").as_list();
        let problem =
            if schema.is_null() || (keeps_unknown(&self.constraints) && !keeps_unknown(schema)) {
                "is pruned"
            } else if schema.get("type").is_some_and(|ours| *ours != self.type_name.into()) {
                "has another type"
            } else if schema.at(&["default"]) != theirs("default") {
                "has another default"
            } else if required && theirs("required").is_null() {
                "is required"
            } else if !our_values.is_empty()
                && !their_values.is_some_and(|all| all.iter().all(|one| our_values.contains(one)))
            {
                "refuses a value"
            } else {
                [
                    "minimum",
                    "maxLength",
                    "minItems",
                    "x-kubernetes-list-type",
                    "x-kubernetes-list-map-keys",
                ]
                .into_iter()
                .find(tighter)?
            };
        Some(format!("{}: {problem}", self.path))
    }
}

fn keeps_unknown(schema: &Value) -> bool {
    schema.get("x-kubernetes-preserve-unknown-fields").is_some()
}

#[test]
#[ignore = "needs the public corpus"]
fn the_crds_keep_every_field_and_default_of_kyverno_s() {
    let file = File::open(corpus().join("../reference/crd-fields.tsv.gz")).unwrap();
    let table = read_to_string(GzDecoder::new(file)).unwrap();
    let mut schemas = Map::new();
    for crd in crds() {
        for version in crd
            .list_at(&["spec", "versions"])
            .iter()
            .filter(|version| *version.at(&["served"]) == true.into())
        {
            let key =
                format!("{} {}", crd.str_at(&["metadata", "name"]), version.str_at(&["name"]));
            schemas.insert(key, version.at(&["schema", "openAPIV3Schema"]).clone());
        }
    }

    let (mut served, mut differences) = (BTreeSet::new(), Vec::new());
    for line in table.lines() {
        let [crd, version, path, type_name, constraints] = line.split('\t').collect::<Vec<_>>()[..]
        else {
            panic!("{line}");
        };
        let constraints = if constraints.is_empty() {
            Value::Null
        } else {
            kanon_value::json::parse(constraints.as_bytes()).unwrap()
        };
        let key = format!("{crd} {version}");
        let schema = schemas.get(&key).unwrap_or_else(|| panic!("{key} is not served"));
        differences.extend(
            Reference { path, type_name, constraints }
                .difference(schema)
                .map(|text| format!("{key} {text}")),
        );
        served.insert(key);
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert_eq!(served.len(), schemas.len());
}

/// The policies of the library, without the tests in its hidden folders.
fn library(folder: &Path, documents: &mut Vec<(PathBuf, Value)>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() && !path.file_name().unwrap().as_encoded_bytes().starts_with(b".") {
            library(&path, documents);
        } else if path.extension().is_some_and(|extension| extension == "yaml") {
            let found = yaml::parse_all(&fs::read_to_string(&path).unwrap()).unwrap();
            documents.extend(found.into_iter().map(|document| (path.clone(), document)));
        }
    }
}

fn survives_encoding<T: Typed + PartialEq>(document: &Value) -> bool {
    decode_spec::<T>(document)
        .is_ok_and(|spec| decode(&spec.encode(), &FieldPath::root()) == Ok(spec))
}

#[test]
#[ignore = "needs the public corpus"]
fn every_library_policy_is_valid_and_survives_encoding() {
    let mut documents = Vec::new();
    library(&corpus().join("policies"), &mut documents);
    let mut checked = 0;
    for (path, document) in documents {
        // Kyverno's CRD refuses this one too: its context entries are malformed.
        if path.ends_with("schedule-based-quotas.yaml") {
            assert_eq!(messages(validate(&document)).len(), 3);
            continue;
        }
        assert_eq!(messages(validate(&document)), [""; 0], "{}", path.display());
        let survives = match document.str_at(&["kind"]).trim_start_matches("Namespaced") {
            "ClusterPolicy" | "Policy" => survives_encoding::<classic::Spec>,
            "ClusterCleanupPolicy" | "CleanupPolicy" => survives_encoding::<classic::CleanupSpec>,
            "ValidatingPolicy" => survives_encoding::<cel::ValidatingPolicySpec>,
            "MutatingPolicy" => survives_encoding::<cel::MutatingPolicySpec>,
            "GeneratingPolicy" => survives_encoding::<cel::GeneratingPolicySpec>,
            "DeletingPolicy" => survives_encoding::<cel::DeletingPolicySpec>,
            "ImageValidatingPolicy" => survives_encoding::<cel::ImageValidatingPolicySpec>,
            _ => continue,
        };
        assert!(survives(&document), "{}", path.display());
        checked += 1;
    }
    assert!(checked > 590, "only {checked} policies");
}
