use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use kanon_jmespath::Expression;
use kanon_offline::world::SystemHost;
use kanon_value::go;

use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::load::Place;
use crate::output::{self, text};

/// Tries JMESPath expressions, with the functions that policies have
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Runs expressions on a JSON or YAML document
    Query {
        expressions: Vec<String>,
        /// Files that each hold an expression
        #[arg(short, long = "query", value_name = "FILE", value_delimiter = ',')]
        query_files: Vec<PathBuf>,
        /// The document; by default standard input
        #[arg(short, long, value_name = "FILE")]
        input: Option<PathBuf>,
        /// Print JSON on one line
        #[arg(short, long)]
        compact: bool,
        /// Print a string without its quotes
        #[arg(short, long)]
        unquoted: bool,
    },
    /// Prints the syntax tree of expressions; by default of standard input
    Parse {
        expressions: Vec<String>,
        /// Files that each hold an expression
        #[arg(short, long = "file", value_name = "FILE", value_delimiter = ',')]
        files: Vec<PathBuf>,
    },
    /// Describes the named functions, or all that are not standard JMESPath
    Function { names: Vec<String> },
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut out = output::stdout();
    match &args.action {
        Action::Query { expressions, query_files, input, compact, unquoted } => {
            if expressions.is_empty() && query_files.is_empty() && input.is_none() {
                return Err(Failure::new("at least one query or input object is required"));
            }
            let expressions = read_expressions(expressions, query_files)?;
            let document = Place::new(input.clone().unwrap_or_else(|| "-".into())).document()?;
            let data = document.map(|document| document.value).unwrap_or_default();
            for expression in expressions {
                let found = expression.search(&data, &SystemHost::default());
                let found = found.map_err(|error| {
                    Failure::new(format!("error evaluating JMESPath expression: {error}"))
                })?;
                let shown = match found.as_str() {
                    Some(raw) if *unquoted && io::stdout().is_terminal() => {
                        text::lines(raw).into_owned()
                    }
                    Some(raw) if *unquoted => raw.to_owned(),
                    _ if *compact => text::lines(&go::json(&found)).into_owned(),
                    _ => text::lines(&go::json_indent(&found)).into_owned(),
                };
                writeln!(out, "# {}\n{shown}", text::lines(expression.text()))?;
            }
        }
        Action::Parse { expressions, files } => {
            for expression in read_expressions(expressions, files)? {
                writeln!(
                    out,
                    "# {}\n{}",
                    text::lines(expression.text()),
                    text::lines(&expression.ast().outline())
                )?;
            }
        }
        Action::Function { names } => describe_functions(names, &mut out)?,
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

/// With none given, standard input holds one.
fn read_expressions(given: &[String], files: &[PathBuf]) -> Result<Vec<Expression>> {
    let mut texts = given.to_vec();
    for file in files {
        texts.push(Place::new(file).source()?.text().to_owned());
    }
    if texts.is_empty() {
        if io::stdin().is_terminal() {
            writeln!(io::stderr(), "Type an expression, then Ctrl+D.")?;
        }
        texts.push(Place::new("-").source()?.text().to_owned());
    }
    let parse = |text: &String| {
        Expression::parse(text).map_err(|error| {
            Failure::new(format!("failed to compile JMESPath: {}, error: {error}", text.trim()))
        })
    };
    texts.iter().map(parse).collect()
}

fn describe_functions(names: &[String], out: &mut impl Write) -> Result<()> {
    let mut functions: Vec<_> = kanon_jmespath::functions().collect();
    Failure::check(
        names.iter().filter(|name| functions.iter().all(|function| function.name != **name)).map(
            |name| {
                let error = Diagnostic::error(format!("there is no function `{name}`"));
                match kanon_api::closest(name, functions.iter().map(|function| function.name)) {
                    Some(close) => error.help(format!("did you mean `{close}`?")),
                    None => error,
                }
            },
        ),
    )?;
    functions.retain(|function| {
        if names.is_empty() {
            !function.is_standard
        } else {
            names.iter().any(|name| name == function.name)
        }
    });
    functions.sort_by_key(|function| function.name);
    for function in functions {
        writeln!(
            out,
            "Name: {}\n  Signature: {function}\n  Note:      {}\n",
            function.name, function.note
        )?;
    }
    Ok(())
}
