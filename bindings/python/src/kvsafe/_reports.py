"""What nodes, pools and endpoints say of themselves. The fields are those of kvsafe.h."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeInfo:
    """What a node enforces. `context_tokens` is the true limit on a prompt."""

    context_tokens: int
    pool_tokens: int
    page_tokens: int
    vocab_size: int
    address: str


@dataclass(frozen=True, slots=True, kw_only=True)
class PoolInfo:
    """What a pool enforces. `context_tokens` is lower than asked if the pool is short."""

    context_tokens: int
    pool_tokens: int


@dataclass(frozen=True, slots=True, kw_only=True)
class EndpointInfo:
    """`address` is the HOST:PORT that an endpoint listens on, or empty."""

    address: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Stats:
    """Those of a node, a pool or an endpoint, as in kvsafe_stats. Any that do not apply are 0."""

    pages_total: int
    pages_in_use: int
    pages_quarantined: int
    pages_allocated_total: int
    kv_bytes_sent_total: int
    kv_bytes_verified_total: int
    requests_active: int
    requests_finished_total: int
    requests_rejected_total: int
    requests_failed_total: int
    requests_cancelled_total: int
    peers_connected: int
    peers_unlike: int
    pages_cached: int
    pages_offloaded: int
    cached_tokens_total: int
    preemptions_total: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Health:
    """A node that is not `live` will not recover. `message` says why it is not `ready`."""

    live: bool
    ready: bool
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Load:
    """How busy a node was, `age_ms` ago."""

    connected: bool
    ready: bool
    context_tokens: int
    page_tokens: int
    pages_free: int
    requests_waiting: int
    requests_running: int
    prompt_tokens: int
    age_ms: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    """The memory that a node with the built-in runner needs."""

    context_tokens: int
    concurrency: int
    pool_tokens: int
    model_context_tokens: int
    token_bytes: int
    pool_bytes: int
    weight_bytes: int
    working_bytes: int
    total_bytes: int
