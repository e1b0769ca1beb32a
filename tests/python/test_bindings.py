"""Every language's example gives the same tokens, with its prompt computed in another process."""

import json
import subprocess
import sys

import pytest

from kvtools import harness

pytestmark = pytest.mark.bindings

BINDINGS = harness.ROOT / "bindings"


def output(*command, folder=None):
    return subprocess.check_output(command, cwd=folder, text=True)


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    go = tmp_path_factory.mktemp("go") / "generate"
    output("go", "build", "-o", go, "./examples/generate", folder=BINDINGS / "go")
    manifest = BINDINGS / "rust/Cargo.toml"
    return {
        "C": [harness.BUILD / "examples/generate"],
        "Go": [go],
        "Python": [sys.executable, BINDINGS / "python/examples/generate.py"],
        "Rust": ["cargo", "run", "-q", "--manifest-path", manifest, "--example", "generate", "--"],
    }


@pytest.fixture(scope="module")
def prefill(distilgpt2, key_file):
    with harness.PrefillProcess(distilgpt2, key_file) as process:
        yield process


@pytest.mark.parametrize(
    ("options", "prompt"),
    [(["--ids"], "The harbour was quiet that morning, " * 9), ([], "日本の首都は東京です。日本の")],
)
def test_all_agree(examples, distilgpt2, prefill, key_file, options, prompt):
    replies = {
        language: output(*command, *options, distilgpt2, prompt, prefill.address, key_file)
        for language, command in examples.items()
    }
    assert replies == dict.fromkeys(examples, replies["C"])
    assert len(replies["C"].split()) == 32 if options else not replies["C"].isascii()


def test_the_benchmark_has_rows_for_both():
    lines = output(sys.executable, "-m", "kvtools.bench.bindings", "--quick", "--json")
    assert {json.loads(line)["name"].split(":")[0] for line in lines.splitlines()} == {"Go", "Rust"}
