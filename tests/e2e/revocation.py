"""Revocation lists and OCSP answers, and a loopback server for them."""

from collections.abc import Sequence

from certificates import Holder, at
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509 import ocsp
from cryptography.x509.oid import AuthorityInformationAccessOID
from registry import Reply, serve

Extension = tuple[x509.ExtensionType, bool]


class Publisher:
    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}
        self.address = serve(self.answer)

    def answer(self, _method: str, path: str, _headers: dict[str, str], _body: bytes) -> Reply:
        """An OCSP question may follow the name in the path. A file is the answer to any question."""
        content = self.files[path.split("/")[1]]
        return 200 if content else 404, {}, content

    def publish(self, content: bytes) -> x509.UniformResourceIdentifier:
        """Each file has an address of its own, as notation caches lists."""
        name = str(len(self.files))
        self.files[name] = content
        return x509.UniformResourceIdentifier(f"http://{self.address}/{name}")

    def points(self, lists: Sequence[bytes]) -> list[x509.DistributionPoint]:
        return [x509.DistributionPoint([self.publish(one)], None, None, None) for one in lists]

    def lists(self, *lists: bytes) -> Extension:
        return x509.CRLDistributionPoints(self.points(lists)), False

    def delta(self, changes: bytes) -> Extension:
        return x509.FreshestCRL(self.points([changes])), False

    def responders(self, *answers: bytes) -> Extension:
        method = AuthorityInformationAccessOID.OCSP
        return x509.AuthorityInformationAccess(
            x509.AccessDescription(method, self.publish(one)) for one in answers
        ), False


def revocation_list(
    issuer: Holder,
    *revoked: Holder,
    number: int = 5,
    until: float = 24,
    reason: x509.ReasonFlags | None = None,
    extensions: Sequence[Extension] = (),
) -> bytes:
    builder = x509.CertificateRevocationListBuilder().issuer_name(issuer.subject)
    builder = builder.last_update(at(-48)).next_update(at(until))
    for extension, critical in [(x509.CRLNumber(number), False), *extensions]:
        builder = builder.add_extension(extension, critical)
    for holder in revoked:
        # A later list has later news.
        entry = x509.RevokedCertificateBuilder(holder.serial, at(number - 100))
        builder = builder.add_revoked_certificate(
            (entry.add_extension(x509.CRLReason(reason), False) if reason else entry).build()
        )
    return builder.sign(issuer.key, hashes.SHA256()).public_bytes(Encoding.DER)


def delta_list(
    issuer: Holder,
    *revoked: Holder,
    number: int = 6,
    base: int = 5,
    until: float = 24,
    reason: x509.ReasonFlags | None = None,
) -> bytes:
    indicator = x509.DeltaCRLIndicator(base), True
    return revocation_list(issuer, *revoked, number=number, until=until, reason=reason, extensions=[indicator])


def ocsp_answer(holder: Holder, status: str = "GOOD", until: float | None = 24, signer: Holder | None = None) -> bytes:
    assert holder.issuer
    builder = ocsp.OCSPResponseBuilder().add_response(
        cert=holder.certificate,
        issuer=holder.issuer.certificate,
        algorithm=hashes.SHA1(),
        cert_status=ocsp.OCSPCertStatus[status],
        this_update=at(-48),
        next_update=None if until is None else at(until),
        revocation_time=at(-72) if status == "REVOKED" else None,
        revocation_reason=None,
    )
    if signer:
        builder = builder.certificates([signer.certificate])
    signer = signer or holder.issuer
    builder = builder.responder_id(ocsp.OCSPResponderEncoding.HASH, signer.certificate)
    return builder.sign(signer.key, hashes.SHA256()).public_bytes(Encoding.DER)
