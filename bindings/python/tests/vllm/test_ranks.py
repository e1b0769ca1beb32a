"""Tensor parallelism, with a process for each rank."""

import faults
import pytest
from nodes import prompt_of

PROMPT = prompt_of(150)


@pytest.fixture(scope="module")
def idle_nodes():
    """Idle ranks spin, so they do not stay for other modules' tests."""
    nodes = {}
    yield nodes
    assert {node.stop() for node in nodes.values()} <= {0}


def engines(cluster, prefill_ranks, decode_ranks):
    settings = {"decode_tensor_ranks": decode_ranks}
    return (
        cluster.prefill(settings=settings, tensor_parallel_size=prefill_ranks),
        cluster.decode(tensor_parallel_size=decode_ranks),
    )


# The model has two KV heads, so four ranks hold copies.
@pytest.mark.parametrize(("prefill_ranks", "decode_ranks"), [(2, 2), (2, 1), (1, 4)])
def test_the_two_sides_may_have_different_ranks(cluster, prefill_ranks, decode_ranks):
    prefill, decode = engines(cluster, prefill_ranks, decode_ranks)
    reply = decode.answer("a", PROMPT, params=prefill.offer("a", PROMPT))
    assert (reply.tokens, reply.preemptions) == (cluster.expected(PROMPT), 0)
    assert (decode.total("received"), decode.total("not_received")) == (decode_ranks, 0)


def test_if_one_ranks_kv_is_wrong_no_rank_uses_its_own(cluster):
    prefill, decode = engines(cluster, 2, 2)
    params = prefill.offer("a", PROMPT)
    prefill.call(faults.overwrite, "a", 3, rank=1)
    assert decode.answer("a", PROMPT, params=params).tokens == cluster.expected(PROMPT)
    assert (decode.total("received"), decode.total("not_received")) == (1, 1)
    assert decode.total("violations") == 0


def test_if_the_ranks_addresses_are_swapped_neither_takes_the_wrong_heads(cluster):
    prefill = cluster.prefill(settings={"handoff_timeout_ms": 2000}, tensor_parallel_size=2)
    decode = cluster.decode(tensor_parallel_size=2)
    params = prefill.offer("a", PROMPT)
    params["kvsafe_addresses"].reverse()
    assert decode.answer("a", PROMPT, params=params).tokens == cluster.expected(PROMPT)
    assert (decode.total("received"), decode.total("not_received")) == (0, 2)
