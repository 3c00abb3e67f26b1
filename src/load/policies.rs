//! Policies, exceptions and bindings: compiled, checked, and still tied to their files.

use std::sync::Arc;

use kanon_api::FieldError;
use kanon_engine::workload::CustomController;
use kanon_engine::{Compiled, Policy, PolicyKind, PolicySet, checks};
use kanon_offline::world::World;
use kanon_value::{Document, FieldPath, Str};

use super::repository::Reading;
use super::{Depth, FolderOptions, Place, Unparsed, resources};
use crate::diagnostic::{Diagnostic, Failure, Location, Result};
use crate::parallel;

/// A policy that will not run.
pub struct Rejected {
    pub name: Str,
    /// Whether it compiles, and only fails one of the checks made before a policy is accepted.
    pub compiles: bool,
    pub document: Document,
    pub errors: Vec<FieldError>,
}

impl Rejected {
    pub fn reason(&self) -> String {
        self.errors.iter().map(FieldError::to_string).collect::<Vec<_>>().join("; ")
    }

    pub fn diagnostics(&self) -> impl Iterator<Item = Diagnostic> {
        self.errors.iter().map(|error| Diagnostic::field(&self.document, error))
    }
}

enum Loaded {
    Accepted(Compiled, Document),
    Rejected(Rejected),
    Other(Document),
}

#[derive(Default)]
pub struct Policies {
    accepted: Vec<(Compiled, Document)>,
    pub rejected: Vec<Rejected>,
    pub strays: Vec<Diagnostic>,
}

impl Policies {
    /// Adds the policies and bindings in a file, or anywhere under a folder. The exceptions there
    /// count only `with_exceptions`. A file that holds only other things is noted in `strays`.
    pub fn add(
        &mut self,
        place: &Place,
        with_exceptions: bool,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<()> {
        let load = |unparsed: &Unparsed| -> Result<Vec<Loaded>> {
            let mut documents = unparsed.parse_items()?;
            let ignored: Vec<_> = documents
                .extract_if(.., |document| !with_exceptions && is_exception(document))
                .collect();
            Failure::gather(
                documents
                    .into_iter()
                    .map(load)
                    .chain(ignored.into_iter().map(Loaded::Other).map(Ok)),
            )
        };
        let unparsed = resources::unparsed(place, Depth::Recursive)?;
        let loaded = Failure::gather(parallel::map(&unparsed, load))?;
        self.take(loaded, place, warnings);
        Ok(())
    }

    /// As [`Self::add`], but a folder is read as a repository.
    pub fn find(
        &mut self,
        place: &Place,
        folders: &FolderOptions,
        reading: Reading,
        warnings: &mut Vec<Diagnostic>,
    ) -> Result<()> {
        if !place.is_folder() {
            return self.add(place, true, warnings);
        }
        let mut found = folders.open(place, reading, true)?;
        // What cannot be rendered may hold policies, and surely does if nothing else is there.
        let is_alone = found.units.is_empty();
        let errors = found.problems.extract_if(.., |it| it.is_in_policy || is_alone);
        Failure::check(errors.map(|it| it.error))?;
        warnings.extend(found.problems.drain(..).map(|it| it.error.into_warning()));
        let documents = Vec::from_iter(found.into_documents());
        let loaded = parallel::map(&documents, |(document, _)| load(document.clone()));
        self.take(vec![Failure::gather(loaded)?], place, warnings);
        Ok(())
    }

    fn take(&mut self, loaded: Vec<Vec<Loaded>>, place: &Place, warnings: &mut Vec<Diagnostic>) {
        let is_folder = place.is_folder();
        let is_stray = |it: &Loaded| matches!(it, Loaded::Other(it) if !is_in_kyverno_group(it) && !has_policy_kind(it));
        if !is_folder && loaded.iter().flatten().all(is_stray) {
            let error = Diagnostic::error(format!("{place} is given as a policy, and holds none"));
            let help = "give each file of resources its own --resource, or give their folder";
            self.strays.push(match loaded.iter().flatten().next() {
                Some(Loaded::Other(first)) => error.at(kind_of(first)).help(help),
                _ => error,
            });
            return;
        }
        for loaded in loaded.into_iter().flatten() {
            match loaded {
                Loaded::Accepted(compiled, document) => {
                    let policy =
                        if let Compiled::Policy(it) = &compiled { it.as_rules() } else { None };
                    warnings.extend(policy.into_iter().flat_map(|it| it.broken_expressions()).map(
                        |error| {
                            let warning = Diagnostic::field(&document, error).into_warning();
                            warning.help("the rule fails whatever it checks")
                        },
                    ));
                    self.accepted.push((compiled, document));
                }
                Loaded::Rejected(rejected) => self.rejected.push(rejected),
                Loaded::Other(document) if is_folder && !has_policy_kind(&document) => {}
                Loaded::Other(document) => warnings.push(ignored(&document)),
            }
        }
    }

    /// Adds a file or folder of exceptions. A file may hold nothing else.
    pub fn add_exceptions(&mut self, place: &Place) -> Result<()> {
        let unparsed = resources::unparsed(place, Depth::Recursive)?;
        let documents: Vec<_> = Failure::gather(unparsed.iter().map(Unparsed::parse_items))?
            .into_iter()
            .flatten()
            .collect();
        if documents.is_empty() {
            Diagnostic::warning(format!("found no exception in {place}")).print();
        }
        if !place.is_folder() {
            let others = documents.iter().filter(|document| !is_exception(document));
            Failure::check(others.map(|document| {
                Diagnostic::error("expected a PolicyException").at(kind_of(document))
            }))?;
        }
        self.add_exceptions_among(&documents)
    }

    pub fn add_exceptions_among(&mut self, documents: &[Document]) -> Result<()> {
        for loaded in Failure::gather(
            documents.iter().filter(|document| is_exception(document)).cloned().map(load),
        )? {
            if let Loaded::Accepted(compiled, document) = loaded {
                self.accepted.push((compiled, document));
            }
        }
        Ok(())
    }

    pub fn accepted(&self) -> impl Iterator<Item = &Policy> {
        self.accepted.iter().filter_map(|(item, _)| {
            if let Compiled::Policy(policy) = item { Some(&**policy) } else { None }
        })
    }

    /// The accepted policies, exceptions and bindings, each with its document.
    pub fn items(&self) -> &[(Compiled, Document)] {
        &self.accepted
    }

    pub fn set(&self) -> PolicySet {
        self.accepted.iter().map(|(compiled, _)| compiled.clone()).collect()
    }

    /// Where a field of one of these policies was written.
    pub fn locate(&self, policy: &Arc<Policy>, path: &FieldPath) -> Option<Location> {
        locate_policy(&self.accepted, policy, path)
    }
}

/// Fails if a policy tells autogen to cover a kind that `world` does not have.
pub fn check_controllers(items: &[(Compiled, Document)], world: &World) -> Result<()> {
    Failure::check(items.iter().flat_map(|(_, document)| {
        let controllers = CustomController::all_in(&document.value).into_iter();
        controllers.filter_map(|it| world.check_controller(&it).err()).map(|error| {
            Diagnostic::field(document, &error)
                .help("for a custom kind, give its CRD, or write PLURAL.VERSION.GROUP")
        })
    }))
}

/// Anything wrong with an exception or a binding is an error, since it changes what other documents do.
fn load(document: Document) -> Result<Loaded> {
    let (errors, compiles) = match kanon_engine::compile(&document.value) {
        None => {
            return misspelt_kind(&document)
                .map_or(Ok(Loaded::Other(document)), |error| Err(error.into()));
        }
        Some(Err(errors)) => (errors, false),
        Some(Ok(compiled)) => match checks::offline(&compiled) {
            errors if errors.is_empty() => return Ok(Loaded::Accepted(compiled, document)),
            errors => (errors, true),
        },
    };
    let name = document.value.str_at(&["metadata", "name"]).into();
    let rejected = Rejected { name, compiles, document, errors };
    if PolicyKind::of(&rejected.document.value).is_none() {
        Failure::check(rejected.diagnostics())?;
    }
    Ok(Loaded::Rejected(rejected))
}

fn kind_of(document: &Document) -> Location {
    Location::of(document, &FieldPath::of(&["kind"]))
}

fn is_in_kyverno_group(document: &Document) -> bool {
    matches!(
        document.value.str_at(&["apiVersion"]).split('/').next(),
        Some("kyverno.io" | "policies.kyverno.io")
    )
}

fn is_exception(document: &Document) -> bool {
    document.value.str_at(&["kind"]) == "PolicyException" && is_in_kyverno_group(document)
}

fn has_policy_kind(document: &Document) -> bool {
    PolicyKind::ALL.iter().any(|kind| kind.as_str() == document.value.str_at(&["kind"]))
}

/// A document that Kyverno's API groups do not have was meant as a policy, and must not vanish.
fn misspelt_kind(document: &Document) -> Option<Diagnostic> {
    let (api_version, kind) =
        (document.value.str_at(&["apiVersion"]), document.value.str_at(&["kind"]));
    if !is_in_kyverno_group(document)
        || !api_version.contains('/')
        || matches!(kind, "GlobalContextEntry" | "UpdateRequest")
    {
        return None;
    }
    let error =
        Diagnostic::error(format!("{api_version} has no kind {kind:?}")).at(kind_of(document));
    let closest = kanon_api::closest(kind, PolicyKind::ALL.iter().map(|kind| kind.as_str()));
    Some(match PolicyKind::ALL.iter().find(|kind| Some(kind.as_str()) == closest) {
        Some(kind) => error.help(format!("did you mean {kind}, of {}?", kind.group())),
        None => error,
    })
}

fn ignored(document: &Document) -> Diagnostic {
    let warning =
        Diagnostic::warning("ignoring a document that is not a policy").at(kind_of(document));
    match PolicyKind::ALL.iter().find(|kind| kind.as_str() == document.value.str_at(&["kind"])) {
        Some(kind) => {
            warning.help(format!("a {kind} has an apiVersion such as {}/v1", kind.group()))
        }
        None if is_exception(document) => warning.help(
            "exceptions count with --exceptions-within-policies, or in a test's `exceptions`",
        ),
        None => warning,
    }
}

/// Where a field of `policy` is written, if it is among `items`.
pub fn locate_policy<'a>(
    items: impl IntoIterator<Item = &'a (Compiled, Document)>,
    policy: &Policy,
    path: &FieldPath,
) -> Option<Location> {
    let is_it =
        |compiled: &Compiled| matches!(compiled, Compiled::Policy(it) if it.id() == policy.id());
    items.into_iter().find(|it| is_it(&it.0)).map(|(_, document)| Location::of(document, path))
}
