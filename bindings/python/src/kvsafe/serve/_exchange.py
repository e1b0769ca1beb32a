"""The course of one request for a completion, from its body to its line in the log."""

import asyncio
import logging
import secrets
import time
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

import kvsafe
from kvsafe.serve._errors import ApiError, busy, invalid, translate
from kvsafe.serve._formats import Usage, event
from kvsafe.serve._generation import Generation
from kvsafe.serve._model import Order
from kvsafe.serve._parameters import Parameters
from kvsafe.serve._service import Service
from kvsafe.serve._vocabulary import Grammar

_T = TypeVar("_T")

_log = logging.getLogger("kvsafe.serve")

# A tenant's requests in flight may together hold this many bodies of the largest size.
TENANT_BODIES = 32

# In a request's state: its connection's shortcut for `send`, which may decline.
WRITE_NOW = "write_now"

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]


class Exchange(Response):
    """A response that chooses its status late: once the nodes have admitted the request, if it is a
    stream, and otherwise once they have finished it."""

    def __init__(self, service: Service, kind: type[Parameters], request: Request) -> None:
        self._service = service
        self._kind = kind
        self._request = request
        self._id = secrets.token_hex(12)
        self._tenant = ""
        self._body_bytes = 0
        self._is_streaming = False
        self._generation: Generation | None = None
        self._usage: Usage | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        self._write_now: Callable[[bytes], bool] = scope["state"][WRITE_NOW]
        start_s, result = time.monotonic(), "disconnected"
        try:
            self._tenant = self._service.tenant_of(self._request)
            await _unless_client_leaves(self._answer(await self._read_body()), receive)
            result = "ok"
        except ClientDisconnect:
            pass
        except Exception as error:
            failure = self._explain(error)
            result = failure.code
            await self._fail(failure)
        finally:
            self._service.body_bytes_held[self._tenant] -= self._body_bytes
            self._service.results[result] += 1
            self._record(result, time.monotonic() - start_s)

    async def _read_body(self) -> bytes:
        headers, limits = self._request.headers, self._service.limits
        # A web page can post to loopback, but with this type only if the server agrees first.
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise ApiError(415, "invalid_content_type", "send 'Content-Type: application/json'")
        self._check_size(int(headers.get("content-length", 0)))

        body, held = bytearray(), self._service.body_bytes_held
        try:
            async with asyncio.timeout(limits.client_timeout_ms / 1000):
                async for piece in self._request.stream():
                    body += piece
                    self._body_bytes += len(piece)
                    held[self._tenant] += len(piece)
                    self._check_size(len(body))
                    if held[self._tenant] > (limit := TENANT_BODIES * limits.body_bytes):
                        raise busy(f"your requests in flight hold over {limit} bytes; retry later")
        except TimeoutError:
            message = f"the body took over {limits.client_timeout_ms} ms to arrive"
            raise ApiError(408, "request_timeout", message, retryable=True) from None
        return bytes(body)

    def _check_size(self, size: int) -> None:
        if size > (limit := self._service.limits.body_bytes):
            raise ApiError(413, "request_too_large", f"the body is over the limit of {limit} bytes")

    async def _answer(self, body: bytes) -> None:
        model = self._service.model
        order = await self._work(model.prepare, self._kind, body, self._tenant, self._id)
        if (count := len(order.choices)) > (limit := self._service.limits.tenant_requests):
            # A 429 would have the client try again for ever.
            raise invalid("n", f"it makes {count} choices, and a tenant may have {limit} at once")
        with Generation(model.node, order, self._advance) as self._generation:
            await self._generation.admit(self._service.limits.timeouts())
            if order.stream:
                await self._stream(order, self._generation)
                return
            choices, self._usage = await self._generation.finish(None)
        reply = await self._work(order.format.whole, choices, self._usage)
        await self._respond(Response(reply, media_type="application/json"))

    async def _stream(self, order: Order, generation: Generation) -> None:
        headers = [*_STREAM_HEADERS, (b"x-request-id", self._id.encode())]
        self._is_streaming = True
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        choices, self._usage = await generation.finish(self._write)
        closing = order.format.closing(choices, self._usage).encode()
        await self._send({"type": "http.response.body", "body": closing})

    async def _write(self, events: str) -> None:
        if not self._write_now(body := events.encode()):
            await self._send({"type": "http.response.body", "body": body, "more_body": True})

    def _work(self, function: Callable[..., _T], *arguments: object) -> Awaitable[_T]:
        return self._service.workers.run(self._tenant, function, *arguments)

    def _advance(self, grammar: Grammar, token: int) -> Awaitable[None]:
        return self._service.mask_workers.run(self._tenant, grammar.advance, token)

    async def _respond(self, response: Response) -> None:
        response.headers["x-request-id"] = self._id
        await response(self._request.scope, self._request.receive, self._send)

    async def _fail(self, failure: ApiError) -> None:
        if self._is_streaming:
            # The body is left unfinished, so that even a client that skips this event sees a fault.
            await self._write(event(failure.body))
        else:
            await self._respond(JSONResponse(failure.body, failure.status, failure.headers))

    def _explain(self, error: Exception) -> ApiError:
        if isinstance(error, ApiError):
            return error
        if isinstance(error, kvsafe.Error):
            failure = translate(error, self._kind.PROMPT_PARAM)
            if failure.status >= 500:
                _log.warning("request %s: %s", self._id, error.message)
            return failure
        # The exception's own text may quote a prompt.
        frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
        _log.error("request %s: a bug raised %s at\n%s", self._id, type(error).__name__, frames)
        return ApiError(500, "internal", "the server has a bug; its log has the cause")

    def _record(self, result: str, duration_s: float) -> None:
        details = f"{1000 * duration_s:.0f} ms"
        if self._usage:
            details += ", {} prompt tokens, {} cached, {} generated".format(*self._usage)
        if self._generation and (numbers := self._generation.node_ids):
            details += f", node's request {','.join(map(str, numbers))}"
        _log.info("request %s: %s, %s", self._id, result, details)


async def _unless_client_leaves(answer: Coroutine[Any, Any, None], receive: Receive) -> None:
    """Once the body has been read, all that is left to receive is a disconnect."""
    answering, leaving = asyncio.create_task(answer), asyncio.ensure_future(receive())
    leaving.add_done_callback(lambda _: answering.cancel())
    try:
        await answering
    except asyncio.CancelledError:
        if not leaving.done():
            raise
        raise ClientDisconnect from None
    finally:
        leaving.cancel()
