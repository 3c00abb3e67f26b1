//! `kanon report`, from files.

use std::os::unix::fs::MetadataExt;
use std::process::Command;

use kanon_value::{Value, json, value};

use crate::decisions::record;
use crate::sandbox::*;

const MARKUP: &str =
    "</script><!--<img src=x onerror=\"document.title='run'\"> 담당자 레이블이 필요합니다";

fn report(results: Vec<Value>) -> String {
    let scope = value!({"kind": "Pod", "namespace": "shop", "name": "web", "uid": "1"});
    value!({"apiVersion": "wgpolicyk8s.io/v1alpha2", "kind": "PolicyReport", "metadata": {"name": "1", "namespace": "shop"}, "scope": scope, "results": results}).to_string()
}

fn result(policy: &str, result: &str) -> Value {
    value!({"source": "kyverno", "policy": policy, "result": result})
}

fn with_report(results: Vec<Value>) -> Sandbox {
    Sandbox::new(REQUIRE_TEAM).with("report.json", report(results))
}

#[test]
fn the_rate_is_rounded_down_and_can_fail_the_run() {
    let mut results = vec![result("p", "pass"); 2999];
    results.extend([result("p", "fail"), result("p", "skip")]);
    let sandbox = with_report(results);
    sandbox
        .run("report report.json --fail-under 99.95")
        .exits(0)
        .prints("Rate 99.9: pass 2999, fail 1, warn 0, error 0, skip 1");
    sandbox
        .run("report report.json --fail-under 100")
        .exits(1)
        .complains("the rate is 99.9, which is under 100");
    sandbox.run("report report.json --fail-under nan").exits(1).complains("from 0 to 100");
}

#[test]
fn it_reads_what_apply_prints_and_counts_a_report_in_both_groups_once() {
    let sandbox = with_report(vec![result("p", "fail")]);
    let moved =
        sandbox.read("report.json").replace("wgpolicyk8s.io/v1alpha2", "openreports.io/v1alpha1");
    let applied = sandbox.apply("-p").stdout;
    let sandbox = sandbox.with("moved.json", moved).with("applied.yaml", applied);
    sandbox.run("report report.json moved.json applied.yaml").prints("pass 1, fail 2");
    sandbox.run("report report.json applied.yaml -n shop").prints("pass 0, fail 1");
}

#[test]
fn a_policy_that_judged_nothing_is_called_out() {
    let sandbox = with_report(vec![result("skipping", "skip"), result("working", "pass")]);
    let compliance = sandbox.run("report report.json policy.yaml -o json").documents().remove(0);
    let silent = compliance.list_at(&["silentPolicies"]).iter();
    let silent: Vec<_> =
        silent.map(|it| (it.str_at(&["policy"]), it.str_at(&["problem"]))).collect();
    assert_eq!(silent, [("require-team", "noResults"), ("skipping", "onlySkips")]);
}

#[test]
fn each_exception_has_a_state() {
    let exception = |(name, day): (&str, &str)| {
        format!(
            "---\n{{apiVersion: kyverno.io/v2, kind: PolicyException, metadata: {{name: {name}, namespace: x, \
             labels: {{cleanup.kyverno.io/ttl: '2030-01-{day}'}}}}, spec: {{exceptions: [{{policyName: p, ruleNames: [r]}}], \
             match: {{any: [{{resources: {{kinds: [Pod]}}}}]}}}}}}\n"
        )
    };
    let skipped = |properties| value!({"policy": "p", "result": "skip", "properties": properties});
    let results = [
        value!({"exceptions": "a,b"}),
        value!({"partialExceptions": "d", "exceptionsNeeded": "false"}),
    ];
    let used = |name, time: &str| {
        let status =
            value!({"lastUsed": time, "neededBy": [{"workload": "Job shop/gone", "time": time}]});
        exception((name, "30")).replacen("spec:", &format!("status: {status}, spec:"), 1)
    };
    let exceptions = [("a", "09"), ("b", "12"), ("c", "30"), ("d", "30")].map(exception).concat()
        + &used("e", "2030-01-10T11:59:00Z")
        + &used("f", "2029-11-01T00:00:00Z");
    let run = with_report(results.map(skipped).into())
        .with("e.yaml", exceptions)
        .run("report report.json e.yaml --now 2030-01-10T12:00:00Z -o markdown");
    run.prints(
        "| x/a | expired | Pod shop/web |  | 0 | 1 | p |
| x/d | no longer needed |  |  | 20 | 1 | p |
| x/c | not seen in these reports |  |  | 20 | 0 | p |
| x/f | not seen since 2029-11-01T00:00:00Z |  | 2029-11-01T00:00:00Z | 20 | 0 | p |
| x/b | needed | Pod shop/web |  | 2, expiring | 1 | p |
| x/e | needed | Job shop/gone | 2030-01-10T11:59:00Z | 20 | 0 | p |",
    );
}

#[test]
fn it_counts_workloads_and_shows_the_action_and_the_cluster() {
    let owned = |kind: &str, name: &str, owner: (&str, &str)| {
        let owners = value!([{"kind": owner.0, "name": owner.1, "controller": true}]);
        format!(
            "---\n{}\n",
            value!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": "default", "ownerReferences": owners}})
        )
    };
    let owners = [
        ("Pod", "good", ("ReplicaSet", "a")),
        ("Pod", "bad", ("ReplicaSet", "a")),
        ("ReplicaSet", "a", ("Deployment", "web")),
    ];
    let sandbox = Sandbox::new(REQUIRE_TEAM)
        .with("owners.yaml", owners.map(|(kind, name, owner)| owned(kind, name, owner)).concat());
    let applied = sandbox.apply("-p").stdout;
    let sandbox = sandbox.with("report.yaml", applied);
    sandbox
        .run("report report.yaml policy.yaml -o markdown")
        .prints("| require-team | 1 | 1 | 0 | 0 | 0 | 50.0 | 1 of 2 | Audit |");
    sandbox
        .run("report report.yaml owners.yaml --cluster-name prod")
        .prints("Workloads: 1 of 1 failing\nCluster: prod\n");
    sandbox
        .run("report report.yaml policy.yaml owners.yaml -o csv")
        .prints(",Deployment/web,Audit\r\n");
}

#[test]
fn a_message_stays_text_in_every_format() {
    let mut failed = result("p", "fail");
    failed.set_at(&["message"], format!("=1+1,\u{1b}[2J{MARKUP}"));
    let sandbox = with_report(vec![failed]);
    let printed =
        |format| sandbox.run(&format!("report report.json -o {format}")).exits(0).stdout.clone();
    for format in ["text", "json", "csv", "markdown", "html"] {
        assert!(
            printed(format).contains("담당자") && !printed(format).contains('\u{1b}'),
            "{format}"
        );
    }
    assert!(printed("csv").contains("web,\"'=1+1,") && printed("csv").contains("onerror=\"\"doc"));
    assert!(printed("markdown").contains("\\<img") && !printed("html").contains("<img"));
}

#[test]
fn a_result_that_cannot_be_read_is_an_error() {
    let sandbox = with_report(vec![result("p", "passed")]);
    sandbox
        .run("report report.json")
        .exits(1)
        .complains("results[0]")
        .complains("unknown result \"passed\"");
    sandbox.run("report policy.yaml").exits(1).complains("found no policy report");
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_searches_and_filters_50000_results_in_a_browser() {
    let entry = |number: usize| {
        let outcome = if number.is_multiple_of(5) { "fail" } else { "pass" };
        let resource = value!({"kind": "Pod", "namespace": format!("team-{}", number % 40), "name": format!("app-{number}")});
        let message = if number.is_multiple_of(1000) { MARKUP } else { "plain" };
        value!({"policy": format!("<b>policy-{}", number % 2), "result": outcome, "message": message, "resources": [resource]})
    };
    let refusals = [("01", "ann", 3), ("01", MARKUP, 4), ("09", "ann", 2)].map(|(day, user, count)| {
        let time = format!("2030-01-{day}T12:00:00Z");
        record(value!({"id": count.to_string(), "time": time, "lastTime": time, "user": user, "count": count}))
    });
    let sandbox = with_report((0..50_000).map(entry).collect()).with("a.log", refusals.concat());
    let command = "report report.json policy.yaml --decisions a.log --until 2030-01-20 --cluster-name prod -o html";
    let page = sandbox.run(command).exits(0).stdout.clone();
    let user = format!("<script>{}</script></body>", include_str!("report_user.js"));
    let sandbox = sandbox.with("page.html", page.replace("</body>", &user));
    let mut browser = Command::new("chromium");
    browser.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
    ]);
    browser.args(["--disable-background-networking", "--disable-component-update", "--dump-dom"]);
    // Chromium does not start as root with its sandbox on.
    browser.args((sandbox.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
    browser.arg(format!("--user-data-dir={}/profile", sandbox.path().display()));
    let done =
        browser.arg(sandbox.path().join("page.html")).output().expect("chromium is on the PATH");
    let dom = String::from_utf8(done.stdout).unwrap();
    let seen = dom.split("<output>").nth(1).and_then(|rest| rest.split("</output>").next());
    let seen = seen.unwrap_or_else(|| panic!("{}", String::from_utf8_lossy(&done.stderr)));
    let seen = json::parse(seen.replace("&lt;", "<").replace("&gt;", ">").as_bytes()).unwrap();
    let expected = value!({
        "atFirst": ["80.0%", "1–100 of 50,000", 100],
        "onNextPage": ["80.0%", "101–200 of 50,000", 100],
        "searched": ["0.0%", "1–50 of 50", 50],
        "message": MARKUP,
        "unmatched": ["–", "No results", 0],
        "byNamespace": ["0.0%", "1–100 of 1,250", 100],
        "byOutcomeAndPolicy": ["0.0%", "1–100 of 5,000", 100],
        "silent": "require-team",
        "heading": "Policy compliance: prod",
        "workloads": "10,000 of 50,000",
        "refusals": ["9, at most 7 in one day", 9, "2030-01-01: 7"],
        "refusalsOfUser": [format!("4 for {MARKUP}, at most 4 in one day"), 9, "2030-01-01: 4"],
        "injected": 0,
        "title": "Policy compliance",
    });
    assert_eq!(seen, expected);
}

#[test]
fn of_exceptions_with_one_name_a_result_counts_for_that_of_its_namespace() {
    let exception = |namespace| {
        format!(
            "{{apiVersion: kyverno.io/v2, kind: PolicyException, metadata: {{name: e, namespace: {namespace}}}, \
         spec: {{exceptions: [{{policyName: p, ruleNames: [r]}}], match: {{any: [{{resources: {{kinds: [Pod]}}}}]}}}}}}"
        )
    };
    let report = |namespace| {
        format!(
            "{{apiVersion: wgpolicyk8s.io/v1alpha2, kind: PolicyReport, metadata: {{name: r, namespace: {namespace}}}, \
         results: [{{policy: p, rule: r, result: skip, properties: {{exceptions: e}}}}]}}"
        )
    };
    let documents = [exception("a"), exception("b"), report("a"), report("c")].join("\n---\n");
    let run = Sandbox::empty().with("all.yaml", documents).run("report all.yaml -o json");
    let summary = run.exits(0).documents().remove(0);
    let counts = summary.list_at(&["exceptions"]).iter().map(|it| it.at(&["results"]).as_i64());
    assert_eq!(Vec::from_iter(counts), [Some(2), Some(1)]);
}
