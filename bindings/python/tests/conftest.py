"""Fixtures for the package's tests. Importing the harness points the package at the build."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import kvsafe
from kvtools import harness


@pytest.fixture(scope="session")
def lacking():
    """Skips a test for want of a prerequisite, except in CI."""
    return pytest.fail if os.environ.get("CI") else pytest.skip


@pytest.fixture(scope="session")
def key(tmp_path_factory):
    path = tmp_path_factory.mktemp("key") / "cluster.key"
    kvsafe.generate_key(path)
    return path


@pytest.fixture(scope="session")
def listening(key):
    return kvsafe.Network(key, "127.0.0.1:0", transfer_threads=1, peer_timeout_ms=60_000)


@pytest.fixture(scope="session")
def dialling(listening):
    return replace(listening, listen_address=None)


@pytest.fixture(scope="session")
def real_checkpoint(lacking):
    try:
        return harness.fetch_model(harness.DISTILGPT2)
    except harness.HarnessError as error:
        lacking(str(error))


@pytest.fixture(scope="session")
def tiny_checkpoint(tmp_path_factory):
    """A random one-layer Llama, whose context is long enough that a reply can seem endless.

    Its last token's text takes three events.
    """
    import numpy as np
    from safetensors.numpy import save_file

    folder, width, vocab_size = tmp_path_factory.mktemp("tiny"), 32, 96
    config = {
        "model_type": "llama",
        "vocab_size": vocab_size,
        "hidden_size": width,
        "intermediate_size": width,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
        "max_position_embeddings": 1 << 18,
        "eos_token_id": 1,
    }
    (folder / "config.json").write_text(json.dumps(config))
    spellings = [*map(chr, range(ord("!"), ord("~") + 1)), "ab", "0123456789" * 30]
    tokenizer = {
        "model": {
            "type": "BPE",
            "vocab": {it: at for at, it in enumerate(spellings)},
            "merges": [],
        },
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
        "decoder": {"type": "ByteLevel"},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))

    layer = "model.layers.0"
    shapes = dict.fromkeys(["model.embed_tokens", "lm_head"], (vocab_size, width))
    shapes |= {f"{layer}.self_attn.{name}_proj": (width, width) for name in "qkvo"}
    shapes |= {f"{layer}.mlp.{name}_proj": (width, width) for name in ("gate", "up", "down")}
    random = np.random.default_rng(0)
    weights = {name: random.normal(0, 0.3, shape) for name, shape in shapes.items()}
    for name in ("model.norm", f"{layer}.input_layernorm", f"{layer}.post_attention_layernorm"):
        weights[name] = np.ones(width)
    tensors = {f"{name}.weight": weight.astype(np.float32) for name, weight in weights.items()}
    save_file(tensors, folder / "model.safetensors")
    return folder


@pytest.fixture(scope="session")
def with_cuda(lacking):
    """The variables that give a new process a GPU: the driver's double, or a real one."""
    if os.environ.get("KVSAFE_REAL_GPU"):
        return {}
    doubles = harness.BUILD / "tests/doubles"
    if not (doubles / "libcuda.so.1").exists():
        lacking("built without the double of the CUDA driver")
    return {"LD_LIBRARY_PATH": str(doubles)}


@pytest.fixture
def python(tmp_path):
    """Runs a new interpreter, which sees this package, and returns what it prints."""

    def run(*arguments, launcher=(), status=0, **variables):
        source = str(Path(kvsafe.__file__).parents[1])
        result = subprocess.run(
            [*launcher, sys.executable, *arguments],
            env=os.environ | {"PYTHONPATH": source} | variables,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert result.returncode == status, result.stderr
        assert "Traceback" not in result.stderr
        return result.stdout

    return run
