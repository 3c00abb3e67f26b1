//! The converted documents as files that can take the place of their sources.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kanon_advisor::convert::{KEY_ORDER, Written};
use kanon_engine::Compiled;
use kanon_value::{Document, FieldPath, Source, Value, yaml};

use super::{Converted, suites};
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

/// Writes the sources and `suites` under `folder`, as they lie to each other, and gives their number.
pub fn write(
    folder: &Path,
    force: bool,
    converted: &Converted<'_>,
    suites: &[Suite],
) -> Result<usize> {
    let mut files = Files::new();
    for source in converted.sources().map(Document::source) {
        let path = Place::new(source.name()).canonical()?;
        if !files.contains_key(&path) {
            files.insert(path, rewritten(source, converted)?);
        }
    }
    for same_file in suites.chunk_by(|a, b| a.place.to_string() == b.place.to_string()) {
        if let Err(failure) = suites::add(same_file, converted, &mut files) {
            failure.into_errors().into_iter().for_each(|it| it.into_warning().print());
        }
    }
    let first = files.keys().next().and_then(|it| it.parent());
    let mut roots = first.into_iter().flat_map(Path::ancestors);
    let root =
        roots.find(|root| files.keys().all(|it| it.starts_with(root))).unwrap_or(Path::new(""));
    let targets = Vec::from_iter(
        files
            .iter()
            .map(|(path, text)| (folder.join(path.strip_prefix(root).unwrap_or(path)), text)),
    );
    let taken = targets.iter().filter(|(path, text)| {
        !force
            && path.symlink_metadata().is_ok()
            && fs::read(path).ok().as_deref() != Some(text.as_bytes())
    });
    Failure::check(taken.map(|(path, _)| {
        Diagnostic::error(format!("{} exists", path.display())).help("--force replaces it")
    }))?;
    for (path, text) in &targets {
        let written = fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| output::replace_file(path, text.as_bytes()));
        written
            .map_err(|error| Failure::new(format!("cannot write {}: {error}", path.display())))?;
    }
    Ok(targets.len())
}
