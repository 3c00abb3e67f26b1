//! Decides what a repository deploys: which overlays, which releases of charts, which plain files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kanon_value::{Document, Str};
use rustc_hash::FxHashMap;

use super::content::Content;
use super::deployers::{Deployer, OwnSources};
use super::helm::Chart;
use super::kustomization::{Kustomization, Kustomizations, Role};
use super::kustomize::Overlay;
use super::{File, Reason, Repository};
use crate::load::settings::{Release, Settings};

/// Something to render, and the namespace of its objects that name none.
pub(super) enum Job {
    /// A kustomization that only lists these files, which needs no tool.
    Listing(File, Vec<File>, Str),
    Kustomize(Overlay, Str),
    Helm(Chart, Release),
}

#[derive(Default)]
pub(super) struct Plan {
    pub kustomizations: Kustomizations,
    /// The folders of those that the walk found.
    pub found: BTreeSet<PathBuf>,
    pub charts: Vec<Chart>,
    /// The deployers that charts made in the round before.
    pub from_charts: Vec<Document>,
    pub sources: Option<OwnSources>,
    pub deployers: BTreeMap<PathBuf, (File, Vec<Deployer>)>,
    /// The files that hold manifests, and belong to no test.
    pub plain: Vec<(File, Content)>,
}

impl Plan {
    /// What each file is to the kustomizations that name it.
    pub fn roles(&self) -> FxHashMap<PathBuf, Role> {
        let files = self.kustomizations.sound.values().flat_map(|it| it.files());
        let mut roles = FxHashMap::default();
        for (role, file) in files {
            let known = roles.entry(file.path.clone()).or_insert(role);
            *known = if role == Role::Resource { role } else { *known };
        }
        roles
    }

    /// Leaves in `plain` what no job covers.
    pub fn overlay_jobs(&mut self, repository: &mut Repository) -> Vec<Job> {
        let roles = self.roles();
        self.plain.retain(|(file, content)| {
            let mut above = file.path.ancestors().skip(1).map(|it| self.kustomizations.has(it));
            let is_beside = above.next() == Some(true);
            // Further down, a file may be deployed by other means, unless it can only be a patch.
            let is_of_overlay = is_beside || above.any(|it| it) && content.holds_only_parts();
            let (is_named, is_listed) =
                (repository.scope.contains(&file.path), roles.contains_key(&file.path));
            if is_of_overlay && !is_named && !is_listed {
                repository.passed_over.push((file.place.clone(), Reason::Unlisted));
            }
            is_named || !(is_of_overlay || is_listed)
        });
        let mut jobs = self.flux_folders();
        jobs.extend(self.overlays(&jobs, repository));
        jobs
    }

    /// These come after the overlays, which may patch the values of a release.
    pub fn chart_jobs(&self, settings: &Settings, repository: &mut Repository) -> Vec<Job> {
        let rendered = repository.units.iter().flat_map(|it| &it.objects).map(|it| &it.document);
        let deployed = rendered.chain(self.plain.iter().flat_map(|it| &it.1.manifests));
        let deployed = deployed.chain(&self.from_charts);
        let deployers =
            deployed.flat_map(|it| self.sources.iter().flat_map(|own| own.deployers_in(it)));
        let of_deployers =
            Vec::from_iter(deployers.filter_map(|(folder, deployer)| match deployer {
                Deployer::Release(release) => Some((folder.path, release)),
                Deployer::Kustomization(_) => None,
            }));
        let mut included =
            BTreeSet::from_iter(self.kustomizations.sound.values().flat_map(|it| it.charts()));
        included.extend(self.charts.iter().flat_map(Chart::dependencies));
        let mut jobs = Vec::new();
        for chart in &self.charts {
            let among = |all: &[(PathBuf, Release)]| {
                Vec::from_iter(
                    all.iter().filter(|it| it.0 == chart.folder.path).map(|it| it.1.clone()),
                )
            };
            let releases = [among(&settings.charts), among(&of_deployers)].concat();
            if releases.is_empty() && (chart.is_library() || included.contains(&chart.folder.path))
            {
                repository.passed_over.push((chart.folder.place.clone(), Reason::Part));
            } else if releases.is_empty() {
                jobs.push(Job::Helm(chart.clone(), Release::default()));
            }
            jobs.extend(releases.into_iter().map(|release| Job::Helm(chart.clone(), release)));
        }
        jobs
    }

    fn deployers_of(&self, folder: &Path) -> &[Deployer] {
        self.deployers.get(folder).map_or(&[], |it| &it.1)
    }

    /// The namespaces that Argo CD puts a plain file in. It is empty for the default one.
    pub fn namespaces_of(&self, file: &File) -> BTreeSet<Str> {
        let deployers =
            file.path.ancestors().map(|it| self.deployers_of(it)).find(|it| !it.is_empty());
        deployers.map_or([Str::default()].into(), |it| it.iter().map(Deployer::namespace).collect())
    }

    fn with_flux(&self, folder: &File, spec: &Document, resources: Vec<File>) -> Job {
        let flux = Arc::new(Kustomization::new(folder.clone(), spec.clone()));
        let included = resources.iter().filter_map(|it| self.kustomizations.sound.get(&it.path));
        let mut tree = self.kustomizations.tree(&flux);
        tree.extend(included.flat_map(|it| self.kustomizations.tree(it)));
        Job::Kustomize(
            Overlay { folder: folder.clone(), tree, is_flux: true, resources },
            Str::default(),
        )
    }

    /// Flux changes a folder without a kustomization through one that lists all that it holds.
    fn flux_folders(&mut self) -> Vec<Job> {
        let (mut jobs, mut covered) = (Vec::new(), BTreeSet::new());
        for (path, (folder, deployers)) in
            self.deployers.iter().filter(|it| !self.kustomizations.has(it.0))
        {
            let is_outermost = |inner: &Path| {
                let between = inner.ancestors().skip(1).take_while(|it| it != path);
                inner.starts_with(path)
                    && between.into_iter().all(|it| !self.kustomizations.has(it))
            };
            let folders = self.found.iter().filter_map(|it| self.kustomizations.sound.get(it));
            let folders = folders.filter(|it| !it.is_component()).map(|it| &it.folder);
            let files = self.plain.iter().filter(|it| it.1.errors.is_empty()).map(|it| &it.0);
            let resources =
                Vec::from_iter(files.chain(folders).filter(|it| is_outermost(&it.path)).cloned());
            for spec in
                deployers.iter().filter_map(Deployer::changes).filter(|_| !resources.is_empty())
            {
                covered.extend(resources.iter().map(|it| it.path.clone()));
                jobs.push(self.with_flux(folder, spec, resources.clone()));
            }
        }
        self.plain.retain(|it| !covered.contains(&it.0.path));
        jobs
    }

    /// Those that nothing includes, and those that Flux or Argo CD name.
    fn overlays(&self, earlier: &[Job], repository: &mut Repository) -> Vec<Job> {
        let all = &self.kustomizations;
        let found = Vec::from_iter(self.found.iter().filter_map(|it| all.sound.get(it)));
        let included =
            BTreeSet::from_iter(all.sound.values().flat_map(|it| it.folders()).map(|it| &it.path));
        let mut reached = BTreeSet::from_iter(earlier.iter().flat_map(Job::layers));
        let mut jobs = Vec::new();
        // The second round finds those that only include each other, or that an unused component does.
        for is_first in [true, false] {
            for root in found.iter().filter(|it| !it.is_component()) {
                let (path, deployers) = (&root.folder.path, self.deployers_of(&root.folder.path));
                let is_left = !reached.contains(path) && (!is_first || !included.contains(path));
                let own = match deployers {
                    [] if is_left => vec![self.overlay(root, Str::default())],
                    _ if is_first => {
                        Vec::from_iter(deployers.iter().map(|it| match it.changes() {
                            Some(spec) => {
                                self.with_flux(&root.folder, spec, vec![root.folder.clone()])
                            }
                            None => self.overlay(root, it.namespace()),
                        }))
                    }
                    _ => Vec::new(),
                };
                if !own.is_empty() {
                    reached.extend(all.tree(root).iter().map(|it| it.folder.path.clone()));
                }
                reached.extend(own.iter().flat_map(Job::layers));
                jobs.extend(own);
            }
        }
        let unused = found.iter().filter(|it| !reached.contains(&it.folder.path));
        repository.passed_over.extend(unused.map(|it| (it.folder.place.clone(), Reason::Part)));
        jobs
    }

    pub fn overlay(&self, root: &Arc<Kustomization>, namespace: Str) -> Job {
        let (tree, folder) = (self.kustomizations.tree(root), root.folder.clone());
        // Kustomize has a word to say about a folder that is broken, or included twice.
        let included = Vec::from_iter(tree.iter().flat_map(|it| it.folders()));
        let is_simple = included.len() + 1 == tree.len()
            && included.into_iter().all(|it| it.path != folder.path);
        if is_simple && tree.iter().all(|it| it.only_lists()) {
            let files = tree.iter().flat_map(|it| it.files()).map(|it| it.1.clone()).collect();
            return Job::Listing(folder, files, namespace);
        }
        Job::Kustomize(
            Overlay { resources: vec![folder.clone()], folder, tree, is_flux: false },
            namespace,
        )
    }
}

impl Job {
    fn layers(&self) -> Vec<PathBuf> {
        let Self::Kustomize(overlay, _) = self else { return Vec::new() };
        overlay.tree.iter().map(|it| it.folder.path.clone()).collect()
    }
}
