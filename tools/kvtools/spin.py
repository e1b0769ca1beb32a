"""Checks the transfer protocol's model with Spin, and that each broken variant of it fails."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from kvtools.paths import ROOT

FOLDER = ROOT / "tests/spin"
MODEL = "transfer.pml"
NO_DEADLOCK = "NoDeadlock"

MAX_DEPTH = 10_000
MAX_MEMORY_MB = 2048


class CheckError(Exception):
    pass


@dataclass(frozen=True)
class Search:
    state_count: int
    branches_taken: set[int]
    broken: str | None = None  # The first property that failed.
    trail: str = ""  # The steps that led there.


@dataclass(frozen=True)
class Variant:
    name: str
    breaks: str
    edits: list[list[str]]

    def apply(self, model: str) -> str:
        for old, new in self.edits:
            if (count := model.count(old)) != 1:
                raise CheckError(f"the model has {old!r} {count} times, not once")
            model = model.replace(old, new)
        return model


def _run(folder: str, *command: str, check: bool = True) -> str:
    result = subprocess.run(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if check and result.returncode != 0:
        raise CheckError(f"{command[0]} failed:\n{result.stdout}")
    return result.stdout


def add_probes(model: str) -> tuple[str, set[int]]:
    """Has each branch print its line when first taken, and returns those lines too.

    Spin's own list of unreached states will not do: it has an entry for each use of an inline,
    and leaves out some states that were never reached.
    """
    bare = re.sub(r"/\*.*?\*/", lambda comment: "\n" * comment[0].count("\n"), model, flags=re.S)
    lines, branches = bare.split("\n"), set()
    for number, line in enumerate(lines, start=1):
        for guard in re.finditer(r"->|:: else *$", line):
            before, after = line[: guard.end()], line[guard.end() :]
            if before.count("(") > before.count(")"):
                continue  # A conditional expression.
            if number in branches:
                raise CheckError(f"line {number} has two branches; give each its own")
            branches.add(number)
            probe = f'c_code {{ static int seen; if (!seen) seen = printf("took {number}\\n"); }}'
            lines[number - 1] = f"{before} {'' if guard[0] == '->' else '->'} {probe}; {after}"
    return "\n".join(lines), branches


def search(model: str, only: str | None = None) -> Search:
    """Visits states until a property fails, or until there is provably none left."""
    defines = [f"-DONLY={'0' if only == NO_DEADLOCK else only}"] if only else []
    ignore_deadlocks = ["-E"] if only not in (None, NO_DEADLOCK) else []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, MODEL).write_text(model)
        _run(folder, "spin", *defines, "-a", MODEL)
        # Optimising the verifier takes many times longer than running it.
        _run(folder, "cc", "-O0", "-w", "-DSAFETY", f"-DMEMLIM={MAX_MEMORY_MB}", "-opan", "pan.c")
        output = _run(folder, "./pan", "-n", "-w22", f"-m{MAX_DEPTH}", *ignore_deadlocks)
        replay = ["spin", *defines, "-t", "-p", MODEL]
        trail = _run(folder, *replay, check=False) if "pan: wrote" in output else ""

    stored = re.search(r"(\d+) states, stored", output)
    state_count = int(stored[1]) if stored else 0
    taken = {int(line) for line in re.findall(r"^took (\d+)$", output, flags=re.M)}
    if "pan:1: invalid end state" in output:
        return Search(state_count, taken, NO_DEADLOCK, trail)
    if violation := re.search(r":(\d+), Error: assertion violated", trail):
        line = model.split("\n")[int(violation[1]) - 1].strip()
        named = re.search(r"check\((\w+),", line)
        return Search(state_count, taken, named[1] if named else line, trail)
    # Neither a depth limit nor a lack of memory counts among pan's errors.
    cut_short = re.search("depth too small|not completed|out of memory|MEMLIM", output)
    if cut_short or "Full statespace search" not in output or "errors: 0" not in output:
        raise CheckError(f"the search was not exhaustive:\n{output}")
    return Search(state_count, taken)


def check_model(model: str) -> str:
    probed, branches = add_probes(model)
    result = search(probed)
    if result.broken:
        raise CheckError(f"it breaks {result.broken}:\n{result.trail}")
    if unreached := sorted(branches - result.branches_taken):
        raise CheckError(f"no run takes the branches on lines {unreached}")
    return f"holds in all {result.state_count:,} states; all {len(branches)} branches are taken"


def check_variant(model: str, variant: Variant, *, show_trail: bool = False) -> str:
    result = search(variant.apply(model), only=variant.breaks)
    if result.broken != variant.breaks:
        raise CheckError(f"it should break {variant.breaks}, but breaks {result.broken or 'none'}")
    return f"breaks {result.broken}" + (f"\n{result.trail}" if show_trail else "")


def main() -> int:
    model = (FOLDER / MODEL).read_text()
    listed = tomllib.loads((FOLDER / "variants.toml").read_text())
    parser = argparse.ArgumentParser(prog="./dev spin", description=__doc__)
    parser.add_argument(
        "variant",
        nargs="?",
        choices=listed,
        metavar="VARIANT",
        help="check only this variant, and print the steps that break it: %(choices)s",
    )
    chosen = parser.parse_args().variant

    failure_count = 0
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        checks = {} if chosen else {MODEL: pool.submit(check_model, model)}
        for name in [chosen] if chosen else listed:
            variant = Variant(name, **listed[name])
            checks[name] = pool.submit(check_variant, model, variant, show_trail=bool(chosen))
        for name, check in checks.items():
            try:
                print(f"ok      {name:40}{check.result()}", flush=True)
            except CheckError as error:
                print(f"FAILED  {name:40}{error}", flush=True)
                failure_count += 1
    return 1 if failure_count else 0


if __name__ == "__main__":
    sys.exit(main())
