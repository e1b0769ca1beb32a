"""Takes tokens, page tables and slot mappings: in place if it can, and never one by one."""

import ctypes as c
from array import array
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from kvsafe import _dlpack
from kvsafe._dlpack import Borrowed, Tensor
from kvsafe._errors import invalid

Integers: TypeAlias = Sequence[int] | Tensor
"""A list, an array.array, or a tensor of integers in host memory."""

Table: TypeAlias = Sequence[Sequence[int]] | Tensor
"""Rows of integers. In a page table, -1 is NO_PAGE."""

_TYPECODES = {1: "b", 2: "h", 4: "i", 8: "q"}


class Vector(c.c_void_p):
    """The address of integers, which live for as long as this does."""

    length: int
    owner: object


class Matrix(NamedTuple):
    entries: Vector
    row_count: int
    width: int
    row_entries: int


def _point_at(address: int, length: int, owner: object) -> Vector:
    vector = Vector(address)
    vector.length, vector.owner = length, owner
    return vector


def _pack(values: Sequence[int], item_bytes: int, what: str) -> Vector:
    signed = _TYPECODES[item_bytes]
    if isinstance(values, str | bytes | bytearray):
        raise TypeError(f"{what} must be integers, not {type(values).__name__}")
    # A table may spell NO_PAGE as -1 or as itself.
    for typecode in (signed, signed.upper()):
        with suppress(OverflowError):
            packed = array(typecode, values)
            return _point_at(*packed.buffer_info(), packed)
    raise invalid(f"{what} must fit in {8 * item_bytes} bits")


def _borrow(tensor: Tensor, axis_count: int, what: str) -> Borrowed:
    memory = _dlpack.borrow(tensor, what)
    if memory.device != "cpu":
        raise invalid(f"{what} must be in host memory, not on {memory.device}")
    if memory.type_code not in (_dlpack.INT, _dlpack.UINT):
        raise invalid(f"{what} must be integers")
    if len(memory.shape) != axis_count:
        raise invalid(f"{what} must have {axis_count} axes, but has the shape {memory.shape}")
    return memory


def _elements(memory: Borrowed, offset: int = 0) -> list[int]:
    """The integers along a tensor's last axis."""
    count, stride = memory.shape[-1], memory.strides[-1]
    if count == 0:
        return []
    span = stride * (count - 1)
    raw = c.string_at(memory.address + offset + min(span, 0), abs(span) + memory.item_bytes)
    typecode = _TYPECODES[memory.item_bytes]
    values = array(typecode.upper() if memory.type_code == _dlpack.UINT else typecode, raw)
    return values[:: stride // memory.item_bytes].tolist() if stride else values.tolist() * count


def vector(values: Integers, what: str, item_bytes: int = 4) -> Vector:
    if isinstance(values, Sequence):
        return _pack(values, item_bytes, what)
    memory = _borrow(values, 1, what)
    if memory.item_bytes == item_bytes and memory.is_contiguous_from(0):
        return _point_at(memory.address, memory.shape[0], memory)
    return _pack(_elements(memory), item_bytes, what)


def words(values: Integers, what: str) -> tuple[Vector, int]:
    """32-bit integers, and their count."""
    packed = vector(values, what)
    return packed, packed.length


def matrix(table: Table, what: str) -> Matrix:
    """Rows of 32-bit integers. Short rows of a list are padded with NO_PAGE."""
    if isinstance(table, Sequence):
        rows = table
    else:
        memory = _borrow(table, 2, what)
        (row_count, width), stride = memory.shape, memory.strides[0]
        if memory.item_bytes == 4 and memory.is_contiguous_from(1) and stride >= 4 * width:
            entries = _point_at(memory.address, row_count * width, memory)
            return Matrix(entries, row_count, width, stride // 4)
        rows = [_elements(memory, row * stride) for row in range(row_count)]

    width = max(map(len, rows), default=0)
    padded = array("i", [-1]) * (len(rows) * width)
    for at, row in enumerate(rows):
        entries, count = words(row, what)
        c.memmove(padded.buffer_info()[0] + 4 * at * width, entries, 4 * count)
    return Matrix(_point_at(*padded.buffer_info(), padded), len(rows), width, width)
