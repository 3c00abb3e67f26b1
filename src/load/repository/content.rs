//! Tells manifests from the other YAML and JSON in a repository.

use std::sync::Arc;

use kanon_api::builtin;
use kanon_value::{Document, LoadError, Source, Value};

use super::postponed::is_ordinary;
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
    /// All the documents of a file, in place of `manifests`: see [`super::postponed`].
    pub postponed: Vec<Unparsed>,
    pub others: Vec<Document>,
    /// Each with whether it is in what seems to be a policy.
    pub errors: Vec<(Diagnostic, bool)>,
    is_template: bool,
}

impl Content {
    pub fn read(file: &File, may_postpone: bool) -> Self {
        let name = file.place.to_string();
        let bytes = match file.place.bytes() {
            Ok(bytes) => bytes,
            // Nothing says that it holds no policy.
            Err(error) => {
                let errors = file.place.unreadable(&error).into_errors().into_iter();
                return Self { errors: errors.map(|it| (it, true)).collect(), ..Self::default() };
            }
        };
        Source::new(&name, &bytes).map_or_else(
            |error| Self::undecodable(&bytes, &error),
            |it| Self::of(&it, may_postpone),
        )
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

    fn of(source: &Arc<Source>, may_postpone: bool) -> Self {
        let mut content = Self::default();
        let text = source.text();
        // Lock files and dashboards are large, and not worth parsing.
        if !text.contains("apiVersion") && !text.contains("kind") {
            return content;
        }
        let is_ytt = |line: &str| line.starts_with("#@") && !line.starts_with("#@schema");
        // An annotation of ytt may stand above a `---`, and be meant for the document below.
        if text.contains("#@") && text.lines().any(is_ytt) {
            return Self { is_template: true, ..content };
        }
        let pieces = Unparsed::all_in(source);
        if may_postpone && pieces.iter().all(|it| is_ordinary(it.text())) {
            return Self { postponed: pieces, ..content };
        }
        let (mut parsed, mut broken) = (Vec::new(), Vec::new());
        for piece in &pieces {
            let is_templated =
                |it: &Document| it.value.str_at(&["metadata", "name"]).contains("{{");
            match piece.parse_items() {
                Ok(documents) if documents.iter().any(is_templated) => content.is_template = true,
                Ok(documents) => parsed.push((documents, piece.text())),
                Err(_) if has_template_marks(piece.text()) => content.is_template = true,
                Err(failure) => broken.push((failure, piece.text())),
            }
        }
        let whole = parsed.into_iter().filter(|it| !(content.is_template && it.1.contains("{{")));
        (content.manifests, content.others) =
            whole.flat_map(|it| it.0).partition(|it| is_manifest(&it.value));
        // `kubectl` refuses a file of manifests for any one document that it cannot read.
        let is_deployed = !(content.manifests.is_empty() || content.is_template);
        let untyped =
            content.others.extract_if(.., |it| is_deployed && it.value.get("apiVersion").is_none());
        content.manifests.extend(untyped);
        for (failure, text) in broken {
            if is_deployed || has_key(text, "apiVersion") && has_key(text, "kind") {
                content.add_errors(failure, text);
            }
        }
        content
    }

    pub fn of_manifest(document: &Unparsed) -> Self {
        let mut content = Self::default();
        match document.parse_items() {
            Ok(manifests) => content.manifests = manifests,
            Err(failure) => content.add_errors(failure, document.text()),
        }
        content
    }

    fn add_errors(&mut self, failure: Failure, text: &str) {
        // A document without a kind may be the rest of a Secret, after a stray `---`.
        let is_secret = !has_key(text, "kind")
            || text.lines().any(|it| it.contains("kind") && it.contains("Secret"));
        self.errors.extend(failure.into_errors().into_iter().map(|error| {
            let location = error.location().cloned();
            let location = location.map(|it| if is_secret { it.unquoted() } else { it });
            (error.at(location), names_policy_api(text))
        }));
    }

    pub fn why_not_manifests(&self) -> Option<Reason> {
        let reason = if self.is_template { Reason::Template } else { Reason::Other };
        (self.manifests.is_empty() && self.postponed.is_empty() && self.errors.is_empty())
            .then_some(reason)
    }

    /// Whether each is a workload without the selector that every whole one has.
    pub fn holds_only_parts(&self) -> bool {
        let is_part = |it: &Value| {
            it.str_at(&["apiVersion"]).starts_with("apps/")
                && it.at(&["spec", "selector"]).is_null()
        };
        self.errors.is_empty()
            && self.manifests.iter().all(|it| is_part(&it.value))
            && self.postponed.iter().all(|it| Self::of_manifest(it).holds_only_parts())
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
