mod policy;
mod suite;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use kanon_value::{Value, yaml};

use crate::diagnostic::{Failure, Result};
use crate::load::{Depth, Place};
use crate::output::{self, text};

/// Brings policies and test files up to today's syntax
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    files: Files,
    /// Rewrite the files that need it. This sorts their keys and drops their comments
    #[arg(long, global = true)]
    save: bool,
}

#[derive(clap::Subcommand)]
enum Files {
    /// Fixes the ClusterPolicies and Policies in files and folders
    Policy {
        #[arg(required = true)]
        paths: Vec<PathBuf>,
    },
    /// Fixes the test files in folders, with their values and user-info files
    Test {
        #[arg(required = true)]
        paths: Vec<PathBuf>,
        /// The name of test files
        #[arg(short, long, default_value = "kyverno-test.yaml")]
        file_name: OsString,
        /// With --save, also rewrite files that need no fix
        #[arg(long)]
        force: bool,
        /// Join results that differ only in their resources
        #[arg(long)]
        compress: bool,
    },
}

/// What was changed in a file, in words.
type Notes = Vec<String>;

struct Fixer<W> {
    out: W,
    save: bool,
    force: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let force = matches!(args.files, Files::Test { force: true, .. });
    let mut fixer = Fixer { out: output::stdout(), save: args.save, force };
    let mut outcomes = Vec::new();
    match &args.files {
        Files::Policy { paths } => {
            let files = Failure::gather(
                paths.iter().map(|path| Place::new(path).manifests(Depth::Recursive)),
            )?;
            outcomes
                .extend(files.concat().iter().map(|file| fixer.fix(file, &policy::fix).map(drop)));
        }
        Files::Test { paths, file_name, compress, .. } => {
            let files =
                Failure::gather(paths.iter().map(|path| Place::new(path).test_files(file_name)))?;
            outcomes.extend(files.concat().iter().map(|file| fixer.fix_suite(file, *compress)));
        }
    }
    writeln!(fixer.out, "Done.")?;
    fixer.out.flush()?;
    Failure::gather(outcomes).map(|_| ExitCode::SUCCESS)
}

impl<W: Write> Fixer<W> {
    fn fix_suite(&mut self, file: &Place, compress: bool) -> Result<()> {
        for test in self.fix(file, &|test, notes| suite::fix_test(test, compress, notes))? {
            for (field, kind) in [("variables", "Values"), ("userinfo", "UserInfo")] {
                if let Some(path) = test.at(&[field]).as_str().filter(|path| !path.is_empty()) {
                    self.fix(&file.sibling(path), &|document, notes| {
                        suite::fix_header(document, kind, notes)
                    })?;
                }
            }
        }
        Ok(())
    }

    /// Every document of the file is kept, also those that `repair` has nothing to say about.
    fn fix(&mut self, file: &Place, repair: &dyn Fn(&mut Value, &mut Notes)) -> Result<Vec<Value>> {
        let before: Vec<Value> =
            file.documents()?.into_iter().map(|document| document.value).collect();
        let (mut after, mut notes) = (before.clone(), Notes::new());
        after.iter_mut().for_each(|document| repair(document, &mut notes));
        let name = file.to_string();
        if after != before || self.force {
            writeln!(self.out, "Processing file ({})...", text::line(&name))?;
            notes.dedup();
            notes.iter().try_for_each(|note| writeln!(self.out, "  WARNING: {note}"))?;
            if self.save {
                save(Path::new(&name), &after)
                    .map_err(|error| Failure::new(format!("cannot write {name}: {error}")))?;
                writeln!(self.out, "  Saved.")?;
            }
        }
        Ok(after)
    }
}

/// A link keeps pointing at the file.
fn save(path: &Path, documents: &[Value]) -> std::io::Result<()> {
    let path = path.canonicalize()?;
    let is_json = path.extension().is_some_and(|extension| extension == "json");
    let texts = documents.iter().map(|document| {
        if is_json {
            kanon_value::go::json_indent(document) + "\n"
        } else {
            yaml::to_string(document)
        }
    });
    output::replace_file(&path, &texts.collect::<Vec<_>>().join(if is_json { "" } else { "---\n" }))
}
