"""Endpoints, and the single transfers between them."""

import logging

from kvsafe import _abi
from kvsafe._abi import Code
from kvsafe._handle import Handle
from kvsafe._lease import Lease
from kvsafe._log import log_sink
from kvsafe._native import create, read_record, sized, string, struct
from kvsafe._network import Network, network_struct
from kvsafe._operation import OwnedOperation, Tracker
from kvsafe._pins import ReceivePin, Seal
from kvsafe._pool import Pool
from kvsafe._region import Region, region_struct
from kvsafe._reports import EndpointInfo, Stats


class Transfer(OwnedOperation):
    """From `Endpoint.pull`. Closing or dropping it cancels it, if it has not ended."""

    _kind = "transfer"

    def cancel(self) -> None:
        """Ends it on both sides. Does nothing if it has ended."""
        self._call_unless_closed("transfer_cancel")


class Offer(Transfer):
    """From `Endpoint.offer`. It finishes once the other side has verified all it asked for."""

    def add_seal(self, seal: Seal) -> None:
        """Lets what a finished seal has of this offer move. The seal may then be closed."""
        self._call("transfer_add_seal", seal._id)


class Endpoint(Handle):
    """A pool on the network. Closing it ends its transfers.

    Args:
        logger: Gets the log. The endpoint's thread then needs the GIL for each line.

    Attributes:
        info: Where it listens.
        pool: The pool that it was given.
    """

    _kind = "endpoint"

    def __init__(
        self, pool: Pool, network: Network, *, logger: logging.Logger | None = None
    ) -> None:
        memory, sink = pool._open(), log_sink(logger)
        config = struct(_abi.EndpointConfig, network=network_struct(network), log=sink)
        super().__init__(create("endpoint_create", memory._id, config), (memory, sink))
        self.pool = pool
        self.info = read_record(EndpointInfo, "endpoint_get_info", self._id)

    def stats(self) -> Stats:
        return read_record(Stats, "endpoint_get_stats", self._id)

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
