"""Who may share KV."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass

from kvsafe import _abi
from kvsafe._integers import Integers, words
from kvsafe._native import read_array, sized, temporary


@dataclass(frozen=True, slots=True)
class Scope:
    """Bound into every lease and checksum. A scope with no tenant shares with nobody.

    Attributes:
        group: Shares cached KV among all tenants that name it, with the same adapter and salt.
            Each of them can then tell which prompts the others have sent.
    """

    tenant: str | bytes = ""
    _: KW_ONLY
    adapter: str | bytes = ""
    salt: str | bytes = ""
    group: str | bytes = ""

    def hash_pages(self, tokens: Integers, *, page_tokens: int) -> list[int]:
        """For a router: the `page_hash` of each full page of a prompt. They are hints only."""
        with opened(self) as scope:
            prompt = words(tokens, "tokens")
            return read_array("Q", "scope_hash_pages", scope, *prompt, page_tokens).tolist()


@contextmanager
def opened(scope: Scope | None) -> Iterator[_abi.Id]:
    """A scope's handle, for the length of a block."""
    if scope is None:
        yield _abi.Id()
        return
    if not isinstance(scope, Scope):
        raise TypeError(f"scope must be a Scope, not {type(scope).__name__}")
    fields = *sized(scope.tenant), *sized(scope.adapter), *sized(scope.salt)
    with temporary("scope", *fields) as base:
        if scope.group:
            with temporary("scope", base, *sized(scope.group), function="create_shared") as shared:
                yield shared
        else:
            yield base
