"""Compares the token rate of kvsafe-serve with that of the C ABI, on one model and prefill node."""

import argparse
import http.client
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import kvsafe
from kvtools import harness
from kvtools.bench import command, turns
from kvtools.bench.rows import Row, Target, progress
from kvtools.bench.shape import Model
from kvtools.harness import HarnessError

PROMPT_TOKENS = 32
TARGET_SHARE = 0.95
OVER_HTTP, C_ABI = "HTTP", "the C ABI (kvsafe generate)"

_TIMEOUT_S = 600

Prompts = Sequence[list[int]]
# Runs the prompts at once. Gives the seconds until the last reply has arrived, and their texts.
Side = Callable[[Prompts], tuple[float, list[str]]]


@contextmanager
def c_abi(model: Model, node_flags: list[str], reply_tokens: int) -> Iterator[Side]:
    flags = harness.flags(model=model.folder, requests="-", json=True, max_tokens=reply_tokens)
    process = harness.spawn("generate", *flags, *node_flags, stdin=subprocess.PIPE)
    with harness.killed_after(process):

        def run(prompts: Prompts) -> tuple[float, list[str]]:
            assert process.stdout
            lines = [json.dumps({"tokens": prompt, "ignore_eos": True}) for prompt in prompts]
            start_s = time.perf_counter()
            print("\n".join(lines), file=process.stdin, flush=True)
            lines = [process.stdout.readline() for _ in prompts]
            duration_s = time.perf_counter() - start_s
            results = [json.loads(line or "{}") for line in lines]
            for result in results:
                if len(result.get("tokens", ())) != reply_tokens:
                    raise HarnessError(f"kvsafe generate ended early: {result.get('message')}")
            return duration_s, [result["text"] for result in results]

        yield run


@contextmanager
def over_http(model: Model, node_flags: list[str], reply_tokens: int) -> Iterator[Side]:
    # Like the command's, these requests have no tenant, and so no cache.
    flags = harness.flags(port=0, no_api_keys=True, quiet=True)
    words = sys.executable, "-m", "kvsafe.serve", str(model.folder), *flags, *node_flags
    process = subprocess.Popen(
        ["setpriv", "--pdeathsig", "KILL", *words],
        env=os.environ | {"PYTHONPATH": str(Path(kvsafe.__file__).parents[1])},
        stdout=subprocess.PIPE,
        encoding="utf-8",
    )
    with harness.killed_after(process):
        assert process.stdout
        if not (line := process.stdout.readline()):
            raise HarnessError("kvsafe-serve did not start")
        yield partial(_stream, int(line.rpartition(":")[2]), reply_tokens)


def _stream(port: int, reply_tokens: int, prompts: Prompts) -> tuple[float, list[str]]:
    """The server sends every token as it is made. To stay off the cores that it is measuring, the
    client follows one stream while the others wait in their sockets, and parses them afterwards."""
    fields = {"max_tokens": reply_tokens, "temperature": 0, "ignore_eos": True, "stream": True}
    bodies = [json.dumps(fields | {"prompt": prompt}).encode() for prompt in prompts]
    with ExitStack() as stack:
        connect = partial(http.client.HTTPConnection, "127.0.0.1", port, timeout=_TIMEOUT_S)
        connections = [stack.enter_context(closing(connect())) for _ in prompts]
        start_s = time.perf_counter()
        for connection, body in zip(connections, bodies, strict=True):
            connection.request(
                "POST", "/v1/completions", body, {"Content-Type": "application/json"}
            )
        replies = [connection.getresponse().read() for connection in connections]
        duration_s = time.perf_counter() - start_s
    return duration_s, [_text_of(reply.decode(), reply_tokens) for reply in replies]


def _text_of(reply: str, reply_tokens: int) -> str:
    events = [event.removeprefix("data: ") for event in reply.split("\n\n")]
    if events[reply_tokens + 1 :] != ["[DONE]", ""]:
        raise HarnessError(f"a stream lacks an event for each token, and ends: {reply[-300:]}")
    chunks: list[dict[str, Any]] = [json.loads(event) for event in events[:-2]]
    return "".join(chunk["choices"][0]["text"] for chunk in chunks)


def compare(model: Model, sides: dict[str, Side], options: argparse.Namespace, label: str) -> Row:
    rates: dict[str, list[float]] = {name: [] for name in sides}
    for turn in range(-1, options.turns):
        prompts = [model.fresh_prompt(PROMPT_TOKENS) for _ in range(options.streams)]
        texts = {}
        for name in sorted(sides, reverse=turn % 2 == 0):
            duration_s, texts[name] = turns.when_idle(partial(sides[name], prompts))
            if turn >= 0:  # The first warms them up.
                rates[name].append(options.streams * options.tokens / duration_s)
        if texts[OVER_HTTP] != texts[C_ABI]:
            raise HarnessError("the server's replies differ from those of the C ABI")

    share = turns.paired_ratio(rates[OVER_HTTP], rates[C_ABI])
    ours, theirs = (statistics.median(rates[name]) for name in (OVER_HTTP, C_ABI))
    text = f"at least {TARGET_SHARE:.0%}; turn by turn it keeps {share:.1%}"
    return Row(label, "tokens/s", ours, {C_ABI: theirs}, target=Target(text, share >= TARGET_SHARE))


def measure(options: argparse.Namespace, key: Path) -> Iterator[Row]:
    model = Model(Path(options.model).name, harness.fetch_model(options.model))
    context = PROMPT_TOKENS + options.tokens
    if not model.has_room_for("server", context):
        raise HarnessError("give fewer --tokens")
    cores = len(os.sched_getaffinity(0))
    shared: dict[str, Any] = {"context": context, "pool_tokens": options.streams * (context + 16)}
    with harness.PrefillProcess(model.folder, key, **shared) as prefill:
        # With a thread on every core, each microsecond of the server's is taken from the model.
        for threads in options.threads or sorted({max(1, cores - 1), cores}):
            label = f"{model.label}, {options.streams} streams, {threads} of {cores} cores decoding"
            progress(label)
            flags = harness.flags(prefill=prefill.address, key_file=key, threads=threads, **shared)
            with (
                c_abi(model, flags, options.tokens) as direct,
                over_http(model, flags, options.tokens) as served,
            ):
                yield compare(model, {OVER_HTTP: served, C_ABI: direct}, options, label)


def main() -> int:
    parser = command.parser("server", __doc__)
    parser.add_argument("--model", default=harness.SMOLLM2, help="a folder, or a name to download")
    parser.add_argument("--streams", type=int, default=16)
    parser.add_argument("--tokens", type=int, default=128, help="in each reply")
    parser.add_argument("--turns", type=int, default=7, help="runs of each side")
    parser.add_argument(
        "--threads",
        type=int,
        action="append",
        help="of the decode nodes; may be repeated (default: every core, and all but one)",
    )
    options = parser.parse_args()
    if min(options.tokens, options.turns, *options.threads or ()) < 1:
        parser.error("--tokens, --turns and --threads must be positive")
    if not 1 <= options.streams <= 256:
        parser.error("--streams must be from 1 to 256")
    with harness.temporary_key() as key:
        return command.report(lambda: measure(options, key), as_json=options.json)


if __name__ == "__main__":
    sys.exit(main())
