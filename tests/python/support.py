"""Prompts, waiting, and `kvsafe generate` as the tests use it."""

import json
import os
import random
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from checkpoints import VOCAB_SIZE
from kvtools import harness

# Only a hang should reach this: no test asserts speed.
PATIENCE_S = 120

needs_bf16_products = pytest.mark.skipif(
    "avx512_bf16" not in Path("/proc/cpuinfo").read_text(),
    reason="this processor lacks AVX512-BF16",
)

PROSE = (
    "The harbour was quiet that morning. A ferry, late as always, turned past the breakwater while"
    " 27 gulls argued over a crust; nobody on the quay looked up from the newspaper. "
)


def lacking(reason):
    """Skips a test for want of a prerequisite, except in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def random_prompt(token_count, vocab_size=VOCAB_SIZE):
    return random.Random(token_count).choices(range(vocab_size), k=token_count)


def wait_until(condition, pause_s=0.01):
    harness.wait_until(condition, PATIENCE_S, pause_s)


def write_requests(path, requests):
    path.write_text("".join(json.dumps(request) + "\n" for request in requests))
    return path


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def results(self):
        # Not splitlines(): a JSON string may hold U+2028.
        return [json.loads(line) for line in self.stdout.split("\n")[:-1]]

    @property
    def states(self):
        return [result["state"] for result in self.results]


class Command:
    """A run of the command. Leaving the `with` block kills it."""

    def __init__(self, *arguments, **options):
        self.process = harness.spawn(*arguments, *harness.flags(**options), stderr=subprocess.PIPE)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process:
            self.process.kill()

    def finish(self):
        stdout, stderr = self.process.communicate(timeout=PATIENCE_S)
        return Outcome(self.process.returncode, stdout, stderr)


def kvsafe(*arguments, **options):
    with Command(*arguments, **options) as command:
        return command.finish()
