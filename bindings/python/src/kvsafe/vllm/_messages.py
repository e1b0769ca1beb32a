"""What the scheduler and its workers tell each other at each step.

A request gets a new `claim` number each time that vLLM gives it blocks afresh. So news of a step
from before a preemption cannot be mistaken for news of one after it.
"""

from array import array
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorHandshakeMetadata,
    KVConnectorMetadata,
    KVConnectorWorkerMetadata,
)

from kvsafe import Scope
from kvsafe.vllm._params import Handoff


class Claim(NamedTuple):
    claim: int
    scope: Scope
    tokens: "array[int]"


class AddTokens(NamedTuple):
    claim: int
    tokens: "array[int]"


class SharePages(NamedTuple):
    claim: int
    group: int
    pages: list[int]


class AddPages(NamedTuple):
    claim: int
    group: int
    pages: list[int]
    incoming: bool


class TrimPages(NamedTuple):
    claim: int
    group: int
    first_page: int


class Release(NamedTuple):
    claim: int


class Send(NamedTuple):
    """Offer the prompt, then release the lease."""

    claim: int
    request_id: str
    handoff: Handoff
    position_count: int


class Receive(NamedTuple):
    claim: int
    request_id: str
    handoff: Handoff
    positions: range


class Commit(NamedTuple):
    """Every rank has verified its part."""

    claim: int


class Abandon(NamedTuple):
    """Stop receiving, or discard what has arrived, then release the lease."""

    claim: int


class Decline(NamedTuple):
    """Tell the prefill server that its offer will not be collected."""

    handoff: Handoff


LedgerOrder = Claim | AddTokens | SharePages | AddPages | TrimPages | Release
HandoffOrder = Send | Receive | Commit | Abandon | Decline
Order = LedgerOrder | HandoffOrder


class Scheduled(NamedTuple):
    """A request in a forward pass.

    Attributes:
        starts: Where it may start. There is a choice only while drafts are still being verified.
        token_count: The most that it may write.
    """

    claim: int
    starts: range
    token_count: int


@dataclass
class Plan(KVConnectorMetadata):  # type: ignore[misc]
    orders: list[Order]
    scheduled: dict[str, Scheduled]


@dataclass
class Violations(KVConnectorWorkerMetadata):  # type: ignore[misc]
    """The claims that a ledger has ended, each with why."""

    reasons: dict[int, str] = field(default_factory=dict)

    def aggregate(self, other: Self) -> Self:
        return type(self)(other.reasons | self.reasons)


@dataclass
class Listening(KVConnectorHandshakeMetadata):  # type: ignore[misc]
    address: str
