"""An RFC 3161 authority. Unlike `openssl ts`, it can state any time and make a faulty token."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field

from certificates import Extensions, Holder, at, der, key_usage, sha256, sign
from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID
from registry import Reply

INTEGER, OCTETS, OID, TIME, SEQUENCE, SET, FIRST = 0x02, 0x04, 0x06, 0x18, 0x30, 0x31, 0xA0
TIME_STAMPING: Extensions = [
    (key_usage("digital_signature"), True),
    (x509.ExtendedKeyUsage([ExtendedKeyUsageOID.TIME_STAMPING]), True),
]


def oid(encoded: str) -> bytes:
    return der(OID, bytes.fromhex(encoded))


def integer(value: int) -> bytes:
    return der(INTEGER, value.to_bytes(value.bit_length() // 8 + 1))


PKCS = "2a864886f70d01"
SIGNED_DATA, TOKEN_INFO = oid(f"{PKCS}0702"), oid(f"{PKCS}09100104")
CONTENT_TYPE, MESSAGE_DIGEST, SIGNING_CERTIFICATE = oid(f"{PKCS}0903"), oid(f"{PKCS}0904"), oid(f"{PKCS}0910022f")
SHA256, ECDSA_SHA256 = der(SEQUENCE, oid("608648016503040201")), der(SEQUENCE, oid("2a8648ce3d040302"))
POLICY = oid("2b0601040183bf3002")


def members(encoded: bytes) -> Iterator[bytes]:
    """Those of a query, which is short enough for one-byte lengths."""
    rest = encoded[2:]
    while rest:
        yield rest[: 2 + rest[1]]
        rest = rest[2 + rest[1] :]


def new_stamper() -> Holder:
    return Holder("stamper", Holder("stamper root"), TIME_STAMPING)


@dataclass
class Stamper:
    holder: Holder = field(default_factory=new_stamper)
    hours: float = 0
    accuracy_hours: int = 0
    # The certificate that the signed attributes name, if not the signer's.
    named: Holder | None = None

    def token(self, message: bytes) -> bytes:
        return self.token_for(der(SEQUENCE, SHA256, der(OCTETS, sha256(message))))

    def response(self, message: bytes) -> bytes:
        return granted(self.token(message))

    def answer(self, _method: str, _path: str, _headers: dict[str, str], query: bytes) -> Reply:
        _version, imprint, *options = members(query)
        nonce = b"".join(option for option in options if option[0] == INTEGER)
        return 200, {"Content-Type": "application/timestamp-reply"}, granted(self.token_for(imprint, nonce))

    def token_for(self, imprint: bytes, nonce: bytes = b"") -> bytes:
        time = der(TIME, at(self.hours).strftime("%Y%m%d%H%M%SZ").encode())
        accuracy = der(SEQUENCE, integer(self.accuracy_hours * 3600 or 1))
        serial = integer(int.from_bytes(os.urandom(8)))
        info = der(SEQUENCE, integer(1), POLICY, imprint, serial, time, accuracy, nonce)
        named = der(SEQUENCE, der(SEQUENCE, der(SEQUENCE, der(OCTETS, sha256((self.named or self.holder).der)))))
        values = {CONTENT_TYPE: TOKEN_INFO, MESSAGE_DIGEST: der(OCTETS, sha256(info)), SIGNING_CERTIFICATE: named}
        attributes = sorted(der(SEQUENCE, name, der(SET, value)) for name, value in values.items())
        signer = der(SEQUENCE, self.holder.certificate.issuer.public_bytes(), integer(self.holder.serial))
        signature = der(OCTETS, sign(self.holder.key, der(SET, *attributes)))
        signed = der(SEQUENCE, integer(1), signer, SHA256, der(FIRST, *attributes), ECDSA_SHA256, signature)
        content = der(SEQUENCE, TOKEN_INFO, der(FIRST, der(OCTETS, info)))
        certificates = der(FIRST, *sorted(one.der for one in self.holder.chain[:-1]))
        data = der(SEQUENCE, integer(3), der(SET, SHA256), content, certificates, der(SET, signed))
        return der(SEQUENCE, SIGNED_DATA, der(FIRST, data))


def granted(token: bytes) -> bytes:
    return der(SEQUENCE, der(SEQUENCE, integer(0)), token)
