//! Renders an overlay with `kustomize`, which is asked to say where each object came from.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use kanon_advisor::workload::label;
use kanon_api::meta::ObjectReference;
use kanon_engine::{GroupVersionKind, ObjectName};
use kanon_value::{Document, FieldPath, Map, Source, Value, value, yaml};
use rustc_hash::FxHashSet;

use super::kustomization::{Kustomization, Role, Target};
use super::tool::{self, ToolError};
use super::{File, Finder, Object};
use crate::diagnostic::{Diagnostic, Failure, Location, Result};
use crate::load::Unparsed;
use crate::load::place::clean;

const ORIGIN: [&str; 3] = ["metadata", "annotations", "config.kubernetes.io/origin"];
/// What a Flux Kustomization hands on to kustomize as it is.
pub(super) const FLUX_FIELDS: [&str; 4] = ["images", "namePrefix", "nameSuffix", "patches"];

/// What to build.
pub(super) struct Overlay {
    pub folder: File,
    /// The outermost first. That may be the `spec` of a Flux Kustomization.
    pub tree: Vec<Arc<Kustomization>>,
    pub is_flux: bool,
    /// The folder itself, or for Flux, what it holds.
    pub resources: Vec<File>,
}

impl Overlay {
    pub fn render(&self, finder: &Finder, name: String) -> Result<Vec<Object>> {
        self.check_references(finder)?;
        let failed = |cause: &dyn std::fmt::Display| {
            let start = self.tree.first().map(|it| Location::of(&it.document, &FieldPath::root()));
            Diagnostic::error(format!("cannot render {}: {cause}", self.folder.place)).at(start)
        };
        let scratch = tempfile::tempdir().map_err(|error| failed(&error))?;
        let home = scratch.path().canonicalize().map_err(|error| failed(&error))?;
        std::fs::write(home.join("kustomization.yaml"), yaml::to_string(&self.wrapper(&home)))
            .map_err(|error| failed(&error))?;
        let source = self.build(finder, &home, name).map_err(|error| match error {
            ToolError::NotInstalled => failed(&"neither kustomize nor kubectl is on the PATH")
                .help("install one of them, or exclude the folder"),
            ToolError::Failed(cause) => {
                let error = self
                    .unknown_field(&cause)
                    .unwrap_or_else(|| failed(&innermost(&cause, &finder.settings.top)));
                let needs_plugins = ["--enable-helm", "plugins disabled", "unable to find plugin"];
                match needs_plugins.iter().any(|it| cause.contains(it))
                    && !finder.options.allow_plugins
                {
                    true => error.help("if you trust the repository, add --allow-plugins"),
                    false => error,
                }
            }
        })?;
        let documents =
            Failure::gather(Unparsed::all_in(&source).iter().map(Unparsed::parse_items))?;
        Ok(documents.into_iter().flatten().map(|it| with_origin(it, &home)).collect())
    }

    fn unknown_field(&self, error: &str) -> Option<Diagnostic> {
        let (name, _) = error.split_once("unknown field \"")?.1.split_once('"')?;
        let layer = self.tree.iter().find(|it| it.document.value.get(name).is_some())?;
        let error = Diagnostic::error(format!("a kustomization has no field `{name}`"));
        Some(error.at(Location::of(&layer.document, &FieldPath::of(&[name]))))
    }

    /// Says what is missing or remote at its own line, which kustomize would not.
    fn check_references(&self, finder: &Finder) -> Result<()> {
        let is_closed = !finder.options.allow_network;
        let remote = || {
            Diagnostic::error("this is fetched from the network")
                .help("add --allow-network, or keep a copy in the repository")
        };
        Failure::check(self.tree.iter().flat_map(|layer| {
            layer.references.iter().filter_map(move |reference| {
                let error = match &reference.target {
                    Target::Missing(error) => error.clone(),
                    Target::Remote if is_closed => remote(),
                    Target::File(file)
                        if is_closed && reference.role == Role::Plugin && names_url(file) =>
                    {
                        remote()
                    }
                    _ => return None,
                };
                Some(error.at(Location::of(&layer.document, &reference.field)))
            })
        }))
    }

    /// A kustomization in `home` that includes this one, so that the user's files stay as they are.
    fn wrapper(&self, home: &Path) -> Value {
        // Kustomize takes no absolute path of a folder.
        let from_home = |file: &File| {
            let up = home.components().skip(1).map(|_| Component::ParentDir);
            let path: PathBuf = up.chain(file.path.components().skip(1)).collect();
            Value::from(path.to_string_lossy().as_ref())
        };
        let resources = Value::from_iter(self.resources.iter().map(from_home));
        let mut wrapper = value!({"buildMetadata": ["originAnnotations"], "resources": resources});
        if let Some(flux) = self.tree.first().filter(|_| self.is_flux) {
            let spec = &flux.document.value;
            for (from, to) in
                FLUX_FIELDS.map(|it| (it, it)).into_iter().chain([("targetNamespace", "namespace")])
            {
                spec.get(from).inspect(|it| wrapper.set_at(&[to], (*it).clone()));
            }
            wrapper.set_at(&["components"], Value::from_iter(flux.folders().map(from_home)));
        }
        wrapper
    }

    /// Flux and Argo CD let a kustomization read files outside its folder. That is safe if all that
    /// it reads is known, and in the repository.
    fn may_read_outside_folders(&self, top: &Path) -> bool {
        let named = self.tree.iter().flat_map(|it| it.files()).map(|(_, file)| file);
        let is_closed = |layer: &Arc<Kustomization>| {
            let open = ["generators", "transformers", "validators", "helmCharts"];
            layer
                .references
                .iter()
                .all(|it| it.role != Role::Plugin && !matches!(it.target, Target::Remote))
                && open.iter().all(|key| layer.document.value.get(key).is_none())
        };
        named.chain(&self.resources).all(|it| it.path.starts_with(top))
            && self.tree.iter().all(is_closed)
    }

    fn build(&self, finder: &Finder, home: &Path, name: String) -> Result<Arc<Source>, ToolError> {
        let has_own_files = |layer: &Arc<Kustomization>| {
            layer.files().all(|(_, it)| it.path.starts_with(&layer.folder.path))
        };
        let stays_inside =
            self.tree.iter().all(has_own_files) && self.resources.iter().all(|it| it.path.is_dir());
        let is_unrestricted = !stays_inside && self.may_read_outside_folders(&finder.settings.top);
        let run = |program: &str, command: &str, plugins: &[&str]| {
            let mut arguments = vec![OsStr::new(command), home.as_os_str()];
            arguments.extend(
                is_unrestricted.then_some(OsStr::new("--load-restrictor=LoadRestrictionsNone")),
            );
            arguments
                .extend(plugins.iter().filter(|_| finder.options.allow_plugins).map(OsStr::new));
            tool::run(program, &arguments, finder.options.allow_network, name.clone())
        };
        match run(
            "kustomize",
            "build",
            &["--enable-helm", "--enable-alpha-plugins", "--enable-exec"],
        ) {
            Err(ToolError::NotInstalled) => {
                run("kubectl", "kustomize", &["--enable-helm", "--enable-alpha-plugins"])
            }
            done => done,
        }
    }
}

/// The objects of a kustomization that only lists `files`. Kustomize refuses two of one name.
pub(super) fn read_listed(files: &[File]) -> Result<Vec<Object>> {
    let read = |file: &File| {
        let documents = file.place.items()?;
        Ok(Vec::from_iter(
            documents
                .into_iter()
                .map(|document| Object { document, written_in: Some(file.path.clone()) }),
        ))
    };
    let (objects, mut seen) = (
        Vec::from_iter(Failure::gather(files.iter().map(read))?.into_iter().flatten()),
        FxHashSet::default(),
    );
    let documents = objects
        .iter()
        .map(|it| &it.document)
        .filter(|it| !ObjectName::of(&it.value).name.is_empty());
    let repeated = documents
        .filter(|it| !seen.insert((GroupVersionKind::of(&it.value), ObjectName::of(&it.value))));
    Failure::check(repeated.map(|it| {
        let error =
            format!("the kustomization lists {} twice", label(&ObjectReference::of(&it.value)));
        Diagnostic::error(error)
            .at(Location::of(it, &FieldPath::of(&["metadata", "name"])).unquoted())
    }))?;
    Ok(objects)
}

/// Whether the configuration of a built-in plugin has it read a file from a URL.
fn names_url(file: &File) -> bool {
    let is_url = |it: &Value| it.get("path").unwrap_or(it).str_at(&[]).contains("://");
    file.place.documents().iter().flatten().any(|Document { value, .. }| {
        let lists = ["paths", "files", "envs", "replacements"].map(|key| value.list_at(&[key]));
        is_url(value) || lists.concat().iter().any(is_url)
    })
}

/// Kustomize repeats the way down at each level, with absolute paths.
fn innermost(error: &str, top: &Path) -> String {
    let last =
        error.rsplit_once("recursed accumulation of path '").and_then(|it| it.1.split_once("': "));
    // The wrapper reaches the repository by climbing to the root.
    let top = format!("{}/", top.display());
    last.map_or(error, |it| it.1).split(&top).map(|it| it.trim_end_matches(['.', '/'])).collect()
}

fn with_origin(mut document: Document, home: &Path) -> Object {
    let origin = document.value.remove_at(&ORIGIN).unwrap_or_default();
    if document.value.at(&["metadata", "annotations"]).as_map().is_some_and(Map::is_empty) {
        document.value.remove_at(&["metadata", "annotations"]);
    }
    let origin = yaml::parse(origin.str_at(&[])).unwrap_or_default();
    let path = origin.get("path").or(origin.get("configuredIn")).and_then(Value::as_str);
    let path = path.filter(|_| origin.get("repo").is_none()).map(|it| clean(&home.join(it)));
    Object { document, written_in: path.map(|it| it.canonicalize().unwrap_or(it)) }
}
