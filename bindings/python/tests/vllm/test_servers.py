"""Two real servers behind vLLM's proxy, beside one without the connector, on a real model.

They have vLLM's default policy, which fails a request whose KV does not arrive.
"""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from nodes import FOR_DECODE, PATIENCE_S
from servers import proxy_server, vllm_server

from kvtools.harness import SMOLLM2, HarnessError, fetch_model, wait_until

STORY = (
    "The lighthouse keeper wrote down every ship that passed, with its flag, its cargo and the "
    "hour. In the winter the lamp burned for sixteen hours a night, and the supply boat came only "
    "when the sea allowed. "
)


@pytest.fixture(scope="module")
def servers(tmp_path_factory, key_file):
    try:
        model = fetch_model(SMOLLM2)
    except HarnessError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    logs = tmp_path_factory.mktemp("servers")
    with ExitStack() as stack:

        def start(name, *arguments, **settings):
            return stack.enter_context(vllm_server(model, logs / name, *arguments, **settings))

        alone = start("alone")
        prefill = start("prefill", "kv_producer", key_file=key_file, listen="127.0.0.1:0")
        decode = start("decode", "kv_consumer", key_file=key_file, peers=["127.0.0.1:1024-65535"])
        proxy = stack.enter_context(proxy_server(prefill, decode, logs / "proxy"))
        for server in (alone, prefill, decode, proxy):
            server.wait_until_ready()
        yield SimpleNamespace(alone=alone, prefill=prefill, decode=decode, proxy=proxy)


@pytest.fixture(autouse=True)
def audit(servers):
    yield
    for server in (servers.prefill, servers.decode):
        wait_until(lambda server=server: server.metric("kv_cache_usage_perc") == 0, PATIENCE_S)
        assert server.metric("kvsafe_violations_total") == 0


def text_of(server, prompt, **body):
    response = server.post("completions", prompt=prompt, max_tokens=16, **body)
    return response.raise_for_status().json()["choices"][0]["text"]


def offer(servers, prompt):
    response = servers.prefill.post(
        "completions", prompt=prompt, max_tokens=1, kv_transfer_params=FOR_DECODE
    )
    return response.json()["kv_transfer_params"]


def test_concurrent_completions_are_one_servers(servers):
    prompts = ["The capital of France is", *(f"Log {n}. {STORY * n}One day" for n in (1, 2, 4))]
    before = servers.decode.metric("kvsafe_received_total")
    with ThreadPoolExecutor() as pool:
        texts = list(pool.map(lambda prompt: text_of(servers.proxy, prompt), prompts))
    assert texts == [text_of(servers.alone, prompt) for prompt in prompts]
    assert "Paris" in texts[0]
    assert servers.decode.metric("kvsafe_received_total") - before == len(prompts)


def test_a_streamed_chat_of_two_turns_is_one_servers(servers):
    messages, before = [], servers.decode.metric("kvsafe_received_total")
    for question in (f"{STORY}What did the keeper write down?", "And when did the boat come?"):
        messages.append({"role": "user", "content": question})
        body = {"messages": messages, "max_tokens": 20}
        lines = servers.proxy.post("chat/completions", stream=True, **body).text.splitlines()
        chunks = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
        text = "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks)
        expected = servers.alone.post("chat/completions", **body).json()["choices"][0]["message"]
        assert text == expected["content"] != ""
        messages.append({"role": "assistant", "content": text})
    assert servers.decode.metric("kvsafe_received_total") - before == 2


def test_another_prompts_kv_gives_an_error_and_no_text(servers):
    params = offer(servers, "A placeholder")
    response = servers.decode.post(
        "completions", prompt=f"Ours. {STORY}", kv_transfer_params=params
    )
    assert response.status_code == 500
    assert "choices" not in response.json()


def test_a_request_that_the_decode_server_rejects_frees_the_prefill_servers_blocks(servers):
    params = offer(servers, STORY)
    assert servers.prefill.metric("kv_cache_usage_perc") > 0
    response = servers.decode.post(
        "completions", prompt=STORY, max_tokens=5000, kv_transfer_params=params
    )
    assert response.status_code == 400
    # The audit's patience is far shorter than the offer's life.


def test_a_client_that_leaves_in_mid_reply_frees_both_servers(servers):
    body = {"model": "model", "prompt": f"Gone. {STORY}", "max_tokens": 900, "ignore_eos": True}
    before = servers.decode.metric("generation_tokens_total")
    with servers.proxy.http.stream(
        "POST", "/v1/completions", json=body | {"stream": True}
    ) as reply:
        assert next(reply.iter_lines()).startswith("data: {")
    wait_until(lambda: servers.decode.metric("kv_cache_usage_perc") == 0, PATIENCE_S)
    assert servers.decode.metric("generation_tokens_total") - before < 900
