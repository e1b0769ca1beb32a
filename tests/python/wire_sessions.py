"""Whole sessions between two nodes: records them, and plays either end of one to the library.

`PYTHONPATH=tools python tests/python/wire_sessions.py FOLDER` records the present library's.
"""

import json
import select
import socket
import subprocess
import sys
from collections import defaultdict, deque
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import wire
from kvtools import harness

PEER = harness.BUILD / "tests/compat/peer"
DIALLER, LISTENER = "dialler", "listener"

# A recording names no machine.
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id").read_bytes().strip()
_NO_BOOT_ID = b"00000000-0000-0000-0000-000000000000"


@dataclass(frozen=True)
class Scenario:
    dialler: str
    listener: str
    transport: str
    takes_data_connections: bool = True


SCENARIOS = {
    "tcp": Scenario("destination", "source", "tcp"),
    "tcp-plain": Scenario("destination", "source", "tcp-plain"),
    "shm": Scenario("destination", "source", "shm"),
    "control": Scenario("destination", "source", "tcp", takes_data_connections=False),
    "serving": Scenario("decode", "prefill", "tcp"),
    "probe": Scenario("prober", "prefill", "tcp"),
}


@dataclass(frozen=True)
class Frame:
    sender: str
    channel: int
    body: bytes
    kv: bytes  # For Data: its payload, or what came over the link.

    @property
    def message(self):
        return wire.decode(self.channel, self.body)

    @property
    def kind(self):
        return self.message["body_type"]

    def field(self, name):
        return bytes(self.message["body"][name])


@dataclass(frozen=True)
class Recording:
    scenario: Scenario
    frames: list[Frame]
    printed: dict[str, list[str]]  # By each end, of what became of its work.

    @classmethod
    def load(cls, name, folder=wire.FROZEN):
        *frames, printed = map(json.loads, (folder / f"{name}.jsonl").read_text().splitlines())
        return cls(
            SCENARIOS[name],
            [
                Frame(it["from"], it["channel"], bytes.fromhex(it["body"]), bytes.fromhex(it["kv"]))
                for it in frames
            ],
            printed,
        )

    def save(self, path):
        lines = [
            {"from": it.sender, "channel": it.channel, "kind": it.kind}
            | {"body": it.body.hex(), "kv": it.kv.hex()}
            for it in self.frames
        ]
        path.write_text("".join(json.dumps(line) + "\n" for line in [*lines, self.printed]))

    def first(self, kind, sender=None):
        return next(it for it in self.frames if it.kind == kind and sender in (None, it.sender))

    @property
    def tickets(self):
        """Any that the dialler is given beforehand."""
        return [self.first("Pull").field("ticket")] * (self.scenario.dialler == "destination")


class Peer:
    """A run of tests/compat/1.0/peer.c. Leaving the `with` block kills it."""

    def __init__(self, role, transport, *where, key_file=wire.KEY_FILE):
        self._process = subprocess.Popen(
            [PEER, role, transport, key_file, *where],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        if not where:
            self.address, *tickets = self.read_line().split()
            self.tickets = [bytes.fromhex(ticket) for ticket in tickets]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._process:
            self._process.kill()

    def read_line(self):
        return self._process.stdout.readline().rstrip()

    def let_go(self):
        self._process.stdin.close()

    def finish(self):
        self.let_go()
        assert self._process.wait(wire.PATIENCE_S) == 0
        return self._process.stdout.read().splitlines()


class End:
    """Our end of a session with the library, with its link. The dialler is the destination."""

    def __init__(self, stack, scenario, peer):
        self._stack, self._scenario, self._link, self.peer = stack, scenario, None, peer
        self._is_encrypted = scenario.transport == "tcp"

    def _hold(self, link):
        self._link = self._stack.enter_context(closing(link))


class Destination(End):
    def __init__(self, stack, scenario):
        peer = stack.enter_context(Peer(scenario.listener, scenario.transport))
        super().__init__(stack, scenario, peer)
        self.control = stack.enter_context(wire.Connection.dial(peer.address))

    def send(self, frame):
        body = frame.body
        if frame.kind == "Link" and self._scenario.transport == "shm":
            self._hold(wire.ShmDestination())
            body = body.replace(frame.field("request"), self._link.request)
        elif frame.kind == "Link" and self._scenario.takes_data_connections:
            self._hold(wire.TcpDestination(self.peer.address, is_encrypted=self._is_encrypted))
        self.control.send(frame.channel, body)

    def receive(self):
        frame = Frame(LISTENER, *self.control.receive())
        if frame.kind == "Linked" and self._link:
            self._link.connect(frame.field("answer"))
        elif frame.kind == "Data" and frame.field("place"):
            return Frame(LISTENER, frame.channel, frame.body, self._link.read(frame.field("place")))
        return frame


class Source(End):
    def __init__(self, stack, scenario, tickets):
        self._listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        where = [f"127.0.0.1:{self._listener.getsockname()[1]}", *(it.hex() for it in tickets)]
        peer = stack.enter_context(Peer(scenario.dialler, scenario.transport, *where))
        super().__init__(stack, scenario, peer)
        self.control = stack.enter_context(wire.Connection.accept(self._listener))
        if not scenario.takes_data_connections:
            self._listener.close()

    def send(self, frame):
        is_answer = frame.kind == "Linked" and self._scenario.takes_data_connections
        is_on_link = frame.kind == "Data" and frame.field("place")
        if is_answer and self._scenario.transport == "shm":
            self._hold(wire.ShmSource(self._request, frame.field("answer")))
        elif is_on_link:
            self._link.write(frame.field("place"), frame.kv)
        self.control.send(frame.channel, frame.body, b"" if is_on_link else frame.kv)
        if is_answer and self._scenario.transport != "shm":
            answer = frame.field("answer")
            self._hold(wire.TcpSource(self._listener, answer, is_encrypted=self._is_encrypted))

    def receive(self):
        frame = Frame(DIALLER, *self.control.receive())
        if frame.kind == "Link":
            self._request = frame.field("request")
        return frame


def _replaced(frame, pairs):
    body = frame.body
    for old, new in pairs:
        body = body.replace(old, new)
    return Frame(frame.sender, frame.channel, body, frame.kv)


def record(scenario):
    """Stands between two nodes, with their key. A serving session waits for heartbeats."""
    frames = []
    with ExitStack() as stack:
        destination = Destination(stack, scenario)
        source = Source(stack, scenario, destination.peer.tickets)
        others = {destination: source, source: destination}
        while not frames or frames[-1].kind != "Goodbye":
            beats = sum(frame.kind == "Heartbeat" for frame in frames)
            if scenario.dialler != "decode" or beats == 2:
                source.peer.let_go()
            ready = [end for end in others if end.control.has_buffered()]
            if not ready:
                readable = select.select([end.control for end in others], [], [])[0]
                ready = [end for end in others if end.control in readable]
            frames.append(ready[0].receive())
            others[ready[0]].send(frames[-1])
        printed = {DIALLER: source.peer.finish(), LISTENER: destination.peer.finish()}
    return Recording(scenario, [_replaced(it, [(_BOOT_ID, _NO_BOOT_ID)]) for it in frames], printed)


def meaning_of(frame, transport):
    """All but what is random, or a matter of words or timing."""
    message = frame.message
    body = message["body"]
    body.pop("message", None)
    if body.get("link") == 0:
        del body["express"]
    for name in ["answer", *["request"] * (transport == "shm")]:
        if name in body:
            body[name] = len(body[name])
    if transport == "shm":
        body.pop("place", None)
    return frame.channel, message, frame.kv


def replay(recording, live, edit=lambda frame: frame):
    """Has the library be the end `live`, and checks that it does all that it did then.

    Frames of one kind must come in their order, but those of different kinds may race.
    """
    scenario = recording.scenario
    pairs = [(_NO_BOOT_ID, _BOOT_ID)]
    early = defaultdict(deque)
    with ExitStack() as stack:
        if live == LISTENER:
            end = Destination(stack, scenario)
            pairs += zip(recording.tickets, end.peer.tickets, strict=True)
        else:
            end = Source(stack, scenario, recording.tickets)
        for recorded in recording.frames:
            if recorded.sender != live:
                end.send(edit(_replaced(recorded, pairs)))
                continue
            if recorded.kind == "Heartbeat":
                continue
            if recorded.kind == "Goodbye":
                end.peer.let_go()
            while not early[recorded.kind]:
                frame = end.receive()
                assert frame.kind != "Goodbye" or recorded.kind == "Goodbye", frame.message
                early[frame.kind].append(frame)
            frame = early[recorded.kind].popleft()
            if frame.kind == "Ready":
                pairs.append((recorded.field("ticket"), frame.field("ticket")))
            expected = meaning_of(_replaced(recorded, pairs), scenario.transport)
            assert meaning_of(frame, scenario.transport) == expected, (frame.message, expected)

        try:
            while True:
                frame = end.receive()
                early[frame.kind].append(frame)
        except wire.ClosedError:
            extra = {kind for kind, frames in early.items() if frames}
        assert extra <= {"Heartbeat"}, extra
        printed = end.peer.finish()
        assert printed == recording.printed[live], printed


if __name__ == "__main__":
    for name, scenario in SCENARIOS.items():
        record(scenario).save(Path(sys.argv[1], f"{name}.jsonl"))
