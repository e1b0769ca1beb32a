"""The names of transfers."""

from kvsafe import _abi
from kvsafe._native import read_bytes, sized


def create_ticket(*, lifetime_ms: int = 0) -> bytes:
    """Names one transfer, whose sides must meet within `lifetime_ms` (default 30,000).

    A source refuses a ticket that is older than its endpoint.
    """
    return read_bytes("ticket_create", lifetime_ms, guess=_abi.TICKET_SIZE)


def derive_ticket(ticket: bytes, index: int) -> bytes:
    """Ticket number `index` of a family."""
    return read_bytes("ticket_derive", *sized(ticket), index, guess=_abi.TICKET_SIZE)
