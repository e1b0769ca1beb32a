"""Finds libkvsafe and loads it, on first use."""

import ctypes
import functools
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from kvsafe._abi import Code
from kvsafe._errors import Error

_SONAME = "libkvsafe.so.1"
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


@functools.cache
def library() -> ctypes.CDLL:
    """The library. A CDLL releases the GIL for each call."""
    reasons = []
    for name in _candidates():
        try:
            return ctypes.CDLL(name)
        except OSError as error:
            reasons.append(str(error))
    raise Error(
        Code.IO,
        f"cannot load libkvsafe: {'; '.join(reasons)}; "
        "install it, or set KVSAFE_LIBRARY to the path of libkvsafe.so",
    )


def library_path() -> str:
    """The name under which the library was loaded."""
    return library()._name
