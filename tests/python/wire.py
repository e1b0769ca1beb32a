"""The wire as docs/protocol.md has it for 1.0. It owes nothing to the library's own code."""

import ctypes
import fcntl
import functools
import hmac
import json
import os
import socket
import struct
import subprocess
import tempfile
from pathlib import Path

from kvtools import harness

FROZEN = harness.ROOT / "tests/compat/1.0"
SESSION, OFFERS, PULLS, SENDER, RECEIVER, INLETS, SERVING = range(7)

KEY_FILE = FROZEN / "cluster.key"
KEY, SECOND_KEY = (bytes.fromhex(line.split(":")[1]) for line in KEY_FILE.read_text().split())

# Only a hang should reach this.
PATIENCE_S = 120

_HEADER = struct.Struct("<BII")
_DATA_PROTOCOL = b"\x0dkvsafe-data/1"


class ClosedError(Exception):
    pass


# ---- Messages ------------------------------------------------------------------------------------


def schema_of(channel, folder=FROZEN):
    return folder / ("serving.fbs" if channel == SERVING else "transfer.fbs")


def _flatc(schema, given, name, made, *options):
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, name).write_bytes(given)
        inputs = [name] if name.endswith(".json") else ["--", name]
        subprocess.run(["flatc", *options, schema, *inputs], cwd=scratch, check=True)
        return Path(scratch, made).read_bytes()


@functools.cache
def _as_json(schema, body):
    options = ["--json", "--strict-json", "--defaults-json", "--raw-binary"]
    return _flatc(schema, body, "frame.bin", "frame.json", *options)


def decode(channel, body):
    """As 1.0 would read it: `body_type`, `body` and on the serving channel `request`."""
    return json.loads(_as_json(schema_of(channel), body))


def encode(channel, message, folder=FROZEN):
    text = json.dumps(message).encode()
    return _flatc(schema_of(channel, folder), text, "frame.json", "frame.bin", "--binary")


# ---- TLS: Python's own has no pre-shared keys before 3.13 ----------------------------------------

_ssl = ctypes.CDLL("libssl.so.3")
_POINTER, _UINT = ctypes.c_void_p, ctypes.c_uint


def _call(name, *arguments, gives=ctypes.c_int):
    function = _ssl[name]
    function.restype = gives
    result = function(*arguments)
    return _POINTER(result) if gives is _POINTER else result


def identity_of(key):
    return b"kvsafe/1" + hmac.digest(key, b"kvsafe/1", "sha256")[:8]


def _context(is_listener, key):
    context = _call("SSL_CTX_new", _call("TLS_method", gives=_POINTER), gives=_POINTER)
    _call("SSL_CTX_set_ciphersuites", context, b"TLS_AES_128_GCM_SHA256")
    _call("SSL_CTX_set_num_tickets", context, 0)

    @ctypes.CFUNCTYPE(_UINT, _POINTER, _POINTER, _POINTER, _UINT, _POINTER, _UINT)
    def offer_key(_connection, _hint, identity, _room, secret, _secret_room):
        ctypes.memmove(identity, identity_of(key) + b"\0", 17)
        ctypes.memmove(secret, key, len(key))
        return len(key)

    @ctypes.CFUNCTYPE(_UINT, _POINTER, ctypes.c_char_p, _POINTER, _UINT)
    def find_key(_connection, identity, secret, _room):
        ctypes.memmove(secret, key, len(key))
        return len(key) if identity == identity_of(key) else 0

    @ctypes.CFUNCTYPE(ctypes.c_int, _POINTER, _POINTER, _POINTER, _POINTER, _UINT, _POINTER)
    def select_protocol(_connection, chosen, chosen_size, offered, size, _argument):
        if ctypes.string_at(offered, size) != _DATA_PROTOCOL:
            return 2  # A fatal alert.
        _POINTER.from_address(chosen).value = offered + 1
        ctypes.c_ubyte.from_address(chosen_size).value = size - 1
        return 0

    if is_listener:
        _call("SSL_CTX_set_psk_server_callback", context, find_key)
        _call("SSL_CTX_set_alpn_select_cb", context, select_protocol, None)
    else:
        _call("SSL_CTX_set_psk_client_callback", context, offer_key)
    return context, (offer_key, find_key, select_protocol)


class Connection:
    def __init__(self, connected, *, is_listener, is_for_data, key):
        self.socket = connected
        connected.setblocking(True)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connected.setsockopt(
            socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", PATIENCE_S, 0)
        )
        context, self._callbacks = _context(is_listener, key)
        self._tls = _call("SSL_new", context, gives=_POINTER)
        _call("SSL_CTX_free", context)
        _call("SSL_set_fd", self._tls, connected.fileno())
        if is_for_data and not is_listener:
            _call("SSL_set_alpn_protos", self._tls, _DATA_PROTOCOL, len(_DATA_PROTOCOL))
        if _call("SSL_accept" if is_listener else "SSL_connect", self._tls) != 1:
            self.close()
            raise ClosedError("the handshake failed")
        name, size = _POINTER(), _UINT()
        _call("SSL_get0_alpn_selected", self._tls, ctypes.byref(name), ctypes.byref(size))
        assert bool(size.value) == is_for_data
        assert _call("SSL_get_version", self._tls, gives=ctypes.c_char_p) == b"TLSv1.3"
        self.is_encrypted = True

    @classmethod
    def dial(cls, address, *, is_for_data=False, key=KEY):
        host, port = address.split(":")
        connected = socket.create_connection((host, int(port)))
        return cls(connected, is_listener=False, is_for_data=is_for_data, key=key)

    @classmethod
    def accept(cls, listener, *, is_for_data=False):
        listener.settimeout(PATIENCE_S)
        return cls(listener.accept()[0], is_listener=True, is_for_data=is_for_data, key=KEY)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        _call("SSL_free", self._tls)
        _call("ERR_clear_error")
        self._tls = None
        self.socket.close()

    def fileno(self):
        return self.socket.fileno()

    def has_buffered(self):
        return _call("SSL_pending", self._tls) > 0

    def write(self, data):
        if not self.is_encrypted:
            self.socket.sendall(data)
        elif _call("SSL_write", self._tls, data, len(data)) != len(data):
            raise ClosedError("it was closed before a write")

    def read(self, size):
        data = b""
        while left := size - len(data):
            if self.is_encrypted:
                buffer = ctypes.create_string_buffer(left)
                count = _call("SSL_read", self._tls, buffer, left)
                part = buffer.raw[: max(0, count)]
            else:
                part = self.socket.recv(left)
            if not part:
                raise ClosedError("it was closed, or silent, before a read")
            data += part
        return data

    def send(self, channel, body, payload=b""):
        self.write(_HEADER.pack(channel, len(body), len(payload)) + body + payload)

    def receive(self):
        channel, body_size, payload_size = _HEADER.unpack(self.read(_HEADER.size))
        return channel, self.read(body_size), self.read(payload_size)


# ---- Links ---------------------------------------------------------------------------------------
#
# A source's end is made of a link's request and answer. A destination's is made of the request, and
# is then given the answer. Both take a read's `place`.


class TcpSource:
    def __init__(self, listener, answer, *, is_encrypted):
        tokens = [answer[at : at + 16] for at in range(0, len(answer), 16)]
        self._streams = {}
        for _ in tokens:
            stream = Connection.accept(listener, is_for_data=True)
            channel, token, payload = stream.receive()
            assert (channel, payload) == (0, b"")
            stream.send(0, b"")
            stream.is_encrypted = is_encrypted
            self._streams[tokens.index(token)] = stream

    def write(self, place, data):
        stream, size = struct.unpack("<II", place)
        assert size == len(data)
        self._streams[stream].write(data)

    def close(self):
        for stream in self._streams.values():
            stream.close()


class TcpDestination:
    def __init__(self, address, *, is_encrypted):
        self._address, self._is_encrypted, self._streams = address, is_encrypted, []

    def connect(self, answer):
        for at in range(0, len(answer), 16):
            stream = Connection.dial(self._address, is_for_data=True)
            stream.send(0, answer[at : at + 16])
            assert stream.receive() == (0, b"", b"")
            stream.is_encrypted = self._is_encrypted
            self._streams.append(stream)

    def read(self, place):
        stream, size = struct.unpack("<II", place)
        return self._streams[stream].read(size)

    def close(self):
        for stream in self._streams:
            stream.close()


_SHM_ANSWER = struct.Struct("<16sQQ")


def _local_address(name):
    return f"\0kvsafe-{name.hex()}"


def _runs_in(place, pool_address):
    return [(address - pool_address, size) for address, size in struct.iter_unpack("<QQ", place)]


class ShmSource:
    def __init__(self, request, answer):
        witness, self._address, _ = _SHM_ANSWER.unpack(answer)
        self._pool = os.memfd_create("pool", os.MFD_ALLOW_SEALING)
        os.ftruncate(self._pool, 1 << 20)
        fcntl.fcntl(self._pool, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as local:
            local.connect(_local_address(request))
            socket.send_fds(local, [witness], [self._pool])

    def write(self, place, data):
        for offset, size in _runs_in(place, self._address):
            os.pwrite(self._pool, data[:size], offset)
            data = data[size:]

    def close(self):
        os.close(self._pool)


class ShmDestination:
    def __init__(self):
        self.request = os.urandom(16)
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(_local_address(self.request))
        self._listener.listen()
        # The descriptor is sent before the answer.
        self._listener.setblocking(False)

    def connect(self, answer):
        witness, self._address, _ = _SHM_ANSWER.unpack(answer)
        with self._listener, self._listener.accept()[0] as local:
            seen, (self._pool,), _, _ = socket.recv_fds(local, 16, 1)
        assert seen == witness

    def read(self, place):
        runs = _runs_in(place, self._address)
        return b"".join(os.pread(self._pool, size, offset) for offset, size in runs)

    def close(self):
        os.close(self._pool)
