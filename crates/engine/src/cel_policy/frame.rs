//! The variables that expressions read. Each is built on first use, and once for all policies.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::LazyLock;

use kanon_cel::{Activation, Arena, HostError};
use kanon_value::{Map, Str, Value, budget};

use crate::evaluation::Run;
use crate::{Effect, Operation, Request};

pub(crate) const OBJECT: usize = 0;
pub(crate) const OLD_OBJECT: usize = 1;
pub(crate) const REQUEST: usize = 2;
pub(crate) const NAMESPACE_OBJECT: usize = 3;
pub(crate) const PARAMS: usize = 4;
pub(crate) const EXCEPTIONS: usize = 5;
pub(crate) const FIRST_FREE_SLOT: usize = 6;

pub(super) static NULL: Value = Value::Null;
static EMPTY: LazyLock<Value> = LazyLock::new(Value::empty_map);
static NO_ALLOWANCES: LazyLock<Value> = LazyLock::new(|| allowances(Vec::new(), Vec::new()));

/// The user that a native policy sees in a scan.
const SCAN_USER: &str = "system:kyverno:background-scan";

/// Whose conventions an expression runs under.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    /// An object that the request lacks is an empty map, not null.
    Kyverno,
    Native,
    /// As `Native`, but a scan has no user.
    ClassicRule,
}

#[derive(Default)]
pub(crate) struct Memo {
    request: OnceCell<Value>,
    connect_options: OnceCell<Value>,
    native_request: OnceCell<Value>,
    native_namespace: OnceCell<Value>,
}

/// The value of `exceptions`.
pub(super) fn allowances(images: Vec<Str>, values: Vec<Str>) -> Value {
    Map::from_iter([
        ("allowedImages", Value::from_iter(images)),
        ("allowedValues", Value::from_iter(values)),
    ])
    .into()
}

/// The variables and functions that one kind declares for itself.
pub(crate) trait Extension {
    /// Asked for slots from [`FIRST_FREE_SLOT`] on.
    fn value(&self, slot: usize) -> Option<&Value>;

    fn call(&self, function: &str, arguments: &[Value]) -> Result<Value, HostError>;
}

/// One policy's view of one request: its variables here, and its lookups as a `Host`.
pub(crate) struct Frame<'r> {
    pub run: Run<'r>,
    pub dialect: Dialect,
    pub(super) arena: Arena,
    /// Releases what the arena holds.
    _scope: budget::Scope<'r>,
    given: [Option<&'r Value>; FIRST_FREE_SLOT],
    /// The object after each mutation. Earlier ones stay, as variables may have borrowed from them.
    revisions: &'r [OnceCell<Value>],
    pub(super) allowances: OnceCell<Value>,
    pub(super) generated: RefCell<Vec<Effect>>,
    read_secret: Cell<bool>,
    pub(super) extension: Option<&'r dyn Extension>,
}

impl<'r> Frame<'r> {
    pub fn new(run: Run<'r>, dialect: Dialect) -> Self {
        run.budget.owe(16);
        let (given, revisions, allowances, generated, read_secret, extension) = Default::default();
        Self {
            run,
            dialect,
            arena: Arena::new(),
            _scope: run.budget.scope(),
            given,
            revisions,
            allowances,
            generated,
            read_secret,
            extension,
        }
    }

    /// For a JSON document: `object` is all there is.
    pub fn of_payload(run: Run<'r>) -> Self {
        let frame = Self::new(run, Dialect::Kyverno).with(OBJECT, run.subject());
        frame.with(OLD_OBJECT, &NULL).with(REQUEST, &NULL).with(NAMESPACE_OBJECT, &NULL)
    }

    /// Gives a variable a value other than the request's.
    #[must_use]
    pub fn with(mut self, slot: usize, value: &'r Value) -> Self {
        if let Some(given) = self.given.get_mut(slot) {
            *given = Some(value);
        }
        self
    }

    /// Makes `object` the last of `revisions` that is set.
    #[must_use]
    pub fn with_revisions(self, revisions: &'r [OnceCell<Value>]) -> Self {
        Self { revisions, ..self }
    }

    #[must_use]
    pub fn with_extension(self, extension: &'r dyn Extension) -> Self {
        Self { extension: Some(extension), ..self }
    }

    pub(super) fn note_read(&self, kind: &str) {
        self.read_secret.set(self.read_secret.get() || kind == "Secret");
    }

    pub(super) fn has_seen_secret(&self) -> bool {
        let is_secret = |slot| {
            self.value(slot).is_some_and(|value| value.str_at(&["kind"]).starts_with("Secret"))
        };
        self.read_secret.get()
            || self.run.request.kind.kind == "Secret"
            || is_secret(OBJECT)
            || is_secret(PARAMS)
    }

    fn or_absent<'v>(&self, object: &'v Value) -> &'v Value {
        if object.is_null() && self.dialect == Dialect::Kyverno { &EMPTY } else { object }
    }
}

impl Activation for Frame<'_> {
    #[inline]
    fn value(&self, slot: usize) -> Option<&Value> {
        if slot == OBJECT
            && let Some(revision) = self.revisions.iter().rev().find_map(OnceCell::get)
        {
            return Some(revision);
        }
        match self.given.get(slot) {
            Some(None) => {}
            Some(given) => return *given,
            None => return self.extension?.value(slot),
        }
        let Run { request, object, memo, .. } = self.run;
        Some(match (slot, self.dialect) {
            (OBJECT, Dialect::Kyverno) if request.operation == Operation::Connect => {
                memo.cel.connect_options.get_or_init(|| connect_options(request, object))
            }
            (OBJECT, _) => self.or_absent(object),
            (OLD_OBJECT, _) => self.or_absent(&request.old_object),
            (REQUEST, Dialect::Native) => {
                memo.cel.native_request.get_or_init(|| native_request(request, object))
            }
            (REQUEST, _) => {
                memo.cel.request.get_or_init(|| request.admission_request(object).into())
            }
            (NAMESPACE_OBJECT, Dialect::Kyverno) => &request.namespace_object,
            (NAMESPACE_OBJECT, _) => {
                memo.cel.native_namespace.get_or_init(|| native_namespace(request))
            }
            (EXCEPTIONS, _) => self.allowances.get().unwrap_or(&NO_ALLOWANCES),
            _ => &NULL,
        })
    }
}

/// The options of an exec or a proxy have no metadata, and Kyverno gives them the request's namespace.
fn connect_options(request: &Request, object: &Value) -> Value {
    let mut options = if object.is_null() { Value::empty_map() } else { object.clone() };
    if !request.namespace.is_empty() {
        options.set_at(&["metadata", "namespace"], request.namespace.clone());
    }
    options
}

fn native_request(request: &Request, object: &Value) -> Value {
    let mut value = Value::from(request.admission_request(object));
    let user = Value::from(SCAN_USER);
    for (field, fallback) in
        [("username", user.clone()), ("uid", user.clone()), ("groups", vec![user].into())]
    {
        if value.at(&["userInfo", field]).is_null() {
            value.set_at(&["userInfo", field], fallback);
        }
    }
    value
}

/// Kubernetes always has the namespace, so without a cluster a bare one stands in.
fn native_namespace(request: &Request) -> Value {
    if request.namespace.is_empty() || request.is_for_namespace() {
        return Value::Null;
    }
    let mut namespace = request.namespace_object.clone();
    if namespace.is_null() {
        namespace.set_at(&["metadata", "name"], request.namespace.clone());
    }
    namespace
}
