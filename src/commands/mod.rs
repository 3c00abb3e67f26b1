//! One module for each command, with its `Args` and its `run`.

mod apply;
mod bench;
mod check;
mod compare;
mod completion;
mod convert;
mod crds;
mod create;
mod decisions;
mod docs;
mod exception;
mod explain;
mod fix;
mod impact;
mod jp;
mod lint;
mod migrate;
mod oci;
mod probe;
mod report;
mod serve;
mod test;
mod version;

use std::process::ExitCode;

use crate::diagnostic::Result;

/// A Kubernetes policy engine that runs Kyverno's policies and says why
#[derive(clap::Parser)]
#[command(name = "kanon", version, args_override_self = true, arg_required_else_help = true)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Check(Box<check::Args>),
    Apply(Box<apply::Args>),
    Test(test::Args),
    Lint(lint::Args),
    Explain(Box<explain::Args>),
    Probe(Box<probe::Args>),
    Impact(Box<impact::Args>),
    Compare(Box<compare::Args>),
    Decisions(Box<decisions::Args>),
    Report(Box<report::Args>),
    Exception(Box<exception::Args>),
    Bench(Box<bench::Args>),
    Convert(convert::Args),
    Serve(Box<kanon_serve::Args>),
    Crds(crds::Args),
    Oci(oci::Args),
    Jp(jp::Args),
    Create(create::Args),
    Fix(fix::Args),
    Migrate(migrate::Args),
    Docs(docs::Args),
    Completion(completion::Args),
    Version(version::Args),
}

impl Cli {
    pub fn run(self) -> Result<ExitCode> {
        match self.command {
            Command::Check(args) => check::run(&args),
            Command::Apply(args) => apply::run(&args),
            Command::Test(args) => test::run(&args),
            Command::Lint(args) => lint::run(&args),
            Command::Explain(args) => explain::run(&args),
            Command::Probe(args) => probe::run(&args),
            Command::Impact(args) => impact::run(&args),
            Command::Compare(args) => compare::run(&args),
            Command::Decisions(args) => decisions::run(&args),
            Command::Report(args) => report::run(&args),
            Command::Exception(args) => exception::run(&args),
            Command::Bench(args) => bench::run(&args),
            Command::Convert(args) => convert::run(&args),
            Command::Serve(args) => serve::run(*args),
            Command::Crds(args) => crds::run(&args),
            Command::Oci(args) => oci::run(&args),
            Command::Jp(args) => jp::run(&args),
            Command::Create(args) => create::run(&args),
            Command::Fix(args) => fix::run(&args),
            Command::Migrate(args) => migrate::run(&args),
            Command::Docs(args) => docs::run(&args),
            Command::Completion(args) => completion::run(&args),
            Command::Version(args) => version::run(&args),
        }
    }
}
