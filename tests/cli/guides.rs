//! The guides in docs/scenarios show what their commands print. `KANON_RECORD=1` rewrites them.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use crate::sandbox::{REQUIRE_TEAM, Sandbox};

fn output(command: &str, folder: &Path) -> String {
    let binaries = Path::new(env!("CARGO_BIN_EXE_kanon")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("exec 2>&1; {command}")]).current_dir(folder).env("PATH", path);
    let done = shell.output().unwrap();
    let text = String::from_utf8(done.stdout).unwrap();
    let lines = text.trim_matches('\n').lines().map(|line| format!("{}\n", line.trim_end()));
    let code = done.status.code().filter(|code| *code != 0);
    lines.chain(code.map(|code| format!("(exit code {code})\n"))).collect()
}

fn check(scenario: &str) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let folder = tempfile::tempdir().unwrap();
    let mut copy = Command::new("cp");
    copy.arg("-R").arg(root.join("examples/scenarios").join(scenario).join(".")).arg(folder.path());
    assert!(copy.status().unwrap().success());
    let guide = root.join(format!("docs/scenarios/{scenario}.md"));
    let written = fs::read_to_string(&guide).unwrap();
    let (mut recorded, mut in_console) = (String::new(), false);
    for line in written.split_inclusive('\n') {
        if line.starts_with("```") || !in_console {
            in_console = line == "```console\n";
            recorded += line;
        } else if let Some(command) = line.strip_prefix("$ ") {
            recorded = recorded + line + &output(command, folder.path());
        }
    }
    assert!(recorded.contains("\n$ kanon "));
    if env::var_os("KANON_RECORD").is_some() {
        fs::write(guide, recorded).unwrap();
    } else {
        let diff = similar::TextDiff::from_lines(&written, &recorded).unified_diff().to_string();
        assert!(written == recorded, "{diff}");
    }
}

#[test]
fn audit_then_enforce() {
    check("audit-then-enforce");
}

#[test]
fn empty_scan() {
    check("empty-scan");
}

#[test]
fn missed_exception() {
    check("missed-exception");
}

#[test]
fn four_rule_types() {
    check("four-rule-types");
}

#[test]
fn policies_in_ci() {
    check("policies-in-ci");
}

#[test]
#[ignore = "needs kubectl and helm"]
fn overlays_and_charts() {
    check("overlays-and-charts");
}

struct Registry(Child);

impl Drop for Registry {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
#[ignore = "needs docker-registry and cosign"]
fn signed_images() {
    const ADDRESS: &str = "127.0.0.1:5000";
    drop(TcpListener::bind(ADDRESS).expect("the guide's port is free"));
    let config = format!("{{version: 0.1, storage: inmemory, http: {{addr: '{ADDRESS}'}}}}");
    let sandbox = Sandbox::new(REQUIRE_TEAM).with("registry.yaml", config);
    let mut command = Command::new("docker-registry");
    command.args(["serve", "registry.yaml"]).current_dir(sandbox.path());
    let mut registry =
        Registry(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    while TcpStream::connect(ADDRESS).is_err() {
        assert_eq!(registry.0.try_wait().unwrap(), None, "the registry did not start");
        thread::sleep(Duration::from_millis(50));
    }
    // A signature covers only the manifest, so any artifact serves as the image.
    sandbox.run("oci push policy.yaml --image localhost:5000/shop/web:1.0").exits(0);
    check("signed-images");
}
