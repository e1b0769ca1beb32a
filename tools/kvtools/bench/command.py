"""What every benchmark's command has in common."""

import argparse
import http.client
import subprocess
from collections.abc import Callable, Iterable

import kvsafe
from kvtools import harness, namespaces
from kvtools.bench.rows import Row, progress

# These say that something could not be measured. Anything else is a bug in the benchmark.
FAILURES = (
    kvsafe.Error,
    harness.HarnessError,
    namespaces.UnavailableError,
    OSError,
    http.client.HTTPException,
    subprocess.CalledProcessError,
)


def parser(name: str, description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(prog=f"./dev bench {name}", description=description)
    made.add_argument("--json", action="store_true", help="print each row as a line of JSON")
    return made


def report(measure: Callable[[], Iterable[Row]], *, as_json: bool) -> int:
    """Prints each row as it is measured, or why it was not. Returns an exit status."""
    try:
        for row in measure():
            print(row.as_json() if as_json else row.as_text(), flush=True)
    except FAILURES as error:
        progress(f"failed: {error}")
        return 1
    return 0
