"""A prefill node in a process of its own, which lasts no longer than the server.

The server holds the other end of the process's standard input. The kernel closes that however the
server ends, and the process then exits, even in the middle of loading.
"""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import kvsafe
from kvsafe.serve._errors import SetupError
from kvsafe.serve._log import start_log

_HEALTH_INTERVAL_S = 1


class LocalPrefill:
    """It loads in the background. `network` reaches it, with a key that has no name on disk."""

    def __init__(self, model: Path, transport: str | None, options: kvsafe.NodeOptions) -> None:
        with TemporaryDirectory() as folder:
            kvsafe.generate_key(Path(folder, "key"))
            self._key = os.open(Path(folder, "key"), os.O_RDONLY)
        key_file = f"/proc/self/fd/{self._key}"
        self.network = kvsafe.Network(key_file, transport=transport)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, model.absolute(), key_file],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[self._key],
            encoding="utf-8",
            # A terminal's Ctrl-C must not reach it while requests still drain.
            process_group=0,
        )
        with suppress(BrokenPipeError):  # `wait_for_address` will tell.
            print(json.dumps([transport, options]), file=self._process.stdin, flush=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._key)
        with suppress(BrokenPipeError), self._process:
            self._process.kill()

    def wait_for_address(self) -> str:
        assert self._process.stdout is not None
        word, _, rest = self._process.stdout.readline().strip().partition(" ")
        if word != "listening":
            cause = rest or f"its process ended with status {self._process.wait()}"
            raise SetupError(f"the prefill node did not start: {cause}")
        return str(rest)

    @property
    def failure(self) -> str | None:
        status = self._process.poll()
        return None if status is None else f"the prefill node's process ended with status {status}"


def _exit_with_server() -> None:
    sys.stdin.read()
    os._exit(0)


def _main(model: str, key_file: str) -> None:
    transport, options = json.loads(sys.stdin.readline() or sys.exit())
    threading.Thread(target=_exit_with_server, daemon=True).start()
    # A supervisor may signal every process of the service, and the server needs this one to drain.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    log = start_log(logging.WARNING, "prefill: ")
    network = kvsafe.Network(key_file, "127.0.0.1:0", transport=transport)
    try:
        node = kvsafe.PrefillNode(model, network, logger=logging.getLogger(), **options)
    except kvsafe.Error as error:
        print("failed", error, flush=True)
    else:
        print("listening", node.info.address, flush=True)
        while (health := node.health()).live:
            time.sleep(_HEALTH_INTERVAL_S)
        logging.error("%s", health.message)
    log.flush()
    os._exit(1)  # Closing a node would wait for a step that may never end.


if __name__ == "__main__":
    _main(*sys.argv[1:])
