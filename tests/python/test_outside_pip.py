"""pip installs the package into a fresh environment, away from the checkout, and it does its job.

What is installed is the last commit, and not the working tree. The library is built once, since pip
keeps the wheel that it has made from a commit.
"""

import json
import os
import shutil
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection

import pytest

from kvtools import harness
from support import PATIENCE_S

pytestmark = pytest.mark.packages

PROMPT = "Once upon a time"
REPLY = " of war, the United States was the only country in the world"
REPLY_TOKENS = 13

# It runs as the decode node, and starts itself again as the prefill node.
PROGRAM = f"""
import json, subprocess, sys
import kvsafe

model, *role = sys.argv[1:]
if role:
    with kvsafe.PrefillNode(model, kvsafe.Network("cluster.key", "127.0.0.1:0")) as node:
        print(node.info.address, flush=True)
        sys.stdin.read()
    sys.exit()

kvsafe.generate_key("cluster.key")
pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
with subprocess.Popen([sys.executable, __file__, model, "prefill"], **pipes) as prefill:
    network, tokenizer = kvsafe.Network("cluster.key"), kvsafe.Tokenizer(model)
    with kvsafe.DecodeNode(model, network, tokenizer=tokenizer) as node:
        node.add_prefill(prefill.stdout.readline().strip())
        request = node.generate({PROMPT!r}, max_tokens={REPLY_TOKENS})
print(json.dumps([request.text, request.result().kv_bytes_verified, kvsafe.library_path()]))
"""


class Environment:
    """A new virtual environment, in which nothing points at the checkout or its build."""

    def __init__(self, folder, cache):
        self.folder = folder
        hidden = ("KVSAFE_", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH", "PYTHON", "PIP_NO_CACHE_DIR")
        self.variables = {k: v for k, v in os.environ.items() if not k.startswith(hidden)}
        self.variables["PIP_CACHE_DIR"] = str(cache)
        subprocess.run([sys.executable, "-m", "venv", folder], env=self.variables, check=True)

    def run(self, program, *arguments, **variables):
        command, variables = [self.folder / "bin" / program, *arguments], self.variables | variables
        return subprocess.check_output(command, cwd=self.folder, env=variables, text=True)

    def assert_generates(self, model):
        (self.folder / "program.py").write_text(PROGRAM)
        text, bytes_verified, library = json.loads(self.run("python", "program.py", model))
        assert text == REPLY
        assert bytes_verified > 0
        assert library.startswith(f"{self.folder}/")


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="module")
def url():
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=harness.ROOT, text=True)
    return f"git+{harness.ROOT.as_uri()}@{commit.strip()}#subdirectory=bindings/python"


@pytest.fixture(scope="module")
def from_git(tmp_path_factory, cache, url):
    environment = Environment(tmp_path_factory.mktemp("git"), cache)
    scratch = tmp_path_factory.mktemp("build")
    settings = {"CMAKE_ARGS": "-DKVSAFE_CUDA=OFF -DKVSAFE_NCCL=OFF", "TMPDIR": str(scratch)}
    if ccache := shutil.which("ccache"):
        # With the build inside the clone, no path that ccache sees has pip's random name in it.
        settings |= {
            "CMAKE_CXX_COMPILER_LAUNCHER": ccache,
            "CCACHE_BASEDIR": str(scratch),
            "SKBUILD_BUILD_DIR": "build",
        }
    environment.run("pip", "install", url, **settings)
    return environment


@pytest.fixture(scope="module")
def from_wheel(tmp_path_factory, cache, from_git):
    (wheel,) = cache.rglob("kvsafe-*.whl")
    environment = Environment(tmp_path_factory.mktemp("wheel"), cache)
    pins = harness.ROOT / "tools/constraints.txt"
    environment.run("pip", "install", "--no-compile", "--constraint", pins, f"{wheel}[serve]")
    return environment


def test_from_a_git_url_it_generates_through_a_prefill_node(from_git, distilgpt2):
    from_git.assert_generates(distilgpt2)


def test_from_the_wheel_it_generates_through_a_prefill_node(from_wheel, distilgpt2):
    from_wheel.assert_generates(distilgpt2)


def test_the_wheels_extra_gives_a_server(from_wheel, distilgpt2):
    process = subprocess.Popen(
        [from_wheel.folder / "bin/kvsafe-serve", distilgpt2, "--port=0"],
        cwd=from_wheel.folder,
        env=from_wheel.variables,
        stdout=subprocess.PIPE,
        text=True,
    )
    with harness.killed_after(process):
        address = process.stdout.readline().removeprefix("listening on http://").strip()
        body = json.dumps({"prompt": PROMPT, "max_tokens": REPLY_TOKENS, "temperature": 0})
        with closing(HTTPConnection(address, timeout=PATIENCE_S)) as client:
            client.request("POST", "/v1/completions", body, {"Content-Type": "application/json"})
            assert json.load(client.getresponse())["choices"][0]["text"] == REPLY
