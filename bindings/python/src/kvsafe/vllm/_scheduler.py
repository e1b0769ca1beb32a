"""vLLM's schedulers, made to act on the ledgers' verdicts before a step's tokens leave.

A connector alone cannot do that. vLLM's `invalid_block_ids` overlooks a request's first step, and
stops the engine if the model has several KV cache groups.
"""

import time
import weakref
from collections import Counter
from typing import Any

from vllm.v1.core.sched import async_scheduler, scheduler
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs
from vllm.v1.request import RequestStatus

from kvsafe.vllm._log import logger

# A fault that recurs would otherwise recompute its request for ever.
_MAX_RECOMPUTES = 2


class Scheduler(scheduler.Scheduler):  # type: ignore[misc]
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if not hasattr(self.connector, "violations"):
            # As under MultiConnector, whose other connectors would write to blocks unseen.
            raise ValueError("kvsafe's scheduler needs KVSafeConnector as the only KV connector")
        self._violations: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def schedule(self, *arguments: Any, **options: Any) -> Any:
        output = super().schedule(*arguments, **options)
        # Only with this does a model runner call the connector before the forward pass.
        output.has_sync_kv_loads = True
        return output

    def update_from_output(self, scheduler_output: Any, model_runner_output: Any) -> Any:
        found = self.connector.violations(model_runner_output.kv_connector_output)
        if found:
            self._count_holders()
        # Each is put at the head of the line, so the oldest goes last.
        found.sort(key=lambda each: each[0].arrival_time, reverse=True)
        failed = [request for request, reason in found if self._discard(request, reason)]
        outputs = super().update_from_output(scheduler_output, model_runner_output)
        for request in failed:
            outputs.setdefault(request.client_index, EngineCoreOutputs()).outputs.append(
                EngineCoreOutput(
                    request.request_id,
                    [],
                    finish_reason=request.get_finished_reason(),
                    events=request.take_events(),
                    trace_headers=request.trace_headers,
                )
            )
        return outputs

    def _discard(self, request: Any, reason: str) -> bool:
        """Drops a request's KV, and its tokens in flight. Returns whether it has failed."""
        request_id = request.request_id
        # vLLM cached these when it scheduled them, and some have not been written.
        tables = self.kv_cache_manager.get_block_ids(request_id)
        self.kv_cache_manager.evict_blocks({block for table in tables for block in table})
        if request.status != RequestStatus.RUNNING:
            # Its transfer has failed, or else its next step will.
            logger.error("Request %r has lost its blocks: %s", request_id, reason)
            return False

        count = self._violations[request] = self._violations.get(request, 0) + 1
        if self.recompute_kv_load_failures and count <= _MAX_RECOMPUTES:
            logger.error("Recomputing request %r: %s", request_id, reason)
            self.running.remove(request)
            self._preempt_request(request, time.monotonic(), drop_stale_output=True)
            return False
        logger.error("Failing request %r: %s", request_id, reason)
        self.finish_requests(request_id, RequestStatus.FINISHED_ERROR)
        return True

    def _count_holders(self) -> None:
        """Takes back blocks that were freed early, which would go to one request after another."""
        manager = self.kv_cache_manager
        holders = Counter(
            block.block_id
            for request_id in self.requests
            for table in manager.get_blocks(request_id).blocks
            for block in table
            if not block.is_null
        )
        for block_id, count in holders.items():
            block = manager.block_pool.blocks[block_id]
            manager.block_pool.touch([block] * (count - block.ref_cnt))

    def _free_request_blocks(self, request: Any) -> None:
        # Freeing a block twice would stop the engine when that block is next given out.
        tables = self.kv_cache_manager.get_blocks(request.request_id).blocks
        if any(block.ref_cnt == 0 and not block.is_null for table in tables for block in table):
            logger.error("A block of request %r was freed before it ended", request.request_id)
            self._count_holders()
        super()._free_request_blocks(request)

    def _connector_finished(self, request: Any) -> Any:
        # Here vLLM frees what is behind the next token's window. A decode server starts one token
        # earlier, so it may need one block more.
        request.num_in_flight_tokens += 1
        try:
            return super()._connector_finished(request)
        finally:
            request.num_in_flight_tokens -= 1


class AsyncScheduler(Scheduler, async_scheduler.AsyncScheduler):  # type: ignore[misc]
    pass


def scheduler_name(scheduler_config: Any) -> str:
    return "kvsafe.vllm." + ("AsyncScheduler" if scheduler_config.async_scheduling else "Scheduler")
