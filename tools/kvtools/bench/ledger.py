"""Measures what the KV layer costs an engine that picks its own pages."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from kvtools import harness
from kvtools.bench.rows import Row, Target, progress, show

_TOKEN_BYTES_IN_PAGE = 16 * 4


def _budgeted(name: str, unit: str, ours: float, budget: float) -> Row:
    target = Target(f"at most {budget:g}", ours <= budget)
    return Row(name, unit, ours, {"budget": budget}, less_is_better=True, target=target)


def rows_of(turns: Mapping[str, list[float]]) -> Iterator[Row]:
    median = {name: statistics.median(values) for name, values in turns.items()}
    for state, when in (("warm", "at once"), ("cold", "after 64 MiB of other work")):
        name = f"Checking 256 requests of 8,192 tokens, {when}"
        yield _budgeted(name, "ns/page", median[f"check_{state}_ns"], 5)
    for verb in ("claim", "seal", "release"):
        ours = median[f"{verb}_1048576_ns"]
        shorter = {f"{size:,} tokens": median[f"{verb}_{size}_ns"] for size in (16384, 131072)}
        linear = Target("at most twice a short request's", ours <= 2 * min(shorter.values()))
        name = f"{verb.capitalize()} 1,048,576 tokens"
        yield Row(name, "ns/page", ours, shorter, less_is_better=True, target=linear)
    for state, copies, tokens in (("live", 2, "two copies"), ("cached", 1, "one copy")):
        ours = median[f"{state}_bytes"] - copies * _TOKEN_BYTES_IN_PAGE
        yield _budgeted(f"A {state} page, beside {tokens} of its tokens", "bytes", ours, 64)
    for transport in ("shm", "tcp"):
        pairs = zip(turns[f"{transport}_exposed_ns"], turns[f"{transport}_whole_ns"], strict=True)
        hidden = statistics.median(1 - exposed / whole for exposed, whole in pairs)
        yield Row(
            f"Wait after the last layer, over {transport}",
            "ms",
            median[f"{transport}_exposed_ns"] / 1e6,
            {"all layers at once": median[f"{transport}_whole_ns"] / 1e6},
            less_is_better=True,
            target=Target(f"90% hidden; the median turn hides {hidden:.1%}", hidden >= 0.9),
        )


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench ledger", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print each row as a line of JSON")
    parser.add_argument("--pages", type=int, default=128, help="of the prompt that is moved")
    options = parser.parse_args()
    if not 1 <= options.pages <= 1024:
        parser.error("--pages must be from 1 to 1024")
    with tempfile.TemporaryDirectory() as folder:
        program = harness.BUILD / "bench/kvsafe_bench_ledger"
        words = [program, harness.make_key(Path(folder, "key")), str(16 * options.pages)]
        done = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    if done.returncode != 0:
        progress(f"failed: {done.stderr.strip()}")
        return 1
    for row in rows_of(json.loads(done.stdout)):
        show(row, options.json)
    return 0


if __name__ == "__main__":
    sys.exit(main())
