"""Converted policies in a real cluster, and against a real registry."""

import json

import pytest
import yaml
from background import data_of, generating, grant, install, namespace, policy, resource, update_requests
from cluster import CLUSTER_DIR, apply, eventually, get, kanon, kubectl, refusal
from image_policies import ISSUER, SCAN, SUBJECT, all_of, by_identity, by_key, classic, clean_scan, one_of, pod
from registry import Key, Registry

SOURCE = CLUSTER_DIR / "classic.yaml"


def convert(document, *flags):
    SOURCE.write_text(yaml.safe_dump(document))
    return list(yaml.safe_load_all(kanon("convert", SOURCE, "--objects=0", *flags)))


def install_converted(document, *flags):
    for converted in convert(document, *flags):
        install(converted)


def uid_of(name, home):
    return get("configmap", name, "-n", home)["metadata"]["uid"]


def test_replacing_a_generate_policy_deletes_and_recreates_nothing(chart):
    apply(resource("v1", "ConfigMap", "copied", "default", data={"text": "shared"}))
    random = {"data": {"text": "{{ random('[a-z]{12}') }}"}}
    old = policy(
        "give",
        generating("given", "give", data={"data": {"text": "{{ request.object.metadata.name }}"}}),
        generating("copied", "give", clone={"namespace": "default", "name": "copied"}),
        generating("drawn", "give", data=random),
    )
    install(old)
    homes, names = ["kept", "edited", "unlabelled"], ["given", "copied", "drawn"]
    apply([namespace(home, give="yes") for home in homes])
    eventually(lambda: all(data_of(name, home) for name in names for home in homes))

    def state():
        return {(name, home): (uid_of(name, home), data_of(name, home)) for name in names for home in homes}

    before = state()
    install_converted(old)
    assert state() == before
    # Both policies ask for the objects of this one.
    apply(namespace("between", give="yes"))
    homes.append("between")
    eventually(lambda: all(data_of(name, "between") for name in names) and not update_requests())
    before |= {(name, "between"): state()[name, "between"] for name in names[:2]}
    kubectl("delete", "clusterpolicy", "give")

    def owner_of(name, home):
        return get("configmap", name, "-n", home)["metadata"]["labels"]["generate.kyverno.io/policy-name"]

    eventually(lambda: all(owner_of(name, home) == f"give-{name}" for name in names for home in homes))
    eventually(lambda: not update_requests())
    assert before.items() <= state().items()

    kubectl("patch", "configmap", "given", "-n", "edited", "-p", '{"data": {"text": "other"}}')
    eventually(lambda: data_of("given", "edited") == {"text": "edited"})
    kubectl("label", "namespace", "unlabelled", "give-")
    eventually(lambda: not any(data_of(name, "unlabelled") for name in names))
    kubectl("delete", "generatingpolicy", "give-given")
    eventually(lambda: not data_of("given", "kept"))
    assert (uid_of("drawn", "kept"), data_of("drawn", "kept")) == before["drawn", "kept"]


def test_a_target_is_changed_by_its_trigger_and_not_by_the_installation(chart):
    apply([namespace("linked"), resource("v1", "ConfigMap", "target", "linked", data={"text": "old"})])
    targets = [{"apiVersion": "v1", "kind": "ConfigMap", "namespace": "linked", "name": "target"}]
    patch = {"data": {"text": "{{ @ }} and {{ request.object.metadata.name }}"}}
    trigger = {"any": [{"resources": {"kinds": ["ConfigMap"], "names": ["trigger"]}}]}
    install_converted(
        policy("link", {"name": "a", "match": trigger, "mutate": {"targets": targets, "patchStrategicMerge": patch}})
    )
    apply(resource("v1", "ConfigMap", "trigger", "linked"))
    eventually(lambda: data_of("target", "linked") != {"text": "old"})
    assert data_of("target", "linked") == {"text": "old and trigger"}


def test_roles_and_namespace_labels_still_exclude(chart):
    excluded = [{"clusterRoles": ["edit"]}, {"resources": {"namespaceSelector": {"matchLabels": {"open": "yes"}}}}]
    match = {"any": [{"resources": {"kinds": ["ConfigMap"], "names": ["guarded"], "operations": ["CREATE"]}}]}
    rule = {"name": "a", "match": match, "exclude": {"any": excluded}}
    guard = policy("guard", rule | {"validate": {"failureAction": "Enforce", "message": "Closed.", "deny": {}}})
    guard["spec"]["background"] = False
    apply([namespace("open", open="yes"), namespace("closed")])
    kubectl("create", "rolebinding", "ada", "-n", "closed", "--clusterrole=edit", "--user=ada")
    install_converted(guard)
    assert "Closed." in refusal(resource("v1", "ConfigMap", "guarded", "closed"))
    apply(resource("v1", "ConfigMap", "guarded", "open"))
    apply(resource("v1", "ConfigMap", "guarded", "closed"), "--as=ada")


def test_a_cleanup_takes_its_plural_from_the_cluster(chart):
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
    spec = {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"kind": "Mouse", "plural": "mice"},
        "versions": [version],
    }
    apply(
        [
            resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "mice.example.com", spec=spec),
            grant("cleanup", "example.com", "mice"),
        ]
    )
    eventually(lambda: apply([resource("example.com/v1", "Mouse", name, "default") for name in ("old", "young")]))
    is_old = {"key": "{{ target.metadata.name }}", "operator": "Equals", "value": "old"}
    spec = {
        "schedule": "* * * * *",
        "match": {"any": [{"resources": {"kinds": ["Mouse"]}}]},
        "conditions": {"all": [is_old]},
    }
    eventually(
        lambda: apply(convert(resource("kyverno.io/v2", "ClusterCleanupPolicy", "trap", spec=spec), "--cluster"))
    )
    eventually(lambda: not get("mouse", "old"))
    assert get("mouse", "young")


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as running:
        yield running


def verdicts(document, images, folder):
    """What both sides say of a Pod with each image. `convert` fails if they differ."""
    SOURCE.write_text(yaml.safe_dump(document))
    (folder / "pods.yaml").write_text(yaml.safe_dump_all(pod(it, name=f"p{n}") for n, it in enumerate(images)))
    printed = kanon("convert", SOURCE, "--objects=0", "-r", folder / "pods.yaml", "--registry", "-o", "json")
    return [it["converted"]["result"] for it in json.loads(printed)["policies"][0]["verdicts"]]


def test_the_same_images_are_verified(registry, tmp_path):
    key, other, root = Key(tmp_path, "key"), Key(tmp_path, "other"), Key.authority(tmp_path, "root")
    signed, unsigned = key.sign(registry.push("signed"), "legacy"), registry.push("unsigned")
    both = other.sign(key.sign(registry.push("both"), "legacy"), "legacy")
    built = root.identity("ci", SUBJECT, ISSUER).sign(registry.push("built"), "legacy")
    images = [it.tagged for it in (signed, unsigned, both, built)]
    for fields, expected in [
        ({"attestors": all_of(by_key(key), by_key(other))}, "fail fail pass fail"),
        ({"attestors": one_of(by_key(other), {"attestor": all_of(by_key(key))[0]})}, "pass fail pass fail"),
        ({"attestors": all_of(by_identity(root, subject=SUBJECT[:12] + "*"))}, "fail fail fail pass"),
        (
            {"attestors": all_of(by_key(key)), "skipImageReferences": ["*/unsigned*"], "verifyDigest": False},
            "pass pass pass fail",
        ),
    ]:
        assert verdicts(classic("p", "*:*", **fields), images, tmp_path) == expected.split(), fields
    # An image that is pinned must not slip out of a pattern for its tag.
    by_tag = classic("p", unsigned.tagged, attestors=all_of(by_key(key)))
    assert verdicts(by_tag, [unsigned.tagged], tmp_path) == ["fail"]


def test_the_same_attestations_are_required(registry, tmp_path):
    key = Key(tmp_path, "key")
    clean = key.attest(registry.push("clean"), "legacy", SCAN, {"critical": 0})
    dirty = key.attest(registry.push("dirty"), "legacy", SCAN, {"critical": 2})
    images = [clean.tagged, dirty.tagged, registry.push("unscanned").tagged]
    assert verdicts(classic("p", "*", attestations=clean_scan(by_key(key))), images, tmp_path) == [
        "pass",
        "fail",
        "fail",
    ]


def test_the_same_image_data_is_read(registry, tmp_path):
    context = [{"name": "image", "imageRegistry": {"reference": "{{ element.image }}"}}]
    large = {"key": "{{ sum(image.manifest.layers[].size) }}", "operator": "GreaterThan", "value": 100}
    pinned = {"spec": {"containers": [{"name": "{{ element.name }}", "image": "{{ image.resolvedImage }}"}]}}
    each, match = (
        {"list": "request.object.spec.containers", "context": context},
        {"any": [{"resources": {"kinds": ["Pod"]}}]},
    )
    rules = [
        {"name": "small", "match": match, "validate": {"foreach": [each | {"deny": {"conditions": [large]}}]}},
        {"name": "pin", "match": match, "mutate": {"foreach": [each | {"patchStrategicMerge": pinned}]}},
    ]
    images = [registry.push("small", [b"a"]).tagged, registry.push("large", [b"a" * 200]).tagged]
    assert verdicts(policy("p", *rules), images, tmp_path) == ["pass", "pass", "pass", "fail"]
