"""Turns the command's flags into nodes and a server."""

import argparse
import asyncio
import logging
import resource
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import cast

import kvsafe
from kvsafe.serve._chat import ChatTemplate, find_template
from kvsafe.serve._checkpoint import fetch_model, read_text
from kvsafe.serve._errors import SetupError
from kvsafe.serve._http import Server, bind, resolve
from kvsafe.serve._local_prefill import LocalPrefill
from kvsafe.serve._model import Model
from kvsafe.serve._parameters import MAX_CHOICES
from kvsafe.serve._service import Limits, Service
from kvsafe.serve._supervise import supervise
from kvsafe.serve._tenants import Anyone, ApiKeys, Tenants

_log = logging.getLogger("kvsafe.serve")

_CONNECT_PATIENCE_S = 1
_SPARE_DESCRIPTORS = 256


def run(flags: argparse.Namespace) -> bool:
    """Serves until a signal says to stop, and then returns True; or until a node is lost."""
    limits = Limits(
        flags.max_body_bytes,
        _make_room_for(flags.max_connections),
        flags.client_timeout_ms,
        flags.timeout_ms,
        min(filter(None, (flags.max_requests, flags.tenant_max_requests, MAX_CHOICES))),
    )
    host = resolve(flags.host)
    tenants = _choose_tenants(flags, host.is_loopback)
    with ExitStack() as stack:
        listener = stack.enter_context(bind(host, flags.port))
        folder = fetch_model(flags.model, flags.revision)
        tokenizer = stack.enter_context(kvsafe.Tokenizer(folder))
        source = read_text(flags.chat_template) if flags.chat_template else find_template(folder)
        chat = None if source is None else ChatTemplate(source, folder, tokenizer)

        _log.info("loading %s", flags.model)
        options, local, network = _node_options(flags), None, None
        if flags.prefill:
            network = kvsafe.Network(
                flags.key_file,
                transport=flags.transport,
                trusted_fabric=flags.trusted_fabric,
                rdma_devices=flags.rdma_devices,
            )
        elif not flags.no_prefill_node:
            its_options: kvsafe.NodeOptions = {
                **options,
                "device": flags.prefill_device or flags.device,
            }
            local = stack.enter_context(LocalPrefill(folder, flags.transport, its_options))
            network = local.network
        logger = logging.getLogger("kvsafe.decode")
        node = stack.enter_context(
            kvsafe.DecodeNode(folder, network, tokenizer=tokenizer, logger=logger, **options)
        )
        service = Service(Model(flags.name or flags.model, folder, node, chat), tenants, limits)
        _connect(node, [local.wait_for_address()] if local else flags.prefill)

        reloads: list[Callable[[], None]] = [node.reload_keys] if flags.prefill else []
        reloads += [tenants.reload] if isinstance(tenants, ApiKeys) else []
        local_name = flags.host if host.is_loopback and not flags.api_keys else None
        server = Server(service, local_name, flags.drain_timeout_ms)
        return asyncio.run(
            supervise(server, node, listener, local, reloads, flags.drain_timeout_ms)
        )


def _node_options(flags: argparse.Namespace) -> kvsafe.NodeOptions:
    names = kvsafe.NodeOptions.__annotations__
    return cast(kvsafe.NodeOptions, {k: v for k, v in vars(flags).items() if k in names and v})


def _make_room_for(connections: int) -> int:
    """Raises the limit on open files, and returns how many connections fit under it."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    allowed = max(soft, min(hard, connections + _SPARE_DESCRIPTORS))
    resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    room = max(1, allowed - _SPARE_DESCRIPTORS)
    if room < connections:
        _log.warning("the limit of %d open files leaves room for %d connections", allowed, room)
    return min(room, connections)


def _choose_tenants(flags: argparse.Namespace, on_loopback: bool) -> Tenants:
    if flags.api_keys:
        return ApiKeys(flags.api_keys)
    if flags.no_api_keys:
        return Anyone("")
    if not on_loopback:
        raise SetupError(f"others can reach {flags.host}, so give --api-keys, or --no-api-keys")
    return Anyone("local")


def _connect(node: kvsafe.DecodeNode, addresses: list[str]) -> None:
    """A prefill node that is away may come later, but one that does not match is a mistake."""
    numbers = {address: node.add_prefill(address) for address in addresses}
    deadline = time.monotonic() + _CONNECT_PATIENCE_S
    for address, number in numbers.items():
        while not node.load(number).ready and time.monotonic() < deadline:
            time.sleep(0.01)
        if not node.load(number).connected:
            with node.preflight(prefill=number, link_only=True) as preflight:
                end = preflight.wait()
            if end.reason in (kvsafe.Code.AUTHENTICATION, kvsafe.Code.MISMATCH):
                raise SetupError(end.message)
            if not end.finished:
                _log.warning("going on without the prefill node at %s: %s", address, end.message)
        if 0 < (limit := node.load(number).context_tokens) < node.info.context_tokens:
            _log.warning(
                "the prefill node at %s will reject prompts of over %d tokens, though the context"
                " is %d",
                *(address, limit, node.info.context_tokens),
            )
