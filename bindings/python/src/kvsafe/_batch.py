"""Tag checks on a GPU, for the very tables that a kernel will read."""

from collections.abc import Sequence

from kvsafe import _abi, _dlpack
from kvsafe._abi import Code
from kvsafe._dlpack import Borrowed, Tensor
from kvsafe._errors import invalid
from kvsafe._handle import Handle
from kvsafe._native import Stream, read_array, stream_address
from kvsafe._operation import Operation, Tracker
from kvsafe._queue import Queue
from kvsafe._step import AnyRow, Rows


class Batch(Handle):
    """From `Pool.create_batch`. A step is a round: begin, check, enqueue attention, and end.

    Emit no token of a step until its verdicts are known.
    """

    _kind = "batch"

    def __init__(self, handle: _abi.Id, memory: object, queue: Queue, max_rows: int) -> None:
        super().__init__(handle, memory)
        self._queue = queue
        self._max_rows = max_rows

    def begin(self, rows: Sequence[AnyRow], *, stream: Stream = None) -> None:
        """Pins the leases, and tells the device what each expects."""
        packed = Rows(rows)
        self._call("batch_begin", *packed.arguments, stream_address(stream))

    def check(self, tables: Tensor, *, group: int = 0, stream: Stream = None) -> None:
        """Enqueues one kernel, which may be captured in a graph.

        `tables` is on the device, with `max_rows` rows of 32-bit integers. A row that fails is
        pointed at a page of zeros. As with any kernel's input, keep it until the kernel has run.
        """
        memory = _dlpack.borrow(tables, "page tables")
        self._check_shape(memory)
        self._call("batch_check", group, memory.address, memory.shape[1], stream_address(stream))

    def _check_shape(self, memory: Borrowed) -> None:
        if memory.type_code not in (_dlpack.INT, _dlpack.UINT) or memory.item_bytes != 4:
            raise invalid("page tables must be 32-bit integers")
        if len(memory.shape) != 2 or memory.shape[0] < self._max_rows:
            raise invalid(f"page tables need {self._max_rows} rows, not the shape {memory.shape}")
        if memory.read_only or not memory.is_contiguous_from(0):
            raise invalid("page tables must be contiguous and writable")

    def end(self) -> Operation:
        """Ends the round once its stream is done. It finishes if every row has passed."""
        tracker = Tracker()
        self._call("batch_end", *self._queue.route(tracker))
        return Operation(self._queue, tracker)

    def take_verdicts(self) -> list[Code]:
        """A code for each row of the oldest round that has ended. Call it once for each round."""
        return list(map(Code, read_array("i", "batch_take_verdicts", self._id)))
