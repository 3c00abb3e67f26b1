//! The variables in sight at one point of a rule: a chain of frames on the stack, innermost first.

use std::cell::{Cell, OnceCell};
use std::net::IpAddr;

use jiff::Timestamp;
use kanon_jmespath::{Host, Root};
use kanon_value::budget::Pins;
use kanon_value::{Map, Str, Value};

use super::context::ContextEntry;
use super::{BuiltIns, ContextEntries, built_in};
use crate::classic::{Fault, FaultKind};
use crate::evaluation::Run;
use crate::trace::Event;

/// Entries load one another, and substituted values hold variables, each by recursion.
const MAX_DEPTH: usize = 100;

type Loaded = OnceCell<Result<Option<Value>, Fault>>;

enum Bindings<'a> {
    Values(Map),
    Element {
        value: &'a Value,
        index: usize,
        depth: usize,
    },
    Context {
        entries: &'a [ContextEntry],
        loaded: Vec<Loaded>,
        size: Cell<usize>,
        /// An entry may load deep inside a loop, and stays until its own frame goes.
        pins: Pins<'a>,
    },
}

pub(crate) struct Frame<'a> {
    parent: Scope<'a>,
    bindings: Bindings<'a>,
}

impl Frame<'_> {
    pub fn scope(&self) -> Scope<'_> {
        Scope { frame: Some(self), visible: usize::MAX, ..self.parent }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub run: &'a Run<'a>,
    frame: Option<&'a Frame<'a>>,
    /// A context entry sees only the entries before it.
    visible: usize,
    /// How many context entries, lists and maps are waiting for a variable.
    depth: usize,
    /// From a values file: lists with a value for each element of a `foreach`.
    foreach_values: Option<&'a Map>,
}

impl<'a> Scope<'a> {
    pub fn new(run: &'a Run<'a>) -> Self {
        Self { run, frame: None, visible: 0, depth: 0, foreach_values: None }
    }

    pub(super) fn deeper(self) -> Result<Self, Fault> {
        if self.depth == MAX_DEPTH {
            return Err(Fault::fatal(format!(
                "a variable is more than {MAX_DEPTH} context entries, lists and maps deep"
            )));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }

    /// Adds top-level variables, hiding any of the same names.
    pub fn with_values(self, values: Map) -> Frame<'a> {
        Frame { parent: self, bindings: Bindings::Values(values) }
    }

    /// Adds values under dotted names, each merged into what is there.
    pub fn with_presets(self, presets: &[(Str, Value)]) -> Frame<'a> {
        let mut values = Map::new();
        for (dotted, preset) in presets {
            let keys = split_dotted(dotted);
            let Some((name, rest)) = keys.split_first() else { continue };
            let mut value = values
                .remove(name)
                .or_else(|| self.variable(name).ok().flatten())
                .unwrap_or_default();
            value.set_at(rest, merged(value.at(rest), preset));
            values.insert(*name, value);
        }
        self.with_values(values)
    }

    /// Shows `object` as `request.object`.
    pub fn with_object(self, object: &Value) -> Frame<'a> {
        let mut request = self.variable("request").ok().flatten().unwrap_or_default();
        request.set_at(&["object"], object.clone());
        self.with_values(Map::from_iter([("request", request)]))
    }

    /// For a Pod that autogen made up, shows the workload as `request.object` again.
    pub fn with_workload(self) -> Option<Frame<'a>> {
        let workload = self.run.owner?.run;
        let mut request = self.variable("request").ok().flatten().unwrap_or_default();
        let objects = [("object", workload.object), ("oldObject", &workload.request.old_object)];
        for (key, object) in objects.into_iter().filter(|(_, object)| !object.is_null()) {
            request.set_at(&[key], object.clone());
        }
        if workload.request.operation != self.run.request.operation {
            request.set_at(&["operation"], workload.request.operation.as_str());
        }
        Some(self.with_values(Map::from_iter([("request", request)])))
    }

    pub fn with_foreach_values(self, foreach_values: Option<&'a Map>) -> Self {
        Self { foreach_values, ..self }
    }

    /// Adds the `foreachValues` of the element at `index`. A list of one value is for all elements.
    pub fn with_values_of_element(self, index: usize) -> Result<Option<Frame<'a>>, Fault> {
        let Some(lists) = self.foreach_values else { return Ok(None) };
        let value = |(name, list): &(Str, Value)| match list.list_at(&[]) {
            [] | [_] => None,
            values => {
                Some(values.get(index).map(|it| (name.clone(), it.clone())).ok_or_else(|| {
                    Fault::fatal(format_args!("foreachValues has no {name} for element {index}"))
                }))
            }
        };
        let presets = lists.iter().filter_map(value).collect::<Result<Vec<_>, _>>()?;
        Ok(Some(self.with_presets(&presets)))
    }

    pub fn with_element(self, value: &'a Value, index: usize, depth: usize) -> Frame<'a> {
        self.run.tracer.record(|| Event::Element { index, value: value.clone() });
        Frame { parent: self, bindings: Bindings::Element { value, index, depth } }
    }

    /// Adds context entries. They load on first use, unless deferred loading is off.
    pub fn with_context(self, context: &'a ContextEntries) -> Result<Frame<'a>, Fault> {
        let entries = context.as_slice();
        self.run.budget.spend(entries.len())?;
        let loaded = entries.iter().map(|_| OnceCell::new()).collect();
        let frame = Frame {
            parent: self,
            bindings: Bindings::Context {
                entries,
                loaded,
                size: Cell::new(0),
                pins: self.run.budget.pins(),
            },
        };
        if !self.run.settings.deferred_loading {
            let load = |entry: &ContextEntry| frame.scope().variable(&entry.name).map(drop);
            entries
                .iter()
                .try_for_each(load)
                .map_err(|fault| Fault::fatal(fault.during("failed to load context")))?;
        }
        Ok(frame)
    }

    /// A top-level variable, loading it if it is a context entry.
    pub fn variable(self, name: &str) -> Result<Option<Value>, Fault> {
        let mut scope = self;
        while let Some(frame) = scope.frame {
            self.run.budget.owe(1);
            let found = match &frame.bindings {
                Bindings::Values(values) => values.get(name).cloned(),
                Bindings::Element { value, index, depth } => {
                    element_variable(name, value, *index, *depth)
                }
                Bindings::Context { entries, loaded, size, pins } => {
                    self.run.budget.owe(entries.len() / 4);
                    let mut earlier = entries.iter().zip(loaded).enumerate().take(scope.visible);
                    if let Some((visible, (entry, cell))) =
                        earlier.rfind(|(_, (entry, _))| entry.name == name)
                    {
                        let before = Scope { visible, depth: self.depth, ..scope };
                        return cell
                            .get_or_init(|| before.deeper()?.load(entry, size, pins))
                            .clone();
                    }
                    None
                }
            };
            if found.is_some() {
                return Ok(found);
            }
            scope = frame.parent;
        }
        BuiltIns::get(self.run, name)
    }

    fn load(
        self,
        entry: &ContextEntry,
        size: &Cell<usize>,
        pins: &Pins<'_>,
    ) -> Result<Option<Value>, Fault> {
        let budget = self.run.budget;
        budget.spend(16)?;
        let (kept, working) = (budget.scope(), budget.scope());
        let loaded = entry.load(self).and_then(|value| {
            if let Some(value) = &value {
                budget.spend_on_whole(value)?;
                working.keep(value)?;
            }
            size.set(size.get().saturating_add(value.as_ref().map_or(0, Value::json_size)));
            match (size.get(), self.run.settings.max_context_size) {
                (total, limit) if limit > 0 && total > limit => Err(Fault::fatal(format!(
                    "context size limit exceeded: {total} bytes exceeds limit of {limit} bytes"
                ))),
                _ => Ok(value),
            }
        });
        budget.hold(loaded.as_ref().err().map_or(0, Fault::weight))?;
        pins.take(kept);
        self.run.tracer.record(|| Event::Variable {
            expression: entry.name.clone(),
            value: match &loaded {
                Ok(value) => value.clone().ok_or_else(|| "not available offline".into()),
                Err(fault) => Err(fault.to_string()),
            },
        });
        match loaded {
            Ok(Some(value)) if entry.replaces() => Ok(Some(value)),
            Ok(Some(value)) => {
                Ok(Some(merged(&self.variable(&entry.name)?.unwrap_or_default(), &value)))
            }
            Ok(None) => self.variable(&entry.name),
            // A values file stands in for a lookup even where the request lacks what its path needs.
            Err(fault)
                if fault.kind == FaultKind::MissingKey
                    && self.run.settings.presets_replace_lookups
                    && !entry.replaces() =>
            {
                self.variable(&entry.name)?.ok_or(fault).map(Some)
            }
            Err(fault) => Err(fault),
        }
    }

    /// Every variable that needs no lookup or has had it.
    fn names(self) -> Vec<Str> {
        let mut names: Vec<Str> = built_in::NAMES.map(Str::new_static).into();
        for frame in std::iter::successors(self.frame, |frame| frame.parent.frame) {
            match &frame.bindings {
                Bindings::Values(values) => names.extend(values.keys().cloned()),
                Bindings::Element { .. } => {
                    names.extend(["element", "elementIndex"].map(Str::new_static))
                }
                Bindings::Context { entries, loaded, .. } => {
                    let done = entries.iter().zip(loaded).filter(|(_, cell)| cell.get().is_some());
                    names.extend(done.map(|(entry, _)| entry.name.clone()));
                }
            }
        }
        names
    }
}

fn element_variable(name: &str, value: &Value, index: usize, depth: usize) -> Option<Value> {
    let rest = name.strip_prefix("element")?;
    let (is_index, level) = rest.strip_prefix("Index").map_or((false, rest), |level| (true, level));
    (level.is_empty() || level.parse() == Ok(depth))
        .then(|| if is_index { index.into() } else { value.clone() })
}

/// The keys of a preset's name, which is split at dots except inside double quotes.
pub fn split_dotted(mut rest: &str) -> Vec<&str> {
    let mut keys = Vec::new();
    while !rest.is_empty() {
        let (key, tail) = match rest.strip_prefix('"').and_then(|quoted| quoted.split_once('"')) {
            Some((key, tail)) => (key, tail.strip_prefix('.').unwrap_or(tail)),
            None => rest.split_once('.').unwrap_or((rest, "")),
        };
        keys.push(key);
        rest = tail;
    }
    keys
}

fn merged(base: &Value, over: &Value) -> Value {
    let (Value::Map(old), Value::Map(new)) = (base, over) else { return over.clone() };
    let changed = new.iter().map(|(key, value)| (key.clone(), merged(base.at(&[key]), value)));
    old.iter().cloned().chain(changed).collect::<Map>().into()
}

impl Root for Scope<'_> {
    fn field(&self, name: &str) -> Result<Option<Value>, kanon_jmespath::Error> {
        self.variable(name).map_err(|fault| kanon_jmespath::Error::External(fault.to_string()))
    }

    fn whole(&self) -> Result<Value, kanon_jmespath::Error> {
        let known = self
            .names()
            .into_iter()
            .filter_map(|name| Some((name.clone(), self.variable(&name).ok()??)));
        Ok(known.collect::<Map>().into())
    }
}

impl Host for Scope<'_> {
    fn now(&self) -> Timestamp {
        self.run.environment.now()
    }

    fn random_seed(&self) -> u64 {
        self.run.environment.random_seed()
    }

    fn resolve(&self, name: &str) -> Result<Vec<IpAddr>, String> {
        self.run.environment.resolve_host(name).map_err(|error| format!("lookup {name}: {error}"))
    }

    fn adds_default_registry(&self) -> bool {
        self.run.settings.default_registry_mutation
    }

    fn default_registry(&self) -> &str {
        &self.run.settings.default_registry
    }
}
