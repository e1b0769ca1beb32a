"""A `kvsafe generate` process that is kept busy, and whose every result is checked."""

import collections
import contextlib
import itertools
import json
import subprocess
import tempfile
import threading
import time

from kvtools import harness
from support import PATIENCE_S, wait_until

IN_FLIGHT = 8
# A node that rejects everything at once would otherwise take a whole processor.
PAUSE_AFTER_ERROR_S = 0.02


class Load:
    """Sends `requests` round and round. Leaving the `with` block kills the process."""

    def __init__(self, requests, expected, *, launcher, **options):
        """`expected` has each request's result from a local run."""
        self._cases = list(zip(requests, expected, strict=True))
        self._replies = []  # Each result, with what was expected.
        self._sent_count = 0
        self._checked_count = 0
        self._stopping = False
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        arguments = harness.flags(requests="-", json=True, stats=True, **options)
        self.process = harness.spawn(
            "generate", *arguments, launcher=launcher, stdin=subprocess.PIPE, stderr=self._log
        )
        self._client = threading.Thread(target=self._keep_busy)
        self._client.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._log, self.process:
            self.process.kill()
            self._client.join()

    def states(self):
        """How each request has ended so far. Fails unless it was exact, or an explicit error."""
        replies = self._replies[:]
        for result, expected in replies[self._checked_count :]:
            _check(result, expected)
        self._checked_count = len(replies)
        return [result["state"] for result, _ in replies]

    def wait_until(self, condition):
        def holds():
            self.states()
            assert self._client.is_alive(), f"the decode node has gone: {self._read_log()}"
            return condition()

        wait_until(holds)

    def wait_until_serving(self):
        """Waits until every one of the requests has been sent anew and finished, in a row."""
        start, count = len(self.states()) + IN_FLIGHT, len(self._cases)
        self.wait_until(lambda: self.states()[start:][-count:] == ["finished"] * count)

    def kill(self):
        self.process.kill()
        self._client.join()
        self.states()

    def stop(self):
        """Lets the requests in flight end, and returns the node's totals."""
        self._stopping = True
        status = self.process.wait(PATIENCE_S)
        self._client.join()
        states = collections.Counter(self.states())
        assert status == (0 if set(states) == {"finished"} else 1), self._read_log()
        totals = json.loads(self._read_log().splitlines()[-1])
        for state in ("finished", "rejected", "failed", "cancelled"):
            assert totals[f"requests_{state}_total"] == states[state]
        assert states.total() == self._sent_count
        return totals

    def _keep_busy(self):
        cases, awaited = itertools.cycle(self._cases), collections.deque()
        with contextlib.suppress(BrokenPipeError), self.process.stdin as requests:
            while True:
                while len(awaited) < IN_FLIGHT and not self._stopping:
                    request, expected = next(cases)
                    print(json.dumps(request), file=requests, flush=True)
                    awaited.append(expected)
                    self._sent_count += 1
                # A process that is killed may leave half a line.
                if not awaited or not (line := self.process.stdout.readline()).endswith("\n"):
                    return
                result = json.loads(line)
                self._replies.append((result, awaited.popleft()))
                if result["state"] != "finished":
                    time.sleep(PAUSE_AFTER_ERROR_S)

    def _read_log(self):
        """Only for a process that has ended, since it shares the file's position."""
        self._log.seek(0)
        return self._log.read()


def _check(result, expected):
    count = len(result["tokens"])
    assert result["tokens"] == expected["tokens"][:count], result
    assert result["logprobs"] == expected["logprobs"][:count], result
    if result["state"] == "finished":
        assert count == len(expected["tokens"]), result
        assert result["kv_bytes_verified"] > 0, result
    else:
        assert result["state"] in ("rejected", "failed"), result
        assert (result["reason"], result["retryable"]) == ("peer_unavailable", True), result
