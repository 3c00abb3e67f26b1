"""What a release publishes: the archive, and the chart's repository."""

import subprocess
import tarfile
import threading
import tomllib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from cluster import KANON, ROOT, items
from helm import helm


def run(*command, check=True):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert not (check and done.returncode), done.stderr
    return done


@pytest.fixture
def repository(tmp_path, monkeypatch):
    """A folder, and the address on loopback that serves it."""
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"HELM_{name}_HOME", str(tmp_path / name))
    folder = tmp_path / "charts"
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_chart_installs_from_its_repository_with_the_published_image(repository):
    publish = [ROOT / "packaging/chart-repository", *repository, "registry.example.com/team"]
    run(*publish)
    helm("repo", "add", "kanon", repository[1])
    helm("install", "kyverno", "kanon/kanon", "--create-namespace")
    pods = [deployment["spec"]["template"]["spec"] for deployment in items("deployments", "-n", "kyverno")]
    version = run(KANON, "--version").stdout.split()[1]
    assert [pod["containers"][0]["image"] for pod in pods] == [f"registry.example.com/team/kanon:{version}"] * 4
    assert "raise the chart's version" in run(*publish, check=False).stderr


def test_the_archive_holds_man_pages_and_completions_that_work(tmp_path):
    with tarfile.open(run(ROOT / "packaging/archive", KANON, tmp_path).stdout.strip()) as archive:
        names = archive.getnames()
        script = archive.extractfile("share/bash-completion/completions/kanon").read().decode()
    assert {"bin/kanon", "share/man/man1/kanon-explain.1", "share/zsh/site-functions/_kanon"} <= set(names)
    (tmp_path / "completion").write_text(script)
    typed = 'COMP_WORDS=(kanon explain --back); COMP_CWORD=2; _kanon kanon --back explain; echo "${COMPREPLY[@]}"'
    assert run("bash", "-c", f"source {tmp_path}/completion; {typed}").stdout == "--background\n"


def test_cargo_install_from_git_finds_one_package_with_a_binary():
    """Cargo searches the whole repository, but for hidden folders, and refuses to choose among several."""

    def has_binary(manifest):
        folder = manifest.parent
        return "bin" in tomllib.loads(manifest.read_text()) or any(
            (folder / "src" / it).exists() for it in ("main.rs", "bin")
        )

    tracked = run("git", "-C", ROOT, "ls-files", "*Cargo.toml").stdout.split()
    assert [name for name in tracked if "/." not in f"/{name}" and has_binary(ROOT / name)] == ["Cargo.toml"]
