"""A hand-off as `kv_transfer_params`. A client can set those, so they are parsed once, here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kvsafe import Error, Rank, derive_ticket
from kvsafe.vllm._addresses import Address, AddressRange
from kvsafe.vllm._settings import MAX_RANKS


@dataclass(frozen=True, slots=True)
class Handoff:
    """It names no block or length: each side derives those from its own request.

    Attributes:
        addresses: The prefill server's workers, by tensor rank.
        decode_ranks: The tensor parallelism that the offers are cut for.
    """

    ticket: bytes
    addresses: tuple[str, ...]
    decode_ranks: int

    @property
    def sources(self) -> list[Rank]:
        count = len(self.addresses)
        return [
            Rank(it, tensor_rank=at, tensor_ranks=count) for at, it in enumerate(self.addresses)
        ]

    @property
    def destinations(self) -> list[Rank]:
        return [
            Rank(tensor_rank=at, tensor_ranks=self.decode_ranks) for at in range(self.decode_ranks)
        ]


def to_params(handoff: Handoff) -> dict[str, Any]:
    return {
        "do_remote_prefill": True,
        "do_remote_decode": False,
        "kvsafe_ticket": handoff.ticket.hex(),
        "kvsafe_addresses": list(handoff.addresses),
        "kvsafe_decode_ranks": handoff.decode_ranks,
    }


def from_params(params: dict[str, Any], peers: Sequence[AddressRange], ranks: int) -> Handoff:
    """Raises ValueError, with a message that is safe to log."""
    try:
        ticket = bytes.fromhex(params["kvsafe_ticket"])
        derive_ticket(ticket, 0)
    except (Error, KeyError, TypeError, ValueError):
        raise ValueError("kvsafe_ticket is not a ticket") from None

    listed = params.get("kvsafe_addresses")
    if not isinstance(listed, list) or not 1 <= len(listed) <= MAX_RANKS:
        raise ValueError(f"kvsafe_addresses is not a list of 1 to {MAX_RANKS} addresses")
    addresses = list(map(Address.parse, listed))
    for address in addresses:
        if not any(allowed.holds(address) for allowed in peers):
            raise ValueError(f"{address} is not among this server's peers")

    if params.get("kvsafe_decode_ranks") != ranks:
        raise ValueError(f"the prefill server's decode_tensor_ranks must be {ranks}")
    return Handoff(ticket, tuple(map(str, addresses)), ranks)
