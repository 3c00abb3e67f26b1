//! Runs the `kanon` binary on files written for each test.
#![expect(
    clippy::unwrap_used,
    clippy::indexing_slicing,
    reason = "a test's helper fails by panicking"
)]

mod apply;
mod as_in_a_cluster;
mod bad_input;
mod bench;
mod check;
mod check_baseline;
mod check_places;
mod check_rendering;
mod ci_formats;
mod compare;
mod convert;
mod convert_files;
mod convert_library;
mod convert_rule_types;
mod decisions;
mod exception;
mod explain;
mod explain_corpus;
mod fix;
mod formats;
mod guides;
mod impact;
mod invocation;
mod lint;
mod lookups;
mod probe;
mod replay;
mod report;
mod sandbox;
mod saved_files;
mod security_page;
mod strict_and_coverage;
mod test_command;
mod tools;
mod workloads;
