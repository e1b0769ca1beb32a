"""A worker's part in hand-offs. Nothing here waits for a peer: vLLM polls at every step."""

import logging
from contextlib import suppress
from typing import NamedTuple

from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorTransferResults

from kvsafe import Code, Endpoint, Error, Receiver, Sender, refuse_to_receive, refuse_to_send
from kvsafe.vllm._ledger import Ledger
from kvsafe.vllm._log import logger
from kvsafe.vllm._messages import Abandon, Commit, Decline, HandoffOrder, Receive, Send

_NO_LEASE = "the request's blocks have failed their check"


class _Moving(NamedTuple):
    order: Send | Receive
    part: Sender | Receiver


class Courier:
    """Reports each `Send` and `Receive` to vLLM once. Each collection goes by claim.

    A hand-off is moving, and then either verified, until it is committed or abandoned, or
    draining, until nothing can touch its blocks. vLLM may reuse those as soon as it is told.
    """

    def __init__(self, endpoint: Endpoint, ledger: Ledger, timeout_ms: int) -> None:
        self.endpoint = endpoint
        self._ledger = ledger
        self._timeout_ms = timeout_ms
        self._moving: dict[int, _Moving] = {}
        self._verified: dict[int, Receiver] = {}
        self._draining: dict[int, Send | Receive] = {}

    def apply(self, order: HandoffOrder) -> None:
        match order:
            case Send() | Receive():
                try:
                    part = self._send(order) if isinstance(order, Send) else self._receive(order)
                except Error as error:
                    self._fail(order, error.code, error.message)
                else:
                    self._moving[order.claim] = _Moving(order, part)
            case Commit():
                self._commit(order.claim)
            case Abandon():
                self._abandon(order.claim)
            case Decline():
                self._decline(order)

    def _send(self, order: Send) -> Sender:
        ticket, destinations = order.handoff.ticket, order.handoff.destinations
        if (lease := self._ledger.leases.get(order.claim)) is None:
            refuse_to_send(self.endpoint, ticket, destinations, Code.OWNERSHIP, _NO_LEASE)
            raise Error(Code.OWNERSHIP, _NO_LEASE)
        sender = Sender(
            self.endpoint,
            lease,
            ticket,
            destinations,
            position_count=order.position_count,
            timeout_ms=self._timeout_ms,
        )
        sender.send(stream=self._ledger.stream)
        return sender

    def _receive(self, order: Receive) -> Receiver:
        ticket, sources = order.handoff.ticket, order.handoff.sources
        if (lease := self._ledger.leases.get(order.claim)) is None:
            refuse_to_receive(self.endpoint, ticket, sources, Code.OWNERSHIP, _NO_LEASE)
            raise Error(Code.OWNERSHIP, _NO_LEASE)
        return Receiver(
            self.endpoint,
            lease,
            ticket,
            sources,
            first_position=order.positions.start,
            position_count=order.positions.stop,
            timeout_ms=self._timeout_ms,
            stream=self._ledger.stream,
        )

    def _commit(self, claim: int) -> None:
        with self._verified.pop(claim) as receiver:
            try:
                receiver.commit()
            except Error as error:
                self._ledger.condemn(claim, error.message)

    def _abandon(self, claim: int) -> None:
        if (moving := self._moving.pop(claim, None)) is not None:
            moving.part.close()
            self._fail(moving.order, Code.CANCELLED, "the request has ended")
        elif (receiver := self._verified.pop(claim, None)) is not None:
            receiver.close()
            self._ledger.release(claim)

    def _decline(self, order: Decline) -> None:
        ticket, sources = order.handoff.ticket, order.handoff.sources
        # An offer that does not hear of this expires.
        with suppress(Error):
            message = "the decode server does not need it"
            refuse_to_receive(self.endpoint, ticket, sources, Code.CANCELLED, message)

    def poll(self) -> KVConnectorTransferResults:
        results = KVConnectorTransferResults()
        for claim, (order, part) in list(self._moving.items()):
            if (outcome := part.poll()) is None:
                continue
            del self._moving[claim]
            if not outcome.finished:
                part.close()
                self._fail(order, outcome.reason, outcome.message)
            elif isinstance(part, Sender):
                self._ledger.counts["sent"] += 1
                self._draining[claim] = order
            else:
                self._ledger.counts.update(received=1, bytes_verified=outcome.kv_bytes_verified)
                self._verified[claim] = part
                results.finished_recving.add(order.request_id)

        for claim, order in list(self._draining.items()):
            # A transfer can end before its reads have, as when an RDMA peer falls silent.
            if (lease := self._ledger.leases.get(claim)) is not None and lease.pin_count():
                continue
            del self._draining[claim]
            self._ledger.release(claim)
            if isinstance(order, Send):
                results.finished_sending.add(order.request_id)
            else:
                results.finished_recving.add(order.request_id)
                results.failed_recving.add(order.request_id)
        return results

    def _fail(self, order: Send | Receive, reason: Code, message: str) -> None:
        sending = isinstance(order, Send)
        level = logging.INFO if reason is Code.CANCELLED else logging.WARNING
        what = "was not collected" if sending else "did not arrive"
        logger.log(level, "The KV of %r %s: %s: %s", order.request_id, what, reason, message)
        self._ledger.counts["uncollected" if sending else "not_received"] += 1
        self._draining[order.claim] = order

    def close(self) -> None:
        for part in (*(it.part for it in self._moving.values()), *self._verified.values()):
            part.close()
        self.endpoint.close()
