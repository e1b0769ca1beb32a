"""Sampling against transformers' logits processors, and its options through the command."""

import math
from collections import Counter

import pytest
import torch
from transformers import (
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    SequenceBiasLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from checkpoints import VOCAB_SIZE
from kvsafe import DecodeNode
from kvtools.harness import PrefillProcess
from support import kvsafe, random_prompt

PROMPT = random_prompt(60)

# In the order in which transformers' generate() applies them.
PROCESSORS = {
    "logit_bias": lambda bias: SequenceBiasLogitsProcessor({(t,): b for t, b in bias.items()}),
    "repetition_penalty": RepetitionPenaltyLogitsProcessor,
    "temperature": TemperatureLogitsWarper,
    "top_k": TopKLogitsWarper,
    "top_p": TopPLogitsWarper,
    "min_p": MinPLogitsWarper,
}


def processed(logits, history, options):
    scores = torch.tensor([logits])
    for name, make in PROCESSORS.items():
        if name in options:
            scores = make(options[name])(torch.tensor([history]), scores)
    return scores[0]


@pytest.fixture(scope="module")
def node(tiny_llama):
    with DecodeNode(tiny_llama, threads=1) as started:
        yield started


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 1.0, "top_k": 7},
        {"temperature": 0.7, "top_p": 0.5},
        {"temperature": 1.2, "min_p": 0.3},
        {"temperature": 2.0, "top_k": 20, "top_p": 0.6, "min_p": 0.2},
        {
            "temperature": 1.5,
            "top_k": 12,
            "top_p": 0.8,
            "repetition_penalty": 0.6,
            "logit_bias": {PROMPT[0]: 2.5, PROMPT[1]: -math.inf, 5: 3.0},
        },
    ],
    ids=lambda options: "+".join(options),
)
def test_draws_cover_what_transformers_keeps_and_nothing_else(node, options):
    prompt, draw_count = PROMPT[:8], 600
    logits = node.generate(prompt, max_tokens=1, keep_logits=1).logits(0).tolist()
    shares = processed(logits, prompt, options).softmax(0).tolist()
    expected = {token: share * draw_count for token, share in enumerate(shares) if share > 0}
    assert 1 < len(expected) < 25

    requests = [node.submit(prompt, max_tokens=1, seed=n, **options) for n in range(draw_count)]
    counts = Counter(token.id for request in requests for token in request)
    assert counts.keys() == expected.keys()
    # Even 25 outcomes exceed this by chance only once in 10,000 times.
    assert sum((counts[token] - mean) ** 2 / mean for token, mean in expected.items()) < 58.6


def test_greedy_reply_follows_the_bias_and_all_three_penalties(node):
    options = {"repetition_penalty": 1.3, "logit_bias": {7: 4.0, 9: 5.0, PROMPT[3]: 5.0}}
    frequency, presence, length = 0.4, -0.7, 40
    request = node.generate(
        PROMPT,
        max_tokens=length,
        keep_logits=length,
        ignore_eos=1,
        frequency_penalty=frequency,
        presence_penalty=presence,
        top_logprobs=20,
        **options,
    )
    assert len(request.tokens) == length
    assert max(Counter(request.tokens).values()) > 2
    for index, token in enumerate(request.tokens):
        logits, reply = request.logits(index).tolist(), request.tokens[:index]
        counts = torch.tensor([reply.count(other) for other in range(VOCAB_SIZE)])
        scores = processed(logits, PROMPT + reply, options)
        assert token == (scores - frequency * counts - presence * (counts > 0)).argmax()

        logprobs = torch.tensor(logits, dtype=torch.float64).log_softmax(0)
        top_tokens, top_logprobs = zip(*request.reply[index].top_logprobs, strict=True)
        assert list(top_tokens) == logprobs.topk(20).indices.tolist()
        assert top_logprobs == pytest.approx(logprobs.topk(20).values.tolist(), abs=1e-5)
        assert request.logprobs[index] == pytest.approx(logprobs[token].item(), abs=1e-5)


SCALARS = {
    "max_tokens": 30,
    "temperature": 1.3,
    "seed": 11,
    "top_k": 40,
    "top_p": 0.9,
    "min_p": 0.1,
    "repetition_penalty": 1.2,
    "frequency_penalty": 0.5,
    "presence_penalty": -0.25,
    "top_logprobs": 3,
}


def reply_of(result):
    top = [[(entry["token"], entry["logprob"]) for entry in row] for row in result["top_logprobs"]]
    return result["reason"], result["tokens"], result["logprobs"], top


def test_fields_and_flags_mean_what_the_abi_does(node, generate, tiny_llama, tmp_path):
    bias = {4: 6.5, 1: -math.inf}
    stop_token = node.generate(PROMPT, logit_bias=bias, **SCALARS).tokens[-2]
    direct = node.generate(PROMPT, logit_bias=bias, stop_tokens=[stop_token], **SCALARS)
    top = [list(token.top_logprobs) for token in direct.reply]
    expected = "stop", direct.tokens, direct.logprobs, top
    assert len(direct.tokens) > 10

    lists = {"logit_bias": {"4": 6.5, "1": False}, "stop_token_ids": [1, stop_token]}
    # A line's lists replace these, which would end it at once.
    flags = {"logit_bias": "2=100", "stop_token_id": direct.tokens[0], "stop": "no tokenizer"}
    line = {"tokens": PROMPT, "stop": []} | SCALARS | lists
    assert reply_of(*generate(tiny_llama, [line], **flags).results) == expected

    path = tmp_path / "bare.jsonl"
    path.write_text(f'{{"tokens": {PROMPT}}}')
    repeated = ["--logit-bias", "4=6.5", "--logit-bias=1=-inf", "--stop-token-id", str(stop_token)]
    options = {"model": tiny_llama, "requests": path, "json": True, "stop_token_id": 1} | SCALARS
    assert reply_of(*kvsafe("generate", *repeated, **options).results) == expected


def test_seeded_request_with_every_option_is_the_same_anywhere(generate, key_file, distilgpt2):
    lists = {"logit_bias": {"13": 2, "11": False}, "stop": ["e t", "."], "stop_token_ids": [198]}
    requests = [
        {"prompt": "Once upon a time" + " there was" * seed} | SCALARS | lists | {"seed": seed}
        for seed in range(4)
    ]

    def run(lines, **options):
        results = generate(distilgpt2, lines, **options).results
        return [(*reply_of(result), result["text"], result["stop_string"]) for result in results]

    batch = run(requests)
    assert any(reply[-1] for reply in batch)
    assert run(requests[1:2]) == batch[1:2]
    with PrefillProcess(distilgpt2, key_file) as prefill:
        assert run(requests[::-1], prefill=prefill) == batch[::-1]
        assert prefill.stop()["kv_bytes_sent_total"] > 0


def test_stop_string_cuts_the_text_across_tokens_and_characters(generate, distilgpt2):
    # The model repeats the pattern, in which most characters take several tokens.
    line = {"prompt": "猫と犬 [x,y] " * 6 + "猫", "max_tokens": 16}
    (whole,) = generate(distilgpt2, [line]).results
    assert whole["text"].startswith("と犬 [x,y] 猫")
    assert whole["stop_string"] is None

    stops = ["犬 [", "] 猫", "[x,y]"]
    near_miss = whole["text"][-2:] + "never"
    *cut, uncut = generate(distilgpt2, [line | {"stop": s} for s in [*stops, near_miss]]).results
    assert (uncut["reason"], uncut["text"]) == ("length", whole["text"])
    for stop, result in zip(stops, cut, strict=True):
        assert (result["reason"], result["stop_string"]) == ("stop", stop)
        assert result["text"] == whole["text"].partition(stop)[0]
        assert result["tokens"] == whole["tokens"][: len(result["tokens"])] != whole["tokens"]

    # Each of these means something to an argument parser.
    flags = [word for stop in ("--json", "%%", "{}", "[x,y]") for word in ("--stop", stop)]
    assert kvsafe("generate", *flags, model=distilgpt2, **line).stdout == "と犬 \n"


BAD_FIELDS = [
    ({"top_p": 0}, "above 0"),
    ({"top_p": 1e-60}, "above 0"),
    ({"min_p": 1.5}, "from 0 to 1"),
    ({"top_k": -2}, "found -2"),
    ({"top_k": 2.5}, "found 2.5"),
    ({"repetition_penalty": 0}, "from 0.01 to 100"),
    ({"presence_penalty": -3}, "from -2 to 2"),
    ({"frequency_penalty": [1]}, "found an array"),
    ({"top_logprobs": 21}, "from 0 to 20"),
    ({"logit_bias": [1]}, "found an array"),
    ({"logit_bias": {"one": 1}}, 'found "one"'),
    ({"logit_bias": {"1": 101}}, "found 101"),
    ({"logit_bias": {"1": True}}, "found true"),
    ({"logit_bias": {"1": {"2": 3}}}, "found an object"),
    ({"logit_bias": {"1": 1, "01": 2}}, "twice"),
    ({"logit_bias": {str(VOCAB_SIZE): 1}}, f"has {VOCAB_SIZE} tokens"),
    ({"logit_bias": dict.fromkeys(map(str, range(VOCAB_SIZE)), False)}, "bans all"),
    ({"stop": ""}, "0 bytes"),
    ({"stop": "text"}, "need a tokenizer"),
    ({"stop": [1]}, "found 1"),
    ({"stop": [["a"]]}, "found an array"),
    ({"stop": ["a"] * 65}, "limit of 64"),
    ({"stop_token_ids": 1}, "found 1"),
    ({"stop_token_ids": [VOCAB_SIZE]}, f"has {VOCAB_SIZE} tokens"),
    ({"stop_token_ids": [1] * 257}, "limit is 256"),
]


def test_bad_field_is_rejected_alone_with_its_cause(generate, tiny_llama):
    good = {"tokens": [3], "max_tokens": 2, "top_k": -1, "logit_bias": {}, "stop_token_ids": []}
    *bad, last = generate(tiny_llama, [*(good | fields for fields, _ in BAD_FIELDS), good]).results
    assert (last["state"], last["top_logprobs"]) == ("finished", [])
    for (_, words), result in zip(BAD_FIELDS, bad, strict=True):
        assert (result["state"], result["reason"]) == ("rejected", "invalid_argument")
        assert words in result["message"]


@pytest.mark.parametrize(
    ("flag", "value", "words"),
    [
        ("--top-p", "0", "above 0"),
        ("--min-p", "nan", "from 0 to 1"),
        ("--top-logprobs", "21", "from 0 to 20"),
        ("--logit-bias", "5", "such as 42=-5"),
        ("--logit-bias", "5=nan", "is nan"),
        ("--stop-token-id", "-1", "not a token id"),
        ("--stop", "", "0 bytes"),
        ("--stop", b"caf\xe9", "not UTF-8"),
    ],
)
def test_bad_flag_is_bad_usage_before_the_model_is_read(flag, value, words):
    outcome = kvsafe("generate", flag, value, model="no such folder", prompt="Hello")
    assert (outcome.status, outcome.stdout) == (2, "")
    assert words in outcome.stderr
