"""Moves a whole lease between deployments whose ranks, stages and pages may differ."""

import itertools
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from kvsafe._abi import NO_PAGE, Code, State
from kvsafe._errors import Error, invalid
from kvsafe._handle import Closeable
from kvsafe._lease import Lease
from kvsafe._native import Stream
from kvsafe._operation import Operation, Tracker
from kvsafe._outcome import Outcome, outcome_of_error
from kvsafe._pins import ReceivePin, Seal
from kvsafe._ranks import Leg, Rank, legs, overlap
from kvsafe._region import Region, span
from kvsafe._transfer import Endpoint, Offer, Transfer


class _Handoff(Operation, Closeable):
    """This rank's transfers, as one operation. The first to fail cancels the rest."""

    def __init__(self, endpoint: Endpoint, lease: Lease, own_legs: Iterable[Leg]) -> None:
        super().__init__(endpoint.pool._queue, Tracker())
        self._endpoint = endpoint
        self._layout = endpoint.pool.layout
        self._lease = lease
        self._legs = list(own_legs)
        self._transfers: list[Transfer] = []
        self._failure: Outcome | None = None
        self._lock = threading.RLock()

    def _positions(self, first: int, end: int | None) -> dict[int, range]:
        """What moves of each group: a state whole, and of a window the pages that are held."""
        end = self._lease.prompt_tokens if end is None else end
        if not 0 <= first < end:
            raise invalid(f"there are no positions from {first} to {end} to hand off")
        positions = {}
        for index in {leg.group for leg in self._legs}:
            group = self._layout.groups[index]
            behind = self._lease.pages(group=index).count(NO_PAGE) if group.window_tokens else 0
            start = 0 if group.state else max(first, behind * group.page_tokens)
            positions[index] = range(start, end)
        return positions

    @contextmanager
    def _starting(self, *, sending: bool) -> Iterator[None]:
        """If this side cannot start, the other hears why, and need not wait for a timeout."""
        try:
            yield
        except Error as error:
            with suppress(Error):
                unstarted = self._legs[len(self._transfers) :]
                _refuse(self._endpoint, unstarted, error.code, error.message, sending=sending)
            self.close()
            raise

    def _watch(self, part: Operation) -> None:
        part._tracker.wakers = self._tracker.wakers

    def _fail(self, outcome: Outcome) -> None:
        if self._failure is None:
            self._failure = outcome
            self._let_go()

    def _let_go(self) -> None:
        for transfer in self._transfers:
            transfer.close()

    def _advance(self) -> None:
        for transfer in self._transfers:
            if (outcome := transfer._outcome()) is not None and not outcome.finished:
                self._fail(outcome)

    def _conclude(self) -> Outcome:
        """Called once, when every transfer has ended."""
        if self._failure is not None:
            return self._failure
        ends = [transfer._end() for transfer in self._transfers]
        return Outcome(
            State.FINISHED,
            kv_bytes_verified=sum(end.kv_bytes_verified for end in ends),
            transport=",".join(sorted({end.transport for end in ends})),
        )

    def _outcome(self) -> Outcome | None:
        with self._lock:
            if self._tracker.outcome is None:
                # Read first, so that no failure can arrive between the two unseen.
                ended = all(transfer._has_ended() for transfer in self._transfers)
                self._advance()
                if ended:
                    self._tracker.outcome = self._conclude()
            return self._tracker.outcome

    @property
    def progress(self) -> tuple[int, int]:
        parts = [transfer.progress for transfer in self._transfers]
        return sum(done for done, _ in parts), sum(total for _, total in parts)

    def close(self) -> None:
        """Cancels whatever has not ended, on both sides. The lease stays open."""
        with self._lock:
            self._fail(Outcome(State.CANCELLED, Code.CANCELLED, "the hand-off was closed"))


class Sender(_Handoff):
    """One source rank's part of a hand-off. No call blocks but `wait` and `result`.

    It offers at once, and moves what `send` is then given. It finishes when the destinations have
    verified their parts; at once, if this rank only holds copies that others send.

    Args:
        ticket: One for the whole hand-off, given to every rank of both sides.
        destinations: Every rank of the other side.
        position_count: The positions to offer. Default: the whole prompt.
        timeout_ms: From now to the end. Default 600,000.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        lease: Lease,
        ticket: bytes,
        destinations: Sequence[Rank] = (Rank(),),
        *,
        position_count: int | None = None,
        timeout_ms: int = 0,
    ) -> None:
        layout = endpoint.pool.layout
        super().__init__(endpoint, lease, legs(layout, ticket, destinations, sending=True))
        self._offers: list[tuple[Leg, Offer]] = []
        self._sealing: list[tuple[range, Seal]] = []
        with self._starting(sending=True):
            self._offered = self._positions(0, position_count)
            for leg in self._legs:
                region = Region(self._offered[leg.group], planes=leg.planes, shards=leg.shards)
                offer = endpoint.offer(leg.ticket, lease, region, timeout_ms=timeout_ms)
                self._offers.append((leg, offer))
                self._transfers.append(offer)
                self._watch(offer)
        self._sealed_to = {
            plane: positions.start
            for group, positions in self._offered.items()
            for plane in layout.planes_of(group)
        }

    def send(
        self,
        planes: range | None = None,
        *,
        position_count: int | None = None,
        stream: Stream = None,
    ) -> None:
        """Seals what has been written and not yet sent, and lets it move.

        Call it once, or after each layer or chunk. On a GPU a seal finishes later, and moves on
        the next `send`, `poll` or wait. A failure ends the hand-off, and is its outcome.

        Args:
            planes: Those that are written. Default: all.
            position_count: How far they are written. Default: to the end.
        """
        span(planes, "planes")
        with self._lock:
            if self.poll() is not None or self._failure is not None:
                return
            try:
                for run, positions in list(self._unsent(planes, position_count)):
                    seal = self._lease.seal(Region(positions, planes=run), stream=stream)
                    self._watch(seal)
                    self._sealing.append((run, seal))
                    self._sealed_to.update(dict.fromkeys(run, positions.stop))
            except Error as error:
                self._fail(outcome_of_error(error))
            self.poll()

    def _unsent(self, planes: range | None, written: int | None) -> Iterator[tuple[range, range]]:
        """Runs of planes, each with the positions to seal."""
        for index, offered in self._offered.items():
            group, held = self._layout.groups[index], self._layout.planes_of(index)
            end = offered.stop
            if written is not None and written < end:
                # Only the last part may end inside a block, and a state is final only then.
                end = 0 if group.state else written - written % group.block_tokens
            chosen = held if planes is None else overlap(held, planes)
            for start, alike in itertools.groupby(chosen, self._sealed_to.__getitem__):
                if start < end:
                    run = list(alike)
                    yield range(run[0], run[-1] + 1), range(start, end)

    def _advance(self) -> None:
        super()._advance()
        for entry in [each for each in self._sealing if each[1]._has_ended()]:
            self._sealing.remove(entry)
            planes, seal = entry
            try:
                with seal:
                    seal._end().check()
                    for leg, offer in self._offers:
                        if overlap(leg.planes, planes):
                            offer.add_seal(seal)
            except Error as error:
                self._fail(outcome_of_error(error))
                return

    def _conclude(self) -> Outcome:
        self._let_go()
        return super()._conclude()

    def _let_go(self) -> None:
        super()._let_go()
        while self._sealing:
            self._sealing.pop()[1].close()


class Receiver(_Handoff):
    """One destination rank's part of a hand-off. No call blocks but `wait` and `result`.

    Its outcome is this rank's verdict. If every rank's is FINISHED, `commit` on all of them, and
    otherwise `close` on all. Nothing is readable before the commit.

    The lease must have its pages. Where a window has passed them, leave NO_PAGE.

    Args:
        ticket: One for the whole hand-off, given to every rank of both sides.
        sources: Every rank of the other side.
        first_position: Where a prefix that the lease already has ends, on a block's boundary.
        position_count: Where to stop: where the sender does, or on a block's boundary. Default:
            at the prompt's end.
        timeout_ms: From now to the end. Default 600,000.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        lease: Lease,
        ticket: bytes,
        sources: Sequence[Rank],
        *,
        first_position: int = 0,
        position_count: int | None = None,
        timeout_ms: int = 0,
        stream: Stream = None,
    ) -> None:
        layout = endpoint.pool.layout
        super().__init__(endpoint, lease, legs(layout, ticket, sources, sending=False))
        self._pins: dict[int, ReceivePin] = {}
        with self._starting(sending=False):
            wanted = self._positions(first_position, position_count)
            for group, positions in wanted.items():
                region = Region(positions, planes=layout.planes_of(group))
                self._pins[group] = lease.pin_receive(region, stream=stream)
            for leg in self._legs:
                region = Region(wanted[leg.group], planes=leg.planes, shards=leg.shards)
                pin = self._pins[leg.group]
                pull = endpoint.pull(
                    leg.address, leg.ticket, lease, region, into=pin, timeout_ms=timeout_ms
                )
                self._transfers.append(pull)
                self._watch(pull)

    def commit(self) -> None:
        """Makes the KV readable. Raises unless this rank's verdict is FINISHED."""
        with self._lock:
            outcome = self.poll() if self._failure is None else self._failure
            if outcome is None:
                raise Error(Code.INVALID_STATE, "the hand-off has not ended; wait for its verdict")
            outcome.check()
            try:
                for group in list(self._pins):
                    self._pins[group].commit()
                    del self._pins[group]
            except Error as error:
                self._fail(outcome_of_error(error))  # Or a second call would find nothing to do.
                raise

    def _conclude(self) -> Outcome:
        super()._let_go()
        try:
            for pin in self._pins.values():
                pin.check()
        except Error as error:
            self._fail(outcome_of_error(error))
        return super()._conclude()

    def _let_go(self) -> None:
        super()._let_go()
        while self._pins:
            self._pins.popitem()[1].close()


def _refuse(
    endpoint: Endpoint, own_legs: Iterable[Leg], reason: Code, message: str, *, sending: bool
) -> None:
    for leg in own_legs:
        endpoint.refuse(leg.ticket, reason, message, address=None if sending else leg.address)


def refuse_to_send(
    endpoint: Endpoint, ticket: bytes, destinations: Sequence[Rank], reason: Code, message: str = ""
) -> None:
    """In place of a `Sender`: ends the destinations' side with `reason`."""
    own_legs = legs(endpoint.pool.layout, ticket, destinations, sending=True)
    _refuse(endpoint, own_legs, reason, message, sending=True)


def refuse_to_receive(
    endpoint: Endpoint, ticket: bytes, sources: Sequence[Rank], reason: Code, message: str = ""
) -> None:
    """In place of a `Receiver`: ends the sources' side with `reason`, so that they can let go."""
    own_legs = legs(endpoint.pool.layout, ticket, sources, sending=False)
    _refuse(endpoint, own_legs, reason, message, sending=False)
