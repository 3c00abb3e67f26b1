//! The immutable set of policies, indexed so that a request meets only those that could match it.

use std::ops::Range;
use std::sync::Arc;

use kanon_value::Str;
use rustc_hash::FxHashMap;

use crate::cel_policy::Binding;
use crate::exception_index::ExceptionIndex;
use crate::policy::PolicyReference;
use crate::{
    Compiled, Exception, Interest, Operations, Policy, PolicyId, Reads, Request, ResourceKey, Stage,
};

/// Positions in a set.
pub(crate) type Span = Range<usize>;
pub(crate) const EVERYWHERE: &[Span] = std::slice::from_ref(&(0..usize::MAX));

/// A policy with the exceptions and bindings that name it.
#[derive(Clone, Debug)]
pub(crate) struct IndexedPolicy {
    pub policy: Arc<Policy>,
    pub exceptions: Vec<Arc<Exception>>,
    pub exception_index: ExceptionIndex,
    pub bindings: Vec<Arc<Binding>>,
}

/// Exceptions or bindings, by the policies that they name.
struct Named<'a, T> {
    all: &'a [Arc<T>],
    positions: FxHashMap<PolicyReference, Vec<usize>>,
}

impl<'a, T> Named<'a, T> {
    fn new(all: &'a [Arc<T>], policies: impl Fn(&T) -> Vec<PolicyReference>) -> Self {
        let mut positions = FxHashMap::<_, Vec<_>>::default();
        for (position, item) in all.iter().enumerate() {
            policies(item)
                .into_iter()
                .for_each(|it| positions.entry(it).or_default().push(position));
        }
        Self { all, positions }
    }

    /// In order.
    fn of(&self, policy: &Policy) -> Vec<Arc<T>> {
        let found = policy.references().filter_map(|it| self.positions.get(&it));
        let mut positions = Vec::from_iter(found.flatten().copied());
        positions.sort_unstable();
        positions.dedup();
        positions.into_iter().filter_map(|it| self.all.get(it).cloned()).collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Posting {
    entry: usize,
    stage: Stage,
    operations: Operations,
}

#[derive(Clone, Debug, Default)]
struct Index {
    /// Most sets have no policy for most stages, and each request asks about all.
    stages: Vec<Stage>,
    by_kind: FxHashMap<Str, Vec<Posting>>,
    by_resource: FxHashMap<Str, Vec<Posting>>,
    anything: Vec<Posting>,
}

impl Index {
    fn add(&mut self, entry: usize, interest: &Interest) {
        if !self.stages.contains(&interest.stage) {
            self.stages.push(interest.stage);
        }
        let postings = match &interest.resource {
            ResourceKey::Kind(kind) => self.by_kind.entry(kind.clone()).or_default(),
            ResourceKey::Resource(plural) => self.by_resource.entry(plural.clone()).or_default(),
            ResourceKey::Anything => &mut self.anything,
        };
        let posting = Posting { entry, stage: interest.stage, operations: interest.operations };
        // The rules of one policy mostly have the same interests.
        if postings.last() != Some(&posting) {
            postings.push(posting);
        }
    }

    fn postings(&self, request: &Request, spans: &[Span]) -> impl Iterator<Item = &Posting> {
        let named = [
            self.by_kind.get(&request.kind.kind),
            self.by_resource.get(&request.resource.resource),
        ];
        named.into_iter().flatten().chain([&self.anything]).flat_map(move |postings| {
            let at = |entry| postings.partition_point(|it| it.entry < entry);
            spans.iter().filter_map(move |it| postings.get(at(it.start)..at(it.end))).flatten()
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct PolicySet {
    entries: Vec<IndexedPolicy>,
    exceptions: Vec<Arc<Exception>>,
    cluster_wide: Index,
    by_namespace: FxHashMap<Str, Index>,
    by_id: FxHashMap<PolicyId, usize>,
}

/// Policies run in the order given.
impl FromIterator<Compiled> for PolicySet {
    fn from_iter<I: IntoIterator<Item = Compiled>>(items: I) -> Self {
        let (mut set, mut policies, mut bindings) = (Self::default(), Vec::new(), Vec::new());
        for item in items {
            match item {
                Compiled::Policy(policy) => policies.push(policy),
                Compiled::Exception(exception) => set.exceptions.push(exception),
                Compiled::Binding(binding) => bindings.push(binding),
            }
        }
        let exceptions = Named::new(&set.exceptions, Exception::policies);
        let bindings = Named::new(&bindings, |it| vec![it.policy()]);
        set.entries.reserve_exact(policies.len());
        for (number, policy) in policies.into_iter().enumerate() {
            let home = &policy.name().namespace;
            for interest in &policy.traits().interests {
                let namespaces = match &interest.namespaces {
                    _ if !home.is_empty() => std::slice::from_ref(home),
                    Some(listed) => listed.as_ref(),
                    None => {
                        set.cluster_wide.add(number, interest);
                        continue;
                    }
                };
                for namespace in namespaces {
                    set.by_namespace.entry(namespace.clone()).or_default().add(number, interest);
                }
            }
            set.by_id.insert(policy.id(), number);
            let (exceptions, bindings) = (exceptions.of(&policy), bindings.of(&policy));
            let exception_index = ExceptionIndex::new(&exceptions);
            set.entries.push(IndexedPolicy { policy, exceptions, exception_index, bindings });
        }
        set
    }
}

impl PolicySet {
    pub fn policies(&self) -> impl ExactSizeIterator<Item = &Arc<Policy>> + Clone {
        self.entries.iter().map(|entry| &entry.policy)
    }

    pub fn exceptions(&self) -> &[Arc<Exception>] {
        &self.exceptions
    }

    pub fn contains(&self, id: PolicyId) -> bool {
        self.by_id.contains_key(&id)
    }

    /// What `policy` and the exceptions that name it read.
    pub fn reads_of(&self, policy: &Policy) -> Reads {
        let mut reads = policy.traits().reads.clone();
        self.exceptions_of(policy).iter().for_each(|exception| reads.include(exception.reads()));
        reads
    }

    /// The exceptions that name `policy`.
    pub fn exceptions_of(&self, policy: &Policy) -> &[Arc<Exception>] {
        self.entry(policy).map_or(&[], |entry| &entry.exceptions)
    }

    /// Whether `other` has `policy` too, with the same exceptions and bindings.
    pub fn agrees_on(&self, policy: &Policy, other: &Self) -> bool {
        let exceptions =
            |set: &Self| Vec::from_iter(set.exceptions_of(policy).iter().map(|it| it.id()));
        [self, other].iter().all(|set| set.contains(policy.id()))
            && exceptions(self) == exceptions(other)
            && self.bindings_of(policy) == other.bindings_of(policy)
    }

    pub fn bindings_of(&self, policy: &Policy) -> &[Arc<Binding>] {
        self.entry(policy).map_or(&[], |entry| &entry.bindings)
    }

    /// The policies that could have a result for `request` in `stage`, in order.
    pub fn candidates(
        &self,
        stage: Stage,
        request: &Request,
    ) -> impl Iterator<Item = &Arc<Policy>> + use<'_> {
        self.candidates_in(&[stage], request, EVERYWHERE).map(|entry| &entry.policy)
    }

    /// Whether running `stage` with the policies that `wanted` accepts may block.
    pub fn needs_lookups(
        &self,
        stage: Stage,
        request: &Request,
        wanted: impl Fn(&Policy) -> bool,
    ) -> bool {
        self.candidates_in(&[stage], request, EVERYWHERE).any(
            |IndexedPolicy { policy, exceptions, .. }| {
                (policy.traits().reads.lookups
                    || exceptions.iter().any(|exception| exception.reads().lookups))
                    && wanted(policy)
            },
        )
    }

    pub(crate) fn entry(&self, policy: &Policy) -> Option<&IndexedPolicy> {
        self.entries.get(*self.by_id.get(&policy.id())?)
    }

    pub(crate) fn span_of(&self, id: PolicyId) -> Span {
        self.by_id.get(&id).map(|at| *at..at + 1).unwrap_or_default()
    }

    pub(crate) fn entries_at(&self, spans: &[Span]) -> impl Iterator<Item = &IndexedPolicy> {
        let end = self.entries.len();
        spans.iter().filter_map(move |it| self.entries.get(it.start..it.end.min(end))).flatten()
    }

    pub(crate) fn candidates_in(
        &self,
        stages: &[Stage],
        request: &Request,
        spans: &[Span],
    ) -> impl Iterator<Item = &IndexedPolicy> + use<'_> {
        let indexes = [Some(&self.cluster_wide), self.by_namespace.get(&request.namespace)];
        let mut numbers = Vec::new();
        for index in indexes
            .into_iter()
            .flatten()
            .filter(|it| it.stages.iter().any(|it| stages.contains(it)))
        {
            let postings = index.postings(request, spans);
            let due = postings.filter(|it| {
                stages.contains(&it.stage) && it.operations.contains(request.operation)
            });
            due.for_each(|posting| numbers.push(posting.entry));
        }
        numbers.sort_unstable();
        numbers.dedup();
        numbers.into_iter().filter_map(|number| self.entries.get(number))
    }
}
