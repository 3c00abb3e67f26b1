"""What the chart renders. The API server judges the objects, but kanon does not run."""

import json
import subprocess

import pytest
import yaml
from cluster import CORPUS, KANON, apply, kubectl, refusal
from helm import CHART, helm, render

ROLES = ["admission", "background", "cleanup", "reports"]
SWITCHES = ["autoscaling", "networkPolicy", "serviceMonitor"]
EVERYTHING = [f"--set=controllerDefaults.{switch}.enabled=true" for switch in SWITCHES] + [
    "--set=controllerDefaults.apiPriorityAndFairness=true,controllerDefaults.autoscaling.minReplicas=2",
    "--set=controllerDefaults.createSelfSignedCert=true,controllerDefaults.metering.secure=true",
    "--set=controllerDefaults.rbac.serviceAccount.automountServiceAccountToken=false",
    "--set=global.caCertificates.data=PEM,openreports.enabled=true,openreports.installCrds=true",
    "--set=imagePullSecrets.pull.registry=r.example,imagePullSecrets.pull.username=u,imagePullSecrets.pull.password=p",
]
SHAPES = pytest.mark.parametrize(
    "flags", [[], ["--set=singleDeployment=true"], EVERYTHING], ids=["default", "single", "everything"]
)


@pytest.fixture(scope="module")
def restricted_namespace():
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "kyverno", "labels": labels}})
    for role in ROLES:
        kubectl("create", "serviceaccount", "-n", "kyverno", f"kyverno-{role}-controller")
    apply(render()["PriorityClass", "kyverno-admission-controller"], "--server-side")


def of_kind(objects, *kinds):
    return {name: found for (kind, name), found in objects.items() if kind in kinds}


def pod(objects, role):
    return objects["Deployment", f"kyverno-{role}-controller"]["spec"]["template"]["spec"]


def container(objects, role):
    return pod(objects, role)["containers"][0]


def selected(objects, selector):
    """The Pod template of the one workload that has these labels."""
    templates = (found["spec"]["template"] for found in of_kind(objects, "Deployment", "Job").values())
    [template] = (t for t in templates if selector.items() <= t["metadata"]["labels"].items())
    return template


def notes(*flags):
    return helm("install", "kyverno", CHART, "--dry-run=client", "--set=crds.install=false", *flags).stdout.split(
        "\nNOTES:\n"
    )[1]


@SHAPES
@pytest.mark.usefixtures("restricted_namespace")
def test_the_api_server_accepts_each_object_and_admits_each_pod_as_restricted(flags):
    objects = render(*flags)
    kubectl("create", "serviceaccount", "-n", "kyverno", "kyverno-test", check=False)
    assert (
        refusal(yaml.safe_dump_all(o for o in objects.values() if o["kind"] != "ServiceMonitor"), "--server-side") == ""
    )
    for name, workload in of_kind(objects, "Deployment", "Job").items():
        spec = workload["spec"]["template"]["spec"]
        bare = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "kyverno"}, "spec": spec}
        assert refusal(bare) == ""
        assert spec["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
    assert "violates PodSecurity" in refusal(bare | {"spec": spec | {"hostPID": True}})


@SHAPES
def test_services_and_probes_reach_the_ports_that_kanon_listens_on(flags):
    objects = render(*flags, "--set=admissionController.webhookServer.port=10250,controllerDefaults.metering.port=9000")
    for service in of_kind(objects, "Service").values():
        [main] = selected(objects, service["spec"]["selector"])["spec"]["containers"]
        ports = {port["name"]: port["containerPort"] for port in main["ports"]}
        [port] = service["spec"]["ports"]
        if port["name"] == "metrics-port":
            assert port["targetPort"] == 9000 and "--metricsPort=9000" in main["args"]
            continue
        listens = "--webhookServerPort=10250" if main["name"] == "kyverno" else "--cleanupServerPort=9443"
        assert listens in main["args"] and listens.endswith(f"={ports[port['targetPort']]}")
        for probe, path in {"startup": "liveness", "liveness": "liveness", "readiness": "readiness"}.items():
            assert main[f"{probe}Probe"]["httpGet"] == {"path": f"/health/{path}", "port": "https", "scheme": "HTTPS"}


@pytest.mark.parametrize(("release", "stem"), [("kyverno", "kyverno"), ("policy", "policy-kyverno")])
def test_names_and_selectors_are_those_that_an_upgrade_from_kyverno_finds(release, stem):
    objects = render(release=release)
    for role in ROLES:
        name, rights = f"kyverno-{role}-controller", f"{stem}:{role}-controller"
        spec = objects["Deployment", name]["spec"]
        labels = {"component": f"{role}-controller", "instance": release, "part-of": stem}
        assert spec["selector"] == {"matchLabels": {f"app.kubernetes.io/{k}": v for k, v in labels.items()}}
        assert container(objects, role)["name"] == ("kyverno" if role == "admission" else "controller")
        assert pod(objects, role)["serviceAccountName"] == name and ("ServiceAccount", name) in objects
        # A binding's role cannot change.
        for kind in ["ClusterRole", "Role"]:
            reference = objects[f"{kind}Binding", rights]["roleRef"]
            assert (reference["kind"], reference["name"]) == (kind, rights)
        aggregated = {"matchLabels": {f"rbac.kyverno.io/aggregate-to-{role}-controller": "true"}}
        assert aggregated in objects["ClusterRole", rights]["aggregationRule"]["clusterRoleSelectors"]
    metrics = {f"kyverno-{role}-controller-metrics" for role in ROLES[1:]} | {f"{stem}-svc-metrics"}
    assert of_kind(objects, "Service").keys() == metrics | {f"{stem}-svc", "kyverno-cleanup-controller"}
    assert of_kind(objects, "ConfigMap").keys() == {stem, f"{stem}-metrics"}
    assert f"--tlsSecretName={stem}-svc.kyverno.svc.kyverno-tls-pair" in container(objects, "admission")["args"]


def test_the_crds_store_the_versions_that_kyverno_does_and_outlast_the_release():
    cel = ["deleting", "generating", "imagevalidating", "mutating", "validating"]
    stored = {
        ("kyverno.io", "v1"): ["clusterpolicies", "policies"],
        ("kyverno.io", "v2"): ["cleanuppolicies", "clustercleanuppolicies", "policyexceptions", "updaterequests"],
        ("kyverno.io", "v2beta1"): ["globalcontextentries"],
        ("policies.kyverno.io", "v1beta1"): [f"{scope}{kind}policies" for scope in ["", "namespaced"] for kind in cel]
        + ["policyexceptions"],
        ("reports.kyverno.io", "v1"): ["clusterephemeralreports", "ephemeralreports"],
        ("wgpolicyk8s.io", "v1alpha2"): ["clusterpolicyreports", "policyreports"],
    }
    crds = of_kind(render(crds=True), "CustomResourceDefinition")
    found = {name: [v["name"] for v in crd["spec"]["versions"] if v["storage"]] for name, crd in crds.items()}
    assert found == {f"{name}.{group}": [version] for (group, version), names in stored.items() for name in names}
    assert all(crd["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep" for crd in crds.values())


def test_each_container_mounts_its_tokens_and_the_certificates_to_trust():
    objects = render(*EVERYTHING)
    for role in ROLES:
        volumes = {volume["name"]: volume for volume in pod(objects, role)["volumes"]}
        mounted = {mount["mountPath"]: volumes[mount["name"]] for mount in container(objects, role)["volumeMounts"]}
        [scoped] = mounted["/var/run/secrets/kyverno/apicall"]["projected"]["sources"]
        assert scoped["serviceAccountToken"]["audience"] == "kyverno-svc.kyverno.io"
        trusted = objects["ConfigMap", mounted["/etc/ssl/certs/ca-certificates.crt"]["configMap"]["name"]]
        assert trusted["data"] == {"ca-certificates.crt": "PEM"}
    for workload in of_kind(objects, "Deployment", "Job").values():
        spec = workload["spec"]["template"]["spec"]
        paths = [mount["mountPath"] for mount in spec["containers"][0]["volumeMounts"]]
        assert not spec["automountServiceAccountToken"] and "/var/run/secrets/kubernetes.io/serviceaccount" in paths


def test_several_replicas_get_a_disruption_budget():
    assert list(of_kind(render(), "PodDisruptionBudget")) == ["kyverno-admission-controller"]
    assert not of_kind(render("--set=admissionController.replicas=1"), "PodDisruptionBudget")
    objects = render(
        "--set=admissionController.replicas=3,cleanupController.replicas=2",
        "--set=cleanupController.podDisruptionBudget.maxUnavailable=50%",
    )
    for role, bound in {"admission": {"minAvailable": 1}, "cleanup": {"maxUnavailable": "50%"}}.items():
        name = f"kyverno-{role}-controller"
        selector = objects["Deployment", name]["spec"]["selector"]
        assert objects["PodDisruptionBudget", name]["spec"] == {"selector": selector} | bound


def test_admission_has_a_priority_class_unless_one_is_named():
    assert pod(render(), "admission")["priorityClassName"] in of_kind(render(), "PriorityClass")
    objects = render("--set=global.priorityClassName=ours")
    assert pod(objects, "admission")["priorityClassName"] == "ours" and not of_kind(objects, "PriorityClass")


def test_whoever_may_scrape_metrics_need_not_reach_the_webhooks():
    api_server, prometheus = [{"ipBlock": {"cidr": "10.0.0.1/32"}}], [{"namespaceSelector": {}}]
    policy = {"enabled": True, "ingressFrom": api_server, "metricsIngressFrom": prometheus}
    objects = render(f"--set-json=admissionController.networkPolicy={json.dumps(policy)}")
    ingress = objects["NetworkPolicy", "kyverno-admission-controller"]["spec"]["ingress"]
    assert {it["ports"][0]["port"]: it["from"] for it in ingress} == {8000: prometheus, 9443: api_server}


@pytest.mark.parametrize(
    ("kubernetes", "version", "shares"),
    [("1.25.0", "v1beta2", "assured"), ("1.26.0", "v1beta3", "nominal"), ("1.29.0", "v1", "nominal")],
)
def test_flow_control_has_the_version_that_the_cluster_serves(kubernetes, version, shares):
    objects = render(f"--kube-version={kubernetes}", "--set=controllerDefaults.apiPriorityAndFairness=true")
    level = objects["PriorityLevelConfiguration", "kyverno-admission-controller"]
    assert level["apiVersion"].endswith(f"/{version}")
    assert level["spec"]["limited"].keys() == {f"{shares}ConcurrencyShares", "limitResponse"}


def test_each_service_monitor_finds_one_metrics_port():
    objects = render(*EVERYTHING)
    services = of_kind(objects, "Service").values()
    for role in ROLES:
        spec = objects["ServiceMonitor", f"kyverno-{role}-controller"]["spec"]
        found = [s for s in services if spec["selector"]["matchLabels"].items() <= s["metadata"]["labels"].items()]
        assert [port["name"] for s in found for port in s["spec"]["ports"]].count(spec["endpoints"][0]["port"]) == 1


def test_no_controller_may_read_secrets_elsewhere_and_only_generating_writes_policies():
    objects = render()
    for role in ROLES:
        for rule in objects["ClusterRole", f"kyverno:{role}-controller:core"]["rules"]:
            assert not {"*", "secrets", "bind", "escalate", "impersonate"} & {*rule["resources"], *rule["verbs"]}
            if rule["apiGroups"][0].endswith("kyverno.io") and any(r.endswith("policies") for r in rule["resources"]):
                writes = set(rule["verbs"]) - {"get", "list", "watch"}
                assert "create" in writes if role == "background" else not writes


def test_null_removes_a_default_and_extra_arguments_have_the_last_word():
    objects = render(
        "--set=admissionController.container.resources.limits=null,reportsController.securityContext.runAsUser=null",
        "--set=reportsController.extraArgs.background-scan-interval=5m",
        "--set=config.excludeKyvernoNamespace=false,config.webhooks=null",
        '--set-json=reportsController.nodeSelector={"pool": "{{ .Release.Name }}"}',
    )
    assert "limits" not in container(objects, "admission")["resources"]
    assert "runAsUser" not in container(objects, "reports")["securityContext"]
    assert container(objects, "reports")["args"][-1] == "--background-scan-interval=5m"
    assert pod(objects, "reports")["nodeSelector"] == {"pool": "kyverno"}
    assert json.loads(objects["ConfigMap", "kyverno"]["data"]["webhooks"]) == {}


def test_every_container_runs_the_pinned_image():
    digest = "sha256:" + "a" * 64
    objects = render(f"--set=image.registry=r.example,image.tag=2,image.digest={digest},image.pullPolicy=Always")
    for workload in of_kind(objects, "Deployment", "Job").values():
        [main] = workload["spec"]["template"]["spec"]["containers"]
        assert (main["image"], main["imagePullPolicy"]) == (f"r.example/kanon:2@{digest}", "Always")


KYVERNO_VALUES = sorted(CORPUS.glob("kyverno/scripts/config/*/*.yaml")) if CORPUS else [None]


@pytest.mark.corpus
@pytest.mark.parametrize("file", KYVERNO_VALUES, ids=lambda file: file and file.parent.name)
def test_kanon_accepts_the_flags_from_a_values_file_of_kyvernos(file):
    objects = render(f"--values={file}")
    for role in ROLES:
        command = [KANON, *container(objects, role)["args"], "--kubeconfig=/no/such/file"]
        assert "/no/such/file" in subprocess.run(command, capture_output=True, text=True, check=False).stderr


@pytest.mark.parametrize(
    ("flag", "complaint"),
    [
        ("--set-string=features.policyExceptions.enabled=false", "enabled"),
        ("--set=features.backgroundScan.backgroundScanInterval=1d", "backgroundScanInterval"),
        ("--set=admissionController.replicas=three", "replicas"),
        ("--set=admissionController.container.extraEnvVars.A=b", "extraEnvVars"),
        ("--set=config.excludeGroups=system:nodes", "excludeGroups"),
        ("--set=apiCallToken.audience=", "a token that the API server accepts"),
        ("--set=controllerDefaults.clientAuthentication.names={a}", "needs clientAuthentication.ca"),
        ("--set=reportsServer.enabled=true", "does not include reports-server"),
        ("--set=controllerDefaults=null", "--reuse-values"),
        ("--namespace=kube-system", "cannot be installed in kube-system"),
    ],
)
def test_a_wrong_value_is_refused(flag, complaint):
    done = helm("template", "kyverno", CHART, flag, check=False)
    assert done.returncode == 1 and complaint in done.stderr


def test_the_values_that_retire_classic_policies_change_nothing():
    keys = [
        "upgrade.allowLegacyPolicies",
        "upgrade.legacyPolicyCheck.enabled",
        "features.blockLegacyPolicyAPIs.enabled",
    ]
    rendered = helm("template", "kyverno", CHART, *(f"--set={key}=true" for key in keys))
    assert rendered.stdout == helm("template", "kyverno", CHART).stdout


def test_the_notes_name_the_values_that_have_no_effect():
    assert "no effect" not in notes("--set=admissionController.replicas=2") + notes("--set=singleDeployment=true")
    unused = {
        "test": ".enabled",
        "features.policyException": ".enabled",
        "reportsController.networkPolicy": ".enabled",
    }
    text = notes("--set=singleDeployment=true", *(f"--set={key}{rest}=true" for key, rest in unused.items()))
    assert set(text.partition("says why):")[2].split()) == unused.keys()


def test_the_operators_get_the_dashboard_and_both_sets_of_alerts():
    own = ["--set=prometheusRule.enabled=true,prometheusRule.spec[0].alert=Own"]
    for flags, counts in (([], [1, 5]), (["--set=prometheusRule.builtIn=false"], [1])):
        assert [
            len(it["rules"]) for it in render(*own, *flags)["PrometheusRule", "kyverno"]["spec"]["groups"]
        ] == counts
    objects = render("--set=grafana.enabled=true,grafana.grafanaDashboard.create=true")
    source = objects["GrafanaDashboard", "kyverno-dashboard"]["spec"]["configMapRef"]
    assert json.loads(objects["ConfigMap", source["name"]]["data"][source["key"]])["panels"]
