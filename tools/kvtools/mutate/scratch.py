"""A copy of the working tree that can be edited, built and run."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from kvtools.mutate import MutateError, catalogue

# The same place in the tree as ./dev's, so that ccache finds what that has compiled.
_BUILD = "build/release"


@dataclass(frozen=True)
class Exit:
    status: int | None  # Negative for a signal, and None if it had to be stopped.
    output: str
    seconds: float


class Scratch:
    def __init__(self, source: Path, folder: Path) -> None:
        def ignore(parent: str, names: list[str]) -> list[str]:
            at_top = Path(parent) == source
            return [name for name in names if at_top and name.startswith((".", "build"))]

        self.root = shutil.copytree(source, folder / "tree", symlinks=True, ignore=ignore)
        # What a crashed test leaves behind goes with the copy.
        self._environment = os.environ | {"CCACHE_BASEDIR": str(self.root), "TMPDIR": str(folder)}

        launcher = shutil.which("ccache") or ""
        self._cmake(
            "--preset=release",
            f"-DKVSAFE_WERROR={os.environ.get('KVSAFE_WERROR', 'OFF')}",
            f"-DCMAKE_C_COMPILER_LAUNCHER={launcher}",
            f"-DCMAKE_CXX_COMPILER_LAUNCHER={launcher}",
        )

    @contextmanager
    def edited(self, edits: Iterable[catalogue.Edit]) -> Iterator[None]:
        changed = catalogue.apply(self.root, edits)
        originals = {path: path.read_bytes() for path in changed}
        try:
            for path, text in changed.items():
                path.write_text(text, "utf-8")
            yield
        finally:
            for path, content in originals.items():
                path.write_bytes(content)

    def build(self, target: str) -> Path:
        """Brings a program of tests/ up to date, and returns its path."""
        self._cmake("--build", _BUILD, "--target", target)
        return self.root / _BUILD / "tests" / target

    def run(self, *command: str | Path, timeout_s: float | None = None) -> Exit:
        start = time.monotonic()
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            process = subprocess.Popen(
                command,
                cwd=self.root,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
            try:
                status = process.wait(timeout_s)
            except subprocess.TimeoutExpired:
                status = None
            finally:
                _stop(process)
            log.seek(0)
            return Exit(status, log.read(), time.monotonic() - start)

    def _cmake(self, *arguments: str) -> None:
        result = self.run("cmake", *arguments)
        if result.status != 0:
            lines = result.output.splitlines()
            errors = [line for line in lines if "error:" in line] or lines[-20:]
            raise MutateError("it does not build:\n" + "\n".join(errors[:20]))


def _stop(process: "subprocess.Popen[bytes]") -> None:
    """Ends a process and its children. SIGTERM comes first, for Ninja to stop its compilers."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, number)
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)


@contextmanager
def copy_of(source: Path) -> Iterator[Scratch]:
    with tempfile.TemporaryDirectory(prefix="kvsafe-mutate-") as folder:
        yield Scratch(source, Path(folder).resolve())
