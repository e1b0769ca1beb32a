"""A real model, with its prompts computed in another process."""

import asyncio
import json
import math
import subprocess

import pytest

import kvsafe
from kvsafe import Code, Scope, State
from kvtools.harness import COMMAND, ROOT, PrefillProcess
from toy_engine import PATIENCE_S

PROMPT = "The harbour was quiet that morning, and the ferry"
CONTEXT_TOKENS = 48


@pytest.fixture(scope="module")
def prefill(real_checkpoint, key):
    with PrefillProcess(real_checkpoint, key, pool_tokens=1024, threads=1) as process:
        yield process
        assert process.stop()["pages_in_use"] == 0


@pytest.fixture(scope="module")
def node(real_checkpoint, key, prefill):
    with kvsafe.DecodeNode(
        real_checkpoint,
        kvsafe.Network(key),
        tokenizer=kvsafe.Tokenizer(real_checkpoint),
        context_tokens=CONTEXT_TOKENS,
        threads=1,
    ) as decode:
        decode.add_prefill(prefill.address)
        yield decode
        decode.drain(timeout_ms=1000 * PATIENCE_S)
        assert decode.stats().pages_in_use == 0


def test_both_streams_give_what_the_command_gives(node, real_checkpoint):
    options = ["--model", real_checkpoint, "--prompt", PROMPT, "--max-tokens", "8", "--json"]
    expected = json.loads(subprocess.check_output([COMMAND, "generate", "--threads=1", *options]))

    async def collect(request):
        return [token async for token in request]

    for stream in (list, lambda request: asyncio.run(collect(request))):
        request = node.submit(PROMPT, max_tokens=8)
        tokens = stream(request)
        assert [token.id for token in tokens] == request.tokens == expected["tokens"]
        assert "".join(token.text for token in tokens) == request.text == expected["text"]
        assert request.logprobs == pytest.approx(expected["logprobs"], abs=1e-6)
        assert request.outcome.reason is Code.LENGTH
        assert request.outcome.kv_bytes_verified > 0


def test_the_example_streams_the_same_reply(node, prefill, real_checkpoint, key, python):
    example = ROOT / "bindings/python/examples/generate.py"
    expected = node.generate(PROMPT, max_tokens=32).text
    assert python(example, real_checkpoint, PROMPT, prefill.address, key) == expected


def test_a_stop_string_ends_the_text_before_itself(node):
    whole = node.generate(PROMPT, max_tokens=4).text
    request = node.generate(PROMPT, stop=["never", whole[-3:]])
    assert request.text == whole[: whole.index(whole[-3:])]
    assert (request.outcome.reason, request.outcome.stop_string) == (Code.STOP, 2)


def test_a_tokens_text_arrives_whole_even_if_it_is_long_or_a_nul(node):
    for text in ("\0", "ÃÂ" * 32):
        (token,) = node.tokenizer.encode(text)
        request = node.submit(PROMPT, max_tokens=1, logit_bias={token: 100})
        assert [each.text for each in request] == [text]


def test_a_special_token_in_a_prompt_stays_text(node):
    assert len(node.tokenizer.encode("<|endoftext|>")) == 1
    literal = node.tokenizer.encode("<|endoftext|>", literal=True)
    assert node.tokenizer.decode(literal) == "<|endoftext|>"
    first, second = (node.generate(each, max_tokens=1) for each in ("<|endoftext|>", literal))
    assert first.logprobs == second.logprobs


def test_logits_agree_with_the_reported_probabilities(node):
    request = node.generate(PROMPT, max_tokens=1, keep_logits=1, top_logprobs=3)
    logits, (token,) = request.logits(0), request.reply
    assert len(logits) == node.info.vocab_size
    total = math.log(sum(math.exp(logit) for logit in logits))
    assert token.top_logprobs[0] == (token.id, token.logprob)
    assert [logits[it] - total for it, _ in token.top_logprobs] == pytest.approx(
        [logprob for _, logprob in token.top_logprobs], abs=1e-3
    )


def test_an_oversized_prompt_is_rejected_in_every_way_of_asking(node):
    prompt = [0] * (CONTEXT_TOKENS + 1)
    assert node.submit(prompt, scope=Scope("carol")).wait().state is State.REJECTED

    async def iterate(request):
        async for _ in request:
            pass

    for ask in (
        list,
        kvsafe.Request.result,
        kvsafe.Request.wait_accepted,
        lambda request: asyncio.run(iterate(request)),
        lambda request: asyncio.run(request.wait_accepted_async()),
    ):
        with pytest.raises(kvsafe.CapacityError, match="49") as raised:
            ask(node.submit(prompt))
        assert (raised.value.code, raised.value.retryable) == (Code.CONTEXT_EXCEEDED, False)
