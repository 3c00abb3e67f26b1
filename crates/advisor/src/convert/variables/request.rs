//! The variables that every classic rule has: `request`, `images` and the service account.

use kanon_api::schema::{Schema, Type};
use kanon_engine::Operation;

use super::image_fields::ImagePart;
use super::scope::{Scope, operation, operation_in};
use super::term::{Shape, Term, TermOrigin};
use crate::convert::cel::{self, Cel, Relation, choice, raw};
use crate::convert::selection::kinds::View;

const SERVICE_ACCOUNT: &str = "'system:serviceaccount:'";

fn pod_shape() -> Shape {
    Shape::Schemas(Vec::from_iter(Schema::of("v1", "Pod")))
}

fn text(term: Term) -> Term {
    Term { shape: Shape::TEXT, ..term }
}

impl Scope<'_> {
    /// The variable that `path` starts with, and the keys that are left.
    pub(super) fn built_in<'p>(&self, path: &'p [&'p str]) -> Option<(Term, &'p [&'p str])> {
        let view = self.target.view;
        Some(match path {
            // `|| ""` is meant as a default, and names a variable that is never there.
            [""] => (Term::absent(), &[]),
            ["target", key, rest @ ..] | ["request", "object", key, rest @ ..]
                if view == View::Stored =>
            {
                (self.top_field(&self.sent(false), key), rest)
            }
            ["request", "namespace"] if view == View::Stored => {
                (self.top_field(&self.sent(false), "metadata").field("namespace"), &[])
            }
            _ if view == View::Stored => return None,
            // A template has none of these.
            ["request", "object", "metadata", "name" | "namespace", ..]
                if view == View::Workloads =>
            {
                (self.top_field(&self.subject(), "metadata").found(), path.get(3..)?)
            }
            ["request", "object", key, rest @ ..] => (self.object_field(key), rest),
            // Kyverno's autogen would miss what is read from it.
            ["request", "object"] if view == View::AsSent => (self.object(), &[]),
            ["request", "oldObject", key, rest @ ..] => (self.old_field(key), rest),
            ["request", "sentObject", key, rest @ ..] => {
                (self.top_field(&self.subject(), key), rest)
            }
            ["request", "sentOldObject", key, rest @ ..] => {
                (self.top_field(&self.sent(true), key).only_if(self.has_old()), rest)
            }
            ["images", rest @ ..] => {
                let spec = self.pod()?.field("spec").found();
                (Term { shape: Shape::Image(ImagePart::Groups), ..spec }, rest)
            }
            _ => (self.of_request(path)?, &[]),
        })
    }

    fn of_request(&self, path: &[&str]) -> Option<Term> {
        let request = Term::new(raw("request"), Shape::ANY);
        let user = request.field("userInfo").found();
        let username = user.field("username").or_value(cel::string(""));
        let groups = Term { shape: Shape::list_of(Shape::TEXT), ..user.field("groups") };
        let account = |index: usize| {
            let part = username.method("split", "':'").then(raw(format!("[{index}]")));
            choice(username.method("startsWith", SERVICE_ACCOUNT), part, cel::string(""))
        };
        Some(match path {
            ["request", "operation"] => {
                Term { origin: TermOrigin::NeverEmpty, ..Term::new(operation(), Shape::TEXT) }
            }
            ["request", "namespace"] if self.target.is_namespaced => {
                text(request.field("namespace").found())
            }
            ["request", "namespace" | "name" | "subResource"] => text(request.field(path.last()?)),
            ["request", "kind", key @ ("group" | "version" | "kind")] => {
                text(request.field("kind").field(key).found())
            }
            ["request", "userInfo", "username"] => Term::new(username, Shape::TEXT),
            ["request", "userInfo", "groups"] => groups,
            ["request", "userInfo"] => {
                let fields = vec![
                    ("groups".into(), groups),
                    ("username".into(), Term::new(username, Shape::TEXT)),
                ];
                Term { origin: TermOrigin::Fields(fields), ..Term::of(user.value, Type::Object) }
            }
            ["serviceAccountNamespace"] => Term::new(account(2), Shape::TEXT),
            ["serviceAccountName"] => Term::new(account(3), Shape::TEXT),
            _ => return None,
        })
    }

    fn when(&self, operations: &[Operation]) -> Cel {
        self.target.settle(operation_in(operations.iter().copied()))
    }

    fn has_old(&self) -> Cel {
        self.when(&[Operation::Update, Operation::Delete])
    }

    fn is_deleting(&self) -> Cel {
        if self.follows_deletes { self.when(&[Operation::Delete]) } else { cel::FALSE }
    }

    /// The request's object or its old one, as it was sent.
    fn sent(&self, is_old: bool) -> Term {
        let (prefix, name) = (
            if self.is_at_target { "request." } else { "" },
            if is_old { "oldObject" } else { "object" },
        );
        let shape = if self.target.view == View::Workloads {
            Shape::ANY
        } else {
            self.target.shape.clone()
        };
        Term::new(raw(format!("{prefix}{name}")), shape)
    }

    /// Gives a name to a choice that would otherwise be repeated.
    fn named_choice(&self, name: &str, value: Cel) -> Cel {
        if matches!(value, Cel::Choice(_)) { self.shared(name, value) } else { value }
    }

    fn subject(&self) -> Term {
        let [old, new] = [true, false].map(|is_old| self.sent(is_old));
        let value = choice(self.is_deleting(), old.value, new.value);
        Term::new(self.named_choice("resource", value), new.shape)
    }

    /// What `of` makes of the keys that lead to the Pod, for whichever kind is sent.
    fn by_template(&self, of: impl Fn(&[&str]) -> Cel) -> Option<Cel> {
        let mut places = self.target.templates()?;
        let last = of(places.pop()?.1);
        Some(places.into_iter().rfold(last, |rest, (is_it, keys)| choice(is_it, of(keys), rest)))
    }

    fn template_in(&self, whole: &Term, name: &str) -> Option<Term> {
        let path = |keys: &[&str]| {
            raw([whole.value.operand().as_str()]
                .iter()
                .chain(keys)
                .copied()
                .collect::<Vec<_>>()
                .join("."))
        };
        Some(Term::new(self.named_choice(name, self.by_template(path)?), pod_shape()))
    }

    /// The Pod or the Pod template of the request's object, if every kind has one.
    pub fn pod(&self) -> Option<Term> {
        self.template_in(&self.subject(), "pod")
    }

    /// The JSON pointer of what [`Self::object`] gives, unless that is the whole object.
    pub fn object_pointer(&self) -> Option<Cel> {
        let pointer = |keys: &[&str]| {
            cel::string(&keys.iter().flat_map(|key| ["/", key]).collect::<String>())
        };
        let pointer = self.by_template(pointer).filter(|_| self.target.view == View::Workloads)?;
        Some(self.after_mutations(0).named_choice("podPath", pointer))
    }

    /// What a rule is about.
    pub fn object(&self) -> Term {
        let pod = (self.target.view == View::Workloads).then(|| self.pod());
        pod.flatten().unwrap_or_else(|| self.subject())
    }

    /// A field at the top of `root`, which is an object under admission.
    pub fn top_field(&self, root: &Term, key: &str) -> Term {
        let (field, target) = (root.field(key), self.target);
        let has_metadata =
            matches!(target.view, View::AsSent | View::Stored) && !target.has_subresources();
        match key {
            "metadata" => {
                // Kyverno's autogen does not rewrite `object.?metadata`.
                let optional = field.optional.clone().filter(|_| target.view != View::Autogen);
                let field = Term { shape: pod_shape().field(key), optional, ..field };
                if has_metadata { field.found() } else { field }
            }
            // The API server sends a null for a role that has none.
            "rules" if target.is_about_roles() => {
                let is_set = field.or_value(raw("null")).compare(Relation::NotEqual, raw("null"));
                Term { not_null: field.not_null.clone(), ..field.found().only_if(is_set) }
            }
            "spec" if target.always_has_spec() => field.found(),
            "kind" | "apiVersion" => Term::of(field.value, Type::String),
            _ => field,
        }
    }

    fn field_of(&self, is_old: bool, key: &str) -> Term {
        let whole = self.sent(is_old);
        let is_moved = self.target.view == View::Workloads && matches!(key, "spec" | "metadata");
        let pod = is_moved.then(|| self.template_in(&whole, if is_old { "oldPod" } else { "pod" }));
        self.top_field(&pod.flatten().unwrap_or(whole), key)
    }

    fn object_field(&self, key: &str) -> Term {
        match self.is_deleting() {
            // Kyverno's autogen moves these two only where they follow `object` or `oldObject`.
            deleting @ Cel::OneOf(..)
                if self.target.view != View::AsSent && matches!(key, "spec" | "metadata") =>
            {
                let [old, new] = [true, false].map(|is_old| self.field_of(is_old, key));
                let value = choice(deleting, old.or_value(raw("{}")), new.or_value(raw("{}")));
                Term::new(self.named_choice(key, value), new.shape)
            }
            Cel::OneOf(..) => self.top_field(&self.subject(), key),
            Cel::Bool(true) => self.field_of(true, key),
            _ => self.field_of(false, key).only_if(!self.when(&[Operation::Delete])),
        }
    }

    fn old_field(&self, key: &str) -> Term {
        self.field_of(true, key).only_if(self.has_old())
    }
}
