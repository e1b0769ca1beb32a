"""The transfer benchmark runs, judges and guards itself. Nothing here depends on a speed."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from kvtools import harness, namespaces
from kvtools.bench.transfer import measure, remote, sites
from kvtools.bench.transfer.contenders import Pages
from kvtools.bench.transfer.peers.engine import PagedEngine, PeerError, Setup
from support import PATIENCE_S, lacking

BENCH = [sys.executable, "-m", "kvtools.bench.transfer"]
SMALL = ["--json", "--mib", "16", "--runs", "1", "--page-size", "32KiB"]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(harness.ROOT / "tools")}


def rows_of(*command):
    result = subprocess.run(
        command, env=ENVIRONMENT, capture_output=True, text=True, timeout=PATIENCE_S
    )
    assert result.returncode == 0, result.stderr
    return {row["name"]: row for row in map(json.loads, result.stdout.splitlines())}


def test_every_row_runs_on_one_host():
    rows = rows_of(*BENCH, *SMALL, "--against", "none")
    assert rows["sealing 32KiB"]["ratio"] > 0
    for transport in ("tcp-plain", "tcp", "shm", "shm-adopted"):
        assert rows[f"bulk {transport} 32KiB, already sealed"]["ratio"] > 0
        assert rows[f"hand-off {transport} 32KiB, already sealed"]["ours"] > 0
        assert rows[f"ten times the pages {transport} 32KiB, time"]["ours"] > 0
    # No peer ran, so none has been beaten.
    assert rows["bulk tcp-plain 32KiB, sealing included"]["target"] is None


def test_it_runs_between_two_hosts_and_names_the_peers_that_did_not(key_file):
    with contextlib.ExitStack() as stack:
        try:
            source, destination = stack.enter_context(namespaces.linked_hosts(lossy=False))
        except namespaces.UnavailableError as error:
            lacking(str(error))
        command = [*BENCH, "--key-file", key_file]
        serve = [*source.launcher, *command, "--serve", f"{source.address}:0"]
        server = stack.enter_context(
            subprocess.Popen(serve, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True)
        )
        stack.callback(server.kill)
        address = server.stdout.readline().split()[-1]
        options = [*SMALL, "--row", "bulk", "--expose-peers"]
        rows = rows_of(*destination.launcher, *command, "--peer", address, *options)
    assert {name.split()[1] for name in rows} == {"tcp-plain", "tcp"}
    warning = rows["bulk tcp-plain 32KiB, already sealed"]["warning"]
    for peer in ("Mooncake", "NIXL", "ucx_perftest"):
        assert f"{peer} did not run: on {source.address}: it authenticates nobody" in warning


@pytest.fixture
def connection(key_file):
    """A connection to a serving side."""
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as thread:
        key = remote.read_key(key_file)
        served = thread.submit(
            remote.serve, listener, key, lambda at: sites.LocalSite(at, key_file)
        )
        with socket.create_connection(listener.getsockname()) as connection:
            yield connection
        served.result()


def test_another_key_is_refused(connection, tmp_path):
    other = remote.read_key(harness.make_key(tmp_path / "other"))
    with pytest.raises(ConnectionError, match="same key"):
        remote.RemoteSite(connection, other)
    assert connection.recv(1) == b""


def test_a_message_counts_once(connection, key_file):
    class Twice:
        def __getattr__(self, name):
            return getattr(connection, name)

        def sendall(self, data):
            connection.sendall(data * 2 if b"start" in data else data)

    channel = remote.Channel(Twice(), remote.read_key(key_file), serves=False)
    channel.send(["start", "ceilings"])
    assert channel.receive() == [0, None]
    with pytest.raises(ConnectionError):
        channel.receive()


def test_the_key_starts_only_workers(connection, key_file):
    channel = remote.Channel(connection, remote.read_key(key_file), serves=False)
    for message, error in (
        (["start", "true"], "there is no worker called 'true'"),
        (["close"], "there is no call 'close'"),
    ):
        channel.send(message)
        assert channel.receive() == [None, error]


def test_memory_that_came_and_went_is_counted(key_file):
    with contextlib.closing(sites.LocalSite("127.0.0.1", key_file)) as site:
        worker = sites.Worker(site, "kvsafe")
        worker.ask("open", "source", "tcp", 0, 1, 0, *Pages(4096, 1 << 15).words(0))
        worker.ask("mark")
        assert int(worker.ask("growth")) < 1 << 20
        # Its prompt is 2 MiB.
        worker.ask("claim", 1, 1 << 15)
        worker.ask("claim", 1, 1)
        assert int(worker.ask("growth")) > 1 << 20


class Copier(PagedEngine):
    def describe(self):
        return self._pages

    def connect(self, description, table):
        self.there, self.table = description, table

    def _prepare(self, first, end):
        def run():
            self._pages[self._table[first:end]] = self.there[self.table[first:end]]

        return run


def test_a_peers_missing_or_misplaced_page_is_noticed():
    tables = Pages(4096, 64).tables
    source, destination = (
        Copier(Setup("", side == 0, side == 1, "tcp", {}, 4096, tables[side])) for side in (0, 1)
    )
    destination.connect(source.describe(), tables[0])
    destination.move(0, 1, 63)
    destination.check(63)
    with pytest.raises(PeerError):
        destination.check(64)

    destination.connect(source.describe(), tables[1])
    destination.move(0, 1, 64)
    with pytest.raises(PeerError):
        destination.check(64)


def test_the_tables_are_scattered_and_differ():
    source, destination = Pages(4096, 1000).tables
    for table in (source, destination):
        assert sorted(table) == list(range(1000))
        assert sum(table[i] + 1 == table[i + 1] for i in range(999)) < 10
    assert sum(a == b for a, b in zip(source, destination, strict=True)) < 10


@pytest.mark.parametrize(
    ("size", "ours", "socket_rate", "met"),
    [
        ("4KiB", 5.9, 1, False),
        ("4KiB", 6, 100, True),
        ("1MiB", 3, 100, True),
        ("1MiB", 2.6, 3, True),
        ("1MiB", 2.5, 3, False),
    ],
)
def test_unencrypted_targets(size, ours, socket_rate, met):
    assert measure.plain_tcp_target(size, ours, {"a": 1, "b": 3}, socket_rate).met == met


def test_the_encrypted_target_adds_the_two_costs():
    assert measure.encrypted_row("", 1.61, plain=3, cipher=6).target.met
    assert not measure.encrypted_row("", 1.59, plain=3, cipher=6).target.met
