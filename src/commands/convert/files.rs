//! The converted documents as files that can take the place of their sources.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kanon_advisor::convert::{KEY_ORDER, Written};
use kanon_engine::Compiled;
use kanon_value::{Document, FieldPath, Source, Value, yaml};

use super::{Args, Converted, suites};
use crate::commands::test::Suite;
use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::load::{Place, Unparsed};
use crate::output;

/// The text of each file, by the absolute path that it would have among the sources.
pub type Files = BTreeMap<PathBuf, String>;

pub fn laid_out(value: &Value, comments: &[(FieldPath, String)]) -> String {
    yaml::to_string_laid_out(
        value,
        &yaml::Layout { first_keys: &KEY_ORDER, last_keys: &[], comments },
    )
}

/// Each of `successors`, with the comments of `original` whose subject is first found in it.
pub fn with_comments(original: &Document, successors: &[&Written]) -> Vec<String> {
    let mut comments = original.comments();
    let text = |written: &&Written| {
        let moved = comments.extract_if(.., |(subject, _)| written.successor(subject).is_some());
        let own = Vec::from_iter(
            moved.filter_map(|(subject, text)| Some((written.successor(&subject)?, text))),
        );
        laid_out(&written.value, &own)
    };
    successors.iter().map(text).collect()
}

/// Whether a policy that stays classic, or one that was not given, still needs the exception `document`.
fn is_still_needed(document: &Value, converted: &Converted<'_>) -> bool {
    let policies = || converted.entries.iter().filter(|it| it.conversion.is_ok());
    let named =
        document.list_at(&["spec", "exceptions"]).iter().map(|it| it.str_at(&["policyName"]));
    let is_exception = converted
        .policies
        .items()
        .iter()
        .any(|it| matches!(it.0, Compiled::Exception(_)) && it.1.value == *document);
    is_exception && named.into_iter().any(|name| policies().all(|it| it.name != name))
}

/// `source`, with each document that was converted replaced. The others stay as they were written.
fn rewritten(source: &Arc<Source>, converted: &Converted<'_>) -> Result<String> {
    let mut texts = Vec::new();
    for unparsed in Unparsed::all_in(source) {
        let items = unparsed.parse_items()?;
        let as_written = || {
            format!(
                "{}\n",
                unparsed.text().trim().trim_start_matches("---").trim_start_matches(['\r', '\n'])
            )
        };
        if items.iter().all(|it| converted.successors(&it.value).is_empty()) {
            texts.extend(
                (!unparsed.text().trim_matches(['-', ' ', '\r', '\n']).is_empty()).then(as_written),
            );
            continue;
        }
        for item in &items {
            let successors = converted.successors(&item.value);
            if successors.is_empty() || is_still_needed(&item.value, converted) {
                texts.push(if items.len() == 1 {
                    as_written()
                } else {
                    laid_out(&item.value, &item.comments())
                });
            }
            texts.extend(with_comments(item, &successors));
        }
    }
    Ok(texts.join("---\n"))
}

/// The deepest folder that holds all of `paths`.
fn common_folder<'p>(paths: impl Iterator<Item = &'p Path> + Clone) -> &'p Path {
    let mut folders = paths.clone().next().into_iter().flat_map(Path::ancestors);
    let holds_all = |it: &&Path| paths.clone().all(|path| path.starts_with(it));
    folders.find(holds_all).unwrap_or(Path::new(""))
}

/// The folder that `folder` stands for. If it is that of the policies, `files` keeps only what changes.
fn root(folder: &Path, args: &Args, files: &mut Files) -> Result<PathBuf> {
    let own_folder = |path: &PathBuf| {
        let path = Place::new(path).canonical()?;
        Ok(if path.is_dir() { path } else { path.with_file_name("") })
    };
    let given = Failure::gather(args.paths.iter().map(own_folder))?;
    let given = given.iter().map(PathBuf::as_path);
    let root = common_folder(given.clone());
    if !folder.canonicalize().is_ok_and(|it| it == root) {
        return Ok(common_folder(given.chain(files.keys().filter_map(|it| it.parent()))).into());
    }
    files.retain(|path, text| !holds(path, text));
    Failure::check(files.keys().filter(|it| !it.starts_with(root)).map(|path| {
        let [path, folder] = [path.as_path(), folder].map(Path::display);
        Diagnostic::error(format!("{path} would change, and is not in {folder}"))
            .help("convert a folder that holds the policies and their tests")
    }))?;
    Ok(root.into())
}

fn holds(path: &Path, text: &str) -> bool {
    fs::read(path).is_ok_and(|it| it == text.as_bytes())
}

/// Writes the sources and `suites` under `folder`, as they lie to each other, and gives their number.
pub fn write(
    folder: &Path,
    args: &Args,
    converted: &Converted<'_>,
    suites: &[Suite],
) -> Result<usize> {
    let mut files = Files::new();
    for source in converted.sources().map(Document::source) {
        if let Entry::Vacant(entry) = files.entry(Place::new(source.name()).canonical()?) {
            entry.insert(rewritten(source, converted)?);
        }
    }
    for same_file in suites.chunk_by(|a, b| a.place.to_string() == b.place.to_string()) {
        if let Err(failure) = suites::add(same_file, converted, &mut files) {
            failure.into_errors().into_iter().for_each(|it| it.into_warning().print());
        }
    }
    let root = &root(folder, args, &mut files)?;
    let targets = Vec::from_iter(
        files
            .iter()
            .map(|(path, text)| (folder.join(path.strip_prefix(root).unwrap_or(path)), text)),
    );
    let taken = targets.iter().filter(|(path, text)| {
        !args.force && path.symlink_metadata().is_ok() && !holds(path, text)
    });
    Failure::check(taken.map(|(path, _)| {
        Diagnostic::error(format!("{} exists", path.display())).help("--force replaces it")
    }))?;
    for (path, text) in &targets {
        let written = fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| output::replace_file(path, text.as_bytes()));
        written.map_err(|error| Failure::unwritable(path, error))?;
    }
    Ok(targets.len())
}
