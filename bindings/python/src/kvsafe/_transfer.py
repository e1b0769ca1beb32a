"""Endpoints, and the single transfers between them."""

import ctypes as c
import logging
from typing import NamedTuple

from kvsafe import _abi
from kvsafe._abi import Code
from kvsafe._handle import Handle
from kvsafe._layout import Region, region_struct
from kvsafe._lease import Lease
from kvsafe._native import create, decode, read_bytes, read_structs, sized, string, struct
from kvsafe._network import Network, log_sink, network_struct
from kvsafe._operation import Operation, Tracker
from kvsafe._pins import ReceivePin, Seal
from kvsafe._pool import Pool
from kvsafe._queue import Queue
from kvsafe._stats import Stats, read_stats


def new_ticket(lifetime_ms: int = 0) -> bytes:
    """Names one transfer, whose sides must meet within `lifetime_ms` (default 30,000).

    A source refuses a ticket that is older than its endpoint.
    """
    return read_bytes("ticket_create", lifetime_ms, guess=_abi.TICKET_SIZE)


def derive_ticket(ticket: bytes, index: int) -> bytes:
    """Ticket number `index` of a family."""
    return read_bytes("ticket_derive", *sized(ticket), index, guess=_abi.TICKET_SIZE)


class Route(NamedTuple):
    """The shards that one rank sends to another."""

    source_rank: int
    destination_rank: int
    shards: range


def routes(shard_count: int, source_ranks: int, destination_ranks: int) -> list[Route]:
    """The transfers that bring each destination rank each of its shards exactly once."""
    return [
        Route(
            it.source_rank,
            it.destination_rank,
            range(it.first_shard, it.first_shard + it.shard_count),
        )
        for it in read_structs(_abi.Route, "routes", shard_count, source_ranks, destination_ranks)
    ]


class Transfer(Handle, Operation):
    """One side of a transfer. Closing or dropping it cancels it, if it has not ended."""

    _kind = "transfer"

    def __init__(self, handle: _abi.Id, keep: object, queue: Queue, tracker: Tracker) -> None:
        Handle.__init__(self, handle, keep)
        Operation.__init__(self, queue, tracker)

    def cancel(self) -> None:
        """Ends it on both sides. Does nothing if it has ended."""
        self._call_unless_closed("transfer_cancel")


class Offer(Transfer):
    """The source's side. FINISHED means that the other has verified all that it asked for."""

    def add_seal(self, seal: Seal) -> None:
        """Lets what a finished seal has of this offer move. The seal may then be closed."""
        self._call("transfer_add_seal", seal._id)


class Endpoint(Handle):
    """A pool on the network. Closing it ends its transfers.

    Args:
        logger: Gets the log. The endpoint's thread then needs the GIL for each line.

    Attributes:
        address: The HOST:PORT that it listens on, or "".
    """

    _kind = "endpoint"

    def __init__(
        self, pool: Pool, network: Network, *, logger: logging.Logger | None = None
    ) -> None:
        memory, sink = pool._open(), log_sink(logger)
        config = struct(_abi.EndpointConfig, network=network_struct(network), log=sink)
        super().__init__(create("endpoint_create", memory._id, config), (memory, sink))
        self.pool = pool
        address = c.create_string_buffer(_abi.ADDRESS_SIZE)
        self._call("endpoint_get_address", address, len(address))
        self.address = decode(address.value)

    def stats(self) -> Stats:
        return read_stats("endpoint", self._id)

    def reload_keys(self) -> None:
        """Reads the key file again, for later connections."""
        self._call("endpoint_reload_keys")

    def offer(
        self, ticket: bytes, lease: Lease, region: Region | None = None, *, timeout_ms: int = 0
    ) -> Offer:
        """Offers a region. It need not be written yet: only what `add_seal` adds can move."""
        keep, queue, tracker = (self, self._keep), self.pool._queue, Tracker()
        options = struct(_abi.TransferOptions, timeout_ms=timeout_ms)
        what = *sized(ticket), lease._id, region_struct(region), options
        handle = create("transfer_offer", self._id, *what, *queue.route(tracker))
        return Offer(handle, keep, queue, tracker)

    def pull(
        self,
        address: str,
        ticket: bytes,
        lease: Lease,
        region: Region | None = None,
        *,
        into: ReceivePin | None = None,
        timeout_ms: int = 0,
    ) -> Transfer:
        """Pulls a region of the offer at `address`.

        Its slots become readable when the pull finishes; or, with `into`, when that is committed.
        """
        keep, queue, tracker = (self, self._keep), self.pool._queue, Tracker()
        options = struct(_abi.TransferOptions, timeout_ms=timeout_ms, into=into and into._id)
        what = string(address), *sized(ticket), lease._id, region_struct(region), options
        handle = create("transfer_pull", self._id, *what, *queue.route(tracker))
        return Transfer(handle, keep, queue, tracker)

    def refuse(
        self, ticket: bytes, reason: Code, message: str = "", *, address: str | None = None
    ) -> None:
        """Tells the other side that this one will not take part. A destination gives `address`."""
        self._call("transfer_refuse", string(address), *sized(ticket), reason, string(message))
