//! Compares what a running Kyverno decided with what kanon would. It writes nothing.
//!
//! | Module | Compares |
//! |---|---|
//! | `reports` | Kyverno's policy reports with a scan of the same objects |
//! | `admission` | Kyverno's log of requests with a shadow's records, or else with a replay |
//! | `generated` | Generated objects with what the background controller would make of them |
//! | `obstacles`, `values` | Policies, flags and chart values with what kanon accepts |
//! | `differences` | Names the cause of a result that differs, if it is deliberate |

mod admission;
mod changes;
mod comparison;
pub mod differences;
mod finding;
mod generated;
mod installation;
mod obstacles;
mod reports;
mod usage;
mod values;

pub use admission::{AdmissionComparison, DumpError, DumpLog};
pub use comparison::{Comparison, Conclusion, Reachable};
pub use finding::{Cause, Finding, NOT_SCANNED, Said, Tally};
pub use generated::{Generated, GeneratedChange};
pub use installation::Kyverno;
pub use obstacles::Obstacle;
pub use reports::ReportComparison;
pub use usage::Usage;
pub use values::ChartValues;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cluster(#[from] kanon_offline::Error),
    #[error("no admission controller runs in the namespace {0}")]
    NotInstalled(kanon_value::Str),
    #[error("cannot read the flags of {deployment}: {cause}")]
    Flags { deployment: kanon_value::Str, cause: String },
    #[error("the list of deliberate differences is damaged: {0}")]
    Differences(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
