//! The names that a classic rule can read, and the CEL for each.

use std::cell::{Cell, RefCell};

use kanon_api::classic::ContextEntry;
use kanon_api::schema::{Schema, Type};
use kanon_engine::{FieldError, Operation};
use kanon_value::{FieldPath, Str};

use super::cel::{self, Cel, TRUE, any, choice, raw};
use super::kinds::MatchedRequests;
use super::term::{Shape, Term, TermOrigin, is_identifier};
use super::{Unsupported, query, template};

/// Words that cannot name a loop's variable.
const TAKEN: &str = "as break const continue else for function if import let loop package namespace \
    return var void while request variables exceptions resource image http type list map string int";

/// The variables and notes that are collected while one policy's expressions are written.
#[derive(Default)]
pub struct Collected {
    pub variables: RefCell<Vec<(&'static str, Cel)>>,
    pub notes: RefCell<Vec<FieldError>>,
    /// Whether what [`Scope::watch`] is translating is an error for some resources.
    may_fail: Cell<bool>,
}

#[derive(Clone)]
pub struct Scope<'a> {
    pub target: &'a MatchedRequests,
    collected: &'a Collected,
    /// Match conditions cannot read `variables`.
    has_variables: bool,
    /// In `{{ }}`, `request.object` is the old object on DELETE.
    follows_deletes: bool,
    bindings: Vec<BoundName>,
    loop_variables: Vec<String>,
}

#[derive(Clone)]
struct BoundName {
    name: Str,
    term: Term,
    may_fail: bool,
}

pub fn operation() -> Cel {
    raw("request.operation")
}

pub fn operation_in(operations: impl IntoIterator<Item = Operation>) -> Cel {
    any(operations.into_iter().map(|listed| operation().equals(listed.as_str())))
}

impl<'a> Scope<'a> {
    pub fn for_conditions(target: &'a MatchedRequests, collected: &'a Collected) -> Self {
        let (bindings, loop_variables) = Default::default();
        Self {
            target,
            collected,
            has_variables: false,
            follows_deletes: true,
            bindings,
            loop_variables,
        }
    }

    pub fn for_validations(target: &'a MatchedRequests, collected: &'a Collected) -> Self {
        Self { has_variables: true, ..Self::for_conditions(target, collected) }
    }

    /// For a `list` or a `jmesPath`, which are not in `{{ }}`.
    pub fn bare(&self) -> Self {
        Self { follows_deletes: false, ..self.clone() }
    }

    pub fn note(&self, path: &FieldPath, message: &str) {
        let (note, mut notes) = (FieldError::new(path, message), self.collected.notes.borrow_mut());
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub fn with(mut self, name: &str, term: Term) -> Self {
        self.bindings.push(BoundName { name: name.into(), term, may_fail: false });
        self
    }

    /// Says that what is being translated is an error for some resources.
    pub fn may_fail(&self) {
        self.collected.may_fail.set(true);
    }

    /// What `translate` gives, and whether it called [`Self::may_fail`].
    pub fn watch<T>(&self, translate: impl FnOnce() -> T) -> (T, bool) {
        self.collected.may_fail.set(false);
        (translate(), self.collected.may_fail.get())
    }

    /// A variable for the items of `list`, and the scope in which it is taken.
    pub fn each(&self, list: &Term) -> (Self, String, Term) {
        let singular = match list.name.as_str() {
            name if name.ends_with("ontainers") => "container",
            name if name.ends_with("ies") || name.ends_with("ss") => "",
            name => name.strip_suffix('s').unwrap_or_default(),
        };
        // Kyverno's autogen rewrites whatever ends in `object.spec`.
        let is_usable = is_identifier(singular)
            && !singular.ends_with("bject")
            && !TAKEN.split(' ').any(|word| word == singular);
        let stem = if is_usable { singular } else { "item" };
        let (mut name, mut number) = (stem.to_owned(), 1);
        while self.loop_variables.contains(&name) {
            number += 1;
            name = format!("{stem}{number}");
        }
        let mut inner = self.clone();
        inner.loop_variables.push(name.clone());
        (inner, name.clone(), Term::new(raw(name), list.shape.item()))
    }

    pub fn with_context(
        &self,
        entries: &[ContextEntry],
        parent: &FieldPath,
    ) -> Result<Self, FieldError> {
        entries.iter().enumerate().try_fold(self.clone(), |mut scope, (index, entry)| {
            let (term, may_fail) = scope.watch(|| scope.entry(entry));
            let term = term.map_err(|why| why.at(&parent.join("context").join(index)))?;
            scope.bindings.push(BoundName { name: entry.name.clone(), term, may_fail });
            Ok(scope)
        })
    }

    fn entry(&self, entry: &ContextEntry) -> Result<Term, Unsupported> {
        let Some(variable) = &entry.variable else {
            return Err("a context entry that looks something up is not converted: write it with CEL's `resource`, `http`, `image` or `globalContext`".into());
        };
        let input = variable.value.as_ref().map(|it| template::value(it, self)).transpose()?;
        let term = match (variable.jmes_path.as_str(), input) {
            ("", Some(input)) => input,
            (source, input) => query::translate(source, input.as_ref(), &self.bare())?,
        };
        Ok(match &variable.default {
            Some(default) => {
                let value = term.or_value(template::value(default, self)?.value);
                Term { name: term.name, ..Term::new(value, term.shape) }
            }
            None if term.present == TRUE => term.found(),
            None => {
                self.may_fail();
                term.found()
            }
        })
    }

    /// What a path from the root of the variables leads to.
    pub fn resolve(&self, path: &[&str]) -> Result<Term, Unsupported> {
        let request = Term::new(raw("request"), Shape::ANY);
        let user = request.field("userInfo").found();
        let text = |term: Term| Term { shape: Shape::TEXT, ..term };
        let or_blank = |term: Term| Term::new(term.or_value(cel::string("")), Shape::TEXT);
        let bound = |name: &str| self.bindings.iter().rev().find(|known| known.name == name);
        let (term, rest) = match path {
            [name, rest @ ..] if let Some(binding) = bound(name) => {
                if binding.may_fail {
                    self.may_fail();
                }
                (binding.term.clone(), rest)
            }
            ["request", "object", key, rest @ ..] => (self.object_field(key), rest),
            // Kyverno's autogen would miss what is read from it.
            ["request", "object"] if !self.target.has_autogen => (self.object(), &[][..]),
            ["request", "oldObject", key, rest @ ..] => (self.old_field(key), rest),
            ["request", "operation"] => {
                return Ok(Term {
                    origin: TermOrigin::NeverEmpty,
                    ..Term::new(operation(), Shape::TEXT)
                });
            }
            ["request", "namespace"] if self.target.is_namespaced => {
                return Ok(text(request.field("namespace").found()));
            }
            ["request", key @ ("name" | "namespace" | "subResource")] => {
                return Ok(text(request.field(key)));
            }
            ["request", "kind", key @ ("group" | "version" | "kind")] => {
                return Ok(text(request.field("kind").field(key).found()));
            }
            ["request", "userInfo", "username"] => return Ok(or_blank(user.field("username"))),
            ["request", "userInfo", "groups"] => {
                return Ok(Term { shape: Shape::list_of(Shape::TEXT), ..user.field("groups") });
            }
            _ => return Err(format!("the variable `{}` is not converted", path.join(".")).into()),
        };
        Ok(rest.iter().fold(term, |term, key| term.member(key)))
    }

    fn when(&self, operations: &[Operation]) -> Cel {
        self.target.settle(operation_in(operations.iter().copied()))
    }

    fn is_deleting(&self) -> Cel {
        if self.follows_deletes { self.when(&[Operation::Delete]) } else { cel::FALSE }
    }

    /// Gives a name to an expression that would otherwise be repeated.
    fn shared(&self, name: &'static str, value: Cel) -> Cel {
        if !self.has_variables || !matches!(value, Cel::Choice(_)) {
            return value;
        }
        let mut variables = self.collected.variables.borrow_mut();
        if variables.iter().all(|(known, _)| *known != name) {
            variables.push((name, value));
        }
        raw(format!("variables.{name}"))
    }

    pub fn object(&self) -> Term {
        let value = choice(self.is_deleting(), raw("oldObject"), raw("object"));
        Term::new(self.shared("resource", value), self.target.shape.clone())
    }

    /// A field at the top of `root`, which is an object under admission.
    pub fn top_field(&self, root: &Term, key: &str) -> Term {
        let (field, target) = (root.field(key), self.target);
        let has_metadata = !target.has_autogen && !target.has_subresources();
        match key {
            "metadata" => {
                let pod = Schema::of("v1", "Pod").and_then(|pod| pod.field(key));
                // Kyverno's autogen does not rewrite `object.?metadata`.
                let optional = field.optional.clone().filter(|_| !target.has_autogen);
                let field = Term { shape: Shape::Schemas(Vec::from_iter(pod)), optional, ..field };
                if has_metadata { field.found() } else { field }
            }
            "spec" if target.always_has_spec() => field.found(),
            "kind" | "apiVersion" => Term::of(field.value, Type::String),
            _ => field,
        }
    }

    fn named_field(&self, root: &str, key: &str) -> Term {
        self.top_field(&Term::new(raw(root), self.target.shape.clone()), key)
    }

    fn object_field(&self, key: &str) -> Term {
        let moved = ["spec", "metadata"].into_iter().find(|moved| *moved == key);
        match (moved, self.is_deleting()) {
            // Kyverno's autogen moves these two only where they follow `object` or `oldObject`.
            (Some(name), deleting @ Cel::OneOf(..)) if self.target.has_autogen => {
                let [old, new] = ["oldObject", "object"].map(|root| self.named_field(root, key));
                let value = choice(deleting, old.or_value(raw("{}")), new.or_value(raw("{}")));
                Term::new(self.shared(name, value), new.shape)
            }
            _ if self.follows_deletes => self.top_field(&self.object(), key),
            _ => self.named_field("object", key).only_if(!self.when(&[Operation::Delete])),
        }
    }

    fn old_field(&self, key: &str) -> Term {
        self.named_field("oldObject", key)
            .only_if(self.when(&[Operation::Update, Operation::Delete]))
    }
}
