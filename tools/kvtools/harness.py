"""Sets the stage for a run: the build's files, a model, a key and prefill processes."""

import json
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from kvsafe.serve import _checkpoint
from kvsafe.serve._errors import SetupError
from kvtools import paths

ROOT = paths.ROOT
BUILD = paths.BUILD
COMMAND = BUILD / "bin/kvsafe"
LIBRARY = BUILD / "lib/libkvsafe.so"
os.environ.setdefault("KVSAFE_LIBRARY", str(LIBRARY))

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
DISTILGPT2 = "distilbert/distilgpt2"

_TIMEOUT_S = 300


class HarnessError(Exception):
    pass


def fetch_model(name: str) -> Path:
    """The folder `name`, or else the cached download of that model from Hugging Face."""
    try:
        return _checkpoint.fetch_model(name)
    except SetupError as error:
        raise HarnessError(str(error)) from error


def context_tokens(model: Path) -> int:
    """The longest context that a checkpoint supports."""
    config = json.loads((model / "config.json").read_text())
    return int(config.get("max_position_embeddings") or config["n_positions"])


def wait_until(condition: Callable[[], object], timeout_s: float, pause_s: float = 0.01) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {timeout_s} s")
        time.sleep(pause_s)


def make_key(path: Path) -> Path:
    subprocess.run([COMMAND, "keygen", path], check=True, stdout=subprocess.DEVNULL)
    return path


@contextmanager
def temporary_key() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield make_key(Path(folder, "cluster.key"))


def flags(**options: object) -> list[str]:
    """Spells options for the command: `pool_tokens=64` is `--pool-tokens 64`."""
    words = []
    for name, value in options.items():
        words.append("--" + name.replace("_", "-"))
        if value is not True:
            words.append(str(value))
    return words


def spawn(
    *arguments: str | bytes | Path,
    launcher: Sequence[str] = (),
    stdin: int = subprocess.DEVNULL,
    **popen: Any,
) -> "subprocess.Popen[str]":
    """Starts the command. The kernel kills it when this thread ends, however that happens.

    `launcher` is a command, such as nsenter, that goes before it and does not fork.
    """
    return subprocess.Popen(
        [*launcher, "setpriv", "--pdeathsig", "KILL", COMMAND, *arguments],
        stdin=stdin,
        stdout=subprocess.PIPE,
        encoding="utf-8",
        **popen,
    )


@contextmanager
def killed_after(process: "subprocess.Popen[str]") -> Iterator["subprocess.Popen[str]"]:
    with process:
        try:
            yield process
        finally:
            process.kill()


class PrefillProcess:
    """A `kvsafe prefill` that is ready to serve. Leaving the `with` block kills it."""

    def __init__(
        self,
        model: Path,
        key_file: Path,
        *,
        listen: str = "127.0.0.1:0",
        launcher: Sequence[str] = (),
        **options: object,
    ) -> None:
        # A file, because a pipe that nobody reads would fill up, and the node would drop lines.
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        arguments = flags(model=model, key_file=key_file, listen=listen, **options)
        # Its own group keeps a terminal's Ctrl-C from it: the owner decides when it ends.
        self.process = spawn(
            "prefill", *arguments, launcher=launcher, stderr=self._log, process_group=0
        )
        try:
            self.address = self._read_address()
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._log, self.process:
            self.process.kill()
            self.process.wait()

    def stop(self) -> dict[str, int]:
        """Drains the node, and returns the totals that it prints."""
        self.process.send_signal(signal.SIGTERM)
        output, _ = self.process.communicate(timeout=_TIMEOUT_S)
        if self.process.returncode != 0:
            raise self._failure(f"exited with status {self.process.returncode}")
        totals: dict[str, int] = json.loads(output)
        return totals

    def log(self) -> str:
        """What the node has written to standard error so far."""
        # A seek would also move the place where the node writes.
        fd = self._log.fileno()
        return os.pread(fd, os.fstat(fd).st_size, 0).decode(errors="replace")

    def _read_address(self) -> str:
        assert self.process.stdout
        ready, _, _ = select.select([self.process.stdout], [], [], _TIMEOUT_S)
        line = self.process.stdout.readline() if ready else ""
        if not line.startswith("listening on "):
            raise self._failure("did not start")
        return line.split()[-1]

    def _failure(self, what: str) -> HarnessError:
        return HarnessError(f"the prefill node {what}: {self.log().strip()}")
