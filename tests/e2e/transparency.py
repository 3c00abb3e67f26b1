"""Stand-ins for Sigstore's logs: Rekor, on loopback, and a certificate log."""

import base64
import json
import os
from dataclasses import dataclass, replace
from typing import Any

from certificates import Holder, PrivateKey, at, b64, der, new_key, public_der, raw_extension, sha256, sign
from registry import Json, Reply, serve

# Each entry is the third of four leaves in a tree of its own, so its proof has a hash on either side.
LEAF, LEAVES = 2, 4


def compact(document: Any, sort: bool = False) -> bytes:
    return json.dumps(document, separators=(",", ":"), sort_keys=sort).encode()


def log_id(key: PrivateKey) -> bytes:
    return sha256(public_der(key))


def hashed(content: bytes) -> Json:
    return {"algorithm": "sha256", "value": sha256(content).hex()}


def checkpoint(key: PrivateKey, root: bytes, origin: str = "127.0.0.1 - 1") -> str:
    note = f"{origin}\n{LEAVES}\n{b64(root)}\n"
    return f"{note}\n\N{EM DASH} 127.0.0.1 {b64(log_id(key)[:4] + sign(key, note.encode()))}\n"


@dataclass
class Entry:
    body: bytes
    time: int
    index: int
    log: bytes
    path: list[bytes]
    root: bytes
    checkpoint: str
    # The log's signature of `promised`.
    promise: bytes = b""

    @property
    def promised(self) -> Json:
        return {"body": b64(self.body), "integratedTime": self.time, "logIndex": self.index, "logID": self.log.hex()}

    def as_served(self) -> Json:
        proof = {"logIndex": LEAF, "treeSize": LEAVES, "rootHash": self.root.hex(), "checkpoint": self.checkpoint}
        proof["hashes"] = [one.hex() for one in self.path]
        verification = {"inclusionProof": proof, "signedEntryTimestamp": b64(self.promise)}
        return {sha256(b"\0" + self.body).hex(): self.promised | {"verification": verification}}

    def as_annotation(self) -> str:
        return compact({"SignedEntryTimestamp": b64(self.promise), "Payload": self.promised}).decode()

    def as_bundled(self) -> Json:
        body = json.loads(self.body)
        proof: Json = {"logIndex": str(LEAF), "treeSize": str(LEAVES), "rootHash": b64(self.root)}
        proof |= {"hashes": [b64(one) for one in self.path], "checkpoint": {"envelope": self.checkpoint}}
        return {
            "logIndex": str(self.index),
            "logId": {"keyId": b64(self.log)},
            "kindVersion": {"kind": body["kind"], "version": body["apiVersion"]},
            "integratedTime": str(self.time),
            "canonicalizedBody": b64(self.body),
            **({"inclusionPromise": {"signedEntryTimestamp": b64(self.promise)}} if self.promise else {}),
            **({"inclusionProof": proof} if self.path else {}),
        }


def message_body(message: bytes, signature: bytes, verifier: str) -> bytes:
    signed = {"content": b64(signature), "publicKey": {"content": b64(verifier.encode())}}
    return body_of("hashedrekord", {"data": {"hash": hashed(message)}, "signature": signed})


def envelope_body(envelope: bytes, verifier: str) -> bytes:
    fields = json.loads(envelope)
    signatures = [{"signature": one["sig"], "verifier": b64(verifier.encode())} for one in fields["signatures"]]
    hashes = {"envelopeHash": hashed(envelope), "payloadHash": hashed(base64.b64decode(fields["payload"]))}
    return body_of("dsse", hashes | {"signatures": signatures})


def body_of(kind: str, spec: Json, version: str = "0.0.1") -> bytes:
    return compact({"apiVersion": version, "kind": kind, "spec": spec}, sort=True)


def body_for(proposal: Json) -> bytes:
    spec = proposal["spec"]
    if proposal["kind"] != "dsse":
        return body_of(proposal["kind"], spec)
    content = spec["proposedContent"]
    return envelope_body(content["envelope"].encode(), base64.b64decode(content["verifiers"][0]).decode())


def entry_for(body: bytes, key: PrivateKey, hours: float = 0) -> Entry:
    right, left = os.urandom(32), os.urandom(32)
    root = sha256(b"\1" + left + sha256(b"\1" + sha256(b"\0" + body) + right))
    entry = Entry(body, int(at(hours).timestamp()), 1002, log_id(key), [right, left], root, checkpoint(key, root))
    return replace(entry, promise=sign(key, compact(entry.promised, sort=True)))


def rekor_2_entry(key: PrivateKey, kind: str, content: bytes, signature: bytes, signer: Holder | PrivateKey) -> Entry:
    """It has no time and no promise. `content` is the payload for `dsse`, and else all that the key signed."""
    name, raw = ("x509Certificate", signer.der) if isinstance(signer, Holder) else ("publicKey", public_der(signer))
    verifier = {"keyDetails": "PKIX_ECDSA_P256_SHA_256", name: {"rawBytes": b64(raw)}}
    signed = {"content": b64(signature), "verifier": verifier}
    digest = {"algorithm": "SHA2_256", "digest": b64(sha256(content))}
    spec: Json = {"hashedRekordV002": {"data": digest, "signature": signed}}
    if kind == "dsse":
        spec = {"dsseV002": {"payloadHash": digest, "signatures": [signed]}}
    entry = entry_for(body_of(kind, spec, "0.0.2"), key)
    return replace(entry, time=0, index=LEAF, promise=b"", checkpoint=checkpoint(key, entry.root, "127.0.0.1"))


class Rekor:
    """Takes entries and looks them up, at `url`."""

    def __init__(self) -> None:
        self.key = new_key()
        self.entries: list[Entry] = []
        self.url = f"http://{serve(self.answer)}"

    def answer(self, _method: str, path: str, _headers: dict[str, str], content: bytes) -> Reply:
        request, headers = json.loads(content), {"Content-Type": "application/json"}
        if path.endswith("/retrieve"):
            wanted = [body_for(proposal) for proposal in request["entries"]]
            return 200, headers, compact([entry.as_served() for entry in self.entries if entry.body in wanted])
        self.entries.append(entry_for(body_for(request), self.key))
        return 201, headers, compact(self.entries[-1].as_served())


def with_certificate_timestamp(holder: Holder, log: PrivateKey, of: Holder | None = None) -> Holder:
    """Embeds the log's promise (RFC 6962) to publish this certificate, or else `of`."""
    assert holder.issuer
    time, no_extensions = int(at(holder.hours[0]).timestamp() * 1000).to_bytes(8), bytes(2)
    certificate = (of or holder).certificate.tbs_certificate_bytes
    entry = b"\0\1" + sha256(public_der(holder.issuer.key)) + sized(certificate, 3)
    signature = sign(log, b"\0\0" + time + entry + no_extensions)
    stamp = b"\0" + log_id(log) + time + no_extensions + b"\4\3" + sized(signature)
    extension = raw_extension("1.3.6.1.4.1.11129.2.4.2", der(0x04, sized(sized(stamp))))
    return replace(holder, extensions=[*holder.extensions, (extension, False)])


def sized(content: bytes, width: int = 2) -> bytes:
    return len(content).to_bytes(width) + content
