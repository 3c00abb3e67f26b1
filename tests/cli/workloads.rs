//! Pod policies on workloads, also of custom kinds.

use kanon_value::{Value, value};

use crate::sandbox::{Sandbox, cel_policy, rule_policy};

const NO_HOST_NETWORK: &str = "!object.?spec.?hostNetwork.orValue(false)";
const DEPLOYMENT: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  template:
    metadata: {labels: {app: web}}
    spec: {hostNetwork: true, containers: [{name: a, image: 'app:1'}]}
";
const JOB_SET: &str = "\
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata: {name: train, namespace: shop}
spec:
  replicatedJobs:
  - template: {spec: {template: {spec: {containers: [{name: driver}]}}}}
  - template: {spec: {template: {spec: {hostNetwork: true, containers: [{name: worker}]}}}}
";

fn for_controllers(policy: &str, names: &str) -> String {
    match policy.contains("ClusterPolicy") {
        true => policy.replace(
            "{name: p}",
            &format!("{{name: p, annotations: {{pod-policies.kyverno.io/autogen-controllers: '{names}'}}}}"),
        ),
        false => format!("{policy}  autogen: {{podControllers: {{controllers: [{names}]}}}}\n"),
    }
}

fn no_host_network() -> String {
    rule_policy(
        "Pod",
        "validate: {failureAction: Enforce, pattern: {spec: {=(hostNetwork): false}}}",
    )
}

#[test]
fn every_template_of_a_custom_workload_is_checked() {
    let run =
        |policy: &str| Sandbox::new(&for_controllers(policy, "jobsets")).with("pods.yaml", JOB_SET);
    run(&cel_policy(NO_HOST_NETWORK)).apply("").exits(1).prints("pass: 0, fail: 1,");
    run(&no_host_network()).apply("").exits(1).prints(
        "rule autogen-r failed at path /spec/replicatedJobs/1/template/spec/template/spec/hostNetwork/",
    );
}

#[test]
fn every_template_of_a_custom_workload_is_mutated() {
    let patch = "mutate: {patchStrategicMerge: {spec: {containers: [{name: sidecar}]}}}";
    let policy = for_controllers(&rule_policy("Pod", patch), "JobSet");
    let mutated = Sandbox::new(&policy).with("pods.yaml", JOB_SET).apply("-i").exits(0).documents();
    let containers =
        |job: &Value| job.at(&["template", "spec", "template", "spec", "containers"]).clone();
    let with = |name: &str| value!([{"name": "sidecar"}, {"name": name}]);
    let jobs = mutated[0].list_at(&["spec", "replicatedJobs"]);
    assert_eq!(Vec::from_iter(jobs.iter().map(containers)), [with("driver"), with("worker")]);
}

#[test]
fn a_controller_name_that_resolves_to_nothing_is_an_error() {
    for policy in [cel_policy(NO_HOST_NETWORK), no_host_network()] {
        let sandbox = Sandbox::new(&for_controllers(&policy, "deploymnets"));
        sandbox.apply("").exits(1).complains("did you mean deployments?").complains("policy.yaml:");
        sandbox.run("lint policy.yaml").exits(1).prints("K104");
        Sandbox::new(&for_controllers(&policy, "jobsets.jobset.x-k8s.io")).apply("").exits(0);
    }
}

#[test]
fn a_name_that_nearly_fits_a_known_kind_is_an_error() {
    for (name, meant) in [
        ("JobSett", "JobSet?"),
        ("jobsets.jobset.x-k8s.com", "jobsets.jobset.x-k8s.io?"),
        ("deployments.app", "deployments.apps?"),
    ] {
        let sandbox = Sandbox::new(&for_controllers(&no_host_network(), name));
        sandbox.with("pods.yaml", JOB_SET).apply("").exits(1).complains(meant);
    }
}

#[test]
fn a_container_needs_no_name_in_a_template() {
    let patch =
        "mutate: {patchStrategicMerge: {spec: {containers: [{(image): '*:latest', tty: true}]}}}";
    let service = "{apiVersion: serving.knative.dev/v1, kind: Service, metadata: {name: a}, \
                   spec: {template: {spec: {containers: [{image: 'a:latest'}]}}}}";
    let policy = for_controllers(&rule_policy("Pod", patch), "services.serving.knative.dev");
    let mutated = Sandbox::new(&policy).with("pods.yaml", service).apply("-i").exits(0).documents();
    let containers = mutated[0].at(&["spec", "template", "spec", "containers"]);
    assert_eq!(*containers, value!([{"image": "a:latest", "tty": true}]));
}

#[test]
fn a_policy_still_reads_the_workloads_kind_and_its_template_by_name() {
    let reads =
        "object.kind == 'Pod' || object.spec.template.metadata.labels.app == object.metadata.name";
    let sandbox = Sandbox::new(&cel_policy(reads)).with("pods.yaml", DEPLOYMENT);
    sandbox.apply("").exits(0).prints("pass: 1, fail: 0,");
}

#[test]
fn quotes_around_object_read_the_workloads_own_fields() {
    let fields = [
        "\"object\".metadata.labels.app",
        "object.metadata.labels.app",
        "\"object\".spec.hostNetwork",
    ];
    let message = fields.map(|field| format!("{{{{ request.{field} }}}}")).join(" ");
    let policy = rule_policy("Pod", &format!("validate: {{message: '{message}', deny: {{}}}}"));
    let labelled = DEPLOYMENT.replace("namespace: shop", "labels: {app: own}");
    Sandbox::new(&policy).with("pods.yaml", labelled).apply("").prints("own web true");
}

#[test]
fn a_workload_whose_pods_are_refused_is_not_called_admitted() {
    let only_pods = for_controllers(&no_host_network(), "none");
    for (workload, pod) in [(DEPLOYMENT, "Pod shop/web-"), (JOB_SET, "Pod shop/train-")] {
        let sandbox = Sandbox::new(&only_pods).with("pods.yaml", workload);
        let explained = sandbox.run("explain policy.yaml -r pods.yaml");
        explained.prints("stored, but its Pods are refused").prints(pod);
        assert!(!explained.stdout.contains("admitted"), "{}", explained.stdout);
        sandbox.run("impact policy.yaml -r pods.yaml").prints("its new Pods are refused");
        let exception = sandbox.run("exception policy.yaml -r pods.yaml").exits(0).stdout.clone();
        let sandbox = sandbox.with("exception.yaml", exception);
        sandbox.run("explain policy.yaml exception.yaml -r pods.yaml").prints(": admitted");
    }
}
