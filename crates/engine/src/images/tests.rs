//! Whole policies, against a service that knows a few keys by name.

use std::cell::RefCell;

use jiff::Timestamp;
use kanon_api::trust::{
    Answer, Attestor, Check, Failure, Image, ImageData, KeySource, ManifestSource, Reuse, Scheme,
    SignedManifests, Signer,
};
use kanon_value::{Str, Value, value, yaml};

use super::{Extractors, ImageService};
use crate::{
    Environment, Evaluation, LookupError, Operation, Origin, PolicySet, Request, Settings, Stage,
    compile,
};

const DIGEST: &str = "sha256:1111111111111111111111111111111111111111111111111111111111111111";

/// The key `good` has signed every image, `new` did so after a refusal was kept, and `down` has no answer.
/// `rescanned` replaced a failing scan that was kept, and `worsened` added one to a clean scan.
/// Nor has the registry about a tag with `dead` in its name.
#[derive(Default)]
struct Service {
    resolved: RefCell<Vec<Image>>,
    batches: RefCell<Vec<Vec<Check>>>,
}

impl Environment for Service {
    fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH
    }

    fn random_seed(&self) -> u64 {
        0
    }

    fn images(&self) -> Result<&dyn ImageService, LookupError> {
        Ok(self)
    }
}

impl ImageService for Service {
    fn is_online(&self) -> bool {
        true
    }

    fn resolve(&self, images: &[Image]) -> Vec<Result<Str, Failure>> {
        self.resolved.borrow_mut().extend_from_slice(images);
        let digest = |image: &Image| {
            if image.reference.contains("dead") {
                Err(Failure::unavailable("down"))
            } else {
                Ok(DIGEST.into())
            }
        };
        images.iter().map(digest).collect()
    }

    fn verify(&self, checks: &[Check], reuse: Reuse) -> Vec<Answer> {
        self.batches.borrow_mut().push(checks.to_vec());
        let answer = |check: &Check| {
            let Scheme::Cosign(trust) = &check.attestor.scheme else { panic!() };
            let Signer::Key(KeySource::Pem(key)) = &trust.signer else { panic!() };
            let reused =
                ["new", "rescanned"].contains(&&**key) && reuse == Reuse::PassesAndRefusals;
            let scan = |is_clean| value!({"predicate": {"clean": is_clean}});
            let verdict = match key.as_str() {
                "rescanned" => Ok(vec![scan(!reused)]),
                "worsened" => Ok(vec![scan(true), scan(false)]),
                "good" | "new" if !reused => Ok(Vec::new()),
                "down" => Err(Failure::unavailable("down")),
                _ => Err(Failure::refused("unsigned")),
            };
            Answer { verdict, reused }
        };
        checks.iter().map(answer).collect()
    }

    fn describe(&self, _: &Image) -> Result<ImageData, Failure> {
        Err(Failure::refused("no data"))
    }

    fn open_manifests(&self, _: &ManifestSource, _: &Attestor) -> Result<SignedManifests, Failure> {
        Err(Failure::refused("no manifests"))
    }
}

impl Service {
    /// Each result as `outcome: message`, and the object afterwards.
    fn run(
        &self,
        policies: &[String],
        request: &Request,
        stages: &[Stage],
    ) -> (Vec<String>, Value) {
        let set: PolicySet = policies
            .iter()
            .map(|text| compile(&yaml::parse(text).unwrap()).unwrap().unwrap())
            .collect();
        let settings = Settings::default();
        let mut evaluation = Evaluation::new(&set, request, self, &settings);
        let results = stages
            .iter()
            .flat_map(|stage| evaluation.run(*stage, |_| true))
            .flat_map(|policy| policy.rules);
        (
            results.map(|rule| format!("{}: {}", rule.outcome, rule.cause)).collect(),
            evaluation.object().clone(),
        )
    }
}

fn last_result(policies: &[String], request: &Request, stage: Stage) -> String {
    Service::default().run(policies, request, &[stage]).0.pop().unwrap_or_default()
}

fn pod(images: &[&str]) -> Request {
    let containers: Vec<Value> =
        images.iter().map(|image| value!({"name": "c", "image": image})).collect();
    let object = value!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web", "namespace": "shop"}, "spec": {"containers": containers}});
    Request::create(Origin::Admission, object, "pods")
}

fn pinned_pod() -> Request {
    pod(&[&format!("r.test/app@{DIGEST}")])
}

fn rules(kind: &str, attestors: &str) -> String {
    let rule = format!(
        "{{name: r, match: {{resources: {{kinds: [Pod]}}}}, verifyImages: [{{imageReferences: ['r.test/*'], attestors: [{attestors}]}}]}}"
    );
    format!(
        "{{apiVersion: kyverno.io/v1, kind: {kind}, metadata: {{name: p, namespace: shop}}, spec: {{rules: [{rule}]}}}}"
    )
}

fn classic(count: usize, keys: &[&str]) -> String {
    let entries: Vec<String> =
        keys.iter().map(|key| format!("{{keys: {{publicKeys: {key}}}}}")).collect();
    rules("ClusterPolicy", &format!("{{count: {count}, entries: [{}]}}", entries.join(", ")))
}

fn expressions(kind: &str, attestors: &str, validation: &str) -> String {
    let pods = "{resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [pods], operations: [CREATE]}]}";
    let spec = format!(
        "{{matchConstraints: {pods}, attestors: [{attestors}], validations: [{{expression: '{validation}'}}]}}"
    );
    format!(
        "{{apiVersion: policies.kyverno.io/v1, kind: {kind}, metadata: {{name: p, namespace: shop}}, spec: {spec}}}"
    )
}

fn cel(count: usize, keys: &[&str]) -> String {
    let list =
        |item: fn(&str) -> String| keys.iter().copied().map(item).collect::<Vec<_>>().join(", ");
    let asked = list(|key| format!("attestors.{key}"));
    let validation =
        format!("images.containers.all(i, verifyImageSignatures(i, [{asked}]) >= {count})");
    expressions(
        "ImageValidatingPolicy",
        &list(|key| format!("{{name: {key}, cosign: {{key: {{data: {key}}}}}}}")),
        &validation,
    )
}

#[test]
fn an_attestor_without_an_answer_is_an_error_only_if_it_could_matter() {
    for policy in [classic, cel] {
        for (count, keys, outcome) in [
            (1, ["down", "good"], "pass"),
            (2, ["down", "good"], "error"),
            (1, ["down", "bad"], "error"),
            (2, ["good", "bad"], "fail"),
            (2, ["good", "new"], "pass"),
        ] {
            let found = last_result(&[policy(count, &keys)], &pinned_pod(), Stage::Validate);
            assert!(found.starts_with(outcome), "{count} of {keys:?}: {found}");
        }
    }
    assert!(
        last_result(&[classic(2, &["down", "bad"])], &pinned_pod(), Stage::Validate)
            .starts_with("fail")
    );
}

#[test]
fn a_kept_statement_that_fails_is_asked_for_again_and_an_old_one_hides_nothing() {
    let rule = |key: &str, on_attestation: &str, on_entry: &str| {
        let attestors = format!("attestors: [{{entries: [{{keys: {{publicKeys: {key}}}}}]}}]");
        let entry = format!(
            "attestations: [{{name: scan, type: t, {attestors}{on_attestation}}}]{on_entry}"
        );
        rules("ClusterPolicy", "").replace("attestors: []", &entry)
    };
    let conditions = ", conditions: [{all: [{key: '{{clean}}', operator: Equals, value: true}]}]";
    let deny = ", validate: {deny: {conditions: {all: [{key: '{{scan.clean}}', operator: Equals, value: false}]}}}";
    let validation = "images.containers.all(i, verifyAttestationSignatures(i, attestations.scan, [attestors.a]) > 0 && extractPayload(i, attestations.scan).predicate.clean)";
    for (key, outcome) in [("rescanned", "pass"), ("worsened", "fail")] {
        let attestor = format!("{{name: a, cosign: {{key: {{data: {key}}}}}}}");
        let cel = expressions("ImageValidatingPolicy", &attestor, validation).replace(
            "validations:",
            "attestations: [{name: scan, intoto: {type: t}}], validations:",
        );
        for policy in [rule(key, conditions, ""), rule(key, "", deny), cel] {
            let found = last_result(std::slice::from_ref(&policy), &pinned_pod(), Stage::Validate);
            assert!(found.starts_with(outcome), "{policy}: {found}");
        }
    }
}

#[test]
fn one_images_outage_does_not_excuse_another() {
    let request = pod(&["r.test/dead:v1", &format!("r.test/app@{DIGEST}")]);
    for policy in [classic, cel] {
        let outcome = |key| last_result(&[policy(1, &[key])], &request, Stage::Validate);
        assert!(outcome("good").starts_with("error"), "{}", outcome("good"));
        assert!(outcome("bad").starts_with("fail"), "{}", outcome("bad"));
    }
}

#[test]
fn every_policy_verifies_and_pins_one_resolution_in_one_batch() {
    let (service, policies) = (Service::default(), [classic(1, &["good"]), cel(1, &["good"])]);
    let (results, object) = service.run(
        &policies,
        &pod(&["r.test/a:v1", "r.test/b"]),
        &[Stage::VerifyImages, Stage::Validate],
    );
    assert_eq!(
        results.last_chunk(),
        Some(&["pass: image verified".to_owned(), "pass: success".to_owned()])
    );
    let images: Vec<&str> = object
        .list_at(&["spec", "containers"])
        .iter()
        .map(|container| container.str_at(&["image"]))
        .collect();
    assert_eq!(images, [format!("r.test/a:v1@{DIGEST}"), format!("r.test/b:latest@{DIGEST}")]);
    assert_eq!(service.resolved.borrow().len(), 2);
    assert_eq!(service.batches.borrow().iter().map(Vec::len).collect::<Vec<_>>(), [2, 2]);
}

#[test]
fn a_recorded_pass_counts_only_for_an_update_that_starts_nothing() {
    let (_, admitted) =
        Service::default().run(&[classic(1, &["good"])], &pinned_pod(), &[Stage::VerifyImages]);
    let after_rotation = |operation, path: &[&str]| {
        let mut request =
            Request::create(Origin::Admission, admitted.clone(), "pods").with_operation(operation);
        request.object.set_at(path, "changed");
        last_result(&[classic(1, &["bad"])], &request, Stage::Validate)
    };
    let refused = format!("fail: unverified image r.test/app@{DIGEST}");
    assert_eq!(
        after_rotation(Operation::Update, &["metadata", "annotations", "note"]),
        "pass: image verified"
    );
    assert_eq!(after_rotation(Operation::Create, &["metadata", "annotations", "note"]), refused);
    assert_eq!(after_rotation(Operation::Update, &["metadata", "labels", "stage"]), refused);
    assert_eq!(after_rotation(Operation::Update, &["spec", "nodeName"]), refused);
}

#[test]
fn conditions_references_and_exceptions_narrow_an_image_validating_policy() {
    let with = |fields: &str| cel(1, &["bad"]).replace("spec: {", &format!("spec: {{{fields}, "));
    let exception = |fields: &str| {
        let spec = format!("{{policyRefs: [{{kind: ImageValidatingPolicy, name: p}}], {fields}}}");
        format!(
            "{{apiVersion: policies.kyverno.io/v1, kind: PolicyException, metadata: {{name: e}}, spec: {spec}}}"
        )
    };
    for (documents, result) in [
        (vec![with("matchConditions: [{name: c, expression: 'false'}]")], ""),
        (
            vec![with(
                r#"matchImageReferences: [{expression: 'image(ref).registry() == "o.test"'}]"#,
            )],
            "pass: success",
        ),
        (
            vec![with(
                r#"matchImageReferences: [{expression: 'image(ref).registry() == "r.test"'}]"#,
            )],
            "fail: CEL expression validation failed at index 0",
        ),
        (
            vec![cel(1, &["bad"]), exception("matchConditions: []")],
            "skip: rule is skipped due to policy exception: e",
        ),
        (vec![cel(1, &["bad"]), exception("images: ['r.test/*']")], "pass: success"),
        (
            vec![cel(1, &["bad"]), exception("images: ['o.test/*']")],
            "fail: CEL expression validation failed at index 0",
        ),
    ] {
        assert_eq!(
            last_result(&documents, &pinned_pod(), Stage::Validate),
            result,
            "{documents:?}"
        );
    }
}

#[test]
fn a_json_payloads_images_come_from_the_policys_expressions() {
    let fields = "spec: {evaluation: {mode: JSON}, images: [{name: containers, expression: '[object.image]'}], ";
    let object = value!({"image": format!("r.test/app@{DIGEST}")});
    let request = Request { payload: crate::Payload::Json, object, ..Request::default() };
    for (key, outcome) in [("good", "pass"), ("bad", "fail")] {
        let found =
            last_result(&[cel(1, &[key]).replace("spec: {", fields)], &request, Stage::Validate);
        assert!(found.starts_with(outcome), "{found}");
    }
}

#[test]
fn a_scan_changes_nothing() {
    let request = Request { origin: Origin::Scan, ..pod(&["r.test/a:v1"]) };
    let policies = [classic(1, &["good"]), cel(1, &["good"])];
    let (results, object) =
        Service::default().run(&policies, &request, &[Stage::VerifyImages, Stage::Validate]);
    assert_eq!(object, request.object);
    assert_eq!(
        results[1..],
        ["fail: missing digest for r.test/a:v1", "fail: image r.test/a:v1 does not have a digest"]
    );
}

#[test]
fn required_counts_a_later_policy_but_not_a_tenants() {
    let catch_all = expressions("ImageValidatingPolicy", "", "true");
    let first_result = |other: String| {
        Service::default()
            .run(&[catch_all.clone(), other], &pinned_pod(), &[Stage::Validate])
            .0
            .remove(0)
    };
    assert_eq!(first_result(cel(1, &["good"])), "pass: success");
    assert!(
        first_result(cel(1, &["bad"])).ends_with("failed signature or attestation verification")
    );
    assert!(
        first_result(cel(1, &["good"]).replace("kind: Image", "kind: NamespacedImage"))
            .contains("is not verified")
    );
}

#[test]
fn a_namespaced_policy_reaches_no_other_namespace_file_or_address() {
    let tenant = |cosign: &str| {
        let validation = "images.containers.all(i, verifyImageSignatures(i, [attestors.a]) > 0)";
        expressions(
            "NamespacedImageValidatingPolicy",
            &format!("{{name: a, cosign: {{{cosign}}}}}"),
            validation,
        )
    };
    for (policy, cause) in [
        (
            rules("Policy", "{entries: [{keys: {secret: {namespace: other, name: s}}}]}"),
            "may not access namespace",
        ),
        (
            rules("Policy", "{entries: [{keys: {publicKeys: 'k8s://other/s'}}]}"),
            "may not access namespace",
        ),
        (
            rules("Policy", "{entries: [{keys: {kms: 'awskms://kms.test/alias/k'}}]}"),
            "HTTP calls are not allowed",
        ),
        (
            tenant("key: {data: good}, source: {PullSecrets: [{name: other/s}]}"),
            "may not access namespace",
        ),
        (
            tenant("key: {data: good}, tuf: {mirror: 'https://tuf.test'}"),
            "HTTP calls are not allowed",
        ),
        (tenant("key: {data: good}, tuf: {root: {path: root.json}}"), "may not read the file"),
        (rules("Policy", "{entries: [{keys: {publicKeys: /etc/k.pub}}]}"), "may not read the file"),
        (tenant("key: {kms: 'env://KEY'}"), "may not read the file"),
        (tenant("key: {kms: 'https://keys.test/k.pub'}"), "HTTP calls are not allowed"),
    ] {
        let service = Service::default();
        let (results, _) =
            service.run(&[policy], &pinned_pod(), &[Stage::VerifyImages, Stage::Validate]);
        assert!(results[0].contains(cause) && service.batches.borrow().is_empty(), "{results:?}");
    }
    let service = Service::default();
    service.run(
        &[tenant("key: {data: good}, ctlog: {url: 'https://rekor.test'}")],
        &pinned_pod(),
        &[Stage::Validate],
    );
    assert!(
        matches!(&service.batches.borrow()[0][0].attestor.scheme, Scheme::Cosign(trust) if trust.rekor.url.is_empty())
    );
}

#[test]
fn the_images_variable_follows_the_default_registry_settings() {
    let mut object = pod(&["nginx"]).object;
    object.set_at(&["spec", "imagePullSecrets"], value!([{"name": "pull"}]));
    let variable = |settings| {
        Extractors::default()
            .variable("Pod", &object, &settings, &Default::default())
            .unwrap()
            .at(&["containers", "c"])
            .clone()
    };
    let expected = value!({
        "imagePullSecrets": ["pull"], "jsonPointer": "/spec/containers/0/image", "name": "nginx", "path": "nginx", "tag": "latest",
        "reference": "nginx:latest", "referenceWithTag": "nginx:latest",
    });
    assert_eq!(
        variable(Settings { default_registry_mutation: false, ..Settings::default() }),
        expected
    );
    assert_eq!(variable(Settings::default()).str_at(&["reference"]), "docker.io/nginx:latest");
    let error = Extractors::default()
        .variable("Pod", &pod(&["No Such"]).object, &Settings::default(), &Default::default())
        .unwrap_err();
    assert!(error.starts_with("invalid image 'No Such'"), "{error}");
}
