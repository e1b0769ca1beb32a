"""The connector's totals, for vLLM's log and its /metrics. Each rank counts its own."""

from collections import Counter
from typing import Any, Self

from vllm.distributed.kv_transfer.kv_connector.v1.metrics import (
    KVConnectorPromMetrics,
    KVConnectorStats,
)

_TOTALS = {
    "violations": "Requests whose blocks, tables or slots the ledger refused.",
    "sent": "Offers that a decode server collected and verified.",
    "uncollected": "Offers that expired, were declined or failed.",
    "received": "Prompts whose KV arrived and was verified.",
    "not_received": "Prompts whose KV failed to arrive or to verify, or was abandoned.",
    "bytes_verified": "KV bytes that arrived and matched their checksums.",
}


class Totals(KVConnectorStats):  # type: ignore[misc]
    data: dict[str, int]

    def reset(self) -> None:
        self.data = {}

    def aggregate(self, other: Self) -> Self:
        self.data = dict(Counter(self.data) + Counter(other.data))
        return self

    def reduce(self) -> dict[str, int]:
        return self.data

    def is_empty(self) -> bool:
        return not self.data


class Metrics(KVConnectorPromMetrics):  # type: ignore[misc]
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._counters = {}
        for name, text in _TOTALS.items():
            counter = self._counter_cls(
                name=f"vllm:kvsafe_{name}", documentation=text, labelnames=self._labelnames
            )
            for engine, labels in self.per_engine_labelvalues.items():
                self._counters[name, engine] = counter.labels(*labels)

    def observe(self, transfer_stats_data: dict[str, int], engine_idx: int = 0) -> None:
        for name, count in transfer_stats_data.items():
            self._counters[name, engine_idx].inc(count)
