"""What a release publishes: the archive, the chart's repository, and the signatures."""

import json
import subprocess
import tarfile
import threading
import tomllib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from cluster import KANON, ROOT, items
from helm import helm
from registry import Registry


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


def test_each_file_and_the_image_are_signed(tmp_path, monkeypatch):
    monkeypatch.setenv("COSIGN_PASSWORD", "")
    monkeypatch.chdir(tmp_path)
    run("cosign", "generate-key-pair")
    dist = tmp_path / "dist"
    dist.mkdir()
    files = {"kanon.tar.gz": "binary", "kanon.tgz": "chart", "kanon.cdx.json": json.dumps({"bomFormat": "CycloneDX"})}
    for name, text in files.items():
        (dist / name).write_text(text)

    def verifies(command, *args):
        return not run("cosign", command, "--key=cosign.pub", "--insecure-ignore-tlog", *args, check=False).returncode

    with Registry(tmp_path) as registry:
        image, other = (registry.push("kanon", [layer]).direct for layer in (b"signed", b"other"))
        run(
            ROOT / "packaging/sign",
            dist,
            image,
            "--key=cosign.key",
            "--use-signing-config=false",
            "--tlog-upload=false",
        )
        assert [verifies("verify", it) for it in (image, other)] == [True, False]
        assert verifies("verify-attestation", "--type=cyclonedx", image)
    (dist / "kanon.tgz").write_text("changed")
    assert [verifies("verify-blob", f"--bundle={dist / it}.sigstore.json", dist / it) for it in files] == [
        True,
        False,
        True,
    ]


def test_cargo_install_from_git_finds_one_package_with_a_binary():
    """Cargo searches the whole repository, but for hidden folders, and refuses to choose among several."""

    def has_binary(manifest):
        folder = manifest.parent
        return "bin" in tomllib.loads(manifest.read_text()) or any(
            (folder / "src" / it).exists() for it in ("main.rs", "bin")
        )

    tracked = run("git", "-C", ROOT, "ls-files", "*Cargo.toml").stdout.split()
    assert [name for name in tracked if "/." not in f"/{name}" and has_binary(ROOT / name)] == ["Cargo.toml"]
