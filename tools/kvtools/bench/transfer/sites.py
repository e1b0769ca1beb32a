"""Where the two sides of a transfer run. A worker is a process that answers a line with a line."""

import contextlib
import itertools
import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Protocol

from kvtools import harness, namespaces
from kvtools.harness import HarnessError

PEERS = ("mooncake", "nixl", "ucx")
PATIENCE_S = 120
_MAX_WORKERS = 32


class Site(Protocol):
    def start(self, kind: str) -> int:
        """Starts "kvsafe", "ceilings" or one of PEERS, and returns a number for the worker."""

    def tell(self, worker: int, line: str) -> None: ...

    def hear(self, worker: int) -> str: ...

    def freeze(self, worker: int, frozen: bool) -> None: ...

    def end(self, worker: int) -> None: ...

    def host(self) -> str:
        """The address that its workers listen on."""


class LocalSite:
    """Workers on this host. `no_peers` says why no peer may run, if so."""

    def __init__(
        self,
        host: str,
        key_file: Path,
        *,
        launcher: Sequence[str] = (),
        rdma_devices: str | None = None,
        no_peers: str | None = None,
    ) -> None:
        self._host = host
        self._launcher = [*launcher, "setpriv", "--pdeathsig", "KILL"]
        self._no_peers = no_peers
        ours, devices = harness.BUILD / "bench/kvsafe_bench_transfer", filter(None, [rdma_devices])
        self._commands = {
            "kvsafe": [str(ours), host, str(key_file), *devices],
            "ceilings": [f"{ours}_ceilings", host],
            **{name: [sys.executable, "-m", f"{__package__}.peers", name, host] for name in PEERS},
        }
        self._numbers = itertools.count()
        self._workers: dict[int, tuple[subprocess.Popen[str], IO[bytes]]] = {}

    def close(self) -> None:
        for worker in list(self._workers):
            self.end(worker)

    def host(self) -> str:
        return self._host

    def start(self, kind: str) -> int:
        if kind not in self._commands:
            raise HarnessError(f"there is no worker called {kind!r}")
        if kind in PEERS and self._no_peers:
            raise HarnessError(self._no_peers)
        if len(self._workers) == _MAX_WORKERS:
            raise HarnessError(f"a site runs at most {_MAX_WORKERS} workers")
        log = tempfile.TemporaryFile()  # noqa: SIM115
        process = subprocess.Popen(
            [*self._launcher, *self._commands[kind]],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            # Otherwise NumPy's threads would spin.
            env=os.environ | {"PYTHONPATH": str(harness.ROOT / "tools"), "OMP_NUM_THREADS": "1"},
        )
        worker = next(self._numbers)
        self._workers[worker] = process, log
        return worker

    def tell(self, worker: int, line: str) -> None:
        # If it has died, hear() says why.
        with contextlib.suppress(BrokenPipeError):
            print(line, file=self._workers[worker][0].stdin, flush=True)

    def hear(self, worker: int) -> str:
        process, log = self._workers[worker]
        assert process.stdout
        if not select.select([process.stdout], [], [], PATIENCE_S)[0]:
            raise HarnessError(f"no answer in {PATIENCE_S} s")
        if answer := process.stdout.readline():
            return answer.strip()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(timeout=5)
        log.seek(0)
        lines = log.read().decode(errors="replace").strip().splitlines()
        # An engine may crash as Python exits, after the traceback that says what went wrong.
        causes = [line for line in lines if "Error: " in line] or lines
        raise HarnessError(causes[-1] if causes else f"exit status {process.returncode}")

    def freeze(self, worker: int, frozen: bool) -> None:
        self._workers[worker][0].send_signal(signal.SIGSTOP if frozen else signal.SIGCONT)

    def end(self, worker: int) -> None:
        process, log = self._workers.pop(worker)
        with contextlib.suppress(BrokenPipeError), log, process:
            process.kill()


@contextlib.contextmanager
def loopback() -> Iterator[LocalSite]:
    """A site with nothing but loopback, since the peers listen on every address that they find."""
    with contextlib.ExitStack() as stack:
        key_file = stack.enter_context(harness.temporary_key())
        try:
            host = stack.enter_context(contextlib.closing(namespaces.Host("127.0.0.1")))
            host.run("ip", "link", "set", "lo", "up")
            site = LocalSite(host.address, key_file, launcher=host.launcher)
        except namespaces.UnavailableError as error:
            reason = f"it cannot be kept on loopback ({error}); try `unshare -r ./dev ...`"
            site = LocalSite("127.0.0.1", key_file, no_peers=reason)
        yield stack.enter_context(contextlib.closing(site))


class Worker:
    def __init__(self, site: Site, kind: str) -> None:
        self._site = site
        self._number = site.start(kind)

    def close(self) -> None:
        self._site.end(self._number)

    def tell(self, *words: object) -> None:
        self._site.tell(self._number, " ".join(map(str, words)))

    def hear(self) -> str:
        return self._site.hear(self._number)

    def ask(self, *words: object) -> str:
        self.tell(*words)
        return self.hear()

    def freeze(self, frozen: bool) -> None:
        self._site.freeze(self._number, frozen)
