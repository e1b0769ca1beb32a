"""The routes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from kvsafe.serve._errors import ApiError
from kvsafe.serve._exchange import Exchange
from kvsafe.serve._hosts import LocalNamesOnly
from kvsafe.serve._parameters import ChatParameters, CompletionParameters, Parameters
from kvsafe.serve._service import Service


def make_app(service: Service, local_name: str | None) -> Starlette:
    """With a `local_name`, it refuses a client that may have reached it by a stranger's name."""
    routes = _Routes(service)
    app = Starlette(
        routes=routes.table(),
        middleware=[] if local_name is None else [Middleware(LocalNamesOnly, local_name)],
        exception_handlers={ApiError: _on_error, HTTPException: _on_error},
        lifespan=routes.lifespan,
    )
    app.router.redirect_slashes = False
    return app


class _Routes:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._model = service.model

    def table(self) -> list[Route]:
        return [
            self._route("/v1/chat/completions", ChatParameters),
            self._route("/v1/completions", CompletionParameters),
            Route("/v1/models", self._list_models),
            Route("/v1/models/{name:path}", self._get_model),
            Route("/health", self._health),
            Route("/ready", self._ready),
            Route("/metrics", self._metrics),
        ]

    @asynccontextmanager
    async def lifespan(self, _: Starlette) -> AsyncIterator[None]:
        yield
        await self._service.close()

    def _route(self, path: str, kind: type[Parameters]) -> Route:
        async def endpoint(request: Request) -> Response:
            return Exchange(self._service, kind, request)

        return Route(path, endpoint, methods=["POST"])

    async def _list_models(self, request: Request) -> Response:
        self._service.tenant_of(request)
        return JSONResponse({"object": "list", "data": [self._model.card]})

    async def _get_model(self, request: Request) -> Response:
        self._service.tenant_of(request)
        self._model.check_name(request.path_params["name"])
        return JSONResponse(self._model.card)

    async def _health(self, _: Request) -> Response:
        health = self._model.node.health()
        return _verdict(health.live, health.message)

    async def _ready(self, _: Request) -> Response:
        health = self._model.node.health()
        return _verdict(health.ready, health.message)

    async def _metrics(self, _: Request) -> Response:
        name, results = "kvsafe_http_requests_total", self._service.results
        lines = [
            f"# HELP {name} Requests for completions, by how they ended.\n# TYPE {name} counter\n",
            *(f'{name}{{result="{result}"}} {count}\n' for result, count in results.items()),
        ]
        text = self._model.node.metrics() + "".join(lines)
        return PlainTextResponse(text, media_type="text/plain; version=0.0.4")


def _verdict(passed: bool, reason: str) -> Response:
    if not passed:
        raise ApiError(503, "unavailable", reason, retryable=True)
    return JSONResponse({"status": "ok"})


async def _on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, ApiError):
        return JSONResponse(error.body, error.status, error.headers)
    assert isinstance(error, HTTPException)
    message = f"this server has no {request.method} {request.scope['path']}"
    body = ApiError(error.status_code, "unknown_url", message).body
    return JSONResponse(body, error.status_code, error.headers)
