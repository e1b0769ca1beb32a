"""RDMA on the kernel's own verbs stack: Soft-RoCE, in one virtual machine for all these tests."""

import itertools
import json
import os
import re
import shlex
import signal
import time

import pytest

import checkpoints
from kvtools import harness
from kvtools.vm import shell
from support import random_prompt, wait_until

pytestmark = pytest.mark.rdma

# Emulation computes slowly, so this model has much KV for its arithmetic: 64 KiB a token.
WIDE = {"hidden_size": 16, "num_attention_heads": 16, "num_key_value_heads": 16, "head_dim": 128}
CONTEXT_TOKENS = 48
REQUEST = {"tokens": random_prompt(33), "max_tokens": 3, "ignore_eos": True}
KV_BYTES = 32 * (64 << 10)

NETWORK_OPTIONS = ("key_file", "transport", "rdma_devices", "peer_timeout_ms")

# Emulation pauses for far less than this. A dead path is noticed in a quarter of it.
PEER_TIMEOUT_MS = 15_000

# At this rate the request's KV takes half a minute, which is ample time to act in.
SLOW_RATE = "512kbit"


@pytest.fixture(scope="module")
def guest():
    with shell.boot(limit_s=900) as running:
        yield running


class Job:
    """A run of the command in the guest, which is given its input line by line."""

    _numbers = itertools.count()

    def __init__(self, guest, command, *, launcher="", **options):
        self._guest = guest
        self._files = f"/dev/shm/job{next(self._numbers)}"
        words = shlex.join([str(harness.COMMAND), command, *harness.flags(**options)])
        self._pid = guest.run(
            f"f={self._files}; mkfifo $f.in; : >$f.out\n"
            # Opened before the fork, because a pipe that nobody holds drops what it is sent.
            f"{{ {launcher} {words} <&3 >$f.out 2>$f.err & }} 3<>$f.in; echo $!"
        ).strip()
        self._lines_taken = 0
        self.status = None

    def send(self, request):
        self._guest.run(f"echo {shlex.quote(json.dumps(request))} 1<>{self._files}.in")

    def next_line(self):
        def lines():
            return self._read("out").split("\n")[self._lines_taken : -1]

        def has_line():
            assert self.is_alive() or lines(), f"it has exited: {self.log()}"
            return lines()

        wait_until(has_line, pause_s=0.1)
        line = lines()[0]
        self._lines_taken += 1
        return line

    def result(self):
        return json.loads(self.next_line())

    def ask(self, request):
        self.send(request)
        return self.result()

    def wait(self):
        if self.status is None:
            self.status, _ = self._guest.attempt(f"wait {self._pid}")
        return self.status

    def signal(self, number):
        if self.status is None:
            self._guest.attempt(f"kill -{number:d} {self._pid}")

    def end(self, signal_number):
        self.signal(signal_number)
        return self.wait()

    def is_alive(self):
        return self._guest.attempt(f"kill -0 {self._pid}")[0] == 0

    def log(self):
        return self._read("err")

    def _read(self, stream):
        return self._guest.read(f"{self._files}.{stream}")


class Prefill(Job):
    def __init__(self, guest, **options):
        super().__init__(guest, "prefill", **({"listen": "127.0.0.1:0"} | options))

    def await_address(self):
        return self.next_line().removeprefix("listening on ")

    def stop(self):
        assert self.end(signal.SIGTERM) == 0, self.log()
        return self.result()


class Decode(Job):
    def __init__(self, guest, **options):
        super().__init__(guest, "generate", requests="-", json=True, stats=True, **options)

    def stop(self):
        self.signal(signal.SIGTERM)
        return self.totals()

    def totals(self):
        self.wait()
        return json.loads(self.log().splitlines()[-1])


class Wire:
    """What joins the prefill node's device, rxe0, to the decode node's, rxe1."""

    def __init__(self, guest):
        self._guest = guest

    def bytes_carried(self):
        return int(self._guest.read("/sys/class/net/wire1/statistics/rx_bytes"))

    def lose_everything(self):
        # A new handle makes a new queue, so what waits in the slow one is lost too.
        self._guest.run("tc qdisc replace dev wire0 root handle 2: netem loss 100%")

    def take_down(self):
        self._guest.run("ip link set wire0 down")
        wait_until(lambda: self._active_port_count() == 0)

    def restore(self):
        self._guest.run("tc qdisc replace dev wire0 root noqueue; ip link set wire0 up")
        wait_until(lambda: self._active_port_count() == 2)

    def interrupt(self, decode, act):
        """Sends the request, and acts when some of its KV has crossed, but not all."""
        self._guest.run(f"tc qdisc replace dev wire0 root handle 1: netem rate {SLOW_RATE}")
        start = self.bytes_carried()
        decode.send(REQUEST)
        wait_until(lambda: self.bytes_carried() - start > 32 << 10)
        act()
        assert self.bytes_carried() - start < KV_BYTES

    def _active_port_count(self):
        states = (self._guest.read(f"/sys/class/infiniband/rxe{n}/ports/1/state") for n in (0, 1))
        return sum("ACTIVE" in state for state in states)


@pytest.fixture
def wire(guest):
    yield Wire(guest)
    Wire(guest).restore()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    config = checkpoints.llama(max_position_embeddings=CONTEXT_TOKENS, num_hidden_layers=4, **WIDE)
    return checkpoints.write(tmp_path_factory.mktemp("wide"), config)


@pytest.fixture(scope="module")
def assert_exact(guest, model):
    local = Decode(guest, model=model, kv_dtype="f32", threads=1)
    expected = local.ask(REQUEST)
    local.stop()
    return lambda result: assert_same_reply(result, expected, KV_BYTES)


@pytest.fixture
def start(guest, model, key_file):
    """Starts nodes whose pools hold one request, so one lost page would stop the next."""
    jobs = []

    def start_node(kind, **options):
        defaults = {
            "model": model,
            "key_file": key_file,
            "transport": "verbs",
            "rdma_devices": "rxe0" if kind is Prefill else "rxe1",
            "context": CONTEXT_TOKENS,
            "pool_tokens": CONTEXT_TOKENS,
            "peer_timeout_ms": PEER_TIMEOUT_MS,
            "kv_dtype": "f32",
            "threads": 1,
        }
        given = {name: value for name, value in (defaults | options).items() if value is not None}
        jobs.append(kind(guest, **given))
        return jobs[-1]

    yield start_node
    for job in jobs:
        job.end(signal.SIGKILL)
        print(job.log())


def assert_same_reply(result, expected, kv_bytes):
    assert (result["state"], expected["state"]) == ("finished", "finished"), (result, expected)
    assert (result["tokens"], result["logprobs"]) == (expected["tokens"], expected["logprobs"])
    assert (result["transport"], result["kv_bytes_verified"]) == ("verbs", kv_bytes)


def assert_lost_its_peer(result):
    assert (result["state"], result["reason"]) == ("failed", "peer_unavailable"), result
    assert result["retryable"]
    assert result["tokens"] == []


def assert_pages_return(*nodes):
    for node in nodes:
        assert node.stop()["pages_in_use"] == 0


def ask_until_accepted(decode):
    """A decode node rejects requests while it has no prefill node."""
    results = []
    wait_until(lambda: results.append(decode.ask(REQUEST)) or results[-1]["state"] != "rejected")
    return results[-1]


@pytest.mark.parametrize(
    ("program", "cases"),
    [
        ("transports_test", "*verbs*-Layouts.*"),
        ("gpu_transports_test", "Ranks.Stages*verbs:Sglang.*verbs"),
        ("verbs_test", "*soft_roce:SoftRoce.*"),
    ],
)
def test_cpp_suite_passes_and_skips_nothing(guest, program, cases):
    path = harness.BUILD / "tests" / program
    if program.startswith("gpu") and not (path.exists() or os.environ.get("CI")):
        pytest.skip("this build has no CUDA module")
    words = [str(path), f"--gtest_filter={cases}"]
    output = guest.run(shlex.join(words))
    print(output)
    assert "SKIPPED" not in output
    assert re.search(r"\[  PASSED  \] [1-9]", output)


def test_real_model_gives_what_a_local_run_gives(start, wire, smollm2):
    request = {"prompt": "The capital of France is", "max_tokens": 2}
    prefill = start(Prefill, model=smollm2)
    local = start(Decode, model=smollm2, **dict.fromkeys(NETWORK_OPTIONS))
    local.send(request)
    decode = start(Decode, model=smollm2, prefill=prefill.await_address())
    before = wire.bytes_carried()
    result = decode.ask(request)

    layers, kv_heads, head_bytes = 30, 3, 64 * 4
    kv_bytes = (result["prompt_tokens"] - 1) * layers * 2 * kv_heads * head_bytes
    assert_same_reply(result, local.result(), kv_bytes)
    assert "Paris" in result["text"]
    assert wire.bytes_carried() - before > kv_bytes
    assert_pages_return(decode, prefill)


def test_cancel_in_mid_transfer_ends_both_halves(start, wire, assert_exact):
    prefill = start(Prefill)
    address = prefill.await_address()
    decode = start(Decode, prefill=address)

    def cancel():
        decode.signal(signal.SIGTERM)
        assert decode.result()["state"] == "cancelled"
        # It exits when its pages are free, and the reads under way can still write them.
        time.sleep(0.5)
        assert decode.is_alive()

    wire.interrupt(decode, cancel)
    wire.restore()
    assert decode.totals()["pages_in_use"] == 0
    assert_exact(start(Decode, prefill=address).ask(REQUEST))
    totals = prefill.stop()
    assert (totals["pages_in_use"], totals["requests_cancelled_total"]) == (0, 1)


def test_decode_node_killed_in_mid_transfer_holds_no_page(start, wire, assert_exact):
    prefill = start(Prefill)
    address = prefill.await_address()
    decode = start(Decode, prefill=address)
    wire.interrupt(decode, lambda: decode.end(signal.SIGKILL))

    wire.restore()
    assert_exact(start(Decode, prefill=address).ask(REQUEST))
    totals = prefill.stop()
    assert (totals["pages_in_use"], totals["requests_failed_total"]) == (0, 1)


def test_prefill_node_killed_in_mid_transfer_fails_the_request(start, wire, assert_exact):
    prefill = start(Prefill)
    address = prefill.await_address()
    decode = start(Decode, prefill=address)
    wire.interrupt(decode, lambda: prefill.end(signal.SIGKILL))
    assert_lost_its_peer(decode.result())

    wire.restore()
    prefill = start(Prefill, listen=address)
    prefill.await_address()
    assert_exact(ask_until_accepted(decode))
    assert_pages_return(decode, prefill)


def test_link_that_stays_down_fails_the_request_and_no_later_one(start, wire, assert_exact):
    prefill = start(Prefill)
    decode = start(Decode, prefill=prefill.await_address())
    wire.interrupt(decode, wire.take_down)
    result = decode.result()
    assert_lost_its_peer(result)
    assert "is down" in result["message"]

    wire.restore()
    assert_exact(ask_until_accepted(decode))
    assert_pages_return(decode, prefill)


def test_request_is_retried_on_new_queue_pairs_when_its_path_returns(start, wire, assert_exact):
    prefill = start(Prefill)
    decode = start(Decode, prefill=prefill.await_address())
    wire.interrupt(decode, wire.lose_everything)
    # So that the next link is not tried until the path is back.
    prefill.signal(signal.SIGSTOP)
    wait_until(lambda: "retry counter exceeded" in decode.log(), pause_s=0.1)
    wire.restore()
    prefill.signal(signal.SIGCONT)
    assert_exact(decode.result())
    assert_pages_return(decode, prefill)


def assert_refuses_to_start(node, *words):
    assert node.wait() == 2, node.log()
    for word in words:
        assert word in node.log()


def test_low_memlock_limit_says_how_to_raise_it(start):
    launcher = "setpriv --bounding-set -ipc_lock --inh-caps -ipc_lock prlimit --memlock=65536"
    assert_refuses_to_start(start(Prefill, launcher=launcher), "65536", "ulimit -l")


def test_port_that_is_down_says_how_to_bring_it_up(start, wire):
    wire.take_down()
    assert_refuses_to_start(start(Prefill), "rxe0", "is down", "ip link set")


def test_unknown_device_lists_the_known_ones(start):
    assert_refuses_to_start(start(Prefill, rdma_devices="mlx5_0"), "mlx5_0", "rxe0", "rxe1")


def test_no_device_says_how_to_get_one(guest, start):
    guest.run("for n in 0 1; do rdma link delete rxe$n; done")
    try:
        assert_refuses_to_start(start(Prefill, rdma_devices=None), "no RDMA device", "ibv_devices")
    finally:
        guest.run("for n in 0 1; do rdma link add rxe$n type rxe netdev wire$n; done")
