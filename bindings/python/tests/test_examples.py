"""The README and the examples work as written."""

import importlib.util
import re
import subprocess
import sys
import tomllib

import kvsafe
from kvtools.harness import ROOT

PACKAGE = ROOT / "bindings/python"
GENERATE = PACKAGE / "examples/generate.py"

# Mooncake listens on every interface, so it gets a network with only a loopback.
ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
]


def test_the_readmes_code_runs(python, real_checkpoint):
    blocks = re.findall(r"```python\n(.*?)```", (PACKAGE / "README.md").read_text(), re.DOTALL)
    output = python("-c", "\n".join([f"MODEL = {str(real_checkpoint)!r}", *blocks]))
    assert output.startswith(" of war, the")


def test_generate_prints_ids_on_request(python, tiny_checkpoint):
    tokenizer = kvsafe.Tokenizer(tiny_checkpoint)
    with kvsafe.DecodeNode(tiny_checkpoint, tokenizer=tokenizer, threads=1) as node:
        tokens = node.generate("harbour", max_tokens=32).tokens
    output = python(GENERATE, "--ids", tiny_checkpoint, "harbour")
    assert output == "".join(f"{token}\n" for token in tokens)


def test_generate_tells_a_failed_request_from_a_failed_start(python, tiny_checkpoint, tmp_path):
    assert python(GENERATE, tiny_checkpoint, "", status=1) == ""
    assert python(GENERATE, tmp_path, "harbour", status=2) == ""
    assert python(GENERATE, "--ids", tiny_checkpoint, status=2) == ""


def test_the_stated_minimum_python_is_the_one_that_is_checked(lacking):
    project = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]
    tools = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]
    minimum = project["requires-python"].removeprefix(">=")
    assert f"Python {minimum} or later" in (PACKAGE / "README.md").read_text()
    assert tools["mypy"]["python_version"] == minimum
    assert tools["ruff"]["target-version"] == "py" + minimum.replace(".", "")
    if not sys.version.startswith(f"{minimum}."):
        lacking(f"these tests are not running on Python {minimum}")


def test_wrong_transfers_that_mooncake_calls_successes_are_caught(python, lacking):
    if not importlib.util.find_spec("mooncake"):
        lacking("mooncake_transfer_engine_non_cuda is not installed")
    if subprocess.run([*ISOLATED, sys.executable, "-V"], capture_output=True).returncode:
        lacking("this user cannot make a network namespace")

    output = python(PACKAGE / "examples/mooncake_transport.py", launcher=ISOLATED)
    assert dict(re.findall(r"(\w+): Mooncake succeeded; (\w+)", output)) == {
        "short": "caught",
        "misplaced": "caught",
        "stale": "caught",
        "good": "verified",
    }
    assert "position 47 holds 47.0" in output
