"""Each case damages one thing in a Notary signature, and kanon must say what `notation verify` says.

With `notation` on PATH, it makes the signatures and confirms each case's verdict and cause. Without it, that half is
skipped, and kanon is held to the verdicts as they are written here.
"""

import functools
from dataclasses import replace

import pytest
from certificates import AUTHORITY, CODE_SIGNING, Holder, at, changed, flipped, key_usage, new_key, raw_extension
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import ExtendedKeyUsageOID
from differential import ACCEPTED, STRICTER, UNDECIDED, Bench, Cases
from notary_envelopes import COSE, EXPIRY, JWS, MEDIA_TYPES, PLUGIN, SCHEME, SIGNING_TIME
from notary_scene import NOTATION, Notary, Scene
from registry import INDEX, Registry, digest_of
from revocation import delta_list, ocsp_answer, revocation_list
from timestamps import Stamper

case = Cases([JWS, COSE])
# For damage outside the envelope's encoding, one format is enough.
ONE, OTHER = [JWS], [COSE]
BAD_SIGNATURE = "signature is invalid"
UNTRUSTED = "does not contain any trusted certificate"
REVOKED = 'signing certificate with subject "CN=ci" is revoked'
UNKNOWN = '.*signing certificate with subject "CN=ci" revocation status is unknown'


def usages(*names, critical=False):
    return x509.ExtendedKeyUsage([getattr(ExtendedKeyUsageOID, name) for name in names]), critical


# Controls


@case(ACCEPTED)
@case(ACCEPTED, stamped=True)
@case(ACCEPTED, algorithm="ES384")
@case(ACCEPTED, algorithm="ES512")
@case(ACCEPTED, algorithm="PS256")
@case(ACCEPTED, algorithm="PS384")
def as_signed(s):
    s.image = s.original


@case(ACCEPTED)
@case(ACCEPTED, stamped=True)
def copied(s):
    pass


@case(ACCEPTED)
@case(ACCEPTED, algorithm="PS256")
def signed_and_certified_again(s):
    s.certify()
    s.envelope.sign()


# Signatures and envelopes


@case("no signature is associated with", ONE)
def unsigned(s):
    s.attached.clear()


@case(BAD_SIGNATURE)
@case(BAD_SIGNATURE, algorithm="PS256")
def a_bit_of_the_signature_is_flipped(s):
    s.envelope.value = flipped(s.envelope.value)


@case(BAD_SIGNATURE)
def the_signature_is_cut_short(s):
    s.envelope.value = s.envelope.value[:-1]


@case(BAD_SIGNATURE)
def the_certificate_holds_another_key(s):
    s.certify(key=new_key())


@case(ACCEPTED)
def a_bad_signature_precedes_a_good_one(s):
    s.attached.insert(0, replace(s.envelope, value=flipped(s.envelope.value)))


@case("unable to parse the digital signature")
def the_envelope_is_cut_short(s):
    s.attached = [s.envelope.encode()[:-20]]


@case("unable to parse the digital signature")
def the_envelope_has_trailing_bytes(s):
    s.attached = [s.envelope.encode() + b"0"]


@case("unable to parse the digital signature")
def the_envelope_has_the_other_media_type(s):
    [s.media_type] = set(MEDIA_TYPES.values()) - {s.media_type}


@case("is not supported", ONE)
def the_envelope_has_an_unknown_media_type(s):
    s.media_type = "application/json"


@case(BAD_SIGNATURE)
def a_protected_header_is_changed(s):
    s.envelope.headers[SIGNING_TIME] = at(-1)
    s.envelope.protect()


@case(BAD_SIGNATURE, algorithm="PS256")
def the_padding_is_not_pss(s):
    s.protect({"alg": "RS256"})


@case(BAD_SIGNATURE)
def the_hash_is_not_the_curves(s):
    s.protect({"alg": "ES384"})


@case(BAD_SIGNATURE + "|mismatch between signature algorithm", algorithm="PS256")
def the_hash_is_not_that_of_the_keys_size(s):
    s.protect({"alg": "PS512"})


@case("payload content type .* not supported")
def another_content_type(s):
    s.protect({"cty": "application/json"})


@case("(?i)signing ?scheme")
def an_unknown_signing_scheme(s):
    s.protect({SCHEME: "notary.other"})


@case('missing "crit" header|critical')
def the_scheme_is_not_critical(s):
    s.protect({"crit": None})


@case("(?i)signing.?time")
def there_is_no_signing_time(s):
    s.protect({SIGNING_TIME: None})


@case("error while locating the verification plugin")
def a_plugin_is_needed(s):
    s.protect({PLUGIN: "absent", "crit": [SCHEME, PLUGIN]})


@case("(?i)critical")
def a_critical_header_is_absent(s):
    s.protect({"crit": [SCHEME, EXPIRY]})


@case(ACCEPTED)
def an_unknown_header_is_not_critical(s):
    s.protect({"test.note": "x"})


# notation looks at critical headers that it does not know only when a plugin is named.
@case(ACCEPTED, kanon=STRICTER)
def an_unknown_header_is_critical(s):
    s.protect({"test.note": "x", "crit": [SCHEME, "test.note"]})


# Payloads and annotations


@case(BAD_SIGNATURE)
def the_payload_is_changed(s):
    s.envelope.payload += b" "


@case("invalid character")
def the_payload_is_not_json(s):
    s.envelope.payload = b"signed"
    s.envelope.sign()


@case("content descriptor mismatch")
def the_payload_has_no_target(s):
    s.envelope.payload = b"{}"
    s.envelope.sign()


@case("content descriptor mismatch")
def of_another_digest(s):
    s.retarget(digest=digest_of(b"another image"))


@case("content descriptor mismatch")
def of_another_size(s):
    s.retarget(size=1)


@case("content descriptor mismatch")
def of_another_media_type(s):
    s.retarget(mediaType=INDEX)


@case(ACCEPTED)
def the_annotation_is_signed(s):
    s.annotations = {"stage": "prod"}


@case("unable to find specified metadata")
def the_annotation_has_another_value(s):
    s.annotations = {"stage": "test"}


@case("unable to find specified metadata", ONE)
def one_of_two_annotations_is_missing(s):
    s.annotations = {"stage": "prod", "team": "web"}


@case(BAD_SIGNATURE)
def the_annotation_is_changed(s):
    s.envelope.payload, s.annotations = s.envelope.payload.replace(b"prod", b"test"), {"stage": "test"}


# Trust stores and chains


@case(UNTRUSTED)
def another_root_is_trusted(s):
    s.trusted = [Holder("stranger")]


@case(UNTRUSTED, ONE)
def a_namesake_of_the_root_is_trusted(s):
    s.trusted = [Holder("root")]


@case(UNTRUSTED, OTHER)
def another_certificate_of_the_roots_key_is_trusted(s):
    s.trusted = [replace(s.root, serial=1)]


@case(ACCEPTED, ONE)
def the_root_is_one_of_two(s):
    s.trusted.insert(0, Holder("stranger"))


@case(ACCEPTED, OTHER)
def the_intermediate_is_trusted(s):
    s.trusted = [s.authority]


@case(ACCEPTED)
def a_self_signed_certificate_is_trusted(s):
    s.certify(issuer=None)
    s.trusted = s.envelope.chain


@case(UNTRUSTED, ONE)
def the_certificate_is_self_signed(s):
    s.certify(issuer=None)


@case("certificate chain is not present")
def the_chain_is_empty(s):
    s.envelope.chain = []


@case("is not issued by")
def the_intermediate_is_removed(s):
    s.envelope.chain = [s.leaf, s.root]


@case("not self-signed", ONE)
def the_root_is_removed(s):
    s.envelope.chain, s.trusted = [s.leaf, s.authority], [s.authority]


@case("is not issued by", OTHER)
def the_chain_is_out_of_order(s):
    s.envelope.chain = [s.leaf, s.root, s.authority]


@case("must not contain self-signed intermediate", ONE)
def the_root_is_repeated(s):
    s.envelope.chain = [*s.leaf.chain, s.root]


@case("is not issued by", OTHER)
def issued_by_a_namesake_of_the_intermediate(s):
    s.reissue_authority(key=new_key())
    s.envelope.chain = [s.envelope.signer, s.authority, s.root]


@case("must not contain self-signed intermediate", ONE)
def the_trusted_root_is_appended_to_another_chain(s):
    s.certify(issuer=Holder("stranger"))
    s.envelope.chain.append(s.root)


@case("parent certificate cannot sign this kind|ca field", ONE)
def the_intermediate_is_no_authority(s):
    s.reissue_authority((x509.BasicConstraints(False, None), True))


@case("expected path length", OTHER)
def the_root_allows_no_intermediate(s):
    s.reissue_root((x509.BasicConstraints(True, 0), True))


# Keys and their usage


@case("parent certificate cannot sign this kind|key cert sign", ONE)
def the_intermediate_may_not_sign_certificates(s):
    s.reissue_authority((key_usage("crl_sign"), True))


@case("key usage extension must be marked critical", OTHER)
def the_intermediates_usage_is_not_critical(s):
    s.reissue_authority((key_usage("key_cert_sign"), False))


@case("key usage extension must be marked critical", ONE)
def the_usage_is_not_critical(s):
    s.certify((key_usage("digital_signature"), False))


@case("key usage extension must be present", OTHER)
def there_is_no_usage(s):
    s.certify(extensions=changed(CODE_SIGNING, without=x509.KeyUsage))


@case('bit positions for "Digital Signature"', ONE)
def the_key_may_not_sign(s):
    s.certify((key_usage("content_commitment"), True))


@case('must be "Digital Signature" only', OTHER)
def the_key_may_also_encipher(s):
    s.certify((key_usage("digital_signature", "key_encipherment"), True))


@case("must not contain ServerAuth", ONE)
def the_certificate_is_also_for_a_server(s):
    s.certify(usages("CODE_SIGNING", "SERVER_AUTH"))


@case(ACCEPTED, OTHER)
def there_is_no_extended_usage(s):
    s.certify(extensions=changed(CODE_SIGNING, without=x509.ExtendedKeyUsage))


@case("the ca field must be set to false", ONE)
def the_signer_is_an_authority(s):
    s.certify(AUTHORITY[0])


@case("rsa key size 1024 bits is not supported", algorithm="PS256")
def the_key_is_short(s):
    s.certify(key=rsa.generate_private_key(65537, 1024))
    s.envelope.sign()


# Time


@case(ACCEPTED)
def the_signature_has_yet_to_expire(s):
    s.protect({EXPIRY: at(24), "crit": [SCHEME, EXPIRY]})


@case("digital signature has expired")
def the_signature_has_expired(s):
    s.protect({SIGNING_TIME: at(-10), EXPIRY: at(-5), "crit": [SCHEME, EXPIRY]})


@case("(?i)critical")
def the_expiry_is_not_critical(s):
    s.protect({EXPIRY: at(24)})


@case("expiry cannot be equal or before the signing time")
def the_expiry_precedes_the_signing_time(s):
    s.protect({SIGNING_TIME: at(20), EXPIRY: at(10), "crit": [SCHEME, EXPIRY]})


@case('verification time is after certificate "CN=ci"')
def the_certificate_has_expired(s):
    s.certify(hours=(-10, -5))


@case('verification time is before certificate "CN=ci"', ONE)
def the_certificate_is_not_yet_valid(s):
    s.certify(hours=(5, 10))


@case('verification time is after certificate "CN=intermediate"', OTHER)
def the_intermediate_has_expired(s):
    s.reissue_authority(hours=(-10, -5))


@case('verification time is after certificate "CN=root"', ONE)
def the_root_has_expired(s):
    s.reissue_root(hours=(-10, -5))


# Timestamps


@case(ACCEPTED, stamped=True)
def stamped_before_the_certificate_expired(s):
    s.certify(hours=(-10, -5))
    s.stamp(hours=-7)


@case('verification time is after certificate "CN=ci"', ONE, stamped=True)
def stamped_in_time_but_no_stamper_is_trusted(s):
    stamped_before_the_certificate_expired(s)
    s.stampers = []


@case("timestamp can be after certificate", stamped=True)
def stamped_after_the_certificate_expired(s):
    s.certify(hours=(-10, -5))


@case("timestamp can be before certificate", OTHER, stamped=True)
def stamped_before_the_certificate_was_issued(s):
    s.stamp(hours=-48)


@case("timestamp can be after certificate", ONE, stamped=True)
def the_timestamps_accuracy_reaches_past_the_certificate(s):
    s.certify(hours=(-20, -5))
    s.stamp(hours=-7, accuracy_hours=3)


@case("no timestamp countersignature was found", stamped=True)
def the_timestamp_is_removed(s):
    s.envelope.timestamp = b""


@case("mismatched message", stamped=True)
def the_timestamp_is_of_another_signature(s):
    s.envelope.sign()


@case("failed to verify the timestamp countersignature", ONE, stamped=True)
def a_bit_of_the_timestamp_is_flipped(s):
    s.envelope.timestamp = flipped(s.envelope.timestamp)


@case("signed by unknown authority", stamped=True)
def stamped_by_another_authority(s):
    s.envelope.timestamp = Stamper().token(s.envelope.value)


@case("does not match CertHash", OTHER, stamped=True)
def the_timestamp_names_another_certificate(s):
    s.stamp(named=replace(s.notary.stamper.holder, serial=1))


@case("incompatible key usage|Timestamping", ONE, stamped=True)
def stamped_by_a_certificate_for_code(s):
    s.stamp(usages("CODE_SIGNING", critical=True))


@case("must be set as critical", OTHER, stamped=True)
def the_stampers_extended_usage_is_not_critical(s):
    s.stamp(usages("TIME_STAMPING"))


@case("certificate has expired", ONE, stamped=True)
def stamped_after_the_stamper_expired(s):
    s.stamp(holder=replace(s.notary.stamper.holder, hours=(-10, -5)))


@case(ACCEPTED, ONE, stamped=True)
def the_stamper_is_not_on_its_list(s):
    s.stamp(s.publisher.lists(revocation_list(s.stampers[0])))


@case('timestamping certificate with subject "CN=stamper" is revoked', stamped=True)
def the_stamper_is_revoked(s):
    s.stamp(s.publisher.lists(revocation_list(s.stampers[0], s.notary.stamper.holder)))


# Revocation lists


@case(ACCEPTED, ONE)
def another_certificate_is_listed(s):
    s.certify(s.publisher.lists(revocation_list(s.authority, replace(s.leaf, serial=1))))


@case(REVOKED)
def the_certificate_is_listed(s):
    s.certify(s.publisher.lists(revocation_list(s.authority, s.leaf)))


@case(REVOKED, OTHER)
def only_the_second_list_has_the_certificate(s):
    s.certify(s.publisher.lists(revocation_list(s.authority), revocation_list(s.authority, s.leaf)))


@case('"CN=intermediate" is revoked', ONE)
def the_intermediate_is_listed(s):
    s.reissue_authority(s.publisher.lists(revocation_list(s.root, s.authority)))


@case("expired CRL" + UNKNOWN, OTHER, kanon=UNDECIDED)
def the_list_is_out_of_date(s):
    s.certify(s.publisher.lists(revocation_list(s.authority, until=-24)))


@case("CRL is not signed by CA" + UNKNOWN, ONE, kanon=UNDECIDED)
def the_list_is_a_namesakes(s):
    s.certify(s.publisher.lists(revocation_list(replace(s.authority, key=new_key()))))


@case("CRL is not signed by CA" + UNKNOWN, OTHER, kanon=UNDECIDED)
def the_issuer_may_not_sign_lists(s):
    issuer = replace(s.authority, extensions=changed(AUTHORITY, (key_usage("key_cert_sign"), True)))
    s.certify(s.publisher.lists(revocation_list(issuer)), issuer=issuer)


@case("unsupported critical extension" + UNKNOWN, ONE, kanon=UNDECIDED)
def the_list_has_an_unknown_critical_extension(s):
    s.certify(s.publisher.lists(revocation_list(s.authority, extensions=[(raw_extension("1.2.3.4", b"\5\0"), True)])))


@case("404" + UNKNOWN, OTHER, kanon=UNDECIDED)
def the_list_is_absent(s):
    s.certify(s.publisher.lists(b""))


def with_delta(s, delta, *revoked, **options):
    base = revocation_list(s.authority, *revoked, extensions=[s.publisher.delta(delta)], **options)
    s.certify(s.publisher.lists(base))


@case(ACCEPTED, ONE)
def the_delta_is_empty(s):
    with_delta(s, delta_list(s.authority))


@case(REVOKED)
def only_the_delta_has_the_certificate(s):
    with_delta(s, delta_list(s.authority, s.leaf))


@case(REVOKED, OTHER)
def the_certificate_is_on_hold(s):
    with_delta(s, delta_list(s.authority), s.leaf, reason=x509.ReasonFlags.certificate_hold)


@case(ACCEPTED, ONE)
def the_delta_lifts_the_hold(s):
    lifted = delta_list(s.authority, s.leaf, reason=x509.ReasonFlags.remove_from_crl)
    with_delta(s, lifted, s.leaf, reason=x509.ReasonFlags.certificate_hold)


@case("failed to validate delta CRL: expired" + UNKNOWN, OTHER, kanon=UNDECIDED)
def the_delta_is_out_of_date(s):
    with_delta(s, delta_list(s.authority, until=-24))


@case("is not greater than the base" + UNKNOWN, ONE, kanon=UNDECIDED)
def the_delta_is_older_than_the_list(s):
    with_delta(s, delta_list(s.authority, number=4, base=3))


@case("delta CRL indicator 7" + UNKNOWN, OTHER, kanon=UNDECIDED)
def the_delta_is_of_a_later_list(s):
    with_delta(s, delta_list(s.authority, number=8, base=7))


# OCSP


@case(ACCEPTED, ONE)
def the_responder_says_good(s):
    s.certify(s.publisher.responders(ocsp_answer(s.leaf)))


@case(REVOKED)
def the_responder_says_revoked(s):
    s.certify(s.publisher.responders(ocsp_answer(s.leaf, "REVOKED")))


@case("unknown status via OCSP" + UNKNOWN, OTHER, kanon=UNDECIDED)
def the_responder_says_unknown(s):
    s.certify(s.publisher.responders(ocsp_answer(s.leaf, "UNKNOWN")))


@case("expired OCSP response" + UNKNOWN, ONE, kanon=UNDECIDED)
def the_answer_is_out_of_date(s):
    s.certify(s.publisher.responders(ocsp_answer(s.leaf, until=-24)))


@case("expired OCSP response" + UNKNOWN, OTHER, kanon=UNDECIDED)
def the_answer_never_expires(s):
    s.certify(s.publisher.responders(ocsp_answer(s.leaf, until=None)))


@case("no response matching the supplied certificate" + UNKNOWN, ONE, kanon=UNDECIDED)
def the_answer_is_of_another_certificate(s):
    s.certify(s.publisher.responders(ocsp_answer(replace(s.leaf, serial=1))))


@case("bad OCSP signature" + UNKNOWN, OTHER, kanon=UNDECIDED)
def the_answer_is_a_strangers(s):
    s.certify(s.publisher.responders(ocsp_answer(s.leaf, signer=Holder("stranger"))))


@case(ACCEPTED, ONE)
def the_answer_is_a_delegates(s):
    delegate = Holder("responder", s.authority, [usages("OCSP_SIGNING")])
    s.certify(s.publisher.responders(ocsp_answer(s.leaf, signer=delegate)))


# notation lets any certificate of the issuer answer, even the one in question.
@case(ACCEPTED, OTHER, kanon=UNDECIDED)
def the_answer_is_by_a_certificate_for_code(s):
    s.certify(s.publisher.responders(ocsp_answer(s.leaf, signer=s.leaf)))


@case("unknown status via OCSP" + UNKNOWN, ONE, kanon=UNDECIDED)
def one_responder_says_unknown_and_the_next_good(s):
    s.certify(s.publisher.responders(ocsp_answer(s.leaf, "UNKNOWN"), ocsp_answer(s.leaf)))


@case(ACCEPTED, OTHER)
def the_list_stands_in_for_an_absent_responder(s):
    s.certify(s.publisher.responders(b""), s.publisher.lists(revocation_list(s.authority)))


@case(REVOKED, ONE)
def the_responder_is_absent_and_the_certificate_is_listed(s):
    s.certify(s.publisher.responders(b""), s.publisher.lists(revocation_list(s.authority, s.leaf)))


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    """Gives both tests of a case the same image."""
    folder = tmp_path_factory.mktemp("notation")
    with Registry(folder) as registry:
        notary = Notary(Bench(folder, registry))

        @functools.cache
        def scene_of(one):
            scene = Scene(notary, one.layout, **dict(one.options))
            one.change(scene)
            return scene

        yield scene_of


@pytest.mark.skipif(not NOTATION, reason="notation is not on PATH")
@pytest.mark.parametrize("one", case, ids=str)
def test_notation_gives_the_verdict(stage, one):
    one.check_reference(stage(one).notation())


@pytest.mark.parametrize("one", case, ids=str)
def test_kanon_gives_the_verdict(stage, one):
    one.check_kanon(stage(one).kanon())
