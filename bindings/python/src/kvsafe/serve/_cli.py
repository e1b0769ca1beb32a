"""Serves a model over OpenAI's HTTP API, with its prompts computed in another process."""

import argparse
import importlib.util
import logging
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import kvsafe
from kvsafe import _abi
from kvsafe.serve._errors import SetupError
from kvsafe.serve._log import start_log

_EXTRA = "huggingface_hub", "jinja2", "llguidance", "pydantic", "starlette", "uvicorn"


def _integer(least: int, most: int = 2**31 - 1) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"it must be from {least} to {most}")
        return int(text)

    return integer


def _dtype(text: str) -> kvsafe.DType:
    if text not in ("f16", "bf16", "f32"):
        raise argparse.ArgumentTypeError("it must be f16, bf16 or f32")
    return kvsafe.DType[text.upper()]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("kvsafe-serve", description=__doc__, allow_abbrev=False)
    parser.usage = "%(prog)s MODEL [OPTION...]"
    version = f"%(prog)s {_abi.VERSION_MAJOR}.{_abi.VERSION_MINOR}.{_abi.VERSION_PATCH}"
    parser.add_argument("--version", action="version", version=version)
    group: argparse._ActionsContainer

    def text(flag: str, metavar: str, about: str, kind: Callable[[str], object] = str) -> None:
        group.add_argument(flag, metavar=metavar, help=about, type=kind)

    def count(flag: str, about: str, default: int = 0, dest: str | None = None) -> None:
        about += f" (default: {default})" if default else ""
        group.add_argument(
            flag, metavar="N", help=about, type=_integer(1), default=default, dest=dest
        )

    def switch(flag: str, about: str) -> None:
        group.add_argument(flag, action="store_true", help=about)

    group = parser.add_argument_group("the model")
    text("model", "MODEL", "a checkpoint folder, or a name on Hugging Face")
    text("--revision", "NAME", "the branch, tag or commit to download")
    text("--name", "NAME", "what clients call it (default: MODEL)")
    text("--chat-template", "FILE", "a Jinja template, in place of the checkpoint's", Path)

    clients = group = parser.add_argument_group("clients")
    group.add_argument("--host", default="127.0.0.1", help="(default: %(default)s)")
    group.add_argument(
        "--port", type=_integer(0, 65535), default=8000, help="0 picks one (default: %(default)s)"
    )
    count("--max-body-bytes", "the largest request", 4 << 20)
    count("--max-connections", "any more are closed at once", 8192)
    count("--client-timeout-ms", "to send headers, to send a body, or to read on", 60_000)
    count("--timeout-ms", "for a request, from submission to its end (default: none)")
    count("--drain-timeout-ms", "for requests to end, after a signal", 30_000)
    switch("--quiet", "log only warnings and errors")
    group = clients.add_mutually_exclusive_group()
    text("--api-keys", "FILE", "a line of TENANT KEY for each key", Path)
    switch("--no-api-keys", "serve anyone, even beyond loopback, and share no cache among them")

    prefill = parser.add_argument_group("prefill (default: one node, in a process of its own)")
    group = prefill.add_mutually_exclusive_group()
    group.add_argument(
        "--prefill", metavar="HOST:PORT", action="append", default=[], help="may be repeated"
    )
    switch("--no-prefill-node", "compute prompts on the decode node, and load the model once")
    text("--prefill-device", "DEVICE", "for the local prefill node (default: --device)")
    group = prefill
    text("--key-file", "FILE", "the cluster key, for --prefill", Path)
    text("--transport", "NAME", "auto, tcp, shm, verbs or nccl (default: auto)")
    switch("--trusted-fabric", "let KV cross between hosts unencrypted")
    text("--rdma-devices", "LIST", "such as mlx5_0,mlx5_1:1:3 (default: every active port)")

    group = parser.add_argument_group("each node that it starts, as for the kvsafe command")
    text("--device", "DEVICE", "cpu or cuda:N (default: cpu)")
    text("--kv-dtype", "TYPE", "f16, bf16 or f32 (default: f16)", _dtype)
    text("--activation-dtype", "TYPE", "f32 or bf16 (default: f32)", _dtype)
    count("--context", "in tokens (default: the model's)", dest="context_tokens")
    count("--pool-tokens", "(default: the context, but at least 16384)")
    switch("--allow-short-pool", "start even if the pool is smaller than the context")
    count("--page-tokens", "(default: 16)")
    count("--chunk-tokens", "prompt tokens in one step (default: 512)")
    count("--threads", "(default: every processor)")
    count("--max-running", "requests that hold pages (default: 256)")
    count("--max-requests", "those that run or wait (default: 4096)")
    count("--tenant-pool-tokens", "each tenant's share of the pool (default: all)")
    count("--tenant-max-requests", "each tenant's share of the requests (default: all)")
    text("--offload-tokens", "N", "host memory for evicted pages (default: 0)", _integer(0))
    switch("--no-prefix-cache", "no request reuses another's pages")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns 0 after a signal, 1 if a node was lost, and 2 if it could not start."""
    parser = _parser()
    flags = parser.parse_args(arguments)
    if bool(flags.prefill) != bool(flags.key_file):
        parser.error("--prefill and --key-file go together")
    if (flags.trusted_fabric or flags.rdma_devices) and not flags.prefill:
        parser.error("--trusted-fabric and --rdma-devices need --prefill")
    if flags.transport and flags.no_prefill_node:
        parser.error("--transport needs a prefill node")

    # Loading cannot be interrupted, and leaves nothing to clean up, so let Ctrl-C end the process.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    log = start_log(logging.WARNING if flags.quiet else logging.INFO)
    try:
        if missing := [name for name in _EXTRA if not importlib.util.find_spec(name)]:
            raise SetupError(f"{missing[0]} is missing; install the package as 'kvsafe[serve]'")
        from kvsafe.serve._launch import run

        return 0 if run(flags) else 1
    except (SetupError, kvsafe.Error, OSError) as error:
        log.flush()
        print(f"kvsafe-serve: {error}", file=sys.stderr)
        return 2
