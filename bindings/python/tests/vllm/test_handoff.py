"""Hand-offs between two engines in two processes, with no faults but absent or impatient users."""

import time

import faults
import pytest
from models import WINDOW_TOKENS
from nodes import BLOCK_TOKENS, FOR_DECODE, GPU_RUNNER, MLA, prompt_of
from relay import Relay

from test_ledger import ENGINES, ON_GPU_RUNNER

PROMPT = prompt_of(150)
TCP = {"transport": "tcp"}


@pytest.mark.parametrize(("model", "options"), [*ENGINES, ON_GPU_RUNNER])
def test_a_handed_off_prompt_gives_one_engines_reply(cluster, model, options):
    prefill, decode = cluster.prefill(model, **options), cluster.decode(model, **options)
    alone = cluster.plain(model)
    # Around a block's end, and around where a window leaves a block.
    edges = (2 * BLOCK_TOKENS, BLOCK_TOKENS + WINDOW_TOKENS)
    for length in (2, 150, *(edge + step for edge in edges for step in (-1, 0, 1))):
        name, prompt = f"r{length}", prompt_of(length, seed=length)
        reply = decode.answer(name, prompt, params=prefill.offer(name, prompt))
        assert reply.tokens == alone.answer(name, prompt).tokens, length
        assert (reply.remote_tokens, reply.preemptions) == (length - 1, 0)
    prefill.settle()
    assert prefill.total("sent") == decode.total("received") == 8
    assert prefill.total("violations") == decode.total("violations") == 0


@pytest.mark.parametrize(("model", "options"), [("mla", MLA), ("llama", {"dtype": "bfloat16"})])
def test_other_kv_formats_are_handed_off(cluster, model, options):
    prefill, decode = cluster.prefill(model, **options), cluster.decode(model, **options)
    for length in (15, 16, 17, 150):
        # Here prefill and decode round differently, so both engines decode the last token.
        name, start = f"r{length}", prompt_of(length, seed=length)
        last, *expected = cluster.plain(model, **options).answer(name, start, 13).tokens
        prompt = [*start, last]
        reply = decode.answer(name, prompt, params=prefill.offer(name, prompt))
        assert (reply.tokens, reply.preemptions) == (expected, 0)
    assert decode.total("received") == 4


def on_triton(layout):
    """A GPU's attention kernels, with their own arrangement of the cache."""
    return GPU_RUNNER | {
        "environment": GPU_RUNNER["environment"] | {"VLLM_KV_CACHE_LAYOUT": layout},
        "attention_backend": "TRITON_ATTN",
        "scheduler_cls": "kvsafe.vllm.AsyncScheduler",
    }


def test_the_two_sides_may_lay_out_their_caches_differently(cluster):
    prefill, decode = cluster.prefill(**on_triton("LBNHC")), cluster.decode(**on_triton("BLHNC"))
    prompt = prompt_of(BLOCK_TOKENS + 4)
    reply = decode.answer("a", prompt, 4, params=prefill.offer("a", prompt))
    assert (reply.tokens, reply.preemptions) == (cluster.expected(prompt, 4), 0)
    assert decode.total("received") == 1


def test_samples_of_one_request_share_one_hand_off(cluster):
    prefill, decode = cluster.prefill(), cluster.decode(policy="fail")
    params = prefill.offer("a", PROMPT)
    for name in "abc":
        decode.submit(name, PROMPT, params=params)
    for name in "abc":
        assert decode.finish(name).tokens == cluster.expected(PROMPT)
    assert [decode.reply(name).cached_tokens for name in "abc"] == [0, 128, 128]
    assert (decode.total("received"), decode.total("not_received")) == (1, 0)


@pytest.mark.parametrize("model", ["llama", "windows"])
def test_only_what_the_decode_engine_lacks_moves(cluster, model):
    prefill, decode = cluster.prefill(model), cluster.decode(model)
    first = prompt_of(70)
    reply = decode.answer("first", first, params=prefill.offer("first", first))
    for name, added in (("near", 10), ("far", 200)):
        prompt = first + reply.tokens + prompt_of(added, seed=added)
        later = decode.answer(name, prompt, params=prefill.offer(name, prompt))
        assert later.tokens == cluster.expected(prompt, model=model)
        assert prefill.reply(name).cached_tokens == later.cached_tokens == 2 * BLOCK_TOKENS
        assert later.remote_tokens == len(prompt) - 1 - later.cached_tokens
    assert decode.total("received") == 3
    assert decode.total("violations") == 0


def test_an_offer_is_declined_when_the_decode_engines_cache_has_it_all(cluster):
    prefill, decode, prompt = cluster.prefill(), cluster.decode(), prompt_of(2 * BLOCK_TOKENS + 1)
    first = decode.answer("first", prompt)
    again = decode.answer("again", prompt, params=prefill.offer("again", prompt))
    assert (again.tokens, again.remote_tokens) == (first.tokens, 0)
    prefill.settle()
    assert prefill.total("uncollected") == 1


def test_blocks_stay_for_an_offer_while_other_requests_use_the_rest(cluster):
    prefill, decode = cluster.prefill(), cluster.decode()
    params = prefill.offer("held", PROMPT)
    for at in range(6):
        prefill.answer(f"r{at}", prompt_of(500, seed=at + 1), 1)
    assert prefill.blocks_in_use() == 5
    assert decode.answer("held", PROMPT, params=params).tokens == cluster.expected(PROMPT)
    assert (decode.total("received"), prefill.total("violations")) == (1, 0)


def test_an_offer_that_is_never_collected_expires_and_its_ticket_is_then_useless(cluster):
    prefill, decode = cluster.prefill(settings={"handoff_timeout_ms": 1500}), cluster.decode()
    start = time.monotonic()
    params = prefill.offer("late", PROMPT)
    prefill.run_until(lambda: prefill.blocks_in_use() == 0)
    assert time.monotonic() - start > 1.4
    assert prefill.total("uncollected") == 1

    for at in range(5):
        prefill.answer(f"r{at}", prompt_of(500, seed=at + 1), 1)
    assert decode.answer("late", PROMPT, params=params).tokens == cluster.expected(PROMPT)
    assert (decode.total("received"), decode.total("not_received")) == (0, 1)


def test_offers_beyond_the_limit_hold_no_blocks(cluster):
    prefill = cluster.prefill(settings={"handoff_timeout_ms": 3000, "max_offers": 1})
    assert prefill.offer("first", PROMPT) is not None
    assert prefill.offer("second", prompt_of(40, seed=1)) is None
    assert prefill.blocks_in_use() == 5
    prefill.settle()
    assert prefill.offer("third", PROMPT) is not None


def test_a_prompt_that_a_window_has_left_behind_is_not_offered(cluster):
    prefill = cluster.prefill("windows")
    assert prefill.answer("long", PROMPT, 60, params=dict(FOR_DECODE)).params is None


def test_an_abort_during_prefill_offers_nothing(cluster):
    prefill = cluster.prefill()
    prefill.submit("a", PROMPT, 1, params=dict(FOR_DECODE))
    prefill.step()
    assert prefill.blocks_in_use() > 0
    prefill.abort("a")
    assert prefill.blocks_in_use() == 0


@pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("steps", range(5))
def test_an_abort_on_the_decode_engine_frees_both(cluster, steps, asynchronous):
    prefill = cluster.prefill(async_scheduling=asynchronous)
    decode = cluster.decode(async_scheduling=asynchronous)
    decode.submit("a", PROMPT, params=prefill.offer("a", PROMPT))
    for _ in range(steps):
        decode.step()
        time.sleep(0.1)
    decode.abort("a")
    decode.settle()
    # Far sooner than the offer would expire.
    prefill.run_until(lambda: prefill.blocks_in_use() == 0)
    assert decode.answer("b", PROMPT).tokens == cluster.expected(PROMPT)
    assert decode.total("violations") == 0


def test_an_abort_in_mid_transfer_keeps_the_blocks_until_it_has_stopped(cluster):
    prefill, decode = cluster.prefill(settings=TCP), cluster.decode(settings=TCP)
    params = prefill.offer("a", PROMPT)
    with Relay(params["kvsafe_addresses"][0], 60_000, cut=False) as relay:
        decode.submit("a", PROMPT, params=params | {"kvsafe_addresses": [relay.address]})
        decode.run_until(lambda: relay.budget == 0)
        assert decode.status("a") == "WAITING_FOR_REMOTE_KVS"
        decode.abort("a")
        assert decode.blocks_in_use() == 5
        decode.run_until(lambda: decode.blocks_in_use() == 0)
        # These are the blocks that the next request gets.
        other = prompt_of(150, seed=1)
        assert decode.answer("b", other).tokens == cluster.expected(other)
    assert decode.total("violations") == 0


def test_blocks_stay_while_a_read_outlives_its_transfer(cluster):
    prefill, decode = cluster.prefill(settings=TCP), cluster.decode(settings=TCP)
    params = prefill.offer("a", PROMPT)
    with Relay(params["kvsafe_addresses"][0], 60_000, cut=False) as relay:
        decode.submit("a", PROMPT, params=params | {"kvsafe_addresses": [relay.address]})
        decode.run_until(lambda: relay.budget == 0)
        for node in (prefill, decode):
            node.call(faults.keep_reading)
        decode.abort("a")
        decode.run_until(lambda: decode.total("not_received"))
    prefill.run_until(lambda: prefill.total("uncollected"))
    for node in (prefill, decode):
        node.step(20)
        assert node.blocks_in_use() == 5
        node.call(faults.mend)
        node.run_until(lambda node=node: node.blocks_in_use() == 0)


@pytest.mark.parametrize(("model", "options"), ENGINES)
def test_handed_off_requests_survive_preemption(cluster, model, options):
    prefill, decode = cluster.prefill(model, **options), cluster.decode(model, **options)
    prompts = {f"r{at}": prompt_of(230 + at, seed=at) for at in range(8)}
    for name, prompt in prompts.items():
        decode.submit(name, prompt, 100, params=prefill.offer(name, prompt))
        decode.step(2)
        prefill.step(2)
    for name, prompt in prompts.items():
        assert decode.finish(name).tokens == cluster.expected(prompt, 100, model)
    assert sum(decode.reply(name).preemptions for name in prompts) > 0
    assert (decode.total("received"), decode.total("violations")) == (8, 0)
