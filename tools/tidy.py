"""Runs clang-tidy in parallel, on the translation units that have changed since they passed."""

import argparse
import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

CLANG_TIDY = "clang-tidy-22"
ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Unit:
    source: Path
    directory: Path
    command: list[str]


def read_units(build: Path) -> list[Unit]:
    entries = json.loads((build / "compile_commands.json").read_text())
    units = {}
    for entry in entries:
        command = shlex.split(entry["command"])
        output = command.index("-o")
        del command[output : output + 2]
        units[entry["file"]] = Unit(Path(entry["file"]), Path(entry["directory"]), command)
    return list(units.values())


def output_of(*command: str | Path, directory: Path | None = None) -> str:
    return subprocess.check_output(command, cwd=directory, text=True)


@functools.cache
def file_digest(path: Path) -> str:
    # A unit that CMake made names its sources by their full paths.
    return hashlib.sha256(path.read_bytes().replace(bytes(ROOT), b"ROOT")).hexdigest()


def fingerprint(unit: Unit, build: Path) -> str:
    """A digest of all that decides the verdict. It is the same in every checkout."""
    rule = output_of(*unit.command, "-M", directory=unit.directory)
    inputs = shlex.split(rule.replace("\\\n", " "))[1:]
    facts = [
        output_of(CLANG_TIDY, "--version"),
        output_of(CLANG_TIDY, "-p", build, "--dump-config", unit.source),
        *(argument for argument in unit.command if argument != "-Werror"),
        *(f"{name} {file_digest(unit.directory / name)}" for name in inputs),
    ]
    text = "\n".join(facts).replace(str(build), "BUILD").replace(str(ROOT), "ROOT")
    return hashlib.sha256(text.encode()).hexdigest()


def check(unit: Unit, build: Path, cache: Path) -> bool:
    try:
        stamp = cache / fingerprint(unit, build)
    except subprocess.CalledProcessError:
        return False  # The tool has said why.
    if stamp.exists():
        return True

    start = time.monotonic()
    for_gcc = "--extra-arg=-Wno-unknown-warning-option"
    command = [CLANG_TIDY, "-p", str(build), "--quiet", for_gcc, str(unit.source)]
    # clang-tidy takes its header filter from the working directory's settings, not the file's.
    result = subprocess.run(command, cwd=unit.source.parent, capture_output=True, text=True)
    passed = result.returncode == 0
    findings = "" if passed else result.stdout + result.stderr
    seconds = time.monotonic() - start
    print(f"{seconds:4.0f} s  {os.path.relpath(unit.source)}\n{findings}", end="", flush=True)
    if passed:
        stamp.touch()
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="has compile_commands.json")
    parser.add_argument("--cache", type=Path, required=True, help="remembers what has passed")
    parser.add_argument("sources", nargs="*", type=Path, help="default: all that the build has")
    options = parser.parse_args()
    build = options.build.resolve()

    units = read_units(build)
    if wanted := {source.resolve() for source in options.sources}:
        units = [unit for unit in units if unit.source in wanted]
        if unknown := wanted - {unit.source for unit in units}:
            parser.error(f"the build does not compile {min(unknown)}")

    options.cache.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(lambda unit: check(unit, build, options.cache), units))
    print(f"clang-tidy: findings in {verdicts.count(False)} of {len(units)} translation units")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
