//! Finds what the folders of a repository deploy, and what in them is no business of kanon's.

mod content;
mod deployers;
mod fixtures;
mod helm;
mod kustomization;
mod kustomize;
mod origin;
mod plan;
mod postponed;
mod survey;
mod template;
mod tool;
mod walk;

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use kanon_advisor::address::Address;
use kanon_value::{Document, Str};

use self::kustomize::read_listed;
use self::origin::Origin;
use self::plan::{Job, Plan};
pub use self::postponed::read_postponed;
pub use self::walk::File;
use super::settings::Settings;
use super::{Place, Unparsed};
use crate::diagnostic::{Diagnostic, Failure, Location, Result};
use crate::headings::FOLDERS;
use crate::output::{self, Progress, text};
use crate::parallel;

#[derive(Clone, Default, clap::Args)]
pub struct FolderOptions {
    /// The settings file [default: the nearest kanon.yaml]
    #[arg(long, value_name = "FILE", help_heading = FOLDERS)]
    config: Option<PathBuf>,
    /// Files and folders to pass over, as in a .gitignore in the working directory
    #[arg(long, value_name = "PATTERN", help_heading = FOLDERS)]
    pub exclude: Vec<String>,
    /// Also read what .gitignore files name
    #[arg(long, help_heading = FOLDERS)]
    no_ignore: bool,
    /// Let kustomize fetch remote bases, and in `check`, let policies call registries and services
    #[arg(long, help_heading = FOLDERS)]
    pub allow_network: bool,
    /// Let kustomize run plugins and render charts. A repository can then run any program
    #[arg(long, help_heading = FOLDERS)]
    allow_plugins: bool,
    /// Say which files are passed over, and why
    #[arg(long, help_heading = FOLDERS)]
    pub verbose: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reading {
    /// Overlays and charts are rendered, and tests' files left out.
    Deployed,
    /// Every file that holds whole objects is read by itself.
    AsWritten,
}

/// Why a file or folder is passed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Other,
    Ignored,
    Excluded,
    Hidden,
    Link,
    Template,
    Fixture,
    Partial,
    Part,
    Unlisted,
}

impl Reason {
    /// A stable word, and a sentence.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            Self::Other => ("other", "it holds no Kubernetes manifest"),
            Self::Ignored => ("ignored", "a .gitignore names it"),
            Self::Excluded => ("excluded", "the settings or --exclude name it"),
            Self::Hidden => ("hidden", "it is in a hidden folder"),
            Self::Link => ("link", "it is a link to a folder"),
            Self::Template => ("template", "it is a template"),
            Self::Fixture => ("fixture", "it belongs to a test"),
            Self::Partial => ("partial", "a Chainsaw test takes it as a part of an object"),
            Self::Part => ("part", "it is deployed only as a part of something else"),
            Self::Unlisted => ("unlisted", "the kustomization beside it does not list it"),
        }
    }
}

#[derive(Clone)]
pub struct Object {
    pub document: Document,
    /// For one of an overlay or a chart, the base or template.
    written_in: Option<PathBuf>,
}

/// What is deployed together: a plain file, an overlay, or a release of a chart.
pub struct Unit {
    pub file: File,
    /// Of an overlay or a release, such as `charts/web with prod.yaml`.
    pub name: Option<String>,
    /// For its objects that name none. It may be empty.
    pub namespace: Str,
    pub objects: Vec<Object>,
    /// In place of `objects`, under [`Finder::may_postpone`].
    pub postponed: Vec<Unparsed>,
    origin: Origin,
}

impl Unit {
    fn of_file(
        file: File,
        namespace: Str,
        documents: Vec<Document>,
        postponed: Vec<Unparsed>,
    ) -> Self {
        let objects = documents.into_iter().map(|document| Object { document, written_in: None });
        Self {
            file,
            name: None,
            namespace,
            objects: objects.collect(),
            postponed,
            origin: Origin::Files,
        }
    }

    /// The bases and templates that its objects come from.
    pub fn sources(&self) -> impl Iterator<Item = &Path> {
        self.objects.iter().filter_map(|it| it.written_in.as_deref())
    }

    /// The line to change for a field of one of its objects.
    pub fn locate(&self, object: &Object, field: &Address) -> Location {
        self.origin.locate(object, field)
    }

    pub fn is_as_written(&self) -> bool {
        matches!(self.origin, Origin::Files)
    }

    pub fn is_chart(&self) -> bool {
        matches!(self.origin, Origin::Helm(_))
    }
}

/// A file that cannot be read, or a folder that cannot be rendered.
pub struct Problem {
    pub file: File,
    pub error: Diagnostic,
    pub is_in_rendering: bool,
    pub is_in_policy: bool,
}

impl Problem {
    fn unreadable(file: &File, error: Diagnostic, is_in_policy: bool) -> Self {
        Self { file: file.clone(), error, is_in_rendering: false, is_in_policy }
    }
}

#[derive(Default)]
pub struct Repository {
    /// The absolute paths that were searched.
    pub scope: BTreeSet<PathBuf>,
    pub units: Vec<Unit>,
    pub suites: Vec<File>,
    pub problems: Vec<Problem>,
    pub passed_over: Vec<(Place, Reason)>,
}

impl Repository {
    fn cannot_read(&mut self, file: &File, failure: Failure, is_in_policy: bool) {
        let problem = |error| Problem::unreadable(file, error, is_in_policy);
        self.problems.extend(failure.into_errors().into_iter().map(problem));
    }

    fn add_rendered(&mut self, (file, rendered): (File, Result<Unit>)) {
        let problem = |error| Problem {
            file: file.clone(),
            error,
            is_in_rendering: true,
            is_in_policy: false,
        };
        match rendered {
            Ok(unit) => self.units.push(unit),
            Err(failure) => self.problems.extend(failure.into_errors().into_iter().map(problem)),
        }
    }

    fn add_plain(&mut self, mut plan: Plan) {
        for (file, content) in std::mem::take(&mut plan.plain) {
            for (error, is_in_policy) in content.errors {
                self.cannot_read(&file, error.into(), is_in_policy);
            }
            let mut namespaces = plan.namespaces_of(&file);
            let last = namespaces.pop_last().unwrap_or_default();
            let copies = namespaces.into_iter().map(|it| {
                Unit::of_file(
                    file.clone(),
                    it,
                    content.manifests.clone(),
                    content.postponed.clone(),
                )
            });
            self.units.extend(copies);
            self.units.push(Unit::of_file(file, last, content.manifests, content.postponed));
        }
    }

    /// With the namespace of its unit, where a document has none.
    pub fn into_documents(self) -> impl Iterator<Item = (Document, Str)> {
        self.units.into_iter().flat_map(|unit| {
            unit.objects.into_iter().map(move |it| (it.document, unit.namespace.clone()))
        })
    }

    pub fn passed_over_lines(&self) -> impl Iterator<Item = String> {
        self.passed_over.iter().map(|(place, reason)| {
            format!("passed over {}: {}", text::line(&place.to_string()), reason.describe().1)
        })
    }
}

const MOST_ROUNDS: usize = 8;

pub struct Finder {
    pub options: FolderOptions,
    pub settings: Settings,
    /// Whether plain files of ordinary manifests are left unparsed.
    pub may_postpone: bool,
}

impl Finder {
    /// With the settings that count at `start`.
    pub fn new(options: &FolderOptions, start: &Place) -> Result<Self> {
        Ok(Self {
            options: options.clone(),
            settings: Settings::find(start, options.config.as_deref())?,
            may_postpone: false,
        })
    }

    pub fn find(&self, places: &[Place], reading: Reading) -> Result<Repository> {
        self.search(places, reading, false)
    }

    /// With `is_whole`, a kustomization in the one folder is all that counts, as for `kubectl apply -k`.
    pub fn search(&self, places: &[Place], reading: Reading, is_whole: bool) -> Result<Repository> {
        // A chart may make the Applications that say how other folders are deployed.
        let mut known: Vec<Document> = Vec::new();
        for _ in 0..MOST_ROUNDS {
            let (found, made) = self.search_with(places, reading, is_whole, known.clone())?;
            if made.iter().map(|it| &it.value).eq(known.iter().map(|it| &it.value)) {
                return Ok(found);
            }
            known = made;
        }
        Err(Failure::new(format!("charts deploy each other more than {MOST_ROUNDS} levels deep")))
    }

    /// Also returns the Applications and the like that charts made for the repository's own folders.
    fn search_with(
        &self,
        places: &[Place],
        reading: Reading,
        is_whole: bool,
        from_charts: Vec<Document>,
    ) -> Result<(Repository, Vec<Document>)> {
        let mut found = Repository::default();
        let files = walk::files(self, places, &mut found)?;
        let plan = Plan { from_charts, ..Plan::default() };
        let mut plan = survey::survey(self, files, reading, plan, &mut found);
        if reading == Reading::Deployed {
            let own = found.scope.first().and_then(|it| plan.kustomizations.sound.get(it));
            if let Some(own) = own.filter(|it| is_whole && !it.is_component()) {
                self.render_all(vec![plan.overlay(own, Str::default())], "overlays", &mut found);
                plan.plain.clear();
            } else {
                self.render_all(plan.overlay_jobs(&mut found), "overlays", &mut found);
                self.render_all(plan.chart_jobs(&self.settings, &mut found), "charts", &mut found);
                for (folder, errors) in
                    std::mem::take(&mut plan.kustomizations.broken).into_values()
                {
                    errors
                        .into_iter()
                        .for_each(|it| found.add_rendered((folder.clone(), Err(it.into()))));
                }
            }
        }
        let charts = found.units.iter().filter(|it| it.is_chart());
        let deploys =
            |it: &&Document| plan.sources.iter().any(|own| !own.deployers_in(it).is_empty());
        let made = charts
            .flat_map(|it| &it.objects)
            .map(|it| &it.document)
            .filter(deploys)
            .cloned()
            .collect();
        found.add_plain(plan);
        found.units.sort_by(|a, b| a.file.path.cmp(&b.file.path));
        found.passed_over.sort_by_cached_key(|it| it.0.to_string());
        Ok((found, made))
    }

    fn render_all(&self, jobs: Vec<Job>, noun: &'static str, found: &mut Repository) {
        let progress = Mutex::new(Progress::new(noun, Some(jobs.len())));
        let rendered = parallel::each(jobs, |job| {
            let rendered = self.render(job);
            progress.lock().iter_mut().for_each(|it| it.advance());
            rendered
        });
        rendered.into_iter().for_each(|it| found.add_rendered(it));
    }

    fn render(&self, job: Job) -> (File, Result<Unit>) {
        let file = match &job {
            Job::Listing(folder, ..) => folder.clone(),
            Job::Kustomize(overlay, _) => overlay.folder.clone(),
            Job::Helm(chart, _) => chart.folder.clone(),
        };
        let name = self.settings.name_of(&file.path);
        let output = format!("{} (rendered)", file.place);
        let unit = |name, namespace, objects, origin| Unit {
            file: file.clone(),
            name: Some(name),
            namespace,
            objects,
            postponed: Vec::new(),
            origin,
        };
        let rendered = match job {
            Job::Listing(_, files, namespace) => {
                read_listed(&files).map(|objects| unit(name, namespace, objects, Origin::Files))
            }
            Job::Kustomize(overlay, namespace) => overlay.render(self, output).map(|objects| {
                unit(name, namespace, objects, Origin::Kustomize(overlay, Default::default()))
            }),
            Job::Helm(chart, release) => {
                let values =
                    Vec::from_iter(release.values.iter().map(|it| self.settings.name_of(it)));
                let name = if values.is_empty() {
                    name
                } else {
                    format!("{name} with {}", values.join(" and "))
                };
                let objects = chart.render(&release, self, output);
                objects.map(|objects| unit(name, release.namespace, objects, Origin::Helm(chart)))
            }
        };
        (file, rendered)
    }
}

impl FolderOptions {
    /// What one folder holds, for a command that is not about the whole repository.
    pub fn open(&self, folder: &Place, reading: Reading, is_whole: bool) -> Result<Repository> {
        let found =
            Finder::new(self, folder)?.search(std::slice::from_ref(folder), reading, is_whole)?;
        if self.verbose {
            let mut notes = output::stderr();
            found.passed_over_lines().try_for_each(|line| writeln!(notes, "{line}"))?;
        }
        Ok(found)
    }
}
