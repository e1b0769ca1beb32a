"""Calls the library: checks what ctypes would mangle, and turns codes into exceptions."""

import ctypes as c
import dataclasses
import functools
import operator
import os
import typing
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, TypeAlias, TypeVar

from kvsafe import _abi
from kvsafe._abi import Code
from kvsafe._errors import Error, error_for, invalid
from kvsafe._loader import library

_S = TypeVar("_S", bound=_abi.Struct)
_T = TypeVar("_T")

StrPath: TypeAlias = str | os.PathLike[str]


class _TorchStream(Protocol):
    @property
    def cuda_stream(self) -> int: ...


Stream: TypeAlias = int | _TorchStream | None
"""A cudaStream_t, or a torch.cuda.Stream. None is the legacy default stream, or host memory."""


def stream_address(stream: Stream) -> int | None:
    return stream if stream is None or isinstance(stream, int) else stream.cuda_stream


# ---- Calls ---------------------------------------------------------------------------------------


@functools.cache
def _prepare(name: str) -> tuple[Callable[..., int], list[tuple[int, range]]]:
    parameters, function = _abi.CALLS[name], library()[f"kvsafe_{name}"]
    function.restype, function.argtypes = c.c_int32, (*parameters, c.POINTER(_abi.Error))
    ranges = [(at, _abi.RANGES[kind]) for at, kind in enumerate(parameters) if kind in _abi.RANGES]
    return function, ranges


def _check_range(what: str, value: object, allowed: range) -> None:
    if isinstance(value, typing.SupportsIndex) and operator.index(value) not in allowed:
        raise invalid(f"{what} is {value}, but must be from {allowed[0]} to {allowed[-1]}")


def call(name: str, *arguments: Any) -> None:
    function, ranges = _prepare(name)
    for at, allowed in ranges:
        value = arguments[at]
        if value is not None and (type(value) is not int or value not in allowed):
            _check_range(f"argument {at + 1} of kvsafe_{name}", value, allowed)
    error = _abi.Error()
    try:
        failed = function(*arguments, error)
    except c.ArgumentError as wrong:
        raise TypeError(f"kvsafe_{name}: {wrong}") from None
    if failed:
        raise error_for(Code(error.code), decode(error.message), bool(error.retryable))


def create(name: str, *arguments: Any) -> _abi.Id:
    """Calls a function whose last parameter receives a handle."""
    made = _abi.Id()
    call(name, *arguments, made)
    return made


@contextmanager
def temporary(kind: str, *arguments: Any, function: str = "create") -> Iterator[_abi.Id]:
    """A handle for the length of a call that copies it."""
    handle = create(f"{kind}_{function}", *arguments)
    try:
        yield handle
    finally:
        call(f"{kind}_release", handle)


# ---- Inputs --------------------------------------------------------------------------------------


def string(text: StrPath | None) -> bytes | None:
    """A string that ends at its NUL, and so must hold no other."""
    if text is None:
        return None
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise invalid(f"{text!r} holds a NUL character")
    return encoded


def sized(data: str | bytes) -> tuple[bytes, int]:
    """Bytes and their count."""
    # Lone surrogates pass, for the library to refuse where it needs UTF-8.
    encoded = data.encode(errors="surrogatepass") if isinstance(data, str) else data
    if not isinstance(encoded, bytes):
        encoded = memoryview(encoded).tobytes()
    return encoded, len(encoded)


@functools.cache
def _field_types(kind: type[_abi.Struct]) -> dict[str, Any]:
    return dict(kind._fields_)


def struct(kind: type[_S], **values: Any) -> _S:
    """Makes a struct. None leaves a field at its default."""
    made, types = kind(), _field_types(kind)
    for name, value in values.items():
        if value is None:
            continue
        if allowed := _abi.RANGES.get(types[name]):
            _check_range(name, value, allowed)
        try:
            if types[name] is c.c_char_p:
                value = string(value)
            setattr(made, name, c.pointer(value) if isinstance(value, _abi.Struct) else value)
        except TypeError as wrong:
            raise TypeError(f"{name}: {wrong}") from None
    return made


def structs(kind: type[_S], items: Sequence[_S]) -> tuple["c.Array[_S]", int, int]:
    """An array of structs, its length and its stride."""
    return (kind * len(items))(*items), len(items), c.sizeof(kind)


# ---- Outputs -------------------------------------------------------------------------------------


def decode(text: bytes) -> str:
    # A message may have been cut inside a character.
    return text.decode(errors="replace")


def _fill(attempt: Callable[[int, c.c_size_t], _T], capacity: int) -> tuple[_T, int]:
    count = c.c_size_t()
    while True:
        try:
            return attempt(capacity, count), count.value
        except Error as error:
            if error.code is not Code.BUFFER_TOO_SMALL or count.value <= capacity:
                raise
            capacity = count.value


def read_array(typecode: str, name: str, *arguments: Any, guess: int = 0) -> "array[Any]":
    """Calls a function that ends with an output array, its capacity and its count."""

    def attempt(capacity: int, count: c.c_size_t) -> "array[Any]":
        output = array(typecode, [0]) * capacity
        call(name, *arguments, output.buffer_info()[0], capacity, count)
        return output

    output, count = _fill(attempt, guess)
    del output[count:]
    return output


def read_bytes(name: str, *arguments: Any, guess: int = 0) -> bytes:
    return read_array("B", name, *arguments, guess=guess).tobytes()


def read_structs(kind: type[_S], name: str, *arguments: Any) -> list[_S]:
    """As `read_array`, for an array that comes with a stride."""

    def attempt(capacity: int, count: c.c_size_t) -> "c.Array[_S]":
        output = structs(kind, [kind()] * capacity)
        call(name, *arguments, *output, count)
        return output[0]

    output, count = _fill(attempt, 32)
    return output[:count]


def read_record(kind: type[_T], name: str, *arguments: Any) -> _T:
    """Calls a function that ends with an output struct, which is named as `kind` is."""
    raw = getattr(_abi, kind.__name__)()
    call(name, *arguments, raw)
    return record(kind, raw)


def record(kind: type[_T], source: _abi.Struct) -> _T:
    """Copies a struct into a dataclass whose fields are named alike."""
    values = {}
    for field in dataclasses.fields(typing.cast(Any, kind)):
        value = getattr(source, field.name)
        convert = decode if field.type is str else typing.cast(type, field.type)
        values[field.name] = convert(value)
    return kind(**values)
