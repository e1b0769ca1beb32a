"""The ways to serve on the same cores. This process is the client, and hosts the decode node."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence

import kvsafe
from kvtools import harness
from kvtools.bench.serving.traffic import REPLY_TOKENS, Arrival
from kvtools.bench.shape import Model

DISAGGREGATED = "disaggregated"

# From the default down to one so small that a prompt hardly delays the replies in its step.
_COLOCATED_CHUNK_TOKENS = (512, 128, 32)
_TIMEOUT_S = 3600


@contextlib.contextmanager
def _pinned(cores: Sequence[int]) -> Iterator[None]:
    """Threads and processes that start in this block stay on these cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


@contextlib.contextmanager
def start_all(model: Model, cores: Sequence[int]) -> Iterator[dict[str, kvsafe.DecodeNode]]:
    with contextlib.ExitStack() as stack:
        key = stack.enter_context(harness.temporary_key())
        decode_cores, prefill_cores = cores[: len(cores) // 2], cores[len(cores) // 2 :]
        with _pinned(prefill_cores):
            prefill = harness.PrefillProcess(model.folder, key, threads=len(prefill_cores))
            stack.enter_context(prefill)
        with _pinned(decode_cores):
            decode = kvsafe.DecodeNode(model.folder, kvsafe.Network(key), threads=len(decode_cores))
            stack.enter_context(decode).add_prefill(prefill.address)
        nodes = {DISAGGREGATED: decode}
        for tokens in _COLOCATED_CHUNK_TOKENS:
            node = kvsafe.DecodeNode(model.folder, threads=len(cores), chunk_tokens=tokens)
            nodes[f"colocated, chunks of {tokens}"] = stack.enter_context(node)
        yield nodes


def serve(
    node: kvsafe.DecodeNode, model: Model, arrivals: Sequence[Arrival]
) -> tuple[list[list[float]], float]:
    """Submits each request when it is due, however busy the node is.

    Returns each reply's token times, since it was due, and the seconds until the last ended.
    """
    prompts = [model.fresh_prompt(arrival.prompt_tokens) for arrival in arrivals]
    requests = []
    start_s = time.perf_counter()
    for arrival, prompt in zip(arrivals, prompts, strict=True):
        while (wait_s := start_s + arrival.time_s - time.perf_counter()) > 0:
            node.poll(wait_s)
        requests.append(node.submit(prompt, max_tokens=REPLY_TOKENS, ignore_eos=True))
    ends = [request.wait(_TIMEOUT_S) for request in requests]
    duration_s = time.perf_counter() - start_s
    for request, end in zip(requests, ends, strict=True):
        if len(request.tokens) != REPLY_TOKENS:
            raise harness.HarnessError(f"a request ended early, {end.state}: {end.message}")
    # If this process was kept from submitting a request, its user waited all the same.
    return [
        [request.submitted_at + it.elapsed_s - (start_s + arrival.time_s) for it in request.reply]
        for request, arrival in zip(requests, arrivals, strict=True)
    ], duration_s
