"""A log that never makes its writer wait, since that may be the event loop or a node's thread."""

import logging
import os
import queue
import threading
from contextlib import suppress

_BACKLOG_LINES = 1024
_FLUSH_PATIENCE_S = 1


class _StandardError(logging.Handler):
    """While nobody reads it, lines are dropped and counted."""

    def __init__(self) -> None:
        super().__init__()
        self._backlog = queue.Queue[str | threading.Event](_BACKLOG_LINES)
        self._dropped = 0
        threading.Thread(target=self._write, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        gap = f"({self._dropped} lines were dropped)\n" if self._dropped else ""
        try:
            self._backlog.put_nowait(f"{gap}{self.format(record)}\n")
            self._dropped = 0
        except queue.Full:
            self._dropped += 1

    def flush(self) -> None:
        with suppress(queue.Full):
            self._backlog.put(written := threading.Event(), timeout=_FLUSH_PATIENCE_S)
            written.wait(_FLUSH_PATIENCE_S)

    def _write(self) -> None:
        while True:
            entry = self._backlog.get()
            if isinstance(entry, threading.Event):
                entry.set()
                continue
            # Not through sys.stderr, whose lock the interpreter needs in order to exit.
            with suppress(OSError):
                os.write(2, entry.encode(errors="backslashreplace"))


def start_log(level: int, prefix: str = "") -> logging.Handler:
    handler = _StandardError()
    logging.basicConfig(format=f"%(asctime)s %(levelname)s {prefix}%(message)s", handlers=[handler])
    logging.getLogger("kvsafe").setLevel(level)
    return handler
