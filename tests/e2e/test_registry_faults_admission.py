"""Admission through a real API server while a private registry's proxy stalls, resets or throttles."""

import itertools
import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from cluster import apply, await_ready, eventually, get, kubectl
from image_policies import SCAN, by_key, cel_key, classic, clean_scan, validating
from library import ApiServer
from private_images import KINDS, LOOPBACK, pod_for, private_images, select, self_signed
from registry import INDEX, LAYOUTS
from registry_faults import PASSING_FAULTS, SLOW_FAULTS, STEPS, Proxy
from scripted_host import Host
from serving import Server, install_crds
from token_registry import LOGINS

FAULTS = SLOW_FAULTS | PASSING_FAULTS
STALLS = ["stall", "stall in the body"]
# `kanon apply` is tested with every quick fault at every step. Here, each step has one.
QUICK = ["reset", "429 for an hour", "503", "reset in the body", "429"]
LASTING = [*itertools.product(STALLS, STEPS), *zip(itertools.cycle(QUICK), STEPS)]
SINGLE = [*zip(itertools.cycle(STALLS), STEPS)]
# Each has a namespace of the same name, since one namespace may have only 24 lookups waiting.
POLICIES = {f"{kind}-{mode.lower()}": (kind, mode) for kind in KINDS for mode in ("Ignore", "Fail")}
LATE = "did not answer in time"

each_kind = pytest.mark.parametrize("kind", KINDS)


def scan_policies(key):
    attested = "images.containers.all(i, verifyAttestationSignatures(i, attestations.scan, [attestors.a]) > 0)"
    clean = "images.containers.all(i, extractPayload(i, attestations.scan).predicate.critical == 0)"
    scan = [{"name": "scan", "intoto": {"type": SCAN}}]
    return [
        select(classic("classic-scanned", "*", attestations=clean_scan(by_key(key)))),
        select(validating("cel-scanned", "*", cel_key(key), attested, clean, attestations=scan)),
    ]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with private_images(tmp_path_factory.mktemp("registry")) as lab:
        yield lab


@pytest.fixture(scope="module")
def server(lab):
    install_crds()
    apply([{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}} for name in ["kyverno", *POLICIES]])
    config = json.dumps({"auths": {"127.0.0.1:*": LOGINS["password"]}})
    kubectl("create", "secret", "generic", "login", "-n", "kyverno", f"--from-literal=.dockerconfigjson={config}")
    policies = [lab.policy(kind, name, mode) for name, (kind, mode) in POLICIES.items()] + scan_policies(lab.key)
    policies += [lab.policy(kind, f"{kind}-insecure", insecure=True) for kind in KINDS]
    apply(policies)
    server = Server(9443, "--serverIP=127.0.0.1:9443", "--roles=admission", "--imagePullSecrets=login")
    server.command = ["env", f"SSL_CERT_FILE={lab.authority.certificate}", *server.command]
    with server:
        for policy in policies:
            await_ready(policy["kind"], policy["metadata"]["name"])
        eventually(lambda: all(get("serviceaccount", "default", "-n", name) for name in POLICIES))
        yield server


@pytest.fixture(scope="module")
def refusal(lab, server):
    """Why a Pod for a policy is refused; empty if it is admitted. `kubectl` would cost more than the verification."""
    api = ApiServer()

    def refusal(policy, image):
        path = f"/api/v1/namespaces/{policy if policy in POLICIES else 'default'}/pods?dryRun=All"
        pod = pod_for(policy, image)
        del pod["metadata"]["namespace"]
        status, _, answer = api.send("POST", path, pod)
        return " ".join(answer["message"].split()) if status >= 400 else ""

    # The API server takes a moment to see new webhooks.
    with Host(lab.registry.answer, lab.certificate) as host:
        eventually(lambda: all(is_verdict(refusal(name, f"{host.host}/wrongly-signed:v1")) for name in POLICIES))
    return refusal


def is_verdict(refusal):
    return "invalid signature" in refusal or "failed: check 0" in refusal


def calls_given_up():
    """How often the API server has admitted something because a webhook did not answer."""
    metrics = kubectl("get", "--raw", "/metrics").stdout
    assert "apiserver_admission_webhook_request_total" in metrics
    return sum(map(int, re.findall(r"^apiserver_admission_webhook_fail_open_count.* (\d+)$", metrics, re.MULTILINE)))


@pytest.fixture(scope="module")
def trials(lab, refusal):
    """The answers during and after each fault, by policy, fault, step and whether it lasts."""
    # The trials wait side by side, but few work at a time, so that only a fault can use up the webhook's time.
    working = threading.Semaphore(3)

    def run(policy, fault, step, lasts):
        # In each, the fault's answer is the opposite of the right verdict.
        repository = "signed" if policy.endswith("fail") else "wrongly-signed"
        with Proxy(lab.registry, lab.certificate, FAULTS[fault], step, lasts) as proxy, ThreadPoolExecutor(1) as aside:
            image = f"{proxy.host}/{repository}:v1"
            with working:
                pending = aside.submit(refusal, policy, image)
                while not proxy.struck and not pending.done():
                    time.sleep(0.02)
            during = pending.result()
            assert proxy.struck, during
            proxy.mend()
            with working:
                return SimpleNamespace(image=image, during=during, after=refusal(policy, image))

    given_up, runs = calls_given_up(), {}
    with ExitStack() as stack:
        for policy, (_, mode) in POLICIES.items():
            pool = stack.enter_context(ThreadPoolExecutor(18))
            cases = [(*case, True) for case in LASTING] + [(*case, False) for case in SINGLE if mode == "Fail"]
            runs |= {(policy, *case): pool.submit(run, policy, *case) for case in cases}
    return SimpleNamespace(of=lambda *case: runs[case].result(), given_up=calls_given_up() - given_up)


@each_kind
@pytest.mark.parametrize(("fault", "step"), LASTING)
def test_fail_refuses_with_kanons_own_error_until_the_fault_is_gone(trials, kind, fault, step):
    trial = trials.of(f"{kind}-fail", fault, step, True)
    cause = LATE if fault in STALLS else fault.split()[0]
    assert "denied the request" in trial.during and "failed calling webhook" not in trial.during
    assert trial.image in trial.during and cause in trial.during.replace(trial.image.split("/")[0], "")
    assert trial.after == ""


@each_kind
@pytest.mark.parametrize(("fault", "step"), LASTING)
def test_ignore_admits_until_the_fault_is_gone(trials, kind, fault, step):
    trial = trials.of(f"{kind}-ignore", fault, step, True)
    assert trial.during == ""
    assert is_verdict(trial.after)


def test_ignore_admits_by_kanons_answer_and_not_by_the_timeout(trials):
    assert trials.given_up == 0


@each_kind
@pytest.mark.parametrize(("fault", "step"), SINGLE)
def test_a_single_stall_costs_at_most_one_request(trials, kind, fault, step):
    trial = trials.of(f"{kind}-fail", fault, step, False)
    assert trial.during == "" or LATE in trial.during
    assert trial.after == ""


@each_kind
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_pod_is_admitted_as_soon_as_its_failing_attestation_is_replaced(lab, refusal, kind, layout):
    image = lab.key.attest(lab.source.push(f"{kind}-{layout}"), layout, SCAN, {"critical": 3})
    with Host(lab.registry.answer, lab.certificate) as host:
        name = f"{host.host}/{image.repository}:v1"
        assert ("it has 3 flaws" if kind == "classic" else "check 1") in refusal(f"{kind}-scanned", name)
        if layout == "legacy":
            (file := lab.folder / "clean.json").write_text(json.dumps({"critical": 0}))
            lab.key.cosign("attest", image, layout, "--type", SCAN, "--predicate", file, "--replace")
        else:
            # `--replace` leaves bundles alone.
            lab.source.put(image.repository, image.digest_tag, {"mediaType": INDEX, "manifests": []})
            lab.key.attest(image, layout, SCAN, {"critical": 0})
        assert refusal(f"{kind}-scanned", name) == ""


@pytest.fixture
def untrusted(lab):
    with Host(lab.registry.answer, self_signed(lab.folder, LOOPBACK)) as host:
        yield host.host


@each_kind
def test_one_policys_leave_to_trust_any_certificate_is_not_anothers(refusal, untrusted, kind):
    assert refusal(f"{kind}-insecure", f"{untrusted}/signed:v1") == ""
    assert "certificate" in refusal(f"{kind}-fail", f"{untrusted}/signed:v1")


def test_the_flag_lets_every_policy_trust_any_certificate(server, refusal, untrusted):
    assert all("certificate" in refusal(f"{kind}-fail", f"{untrusted}/signed:v1") for kind in KINDS)
    server.stop()
    server.command.append("--allowInsecureRegistry")
    server.start()
    server.await_ready()
    for kind in KINDS:
        assert refusal(f"{kind}-fail", f"{untrusted}/signed:v1") == ""
        assert is_verdict(refusal(f"{kind}-fail", f"{untrusted}/wrongly-signed:v1"))
