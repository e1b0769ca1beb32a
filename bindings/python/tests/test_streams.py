"""However a stream is left, its request ends on both nodes, and nothing leaks."""

import asyncio
import gc
import random
import signal
import threading
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import kvsafe
from kvsafe import Code, State
from toy_engine import PATIENCE_S, eventually

PROMPT = list(range(2, 40))
# This takes the prefill node far longer than any test waits.
ENDLESS_PROMPT = [2] * (1 << 18)


@pytest.fixture
def prefill(tiny_checkpoint, listening):
    with kvsafe.PrefillNode(tiny_checkpoint, listening, threads=1, chunk_tokens=64) as made:
        yield made


@pytest.fixture
def node(tiny_checkpoint, dialling, prefill):
    with kvsafe.DecodeNode(tiny_checkpoint, dialling, threads=1) as made:
        made.add_prefill(prefill.info.address)
        yield made


def assert_idle(*nodes):
    for node in nodes:
        eventually(lambda node=node: node.stats().requests_active == node.stats().pages_in_use == 0)


def assert_cancelled_on_both(node, prefill):
    assert_idle(node, prefill)
    assert node.stats().requests_cancelled_total == prefill.stats().requests_cancelled_total == 1


def open_descriptors():
    return len(list(Path("/proc/self/fd").iterdir()))


def start_endless(node, prefill):
    request = node.submit(ENDLESS_PROMPT)
    eventually(lambda: prefill.stats().pages_in_use)
    return request


def test_dropping_a_request_cancels_both_halves(node, prefill):
    start_endless(node, prefill)
    assert_cancelled_on_both(node, prefill)


@pytest.mark.parametrize(
    "wait", [lambda it: anext(aiter(it)), lambda it: it], ids=["stream", "end"]
)
def test_cancelling_a_task_cancels_both_halves(node, prefill, wait):
    request = start_endless(node, prefill)

    async def give_up():
        async with asyncio.timeout(0.01):
            await wait(request)

    with pytest.raises(TimeoutError):
        asyncio.run(give_up())
    assert_cancelled_on_both(node, prefill)


def test_ctrl_c_ends_a_wait_and_cancels_both_halves(node, prefill):
    request = start_endless(node, prefill)

    def press(waiter):
        eventually(lambda: request._reply.wakers)
        signal.pthread_kill(waiter, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=press, args=[threading.get_ident()]).start()
        with pytest.raises(KeyboardInterrupt):
            list(request)
    finally:
        signal.signal(signal.SIGINT, before)
    assert_cancelled_on_both(node, prefill)


def test_leaving_a_loop_cancels_its_request(node):
    blocking, asynchronous = (node.submit(PROMPT, ignore_eos=True) for _ in range(2))
    for _ in blocking:
        break

    async def leave():
        async for _ in asynchronous:
            break
        return await asynchronous.wait_async()

    assert blocking.wait(PATIENCE_S).state is asyncio.run(leave()).state is State.CANCELLED


def test_closing_a_node_wakes_a_thread_that_streams_from_it(node, prefill):
    with ThreadPoolExecutor() as threads:
        stream = threads.submit(list, start_endless(node, prefill))
        node.close()
        assert stream.exception(PATIENCE_S).code is Code.SHUTTING_DOWN


def test_threads_and_event_loops_share_a_node(node):
    options = {"max_tokens": 30, "ignore_eos": True, "temperature": 1}
    expected = [node.generate(PROMPT, seed=seed, **options).tokens for seed in range(32)]

    async def collect(request):
        return [token async for token in request]

    def stream(seed):
        request = node.submit(PROMPT, seed=seed, **options)
        return [token.id for token in (request if seed % 2 else asyncio.run(collect(request)))]

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(stream, range(32), timeout=PATIENCE_S)) == expected


def test_threads_that_share_a_stream_get_each_token_once(node):
    request = node.submit(PROMPT, max_tokens=500, ignore_eos=True)
    with ThreadPoolExecutor(4) as threads:
        shares = threads.map(list, [request] * 4, timeout=PATIENCE_S)
        assert Counter(token for share in shares for token in share) == Counter(request.reply)
    assert len(request.reply) == 500


def test_one_thread_can_poll_many_requests(node):
    streams = {node.submit(PROMPT, max_tokens=count, ignore_eos=True): [] for count in (1, 5, 20)}
    while any(request.outcome is None for request in streams):
        for request in node.poll(PATIENCE_S):
            streams[request] += request.take()
    assert [len(tokens) for tokens in streams.values()] == [1, 5, 20]
    assert node.poll(0.01) == []


def test_a_thousand_requests_with_random_cancels_leak_nothing(node, prefill):
    chance, options = random.Random(0), {"max_tokens": 24, "ignore_eos": True, "temperature": 1}
    prompts = [chance.choices(range(96), k=chance.randint(2, 60)) for _ in range(20)]
    expected = [node.generate(prompt, **options).tokens for prompt in prompts]
    alive = weakref.WeakSet()

    async def client(number):
        request, tokens = node.submit(prompts[number % 20], **options), []
        alive.add(request)
        leave_at = chance.randrange(100)
        async for token in request:
            tokens.append(token.id)
            assert tokens == expected[number % 20][: len(tokens)]
            if len(tokens) == leave_at:
                return "left"
            if chance.random() < 0.01:
                chance.choice(tasks).cancel()
        assert len(tokens) == 24
        return "finished"

    async def crowd():
        threads = threading.active_count()
        tasks.extend(asyncio.create_task(client(number)) for number in range(1000))
        await asyncio.sleep(0)
        assert (len(alive), threading.active_count()) == (1000, threads)
        for task in chance.sample(tasks, 150):
            task.cancel()
        await asyncio.wait(tasks, timeout=PATIENCE_S)
        return Counter("cancelled" if task.cancelled() else task.result() for task in tasks)

    tasks, descriptors = [], open_descriptors()
    ends = asyncio.run(crowd())
    assert min(ends["finished"], ends["left"], ends["cancelled"]) > 100

    assert_idle(node, prefill)
    stats = node.stats()
    assert stats.requests_finished_total + stats.requests_cancelled_total == 1020
    tasks.clear()
    gc.collect()
    assert not alive
    assert not node._queue._mailboxes
    assert open_descriptors() <= descriptors
