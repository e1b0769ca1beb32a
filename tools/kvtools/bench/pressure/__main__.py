"""Measures a deployment under overload, a cached second turn, and the offload tier."""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import kvsafe
from kvtools import harness
from kvtools.bench import checkpoints
from kvtools.bench.pressure import overload, restore, second_turn
from kvtools.bench.rows import Row, progress, show

NAMES = ["second-turn", "restore", "overload"]


def measure(options: argparse.Namespace, key_file: Path) -> Iterator[Row]:
    wanted = options.row or NAMES
    for name, module in (("second-turn", second_turn), ("restore", restore)):
        if name in wanted:
            model = checkpoints.find(options.model or checkpoints.SMOLLM2)
            if model.has_room_for(name, module.CONTEXT_TOKENS):
                yield from module.measure(model, key_file)
    if "overload" in wanted:
        model = checkpoints.find(options.model or harness.DISTILGPT2)
        yield from overload.measure(model, key_file, options.in_flight, options.seconds)


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench pressure", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print each row as a line of JSON")
    parser.add_argument("--row", action="append", choices=NAMES, help="may be repeated")
    parser.add_argument("--model", help=checkpoints.HELP)
    parser.add_argument("--in-flight", type=int, default=1000, help="requests, under overload")
    parser.add_argument("--seconds", type=float, default=600, help="how long the overload lasts")
    options = parser.parse_args()
    if not (40 <= options.in_flight <= 3500 and 0 < options.seconds < 1e6):
        parser.error("--in-flight must be from 40 to 3500, and --seconds from 0 to a million")
    try:
        with tempfile.TemporaryDirectory() as folder:
            for row in measure(options, harness.make_key(Path(folder, "key"))):
                show(row, options.json)
    except (kvsafe.Error, harness.HarnessError, OSError) as error:
        progress(f"failed: {error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
