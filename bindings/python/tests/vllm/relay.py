"""A TCP relay on loopback, which can hold back or cut what a prefill worker sends."""

import socket
import threading
from contextlib import suppress


class Relay:
    """Passes on `budget` bytes from `target`. Then it stalls, or with `cut` it disconnects."""

    def __init__(self, target, budget, *, cut):
        host, port = target.split(":")
        self._target, self._cut = (host, int(port)), cut
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = [self._listener]
        self._lock = threading.Lock()
        self.budget = budget
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                far = socket.create_connection(self._target)
                self._sockets += [near, far]
                for ends in ((near, far, False), (far, near, True)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink, counted):
        with suppress(OSError):
            while data := source.recv(4096):
                if counted:
                    with self._lock:
                        data = data[: self.budget]
                        self.budget -= len(data)
                sink.sendall(data)
                if self._cut and self.budget == 0:
                    self.close()

    def close(self):
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
