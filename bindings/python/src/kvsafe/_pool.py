"""Pages, and the ledger of who holds them."""

from array import array
from collections.abc import Sequence

from kvsafe import _abi
from kvsafe._abi import Code
from kvsafe._batch import Batch
from kvsafe._errors import Error, StepError, invalid
from kvsafe._handle import Closeable
from kvsafe._integers import Integers, words
from kvsafe._layout import Layout, device_of, layout_struct, resolve, without_tensors
from kvsafe._lease import Lease
from kvsafe._memory import Memory, View
from kvsafe._native import Stream, call, create, read_record, stream_address, struct, structs
from kvsafe._pins import WritePin
from kvsafe._queue import Queue
from kvsafe._reports import PoolInfo, Stats
from kvsafe._scope import Scope, opened
from kvsafe._step import AnyRow, Rows, Tables, tables_struct


class Pool(Closeable):
    """Guards a KV cache. The arguments are those of kvsafe_pool_config.

    Its tensors are let go once it is closed, and so are its leases, pins, seals, batches,
    endpoints and transfers, in any order, and their work on a device is over.

    Args:
        model_id: Names the model and its weights. Peers must match.
        context_tokens: The longest request that the host advertises.
        host_picks_pages: The host's allocator picks page numbers, and the pool keeps the ledger.
        reserved_pages: With that, so many first pages are the host's padding.
        device: "cpu" or "cuda:N". Default: where the tensors are.

    Attributes:
        info: Its limits.
        layout: The layout, with every group filled in.
        device: Where it is.

    Raises:
        CapacityError: If it cannot hold one request of the context, and a short pool is not
            allowed.
    """

    def __init__(
        self,
        layout: Layout,
        *,
        model_id: str,
        context_tokens: int,
        host_picks_pages: bool = False,
        reserved_pages: int = 0,
        allow_short_pool: bool = False,
        device: str | None = None,
    ) -> None:
        layout = resolve(layout)
        self.layout = without_tensors(layout)
        self.device = device_of(layout, device)
        self._advertised_tokens = context_tokens
        config = struct(
            _abi.PoolConfig,
            layout=layout_struct(layout),
            model_id=model_id,
            context_tokens=context_tokens,
            allow_short_pool=allow_short_pool,
            device=self.device,
            host_picks_pages=host_picks_pages,
            reserved_pages=reserved_pages,
        )
        self._queue = Queue()
        self._memory: Memory | None = Memory(config, layout.planes)
        self.info = read_record(PoolInfo, "pool_get_info", self._memory._id)

    @property
    def closed(self) -> bool:
        return self._memory is None

    def close(self) -> None:
        """Closing again does nothing."""
        self._memory = None

    def _open(self) -> Memory:
        if (memory := self._memory) is None:
            raise Error(Code.INVALID_HANDLE, "the pool is closed")
        return memory

    def stats(self) -> Stats:
        return read_record(Stats, "pool_get_stats", self._open()._id)

    def view(self, plane: int) -> View:
        """A plane's memory. It is the way to reach what the pool has allocated itself."""
        memory, raw = self._open(), _abi.Plane()
        call("pool_get_plane", memory._id, plane, raw)
        if not raw.base:
            raise invalid(f"plane {plane} is on another pipeline stage")
        return View(memory, self.device, raw, self.layout.groups[raw.group])

    def claim(self, tokens: Integers, scope: Scope | None = None) -> Lease:
        """Admits a prompt. It gets all its pages, or none if the host picks them.

        KV verifies only in a lease that was claimed with the same scope and tokens.
        """
        memory, (prompt, count) = self._open(), words(tokens, "tokens")
        with opened(scope) as scope_id:
            handle = create("lease_claim", memory._id, scope_id, prompt, count)
            return Lease(handle, memory, self._queue, count)

    def claim_probe(
        self, token_count: int = 0, *, fill: bool = False, stream: Stream = None
    ) -> Lease:
        """Claims a made-up prompt, by default of the whole context. The source has it filled."""
        memory, flags = self._open(), fill * _abi.PROBE_FILL
        handle = create("lease_claim_probe", memory._id, token_count, flags, stream_address(stream))
        return Lease(handle, memory, self._queue, token_count or self._advertised_tokens)

    def pin_step(
        self, rows: Sequence[AnyRow], tables: Sequence[Tables], *, stream: Stream = None
    ) -> WritePin:
        """Guards one step: checks its tables and slot mappings, and reserves what it writes.

        Args:
            tables: One for each group.

        Raises:
            StepError: If any row is wrong. Nothing is pinned: end the requests whose `verdicts`
                are not OK, and call again without them.
        """
        memory, groups, packed = self._open(), self.layout.groups, Rows(rows)
        if isinstance(tables, Tables) or len(tables) != len(groups):
            raise invalid(f"a step needs a list of {len(groups)} Tables, one for each group")
        keep: list[object] = []
        raw = [tables_struct(it, packed, groups[at], keep) for at, it in enumerate(tables)]
        verdicts = array("i", bytes(4 * packed.count))
        try:
            handle = create(
                "pin_step",
                memory._id,
                *packed.arguments,
                *structs(_abi.StepTables, raw),
                stream_address(stream),
                verdicts.buffer_info()[0],
            )
        except Error as error:
            if not any(verdicts):
                raise
            failure = StepError(error.code, error.message, retryable=error.retryable)
            failure.verdicts = list(map(Code, verdicts))
            raise failure from None
        return WritePin(handle, memory)

    def create_batch(self, max_rows: int) -> Batch:
        """Makes a batch, which checks tables on the pool's GPU."""
        memory = self._open()
        return Batch(create("batch_create", memory._id, max_rows), memory, self._queue, max_rows)
