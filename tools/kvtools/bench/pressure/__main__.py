"""Measures a deployment under overload, a cached second turn, and the offload tier."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from kvtools import harness
from kvtools.bench import checkpoints, command
from kvtools.bench.pressure import overload, restore, second_turn
from kvtools.bench.rows import Row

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
    parser = command.parser("pressure", __doc__)
    parser.add_argument("--row", action="append", choices=NAMES, help="may be repeated")
    parser.add_argument("--model", help=checkpoints.HELP)
    parser.add_argument("--in-flight", type=int, default=1000, help="requests, under overload")
    parser.add_argument("--seconds", type=float, default=600, help="how long the overload lasts")
    options = parser.parse_args()
    if not (40 <= options.in_flight <= 3500 and 0 < options.seconds < 1e6):
        parser.error("--in-flight must be from 40 to 3500, and --seconds from 0 to a million")
    with harness.temporary_key() as key:
        return command.report(lambda: measure(options, key), as_json=options.json)


if __name__ == "__main__":
    sys.exit(main())
