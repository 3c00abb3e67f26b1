//! `kanon.yaml`: what a repository says about how it is checked.

use std::path::{Path, PathBuf};

use kanon_value::Str;

use super::{Fields, Place, Written};
use crate::diagnostic::{Diagnostic, Failure, Location, Result};

pub const FILE_NAMES: [&str; 3] = ["kanon.yaml", "kanon.yml", ".kanon.yaml"];
const VERSION: i64 = 1;

/// One way in which a chart is installed.
#[derive(Clone, Default)]
pub struct Release {
    pub values: Vec<PathBuf>,
    /// YAML that goes on top of those files.
    pub inline_values: Option<String>,
    /// Each as `helm --set` takes it.
    pub parameters: Vec<String>,
    pub name: Str,
    pub namespace: Str,
    pub kube_version: Str,
}

/// Its paths have been found to exist.
pub struct Settings {
    /// The folder of the settings file, or else that of the repository.
    pub folder: Place,
    /// That folder, absolute.
    pub root: PathBuf,
    /// The top of the git repository, or else `root`.
    pub top: PathBuf,
    /// Whether git or a settings file marks `root` as one.
    pub is_repository: bool,
    pub paths: Vec<Place>,
    pub policies: Vec<Place>,
    pub exclude: Vec<(Str, Location)>,
    pub charts: Vec<(PathBuf, Release)>,
    pub ignore: Vec<(Str, Location)>,
}

impl Settings {
    /// From `file`, or else the nearest one in or above `start`, within its git repository.
    pub fn find(start: &Place, file: Option<&Path>) -> Result<Self> {
        let here = Place::new(".").canonical()?;
        let start = match start {
            _ if start.is_folder() => start.clone(),
            _ if start.is_stdin() => Place::new("."),
            file => file.canonical().map_or_else(|_| Place::new("."), |_| file.join("..")),
        };
        let absolute = start.canonical()?;
        let git = absolute.ancestors().find(|it| it.join(".git").exists());
        let top = git.unwrap_or(if absolute.starts_with(&here) { &here } else { &absolute });
        let upwards = absolute.ancestors().take_while(|it| it.starts_with(top));
        let shown = |path: &Path| Place::new(path.strip_prefix(&here).unwrap_or(path)).join(".");
        let mut found = upwards.flat_map(|it| FILE_NAMES.map(|name| it.join(name)));
        let file =
            file.map(Place::new).or_else(|| found.find(|it| is_settings(it)).map(|it| shown(&it)));
        let folder = file.as_ref().map_or_else(|| shown(top), |file| file.join(".."));
        let mut settings = Self {
            root: folder.canonical()?,
            folder,
            top: top.into(),
            is_repository: git.is_some() || file.is_some(),
            paths: Vec::new(),
            policies: Vec::new(),
            exclude: Vec::new(),
            charts: Vec::new(),
            ignore: Vec::new(),
        };
        file.map_or(Ok(()), |file| settings.read(&file)).map(|()| settings)
    }

    /// The same for any working directory, so that a baseline can hold it.
    pub fn name_of(&self, absolute: &Path) -> String {
        match absolute.strip_prefix(&self.root).unwrap_or(absolute).to_string_lossy() {
            empty if empty.is_empty() => ".".into(),
            name => name.replace(std::path::MAIN_SEPARATOR, "/"),
        }
    }

    fn read(&mut self, file: &Place) -> Result<()> {
        let Some(document) = file.document()? else { return Ok(()) };
        let locate = |it: &Written| Location::of(&document, &it.path);
        let ([paths, policies, exclude, ignore], charts) = Fields::of(&document, |fields| {
            fields.expect_version(VERSION);
            let charts = fields.records("charts", |chart| {
                chart.required_text("path");
                let [name, namespace, kube_version] =
                    ["release", "namespace", "kubeVersion"].map(|it| chart.text(it));
                let release = Release { name, namespace, kube_version, ..Release::default() };
                (chart.written("path"), chart.all_written("values"), release)
            });
            (["paths", "policies", "exclude", "ignore"].map(|it| fields.all_written(it)), charts)
        })?;
        let existing = |written: &Written| {
            let place = file.sibling(&written.text);
            let absolute = place.canonical().map_err(|it| it.or_at(|| locate(written)))?;
            Ok((place, absolute))
        };
        let all = |paths: &[Written]| -> Result<(Vec<Place>, Vec<PathBuf>)> {
            Ok(Failure::gather(paths.iter().map(existing))?.into_iter().unzip())
        };
        (self.paths, self.policies) = (all(&paths)?.0, all(&policies)?.0);
        for (path, values, release) in charts {
            let Some(path) = path else { continue };
            let (place, chart) = existing(&path)?;
            if !chart.join("Chart.yaml").is_file() {
                let error = Diagnostic::error(format!("{place} has no Chart.yaml"));
                return Err(error.at(locate(&path)).into());
            }
            self.charts.push((chart, Release { values: all(&values)?.1, ..release }));
        }
        [self.exclude, self.ignore] = [exclude, ignore]
            .map(|list| list.iter().map(|it| (it.text.clone(), locate(it))).collect());
        Ok(())
    }
}

/// The manifest that installs kanon may have the same name.
fn is_settings(path: &Path) -> bool {
    let is_manifest = |it: &kanon_value::Document| it.value.get("apiVersion").is_some();
    path.is_file() && !Place::new(path).documents().is_ok_and(|all| all.iter().any(is_manifest))
}
