//! Renders a chart with `helm template`.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use kanon_advisor::exception::object_name;
use kanon_value::{Document, FieldPath};

use super::tool::{self, ToolError};
use super::{File, Finder, Object};
use crate::diagnostic::{Diagnostic, Failure, Location, Result};
use crate::load::Unparsed;
use crate::load::settings::Release;

/// The folders of a chart whose files are its own business.
pub(super) const OWN_FOLDERS: [&str; 3] = ["charts", "crds", "templates"];
const LONGEST_RELEASE_NAME: usize = 53;

#[derive(Clone)]
pub(super) struct Chart {
    pub folder: File,
    /// `Chart.yaml`.
    pub document: Document,
}

impl Chart {
    pub fn is_library(&self) -> bool {
        self.document.value.str_at(&["type"]) == "library"
    }

    /// The folders of the charts in the repository that it renders as its parts.
    pub fn dependencies(&self) -> impl Iterator<Item = PathBuf> {
        let dependencies = self.document.value.list_at(&["dependencies"]).iter();
        let local =
            dependencies.filter_map(|it| it.str_at(&["repository"]).strip_prefix("file://"));
        let has_parts = self.folder.path.join("charts").is_dir();
        local
            .filter(move |_| has_parts)
            .filter_map(|path| self.folder.place.join(path).canonical().ok())
    }

    pub fn render(&self, release: &Release, finder: &Finder, name: String) -> Result<Vec<Object>> {
        let failed = |cause: &dyn std::fmt::Display, field: &str| {
            Diagnostic::error(format!("cannot render {}: {cause}", self.folder.place))
                .at(Location::of(&self.document, &FieldPath::of(&[field])))
        };
        let inline = release.inline_values.as_ref().map(|text| {
            let mut file = tempfile::NamedTempFile::new()?;
            file.write_all(text.as_bytes()).map(|()| file)
        });
        let inline = inline.transpose().map_err(|error| failed(&error, "name"))?;
        let arguments = self.arguments(release, inline.as_ref().map(|it| it.path()));
        let source = tool::run("helm", &arguments, finder.options.allow_network, name);
        let source = source.map_err(|error| match error {
            ToolError::NotInstalled => {
                failed(&"helm is not on the PATH", "name").help("install it, or exclude the folder")
            }
            ToolError::Failed(cause) => match cause.split_once("missing in charts/ directory: ") {
                Some((_, names)) => failed(&format!("it lacks the charts {names}"), "dependencies")
                    .help(format!("run `helm dependency build {}` first", self.folder.place)),
                None => failed(&cause, "name")
                    .help("if it needs values, name their files under `charts` in kanon.yaml"),
            },
        })?;
        let (mut objects, mut written_in) = (Vec::new(), None);
        let pieces = Unparsed::all_in(&source);
        for (piece, documents) in
            pieces.iter().zip(Failure::gather(pieces.iter().map(Unparsed::parse_items))?)
        {
            // Helm names a file of CRDs only above its first.
            let named =
                piece.text().lines().find_map(|it| it.strip_prefix("# Source: ")?.split_once('/'));
            written_in = named.map(|(_, path)| self.file_of(path.trim())).or(written_in);
            objects.extend(
                documents
                    .into_iter()
                    .map(|document| Object { document, written_in: written_in.clone() }),
            );
        }
        Ok(objects)
    }

    /// Helm calls the folder of a subchart by its alias.
    fn file_of(&self, source: &str) -> PathBuf {
        let unaliased = self.document.value.list_at(&["dependencies"]).iter().find_map(|it| {
            let rest = source.strip_prefix(&format!("charts/{}/", it.get("alias")?.as_str()?))?;
            Some(format!("charts/{}/{rest}", it.str_at(&["name"])))
        });
        self.folder.path.join(unaliased.as_deref().unwrap_or(source))
    }

    fn arguments(&self, release: &Release, inline_values: Option<&Path>) -> Vec<OsString> {
        let mut arguments =
            ["template", "--skip-tests", "--include-crds"].map(String::from).to_vec();
        // Without it, Helm takes the namespace of the user's kubeconfig.
        let namespace = if release.namespace.is_empty() { "default" } else { &release.namespace };
        arguments.push(format!("--namespace={namespace}"));
        if !release.kube_version.is_empty() {
            arguments.push(format!("--kube-version={}", release.kube_version));
        }
        arguments.extend(release.parameters.iter().map(|it| format!("--set={it}")));
        // The flag's value is a line of CSV.
        let values = release.values.iter().map(PathBuf::as_path).chain(inline_values);
        arguments.extend(
            values.map(|it| format!("--values=\"{}\"", it.to_string_lossy().replace('"', "\"\""))),
        );
        let mut name = object_name(&[self.document.value.str_at(&["name"])]);
        name.truncate(LONGEST_RELEASE_NAME);
        let name =
            if release.name.is_empty() { name.trim_end_matches(['-', '.']) } else { &release.name };
        arguments.extend(["--".into(), name.into()]);
        arguments.into_iter().map(OsString::from).chain([self.folder.path.clone().into()]).collect()
    }
}
