"""kvsafe.h in ctypes: its constants, structs and prototypes, and no behaviour.

Names are the header's, without their prefix. A test compares the two.
"""

import ctypes as c
import enum
import functools
from collections.abc import Sequence
from typing import Any, ClassVar, Self

# ---- Constants -----------------------------------------------------------------------------------

VERSION_MAJOR = 1
VERSION_MINOR = 0
VERSION_PATCH = 0
VERSION_NUMBER = VERSION_MAJOR * 1_000_000 + VERSION_MINOR * 1000 + VERSION_PATCH


class _Named(enum.IntEnum):
    """An enumeration that a later library may extend. It prints as the library names it."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if not isinstance(value, int):
            return None
        member = int.__new__(cls, value)
        member._name_, member._value_ = "UNKNOWN", value
        return member

    def __str__(self) -> str:
        return self.name.lower()


class Code(_Named):
    """The result of a call, or the reason why an operation ended."""

    OK = 0
    STOP = 1
    LENGTH = 2

    INVALID_ARGUMENT = 10
    INVALID_HANDLE = 11
    INVALID_STATE = 12
    BUFFER_TOO_SMALL = 13
    UNSUPPORTED = 14
    OUT_OF_MEMORY = 15
    IO = 16
    CHECKPOINT = 17
    INTERNAL = 18

    INVALID_PROMPT = 30
    CONTEXT_EXCEEDED = 31
    POOL_TOO_SMALL = 32
    POOL_FULL = 33
    OVERLOADED = 34
    SHUTTING_DOWN = 35
    QUOTA_EXCEEDED = 36

    CANCELLED = 50
    DEADLINE = 51
    OWNERSHIP = 52
    INTEGRITY = 53
    RUNNER = 54
    TICKET = 55
    GRAMMAR = 56

    PEER_UNAVAILABLE = 70
    AUTHENTICATION = 71
    MISMATCH = 72
    PROTOCOL = 73


class State(_Named):
    """Where an operation is. Of the four ends, only FINISHED is a success."""

    PENDING = 1
    ACCEPTED = 2
    REJECTED = 3
    FINISHED = 4
    FAILED = 5
    CANCELLED = 6


class Phase(_Named):
    """Where a request's time went."""

    ADMISSION = 0
    QUEUE = 1
    RESTORE = 2
    HANDOFF = 3
    PREFILL = 4
    DECODE = 5
    PREEMPTED = 6
    MASK = 7


class DType(_Named):
    """An element type. U8 also serves for any packed format."""

    F32 = 1
    F16 = 2
    BF16 = 3
    U8 = 4
    F8_E4M3 = 5
    F8_E5M2 = 6


class Role(_Named):
    """A decode node takes requests, and a prefill node computes prompts for decode nodes."""

    DECODE = 0
    PREFILL = 1


EVENT_ACCEPTED = 1
EVENT_PROGRESS = 2
EVENT_TOKEN = 3
EVENT_TEXT = 4
EVENT_END = 5
EVENT_PAGE_STORED = 6
EVENT_PAGE_REMOVED = 7
EVENT_AUDIT = 8

MESSAGE_SIZE = 512
ADDRESS_SIZE = 64
TEXT_SIZE = 128
TICKET_SIZE = 64
NAME_SIZE = 32
TRACE_ID_SIZE = 16
MAX_TOP_LOGPROBS = 20
MAX_PHASES = 12

LOG_ERROR = 1
LOG_WARNING = 2
LOG_INFO = 3

PLANE_OPAQUE = 1
PLANE_ELSEWHERE = 2
GROUP_STATE = 1
LAYOUT_OVERLAID = 1
ENCODE_BARE = 1
ENCODE_LITERAL = 2
PREFLIGHT_LINK = 1
PROBE_FILL = 1
PAGES_INCOMING = 1

PREFILL_LOCAL = 0xFFFF_FFFF
NO_PAGE = 0xFFFF_FFFF

# ---- Types ---------------------------------------------------------------------------------------

_i32, _u32, _u64, _size, _float = c.c_int32, c.c_uint32, c.c_uint64, c.c_size_t, c.c_float
_string, _address, _to = c.c_char_p, c.c_void_p, c.POINTER

# ctypes wraps an integer that does not fit, so callers check against these.
RANGES: dict[object, range] = {
    _i32: range(-(2**31), 2**31),
    _u32: range(2**32),
    _u64: range(2**64),
    _address: range(2**64),
}


@functools.cache
def _many(element: type) -> type:
    """A pointer to an array. Unlike POINTER, it takes a plain address."""
    members = {"element": element, "from_param": c.c_void_p.from_param}
    return type(f"{element.__name__}_array", (c.c_void_p,), members)


def _each(kind: Any, names: str) -> tuple[tuple[str, Any], ...]:
    return tuple((name, kind) for name in names.split())


class Id(c.Structure):
    """Any of the handle types."""

    _fields_ = (("id", _u64),)


class Struct(c.Structure):
    """A struct that starts with its own size. A subclass adds the other fields."""

    _fields_: ClassVar[Sequence[tuple[str, Any]]] = (("struct_size", _size),)

    def __init__(self) -> None:
        super().__init__(c.sizeof(self))


class Error(Struct):
    _fields_ = (("code", _i32), ("retryable", _u32), ("message", c.c_char * MESSAGE_SIZE))


class Event(Struct):
    _fields_ = (
        ("user_data", _u64),
        *_each(_u32, "kind state token"),
        ("logprob", _float),
        ("text_size", _size),
        ("text", c.c_char * TEXT_SIZE),
        ("top_count", _u32),
        ("top_tokens", _u32 * MAX_TOP_LOGPROBS),
        ("top_logprobs", _float * MAX_TOP_LOGPROBS),
        ("reason", _i32),
        *_each(_u32, "retryable stop_string"),
        ("message", c.c_char * MESSAGE_SIZE),
        *_each(_u64, "cached_tokens kv_bytes_verified"),
        ("transport", c.c_char * NAME_SIZE),
        ("request_id", _u64),
        ("trace_id", c.c_uint8 * TRACE_ID_SIZE),
        ("phase_ns", _u64 * MAX_PHASES),
        *_each(_u32, "preemption_count retry_count"),
        *_each(_u64, "progress progress_total sequence page_hash parent_hash"),
    )


LogSink = c.CFUNCTYPE(None, _address, _u32, _string)


class NetworkConfig(Struct):
    _fields_ = (
        *_each(_string, "key_file listen_address transport"),
        *_each(_u64, "peer_timeout_ms transfer_timeout_ms"),
        *_each(_u32, "trusted_fabric transfer_threads"),
        ("rdma_devices", _string),
        *_each(_u32, "rdma_traffic_class rdma_service_level"),
    )


class Plane(Struct):
    _fields_ = (
        ("base", _address),
        *_each(_u64, "page_stride token_stride head_stride"),
        *_each(_u32, "dtype head_count head_size group"),
        *_each(_u64, "flags size_bytes"),
    )


class Group(Struct):
    _fields_ = (
        *_each(_u64, "page_count window_tokens"),
        *_each(_u32, "page_tokens block_tokens shard_count flags"),
    )


class Layout(Struct):
    _fields_ = (
        ("planes", _to(Plane)),
        *_each(_size, "plane_count plane_stride"),
        ("page_count", _u64),
        *_each(_u32, "page_tokens block_tokens"),
        ("groups", _to(Group)),
        *_each(_size, "group_count group_stride"),
        *_each(_u32, "tensor_rank tensor_ranks"),
        ("flags", _u64),
    )


class Stats(Struct):
    _fields_ = _each(
        _u64,
        """pages_total pages_in_use pages_quarantined pages_allocated_total
        kv_bytes_sent_total kv_bytes_verified_total requests_active requests_finished_total
        requests_rejected_total requests_failed_total requests_cancelled_total
        peers_connected peers_unlike pages_cached pages_offloaded cached_tokens_total
        preemptions_total""",
    )


class StepSequence(Struct):
    """kvsafe_sequence."""

    _fields_ = (
        ("tokens", _to(_u32)),
        *_each(_u64, "token_count first_position"),
        ("page_tables", _to(_to(_u32))),
        ("page_count", _u64),
        ("logits", _to(_float)),
    )


class Step(Struct):
    _fields_ = (
        ("id", Id),
        ("sequences", _to(StepSequence)),
        *_each(_size, "sequence_count sequence_stride"),
        ("verdicts", _to(_i32)),
    )


class RunnerSetup(Struct):
    _fields_ = (
        ("layout", _to(Layout)),
        *_each(_u64, "context_tokens max_step_tokens max_step_sequences"),
    )


RunnerAttach = c.CFUNCTYPE(_i32, _address, _to(RunnerSetup), _to(Error))
RunnerSubmit = c.CFUNCTYPE(None, _address, _to(Step))
RunnerRelease = c.CFUNCTYPE(None, _address)


class Runner(Struct):
    _fields_ = (
        ("context", _address),
        *_each(_string, "model_id arithmetic"),
        ("layout", _to(Layout)),
        *_each(_u64, "vocab_size context_tokens"),
        ("stop_tokens", _to(_u32)),
        ("stop_token_count", _size),
        ("attach", RunnerAttach),
        ("submit", RunnerSubmit),
        ("release", RunnerRelease),
    )


class NodeConfig(Struct):
    _fields_ = (
        *_each(_u32, "role allow_short_pool"),
        ("model_path", _string),
        ("runner", _to(Runner)),
        ("tokenizer", Id),
        ("network", _to(NetworkConfig)),
        ("device", _string),
        *_each(_u64, "context_tokens pool_tokens offload_tokens"),
        *_each(_u32, "no_prefix_cache chunk_tokens max_running max_requests"),
        *_each(_u64, "tenant_pool_tokens tenant_max_requests step_timeout_ms"),
        *_each(_u32, "threads kv_dtype page_tokens activation_dtype"),
        *_each(Id, "progress_queue event_queue"),
        ("event_user_data", _u64),
        ("log", LogSink),
        ("log_context", _address),
    )


class Quota(Struct):
    _fields_ = _each(_u64, "pool_tokens max_requests")


class Load(Struct):
    _fields_ = (
        *_each(_u32, "connected ready"),
        *_each(_u64, "context_tokens page_tokens pages_free requests_waiting requests_running"),
        *_each(_u64, "prompt_tokens age_ms"),
    )


class Health(Struct):
    _fields_ = (*_each(_u32, "live ready"), ("message", c.c_char * MESSAGE_SIZE))


class NodeInfo(Struct):
    _fields_ = (
        *_each(_u64, "context_tokens pool_tokens page_tokens vocab_size"),
        ("address", c.c_char * ADDRESS_SIZE),
    )


class Plan(Struct):
    _fields_ = _each(
        _u64,
        """context_tokens concurrency pool_tokens model_context_tokens
        token_bytes pool_bytes weight_bytes working_bytes total_bytes""",
    )


class RequestOptions(Struct):
    _fields_ = (
        ("scope", Id),
        *_each(_u64, "max_tokens timeout_ms"),
        ("prefill", _u32),
        ("priority", _i32),
        ("trace_id", c.c_uint8 * TRACE_ID_SIZE),
        ("seed", _u64),
        ("temperature", _float),
        ("top_k", _u32),
        *_each(_float, "top_p min_p repetition_penalty frequency_penalty presence_penalty"),
        ("use_masks", _u32),
        ("mask_timeout_ms", _u64),
        *_each(Id, "bias stops"),
        *_each(_u32, "ignore_eos top_logprobs"),
        ("keep_logits", _u64),
    )


class PreflightOptions(Struct):
    _fields_ = _each(_u32, "prefill flags")


class Check(Struct):
    _fields_ = (
        ("result", _i32),
        ("prefill", _u32),
        ("duration_ms", _u64),
        ("name", c.c_char * NAME_SIZE),
        ("message", c.c_char * MESSAGE_SIZE),
        ("transport", c.c_char * NAME_SIZE),
        *_each(_u64, "round_trip_ns bytes_per_second"),
    )


class PoolConfig(Struct):
    _fields_ = (
        ("layout", _to(Layout)),
        ("model_id", _string),
        ("context_tokens", _u64),
        ("device", _string),
        *_each(_u32, "allow_short_pool host_picks_pages"),
        ("reserved_pages", _u64),
        ("end_queue", Id),
        ("end_user_data", _u64),
    )


class PoolInfo(Struct):
    _fields_ = _each(_u64, "context_tokens pool_tokens")


class Region(Struct):
    _fields_ = (
        *_each(_u64, "first_position position_count"),
        *_each(_u32, "first_plane plane_count first_shard shard_count"),
    )


class Row(Struct):
    _fields_ = (("lease", Id), *_each(_u64, "position_count token_count page_count"))


class StepTables(Struct):
    _fields_ = (
        ("pages", _many(_u32)),
        ("row_entries", _size),
        ("slots", _many(c.c_int64)),
        ("slot_count", _size),
    )


class EndpointConfig(Struct):
    _fields_ = (("network", _to(NetworkConfig)), ("log", LogSink), ("log_context", _address))


class EndpointInfo(Struct):
    _fields_ = (("address", c.c_char * ADDRESS_SIZE),)


class Route(Struct):
    _fields_ = _each(_u32, "source_rank destination_rank first_shard shard_count")


class TransferOptions(Struct):
    _fields_ = (("timeout_ms", _u64), ("into", Id))


# ---- Functions -----------------------------------------------------------------------------------

# Runs of parameters that recur.
_NEW = _to(Id)
_STREAM = _address
_BYTES = (_address, _size)
_TEXT = (_many(c.c_char), _size)
_WORDS = (_many(_u32), _size)
_COUNT = _to(_size)
_OPERATION = (Id, _u64)
_ROWS = (_many(Row), _size, _size)
_CHECKS = (_to(Check), _size, _size, _COUNT)
_TRANSFER = (*_BYTES, Id, _to(Region), _to(TransferOptions), *_OPERATION, _NEW)

# These cannot fail. Each has its result first.
QUERIES: dict[str, tuple[Any, ...]] = {
    "version": (_string,),
    "version_number": (_u32,),
    "code_name": (_string, _i32),
    "state_name": (_string, _u32),
    "phase_name": (_string, _u32),
}

# These take a kvsafe_error last, and return a code.
CALLS: dict[str, tuple[Any, ...]] = {
    "feature_check": (_string,),
    "queue_create": (_NEW,),
    "queue_poll": (Id, _to(Event), _size, _size, _COUNT, _i32),
    "queue_get_fd": (Id, _to(c.c_int)),
    "queue_release": (Id,),
    "scope_create": (*_TEXT, *_TEXT, *_TEXT, _NEW),
    "scope_create_shared": (Id, *_TEXT, _NEW),
    "scope_hash_pages": (Id, *_WORDS, _u32, _many(_u64), _size, _COUNT),
    "scope_release": (Id,),
    "key_generate": (_string,),
    "tokenizer_create": (_string, _NEW),
    "tokenizer_encode": (Id, *_TEXT, _u32, *_WORDS, _COUNT),
    "tokenizer_decode": (Id, *_WORDS, *_TEXT, _COUNT),
    "tokenizer_release": (Id,),
    "step_complete": (Id, _string),
    "node_plan": (_to(NodeConfig), _u64, _u64, _to(Plan)),
    "node_create": (_to(NodeConfig), _NEW),
    "node_add_prefill": (Id, _string, _to(_u32)),
    "node_remove_prefill": (Id, _u32),
    "node_get_load": (Id, _u32, _to(Load)),
    "node_set_quota": (Id, *_TEXT, _to(Quota)),
    "node_purge": (Id, *_TEXT, _to(_u32)),
    "node_reload_keys": (Id,),
    "node_get_health": (Id, _to(Health)),
    "node_get_metrics": (Id, *_TEXT, _COUNT),
    "node_get_info": (Id, _to(NodeInfo)),
    "node_get_stats": (Id, _to(Stats)),
    "node_drain": (Id, _u64),
    "node_release": (Id,),
    "bias_create": (_many(_u32), _many(_float), _size, _NEW),
    "bias_release": (Id,),
    "stops_create": (*_WORDS, _many(c.c_char), _many(_size), _size, _NEW),
    "stops_release": (Id,),
    "request_submit": (Id, *_WORDS, _to(RequestOptions), *_OPERATION, _NEW),
    "request_submit_text": (Id, *_TEXT, _to(RequestOptions), *_OPERATION, _NEW),
    "request_cancel": (Id,),
    "request_set_mask": (Id, *_WORDS),
    "request_fail_mask": (Id, _string),
    "request_get_logits": (Id, _size, _many(_float), _size, _COUNT),
    "request_release": (Id,),
    "preflight_start": (Id, _to(PreflightOptions), *_OPERATION, _NEW),
    "preflight_get_checks": (Id, *_CHECKS),
    "preflight_release": (Id,),
    "network_inspect": (_to(NetworkConfig), *_CHECKS),
    "pool_create": (_to(PoolConfig), _NEW),
    "pool_get_info": (Id, _to(PoolInfo)),
    "pool_get_plane": (Id, _u32, _to(Plane)),
    "pool_get_stats": (Id, _to(Stats)),
    "pool_release": (Id,),
    "lease_claim": (Id, Id, *_WORDS, _NEW),
    "lease_claim_probe": (Id, _u64, _u32, _STREAM, _NEW),
    "lease_grow": (Id, _u64),
    "lease_truncate": (Id, _u64),
    "lease_get_pages": (Id, _u32, *_WORDS, _COUNT),
    "lease_check": (Id, _u32, *_WORDS, _u64),
    "lease_get_pin_count": (Id, _to(_u64)),
    "lease_release": (Id,),
    "lease_add_pages": (Id, _u32, *_WORDS, _u32, _STREAM),
    "lease_share_pages": (Id, _u32, *_WORDS),
    "lease_trim_pages": (Id, _u32, _size, _size),
    "lease_add_tokens": (Id, *_WORDS),
    "pin_read": (Id, _STREAM, _NEW),
    "pin_write": (Id, _to(Region), _STREAM, _NEW),
    "pin_step": (Id, *_ROWS, _to(StepTables), _size, _size, _STREAM, _many(_i32), _NEW),
    "pin_advance": (Id, _u32, _u32),
    "pin_receive": (Id, _to(Region), _STREAM, _NEW),
    "pin_verify": (Id, *_BYTES, *_OPERATION),
    "pin_get_verdict": (Id,),
    "pin_commit": (Id,),
    "pin_release": (Id,),
    "seal_create": (Id, _to(Region), _STREAM, *_OPERATION, _NEW),
    "seal_get_manifest": (Id, *_BYTES, _COUNT),
    "seal_release": (Id,),
    "batch_create": (Id, _size, _NEW),
    "batch_begin": (Id, *_ROWS, _STREAM),
    "batch_check": (Id, _u32, *_WORDS, _STREAM),
    "batch_end": (Id, *_OPERATION),
    "batch_take_verdicts": (Id, _many(_i32), _size, _COUNT),
    "batch_release": (Id,),
    "endpoint_create": (Id, _to(EndpointConfig), _NEW),
    "endpoint_get_info": (Id, _to(EndpointInfo)),
    "endpoint_get_stats": (Id, _to(Stats)),
    "endpoint_reload_keys": (Id,),
    "endpoint_release": (Id,),
    "ticket_create": (_u64, *_BYTES, _COUNT),
    "ticket_derive": (*_BYTES, _u64, *_BYTES, _COUNT),
    "route_list": (_u32, _u32, _u32, _to(Route), _size, _size, _COUNT),
    "transfer_offer": (Id, *_TRANSFER),
    "transfer_add_seal": (Id, Id),
    "transfer_pull": (Id, _string, *_TRANSFER),
    "transfer_refuse": (Id, _string, *_BYTES, _i32, _string),
    "transfer_cancel": (Id,),
    "transfer_release": (Id,),
}
