"""What a node says of itself, and what one would need. The fields are those of kvsafe.h."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class NodeInfo:
    """What a node enforces. `context_tokens` is the true limit on a prompt."""

    context_tokens: int
    pool_tokens: int
    page_tokens: int
    vocab_size: int
    address: str


@dataclass(frozen=True, slots=True)
class Health:
    """A node that is not `live` will not recover. `message` says why it is not `ready`."""

    live: bool
    ready: bool
    message: str


@dataclass(frozen=True, slots=True)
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


@dataclass(frozen=True, slots=True)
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
