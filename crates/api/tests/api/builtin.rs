use kanon_api::builtin::{Subresource, by_kind, by_name, guess_plural};

#[test]
fn resources_are_found_by_kind() {
    let deployment = by_kind("apps/v1", "Deployment").unwrap();
    assert_eq!((deployment.plural, deployment.namespaced), ("deployments", true));
    let scale = Subresource { name: "scale", group: "autoscaling", version: "v1", kind: "Scale" };
    assert!(deployment.subresources.contains(&scale));
    assert!(!by_kind("v1", "Namespace").unwrap().namespaced);
    assert_eq!(by_kind("v1", "Deployment"), None);
}

#[test]
fn without_a_version_the_preferred_one_is_found() {
    for (kind, preferred) in [
        ("HorizontalPodAutoscaler", "autoscaling/v2"),
        ("Event", "v1"),
        ("ValidatingPolicy", "policies.kyverno.io/v1"),
    ] {
        assert_eq!(by_kind("", kind).unwrap().api_version(), preferred);
    }
}

#[test]
fn names_are_read_as_kubectl_reads_them() {
    for (name, group, kind) in [
        ("po", "", "Pod"),
        ("DEPLOYMENT", "apps", "Deployment"),
        ("cpol", "kyverno.io", "ClusterPolicy"),
        ("policyexceptions.policies.kyverno.io", "policies.kyverno.io", "PolicyException"),
    ] {
        assert_eq!(
            by_name(name).map(|resource| (resource.group, resource.kind)),
            Some((group, kind))
        );
    }
    assert_eq!(by_name("pods.apps"), None);
}

#[test]
fn plurals_are_guessed() {
    let guesses = ["Widget", "Proxy", "Class", "Gateway", "Mesh"].map(guess_plural);
    assert_eq!(guesses, ["widgets", "proxies", "classes", "gateways", "meshes"]);
}
