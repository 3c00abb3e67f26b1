//! Decides what to create, update, delete or leave. Nothing here does I/O.
//!
//! Downstreams are planned one at a time, since a rule may have thousands and a job may hold only
//! a few stored objects in memory.

pub mod admission;
pub mod deletion;
pub mod downstream;
pub mod mutate;
pub mod resync;
pub mod rule;

use kanon_cluster::policies::Snapshot;
use kanon_value::Str;
use rustc_hash::FxHashSet;

use crate::index::Index;
use crate::ownership::signature::Key;

/// The steps that succeeded, each as a rule and its target. A retry must not repeat them, since a
/// rule may append to a list or make up a name.
pub type Progress = FxHashSet<(Str, Str)>;

/// What is needed to tell who owns a stored object.
#[derive(Clone, Copy)]
pub struct Known<'a> {
    pub index: &'a Index,
    pub key: &'a Key,
    pub policies: &'a Snapshot,
}
