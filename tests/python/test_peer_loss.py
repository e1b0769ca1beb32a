"""When a process dies or freezes, its requests end on the other node and their pages return."""

import itertools
import os
import signal
from pathlib import Path

import pytest

import checkpoints
import kvsafe
from kvsafe import Code, State
from kvtools.harness import PrefillProcess
from support import PATIENCE_S, Command, random_prompt, wait_until, write_requests

# A prompt of this length takes far longer than any test waits, so it is certain to be under way
# when its process is signalled, and cannot end by finishing.
CONTEXT_TOKENS = 1 << 18
ENDLESS_PROMPT = random_prompt(CONTEXT_TOKENS)
SHORT_PROMPT = random_prompt(40)

PEER_TIMEOUT_MS = 2000

kill_or_freeze = pytest.mark.parametrize(
    "signal_number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"]
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    config = checkpoints.llama(
        max_position_embeddings=CONTEXT_TOKENS,
        num_attention_heads=42,
        head_dim=32,
        num_key_value_heads=1,
    )
    return checkpoints.write(tmp_path_factory.mktemp("long"), config)


@pytest.fixture
def start_prefill(model, key_file):
    def start(**options):
        options |= {"threads": 1, "chunk_tokens": 64, "peer_timeout_ms": PEER_TIMEOUT_MS}
        # The endless prompt takes the whole pool.
        return PrefillProcess(model, key_file, pool_tokens=CONTEXT_TOKENS, **options)

    return start


@pytest.fixture
def decode(model, key_file):
    with kvsafe.DecodeNode(
        model,
        kvsafe.Network(key_file, peer_timeout_ms=PEER_TIMEOUT_MS),
        pool_tokens=2 * CONTEXT_TOKENS,
        threads=1,
    ) as node:
        yield node


@pytest.fixture
def start_endless_command(model, key_file, tmp_path):
    def start(prefill):
        return Command(
            "generate",
            model=model,
            prefill=prefill.address,
            key_file=key_file,
            peer_timeout_ms=PEER_TIMEOUT_MS,
            requests=write_requests(tmp_path / "endless.jsonl", [{"tokens": ENDLESS_PROMPT}]),
            json=True,
        )

    return start


def wait_until_computing(prefill):
    """An idle node sleeps, so processor time shows that a prompt is under way."""

    def seconds_used():
        fields = Path(f"/proc/{prefill.process.pid}/stat").read_text().rpartition(")")[2].split()
        user_ticks = int(fields[11])
        return user_ticks / os.sysconf("SC_CLK_TCK")

    start = seconds_used()
    wait_until(lambda: seconds_used() > start + 0.3)


def start_endless_request(decode, prefill):
    request = decode.submit(ENDLESS_PROMPT)
    wait_until_computing(prefill)
    request.wait_accepted(PATIENCE_S)
    wait_until(lambda: decode.stats().pages_in_use)
    assert request.poll() is None
    return request


def assert_ends_for_lack_of_its_peer(decode, request):
    end = request.wait(PATIENCE_S)
    assert (end.state, end.reason, request.tokens) == (State.FAILED, Code.PEER_UNAVAILABLE, [])
    assert end.retryable
    wait_until(lambda: decode.stats().pages_in_use == 0)


def assert_serves_exactly(decode):
    """A short request goes through the prefill node, and gives what a local one gives."""
    options = {"max_tokens": 5, "ignore_eos": True, "timeout_ms": PATIENCE_S * 1000}
    remote = decode.generate(SHORT_PROMPT, **options)
    local = decode.generate(SHORT_PROMPT, prefill=kvsafe.PREFILL_LOCAL, **options)
    assert remote.outcome.kv_bytes_verified > 0
    assert (remote.tokens, remote.logprobs) == (local.tokens, local.logprobs)


@kill_or_freeze
def test_losing_prefill_ends_its_request_and_a_restarted_one_is_used(
    decode, start_prefill, signal_number
):
    with start_prefill() as prefill:
        decode.add_prefill(prefill.address)
        request = start_endless_request(decode, prefill)
        prefill.process.send_signal(signal_number)
        assert_ends_for_lack_of_its_peer(decode, request)

    meanwhile = decode.submit(SHORT_PROMPT).wait(PATIENCE_S)
    assert (meanwhile.state, meanwhile.reason) == (State.REJECTED, Code.PEER_UNAVAILABLE)

    with start_prefill(listen=prefill.address) as restarted:
        assert_serves_exactly(decode)
        assert restarted.stop()["pages_in_use"] == 0


def test_thawed_prefill_drops_its_old_request_and_serves_again(decode, start_prefill):
    with start_prefill() as prefill:
        decode.add_prefill(prefill.address)
        request = start_endless_request(decode, prefill)
        prefill.process.send_signal(signal.SIGSTOP)
        assert_ends_for_lack_of_its_peer(decode, request)

        prefill.process.send_signal(signal.SIGCONT)
        assert_serves_exactly(decode)
        assert prefill.stop()["pages_in_use"] == 0


@kill_or_freeze
def test_losing_prefill_spares_a_request_that_has_its_kv(decode, start_prefill, signal_number):
    with start_prefill() as prefill:
        decode.add_prefill(prefill.address)
        request = decode.submit(SHORT_PROMPT, ignore_eos=True)
        stream = iter(request)
        next(stream)
        prefill.process.send_signal(signal_number)
        wait_until(lambda: decode.stats().peers_connected == 0)

        assert request.poll() is None
        request.take()
        assert len(list(itertools.islice(stream, 100))) == 100
        # Those tokens may have waited in the queue, so ask the node as well.
        stats = decode.stats()
        assert (stats.requests_active, stats.requests_failed_total) == (1, 0)


@kill_or_freeze
def test_command_reports_a_lost_prefill_node(start_prefill, start_endless_command, signal_number):
    with start_prefill() as prefill, start_endless_command(prefill) as command:
        wait_until_computing(prefill)
        prefill.process.send_signal(signal_number)
        outcome = command.finish()

    (result,) = outcome.results
    assert outcome.status == 1
    assert (result["state"], result["reason"], result["tokens"]) == (
        "failed",
        "peer_unavailable",
        [],
    )


@kill_or_freeze
def test_losing_decode_frees_the_prefill_pool_for_others(
    decode, start_prefill, start_endless_command, signal_number
):
    with start_prefill() as prefill, start_endless_command(prefill) as command:
        wait_until_computing(prefill)
        command.process.send_signal(signal_number)

        decode.add_prefill(prefill.address)
        assert_serves_exactly(decode)
        totals = prefill.stop()
        assert totals["pages_in_use"] == 0
        assert totals["requests_failed_total"] + totals["requests_cancelled_total"] == 1

        if signal_number == signal.SIGSTOP:
            command.process.send_signal(signal.SIGCONT)
            outcome = command.finish()
            assert (outcome.status, outcome.states) == (1, ["failed"])


def test_prefill_that_cannot_drain_in_time_ends_the_request_on_both(decode, start_prefill):
    with start_prefill(drain_timeout_ms=200) as prefill:
        decode.add_prefill(prefill.address)
        request = start_endless_request(decode, prefill)
        assert prefill.stop()["pages_in_use"] == 0

    assert (request.wait(PATIENCE_S).state, request.tokens) == (State.FAILED, [])
    wait_until(lambda: decode.stats().pages_in_use == 0)
