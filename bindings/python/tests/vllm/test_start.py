"""What is wrong with a server's options must stop it from starting, with the reason."""

import pytest
from nodes import EngineError
from vllm.config import KVTransferConfig
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorRole
from vllm.engine.arg_utils import EngineArgs

from kvsafe.vllm import KVSafeConnector
from kvsafe.vllm._settings import read_settings

OURS = {"kv_connector": "KVSafeConnector", "kv_connector_module_path": "kvsafe.vllm"}
LISTEN = {"key_file": "cluster.key", "listen": "127.0.0.1:7000"}


@pytest.fixture(scope="module")
def config_with(checkpoint):
    def make(transfer=(), **options):
        transfer = KVTransferConfig(**OURS | {"kv_role": "kv_both"} | dict(transfer))
        arguments = EngineArgs(
            checkpoint("llama"), skip_tokenizer_init=True, kv_transfer_config=transfer, **options
        )
        return arguments.create_engine_config()

    return make


@pytest.mark.parametrize(
    ("role", "settings", "message"),
    [
        ("kv_both", {"lisen": "127.0.0.1:7000"}, "no setting 'lisen'"),
        ("kv_both", {"max_offers": "5"}, "max_offers must be of type int"),
        ("kv_both", {"max_offers": True}, "max_offers must be of type int"),
        ("kv_both", {"handoff_timeout_ms": 0}, "from 1 to 600000"),
        ("kv_both", {"listen": "127.0.0.1:7000"}, "needs key_file"),
        ("kv_both", LISTEN | {"listen": "0.0.0.0:7000"}, "cannot be 0.0.0.0"),
        ("kv_both", LISTEN | {"listen": "localhost:7000"}, "numeric"),
        ("kv_both", LISTEN | {"peers": ["127.0.0.1"]}, "not a network with ports"),
        ("kv_both", LISTEN | {"peers": ["127.0.0.1:9-8"]}, "not a network with ports"),
        ("kv_producer", {}, "needs listen alone"),
        ("kv_consumer", LISTEN, "needs peers alone"),
    ],
)
def test_bad_settings_are_named(config_with, role, settings, message):
    config = config_with({"kv_role": role, "kv_connector_extra_config": settings})
    with pytest.raises(ValueError, match=message):
        read_settings(config)


def test_each_worker_listens_on_its_own_port(config_with):
    settings = read_settings(config_with({"kv_connector_extra_config": LISTEN}))
    assert settings.network(3).listen_address == "127.0.0.1:7003"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pipeline_parallel_size": 2}, "pipeline parallelism"),
        ({"runner": "pooling"}, "the pooling runner"),
    ],
)
def test_what_cannot_be_guarded_is_named(config_with, options, message):
    with pytest.raises(ValueError, match=f"kvsafe cannot guard .*{message}"):
        KVSafeConnector(config_with(**options), KVConnectorRole.WORKER, None)


def test_a_draft_model_is_refused(config_with, checkpoint, monkeypatch):
    monkeypatch.setenv("KVSAFE_VLLM_GPU_RUNNER", "1")
    drafts = {"method": "draft_model", "model": checkpoint("llama"), "num_speculative_tokens": 2}
    with pytest.raises(ValueError, match="speculative decoding with draft_model"):
        KVSafeConnector(config_with(speculative_config=drafts), KVConnectorRole.WORKER, None)


def test_another_release_of_vllm_is_refused(config_with, monkeypatch):
    monkeypatch.setattr("vllm.__version__", "0.37.0")
    with pytest.raises(ValueError, match=r"vLLM 0\.37\.0 \(install 0\.36\.0\)"):
        KVSafeConnector(config_with(), KVConnectorRole.WORKER, None)


def test_another_scheduler_is_refused(cluster):
    with pytest.raises(EngineError, match=r"pass --scheduler-cls kvsafe\.vllm\.Scheduler"):
        cluster.guarded(scheduler_cls="vllm.v1.core.sched.scheduler.Scheduler")


def test_a_second_connector_is_refused(cluster):
    trusting = {"kv_connector": "TrustingConnector", "kv_connector_module_path": "trusting"}
    connectors = [each | {"kv_role": "kv_both"} for each in (OURS, trusting)]
    transfer = {
        "kv_connector": "MultiConnector",
        "kv_role": "kv_both",
        "kv_connector_extra_config": {"connectors": connectors},
    }
    with pytest.raises(EngineError, match="the only KV connector"):
        cluster.plain(kv_transfer_config=transfer)


def test_decode_ranks_that_cannot_share_the_heads_are_refused(cluster):
    with pytest.raises(EngineError, match="decode_tensor_ranks does not suit the model"):
        cluster.prefill(settings={"decode_tensor_ranks": 3})


def test_a_missing_key_is_named(cluster, tmp_path):
    with pytest.raises(EngineError, match=r"absent\.key"):
        cluster.decode(settings={"key_file": str(tmp_path / "absent.key")})
