//! What Flux and Argo CD are told about the repository's own folders.

use std::collections::BTreeMap;

use kanon_value::{Document, Str, Value, yaml};

use super::File;
use super::kustomize::FLUX_FIELDS;
use crate::load::Place;
use crate::load::settings::{Release, Settings};

/// The source that `flux bootstrap` makes for the repository that it is run on.
const OWN_SOURCE: &str = "flux-system";

pub(super) enum Deployer {
    /// The `spec` of a Flux Kustomization.
    Kustomization(Document),
    /// A HelmRelease, or an Application, whose namespace counts for a folder of any sort.
    Release(Release),
}

impl Deployer {
    /// The `spec` of a Flux Kustomization that changes what its folder holds.
    pub fn changes(&self) -> Option<&Document> {
        let Self::Kustomization(spec) = self else { return None };
        let mut keys = FLUX_FIELDS.iter().chain(&["components", "targetNamespace"]);
        keys.any(|key| spec.value.get(key).is_some()).then_some(spec)
    }

    /// For the objects that name none.
    pub fn namespace(&self) -> Str {
        if let Self::Release(release) = self { release.namespace.clone() } else { Str::default() }
    }
}

/// Tells the sources that are this repository from those that only have a folder of the same name.
pub(super) struct OwnSources {
    top: File,
    /// Each as `owner/name`.
    own: Vec<String>,
    /// The same for each GitRepository, by its name.
    defined: BTreeMap<Str, String>,
}

fn owner_and_name(url: &str) -> String {
    let url = url.trim().trim_end_matches('/').trim_end_matches(".git").to_lowercase();
    Vec::from_iter(url.rsplit(['/', ':']).take(2)).join("/")
}

fn group_and_kind(value: &Value) -> (&str, &str) {
    (value.str_at(&["apiVersion"]).split('/').next().unwrap_or_default(), value.str_at(&["kind"]))
}

impl OwnSources {
    pub fn new<'a>(settings: &Settings, manifests: impl Iterator<Item = &'a Document>) -> Self {
        let steps = settings.root.strip_prefix(&settings.top).map(|it| it.components().count());
        let place = steps.map_or_else(
            |_| Place::new(&settings.top),
            |it| settings.folder.join("../".repeat(it)),
        );
        let sources = manifests
            .map(|it| &it.value)
            .filter(|it| group_and_kind(it) == ("source.toolkit.fluxcd.io", "GitRepository"));
        let entry = |it: &Value| {
            (it.str_at(&["metadata", "name"]).into(), owner_and_name(it.str_at(&["spec", "url"])))
        };
        let defined: BTreeMap<Str, String> = sources.map(entry).collect();
        let config = std::fs::read_to_string(settings.top.join(".git/config")).unwrap_or_default();
        let remotes =
            config.lines().filter_map(|it| it.trim().strip_prefix("url =")).map(owner_and_name);
        let own = remotes.chain(defined.get(OWN_SOURCE).cloned()).collect();
        Self { top: File { place, path: settings.top.clone() }, own, defined }
    }

    /// Those of `document` whose paths are folders here.
    pub fn deployers_in(&self, document: &Document) -> Vec<(File, Deployer)> {
        let (value, spec) = (&document.value, document.value.at(&["spec"]));
        match group_and_kind(value) {
            ("kustomize.toolkit.fluxcd.io", "Kustomization") => {
                let folder = self.folder_in_flux(spec.at(&["sourceRef"]), spec.str_at(&["path"]));
                Vec::from_iter(
                    folder.map(|it| (it, Deployer::Kustomization(document.part(&["spec"])))),
                )
            }
            ("helm.toolkit.fluxcd.io", "HelmRelease") => {
                let chart = spec.at(&["chart", "spec"]);
                let folder =
                    self.folder_in_flux(chart.at(&["sourceRef"]), chart.str_at(&["chart"]));
                Vec::from_iter(
                    folder.map(|it| (it, Deployer::Release(self.of_helm_release(value)))),
                )
            }
            ("argoproj.io", "Application") => {
                let sources = spec.get("source").into_iter().chain(spec.list_at(&["sources"]));
                let is_own = |it: &&Value| {
                    self.own.is_empty()
                        || self.own.contains(&owner_and_name(it.str_at(&["repoURL"])))
                };
                let deployer = |source: &Value| {
                    let folder = self.folder(source.str_at(&["path"]))?;
                    let release = self.of_application(value, source.at(&["helm"]), &folder);
                    Some((folder, Deployer::Release(release)))
                };
                sources.filter(is_own).filter_map(deployer).collect()
            }
            _ => Vec::new(),
        }
    }

    fn folder_in_flux(&self, source: &Value, path: &str) -> Option<File> {
        let name = source.str_at(&["name"]);
        let is_own = source.str_at(&["kind"]) == "GitRepository"
            && self.defined.get(name).is_none_or(|it| self.own.contains(it));
        (is_own || name == OWN_SOURCE).then(|| self.folder(path))?
    }

    /// The top is in every repository, so it is no sign that this one is meant.
    fn folder(&self, path: &str) -> Option<File> {
        self.inside(&self.top, path.trim_start_matches('/'))
            .filter(|it| it.path != self.top.path && it.path.is_dir())
    }

    fn inside(&self, start: &File, path: &str) -> Option<File> {
        File::at(start.place.join(path)).ok().filter(|it| it.path.starts_with(&self.top.path))
    }

    fn of_helm_release(&self, release: &Value) -> Release {
        let (spec, metadata) = (release.at(&["spec"]), release.at(&["metadata"]));
        let files = spec.list_at(&["chart", "spec", "valuesFiles"]).iter();
        let either = |own, other| spec.get(own).unwrap_or(metadata.at(&[other])).str_at(&[]).into();
        Release {
            values: files
                .filter_map(|it| Some(self.inside(&self.top, it.as_str()?)?.path))
                .collect(),
            inline_values: spec.get("values").map(yaml::to_string),
            name: either("releaseName", "name"),
            namespace: either("targetNamespace", "namespace"),
            ..Release::default()
        }
    }

    fn of_application(&self, application: &Value, helm: &Value, chart: &File) -> Release {
        let file = |path: &str| match path.split_once('/') {
            // `$name/` stands for the top of another of the Application's sources.
            Some((first, rest)) if first.is_empty() || first.starts_with('$') => {
                self.inside(&self.top, rest)
            }
            _ => self.inside(chart, path),
        };
        let name = helm.get("releaseName").unwrap_or(application.at(&["metadata", "name"]));
        let inline = helm.get("valuesObject").map(yaml::to_string);
        let parameter = |it: &Value| {
            format!("{}={}", it.str_at(&["name"]), it.str_at(&["value"]).replace(',', "\\,"))
        };
        Release {
            parameters: helm.list_at(&["parameters"]).iter().map(parameter).collect(),
            values: helm
                .list_at(&["valueFiles"])
                .iter()
                .filter_map(|it| Some(file(it.as_str()?)?.path))
                .collect(),
            inline_values: inline.or_else(|| helm.get("values")?.as_str().map(Into::into)),
            name: name.str_at(&[]).into(),
            namespace: application.str_at(&["spec", "destination", "namespace"]).into(),
            kube_version: helm.str_at(&["kubeVersion"]).into(),
        }
    }
}
