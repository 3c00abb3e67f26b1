//! `kanon check` on plain files.

use kanon_value::Value;

use crate::sandbox::{
    NO_HOST, PODS, REQUIRE_TEAM, Run, Sandbox, cel_policy, deployment, rule_policy, test_file,
};

const NONE: [&str; 0] = [];

fn repository() -> Sandbox {
    Sandbox::empty().with("policy.yaml", NO_HOST)
}

fn bad() -> String {
    deployment("web", "hostNetwork: true")
}

fn passed_over(report: &Value) -> Vec<String> {
    let describe = |it: &Value| format!("{} {}", it.str_at(&["path"]), it.str_at(&["reason"]));
    report.list_at(&["passedOver"]).iter().map(describe).collect()
}

#[test]
fn the_readme_shows_what_its_first_command_prints() {
    let readme = include_str!("../../README.md");
    let command = readme
        .split("```sh")
        .nth(1)
        .unwrap()
        .lines()
        .find_map(|it| it.strip_prefix("kanon "))
        .unwrap();
    assert!(command.starts_with("check "));
    let mut kanon = Sandbox::empty().command(command);
    let run = Run::of(kanon.current_dir(env!("CARGO_MANIFEST_DIR")).env("PATH", ""));
    assert!(readme.contains(&run.exits(1).is_quiet().stdout), "{}", run.stdout);
}

#[test]
fn an_enforced_failure_is_an_error_and_an_audited_one_a_warning() {
    let sandbox = repository().with("web.yaml", bad());
    assert_eq!(sandbox.findings(""), ["web.yaml:9 error no-host/namespaces"]);
    sandbox.run("check").exits(1).prints("Checked 2 objects against 1 policy: 1 error, 0 warnings");
    let sandbox = sandbox.with("policy.yaml", NO_HOST.replace("Enforce", "Audit"));
    assert_eq!(sandbox.findings(""), ["web.yaml:9 warning no-host/namespaces"]);
    sandbox.run("check").exits(0);
    sandbox.run("check --strict").exits(1);
}

#[test]
fn a_file_gives_the_same_findings_whenever_it_is_parsed() {
    let file = format!("{}---\napiVersion: v1\nkind: Pod\nmetadata: [\n", bad());
    let late = repository().with("web.yaml", &file).findings("");
    assert!(
        matches!(&late[..], [first, second] if first.contains("no-host") && second.contains("C001")),
        "{late:?}"
    );
    // This could be a template's mark, so the file is parsed at once.
    let early = file.replace("kind: Pod", "kind: Pod # 100%");
    assert_eq!(repository().with("web.yaml", early).findings(""), late);
}

#[test]
fn a_workload_is_followed_to_its_pods() {
    let only_pods = NO_HOST.replace(
        "  name: no-host",
        "  name: no-host\n  annotations: {pod-policies.kyverno.io/autogen-controllers: none}",
    );
    let cron_job = "apiVersion: batch/v1\nkind: CronJob\nmetadata: {name: c}\nspec:\n  jobTemplate:\n    spec:\n      template:\n        spec:\n          hostname: a\n          hostPID: true\n";
    let sandbox = Sandbox::empty()
        .with("p/policy.yaml", only_pods)
        .with("m/web.yaml", bad())
        .with("m/cron.yaml", cron_job);
    assert_eq!(
        sandbox.findings("m -p p"),
        ["m/cron.yaml:10 error no-host/namespaces", "m/web.yaml:9 error no-host/namespaces"]
    );
    sandbox.run("check m -p p").prints("for the Pods of Deployment default/web");
}

#[test]
fn policies_see_the_api_servers_defaults_and_the_mutations() {
    let defaults = rule_policy(
        "Pod",
        "validate: {failureAction: Enforce, pattern: {spec: {dnsPolicy: ClusterFirst}}}",
    );
    let sandbox = Sandbox::empty().with("p.yaml", defaults).with("web.yaml", deployment("web", ""));
    assert_eq!(sandbox.findings(""), NONE);
    let repair = rule_policy("Pod", "mutate: {patchStrategicMerge: {spec: {hostNetwork: false}}}");
    assert_eq!(repository().with("m.yaml", repair).with("web.yaml", bad()).findings(""), NONE);
}

#[test]
fn the_repositorys_exceptions_and_namespaces_count() {
    let selective = NO_HOST
        .replace("kinds: [Pod]", "kinds: [Pod], namespaceSelector: {matchLabels: {tier: prod}}");
    let namespace =
        "apiVersion: v1\nkind: Namespace\nmetadata: {name: shop, labels: {tier: prod}}\n";
    let sandbox = Sandbox::empty()
        .with("p.yaml", selective)
        .with("ns.yaml", namespace)
        .with("web.yaml", bad());
    assert_eq!(sandbox.findings(""), NONE);
    assert_eq!(sandbox.findings("-n shop").len(), 1);
    let plain = repository().with("web.yaml", bad());
    let exception = plain.run("exception policy.yaml -r web.yaml").stdout;
    assert_eq!(plain.with("exception.yaml", exception).findings(""), NONE);
}

#[test]
fn what_the_admission_controller_leaves_out_is_counted() {
    let sandbox = repository().with("web.yaml", bad());
    sandbox
        .run("check -n kube-system")
        .exits(0)
        .prints("The admission controller leaves out 1 object");
}

#[test]
fn misspelt_kinds_and_fields_are_findings() {
    let crd = "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: fleets.example.com}\nspec:\n  group: example.com\n  \
        names: {kind: Fleet, plural: fleets}\n  versions:\n  - name: v1\n    schema: {openAPIV3Schema: {type: object, properties: {size: {type: integer}}}}\n";
    let custom = |kind: &str, field: &str| {
        format!("apiVersion: example.com/v1\nkind: {kind}\nmetadata: {{name: a}}\n{field}\n")
    };
    let good = deployment("web", "");
    for (manifest, finding, says) in [
        (deployment("web", "hostIpc: true"), "9 error C004", "did you mean `hostIPC`?"),
        (
            deployment("web", "hostIPC: 'no'"),
            "9 error C005",
            "expected true or false, found string",
        ),
        (good.replace("Deployment", "Deploymnet"), "2 error C003", "did you mean `Deployment`?"),
        (good.replace("apps/v1", "extensions/v1beta1"), "1 error C003", "did you mean `apps/v1`?"),
        (good.replace("apps/v1", "app/v1"), "1 error C003", "did you mean `apps/v1`?"),
        (good.replace("apiVersion", "apiversion"), "1 error C005", "has no apiVersion"),
        (good.replace("name: web", "nmae: web"), "3 error C005", "has no metadata.name"),
        (custom("Fleet", "szie: 1"), "4 error C004", "did you mean `size`?"),
        (custom("Flete", ""), "2 error C003", "did you mean `Fleet`?"),
    ] {
        let sandbox = repository().with("crd.yaml", crd).with("a.yaml", &manifest);
        assert_eq!(sandbox.findings(""), [format!("a.yaml:{finding}")], "{manifest}");
        sandbox.run("check").exits(1).prints(says);
    }
    let sandbox = repository().with("crd.yaml", crd).with("a.yaml", custom("Harbour", "a: 1"));
    assert_eq!(sandbox.with("b.yaml", deployment("web", "hostIPC: ${SHARE}")).findings(""), NONE);
}

#[test]
fn what_is_no_manifest_is_passed_over_with_its_reason() {
    let chainsaw = "apiVersion: chainsaw.kyverno.io/v1alpha1\nkind: Test\nmetadata: {name: t}\nspec: {steps: [{try: [{assert: {file: ../ready.yaml}}]}]}\n";
    let sandbox = repository()
        .with(".gitignore", "build/\n*.gen.yaml\n")
        .with("apps/.gitignore", "!kept.gen.yaml\n")
        .with("apps/kept.gen.yaml", bad())
        .with("a.gen.yaml", bad())
        .with("build/web.yaml", bad())
        .with(".old/web.yaml", bad())
        .with("vendor/web.yaml", bad())
        .with("values.yaml", "kind: Deployment\nreplicas: 1\n")
        .with("dashboard.json", "[1, {\"kind\": 2}]")
        .with("broken.json", "{kind")
        .with("latin.yaml", b"name: caf\xe9\n")
        .with("kind.yaml", "apiVersion: kind.x-k8s.io/v1alpha4\nkind: Cluster\n")
        .with("jinja.yaml", deployment("{{ name }}", "hostPID: true"))
        .with("e2e/chainsaw-test.yaml", chainsaw)
        .with("e2e/bad.yaml", bad())
        .with("ready.yaml", "apiVersion: kyverno.io/v1\nkind: ClusterPolicy\nmetadata: {name: no-host}\nstatus: {ready: true}\n");
    assert_eq!(
        sandbox.findings("--exclude ./vendor"),
        ["apps/kept.gen.yaml:9 error no-host/namespaces"]
    );
    let expected = "\
        .old/web.yaml hidden, a.gen.yaml ignored, broken.json other, build ignored, dashboard.json other, e2e/bad.yaml fixture, \
        e2e/chainsaw-test.yaml other, jinja.yaml template, kind.yaml other, latin.yaml other, ready.yaml partial, values.yaml other, vendor excluded";
    assert_eq!(passed_over(&sandbox.check("--exclude vendor")).join(", "), expected);
    sandbox.run("check").prints("Passed over 12 paths (6 other, 2 ignored, ");
    sandbox.run("check --verbose").prints("passed over build: a .gitignore names it");
    assert_eq!(sandbox.findings("--no-ignore").len(), 4);
    assert_eq!(sandbox.findings("build .old -p policy.yaml").len(), 2);
    sandbox.run("check values.yaml").exits(1).complains("found nothing to check in values.yaml");
}

#[test]
fn other_commands_find_their_inputs_the_same_way() {
    let sandbox = repository()
        .with("web.yaml", bad())
        .with("values.yaml", "replicas: 1\n")
        .with("chart/Chart.yaml", "name: c\ntype: library\n")
        .with("chart/templates/p.yaml", NO_HOST.replace("no-host", "{{ include \"name\" . }}"))
        .with("old/p.yaml", NO_HOST.replace("rules", "rulez"));
    for command in ["lint .", "convert . -r .", "explain . -r .", "impact . -r ."] {
        sandbox.run(command).exits(1);
        sandbox
            .run(&format!("{command} --exclude old --verbose"))
            .exits(0)
            .complains("passed over values.yaml");
    }
    let sandbox = sandbox
        .with("kanon.yaml", "exclude: [old]\n")
        .with("broken.yaml", deployment("b", "[ oops"));
    sandbox
        .run("explain . -r .")
        .exits(1)
        .prints("Deployment default/web on CREATE: refused")
        .complains("broken.yaml:");
}

#[test]
fn a_broken_file_hides_no_other_result() {
    let sandbox = repository()
        .with("a.yaml", format!("{}---\n{}", deployment("a", "b: [ oops"), bad()))
        .with("b.yaml", [deployment("b", "# caf").as_bytes(), b"# \xe9\n"].concat())
        .with("c.yaml", NO_HOST.replace("no-host", "c").replace("message", "mesage"))
        .with(
            "d.yaml",
            NO_HOST.replace("no-host", "d").replace("The host is shared", "{{ request.name }}"),
        );
    let checks = sandbox.findings("");
    let checks =
        Vec::from_iter(checks.iter().map(|it| {
            format!("{} {}", it.split(':').next().unwrap(), it.rsplit(' ').next().unwrap())
        }));
    assert_eq!(
        checks,
        ["a.yaml C001", "a.yaml no-host/namespaces", "b.yaml C001", "c.yaml K002", "d.yaml C001"]
    );
}

#[test]
fn suites_run_and_their_fixtures_are_not_judged() {
    let suite = |result| {
        test_file(&format!(
            "results:\n- {{policy: require-team, rule: has-team, resources: [bad], result: {result}}}"
        ))
    };
    let sandbox = Sandbox::new(REQUIRE_TEAM).with("kyverno-test.yaml", suite("fail"));
    assert_eq!(sandbox.findings(""), NONE);
    assert_eq!(passed_over(&sandbox.check("")), ["pods.yaml fixture"]);
    let hidden = suite("pass").replace("[policy", "[../policy").replace("[pods", "[../pods");
    let sandbox = sandbox
        .with(".test/kyverno-test.yaml", hidden)
        .with("x/kyverno-test.yaml", "polices: []\n");
    assert_eq!(
        sandbox.findings(""),
        [".test/kyverno-test.yaml:7 error C006", "x/kyverno-test.yaml:1 error C006"]
    );
}

#[test]
fn a_rule_that_needs_a_cluster_or_the_network_is_undecided() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    let deny = "validate: {failureAction: Enforce, deny: {conditions: {all: [{key: '{{ x.data.a }}', operator: NotEquals, value: b}]}}}";
    let looks_up =
        |entry: &str| rule_policy("Pod", &format!("context: [{{name: x, {entry}}}], {deny}"));
    let of_map = looks_up("configMap: {name: c, namespace: default}");
    for policy in [
        of_map.clone(),
        looks_up("globalReference: {name: g}"),
        looks_up(&format!("apiCall: {{service: {{url: 'http://{address}/'}}}}")),
        looks_up(&format!("imageRegistry: {{reference: '{address}/a:1'}}")),
        cel_policy(&format!("http.Get('http://{address}/').a == 'b'")),
        rule_policy("Pod", "verifyImages: [{imageReferences: ['*'], failureAction: Enforce}]"),
    ] {
        let sandbox = Sandbox::new(&policy)
            .with("pods.yaml", PODS.replace("app:1", &format!("{address}/a:1")));
        let run = Run::of(sandbox.command("check").env("FLAG_HTTP_BLOCKLIST", ""));
        assert_eq!(
            run.exits(0).stdout.matches("warning[C007]").count(),
            1,
            "{policy}\n{}",
            run.stdout
        );
    }
    assert!(listener.accept().is_err(), "something connected");
    let map = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: c}\ndata: {a: other}\n";
    assert_eq!(
        Sandbox::new(&of_map).with("c.yaml", map).findings(""),
        ["pods.yaml:1 error p/r", "pods.yaml:12 error p/r"]
    );
}

#[test]
fn a_lookup_does_not_find_the_object_that_is_being_created() {
    let count = "context: [{name: n1, apiCall: {urlPath: /api/v1/pods, jmesPath: \"items[?metadata.name == '{{ request.name }}'] | length(@)\"}}], \
        validate: {failureAction: Enforce, deny: {conditions: {all: [{key: '{{ n1 }}', operator: GreaterThan, value: 0}]}}}";
    let sandbox = Sandbox::new(&rule_policy("Pod", count));
    assert_eq!(sandbox.findings(""), NONE);
    let elsewhere = PODS.replace("name: bad", "name: good\n  namespace: other");
    assert_eq!(sandbox.with("pods.yaml", elsewhere).findings("").len(), 2);
}

#[test]
fn no_line_or_value_of_a_secret_is_printed() {
    let policy = rule_policy(
        "Secret",
        "validate: {failureAction: Enforce, message: 'not {{ request.object.data.key }}', pattern: {data: {key: x}}}",
    );
    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {key: hunter22}\n";
    let split = |rest| secret.replace("{key: hunter22}", &format!("\n  key: |\n---\n    {rest}"));
    for secret in [
        secret.into(),
        secret.replace("22}", "22"),
        secret.replace("stringData", "stringDate"),
        secret.replace("hunter22", "!!int hunter22"),
        secret.replace("hunter22", "*hunter22"),
        split("password: hunter22"),
        split("password: hunter22: x"),
    ] {
        let run = Sandbox::empty().with("p.yaml", &policy).with("s.yaml", secret).run("check");
        run.exits(1).prints("s.yaml:");
        assert!(
            !run.stdout.contains("hunter22") && !run.stdout.contains("aHVudGVy"),
            "{}",
            run.stdout
        );
    }
}

#[test]
fn a_field_that_the_api_server_adds_to_is_judged_as_it_was_written() {
    let pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec:\n  hostname: a\n  containers: [{name: a, image: a}]\n";
    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\n";
    let check = |text: String| repository().with("a.yaml", text).run("check");
    check(format!("{pod}  volumes: ${{VOLUMES}}\n")).exits(0);
    check(format!("{secret}data: ${{DATA}}\nstringData: {{a: b}}\n")).exits(0);
    check(format!("{pod}  volumes: {{name: a}}\n"))
        .exits(1)
        .prints("expected a list, found object");
    check(format!("{secret}stringData: {{port: 5432}}\n"))
        .exits(1)
        .prints("a string, found number");
}

#[test]
fn the_settings_name_paths_policies_exclusions_and_lints() {
    let settings = "version: 1\npaths: [apps]\npolicies: [policy.yaml]\nexclude: [apps/old]\nignore: [manifest-field]\n";
    let sandbox = repository()
        .with(".git/HEAD", "")
        .with("kanon.yaml", settings)
        .with("apps/typo.yaml", deployment("a", "hostIpc: true"));
    let sandbox = sandbox
        .with("apps/web.yaml", bad())
        .with("apps/old/web.yaml", bad())
        .with("docs/web.yaml", bad());
    assert_eq!(sandbox.findings(""), ["apps/web.yaml:9 error no-host/namespaces"]);
    let inside = Run::of(sandbox.command("check .").current_dir(sandbox.path().join("apps")));
    inside.exits(1).prints("--> web.yaml:9").prints("1 error");
    for (settings, says) in [
        ("exlude: [a]", "did you mean \"exclude\"?"),
        ("version: 2", "this kanon reads version 1, found 2"),
        ("policies: [gone]", "cannot read gone"),
        ("ignore: [K002]", "cannot be ignored"),
        ("charts: [{path: apps}]", "apps has no Chart.yaml"),
    ] {
        repository()
            .with("apps/web.yaml", bad())
            .with("kanon.yaml", settings)
            .run("check")
            .exits(1)
            .complains(says)
            .complains("kanon.yaml:1");
    }
}

#[test]
fn a_run_without_policies_says_so() {
    let sandbox = Sandbox::empty().with("web.yaml", bad());
    sandbox.run("check").exits(0).prints("warning[C008]: found no policy");
    sandbox.run("check -p web.yaml").exits(1).complains("found no policy in web.yaml");
}

#[test]
fn text_stays_short() {
    let many =
        Vec::from_iter((0..130).map(|number| deployment(&format!("a{number}"), "hostPID: true")));
    let sandbox = repository().with("many.yaml", many.join("---\n"));
    let run = sandbox.run("check");
    assert_eq!(run.prints("30 more findings are not shown").stdout.matches("-->").count(), 100);
    assert_eq!(sandbox.run("check --all").stdout.matches("-->").count(), 130);
}

#[test]
fn findings_that_are_not_shown_are_merged_and_sorted_like_the_others() {
    let pod = |number: usize| {
        let spec = "spec: {hostname: a, zone: 1, area: 1}";
        format!("apiVersion: v1\nkind: Pod\nmetadata: {{name: a{number}}}\n{spec}\n")
    };
    let many = Vec::from_iter((0..60).map(pod)).join("---\n");
    let sandbox = repository()
        .with("base/many.yaml", many)
        .with("base/kustomization.yaml", "resources: [many.yaml]")
        .with("a/kustomization.yaml", "resources: [../base]")
        .with("b/kustomization.yaml", "resources: [../base]");
    let (first, all) = (sandbox.run("check"), sandbox.run("check --all"));
    first.prints("20 more findings are not shown").prints("(2 kustomizations): 120 errors");
    assert!(all.stdout.starts_with(first.stdout.split("20 more").next().unwrap()));
}

#[test]
fn standard_input_is_checked() {
    Run::of(repository().command("check - -p policy.yaml").write_stdin(bad()))
        .exits(1)
        .prints("<stdin>:9");
}

#[test]
fn each_document_in_a_file_of_manifests_counts() {
    let good = deployment("good", "");
    for (other, finding) in [("a: [b\n", "error C001"), ("- name: x\n", "error C005")] {
        let findings = repository().with("a.yaml", format!("{good}---\n{other}")).findings("");
        assert!(matches!(&findings[..], [one] if one.ends_with(finding)), "{findings:?}");
    }
    let mixed = format!("{}---\n{}", bad(), deployment("{{ name }}", ""));
    assert_eq!(
        repository().with("a.yaml", mixed).findings(""),
        ["a.yaml:9 error no-host/namespaces"]
    );
}

#[test]
fn a_part_of_a_repository_meets_the_policies_of_the_whole() {
    let sandbox = repository()
        .with(".git/HEAD", "")
        .with("apps/web.yaml", bad())
        .with("apps/old/web.yaml", bad());
    let inside = Run::of(
        sandbox.command("check --exclude old/web.yaml").current_dir(sandbox.path().join("apps")),
    );
    inside.exits(1).prints("Checked 1 object against 1 policy: 1 error");
}
