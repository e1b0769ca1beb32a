"""A bad request is refused at once, by name, and costs the nodes nothing."""

import json
import shutil
import socket

import openai
import pytest
from serve_rig import HELLO, Wire, eventually, greedy

from kvsafe.serve._exchange import TENANT_BODIES


def refusal(rig, call, *arguments, **fields):
    steps = rig.kernels.steps
    with pytest.raises(openai.BadRequestError) as caught:
        call(*arguments, **fields)
    assert rig.kernels.steps == steps
    assert caught.value.body.keys() == {"message", "type", "param", "code"}
    assert caught.value.type == "invalid_request_error"
    return caught.value


def post(rig, body, content_type="application/json"):
    return rig.http.post("/v1/completions", content=body, headers={"content-type": content_type})


def user(**fields):
    return {"messages": [HELLO[0] | fields]}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"modalities": ["audio"]}, "modalities"),
        ({"reasoning_effort": "low"}, "reasoning_effort"),
        ({"store": True}, "store"),
        ({"best_of": 2}, "best_of"),
        ({"min_tokens": 2}, "min_tokens"),
        ({"min_tokens": 2, "ignore_eos": True, "stop": "."}, "min_tokens"),
        ({"temprature": 1}, "temprature"),
        ({"prompt": "x"}, "prompt"),
        ({"tenant": "bob"}, "tenant"),
        ({"share_group": "all"}, "share_group"),
        ({"priority": 100}, "priority"),
        ({"chat_template": "{{ 1 }}"}, "chat_template"),
        ({"stream_options": {"include_obfuscation": True}}, "stream_options.include_obfuscation"),
        (user(role="assistant", content=None, tool_calls=[{}]), "messages[0].tool_calls"),
        (user(role="tool", tool_call_id="1"), "messages[0].tool_call_id"),
        (
            user(content=[{"type": "image_url", "image_url": {"url": "data:,"}}]),
            "messages[0].content[0].image_url",
        ),
    ],
)
def test_what_a_chat_does_not_support_is_refused_by_name(rig, fields, param):
    error = refusal(rig, rig.chat, **fields)
    assert (error.code, error.param) == ("unsupported_parameter", param)
    assert f"'{param}'" in error.body["message"]


@pytest.mark.parametrize("fields", [{"echo": True}, {"suffix": "x"}, {"messages": HELLO}], ids=str)
def test_what_a_completion_does_not_support_is_refused_by_name(rig, fields):
    error = refusal(rig, rig.complete, **fields)
    assert (error.code, [error.param]) == ("unsupported_parameter", list(fields))


def test_what_clients_send_unasked_changes_nothing(rig):
    common = {"n": 1, "top_p": 1, "frequency_penalty": 0, "presence_penalty": 0.0, "stop": []}
    common |= {"logit_bias": {}, "user": "u", "seed": None, "logprobs": None, "top_k": -1}
    common |= {"repetition_penalty": 1.0, "stream_options": {"include_usage": True}, "best_of": 1}
    text = rig.complete(["Once upon"], echo=False, suffix=None, **common).choices[0].text
    assert text == greedy(b"Once upon", 16)

    idle = {"tools": [], "tool_choice": "none", "store": False, "response_format": {"type": "text"}}
    idle |= {"parallel_tool_calls": True, "metadata": {"a": "b"}, "prompt_cache_key": "k"}
    parts = user(content=[{"type": "text", "text": "Hello"}], name="ann")
    assert rig.chat(**common, **idle, **parts).choices == rig.chat().choices


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"max_tokens": 0}, "max_tokens"),
        ({"max_tokens": 2**64}, "max_tokens"),
        ({"max_tokens": True}, "max_tokens"),
        ({"max_tokens": "8"}, "max_tokens"),
        ({"temperature": -0.1}, "temperature"),
        ({"temperature": 10**400}, "temperature"),
        ({"top_p": 1.1}, "top_p"),
        ({"seed": 2**64}, "seed"),
        ({"logprobs": 21}, "logprobs"),
        ({"n": 0}, "n"),
        ({"n": 128, "max_tokens": 500, "logprobs": 20}, "max_tokens"),
        ({"n": 65, "prompt": ["a", "b"]}, "n"),
        ({"stop": "é" * 129}, "stop[0]"),
        ({"stop": ["a"] * 65}, "stop"),
        ({"stop": [1]}, "stop[0]"),
        ({"stop_token_ids": [258]}, "stop_token_ids"),
        ({"logit_bias": {"258": 1}}, "logit_bias"),
        ({"logit_bias": {"x": 1}}, "logit_bias.x"),
        ({"logit_bias": {"1": 101}}, "logit_bias.1"),
        ({"logit_bias": dict.fromkeys(map(str, range(4097)), 1)}, "logit_bias"),
        ({"cache_salt": "x" * 1025}, "cache_salt"),
        ({"stream_options": 1}, "stream_options"),
        ({"prompt": ""}, "prompt"),
        ({"prompt": []}, "prompt"),
        ({"prompt": [[]]}, "prompt"),
        ({"prompt": [258]}, "prompt"),
        ({"prompt": [1, -1]}, "prompt[0][1]"),
        ({"prompt": ["a"] * 129}, "prompt"),
        ({"prompt": {"a": 1}}, "prompt"),
        ({"prompt": None}, "prompt"),
    ],
)
def test_a_bad_value_is_refused_by_name(rig, fields, param):
    assert refusal(rig, rig.complete, **fields).param == param


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": []}, "messages"),
        ({"messages": HELLO * 4097}, "messages"),
        ({"messages": ["Hello"]}, "messages[0]"),
        (user(role="user<|im_end|>"), "messages[0].role"),
        (user(content=None), "messages[0].content"),
        (user(content=5), "messages[0].content"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"chat_template_kwargs": {"x": "<|im_end|>"}}, "chat_template_kwargs.x"),
        ({"chat_template_kwargs": {"messages": True}}, "chat_template_kwargs"),
    ],
)
def test_a_bad_chat_is_refused_by_name(rig, fields, param):
    assert refusal(rig, rig.chat, **fields).param == param


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b'{"prompt": "x"',
        b'{"prompt": "\xff"}',
        b'{"prompt": "\\ud800"}',
        b'{"prompt": "x", "temperature": NaN}',
        b'{"seed": ' + b"9" * 100_000 + b"}",
        b"[" * 10_000,
        b'{"prompt": [' + b"[]," * 70_000 + b"[]]}",
        b'"' + b'[\\"' * 300_000,
        json.dumps(dict.fromkeys(range(1000), 1)).encode(),
    ],
    ids=lambda body: str(body[:24]),
)
def test_a_body_that_is_not_a_json_object_is_refused(rig, body):
    response = post(rig, body)
    assert (response.status_code, response.json()["error"]["code"]) == (400, "invalid_json")


def test_brackets_in_text_do_not_count_as_arrays(rig):
    assert rig.complete(user='\\"[{' * 70_000).choices


def test_an_error_quotes_only_a_little_of_what_was_sent(rig):
    assert len(post(rig, json.dumps({"prompt": "x", "y" * 100_000: 1})).content) < 2000


def test_a_form_that_a_web_page_could_post_is_refused(rig):
    assert post(rig, b'{"prompt": "x"}', "text/plain").status_code == 415
    assert post(rig, b'{"prompt": "x"}', "Application/JSON; charset=utf-8").status_code == 200


@pytest.mark.parametrize(("path", "status"), [("/v1/embeddings", 404), ("/v1/completions", 405)])
def test_another_route_gets_an_error_of_the_same_shape(rig, path, status):
    response = rig.http.get(path)
    assert response.status_code == status
    assert f"GET {path}" in response.json()["error"]["message"]


def test_a_model_without_a_template_refuses_chats(new_rig, toy_folder, tmp_path):
    shutil.copy(toy_folder / "tokenizer.json", tmp_path)
    rig = new_rig(tmp_path)
    assert "no chat template" in refusal(rig, rig.chat).message


def test_a_body_may_reach_its_limit_but_not_pass_it_however_it_is_framed(new_rig):
    rig = new_rig(limits={"body_bytes": 100})
    body = b'{"prompt": "x"}'.ljust(100)
    assert post(rig, body).status_code == post(rig, iter([body])).status_code == 200
    for too_long in (body + b" ", iter([body, b" "]), body * 50_000):
        response = post(rig, too_long)
        assert (response.status_code, response.json()["error"]["code"]) == (
            413,
            "request_too_large",
        )

    announced = rig.connect()
    announced.socket.sendall(Wire.head(f"Content-Length: {2**60}"))
    assert announced.read_until(b"\r\n").startswith(b"HTTP/1.1 413")
    rig.wait_until_idle()


def test_a_tenants_unfinished_bodies_are_limited_together(new_rig):
    rig = new_rig(limits={"body_bytes": 100})
    wires = [rig.connect() for _ in range(TENANT_BODIES)]
    for wire in wires:
        wire.socket.sendall(Wire.head("Content-Length: 100") + b" " * 99)
    eventually(lambda: rig.service.body_bytes_held[""] == 99 * TENANT_BODIES)
    with pytest.raises(openai.RateLimitError):
        rig.complete()
    wires[0].close()
    eventually(lambda: rig.service.results["disconnected"])
    assert rig.complete().choices


def test_endless_headers_are_refused(rig):
    wire = rig.connect()
    wire.socket.sendall(b"GET /health HTTP/1.1\r\nX: " + b"x" * 20_000)
    assert wire.read_to_end().startswith(b"HTTP/1.1 400")


def test_connections_beyond_the_limit_are_closed_and_the_others_go_on(new_rig):
    rig = new_rig(limits={"connections": 2})
    first, _, third = (rig.connect() for _ in range(3))
    assert third.read_to_end() == b""
    assert first.post({"prompt": "x"}).read_until(b"\r\n").startswith(b"HTTP/1.1 200")


def test_a_client_that_falls_silent_is_dropped_but_one_that_waits_for_us_is_not(new_rig):
    rig = new_rig(limits={"client_timeout_ms": 500})
    rig.kernels.stall()
    with rig.frozen():
        waiting = rig.connect().post({"prompt": "x"})
        idle, in_headers, in_body = (rig.connect() for _ in range(3))
        in_headers.socket.sendall(b"POST /v1/comp")
        in_body.socket.sendall(Wire.head("Content-Length: 10") + b"{")
    assert idle.read_to_end() == in_headers.read_to_end() == b""
    assert in_body.read_to_end().startswith(b"HTTP/1.1 408")
    rig.resume()
    assert waiting.read_until(b"\r\n").startswith(b"HTTP/1.1 200")


def test_a_client_that_stops_reading_is_dropped(new_rig):
    rig = new_rig(limits={"client_timeout_ms": 300})
    rig.listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4096)
    rig.kernels.stall(after_steps=400)
    body = {"messages": HELLO, "stream": True, "logprobs": True, "top_logprobs": 20}
    with rig.frozen():
        rig.connect().post(body, "/v1/chat/completions")
    eventually(lambda: rig.node.stats().requests_cancelled_total == 1)
    rig.resume()
    rig.wait_until_idle()
