"""The row that profiles a disaggregated request, for the share of tags, seals and verification."""

import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from kvtools import harness
from kvtools.bench.model import deployment
from kvtools.bench.rows import Row, Target, progress
from kvtools.bench.shape import Model

NAME = "checks"
PROMPT_TOKENS = 2048
REPLY_TOKENS = 64

_BUDGET_PERCENT = 1.0
_SAMPLES_PER_S = 4999

# Whole classes are counted, with their bookkeeping, and so is any memset, since tails are zeroed.
_CLASSES = """Appender Arrival Digester Footprint Hasher Holding Intake Lease Manifest PageSet
    PageTable Seal Uses WritePin WriteRecord"""
_SYMBOLS = [*(f"kvsafe::{name}::" for name in _CLASSES.split()), "kvsafe::hash64", "Memory::digest"]
_HASH = re.compile("libxxhash|XXH|xxh3")


def count_checks(samples: Sequence[str]) -> tuple[int, int]:
    """The samples in hashing and in the other checks. Each names its symbol and its file."""
    hashing = sum(bool(_HASH.search(sample)) for sample in samples)
    if not hashing or not any("kvsafe::" in sample for sample in samples):
        raise harness.HarnessError(
            f"none of the profile's {len(samples)} samples is known to be a checksum, or none has "
            "a symbol of the library; the model may be too small, or the library stripped"
        )
    others = sum(
        any(symbol in sample for symbol in [*_SYMBOLS, "memset"]) and not _HASH.search(sample)
        for sample in samples
    )
    return hashing, others


def measure(model: Model, threads: int) -> Row:
    # A check that was renamed would otherwise seem to cost nothing.
    symbols = subprocess.check_output(["nm", "--demangle", harness.LIBRARY], text=True)
    if missing := [symbol for symbol in _SYMBOLS if symbol not in symbols]:
        raise harness.HarnessError(f"{harness.LIBRARY} has no symbol like {missing[0]}")

    progress(f"{model.label} {NAME}: profiling")
    context = PROMPT_TOKENS + REPLY_TOKENS
    with deployment.disaggregated(model, threads=threads, context=context) as nodes:
        nodes.request(32)  # Loading the model is no part of a request.
        samples, seconds = _profile(nodes.pids, lambda: nodes.request(PROMPT_TOKENS, REPLY_TOKENS))
    hashing, others = count_checks(samples)
    progress(f"  of {len(samples)} samples, {hashing} are hashing and {others} other checks")
    # As if the request waited for every check, though most run beside its kernels.
    percent = 100 * (hashing + others) / _SAMPLES_PER_S / seconds
    return Row(
        f"{model.label} {NAME}",
        "% of a request's time",
        percent,
        {"the budget": _BUDGET_PERCENT},
        less_is_better=True,
        target=Target(f"under {_BUDGET_PERCENT:.0f}%", percent < _BUDGET_PERCENT),
    )


def _profile(pids: Sequence[int], work: Callable[[], object]) -> tuple[list[str], float]:
    """The samples, and the seconds that the work took."""
    with tempfile.TemporaryDirectory() as folder:
        data = str(Path(folder, "perf.data"))
        record = ["perf", "record", "--no-buildid-cache", "--event", "cpu-clock", "--output", data]
        record += ["--freq", str(_SAMPLES_PER_S), "--pid", ",".join(map(str, pids))]
        # perf starts this command once it is recording, and stops when the command's input ends.
        record += ["--", "sh", "-c", "echo ready && exec cat"]
        pipe = subprocess.PIPE
        with subprocess.Popen(record, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as perf:
            assert perf.stdout
            if started := perf.stdout.readline():
                start_s = time.perf_counter()
                work()
                seconds = time.perf_counter() - start_s
            _, errors = perf.communicate()
        if not started or perf.returncode != 0:
            raise harness.HarnessError(f"perf cannot record: {errors.strip()}")
        script = ["perf", "script", "--input", data, "--fields", "ip,sym,dso"]
        return subprocess.check_output(script, text=True).splitlines(), seconds
