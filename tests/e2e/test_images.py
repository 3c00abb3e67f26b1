"""Image verification at admission, with a real registry, real cosign and a real API server."""

import base64
import json
import threading
import time
from types import SimpleNamespace

import pytest
from cluster import apply, await_ready, eventually, get, items, kubectl, refusal
from image_policies import (
    ISSUER,
    NO_LOGS,
    SCAN,
    SUBJECT,
    all_of,
    by_identity,
    by_key,
    cel_identity,
    cel_key,
    classic,
    clean_scan,
    manifest_policy,
    one_of,
    pod,
    signed_by,
    validating,
)
from registry import INDEX, LAYOUTS, Key, Registry

ADMISSION = "kyverno:kyverno-admission-controller"
each_layout = pytest.mark.parametrize("layout", LAYOUTS)
each_kind = pytest.mark.parametrize("kind", ["classic", "cel"])


def install(*policies):
    apply(list(policies))
    for policy in policies:
        await_ready(policy["kind"], policy["metadata"]["name"], "-n", policy["metadata"].get("namespace", "default"))


def stored_images(created):
    return [container["image"] for container in json.loads(apply(created, "-o", "json").stdout)["spec"]["containers"]]


def secret(name, namespace, key, text):
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": name, "namespace": namespace},
        "stringData": {key: text},
    }


@pytest.fixture(scope="module")
def lab(chart, tmp_path_factory):
    """Images under `classic/` and `cel/` need the key or the identity; those under `*-scanned/`, a clean scan."""
    folder = tmp_path_factory.mktemp("images")
    key, root = Key(folder, "key"), Key.authority(folder, "root")
    either = [{"name": "a"} | cel_key(key), {"name": "b"} | cel_identity(root, subjectRegExp="^https://git.test/org/")]
    signed = "images.containers.all(i, verifyImageSignatures(i, [attestors.a, attestors.b]) > 0)"
    attested = "images.containers.all(i, verifyAttestationSignatures(i, attestations.scan, [attestors.a]) > 0)"
    clean = "images.containers.all(i, extractPayload(i, attestations.scan).predicate.critical == 0)"
    scan = [{"name": "scan", "intoto": {"type": SCAN}}]
    quick = {"timeoutSeconds": 3}
    install(
        classic("signed", "*/classic/*", attestors=one_of(by_key(key), by_identity(root))),
        validating("signed", "*/cel/*", {}, signed, attestors=either),
        classic("scanned", "*/classic-scanned/*", attestations=clean_scan(by_key(key))),
        validating("scanned", "*/cel-scanned/*", cel_key(key), attested, clean, attestations=scan),
        classic(
            "lenient",
            "*/classic-lenient/*",
            {"webhookConfiguration": {"failurePolicy": "Ignore"}},
            attestors=all_of(by_key(key)),
        ),
        validating("lenient", "*/cel-lenient/*", cel_key(key), failurePolicy="Ignore"),
        classic("quick", "*/classic-quick/*", {"webhookConfiguration": quick}, attestors=all_of(by_key(key))),
        validating("quick", "*/cel-quick/*", cel_key(key), webhookConfiguration=quick),
    )
    with Registry(folder) as registry:
        yield SimpleNamespace(
            registry=registry, push=registry.push, folder=folder, key=key, root=root, other=Key(folder, "other")
        )


@pytest.fixture
def registry(lab):
    yield lab.registry
    lab.registry.interfere = None


def assert_refused(kind, image, cause):
    """An ImageValidatingPolicy gives its own message."""
    assert (cause if kind == "classic" else "failed: check") in refusal(pod(image, name="refused"))


@each_kind
@each_layout
def test_signed_images_are_admitted_and_pinned_and_others_ignored(lab, kind, layout):
    by_the_key = lab.key.sign(lab.push(f"{kind}/key-{layout}"), layout)
    keyless = lab.root.identity("ci", SUBJECT, ISSUER).sign(lab.push(f"{kind}/keyless-{layout}"), layout)
    created = pod(by_the_key.tagged, keyless.tagged, "elsewhere.test/app:v1", name=f"{kind}-{layout}")
    assert stored_images(created) == [by_the_key.pinned, keyless.pinned, "elsewhere.test/app:v1"]


@each_kind
def test_an_unsigned_image_is_refused_until_it_is_signed(lab, kind):
    image = lab.push(f"{kind}/late")
    assert_refused(kind, image.tagged, "no signatures found")
    lab.key.sign(image, "bundle")
    assert refusal(pod(image.tagged)) == ""


@each_kind
@each_layout
def test_the_wrong_key_identity_or_issuer_is_refused(lab, kind, layout):
    for signer, cause in [
        (lab.other, "invalid signature"),
        (lab.root.identity("stranger", "https://git.test/other/app", ISSUER), "subject mismatch"),
        (lab.root.identity("elsewhere", SUBJECT, "https://other.test"), "issuer mismatch"),
    ]:
        assert_refused(kind, signer.sign(lab.push(f"{kind}/wrong"), layout).tagged, cause)


def read_signature(image, layout, suffix):
    """The manifest that holds the image's only signature or attestation."""
    read = image.registry.read
    if layout == "legacy":
        return read(image.repository, f"manifests/{image.digest_tag}.{suffix}")
    listed = read(image.repository, f"manifests/{image.digest_tag}")["manifests"]
    return read(image.repository, f"manifests/{listed[0]['digest']}")


def write_signature(image, layout, suffix, manifest):
    put = image.registry.put
    if layout == "legacy":
        put(image.repository, f"{image.digest_tag}.{suffix}", manifest)
    else:
        stored = put(image.repository, "", manifest | {"subject": image.descriptor})
        put(image.repository, image.digest_tag, {"mediaType": INDEX, "manifests": [stored]})


@each_kind
@each_layout
def test_another_images_signature_is_refused(lab, kind, layout):
    signature = read_signature(lab.key.sign(lab.push(f"{kind}/copied"), layout), layout, "sig")
    image = lab.push(f"{kind}/copied")
    write_signature(image, layout, "sig", signature)
    assert_refused(kind, image.tagged, "digest in claim" if layout == "legacy" else "no matching subject digest")


@each_kind
@each_layout
def test_an_attestation_must_be_unaltered_and_meet_its_conditions(lab, kind, layout):
    repository = f"{kind}-scanned/{layout}"
    assert refusal(pod(lab.key.attest(lab.push(repository), layout, SCAN, {"critical": 0}).tagged)) == ""

    flawed = lab.key.attest(lab.push(repository), layout, SCAN, {"critical": 3})
    manifest = read_signature(flawed, layout, "att")
    [layer] = manifest["layers"]
    content = lab.registry.read(repository, f"blobs/{layer['digest']}")
    envelope = content.get("dsseEnvelope", content)
    statement = json.loads(base64.b64decode(envelope["payload"])) | {"predicate": {"critical": 0}}
    envelope["payload"] = base64.b64encode(json.dumps(statement).encode()).decode()
    altered = layer | lab.registry.blob(repository, layer["mediaType"], json.dumps(content).encode())
    write_signature(flawed, layout, "att", manifest | {"layers": [altered]})
    assert_refused(kind, flawed.tagged, "invalid signature")
    write_signature(flawed, layout, "att", manifest)
    assert_refused(kind, flawed.tagged, "it has 3 flaws")


@each_kind
@each_layout
def test_a_tag_that_moves_after_verification_is_refused(lab, kind, layout):
    image = lab.key.sign(lab.push(f"{kind}/moved"), layout)
    assert refusal(pod(image.tagged)) == ""
    lab.push(f"{kind}/moved")
    assert_refused(kind, image.tagged, "no signatures found")
    assert refusal(pod(image.pinned)) == ""


@each_kind
def test_a_tag_that_moves_during_admission_is_pinned_to_what_was_verified(lab, registry, kind):
    image = lab.key.sign(lab.push(f"{kind}/racing"), "legacy")

    def move_once_resolved(path, _headers, reply):
        if path.endswith("/v1"):
            lab.push(f"{kind}/racing")
        return reply

    registry.interfere = move_once_resolved
    assert stored_images(pod(image.tagged, name=f"racing-{kind}")) == [image.pinned]


@each_kind
def test_a_controller_is_pinned_or_refused_too(lab, kind):
    def deployment(image):
        template = {"metadata": {"labels": {"app": kind}}, "spec": pod(image.tagged)["spec"]}
        spec = {"replicas": 0, "selector": {"matchLabels": {"app": kind}}, "template": template}
        return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": kind}, "spec": spec}

    image = lab.push(f"{kind}/controller")
    assert "signed" in refusal(deployment(image))
    apply(deployment(lab.key.sign(image, "legacy")))
    assert get("deployment", kind)["spec"]["template"]["spec"]["containers"][0]["image"] == image.pinned


def outcomes(image):
    name = f"{image.registry.front}/{image.repository}@{image.digest}"
    scoped = {"version": 1, "policies": {"/signed": {"check": {name: "pass"}}}}
    return {
        "kyverno.io/verify-images": json.dumps({name: "pass"}, separators=(",", ":")),
        "kyverno.io/verify-images-scoped": json.dumps(scoped, separators=(",", ":")),
    }


def test_outcomes_are_recorded_and_cannot_be_forged(lab):
    good, bad = lab.key.sign(lab.push("classic/good"), "legacy"), lab.push("classic/bad")
    assert "no signatures found" in refusal(pod(bad.pinned, annotations=outcomes(bad)))
    apply(pod(good.tagged, name="recorded", annotations=outcomes(bad)))
    assert outcomes(good).items() <= get("pod", "recorded")["metadata"]["annotations"].items()
    assert "no signatures found" in refusal(pod(bad.pinned, name="recorded", annotations=outcomes(bad)))


@each_kind
def test_a_cached_image_costs_no_request_though_its_first_attestor_refuses(lab, registry, kind):
    image = lab.root.identity("ci", SUBJECT, ISSUER).sign(lab.push(f"{kind}/cached"), "legacy")
    assert refusal(pod(image.pinned)) == ""
    registry.requests.clear()
    assert refusal(pod(image.pinned)) == ""
    assert [request for request in registry.requests if f"{kind}/cached" in request] == []


@each_kind
def test_the_images_of_a_pod_are_checked_in_parallel(lab, registry, kind):
    images = [lab.key.sign(lab.push(f"{kind}/parallel-{index}"), "legacy") for index in range(2)]
    both = threading.Barrier(2, timeout=8)

    def wait_for_the_other(path, _headers, reply):
        if f"{kind}/parallel" in path and path.endswith(".sig") and both.wait() == 0:
            registry.interfere = None
        return reply

    registry.interfere = wait_for_the_other
    assert refusal(pod(*(image.pinned for image in images))) == ""
    assert registry.interfere is None


FAULTS = {
    "429 Too Many Requests": lambda _path, _headers, _reply: (429, {}, b""),
    "503 Service Unavailable": lambda _path, _headers, _reply: (503, {}, b""),
    "does not match its digest": lambda path, _headers, reply: (200, {}, b"{}") if "/blobs/" in path else reply,
}


@each_kind
def test_a_registrys_fault_follows_the_failure_policy_and_is_not_kept(lab, registry, kind):
    strict, lenient = (lab.key.sign(lab.push(f"{prefix}/fault"), "legacy") for prefix in (kind, f"{kind}-lenient"))
    for cause, fault in FAULTS.items():
        registry.interfere = fault
        message = " ".join(refusal(pod(strict.tagged)).split())
        assert cause in message and strict.tagged in message
        assert refusal(pod(lenient.tagged)) == ""
    registry.interfere = None
    assert refusal(pod(strict.tagged)) == ""
    assert "lenient" in refusal(pod(lab.push(f"{kind}-lenient/unsigned").tagged))
    assert "lenient" in refusal(pod(f"{registry.front}/{kind}-lenient/absent:v1"))


@each_kind
def test_a_slow_or_dead_registry_is_named_before_the_webhook_times_out(lab, registry, kind):
    image = lab.push(f"{kind}-quick/slow")
    registry.interfere = lambda _path, _headers, reply: time.sleep(40) or reply
    message = " ".join(refusal(pod(image.tagged)).split())
    assert "did not answer in time" in message and image.tagged in message
    assert "Connection refused" in " ".join(refusal(pod(f"127.0.0.1:1/{kind}/down:v1")).split())


def test_keys_and_logins_come_from_secrets_and_a_tenant_gets_only_its_own(lab, registry):
    image = lab.key.sign(lab.push("private/app"), "legacy")
    login = base64.b64encode(b"ci:hunter2").decode()
    config = json.dumps({"auths": {registry.front: {"auth": login}}})
    denied = 401, {"WWW-Authenticate": "Basic"}, b""
    registry.interfere = lambda _path, headers, reply: (
        reply if headers.get("authorization") == f"Basic {login}" else denied
    )
    from_secret = {"keys": {"secret": {"namespace": "kyverno", "name": "signer"}} | NO_LOGS}
    policy = classic(
        "private", "*/private/*", attestors=all_of(from_secret), imageRegistryCredentials={"secrets": ["login"]}
    )
    apply(secret("signer", "kyverno", "cosign.pub", lab.key.public))
    install(policy)
    assert "401" in refusal(pod(image.tagged))
    apply(secret("login", "kyverno", ".dockerconfigjson", config))
    eventually(lambda: refusal(pod(image.tagged)) == "")
    apply(secret("signer", "kyverno", "cosign.pub", lab.other.public))
    eventually(lambda: "invalid signature" in " ".join(refusal(pod(image.tagged)).split()))
    kubectl("delete", "clusterpolicy", "private")

    kubectl("create", "role", "secrets", "--verb=get", "--resource=secrets")
    kubectl("create", "rolebinding", "secrets", "--role=secrets", f"--serviceaccount={ADMISSION}")
    apply(secret("own", "default", ".dockerconfigjson", config))
    tenant = {"kind": "NamespacedImageValidatingPolicy", "metadata": {"name": "private", "namespace": "default"}}
    install(validating("private", "*/private/*", cel_key(lab.key), credentials={"secrets": ["kyverno/login"]}) | tenant)
    eventually(lambda: 'may not access namespace "kyverno"' in refusal(pod(image.tagged)))
    install(validating("private", "*/private/*", cel_key(lab.key), credentials={"secrets": ["own"]}) | tenant)
    eventually(lambda: refusal(pod(image.tagged)) == "")
    kubectl("delete", "namespacedimagevalidatingpolicy", "private")

    install(classic("private", "*/private/*", attestors=all_of(by_key(lab.key))))
    with_pull_secret = pod(image.tagged)
    with_pull_secret["spec"]["imagePullSecrets"] = [{"name": "own"}]
    assert "401" in refusal(pod(image.tagged))
    assert refusal(with_pull_secret) == ""


def test_a_scan_verifies_stored_pods_whatever_their_annotations_say(lab):
    good, bad = lab.key.sign(lab.push("stored/good"), "bundle"), lab.push("stored/bad")
    apply([pod(good.pinned, name="good"), pod(bad.pinned, name="bad", annotations=outcomes(bad))])
    audit = {"failureAction": "Audit", "mutateDigest": False}
    install(
        classic("audit", "*/stored/*", attestors=all_of(by_key(lab.key)), **audit),
        validating("audit-cel", "*/stored/*", cel_key(lab.key), validationActions=["Audit"]),
    )

    def reported():
        reports = [report for report in items("policyreports") if report["scope"]["name"] in ("good", "bad")]
        results = ((report["scope"]["name"], result) for report in reports for result in report["results"])
        return {(name, one["policy"], one["result"]) for name, one in results if one["policy"].startswith("audit")}

    verdicts = [("good", "pass"), ("bad", "fail")]
    eventually(
        lambda: (
            reported() == {(name, policy, verdict) for name, verdict in verdicts for policy in ("audit", "audit-cel")}
        )
    )


def test_a_dry_run_accounts_for_the_api_servers_defaults_in_a_signed_manifest(lab):
    container = {"name": "c", "image": "app:v1", "livenessProbe": {"tcpSocket": {"port": 80}}}
    template = {"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [container]}}
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": "a"}}, "template": template}
    signed = signed_by(
        lab.key, {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "a"}, "spec": spec}
    )
    policy = manifest_policy(lab.key, dryRun={"enable": True, "namespace": "default"})
    policy["spec"]["rules"][0]["match"] = {"any": [{"resources": {"kinds": ["Deployment"], "names": ["a"]}}]}
    install(policy)
    assert "livenessProbe.failureThreshold" in apply(signed, check=False).stderr
    kubectl("create", "role", "dry-run", "--verb=create", "--resource=deployments")
    kubectl("create", "rolebinding", "dry-run", "--role=dry-run", f"--serviceaccount={ADMISSION}")
    eventually(lambda: apply(signed))
    assert "spec.replicas" in apply(signed | {"spec": spec | {"replicas": 2}}, check=False).stderr


def test_a_skipped_image_is_admitted_with_a_warning(lab):
    install(
        classic(
            "skipping", "*/skipping/*", skipImageReferences=["*/skipping/debug*"], attestors=all_of(by_key(lab.key))
        )
    )
    assert "skipping image reference" in apply(pod(lab.push("skipping/debug").tagged), "--dry-run=server").stderr
    assert "no signatures found" in refusal(pod(lab.push("skipping/app").tagged))


def test_a_keyless_attestor_without_roots_means_public_sigstore(lab):
    install(classic("public", "*/public/*", attestors=all_of({"keyless": {"subject": "*", "issuer": ISSUER}})))
    image = lab.root.identity("ci", SUBJECT, ISSUER).sign(lab.push("public/app"), "bundle")
    assert "certificate signed by unknown authority" in " ".join(refusal(pod(image.tagged)).split())
