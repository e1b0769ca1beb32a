"""Passes the library's log to a logger."""

import logging
from typing import Any

from kvsafe import _abi
from kvsafe._native import decode

_LEVELS = {_abi.LOG_ERROR: logging.ERROR, _abi.LOG_WARNING: logging.WARNING}


def log_sink(logger: logging.Logger | None) -> Any:
    """A callback, which must be kept until its node or endpoint is released."""
    if logger is None:
        return None

    def write(_context: int, level: int, message: bytes) -> None:
        logger.log(_LEVELS.get(level, logging.INFO), "%s", decode(message))

    return _abi.LogSink(write)
