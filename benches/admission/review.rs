//! A Pod of about 8 KB with an init container, an application and two sidecars. It has no
//! `managedFields`, which kanon would not have to parse.

use kanon_value::{Value, value};

fn container(name: &str, is_compliant: bool) -> Value {
    let settings = (0..14).map(|number| value!({ "name": format!("APP_SETTING_{number}"), "value": format!("{name}-value-{number}") }));
    let probe = value!({
        "httpGet": { "path": "/healthz", "port": 8080, "scheme": "HTTP" },
        "failureThreshold": 3, "periodSeconds": 10, "successThreshold": 1, "timeoutSeconds": 1,
    });
    let hardened = value!({
        "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] }, "readOnlyRootFilesystem": true,
    });
    value!({
        "name": name,
        "image": format!("registry.example.com/shop/{name}:2.4.1"),
        "imagePullPolicy": "IfNotPresent",
        "args": ["--config=/etc/app/config.yaml", "--log-level=info"],
        "env": settings.collect::<Value>(),
        "ports": [{ "name": "http", "containerPort": 8080, "protocol": "TCP" }],
        "resources": { "requests": { "cpu": "250m", "memory": "256Mi" }, "limits": { "memory": "512Mi" } },
        "livenessProbe": probe,
        "readinessProbe": probe,
        "securityContext": if is_compliant { hardened } else { value!({ "privileged": true }) },
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
        "volumeMounts": [
            { "name": "config", "mountPath": "/etc/app", "readOnly": true },
            { "name": "scratch", "mountPath": "/tmp" },
            { "name": "token", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": true },
        ],
    })
}

pub fn of_pod(is_compliant: bool) -> Value {
    let toleration = |key: &str| value!({ "key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300 });
    let spec = value!({
        "initContainers": [container("migrate", true)],
        "containers": [container("checkout", true), container("proxy", true), container("logs", is_compliant)],
        "dnsPolicy": "ClusterFirst",
        "restartPolicy": "Always",
        "serviceAccountName": "checkout",
        "securityContext": { "runAsNonRoot": true, "runAsUser": 1000, "seccompProfile": { "type": "RuntimeDefault" } },
        "tolerations": [toleration("node.kubernetes.io/not-ready"), toleration("node.kubernetes.io/unreachable")],
        "volumes": [
            { "name": "config", "configMap": { "name": "checkout", "defaultMode": 420 } },
            { "name": "scratch", "emptyDir": {} },
            { "name": "token", "projected": { "sources": [{ "serviceAccountToken": { "path": "token", "expirationSeconds": 3607 } }] } },
        ],
    });
    let metadata = value!({
        "name": "checkout-7d9c6b5f4-x2k8p",
        "namespace": "shop",
        "labels": { "app": "checkout", "team": "payments", "pod-template-hash": "7d9c6b5f4" },
        "annotations": { "prometheus.io/scrape": "true", "prometheus.io/port": "8080" },
    });
    value!({
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "request": {
            "uid": "705ab4f5-6393-11e8-b7cc-42010a800002",
            "kind": { "group": "", "version": "v1", "kind": "Pod" },
            "resource": { "group": "", "version": "v1", "resource": "pods" },
            "name": metadata.at(&["name"]),
            "namespace": "shop",
            "operation": "CREATE",
            "userInfo": { "username": "system:serviceaccount:kube-system:replicaset-controller", "groups": ["system:authenticated"] },
            "object": { "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec },
            "oldObject": null,
            "dryRun": false,
        },
    })
}
