//! The fields of a Pod that a policy's validations can read.
//!
//! A verdict is reused on the strength of this, so it must never name too few. Whatever is not
//! followed exactly counts as read whole.

mod cel;
mod jmespath;

use std::sync::Arc;

use kanon_value::{Str, Value};

use crate::cel_policy::Spec;
use crate::{Payload, Policy, Reads, Stage};

/// An expression can double its alternatives at each step. More than these count as read whole.
const MOST_PARTS: usize = 16;

/// A tree of fields, whose root holds an expression's variables.
#[derive(Debug)]
pub struct Footprint {
    nodes: Vec<Node>,
    /// That of `request.object`.
    object: usize,
    validations: usize,
}

/// Any node stands for a read of its type, a scalar's value and a list's length.
#[derive(Debug, Default)]
struct Node {
    is_read_whole: bool,
    are_keys_read: bool,
    /// Sorted by name.
    fields: Vec<(Str, usize)>,
    items: Option<usize>,
}

/// The fields that an expression's value may be. One that is computed has none.
#[derive(Clone, Default)]
pub(crate) struct Parts(Vec<Part>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Part {
    node: usize,
    /// How many lists the expression has built around it.
    lists: usize,
}

impl Parts {
    pub fn variables() -> Self {
        Self(vec![Part { node: 0, lists: 0 }])
    }

    fn are_variables(&self) -> bool {
        self.0 == [Part { node: 0, lists: 0 }]
    }

    fn in_list(mut self) -> Self {
        self.0.iter_mut().for_each(|part| part.lists += 1);
        self
    }

    fn unlisted(&self) -> impl Iterator<Item = Part> {
        self.0.iter().copied().filter(|part| part.lists == 0)
    }
}

impl Footprint {
    /// `None` unless `policy` is one for Pods, and it is sure that nothing but the Pod, its namespace
    /// and the operation decide its validations.
    pub fn of(policy: &Policy) -> Option<Self> {
        let Reads { lookups, clock, random, user, pod_template, .. } = policy.traits().reads;
        if lookups || clock || random || user || pod_template {
            return None;
        }
        let mut footprint = Self { nodes: vec![Node::default()], object: 0, validations: 0 };
        footprint.object = footprint.object().0.first()?.node;
        if let Some(cel) = policy.as_cel() {
            let Spec::Validating(spec) = cel.spec() else { return None };
            let has_autogen = cel.selections().len() > 1 && cel.payload() == Payload::Kubernetes;
            has_autogen.then(|| footprint.add_validating(spec))?;
            footprint.validations = 1;
        } else {
            let policy = policy.as_rules().filter(|it| !it.has_match_conditions())?;
            let written = policy.rules().iter().filter(|it| !it.is_autogen());
            for rule in written.filter(|it| it.has_stage(Stage::Validate)) {
                rule.add_to(&mut footprint);
                footprint.validations += 1;
            }
        }
        footprint.is_confined().then_some(footprint)
    }

    /// How many results the policy has for an object that it has wholly judged.
    pub fn validations(&self) -> usize {
        self.validations
    }

    fn is_confined(&self) -> bool {
        let having_only = |node: usize, names: &[&str]| {
            let Node { is_read_whole, are_keys_read, fields, .. } = self.nodes.get(node)?;
            let is_known = fields.iter().all(|(name, _)| names.contains(&name.as_str()));
            (is_known && !is_read_whole && !are_keys_read).then_some(fields)
        };
        let request = having_only(0, &["request"]).and_then(|fields| fields.first());
        request.and_then(|it| having_only(it.1, &["namespace", "object", "operation"])).is_some()
    }

    /// Whether the two objects are alike in all that can be read of them.
    pub fn agrees(&self, left: &Value, right: &Value) -> bool {
        self.agrees_at(self.object, left, right)
    }

    fn agrees_at(&self, node: usize, left: &Value, right: &Value) -> bool {
        let Some(node) = self.nodes.get(node) else { return false };
        match (left, right) {
            (Value::Map(left), Value::Map(right)) if !node.is_read_whole && !node.are_keys_read => {
                let agrees = |(key, node): &(Str, usize)| match (left.get(key), right.get(key)) {
                    (Some(left), Some(right)) => self.agrees_at(*node, left, right),
                    (left, right) => left.is_none() && right.is_none(),
                };
                Arc::ptr_eq(left, right) || node.fields.iter().all(agrees)
            }
            (Value::List(left), Value::List(right)) if !node.is_read_whole => {
                let agree =
                    |node| left.iter().zip(right.iter()).all(|it| self.agrees_at(node, it.0, it.1));
                left.len() == right.len() && node.items.is_none_or(agree)
            }
            _ => left == right,
        }
    }

    pub(crate) fn object(&mut self) -> Parts {
        let request = self.field(&Parts::variables(), "request");
        self.field(&request, "object")
    }

    fn child(&mut self, parent: Part, link: impl FnOnce(&mut Node, usize) -> usize) -> Part {
        let next = self.nodes.len();
        let node = self.nodes.get_mut(parent.node).map_or(next, |parent| link(parent, next));
        self.nodes.extend((node == next).then(Node::default));
        Part { node, lists: 0 }
    }

    pub(crate) fn field(&mut self, of: &Parts, name: &str) -> Parts {
        let link = |Node { fields, .. }: &mut Node, next| match fields
            .binary_search_by(|it| it.0.as_str().cmp(name))
        {
            Ok(position) => fields.get(position).map_or(next, |it| it.1),
            Err(position) => {
                fields.insert(position, (name.into(), next));
                next
            }
        };
        Parts(of.unlisted().map(|part| self.child(part, link)).collect())
    }

    pub(crate) fn items(&mut self, of: &Parts) -> Parts {
        let item = |part: &Part| match part.lists.checked_sub(1) {
            Some(lists) => Part { lists, ..*part },
            None => self.child(*part, |node, next| *node.items.get_or_insert(next)),
        };
        Parts(of.0.iter().map(item).collect())
    }

    /// The items of a list, or any other value itself.
    pub(crate) fn spread(&mut self, of: &Parts) -> Parts {
        let items = self.items(of);
        self.either([items, Parts(of.unlisted().collect())])
    }

    pub(crate) fn either(&mut self, alternatives: impl IntoIterator<Item = Parts>) -> Parts {
        let mut all = Parts(alternatives.into_iter().flat_map(|it| it.0).collect());
        all.0.sort_unstable();
        all.0.dedup();
        if all.0.len() > MOST_PARTS { self.read_whole(&all) } else { all }
    }

    /// Gives what is computed from them.
    pub(crate) fn read_whole(&mut self, parts: &Parts) -> Parts {
        self.mark(parts.0.iter().copied(), |node| node.is_read_whole = true);
        Parts::default()
    }

    fn read_keys(&mut self, parts: &Parts) {
        self.mark(parts.unlisted(), |node| node.are_keys_read = true);
    }

    /// For what is not followed.
    pub(crate) fn read_anything(&mut self) -> Parts {
        self.read_whole(&Parts::variables())
    }

    fn mark(&mut self, parts: impl Iterator<Item = Part>, mark: fn(&mut Node)) {
        parts.for_each(|part| self.nodes.get_mut(part.node).into_iter().for_each(mark));
    }
}
