//! Tells manifests from the other YAML and JSON in a repository.

use std::sync::Arc;

use kanon_api::builtin;
use kanon_value::{Document, LoadError, Source, Value};

use super::{File, Reason};
use crate::diagnostic::{Diagnostic, Failure};
use crate::load::Unparsed;

/// The groups of the files that configure a tool, and that no cluster is sent.
const TOOL_GROUPS: [&str; 13] = [
    "audit.k8s.io",
    "backstage.io",
    "builtin",
    "chainsaw.kyverno.io",
    "cli.kyverno.io",
    "ctlptl.dev",
    "eksctl.io",
    "k3d.io",
    "kind.x-k8s.io",
    "kpt.dev",
    "kubeadm.k8s.io",
    "kuttl.dev",
    "skaffold",
];

#[derive(Default)]
pub(super) struct Content {
    pub manifests: Vec<Document>,
    pub others: Vec<Document>,
    /// Each with whether it is in what seems to be a policy.
    pub errors: Vec<(Diagnostic, bool)>,
    is_template: bool,
}

impl Content {
    pub fn read(file: &File) -> Self {
        let name = file.place.to_string();
        let bytes = match file.place.bytes() {
            Ok(bytes) => bytes,
            // Nothing says that it holds no policy.
            Err(error) => {
                let errors = file.place.unreadable(&error).into_errors().into_iter();
                return Self { errors: errors.map(|it| (it, true)).collect(), ..Self::default() };
            }
        };
        Source::new(&name, &bytes)
            .map_or_else(|error| Self::undecodable(&bytes, &error), |it| Self::of(&it))
    }

    fn undecodable(bytes: &[u8], error: &LoadError) -> Self {
        let (text, mut content) =
            (String::from_utf8_lossy(bytes).replace('\0', ""), Self::default());
        // In any encoding, a manifest has these letters.
        if let Ok(source) = Source::new(&error.file, &text)
            && text.contains("apiVersion")
        {
            content.add_errors(Diagnostic::syntax(&source, error).into(), &text);
        }
        content
    }

    fn of(source: &Arc<Source>) -> Self {
        let mut content = Self::default();
        let text = source.text();
        // Lock files and dashboards are large, and not worth parsing.
        if !text.contains("apiVersion") && !text.contains("kind") {
            return content;
        }
        let is_ytt = |line: &str| line.starts_with("#@") && !line.starts_with("#@schema");
        content.is_template = text.contains("#@") && text.lines().any(is_ytt);
        for unparsed in Unparsed::all_in(source) {
            let text = unparsed.text();
            match unparsed.parse_items() {
                Ok(documents) => documents.into_iter().for_each(|it| content.add(it)),
                Err(_) if has_template_marks(text) => content.is_template = true,
                Err(failure) if has_key(text, "apiVersion") && has_key(text, "kind") => {
                    content.add_errors(failure, text);
                }
                Err(_) => {}
            }
        }
        content
    }

    fn add(&mut self, document: Document) {
        let is_manifest = is_manifest(&document.value);
        self.is_template |= document.value.str_at(&["metadata", "name"]).contains("{{");
        if is_manifest { &mut self.manifests } else { &mut self.others }.push(document);
    }

    fn add_errors(&mut self, failure: Failure, text: &str) {
        let is_secret = text.lines().any(|it| it.contains("kind") && it.contains("Secret"));
        self.errors.extend(failure.into_errors().into_iter().map(|error| {
            let location = error.location().cloned();
            let location = location.map(|it| if is_secret { it.unquoted() } else { it });
            (error.at(location), names_policy_api(text))
        }));
    }

    pub fn why_not_manifests(&self) -> Option<Reason> {
        match self {
            Self { is_template: true, .. } => Some(Reason::Template),
            _ if self.manifests.is_empty() && self.errors.is_empty() => Some(Reason::Other),
            _ => None,
        }
    }
}

/// At the start of a line, as YAML or JSON has the keys of a document.
fn has_key(text: &str, key: &str) -> bool {
    let starts_json = text.trim_start().starts_with('{');
    text.lines().any(|line| line.starts_with(key))
        || starts_json && text.contains(&format!("\"{key}\""))
}

fn names_policy_api(text: &str) -> bool {
    let groups = ["kyverno.io/", "admissionregistration.k8s.io/"];
    text.lines()
        .any(|line| line.contains("apiVersion") && groups.iter().any(|it| line.contains(it)))
}

/// In a policy, braces without quotes are likelier to be a mistake in a variable.
fn has_template_marks(text: &str) -> bool {
    let is_policy = names_policy_api(text);
    let marks = |line: &str| {
        let opens_value = [": {{", "- {{"].iter().any(|it| line.contains(it));
        let opens_line =
            ["{{", "{%", "<%", "%{"].iter().any(|it| line.trim_start().starts_with(it));
        let is_helm = ["{{-", "{{ .", "{{."].iter().any(|it| line.contains(it));
        (opens_value || opens_line) && (is_helm || !is_policy)
    };
    text.lines().filter(|line| !line.trim_start().starts_with('#')).any(marks)
}

/// Whether `value` is meant for a cluster, though its kind or a key may be misspelt.
fn is_manifest(value: &Value) -> bool {
    let [api_version, kind] = ["apiVersion", "kind"].map(|it| value.str_at(&[it]));
    let (group, version) = builtin::group_and_version(api_version);
    let is_local = value.str_at(&["metadata", "annotations", "config.kubernetes.io/local-config"]);
    if TOOL_GROUPS.contains(&group) || group.ends_with(".config.k8s.io") || is_local == "true" {
        return false;
    }
    let has_name = ["name", "generateName"].iter().any(|it| !value.at(&["metadata", it]).is_null());
    let mut known = builtin::resources().iter();
    if api_version.is_empty() || kind.is_empty() {
        return has_name && known.any(|it| it.kind == kind || it.api_version() == api_version);
    }
    let is_known_group = || match group {
        "" => version == "v1",
        group => group.contains('.') || builtin::resources().iter().any(|it| it.group == group),
    };
    known.any(|it| it.kind == kind && (has_name || it.group == group))
        || has_name && is_known_group()
        || group.ends_with("kyverno.io")
}
