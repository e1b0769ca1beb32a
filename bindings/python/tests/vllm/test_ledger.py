"""One engine with no faults: the ledger must follow all that vLLM does, and raise no alarm."""

import random

import pytest
from nodes import BLOCK_TOKENS, GPU_RUNNER, prompt_of

ENGINES = [
    pytest.param("llama", {}, id="llama"),
    pytest.param("llama", {"async_scheduling": True}, id="llama-async"),
    pytest.param("windows", {}, id="windows"),
    pytest.param("windows", {"async_scheduling": True}, id="windows-async"),
]
ON_GPU_RUNNER = pytest.param("windows", GPU_RUNNER, id="windows-gpu-runner")
BY_PRIORITY = pytest.param("llama", {"scheduling_policy": "priority"}, id="llama-priority")


@pytest.mark.parametrize(("model", "options"), [*ENGINES, ON_GPU_RUNNER])
def test_a_later_turn_hits_the_earlier_one(cluster, model, options):
    node = cluster.guarded(model, **options)
    first = prompt_of(110)
    reply = node.answer("first", first, 40).tokens
    assert reply == cluster.expected(first, 40, model)

    second = first + reply + prompt_of(9, seed=1)
    again = node.answer("second", second)
    assert again.tokens == cluster.expected(second, model=model)
    # Of a window, vLLM keeps only what is at the prompt's end.
    assert again.cached_tokens == (4 if model == "llama" else 3) * BLOCK_TOKENS
    assert node.total("violations") == 0


@pytest.mark.parametrize(("model", "options"), ENGINES)
def test_requests_share_blocks_that_one_of_them_is_still_computing(cluster, model, options):
    node = cluster.guarded(model, **options)
    prompts = {name: prompt_of(70) + prompt_of(5, seed=name) for name in "abc"}
    for name, prompt in prompts.items():
        node.submit(name, prompt)
    for name, prompt in prompts.items():
        assert node.finish(name).tokens == cluster.expected(prompt, model=model)
    assert node.reply("b").cached_tokens == 2 * BLOCK_TOKENS
    assert node.total("violations") == 0


@pytest.mark.parametrize(("model", "options"), [*ENGINES, BY_PRIORITY])
def test_a_crowd_with_preemptions_and_aborts_is_exact(cluster, model, options):
    node, choose = cluster.guarded(model, **options), random.Random(1)
    prompts = {
        f"r{at}": prompt_of(choose.randrange(40, 130), at % 3) + prompt_of(100, at + 9)
        for at in range(9)
    }
    for name, prompt in prompts.items():
        salt, priority = choose.choice([None, "one", "two"]), choose.randrange(3)
        node.submit(name, prompt, 200, cache_salt=salt, priority=priority)
    aborted = ["r1", "r4", "r8"]
    for name in aborted:
        node.step(9)
        node.abort(name)
    node.settle()

    kept = {name: node.reply(name) for name in prompts if name not in aborted}
    assert node.total("violations") == 0
    assert sum(reply.preemptions for reply in kept.values()) > 0
    for name, reply in kept.items():
        assert reply.tokens == cluster.expected(prompts[name], 200, model), name


@pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "async"])
def test_rejected_drafts_are_written_over(cluster, asynchronous):
    drafts = {"method": "ngram", "num_speculative_tokens": 4, "prompt_lookup_min": 1}
    options = GPU_RUNNER | {"async_scheduling": asynchronous, "speculative_config": drafts}
    node, first = cluster.guarded(**options), prompt_of(250)
    reply = node.answer("first", first, 40).tokens
    assert reply == cluster.expected(first, 40)
    assert node.total("drafted") > node.total("accepted")

    again = node.answer("second", [*first, *reply], 4)
    assert again.tokens == cluster.expected([*first, *reply], 4)
    assert (again.cached_tokens, node.total("violations")) == (9 * BLOCK_TOKENS, 0)


@pytest.mark.parametrize(("model", "options"), ENGINES)
def test_a_prompt_may_be_streamed_in(cluster, model, options):
    node, text = cluster.guarded(model, **options), []
    for at in range(3):
        more = prompt_of(45, seed=at)
        node.submit("a", more, 20, resumable=True)
        reply = node.finish("a").tokens
        assert reply == cluster.expected(text + more, 20, model)
        text += more + reply[:-1]
    node.abort("a")
    assert node.answer("b", text).cached_tokens > 0
    assert node.total("violations") == 0


def reset_with_running_requests(engine):
    return engine.scheduler.reset_prefix_cache(reset_running_requests=True)


def test_a_request_can_be_preempted_and_resumed_within_one_step(cluster):
    node, prompt = cluster.guarded(), prompt_of(50)
    node.submit("a", prompt)
    node.step(4)
    assert node.call(reset_with_running_requests)
    reply = node.finish("a")
    assert (reply.tokens, reply.preemptions) == (cluster.expected(prompt), 1)
    assert node.total("violations") == 0
