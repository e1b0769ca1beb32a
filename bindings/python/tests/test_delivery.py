"""Each token reaches its stream once and whole, however its events are cut up or interrupted."""

import itertools
import sys

import pytest

import kvsafe
from kvsafe import _node, _queue
from toy_engine import eventually

LONG_TOKEN, LONG_TEXT = 95, "0123456789" * 30


@pytest.fixture
def node(tiny_checkpoint):
    tokenizer = kvsafe.Tokenizer(tiny_checkpoint)
    with kvsafe.DecodeNode(
        tiny_checkpoint, tokenizer=tokenizer, context_tokens=256, threads=1
    ) as made:
        yield made


def undelivered(node, token_count):
    """A request that has finished, with all of its events still in the library's queue."""
    finished = node.stats().requests_finished_total
    request = node.submit([2], max_tokens=token_count, logit_bias={LONG_TOKEN: 100})
    eventually(lambda: node.stats().requests_finished_total > finished)
    return request


def test_a_backlog_is_taken_a_part_at_a_time_and_no_part_ends_inside_a_token(node, monkeypatch):
    monkeypatch.setattr(_queue, "_DISPATCH_BATCHES", 2)
    request, parts = undelivered(node, 200), []
    while request.outcome is None:
        request.poll()
        parts.append([token.text for token in request.take()])
    assert len(parts) > 2
    assert list(itertools.chain(*parts)) == [LONG_TEXT] * 200


def test_poll_returns_a_request_that_ended_before_submit_had_returned(node, monkeypatch):
    submit = _node.create

    def submit_and_be_overtaken(*arguments):
        handle = submit(*arguments)
        eventually(lambda: node.stats().requests_finished_total)
        assert node.poll() == []  # As another thread might.
        return handle

    monkeypatch.setattr(_node, "create", submit_and_be_overtaken)
    request = node.submit("harbour", max_tokens=1)
    assert node.poll() == [request]


def press_ctrl_c():
    raise KeyboardInterrupt


def interrupted(call, line_number, handler=press_ctrl_c):
    """Runs a signal handler at the nth line of delivery. Returns whether Ctrl-C ended the call."""
    lines = itertools.count()

    def trace(frame, event, _):
        if frame.f_code.co_name not in ("_drain", "_deliver", "deliver", "_place"):
            return None
        if event == "line" and next(lines) == line_number:
            handler()
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


def test_ctrl_c_at_any_line_of_a_delivery_neither_loses_nor_repeats_anything(node):
    for line_number in itertools.count():
        request = undelivered(node, 2)
        if not interrupted(request.poll, line_number):
            break
        request.wait_accepted(0)
        assert request.result(0).reason is kvsafe.Code.LENGTH
        assert [token.text for token in request.reply] == [LONG_TEXT] * 2
    assert line_number > 50


def test_a_signal_handler_cannot_poll_inside_a_poll(node):
    request = undelivered(node, 2)
    with pytest.raises(kvsafe.Error, match="cannot poll"):
        interrupted(request.poll, 20, request.poll)
    assert [token.text for token in request] == [LONG_TEXT] * 2
