"""Runs `vllm serve`, and vLLM's own prefill/decode proxy, on loopback."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress

import httpx

from kvtools.harness import flags

START_PATIENCE_S = 600
DIES_WITH_US = ("setpriv", "--pdeathsig", "TERM")


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    def __init__(self, command, log, health):
        self.port, self._log, self._health = _free_port(), log, health
        self.http = httpx.Client(
            base_url=f"http://127.0.0.1:{self.port}", timeout=120, trust_env=False
        )
        with log.open("w") as output:
            self._process = subprocess.Popen(
                [*DIES_WITH_US, sys.executable, *command, *flags(host="127.0.0.1", port=self.port)],
                stdout=output,
                stderr=subprocess.STDOUT,
                # The proxy's client would obey an HTTP proxy's settings.
                env=os.environ | {"no_proxy": "*", "HF_HUB_OFFLINE": "1"},
                start_new_session=True,
            )

    def wait_until_ready(self):
        deadline = time.monotonic() + START_PATIENCE_S
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if self.http.get(self._health).is_success:
                    return
            time.sleep(0.5)
        raise AssertionError(f"the server did not start:\n{self._log.read_text()}")

    def post(self, path, **body):
        return self.http.post(f"/v1/{path}", json={"model": "model", "temperature": 0} | body)

    def metric(self, name):
        text = self.http.get("/metrics").text
        (value,) = re.findall(rf"^vllm:{name}{{.*}} (\S+)$", text, re.MULTILINE)
        return float(value)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.http.close()
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def vllm_server(model, log, role=None, **settings):
    options = flags(
        served_model_name="model",
        dtype="float32",
        block_size=32,
        max_model_len=1024,
        max_num_batched_tokens=128,
        max_num_seqs=8,
        kv_cache_memory_bytes=256 << 20,
        kernel_config=json.dumps({"enable_jit_warmup": False}),
    )
    if role is not None:
        transfer = {
            "kv_connector": "KVSafeConnector",
            "kv_connector_module_path": "kvsafe.vllm",
            "kv_role": role,
            "kv_connector_extra_config": settings,
        }
        options += flags(kv_transfer_config=json.dumps(transfer))
    command = ["-m", "vllm.entrypoints.cli.main", "serve", str(model), "--enforce-eager", *options]
    return Server(command, log, "/health")


def proxy_server(prefill, decode, log):
    options = flags(
        prefiller_host="127.0.0.1",
        prefiller_port=prefill.port,
        decoder_host="127.0.0.1",
        decoder_port=decode.port,
    )
    return Server([os.environ["KVSAFE_VLLM_PROXY"], *options], log, "/healthcheck")
