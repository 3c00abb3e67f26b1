"""What `compare --cluster` must find of planted.yaml, whether Kyverno's reports are real or recorded."""

import json
import time
from pathlib import Path

from cluster import CLUSTER_DIR, ROOT, Json, apply, get, kubectl

PLANTED = ROOT / "tests/e2e/planted.yaml"
DELIBERATE = {
    "any-not-in-number",
    "autogen-rewrites-text",
    "exception-operations",
    "expired-exception",
    "image-tag-with-digest",
    "integers-in-scans",
    "json-marshal",
    "object-selector-in-scans",
    "pod-security-privileged",
    "request-name-in-scans",
    "semver-versions",
}
GENERATED = {("rewrite", "rewritten", ("/data/recent",)), ("delete", "deleted", ())}


def reader() -> Path:
    """The kubeconfig of an account with the rights that docs/compare.md asks for, which are all to read."""
    role = (ROOT / "docs/compare.md").read_text().split("```yaml\n")[1].split("```")[0]
    apply(role)
    kubectl("create", "serviceaccount", "reader", "-n", "kyverno", check=False)
    for name in ("view", "kanon-compare"):
        kubectl(
            "create",
            "clusterrolebinding",
            f"reader-{name}",
            f"--clusterrole={name}",
            "--serviceaccount=kyverno:reader",
            check=False,
        )
    rules = [rule for name in ("view", "kanon-compare") for rule in get("clusterrole", name)["rules"]]
    assert {verb for rule in rules for verb in rule["verbs"]} == {"get", "list", "watch"}
    config = json.loads(kubectl("config", "view", "--raw", "-o", "json").stdout)
    config["users"][0]["user"] = {"token": kubectl("create", "token", "-n", "kyverno", "reader").stdout.strip()}
    path = CLUSTER_DIR / "reader.kubeconfig"
    path.write_text(json.dumps(config))
    return path


def found(comparison: Json, cause: str) -> list[Json]:
    return [it for it in comparison["reports"]["findings"] if it["cause"] == cause]


def assert_all_are_named(comparison: Json) -> None:
    assert found(comparison, "unexplained") == []
    own = {(it["policy"], it["reason"]) for it in found(comparison, "deliberate") if it["policy"] in DELIBERATE}
    assert own == {(name, name) for name in DELIBERATE}
    changes = comparison["generated"]["changes"]
    assert {(it["action"], it["resource"]["name"], tuple(it["fields"])) for it in changes} == GENERATED
    assert "MutatingPolicy misspelt-values" in [it["subject"] for it in comparison["obstacles"]]


def falsify_a_result() -> tuple[str, str]:
    """Makes the first failure of the Deployment a pass, as of now, and gives its policy and rule."""
    uid = get("deployment", "web", "-n", "planted")["metadata"]["uid"]
    report = get("policyreport", uid, "-n", "planted")
    result = next(it for it in report["results"] if it["result"] == "fail" and it["policy"] not in DELIBERATE)
    result |= {"result": "pass", "timestamp": {"seconds": int(time.time()) + 1, "nanos": 0}}
    kubectl("replace", "-f", "-", stdin=json.dumps(report))
    return result["policy"], result.get("rule", "")
