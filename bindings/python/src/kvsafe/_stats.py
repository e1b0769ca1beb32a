"""Gauges and totals."""

from dataclasses import dataclass

from kvsafe import _abi
from kvsafe._native import call, record


@dataclass(frozen=True, slots=True)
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


def read_stats(kind: str, handle: _abi.Id) -> Stats:
    raw = _abi.Stats()
    call(f"{kind}_get_stats", handle, raw)
    return record(Stats, raw)
