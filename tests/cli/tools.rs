//! `jp`, `create`, `fix`, `docs`, `version` and `completion`.

use kanon_value::{value, yaml};

use crate::sandbox::*;

const POD: &str = "{apiVersion: v1, kind: Pod, metadata: {name: web, namespace: shop}}";

fn denying() -> Sandbox {
    Sandbox::new(
        "apiVersion: kyverno.io/v1\nkind: ClusterPolicy\nmetadata: {name: p}\nspec:\n  validationFailureAction: enforce\n  rules:\n  - name: r\n    match: {resources: {kinds: [Pod]}}\n    preconditions: [{key: a, operator: In, value: [a]}]\n    validate: {deny: {}}\n---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: kept}}\n",
    )
    .with("pod.yaml", POD)
}

#[test]
fn jp_runs_and_describes_expressions() {
    let sandbox = denying().with("query.txt", "\u{feff}to_upper(kind)");
    sandbox
        .run("jp query -i pod.yaml -c metadata")
        .exits(0)
        .prints("# metadata\n{\"name\":\"web\",\"namespace\":\"shop\"}\n");
    sandbox.run("jp query -i pod.yaml -u -q query.txt").exits(0).prints("\nPOD\n");
    sandbox.run("jp query -i pod.yaml a[").exits(1).complains("failed to compile JMESPath");
    sandbox.run("jp query -i pod.yaml spec.x").exits(1).complains("Unknown key");
    for flags in ["", "-c"] {
        let sandbox = denying().with("text.json", r#"["\u009b2J"]"#);
        sandbox.run(&format!("jp query -i text.json @ {flags}")).prints(r#""\u009b2J""#);
    }
    sandbox.run("jp parse a.b").exits(0).prints("ASTSubexpression");
    sandbox.run("jp function trim").exits(0).prints("Signature: trim(string, string) string");
    sandbox.run("jp function trym").exits(1).complains("did you mean `trim`");
}

#[test]
fn created_files_work_as_they_are() {
    let sandbox = denying();
    sandbox.run("create values -g replicas=3 -n shop,tier=1 --rule p,r,a=b --resource p,web,c=d -o values.yaml").exits(0);
    let values = yaml::parse(&sandbox.read("values.yaml")).unwrap();
    assert_eq!(values.at(&["globalValues"]), &value!({ "replicas": 3 }));
    assert_eq!(
        values.list_at(&["namespaceSelector"]),
        [value!({ "name": "shop", "labels": { "tier": "1" } })]
    );
    sandbox.run("create user-info -u ann -g devs -o user.yaml").exits(0);
    sandbox
        .run("create exception e --policy-rules p,r --any kind=Pod,name=web -o exception.yaml")
        .exits(0);
    sandbox
        .run("apply policy.yaml -r pod.yaml -f values.yaml -u user.yaml -e exception.yaml")
        .exits(0)
        .prints("skip: 1");
    sandbox.run("create test -p policy.yaml -r pod.yaml -f values.yaml --fail p,r,web,shop,Pod -o kyverno-test.yaml").exits(0);
    sandbox.run("test .").exits(0).prints("1 tests passed");
    sandbox.run("create test --pass p,r").exits(1).complains("POLICY,RULE,RESOURCE");
    sandbox
        .run("create cluster-role db -g apps --resources a,b --verbs get")
        .exits(0)
        .prints("  - a\n  - b\n");
    sandbox.run("create metrics-config -e kube-system").exits(0).prints("\"kube-system\"");
}

#[test]
fn fix_policy_saves_only_when_asked_and_keeps_other_documents() {
    let sandbox = denying();
    let before = sandbox.read("policy.yaml");
    sandbox.run("fix policy policy.yaml").exits(0).prints("match uses old syntax");
    assert_eq!(sandbox.read("policy.yaml"), before);
    sandbox.run("fix policy policy.yaml --save").exits(0);
    let after = sandbox.read("policy.yaml");
    assert!(
        ["Enforce", "any:", "all:", "AllIn", "name: kept"].iter().all(|text| after.contains(text)),
        "{after}"
    );
    sandbox.run("apply policy.yaml -r pod.yaml").exits(1).prints("fail: 1");
}

#[test]
fn fix_test_brings_an_old_suite_up_to_date() {
    let result = "{policy: p, rule: r, resource: web, namespace: shop, kind: Pod, status: fail}";
    let old = format!(
        "name: old\npolicies: [policy.yaml]\nresources: [pod.yaml]\nvariables: values.yaml\nresults: [{result}, {result}]"
    );
    let sandbox =
        denying().with("kyverno-test.yml", old).with("values.yaml", "globalValues: {a: b}");
    sandbox.run("fix test . --save --compress").exits(0);
    let fixed = yaml::parse(&sandbox.read("kyverno-test.yml")).unwrap();
    let wanted = value!({ "policy": "p", "rule": "r", "resources": ["shop/web"], "kind": "Pod", "result": "fail" });
    assert_eq!(
        (fixed.str_at(&["metadata", "name"]), fixed.list_at(&["results"])),
        ("old", &[wanted][..])
    );
    assert!(sandbox.read("values.yaml").contains("kind: Values"));
    sandbox.run("test .").exits(0).prints("1 tests passed");
}

#[test]
fn the_program_describes_itself() {
    let sandbox = denying();
    sandbox.run("version").exits(0).prints(concat!(
        "Version: ",
        env!("CARGO_PKG_VERSION"),
        "\nTime: "
    ));
    sandbox.run("completion bash").exits(0).prints("--policy-report");
    sandbox.run("docs -o man --format man").exits(0);
    assert!(sandbox.read("man/kanon.1").contains(r"kanon\-explain(1)"));
    assert!(sandbox.read("man/kanon-jp-query.1").contains(r"\-\-unquoted"));
    sandbox.run("docs -o pages --website --noDate --autogenTag=false").exits(0);
    assert!(sandbox.read("pages/kanon_jp.md").contains("(../kanon_jp_query)"));
    assert!(sandbox.read("pages/kanon_jp_query.md").starts_with("---\ntitle: \"kanon jp query\""));
}

#[test]
fn the_examples_pass_refuse_and_mutate() {
    let mut command = assert_cmd::Command::new(env!("CARGO_BIN_EXE_kanon"));
    command.current_dir(env!("CARGO_MANIFEST_DIR")).args([
        "apply",
        "examples/policies",
        "-r",
        "examples/manifests",
    ]);
    Run::of(&mut command)
        .exits(1)
        .prints("cpu: 100m")
        .prints("pass: 5, fail: 2, warn: 0, error: 0, skip: 2");
    let mut command = assert_cmd::Command::new(env!("CARGO_BIN_EXE_kanon"));
    Run::of(command.current_dir(env!("CARGO_MANIFEST_DIR")).args(["test", "examples"]))
        .exits(0)
        .prints("4 tests passed");
}

#[test]
fn version_prints_a_document_on_request() {
    for syntax in ["json", "yaml"] {
        let printed = Sandbox::new("").run(&format!("version -o {syntax}")).exits(0).documents();
        assert_eq!(printed[0].str_at(&["version"]), env!("CARGO_PKG_VERSION"));
    }
}
