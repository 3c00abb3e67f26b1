"""Signed, unsigned and wrongly signed images in a private registry, and what `kanon apply` says about them."""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import yaml
from cluster import KANON, PATIENCE_SECONDS
from image_policies import all_of, by_key, cel_key, classic, pod, validating
from registry import Json, Key, Registry, run
from token_registry import TokenRegistry

KINDS = ["classic", "cel"]
# The right verdict for each repository.
VERDICTS = {"signed": "pass", "signed-legacy": "pass", "wrongly-signed": "fail", "unsigned": "fail"}
LOOPBACK = "IP:127.0.0.1,IP:127.0.0.2"


class Result(NamedTuple):
    outcome: str
    message: str

    @classmethod
    def of(cls, name: str, results: list[Json]) -> Self:
        """A classic rule has two results, as it has two webhooks. If they differ, the outcome names both."""
        own = [one for one in results if one["resources"][0]["name"] == name]
        outcomes, messages = ({one.get(field, "") for one in own} for field in ("result", "message"))
        return cls(" and ".join(sorted(outcomes)), "; ".join(sorted(messages)))


def pod_for(policy: str, image: str) -> Json:
    return pod(image, labels={"policy": policy})


def select(policy: Json) -> Json:
    """Limits `policy` to the Pods that `pod_for` makes for it."""
    selector, spec = {"matchLabels": {"policy": policy["metadata"]["name"]}}, policy["spec"]
    if "rules" in spec:
        spec["rules"][0]["match"]["any"][0]["resources"]["selector"] = selector
    else:
        spec["matchConstraints"] |= {"objectSelector": selector}
    return policy


@dataclass
class Lab:
    folder: Path
    source: Registry
    registry: TokenRegistry
    key: Key
    authority: Key
    certificate: Key

    def policy(self, kind: str, name: str = "", failure_policy: str = "Fail", insecure: bool = False) -> Json:
        """Requires a signature by `key`. Its name is `kind` by default."""
        credentials = {"allowInsecureRegistry": True} if insecure else {}
        if kind == "classic":
            spec = {"webhookConfiguration": {"failurePolicy": failure_policy}}
            attestors = all_of(by_key(self.key))
            return select(classic(name or kind, "*", spec, attestors=attestors, imageRegistryCredentials=credentials))
        policy = validating(name or kind, "*", cel_key(self.key), failurePolicy=failure_policy, credentials=credentials)
        # The command line pins no image for this kind.
        policy["spec"]["validationConfigurations"] = {"verifyDigest": False}
        return select(policy)

    def apply(
        self, policies: list[Json], pods: list[Json], logins: Json, launcher: Sequence[str] = (), **variables: str
    ) -> list[Result]:
        """The result for each Pod. `logins` are by host. Only `authority` is trusted, unless `variables` differ."""
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        named = [one | {"metadata": one["metadata"] | {"name": f"pod-{index}"}} for index, one in enumerate(pods)]
        (folder / "policies.yaml").write_text(yaml.safe_dump_all(policies))
        (folder / "pods.yaml").write_text("\n---\n".join(map(json.dumps, named)))
        (folder / "config.json").write_text(json.dumps({"auths": logins}))
        environment = {
            "PATH": os.environ["PATH"],
            "DOCKER_CONFIG": str(folder),
            "SSL_CERT_FILE": str(self.authority.certificate),
            "FLAG_HTTP_BLOCKLIST": "",
        }
        done = subprocess.run(
            [*launcher, KANON, "apply", "policies.yaml", "-r", "pods.yaml", "-p", "--output-format=json"],
            cwd=folder,
            env=environment | variables,
            capture_output=True,
            text=True,
            check=False,
            timeout=PATIENCE_SECONDS,
        )
        assert "{" in done.stdout, done.stdout + done.stderr
        results = json.loads(done.stdout[done.stdout.index("{") :])["results"]
        return [Result.of(one["metadata"]["name"], results) for one in named]


@contextmanager
def private_images(folder: Path) -> Iterator[Lab]:
    key, authority = Key(folder, "key"), Key.authority(folder, "authority")
    certificate = authority.issue("registry", f"subjectAltName={LOOPBACK}", usage="serverAuth")
    with Registry(folder) as source, TokenRegistry(source, "private", certificate) as registry:
        key.sign(source.push("signed"), "bundle")
        key.sign(source.push("signed-legacy"), "legacy")
        Key(folder, "other").sign(source.push("wrongly-signed"), "bundle")
        source.push("unsigned")
        yield Lab(folder, source, registry, key, authority, certificate)


def self_signed(folder: Path, names: str) -> Key:
    """What a plain `openssl req -x509` makes, with OpenSSL's own configuration. That says CA:TRUE."""
    key = Key(folder, "self-signed")
    request = ["openssl", "req", "-x509", "-subj", "/CN=self-signed"]
    run(*request, "-key", key.pem, "-out", key.certificate, "-addext", f"subjectAltName={names}")
    assert b"CA:TRUE" in run("openssl", "x509", "-in", key.certificate, "-noout", "-ext", "basicConstraints")
    return key
