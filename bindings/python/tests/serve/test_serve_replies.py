"""Replies have OpenAI's shapes, and the tokens that the model really gives."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from prometheus_client.parser import text_string_to_metric_families
from serve_rig import CONTEXT_TOKENS, END, HELLO, HELLO_TOKENS, greedy, logits_after

PROMPT = b"Once upon"


def raw(rig, path, **body):
    body = {"model": "toy", "temperature": 0} | body
    return rig.http.post(f"/v1/{path}", json=body)


def payloads(response):
    assert response.headers["content-type"] == "text/event-stream"
    *events, done, rest = response.text.split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    return [json.loads(event.removeprefix("data: ")) for event in events]


def usage(prompt, completion):
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "prompt_tokens_details": {"cached_tokens": 0},
    }


def head(reply, prefix, response):
    assert reply["id"] == prefix + response.headers["x-request-id"]
    return {"id": reply["id"], "created": reply["created"], "model": "toy"}


def log_softmax(tokens):
    logits = logits_after(tokens).astype(np.float64)
    return logits - np.log(np.exp(logits).sum())


def test_a_completion_has_exactly_openais_fields_and_16_tokens_by_default(rig):
    response = raw(rig, "completions", prompt="Once upon")
    choice = {"index": 0, "text": greedy(PROMPT, 16), "logprobs": None, "finish_reason": "length"}
    assert response.json() == head(response.json(), "cmpl-", response) | {
        "object": "text_completion",
        "choices": [choice],
        "usage": usage(9, 16),
    }
    Completion.model_validate(response.json(), strict=True)


def test_a_chat_has_exactly_openais_fields(rig):
    response = raw(rig, "chat/completions", messages=HELLO, max_completion_tokens=5)
    message = {"role": "assistant", "content": greedy(HELLO_TOKENS, 5), "refusal": None}
    assert response.json() == head(response.json(), "chatcmpl-", response) | {
        "object": "chat.completion",
        "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": "length"}],
        "usage": usage(len(HELLO_TOKENS), 5),
    }
    ChatCompletion.model_validate(response.json(), strict=True)


def test_a_chat_streams_its_role_then_each_token_then_its_reason_then_its_usage(rig):
    options = {"stream": True, "stream_options": {"include_usage": True}}
    response = raw(rig, "chat/completions", messages=HELLO, max_tokens=3, **options)
    chunks = payloads(response)
    common = head(chunks[0], "chatcmpl-", response) | {"object": "chat.completion.chunk"}

    def chunk(delta, reason=None):
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}
        return common | {"choices": [choice], "usage": None}

    assert chunks == [
        chunk({"role": "assistant", "content": "", "refusal": None}),
        *(chunk({"content": letter}) for letter in greedy(HELLO_TOKENS, 3)),
        chunk({}, "length"),
        common | {"choices": [], "usage": usage(len(HELLO_TOKENS), 3)},
    ]
    for each in chunks:
        ChatCompletionChunk.model_validate(each, strict=True)


def test_a_completion_streams_no_usage_unless_asked(rig):
    response = raw(rig, "completions", prompt="Once upon", max_tokens=2, stream=True)
    chunks = payloads(response)
    common = head(chunks[0], "cmpl-", response) | {"object": "text_completion"}
    pieces = [*((letter, None) for letter in greedy(PROMPT, 2)), ("", "length")]
    assert chunks == [
        common | {"choices": [{"index": 0, "text": text, "logprobs": None, "finish_reason": why}]}
        for text, why in pieces
    ]


def test_a_proxy_that_speaks_http_1_0_gets_a_stream_without_chunks(rig):
    body = b'{"prompt": "x", "max_tokens": 3, "stream": true}'
    wire = rig.connect()
    wire.socket.sendall(wire.head(f"Content-Length: {len(body)}").replace(b"1.1", b"1.0") + body)
    *events, rest = wire.read_to_end().partition(b"\r\n\r\n")[2].split(b"\n\n")
    assert ([event[:6] for event in events], rest) == ([b"data: "] * 5, b"")


def test_running_counts_come_with_each_chunk_if_asked(rig):
    options = {"include_usage": True, "continuous_usage_stats": True}
    chunks = rig.chat(max_tokens=3, stream=True, stream_options=options)
    assert [chunk.usage.completion_tokens for chunk in chunks] == [0, 1, 2, 3, 3, 3]


def test_the_clients_stream_helper_rebuilds_a_message_that_can_be_sent_back(rig):
    create = {"model": "toy", "messages": HELLO, "max_tokens": 4, "temperature": 0}
    rig.say(len(HELLO_TOKENS), [*b"Hi", END])
    with rig.client.chat.completions.stream(**create, logprobs=True) as stream:
        choice = stream.get_final_completion().choices[0]
    assert (choice.message.content, choice.finish_reason) == ("Hi", "stop")
    assert [entry.token for entry in choice.logprobs.content] == ["H", "i", "<|im_end|>"]
    again = rig.chat([*HELLO, choice.message.model_dump(), *HELLO])
    assert again.usage.prompt_tokens == 2 * len(HELLO_TOKENS) + len("Hi") + 2


@pytest.mark.parametrize("stream", [False, True])
def test_text_that_is_awkward_for_json_or_events_arrives_whole(rig, stream):
    text = 'é"@"\\\n\ndata: [DONE]\n\n\0\u2028😀'
    rig.say(len(PROMPT), [*text.encode(), END])
    reply = rig.complete(max_tokens=99, stream=stream)
    choices = [chunk.choices[0] for chunk in (reply if stream else [reply])]
    assert "".join(choice.text for choice in choices) == text
    assert choices[-1].finish_reason == "stop"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("stop", ["END", ["", "EVER", "END"]])
def test_a_stop_string_ends_the_reply_and_none_of_it_is_shown(rig, stream, stop):
    rig.say(len(PROMPT), b"an ENEMY's END came")
    reply = rig.complete(max_tokens=99, stop=stop, stream=stream)
    choices = [chunk.choices[0] for chunk in (reply if stream else [reply])]
    assert "".join(choice.text for choice in choices) == "an ENEMY's "
    assert choices[-1].finish_reason == "stop"


def test_a_reply_that_reaches_the_end_of_the_context_says_length(rig):
    reply = rig.complete("x" * (CONTEXT_TOKENS - 2), max_tokens=10**12)
    assert (reply.choices[0].finish_reason, reply.usage.completion_tokens) == ("length", 3)


def test_a_seed_repeats_a_reply_and_without_one_replies_differ(rig):
    def text(**fields):
        return rig.complete(temperature=None, **fields).choices[0].text

    assert text(seed=7) == text(seed=7) != text(seed=8)
    assert text(seed=-1) == text(seed=2**64 - 1)
    assert text() != text()


@pytest.mark.parametrize("narrow", [{"top_p": 0}, {"top_p": 1e-60}, {"top_k": 1}, {"min_p": 1}])
def test_the_narrowest_filter_is_greedy(rig, narrow):
    assert rig.complete(temperature=2, **narrow).choices[0].text == greedy(PROMPT, 16)


@pytest.mark.parametrize(
    "option",
    [{"frequency_penalty": 2}, {"presence_penalty": 2}, {"repetition_penalty": 50}],
    ids=str,
)
def test_a_penalty_means_what_it_does_to_the_library(rig, option):
    text = rig.complete(max_tokens=24, **option).choices[0].text
    assert text == rig.node.generate(list(PROMPT), max_tokens=24, **option).text
    assert text != greedy(PROMPT, 24)


def test_bias_stop_tokens_and_ignore_eos_reach_the_node(rig):
    assert rig.complete(max_tokens=3, logit_bias={"33": 100}).choices[0].text == "!!!"
    assert rig.complete(logit_bias={"33": 100}, stop_token_ids=[33]).choices[0].text == "!"
    reply = rig.complete(logit_bias={str(END): 100}, ignore_eos=True, min_tokens=16)
    assert reply.usage.completion_tokens == 16


@pytest.mark.parametrize("stream", [False, True])
def test_each_prompt_has_n_choices_with_successive_seeds(rig, stream):
    fields = {"temperature": 1, "max_tokens": 6}
    reply = rig.complete(
        ["ab", [99, 100, 101]],
        n=2,
        seed=5,
        stream=stream,
        stream_options={"include_usage": True},
        **fields,
    )
    chunks, texts = list(reply) if stream else [reply], [""] * 4
    for choice in (choice for chunk in chunks for choice in chunk.choices):
        texts[choice.index] += choice.text
    alone = [rig.complete(it, seed=seed, **fields) for it in ("ab", "cde") for seed in (5, 6)]
    assert texts == [each.choices[0].text for each in alone]
    assert (chunks[-1].usage.prompt_tokens, chunks[-1].usage.completion_tokens) == (5, 24)


@pytest.mark.parametrize("stream", [False, True])
def test_a_chats_logprobs_are_the_models(rig, stream):
    reply = rig.chat(max_tokens=4, logprobs=True, top_logprobs=3, stream=stream)
    listed = [chunk.choices[0].logprobs for chunk in (reply if stream else [reply])]
    entries = [entry for each in listed if each for entry in each.content]
    assert "".join(entry.token for entry in entries) == greedy(HELLO_TOKENS, 4)
    context = list(HELLO_TOKENS)
    for entry in entries:
        expected = log_softmax(context)
        best = np.argsort(-expected)[:3].tolist()
        assert [top.bytes for top in entry.top_logprobs] == [[token] for token in best]
        assert [top.logprob for top in entry.top_logprobs] == pytest.approx(
            expected[best], abs=1e-5
        )
        assert entry.logprob == entry.top_logprobs[0].logprob
        context += entry.bytes


def test_logprobs_give_the_bytes_of_a_token_that_is_part_of_a_character(rig):
    rig.say(len(HELLO_TOKENS), "é".encode())
    entries = rig.chat(max_tokens=2, logprobs=True).choices[0].logprobs.content
    found = [(entry.token, entry.bytes, entry.top_logprobs) for entry in entries]
    assert found == [("\\xc3", [0xC3], []), ("\\xa9", [0xA9], [])]


@pytest.mark.parametrize("stream", [False, True])
def test_a_completions_logprobs_have_the_older_shape(rig, stream):
    rig.say(len(PROMPT), "aéb".encode())
    reply = rig.complete(max_tokens=5, logprobs=2, stream=stream)
    listed = [chunk.choices[0].logprobs for chunk in (reply if stream else [reply])]
    columns = {name: [] for name in ("tokens", "token_logprobs", "top_logprobs", "text_offset")}
    for each in filter(None, listed):
        for name, column in columns.items():
            column += getattr(each, name)
    expected = log_softmax([*PROMPT, *"aéb".encode()])
    best = np.argsort(-expected)[:2]
    assert columns["tokens"] == ["a", "bytes:\\xc3", "bytes:\\xa9", "b", chr(best[0])]
    assert columns["text_offset"] == [9, 10, 10, 11, 12]
    assert columns["token_logprobs"][-1] == pytest.approx(expected.max(), abs=1e-5)
    top = {chr(token): expected[token] for token in best}
    assert columns["top_logprobs"][-1] == pytest.approx(top, abs=1e-5)


def test_concurrent_streams_each_get_their_own_text(rig):
    def text(prompt):
        return "".join(chunk.choices[0].text for chunk in rig.complete(prompt, stream=True))

    prompts = [f"prompt {number}" for number in range(16)]
    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(text, prompts)) == [greedy(it.encode(), 16) for it in prompts]


def test_the_model_is_listed_and_another_is_not_found(rig):
    (model,) = rig.client.models.list()
    assert (model.id, model.object, model.max_model_len) == ("toy", "model", CONTEXT_TOKENS)
    assert rig.client.models.retrieve("toy") == model
    for call in (lambda: rig.client.models.retrieve("a/b"), lambda: rig.complete(model="a/b")):
        with pytest.raises(openai.NotFoundError, match="'toy', and not 'a/b'") as caught:
            call()
        assert caught.value.code == "model_not_found"


def test_metrics_count_the_nodes_tokens_and_the_servers_answers(rig):
    def read():
        families = text_string_to_metric_families(rig.http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        return {(it.name, *it.labels.values()): it.value for it in samples}

    before = read()
    rig.complete()
    with pytest.raises(openai.BadRequestError):
        rig.complete(echo=True)
    rig.wait_until_idle()
    change = {name: value - before.get(name, 0) for name, value in read().items()}
    assert change["kvsafe_generated_tokens_total",] == 16
    assert change["kvsafe_http_requests_total", "ok"] == 1
    assert change["kvsafe_http_requests_total", "unsupported_parameter"] == 1
