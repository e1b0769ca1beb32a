"""Ownership of the library's handles."""

import _thread
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn, Self

from kvsafe import _abi
from kvsafe._abi import Code
from kvsafe._errors import Error
from kvsafe._native import call


class Closeable(ABC):
    """A context manager that closes itself."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {type(self).__name__} has one owner, and cannot be copied or pickled")


class Handle(Closeable):
    """Owns a handle, until it is closed, collected, or the interpreter exits."""

    _kind: ClassVar[str]

    def __init__(self, handle: _abi.Id, keep: object = None) -> None:
        """`keep` is whatever the library may use until the handle has been released."""
        # The id stays after closing, for the library to refuse. Zero would often mean "none".
        self._id = handle
        self._keep = keep
        self._finalizer = weakref.finalize(self, clean_up, _let_go, type(self), handle, keep)

    @classmethod
    def _release(cls, handle: _abi.Id, keep: object) -> None:
        call(f"{cls._kind}_release", handle)

    @property
    def closed(self) -> bool:
        return not self._finalizer.alive

    def close(self) -> None:
        """Releases the handle. Closing again does nothing."""
        if self._finalizer.detach():
            keep, self._keep = self._keep, None
            _let_go(type(self), self._id, keep)

    def _call(self, name: str, *arguments: Any) -> None:
        _keep = self._keep  # Another thread may close this meanwhile.
        call(name, self._id, *arguments)

    def _call_unless_closed(self, name: str) -> None:
        try:
            self._call(name)
        except Error:
            if not self.closed:
                raise

    def __repr__(self) -> str:
        return f"<kvsafe.{type(self).__name__} {'closed' if self.closed else hex(self._id.id)}>"


def _let_go(kind: type[Handle], handle: _abi.Id, keep: object) -> None:
    try:
        kind._release(handle, keep)
    except Error as error:
        if error.code is not Code.INVALID_HANDLE:  # A child of fork() has nothing to release.
            raise


def clean_up(function: Callable[..., object], *arguments: object) -> None:
    """For the collector, which can run in a log sink or a runner, where a call could deadlock."""
    if isinstance(threading.current_thread(), threading._DummyThread):
        _thread.start_new_thread(function, arguments)
    else:
        function(*arguments)
