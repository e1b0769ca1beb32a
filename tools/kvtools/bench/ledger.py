"""Measures what the KV layer costs an engine that picks its own pages."""

import json
import statistics
import subprocess
import sys
from collections.abc import Iterator, Mapping

from kvtools import harness
from kvtools.bench import command
from kvtools.bench.rows import Row, Target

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


def measure(page_count: int) -> Iterator[Row]:
    with harness.temporary_key() as key:
        program = harness.BUILD / "bench/kvsafe_bench_ledger"
        done = subprocess.run([program, key, str(16 * page_count)], capture_output=True, text=True)
    if done.returncode != 0:
        raise harness.HarnessError(done.stderr.strip())
    return rows_of(json.loads(done.stdout))


def main() -> int:
    parser = command.parser("ledger", __doc__)
    parser.add_argument("--pages", type=int, default=128, help="of the prompt that is moved")
    options = parser.parse_args()
    if not 1 <= options.pages <= 1024:
        parser.error("--pages must be from 1 to 1024")
    return command.report(lambda: measure(options.pages), as_json=options.json)


if __name__ == "__main__":
    sys.exit(main())
