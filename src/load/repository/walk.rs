//! Lists the YAML and JSON files under some paths, but for those that are ignored or excluded.

use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use rustc_hash::FxHashSet;

use super::{Finder, Reason, Repository};
use crate::diagnostic::{Diagnostic, Failure, Location, Result};
use crate::load::Place;
use crate::load::place::{is_hidden, is_manifest};

pub(super) const SUITE_NAMES: [&str; 2] = ["kyverno-test.yaml", "kyverno-test.yml"];

#[derive(Clone, Debug)]
pub struct File {
    pub place: Place,
    /// Absolute, and without links. It is empty for a pipe.
    pub path: PathBuf,
}

impl File {
    pub fn at(place: Place) -> Result<Self> {
        Ok(Self { path: place.canonical()?, place })
    }

    pub(super) fn folder(&self) -> Self {
        Self { place: self.place.join(".."), path: self.path.parent().unwrap_or(&self.path).into() }
    }

    pub(super) fn child(&self, name: impl AsRef<Path>) -> Self {
        Self { place: self.place.join(&name), path: self.path.join(&name) }
    }

    pub(super) fn is_called(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.place.file_name() == *name)
    }
}

struct Walk<'a> {
    excluded: [Gitignore; 2],
    /// Those of the folders from the repository's top down, unless they do not count.
    ignores: Option<Vec<Gitignore>>,
    seen: FxHashSet<PathBuf>,
    files: Vec<File>,
    repository: &'a mut Repository,
}

/// A path that is named is read whatever ignores it. Links to folders are not followed, so the walk ends.
pub(super) fn files(
    finder: &Finder,
    places: &[Place],
    found: &mut Repository,
) -> Result<Vec<File>> {
    let (seen, files, ignores) = Default::default();
    let mut walk = Walk { excluded: exclusions(finder)?, ignores, seen, files, repository: found };
    for place in places {
        if !place.is_folder() {
            let is_pipe = place.is_stdin()
                || Path::new(&place.to_string()).metadata().is_ok_and(|it| !it.is_file());
            let path = if is_pipe { PathBuf::new() } else { place.canonical()? };
            walk.repository.scope.insert(path.clone());
            walk.add(File { place: place.clone(), path });
            continue;
        }
        let folder = File::at(place.clone())?;
        let above =
            folder.path.ancestors().skip(1).filter(|it| it.starts_with(&finder.settings.top));
        let mut ignores = Vec::from_iter(above.filter_map(gitignore_of));
        ignores.reverse();
        walk.ignores = (!finder.options.no_ignore).then_some(ignores);
        walk.repository.scope.insert(folder.path.clone());
        walk.enter(&folder, false);
    }
    Ok(walk.files)
}

/// Those of the settings, and those of the flag.
fn exclusions(finder: &Finder) -> Result<[Gitignore; 2]> {
    let build = |folder: &Path, patterns: &mut dyn Iterator<Item = (&str, Option<Location>)>| {
        let mut builder = GitignoreBuilder::new(folder);
        for (pattern, at) in patterns {
            // To git `./a` matches nothing, and people mean `/a`.
            let pattern =
                pattern.strip_prefix('.').filter(|it| it.starts_with('/')).unwrap_or(pattern);
            builder.add_line(None, pattern).map_err(|error| Diagnostic::error(error).at(at))?;
        }
        builder.build().map_err(Failure::new)
    };
    let mut written =
        finder.settings.exclude.iter().map(|(it, at)| (it.as_str(), Some(at.clone())));
    let mut given = finder.options.exclude.iter().map(|it| (it.as_str(), None));
    Ok([
        build(&finder.settings.root, &mut written)?,
        build(&Place::new(".").canonical()?, &mut given)?,
    ])
}

/// Like git, this passes over a line that is no pattern.
fn gitignore_of(folder: &Path) -> Option<Gitignore> {
    Some(folder.join(".gitignore")).filter(|it| it.is_file()).map(|it| Gitignore::new(it).0)
}

impl Walk<'_> {
    fn add(&mut self, file: File) {
        if file.path.as_os_str().is_empty() || self.seen.insert(file.path.clone()) {
            self.files.push(file);
        }
    }

    fn why_not(&self, path: &Path, is_folder: bool) -> Option<Reason> {
        let mut verdicts =
            self.ignores.iter().flatten().rev().map(|it| it.matched(path, is_folder));
        if self.excluded.iter().any(|it| it.matched(path, is_folder).is_ignore()) {
            Some(Reason::Excluded)
        } else {
            verdicts.find(|it| !it.is_none()).filter(|it| it.is_ignore()).map(|_| Reason::Ignored)
        }
    }

    /// A hidden folder is searched only for suites.
    fn enter(&mut self, folder: &File, is_in_hidden: bool) {
        let entries = match folder.place.entries() {
            Ok(entries) => entries,
            Err(failure) => return self.repository.cannot_read(folder, failure, false),
        };
        let depth = self.ignores.as_ref().map_or(0, Vec::len);
        self.ignores.iter_mut().for_each(|it| it.extend(gitignore_of(&folder.path)));
        for (name, file_type) in entries {
            let (mut file, is_folder) = (folder.child(&name), file_type.is_dir());
            let is_linked_folder = file_type.is_symlink() && file.path.is_dir();
            let is_wanted = is_manifest(name.as_ref()) || name == "Kustomization";
            if name == ".git" || !(is_folder || is_linked_folder || is_wanted) {
                continue;
            }
            let reason = match self.why_not(&file.path, is_folder) {
                Some(reason) => Some(reason),
                None if is_linked_folder => Some(Reason::Link),
                None if is_folder => {
                    self.enter(&file, is_in_hidden || is_hidden(&name));
                    None
                }
                None if is_in_hidden && !file.is_called(&SUITE_NAMES) => Some(Reason::Hidden),
                None => {
                    if file_type.is_symlink() {
                        file.path = file.place.canonical().unwrap_or(file.path);
                    }
                    self.add(file);
                    continue;
                }
            };
            self.repository.passed_over.extend(reason.map(|it| (file.place, it)));
        }
        self.ignores.iter_mut().for_each(|it| it.truncate(depth));
    }
}
