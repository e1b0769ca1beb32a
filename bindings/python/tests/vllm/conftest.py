import json
import os

import pytest

# vLLM reads these as it is imported.
os.environ |= {
    "CUDA_VISIBLE_DEVICES": "",
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "TRITON_INTERPRET": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": "1",
}
os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")

import models
from nodes import BLOCK_TOKENS, Node

import kvsafe
import kvtools.harness  # noqa: F401  It finds the library that has been built.

# PyTorch's network threads keep an idle engine slightly busy.
MAX_IDLE_NODES = 10


@pytest.fixture(scope="session")
def key_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("key") / "cluster.key"
    kvsafe.generate_key(path)
    return str(path)


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return lambda name: str(models.write(folder / name, name))


@pytest.fixture(scope="session")
def idle_nodes():
    nodes = {}
    yield nodes
    assert {node.stop() for node in nodes.values()} <= {0}


class Cluster:
    """Lends engines to a test. Those with the same options serve one test after another."""

    def __init__(self, idle_nodes, checkpoint, key_file):
        self._idle, self._checkpoint, self._key_file = idle_nodes, checkpoint, key_file
        self._lent = {}

    def plain(self, model="llama", **options):
        """vLLM without the connector."""
        options = {
            "model": self._checkpoint(model),
            "dtype": "float32",
            "skip_tokenizer_init": True,
            "enforce_eager": True,
            "async_scheduling": False,
            "block_size": BLOCK_TOKENS,
            "max_model_len": 512,
            "max_num_batched_tokens": 96,
            "max_num_seqs": 8,
            "kv_cache_memory_bytes": 32 << 20,
            "num_gpu_blocks_override": 64,
            "kernel_config": {"enable_jit_warmup": False},
        } | options
        key = json.dumps(options, sort_keys=True)
        if key not in self._lent:
            self._lent[key] = self._idle.pop(key, None) or Node(options)
            self._lent[key].start_afresh()
        return self._lent[key]

    def guarded(self, model="llama", role="kv_both", policy="recompute", settings=(), **options):
        transfer = {
            "kv_connector": "KVSafeConnector",
            "kv_connector_module_path": "kvsafe.vllm",
            "kv_role": role,
            "kv_load_failure_policy": policy,
            "kv_connector_extra_config": dict(settings),
        }
        return self.plain(model, kv_transfer_config=transfer, **options)

    def trusting(self):
        """vLLM with a connector that checks nothing."""
        transfer = {
            "kv_connector": "TrustingConnector",
            "kv_connector_module_path": "trusting",
            "kv_role": "kv_consumer",
        }
        return self.plain(kv_transfer_config=transfer)

    def prefill(self, model="llama", settings=(), **options):
        settings = {"key_file": self._key_file, "listen": "127.0.0.1:0"} | dict(settings)
        return self.guarded(model, "kv_producer", settings=settings, **options)

    def decode(self, model="llama", settings=(), **options):
        settings = {"key_file": self._key_file, "peers": ["127.0.0.1:1024-65535"]} | dict(settings)
        return self.guarded(model, "kv_consumer", settings=settings, **options)

    def expected(self, prompt, max_tokens=12, model="llama"):
        """The reply of plain vLLM, to this request alone."""
        node = self.plain(model)
        tokens = node.answer("expected", prompt, max_tokens).tokens
        node.settle()
        node.start_afresh()
        return tokens

    def audit(self):
        """Every block and page must have come back."""
        try:
            for key, node in list(self._lent.items()):
                if node.process.is_alive():
                    node.settle()
                    assert node.leftovers() == {}
                    self._idle[key] = self._lent.pop(key)
            while len(self._idle) > MAX_IDLE_NODES:
                assert self._idle.pop(next(iter(self._idle))).stop() == 0
        finally:
            for node in self._lent.values():
                node.kill()


@pytest.fixture
def cluster(idle_nodes, checkpoint, key_file):
    cluster = Cluster(idle_nodes, checkpoint, key_file)
    yield cluster
    cluster.audit()
