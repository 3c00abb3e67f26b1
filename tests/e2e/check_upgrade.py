"""Upgrades another chart's release to this one and rolls back, under steady writes.

It needs that chart and its programs, so it runs only when it is named:

    FROM_CHART=FOLDER FROM_IMAGES='REFERENCE=BINARY ...' tests/e2e/run tests/e2e/check_upgrade.py
"""

import os

from cluster import eventually
from helm import CHART, helm
from node import IMAGE_VALUES, await_rollouts, install_policies, load_image, steady_writes, with_node
from serving import registered

REPLICAS = "--set=admissionController.replicas=2"


def has_secret_paths() -> bool:
    return registered("/validate/fail") != "/validate/fail"


def test_no_write_fails_and_no_violation_is_admitted_there_or_back() -> None:
    load_image()
    for image in os.environ["FROM_IMAGES"].split():
        with_node("--image", image)
    helm("install", "kyverno", os.environ["FROM_CHART"], "--create-namespace", "--no-hooks", "--wait", REPLICAS)
    install_policies()
    with steady_writes():
        helm("upgrade", "kyverno", CHART, "--wait", REPLICAS, IMAGE_VALUES)
        await_rollouts()
        eventually(has_secret_paths)
        helm("rollback", "kyverno", "--no-hooks", "--wait")
        await_rollouts()
        assert not has_secret_paths()
