"""The library against what 1.0 said on the wire, and against a later release's additions."""

import ctypes
import dataclasses
import json
import math
import re
import struct
from contextlib import ExitStack

import pytest

import wire
from kvtools import harness
from wire_sessions import DIALLER, LISTENER, SCENARIOS, Peer, Recording, Source, replay

MISMATCH, PROTOCOL = 72, 73

# How many probes a link takes is for the decode node to choose.
ENDS = [(name, end) for name in SCENARIOS for end in (DIALLER, LISTENER)]
ENDS.remove(("probe", DIALLER))

MODELS = [json.loads(line) for line in (wire.FROZEN / "models.jsonl").read_text().splitlines()]


def edited(frame, **fields):
    message = frame.message
    message["body"] |= fields
    return dataclasses.replace(frame, body=wire.encode(frame.channel, message))


def next_of(connection, kind):
    while True:
        channel, body, _ = connection.receive()
        if (message := wire.decode(channel, body))["body_type"] == kind:
            return message["body"]


def greet(connection, **fields):
    connection.send(0, edited(Recording.load("serving").first("Hello", DIALLER), **fields).body)


@pytest.fixture(scope="module")
def prefill():
    with Peer("prefill", "tcp") as peer:
        yield peer


@pytest.fixture
def connection(prefill):
    with wire.Connection.dial(prefill.address) as connection:
        yield connection


# ---- 1.0 -----------------------------------------------------------------------------------------


@pytest.mark.parametrize(("name", "live"), ENDS)
def test_either_end_of_a_recorded_session_does_as_it_did(name, live):
    replay(Recording.load(name), live)


def test_the_sessions_have_every_message():
    recorded = {frame.kind for name in SCENARIOS for frame in Recording.load(name).frames}
    schemas = [wire.schema_of(channel).read_text() for channel in (wire.SESSION, wire.SERVING)]
    unions = [re.search(r"union Body \{([^}]*)", schema)[1] for schema in schemas]
    assert recorded == set(re.findall(r"\w+", " ".join(unions)))


@pytest.mark.parametrize("live", [DIALLER, LISTENER])
def test_a_replay_notices_one_other_byte_of_kv(live):
    recording = Recording.load("tcp-plain")
    data = recording.first("Data")
    damaged = dataclasses.replace(data, kv=data.kv[:-1] + b"\0")
    recording.frames[recording.frames.index(data)] = damaged
    with pytest.raises(AssertionError, match=r"'(End|Data)'"):
        replay(recording, live)


def test_a_heartbeat_comes_in_the_peers_time_with_the_load(connection):
    greet(connection, timeout_ms=100)
    load = Recording.load("serving").first("Hello", LISTENER).message["body"]["load"]
    assert next_of(connection, "Heartbeat") == {"load": load}


def test_a_later_key_of_the_file_is_known_by_its_name(prefill):
    with wire.Connection.dial(prefill.address, key=wire.SECOND_KEY) as connection:
        assert next_of(connection, "Hello")["oldest_protocol"] == 1
    with pytest.raises(wire.ClosedError):
        wire.Connection.dial(prefill.address, key=wire.KEY[::-1])


def test_a_new_key_file_has_the_same_form(key_file):
    assert re.fullmatch(r"kvsafe-key-v1:[0-9a-f]{64}\n", key_file.read_text())


def write_checkpoint(folder, config, shapes):
    header, data = {}, b""
    for name, shape in shapes.items():
        values = [(len(data) + index) % 17 / 16 for index in range(math.prod(shape))]
        offsets = [len(data), len(data) + 4 * len(values)]
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        data += struct.pack(f"<{len(values)}f", *values)
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model["name"])
def test_a_checkpoint_has_the_same_name_and_format(model, tmp_path):
    write_checkpoint(tmp_path, model["config"], model["shapes"])
    with (
        harness.PrefillProcess(tmp_path, wire.KEY_FILE) as node,
        wire.Connection.dial(node.address) as connection,
    ):
        fields = {it["name"]: it["value"] for it in next_of(connection, "Hello")["fields"]}
    assert fields == model["fields"]


def test_the_recorded_checksums_are_as_the_docs_define_them():
    class Wide(ctypes.Structure):
        _fields_ = (("low", ctypes.c_uint64), ("high", ctypes.c_uint64))

    xxhash = ctypes.CDLL("libxxhash.so.0")
    xxhash.XXH3_64bits.restype, xxhash.XXH3_128bits.restype = ctypes.c_uint64, Wide

    def narrow(data):
        return xxhash.XXH3_64bits(data, ctypes.c_size_t(len(data)))

    def wide(data):
        return bytes(xxhash.XXH3_128bits(data, ctypes.c_size_t(len(data))))

    def framed(*fields):
        return b"".join(struct.pack("<Q", len(field)) + field for field in fields)

    recording = Recording.load("tcp")
    values = [it["value"].encode() for it in recording.first("Hello").message["body"]["fields"]]
    tokens = struct.pack("<10I", 3, 1, 4, 1, 5, 9, 2, 6, 5, 35)
    binding = wide(wide(framed(*values[1:])) + framed(b"alice", b"lora", b"salt", b"team", tokens))
    pull = recording.first("Pull").message["body"]
    assert binding == struct.pack("<QQ", pull["binding_low"], pull["binding_high"])

    # The first piece is the first block of the first shard, in both planes.
    data = recording.first("Data")
    digests = [narrow(data.kv[:16]), narrow(data.kv[16:])]
    assert data.message["body"]["checksums"] == [
        narrow(binding + struct.pack("<5Q", plane, 0, 4, 0, digest))
        for plane, digest in enumerate(digests)
    ]


# ---- A later release -----------------------------------------------------------------------------


@pytest.fixture(scope="module")
def later(tmp_path_factory):
    """Schemas with one more field in every table, and one more message."""
    folder = tmp_path_factory.mktemp("later")
    for channel in (wire.SESSION, wire.SERVING):
        text = wire.schema_of(channel).read_text()
        text = re.sub(r"(table \w+ \{[^}]*)", r"\1 later: [string];", text)
        text = re.sub(r"(union Body \{[^}]*)", r"table Later {}\n\1, Later", text)
        wire.schema_of(channel, folder).write_text(text)
    return folder


@pytest.mark.parametrize("live", [DIALLER, LISTENER])
@pytest.mark.parametrize("name", ["control", "serving"])
def test_unknown_fields_transports_and_higher_versions_change_nothing(later, name, live):
    def grow(frame):
        message = frame.message | {"later": ["in the envelope"]}
        body = message["body"]
        body["later"] = ["in the message"]
        if frame.kind == "Hello":
            body["newest_protocol"] = 7
            body["transports"].insert(0, "a later transport")
            body["fields"].insert(0, {"name": "later", "value": "1", "later": ["in a field"]})
        return dataclasses.replace(frame, body=wire.encode(frame.channel, message, later))

    replay(Recording.load(name), live, grow)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"oldest_protocol": 1000, "newest_protocol": 1001}, "1000 to 1001 there"),
        ({"transports": ["later"]}, "later there"),
    ],
)
def test_a_peer_with_nothing_in_common_is_told_so(connection, fields, words):
    greet(connection, **fields)
    goodbye = next_of(connection, "Goodbye")
    assert goodbye["code"] == MISMATCH
    assert words in goodbye["message"]


@pytest.mark.parametrize("channel", [wire.SESSION, wire.OFFERS, wire.SENDER, wire.SERVING, 200])
def test_an_unknown_message_or_channel_closes_that_connection_alone(prefill, later, channel):
    body = wire.encode(channel, {"body_type": "Later", "body": {}}, later)
    with (
        wire.Connection.dial(prefill.address) as bystander,
        wire.Connection.dial(prefill.address) as connection,
    ):
        greet(bystander)
        greet(connection)
        connection.send(channel, body)
        assert next_of(connection, "Goodbye")["code"] == PROTOCOL
        bystander.send(wire.SERVING, Recording.load("serving").first("Purge").body)
        assert next_of(bystander, "Purged") == {}


def test_an_unknown_code_is_reported_as_a_failure_with_its_message(capfd):
    recording = Recording.load("control")
    ending = edited(recording.first("End"), verified=False, code=9999, message="a later reason")
    with ExitStack() as stack:
        source = Source(stack, recording.scenario, recording.tickets)
        source.send(recording.first("Hello", LISTENER))
        next_of(source.control, "Pull")
        source.control.send(wire.PULLS, ending.body)
        assert source.peer.finish() == ["failed protocol cached=0 verified=0 over="]
    assert "a later reason" in capfd.readouterr().err
