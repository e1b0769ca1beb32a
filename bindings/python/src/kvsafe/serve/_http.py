"""uvicorn, with limits on connections. It has none of its own for a client that is just slow."""

import asyncio
import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import ClassVar

import h11
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from kvsafe.serve._app import make_app
from kvsafe.serve._errors import SetupError
from kvsafe.serve._exchange import WRITE_NOW
from kvsafe.serve._service import Limits, Service

_MAX_HEADER_BYTES = 16 << 10
# After the node has ended its requests, their last events get this long to leave.
_FAREWELL_S = 2


class _Connection(H11Protocol):
    """h11 is the one of uvicorn's parsers that limits the size of headers."""

    limits: ClassVar[Limits]
    _deadline: asyncio.TimerHandle | None = None

    def _wait_for_client(self) -> None:
        self._stop_waiting()
        timeout_s = self.limits.client_timeout_ms / 1000
        self._deadline = self.loop.call_later(timeout_s, self._drop_unless_answering)

    def _stop_waiting(self) -> None:
        if self._deadline:
            self._deadline.cancel()

    def _is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _drop_unless_answering(self) -> None:
        if self._is_answering() and not (self.flow.write_paused or self.transport.is_closing()):
            self._wait_for_client()
        else:
            self.transport.abort()

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.app_state = {WRITE_NOW: self._write_now}
        if len(self.connections) > self.limits.connections:
            self.connections.discard(self)
            transport.abort()
        else:
            self._wait_for_client()

    def data_received(self, data: bytes) -> None:
        if self._is_answering() and self.conn.their_state in (h11.DONE, h11.MUST_CLOSE):
            # For a pipelined request uvicorn would stop reading, and so miss a disconnect. HTTP
            # has the client send it again if we close after this response.
            self.cycle.keep_alive = False
        else:
            super().data_received(data)

    def _write_now(self, body: bytes) -> bool:
        """Sends part of a streamed body, if it need not wait. This is done for every token, and
        h11, which keeps no count of chunks, would take longer over it than the kernel does."""
        is_chunked = self.conn.their_http_version == b"1.1"
        if self.flow.write_paused or self.transport.is_closing() or not is_chunked:
            return False
        self.transport.write(b"%x\r\n%b\r\n" % (len(body), body))
        return True

    def on_response_complete(self) -> None:
        self._wait_for_client()
        super().on_response_complete()

    def pause_writing(self) -> None:
        self._wait_for_client()
        super().pause_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_waiting()
        self.app_state = {}  # It refers to this.
        super().connection_lost(exc)


class Server(uvicorn.Server):
    """It leaves signals to its owner."""

    def __init__(self, service: Service, local_name: str | None, drain_timeout_ms: int) -> None:
        class Connection(_Connection):
            limits = service.limits

        logging.getLogger("uvicorn.error").addFilter(_is_news)
        config = uvicorn.Config(
            make_app(service, local_name),
            http=Connection,
            ws="none",
            lifespan="on",
            log_config=None,
            log_level="error",
            access_log=False,  # A URL may hold a key.
            proxy_headers=False,
            server_header=False,
            h11_max_incomplete_event_size=_MAX_HEADER_BYTES,
            timeout_keep_alive=service.limits.client_timeout_ms // 1000 + 1,
            timeout_graceful_shutdown=drain_timeout_ms // 1000 + 1 + _FAREWELL_S,
        )
        super().__init__(config)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def _is_news(record: logging.LogRecord) -> bool:
    """A stream that fails is left unfinished on purpose, and has had its own line."""
    return "without completing response" not in str(record.msg)


def resolve(host: str) -> IPv4Address | IPv6Address:
    try:
        return ip_address(socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)[0][4][0])
    except (OSError, UnicodeError) as error:
        raise SetupError(f"cannot listen on {host}: {error}") from error


def bind(host: IPv4Address | IPv6Address, port: int) -> socket.socket:
    """It does not listen yet, so a client is refused until the server can answer."""
    family = socket.AF_INET if host.version == 4 else socket.AF_INET6
    # asyncio turns Nagle's delay off only if the protocol is named.
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((str(host), port))
    except OSError as error:
        listener.close()
        raise SetupError(f"cannot listen on {host} port {port}: {error.strerror}") from error
    return listener
