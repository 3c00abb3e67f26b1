"""The guides that need a cluster show what their commands print. `KANON_RECORD=1` rewrites them."""

import json
import os
import re
import shutil
import subprocess
import urllib.request

import pytest
from cluster import KANON, ROOT, eventually, items, kanon, kubectl
from helm import CHART, helm
from node import IMAGE_VALUES, await_rollouts, with_node
from postgres import Postgres

NODE = "10.244.0.1"
IS_RECORDING = bool(os.environ.get("KANON_RECORD"))


@pytest.fixture(scope="module", autouse=True)
def release():
    with_node("--image", f"registry.example.com/kanon:0.1.0={KANON}")
    helm("install", "kyverno", CHART, "--create-namespace", "--wait", IMAGE_VALUES)


def replicas():
    """A Pod of an earlier revision is still listed for a moment after it has ended."""
    label = "app.kubernetes.io/component=admission-controller"
    return items("pods", "-n", "kyverno", "-l", label, "--field-selector=status.phase=Running")


def await_policies():
    """Every replica must have seen them, and asking for a refusal would leave a record."""
    names = [it["metadata"]["name"] for it in items("clusterpolicies")]
    for pod in replicas():

        def has_all(pod=pod):
            metrics = urllib.request.urlopen(f"http://{pod['status']['podIP']}:8000/metrics").read().decode()
            return all(re.search(rf'policy_name="{it}".*status_ready="true"', metrics) for it in names)

        eventually(has_all)


def alike(text):
    """Without what differs from run to run."""
    text = re.sub(r"\b[0-9a-f]{20}\b", "ID", text)
    return re.sub(r"[ ─]+", " ", re.sub(r"\d{4}-\d\d-\d\dT[\d:]+Z|(?<=refused) +\d+", "", text))


def follow(name, tmp_path, **variables):
    folder, guide = tmp_path / "examples/scenarios" / name, ROOT / f"docs/scenarios/{name}.md"
    shutil.copytree(ROOT / "examples/scenarios" / name, folder)
    (tmp_path / "charts").symlink_to(ROOT / "charts")
    environment = os.environ | variables | {"PATH": f"{KANON.parent}:{os.environ['PATH']}"}

    def output(command):
        shell = ["bash", "-c", f"exec 2>&1; {command}"]
        done = subprocess.run(shell, cwd=folder, env=environment, capture_output=True, text=True, check=False)
        lines = [line.rstrip() for line in done.stdout.strip("\n").splitlines()]
        return "".join(f"{it}\n" for it in lines + [f"(exit code {done.returncode})"] * bool(done.returncode))

    def run(step):
        command, shown = step[1], step[2]
        if IS_RECORDING:
            subprocess.run(["sleep", "7" if command.startswith("kanon") else "0"], check=True)
            shown = output(command)
        elif command.startswith("kanon") and "--save-test" not in command:

            def is_as_shown():
                assert alike(output(command)) == alike(shown), command
                return True

            eventually(is_as_shown)
        else:
            assert alike(output(command)) == alike(shown), command
        if command.startswith("helm"):
            await_rollouts()
        elif command.startswith("kubectl wait"):
            await_policies()
        return f"$ {command}\n{shown}"

    recorded, steps = re.subn(r"^\$ (.*)\n((?:(?!\$ |```).*\n)*)", run, guide.read_text(), flags=re.MULTILINE)
    assert steps > 4
    if IS_RECORDING:
        guide.write_text(recorded)
    return folder


def test_one_command_shows_a_refused_account_and_a_stuck_replica_set(tmp_path):
    follow("who-was-refused", tmp_path)
    found = json.loads(kanon("decisions", "--cluster", "--user=*:deployer", "-o", "json"))
    assert found["total"] == {"refused": 1} and not found["period"]["gaps"]
    eventually(lambda: max(it["count"] for it in json.loads(kanon("decisions", "-c", "-o", "json"))["decisions"]) > 3)


def test_following_shows_a_new_refusal_and_a_restart_loses_none():
    command = [KANON, "decisions", "--cluster", "--follow", "--user=kubernetes-admin", "-o", "json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
        assert kubectl("run", "late", "-n", "shop", "--image=busybox", check=False).returncode
        record = json.loads(follower.stdout.readline())
        follower.kill()
    assert record["object"]["name"] == "late"
    status = next(it for it in replicas() if it["metadata"]["name"] == record["replica"])["status"]
    container = status["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    subprocess.run(["ctr", "-n", "k8s.io", "tasks", "kill", "--signal=SIGKILL", container], check=True)
    eventually(lambda: any(it["status"]["containerStatuses"][0]["restartCount"] for it in replicas()))
    await_rollouts()
    assert record["id"] in kanon("decisions", "--cluster")


def test_the_auditors_month_and_a_replay(tmp_path):
    kubectl("delete", "--ignore-not-found", "--wait=false", "namespace/shop", "clusterpolicy/require-team")
    with Postgres(NODE) as database:
        folder = follow("last-month", tmp_path, URL=database.url)
    assert "on-call,CREATE,false,pay,Pod,debug" in (folder / "refusals.csv").read_text()
    assert '"name":"on-call"' in (folder / "compliance.html").read_text()
