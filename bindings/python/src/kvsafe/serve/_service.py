"""What all of a server's exchanges share."""

import asyncio
from collections import Counter
from dataclasses import dataclass

from starlette.requests import Request

import kvsafe
from kvsafe.serve._model import Model
from kvsafe.serve._tenants import Tenants
from kvsafe.serve._workers import Workers


@dataclass(frozen=True)
class Limits:
    body_bytes: int
    connections: int
    client_timeout_ms: int
    request_timeout_ms: int
    tenant_requests: int

    def timeouts(self) -> kvsafe.RequestOptions:
        # A client that is slow to read also holds back its next mask.
        mask_timeout_ms = self.client_timeout_ms + 10_000
        return {"timeout_ms": self.request_timeout_ms, "mask_timeout_ms": mask_timeout_ms}


class Service:
    def __init__(self, model: Model, tenants: Tenants, limits: Limits) -> None:
        self.model = model
        self.tenants = tenants
        self.limits = limits
        self.body_bytes_held = Counter[str]()
        self.results = Counter[str]()
        # Apart, so that a backlog of new requests cannot hold up a reply that has started.
        self.workers, self.mask_workers = Workers("prepare"), Workers("mask")

    def tenant_of(self, request: Request) -> str:
        return self.tenants.identify(request.headers.get("authorization", ""))

    async def close(self) -> None:
        for workers in (self.workers, self.mask_workers):
            await asyncio.to_thread(workers.close)
