"""Hand-offs that go wrong, onto blocks full of other KV. None may be answered from those blocks."""

import faults
import pytest
import trusting
from nodes import BLOCK_TOKENS, FOR_DECODE, prompt_of
from relay import Relay

from test_handoff import TCP

PROMPT, EARLIER = prompt_of(150), prompt_of(200, seed=1)


def serve_another_customer(node, seed=1):
    """Leaves that customer's KV in every block."""
    for at in range(5):
        node.answer(f"theirs-{seed}-{at}", prompt_of(480, f"{seed}-{at}"), 1, cache_salt="theirs")


def test_without_checks_a_partial_transfer_is_answered_from_another_customers_kv(cluster):
    prefill, decode = cluster.plain(), cluster.trusting()
    prefill.submit("a", PROMPT)
    prefill.step(2)
    blocks = prefill.call(trusting.read_blocks, "a")
    prefill.settle()

    def reply_after(customer, block_count):
        serve_another_customer(decode, customer)
        name = f"{customer}-{block_count}"
        reply = decode.answer(
            name, PROMPT, params={"blocks": blocks[:block_count]}, cache_salt=name
        )
        assert (reply.end, reply.remote_tokens) == ("length", len(PROMPT) - 1)
        return tuple(reply.tokens)

    whole = reply_after(1, len(blocks))
    assert list(whole) == cluster.expected(PROMPT)
    # The reply is wrong, and what it says depends on who came before.
    assert len({whole, reply_after(2, 2), reply_after(3, 2)}) == 3


def a_placeholder_for_the_prompt(prefill):
    return prefill.offer("a", PROMPT[:2])


def a_prompt_that_was_computed_in_part(prefill):
    prefill.submit("a", PROMPT, 1, params=dict(FOR_DECODE))
    prefill.step()
    params = prefill.call(faults.skip_to_the_end, "a")
    prefill.step()
    return params


def an_offer_of_part_of_the_prompt(prefill):
    prefill.call(faults.offer_only, 2 * BLOCK_TOKENS)
    return prefill.offer("a", PROMPT)


def a_block_changed_after_sealing(prefill):
    params = prefill.offer("a", PROMPT)
    prefill.call(faults.overwrite, "a", 3)
    return params


def check(cluster, decode, params, policy, model="llama"):
    decode.submit("neighbour", EARLIER[:50], 30)
    reply = decode.answer("a", PROMPT, params=params)
    if policy == "fail":
        assert (reply.end, reply.tokens) == ("error", [])
    else:
        assert reply.tokens == cluster.expected(PROMPT, model=model)
    assert (decode.total("received"), decode.total("not_received")) == (0, 1)
    assert decode.finish("neighbour").tokens == cluster.expected(EARLIER[:50], 30, model)
    # Nor has anything wrong entered the prefix cache.
    assert decode.answer("again", PROMPT).tokens == cluster.expected(PROMPT, model=model)
    assert decode.total("violations") == 0


@pytest.mark.parametrize(
    ("model", "policy"), [("llama", "recompute"), ("llama", "fail"), ("windows", "recompute")]
)
@pytest.mark.parametrize(
    "go_wrong",
    [
        a_placeholder_for_the_prompt,
        a_prompt_that_was_computed_in_part,
        an_offer_of_part_of_the_prompt,
        a_block_changed_after_sealing,
    ],
)
def test_kv_that_is_partial_or_wrong_is_never_used(cluster, go_wrong, model, policy):
    prefill, decode = cluster.prefill(model), cluster.decode(model, policy=policy)
    serve_another_customer(decode)
    check(cluster, decode, go_wrong(prefill), policy, model)


@pytest.mark.parametrize("policy", ["recompute", "fail"])
def test_a_connection_cut_in_mid_transfer(cluster, policy):
    prefill, decode = cluster.prefill(settings=TCP), cluster.decode(settings=TCP, policy=policy)
    params = prefill.offer("a", PROMPT)
    with Relay(params["kvsafe_addresses"][0], 60_000, cut=True) as relay:
        check(cluster, decode, params | {"kvsafe_addresses": [relay.address]}, policy)
        assert relay.budget == 0


def test_a_prefill_engine_that_dies_before_its_offer_is_collected(cluster):
    prefill = cluster.prefill(seed=1)
    params = prefill.offer("a", PROMPT)
    prefill.kill()
    check(cluster, cluster.decode(), params, "recompute")


def test_a_prefill_engine_with_other_weights(cluster):
    prefill = cluster.prefill(settings={"model_id": "a later revision", "handoff_timeout_ms": 3000})
    check(cluster, cluster.decode(), prefill.offer("a", PROMPT), "recompute")


def test_a_transfer_that_is_reported_and_never_made_is_caught_by_the_ledger(cluster):
    prefill, decode = cluster.prefill(), cluster.decode()
    decode.call(faults.report_without_receiving)
    reply = decode.answer("a", PROMPT, params=prefill.offer("a", PROMPT))
    assert (reply.tokens, reply.preemptions) == (cluster.expected(PROMPT), 1)
    assert decode.total("violations") == 1


def test_without_checks_a_block_freed_while_on_offer_hands_off_the_next_requests_kv(cluster):
    # An engine of its own, since this leaves its block pool miscounted.
    prefill = cluster.plain(seed=1)
    prefill.submit("a", PROMPT, 100)
    prefill.step(2)
    prefill.call(faults.free_early, "a", 1)
    prefill.answer("other", EARLIER, 1)
    blocks = prefill.call(trusting.read_blocks, "a")
    prefill.kill()
    reply = cluster.trusting().answer("a", PROMPT, params={"blocks": blocks})
    assert reply.end == "length"
    assert reply.tokens != cluster.expected(PROMPT)


def test_a_block_freed_while_it_is_on_offer_is_not_overwritten(cluster):
    prefill, decode = cluster.prefill(), cluster.decode()
    params = prefill.offer("a", PROMPT)
    prefill.call(faults.free_early, "a", 1)
    other = prefill.answer("other", EARLIER)
    assert (other.tokens, other.preemptions) == (cluster.expected(EARLIER), 1)
    assert decode.answer("a", PROMPT, params=params).tokens == cluster.expected(PROMPT)
    assert decode.total("received") == 1


def test_kv_is_not_received_into_a_block_that_was_freed_early(cluster):
    prefill, decode = cluster.prefill(), cluster.decode()
    params = prefill.offer("a", PROMPT)
    decode.submit("victim", EARLIER, 30)
    decode.step(4)
    decode.call(faults.free_early, "victim", 0)
    assert decode.answer("a", PROMPT, params=params).tokens == cluster.expected(PROMPT)
    assert decode.finish("victim").tokens == cluster.expected(EARLIER, 30)
    assert (decode.total("not_received"), decode.total("violations")) == (1, 1)
