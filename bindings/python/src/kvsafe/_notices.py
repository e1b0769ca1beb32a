"""A node's own events: what its cache holds, and which guards have tripped."""

from collections import deque
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from kvsafe import _abi
from kvsafe._abi import Code
from kvsafe._native import record
from kvsafe._queue import Mailbox, Queue

_CAPACITY = 65536


@dataclass(frozen=True, slots=True, kw_only=True)
class PageStored:
    """The cache now has a page, as named by `Scope.hash_pages`."""

    sequence: int
    page_hash: int
    parent_hash: int


@dataclass(frozen=True, slots=True, kw_only=True)
class PageRemoved:
    """The cache no longer has a page, in either tier."""

    sequence: int
    page_hash: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Audit:
    """A guard has tripped. It never holds any content."""

    sequence: int
    reason: Code
    message: str
    request_id: int
    trace_id: bytes


NodeEvent: TypeAlias = PageStored | PageRemoved | Audit

_KINDS: dict[int, type[NodeEvent]] = {
    _abi.EVENT_PAGE_STORED: PageStored,
    _abi.EVENT_PAGE_REMOVED: PageRemoved,
    _abi.EVENT_AUDIT: Audit,
}


class Inbox(Mailbox):
    def __init__(self) -> None:
        super().__init__()
        self.events = deque[NodeEvent](maxlen=_CAPACITY)
        self.closed = False

    def deliver(self, event: _abi.Event) -> None:
        repeated = self.events and self.events[-1].sequence == event.sequence
        if (kind := _KINDS.get(event.kind)) and not repeated:
            self.events.append(record(kind, event))


class NodeEvents:
    """From `Node.events`: a stream for `for` or `async for`, which ends when its node is closed.

    The oldest of 65,536 unread events is dropped, and shows as a gap in `sequence`.
    """

    def __init__(self, queue: Queue, inbox: Inbox) -> None:
        self._queue = queue
        self._inbox = inbox

    def take(self) -> list[NodeEvent]:
        """The events that wait. It never blocks."""
        self._queue.dispatch()
        return list(iter(self._next, None))

    def _has_next(self) -> bool:
        return bool(self._inbox.events) or self._inbox.closed

    def _next(self) -> NodeEvent | None:
        with self._queue.lock:
            return self._inbox.events.popleft() if self._inbox.events else None

    def _is_spent(self) -> bool:
        return self._inbox.closed and not self._queue.dispatch() and not self._inbox.events

    def __iter__(self) -> Iterator[NodeEvent]:
        while not self._is_spent():
            self._queue.wait(self._inbox, self._has_next, None)
            yield from iter(self._next, None)

    async def __aiter__(self) -> AsyncIterator[NodeEvent]:
        while not self._is_spent():
            await self._queue.wait_async(self._inbox, self._has_next)
            for event in iter(self._next, None):
                yield event
