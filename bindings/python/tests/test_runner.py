"""A host's own kernels, written in Python."""

import numpy as np
import pytest

import kvsafe
from kvsafe import Code
from toy_engine import PATIENCE_S

VOCAB_SIZE, POISON = 50, 49


def summing_runner(**changes):
    """Its next token is the sum of all that it finds in the cache."""
    cache = np.zeros((16, 4, 1), np.float32)

    def answer(chunk):
        if POISON in chunk.tokens:
            return ValueError("poison")
        slots = (4 * np.asarray(chunk.page_tables[0])[:, None] + np.arange(4)).ravel()
        end = chunk.first_position + len(chunk.tokens)
        cache.reshape(-1)[slots[chunk.first_position : end]] = chunk.tokens
        token = int(cache.reshape(-1)[slots[:end]].sum()) % POISON
        return np.eye(VOCAB_SIZE, dtype=np.float32)[token] if chunk.wants_logits else None

    fields = {
        "run": lambda chunks: [answer(chunk) for chunk in chunks],
        "layout": kvsafe.Layout([kvsafe.Plane.adopt(cache, "page token")]),
        "model_id": "sum",
        "vocab_size": VOCAB_SIZE,
        "context_tokens": 64,
    }
    return kvsafe.Runner(**fields | changes)


def test_kv_that_one_runner_writes_is_read_by_another(listening, dialling):
    with (
        kvsafe.PrefillNode(summing_runner(), listening, chunk_tokens=3) as prefill,
        kvsafe.DecodeNode(summing_runner(stop_tokens=[14]), dialling) as node,
    ):
        node.add_prefill(prefill.info.address)
        request = node.generate(range(1, 8))
    assert request.tokens == [28, 7, 14]
    assert request.outcome.kv_bytes_verified == 6 * 4


def test_a_call_that_blocks_in_the_library_releases_the_gil():
    with kvsafe.DecodeNode(summing_runner()) as node:
        request = node.submit([1, 2], max_tokens=60)
        request.wait_accepted(PATIENCE_S)
        node.drain(timeout_ms=1000 * PATIENCE_S)  # Each step that it waits for needs the GIL.
        assert request.result(0).reason is Code.LENGTH


def test_an_exception_in_place_of_logits_fails_that_request_alone():
    with kvsafe.DecodeNode(summing_runner()) as node:
        good, bad = node.submit([1, 2], max_tokens=20), node.submit([POISON])
        assert (good.wait().reason, bad.wait().reason) == (Code.LENGTH, Code.RUNNER)


@pytest.mark.parametrize(
    ("run", "words"),
    [
        (lambda _: {}["a secret prompt"], "a secret prompt"),
        (lambda _: [], "shorter"),
        (lambda _: [None], "must be a tensor"),
        (lambda _: [np.zeros(VOCAB_SIZE - 1, np.float32)], "50 contiguous float32"),
        (lambda _: [np.zeros(VOCAB_SIZE)], "50 contiguous float32"),
    ],
)
def test_a_broken_runner_fails_its_step_and_tells_only_the_log(run, words, caplog):
    with kvsafe.DecodeNode(summing_runner(run=run)) as node:
        end = node.submit([1]).wait()
    assert end.reason is Code.RUNNER
    assert words in caplog.text
    assert words not in end.message


def test_a_runner_must_bring_its_memory():
    layout = kvsafe.Layout([kvsafe.Plane(kvsafe.DType.F32, head_size=1)], page_count=16)
    with pytest.raises(kvsafe.InvalidArgumentError, match="own tensors"):
        kvsafe.DecodeNode(summing_runner(layout=layout))
