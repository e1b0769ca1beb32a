"""Runs a server that is ready, watches over its nodes, and stops it."""

import asyncio
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import kvsafe
from kvsafe.serve._errors import SetupError
from kvsafe.serve._http import Server
from kvsafe.serve._local_prefill import LocalPrefill

_log = logging.getLogger("kvsafe.serve")

_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
_HEALTH_INTERVAL_S = 0.5
_EXIT_PATIENCE_S = 30


def _reload(reloads: list[Callable[[], None]]) -> None:
    for reload in reloads:
        try:
            reload()
        except (SetupError, kvsafe.Error) as error:
            _log.error("the old keys stay in use: %s", error)
        else:
            _log.info("a key file has been read again")


def _give_up_after(patience_s: float) -> None:
    """Closing waits for a step or a worker that may never end, and no supervisor would know."""
    time.sleep(patience_s)
    _log.error("giving up on a step or a worker thread that does not end")
    for handler in logging.getLogger().handlers:
        handler.flush()
    os._exit(1)


async def supervise(
    server: Server,
    node: kvsafe.DecodeNode,
    listener: socket.socket,
    local: LocalPrefill | None,
    reloads: list[Callable[[], None]],
    drain_timeout_ms: int,
) -> bool:
    """Returns True after a signal to stop, and False if a node was lost."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in _STOP_SIGNALS:
        loop.add_signal_handler(number, stop.set)
    loop.add_signal_handler(signal.SIGHUP, _reload, reloads)

    listener.listen(server.config.backlog)
    serving = asyncio.create_task(server.serve([listener]))
    host, port = listener.getsockname()[:2]
    print(f"listening on http://{f'[{host}]' if ':' in host else host}:{port}", flush=True)

    failure = None
    while not (stop.is_set() or failure or serving.done()):
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), _HEALTH_INTERVAL_S)
        health = node.health()
        failure = (local.failure if local else None) if health.live else health.message
    if failure:
        _log.error("stopping, since %s", failure)

    for number in _STOP_SIGNALS:
        loop.remove_signal_handler(number)
        signal.signal(number, signal.SIG_DFL)
    _log.info("draining for up to %d ms; another signal ends it at once", drain_timeout_ms)
    patience_s = drain_timeout_ms / 1000 + _EXIT_PATIENCE_S
    threading.Thread(target=_give_up_after, args=[patience_s], daemon=True).start()
    server.should_exit = True
    try:
        await asyncio.to_thread(node.drain, timeout_ms=drain_timeout_ms)
    except kvsafe.Error as error:
        _log.warning("%s", error)
    await serving
    return stop.is_set()
