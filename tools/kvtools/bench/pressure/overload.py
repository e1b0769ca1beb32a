"""Demand at ten times the pool, with cancels, and a prefill node that is killed and restarted."""

import contextlib
import math
import os
import re
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import kvsafe
from kvtools.bench.pressure.clients import CONTEXT_TOKENS, Clients, make_jobs
from kvtools.bench.rows import Row, Target, progress
from kvtools.bench.shape import Model
from kvtools.harness import HarnessError, PrefillProcess, wait_until

_OVERLOAD = 10
# The peak is sought at these multiples of the pool, before the overload and again after it.
_LIGHT_LOADS = (0.5, 1, 2)
_WINDOWS = 10
_PAGE_TOKENS = 16
_MAX_JOBS = 200


def _resident_mb(pid: int) -> float:
    found = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    assert found
    return int(found[1]) * 1024 / 1e6


def _sweep(clients: Clients, in_flight: int, seconds: float) -> list[float]:
    rates = []
    for load in _LIGHT_LOADS:
        count = round(in_flight * load / _OVERLOAD)
        clients.run(count, seconds / 3)
        rates.append(clients.run(count, seconds))
        progress(f"{load} times the pool: {rates[-1]:.0f} tokens/s")
    return rates


def _check_no_leak(node: kvsafe.DecodeNode, prefills: list[PrefillProcess]) -> None:
    try:
        wait_until(lambda: node.stats().pages_in_use == 0, timeout_s=30)
    except TimeoutError:
        raise HarnessError(f"the decode node leaked {node.stats().pages_in_use} pages") from None
    for prefill in prefills:
        if count := prefill.stop()["pages_in_use"]:
            raise HarnessError(f"a prefill node leaked {count} pages")


def measure(model: Model, key_file: Path, in_flight: int, seconds: float) -> Iterator[Row]:
    """Raises HarnessError on a wrong token, an end without a reason, or a leaked page."""
    progress(f"{model.label}: running each request alone")
    jobs = make_jobs(model, min(in_flight, _MAX_JOBS))
    lengths = [len(job.prompt) + len(job.tokens) - 1 for job in jobs]
    mean_pages = statistics.mean(math.ceil(length / _PAGE_TOKENS) for length in lengths)
    pool_tokens = _PAGE_TOKENS * math.floor(in_flight * mean_pages / _OVERLOAD)
    sizes: dict[str, Any] = {
        "pool_tokens": pool_tokens,
        "page_tokens": _PAGE_TOKENS,
        "offload_tokens": pool_tokens,
        "threads": max(1, len(os.sched_getaffinity(0)) // 2),
    }
    window_s = seconds / _WINDOWS
    with contextlib.ExitStack() as stack:

        def start(address: str = "127.0.0.1:0") -> PrefillProcess:
            return stack.enter_context(
                PrefillProcess(
                    model.folder,
                    key_file,
                    listen=address,
                    context=CONTEXT_TOKENS,
                    **sizes,
                )
            )

        steady, doomed = start(), start()
        node = stack.enter_context(
            kvsafe.DecodeNode(
                model.folder,
                kvsafe.Network(key_file),
                context_tokens=CONTEXT_TOKENS,
                **sizes,
            )
        )
        for prefill in (steady, doomed):
            node.add_prefill(prefill.address)
        clients = Clients(node, jobs)
        before = _sweep(clients, in_flight, window_s / 2)

        clients.run(in_flight, window_s / 2)
        rates, memory = [], []
        for window in range(_WINDOWS):
            if window % 3 == 1:
                doomed.process.kill()
            down = clients.run(in_flight, window_s / 10)
            if window % 3 == 1:
                doomed = start(doomed.address)
            rates.append(0.1 * down + 0.9 * clients.run(in_flight, 0.9 * window_s))
            memory.append(_resident_mb(os.getpid()) + _resident_mb(steady.process.pid))
            progress(f"{_OVERLOAD} times the pool: {rates[-1]:.0f} tokens/s, {memory[-1]:.1f} MB")
        clients.finish()

        after = _sweep(clients, in_flight, window_s / 2)
        clients.finish()
        stats = node.stats()
        _check_no_leak(node, [steady, doomed])

    progress(f"every output is exact, and no page has leaked: {dict(clients.ends)}")
    progress(
        f"a pool of {pool_tokens} tokens; {stats.preemptions_total} preemptions, "
        f"{stats.cached_tokens_total} cached tokens, {clients.retry_count} moves to another node"
    )
    peaks = {
        f"at {load} times the pool": statistics.mean(pair)
        for load, *pair in zip(_LIGHT_LOADS, before, after, strict=True)
    }
    peaks["the best tenth of the overload"] = max(rates)
    name = f"{model.label}, {in_flight} in flight"
    for what, rate in (("goodput", statistics.mean(rates)), ("worst tenth's goodput", min(rates))):
        target = Target("90% of the peak", rate > 0.9 * max(peaks.values()))
        yield Row(f"{name}, {what}", "tokens/s", rate, peaks, target=target)
    early, late = max(memory[:3]), max(memory[-3:])
    target = Target("flat, to 1%", late <= 1.01 * early)
    yield Row(
        f"{name}, memory at the end", "MB", late, {"at the start": early}, True, target=target
    )
