"""The connector's half in each worker. It carries out the scheduler's plan for a step."""

from typing import Any

import torch
from vllm.distributed import get_tensor_model_parallel_rank
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorTransferResults

from kvsafe import Endpoint, Error, Layout, WritePin, list_routes
from kvsafe.vllm._adopt import adopt
from kvsafe.vllm._courier import Courier
from kvsafe.vllm._ledger import Ledger
from kvsafe.vllm._log import logger
from kvsafe.vllm._messages import LedgerOrder, Plan, Scheduled, Violations
from kvsafe.vllm._settings import Settings
from kvsafe.vllm._tables import reach


def _check_routes(layout: Layout, decode_ranks: int) -> None:
    try:
        for group in layout.groups:
            list_routes(
                group.shard_count, source_ranks=layout.tensor_ranks, destination_ranks=decode_ranks
            )
    except Error as error:
        raise ValueError(f"kvsafe's decode_tensor_ranks does not suit the model: {error}") from None


class Worker:
    def __init__(
        self, config: Any, cache: Any, settings: Settings, tensors: dict[str, Any]
    ) -> None:
        parallel, rank = config.parallel_config, get_tensor_model_parallel_rank()
        pool = adopt(config, cache, tensors, rank, settings.model_id)
        if settings.listen is not None:
            _check_routes(pool.layout, settings.decode_tensor_ranks)
        self.ledger = Ledger(pool)
        self.courier: Courier | None = None
        self._groups = cache.kv_cache_groups
        self._step: tuple[WritePin, list[Scheduled]] | None = None

        index = parallel.data_parallel_index * parallel.tensor_parallel_size + rank
        if (network := settings.network(index)) is not None:
            endpoint = Endpoint(pool, network, logger=logger)
            self.courier = Courier(endpoint, self.ledger, settings.handoff_timeout_ms)

    def before_forward(self, plan: Plan, context: Any, arguments: dict[str, Any]) -> None:
        ledger, device = self.ledger, self.ledger.pool.device
        ledger.begin_step(
            None if device == "cpu" else torch.cuda.current_stream(device).cuda_stream
        )
        batch = [plan.scheduled[it] for it in arguments.get("request_ids", ())]
        tables = reach(self._groups, context, arguments) if batch else []
        # Drafts go first, since an order may share the page that held them.
        ledger.rewind(batch, tables)
        for order in plan.orders:
            if isinstance(order, LedgerOrder):
                ledger.apply(order)
            else:
                assert self.courier is not None
                self.courier.apply(order)
        if batch and (pin := ledger.pin(batch, tables)) is not None:
            self._step = pin, batch

    def after_forward(self) -> None:
        if self._step is None:
            return
        (pin, batch), self._step = self._step, None
        with pin:
            try:
                pin.commit()
            except Error as error:
                for row in batch:
                    self.ledger.condemn(row.claim, error.message)

    def take_results(self) -> KVConnectorTransferResults:
        return KVConnectorTransferResults() if self.courier is None else self.courier.poll()

    def take_violations(self) -> Violations | None:
        reasons, self.ledger.violations = self.ledger.violations, {}
        return Violations(reasons) if reasons else None

    def take_counts(self) -> dict[str, int]:
        counts = dict(self.ledger.counts)
        self.ledger.counts.clear()
        return counts

    def close(self) -> None:
        if self.courier is not None:
            self.courier.close()
        self.ledger.close()
