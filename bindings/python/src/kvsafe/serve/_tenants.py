"""Which tenant a request belongs to. Only its API key has a say."""

import hashlib
import hmac
import re
from pathlib import Path
from typing import Protocol

from kvsafe.serve._checkpoint import read_text
from kvsafe.serve._errors import ApiError, SetupError

_MAX_KEYS = 4096
_MAX_TENANT_BYTES = 1024
_KEY = re.compile(r"[!-~]{16,256}")


class Tenants(Protocol):
    def identify(self, authorization: str) -> str:
        """The tenant for that header. Raises an `ApiError` if there is none."""


class Anyone:
    """With no keys, every client is one tenant. If that has no name, its requests share nothing."""

    def __init__(self, tenant: str) -> None:
        self._tenant = tenant

    def identify(self, authorization: str) -> str:
        return self._tenant


class ApiKeys:
    """A file with a line of `TENANT KEY` for each key."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.reload()

    def reload(self) -> None:
        """If the file is bad, the old keys stay."""
        tenants: dict[bytes, str] = {}
        for number, line in enumerate(read_text(self._path).splitlines(), 1):
            words = line.split()
            if not words or words[0].startswith("#"):
                continue
            if problem := _problem_with(words, tenants):
                raise SetupError(f"line {number} of {self._path}: {problem}")
            tenants[_digest(words[1])] = words[0]
        if not tenants:
            raise SetupError(f"{self._path} holds no keys; write a line of TENANT KEY for each")
        self._tenants = tenants

    def identify(self, authorization: str) -> str:
        scheme, _, key = authorization.partition(" ")
        offered, found = _digest(key.strip()), None
        # Digests hide a key's length, and going on to the end hides its place.
        for digest, tenant in self._tenants.items():
            if hmac.compare_digest(digest, offered):
                found = tenant
        if found is None or scheme.lower() != "bearer":
            message = "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'"
            raise ApiError(401, "invalid_api_key", message)
        return found


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


def _problem_with(words: list[str], earlier: dict[bytes, str]) -> str | None:
    if len(words) != 2:
        return "it must be a tenant and a key, with a space between"
    if len(words[0].encode()) > _MAX_TENANT_BYTES:
        return f"a tenant's name may have {_MAX_TENANT_BYTES} bytes"
    if not _KEY.fullmatch(words[1]):
        return "a key must be 16 to 256 characters of printable ASCII"
    if _digest(words[1]) in earlier:
        return "an earlier line has the same key"
    if len(earlier) == _MAX_KEYS:
        return f"the file may hold {_MAX_KEYS} keys"
    return None
