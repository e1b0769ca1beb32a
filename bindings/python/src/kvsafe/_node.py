"""Prefill and decode nodes."""

import ctypes as c
import logging
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Unpack

from kvsafe import _abi
from kvsafe._abi import PREFILL_LOCAL, Code, Role
from kvsafe._errors import Error
from kvsafe._handle import Handle
from kvsafe._integers import Integers, words
from kvsafe._layout import device_of
from kvsafe._log import log_sink
from kvsafe._native import (
    StrPath,
    create,
    read_bytes,
    read_record,
    read_structs,
    record,
    sized,
    string,
    struct,
)
from kvsafe._network import Check, Network, network_struct
from kvsafe._notices import Inbox, NodeEvents
from kvsafe._operation import OwnedOperation, Tracker
from kvsafe._options import NodeOptions, RequestOptions, check_names, request_struct
from kvsafe._queue import Queue
from kvsafe._reports import Health, Load, NodeInfo, Plan, Stats
from kvsafe._request import News, Reply, Request
from kvsafe._runner import Runner, runner_struct
from kvsafe._tokenizer import Tokenizer

# Enough that the metrics are written only once.
_METRICS_BYTES = 65536


def plan_node(
    model: StrPath, *, concurrency: int = 0, memory_bytes: int = 0, **options: Unpack[NodeOptions]
) -> Plan:
    """Sizes a node from its config.json alone, as kvsafe_node_plan does.

    It gives the memory for `concurrency` requests of the context; or, given `memory_bytes`, what
    fits in that.
    """
    check_names(options, NodeOptions)
    config = struct(_abi.NodeConfig, model_path=model, **options)
    return read_record(Plan, "node_plan", config, concurrency, memory_bytes)


@dataclass(frozen=True)
class _Parts:
    """What lasts until a node is released."""

    config: _abi.NodeConfig  # It holds the callbacks, and through a runner's its tensors.
    queue: Queue
    inbox: Inbox | None


class Node(Handle):
    """What both roles share. Making one blocks while the model loads.

    Closing it ends its requests with `Code.SHUTTING_DOWN`; `drain` first to let them finish.

    Args:
        model: A Hugging Face checkpoint folder, or the host's own kernels.
        network: A prefill node needs one that listens; a decode node, to use prefill nodes.
        tokenizer: Lets prompts be text, and gives tokens theirs.
        events: Keep the node's own events, for `events`.
        logger: Gets the log. The node's thread then needs the GIL for each line.

    Attributes:
        info: Its limits and its address.
        tokenizer: The one that it was given.
    """

    _kind = "node"
    _role: ClassVar[Role]

    def __init__(
        self,
        model: StrPath | Runner,
        network: Network | None = None,
        *,
        tokenizer: Tokenizer | None = None,
        events: bool = False,
        logger: logging.Logger | None = None,
        **options: Unpack[NodeOptions],
    ) -> None:
        check_names(options, NodeOptions)
        self.tokenizer = tokenizer
        self._queue, self._news = Queue(), News()
        self._inbox = Inbox() if events else None

        values: dict[str, Any] = dict(options)
        if isinstance(model, Runner):
            device = values["device"] = device_of(model.layout, options.get("device"))
            values["runner"] = runner_struct(model, device)
        else:
            values["model_path"] = model
        if self._inbox is not None:
            values["event_queue"], values["event_user_data"] = self._queue.route(self._inbox)
        config = struct(
            _abi.NodeConfig,
            role=self._role,
            network=network_struct(network),
            tokenizer=tokenizer and tokenizer._id,
            log=log_sink(logger),
            **values,
        )
        super().__init__(create("node_create", config), _Parts(config, self._queue, self._inbox))
        self.info = read_record(NodeInfo, "node_get_info", self._id)

    @classmethod
    def _release(cls, handle: _abi.Id, keep: Any) -> None:
        super()._release(handle, keep)
        if keep.inbox is not None:
            keep.inbox.closed = True
            keep.queue.wake(keep.inbox)

    def stats(self) -> Stats:
        return read_record(Stats, "node_get_stats", self._id)

    def health(self) -> Health:
        return read_record(Health, "node_get_health", self._id)

    def load(self, prefill: int = PREFILL_LOCAL) -> Load:
        """This node's load, or that of one of its prefill nodes at its last heartbeat."""
        return read_record(Load, "node_get_load", self._id, prefill)

    def metrics(self) -> str:
        """In Prometheus's text format 0.0.4."""
        return read_bytes("node_get_metrics", self._id, guess=_METRICS_BYTES).decode()

    def events(self) -> NodeEvents:
        """What enters and leaves the cache, and which guards trip."""
        if self._inbox is None:
            raise Error(Code.INVALID_STATE, "the node keeps no events; make it with events=True")
        return NodeEvents(self._queue, self._inbox)

    def set_quota(
        self, tenant: str | bytes, *, pool_tokens: int = 0, max_requests: int = 0
    ) -> None:
        """Gives one tenant a quota of its own. Zero is the whole of the node's."""
        quota = struct(_abi.Quota, pool_tokens=pool_tokens, max_requests=max_requests)
        self._call("node_set_quota", *sized(tenant), quota)

    def remove_quota(self, tenant: str | bytes) -> None:
        self._call("node_set_quota", *sized(tenant), None)

    def purge(self, tenant: str | bytes) -> int:
        """Blocks while a tenant's cached pages are zeroed, here and on the prefill nodes.

        Returns how many of those did not confirm it.
        """
        unreached = c.c_uint32()
        self._call("node_purge", *sized(tenant), unreached)
        return unreached.value

    def reload_keys(self) -> None:
        """Reads the key file again, for later connections."""
        self._call("node_reload_keys")

    def drain(self, *, timeout_ms: int) -> None:
        """Rejects new requests for good, and blocks until the others have ended.

        After `timeout_ms` it fails those that are left, and raises with `Code.DEADLINE`.
        """
        self._call("node_drain", timeout_ms)


class PrefillNode(Node):
    """Computes prompts for decode nodes, which reach it at `info.address`."""

    _role = Role.PREFILL


class Preflight(OwnedOperation):
    """From `DecodeNode.preflight`. It finishes if every check passes."""

    _kind = "preflight"

    def checks(self) -> list[Check]:
        """Those that have ended so far."""
        raw = read_structs(_abi.Check, "preflight_get_checks", self._id)
        return [record(Check, check) for check in raw]


class DecodeNode(Node):
    """Takes requests. It prefills them itself until it is given a prefill node."""

    _role = Role.DECODE

    def add_prefill(self, address: str) -> int:
        """Connects to a prefill node in the background. Returns its number, for `prefill=`."""
        number = c.c_uint32()
        self._call("node_add_prefill", string(address), number)
        return number.value

    def remove_prefill(self, prefill: int) -> None:
        """Gives a prefill node no more requests."""
        self._call("node_remove_prefill", prefill)

    def submit(self, prompt: str | Integers, **options: Unpack[RequestOptions]) -> Request:
        """Starts a request. A prompt that cannot be served does not raise here: it is REJECTED.

        Text is tokenized as an end user's: a special token's spelling stays text. For a chat
        template, pass tokens.
        """
        given: tuple[object, int]
        if isinstance(prompt, str):
            function, given = "request_submit_text", sized(prompt)
        else:
            function, given = "request_submit", words(prompt, "a prompt")
        reply = Reply(self._news)
        with request_struct(options) as raw:
            handle = create(function, self._id, *given, raw, *self._queue.route(reply))
            return Request(handle, self, self._queue, reply)

    def generate(self, prompt: str | Integers, **options: Unpack[RequestOptions]) -> Request:
        """Submits a request, and blocks until it has finished. Raises the reason if it does not."""
        request = self.submit(prompt, **options)
        with request._cancelled_if_abandoned():
            request.result()
        return request

    def poll(self, timeout_s: float | None = 0) -> list[Request]:
        """For one thread with many requests: those that have had an event since the last call.

        If there are none, it waits for one for up to `timeout_s`.
        """
        replies = self._news.replies
        self._queue.dispatch()
        with suppress(TimeoutError):
            self._queue.wait(self._news, lambda: bool(replies), timeout_s)
        with self._queue.lock:
            requests = [reply.request() for reply in replies if reply.request]
            replies.clear()
        return [request for request in requests if request is not None]

    def preflight(self, *, prefill: int = 0, link_only: bool = False) -> Preflight:
        """Checks this node and its prefill nodes. It takes a whole context, so run it first.

        Args:
            prefill: One prefill node's number, or PREFILL_LOCAL. Default: each in turn.
            link_only: Only match the peers and time the link, which is safe beside traffic.
        """
        flags, tracker = link_only * _abi.PREFLIGHT_LINK, Tracker()
        options = struct(_abi.PreflightOptions, prefill=prefill, flags=flags)
        handle = create("preflight_start", self._id, options, *self._queue.route(tracker))
        return Preflight(handle, self, self._queue, tracker)
