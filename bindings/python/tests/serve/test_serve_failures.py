"""Nothing that failed looks like a success, and a client that leaves takes its work with it."""

import json
import logging
import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from serve_rig import CONTEXT_TOKENS, HELLO_TOKENS, PATIENCE_S, eventually, greedy

from kvsafe.serve import _formats

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
LONG = {"prompt": "x" * 200, "max_tokens": 200}


def cancelled(rig):
    return tuple(node.stats().requests_cancelled_total for node in (rig.node, rig.prefill))


@both_ways
@pytest.mark.parametrize(
    ("options", "limit"),
    [({}, CONTEXT_TOKENS), ({"prefill_pool": 128}, 128), ({"tenant_pool_tokens": 64}, 64)],
    ids=["context", "prefill_pool", "quota"],
)
def test_an_oversized_prompt_is_a_400_and_touches_no_page(new_rig, stream, options, limit):
    rig = new_rig(**options)
    with pytest.raises(openai.BadRequestError) as caught:
        rig.complete("x" * (limit + 1), stream=stream)
    error = caught.value
    assert (error.code, error.param) == ("context_length_exceeded", "prompt")
    assert str(limit) in error.message
    assert str(limit + 1) in error.message
    assert "127.0.0.1" not in error.message
    for stats in (rig.node.stats(), rig.prefill.stats()):
        assert stats.pages_allocated_total == stats.kv_bytes_sent_total == 0
    assert rig.complete("x" * limit, max_tokens=1).choices[0].text == greedy(b"x" * limit, 1)


def test_one_oversized_prompt_refuses_its_whole_batch(new_rig):
    rig = new_rig()
    rig.prefill_kernels.stall()
    with pytest.raises(openai.BadRequestError, match="513 tokens"):
        rig.complete(["fits", "x" * (CONTEXT_TOKENS + 1)], stream=True)
    eventually(lambda: cancelled(rig) == (1, 1))


@both_ways
def test_overload_is_a_429_that_the_client_can_retry(new_rig, stream):
    rig = new_rig(max_requests=1)
    rig.kernels.stall()
    first = rig.complete(stream=True)
    with pytest.raises(openai.RateLimitError) as caught:
        rig.complete(stream=stream)
    assert caught.value.response.headers["retry-after"] == "1"
    rig.resume()
    assert list(first)[-1].choices[0].finish_reason == "length"
    assert rig.complete().choices


def test_the_status_line_waits_for_both_nodes_but_not_for_a_token(new_rig):
    rig = new_rig(relayed=True)
    rig.relay.open.clear()
    rig.prefill_kernels.stall()
    wire = rig.connect().post(LONG | {"stream": True})
    eventually(lambda: rig.prefill.stats().requests_active)
    assert wire.has_heard_nothing()
    rig.relay.open.set()
    assert wire.read_until(b"\r\n\r\n").startswith(b"HTTP/1.1 200")
    assert rig.kernels.steps == 0


def test_a_failure_in_mid_stream_is_an_error_event_and_an_unfinished_body(rig):
    rig.say(1, [*b"ab", RuntimeError()])
    body = {"prompt": "x", "stream": True, "stream_options": {"include_usage": True}}
    received = rig.connect().post(body | {"temperature": 0}).read_to_end()
    lines = [line for line in received.splitlines() if line.startswith(b"data: ")]
    *chunks, last = [json.loads(line[6:]) for line in lines]
    pieces = [(it["choices"][0]["text"], it["choices"][0]["finish_reason"]) for it in chunks]
    assert pieces == [("a", None), ("b", None)]
    assert (last["error"]["type"], last["error"]["code"]) == ("server_error", "runner")
    assert not received.endswith(b"\r\n0\r\n\r\n")


@both_ways
def test_the_official_client_raises_for_a_failure_after_some_tokens(rig, stream):
    rig.say(len(HELLO_TOKENS), [*b"ab", RuntimeError()])
    with pytest.raises(openai.APIError if stream else openai.InternalServerError) as caught:
        list(rig.chat(stream=stream))
    assert caught.value.code == "runner"


def test_no_choice_is_called_finished_if_another_fails(rig):
    rig.say(40, [*b"abc", RuntimeError()])
    body = {"prompt": ["x", "y" * 40], "max_tokens": 8, "stream": True}
    received = rig.connect().post(body).read_to_end()
    assert b'"error"' in received
    assert received.count(b'"finish_reason"') == received.count(b'"finish_reason":null') > 0


@both_ways
def test_losing_the_prefill_node_fails_its_request_and_the_server_is_not_ready(new_rig, stream):
    rig = new_rig(relayed=True)
    assert rig.http.get("/ready").status_code == 200
    rig.prefill_kernels.stall()
    wire = rig.connect().post(LONG | {"stream": stream})
    assert rig.prefill_kernels.stalled.wait(PATIENCE_S)
    rig.relay.close()
    received = wire.read_until(b'"code":"peer_unavailable"')
    assert received.startswith(b"HTTP/1.1 200" if stream else b"HTTP/1.1 503")
    assert b"finish_reason" not in received
    assert b"127.0.0.1" not in received
    assert (rig.http.get("/health").status_code, rig.http.get("/ready").status_code) == (200, 503)
    with pytest.raises(openai.InternalServerError) as caught:
        rig.complete(stream=stream)
    assert (caught.value.status_code, caught.value.response.headers["retry-after"]) == (503, "1")


def test_a_deadline_is_a_504(new_rig):
    rig = new_rig(limits={"request_timeout_ms": 50})
    rig.kernels.stall()
    with pytest.raises(openai.InternalServerError) as caught:
        rig.complete()
    assert (caught.value.status_code, caught.value.code) == (504, "deadline")


def test_a_bug_fails_its_request_and_the_log_has_its_place_but_not_its_text(
    rig, monkeypatch, caplog
):
    def broken(self, index):
        raise KeyError("a prompt's words".upper())

    monkeypatch.setattr(_formats.CompletionFormat, "token_writer", broken)
    with caplog.at_level(logging.INFO), pytest.raises(openai.APIError) as caught:
        list(rig.complete(stream=True, max_tokens=400))
    assert caught.value.code == "internal"
    assert "KeyError" in caplog.text
    assert "in broken" in caplog.text
    assert "WORDS" not in caplog.text + caught.value.message


# ---- Disconnects. Each cancel is seen while a step is held, so it did not wait for another. ----


def test_leaving_while_the_prompt_is_prepared_submits_nothing(new_rig, monkeypatch):
    rig, entered, leave = new_rig(), threading.Event(), threading.Event()
    prepare = rig.service.model.prepare

    def slowly(*arguments):
        if not entered.is_set():
            entered.set()
            assert leave.wait(PATIENCE_S)
        return prepare(*arguments)

    monkeypatch.setattr(rig.service.model, "prepare", slowly)
    wire = rig.connect().post(LONG)
    assert entered.wait(PATIENCE_S)
    assert rig.complete().choices  # Nor does the slow one hold this up.
    wire.close()
    eventually(lambda: rig.service.results["disconnected"])
    leave.set()
    rig.service.workers.close()
    rig.wait_until_idle()
    assert (rig.node.stats().requests_finished_total, cancelled(rig)) == (1, (0, 0))


@both_ways
def test_leaving_before_admission_cancels_both_halves(new_rig, stream):
    rig = new_rig(relayed=True)
    rig.relay.open.clear()
    wire = rig.connect().post(LONG | {"stream": stream})
    eventually(lambda: rig.prefill.stats().requests_active)
    wire.close()
    eventually(lambda: cancelled(rig) == (1, 1))
    rig.wait_until_idle()
    assert rig.node.stats().pages_allocated_total == rig.prefill.stats().pages_allocated_total == 0


@both_ways
def test_leaving_while_queued_cancels_both_halves_and_no_other_request(new_rig, stream):
    rig = new_rig(max_running=1)
    rig.kernels.stall()
    with ThreadPoolExecutor() as threads:
        running = threads.submit(rig.complete)
        assert rig.kernels.stalled.wait(PATIENCE_S)
        prefill_steps = rig.prefill_kernels.steps
        wire = rig.connect().post(LONG | {"stream": stream})
        eventually(lambda: rig.node.load().requests_waiting)
        wire.close()
        eventually(lambda: cancelled(rig) == (1, 1))
        rig.resume()
        assert running.result().choices[0].text == greedy(b"Once upon", 16)
    rig.wait_until_idle()
    assert rig.prefill_kernels.steps == prefill_steps


@both_ways
def test_leaving_in_prefill_cancels_both_halves_within_a_step(new_rig, stream):
    rig = new_rig()
    rig.prefill_kernels.stall(after_steps=2)
    wire = rig.connect().post(LONG | {"stream": stream})
    assert rig.prefill_kernels.stalled.wait(PATIENCE_S)
    wire.close()
    eventually(lambda: cancelled(rig) == (1, 1))
    rig.resume()
    rig.wait_until_idle()
    assert (rig.prefill_kernels.steps, rig.kernels.steps) == (3, 0)


@pytest.mark.parametrize(
    ("fields", "manner"),
    [
        ({}, "close"),
        ({"stream": True}, "close"),
        ({"stream": True}, "reset"),
        ({}, "pipelined"),
        ({"n": 3}, "close"),
    ],
    ids=str,
)
def test_leaving_in_decode_cancels_within_a_step(new_rig, fields, manner):
    rig = new_rig()
    rig.kernels.stall(after_steps=5)
    wire = rig.connect().post(LONG | fields, extra=b"GET /he" if manner == "pipelined" else b"")
    assert rig.kernels.stalled.wait(PATIENCE_S)
    count = fields.get("n", 1)
    eventually(lambda: rig.node.stats().requests_active == count)
    if fields.get("stream"):
        wire.read_until(b"data: ", 5)
    if manner == "reset":
        wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    if manner == "pipelined":
        wire.socket.sendall(b"alth HTTP/1.1\r\nHost: localhost\r\n\r\n")
    wire.close()
    eventually(lambda: cancelled(rig)[0] == count)
    rig.resume()
    rig.wait_until_idle()
    assert rig.kernels.steps == 6
    assert rig.service.results == {"disconnected": 1}
