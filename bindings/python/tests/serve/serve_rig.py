"""A server in this process, over two real nodes whose model the test can stall, script or break."""

import asyncio
import json
import socket
import threading
import zlib
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

import numpy as np
import openai
import tokenizers

import kvsafe
from kvsafe.serve._chat import ChatTemplate, find_template
from kvsafe.serve._http import Server, bind, resolve
from kvsafe.serve._model import Model
from kvsafe.serve._service import Limits, Service
from kvsafe.serve._tenants import Anyone
from toy_engine import PATIENCE_S, eventually

# A token is a byte, or one of these.
START, END = 256, 257
VOCAB_SIZE, CONTEXT_TOKENS, PAGE_TOKENS = 258, 512, 16
CHATML = (
    "{% for message in messages %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}"
    "<|im_start|>assistant{{ '\\n' }}"
)
HELLO = [{"role": "user", "content": "Hello"}]
HELLO_TOKENS = [START, *b"user\nHello", END, *b"\n", START, *b"assistant\n"]
LIMITS = Limits(
    body_bytes=1 << 20,
    connections=256,
    client_timeout_ms=60_000,
    request_timeout_ms=0,
    tenant_requests=128,
)


def write_tokenizer(folder):
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    vocabulary = {chr(byte): byte for byte in printable}
    vocabulary |= {chr(256 + at): byte for at, byte in enumerate(others)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": CHATML}))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": END}))


def logits_after(tokens):
    """They depend on every token, and all but always choose a letter."""
    random = np.random.default_rng(zlib.crc32(np.asarray(tokens, np.uint32).tobytes()))
    logits = random.normal(-30, 1, VOCAB_SIZE).astype(np.float32)
    logits[ord("a") : ord("z") + 1] += 30
    return logits


def greedy(prompt, count):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(logits_after(tokens).argmax()))
    return bytes(tokens[len(prompt) :]).decode()


class Kernels:
    """One node's. `seen` is the last context that it read, and `steps` counts those begun."""

    def __init__(self, pool_tokens):
        self.cache = np.zeros((pool_tokens // PAGE_TOKENS, PAGE_TOKENS, 1), np.float32)
        self.steps, self.seen = 0, []
        self.script = {}  # From a context's length to the next token, or an exception.
        self.stall_at, self.stalled, self.resume = None, threading.Event(), threading.Event()

    def stall(self, after_steps=0):
        self.stall_at = self.steps + after_steps

    def run(self, chunks):
        self.steps += 1
        if self.steps - 1 == self.stall_at:
            self.stalled.set()
            assert self.resume.wait(PATIENCE_S)
        return [self._answer(chunk) for chunk in chunks]

    def _answer(self, chunk):
        pages = np.asarray(chunk.page_tables[0])
        slots = (PAGE_TOKENS * pages[:, None] + np.arange(PAGE_TOKENS)).ravel()
        end = chunk.first_position + len(chunk.tokens)
        self.cache.reshape(-1)[slots[chunk.first_position : end]] = chunk.tokens
        self.seen = self.cache.reshape(-1)[slots[:end]].astype(int).tolist()
        logits = logits_after(self.seen)
        if isinstance(scripted := self.script.get(end), Exception):
            return scripted
        if scripted is not None:
            logits[scripted] = 50
        return logits

    def runner(self):
        return kvsafe.Runner(
            run=self.run,
            layout=kvsafe.Layout([kvsafe.Plane.adopt(self.cache, "page token")]),
            model_id="letters",
            vocab_size=VOCAB_SIZE,
            context_tokens=CONTEXT_TOKENS,
            stop_tokens=[END],
        )


class Relay:
    """Stands before the prefill node, and can hold back what it says."""

    def __init__(self, address):
        self.open = threading.Event()
        self.open.set()
        self._target = "127.0.0.1", int(address.rpartition(":")[2])
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.address = f"127.0.0.1:{self._sockets[0].getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = self._sockets[0].accept()[0], socket.create_connection(self._target)
                self._sockets += [near, far]
                for ends in ((near, far, False), (far, near, True)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, destination, can_hold):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if can_hold:
                    self.open.wait()
                destination.sendall(data)

    def close(self):
        self.open.set()
        for each in self._sockets:
            with each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


class Wire:
    """A client that shows every byte, and leaves when it likes."""

    def __init__(self, port):
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE_S)
        self.received = b""

    def post(self, body, path="/v1/completions", extra=b""):
        data = json.dumps(body).encode()
        self.socket.sendall(self.head(f"Content-Length: {len(data)}", path) + data + extra)
        return self

    @staticmethod
    def head(framing, path="/v1/completions"):
        lines = (
            f"POST {path} HTTP/1.1",
            "Host: localhost",
            "Content-Type: application/json",
            framing,
        )
        return "\r\n".join([*lines, "", ""]).encode()

    def read_until(self, marker, count=1):
        while self.received.count(marker) < count:
            data = self.socket.recv(1 << 16)
            assert data, self.received
            self.received += data
        return self.received

    def read_to_end(self):
        with suppress(ConnectionError):
            while data := self.socket.recv(1 << 16):
                self.received += data
        return self.received

    def has_heard_nothing(self):
        self.socket.setblocking(False)
        try:
            self.socket.recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            return True
        finally:
            self.socket.settimeout(PATIENCE_S)
        return False

    def close(self):
        self.socket.close()


def http_for(port):
    # No proxy of the environment's, and no certificates to load.
    return openai.DefaultHttpxClient(
        base_url=f"http://127.0.0.1:{port}", timeout=PATIENCE_S, trust_env=False, verify=False
    )


def client_for(port, key):
    url = f"http://127.0.0.1:{port}/v1"
    return openai.OpenAI(base_url=url, api_key=key, max_retries=0, http_client=http_for(port))


class Rig(ExitStack):
    def __init__(
        self, folder, key, *, tenants=None, prefill_pool=4096, relayed=False, limits=(), **options
    ):
        super().__init__()
        network = kvsafe.Network(key, transfer_threads=1, peer_timeout_ms=1000 * PATIENCE_S)
        self.prefill_kernels, self.kernels = Kernels(prefill_pool), Kernels(4096)
        self.prefill = self.enter_context(
            kvsafe.PrefillNode(
                self.prefill_kernels.runner(),
                replace(network, listen_address="127.0.0.1:0"),
                allow_short_pool=True,
                chunk_tokens=32,
            )
        )
        tokenizer = self.enter_context(kvsafe.Tokenizer(folder))
        self.node = self.enter_context(
            kvsafe.DecodeNode(self.kernels.runner(), network, tokenizer=tokenizer, **options)
        )
        address = self.prefill.info.address
        if relayed:
            self.relay = Relay(address)
            self.callback(self.relay.close)
            address = self.relay.address
        self.node.add_prefill(address)
        eventually(lambda: self.node.health().ready)

        source = find_template(folder)
        model = Model("toy", folder, self.node, source and ChatTemplate(source, folder, tokenizer))
        self.service = Service(model, tenants or Anyone(""), replace(LIMITS, **dict(limits)))
        self.listener = self.enter_context(bind(resolve("127.0.0.1"), 0))
        self.listener.listen()
        self.port = self.listener.getsockname()[1]
        self.server = Server(self.service, "Mine.test", 0)
        thread = threading.Thread(target=asyncio.run, args=[self._serve()])
        thread.start()
        self.callback(thread.join)
        self.callback(setattr, self.server, "should_exit", True)
        self.callback(self.resume)
        self.client = self.client_with("none")
        self.http = self.enter_context(http_for(self.port))

    async def _serve(self):
        self._loop = asyncio.get_running_loop()
        await self.server.serve([self.listener])

    @contextmanager
    def frozen(self):
        """What clients send meanwhile has arrived before the server starts their clocks."""
        eventually(lambda: self.server.started)
        gate = threading.Barrier(2, timeout=PATIENCE_S)
        self._loop.call_soon_threadsafe(lambda: (gate.wait(), gate.wait()))
        gate.wait()
        yield
        gate.wait()

    def client_with(self, key):
        return self.enter_context(client_for(self.port, key))

    def connect(self):
        wire = Wire(self.port)
        self.callback(wire.close)
        return wire

    def resume(self):
        self.prefill_kernels.resume.set()
        self.kernels.resume.set()

    def complete(self, prompt="Once upon", **fields):
        """Fields go in the body as they are, known to the client or not."""
        stream = fields.pop("stream", False)
        return self.client.completions.create(
            model="toy", prompt=prompt, stream=stream, extra_body={"temperature": 0} | fields
        )

    def chat(self, messages=HELLO, **fields):
        stream = fields.pop("stream", False)
        body = {"temperature": 0, "max_tokens": 8} | fields
        return self.client.chat.completions.create(
            model="toy", messages=messages, stream=stream, extra_body=body
        )

    def say(self, prompt_tokens, reply):
        self.kernels.script = {prompt_tokens + at: token for at, token in enumerate(reply)}

    def wait_until_idle(self):
        """Nothing is left of any request: on either node, or in the server."""
        for node in (self.node, self.prefill):
            eventually(lambda node=node: not node.stats().requests_active)
            eventually(lambda node=node: not node.stats().pages_in_use)
        eventually(lambda: not self.server.server_state.tasks)
        assert not any(self.service.body_bytes_held.values())
