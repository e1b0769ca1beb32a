"""Sorts a queue's events into mailboxes, and wakes the threads and tasks that wait for them.

There is no thread for this. Whoever waits watches the queue's descriptor, and delivers for all.
"""

import asyncio
import ctypes as c
import itertools
import os
import select
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from kvsafe import _abi
from kvsafe._abi import Code
from kvsafe._errors import Error
from kvsafe._handle import Handle
from kvsafe._native import create, structs

_BATCH_EVENTS = 64
# A node may make events faster than Python takes them, and must not hold up an event loop for that.
_DISPATCH_BATCHES = 64
# Text that leaves room for one more character was not cut.
_UNCUT_TEXT_BYTES = _abi.TEXT_SIZE - 5
_LONGEST_POLL_MS = 2**31 - 1


class Mailbox:
    """Where one operation's events go."""

    def __init__(self) -> None:
        self.wakers: set[Callable[[], object]] = set()

    def deliver(self, event: _abi.Event) -> None:
        """Takes what it needs from `event`, whose memory is about to be reused.

        If Ctrl-C interrupts this, the same event comes again, and must count only once.
        """


class Bell:
    """Wakes one task, from any thread."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._thread = threading.get_ident()
        self._rung: asyncio.Future[None] = loop.create_future()

    def ring(self) -> None:
        try:
            if threading.get_ident() != self._thread:
                self._loop.call_soon_threadsafe(self.ring)
            elif not self._rung.done():
                self._rung.set_result(None)
        except RuntimeError:
            pass  # The loop was closed under its task.

    async def until(self, ready: Callable[[], bool]) -> None:
        while not ready():
            await self._rung
            self._rung = self._loop.create_future()


class Queue(Handle):
    """It lasts while any pool, node or operation refers to it."""

    _kind = "queue"

    def __init__(self) -> None:
        super().__init__(create("queue_create"))
        descriptor = c.c_int()
        self._call("queue_get_fd", descriptor)
        self._descriptor = descriptor.value

        # Re-entrant, since the collector may end an abandoned wait while this is held.
        self.lock = threading.RLock()
        # Weak, so that dropping an operation releases it.
        self._mailboxes = weakref.WeakValueDictionary[int, Mailbox]()
        self._numbers = itertools.count(1)
        self._tasks = Counter[asyncio.AbstractEventLoop]()

        self._buffer = structs(_abi.Event, [_abi.Event()] * _BATCH_EVENTS)
        self._polled = c.c_size_t()
        self._delivered = 0
        self._draining = False

    def route(self, mailbox: Mailbox) -> tuple[_abi.Id, int]:
        """The queue and the `user_data` with which to start an operation."""
        with self.lock:
            # Operations that nobody waits for would otherwise fill the queue.
            self.dispatch()
            number = next(self._numbers)
            self._mailboxes[number] = mailbox
        return self._id, number

    def dispatch(self) -> bool:
        """Delivers events without blocking, each token whole. Returns whether more may wait."""
        with self.lock:
            if self._draining:
                # A nested poll would overwrite the event that is on its way to a mailbox.
                raise Error(
                    Code.INVALID_STATE,
                    "a signal handler or a finalizer has interrupted a poll, so it cannot poll",
                )
            try:
                self._draining = True
                return self._drain()
            except KeyboardInterrupt:
                self._drain()  # The descriptor would wake nobody for those already polled.
                raise
            finally:
                self._draining = False

    def _drain(self) -> bool:
        self._deliver()  # An interruption may have left some behind.
        batch_count = 0
        while True:
            self._polled.value = self._delivered = 0
            self._call("queue_poll", *self._buffer, self._polled, 0)
            self._deliver()
            batch_count += 1
            if self._polled.value < _BATCH_EVENTS:
                return False
            last = self._buffer[0][-1]
            if batch_count >= _DISPATCH_BATCHES and last.text_size <= _UNCUT_TEXT_BYTES:
                return True

    def _deliver(self) -> None:
        while self._delivered < self._polled.value:
            event = self._buffer[0][self._delivered]
            if (mailbox := self._mailboxes.get(event.user_data)) is not None:
                mailbox.deliver(event)
                self.wake(mailbox)
            self._delivered += 1

    def wake(self, mailbox: Mailbox) -> None:
        with self.lock:
            for waker in tuple(mailbox.wakers):
                waker()

    @contextmanager
    def _waking(self, mailbox: Mailbox, waker: Callable[[], object]) -> Iterator[None]:
        with self.lock:
            mailbox.wakers.add(waker)
        try:
            yield
        finally:
            with self.lock:
                mailbox.wakers.discard(waker)

    def wait(self, mailbox: Mailbox, ready: Callable[[], bool], timeout_s: float | None) -> None:
        """Blocks until `ready()`, which only the mailbox's events can change."""
        if not ready():
            self.dispatch()
        if ready():
            return
        deadline = time.monotonic() + (float("inf") if timeout_s is None else timeout_s)
        # Another thread may deliver our event, and rings this if so.
        bell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        try:
            # Python's own poll releases the GIL, and unlike the library's it ends on Ctrl-C.
            poller = select.poll()
            poller.register(self._descriptor, select.POLLIN)
            poller.register(bell, select.POLLIN)
            with self._waking(mailbox, lambda: os.eventfd_write(bell, 1)):
                while not ready():
                    left_s = deadline - time.monotonic()
                    if left_s <= 0:
                        raise TimeoutError(f"still waiting after {timeout_s} s")
                    poller.poll(min(1000 * left_s, _LONGEST_POLL_MS))
                    self.dispatch()
                    with suppress(BlockingIOError):
                        os.eventfd_read(bell)
        finally:
            os.close(bell)

    async def wait_async(self, mailbox: Mailbox, ready: Callable[[], bool]) -> None:
        """As `wait`, on the running event loop."""
        if not ready():
            with self.bell(mailbox) as bell:
                await bell.until(ready)

    @contextmanager
    def bell(self, mailbox: Mailbox) -> Iterator[Bell]:
        """Has the running event loop deliver events. One bell serves all of a stream's waits."""
        loop = asyncio.get_running_loop()
        bell = Bell(loop)
        with self._watched_by(loop), self._waking(mailbox, bell.ring):
            yield bell

    @contextmanager
    def _watched_by(self, loop: asyncio.AbstractEventLoop) -> Iterator[None]:
        if not self._tasks[loop]:
            loop.add_reader(self._descriptor, self.dispatch)
        self._tasks[loop] += 1
        try:
            yield
        finally:
            self._tasks[loop] -= 1
            if not self._tasks[loop]:
                del self._tasks[loop]
                loop.remove_reader(self._descriptor)
