"""The command on a GPU: an emulated one, or with KVSAFE_REAL_GPU set, a real one."""

import ctypes
import os

import pytest
import torch
from transformers import AutoModelForCausalLM

import checkpoints
from kvtools import harness
from support import kvsafe, lacking, random_prompt

IS_REAL = bool(os.environ.get("KVSAFE_REAL_GPU"))
DOUBLES = harness.BUILD / "tests/doubles"
LENGTHS = [1, 17, 600, 2100] if IS_REAL else [1, 17, 40]
ON_GPU = {"device": "cuda:0"}
REQUESTS = [
    {"tokens": random_prompt(length), "max_tokens": 3, "ignore_eos": True} for length in LENGTHS
]


@pytest.fixture
def gpu(monkeypatch):
    if not IS_REAL:
        if not (DOUBLES / "libnccl.so.2").exists():
            lacking("built without CUDA or NCCL")
        monkeypatch.setenv("LD_LIBRARY_PATH", str(DOUBLES))
    # NCCL lets two processes share a GPU only if it takes them for two hosts.
    monkeypatch.setenv("NCCL_HOSTID", "decode")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("NCCL_NET", "Socket")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    config = checkpoints.llama(num_hidden_layers=2, max_position_embeddings=LENGTHS[-1] + 3)
    return checkpoints.write(tmp_path_factory.mktemp("model"), config, dtype=torch.bfloat16)


def start_prefill(model, key_file, **options):
    launcher = ["env", "NCCL_HOSTID=prefill"]
    return harness.PrefillProcess(model, key_file, launcher=launcher, **ON_GPU, **options)


def replies(outcome):
    assert outcome.status == 0, outcome.stdout + outcome.stderr
    return [(result["tokens"], result["logprobs"]) for result in outcome.results]


@pytest.mark.parametrize(("kv_dtype", "tolerance"), [("f16", 0.02), ("bf16", 0.2)])
def test_log_probabilities_agree_with_transformers(gpu, model, generate, kv_dtype, tolerance):
    reference = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    outcome = generate(model, REQUESTS, kv_dtype=kv_dtype, **ON_GPU)
    for request, (tokens, logprobs) in zip(REQUESTS, replies(outcome), strict=True):
        with torch.no_grad():
            logits = reference(torch.tensor([request["tokens"] + tokens[:-1]])).logits[0, -3:]
        expected = logits.log_softmax(-1)
        assert logprobs == pytest.approx(expected[range(3), tokens].tolist(), abs=tolerance)
        assert logprobs == pytest.approx(expected.max(-1).values.tolist(), abs=tolerance)


@pytest.mark.parametrize(
    ("transport", "reported"), [("auto", "cuda-ipc"), ("tcp", "tcp"), ("nccl", "nccl")]
)
def test_a_hand_off_between_processes_is_exact(gpu, model, generate, key_file, transport, reported):
    expected = replies(generate(model, REQUESTS, chunk_tokens=11, **ON_GPU))
    with start_prefill(model, key_file, transport=transport) as prefill:
        outcome = generate(model, REQUESTS, prefill=prefill, transport=transport, **ON_GPU)
        assert replies(outcome) == expected
        assert outcome.results[-1]["transport"] == reported
        assert prefill.stop()["pages_in_use"] == 0


def test_nccl_needs_a_pool_on_a_gpu(gpu, model, key_file):
    listen = "127.0.0.1:0"
    outcome = kvsafe("prefill", model=model, key_file=key_file, listen=listen, transport="nccl")
    assert (outcome.status, "needs a pool on a GPU" in outcome.stderr) == (2, True)


def has_driver():
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


@pytest.mark.skipif(has_driver(), reason="this machine has a driver")
def test_without_a_driver_it_says_why(model, generate):
    outcome = generate(model, REQUESTS, **ON_GPU)
    assert outcome.status == 2
    assert "the cuda module" in outcome.stderr
    assert "NVIDIA's driver" in outcome.stderr


def test_nccl_between_two_processes_on_one_gpu_is_refused_for_good(
    gpu, model, generate, key_file, monkeypatch
):
    with start_prefill(model, key_file, transport="nccl") as prefill:
        monkeypatch.setenv("NCCL_HOSTID", "prefill")
        outcome = generate(model, REQUESTS[-1:], prefill=prefill, transport="nccl", **ON_GPU)
    assert outcome.results[0]["reason"] == "mismatch"
    assert "one GPU" in outcome.results[0]["message"]
