"""Who may share KV."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from kvsafe import _abi
from kvsafe._integers import Integers, words
from kvsafe._native import call, create, read_array, sized


@dataclass(frozen=True, slots=True)
class Scope:
    """Bound into every lease and checksum. A scope with no tenant shares with nobody.

    Attributes:
        group: Shares cached KV among all tenants that name it, with the same adapter and salt.
            Each of them can then tell which prompts the others have sent.
    """

    tenant: str | bytes = ""
    adapter: str | bytes = ""
    salt: str | bytes = ""
    group: str | bytes = ""

    def prefix_hashes(self, tokens: Integers, page_tokens: int) -> list[int]:
        """For a router: the `block_hash` of each full page of a prompt. They are hints only."""
        with opened(self) as scope:
            prompt = words(tokens, "tokens")
            return read_array("Q", "prefix_hashes", scope, *prompt, page_tokens).tolist()


@contextmanager
def _temporary(function: str, *arguments: object) -> Iterator[_abi.Id]:
    handle = create(function, *arguments)
    try:
        yield handle
    finally:
        call("scope_release", handle)


@contextmanager
def opened(scope: Scope | None) -> Iterator[_abi.Id]:
    """A scope's handle, for the length of a call that copies it."""
    if scope is None:
        yield _abi.Id()
        return
    if not isinstance(scope, Scope):
        raise TypeError(f"scope must be a Scope, not {type(scope).__name__}")
    fields = *sized(scope.tenant), *sized(scope.adapter), *sized(scope.salt)
    with _temporary("scope_create", *fields) as base:
        if scope.group:
            with _temporary("scope_create_shared", base, *sized(scope.group)) as shared:
                yield shared
        else:
            yield base
