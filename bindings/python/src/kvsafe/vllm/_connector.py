"""vLLM's connector interface. Each hook delegates to the scheduler's half or to a worker's."""

from typing import Any

from vllm.config.kv_transfer import KVCacheAccess
from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorRole,
    SupportsHMA,
)
from vllm.v1.metrics.cache_hit_source import CacheHitSource

from kvsafe.vllm._messages import Listening, Plan, Violations
from kvsafe.vllm._metrics import Metrics, Totals
from kvsafe.vllm._planner import Planner
from kvsafe.vllm._scheduler import scheduler_name
from kvsafe.vllm._settings import read_settings
from kvsafe.vllm._support import in_cache, in_engine, in_scheduler, refuse
from kvsafe.vllm._worker import Worker


class KVSafeConnector(KVConnectorBase_V1, SupportsHMA):  # type: ignore[misc]
    _cache_hit_source = CacheHitSource.P2P

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        refuse(in_engine(vllm_config))
        refuse(in_cache(kv_cache_config))
        if role == KVConnectorRole.SCHEDULER:
            refuse(in_scheduler(vllm_config))
        self._settings = read_settings(vllm_config)
        self._planner: Planner
        self._worker: Worker | None = None

    @classmethod
    def get_required_kvcache_layout(cls, vllm_config: Any) -> None:
        """Any layout serves. But this is a connector's one call before vLLM makes its scheduler."""
        scheduling = vllm_config.scheduler_config
        scheduling.scheduler_cls = scheduling.scheduler_cls or scheduler_name(scheduling)

    @classmethod
    def kv_cache_access(cls, kv_transfer_config: Any) -> Any:
        """RDMA registers the cache, and CUDA IPC exports it. So vLLM will never remap it."""
        return KVCacheAccess.REGISTERS | KVCacheAccess.LEGACY_IPC

    @property
    def requires_kv_delivery(self) -> bool:
        """Has vLLM drop a preempted request's tokens in flight, whose verdict is yet to come."""
        return True

    # ---- In the scheduler ----

    def bind_kv_cache_manager(self, kv_cache_manager: Any) -> None:
        super().bind_kv_cache_manager(kv_cache_manager)
        self._planner = Planner(self._vllm_config, self._settings, kv_cache_manager)

    def set_xfer_handshake_metadata(self, metadata: dict[int, Listening]) -> None:
        self._planner.addresses = tuple(metadata[rank].address for rank in sorted(metadata))

    def on_new_request(self, request: Any) -> None:
        self._planner.on_new_request(request)

    def get_num_new_matched_tokens(
        self, request: Any, num_computed_tokens: int
    ) -> tuple[int | None, bool]:
        count = self._planner.remote_tokens(request, num_computed_tokens)
        return count, bool(count)

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        self._planner.on_allocated(request, num_external_tokens)

    def build_connector_meta(self, scheduler_output: Any) -> Plan:
        return self._planner.plan(scheduler_output)

    def violations(self, connector_output: Any) -> list[tuple[Any, str]]:
        """The requests that a worker's ledger has refused, and that still hold those blocks."""
        found = connector_output and connector_output.kv_connector_worker_meta
        if not found:
            return []
        requests = self._planner.requests_by_claim()
        return [(requests[claim], why) for claim, why in found.reasons.items() if claim in requests]

    def update_connector_output(self, connector_output: Any) -> None:
        self._planner.on_output(connector_output)

    def request_finished_all_groups(
        self, request: Any, block_ids: Any
    ) -> tuple[bool, dict[str, Any] | None]:
        params = self._planner.on_finished(request)
        return params is not None, params

    def has_pending_push_work(self) -> bool:
        return self._planner.has_orders

    # ---- In a worker ----

    @property
    def worker(self) -> Worker:
        assert self._worker is not None
        return self._worker

    def register_kv_caches(self, kv_caches: dict[str, Any]) -> None:
        self._worker = Worker(self._vllm_config, self._kv_cache_config, self._settings, kv_caches)

    def get_handshake_metadata(self) -> Listening | None:
        if (courier := self.worker.courier) is None or self._settings.listen is None:
            return None
        return Listening(courier.endpoint.info.address)

    def start_load_kv(self, forward_context: Any, **kwargs: Any) -> None:
        self.worker.before_forward(self._get_connector_metadata(), forward_context, kwargs)

    def finish_forward(self) -> None:
        self.worker.after_forward()

    def get_transfer_results(self, finished_req_ids: set[str]) -> Any:
        return self.worker.take_results()

    def build_connector_worker_meta(self) -> Violations | None:
        return self.worker.take_violations()

    # vLLM's proxy names a decode server only once the prompt is done, so no layer can move sooner.

    def wait_for_layer_load(self, layer_name: str) -> None:
        pass

    def save_kv_layer(self, *arguments: Any, **options: Any) -> None:
        pass

    def wait_for_save(self) -> None:
        pass

    def shutdown(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.close()

    # ---- Metrics ----

    def get_kv_connector_stats(self) -> Totals | None:
        counts = self._worker and self._worker.take_counts()
        return Totals(counts) if counts else None

    @classmethod
    def build_kv_connector_stats(cls, data: dict[str, Any] | None = None) -> Totals:
        return Totals(data or {})

    @classmethod
    def build_prom_metrics(cls, *arguments: Any) -> Metrics:
        return Metrics(*arguments)
