"""Threads for the work that would hold up every stream, if the event loop did it."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from kvsafe.serve._vocabulary import STACK_BYTES

_T = TypeVar("_T")

_THREADS = 16
_TENANT_THREADS = 4


class Workers:
    """No tenant can take them all, or put its backlog in front of another's."""

    def __init__(self, name: str) -> None:
        self._pool = ThreadPoolExecutor(_THREADS, name)
        self._shares = defaultdict[str, asyncio.Semaphore](
            lambda: asyncio.Semaphore(_TENANT_THREADS)
        )

    async def run(self, tenant: str, function: Callable[..., _T], *arguments: object) -> _T:
        share = self._shares[tenant]
        await share.acquire()
        usual_bytes = threading.stack_size(STACK_BYTES)
        try:
            job = asyncio.get_running_loop().run_in_executor(self._pool, function, *arguments)
        except BaseException:
            share.release()
            raise
        finally:
            threading.stack_size(usual_bytes)

        # A thread cannot be cancelled, so a client that leaves does not get its share back early.
        def on_done(_: object) -> None:
            share.release()
            job.exception()  # Or else asyncio would log it, and it may quote a prompt.

        job.add_done_callback(on_done)
        await asyncio.wait([job])
        return job.result()

    def close(self) -> None:
        self._pool.shutdown()
