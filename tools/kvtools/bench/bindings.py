"""Measures what the Rust and Go bindings add to each token, on a runner that computes nothing."""

import json
import statistics
import subprocess
import sys
from collections.abc import Iterator

from kvtools import harness
from kvtools.bench import command
from kvtools.bench.rows import Row, Target

_BUDGET_NS = 2000


def measure(language: str, words: list[str]) -> Iterator[Row]:
    folder = harness.ROOT / "bindings" / language.lower()
    for line in subprocess.check_output(words, cwd=folder, text=True).splitlines():
        turns = json.loads(line)
        ours, raw = turns["ours_ns"], turns["raw_ns"]
        added = statistics.median(each - bare for each, bare in zip(ours, raw, strict=True))
        yield Row(
            f"{language}: {turns['name']}",
            "ns/token",
            statistics.median(ours),
            {"the C calls": statistics.median(raw)},
            less_is_better=True,
            target=Target(
                f"under 2 µs more; the median turn adds {added:.0f} ns", added < _BUDGET_NS
            ),
        )


def main() -> int:
    parser = command.parser("bindings", __doc__)
    parser.add_argument("--quick", action="store_true", help="only show that it runs")
    options = parser.parse_args()
    profile, size = ([], ["--quick"]) if options.quick else (["--release"], [])
    commands = {
        "Rust": ["cargo", "run", "-q", *profile, "--example", "bench_tokens", "--", *size],
        "Go": ["go", "run", "./internal/bench", *size],
    }
    rows = (row for language, words in commands.items() for row in measure(language, words))
    return command.report(lambda: rows, as_json=options.json)


if __name__ == "__main__":
    sys.exit(main())
