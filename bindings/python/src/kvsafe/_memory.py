"""The lifetime of a pool's memory."""

import ctypes as c
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kvsafe import _abi
from kvsafe._handle import Handle
from kvsafe._layout import ITEM_BYTES, Group, Plane

_TYPESTRS = {_abi.DType.F32: "<f4", _abi.DType.F16: "<f2"}


@dataclass(frozen=True)
class Backing:
    """A pool's device, and the planes that keep its tensors alive."""

    device: str
    planes: Sequence[Plane]


class Memory(Handle):
    """The library's pool, with the tensors that it has adopted.

    Everything that can reach a page keeps this, so it is the last to go.
    """

    _kind = "pool"

    @classmethod
    def _release(cls, handle: _abi.Id, keep: object) -> None:
        super()._release(handle, keep)
        if isinstance(keep, Backing):
            synchronise(keep.device)


def synchronise(name: str) -> None:
    """Waits for a GPU, whose queued work may still use tensors that are about to be freed."""
    if name == "cpu":
        return
    ordinal = int(name.partition(":")[2] or 0)
    driver, device, context = c.CDLL("libcuda.so.1"), c.c_int(), c.c_void_p()
    # A driver that fails here has lost its context, and runs nothing more.
    if driver.cuDeviceGet(c.byref(device), ordinal):
        return
    if driver.cuDevicePrimaryCtxRetain(c.byref(context), device):
        return
    if not driver.cuCtxPushCurrent_v2(context):
        driver.cuCtxSynchronize()
        driver.cuCtxPopCurrent_v2(c.byref(context))
    driver.cuDevicePrimaryCtxRelease_v2(device)


class View:
    """A plane as [page, token, head, element], for `numpy.asarray` or `torch.as_tensor`.

    It keeps the pool's memory alive. A type that NumPy lacks appears as unsigned integers.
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
