//! Documents that need no parsing to be known as ordinary manifests. `check` parses each just before
//! it is judged and drops it afterwards, so that only those with findings stay in memory.

use kanon_api::builtin;

use super::content::Content;
use super::{File, Object, Problem};
use crate::load::Unparsed;

/// Their kinds, but for Namespace, have no say in how another object is found or judged.
const ORDINARY_GROUPS: [&str; 5] =
    ["", "apps", "batch", "networking.k8s.io", "rbac.authorization.k8s.io"];

/// Whether `text` is plainly one manifest of an ordinary kind, or else broken. When in doubt, no.
pub(super) fn is_ordinary(text: &str) -> bool {
    // These may mark a template, or an object that is only for a tool.
    if text.contains('%') || text.contains("{{") || text.contains("local-config") {
        return false;
    }
    let (mut api_version, mut kind) = (None, None);
    for line in text.lines().filter(|line| !line.starts_with('#')) {
        // What follows a quote or a bracket may only look like a key.
        if api_version.zip(kind).is_none() && line.contains(['"', '\'', '[', '{']) {
            return false;
        }
        if line.starts_with(' ') {
            continue;
        }
        let line = line.trim_end();
        let is_plain = match line.split_once(": ") {
            Some(("apiVersion", value)) => api_version.replace(value).is_none(),
            Some(("kind", value)) => kind.replace(value).is_none(),
            _ if line.starts_with("apiVersion") || line.starts_with("kind") => false,
            _ => matches!(line.as_bytes(), [] | b"---" | [b'a'..=b'z', ..] | [b'-', b' ', ..]),
        };
        if !is_plain {
            return false;
        }
    }
    let Some((api_version, kind)) = api_version.zip(kind) else { return false };
    let (group, version) = builtin::group_and_version(api_version);
    let is_it = |it: &builtin::Resource| (it.kind, it.group, it.version) == (kind, group, version);
    ORDINARY_GROUPS.contains(&group)
        && kind != "Namespace"
        && builtin::resources().iter().any(is_it)
}

/// The object in `document`, which is in `file`, or why it cannot be read.
pub fn read_postponed(document: &Unparsed, file: &File) -> Result<Object, Vec<Problem>> {
    let Content { mut manifests, errors, .. } = Content::of_manifest(document);
    let problem = |(error, is_in_policy)| Problem::unreadable(file, error, is_in_policy);
    let object = manifests.pop().map(|document| Object { document, written_in: None });
    object.ok_or_else(|| errors.into_iter().map(problem).collect())
}

#[cfg(test)]
#[test]
fn only_a_plain_manifest_of_an_ordinary_kind_is_postponed() {
    let pod = "---\n# A comment\napiVersion: v1\r\nkind: Pod\n\nmetadata:\n  name: a\n";
    assert!(is_ordinary(pod));
    assert!(is_ordinary(
        "kind: Role\napiVersion: rbac.authorization.k8s.io/v1\nrules:\n- verbs: []"
    ));
    for more in [
        "kind: Namespace",
        "kind : Namespace",
        "\"kind\": Namespace",
        "<<: {kind: Namespace}",
        "apiVersion:\n  kyverno.io/v1",
        "  labels: {{ .Values.labels }}",
        "  {% if labels %}",
        "  annotations: {config.kubernetes.io/local-config: 'true'}",
    ] {
        assert!(!is_ordinary(&format!("{pod}{more}\n")), "{more}");
    }
    for kind in ["Namespace", "List", "Pods", "*alias"] {
        assert!(!is_ordinary(&pod.replace("Pod", kind)), "{kind}");
    }
    assert!(!is_ordinary("a:\n  b: \"x\napiVersion: v1\nkind: Pod\nb\"\n"));
    assert!(!is_ordinary("apiVersion: kyverno.io/v1\nkind: ClusterPolicy\n"));
}
