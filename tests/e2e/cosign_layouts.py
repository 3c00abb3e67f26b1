"""A cosign signature in one form, whichever layout it is read from or written to."""

import base64
import json
from dataclasses import dataclass, field
from typing import Self

from certificates import Holder, PrivateKey, b64, pems, public_der, public_pem, sha256, sign
from cryptography.hazmat.primitives.asymmetric import ec, utils
from differential import Bench
from registry import Image, Json
from transparency import Entry, compact, entry_for, envelope_body, message_body

LAYOUTS = SIG_TAG, SIG_REFERRER, ATT_TAG, SIG_BUNDLE, ATT_BUNDLE = (
    "sig_tag",
    "sig_referrer",
    "att_tag",
    "sig_bundle",
    "att_bundle",
)
MESSAGES, ENVELOPES = (SIG_TAG, SIG_REFERRER), (ATT_TAG, SIG_BUNDLE, ATT_BUNDLE)
LEGACY, BUNDLES = (SIG_TAG, SIG_REFERRER, ATT_TAG), (SIG_BUNDLE, ATT_BUNDLE)
SIGNATURES, ATTESTATIONS = (SIG_TAG, SIG_REFERRER, SIG_BUNDLE), (ATT_TAG, ATT_BUNDLE)
TAGS = SIG_TAG, ATT_TAG
SIGNATURE, PREFIX = "dev.cosignproject.cosign/signature", "dev.sigstore.cosign/"


def tag_of(image: Image, layout: str) -> str:
    return f"{image.digest_tag}.{'att' if layout == ATT_TAG else 'sig'}"


@dataclass
class Stored:
    """What cosign put in the registry."""

    manifest: Json
    config: bytes
    content: bytes

    @classmethod
    def read(cls, bench: Bench, image: Image, layout: str) -> Self:
        if layout in TAGS:
            manifest = bench.registry.read(image.repository, f"manifests/{tag_of(image, layout)}")
        else:
            manifest = bench.referrer(image)
        [layer] = manifest["layers"]
        return cls(manifest, bench.content(image, manifest["config"]), bench.content(image, layer))


@dataclass
class Signature:
    layout: str
    stored: Stored
    key: PrivateKey
    # The leaf first. A bundle holds only that.
    chain: list[Holder]
    entry: Entry | None
    payload: bytes = b""
    payload_type: str = ""
    value: bytes = b""
    timestamp: bytes = b""
    # Replaces the layer, for damage that the other fields cannot express.
    raw: bytes | None = None
    bundle_fields: Json = field(default_factory=dict)

    @classmethod
    def parse(cls, layout: str, stored: Stored, key: PrivateKey, chain: list[Holder], entry: Entry | None) -> Self:
        self, document = cls(layout, stored, key, chain, entry), json.loads(stored.content)
        annotations = stored.manifest["layers"][0].get("annotations", {})
        if layout in MESSAGES:
            self.payload, self.value = stored.content, base64.b64decode(annotations[SIGNATURE])
        else:
            envelope = document.get("dsseEnvelope", document)
            self.payload, self.payload_type = base64.b64decode(envelope["payload"]), envelope["payloadType"]
            self.value = base64.b64decode(envelope["signatures"][0]["sig"])
        if stamps := document.get("verificationMaterial", {}).get("timestampVerificationData"):
            self.timestamp = base64.b64decode(stamps["rfc3161Timestamps"][0]["signedTimestamp"])
        elif stamp := annotations.get(f"{PREFIX}rfc3161timestamp"):
            self.timestamp = base64.b64decode(json.loads(stamp)["SignedRFC3161Timestamp"])
        return self

    @property
    def envelope(self) -> bytes:
        signatures = [{"keyid": "", "sig": b64(self.value)}]
        return compact({"payloadType": self.payload_type, "payload": b64(self.payload), "signatures": signatures})

    @property
    def stamped(self) -> bytes:
        """What a timestamp is of."""
        return self.envelope if self.layout == ATT_TAG else self.value

    @property
    def message(self) -> bytes:
        """What the key signs."""
        kind, payload = self.payload_type.encode(), self.payload
        return payload if self.layout in MESSAGES else b"DSSEv1 %d %s %d %s" % (len(kind), kind, len(payload), payload)

    def sign(self) -> None:
        self.value = sign(self.key, self.message)

    def twin_key(self) -> PrivateKey:
        """An ECDSA signature holds under two keys. A log takes an entry that names either."""
        assert isinstance(self.key, ec.EllipticCurvePrivateKey)
        r, _ = utils.decode_dss_signature(self.value)
        hashed, order = int.from_bytes(sha256(self.message)), self.key.curve.group_order
        secret = -self.key.private_numbers().private_value - 2 * hashed * pow(r, -1, order)
        return ec.derive_private_key(secret % order, self.key.curve)

    def logged(self, log: PrivateKey, hours: float = 0) -> Entry:
        verifier = self.chain[0].pem if self.chain else public_pem(self.key)
        if self.layout in MESSAGES:
            return entry_for(message_body(self.payload, self.value, verifier), log, hours)
        return entry_for(envelope_body(self.envelope, verifier), log, hours)

    def bundle(self) -> Json:
        material: Json = {"publicKey": {"hint": b64(sha256(public_der(self.key)))}}
        if self.chain:
            material = {"certificate": {"rawBytes": b64(self.chain[0].der)}}
        if self.entry:
            material["tlogEntries"] = [self.entry.as_bundled()]
        if self.timestamp:
            material["timestampVerificationData"] = {"rfc3161Timestamps": [{"signedTimestamp": b64(self.timestamp)}]}
        envelope = json.loads(self.envelope) | {"signatures": [{"sig": b64(self.value)}]}
        fields = {"verificationMaterial": material, "dsseEnvelope": envelope} | self.bundle_fields
        return dict(json.loads(self.stored.content)) | fields

    def layer(self) -> tuple[bytes, Json]:
        """The content and the annotations."""
        annotations = self.stored.manifest["layers"][0].get("annotations", {})
        if self.layout in BUNDLES:
            return compact(self.bundle()), annotations
        stamp = self.timestamp and compact({"SignedRFC3161Timestamp": b64(self.timestamp)}).decode()
        own = {
            "certificate": pems(self.chain[:1]),
            "chain": pems(self.chain[1:]),
            "bundle": self.entry and self.entry.as_annotation(),
            "rfc3161timestamp": stamp,
        }
        annotations = {name: value for name, value in annotations.items() if not name.startswith(PREFIX)}
        annotations |= {PREFIX + name: value for name, value in own.items() if value}
        if self.layout == ATT_TAG:
            return self.envelope, annotations
        return self.payload, annotations | {SIGNATURE: b64(self.value)}

    def upload(self, image: Image) -> Json:
        """Stores the layer, and describes it."""
        content, annotations = self.layer()
        kind = self.stored.manifest["layers"][0]["mediaType"]
        layer = image.registry.blob(image.repository, kind, content if self.raw is None else self.raw)
        return layer | {"annotations": annotations}


def attach(image: Image, signatures: list[Signature], as_tag: bool = False) -> None:
    """A bundle is a referrer of its own. Legacy signatures are the layers of one manifest."""
    registry, repository = image.registry, image.repository
    layouts = [[one for one in signatures if one.layout == layout] for layout in LEGACY]
    for group in filter(None, layouts + [[one] for one in signatures if one.layout in BUNDLES]):
        layout, stored = group[0].layout, group[0].stored
        registry.blob(repository, "", stored.config)
        manifest = stored.manifest | {"layers": [one.upload(image) for one in group]}
        registry.put(repository, tag_of(image, layout) if as_tag or layout in TAGS else "", manifest)
