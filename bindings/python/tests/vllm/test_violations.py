"""Bookkeeping bugs in one engine. A request is recomputed or fails, and the others are exact."""

import faults
import pytest
from nodes import MLA, prompt_of

from test_ledger import ENGINES, ON_GPU_RUNNER

VICTIM, OTHER = prompt_of(80, seed=1), prompt_of(45, seed=2)


def free_a_running_requests_block(node, index=0, group=0):
    node.submit("victim", VICTIM)
    node.step(3)
    node.call(faults.free_early, "victim", index, group)
    node.submit("other", OTHER)
    return node.finish("victim"), node.finish("other")


def test_without_the_connector_a_block_freed_early_changes_a_reply(cluster):
    # An engine of its own, since this leaves its block pool miscounted.
    node = cluster.plain(seed=1)
    victim, _ = free_a_running_requests_block(node)
    node.kill()
    assert victim.end == "length"
    assert victim.tokens != cluster.expected(VICTIM)


@pytest.mark.parametrize(("model", "options"), [*ENGINES, ON_GPU_RUNNER])
def test_a_block_freed_early_is_refused_to_the_next_request(cluster, model, options):
    node = cluster.guarded(model, **options)
    victim, other = free_a_running_requests_block(node, index=2, group=-1)
    assert (victim.tokens, victim.preemptions) == (cluster.expected(VICTIM, model=model), 0)
    assert (other.tokens, other.preemptions) == (cluster.expected(OTHER, model=model), 1)


def test_under_the_fail_policy_the_request_fails_with_no_token(cluster):
    victim, other = free_a_running_requests_block(cluster.guarded(policy="fail"))
    assert victim.tokens == cluster.expected(VICTIM)
    assert (other.end, other.tokens) == ("error", [])


def test_a_block_freed_early_and_never_reused_is_not_freed_twice(cluster):
    node = cluster.guarded()
    node.submit("victim", VICTIM)
    node.step(3)
    node.call(faults.free_early, "victim", 0)
    assert node.finish("victim").tokens == cluster.expected(VICTIM)
    node.settle()
    assert node.leftovers() == {}


@pytest.mark.parametrize(("model", "options"), [*ENGINES, ON_GPU_RUNNER])
@pytest.mark.parametrize("steps", [0, 4], ids=["first-step", "decoding"])
@pytest.mark.parametrize("fault", ["read_from", "write_to", "attend_further"])
def test_wrong_inputs_to_the_kernels_harm_nobody(cluster, model, options, steps, fault):
    node = cluster.guarded(model, **options)
    node.submit("victim", VICTIM, 20)
    node.step(3)
    node.submit("other", OTHER)
    node.step(steps)
    where = () if fault == "attend_further" else (node.blocks("victim")[-1][2], -1)
    node.call(getattr(faults, fault), "other", *where)

    victim, other = node.finish("victim"), node.finish("other")
    assert (victim.tokens, victim.preemptions) == (cluster.expected(VICTIM, 20, model), 0)
    assert (other.tokens, other.preemptions) == (cluster.expected(OTHER, model=model), 1)
    assert node.total("violations") == 1


@pytest.mark.parametrize("fault", ["read_from", "write_to"])
def test_wrong_inputs_to_mla_harm_nobody(cluster, fault):
    node, alone = cluster.guarded("mla", **MLA), cluster.plain("mla", **MLA)
    node.submit("victim", VICTIM)
    node.step(3)
    node.submit("other", OTHER)
    node.call(getattr(faults, fault), "other", node.blocks("victim")[0][2])
    for name, prompt, preemptions in (("victim", VICTIM, 0), ("other", OTHER, 1)):
        reply = node.finish(name)
        assert (reply.tokens, reply.preemptions) == (alone.answer(name, prompt).tokens, preemptions)


@pytest.mark.parametrize(("fault", "harmed"), [("read_from", "other"), ("write_to", "victim")])
def test_without_the_connector_wrong_inputs_change_a_reply(cluster, fault, harmed):
    node, prompts = cluster.plain(), {"victim": VICTIM, "other": OTHER}
    node.submit("victim", VICTIM, 60)
    node.step(3)
    node.submit("other", OTHER, 60)
    node.call(getattr(faults, fault), "other", node.blocks("victim")[0][2])
    tokens = node.finish(harmed).tokens
    node.settle()
    assert tokens != cluster.expected(prompts[harmed], 60)


def test_a_fault_that_recurs_fails_its_request_after_an_exact_prefix(cluster):
    node = cluster.guarded()
    node.submit("victim", VICTIM, 20)
    node.submit("other", OTHER)
    node.run_until(lambda: len(node.reply("other").tokens) == 3)
    node.call(faults.read_from, "other", node.blocks("victim")[0][0], times=100)

    other = node.finish("other")
    assert (other.end, other.tokens) == ("error", cluster.expected(OTHER)[:3])
    assert node.total("violations") == 3
    assert node.finish("victim").tokens == cluster.expected(VICTIM, 20)


def test_a_request_that_shares_a_refused_ones_unwritten_blocks_is_recomputed_too(cluster):
    node = cluster.guarded()
    follower = OTHER[:40] + VICTIM[:5]
    node.submit("leader", OTHER)
    node.submit("follower", follower)
    node.call(faults.write_to, "leader", 63)
    assert node.finish("leader").tokens == cluster.expected(OTHER)
    reply = node.finish("follower")
    assert (reply.tokens, reply.preemptions) == (cluster.expected(follower), 1)


@pytest.mark.parametrize(
    ("prompt", "salt"), [(OTHER, "theirs"), (VICTIM, "ours")], ids=["other-tokens", "other-salt"]
)
def test_a_false_prefix_hit_is_refused(cluster, prompt, salt):
    node = cluster.guarded()
    node.call(faults.collide_hashes)
    node.answer("victim", VICTIM, cache_salt="theirs")
    reply = node.answer("other", prompt, cache_salt=salt)
    assert (reply.tokens, reply.preemptions) == (cluster.expected(prompt), 1)
