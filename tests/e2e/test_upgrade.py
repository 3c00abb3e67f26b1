"""Upgrades another chart's release to this one and rolls back, under steady writes.

That chart is a stand-in, unless a real Kyverno is given:

    FROM_CHART=FOLDER FROM_IMAGES='REFERENCE=BINARY ...' tests/e2e/run tests/e2e/test_upgrade.py
"""

import os
import shutil

from cluster import eventually, items
from helm import CHART, helm
from node import IMAGE_VALUES, await_rollouts, install_policies, load_image, steady_writes
from peer import install_kyverno
from serving import registered

REPLICAS = "--set=admissionController.replicas=2"


def has_secret_paths():
    return registered("/validate/fail") != "/validate/fail"


def install_stand_in(folder):
    """As with Kyverno's chart, its Pods serve only the plain paths, and its CRDs go with it."""
    shutil.copytree(CHART, folder)
    for file, old, new in [
        ("Chart.yaml", "name: kanon", "name: kyverno"),
        ("templates/deployments.yaml", '"true") dict $c.serves', '"true") dict false'),
        ("templates/_names.tpl", '(dict "helm.sh/resource-policy" "keep")', "dict"),
    ]:
        text = (folder / file).read_text()
        assert old in text
        (folder / file).write_text(text.replace(old, new))
    helm("install", "kyverno", str(folder), "--create-namespace", "--wait", REPLICAS, IMAGE_VALUES)


def stored():
    return {it["metadata"]["uid"]: it["spec"] for it in items("clusterpolicies,policies,validatingpolicies", "-A")}


def test_no_write_fails_and_no_violation_is_admitted_there_or_back(tmp_path):
    load_image()
    if "FROM_CHART" in os.environ:
        install_kyverno(REPLICAS)
    else:
        install_stand_in(tmp_path / "chart")
    install_policies()
    policies = stored()
    assert not has_secret_paths()
    with steady_writes():
        helm("upgrade", "kyverno", CHART, "--wait", REPLICAS, IMAGE_VALUES)
        await_rollouts()
        eventually(has_secret_paths)
        helm("test", "kyverno")
        helm("rollback", "kyverno", "--no-hooks", "--wait")
        await_rollouts()
        assert not has_secret_paths()
    assert stored() == policies
