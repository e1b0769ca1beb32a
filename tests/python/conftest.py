import os
import signal

import pytest

import checkpoints
from kvtools import harness
from support import kvsafe, write_requests

# A shell's background job ignores SIGINT, and so would every process that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def _fetch(name, *, required):
    try:
        return harness.fetch_model(name)
    except harness.HarnessError as error:
        (pytest.fail if required else pytest.skip)(str(error))


@pytest.fixture(scope="session")
def distilgpt2():
    return _fetch(harness.DISTILGPT2, required=bool(os.environ.get("CI")))


@pytest.fixture(scope="session")
def smollm2():
    """Not required even in CI, since not every mirror has it. Random checkpoints cover Llama."""
    return _fetch(harness.SMOLLM2, required=False)


@pytest.fixture(scope="session", params=["distilgpt2", "smollm2"])
def real_model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory):
    return checkpoints.write(tmp_path_factory.mktemp("llama"), checkpoints.llama())


@pytest.fixture(scope="session")
def tiny_gpt2(tmp_path_factory):
    return checkpoints.write(tmp_path_factory.mktemp("gpt2"), checkpoints.gpt2())


@pytest.fixture(scope="session")
def key_file(tmp_path_factory):
    return harness.make_key(tmp_path_factory.mktemp("key") / "cluster.key")


@pytest.fixture
def generate(tmp_path, key_file):
    """Runs `kvsafe generate --json` on a list of requests, or on a request file's bytes."""

    def run(model, requests, *, prefill=None, **options):
        path = tmp_path / "requests.jsonl"
        if isinstance(requests, bytes):
            path.write_bytes(requests)
        else:
            write_requests(path, requests)
        if prefill:
            options = {"prefill": prefill.address, "key_file": key_file} | options
        return kvsafe("generate", model=model, requests=path, json=True, **options)

    return run
