"""Real cosign signs, each case damages one thing, and kanon must say what `cosign verify` says."""

import json
from dataclasses import replace

import pytest
from certificates import AUTHORITY, Holder, at, changed, flipped, key_usage, new_key, raw_extension, sha256
from cosign_layouts import (
    ATT_BUNDLE,
    ATT_TAG,
    ATTESTATIONS,
    BUNDLES,
    ENVELOPES,
    LAYOUTS,
    LEGACY,
    MESSAGES,
    SIG_BUNDLE,
    SIG_REFERRER,
    SIG_TAG,
    SIGNATURES,
    TAGS,
    attach,
)
from cosign_scene import STAMPED_BY_COSIGN, WORKFLOW_REF, Scene, Sigstore, claims
from cryptography import x509
from cryptography.x509.oid import ExtendedKeyUsageOID
from differential import ACCEPTED, STRICTER, Bench, Cases
from image_policies import ISSUER, SUBJECT
from registry import Registry
from timestamps import Stamper
from transparency import checkpoint, with_certificate_timestamp

case = Cases(LAYOUTS)
# One layout for each of cosign's two verifiers, for damage to what all the layouts of a kind share.
BOTH = SIG_TAG, ATT_BUNDLE
OTHER_DIGEST = sha256(b"another image").hex()
BAD_SIGNATURE = (
    "invalid signature|accepted signatures do not match threshold|verification error"
    "|Invalid IEEE_P1363|: failed to verify signature\n"
)
BAD_DIGEST = "invalid or missing digest in claim|no matching subject digest|artifact digests? does not match"
BAD_ENTRY = "comparing public key PEMs|transparency log certificate does not match"
NOTHING = "no signatures found|no matching attestations: *\n"
BAD_IDENTITY = "none of the expected identities matched|no matching CertificateIdentity"
BAD_CHAIN = "cert verification failed|leaf certificate verification failed"
BAD_PROMISE = "unable to verify SET|not enough verified log entries"
BAD_STAMP = "unable to verify RFC3161 timestamp|threshold not met for verified signed timestamps"
BAD_TIME = "certificate expired before|certificate was issued after|integrated time outside certificate validity"


@pytest.fixture(scope="module")
def sigstore(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cosign")
    with Registry(folder) as registry:
        yield Sigstore(Bench(folder, registry))


def period(start, end):
    return {"start": at(start).isoformat(), "end": at(end).isoformat()}


# Controls


@case(ACCEPTED)
@case(ACCEPTED, keyless=True)
@case(ACCEPTED, STAMPED_BY_COSIGN, keyless=True, stamped=True)
@case(ACCEPTED, BOTH, stamped=True)
@case(ACCEPTED, BOTH, algorithm="p384")
@case(ACCEPTED, BOTH, algorithm="rsa")
def as_cosign_stored_it(s):
    s.image = s.original
    # A copy must differ from the original by a case's damage alone.
    content, annotations = s.signature.layer()
    assert json.loads(content) == json.loads(s.signature.stored.content)
    assert annotations == s.signature.stored.manifest["layers"][0].get("annotations", {})


@case(ACCEPTED)
@case(ACCEPTED, BOTH, algorithm="ed25519")
def signed_and_logged_again(s):
    s.sign()


@case(ACCEPTED, keyless=True)
@case(ACCEPTED, [ATT_TAG, SIG_BUNDLE], keyless=True, stamped=True)
def certified_again(s):
    s.certify()


# Keys and signatures


@case(NOTHING, TAGS)
def unsigned(s):
    s.attached.clear()


@case(BAD_SIGNATURE)
def another_key_is_trusted(s):
    s.trust.key, s.trust.rekor = new_key(), None


@case(BAD_SIGNATURE, BOTH)
def a_key_of_another_algorithm_is_trusted(s):
    s.trust.key, s.trust.rekor = s.sigstore.keys["rsa"], None


@case(BAD_ENTRY + "|" + BAD_SIGNATURE)
def signed_and_logged_by_another_key(s):
    s.signature.key = new_key()
    s.sign()


@case(BAD_SIGNATURE)
@case(BAD_SIGNATURE, BOTH, keyless=True)
@case(BAD_SIGNATURE, BOTH, algorithm="rsa")
def a_bit_of_the_signature_is_flipped(s):
    s.signature.value, s.trust.rekor = flipped(s.signature.value), None


@case(BAD_SIGNATURE, BOTH, algorithm="ed25519")
def cosign_signs_a_hash_with_ed25519_and_verifies_the_message(s):
    s.image = s.original


@case(BAD_SIGNATURE, BOTH, algorithm="rsa")
def another_hash_is_wanted(s):
    s.trust.hash, s.trust.rekor = "sha512", None


@case(BAD_SIGNATURE, BOTH)
def the_signature_is_cut_short(s):
    s.signature.value, s.trust.rekor = s.signature.value[:-8], None


@case(BAD_SIGNATURE, BOTH)
def the_signature_has_trailing_bytes(s):
    s.signature.value, s.trust.rekor = s.signature.value + b"\0", None


@case(BAD_SIGNATURE)
def the_signature_is_empty(s):
    s.signature.value, s.trust.rekor = b"", None


@case(BAD_SIGNATURE, keyless=True)
def the_certificate_holds_another_key(s):
    s.certify(key=new_key())
    s.trust.rekor = None


@case(ACCEPTED)
def a_bad_signature_precedes_a_good_one(s):
    s.attached.insert(0, replace(s.signature, value=flipped(s.signature.value)))


@case("both public key and certificate were provided but did not match", LEGACY)
@case("expected key signature, not certificate", BUNDLES)
def a_key_is_trusted_and_the_logged_certificate_holds_another(s):
    s.certify(key=s.signature.twin_key())


@case(ACCEPTED, LEGACY)
@case("expected key signature, not certificate", BUNDLES)
def a_key_is_trusted_and_the_unlogged_certificate_holds_another(s):
    s.certify(key=s.signature.twin_key())
    s.trust.rekor = None


@case(ACCEPTED, LEGACY, keyless=True)
@case("expected key signature, not certificate", BUNDLES, keyless=True)
def the_key_of_the_certificate_is_trusted(s):
    s.trust.key = s.signature.key


@case(BAD_ENTRY)
def a_key_is_trusted_and_only_the_log_has_its_certificate(s):
    s.certify()
    s.signature.chain = []


# Digests and payloads


@case(BAD_DIGEST)
@case(BAD_DIGEST, BOTH, keyless=True)
def of_another_image(s):
    s.edit(s.original.digest.removeprefix("sha256:"), OTHER_DIGEST)
    s.sign()


@case(BAD_DIGEST)
def the_digest_is_in_capitals(s):
    digest = s.original.digest.removeprefix("sha256:")
    s.edit(digest, digest.upper())
    s.sign()


@case(BAD_DIGEST)
def the_digest_is_of_another_algorithm(s):
    s.edit('"sha256', '"sha512')
    s.sign()


@case(BAD_SIGNATURE)
def the_payload_is_changed(s):
    s.signature.payload, s.trust.rekor = s.signature.payload + b" ", None


@case("invalid character|decoding json|syntax error")
def the_payload_is_not_json(s):
    s.signature.payload = b"signed"
    s.sign()


@case("invalid or missing digest in claim", MESSAGES)
def the_payload_claims_nothing(s):
    s.restate(critical={})


@case(BAD_DIGEST, ENVELOPES)
def the_statement_has_no_subject(s):
    s.restate(subject=[])


@case(ACCEPTED, ENVELOPES)
def the_image_is_the_second_subject(s):
    s.restate(subject=[{"name": "x", "digest": {"sha256": OTHER_DIGEST}}, *json.loads(s.signature.payload)["subject"]])


@case("invalid payloadType|unsupported media type", ENVELOPES)
def the_payload_is_not_in_toto(s):
    s.signature.payload_type = "application/json"
    s.sign()


@case("none of the attestations matched the predicate type", ATTESTATIONS)
def another_predicate_type_is_wanted(s):
    s.trust.predicate_type = "https://other.test/v1"


@case("none of the attestations matched the predicate type", ATTESTATIONS)
def only_the_unsigned_label_has_the_predicate_type(s):
    s.restate(predicateType="https://other.test/v1")


@case(BAD_SIGNATURE, ATTESTATIONS)
def the_predicate_is_changed(s):
    s.edit('"critical":0', '"critical":9')
    s.trust.rekor = None


@case("unexpected end of JSON input", [ATT_TAG])
# cosign passes over a bundle that it cannot read.
@case(NOTHING, BUNDLES)
def the_document_is_cut_short(s):
    s.signature.raw, s.trust.rekor = s.signature.layer()[0][:-20], None


@case(NOTHING, BUNDLES)
def the_bundle_is_of_an_unknown_version(s):
    s.signature.bundle_fields = {"mediaType": "application/vnd.dev.sigstore.bundle.v9.0+json"}


@case("bundle does not contain a DSSE envelope", BUNDLES)
def the_bundle_signs_the_manifest_as_a_blob(s):
    manifest, bundle = s.bench.write("manifest.json", json.dumps(s.bench.manifest)), s.bench.folder / "blob.json"
    s.sigstore.cosign("sign-blob", "--bundle", str(bundle), manifest)
    s.signature.raw = bundle.read_bytes()
    # As in Kyverno, this type takes any bundle that is about the image.
    s.unlike = ["bundle-rule"] if s.layout == SIG_BUNDLE else []


@case(ACCEPTED, [SIG_BUNDLE])
def an_attestation_stands_for_a_signature(s):
    s.attached = [Scene(s.sigstore, ATT_BUNDLE).signature]
    # The default type counts only what `cosign sign` made.
    s.unlike = ["rule"]


@case("none of the attestations matched the predicate type", [ATT_BUNDLE])
def a_signature_stands_for_an_attestation(s):
    s.attached = [Scene(s.sigstore, SIG_BUNDLE).signature]


@case("no signatures found", [SIG_TAG])
def a_legacy_attestation_stands_for_a_signature(s):
    s.attached = [Scene(s.sigstore, ATT_TAG).signature]


@case(ACCEPTED, [SIG_BUNDLE])
def a_bad_legacy_signature_is_beside_a_good_bundle(s):
    legacy = Scene(s.sigstore, SIG_TAG).signature
    s.attached.append(replace(legacy, value=flipped(legacy.value)))


@case(BAD_SIGNATURE, BUNDLES)
def a_bad_bundle_is_beside_a_good_legacy_signature(s):
    s.attached.append(Scene(s.sigstore, SIG_TAG if s.layout == SIG_BUNDLE else ATT_TAG).signature)
    a_bit_of_the_signature_is_flipped(s)
    # As in Kyverno, the default type starts from the tag.
    s.unlike = ["rule"]


# Annotations


@case(ACCEPTED, SIGNATURES)
def the_annotation_is_signed(s):
    s.trust.annotations = {"stage": "prod"}


@case("missing or incorrect annotation", SIGNATURES)
def the_annotation_has_another_value(s):
    s.trust.annotations = {"stage": "test"}


@case("missing or incorrect annotation", SIGNATURES)
def one_of_two_annotations_is_missing(s):
    s.trust.annotations = {"stage": "prod", "team": "web"}


@case("missing or incorrect annotation", SIGNATURES)
def the_annotation_is_a_number(s):
    s.edit('"prod"', "1")
    s.sign()
    s.trust.annotations = {"stage": "1"}


@case(BAD_SIGNATURE, SIGNATURES)
def the_annotation_is_changed(s):
    s.edit('"prod"', '"test"')
    s.trust.annotations, s.trust.rekor = {"stage": "test"}, None


# Identities


@case(BAD_IDENTITY, keyless=True)
def another_subject(s):
    s.certify(extensions=claims(x509.UniformResourceIdentifier("https://git.test/other/app")))


@case(BAD_IDENTITY, BOTH, keyless=True)
def the_subject_has_a_suffix(s):
    s.certify(extensions=claims(x509.UniformResourceIdentifier(f"{SUBJECT}0")))


@case(BAD_IDENTITY, BOTH, keyless=True)
def the_subject_differs_in_case(s):
    s.trust.identity["subject"] = SUBJECT.replace("org", "ORG")


@case(BAD_IDENTITY, keyless=True)
def another_issuer(s):
    s.certify(extensions=claims(issuer=f"{ISSUER}.other.test"))


@case(ACCEPTED, BOTH, keyless=True)
def the_subject_is_an_email_address(s):
    s.certify(extensions=claims(x509.RFC822Name("ci@git.test")))
    s.trust.identity["subject"] = "ci@git.test"


@case(ACCEPTED, BOTH, keyless=True)
def the_expressions_match_a_part(s):
    s.trust.identity = {"subjectRegExp": "/org/", "issuerRegExp": r"id\.test"}


@case(BAD_IDENTITY, BOTH, keyless=True)
def the_subjects_expression_does_not_match(s):
    s.trust.identity = {"subjectRegExp": "^/org/", "issuer": ISSUER}


@case(BAD_IDENTITY, BOTH, keyless=True)
def the_issuers_expression_does_not_match(s):
    s.trust.identity = {"subject": SUBJECT, "issuerRegExp": "^id"}


@case(ACCEPTED, BOTH, keyless=True)
def the_workflow_ran_on_the_ref(s):
    s.trust.workflow_ref = WORKFLOW_REF


@case("expected GitHub Workflow Ref not found|expected GithubWorkflowRef to be", BOTH, keyless=True)
def the_workflow_ran_on_another_ref(s):
    s.trust.workflow_ref = "refs/heads/main"


@case("no certificate found on signature|bundle is signed with a public key", keyless=True)
def the_certificate_is_removed(s):
    s.signature.chain, s.trust.rekor = [], None


# Chains


@case(BAD_CHAIN, keyless=True)
def issued_under_another_root(s):
    s.certify(issuer=Holder("stranger", Holder("stranger root")))


@case(BAD_CHAIN, BOTH, keyless=True)
def issued_by_a_namesake_of_the_authority(s):
    s.certify(issuer=Holder("intermediate", Holder("root")))


@case(BAD_CHAIN, BOTH, keyless=True)
def the_certificate_is_self_signed(s):
    s.signature.chain = [replace(s.sigstore.leaf, issuer=None)]
    s.log()


@case(BAD_CHAIN, BOTH, keyless=True)
def issued_by_a_leaf(s):
    s.certify(issuer=Holder("leaf", s.trust.authority, claims()))


@case(ACCEPTED, LEGACY, keyless=True)
@case(BAD_CHAIN, BUNDLES, keyless=True)
def only_the_root_is_trusted(s):
    s.trust.authority = s.trust.authority.issuer


@case(BAD_CHAIN, [SIG_TAG], keyless=True)
def the_intermediate_is_removed(s):
    s.trust.authority, s.signature.chain = s.trust.authority.issuer, s.signature.chain[:1]


@case(BAD_CHAIN, [SIG_TAG], keyless=True)
def the_attached_intermediate_is_no_authority(s):
    s.trust.authority = s.trust.authority.issuer
    s.certify(issuer=Holder("leaf", s.trust.authority, changed(AUTHORITY, (x509.BasicConstraints(False, None), True))))


@case(BAD_CHAIN, BOTH, keyless=True)
def the_intermediate_has_expired(s):
    s.trust.authority = replace(s.trust.authority, hours=(-1000, -500))
    s.certify(issuer=s.trust.authority)


@case(BAD_CHAIN, BOTH, keyless=True)
def the_root_has_expired(s):
    s.trust.authority = Holder("intermediate", Holder("root", hours=(-1000, -500)))
    s.certify(issuer=s.trust.authority)


@case(BAD_CHAIN, BOTH, keyless=True)
def the_root_allows_no_intermediate(s):
    root = Holder("root", None, changed(AUTHORITY, (x509.BasicConstraints(True, 0), True)))
    s.trust.authority = Holder("intermediate", root)
    s.certify(issuer=s.trust.authority)


@case(BAD_CHAIN, BOTH, keyless=True)
def the_intermediate_may_not_sign_certificates(s):
    s.trust.authority = replace(s.trust.authority, extensions=changed(AUTHORITY, (key_usage("crl_sign"), True)))
    s.certify(issuer=s.trust.authority)


@case(BAD_CHAIN, BOTH, keyless=True)
def the_certificate_is_for_a_server(s):
    s.certify(extensions=changed(claims(), (x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)))


@case(BAD_CHAIN, BOTH, keyless=True)
def the_certificate_has_an_unknown_critical_extension(s):
    s.certify(extensions=changed(claims(), (raw_extension("1.2.3.4", b"\5\0"), True)))


# Certificate timestamps


@case("does not include required embedded SCT|only able to verify 0 SCT", keyless=True)
def the_certificate_is_in_no_log(s):
    s.signature.chain = s.sigstore.unstamped_leaf.chain
    s.log()


@case(ACCEPTED, BOTH, keyless=True)
def the_certificate_need_not_be_in_a_log(s):
    the_certificate_is_in_no_log(s)
    s.trust.certificate_log = None


@case("ctfe public key not found|only able to verify 0 SCT", BOTH, keyless=True)
def the_certificate_is_in_another_log(s):
    s.trust.certificate_log = new_key()


@case("error verifying embedded SCT|only able to verify 0 SCT", BOTH, keyless=True)
def the_certificate_timestamp_is_of_another_certificate(s):
    leaf = s.sigstore.unstamped_leaf
    s.signature.chain = with_certificate_timestamp(leaf, s.trust.certificate_log, replace(leaf, serial=1)).chain
    s.log()


# Time


@case(ACCEPTED, keyless=True)
def logged_before_the_certificate_expired(s):
    s.certify(hours=(-10, -8))
    s.log(-9)


@case(BAD_TIME, keyless=True)
def logged_after_the_certificate_expired(s):
    s.certify(hours=(-10, -8))


@case(BAD_TIME, BOTH, keyless=True)
def logged_before_the_certificate_was_issued(s):
    s.log(-48)


@case("expected a signed timestamp to verify an expired certificate|" + BAD_CHAIN, BOTH, keyless=True)
def the_certificate_has_expired_and_nothing_gives_a_time(s):
    logged_before_the_certificate_expired(s)
    s.trust.rekor = None


@case(ACCEPTED, keyless=True, stamped=True)
def stamped_before_the_certificate_expired(s):
    s.certify(hours=(-10, -8))
    s.signature.timestamp, s.trust.rekor = Stamper(s.trust.stamper, -9).response(s.signature.stamped), None


@case(BAD_TIME + "|" + BAD_CHAIN, BOTH, keyless=True, stamped=True)
def logged_in_time_but_stamped_after_the_certificate_expired(s):
    logged_before_the_certificate_expired(s)


@case(BAD_TIME, BOTH, keyless=True, stamped=True)
def stamped_in_time_but_logged_after_the_certificate_expired(s):
    stamped_before_the_certificate_expired(s)
    s.trust.rekor = s.rekor.key


@case(BAD_STAMP, keyless=True, stamped=True)
@case(BAD_STAMP, BOTH, stamped=True)
def stamped_by_another_authority(s):
    s.signature.timestamp = Stamper().response(s.signature.stamped)


@case(BAD_STAMP, keyless=True, stamped=True)
def the_timestamp_is_of_other_bytes(s):
    s.signature.timestamp = s.sigstore.stamper.response(b"other")


@case(BAD_STAMP, BOTH, keyless=True, stamped=True)
def a_bit_of_the_timestamp_is_flipped(s):
    s.signature.timestamp = flipped(s.signature.timestamp)


@case(BAD_STAMP, BOTH, stamped=True)
def stamped_by_a_certificate_for_code(s):
    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CODE_SIGNING]), True
    s.trust.stamper = replace(s.trust.stamper, extensions=changed(s.trust.stamper.extensions, usage))
    s.signature.timestamp = Stamper(s.trust.stamper).response(s.signature.stamped)


@case(BAD_STAMP, BOTH, stamped=True)
def stamped_after_the_stamper_expired(s):
    s.trust.stamper = replace(s.trust.stamper, hours=(-10, -8))
    s.signature.timestamp = Stamper(s.trust.stamper).response(s.signature.stamped)


@case(ACCEPTED, LEGACY, keyless=True, stamped=True)
@case(BAD_STAMP, BUNDLES, keyless=True, stamped=True)
def the_timestamp_is_removed(s):
    s.signature.timestamp = b""


# Log entries


@case("signature not found in transparency log|not enough verified log entries")
@case("signature not found in transparency log|not enough verified log entries", BOTH, keyless=True)
def the_entry_is_removed(s):
    s.signature.entry = None


@case(ACCEPTED)
@case(ACCEPTED, BOTH, keyless=True)
def no_entry_is_needed(s):
    s.signature.entry, s.trust.rekor = None, None


@case(ACCEPTED, LEGACY)
@case(ACCEPTED, [SIG_TAG], keyless=True)
@case("not enough verified log entries", BUNDLES)
def only_the_log_has_the_entry(s):
    s.rekor.entries.append(s.signature.entry)
    s.signature.entry = None


@case(BAD_PROMISE, TAGS)
def the_log_answers_with_a_bad_promise(s):
    s.signature.entry.promise = flipped(s.signature.entry.promise)
    only_the_log_has_the_entry(s)


@case("verifying inclusion proof", TAGS)
def the_log_answers_with_a_bad_proof(s):
    s.signature.entry.root = flipped(s.signature.entry.root)
    only_the_log_has_the_entry(s)


@case("rekor log public key not found|not enough verified log entries")
def logged_elsewhere(s):
    s.signature.entry = s.signature.logged(new_key())


@case(BAD_PROMISE, LEGACY)
@case(BAD_PROMISE, BUNDLES)
@case(BAD_PROMISE, BUNDLES, keyless=True)
def a_bit_of_the_promise_is_flipped(s):
    s.signature.entry.promise = flipped(s.signature.entry.promise)


@case(BAD_PROMISE, BOTH, keyless=True)
def the_entrys_time_is_changed(s):
    s.signature.entry.time -= 60


@case(BAD_PROMISE, BOTH, keyless=True)
def the_entrys_index_is_changed(s):
    s.signature.entry.index += 1


@case("signature in bundle does not match|matching bundle to payload|transparency log signature does not match")
def the_entry_is_of_another_signature(s):
    s.signature.sign()


@case("failed to extract signature from bundle", MESSAGES)
@case("matching bundle to payload", [ATT_TAG])
# Of a bundle's entry, cosign compares only the signature and the key.
@case(ACCEPTED, BUNDLES, kanon=STRICTER)
def the_entry_is_of_another_payload(s):
    s.signature.entry = replace(s.signature, payload=b"{}").logged(s.rekor.key)


@case(BAD_ENTRY)
def the_entry_names_another_key(s):
    s.signature.entry = replace(s.signature, key=s.signature.twin_key()).logged(s.rekor.key)


@case(BAD_ENTRY, keyless=True)
def the_entry_names_another_certificate_of_the_key(s):
    chain = s.signature.chain
    s.certify(serial=1)
    s.signature.chain = chain


@case(BAD_ENTRY, keyless=True)
def the_entry_names_the_key_and_not_its_certificate(s):
    s.signature.entry = replace(s.signature, chain=[]).logged(s.rekor.key)


@case("calculated root", BUNDLES)
def a_hash_of_the_proof_is_flipped(s):
    s.signature.entry.path = [flipped(one) for one in s.signature.entry.path]


@case(NOTHING, BUNDLES)
def the_proof_is_removed(s):
    s.signature.entry.path = []


@case("signature on checkpoint did not verify", BUNDLES)
def the_checkpoint_is_another_logs(s):
    s.signature.entry.checkpoint = checkpoint(new_key(), s.signature.entry.root)


@case("root hash does not match", BUNDLES)
def the_checkpoint_is_of_another_tree(s):
    # Not one flipped bit: cosign misses that in a byte above 127.
    s.signature.entry.checkpoint = checkpoint(s.rekor.key, bytes(32))


@case(ACCEPTED, BUNDLES)
@case("threshold not met for verified log entry integrated timestamps", BUNDLES, keyless=True)
def the_promise_is_removed(s):
    s.signature.entry.promise = b""


@case(ACCEPTED, BUNDLES)
@case(ACCEPTED, BUNDLES, keyless=True, stamped=True)
@case("threshold not met for verified log entry integrated timestamps", BUNDLES, keyless=True)
def logged_in_rekor_2(s):
    s.log_in_rekor_2()


@case(ACCEPTED, BUNDLES)
@case(ACCEPTED, BUNDLES, keyless=True, stamped=True)
def logged_in_rekor_2_as_an_envelope(s):
    s.log_in_rekor_2("dsse")


@case("transparency log signature does not match", BUNDLES, keyless=True, stamped=True)
def rekor_2_logged_another_signature(s):
    stamped = s.signature.value
    s.signature.sign()
    s.log_in_rekor_2()
    s.signature.value = stamped


@case("calculated root", BUNDLES, keyless=True, stamped=True)
def a_hash_of_rekor_2s_proof_is_flipped(s):
    s.log_in_rekor_2()
    a_hash_of_the_proof_is_flipped(s)


@case("no verifiable signatures", BUNDLES, keyless=True, stamped=True)
def rekor_2s_checkpoint_is_another_logs(s):
    s.log_in_rekor_2()
    s.signature.entry.checkpoint = checkpoint(new_key(), s.signature.entry.root, "127.0.0.1")


# A private instance, named by a trusted root or by the environment


@case(ACCEPTED, keyless=True)
@case(ACCEPTED, BOTH, keyless=True, stamped=True)
def a_root_names_the_instance(s):
    s.trust.source = "root"


@case(BAD_CHAIN, BOTH, keyless=True)
def the_root_has_retired_the_authority(s):
    s.trust.source, s.trust.valid_for = "root", {"certificateAuthorities": period(-900, -800)}


@case("rekor log public key not valid|not enough verified log entries", BOTH, keyless=True)
def the_root_has_retired_the_log(s):
    s.trust.source, s.trust.valid_for = "root", {"tlogs": period(-900, -800)}


@case("only able to verify 0 SCT", BOTH, keyless=True)
def the_root_has_retired_the_certificate_log(s):
    s.trust.source, s.trust.valid_for = "root", {"ctlogs": period(-900, -800)}


@case(ACCEPTED, LEGACY)
@case(ACCEPTED, LEGACY, keyless=True)
def the_environment_names_the_instance(s):
    s.trust.source = "environment"


@case("rekor log public key not found", [SIG_TAG], keyless=True)
def the_environment_names_another_log(s):
    s.trust.source, s.trust.rekor = "environment", new_key()


@case("ctfe public key not found", [SIG_TAG], keyless=True)
def the_environment_names_another_certificate_log(s):
    s.trust.source, s.trust.certificate_log = "environment", new_key()


@case(BAD_CHAIN, [SIG_TAG], keyless=True)
def the_environment_names_another_authority(s):
    s.trust.source, s.trust.authority = "environment", Holder("stranger")


@pytest.mark.parametrize("one", case, ids=str)
def test_kanon_agrees_with_cosign(sigstore, one):
    scene = Scene(sigstore, one.layout, **dict(one.options))
    one.change(scene)
    verdict, results = scene.cosign(), scene.kanon()
    if one.layout == SIG_REFERRER and verdict.returncode != 0:
        # cosign drops its reason to refuse a referrer, and turns to the tag. There it gives the reason.
        assert "no signatures found" in verdict.stderr
        attach(scene.image, scene.attached, as_tag=True)
        verdict = scene.cosign()
    one.check_reference(verdict)
    one.check_kanon(results)
