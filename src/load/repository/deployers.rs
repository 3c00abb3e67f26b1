//! What Flux and Argo CD are told about the repository's own folders.

use kanon_value::{Document, Str, Value, yaml};

use super::File;
use super::kustomize::FLUX_FIELDS;
use crate::load::Place;
use crate::load::settings::{Release, Settings};

pub(super) enum Deployer {
    /// The `spec` of a Kustomization.
    Flux(Document),
    /// An Application. Its namespace counts for a folder of any sort.
    Argo(Release),
}

impl Deployer {
    /// Those of `document` whose paths are folders here. The top is in every repository, so it is no
    /// sign that this one is meant.
    pub fn all_in(document: &Document, top: &Place, settings: &Settings) -> Vec<(File, Self)> {
        let folder_at = |source: &Value| {
            let folder =
                File::at(top.join(source.str_at(&["path"]).trim_start_matches('/'))).ok()?;
            let is_inside = folder.path.starts_with(&settings.top) && folder.path != settings.top;
            Some(folder).filter(|it| is_inside && it.path.is_dir())
        };
        let (value, spec) = (&document.value, document.value.at(&["spec"]));
        match (value.str_at(&["apiVersion"]).split('/').next(), value.str_at(&["kind"])) {
            (Some("kustomize.toolkit.fluxcd.io"), "Kustomization") => {
                Vec::from_iter(folder_at(spec).map(|it| (it, Self::Flux(document.part(&["spec"])))))
            }
            (Some("argoproj.io"), "Application") => {
                let sources = spec.get("source").into_iter().chain(spec.list_at(&["sources"]));
                let deployer = |source| {
                    let folder = folder_at(source)?;
                    let release = release_of(value, source.at(&["helm"]), &folder, top, settings);
                    Some((folder, Self::Argo(release)))
                };
                sources.filter_map(deployer).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The `spec` of a Flux Kustomization that changes what its folder holds.
    pub fn changes(&self) -> Option<&Document> {
        let Self::Flux(spec) = self else { return None };
        let mut keys = FLUX_FIELDS.iter().chain(&["components", "targetNamespace"]);
        keys.any(|key| spec.value.get(key).is_some()).then_some(spec)
    }

    /// For the objects that name none.
    pub fn namespace(&self) -> Str {
        if let Self::Argo(release) = self { release.namespace.clone() } else { Str::default() }
    }
}

fn release_of(
    application: &Value,
    helm: &Value,
    chart: &File,
    top: &Place,
    settings: &Settings,
) -> Release {
    let file = |path: &str| {
        // `$name/` stands for the top of another of the Application's sources.
        let from_top = path
            .strip_prefix('$')
            .unwrap_or(path)
            .split_once('/')
            .filter(|_| path.starts_with(['$', '/']));
        let place = from_top.map_or_else(|| chart.place.join(path), |(_, rest)| top.join(rest));
        place.canonical().ok().filter(|it| it.starts_with(&settings.top))
    };
    let name = helm.get("releaseName").unwrap_or(application.at(&["metadata", "name"]));
    let inline = helm.get("valuesObject").map(yaml::to_string);
    let parameter = |it: &Value| {
        format!("{}={}", it.str_at(&["name"]), it.str_at(&["value"]).replace(',', "\\,"))
    };
    Release {
        parameters: helm.list_at(&["parameters"]).iter().map(parameter).collect(),
        values: helm.list_at(&["valueFiles"]).iter().filter_map(|it| file(it.as_str()?)).collect(),
        inline_values: inline.or_else(|| helm.get("values")?.as_str().map(Into::into)),
        name: name.str_at(&[]).into(),
        namespace: application.str_at(&["spec", "destination", "namespace"]).into(),
        kube_version: helm.str_at(&["kubeVersion"]).into(),
    }
}
