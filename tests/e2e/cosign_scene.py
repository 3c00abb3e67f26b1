"""A private Sigstore that real cosign signs with, and one signature for a case to change."""

import json
import subprocess
from dataclasses import replace
from typing import Any

from certificates import (
    CODE_SIGNING,
    Extensions,
    Holder,
    PrivateKey,
    changed,
    der,
    new_key,
    pems,
    private_pem,
    raw_extension,
)
from cosign_layouts import ATT_BUNDLE, ATTESTATIONS, BUNDLES, SIG_REFERRER, SIG_TAG, Signature, Stored, attach
from cosign_trust import Trust
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from differential import Bench
from image_policies import ISSUER, SCAN, SUBJECT
from registry import Image, Json, serve
from timestamps import Stamper
from transparency import Rekor, compact, rekor_2_entry, with_certificate_timestamp

WORKFLOW_REF = "refs/tags/v1"
# cosign cannot log what it signs with these in every layout.
UNLOGGED = "p384", "ed25519"
# In the others, cosign refuses `--timestamp-server-url`, though it verifies timestamps.
STAMPED_BY_COSIGN = SIG_TAG, SIG_REFERRER, ATT_BUNDLE


def claims(subject: x509.GeneralName | None = None, issuer: str = ISSUER, ref: str = WORKFLOW_REF) -> Extensions:
    """The extensions of a certificate from Fulcio."""
    values = {1: issuer.encode(), 6: ref.encode(), 8: der(0x0C, issuer.encode())}
    own = [(raw_extension(f"1.3.6.1.4.1.57264.1.{arc}", value), False) for arc, value in values.items()]
    names = x509.SubjectAlternativeName([subject or x509.UniformResourceIdentifier(SUBJECT)])
    return changed(CODE_SIGNING, (names, True), *own)


class Sigstore:
    def __init__(self, bench: Bench) -> None:
        self.bench, self.rekor, self.certificate_log, self.stamper = bench, Rekor(), new_key(), Stamper()
        self.stamper_url = f"http://{serve(self.stamper.answer)}"
        self.authority = Holder("intermediate", Holder("root"))
        self.keys: dict[str, PrivateKey] = {
            "p256": new_key(),
            "p384": ec.generate_private_key(ec.SECP384R1()),
            "rsa": rsa.generate_private_key(65537, 2048),
            "ed25519": ed25519.Ed25519PrivateKey.generate(),
        }
        self.unstamped_leaf = Holder("ci", self.authority, claims(), self.keys["p256"], (-24, 24))
        self.leaf = with_certificate_timestamp(self.unstamped_leaf, self.certificate_log)
        self.signed: dict[tuple[str, bool, bool, str], tuple[Image, Signature]] = {}

    def key_file(self, algorithm: str) -> str:
        prefix = self.bench.folder / algorithm
        if not prefix.with_suffix(".key").exists():
            plain = self.bench.write(f"{algorithm}.pem", private_pem(self.keys[algorithm]))
            self.bench.must("cosign", "import-key-pair", "-k", plain, "-o", prefix, COSIGN_PASSWORD="")
        return f"{prefix}.key"

    def cosign(self, *arguments: str, algorithm: str = "p256") -> None:
        services = ["--use-signing-config=false", "--rekor-url", self.rekor.url]
        command = ["cosign", *arguments, "--yes", "--key", self.key_file(algorithm), *services]
        self.bench.must(*command, COSIGN_PASSWORD="", COSIGN_EXPERIMENTAL="1")

    def sign(self, layout: str, keyless: bool, stamped: bool, algorithm: str) -> tuple[Image, Signature]:
        """Signs once in each way, since unlocking a key is slow by design."""
        if stamped and layout not in STAMPED_BY_COSIGN:
            image, signature = self.sign(layout, keyless, False, algorithm)
            return image, replace(signature, timestamp=self.stamper.response(signature.stamped))
        way = layout, keyless, stamped, algorithm
        if way not in self.signed:
            bench, image, chain = self.bench, self.bench.copy(self.bench.registry), self.leaf.chain if keyless else []
            command = ["sign", "--annotations=stage=prod"]
            if layout in ATTESTATIONS:
                command = ["attest", "--type", SCAN, "--predicate", bench.write("scan.json", '{"critical": 0}')]
            command.append(f"--new-bundle-format={layout in BUNDLES}")
            if layout == SIG_REFERRER:
                command.append("--registry-referrers-mode=oci-1-1")
            if keyless:
                command += ["--certificate", bench.write("leaf.pem", pems(chain[:1]))]
                command += ["--certificate-chain", bench.write("chain.pem", pems(chain[1:]))]
            if stamped:
                command += ["--timestamp-server-url", self.stamper_url]
            logged = algorithm not in UNLOGGED
            self.cosign(*command, f"--tlog-upload={logged}", image.direct, algorithm=algorithm)
            stored, entry = Stored.read(bench, image, layout), self.rekor.entries.pop() if logged else None
            self.signed[way] = image, Signature.parse(layout, stored, self.keys[algorithm], chain, entry)
        image, signature = self.signed[way]
        return image, replace(signature, entry=signature.entry and replace(signature.entry))


class Scene:
    """A signature that cosign made, and trust that accepts it."""

    def __init__(
        self, sigstore: Sigstore, layout: str, keyless: bool = False, stamped: bool = False, algorithm: str = "p256"
    ) -> None:
        self.sigstore, self.bench, self.layout = sigstore, sigstore.bench, layout
        self.original, self.signature = sigstore.sign(layout, keyless, stamped, algorithm)
        self.attached = [self.signature]
        self.rekor = sigstore.rekor
        self.rekor.entries.clear()
        self.trust = Trust(
            key=None if keyless else self.signature.key,
            authority=sigstore.authority,
            rekor_url=self.rekor.url,
            rekor=self.rekor.key if self.signature.entry else None,
            certificate_log=sigstore.certificate_log,
            stamper=sigstore.stamper.holder if stamped else None,
            hash="sha384" if algorithm == "p384" else "sha256",
        )
        # Set by a case that is about an image as it stands.
        self.image: Image | None = None
        # The policies that are documented to mean something other than cosign's command here.
        self.unlike: list[str] = []

    def log(self, hours: float = 0) -> None:
        """Logs the signature as it now is, so that the entry is not a second thing wrong with it."""
        self.signature.entry = self.signature.logged(self.rekor.key, hours)

    def log_in_rekor_2(self, kind: str = "hashedrekord") -> None:
        """Only a trusted root can name such a log."""
        one, self.trust.source = self.signature, "root"
        content, signer = one.payload if kind == "dsse" else one.message, one.chain[0] if one.chain else one.key
        one.entry = rekor_2_entry(self.rekor.key, kind, content, one.value, signer)

    def sign(self) -> None:
        self.signature.sign()
        self.log()

    def edit(self, old: str, new: str) -> None:
        assert old.encode() in self.signature.payload
        self.signature.payload = self.signature.payload.replace(old.encode(), new.encode())

    def restate(self, **fields: Any) -> None:
        self.signature.payload = compact(json.loads(self.signature.payload) | fields)
        self.sign()

    def certify(self, **fields: Any) -> None:
        """Swaps the certificate for a variant that both logs have seen."""
        leaf = replace(self.sigstore.unstamped_leaf, **fields)
        self.signature.chain = with_certificate_timestamp(leaf, self.sigstore.certificate_log).chain
        self.log()

    def store(self) -> Image:
        if not self.image:
            self.image = self.bench.copy()
            attach(self.image, self.attached)
        return self.image

    def cosign(self) -> "subprocess.CompletedProcess[str]":
        image, environment = self.store(), self.trust.environment(self.bench)
        return self.bench.run("cosign", *self.trust.cosign(self.bench, self.layout), image.direct, **environment)

    def kanon(self) -> list[Json]:
        environment = self.trust.environment(self.bench) if self.trust.source == "environment" else {}
        policies = [one for one in self.trust.policies(self.layout) if one["metadata"]["name"] not in self.unlike]
        return self.bench.kanon(policies, self.store(), **environment)
