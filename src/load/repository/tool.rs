//! Runs the user's `kustomize`, `kubectl` or `helm`.

use std::ffi::OsStr;
use std::io::{self, Read, Seek};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use kanon_value::Source;
use wait_timeout::ChildExt;

const TIMEOUT: Duration = Duration::from_secs(120);
const LARGEST_OUTPUT_BYTES: u64 = 256 << 20;
/// Nothing can listen on port 0.
const DEAD_PROXY: &str = "http://127.0.0.1:0";

#[derive(Debug)]
pub(super) enum ToolError {
    NotInstalled,
    Failed(String),
}

impl From<io::Error> for ToolError {
    fn from(error: io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Gives what it prints, under the name `output`.
pub(super) fn run(
    program: &str,
    arguments: &[impl AsRef<OsStr>],
    allows_network: bool,
    output: String,
) -> Result<Arc<Source>, ToolError> {
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null()).env("GIT_TERMINAL_PROMPT", "0");
    command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    // A URL that kanon sees is refused before this. Here are those that only the tool finds.
    if !allows_network {
        let proxies = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
        command.envs(proxies.map(|name| (name, DEAD_PROXY))).env("GIT_ALLOW_PROTOCOL", "none");
        command.env_remove("NO_PROXY").env_remove("no_proxy");
    }
    let mut child = command.spawn().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => ToolError::NotInstalled,
        _ => ToolError::Failed(format!("cannot run {program}: {error}")),
    })?;
    let Some(status) = child.wait_timeout(TIMEOUT)? else {
        child.kill().and_then(|()| child.wait())?;
        return Err(ToolError::Failed(format!(
            "{program} took over {} seconds",
            TIMEOUT.as_secs()
        )));
    };
    if !status.success() {
        return Err(ToolError::Failed(complaint(
            program,
            &String::from_utf8_lossy(&read(stderr)?),
        )));
    }
    Source::new(output, read(stdout)?).map_err(|error| ToolError::Failed(error.cause))
}

fn read(mut file: std::fs::File) -> io::Result<Vec<u8>> {
    if file.metadata()?.len() > LARGEST_OUTPUT_BYTES {
        return Err(io::Error::other(format!(
            "the output is over {} MiB",
            LARGEST_OUTPUT_BYTES >> 20
        )));
    }
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map(|_| bytes)
}

/// Without the warnings before it, and the advice after.
fn complaint(program: &str, stderr: &str) -> String {
    let error = ["Error: ", "error: "]
        .iter()
        .filter_map(|it| stderr.split_once(it))
        .min_by_key(|it| it.0.len());
    let text = error.map_or(stderr, |it| it.1).split("\n\n").next().unwrap_or_default().trim();
    if text.is_empty() { format!("{program} failed and said nothing") } else { text.into() }
}
