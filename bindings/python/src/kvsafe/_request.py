"""A prompt and its reply."""

import ctypes as c
import time
import weakref
from array import array
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from kvsafe import _abi
from kvsafe._abi import State
from kvsafe._handle import clean_up
from kvsafe._integers import Integers, words
from kvsafe._native import read_array, string
from kvsafe._operation import OwnedOperation, Tracker
from kvsafe._outcome import Outcome
from kvsafe._queue import Mailbox, Queue


@dataclass(frozen=True, slots=True, kw_only=True)
class Token:
    """One token of a reply.

    Attributes:
        text: Whole characters, to append to the reply. It is empty without a tokenizer.
        logprob: The model's own, which no sampling option changes.
        top_logprobs: The likeliest tokens and theirs, likeliest first.
        elapsed_s: From the submission until this process took it from the queue.
    """

    id: int
    text: str
    logprob: float
    top_logprobs: tuple[tuple[int, float], ...]
    elapsed_s: float


class News(Mailbox):
    """The requests of one node that have had an event since it was last polled."""

    def __init__(self) -> None:
        super().__init__()
        self.replies = weakref.WeakKeyDictionary["Reply", None]()


class Reply(Tracker):
    def __init__(self, news: News) -> None:
        super().__init__()
        self.news = news
        self.request: weakref.ref[Request] | None = None
        self.submitted_at = time.perf_counter()
        self.state = State.PENDING
        self.accepted = False
        self.has_had_event = False
        self.tokens: list[Token] = []

    def deliver(self, event: _abi.Event) -> None:
        if event.kind == _abi.EVENT_TOKEN:
            token = Token(
                id=event.token,
                text=_text(event),
                logprob=event.logprob,
                top_logprobs=_top(event),
                elapsed_s=time.perf_counter() - self.submitted_at,
            )
            self.tokens[_place(event, len(self.tokens)) :] = (token,)
        elif event.kind == _abi.EVENT_TEXT:
            last = self.tokens[-1]
            before = last.text[: _place(event, len(last.text))]
            self.tokens[-1] = replace(last, text=before + _text(event))
        else:
            super().deliver(event)
        if event.state != self.state:
            self.accepted |= event.state in (State.ACCEPTED, State.FINISHED)
            self.state = State(event.state)
        self.has_had_event = True
        self.announce()

    def announce(self) -> None:
        """Tells `DecodeNode.poll`, but not before there is a request for it to return."""
        if self.request and self.has_had_event:
            self.news.replies[self] = None
            for waker in tuple(self.news.wakers):
                waker()


def _place(event: _abi.Event, end: int) -> int:
    """Where an event goes. That is noted in a field that a request does not use, for a repeat."""
    if not event.sequence:
        event.sequence = end + 1
    return int(event.sequence) - 1


def _top(event: _abi.Event) -> tuple[tuple[int, float], ...]:
    if not (count := event.top_count):
        return ()
    return tuple(zip(event.top_tokens[:count], event.top_logprobs[:count], strict=True))


def _text(event: _abi.Event) -> str:
    # The field itself would stop at a NUL, which a token may hold.
    return c.string_at(c.addressof(event) + _abi.Event.text.offset, event.text_size).decode()


class Request(OwnedOperation):
    """From `DecodeNode.submit`. Iterate over it, with `for` or `async for`, to stream its tokens.

    A stream that ends without raising is complete and verified. Closing or dropping the request,
    leaving its stream early, or cancelling a task that waits for it, cancels it on both nodes.

    Its attributes say what was known at the last poll or wait of any request on its node.
    """

    _kind = "request"

    def __init__(self, handle: _abi.Id, node: object, queue: Queue, reply: Reply) -> None:
        super().__init__(handle, node, queue, reply)
        self._reply = reply
        self._taken = 0
        with queue.lock:
            reply.request = weakref.ref(self)
            reply.announce()

    @property
    def state(self) -> State:
        return self._reply.state

    @property
    def outcome(self) -> Outcome | None:
        return self._reply.outcome

    @property
    def submitted_at(self) -> float:
        """By `time.perf_counter`."""
        return self._reply.submitted_at

    @property
    def reply(self) -> list[Token]:
        """Every token so far. They are exact, however the request ends."""
        with self._queue.lock:
            return self._reply.tokens[:]

    @property
    def tokens(self) -> list[int]:
        return [token.id for token in self.reply]

    @property
    def logprobs(self) -> list[float]:
        return [token.logprob for token in self.reply]

    @property
    def text(self) -> str:
        return "".join(token.text for token in self.reply)

    def cancel(self) -> None:
        """Ends it on both nodes. Does nothing if it has ended."""
        if not self._has_ended():
            self._call_unless_closed("request_cancel")

    # ---- Waiting ----

    @contextmanager
    def _cancelled_if_abandoned(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            clean_up(self.cancel)  # The collector may be closing a stream.
            raise

    def _is_decided(self) -> bool:
        return self._reply.accepted or self._has_ended()

    def _check_accepted(self) -> None:
        if not self._reply.accepted:
            self._end().check()

    def wait_accepted(self, timeout_s: float | None = None) -> None:
        """Blocks until both nodes have admitted it. Raises the reason if they do not."""
        self._queue.wait(self._reply, self._is_decided, timeout_s)
        self._check_accepted()

    async def wait_accepted_async(self) -> None:
        """As `wait_accepted`, for asyncio."""
        with self._cancelled_if_abandoned():
            await self._queue.wait_async(self._reply, self._is_decided)
        self._check_accepted()

    async def wait_async(self) -> Outcome:
        with self._cancelled_if_abandoned():
            return await super().wait_async()

    # ---- Streaming ----

    def take(self) -> list[Token]:
        """The tokens that no stream, and no earlier call, has had. It never blocks."""
        with self._queue.lock:
            tokens = self._reply.tokens[self._taken :]
            self._taken += len(tokens)
        return tokens

    def _has_next(self) -> bool:
        return self._taken < len(self._reply.tokens) or self._has_ended()

    def _is_spent(self) -> bool:
        """Whether the stream is over. Raises if it is over and did not finish."""
        outcome = self._reply.outcome  # Read first, since no token follows it.
        if outcome is None or self._taken < len(self._reply.tokens):
            return False
        return outcome.check().finished

    def _next(self) -> Token | None:
        with self._queue.lock:
            if self._taken == len(self._reply.tokens):
                return None
            self._taken += 1
            return self._reply.tokens[self._taken - 1]

    def __iter__(self) -> Iterator[Token]:
        with self._cancelled_if_abandoned():
            while not self._is_spent():
                self._queue.wait(self._reply, self._has_next, None)
                if (token := self._next()) is not None:
                    yield token

    async def __aiter__(self) -> AsyncIterator[Token]:
        with self._cancelled_if_abandoned(), self._queue.bell(self._reply) as bell:
            while not self._is_spent():
                await bell.until(self._has_next)
                if (token := self._next()) is not None:
                    yield token

    # ---- Masks and logits ----

    def set_mask(self, mask: bytes | Integers) -> None:
        """With `use_masks`: token t may come next if bit t % 32 of word t // 32 is set.

        Call it once after submitting, and once after each token.
        """
        if isinstance(mask, bytes | bytearray):
            mask = array("I", mask)
        self._call("request_set_mask", *words(mask, "a mask"))

    def fail_mask(self, message: str | None = None) -> None:
        """In place of a mask: fails the request with `Code.GRAMMAR`."""
        self._call("request_fail_mask", string(message))

    def logits(self, index: int) -> "array[float]":
        """The model's own logits for generated token `index`; see `keep_logits`."""
        return read_array("f", "request_get_logits", self._id, index)
