//! `kanon check` on overlays and charts, with the real `kubectl` and `helm`.

use std::net::TcpListener;

use crate::sandbox::{NO_HOST, Run, Sandbox, deployment};

const CHART: &str = "apiVersion: v2\nname: web\nversion: 1.0.0\n";
const PATCH: &str = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec:\n  template:\n    spec:\n      hostNetwork: true\n";

fn with_base(line: &str) -> Sandbox {
    let sandbox = Sandbox::empty()
        .with("policy.yaml", NO_HOST)
        .with("base/web.yaml", deployment("web", line));
    sandbox.with("base/kustomization.yaml", "resources: [web.yaml]\n")
}

fn overlay(name: &str, rest: &str) -> String {
    format!("resources: [../base]\nnamespace: {name}\nnamePrefix: {name}-\n{rest}")
}

fn with_chart() -> Sandbox {
    let template = deployment(
        "{{ .Release.Name }}",
        "{{- if .Values.host }}\n      hostNetwork: true\n      {{- end }}",
    );
    let sandbox = Sandbox::empty().with("policy.yaml", NO_HOST).with("chart/Chart.yaml", CHART);
    sandbox
        .with("chart/templates/web.yaml", template)
        .with("chart/values.yaml", "host: false\n")
        .with("prod,1.yaml", "host: true\n")
}

#[test]
fn without_the_tools_a_plain_listing_is_read_and_the_rest_are_findings() {
    let sandbox =
        with_base("hostPID: true").with("base/spare.yaml", PATCH).with("chart/Chart.yaml", CHART);
    let check = |sandbox: &Sandbox| Run::of(sandbox.command("check --verbose").env("PATH", ""));
    check(&sandbox)
        .prints("base/web.yaml:9")
        .prints("helm is not on the PATH")
        .prints("base/spare.yaml: the kustomization beside it");
    let sandbox = sandbox.with("prod/kustomization.yaml", overlay("prod", ""));
    check(&sandbox)
        .exits(1)
        .prints("cannot render prod: neither kustomize nor kubectl is on the PATH");
}

#[test]
fn a_remote_or_missing_resource_is_named_at_its_line() {
    let listed = "resources:\n- ../base\n- https://example.com/a.yaml\n- gone.yaml\n";
    let sandbox = with_base("")
        .with("prod/kustomization.yaml", listed)
        .with("plain.yaml", deployment("p", "hostPID: true"));
    let expected = [
        "plain.yaml:9 error no-host/namespaces",
        "prod/kustomization.yaml:3 error C002",
        "prod/kustomization.yaml:4 error C002",
    ];
    assert_eq!(sandbox.findings(""), expected);
}

#[test]
#[ignore = "needs kubectl"]
fn a_finding_that_overlays_share_is_shown_once_at_the_base() {
    let sandbox = with_base("hostPID: true")
        .with("dev/kustomization.yaml", overlay("dev", ""))
        .with("prod/kustomization.yaml", overlay("prod", ""));
    assert_eq!(sandbox.findings(""), ["base/web.yaml:9 error no-host/namespaces"]);
    sandbox
        .run("check")
        .prints("for Deployment dev/dev-web in dev, Deployment prod/prod-web in prod");
    sandbox.run("check --write-baseline").complains("2 entries");
    sandbox
        .with("qa/kustomization.yaml", overlay("qa", ""))
        .run("check")
        .exits(1)
        .prints("for Deployment qa/qa-web in qa\n");
}

#[test]
#[ignore = "needs kubectl"]
fn a_base_that_every_overlay_repairs_is_no_finding() {
    let sandbox =
        with_base("hostNetwork: true").with("prod/patch.yaml", PATCH.replace("true", "false"));
    sandbox
        .with("prod/kustomization.yaml", overlay("prod", "patches: [{path: patch.yaml}]\n"))
        .run("check")
        .exits(0);
}

#[test]
#[ignore = "needs kubectl"]
fn a_field_is_traced_to_the_patch_that_sets_or_removes_it() {
    let inline = |patch: &str| {
        let lines: String = patch.lines().map(|it| format!("    {it}\n")).collect();
        format!("patches:\n- target: {{kind: Deployment, name: w.*}}\n  patch: |-\n{lines}")
    };
    let add = "- op: add\n  path: /spec/template/spec/hostNetwork\n  value: true\n";
    for (rest, place) in [
        ("patches: [{path: patch.yaml}]\n".into(), "prod/patch.yaml:7"),
        ("patchesStrategicMerge: [patch.yaml]\n".into(), "prod/patch.yaml:7"),
        ("patches: [{path: ops.yaml, target: {kind: Deployment}}]\n".into(), "prod/ops.yaml:3"),
        ("patches: [{path: ../shared/patch.yaml}]\n".into(), "shared/patch.yaml:7"),
        ("components: [../shared]\n".into(), "shared/patch.yaml:7"),
        (inline(PATCH), "prod/kustomization.yaml:13"),
        (inline(add), "prod/kustomization.yaml:9"),
        (
            inline("- op: remove\n  path: /spec/template/spec/hostname\n"),
            "prod/kustomization.yaml:8",
        ),
        (
            inline(&PATCH.replace("hostNetwork: true", "hostname: null")),
            "prod/kustomization.yaml:13",
        ),
    ] {
        let component = "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\npatches: [{path: patch.yaml}]\n";
        let sandbox = with_base("")
            .with("prod/patch.yaml", PATCH)
            .with("prod/ops.yaml", add)
            .with("shared/patch.yaml", PATCH);
        let sandbox = sandbox
            .with("shared/kustomization.yaml", component)
            .with("dev/kustomization.yaml", overlay("dev", ""));
        let findings = sandbox.with("prod/kustomization.yaml", overlay("prod", &rest)).findings("");
        assert_eq!(findings, [format!("{place} error no-host/namespaces")], "{rest}");
    }
}

#[test]
#[ignore = "needs kubectl"]
fn each_overlay_meets_its_own_policies() {
    let audits = "patches:\n- target: {kind: ClusterPolicy}\n  patch: '- {op: replace, path: /spec/rules/0/validate/failureAction, value: Audit}'\n";
    let sandbox =
        with_base("hostPID: true").with("policy.yaml", "").with("base/policy.yaml", NO_HOST);
    let sandbox = sandbox.with("base/kustomization.yaml", "resources: [web.yaml, policy.yaml]\n");
    let sandbox = sandbox
        .with("dev/kustomization.yaml", format!("resources: [../base]\n{audits}"))
        .with("prod/kustomization.yaml", "resources: [../base]\n");
    assert_eq!(
        sandbox.findings(""),
        ["base/web.yaml:9 warning no-host/namespaces", "base/web.yaml:9 error no-host/namespaces"]
    );
}

#[test]
#[ignore = "needs kubectl"]
fn kustomizations_that_include_each_other_are_a_finding() {
    let sandbox = Sandbox::new(NO_HOST)
        .with("a/kustomization.yaml", "resources: [../b]\n")
        .with("b/kustomization.yaml", "resources: [../a]\n");
    sandbox.run("check").exits(1).prints("cycle detected");
}

#[test]
#[ignore = "needs kubectl"]
fn nothing_is_fetched_run_or_read_from_outside_unless_allowed() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}/a.yaml", listener.local_addr().unwrap());
    let outside = Sandbox::empty().with("key", "hunter22");
    let function = "apiVersion: example.com/v1\nkind: Run\nmetadata:\n  name: run\n  annotations:\n    config.kubernetes.io/function: 'exec: {path: /bin/cat}'\n";
    let of_plugin = format!(
        "apiVersion: builtin\nkind: PatchTransformer\nmetadata: {{name: p}}\npath: {url}\n"
    );
    for (rest, says) in [
        (format!("patches: [{{path: '{url}'}}]\n"), "this is fetched from the network"),
        ("transformers: [fetches.yaml]\n".into(), "this is fetched from the network"),
        ("transformers: [runs.yaml]\n".into(), "--allow-plugins"),
        ("helmCharts: [{name: a}]\n".into(), "--allow-plugins"),
        (
            format!(
                "configMapGenerator: [{{name: c, files: [{}/key]}}]\n",
                outside.path().display()
            ),
            "security",
        ),
    ] {
        let sandbox =
            with_base("").with("prod/runs.yaml", function).with("prod/fetches.yaml", &of_plugin);
        sandbox
            .with("prod/kustomization.yaml", overlay("prod", &rest))
            .run("check")
            .exits(1)
            .prints("error[C002]")
            .prints(says);
    }
    assert!(listener.accept().is_err(), "something connected");
}

#[test]
#[ignore = "needs kubectl"]
fn what_flux_changes_counts() {
    let flux = |path: &str, rest: &str| {
        format!(
            "apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nmetadata: {{name: a}}\nspec:\n  path: ./{path}\n  {rest}\n  sourceRef: {{kind: GitRepository, name: own}}\n"
        )
    };
    let patch = "patches:\n  - target: {kind: Deployment}\n    patch: |\n      - {op: add, path: /spec/template/spec/hostPID, value: true}";
    with_base("hostPID: true")
        .with("flux/kustomization.yaml", flux("base", "targetNamespace: kube-system"))
        .run("check")
        .exits(0);
    for path in ["base", "plain"] {
        let sandbox = with_base("")
            .with("plain/web.yaml", deployment("web", ""))
            .with("flux.yaml", flux(path, patch));
        assert_eq!(sandbox.findings(""), ["flux.yaml:9 error no-host/namespaces"]);
    }
}

#[test]
#[ignore = "needs helm"]
fn a_chart_is_rendered_with_each_set_of_values() {
    with_chart().run("check").exits(0).prints("(1 chart)");
    let settings = "charts:\n- {path: chart}\n- {path: chart, values: ['prod,1.yaml'], release: shop, namespace: prod}\n";
    let sandbox = with_chart().with("kanon.yaml", settings);
    assert_eq!(sandbox.findings(""), ["chart/templates/web.yaml:10 error no-host/namespaces"]);
    sandbox.run("check").prints("for Deployment prod/shop in chart with prod,1.yaml");
    sandbox.run("impact policy.yaml -r .").exits(0).prints("Deployment shop");
}

#[test]
#[ignore = "needs helm"]
fn an_argo_application_gives_values_and_a_namespace() {
    let application = |helm: &str| {
        format!(
            "apiVersion: argoproj.io/v1alpha1\nkind: Application\nmetadata: {{name: shop}}\nspec:\n  source: {{path: chart, helm: {helm}}}\n  destination: {{namespace: prod}}\n"
        )
    };
    for helm in [
        "{valueFiles: ['../prod,1.yaml']}",
        "{valuesObject: {host: true}}",
        "{values: 'host: true'}",
        "{parameters: [{name: host, value: 'true'}]}",
    ] {
        with_chart()
            .with("app.yaml", application(helm))
            .run("check")
            .exits(1)
            .prints("for Deployment prod/shop in chart");
    }
}

#[test]
#[ignore = "needs helm"]
fn an_application_that_a_chart_makes_is_followed() {
    let application = |path: &str| {
        format!(
            "apiVersion: argoproj.io/v1alpha1\nkind: Application\nmetadata: {{name: shop}}\nspec:\n  source: {{path: {path}, helm: {{valuesObject: {{host: true}}}}}}\n  destination: {{namespace: prod}}\n"
        )
    };
    let sandbox = with_chart()
        .with("apps/Chart.yaml", CHART)
        .with("apps/templates/shop.yaml", application("chart"))
        .with("apps/templates/itself.yaml", application("apps"));
    sandbox.run("check").exits(1).prints("for Deployment prod/shop in chart");
}

#[test]
#[ignore = "needs helm"]
fn a_chart_that_does_not_render_is_a_finding() {
    let needs = format!(
        "{CHART}dependencies: [{{name: db, version: 1.0.0, repository: 'https://example.com'}}]\n"
    );
    with_chart()
        .with("chart/Chart.yaml", needs)
        .run("check")
        .exits(1)
        .prints("it lacks the charts db")
        .prints("helm dependency build chart");
    let sandbox = with_chart()
        .with("chart/templates/a.yaml", "{{ required \"give a domain\" .Values.domain }}");
    sandbox.run("check").exits(1).prints("error[C002]").prints("give a domain");
}

#[test]
fn an_overlays_exception_does_not_count_for_its_sibling() {
    let sandbox = with_base("hostPID: true").with(".git/HEAD", "");
    let exception = sandbox.run("exception policy.yaml -r base/web.yaml").stdout;
    let sandbox = sandbox
        .with("dev/exception.yaml", exception)
        .with("dev/kustomization.yaml", "resources: [../base, exception.yaml]\n");
    let sandbox = sandbox.with("prod/kustomization.yaml", "resources: [../base]\n");
    for paths in ["", "prod"] {
        sandbox
            .run(&format!("check {paths}"))
            .exits(1)
            .prints("for Deployment default/web in prod\n");
    }
    sandbox.run("check dev").exits(0).prints("against 1 policy");
}

#[test]
fn an_object_that_is_listed_twice_is_a_finding() {
    let sandbox = with_base("")
        .with("base/copy.yaml", deployment("web", ""))
        .with("base/kustomization.yaml", "resources: [web.yaml, copy.yaml]\n");
    assert_eq!(sandbox.findings(""), ["base/copy.yaml:4 error C002"]);
}

#[test]
fn a_patch_is_never_judged_as_an_object() {
    let sandbox = with_base("").with("base/old/patch.yaml", PATCH);
    assert_eq!(sandbox.findings(""), [""; 0]);
    let sandbox = sandbox.with(
        "base/kustomization.yaml",
        "resources: [web.yaml]\npatches: [{path: old/patch.yaml}]\n",
    );
    sandbox
        .run("check base/old/patch.yaml -p policy.yaml")
        .exits(1)
        .complains("only as a part of something else");
}

#[test]
fn the_path_of_another_repository_means_nothing_here() {
    let flux = "apiVersion: source.toolkit.fluxcd.io/v1\nkind: GitRepository\nmetadata: {name: theirs}\nspec: {url: 'https://example.com/them/app'}\n---\n\
        apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nmetadata: {name: a}\n\
        spec: {path: base, targetNamespace: kube-system, sourceRef: {kind: GitRepository, name: theirs}}\n";
    let argo = "apiVersion: argoproj.io/v1alpha1\nkind: Application\nmetadata: {name: a}\n\
        spec: {source: {repoURL: 'https://example.com/them/app', path: base}, destination: {namespace: kube-system}}\n";
    let with_remote = |url: &str| {
        with_base("hostPID: true")
            .with(".git/config", format!("[remote \"origin\"]\n\turl = {url}\n"))
    };
    for deployer in [flux, argo] {
        assert_eq!(
            with_remote("git@example.com:us/app.git").with("a.yaml", deployer).findings("").len(),
            1
        );
    }
    assert_eq!(
        with_remote("git@example.com:them/app.git").with("a.yaml", argo).findings(""),
        [""; 0]
    );
}

#[test]
#[ignore = "needs kubectl"]
fn two_uses_of_one_base_have_their_own_patches() {
    let patches = "patches: [{path: patch.yaml}]\n";
    let sandbox = with_base("")
        .with("all/kustomization.yaml", "resources: [../a, ../b]\n")
        .with("a/patch.yaml", PATCH)
        .with("b/patch.yaml", PATCH);
    let sandbox = sandbox
        .with("a/kustomization.yaml", overlay("a", patches))
        .with("b/kustomization.yaml", overlay("b", patches));
    assert_eq!(
        sandbox.findings(""),
        ["a/patch.yaml:7 error no-host/namespaces", "b/patch.yaml:7 error no-host/namespaces"]
    );
}

#[test]
#[ignore = "needs kubectl"]
fn a_kustomizations_own_setting_is_pointed_at() {
    let pinned = NO_HOST.replace("hostname: '?*'", "containers: [{image: '!*:latest'}]");
    let images = "images:\n- {name: other, newTag: '2'}\n- {name: app, newTag: latest}\n";
    let with = |rest| {
        with_base("")
            .with("policy.yaml", &pinned)
            .with("prod/kustomization.yaml", overlay("prod", rest))
    };
    assert_eq!(with(images).findings(""), ["prod/kustomization.yaml:6 error no-host/namespaces"]);
    assert_eq!(with("replcas: []\n").findings(""), ["prod/kustomization.yaml:4 error C002"]);
}

#[test]
#[ignore = "needs helm"]
fn a_field_is_traced_to_its_own_document_of_a_subcharts_template() {
    let documents = [("a", false), ("b", true), ("c", false)]
        .map(|it| deployment(it.0, &format!("hostPID: {}", it.1)));
    let parent = format!("{CHART}dependencies: [{{name: part, version: 1.0.0, alias: other}}]\n");
    let sandbox = with_chart()
        .with("chart/Chart.yaml", parent)
        .with("chart/charts/part/Chart.yaml", CHART.replace("web", "part"));
    let findings =
        sandbox.with("chart/charts/part/templates/all.yaml", documents.join("---\n")).findings("");
    assert_eq!(findings, ["chart/charts/part/templates/all.yaml:22 error no-host/namespaces"]);
}

#[test]
#[ignore = "needs kubectl and helm"]
fn a_helm_release_gets_the_values_that_its_overlay_gives_it() {
    let release = "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata: {name: shop}\n\
        spec: {chart: {spec: {chart: ./chart, sourceRef: {kind: GitRepository, name: flux-system}}}}\n";
    let patch = "patches: [{target: {kind: HelmRelease}, patch: '- {op: add, path: /spec/values, value: {host: true}}'}]\n";
    let sandbox = with_chart()
        .with("base/release.yaml", release)
        .with("base/kustomization.yaml", "resources: [release.yaml]\n");
    sandbox.run("check").exits(0);
    sandbox
        .with("prod/kustomization.yaml", overlay("prod", patch))
        .run("check")
        .exits(1)
        .prints("for Deployment prod/prod-shop in chart");
}
