"""A node's options, reports and events."""

import asyncio
import logging
import math
import threading
import weakref
from dataclasses import replace

import numpy as np
import pytest

import kvsafe
from kvsafe import Code, Phase, Scope, State
from toy_engine import PATIENCE_S, eventually

PROMPT = list(range(2, 40))
SIZES = {"context_tokens": 128, "pool_tokens": 256, "threads": 1}


@pytest.fixture
def prefill(tiny_checkpoint, listening):
    with kvsafe.PrefillNode(tiny_checkpoint, listening, **SIZES) as made:
        yield made


@pytest.fixture
def node(tiny_checkpoint, dialling):
    with kvsafe.DecodeNode(tiny_checkpoint, dialling, events=True, **SIZES) as made:
        yield made


def test_a_plan_sizes_the_node_that_it_describes(tiny_checkpoint):
    plan = kvsafe.plan_node(
        tiny_checkpoint, concurrency=3, context_tokens=64, kv_dtype=kvsafe.DType.F32
    )
    assert (plan.pool_tokens, plan.token_bytes) == (192, 2 * 32 * 4)
    with pytest.raises(kvsafe.CapacityError):
        kvsafe.plan_node(tiny_checkpoint, memory_bytes=1)


def test_a_preflight_reports_each_check(node, prefill):
    number = node.add_prefill(prefill.info.address)
    with node.preflight() as preflight:
        preflight.result(PATIENCE_S)
        checks = {check.name: check for check in preflight.checks()}
    assert all(check.passed for check in checks.values())
    assert checks["full_context"].prefill == number

    with node.preflight(prefill=number, link_only=True) as preflight:
        preflight.result(PATIENCE_S)
        assert preflight.checks()[-1].bytes_per_second > 0


def test_reports_follow_the_node(node, prefill):
    number = node.add_prefill(prefill.info.address)
    end = node.generate(PROMPT, max_tokens=2, trace_id=bytes(range(16))).result()
    assert end.trace_id == bytes(range(16))
    assert end.phase_ns[Phase.HANDOFF] > 0
    assert node.stats().kv_bytes_verified_total == end.kv_bytes_verified > 0
    assert (node.info.context_tokens, node.load(number).connected) == (128, True)
    assert "# TYPE kvsafe_" in node.metrics()
    assert node.health() == kvsafe.Health(live=True, ready=True, message="")

    node.reload_keys()
    node.remove_prefill(number)
    assert node.generate(PROMPT, max_tokens=1).result().kv_bytes_verified == 0
    node.drain(timeout_ms=1000 * PATIENCE_S)
    assert not node.health().ready


def test_events_name_the_blocks_that_enter_and_leave_the_cache(node):
    alice = Scope("alice")
    node.generate(PROMPT, scope=alice, max_tokens=1)
    stream = iter(node.events())
    stored = [next(stream), next(stream)]
    assert [event.page_hash for event in stored] == alice.hash_pages(PROMPT, page_tokens=16)
    assert stored[1] == kvsafe.PageStored(
        sequence=2, page_hash=stored[1].page_hash, parent_hash=stored[0].page_hash
    )

    async def the_rest():
        asyncio.get_running_loop().call_soon(lambda: (node.purge("alice"), node.close()))
        return [type(event) async for event in node.events()]

    assert asyncio.run(the_rest()) == [kvsafe.PageRemoved] * 2


def test_events_end_when_their_node_is_dropped(tiny_checkpoint):
    async def listen(events):
        return [event async for event in events]

    events = kvsafe.DecodeNode(tiny_checkpoint, events=True, **SIZES).events()
    assert asyncio.run(asyncio.wait_for(listen(events), PATIENCE_S)) == []


def test_only_a_group_shares_its_cache_between_tenants(node):
    scopes = Scope("alice", group="team"), Scope("bob", group="team"), Scope("bob")
    ends = [node.generate(PROMPT, scope=scope, max_tokens=1).result() for scope in scopes]
    assert [end.cached_tokens for end in ends] == [0, 32, 0]


def test_a_quota_can_be_set_and_removed(node):
    node.set_quota("alice", pool_tokens=16)
    assert node.submit(PROMPT, scope=Scope("alice")).wait().reason is Code.QUOTA_EXCEEDED
    node.remove_quota("alice")
    assert node.submit(PROMPT, scope=Scope("alice"), max_tokens=1).wait().finished


def test_masks_steer_each_token_and_can_fail_the_request(node):
    def only(token):
        return np.packbits(np.arange(96) == token, bitorder="little")

    request = node.submit(PROMPT, use_masks=True)
    stream = iter(request)
    request.set_mask(only(31).view(np.int32))
    assert next(stream).id == 31
    request.set_mask(only(70).tobytes())
    assert next(stream).id == 70
    request.fail_mask("the grammar broke")
    with pytest.raises(kvsafe.Error, match="the grammar broke"):
        next(stream)
    assert (request.state, request.outcome.reason) == (State.FAILED, Code.GRAMMAR)


def test_a_bias_and_stop_tokens_apply(node):
    first = node.generate(PROMPT, max_tokens=1).tokens[0]
    assert node.generate(PROMPT, max_tokens=1, logit_bias={first: -math.inf}).tokens != [first]
    assert node.generate(PROMPT, stop_tokens=np.array([first])).tokens == [first]


@pytest.mark.parametrize(
    ("prompt", "options", "error", "words"),
    [
        (PROMPT, {"max_token": 1}, TypeError, "no option 'max_token'"),
        (PROMPT, {"temperature": "hot"}, TypeError, "temperature"),
        (PROMPT, {"max_tokens": -1}, ValueError, "max_tokens is -1"),
        (PROMPT, {"top_k": 2**32}, ValueError, "top_k"),
        (PROMPT, {"top_p": 2}, ValueError, "top_p"),
        (PROMPT, {"trace_id": b"short"}, ValueError, "5 bytes"),
        ("text", {}, ValueError, "tokenizer"),
        ([96], {}, ValueError, "96"),
    ],
)
def test_a_bad_request_says_what_is_wrong(node, prompt, options, error, words):
    with pytest.raises(error, match=words):
        node.generate(prompt, **options)


def test_the_machines_transports_can_be_inspected():
    assert {check.name: check.passed for check in kvsafe.inspect_network()}["tcp"]


class Dropping(logging.Logger):
    """Drops what it holds from inside the log sink, as the collector might."""

    def __init__(self):
        super().__init__("node")
        self.held, self.threads = [], set()

    def handle(self, record):
        self.threads.add(threading.get_ident())
        self.held.clear()


def test_the_collector_may_meet_a_stream_on_its_nodes_own_thread(
    tiny_checkpoint, dialling, prefill, monkeypatch
):
    logger, cancel, cancelling = Dropping(), kvsafe.Request.cancel, []

    def watched(request):
        cancelling.append(threading.get_ident())
        cancel(request)

    monkeypatch.setattr(kvsafe.Request, "cancel", watched)
    with kvsafe.DecodeNode(tiny_checkpoint, dialling, logger=logger, **SIZES) as node:
        request = node.submit(PROMPT, use_masks=True, mask_timeout_ms=1000 * PATIENCE_S)
        request.set_mask([-1] * 3)
        logger.held.append(iter(request))
        next(logger.held[0])
        node.add_prefill(prefill.info.address)  # It logs the connection.
        assert request.wait(PATIENCE_S).state is State.CANCELLED
    assert logger.threads.isdisjoint(cancelling)


def test_the_collector_may_meet_a_node_on_that_nodes_own_thread(
    tiny_checkpoint, listening, node, tmp_path
):
    logger = Dropping()
    holder = logger.held
    kvsafe.generate_key(tmp_path / "other.key")
    network = replace(listening, key_file=tmp_path / "other.key")
    holder.append(kvsafe.PrefillNode(tiny_checkpoint, network, logger=logger, **SIZES))
    sink = weakref.ref(holder[0]._keep)

    # The wrong key makes it log, and the handler drops its last reference.
    node.add_prefill(holder[0].info.address)
    eventually(lambda: sink() is None)
    assert logger.threads
