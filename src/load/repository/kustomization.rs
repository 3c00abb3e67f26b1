//! Kustomizations, and the files and folders that each one names.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kanon_value::{Document, FieldPath, Value};

use super::File;
use crate::diagnostic::{Diagnostic, Failure, Result};

pub(super) const FILE_NAMES: [&str; 3] =
    ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// Where a kustomization names files. `*` is each item of a list.
const REFERENCES: [(&str, Role); 19] = [
    ("resources.*", Role::Resource),
    ("bases.*", Role::Resource),
    ("components.*", Role::Resource),
    ("patchesStrategicMerge.*", Role::Input),
    ("patches.*", Role::Input),
    ("patches.*.path", Role::Input),
    ("patchesJson6902.*.path", Role::Input),
    ("replacements.*.path", Role::Input),
    ("configMapGenerator.*.files.*", Role::Input),
    ("configMapGenerator.*.envs.*", Role::Input),
    ("secretGenerator.*.files.*", Role::Input),
    ("secretGenerator.*.envs.*", Role::Input),
    ("helmCharts.*.valuesFile", Role::Input),
    ("configurations.*", Role::Input),
    ("crds.*", Role::Input),
    ("openapi.path", Role::Input),
    ("generators.*", Role::Plugin),
    ("transformers.*", Role::Plugin),
    ("validators.*", Role::Plugin),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Resource,
    /// A patch, or something else that is no manifest by itself.
    Input,
    /// The configuration of a plugin, which may name further files.
    Plugin,
}

pub(super) enum Target {
    File(File),
    Folder(File),
    Remote,
    Missing(Diagnostic),
}

pub(super) struct Reference {
    pub role: Role,
    pub field: FieldPath,
    pub target: Target,
}

pub(super) struct Kustomization {
    pub folder: File,
    pub document: Document,
    pub references: Vec<Reference>,
}

impl Kustomization {
    /// `None` if `folder` has none. Flux has a kind of the same name, which is a manifest.
    fn read(folder: &File) -> Option<Result<Self>> {
        let file = FILE_NAMES.iter().map(|it| folder.child(it)).find(|it| it.path.is_file())?;
        let is_flux = |it: &Document| it.value.str_at(&["apiVersion"]).contains("fluxcd.io");
        let document = match file.place.documents() {
            Ok(documents) if documents.iter().any(is_flux) => return None,
            Ok(documents) => documents.into_iter().next(),
            Err(failure) => return Some(Err(failure)),
        };
        let document = document.ok_or_else(|| Failure::new(format!("{} is empty", file.place)));
        Some(document.map(|it| Self::new(folder.clone(), it)))
    }

    /// `document` has a kustomization's fields, whose paths start at `folder`.
    pub fn new(folder: File, document: Document) -> Self {
        let mut references = Vec::new();
        for (pattern, role) in REFERENCES {
            let keys = Vec::from_iter(pattern.split('.'));
            visit(&document.value, &keys, &mut FieldPath::root(), &mut |field, text| {
                // A generator's file may be `KEY=PATH`, and a patch may be written in place.
                let text = if keys.contains(&"files") {
                    text.rsplit('=').next().unwrap_or(text)
                } else {
                    text
                };
                if !text.contains('\n') {
                    references.push(Reference {
                        role,
                        field: field.clone(),
                        target: resolve(&folder, text),
                    });
                }
            });
        }
        Self { folder, document, references }
    }

    pub fn is_component(&self) -> bool {
        self.document.value.str_at(&["kind"]) == "Component"
    }

    /// Whether it changes nothing in the manifests that it lists.
    pub fn only_lists(&self) -> bool {
        let mut fields = self.document.value.as_map().into_iter().flatten();
        let is_local = |it: &Reference| matches!(it.target, Target::File(_) | Target::Folder(_));
        fields.all(|(key, _)| {
            matches!(key.as_str(), "apiVersion" | "kind" | "metadata" | "resources")
        }) && self.document.value.list_at(&["resources"]).len() == self.references.len()
            && self.document.value.at(&["resources"]).as_list().is_some()
            && self.references.iter().all(is_local)
    }

    pub fn folders(&self) -> impl Iterator<Item = &File> {
        self.references.iter().filter_map(|it| match &it.target {
            Target::Folder(folder) => Some(folder),
            _ => None,
        })
    }

    pub fn files(&self) -> impl Iterator<Item = (Role, &File)> {
        self.references.iter().filter_map(|it| match &it.target {
            Target::File(file) => Some((it.role, file)),
            _ => None,
        })
    }

    /// The folders of the charts that it renders itself.
    pub fn charts(&self) -> impl Iterator<Item = PathBuf> {
        let value = &self.document.value;
        let home = value.at(&["helmGlobals", "chartHome"]).as_str().unwrap_or("charts");
        let charts = value.list_at(&["helmCharts"]).iter().map(|it| it.str_at(&["name"]));
        charts.filter_map(move |name| self.folder.place.join(home).join(name).canonical().ok())
    }
}

fn visit(
    value: &Value,
    keys: &[&str],
    path: &mut FieldPath,
    found: &mut dyn FnMut(&FieldPath, &str),
) {
    match keys.split_first() {
        None => value.as_str().into_iter().for_each(|text| found(path, text)),
        Some((&"*", rest)) => {
            for (index, item) in value.list_at(&[]).iter().enumerate() {
                visit(item, rest, &mut path.join(index), found);
            }
        }
        Some((key, rest)) => {
            if let Some(field) = value.get(key) {
                visit(field, rest, &mut path.join(*key), found);
            }
        }
    }
}

fn resolve(folder: &File, text: &str) -> Target {
    if text.contains("://") || ["git@", "git::", "github.com"].iter().any(|it| text.starts_with(it))
    {
        return Target::Remote;
    }
    match File::at(folder.place.join(text)) {
        Ok(file) if file.path.is_dir() => Target::Folder(file),
        Ok(file) => Target::File(file),
        Err(failure) => failure.into_errors().pop().map_or(Target::Remote, Target::Missing),
    }
}

/// Kustomizations by their folders.
#[derive(Default)]
pub(super) struct Kustomizations {
    pub sound: BTreeMap<PathBuf, Arc<Kustomization>>,
    pub broken: BTreeMap<PathBuf, (File, Vec<Diagnostic>)>,
}

impl Kustomizations {
    /// Adds that of `folder`, if it has one, and all that this includes.
    pub fn add(&mut self, folder: &File) {
        let mut pending = vec![folder.clone()];
        while let Some(folder) = pending.pop() {
            match Some(&folder).filter(|it| !self.has(&it.path)).and_then(Kustomization::read) {
                Some(Ok(read)) => {
                    pending.extend(read.folders().cloned());
                    self.sound.insert(folder.path, Arc::new(read));
                }
                Some(Err(failure)) => {
                    self.broken.insert(folder.path.clone(), (folder, failure.into_errors()));
                }
                None => {}
            }
        }
    }

    pub fn has(&self, folder: &Path) -> bool {
        self.sound.contains_key(folder) || self.broken.contains_key(folder)
    }

    /// `root`, and then what it includes.
    pub fn tree(&self, root: &Arc<Kustomization>) -> Vec<Arc<Kustomization>> {
        let (mut tree, mut seen, mut next) = (vec![root.clone()], BTreeSet::new(), 0);
        while let Some(current) = tree.get(next).cloned() {
            let included = current.folders().filter_map(|it| self.sound.get(&it.path));
            tree.extend(included.filter(|it| seen.insert(it.folder.path.clone())).cloned());
            next += 1;
        }
        tree
    }
}
