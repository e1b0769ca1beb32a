"""Real processes on two hosts survive packet loss, partitions and kill -9, under load."""

import contextlib
import re
import time

import pytest

import checkpoints
from kvtools import namespaces
from kvtools.harness import PrefillProcess
from load import IN_FLIGHT, Load
from support import PATIENCE_S, kvsafe, lacking, random_prompt, wait_until, write_requests

CONTEXT_TOKENS = 1024

# The longest prompt takes every page of the prefill node. So while the load is being served, that
# node has lost none, and each page passes from tenant to tenant.
REQUESTS = [
    {
        "tokens": random_prompt(length),
        "tenant": f"tenant {index % 4}",
        "max_tokens": 24,
        "ignore_eos": True,
        "temperature": index % 2,
        "seed": index,
    }
    for index, length in enumerate([300, 2, 513, 17, 150, CONTEXT_TOKENS, 64, 700, 33, 401, 97])
]

# A busy machine can exceed the short timeout too, so tests that use it allow an error at any time.
SHORT_TIMEOUT_MS = 1500
LONG_TIMEOUT_MS = PATIENCE_S * 1000


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    config = checkpoints.llama(max_position_embeddings=CONTEXT_TOKENS)
    return checkpoints.write(tmp_path_factory.mktemp("model"), config)


@pytest.fixture(scope="module")
def local_results(model, tmp_path_factory):
    path = write_requests(tmp_path_factory.mktemp("local") / "requests.jsonl", REQUESTS)
    outcome = kvsafe("generate", model=model, requests=path, json=True, threads=1)
    assert outcome.states == ["finished"] * len(REQUESTS)
    return outcome.results


@pytest.fixture
def hosts():
    with contextlib.ExitStack() as stack:
        try:
            decode, prefill = stack.enter_context(namespaces.linked_hosts())
        except namespaces.UnavailableError as error:
            lacking(str(error))
        yield {"decode": decode, "prefill": prefill}


@pytest.fixture
def start_prefill(hosts, model, key_file):
    def start(peer_timeout_ms):
        return PrefillProcess(
            model,
            key_file,
            launcher=hosts["prefill"].launcher,
            listen=f"{hosts['prefill'].address}:7000",
            peer_timeout_ms=peer_timeout_ms,
            pool_tokens=CONTEXT_TOKENS,
            chunk_tokens=64,
            no_prefix_cache=True,  # So that a fault finds requests at work here.
            threads=1,
        )

    return start


@pytest.fixture
def start_load(hosts, model, key_file, local_results):
    def start(prefill, peer_timeout_ms):
        return Load(
            REQUESTS,
            local_results,
            launcher=hosts["decode"].launcher,
            model=model,
            key_file=key_file,
            prefill=prefill.address,
            peer_timeout_ms=peer_timeout_ms,
            pool_tokens=2 * CONTEXT_TOKENS,
            no_prefix_cache=True,  # So that every request's KV crosses the link.
            threads=1,
        )

    return start


def rounds(least, *, until):
    """A fault can miss every request, so it is repeated until it has had its effect."""
    yield from range(least)
    deadline = time.monotonic() + PATIENCE_S
    while not until():
        assert time.monotonic() < deadline, "the fault has had no effect"
        yield


def failures(prefill):
    return re.findall(r"request \d+ failed: (.*)", prefill.log())


def has_lost_every_peer(prefill):
    last_news = dict(re.findall(r"^kvsafe: (?:warning: )?peer (\S+): (.*)", prefill.log(), re.M))
    assert last_news, prefill.log()
    return "connected" not in last_news.values()


def assert_holds_nothing(totals):
    assert totals["pages_allocated_total"] > totals["pages_total"]
    assert (totals["pages_in_use"], totals["requests_active"]) == (0, 0)


def assert_stops_clean(prefill):
    assert_holds_nothing(prefill.stop())
    # Expiring tickets and the drain would also clear up, but late, after a loss that was missed.
    assert all("peer " in why for why in failures(prefill)), prefill.log()


def test_every_request_finishes_despite_packet_loss(hosts, start_prefill, start_load):
    for host in hosts.values():
        host.lose(5)
    with start_prefill(LONG_TIMEOUT_MS) as prefill, start_load(prefill, LONG_TIMEOUT_MS) as load:
        for _ in rounds(3, until=lambda: min(h.packets_lost() for h in hosts.values()) >= 100):
            load.wait_until_serving()

        assert_holds_nothing(load.stop())
        assert set(load.states()) == {"finished"}
        for host in hosts.values():
            host.lose(0)
        assert_stops_clean(prefill)


def test_partition_shorter_than_the_timeout_fails_nothing(hosts, start_prefill, start_load):
    with start_prefill(LONG_TIMEOUT_MS) as prefill, start_load(prefill, LONG_TIMEOUT_MS) as load:
        load.wait_until_serving()
        for host in hosts.values():
            host.lose(100)
        load.wait_until(lambda: sum(host.packets_lost() for host in hosts.values()) >= 3)
        for host in hosts.values():
            host.lose(0)
        load.wait_until_serving()

        assert_holds_nothing(load.stop())
        assert set(load.states()) == {"finished"}
        assert_stops_clean(prefill)


@pytest.mark.parametrize("deaf", [["decode", "prefill"], ["decode"], ["prefill"]], ids="+".join)
def test_partition_ends_requests_on_both_nodes_and_they_serve_once_it_heals(
    hosts, start_prefill, start_load, deaf
):
    def partition_until_both_nodes_give_up():
        ended_count = len(load.states())
        for name in deaf:
            hosts[name].lose(100)
        # A rejection shows that the decode node has dialled again, in vain.
        load.wait_until(lambda: "rejected" in load.states()[ended_count + IN_FLIGHT :])
        load.wait_until(lambda: has_lost_every_peer(prefill))
        for name in deaf:
            hosts[name].lose(0)

    with start_prefill(SHORT_TIMEOUT_MS) as prefill, start_load(prefill, SHORT_TIMEOUT_MS) as load:
        load.wait_until_serving()
        for _ in rounds(2, until=lambda: "failed" in load.states() and failures(prefill)):
            partition_until_both_nodes_give_up()
            load.wait_until_serving()

        assert all(hosts[name].packets_lost() > 0 for name in deaf)
        assert_holds_nothing(load.stop())
        assert_stops_clean(prefill)


def test_decode_serves_again_each_time_a_killed_prefill_node_restarts(start_prefill, start_load):
    with contextlib.ExitStack() as stack:
        prefill = stack.enter_context(start_prefill(LONG_TIMEOUT_MS))
        load = stack.enter_context(start_load(prefill, LONG_TIMEOUT_MS))
        load.wait_until_serving()
        for _ in rounds(5, until=lambda: "failed" in load.states()):
            prefill.process.kill()
            prefill.process.wait()
            load.wait_until(lambda: load.states()[-1] == "rejected")
            prefill = stack.enter_context(start_prefill(LONG_TIMEOUT_MS))
            load.wait_until_serving()

        assert_holds_nothing(load.stop())
        assert_stops_clean(prefill)


@pytest.mark.parametrize("unseen", [False, True], ids=["link_up", "link_down"])
def test_prefill_gets_its_pages_back_from_killed_decode_nodes(
    hosts, start_prefill, start_load, unseen
):
    """While the link is down, not even the dead process's kernel can say that it has gone."""
    timeout_ms = SHORT_TIMEOUT_MS if unseen else LONG_TIMEOUT_MS
    with start_prefill(timeout_ms) as prefill:
        for _ in rounds(2 if unseen else 5, until=lambda: failures(prefill)):
            with start_load(prefill, timeout_ms) as load:
                load.wait_until_serving()
                hosts["prefill"].lose(100 if unseen else 0)
                load.kill()
            wait_until(lambda: has_lost_every_peer(prefill))
            hosts["prefill"].lose(0)

        with start_load(prefill, timeout_ms) as load:
            load.wait_until_serving()
            assert_holds_nothing(load.stop())
        assert (hosts["prefill"].packets_lost() > 0) == unseen
        assert_stops_clean(prefill)
