//! Mutated and generated resources, on standard output or in files.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

use kanon_engine::Stage;
use kanon_offline::runner::Response;
use kanon_value::{Value, yaml};

use super::Args;
use crate::diagnostic::{Failure, Result};
use crate::output::text;

/// The stages whose outcome is a resource.
pub const STAGES: [Stage; 3] = [Stage::Mutate, Stage::Generate, Stage::MutateExisting];

#[derive(Default)]
pub struct Objects {
    /// For standard output.
    pub text: String,
    /// For `--output`: a file's name in the folder, and what to add to it.
    pub files: Vec<(String, String)>,
}

impl Objects {
    /// The resource after every mutation, then what was generated or patched for it. One that is only
    /// partly mutated is held back.
    pub fn for_pipe(original: &Value, responses: &[Response<'_>]) -> Self {
        if responses.iter().any(Response::mutation_failed) {
            return Self::default();
        }
        let last = responses.last().map_or(original, |response| &response.object);
        let others = responses.iter().flat_map(|response| {
            response.generated().chain(response.patched_targets().map(|(target, _)| target))
        });
        let documents = [last]
            .into_iter()
            .chain(others)
            .map(|object| format!("---\n{}", yaml::to_string(object)));
        Self { text: documents.collect(), files: Vec::new() }
    }

    /// As Kyverno prints them: after each form of each mutating policy, changed or not.
    pub fn by_policy(args: &Args, label: &str, responses: &[Response<'_>]) -> Self {
        let mut objects = Self::default();
        for response in responses.iter().filter(|response| STAGES.contains(&response.stage)) {
            if response.stage == Stage::Generate {
                for object in response.generated() {
                    objects.add(args, label, response, object);
                    objects.text.push_str("\n\nGenerate:\nGeneration completed successfully.");
                }
            } else if response.mutation_failed() {
                objects.add(args, label, response, &Value::empty_map());
            } else {
                let answers = response.policy.kind().has_rules() || !response.rules.is_empty();
                for _ in 0..usize::from(answers) + response.unmatched_answers {
                    objects.add(args, label, response, &response.object);
                    objects.text.push_str("\n\nMutation:\nMutation has been applied successfully.");
                }
            }
        }
        objects
    }

    fn add(&mut self, args: &Args, label: &str, response: &Response<'_>, object: &Value) {
        let policy = &response.policy.name().name;
        let targets: Vec<String> = response
            .patched_targets()
            .map(|(target, _)| yaml::to_string(target) + "\n---\n")
            .collect();
        let document = yaml::to_string(object) + "\n---\n";
        if args.output.is_some() {
            let name = match response.stage {
                Stage::Generate => format!("{policy}-generated.yaml"),
                _ => format!("{}-mutated.yaml", response.object.str_at(&["metadata", "name"])),
            };
            self.files.push((
                text::line(&name).replace(['/', '\\'], "_"),
                format!("{document}\n{}", targets.concat()),
            ));
            return;
        }
        if !args.stdin {
            let _ = write!(self.text, "\npolicy {} applied to {label}:", text::line(policy));
        }
        let _ = write!(self.text, "\n{document}");
        if !targets.is_empty() {
            let _ = writeln!(self.text, "patched targets: \n\n{}", targets.join("\n\n"));
        }
    }
}

/// What `--output` gets. It is written only once every input was read, so a bad one loses nothing.
pub struct OutputFiles<'a> {
    path: &'a Path,
    is_file: bool,
    contents: BTreeMap<String, String>,
}

impl<'a> OutputFiles<'a> {
    pub fn new(path: &'a Path) -> Self {
        let is_file =
            path.extension().is_some_and(|extension| extension == "yaml" || extension == "yml");
        Self { path, is_file, contents: BTreeMap::new() }
    }

    pub fn add(&mut self, name: String, text: &str) {
        self.contents
            .entry(if self.is_file { String::new() } else { name })
            .or_default()
            .push_str(text);
    }

    pub fn write(self) -> Result<()> {
        let failed = |path: &Path, error: io::Error| Failure::unwritable(path, error);
        let folder = if self.is_file { self.path.parent().unwrap_or(self.path) } else { self.path };
        fs::create_dir_all(folder).map_err(|error| failed(folder, error))?;
        if self.is_file {
            let text = self.contents.into_values().next().unwrap_or_default();
            return write_private(self.path, &text).map_err(|error| failed(self.path, error));
        }
        self.contents.iter().try_for_each(|(name, text)| {
            let path = folder.join(name);
            write_private(&path, text).map_err(|error| failed(&path, error))
        })
    }
}

/// Only its owner may read a new file, which may hold Secrets.
fn write_private(path: &Path, text: &str) -> io::Result<()> {
    let mut options = fs::File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(true).open(path)?.write_all(text.as_bytes())
}
