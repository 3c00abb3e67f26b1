"""Decisions on a real control plane, with the chart's rights and Debian's PostgreSQL."""

import base64
import json
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from cluster import CLUSTER_DIR, KANON, Release, apply, eventually, get, items, kanon, kubectl, refusal
from postgres import PASSWORD, Postgres
from serving import cel_policy, cluster_policy, config_map, forbids_label, install, rule

# JSON and YAML each spell its end in their own way.
PLAIN_CANARY = "canary-7f3a9c"
CANARY = PLAIN_CANARY + "&'x"
POD = {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [{"name": "a", "image": "a"}]}}


@pytest.fixture(scope="module")
def database():
    with Postgres() as database:
        yield database


@pytest.fixture(scope="module", autouse=True)
def release(database):
    variable = "admissionController.extraEnvVars[0]"
    values = [f"{variable}.name=KANON_DECISION_DATABASE", f"{variable}.value={database.url}"]
    values += ["admissionController.extraArgs.decisionKeep=all", "decisions.mask={*password*}"]
    values += ["decisions.clusterName=prod", "features.dumpPatches.enabled=true"]
    with Release([*values, "features.policyExceptions.enabled=true", "features.policyExceptions.namespace=*"]) as it:
        yield it


@pytest.fixture(autouse=True)
def no_policy_is_left():
    yield
    kubectl("delete", "clusterpolicies,validatingpolicies", "--all")


def namespace(name):
    kubectl("create", "namespace", name)
    eventually(lambda: get("serviceaccount/default", "-n", name))


def decisions(database, *flags):
    return json.loads(kanon("decisions", "--database", database.url, "-o", "json", *flags))["decisions"]


def replay(database, *flags, code=0):
    return json.loads(kanon("impact", *flags, "--replay", "--database", database.url, "-o", "json", code=code))


def flips(found):
    return sorted((it["flip"], it["operation"], it["workload"], it["count"]) for it in found["flips"])


def saved(tmp_path, *documents):
    (tmp_path / "policies.yaml").write_text("\n---\n".join(map(json.dumps, documents)))
    return tmp_path / "policies.yaml"


def deny(message, key="a", value="a", action="Enforce"):
    conditions = {"all": [{"key": key, "operator": "Equals", "value": value}]}
    return {"failureAction": action, "message": message, "deny": {"conditions": conditions}}


def on(kind, operation, name, **body):
    return {"name": name, "match": {"any": [{"resources": {"kinds": [kind], "operations": [operation]}}]}, **body}


def test_the_audit_log_has_the_id_and_can_be_replayed(database, tmp_path):
    namespace("audited")
    install(cluster_policy("labels", forbids_label("bad")))
    eventually(lambda: refusal(config_map("probe", bad="x")))
    message = apply(config_map("c", "audited", bad="x"), check=False).stderr
    [record] = eventually(lambda: decisions(database, "-n", "audited"))
    assert f'"validate.kyverno.svc-fail/decision":"{record["id"]}"' in (CLUSTER_DIR / "audit.log").read_text()
    assert record["id"] not in message and record["rules"][0]["message"].split(".")[0] in " ".join(message.split())
    assert (record["cluster"], record["rules"][0]["policyGeneration"]) == ("prod", 1)

    apply([config_map("new", "audited", old="x"), POD | {"metadata": {"name": "brief", "namespace": "audited"}}])
    kubectl("label", "-n", "audited", "configmap/new", "other=x")
    kubectl("delete", "-n", "audited", "pod/brief")
    keep = on("Pod", "DELETE", "keep", validate=deny("keep it"))
    policies = saved(tmp_path, cluster_policy("new", forbids_label("old"), keep))
    log = CLUSTER_DIR / "audit.log"
    expected = [
        ("nowRefused", "CREATE", "ConfigMap/new", 1),
        ("nowRefused", "DELETE", "Pod/brief", 1),
        ("unknown", "UPDATE", "ConfigMap/new", 1),
    ]
    eventually(lambda: flips(json.loads(kanon("impact", policies, "--replay", log, "-o", "json"))) == expected)


def test_a_replay_joins_a_writes_calls_and_never_guesses_a_lookup(database, tmp_path):
    namespace("shop")
    zone = rule("zone", mutate={"patchStrategicMerge": {"metadata": {"labels": {"zone": "a"}}}})
    check = {"expression": "object.metadata.?labels.zone.hasValue() || request.namespace != 'shop'", "message": "no"}
    listed = [{"name": "pods", "apiCall": {"urlPath": "/api/v1/namespaces/shop/pods", "jmesPath": "length(items)"}}]
    audit = rule("few", context=listed, validate=deny("no Pods", "{{ pods }}", 0, "Audit"))
    shell = on("Pod/exec", "CONNECT", "shell", validate=deny("no shell", "{{ request.object.command[0] }}", "sh"))
    for policy in cluster_policy("zone", zone), cluster_policy("few", audit), cluster_policy("exec", shell):
        install(policy)
    install(cel_policy("ValidatingPolicy", "zoned", validationActions=["Deny"], validations=[check]))
    apply(config_map("c", "shop"))
    eventually(lambda: len(decisions(database, "-n", "shop", "--result=admitted")) == 3)
    apply(POD | {"metadata": {"name": "web", "namespace": "shop"}})
    for command in ("sh", "ls"):
        kubectl("exec", "-n", "shop", "web", "--", command, check=False)
    eventually(lambda: len(decisions(database, "-n", "shop", "--result=admitted,refused")) >= 5)

    created = ("nowRefused", "CREATE", "ConfigMap/c", 1)
    assert flips(replay(database, "-n", "shop", "--exit-code", code=1)) == [created]
    without_zone = saved(tmp_path, cluster_policy("zone", zone | rule("zone", "Secret")))
    assert flips(replay(database, without_zone, "-n", "shop")) == [created]
    listed[0]["apiCall"]["urlPath"] = "/api/v1/namespaces/shop/services"
    shell["validate"] = deny("no listing", "{{ request.object.command[0] }}", "ls")
    found = replay(database, saved(tmp_path, cluster_policy("few", audit), cluster_policy("exec", shell)), "-n", "shop")
    assert [it[:2] for it in flips(found)] == [
        ("nowAdmitted", "CONNECT"),
        ("nowRefused", "CONNECT"),
        ("unknown", "CREATE"),
    ]
    assert "not recorded: GET /api/v1/namespaces/shop/services" in json.dumps(found)
    again = replay(database, "--as-written", "-n", "shop")
    assert again["withLookups"] and not again["different"]

    for number, record in enumerate(decisions(database, "-n", "shop", "--result=refused")):
        kanon("explain", "--database", database.url, "--decision", record["id"], "--save-test", tmp_path / str(number))
    assert "PodExecOptions" in kanon("test", tmp_path, "--strict", "--require-tests")


def test_a_canary_in_a_secret_is_in_no_log_row_or_page(database, release, tmp_path):
    namespace("vault")
    read = {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list", "watch"]}
    labels = {f"rbac.kyverno.io/aggregate-to-{it}-controller": "true" for it in ("admission", "reports")}
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "rules": [read]}
    apply(role | {"metadata": {"name": "secrets", "labels": labels}})
    secret = {"apiVersion": "v1", "kind": "Secret", "stringData": {"key": CANARY}}
    apply(secret | {"metadata": {"name": "stored", "namespace": "vault"}})
    paths = {"one": "secrets/stored", "all": "secrets"}
    context = [
        {"name": name, "apiCall": {"urlPath": f"/api/v1/namespaces/vault/{path}"}} for name, path in paths.items()
    ]
    quote = "quoted {{ one.data.key }} {{ base64_decode(all.items[0].data.key) }}"
    copy = {"patchStrategicMerge": {"metadata": {"annotations": {"copy": "{{ one.data.key }}"}}}}
    rules = [
        rule("audits", context=context, validate=deny(quote, action="Audit")),
        rule("refuses", "ServiceAccount", context=context, validate=deny(quote, "{{ request.name }}", "refused")),
        rule("own", "Secret", validate=deny("quoted {{ request.object.data }}", "{{ request.name }}", "refused")),
        rule("copies", "Secret", context=context, mutate=copy),
        rule("named", "Pod", validate=deny("quoted {{ request.object.spec.containers[0].env }}")),
    ]
    for each in rules:
        each["match"]["any"][0]["resources"]["namespaces"] = ["vault"]
    install(cluster_policy("quotes", *rules, background=True, emitWarning=True))
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "refused", "namespace": "vault"}}
    eventually(lambda: PLAIN_CANARY in refusal(account))
    apply([config_map("c", "vault"), secret | {"metadata": {"name": "other", "namespace": "vault"}}])
    assert apply(secret | {"metadata": {"name": "refused", "namespace": "vault"}}, check=False).returncode
    container = {"name": "a", "image": "a", "env": [{"name": "DB_PASSWORD", "value": f"named-{CANARY}"}]}
    assert refusal(POD | {"metadata": {"name": "p", "namespace": "vault"}, "spec": {"containers": [container]}})

    eventually(lambda: any(it["object"]["kind"] == "Pod" for it in decisions(database, "-n", "vault")))
    eventually(lambda: "quoted **REDACTED**" in json.dumps(items("policyreports", "-n", "vault")))
    shown = {"rows": database.dump(), "page": kanon("report", "--cluster", "--database", database.url, "-o", "html")}
    shown |= {role: release.log(role) for role in ("admission", "reports")}
    shown["events"] = json.dumps([it for it in items("events", "-A") if it["involvedObject"]["name"] != "p"])
    records = decisions(database, "-n", "vault")
    assert {it["object"]["kind"] for it in records} >= {"ConfigMap", "Secret", "ServiceAccount", "Pod"}
    for record in records:
        shown[record["id"]] = kanon("explain", "--all", "--database", database.url, "--decision", record["id"])
    forms = [PLAIN_CANARY, base64.b64encode(CANARY.encode()).decode().rstrip("="), PASSWORD]
    assert [
        (name, line[:600])
        for name, text in shown.items()
        for line in text.splitlines()
        if any(it in line for it in forms)
    ] == []
    assert all("quoted **REDACTED**" in shown[it] for it in ("rows", "page", "admission"))


def test_exceptions_say_whether_they_are_needed_and_when_they_end(release):
    namespace("legacy")
    install(cluster_policy("labels", forbids_label("bad"), background=True))

    def exception(name):
        match = {"any": [{"resources": {"kinds": ["ConfigMap"], "names": [name]}}]}
        spec = {"exceptions": [{"policyName": "labels", "ruleNames": ["bad"]}], "match": match}
        metadata = {"name": name, "namespace": "legacy"}
        return {"apiVersion": "kyverno.io/v2", "kind": "PolicyException", "metadata": metadata, "spec": spec}

    end = (datetime.now(UTC) + timedelta(seconds=5)).strftime("%Y-%m-%dT%H:%M:%SZ")
    ending = {"policyRefs": [{"name": "none", "kind": "ValidatingPolicy"}], "expiresAt": end}
    ending = exception("ending") | {"apiVersion": "policies.kyverno.io/v1", "spec": ending}
    apply([ending, *map(exception, ["idle", "clean", "fixed", "stored", "brief"])])
    eventually(lambda: not refusal(config_map("brief", "legacy", bad="x")))
    apply([config_map("clean", "legacy"), *(config_map(it, "legacy", bad="x") for it in ("brief", "fixed", "stored"))])
    kubectl("delete", "-n", "legacy", "configmap/brief")
    kubectl("label", "-n", "legacy", "configmap/fixed", "bad-")

    def states():
        found = json.loads(kanon("report", "--cluster", "-n", "legacy", "-o", "json"))["exceptions"]
        return {it["name"].removeprefix("legacy/"): (it["state"], bool(it["lastUsed"])) for it in found}

    expected = {"brief": ("needed", True), "stored": ("needed", True), "ending": ("expired", False)}
    expected |= {"clean": ("noLongerNeeded", True), "fixed": ("noLongerNeeded", True), "idle": ("notSeen", False)}
    eventually(lambda: states() == expected)
    assert "not seen since 20" in kanon("report", "--cluster")
    assert "ConfigMap legacy/brief" in kubectl("get", "polex", "-n", "legacy", "brief").stdout
    eventually(lambda: f"{end}   true" in kubectl("get", "policyexceptions.policies.kyverno.io", "-A").stdout)
    [event] = eventually(lambda: items("events", "-n", "legacy", "--field-selector=reason=ExceptionExpired"))
    assert event["involvedObject"]["name"] == "ending"
    metrics = subprocess.run(
        ["curl", "-s", f"127.0.0.1:{metrics_port(release)}/metrics"], capture_output=True, text=True, check=True
    )
    assert 'exception_name="brief",exception_namespace="legacy",needed="true",policy_name="labels"} 1' in metrics.stdout


def metrics_port(release):
    with open(f"/proc/{release.pid('admission')}/cmdline") as arguments:
        return [it for it in arguments.read().split("\0") if it.startswith("--metricsPort=")][-1].split("=")[1]


def test_explain_opens_with_the_cause_and_shows_a_right_that_the_controller_lacks():
    namespace("quota")
    write = {"apiGroups": [""], "resources": ["services"], "verbs": ["get", "list", "watch", "create"]}
    labels = {f"rbac.kyverno.io/aggregate-to-{it}-controller": "true" for it in ("admission", "background")}
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "rules": [write]}
    apply(role | {"metadata": {"name": "services", "labels": labels}})
    service = {"apiVersion": "v1", "kind": "Service", "name": "web", "namespace": "quota"}
    policy = cluster_policy("web", rule("web", generate=service | {"data": {"spec": {"ports": [{"port": 80}]}}}))
    policy["spec"]["rules"][0]["match"]["any"][0]["resources"]["names"] = ["trigger"]
    eventually(lambda: not refusal(policy))
    install(policy)
    kubectl("delete", "clusterrole/services")
    account = "--as=system:serviceaccount:kyverno:kyverno-background-controller"
    eventually(lambda: kubectl("auth", "can-i", "create", "services", account, check=False).returncode)
    apply([config_map("trigger", "quota"), config_map("bad", "quota", bad="x")])
    opening = kanon("explain", "--cluster", "configmap/trigger", "-n", "quota").split("\n\n")[0]
    assert "web/web generates Service quota/web, which does not exist" in opening
    assert "kyverno-background-controller may not create services" in opening

    install(cluster_policy("labels", forbids_label("bad")))
    verdict, cause = kanon("explain", "--cluster", "configmap/bad", "-n", "quota").split("\n\n")[0].splitlines()
    assert verdict.endswith("refused") and cause.startswith("  labels/bad refuses: validation error: bad is forbidden")


def test_a_reader_needs_only_select_and_a_wrong_password_is_not_shown(database):
    database.query("CREATE USER auditor PASSWORD 'a'; GRANT SELECT ON ALL TABLES IN SCHEMA public TO auditor")
    assert "Requests: refused" in kanon("decisions", "--database", "postgres://auditor:a@127.0.0.1/postgres")
    for url in ("postgres://auditor:wrong-one@127.0.0.1/postgres", "postgres://auditor:wrong-one@host:port/"):
        done = subprocess.run([KANON, "decisions", "--database", url], capture_output=True, text=True, check=False)
        assert done.returncode == 1 and "database" in done.stderr and "wrong-one" not in done.stderr
