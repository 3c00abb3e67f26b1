use std::collections::BTreeSet;
use std::fmt::Write;

use kanon_offline::world::{Network, World};
use kanon_value::value;

use super::*;
use crate::Kyverno;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/compatibility.md");

fn tables() -> String {
    let (mut text, mut heading) = (String::new(), "");
    for Section { title, changes_verdicts, differences } in sections().unwrap() {
        let wanted = if changes_verdicts {
            "Differences that can change a verdict"
        } else {
            "Other differences"
        };
        if std::mem::replace(&mut heading, wanted) != wanted {
            writeln!(text, "## {heading}\n").unwrap();
        }
        writeln!(text, "### {title}\n\n| Name | Kyverno | kanon | Reason |\n|---|---|---|---|")
            .unwrap();
        for Difference { name, kyverno, kanon, reason, .. } in differences {
            writeln!(text, "| `{name}` | {kyverno} | {kanon} | {reason} |").unwrap();
        }
        text.push('\n');
    }
    text
}

#[test]
fn the_manual_has_the_current_tables() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let (before, rest) = page.split_once("## Differences that can change a verdict").unwrap();
    let (_, after) = rest.split_once("## What is supported").unwrap();
    let wanted = format!("{before}{}## What is supported{after}", tables());
    if std::env::var_os("UPDATE").is_some() {
        return std::fs::write(PAGE, wanted).unwrap();
    }
    assert!(page == wanted, "run UPDATE=1 cargo test -p kanon-compare");
}

#[test]
fn each_has_a_name_of_its_own_and_a_reason_that_the_manual_explains() {
    let (page, mut names) = (std::fs::read_to_string(PAGE).unwrap(), BTreeSet::new());
    for it in sections().unwrap().into_iter().flat_map(|it| it.differences) {
        assert!(page.contains(&format!("\n| {} | ", it.reason)), "{}", it.name);
        assert!(it.symptom.or(it.omission).is_none() || it.policies.is_some(), "{}", it.name);
        assert!(names.insert(it.name.clone()), "{}", it.name);
    }
}

fn met_by(spec: Value) -> Vec<Str> {
    let policy = value!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "p"},
        "spec": {"rules": [{"name": "r", "match": {"any": [{"resources": {"kinds": ["ConfigMap"]}}]}, "validate": spec}]}});
    let kyverno =
        Kyverno::of_files(World::new(Network::new(false, Vec::new())), vec![policy]).unwrap();
    let policy = kyverno.snapshot.set.policies().next().unwrap();
    kyverno.differences_met_by(policy).into_iter().map(|it| it.name).collect()
}

#[test]
fn a_policy_meets_only_the_differences_of_what_it_uses() {
    let deny = |key: &str| value!({"deny": {"conditions": {"all": [{"key": key, "operator": "Equals", "value": true}]}}});
    assert_eq!(met_by(deny("{{ request.object.immutable }}")), ["rule-budget"]);
    assert_eq!(
        met_by(deny("{{ semver_compare('1.0.0', '>1.0.0') }}")),
        ["rule-budget", "integers-in-scans", "semver-versions"]
    );
}
