"""Keys and X.509 certificates with any dates and extensions, which OpenSSL's command line cannot all make."""

import base64
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

PrivateKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey | ed25519.Ed25519PrivateKey
# Each extension, and whether it is critical.
Extensions = list[tuple[x509.ExtensionType, bool]]
START = datetime.now(UTC).replace(microsecond=0)


def at(hours: float) -> datetime:
    """Every date is hours away from the start, so no verdict depends on how fast the tests run."""
    return START + timedelta(hours=hours)


def b64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def sha256(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


def flipped(content: bytes) -> bytes:
    """The last bit changed, which leaves any DER around it well formed."""
    return content[:-1] + bytes([content[-1] ^ 1])


def der(tag: int, *parts: bytes) -> bytes:
    content = b"".join(parts)
    size = len(content)
    return (
        bytes([tag, *([size] if size < 128 else [0x81, size] if size < 256 else [0x82, *size.to_bytes(2)])]) + content
    )


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def public_der(key: PrivateKey) -> bytes:
    return key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)


def public_pem(key: PrivateKey) -> str:
    return key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def private_pem(key: PrivateKey) -> str:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def sign(key: PrivateKey, message: bytes) -> bytes:
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return key.sign(message, ec.ECDSA(hashes.SHA256()))
    if isinstance(key, rsa.RSAPrivateKey):
        return key.sign(message, padding.PKCS1v15(), hashes.SHA256())
    return key.sign(message)


def key_usage(*wanted: str) -> x509.KeyUsage:
    names = "digital_signature content_commitment key_encipherment data_encipherment key_agreement key_cert_sign"
    return x509.KeyUsage(*(name in wanted for name in f"{names} crl_sign encipher_only decipher_only".split()))


def raw_extension(oid: str, value: bytes) -> x509.ExtensionType:
    return x509.UnrecognizedExtension(x509.ObjectIdentifier(oid), value)


def changed(extensions: Extensions, *new: tuple[x509.ExtensionType, bool], without: Any = None) -> Extensions:
    """`new` replaces any extension of its type. `without` is a class of extension."""
    dropped = [extension.oid for extension, _ in new] + [without and without.oid]
    return [one for one in extensions if one[0].oid not in dropped] + list(new)


AUTHORITY: Extensions = [(x509.BasicConstraints(True, None), True), (key_usage("key_cert_sign", "crl_sign"), True)]
CODE_SIGNING: Extensions = [
    (key_usage("digital_signature"), True),
    (x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CODE_SIGNING]), False),
]


@dataclass(eq=False)
class Holder:
    """A key and its certificate. `dataclasses.replace` issues a variant."""

    name: str
    issuer: "Holder | None" = None
    extensions: Extensions = field(default_factory=lambda: AUTHORITY)
    key: PrivateKey = field(default_factory=new_key)
    hours: tuple[float, float] = (-1000, 1000)
    serial: int = field(default_factory=x509.random_serial_number)

    def __post_init__(self) -> None:
        signer = self.issuer or self
        builder = x509.CertificateBuilder(
            signer.subject, self.subject, self.key.public_key(), self.serial, at(self.hours[0]), at(self.hours[1])
        )
        for extension, critical in self.extensions:
            builder = builder.add_extension(extension, critical)
        self.certificate = builder.sign(signer.key, hashes.SHA256())
        self.der = self.certificate.public_bytes(Encoding.DER)
        self.pem = self.certificate.public_bytes(Encoding.PEM).decode()

    @property
    def subject(self) -> x509.Name:
        return x509.Name.from_rfc4514_string(f"CN={self.name}")

    @property
    def chain(self) -> list["Holder"]:
        """From this certificate to its root."""
        return [self, *(self.issuer.chain if self.issuer else [])]


def pems(holders: Iterable[Holder]) -> str:
    return "".join(holder.pem for holder in holders)
