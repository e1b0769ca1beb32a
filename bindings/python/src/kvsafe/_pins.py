"""Pins, which keep pages from reuse, and seals, which checksum them."""

from kvsafe import _abi
from kvsafe._handle import Handle
from kvsafe._native import read_bytes, sized
from kvsafe._operation import Operation, OwnedOperation, Tracker
from kvsafe._queue import Queue
from kvsafe._region import span


class Pin(Handle):
    """From `Lease.pin_read`. Close it once nothing of the host's can use the pages."""

    _kind = "pin"


class _Reservation(Pin):
    """A pin on unwritten slots. They stay unreadable unless it is committed."""

    def commit(self) -> None:
        """Makes the slots readable, and closes the pin. If it fails, the pin stays open."""
        self._call("pin_commit")
        self._finalizer.detach()
        self._keep = None


class WritePin(_Reservation):
    """From `Lease.pin_write` or `Pool.pin_step`: the sole right to write some slots.

    Commit it once the kernels have run, or are enqueued.
    """

    def advance(self, planes: range) -> None:
        """Declares some planes written, so that they can move while later ones are computed."""
        self._call("pin_advance", *span(planes, "planes"))


class ReceivePin(_Reservation):
    """From `Lease.pin_receive`: slots for KV from other nodes.

    Hold it until the host's transport has reported completion or a fence; a timeout is neither.
    """

    def __init__(self, handle: _abi.Id, memory: object, queue: Queue) -> None:
        super().__init__(handle, memory)
        self._queue = queue

    def verify(self, manifest: bytes) -> Operation:
        """Checks what the host's own transport has written. Any failure spoils the pin.

        Blocks outside the pin are ignored, even if that is all of them. So only `check` or
        `commit` says that everything has arrived.
        """
        tracker = Tracker()
        self._call("pin_verify", *sized(manifest), *self._queue.route(tracker))
        return Operation(self._queue, tracker)

    def check(self) -> None:
        """This rank's verdict: raises unless every block has arrived once, and been verified."""
        self._call("pin_get_verdict")


class Seal(OwnedOperation):
    """From `Lease.seal`: checksums of written slots, which it pins. Use it once it has finished."""

    _kind = "seal"

    def manifest(self) -> bytes:
        """What `ReceivePin.verify` takes. On a GPU, it blocks until the seal has finished."""
        self.result()
        return read_bytes("seal_get_manifest", self._id)
