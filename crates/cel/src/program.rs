//! A compiled expression, and what it depends on.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use kanon_value::Str;

use crate::Type;
use crate::eval::node::Node;

/// Something outside its variables that an expression may reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Clock,
    Random,
    Resource,
    Http,
    GlobalContext,
    ImageMetadata,
    Generator,
    Authorizer,
    /// A function that [`crate::Env::declare_function`] declared.
    Function,
}

/// A read of a declared variable, as far as its path is known.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Read {
    pub slot: usize,
    pub path: Vec<Str>,
    /// `has()` sees that the last field is there, and nothing inside it.
    pub presence_only: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Usage {
    pub reads: BTreeSet<Read>,
    pub effects: BTreeSet<Effect>,
    /// `None` is a name that is computed.
    pub global_entries: BTreeSet<Option<Str>>,
}

impl Usage {
    /// Past this many, reads count as reads of whole variables, so that the set stays small.
    const MAX_READS: usize = 256;

    pub fn add_reads(&mut self, reads: impl IntoIterator<Item = Read>) {
        self.reads.extend(reads);
        if self.reads.len() > Self::MAX_READS {
            let whole =
                |read: &Read| Read { slot: read.slot, path: Vec::new(), presence_only: false };
            self.reads = self.reads.iter().map(whole).collect();
        }
    }

    pub fn include(&mut self, other: &Self) {
        self.add_reads(other.reads.iter().cloned());
        self.effects.extend(&other.effects);
    }
}

pub(crate) struct Compiled {
    pub source: Box<str>,
    pub root: Node,
    pub result_type: Type,
    pub usage: Usage,
    /// How deeply evaluation may recurse.
    pub depth: usize,
    pub weight: usize,
}

/// A field of `variables`.
#[derive(Debug)]
pub(crate) struct Variable {
    pub name: Str,
    pub slot: usize,
    pub program: Program,
    pub named_in_errors: bool,
}

/// A checked expression, ready to run. Clones share it. What it reads and uses includes what
/// the `variables.*` in it do.
#[derive(Clone)]
pub struct Program(pub(crate) Arc<Compiled>);

impl Program {
    pub fn source(&self) -> &str {
        &self.0.source
    }

    /// About the bytes that it holds, without the variables that it reads.
    pub fn weight(&self) -> usize {
        self.0.weight
    }

    pub fn result_type(&self) -> &Type {
        &self.0.result_type
    }

    /// Whether it mentions the variable declared with `slot`.
    pub fn reads(&self, slot: usize) -> bool {
        self.may_read(slot, &[])
    }

    /// False only if its result cannot depend on this field of the variable.
    pub fn may_read(&self, slot: usize, path: &[&str]) -> bool {
        self.0.usage.reads.iter().any(|read| {
            read.slot == slot
                && read.path.iter().zip(path).all(|(a, b)| a == b)
                && (!read.presence_only || read.path.len() >= path.len())
        })
    }

    /// True only if it reads nothing of the variable but these fields.
    pub fn reads_only(&self, slot: usize, fields: &[&[&str]]) -> bool {
        let reads = self.0.usage.reads.iter().filter(|read| read.slot == slot);
        reads.map(|read| &read.path).all(|path| {
            fields.iter().any(|field| path.iter().take(field.len()).eq(field.iter().copied()))
        })
    }

    pub fn uses(&self, effect: Effect) -> bool {
        self.0.usage.effects.contains(&effect)
    }

    /// The global context entries that it reads itself, and not through `variables`. `None` is a
    /// name that is computed.
    pub fn global_entries(&self) -> impl Iterator<Item = Option<&str>> {
        self.0.usage.global_entries.iter().map(Option::as_deref)
    }

    /// Whether it may wait for the cluster, the network or a declared function.
    pub fn may_block(&self) -> bool {
        let is_local =
            |effect| matches!(effect, Effect::Clock | Effect::Random | Effect::Generator);
        !self.0.usage.effects.iter().copied().all(is_local)
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Program").field(&self.source()).finish()
    }
}
