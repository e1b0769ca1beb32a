"""Keeps web pages from a server whose only protection is that it is on loopback.

A page's owner can point its name at 127.0.0.1, and the browser then lets it read the replies. That
is DNS rebinding. But the browser still sends that name, as `Host`.
"""

import re
from ipaddress import ip_address

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from kvsafe.serve._errors import ApiError

_AUTHORITY = re.compile(r"(?:\[([^]]+)\]|([^:]+))(?::[0-9]*)?")
_REFUSAL = ApiError(
    403,
    "invalid_host",
    "without --api-keys, the Host header must be localhost, an IP address or the server's --host",
)


class LocalNamesOnly:
    """`name` is the one that the operator gave for the server."""

    def __init__(self, app: ASGIApp, name: str) -> None:
        self._app = app
        self._names = {"localhost", name.lower()}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # HTTP/1.0 need not send one, but every browser does.
        hosts = Headers(scope=scope).getlist("host") if scope["type"] == "http" else []
        if all(map(self._is_local, hosts)):
            await self._app(scope, receive, send)
        else:
            refusal = JSONResponse(_REFUSAL.body, _REFUSAL.status, _REFUSAL.headers)
            await refusal(scope, receive, send)

    def _is_local(self, host: str) -> bool:
        if not (match := _AUTHORITY.fullmatch(host.lower())):
            return False
        name = match[1] or match[2]
        try:
            ip_address(name)  # It is not looked up, so it cannot be rebound.
        except ValueError:
            return name in self._names
        return True
