//! The names that a classic rule can read, and the CEL for each.

use std::cell::{Cell, RefCell};

use kanon_api::classic::ContextEntry;
use kanon_engine::{Catalog, FieldError, Operation};
use kanon_value::{FieldPath, Str};

use super::lookups;
use super::term::{Term, TermOrigin, is_identifier};
use crate::convert::Unsupported;
use crate::convert::cel::{self, Cel, Relation, TRUE, any, raw};
use crate::convert::selection::kinds::MatchedRequests;

/// Words that cannot name a variable.
const TAKEN: &str = "as break const continue else for function if import let loop package namespace \
    return var void while request variables exceptions resource image images http type list map string \
    int time json yaml regex hash user math random optional base64 params answer named listed attestors attestations";
/// An expression up to this long is repeated, and gets no name of its own.
const SHORT: usize = 30;

/// Quotes keep autogen away from these, and the names that they are read by instead.
pub const QUOTED_OBJECTS: [(&str, &str); 2] = [
    ("request.\"object\"", "request.sentObject"),
    ("request.\"oldObject\"", "request.sentOldObject"),
];

/// The variables and notes that are collected while one policy's expressions are written.
#[derive(Default)]
pub struct Collected {
    pub variables: RefCell<Vec<(String, Cel)>>,
    pub notes: RefCell<Vec<FieldError>>,
    /// The context entry that each variable comes from.
    pub origins: RefCell<Vec<(String, FieldPath)>>,
    hazards: Cell<Hazards>,
}

/// What [`Scope::watch`] finds out about an expression.
#[derive(Clone, Copy, Default)]
pub struct Hazards {
    /// It is an error for some resources.
    pub may_fail: bool,
    /// It is made from text in which `*` and `?` are likely to be meant as wildcards.
    pub has_wildcards: bool,
}

#[derive(Clone)]
pub struct Scope<'a> {
    pub target: &'a MatchedRequests,
    pub catalog: &'a Catalog,
    /// The namespace of a namespaced policy.
    pub home: &'a str,
    collected: &'a Collected,
    /// Not all match conditions can read `variables`.
    has_variables: bool,
    /// In `{{ }}`, `request.object` is the old object on DELETE.
    pub(super) follows_deletes: bool,
    /// Whether `object` is a stored target, so that the trigger is read from `request`.
    pub(super) is_at_target: bool,
    /// How many mutations have changed `object` since the policy began.
    pub(super) revision: usize,
    /// An attestation's predicate, whose fields are variables.
    predicate: Option<Term>,
    bindings: Vec<BoundName>,
    loop_variables: Vec<String>,
    /// What [`Self::bind_since`] has yet to declare.
    locals: Vec<(String, Cel)>,
    /// The context entry that is being translated.
    entry: FieldPath,
}

#[derive(Clone)]
struct BoundName {
    name: Str,
    term: Term,
    hazards: Hazards,
}

pub fn operation() -> Cel {
    raw("request.operation")
}

pub fn operation_in(operations: impl IntoIterator<Item = Operation>) -> Cel {
    any(operations.into_iter().map(|listed| operation().equals(listed.as_str())))
}

/// `stem`, or else with the first number that makes it free.
pub fn free_name(stem: &str, separator: &str, is_free: impl Fn(&str) -> bool) -> String {
    let numbered = (2..).map(|number: usize| format!("{stem}{separator}{number}"));
    [stem.to_owned()].into_iter().chain(numbered).find(|it| is_free(it)).unwrap_or_default()
}

/// Kyverno's autogen rewrites whatever ends in `object.spec`.
fn is_usable(name: &str) -> bool {
    is_identifier(name)
        && !name.ends_with("bject")
        && !TAKEN.split_whitespace().any(|it| it == name)
}

impl<'a> Scope<'a> {
    pub fn new(
        target: &'a MatchedRequests,
        catalog: &'a Catalog,
        home: &'a str,
        collected: &'a Collected,
    ) -> Self {
        let (bindings, loop_variables, locals, entry) = Default::default();
        Self {
            target,
            catalog,
            home,
            collected,
            has_variables: false,
            follows_deletes: true,
            is_at_target: false,
            revision: 0,
            predicate: None,
            bindings,
            loop_variables,
            locals,
            entry,
        }
    }

    pub fn with_variables(self) -> Self {
        Self { has_variables: true, ..self }
    }

    /// For a `list` or a `jmesPath`, which are not in `{{ }}`.
    pub fn bare(&self) -> Self {
        Self { follows_deletes: false, ..self.clone() }
    }

    /// The same policy's scope, for other objects.
    pub fn about(self, target: &'a MatchedRequests) -> Self {
        Self { target, ..self }
    }

    pub fn at_target(self) -> Self {
        Self { is_at_target: true, ..self }
    }

    pub fn after_mutations(&self, revision: usize) -> Self {
        Self { revision, ..self.clone() }
    }

    pub fn with_predicate(self, predicate: Term) -> Self {
        Self { predicate: Some(predicate), ..self }
    }

    pub fn note(&self, path: &FieldPath, message: &str) {
        let (note, mut notes) = (FieldError::new(path, message), self.collected.notes.borrow_mut());
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    /// A note on the context entry that is being translated.
    pub fn note_here(&self, message: &str) {
        self.note(&self.entry, message);
    }

    pub fn with(mut self, name: &str, term: Term) -> Self {
        self.bindings.push(BoundName { name: name.into(), term, hazards: Hazards::default() });
        self
    }

    fn add_hazards(&self, more: Hazards) {
        self.collected.hazards.update(|known| Hazards {
            may_fail: known.may_fail || more.may_fail,
            has_wildcards: known.has_wildcards || more.has_wildcards,
        });
    }

    pub fn may_fail(&self) {
        self.add_hazards(Hazards { may_fail: true, has_wildcards: false });
    }

    pub fn has_wildcards(&self) {
        self.add_hazards(Hazards { may_fail: false, has_wildcards: true });
    }

    /// What `translate` gives, and the hazards that it reported.
    pub fn watch<T>(&self, translate: impl FnOnce() -> T) -> (T, Hazards) {
        let outer = self.collected.hazards.take();
        let watched = (translate(), self.collected.hazards.get());
        self.add_hazards(outer);
        watched
    }

    fn is_free(&self, name: &str) -> bool {
        !self.loop_variables.iter().chain(self.locals.iter().map(|it| &it.0)).any(|it| it == name)
    }

    /// A new variable for a macro, and the scope in which it is taken.
    pub fn with_variable(mut self, stem: &str) -> (Self, String) {
        let name =
            free_name(if is_usable(stem) { stem } else { "item" }, "", |it| self.is_free(it));
        self.loop_variables.push(name.clone());
        (self, name)
    }

    /// A scope whose new variables hide none that `used` starts with.
    pub fn avoiding(&self, used: &Cel) -> Self {
        let text = used.to_string();
        let words = text.split(|letter: char| !letter.is_ascii_alphanumeric());
        let mut scope = self.clone();
        scope.loop_variables.extend(words.filter(|it| cel::mentions(&text, it)).map(String::from));
        scope
    }

    /// A variable for the items of `list`, and the scope in which it is taken.
    pub fn each(&self, list: &Term) -> (Self, String, Term) {
        let singular = match list.name.as_str() {
            name if name.ends_with("ontainers") => "container".into(),
            name if let Some(stem) = name.strip_suffix("ies") => format!("{stem}y"),
            name if name.ends_with("ss") => String::new(),
            name if let Some(stem) = name.strip_suffix("sses") => format!("{stem}ss"),
            name => name.strip_suffix('s').unwrap_or_default().into(),
        };
        let (inner, name) = self.clone().with_variable(&singular);
        (inner, name.clone(), Term::new(raw(name), list.shape.item()))
    }

    /// Makes `value` one of the policy's variables, if it can be one.
    pub fn shared(&self, stem: &str, value: Cel) -> Cel {
        let mut inner = self.loop_variables.iter().chain(self.locals.iter().map(|it| &it.0));
        if !self.has_variables || inner.any(|name| value.mentions(name)) {
            return value;
        }
        // A variable keeps its first value, so each revision of the object needs its own.
        let stem = match self.revision {
            0 => stem.to_owned(),
            revision => format!("{stem}After{revision}"),
        };
        let mut variables = self.collected.variables.borrow_mut();
        let name =
            free_name(&stem, "", |name| variables.iter().all(|it| it.0 != name || it.1 == value));
        if variables.iter().all(|(known, _)| *known != name) {
            variables.push((name.clone(), value));
            self.collected.origins.borrow_mut().push((name.clone(), self.entry.clone()));
        }
        raw(format!("variables.{name}"))
    }

    /// Gives `value` a name: that of a variable, or else one that [`Self::bind_since`] declares.
    pub fn define(&mut self, written: &str, value: Cel) -> Cel {
        let plain: String =
            written.chars().filter(|it| it.is_ascii_alphanumeric() || *it == '_').collect();
        let stem = if is_usable(&plain) { plain } else { format!("the_{plain}_value") };
        let shared = self.shared(&stem, value.clone());
        if shared != value {
            return shared;
        }
        let name = free_name(&stem, "", |it| self.is_free(it));
        self.locals.push((name.clone(), value));
        raw(name)
    }

    /// `body`, with what it reads of the names that were defined since the scope `outer`.
    pub fn bind_since(&self, outer: &Scope<'_>, body: Cel) -> Cel {
        self.bind_from(outer.locals.len(), body)
    }

    pub fn bind_all(&self, body: Cel) -> Cel {
        self.bind_from(0, body)
    }

    fn bind_from(&self, first: usize, body: Cel) -> Cel {
        let own = self.locals.iter().skip(first);
        own.rev().fold(body, |body, (name, value)| cel::bind(name, value, body))
    }

    pub fn with_context(
        &self,
        entries: &[ContextEntry],
        parent: &FieldPath,
    ) -> Result<Self, FieldError> {
        let mut scope = self.clone();
        for (index, entry) in entries.iter().enumerate() {
            scope.entry = parent.join("context").join(index);
            let (term, hazards) = self.watch(|| lookups::entry(entry, &mut scope));
            let term = term.map_err(|why| why.at(&scope.entry))?;
            let term = scope.named(&entry.name, term);
            scope.bindings.push(BoundName { name: entry.name.clone(), term, hazards });
        }
        Ok(Self { entry: FieldPath::root(), ..scope })
    }

    fn named(&mut self, name: &str, term: Term) -> Term {
        let is_taken_apart = matches!(term.origin, TermOrigin::Literal(_) | TermOrigin::Fields(_));
        let is_name = matches!(term.value, Cel::Primary(_)) && term.present == TRUE;
        let is_short = !self.has_variables && term.value.to_string().len() <= SHORT;
        if is_taken_apart || is_name || is_short {
            return term;
        }
        let value = self.define(name, term.or_null());
        let is_there = match term.not_null {
            Cel::Bool(true) => TRUE,
            _ => value.compare(Relation::NotEqual, raw("null")),
        };
        let origin = match term.origin {
            origin @ (TermOrigin::BlankIfEmpty | TermOrigin::NeverEmpty) => origin,
            _ => TermOrigin::Other,
        };
        Term { name: term.name, origin, ..Term::new(value, term.shape) }.only_if(is_there)
    }

    /// What a path from the root of the variables leads to.
    pub fn resolve(&self, path: &[&str]) -> Result<Term, Unsupported> {
        let bound = |name: &str| self.bindings.iter().rev().find(|known| known.name == name);
        let (term, rest) = match path {
            [name, rest @ ..] if let Some(binding) = bound(name) => {
                self.add_hazards(binding.hazards);
                (binding.term.clone(), rest)
            }
            _ => (self.built_in(path))
                .or_else(|| {
                    Some((self.predicate.clone()?, path))
                        .filter(|_| path.first() != Some(&"request"))
                })
                .ok_or_else(|| format!("the variable `{}` is not converted", path.join(".")))?,
        };
        Ok(rest.iter().fold(term, |term, key| term.member(key)))
    }
}
