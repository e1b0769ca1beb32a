"""The keyword arguments of nodes and requests. Zero, or None, is always the default."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TypedDict

from kvsafe import _abi
from kvsafe._abi import DType
from kvsafe._errors import invalid
from kvsafe._integers import Integers, words
from kvsafe._native import sized, struct, temporary
from kvsafe._scope import Scope, opened


class NodeOptions(TypedDict, total=False):
    """As in kvsafe_node_config."""

    context_tokens: int
    pool_tokens: int
    allow_short_pool: bool
    chunk_tokens: int
    max_running: int
    max_requests: int
    step_timeout_ms: int
    offload_tokens: int
    no_prefix_cache: bool
    tenant_pool_tokens: int
    tenant_max_requests: int
    device: str | None

    # For the built-in runner only.
    threads: int
    page_tokens: int
    kv_dtype: DType | None
    activation_dtype: DType | None


class RequestOptions(TypedDict, total=False):
    """As in kvsafe_request_options, with plain values in place of its handles."""

    scope: Scope | None
    max_tokens: int
    timeout_ms: int
    priority: int
    prefill: int
    trace_id: bytes | None

    temperature: float
    seed: int
    top_k: int
    top_p: float
    min_p: float
    repetition_penalty: float
    frequency_penalty: float
    presence_penalty: float
    logit_bias: Mapping[int, float] | None

    stop: str | Sequence[str] | None
    stop_tokens: Integers | None
    ignore_eos: bool

    top_logprobs: int
    keep_logits: int
    use_masks: bool
    mask_timeout_ms: int


def check_names(options: Mapping[str, object], known: type) -> None:
    if unknown := options.keys() - known.__annotations__.keys():
        raise TypeError(f"there is no option {min(unknown)!r}")


@contextmanager
def request_struct(options: RequestOptions) -> Iterator[_abi.RequestOptions]:
    """Its handles last for the block, and a request that is submitted in it keeps them."""
    check_names(options, RequestOptions)
    values: dict[str, Any] = dict(options)
    with ExitStack() as handles:
        values["scope"] = handles.enter_context(opened(options.get("scope")))

        if bias := values.pop("logit_bias", None):
            tokens, count = words(list(bias), "logit_bias")
            amounts = array("f", bias.values()).tobytes()
            values["bias"] = handles.enter_context(temporary("bias", tokens, amounts, count))

        stop, stop_tokens = values.pop("stop", None), values.pop("stop_tokens", None)
        if stop is not None or stop_tokens is not None:
            stops = _stops(stop, () if stop_tokens is None else stop_tokens)
            values["stops"] = handles.enter_context(temporary("stops", *stops))

        if (trace_id := values.get("trace_id")) is not None:
            if len(trace_id) != _abi.TRACE_ID_SIZE:
                raise invalid(f"trace_id has {len(trace_id)} bytes, not {_abi.TRACE_ID_SIZE}")
            values["trace_id"] = tuple(trace_id)

        yield struct(_abi.RequestOptions, **values)


def _stops(stop: str | Sequence[str] | None, tokens: Integers) -> tuple[object, ...]:
    strings = [sized(each)[0] for each in ([stop] if isinstance(stop, str) else stop or ())]
    sizes = array("Q", map(len, strings)).tobytes()
    return *words(tokens, "stop_tokens"), b"".join(strings), sizes, len(strings)
