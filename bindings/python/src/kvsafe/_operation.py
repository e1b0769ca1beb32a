"""What finishes later, and the three ways to learn of it: polling, blocking and awaiting."""

from collections.abc import Generator
from typing import Any

from kvsafe import _abi
from kvsafe._handle import Handle
from kvsafe._outcome import Outcome, outcome_of_event
from kvsafe._queue import Mailbox, Queue


class Tracker(Mailbox):
    """What an operation's events have said so far."""

    def __init__(self) -> None:
        super().__init__()
        self.progress = (0, 0)
        self.outcome: Outcome | None = None

    def deliver(self, event: _abi.Event) -> None:
        if event.kind == _abi.EVENT_PROGRESS:
            self.progress = (event.progress, event.progress_total)
        elif event.kind == _abi.EVENT_END:
            self.outcome = outcome_of_event(event)


class Operation:
    """From any call that ends later. Awaiting it is the asynchronous form of `result`."""

    def __init__(self, queue: Queue, tracker: Tracker) -> None:
        self._queue = queue
        self._tracker = tracker

    def _outcome(self) -> Outcome | None:
        """The end, going by the events that have been delivered."""
        return self._tracker.outcome

    def _has_ended(self) -> bool:
        return self._outcome() is not None

    def _end(self) -> Outcome:
        outcome = self._outcome()
        assert outcome is not None
        return outcome

    @property
    def progress(self) -> tuple[int, int]:
        """How much is ready, and of what total: bytes of a transfer, or tokens of a prompt."""
        self._queue.dispatch()
        return self._tracker.progress

    def poll(self) -> Outcome | None:
        """Returns the end, or None if there is none yet. It never blocks."""
        self._queue.dispatch()
        return self._outcome()

    def wait(self, timeout_s: float | None = None) -> Outcome:
        """Blocks until the end, and returns it, whatever it is.

        Raises:
            TimeoutError: After `timeout_s`. The operation goes on.
        """
        self._queue.wait(self._tracker, self._has_ended, timeout_s)
        return self._end()

    def result(self, timeout_s: float | None = None) -> Outcome:
        """As `wait`, but raises an `Error` unless the end is FINISHED."""
        return self.wait(timeout_s).check()

    async def wait_async(self) -> Outcome:
        """As `wait`, for asyncio."""
        await self._queue.wait_async(self._tracker, self._has_ended)
        return self._end()

    def __await__(self) -> Generator[Any, None, Outcome]:
        outcome = yield from self.wait_async().__await__()
        return outcome.check()


class OwnedOperation(Handle, Operation):
    """One that has a handle, and so can be closed."""

    def __init__(self, handle: _abi.Id, keep: object, queue: Queue, tracker: Tracker) -> None:
        Handle.__init__(self, handle, keep)
        Operation.__init__(self, queue, tracker)
