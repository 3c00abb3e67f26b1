use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use kanon_api::trust::Image;
use kanon_cluster::registry::{Artifact, Layer, Session};
use kanon_engine::ObjectName;
use kanon_offline::world::Network;
use kanon_value::{Value, yaml};

use crate::diagnostic::{Diagnostic, Failure, Result};
use crate::load::{Place, Policies};
use crate::output::{self, text};

const CONFIG_TYPE: &str = "application/vnd.cncf.kyverno.config.v1+json";
const LAYER_TYPE: &str = "application/vnd.cncf.kyverno.policy.layer.v1+yaml";

/// Stores policies in an OCI registry, with Docker's credentials
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Checks the policies in a file or folder, uploads them, and prints the artifact's digest
    Push {
        /// A file or folder of policies
        path: PathBuf,
        /// Where to, such as registry.example/policies:v1
        #[arg(long, short)]
        image: String,
    },
    /// Downloads policies into a folder, one file for each
    Pull {
        /// It is created if need be
        folder: PathBuf,
        /// Where from, such as registry.example/policies:v1
        #[arg(long, short)]
        image: String,
    },
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let network = Network::new(true, Vec::new());
    let at = |image: &str| Image { reference: image.into(), ..Image::default() };
    match &args.command {
        Command::Push { path, image } => push(network.registries(true, None), path, &at(image))?,
        Command::Pull { folder, image } => {
            pull(network.registries(true, None), &at(image), folder)?
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn push(registries: &Session, path: &Path, image: &Image) -> Result<()> {
    let (mut policies, mut warnings) = (Policies::default(), Vec::new());
    policies.add(&Place::new(path), false, &mut warnings)?;
    warnings.iter().for_each(Diagnostic::print);
    Failure::check(policies.rejected.iter().flat_map(|rejected| rejected.diagnostics()))?;
    let count = match policies.accepted().count() {
        0 => return Err(Failure::new(format!("there are no policies in {}", path.display()))),
        count => text::count(count, "policy", "policies"),
    };
    let layers = layers(&policies);
    note(&format!("Uploading {count} to [{}]...", image.reference))?;
    let pushed = registries.push(image, &Artifact { config_type: CONFIG_TYPE.into(), layers });
    let digest = pushed
        .map_err(|failure| Failure::new(format!("cannot push {}: {failure}", image.reference)))?;
    let mut out = output::stdout();
    writeln!(out, "{digest}")?;
    Ok(out.flush()?)
}

/// Bindings go too, since a native policy does nothing without them.
fn layers(policies: &Policies) -> Vec<Layer> {
    policies.items().iter().map(|(_, document)| layer(&document.value)).collect()
}

fn layer(document: &Value) -> Layer {
    let fields = [
        ("apiVersion", document.str_at(&["apiVersion"])),
        ("kind", document.str_at(&["kind"])),
        ("name", document.str_at(&["metadata", "name"])),
    ];
    Layer {
        media_type: LAYER_TYPE.into(),
        annotations: fields
            .into_iter()
            .map(|(key, value)| (format!("io.kyverno.image.{key}"), value.to_owned()))
            .collect(),
        content: yaml::to_string(document).into(),
    }
}

/// Nothing is written until everything has been read.
fn pull(registries: &Session, image: &Image, folder: &Path) -> Result<()> {
    let failed = |cause: &dyn std::fmt::Display| {
        Failure::new(format!("cannot pull {}: {cause}", image.reference))
    };
    let mut files: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for layer in registries.pull(image, LAYER_TYPE).map_err(|failure| failed(&failure))? {
        let content = std::str::from_utf8(&layer.content).map_err(|error| failed(&error))?;
        for document in yaml::parse_all(content).map_err(|error| failed(&error))? {
            // Policies of different kinds or namespaces may share a name, and then share a file.
            files
                .entry(file_name(&document).map_err(|cause| failed(&cause))?)
                .or_default()
                .push(yaml::to_string(&document));
        }
    }
    if files.is_empty() {
        return Err(failed(&"it holds no policies"));
    }
    for (name, documents) in files {
        let path = folder.join(name);
        note(&format!("Saving policy into disk [{}]...", path.display()))?;
        std::fs::create_dir_all(folder)
            .and_then(|()| output::replace_file(&path, documents.join("---\n").as_bytes()))
            .map_err(|error| Failure::unwritable(&path, error))?;
    }
    Ok(())
}

/// The name comes from the registry, and must not be able to leave the folder.
fn file_name(document: &Value) -> Result<String, String> {
    let name = ObjectName::of(document).name;
    if !name.starts_with(char::is_alphanumeric)
        || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
    {
        return Err(format!("{name:?} is not a valid name for a policy"));
    }
    Ok(format!("{name}.yaml"))
}

fn note(message: &str) -> std::io::Result<()> {
    let mut out = output::stderr();
    writeln!(out, "{}", text::line(message))?;
    out.flush()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binding_is_pushed() {
        let mut file = tempfile::NamedTempFile::new().unwrap();
        let binding = "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, \
                       metadata: {name: b}, spec: {policyName: p, validationActions: [Deny]}}";
        file.write_all(binding.as_bytes()).unwrap();
        let mut policies = Policies::default();
        policies.add(&Place::new(file.path()), false, &mut Vec::new()).unwrap();
        assert_eq!(layers(&policies)[0].annotations["io.kyverno.image.name"], "b");
    }
}
