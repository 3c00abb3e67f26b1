//! Runs policies outside the webhook server, for the command line. It reads no file and prints nothing.
//!
//! A [`world::World`] stands in for a cluster, or reads a real one. A [`runner::Runner`] makes a
//! request of an object in that world, and hands it to the engine. A [`simulation::Simulation`] adds
//! what a cluster has installed, for the commands that predict admission. [`replay`] decides past
//! requests again, and [`probe`] searches for objects that a policy gets wrong.

pub mod probe;
pub mod replay;
pub mod runner;
pub mod simulation;
pub mod world;

use kanon_client::ApiError;
use kanon_decisions::history::HistoryError;
use kanon_engine::LookupError;
use kanon_value::Str;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Connect(String),
    #[error("cannot read {plural} {name:?}: {cause}")]
    Read { plural: Str, name: Str, cause: ApiError },
    #[error("cannot list {plural}: {cause}")]
    List { plural: Str, cause: LookupError },
    #[error("cannot load the GlobalContextEntry {name}: {cause}")]
    GlobalContext { name: Str, cause: String },
    #[error(transparent)]
    Review(#[from] kanon_engine::InvalidRequest),
    #[error(transparent)]
    History(#[from] HistoryError),
    #[error("a policy under which a request was kept no longer compiles: {0}")]
    KeptPolicy(String),
    #[error("the cluster has no kind {0:?}")]
    NoSuchKind(Str),
    #[error("there is no {kind} {name:?}{}", .namespace.as_ref().map(|it| format!(" in namespace {it}")).unwrap_or_default())]
    NoSuchObject { kind: Str, name: Str, namespace: Option<Str> },
}
