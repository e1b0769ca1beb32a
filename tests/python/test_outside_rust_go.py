"""Projects outside the checkout get Rust and Go from a Git repository, as their READMEs say."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from kvtools import harness
from kvtools.harness import ROOT
from support import PATIENCE_S, PROSE, kvsafe

pytestmark = pytest.mark.bindings

RUST, GO = ROOT / "bindings/rust", ROOT / "bindings/go"
VERSION = re.search(r'^version = "(.*)"', (RUST / "kvsafe/Cargo.toml").read_text(), re.M)[1]
RELEASE = VERSION.rpartition(".")[0]


@dataclass
class Project:
    folder: Path
    environment: dict

    def attempt(self, *command, **environment):
        return subprocess.run(
            command,
            cwd=self.folder,
            env=self.environment | environment,
            text=True,
            capture_output=True,
            timeout=5 * PATIENCE_S,
        )

    def run(self, *command):
        result = self.attempt(*command)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)


def first_block(binding, language):
    return re.search(rf"```{language}.*?\n(.*?)```", (binding / "README.md").read_text(), re.S)[1]


def publish(folder, *tags):
    """A repository of what the two bindings' tools read, as it is in the working tree."""
    ignore = shutil.ignore_patterns("target")
    for binding in (RUST, GO):
        shutil.copytree(binding, folder / binding.relative_to(ROOT), symlinks=True, ignore=ignore)
    shutil.copy(ROOT / "LICENSE", folder)
    git = Project(folder, os.environ | {"GIT_CONFIG_GLOBAL": os.devnull})
    git.run("git", "init")
    git.run("git", "add", ".")
    git.run("git", "-c", "user.name=test", "-c", "user.email=test@invalid", "commit", "-m", "All")
    for tag in tags:
        git.run("git", "tag", tag)
    return folder.as_uri()


def new_project(home, url):
    """Its user has no settings and no downloads, and can reach nothing but files."""
    settings = {
        "URL": url,
        "GIT_CONFIG_GLOBAL": home / "gitconfig",
        "CARGO_HOME": home / "cargo",
        "CARGO_TARGET_DIR": home / "project/target",
        "CARGO_PROFILE_DEV_DEBUG": "false",
        "GOENV": home / "goenv",
        "GOMODCACHE": home / "modules",
        "GOFLAGS": "-modcacherw",
        "GOPROXY": "off",
    }
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name not in ("GOPRIVATE", "GONOPROXY", "GONOSUMDB")
    }
    (home / "gitconfig").write_text('[protocol]\nallow=never\n[protocol "file"]\nallow=always\n')
    for name in ("project", "cargo/no_crates"):
        (home / name).mkdir(parents=True)
    (home / "cargo/config.toml").write_text(
        'source.crates-io.replace-with = "none"\nsource.none.directory = "cargo/no_crates"\n'
    )
    return Project(home / "project", inherited | {name: str(it) for name, it in settings.items()})


def new_go_project(home, url):
    project = new_project(home, url)
    project.run("go", "mod", "init", "outside")
    project.write("hello/main.go", first_block(GO, "go"))
    project.write("generate/main.go", (GO / "examples/generate/main.go").read_text())
    project.run("sh", "-ec", first_block(GO, "sh"))
    return project


def fetched_module(project):
    return json.loads(project.run("go", "list", "-m", "-json", "kvsafe.invalid/kvsafe"))["Replace"]


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    return publish(tmp_path_factory.mktemp("repository"), f"bindings/go/v{VERSION}")


@pytest.fixture(scope="module")
def rust(tmp_path_factory, url):
    project = new_project(tmp_path_factory.mktemp("rust"), url)
    project.run("cargo", "init", "--name", "hello", "--vcs", "none")
    project.write("src/main.rs", first_block(RUST, "rust"))
    project.write("src/bin/generate.rs", (RUST / "kvsafe/examples/generate.rs").read_text())
    project.run("sh", "-ec", first_block(RUST, "sh"))
    project.run("cargo", "install", "--path", ".", "--debug", "--root", ".")
    return project


@pytest.fixture(scope="module")
def go(tmp_path_factory, url):
    project = new_go_project(tmp_path_factory.mktemp("go"), url)
    project.run("go", "build", "-o", "bin/", "./...")
    return project


@pytest.fixture(params=["rust", "go"])
def project(request):
    """It has built its README's first program as bin/hello, and its example as bin/generate."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def replies(distilgpt2):
    return {
        prompt: kvsafe("generate", model=distilgpt2, prompt=prompt, max_tokens=32, json=True)
        for prompt in ("Hello", PROSE)
    }


@pytest.fixture(scope="module")
def old_library(tmp_path_factory):
    """The installed library, posing as 0.9.0 to pkg-config, the compiler and, if preloaded, a
    program."""
    old = Project(tmp_path_factory.mktemp("old"), dict(os.environ))
    include = old.run("pkg-config", "--variable=includedir", "kvsafe").strip()
    header = Path(include, "kvsafe.h").read_text()
    for part, number in (("MAJOR", 0), ("MINOR", 9)):
        header = re.sub(rf"(#define KVSAFE_VERSION_{part}) \d+", rf"\1 {number}", header)
    old.write("kvsafe.h", header)
    libraries = old.run("pkg-config", "--libs", "kvsafe")
    old.write(
        "kvsafe.pc",
        f"Name: kvsafe\nDescription:\nVersion: 0.9.0\nCflags: -I{old.folder}\nLibs: {libraries}",
    )
    old.write(
        "version.c",
        'const char* kvsafe_version(void) { return "0.9.0"; }\n'
        "unsigned kvsafe_version_number(void) { return 9000; }\n",
    )
    old.run("cc", "-shared", "-fPIC", "-o", "version.so", "version.c")
    return old.folder


def test_a_prompt_is_computed_on_a_prefill_node(project, distilgpt2, key_file, replies):
    with harness.PrefillProcess(distilgpt2, key_file) as prefill:
        ids = project.run("bin/generate", "--ids", distilgpt2, PROSE, prefill.address, key_file)
        totals = prefill.stop()
    assert list(map(int, ids.split())) == replies[PROSE].results[0]["tokens"]
    assert len(ids.split()) == 32
    assert totals["kv_bytes_sent_total"] > 0


def test_the_readmes_program_says_what_the_command_says(project, distilgpt2, replies):
    assert project.run("bin/hello", distilgpt2) == replies["Hello"].results[0]["text"] != ""


def test_an_older_library_is_refused_at_the_start(project, distilgpt2, old_library):
    result = project.attempt("bin/hello", distilgpt2, LD_PRELOAD=str(old_library / "version.so"))
    assert result.returncode == 1
    assert f"libkvsafe 0.9.0 is too old; install {RELEASE} or later" in result.stderr


def test_cargo_refuses_an_older_library(rust, old_library):
    result = rust.attempt("cargo", "build", PKG_CONFIG_PATH=str(old_library))
    assert result.returncode != 0
    assert f"libkvsafe >= {RELEASE}" in result.stderr
    assert "0.9.0" in result.stderr


def test_go_refuses_an_older_header(go, old_library):
    # Go's cache does not watch the header, but a flag is part of this package's key.
    build = ["go", "build", "-gcflags=kvsafe.invalid/kvsafe=-N", "./..."]
    result = go.attempt(*build, PKG_CONFIG_PATH=str(old_library))
    assert result.returncode != 0
    assert f"kvsafe.h is too old; install libkvsafe {RELEASE} or later" in result.stderr


def test_the_module_is_the_tagged_release_with_its_licence(go):
    module = fetched_module(go)
    assert module["Version"] == f"v{VERSION}"
    assert Path(module["Dir"]).is_relative_to(go.environment["GOMODCACHE"])
    assert Path(module["Dir"], "LICENSE").read_text() == (ROOT / "LICENSE").read_text()


def test_without_its_own_tag_the_module_is_the_latest_commit(tmp_path):
    project = new_go_project(tmp_path, publish(tmp_path / "repository", f"v{VERSION}"))
    assert re.fullmatch(r"v0\.0\.0-\d{14}-\w{12}", fetched_module(project)["Version"])


def test_vendored_crates_have_the_licence(rust):
    rust.run("cargo", "vendor", "--respect-source-config")
    for crate in ("kvsafe", "kvsafe-sys"):
        licence = rust.folder / "vendor" / crate / "LICENSE"
        assert licence.read_text() == (ROOT / "LICENSE").read_text()
