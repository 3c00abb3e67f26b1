"""A Notary signature in one form, whether its envelope is JWS or COSE."""

import base64
import json
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self

import cbor2
from certificates import Holder, at, b64
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa, utils
from registry import Json
from transparency import compact

JWS, COSE = "jws", "cose"
MEDIA_TYPES = {JWS: "application/jose+json", COSE: "application/cose"}
PAYLOAD_TYPE = "application/vnd.cncf.notary.payload.v1+json"
SCHEME, SIGNING_TIME, EXPIRY, PLUGIN, TIMESTAMP = (
    f"io.cncf.notary.{name}"
    for name in ("signingScheme", "signingTime", "expiry", "verificationPlugin", "timestampSignature")
)
COSE_LABELS = {"alg": 1, "crit": 2, "cty": 3, "x5c": 33}
COSE_ALGORITHMS = {"ES256": -7, "ES384": -35, "ES512": -36, "PS256": -37, "PS384": -38, "PS512": -39, "RS256": -257}
COSE_SIGN1 = 18
HASHES: dict[str, hashes.HashAlgorithm] = {"256": hashes.SHA256(), "384": hashes.SHA384(), "512": hashes.SHA512()}


def url_encode(content: bytes) -> str:
    return base64.urlsafe_b64encode(content).decode().rstrip("=")


def url_decode(text: str) -> bytes:
    return base64.urlsafe_b64decode(text + "==")


def usual_headers(algorithm: str) -> Json:
    return {"alg": algorithm, "crit": [SCHEME], "cty": PAYLOAD_TYPE, SCHEME: "notary.x509", SIGNING_TIME: at(0)}


@dataclass
class Envelope:
    format: str
    signer: Holder
    chain: list[Holder]
    payload: bytes
    # What `protect` encodes, by the names that JWS uses.
    headers: Json
    protected: bytes = b""
    value: bytes = b""
    timestamp: bytes = b""
    # Unprotected headers other than the chain and the timestamp.
    others: Json = field(default_factory=dict)

    @classmethod
    def parse(cls, format: str, content: bytes, signer: Holder, algorithm: str) -> Self:
        if format == JWS:
            fields = json.loads(content)
            protected, payload, value = (url_decode(fields[name]) for name in ("protected", "payload", "signature"))
            others = fields["header"]
            timestamp = base64.b64decode(others.get(TIMESTAMP, ""))
        else:
            protected, others, payload, value = cbor2.loads(content).value
            timestamp = others.get(TIMESTAMP, b"")
        others = {name: one for name, one in others.items() if name not in (TIMESTAMP, "x5c", COSE_LABELS["x5c"])}
        return cls(format, signer, signer.chain, payload, usual_headers(algorithm), protected, value, timestamp, others)

    def protect(self) -> None:
        if self.format == JWS:
            times = {name: f"{one:%FT%TZ}" for name, one in self.headers.items() if isinstance(one, datetime)}
            self.protected = compact(self.headers | times)
        else:
            headers = self.headers | {"alg": COSE_ALGORITHMS[self.headers["alg"]]}
            labelled = {COSE_LABELS.get(name, name): one for name, one in headers.items()}
            self.protected = cbor2.dumps(labelled, datetime_as_timestamp=True)

    def sign(self) -> None:
        self.protect()
        message = f"{url_encode(self.protected)}.{url_encode(self.payload)}".encode()
        if self.format == COSE:
            message = cbor2.dumps(["Signature1", self.protected, b"", self.payload])
        key, algorithm = self.signer.key, self.headers["alg"]
        hash = HASHES[algorithm[2:]]
        if isinstance(key, rsa.RSAPrivateKey):
            pss = padding.PSS(padding.MGF1(hash), hash.digest_size)
            self.value = key.sign(message, pss if algorithm.startswith("PS") else padding.PKCS1v15(), hash)
        else:
            assert isinstance(key, ec.EllipticCurvePrivateKey)
            halves = utils.decode_dss_signature(key.sign(message, ec.ECDSA(hash)))
            self.value = b"".join(half.to_bytes((key.key_size + 7) // 8) for half in halves)

    def encode(self) -> bytes:
        if self.format == JWS:
            header = self.others | {"x5c": [b64(one.der) for one in self.chain]}
            header |= {TIMESTAMP: b64(self.timestamp)} if self.timestamp else {}
            parts = {"payload": self.payload, "protected": self.protected, "signature": self.value}
            return compact({name: url_encode(part) for name, part in parts.items()} | {"header": header})
        unprotected: dict[Any, Any] = {COSE_LABELS["x5c"]: [one.der for one in self.chain], **self.others}
        unprotected |= {TIMESTAMP: self.timestamp} if self.timestamp else {}
        return cbor2.dumps(cbor2.CBORTag(COSE_SIGN1, [self.protected, unprotected, self.payload, self.value]))
