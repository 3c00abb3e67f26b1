mod policy;
mod suite;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use kanon_value::{Value, edit_file};

use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::load::{Depth, Place};
use crate::output::{self, text};

/// Brings policies and test files up to today's syntax
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    files: Files,
    /// Make the changes in the files. Their comments and layout stay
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
        /// Also list and save the files that need no fix, which stay the same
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
                save(&name, &after)?;
                writeln!(self.out, "  Saved.")?;
            }
        }
        Ok(after)
    }
}

/// A link keeps pointing at the file.
fn save(name: &str, documents: &[Value]) -> Result<()> {
    let unwritable = |error| Failure::unwritable(Path::new(name), error);
    let path = Path::new(name).canonicalize().map_err(unwritable)?;
    let bytes = std::fs::read(&path).map_err(unwritable)?;
    let edited = edit_file(name, &bytes, documents).map_err(|error| {
        Diagnostic::error(error).help("the file is unchanged: make the listed changes by hand")
    })?;
    output::replace_file(&path, &edited).map_err(unwritable)
}
