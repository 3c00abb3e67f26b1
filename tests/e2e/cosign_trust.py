"""What a verifier trusts, put both as cosign's arguments and as kanon's policies."""

import json
from dataclasses import dataclass, field

from certificates import Holder, PrivateKey, b64, pems, public_der, public_pem
from cosign_layouts import ATTESTATIONS, BUNDLES, SIG_REFERRER
from differential import Bench
from image_policies import ALL_SIGNED, ISSUER, SCAN, SUBJECT, all_of, classic, validating
from registry import Json
from transparency import log_id

ALWAYS = {"start": "2020-01-01T00:00:00Z"}
ALL_ATTESTED = "images.containers.all(i, verifyAttestationSignatures(i, attestations.scan, [attestors.a]) > 0)"


@dataclass
class Trust:
    # None means keyless.
    key: PrivateKey | None
    authority: Holder
    rekor_url: str
    # None turns a log's check off.
    rekor: PrivateKey | None
    certificate_log: PrivateKey | None
    stamper: Holder | None
    hash: str
    identity: dict[str, str] = field(default_factory=lambda: {"subject": SUBJECT, "issuer": ISSUER})
    workflow_ref: str = ""
    annotations: dict[str, str] = field(default_factory=dict)
    predicate_type: str = SCAN
    # How kanon learns of the authority and the logs: "fields" of the policy, "environment" or "root".
    source: str = "fields"
    # When an authority or a log is trusted, by the name of its list in the trusted root.
    valid_for: dict[str, Json] = field(default_factory=dict)

    def root(self) -> str:
        def logs(name: str, key: PrivateKey) -> Json:
            public = {"rawBytes": b64(public_der(key)), "keyDetails": "PKIX_ECDSA_P256_SHA_256"}
            log = {"baseUrl": self.rekor_url, "hashAlgorithm": "SHA2_256", "logId": {"keyId": b64(log_id(key))}}
            return log | {"publicKey": public | {"validFor": self.valid_for.get(name, ALWAYS)}}

        def authorities(name: str, holder: Holder) -> Json:
            chain = {"certificates": [{"rawBytes": b64(one.der)} for one in holder.chain]}
            return {"uri": "http://127.0.0.1", "certChain": chain, "validFor": self.valid_for.get(name, ALWAYS)}

        keys = {"tlogs": self.rekor, "ctlogs": self.certificate_log}
        holders = {"certificateAuthorities": self.authority, "timestampAuthorities": self.stamper}
        root: Json = {"mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1"}
        root |= {name: [logs(name, key)] for name, key in keys.items() if key}
        return json.dumps(root | {name: [authorities(name, one)] for name, one in holders.items() if one})

    def environment(self, bench: Bench) -> dict[str, str]:
        files = {
            "SIGSTORE_ROOT_FILE": pems(self.authority.chain),
            "SIGSTORE_REKOR_PUBLIC_KEY": self.rekor and public_pem(self.rekor),
            "SIGSTORE_CT_LOG_PUBLIC_KEY_FILE": self.certificate_log and public_pem(self.certificate_log),
        }
        return {name: bench.write(name, content) for name, content in files.items() if content}

    def cosign(self, bench: Bench, layout: str) -> list[str]:
        """The arguments but for the image. They go with `environment`."""
        command = ["verify-attestation", "--type", self.predicate_type] if layout in ATTESTATIONS else ["verify"]
        flags: Json = {
            "rekor-url": self.rekor_url,
            "insecure-ignore-tlog": not self.rekor,
            "insecure-ignore-sct": not self.certificate_log,
            "use-signed-timestamps": bool(self.stamper),
            "experimental-oci11": layout == SIG_REFERRER,
        }
        if layout in BUNDLES or self.source == "root":
            flags["trusted-root"] = bench.write("root.json", self.root())
        elif self.stamper:
            flags["timestamp-certificate-chain"] = bench.write("stamper.pem", pems(self.stamper.chain))
        if self.key:
            flags |= {"key": bench.write("key.pub", public_pem(self.key)), "signature-digest-algorithm": self.hash}
        else:
            names = {"subject": "certificate-identity", "issuer": "certificate-oidc-issuer"}
            names |= {f"{ours}RegExp": f"{theirs}-regexp" for ours, theirs in names.items()}
            flags |= {names[name]: value for name, value in self.identity.items()}
            flags["certificate-github-workflow-ref"] = self.workflow_ref
        annotations = [f"--annotations={name}={value}" for name, value in self.annotations.items()]
        return [*command, *annotations, *(f"--{name}={value}" for name, value in flags.items() if value)]

    def policies(self, layout: str) -> list[Json]:
        """Each kind of policy that can say this."""
        inline = self.source == "fields"
        rekor, certificate_log = (
            public_pem(key) if key and inline else "" for key in (self.rekor, self.certificate_log)
        )
        stampers = pems(self.stamper.chain) if self.stamper and self.source != "root" else ""
        keyless = {
            "roots": pems(self.authority.chain) if inline else "",
            "additionalExtensions": {"githubWorkflowRef": self.workflow_ref} if self.workflow_ref else {},
        }

        logs = {"url": self.rekor_url, "rekorPubKey": rekor, "ctLogPubKey": certificate_log, "tsaCertChain": stampers}
        ignored = {"insecureIgnoreTlog": not self.rekor, "insecureIgnoreSCT": not self.certificate_log}
        attestor: Json = {"ctlog": logs | ignored, "annotations": self.annotations}
        if self.key:
            attestor["key"] = {"data": public_pem(self.key), "hashAlgorithm": self.hash}
        else:
            attestor["keyless"] = keyless | {"identities": [self.identity]}
        if self.source == "root":
            attestor["trustedRoot"] = {"value": self.root()}
        wanted = [{"name": "scan", "intoto": {"type": self.predicate_type}}]
        expression = ALL_ATTESTED if layout in ATTESTATIONS else ALL_SIGNED
        expressions = validating("expression", "*", {"cosign": attestor}, expression, attestations=wanted)
        if self.source == "root":
            return [expressions]

        checks = {
            "rekor": {"url": self.rekor_url, "pubkey": rekor, "ignoreTlog": not self.rekor},
            "ctlog": {"pubkey": certificate_log, "ignoreSCT": not self.certificate_log, "tsaCertChain": stampers},
        }
        entry: Json = {"keyless": keyless | self.identity | checks}
        if self.key:
            entry = {"keys": {"publicKeys": public_pem(self.key), "signatureAlgorithm": self.hash, **checks}}
        rule: Json = {"attestors": all_of(entry | {"annotations": self.annotations})}
        if layout in ATTESTATIONS:
            rule = {"attestations": [rule | {"type": self.predicate_type}]}
        bundles = [classic("bundle-rule", "*", type="SigstoreBundle", **rule)] if layout in BUNDLES else []
        return [expressions, classic("rule", "*", **rule), *bundles]
