"""Each feature of image verification through `kanon apply --registry`, and `kanon oci`, on a real registry."""

import base64
import json
import os
import subprocess
from types import SimpleNamespace

import pytest
import yaml
from cluster import KANON
from image_policies import (
    ALL_SIGNED,
    CEL_NO_LOGS,
    ISSUER,
    NO_LOGS,
    SCAN,
    SUBJECT,
    all_of,
    archive,
    by_identity,
    by_key,
    cel_identity,
    cel_key,
    classic,
    clean_scan,
    manifest_policy,
    one_of,
    pod,
    rule_policy,
    signed_by,
    validating,
)
from registry import LAYOUTS, Key, Registry, TimestampAuthority, run, serve

each_layout = pytest.mark.parametrize("layout", LAYOUTS)
POLICY_LAYER = "application/vnd.cncf.kyverno.policy.layer.v1+yaml"


def kanon(*args, **variables):
    environment = os.environ | {"FLAG_HTTP_BLOCKLIST": ""} | variables
    return subprocess.run([KANON, *args], capture_output=True, text=True, env=environment, check=False, timeout=120)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")

    def results(policies, resource, flags=("--registry",), **variables):
        """Each result as `outcome: message`."""
        policies = policies if isinstance(policies, list) else [policies]
        if not isinstance(resource, dict):
            # As in Kyverno, the command line pins images for classic rules only.
            resource = pod(resource.tagged if policies[0]["kind"] == "ClusterPolicy" else resource.pinned)
        (folder / "policy.yaml").write_text(yaml.safe_dump_all(policies))
        (folder / "resource.yaml").write_text(yaml.safe_dump(resource))
        done = kanon("apply", folder / "policy.yaml", "-r", folder / "resource.yaml", "-p", *flags, **variables)
        reports = list(yaml.safe_load_all(done.stdout[done.stdout.find("apiVersion") :]))
        found = [f"{one['result']}: {one['message']}" for report in reports for one in report.get("results", [])]
        assert found, done.stdout + done.stderr
        return found

    def passes(*args, **options):
        assert all(one.startswith("pass") for one in results(*args, **options)), results(*args, **options)

    def fails(policies, resource, cause, outcome="fail", **options):
        found = results(policies, resource, **options)
        assert any(one.startswith(outcome) and cause in one for one in found), found

    root = Key.authority(folder, "root")
    keys = {
        "key": Key(folder, "key"),
        "other": Key(folder, "other"),
        "root": root,
        "ci": root.identity("ci", SUBJECT, ISSUER),
    }
    with Registry(folder) as registry:
        yield SimpleNamespace(registry=registry, push=registry.push, folder=folder, passes=passes, fails=fails, **keys)


def requiring(*entries, **fields):
    return classic("p", "*", attestors=all_of(*entries), **fields)


def test_sets_count_and_nest_and_each_listed_key_is_an_entry(lab):
    image, key, other = lab.key.sign(lab.push("sets"), "legacy"), by_key(lab.key), by_key(lab.other)
    both = {"keys": {"publicKeys": lab.other.public + lab.key.public} | NO_LOGS}
    lab.passes(classic("p", "*", attestors=one_of(both)), image)
    lab.fails(requiring(both), image, ".attestors[0].entries[0].keys: no matching signatures")
    lab.passes(requiring(key, {"attestor": one_of(other, key)[0]}), image)
    lab.fails(requiring(key, {"attestor": all_of(other, key)[0]}), image, ".entries[1].attestor.entries[0].keys")
    lab.passes(requiring(both), lab.other.sign(image, "bundle"))


@each_layout
def test_annotations_must_be_signed(lab, layout):
    image = lab.key.sign(lab.push("annotated"), layout, "-a", "stage=prod")
    lab.passes(requiring(by_key(lab.key) | {"annotations": {"stage": "prod"}}), image)
    lab.passes(validating("p", "*", cel_key(lab.key, annotations={"stage": "prod"})), image)
    lab.fails(requiring(by_key(lab.key) | {"annotations": {"stage": "test"}}), image, "required annotations")


@each_layout
def test_certificates_chains_and_identities(lab, layout):
    image = lab.ci.sign(lab.push("certified"), layout)
    leaf, root, stranger = (
        key.certificate.read_text() for key in (lab.ci, lab.root, Key.authority(lab.folder, "stranger"))
    )
    for trusted in [{"cert": leaf}, {"certChain": root}, {"cert": leaf, "certChain": root}]:
        lab.passes(requiring({"certificates": trusted | NO_LOGS}), image)
    for trusted in [{"certChain": stranger}, {"cert": leaf, "certChain": stranger}]:
        lab.fails(requiring({"certificates": trusted | NO_LOGS}), image, "unknown authority")
    lab.passes(requiring(by_identity(lab.root, subject="", subjectRegExp="@refs/tags/", issuerRegExp="test$")), image)
    lab.fails(
        requiring(by_identity(lab.root, additionalExtensions={"githubWorkflowRef": "main"})),
        image,
        "extension mismatch",
    )
    lab.passes(validating("p", "*", cel_identity(lab.root, subjectExpression="'git.test/' + 'org'")), image)
    lab.fails(validating("p", "*", cel_identity(lab.root, subjectExpression="object.metadata.name")), image, "check 0")
    lab.fails(validating("p", "*", cel_identity(lab.root, subjectExpression="''")), image, "not empty", "error")

    authority = {"uri": "", "certChain": {"certificates": [{"rawBytes": root.split("-----")[2].replace("\n", "")}]}}
    trusted_root = {"value": json.dumps({"mediaType": "", "certificateAuthorities": [authority]})}
    keyless = {"keyless": {"identities": [{"subject": SUBJECT, "issuer": ISSUER}]}} | CEL_NO_LOGS
    lab.passes(validating("p", "*", {"cosign": keyless | {"trustedRoot": trusted_root}}), image)
    lab.fails(validating("p", "*", {"cosign": keyless}), image, "check 0")


def test_an_attestation_is_a_signature_only_for_the_bundle_type(lab):
    image = lab.key.attest(lab.push("provenance"), "bundle", SCAN, {"critical": 0})
    lab.passes(requiring(by_key(lab.key), type="SigstoreBundle"), image)
    lab.fails(requiring(by_key(lab.key)), image, "no signatures found")
    lab.fails(
        requiring(by_key(lab.key), type="SigstoreBundle"),
        lab.key.sign(lab.push("old"), "legacy"),
        "no signatures found",
    )


def test_signatures_may_be_referrers_or_in_another_repository(lab, monkeypatch):
    monkeypatch.setenv("COSIGN_EXPERIMENTAL", "1")
    image = lab.key.sign(lab.push("referred"), "legacy", "--registry-referrers-mode=oci-1-1")
    lab.passes(requiring(by_key(lab.key), cosignOCI11=True), image)
    elsewhere = f"{lab.registry.host}/signatures"
    monkeypatch.setenv("COSIGN_REPOSITORY", elsewhere)
    image = lab.key.sign(lab.push("apart"), "legacy")
    lab.passes(requiring(by_key(lab.key), repository=elsewhere), image)
    lab.passes(validating("p", "*", cel_key(lab.key, source={"repository": elsewhere})), image)
    lab.fails(requiring(by_key(lab.key)), image, "no signatures found")


def test_a_timestamp_must_be_the_named_authoritys(lab):
    own, other = (TimestampAuthority(lab.folder, name) for name in ("tsa", "other-tsa"))
    signed = lab.key.sign(lab.push("stamped"), "legacy", "--timestamp-server-url", own.url)

    def trusting(authority):
        return requiring({"keys": by_key(lab.key)["keys"] | {"ctlog": {"tsaCertChain": authority.chain}}})

    lab.passes(trusting(own), signed)
    lab.fails(trusting(other), signed, "not signed by a trusted authority")
    lab.fails(trusting(own), lab.key.sign(lab.push("unstamped"), "bundle"), "unable to verify RFC3161 timestamp")

    stores = {
        "certs": {"value": lab.root.certificate.read_text()},
        "tsaCerts": {"value": own.root.certificate.read_text()},
    }
    lab.fails(validating("p", "*", {"notary": stores}), lab.ci.notarise(lab.push("notary-unstamped")), "check 0")
    lab.fails(validating("p", "*", {"notary": stores}), lab.ci.notarise(lab.push("notary-other"), other), "check 0")
    lab.passes(validating("p", "*", {"notary": stores}), lab.ci.notarise(lab.push("notary-stamped"), own))


def test_variables_deprecated_fields_and_validate(lab):
    image = lab.key.attest(lab.key.sign(lab.push("varied"), "legacy"), "legacy", SCAN, {"critical": 0, "by": "me"})
    policy = requiring({"keys": {"publicKeys": "{{ keys.production }}"} | NO_LOGS})
    policy["spec"]["rules"][0]["context"] = [{"name": "keys", "variable": {"value": {"production": lab.key.public}}}]
    lab.passes(policy, image)
    old = classic("p", "unused", image="*", key=lab.other.public)
    lab.fails(old, image, "invalid signature")

    def denying(author):
        conditions = {"any": [{"key": "{{ scan.by }}", "operator": "Equals", "value": author}]}
        validate = {"message": "{{ image.name }} is by {{ scan.by }}", "deny": {"conditions": conditions}}
        return classic("p", "*", attestations=clean_scan(by_key(lab.key)), validate=validate)

    lab.passes(denying("you"), image)
    lab.fails(denying("me"), image, "validation in verifyImages failed: varied is by me")
    lab.key.attest(image, "legacy", SCAN, {"critical": 1})
    lab.fails(denying("you"), image, "it has 1 flaws")
    lab.fails(denying("you"), lab.push("bare"), f"attestions not found for predicate type {SCAN}")


def test_the_signature_algorithm_must_be_the_signers(lab):
    image = lab.key.sign(lab.push("algorithm"), "legacy")

    def policy(algorithm):
        entry = {"keys": by_key(lab.key)["keys"] | {"signatureAlgorithm": algorithm}}
        return classic("p", "*", attestors=all_of(entry))

    lab.passes(policy("sha256"), image)
    lab.fails(policy("sha512"), image, "signature")


def test_a_rule_may_refuse_the_cache(lab):
    image = lab.key.sign(lab.push("uncached"), "legacy")

    def signature_requests(use_cache):
        policies = [classic(name, "*", attestors=all_of(by_key(lab.key)), useCache=use_cache) for name in "abc"]
        image.registry.requests.clear()
        lab.passes(policies, image)
        return sum(".sig" in request for request in image.registry.requests)

    assert signature_requests(False) >= 3 > signature_requests(True) > 0


def test_an_image_policy_words_its_message_and_chooses_its_controllers(lab):
    image = lab.push("worded")
    validations = [{"expression": ALL_SIGNED, "messageExpression": "'sign ' + object.metadata.name"}]
    annotations = [{"key": "images", "valueExpression": "string(size(images.containers))"}]
    autogen = {"podControllers": {"controllers": ["statefulsets"]}}
    policy = validating(
        "p", "*", cel_key(lab.key), validations=validations, auditAnnotations=annotations, autogen=autogen
    )
    lab.fails(policy, image, "sign web")

    def controller(kind):
        template = {"metadata": {"name": "db"}, "spec": pod(image.pinned)["spec"]}
        return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "db"}, "spec": {"template": template}}

    lab.fails(policy, controller("StatefulSet"), "sign ")
    others = validating("q", "*", cel_key(lab.key), "true", validationConfigurations={"required": False})
    lab.passes([policy, others], controller("Deployment"))


def test_extractors_find_images_in_other_kinds(lab):
    image = lab.key.sign(lab.push("task"), "legacy")
    policy = requiring(by_key(lab.key), mutateDigest=False, verifyDigest=False)
    extractor = {"path": "/spec/steps/*/from", "jmesPath": "trim_prefix(@, 'docker://')"}
    policy["spec"]["rules"][0] |= {
        "match": {"any": [{"resources": {"kinds": ["Task"]}}]},
        "imageExtractors": {"Task": [extractor]},
    }

    def task(*images):
        steps = [{"from": f"docker://{one.tagged}"} for one in images]
        return {"apiVersion": "ci.test/v1", "kind": "Task", "metadata": {"name": "t"}, "spec": {"steps": steps}}

    lab.passes(policy, task(image))
    lab.fails(policy, task(image, lab.push("step")), "step:v1: .attestors[0].entries[0].keys: no signatures found")


def test_notary_signs_images_and_referrers(lab):
    image, trusted = lab.ci.notarise(lab.push("notary")), lab.root.certificate.read_text()
    sbom = lab.registry.refer(image, "sbom/cyclone-dx", "application/json", b'{"bomFormat": "CycloneDX"}')
    attestors = all_of({"certificates": {"cert": trusted}})
    conditions = [{"all": [{"key": "{{ bomFormat }}", "operator": "Equals", "value": "CycloneDX"}]}]
    attestations = [{"type": "sbom/cyclone-dx", "attestors": attestors, "conditions": conditions}]
    rules = classic("p", "*", type="Notary", attestors=attestors, attestations=attestations)
    expressions = validating(
        "p",
        "*",
        {"notary": {"certs": {"expression": "variables.trusted"}}},
        ALL_SIGNED,
        "images.containers.all(i, verifyAttestationSignatures(i, attestations.sbom, [attestors.a]) > 0)",
        "images.containers.all(i, extractPayload(i, attestations.sbom).bomFormat == 'CycloneDX')",
        variables=[{"name": "trusted", "expression": json.dumps(trusted)}],
        attestations=[{"name": "sbom", "referrer": {"type": "sbom/cyclone-dx"}}],
    )
    lab.fails(rules, image, "image attestations verification failed, verifiedCount: 0, requiredCount: 1")
    lab.fails(expressions, image, "check 1")
    lab.ci.notarise(sbom)
    lab.passes(rules, image)
    lab.passes(expressions, image)


def test_notary_asks_whether_the_certificate_is_revoked(lab):
    index = lab.folder / "index.txt"

    def respond(_method, _path, _headers, query):
        signer = ["-CA", lab.root.certificate, "-rsigner", lab.root.certificate, "-rkey", lab.root.pem, "-ndays", "1"]
        return 200, {}, run("openssl", "ocsp", "-index", index, *signer, "-reqin", "-", "-respout", "-", stdin=query)

    leaf = lab.root.issue("revocable", f"authorityInfoAccess=OCSP;URI:http://{serve(respond)}")
    serial = (
        run("openssl", "x509", "-in", leaf.certificate, "-noout", "-serial").decode().strip().removeprefix("serial=")
    )
    image = leaf.notarise(lab.push("revocable"))
    policy = requiring({"certificates": {"cert": lab.root.certificate.read_text()}}, type="Notary")
    index.write_text(f"V\t491231000000Z\t\t{serial}\tunknown\t/CN=revocable\n")
    lab.passes(policy, image)
    lab.fails(policy, image, "blocked range", "error", FLAG_HTTP_BLOCKLIST="127.0.0.0/8")
    index.write_text(f"R\t491231000000Z\t240101000000Z\t{serial}\tunknown\t/CN=revocable\n")
    lab.fails(policy, image, "is revoked")


def test_required_wants_a_real_verification_by_any_policy(lab):
    image = lab.key.sign(lab.push("required"), "legacy")
    catch_all, specific = (
        validating("a", "*", cel_key(lab.key), "true"),
        validating("b", "*/required*", cel_key(lab.key)),
    )
    lab.fails(catch_all, image, "no policy performed a signature or attestation check on it")
    lab.passes([catch_all, specific], image)
    lab.fails(
        validating("a", "*", cel_key(lab.other), f"{ALL_SIGNED} || true"), image, "failed signature or attestation"
    )
    lab.fails(specific, pod(image.tagged), "does not have a digest")


def test_policies_read_an_images_configuration(lab):
    image = lab.push("described")
    entry = {"name": "data", "imageRegistry": {"reference": "{{ request.object.spec.containers[0].image }}"}}
    validate = {"message": "{{ data.configData.config.User }} in {{ data.resolvedImage }}", "deny": {}}
    lab.fails(
        rule_policy("p", {"context": [entry], "validate": validate}),
        image,
        f"app in {lab.registry.front}/described@{image.digest}",
    )
    described = (
        "images.containers.all(i, image.GetMetadata(i).config.config.User == 'app' && getImageData(i).digest == '%s')"
    )
    lab.passes(
        validating("p", "*", cel_key(lab.key), described % image.digest, validationConfigurations={"required": False}),
        image,
    )


def test_only_verification_goes_to_the_registry_without_the_flag(lab):
    image = lab.key.sign(lab.push("offline"), "legacy")
    lab.registry.requests.clear()
    lab.fails(manifest_policy(lab.key, repository=image.tagged), image, "pass --registry", "error", flags=())
    assert lab.registry.requests == []
    lab.passes(requiring(by_key(lab.key)), image, flags=())
    lab.passes(validating("p", "*", cel_key(lab.key)), image, flags=())


def test_a_credential_helper_logs_in(lab, tmp_path, monkeypatch):
    image = lab.key.sign(lab.push("helped"), "legacy")
    helper = tmp_path / "docker-credential-test"
    helper.write_text("""#!/bin/sh\ncat >/dev/null\necho '{"Username": "ci", "Secret": "hunter2"}'\n""")
    helper.chmod(0o755)
    (tmp_path / "config.json").write_text(json.dumps({"credHelpers": {lab.registry.front: "test"}}))
    login, denied = "Basic " + base64.b64encode(b"ci:hunter2").decode(), (401, {"WWW-Authenticate": "Basic"}, b"")
    monkeypatch.setattr(
        lab.registry,
        "interfere",
        lambda _path, headers, reply: reply if headers.get("authorization") == login else denied,
    )
    lab.fails(requiring(by_key(lab.key)), image, "401 Unauthorized", DOCKER_CONFIG=str(tmp_path / "absent"))
    lab.passes(requiring(by_key(lab.key)), image, DOCKER_CONFIG=str(tmp_path), PATH=f"{tmp_path}:{os.environ['PATH']}")


def test_a_manifest_must_be_the_signed_one(lab):
    original, changed = pod("app:v1"), {"spec": pod("app:v2")["spec"]}
    signed = signed_by(lab.key, original)
    lab.passes(manifest_policy(lab.key), signed, flags=())
    lab.fails(manifest_policy(lab.other), signed, "failed to verify signature")
    lab.fails(manifest_policy(lab.key), signed | changed, '"key":"spec.containers.0.image"')
    lab.passes(
        manifest_policy(lab.key, ignoreFields=[{"objects": [{"kind": "Pod"}], "fields": ["spec.containers.*.image"]}]),
        signed | changed,
    )

    stored = lab.push("manifests", [archive(original)])
    lab.fails(manifest_policy(lab.key, repository=stored.tagged), original, "no signatures found")
    lab.passes(manifest_policy(lab.key, repository=lab.key.sign(stored, "legacy").tagged), original)


def test_policies_survive_a_push_and_a_pull(lab, tmp_path):
    policies = [classic("one", "*", attestors=all_of(by_key(lab.key))), validating("two", "*", cel_key(lab.key))]
    (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(policies))
    reference = f"{lab.registry.host}/policies:v1"
    pushed = kanon("oci", "push", tmp_path / "all.yaml", "-i", reference)
    assert pushed.returncode == 0, pushed.stderr
    manifest = lab.registry.read("policies", f"manifests/{pushed.stdout.strip()}")
    assert [(layer["mediaType"], layer["annotations"]["io.kyverno.image.name"]) for layer in manifest["layers"]] == [
        (POLICY_LAYER, "one"),
        (POLICY_LAYER, "two"),
    ]
    assert kanon("oci", "pull", tmp_path / "out", "-i", reference).returncode == 0
    assert [yaml.safe_load(file.read_text()) for file in sorted((tmp_path / "out").iterdir())] == policies


def test_a_bad_policy_is_not_pushed_and_a_bad_name_not_pulled(lab, tmp_path):
    (tmp_path / "bad.yaml").write_text(yaml.safe_dump(rule_policy("bad", {})))
    pushed = kanon("oci", "push", tmp_path / "bad.yaml", "-i", f"{lab.registry.host}/bad:v1")
    assert pushed.returncode == 1 and "bad.yaml" in pushed.stderr
    assert lab.registry.read("bad", "manifests/v1") is None

    layers = [
        lab.registry.blob("bad", POLICY_LAYER, yaml.safe_dump(rule_policy(name, {})).encode())
        for name in ("fine", "../outside")
    ]
    lab.registry.put("bad", "v1", {"config": lab.registry.blob("bad", "application/json", b"{}"), "layers": layers})
    pulled = kanon("oci", "pull", tmp_path / "out", "-i", f"{lab.registry.host}/bad:v1")
    assert pulled.returncode == 1 and "not a valid name" in pulled.stderr
    assert [file.name for file in tmp_path.iterdir()] == ["bad.yaml"]
