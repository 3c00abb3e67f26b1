"""A signature that notation made, for a case to change, and trust put both to notation and to kanon."""

import json
import shutil
import subprocess
from dataclasses import replace
from typing import Any

from certificates import CODE_SIGNING, Holder, PrivateKey, changed, new_key, pems, private_pem
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from differential import Bench
from image_policies import all_of, classic, validating
from notary_envelopes import MEDIA_TYPES, Envelope, usual_headers
from registry import Image, Json, serve
from revocation import Extension, Publisher
from timestamps import Stamper
from transparency import compact

NOTATION = shutil.which("notation")
SIGNATURE_TYPE = "application/vnd.cncf.notary.signature"


class Notary:
    def __init__(self, bench: Bench) -> None:
        self.bench, self.stamper, self.publisher = bench, Stamper(), Publisher()
        self.stamper_url = f"http://{serve(self.stamper.answer)}"
        self.authority = Holder("intermediate", Holder("root"))
        self.keys: dict[str, PrivateKey] = {
            "ES256": new_key(),
            "ES384": ec.generate_private_key(ec.SECP384R1()),
            "ES512": ec.generate_private_key(ec.SECP521R1()),
            "PS256": rsa.generate_private_key(65537, 2048),
            "PS384": rsa.generate_private_key(65537, 3072),
        }
        self.signed: dict[tuple[str, bool, str], tuple[Image | None, Envelope]] = {}

    def sign(self, format: str, stamped: bool, algorithm: str) -> tuple[Image | None, Envelope]:
        """Without notation, there is no signed image, and the envelope is made here."""
        way = format, stamped, algorithm
        if way not in self.signed:
            leaf = Holder("ci", self.authority, CODE_SIGNING, self.keys[algorithm], (-24, 24))
            self.signed[way] = self.by_notation(leaf, *way) if NOTATION else (None, self.by_hand(leaf, *way))
        image, envelope = self.signed[way]
        return image, replace(envelope, headers=dict(envelope.headers))

    def by_notation(self, leaf: Holder, format: str, stamped: bool, algorithm: str) -> tuple[Image, Envelope]:
        bench, image = self.bench, self.bench.copy(self.bench.registry)
        key = {
            "keyPath": bench.write("ci.key", private_pem(leaf.key)),
            "certPath": bench.write("ci.crt", pems(leaf.chain)),
        }
        bench.write("signer/notation/signingkeys.json", json.dumps({"keys": [key | {"name": "ci"}]}))
        flags = ["--insecure-registry", "--key=ci", f"--signature-format={format}", "--user-metadata=stage=prod"]
        if stamped:
            root = bench.write("stamper.crt", self.stamper.holder.chain[-1].pem)
            flags += [f"--timestamp-url={self.stamper_url}", f"--timestamp-root-cert={root}"]
        bench.must("notation", "sign", *flags, image.direct, XDG_CONFIG_HOME=str(bench.folder / "signer"))
        content = bench.content(image, bench.referrer(image)["layers"][0])
        return image, Envelope.parse(format, content, leaf, algorithm)

    def by_hand(self, leaf: Holder, format: str, stamped: bool, algorithm: str) -> Envelope:
        payload = compact({"targetArtifact": self.bench.image.descriptor | {"annotations": {"stage": "prod"}}})
        envelope = Envelope(format, leaf, leaf.chain, payload, usual_headers(algorithm))
        envelope.sign()
        return replace(envelope, timestamp=self.stamper.token(envelope.value) if stamped else b"")


class Scene:
    def __init__(self, notary: Notary, format: str, stamped: bool = False, algorithm: str = "ES256") -> None:
        self.notary, self.bench, self.publisher = notary, notary.bench, notary.publisher
        self.original, self.envelope = notary.sign(format, stamped, algorithm)
        self.leaf, self.authority, self.root = self.envelope.chain
        self.attached: list[Envelope | bytes] = [self.envelope]
        self.media_type = MEDIA_TYPES[format]
        self.trusted = [self.root]
        self.stampers = notary.stamper.holder.chain[-1:] if stamped else []
        self.annotations: dict[str, str] = {}
        # Set by a case that is about an image as it stands.
        self.image: Image | None = None

    def certify(self, *extensions: Extension, **fields: Any) -> None:
        """Swaps the chain, which is not signed, for that of a variant of the certificate."""
        fields = {"extensions": changed(self.leaf.extensions, *extensions)} | fields
        self.envelope.signer = replace(self.leaf, **fields)
        self.envelope.chain = self.envelope.signer.chain

    def reissue_authority(self, *extensions: Extension, **fields: Any) -> None:
        fields = {"extensions": changed(self.authority.extensions, *extensions)} | fields
        self.certify(issuer=replace(self.authority, **fields))

    def reissue_root(self, *extensions: Extension, **fields: Any) -> None:
        self.trusted = [replace(self.root, extensions=changed(self.root.extensions, *extensions), **fields)]
        self.reissue_authority(issuer=self.trusted[0])

    def retarget(self, **fields: Any) -> None:
        self.envelope.payload = compact(
            {"targetArtifact": json.loads(self.envelope.payload)["targetArtifact"] | fields}
        )
        self.envelope.sign()

    def protect(self, headers: Json) -> None:
        """Signs again with these headers. None removes one."""
        self.envelope.headers = {
            name: one for name, one in (self.envelope.headers | headers).items() if one is not None
        }
        self.envelope.sign()

    def stamp(self, *extensions: Extension, **fields: Any) -> None:
        """Takes a timestamp from a variant of the trusted authority."""
        holder = fields.pop("holder", self.notary.stamper.holder)
        holder = replace(holder, extensions=changed(holder.extensions, *extensions))
        self.envelope.timestamp = Stamper(holder, **fields).token(self.envelope.value)

    def store(self) -> Image:
        if not self.image:
            self.image = self.bench.copy()
            registry, repository = self.image.registry, self.image.repository
            config = registry.blob(repository, SIGNATURE_TYPE, b"{}")
            for one in self.attached:
                layer = registry.blob(repository, self.media_type, one if isinstance(one, bytes) else one.encode())
                registry.put(repository, "", {"config": config, "layers": [layer], "subject": self.image.descriptor})
        return self.image

    def notation(self) -> "subprocess.CompletedProcess[str]":
        home = f"{self.store().repository}/notation"
        stores = {kind: holders for kind, holders in {"ca": self.trusted, "tsa": self.stampers}.items() if holders}
        for kind, holders in stores.items():
            self.bench.write(f"{home}/truststore/x509/{kind}/test/all.pem", pems(holders))
        policy = {
            "name": "test",
            "registryScopes": ["*"],
            "signatureVerification": {"level": "strict"},
            "trustStores": [f"{kind}:test" for kind in stores],
            "trustedIdentities": ["*"],
        }
        self.bench.write(f"{home}/trustpolicy.json", json.dumps({"version": "1.0", "trustPolicies": [policy]}))
        wanted = [f"--user-metadata={name}={value}" for name, value in self.annotations.items()]
        command = ["notation", "verify", "--insecure-registry", "--verbose", *wanted, self.store().direct]
        return self.bench.run(*command, XDG_CONFIG_HOME=str((self.bench.folder / home).parent))

    def kanon(self) -> list[Json]:
        trusted, stampers = pems(self.trusted), pems(self.stampers)
        entry = {
            "certificates": {"cert": trusted, "ctlog": {"tsaCertChain": stampers}},
            "annotations": self.annotations,
        }
        policies = [classic("rule", "*", type="Notary", attestors=all_of(entry))]
        # An ImageValidatingPolicy has no field for them.
        if not self.annotations:
            stores = {"certs": {"value": trusted}} | ({"tsaCerts": {"value": stampers}} if stampers else {})
            policies.append(validating("expression", "*", {"notary": stores}))
        return self.bench.kanon(policies, self.store())
