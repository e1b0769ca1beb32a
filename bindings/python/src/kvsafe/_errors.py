"""The exceptions. Each code that a caller is likely to handle apart has a class."""

from collections.abc import Sequence
from typing import Any

from kvsafe._abi import Code


class Error(Exception):
    """A call failed, or an operation did not finish.

    Attributes:
        code: Why.
        message: The thing, the numbers and the way out.
        retryable: Whether starting afresh may succeed.
    """

    def __init__(self, code: Code, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.retryable = retryable

    def __reduce__(self) -> tuple[Any, ...]:
        # Ranks send their verdicts to one another.
        return type(self), (self.code, self.message), vars(self)


class InvalidArgumentError(Error, ValueError):
    """An argument or a prompt is malformed."""


class UnsupportedError(Error):
    """This library lacks something. A later release, or an optional part, may have it."""


class CapacityError(Error):
    """A context, a pool, a quota or a queue has no room. See `retryable`."""


class OwnershipError(Error):
    """A page's tag does not match the request that would use it."""


class IntegrityError(Error):
    """KV is missing, or does not match its checksum."""


class PeerError(Error):
    """A peer is gone, lacks the key, or does not match."""


class StepError(Error):
    """Some rows of a step are wrong. `verdicts` has a code for each row."""

    verdicts: Sequence[Code] = ()


# Tracebacks and pickles then use the public names.
for _class in (Error, *Error.__subclasses__()):
    _class.__module__ = "kvsafe"

_CLASSES: dict[Code, type[Error]] = {
    Code.INVALID_ARGUMENT: InvalidArgumentError,
    Code.INVALID_PROMPT: InvalidArgumentError,
    Code.UNSUPPORTED: UnsupportedError,
    Code.CONTEXT_EXCEEDED: CapacityError,
    Code.POOL_TOO_SMALL: CapacityError,
    Code.POOL_FULL: CapacityError,
    Code.OVERLOADED: CapacityError,
    Code.QUOTA_EXCEEDED: CapacityError,
    Code.OWNERSHIP: OwnershipError,
    Code.INTEGRITY: IntegrityError,
    Code.PEER_UNAVAILABLE: PeerError,
    Code.AUTHENTICATION: PeerError,
    Code.MISMATCH: PeerError,
    Code.PROTOCOL: PeerError,
}


def error_for(code: Code, message: str, retryable: bool = False) -> Error:
    return _CLASSES.get(code, Error)(code, message, retryable=retryable)


def invalid(message: str) -> Error:
    return error_for(Code.INVALID_ARGUMENT, message)
