"""A worker's ledger: a lease for each request that holds blocks, and the guard on each step."""

import time
from collections import Counter
from collections.abc import Sequence

from kvsafe import Code, Error, Lease, Pool, Row, StepError, WritePin
from kvsafe.vllm._messages import (
    AddPages,
    AddTokens,
    Claim,
    LedgerOrder,
    Release,
    Scheduled,
    SharePages,
    TrimPages,
)
from kvsafe.vllm._tables import GroupTables

# How long one step may wait for freed blocks that are still pinned. A GPU's pins end on events,
# which the library sees a little after the engine does.
_QUARANTINE_WAIT_S = 0.25
_QUARANTINE_POLL_S = 0.0002


class Ledger:
    """An order or a row that the library refuses ends that one lease, and joins `violations`.

    Attributes:
        counts: For the metrics.
    """

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.leases: dict[int, Lease] = {}
        self.violations: dict[int, str] = {}
        self.counts: Counter[str] = Counter()
        self.stream: int | None = None
        self._written: dict[int, int] = {}
        self._patience_ends = 0.0

    def begin_step(self, stream: int | None) -> None:
        self.stream = stream
        self._patience_ends = time.monotonic() + _QUARANTINE_WAIT_S

    def release(self, claim: int) -> None:
        self._written.pop(claim, None)
        if (lease := self.leases.pop(claim, None)) is not None:
            lease.close()

    def condemn(self, claim: int, reason: str) -> None:
        if claim not in self.violations:
            self.violations[claim] = reason
            self.counts["violations"] += 1
        self.release(claim)

    def apply(self, order: LedgerOrder) -> None:
        if order.claim in self.violations:
            return  # Its first row may fail before it has been claimed.
        try:
            if isinstance(order, Claim):
                self.leases[order.claim] = self.pool.claim(order.tokens, order.scope)
            elif (lease := self.leases.get(order.claim)) is not None:
                self._change(lease, order)
        except Error as error:
            self.condemn(order.claim, error.message)

    def _change(self, lease: Lease, order: LedgerOrder) -> None:
        match order:
            case AddTokens():
                lease.add_tokens(order.tokens)
            case SharePages():
                lease.share_pages(order.pages, group=order.group)
            case AddPages():
                self._add_pages(lease, order)
            case TrimPages():
                lease.trim_pages(first_page=order.first_page, group=order.group)
            case Release():
                self.release(order.claim)

    def _add_pages(self, lease: Lease, order: AddPages) -> None:
        while True:
            try:
                return lease.add_pages(
                    order.pages, group=order.group, incoming=order.incoming, stream=self.stream
                )
            except Error as error:
                if error.code is not Code.POOL_FULL or time.monotonic() > self._patience_ends:
                    raise
            time.sleep(_QUARANTINE_POLL_S)

    def rewind(self, batch: Sequence[Scheduled], tables: Sequence[GroupTables]) -> None:
        """Checks that the kernels start where the scheduler meant, and drops rejected drafts."""
        for row, (claim, starts, token_count) in enumerate(batch):
            span = tables[0].spans[row]
            agreed = all(group.spans[row] == span for group in tables)
            if not (agreed and span.start in starts and 0 < len(span) <= token_count):
                self.condemn(
                    claim,
                    f"the kernels were given positions {[it.spans[row] for it in tables]}, but "
                    f"{token_count} were scheduled from {starts[-1]}",
                )
            elif span.start < self._written.get(claim, 0):
                try:
                    self.leases[claim].truncate(span.start)
                except Error as error:
                    self.condemn(claim, error.message)

    def pin(self, batch: Sequence[Scheduled], tables: Sequence[GroupTables]) -> WritePin | None:
        """Pins the rows that pass, and diverts the rest. Returns None if none passes."""
        claims, spans = [it.claim for it in batch], tables[0].spans
        # One row may fail for want of the pages that a diverted one was to write.
        while True:
            rows = [
                Row(lease, span.start if lease else 0, len(span))
                for lease, span in zip(map(self.leases.get, claims), spans, strict=True)
            ]
            for at, row in enumerate(rows):
                if row.lease is None:
                    self.violations.setdefault(claims[at], "it lost its lease in an earlier step")
                    for group in tables:
                        group.divert(at)
            if not any(row.lease for row in rows):
                return None
            try:
                pin = self.pool.pin_step(rows, [it.host for it in tables], stream=self.stream)
            except Error as error:
                self._blame(claims, rows, error)
                continue
            for claim, row, span in zip(claims, rows, spans, strict=True):
                if row.lease is not None:
                    self._written[claim] = span.stop
            return pin

    def _blame(self, claims: list[int], rows: list[Row], error: Error) -> None:
        """Ends at least one lease: every one, if the library names none."""
        verdicts = error.verdicts if isinstance(error, StepError) else ()
        wrong = [at for at, code in enumerate(verdicts) if code is not Code.OK and rows[at].lease]
        for at in wrong or range(len(rows)):
            # The message is about the first wrong row.
            own = not wrong or at == wrong[0]
            self.condemn(claims[at], error.message if own else f"its row failed: {verdicts[at]}")

    def close(self) -> None:
        for claim in list(self.leases):
            self.release(claim)
        self.pool.close()
