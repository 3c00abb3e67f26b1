//! Fetches a folder of a repository with the `git` program.

use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::Place;
use crate::diagnostic::{Diagnostic, Failure, Result};

/// Answers git's request for credentials from the environment, which keeps them out of `ps`.
const CREDENTIAL_HELPER: &str = r#"credential.helper=!f() { printf 'username=%s\npassword=%s\n' "$KANON_GIT_USER" "$KANON_GIT_PASSWORD"; }; f"#;

#[derive(Clone, Copy, Default)]
pub struct GitOptions<'a> {
    pub branch: Option<&'a str>,
    pub username: Option<&'a str>,
    pub password: Option<&'a str>,
}

/// A shallow clone, which is deleted when this is dropped.
pub struct Checkout {
    _directory: TempDir,
}

#[derive(Debug, PartialEq)]
struct Address<'a> {
    repository: &'a str,
    branch: Option<&'a str>,
    folder: &'a str,
}

impl<'a> Address<'a> {
    /// What follows `scheme://host/owner/repository` is the branch, or if that is given, a folder.
    fn parse(url: &'a str, branch: Option<&'a str>) -> Option<Self> {
        let url = url.trim_end_matches('/');
        let mut slashes = url.match_indices('/').map(|(index, _)| index).skip(3);
        slashes.next()?;
        let (repository, rest) = url.split_at(slashes.next().unwrap_or(url.len()));
        let rest = rest.trim_start_matches('/');
        let (branch, folder) = match branch.filter(|branch| !branch.is_empty()) {
            Some(branch) => (Some(branch), rest),
            None => (Some(rest).filter(|rest| !rest.is_empty()), ""),
        };
        let stays_inside = Path::new(folder).components().all(|part| part != Component::ParentDir);
        stays_inside.then_some(Self { repository, branch, folder })
    }
}

pub fn is_url(text: &str) -> bool {
    text.starts_with("https://") || text.starts_with("http://")
}

/// `url` without a user name and password.
fn redacted(url: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    format!("{scheme}://{}{path}", authority.rsplit('@').next().unwrap_or_default())
}

impl Checkout {
    /// Where each path or git URL is. The places last as long as the checkouts.
    pub fn resolve(paths: &[PathBuf], options: GitOptions<'_>) -> Result<(Vec<Place>, Vec<Self>)> {
        let (mut places, mut checkouts) = (Vec::new(), Vec::new());
        for path in paths {
            places.push(match path.to_str().filter(|text| is_url(text)) {
                Some(url) => {
                    let (place, checkout) = Self::fetch(url, options)?;
                    checkouts.push(checkout);
                    place
                }
                None => Place::new(path),
            });
        }
        Ok((places, checkouts))
    }

    fn fetch(url: &str, options: GitOptions<'_>) -> Result<(Place, Self)> {
        let Address { repository, branch, folder } = Address::parse(url, options.branch).ok_or_else(|| {
            Diagnostic::error(format!("{} does not name a repository", redacted(url)))
                .help("write https://HOST/OWNER/REPOSITORY/BRANCH, or .../REPOSITORY/FOLDER with --git-branch")
        })?;
        let failed = |cause: &dyn ToString| {
            Failure::new(format!(
                "cannot clone {}: {}",
                redacted(repository),
                cause.to_string().trim()
            ))
        };
        let directory = tempfile::tempdir().map_err(|error| failed(&error))?;
        let mut git = Command::new("git");
        if options.username.is_some() || options.password.is_some() {
            git.args(["-c", "credential.helper=", "-c", CREDENTIAL_HELPER])
                .env("KANON_GIT_USER", options.username.unwrap_or("git"))
                .env("KANON_GIT_PASSWORD", options.password.unwrap_or_default());
        }
        // A link in the repository could otherwise point at any local file.
        git.args([
            "-c",
            "core.symlinks=false",
            "-c",
            "http.lowSpeedLimit=1",
            "-c",
            "http.lowSpeedTime=60",
        ])
        .args(["clone", "--quiet", "--depth=1"])
        .args(branch.map(|branch| format!("--branch={branch}")))
        .args(["--", repository])
        .arg(directory.path())
        .env("GIT_TERMINAL_PROMPT", "0")
        .stdin(Stdio::null());
        let output = git.output().map_err(|error| failed(&format!("cannot run git: {error}")))?;
        if !output.status.success() {
            return Err(failed(&String::from_utf8_lossy(&output.stderr)));
        }
        let place = Place::in_checkout(PathBuf::from(directory.path()), folder);
        Ok((place, Self { _directory: directory }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_a_url_is_a_branch_or_a_folder() {
        let repository = "https://h.example/o/r";
        let address = |branch, folder| Some(Address { repository, branch, folder });
        assert_eq!(Address::parse("https://h.example/o/r/", None), address(None, ""));
        assert_eq!(
            Address::parse("https://h.example/o/r/release/1", None),
            address(Some("release/1"), "")
        );
        assert_eq!(
            Address::parse("https://h.example/o/r/a/b/", Some("dev")),
            address(Some("dev"), "a/b")
        );
        assert_eq!(Address::parse("https://h.example/o", None), None);
        assert_eq!(Address::parse("https://h.example/o/r/../x", Some("dev")), None);
    }

    #[test]
    fn a_password_is_not_shown() {
        assert_eq!(redacted("https://me:secret@h.example/o/r@1"), "https://h.example/o/r@1");
    }
}
