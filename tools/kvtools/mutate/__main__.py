"""Removes each guard in turn from a scratch copy of the tree, and shows which tests notice. Then
plants the incident's bug, and shows that checksums and tags each stop the leak alone. The edits are
in tests/mutations. Exits with 1 if a removal survives or cannot be tried, or a run ends wrongly."""

import argparse
import signal
import sys
import time
from pathlib import Path

from kvtools.mutate import MutateError, catalogue, incident, say, scratch, table
from kvtools.mutate.simulator import Simulator
from kvtools.mutate.suite import Suite
from kvtools.paths import ROOT


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="./dev mutate", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="a guarantee, a removal or 'incident'")
    add("--list", action="store_true", help="print the removals, and build nothing")
    add("--check", action="store_true", help="check that every edit applies, and build nothing")
    add("--simulator", action="store_true", help="ask the simulator alone, instead of the tests")
    add("--seeds", type=int, default=200, metavar="N", help="for the simulator (200)")
    add("--grace", type=float, default=120, metavar="S", help="seconds' slack before a hang (120)")
    add("--root", type=Path, default=ROOT, help="the tree to copy")
    return parser


def mutate(parser: argparse.ArgumentParser) -> bool:
    options = parser.parse_args()
    root = options.root.resolve()
    known = catalogue.read_removals(root)
    every_name = {name for each in known for name in (each.name, each.guarantee)}
    if not options.simulator:
        every_name.add("incident")
    names = set(options.names) or every_name
    if unknown := names - every_name:
        parser.error(f"there is no guarantee or removal '{min(unknown)}'; see --list")
    chosen = [each for each in known if names & {each.name, each.guarantee}]
    replay = catalogue.read_incident(root, known) if "incident" in names else None

    if options.list:
        for each in chosen:
            print(f"{each.name}: {each.guard}")
        return True
    if problems := catalogue.stale_entries(root, chosen, replay):
        raise MutateError("\n  ".join([f"{catalogue.FOLDER} no longer fits the code:", *problems]))
    if options.check:
        print(f"{len(chosen)} removals{' and the incident' if replay else ''} still apply")
        return True

    start = time.monotonic()
    passed = True
    with scratch.copy_of(root) as copy:
        suite = Suite(copy, options.grace)
        if options.simulator:
            passed = table.run(chosen, Simulator(copy, options.seeds).judge)
        elif chosen:
            suite.require_passing(program for each in chosen for program in each.programs)
            passed = table.run(chosen, suite.judge)
        if replay:
            passed &= incident.run(suite, replay)
    say(f"took {time.monotonic() - start:.0f} s")
    return passed


def main() -> int:
    # So that the scratch copy is deleted however the run is stopped.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    try:
        return 0 if mutate(make_parser()) else 1
    except MutateError as error:
        say(str(error))
        return 1


if __name__ == "__main__":
    sys.exit(main())
