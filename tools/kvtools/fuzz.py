"""Runs the libFuzzer targets of tests/fuzz, one after another."""

import argparse
import dataclasses
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kvtools.paths import ROOT


@dataclasses.dataclass(frozen=True)
class Target:
    brief_runs: int  # A few seconds' worth.
    max_input_bytes: int


TARGETS = {
    "abi": Target(brief_runs=1_000, max_input_bytes=512),
    "config": Target(brief_runs=3_000, max_input_bytes=2048),
    "ledger": Target(brief_runs=5_000, max_input_bytes=256),
    "manifest": Target(brief_runs=10_000, max_input_bytes=512),
    "safetensors": Target(brief_runs=3_000, max_input_bytes=4096),
    "ticket": Target(brief_runs=10_000, max_input_bytes=256),
    "tokenizer": Target(brief_runs=5_000, max_input_bytes=4096),
    "wire": Target(brief_runs=10_000, max_input_bytes=1024),
}

# Longer than the targets' own patience, so that their message is the one that appears.
_HANG_S = 180
# With binutils' symboliser, a stack trace needs no more of LLVM than the compiler.
_SYMBOLISER = "external_symbolizer_path=/usr/bin/addr2line"
_SANITIZER_OPTIONS = {
    "ASAN_OPTIONS": _SYMBOLISER,
    "UBSAN_OPTIONS": f"{_SYMBOLISER}:print_stacktrace=1",
}
_MEMORY_FOLDER = Path("/dev/shm")
_LAST_STATUS = re.compile(r"^#(\d+)\s+DONE\s+cov: (\d+)", re.MULTILINE)
_PROGRESS = re.compile(r"#\d+\s|INFO:")


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def at_fixed_addresses() -> list[str]:
    """A command's prefix, unless a container forbids it. Random addresses sway libFuzzer."""
    prefix = ["setarch", "--addr-no-randomize"]
    return prefix if subprocess.run([*prefix, "true"], capture_output=True).returncode == 0 else []


def arguments(name: str, seconds: int | None, kept: Path, scratch: Path) -> list[str | Path]:
    """A brief run starts from the seeds alone. A timed one adds to the corpus that it keeps."""
    target = TARGETS[name]
    corpus = scratch / "corpus" if seconds is None else kept / "corpus"
    corpus.mkdir(exist_ok=True)
    findings = ROOT / "tests/fuzz/findings" / name
    # Comparisons include temporary names, which differ from run to run.
    brief = ["-seed=1", f"-runs={target.brief_runs}", "-use_cmp=0"]
    return [
        *(brief if seconds is None else [f"-max_total_time={seconds}"]),
        f"-max_len={target.max_input_bytes}",
        f"-timeout={_HANG_S}",
        f"-dict={scratch}/dictionary",
        f"-artifact_prefix={kept}/",
        "-print_funcs=0",
        "-reload=0",
        corpus,
        scratch / "seeds",
        *([findings] if findings.is_dir() else []),
    ]


def fuzz(name: str, seconds: int | None, build: Path) -> bool:
    program = build / "tests" / f"fuzz_{name}"
    kept = build / "runs" / name
    kept.mkdir(parents=True, exist_ok=True)
    log = kept / "log"
    start_s, start_cpu_s = time.monotonic(), cpu_seconds()
    # Some targets write a file for every input, and one that crashes leaves its folder behind.
    parent = _MEMORY_FOLDER if os.access(_MEMORY_FOLDER, os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=parent) as scratch, log.open("w") as output:
        environment = {**_SANITIZER_OPTIONS, **os.environ, "TMPDIR": scratch}
        subprocess.run([program, "--export", scratch], env=environment, check=True)
        command = [*at_fixed_addresses(), program, *arguments(name, seconds, kept, Path(scratch))]
        status = subprocess.run(command, env=environment, stderr=output).returncode

    text = log.read_text(errors="replace")
    done = _LAST_STATUS.search(text)
    if status != 0 or not done:
        print(*(line for line in text.splitlines() if not _PROGRESS.match(line)), sep="\n")
        print(f"{name}: FAILED. To see it again, run {program} on that input;")
        print(f"once it is fixed, keep the input in tests/fuzz/findings/{name}/", flush=True)
        return False
    print(
        f"{name:12} {int(done[1]):>11,} {int(done[2]):>7,}"
        f" {time.monotonic() - start_s:7.1f} {cpu_seconds() - start_cpu_s:7.1f}",
        flush=True,
    )
    return True


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev fuzz", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(TARGETS)}")
    parser.add_argument(
        "--seconds", type=int, help="for each target; default: a brief run with a fixed seed"
    )
    parser.add_argument("--build", type=Path, default=ROOT / "build/fuzz", help="the fuzz preset's")
    options = parser.parse_args()
    names = options.names or list(TARGETS)
    if options.seconds is not None and options.seconds < 1:
        parser.error("--seconds must be at least 1")
    for name in names:
        if name not in TARGETS:
            parser.error(f"there is no target '{name}'; choose from {', '.join(TARGETS)}")
        if not (options.build / "tests" / f"fuzz_{name}").is_file():
            parser.error(f"{options.build} has no fuzz_{name}; build the fuzz preset")

    print(f"{'target':12} {'inputs':>11} {'edges':>7} {'wall s':>7} {'CPU s':>7}", flush=True)
    passed = [fuzz(name, options.seconds, options.build.resolve()) for name in names]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
