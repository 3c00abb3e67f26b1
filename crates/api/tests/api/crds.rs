use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use kanon_api::crd::{crds, open_reports_crds, validate};
use kanon_value::{Map, Value};

use crate::{messages, yaml};

fn name(crd: &Value) -> &str {
    crd.str_at(&["metadata", "name"])
}

/// Changing one of these strands the objects of a cluster that moves from or back to Kyverno.
#[test]
fn stored_versions_are_kyverno_s() {
    let crds = crds();
    assert_eq!(crds.len(), 22);
    for crd in &crds {
        let expected = match name(crd).split_once('.').unwrap() {
            ("clusterpolicies" | "policies", _) | (_, "reports.kyverno.io") => "v1",
            ("globalcontextentries", _) => "v2beta1",
            (_, "kyverno.io") => "v2",
            (_, "wgpolicyk8s.io") => "v1alpha2",
            _ => "v1beta1",
        };
        let stored = crd
            .list_at(&["spec", "versions"])
            .iter()
            .filter(|version| *version.at(&["storage"]) == true.into());
        assert_eq!(
            stored.map(|version| version.str_at(&["name"])).collect::<Vec<_>>(),
            [expected],
            "{}",
            name(crd)
        );
    }
}

#[test]
fn only_alpha_versions_draw_a_warning() {
    for crd in crds() {
        for version in crd.list_at(&["spec", "versions"]) {
            let is_first_alpha = version.str_at(&["name"]).ends_with("alpha1");
            assert_eq!(version.get("deprecated").is_some(), is_first_alpha, "{}", name(&crd));
        }
    }
}

#[test]
fn every_field_is_described() {
    fn find_undescribed(schema: &Value, path: &str, found: &mut Vec<String>) {
        for (key, field) in
            schema.at(&["properties"]).as_map().map(Map::entries).unwrap_or_default()
        {
            let path = format!("{path}.{key}");
            if field.str_at(&["description"]).is_empty() && path != ".metadata" {
                found.push(path.clone());
            }
            if path != ".status.autogen" {
                find_undescribed(field, &path, found);
            }
        }
        for inner in ["items", "additionalProperties"].iter().filter_map(|key| schema.get(key)) {
            find_undescribed(inner, path, found);
        }
    }
    for crd in crds().iter().chain(&open_reports_crds()) {
        let mut found = Vec::new();
        find_undescribed(
            crd.list_at(&["spec", "versions"])[0].at(&["schema", "openAPIV3Schema"]),
            "",
            &mut found,
        );
        assert_eq!(found, [""; 0], "{}", name(crd));
    }
}

#[test]
fn they_fit_a_helm_release_and_kubectl_s_annotation() {
    let mut compressed = GzEncoder::new(Vec::new(), Compression::default());
    for crd in crds().iter().chain(&open_reports_crds()) {
        assert!(
            crd.to_string().len() < 250 * 1024,
            "{} has {} bytes",
            name(crd),
            crd.to_string().len()
        );
        compressed.write_all(kanon_value::yaml::to_string(crd).as_bytes()).unwrap();
    }
    // A release Secret holds 1 MiB of base64, with both the templates and what they render.
    let size = compressed.finish().unwrap().len();
    assert!(size < 256 * 1024, "{size} bytes");
}

#[test]
fn a_whole_document_is_validated() {
    let problems = |text| messages(validate(&yaml(text)));
    assert_eq!(
        problems("{apiVersion: kyverno.io/v1, kind: Policy, spec: {}, status: {old: 1}}"),
        [""; 0]
    );
    assert_eq!(problems("{apiVersion: example.com/v1, kind: Policy, anything: 1}"), [""; 0]);
    assert_eq!(
        problems("{apiVersion: kyverno.io/v2, kind: Policy, spec: {}}"),
        [r#"apiVersion: Policy has no version "v2": expected one of v1, v2beta1"#]
    );
    assert_eq!(
        problems(
            "{apiVersion: kyverno.io/v1, kind: Policy, metadata: {annotations: {min: 1.6}}, specs: {}}"
        ),
        [
            r#"specs: unknown field "specs"; did you mean "spec"?"#,
            "metadata.annotations.min: expected a string, found 1.6; put it in quotes",
            "spec: this field is required"
        ]
    );
}
