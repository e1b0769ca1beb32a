"""Through the command, bad input gets a clear error and harms no other request."""

import contextlib
import json
import random
import shutil
import socket
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch

import checkpoints
from checkpoints import CONTEXT_TOKENS, VOCAB_SIZE
from kvtools import harness
from kvtools.harness import PrefillProcess
from support import PATIENCE_S, Command, kvsafe, random_prompt

GOOD = {"tokens": random_prompt(20), "max_tokens": 4, "ignore_eos": True}
GOOD_LINE = json.dumps(GOOD).encode()


def assert_refused(outcome, *words):
    """Bad usage or configuration: status 2, and a message with these words in it."""
    assert (outcome.status, outcome.stdout) == (2, ""), outcome.stderr
    for word in words:
        assert str(word) in outcome.stderr


def assert_peer_refused(outcome, reason, *words):
    """The fault is in the configuration, so the status is 2, but the request has its result."""
    (result,) = outcome.results
    assert (outcome.status, result["state"], result["reason"]) == (2, "rejected", reason)
    for word in words:
        assert word in result["message"]


def replies(outcome):
    """What each request produced, without its timings."""
    fields = ("state", "reason", "tokens", "logprobs", "text")
    return [[result[field] for field in fields] for result in outcome.results]


def assert_only_the_middle_is_rejected(outcome, good_reply):
    assert (outcome.status, outcome.states) == (1, ["finished", "rejected", "finished"])
    assert replies(outcome)[::2] == [good_reply] * 2
    rejected = outcome.results[1]
    assert rejected["tokens"] == rejected["logprobs"] == []
    return rejected


@pytest.fixture
def good_reply(generate, tiny_llama):
    outcome = generate(tiny_llama, [GOOD])
    assert outcome.states == ["finished"]
    return replies(outcome)[0]


@pytest.fixture
def prefill(tiny_llama, key_file):
    with PrefillProcess(tiny_llama, key_file) as process:
        yield process


class TestRequests:
    @pytest.mark.parametrize("remote", [False, True], ids=["local", "disaggregated"])
    @pytest.mark.parametrize(
        ("tokens", "reason", "words"),
        [
            ([], "invalid_prompt", ["empty"]),
            ([5, VOCAB_SIZE], "invalid_prompt", ["position 1", VOCAB_SIZE]),
            ([2**32 - 1], "invalid_prompt", ["position 0", VOCAB_SIZE]),
            ([5] * (CONTEXT_TOKENS + 1), "context_exceeded", [CONTEXT_TOKENS + 1, CONTEXT_TOKENS]),
        ],
        ids=["empty", "id_just_out_of_range", "largest_id", "one_token_too_long"],
    )
    def test_bad_prompt_is_rejected_alone(
        self, request, generate, tiny_llama, good_reply, remote, tokens, reason, words
    ):
        prefill = request.getfixturevalue("prefill") if remote else None
        outcome = generate(tiny_llama, [GOOD, {"tokens": tokens}, GOOD], prefill=prefill)
        rejected = assert_only_the_middle_is_rejected(outcome, good_reply)
        assert rejected["reason"] == reason
        assert all(str(word) in rejected["message"] for word in words), rejected["message"]

    @pytest.mark.parametrize(
        "line",
        [
            b"not json",
            b'{"tokens": [1, 2',
            b'{"tokens": [1]} trailing',
            b"[1, 2]",
            b"{}",
            b'{"tokens": "1 2"}',
            b'{"tokens": [-1]}',
            b'{"tokens": [1.5]}',
            b'{"tokens": [4294967297]}',
            b'{"tokens": [1], "prompt": "both"}',
            b'{"tokens": [1], "max_tokens": -1}',
            b'{"tokens": [1], "temperature": -1}',
            b'{"tokens": [1], "temperature": 1e99}',
            b'{"tokens": [1], "tenant": 7}',
            b'{"tokens": [1], "tenant": "' + b"t" * 1025 + b'"}',
            b'{"prompt": "this checkpoint has no tokenizer"}',
            b"\xff\xfe\x00junk",
            b"[" * 200_000,
        ],
        ids=lambda line: ascii(line[:40]),
    )
    def test_malformed_line_is_rejected_alone(self, generate, tiny_llama, good_reply, line):
        outcome = generate(tiny_llama, b"\n".join([GOOD_LINE, line, GOOD_LINE]))
        assert assert_only_the_middle_is_rejected(outcome, good_reply)["message"]

    def test_bad_text_is_rejected_alone(self, generate, distilgpt2):
        prompts = [b"Hello", b"", b"caf\xe9", rb"\ud800", b"Hello"]
        lines = b"".join(b'{"prompt": "%s"}\n' % prompt for prompt in prompts)
        outcome = generate(distilgpt2, lines, max_tokens=3)
        assert outcome.status == 1
        assert outcome.states == ["finished", "rejected", "rejected", "rejected", "finished"]
        assert replies(outcome)[0] == replies(outcome)[-1]

    @pytest.mark.parametrize(("prompt", "word"), [(b"", "empty"), (b"caf\xe9", "UTF-8")])
    def test_bad_prompt_option_is_rejected(self, distilgpt2, prompt, word):
        outcome = kvsafe("generate", "--prompt", prompt, model=distilgpt2, json=True)
        (result,) = outcome.results
        assert (outcome.status, result["state"], result["reason"]) == (
            1,
            "rejected",
            "invalid_prompt",
        )
        assert word in result["message"]

    def test_file_may_have_a_bom_crlf_and_blank_lines(self, generate, tiny_llama, good_reply):
        content = (
            b"\xef\xbb\xbf" + GOOD_LINE + b"\r\n\r\n  \t\n\n" + GOOD_LINE + b"\r\n" + GOOD_LINE
        )
        outcome = generate(tiny_llama, content)
        assert (outcome.status, replies(outcome)) == (0, [good_reply] * 3)

    def test_prompt_too_long_for_the_prefill_pool_allocates_and_sends_nothing(
        self, generate, tiny_llama, key_file
    ):
        with PrefillProcess(tiny_llama, key_file, pool_tokens=96, allow_short_pool=True) as prefill:
            outcome = generate(tiny_llama, [{"tokens": random_prompt(150)}], prefill=prefill)
            totals = prefill.stop()

        assert (outcome.status, outcome.states) == (1, ["rejected"])
        assert all(number in outcome.results[0]["message"] for number in ("150", "96"))
        assert totals["requests_rejected_total"] == 1
        assert totals["pages_allocated_total"] == totals["kv_bytes_sent_total"] == 0


class TestCheckpoints:
    @pytest.fixture
    def model(self, tiny_llama, tmp_path):
        return shutil.copytree(tiny_llama, tmp_path / "model")

    @pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
    def test_missing_file_is_named(self, generate, model, name):
        (model / name).unlink()
        assert_refused(generate(model, [GOOD]), name)

    @pytest.mark.parametrize("size", [0, 5, 100, -3])
    @pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
    def test_truncated_file_is_named(self, generate, model, name, size):
        (model / name).write_bytes((model / name).read_bytes()[:size])
        assert_refused(generate(model, [GOOD]), name)

    @pytest.mark.parametrize(
        ("changes", "word"),
        [
            ({"model_type": "mamba", "architectures": ["MambaForCausalLM"]}, "mamba"),
            ({"rope_parameters": {"rope_type": "longrope", "rope_theta": 1e4}}, "longrope"),
            ({"hidden_act": "mish"}, "mish"),
            ({"num_hidden_layers": 4}, "layers.3"),
            ({"num_hidden_layers": 2}, "layers.2"),
            ({"intermediate_size": 132}, "132"),
            ({"num_key_value_heads": 0}, "num_key_value_heads"),
        ],
        ids=lambda value: value if isinstance(value, str) else "",
    )
    def test_unsupported_or_inconsistent_config_is_named(self, generate, model, changes, word):
        config = model / "config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | changes))
        assert_refused(generate(model, [GOOD]), word)

    def test_quantised_weights_are_named(self, generate, model):
        weights = safetensors.torch.load((model / "model.safetensors").read_bytes())
        weights["lm_head.weight"] = weights["lm_head.weight"].to(torch.int8)
        safetensors.torch.save_file(weights, model / "model.safetensors")
        assert_refused(generate(model, [GOOD]), "lm_head.weight", "I8")


class TestUsage:
    @pytest.mark.parametrize(
        ("options", "words"),
        [
            ({"no_such_option": True}, ["--no-such-option"]),
            ({"kv_dtype": "f8"}, ["f8"]),
            ({"threads": -1}, ["--threads"]),
            ({"prompt": "and a file of requests"}, ["--prompt", "--requests"]),
            ({"context": CONTEXT_TOKENS + 1}, [CONTEXT_TOKENS + 1, CONTEXT_TOKENS]),
            ({"pool_tokens": 96}, [96, CONTEXT_TOKENS]),
        ],
        ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
    )
    def test_bad_option_is_named(self, generate, tiny_llama, options, words):
        assert_refused(generate(tiny_llama, [GOOD], **options), *words)

    def test_missing_path_is_named(self, tiny_llama, tmp_path):
        missing = tmp_path / "missing"
        assert_refused(kvsafe("generate", model=missing, prompt="Hello"), missing)
        assert_refused(kvsafe("generate", model=tiny_llama, requests=missing), missing)
        listener = {"model": tiny_llama, "listen": "127.0.0.1:0"}
        assert_refused(kvsafe("prefill", key_file=missing, **listener), missing)

    def test_text_prompt_needs_a_tokenizer(self, tiny_llama):
        assert_refused(kvsafe("generate", model=tiny_llama, prompt="Hello"), "tokenizer.json")

    def test_empty_value_does_not_swallow_the_next_option(self, distilgpt2):
        outcome = kvsafe("generate", "--tenant=", "--prompt=", "--json", model=distilgpt2)
        assert [result["reason"] for result in outcome.results] == ["invalid_prompt"]

    def test_keygen_keeps_a_key_private_and_never_overwrites_one(self, tmp_path):
        path = harness.make_key(tmp_path / "key")
        key = path.read_bytes()
        assert path.stat().st_mode & 0o077 == 0
        assert_refused(kvsafe("keygen", path), path)
        assert path.read_bytes() == key


class TestPeers:
    def test_port_in_use_is_named_and_its_owner_unharmed(
        self, generate, tiny_llama, key_file, prefill, good_reply
    ):
        outcome = kvsafe("prefill", model=tiny_llama, key_file=key_file, listen=prefill.address)
        assert_refused(outcome, prefill.address, "in use")
        assert replies(generate(tiny_llama, [GOOD], prefill=prefill)) == [good_reply]

    def test_wrong_key_gets_nothing(self, generate, tiny_llama, prefill, tmp_path):
        other_key = harness.make_key(tmp_path / "other.key")
        outcome = generate(tiny_llama, [GOOD], prefill=prefill, key_file=other_key)
        assert_peer_refused(outcome, "authentication", "cluster key")
        totals = prefill.stop()
        assert totals["pages_allocated_total"] == totals["requests_rejected_total"] == 0

    def test_other_weights_of_the_same_shape_are_refused(self, generate, prefill, tmp_path):
        other = checkpoints.write(tmp_path / "other", checkpoints.llama(), seed=1)
        assert_peer_refused(generate(other, [GOOD], prefill=prefill), "mismatch", "model")
        assert prefill.stop()["pages_allocated_total"] == 0

    def test_another_kv_type_is_refused(self, generate, tiny_llama, prefill):
        outcome = generate(tiny_llama, [GOOD], prefill=prefill, kv_dtype="f32")
        assert_peer_refused(outcome, "mismatch", "kv_dtype", "f32", "f16")

    def test_unreachable_prefill_node_rejects_the_request(self, tiny_llama, key_file, tmp_path):
        requests = tmp_path / "requests.jsonl"
        requests.write_bytes(GOOD_LINE)
        with socket.socket() as reserved:
            reserved.bind(("127.0.0.1", 0))  # Ours, and not listening.
            address = "{}:{}".format(*reserved.getsockname())
            options = {"prefill": address, "key_file": key_file, "requests": requests}
            outcome = kvsafe("generate", model=tiny_llama, json=True, **options)

        (result,) = outcome.results
        assert (outcome.status, result["state"], result["reason"]) == (
            1,
            "rejected",
            "peer_unavailable",
        )
        assert address in result["message"]

    def test_prefill_node_whose_log_nobody_reads_goes_on_serving(
        self, generate, tiny_llama, key_file
    ):
        options = {"model": tiny_llama, "key_file": key_file, "listen": "127.0.0.1:0"}
        with Command("prefill", context=24, **options) as command:
            prefill = SimpleNamespace(address=command.process.stdout.readline().split()[-1])
            logged = [{"tokens": random_prompt(25)}] * 3000  # Several times what a pipe holds.
            outcome = generate(tiny_llama, [*logged, GOOD], prefill=prefill)
            assert outcome.states[-1] == "finished"
            command.process.terminate()
            assert command.process.wait(PATIENCE_S) == 0
            assert json.loads(command.process.stdout.read())["requests_rejected_total"] == 3000

    def test_strangers_hold_up_nobody(self, generate, tiny_llama, key_file, good_reply):
        greetings = [
            b"",
            b"GET / HTTP/1.1\r\n\r\n",
            b"\x16\x03\x01\x3f\xff",  # The start of a TLS record whose body never comes.
            random.Random(0).randbytes(4096),
        ]
        with (
            # A node that waited for a stranger would wait for longer than the test does.
            PrefillProcess(tiny_llama, key_file, peer_timeout_ms=2000 * PATIENCE_S) as prefill,
            contextlib.ExitStack() as strangers,
        ):
            host, port = prefill.address.split(":")
            for greeting in greetings * 25:
                stranger = strangers.enter_context(socket.create_connection((host, port)))
                stranger.sendall(greeting)

            assert replies(generate(tiny_llama, [GOOD], prefill=prefill)) == [good_reply]
            totals = prefill.stop()
        assert (totals["requests_finished_total"], totals["requests_rejected_total"]) == (1, 0)
