//! Sorts the files of a walk into suites, kustomizations, charts, manifests and the rest.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use kanon_value::Document;

use super::content::Content;
use super::deployers::OwnSources;
use super::fixtures::Fixtures;
use super::helm::{Chart, OWN_FOLDERS};
use super::kustomization::{FILE_NAMES, Role};
use super::plan::Plan;
use super::walk::SUITE_NAMES;
use super::{File, Finder, Reading, Reason, Repository};
use crate::parallel;

pub(super) fn survey(
    finder: &Finder,
    mut files: Vec<File>,
    reading: Reading,
    mut plan: Plan,
    found: &mut Repository,
) -> Plan {
    let named = found.scope.clone();
    take_charts(&mut files, &mut plan, reading, found);
    for folder in files.iter().filter(|it| it.is_called(&FILE_NAMES)).map(File::folder) {
        plan.kustomizations.add(&folder);
        plan.found.insert(folder.path);
    }
    // A file that is named may be the patch of a kustomization that is not.
    for file in files.iter().filter(|it| named.contains(&it.path) && it.path.is_file()) {
        [file.folder(), file.folder().folder()].iter().for_each(|it| plan.kustomizations.add(it));
    }
    files.retain(|it| !(it.is_called(&FILE_NAMES) && plan.kustomizations.has(&it.folder().path)));
    let contents = parallel::map(&files, |file| Content::read(file, finder.may_postpone));
    let mut fixtures = Fixtures::default();
    let roles = plan.roles();
    let files = Vec::from_iter(files.into_iter().zip(contents).filter(|(file, content)| {
        content.others.iter().for_each(|it| fixtures.add_cluster_test(file, it));
        let is_suite = file.is_called(&SUITE_NAMES) || content.others.iter().any(is_suite);
        if is_suite {
            file.place.documents().iter().flatten().for_each(|it| fixtures.add_suite(file, it));
            found.suites.push(file.clone());
        }
        !is_suite
    }));
    for (file, content) in files {
        let of_test = fixtures.role_of(&file.path).filter(|_| !named.contains(&file.path));
        let reason = match roles.get(&file.path) {
            Some(Role::Resource) => None,
            Some(Role::Input | Role::Plugin)
                if reading == Reading::Deployed && !named.contains(&file.path) =>
            {
                continue;
            }
            Some(Role::Input | Role::Plugin) => Some(Reason::Part),
            None => of_test.filter(|it| *it == Reason::Partial || reading == Reading::Deployed),
        };
        let is_listed =
            roles.get(&file.path) == Some(&Role::Resource) && reading == Reading::Deployed;
        match content.why_not_manifests().or(reason) {
            Some(_) if is_listed => {}
            Some(reason) => found.passed_over.push((file.place, reason)),
            None => plan.plain.push((file, content)),
        }
    }
    if reading == Reading::Deployed {
        add_deployers(finder, &mut plan);
    }
    plan
}

fn is_suite(document: &Document) -> bool {
    document.value.str_at(&["kind"]) == "Test"
        && document.value.str_at(&["apiVersion"]).starts_with("cli.kyverno.io/")
}

/// Takes the charts' own files out of `files`.
fn take_charts(files: &mut Vec<File>, plan: &mut Plan, reading: Reading, found: &mut Repository) {
    let is_chart = |it: &File| it.is_called(&["Chart.yaml"]);
    let folders = BTreeSet::<PathBuf>::from_iter(
        files.iter().filter(|it| is_chart(it)).map(|it| it.folder().path),
    );
    let is_own = |path: &Path| {
        let mut above =
            path.ancestors().skip(1).filter(|it| OWN_FOLDERS.iter().any(|name| it.ends_with(name)));
        !folders.is_empty()
            && above.any(|it| it.parent().is_some_and(|chart| folders.contains(chart)))
    };
    for file in files.extract_if(.., |it| is_own(&it.path) || is_chart(it)) {
        if reading == Reading::AsWritten {
            found.passed_over.push((file.place, Reason::Template));
        } else if !is_own(&file.path) {
            match file.place.document() {
                Ok(Some(document)) => plan.charts.push(Chart { folder: file.folder(), document }),
                Ok(None) => found.passed_over.push((file.place, Reason::Other)),
                // The template of a chart, as a project generator keeps one.
                Err(_) if file.place.source().is_ok_and(|it| it.text().contains("{{")) => {
                    found.passed_over.push((file.place, Reason::Template));
                }
                Err(failure) => found.cannot_read(&file, failure, false),
            }
        }
    }
}

fn add_deployers(finder: &Finder, plan: &mut Plan) {
    let manifests = plan.plain.iter().flat_map(|it| &it.1.manifests).chain(&plan.from_charts);
    let sources = OwnSources::new(&finder.settings, manifests.clone());
    for (folder, deployer) in manifests.flat_map(|it| sources.deployers_in(it)) {
        let components =
            deployer.changes().map(|it| it.value.list_at(&["components"])).unwrap_or_default();
        for component in
            components.iter().flat_map(|it| File::at(folder.place.join(it.str_at(&[]))))
        {
            plan.kustomizations.add(&component);
        }
        plan.deployers.entry(folder.path.clone()).or_insert((folder, Vec::new())).1.push(deployer);
    }
    plan.sources = Some(sources);
}
