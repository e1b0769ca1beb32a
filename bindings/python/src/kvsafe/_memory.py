"""The lifetime of a pool's memory."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kvsafe import _abi
from kvsafe._errors import Error
from kvsafe._handle import Handle
from kvsafe._layout import ITEM_BYTES, Group, Plane
from kvsafe._native import create
from kvsafe._operation import Operation, Tracker
from kvsafe._queue import Queue

_TYPESTRS = {_abi.DType.F32: "<f4", _abi.DType.F16: "<f2"}


@dataclass(frozen=True, eq=False)
class _Backing:
    """The planes that keep a pool's tensors alive, and the end after which they may go."""

    planes: Sequence[Plane]
    end: Operation


# Of pools that are released, but that a device or a network card may still touch.
_lingering: set[_Backing] = set()


class Memory(Handle):
    """The library's pool, with the tensors that it has adopted.

    Everything that can reach a page keeps this, so it is the last to go.
    """

    _kind = "pool"

    def __init__(self, config: _abi.PoolConfig, planes: Sequence[Plane]) -> None:
        # A queue of its own, since the collector may release this while another is being read.
        queue, tracker = Queue(), Tracker()
        config.end_queue, config.end_user_data = queue.route(tracker)
        backing = _Backing(planes, Operation(queue, tracker))
        super().__init__(create("pool_create", config), backing)

    @classmethod
    def _release(cls, handle: _abi.Id, keep: Any) -> None:
        _lingering.add(keep)
        super()._release(handle, keep)
        if keep.end.poll() is not None:
            _lingering.remove(keep)
            return
        with suppress(RuntimeError):  # With no thread to be had, the tensors stay for good.
            threading.Thread(target=_linger, args=(keep,), name="kvsafe", daemon=True).start()


def _linger(backing: _Backing) -> None:
    with suppress(Error):  # The interpreter is exiting, and has released the queue.
        backing.end.wait()
        _lingering.remove(backing)


class View:
    """From `Pool.view`: a plane as [page, token, head, element], which keeps the memory alive.

    Give it to `numpy.asarray` or `torch.as_tensor`. A type that NumPy lacks appears as unsigned
    integers.
    """

    def __init__(self, memory: object, device: str, plane: _abi.Plane, group: Group) -> None:
        self._memory = memory
        dtype = _abi.DType(plane.dtype)
        item_bytes = ITEM_BYTES[dtype]
        interface: dict[str, Any] = {
            "version": 3,
            "data": (plane.base, False),
            "typestr": _TYPESTRS.get(dtype, "|u1" if item_bytes == 1 else "<u2"),
            "shape": (group.page_count, group.page_tokens, plane.head_count, plane.head_size),
            "strides": (plane.page_stride, plane.token_stride, plane.head_stride, item_bytes),
        }
        if device == "cpu":
            self.__array_interface__ = interface
        else:
            self.__cuda_array_interface__ = interface
