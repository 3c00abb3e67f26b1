//! `kanon apply`: runs policies on resources and prints what they said.
//!
//! Each resource is parsed, evaluated, rendered and dropped by one thread. Only the rendered text
//! is kept, until the totals that head the output are known.

mod args;
mod exceptions;
mod inputs;
mod objects;
mod printer;
mod records;
mod render;
mod report;

use std::io::Write;
use std::process::ExitCode;
use std::time::Instant;

use kanon_api::report::Summary;
use kanon_offline::runner::Runner;

pub use self::args::Args;
use self::inputs::Inputs;
use self::printer::Printer;
use self::render::Renderer;
use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::load::{Checkout, GitOptions, Place, Policies};
use crate::output::{self, Palette, text};

pub fn run(args: &Args) -> Result<ExitCode> {
    if args.remove_color {
        Palette::remove_color();
    }
    if [&args.policies, &args.resources]
        .iter()
        .all(|paths| paths.iter().any(|path| Place::new(path).is_stdin()))
    {
        return Err(Failure::new(
            "standard input can hold either the policies or the resources, not both",
        ));
    }
    if args.output_format.for_ci().is_some()
        && (args.policy_report || args.generate_exceptions || args.table)
    {
        return Err(Failure::new(
            "--output-format sarif, junit and github cannot be used with --policy-report, --generate-exceptions or --table",
        ));
    }
    let started = Instant::now();
    let mut warnings = Vec::new();
    let loaded = load_policies(args, &mut warnings).and_then(|mut policies| {
        let (inputs, world) = Inputs::load(args, &mut policies, &mut warnings)?;
        Ok((policies, inputs, world))
    });
    warnings.iter().for_each(Diagnostic::print);
    let (policies, inputs, world) = loaded?;
    let runner = Runner::new(policies.set(), world);
    let renderer = Renderer::new(args, &runner, &policies);
    let mut printer = Printer::new(args, &renderer);
    let loading = started.elapsed();
    inputs.evaluate(args, &runner, &renderer, &mut printer)?;
    if args.show_performance {
        let (resources, evaluating) = (
            text::count(printer.resources(), "resource", "resources"),
            started.elapsed() - loading,
        );
        writeln!(
            output::stderr(),
            "Loaded in {loading:.1?}; read and evaluated {resources} in {evaluating:.1?}"
        )?;
    }
    let checked_nothing = printer.checked_nothing();
    let summary = printer.finish(&policies, &runner.set)?;
    if checked_nothing {
        let warning =
            Diagnostic::warning("nothing was checked: no rule has a result for any input");
        warning.help("`kanon explain` with the same files says why").print();
    }
    args.warnings.check()?;
    exit_code(args, summary)
}

fn load_policies(args: &Args, warnings: &mut Vec<Diagnostic>) -> Result<Policies> {
    let git = GitOptions {
        branch: args.git_branch.as_deref(),
        username: args.username.as_deref(),
        password: args.password.as_deref(),
    };
    let (places, _checkouts) = Checkout::resolve(&args.policies, git)?;
    let mut policies = Policies::default();
    Failure::gather(
        places.iter().map(|place| policies.add(place, args.exceptions_within_policies, warnings)),
    )?;
    Failure::gather(args.exceptions.iter().map(|path| policies.add_exceptions(&Place::new(path))))?;
    if policies.accepted().next().is_none() {
        Failure::check(policies.rejected.iter().flat_map(|policy| policy.diagnostics()))?;
        let places: Vec<String> = places.iter().map(Place::to_string).collect();
        return Err(Failure::new(format!("found no policy in {}", places.join(", "))));
    }
    Failure::check(std::mem::take(&mut policies.strays))?;
    Ok(policies)
}

fn exit_code(args: &Args, summary: Summary) -> Result<ExitCode> {
    if summary.fail > 0 || summary.error > 0 {
        return Ok(ExitCode::FAILURE);
    }
    if summary.warn > 0 && args.warn_exit_code != 0 {
        writeln!(output::stderr(), "exit as warnExitCode is {}", args.warn_exit_code)?;
    } else if summary.pass == 0 && args.warn_no_pass {
        writeln!(output::stderr(), "exit as no objects satisfied policy")?;
    } else {
        return Ok(ExitCode::SUCCESS);
    }
    Ok(args.warn_exit_code.into())
}
