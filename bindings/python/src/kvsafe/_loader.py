"""Finds libkvsafe and loads it, on first use."""

import ctypes
import functools
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kvsafe import _abi
from kvsafe._abi import Code
from kvsafe._errors import Error, UnsupportedError

_SONAME = f"libkvsafe.so.{_abi.VERSION_MAJOR}"
_BUNDLED = Path(__file__).parent / "lib" / _SONAME


def _candidates() -> Iterator[str]:
    if chosen := os.environ.get("KVSAFE_LIBRARY"):
        yield chosen
    elif _BUNDLED.exists():
        yield str(_BUNDLED)
    else:
        yield _SONAME
        if folder := _ask_pkg_config():
            yield f"{folder}/{_SONAME}"


def _ask_pkg_config() -> str:
    command = ["pkg-config", "--variable=libdir", "kvsafe"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    except OSError:
        return ""


def query(loaded: ctypes.CDLL, name: str, *arguments: object) -> Any:
    """Calls one of the functions that cannot fail."""
    function = loaded[f"kvsafe_{name}"]
    function.restype, *function.argtypes = _abi.QUERIES[name]
    return function(*arguments)


def _checked(loaded: ctypes.CDLL) -> ctypes.CDLL:
    """Refuses a library that may lack a function or a field. Any patch release will do."""
    if not hasattr(loaded, "kvsafe_version_number"):
        found = "is no release of libkvsafe"
    elif query(loaded, "version_number") < _abi.VERSION_NUMBER - _abi.VERSION_PATCH:
        found = f"is version {query(loaded, 'version').decode()}"
    else:
        return loaded
    raise UnsupportedError(
        Code.UNSUPPORTED,
        f"{loaded._name} {found}, but this package needs {_abi.VERSION_MAJOR}.{_abi.VERSION_MINOR} "
        "or later; upgrade it, or set KVSAFE_LIBRARY to the path of a newer one",
    )


@functools.cache
def library() -> ctypes.CDLL:
    """The library. A CDLL releases the GIL for each call."""
    reasons = []
    for name in _candidates():
        try:
            return _checked(ctypes.CDLL(name))
        except OSError as error:
            reasons.append(str(error))
    raise Error(
        Code.IO,
        f"cannot load libkvsafe: {'; '.join(reasons)}; "
        "install it, or set KVSAFE_LIBRARY to the path of libkvsafe.so",
    )
