"""Borrows a tensor's memory through DLPack, with no copy."""

import ctypes as c
import math
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from kvsafe._errors import invalid

# DLDataTypeCode.
INT, UINT, FLOAT, BFLOAT, FLOAT8_E4M3FN, FLOAT8_E5M2 = 0, 1, 2, 4, 10, 12

# DLDeviceType.
_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED = 1, 2, 3, 13

_READ_ONLY, _IS_COPIED = 1, 2
_NO_SYNCHRONISATION = -1


@runtime_checkable
class Tensor(Protocol):
    """Anything with DLPack, such as a NumPy array or a PyTorch tensor."""

    def __dlpack__(self) -> Any: ...
    def __dlpack_device__(self) -> tuple[Any, Any]: ...


class _DLTensor(c.Structure):
    _fields_ = (
        ("data", c.c_void_p),
        ("device_type", c.c_int32),
        ("device_id", c.c_int32),
        ("ndim", c.c_int32),
        ("type_code", c.c_uint8),
        ("bits", c.c_uint8),
        ("lanes", c.c_uint16),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("byte_offset", c.c_uint64),
    )


class _DLManagedTensorVersioned(c.Structure):
    _fields_ = (
        ("major", c.c_uint32),
        ("minor", c.c_uint32),
        ("manager_ctx", c.c_void_p),
        ("deleter", c.c_void_p),
        ("flags", c.c_uint64),
        ("dl_tensor", _DLTensor),
    )


# Prototypes of our own, since those of ctypes.pythonapi are shared with every other package.
_capsule_name = c.PYFUNCTYPE(c.c_char_p, c.py_object)(("PyCapsule_GetName", c.pythonapi))
_capsule_pointer = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(
    ("PyCapsule_GetPointer", c.pythonapi)
)


@dataclass(frozen=True, slots=True, eq=False)
class Borrowed:
    """A tensor's memory, which lives for as long as this does."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In bytes.
    type_code: int
    item_bytes: int
    device: str
    read_only: bool
    # A capsule that is never consumed stays the owner, and calls the deleter when it goes.
    capsule: object = field(repr=False)

    @property
    def size_bytes(self) -> int:
        """From its first byte to its last, if its strides are positive."""
        steps = zip(self.shape, self.strides, strict=True)
        return sum((size - 1) * stride for size, stride in steps) + self.item_bytes

    def is_contiguous_from(self, axis: int) -> bool:
        return all(
            self.shape[at] == 1 or self.strides[at] == _packed(self.shape, at) * self.item_bytes
            for at in range(axis, len(self.shape))
        )


def _packed(shape: tuple[int, ...], axis: int) -> int:
    return math.prod(shape[axis + 1 :])


def _export(tensor: Any) -> object:
    # Only the address is taken here. Each call that uses the memory names its own stream.
    stream = _NO_SYNCHRONISATION if tensor.__dlpack_device__()[0] == _CUDA else None
    try:
        return tensor.__dlpack__(stream=stream, max_version=(1, 0), copy=False)
    except TypeError:  # The producer predates DLPack 1.0.
        return tensor.__dlpack__(stream=stream)


def borrow(tensor: Tensor, what: str) -> Borrowed:
    if not hasattr(tensor, "__dlpack__"):
        raise TypeError(f"{what} must be a tensor with DLPack, not {type(tensor).__name__}")
    try:
        capsule = _export(tensor)
    except (BufferError, RuntimeError, ValueError) as error:
        raise invalid(f"{what} cannot be borrowed: {error}") from error

    name = _capsule_name(capsule)
    pointer, flags = _capsule_pointer(capsule, name), 0
    if name == b"dltensor":
        raw = _DLTensor.from_address(pointer)
    elif (managed := _DLManagedTensorVersioned.from_address(pointer)).major == 1:
        raw, flags = managed.dl_tensor, managed.flags
    else:
        raise invalid(f"{what} uses DLPack {managed.major}, and this package knows only 1")

    if flags & _IS_COPIED:
        raise invalid(f"{what} could only be exported as a copy")
    if raw.device_type not in (_CPU, _CUDA, _CUDA_HOST, _CUDA_MANAGED):
        raise invalid(f"{what} is on DLPack device type {raw.device_type}, not a CPU or CUDA")
    if raw.bits * raw.lanes % 8:
        raise invalid(f"{what} has elements of {raw.bits} bits; view them as bytes")

    item_bytes = raw.bits * raw.lanes // 8
    axes = range(raw.ndim)
    shape = tuple(raw.shape[at] for at in axes)
    return Borrowed(
        address=(raw.data or 0) + raw.byte_offset,
        shape=shape,
        strides=tuple(
            item_bytes * (raw.strides[at] if raw.strides else _packed(shape, at)) for at in axes
        ),
        type_code=raw.type_code,
        item_bytes=item_bytes,
        device=f"cuda:{raw.device_id}" if raw.device_type in (_CUDA, _CUDA_MANAGED) else "cpu",
        read_only=bool(flags & _READ_ONLY),
        capsule=capsule,
    )
