"""vLLM's engine core, with its scheduler, cache manager and model runner, stepped by a test.

It runs in a process of its own. `nodes.py` is the other end.
"""

import os
import traceback
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field

import torch
from vllm import SamplingParams
from vllm.distributed.kv_transfer import get_kv_transfer_group
from vllm.engine.arg_utils import EngineArgs
from vllm.v1.engine.core import EngineCore
from vllm.v1.executor import Executor
from vllm.v1.request import Request


@dataclass
class Reply:
    tokens: list[int] = field(default_factory=list)
    end: str | None = None
    params: dict | None = None
    cached_tokens: int = 0
    remote_tokens: int = 0
    preemptions: int = 0


def _holdings(rank):
    ledger = get_kv_transfer_group().worker.ledger
    return list(ledger.leases), ledger.pool.stats().pages_in_use


@torch.inference_mode()
def _dirty(rank):
    for tensor in rank.model_runner.kv_caches:
        tensor[1:].normal_(std=3)


class Engine:
    def __init__(self, environment=(), **options):
        os.environ.update(environment)
        self.config = EngineArgs(**options).create_engine_config()
        # Tensor ranks then need not import vLLM again.
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"
        self.core = EngineCore(self.config, Executor.get_class(self.config), collect_stats=True)
        self.scheduler = self.core.scheduler
        self.manager = self.scheduler.kv_cache_manager
        self.guarded = hasattr(self.scheduler.connector, "violations")
        self.patches = ExitStack()
        self.replies, self.requests, self.totals = {}, {}, Counter()

    @property
    def runner(self):
        """With one rank, the worker is in this process."""
        return self.core.model_executor.driver_worker.worker.model_runner

    @property
    def worker(self):
        return get_kv_transfer_group().worker

    def on_ranks(self, function, *arguments):
        return self.core.collective_rpc(function, args=arguments)

    def submit(self, name, prompt, max_tokens=12, params=None, **fields):
        extra = None if params is None else {"kv_transfer_params": params}
        sampling = SamplingParams(
            temperature=0, max_tokens=max_tokens, ignore_eos=True, extra_args=extra
        )
        hasher = self.core.request_block_hasher
        request = Request(name, prompt, sampling, None, block_hasher=hasher, **fields)
        self.core.add_request(request)
        self.replies[name], self.requests[name] = Reply(), self.scheduler.requests[name]

    def abort(self, name):
        self.core.abort_requests([name])

    def step(self, count=1):
        for _ in range(count):
            batches, executed = self.core.step_fn()
            self.core.post_step(executed)
            for batch in (batches or {}).values():
                if batch.scheduler_stats is not None:
                    self._count(batch.scheduler_stats)
                for output in batch.outputs:
                    self._record(output)

    def _count(self, stats):
        self.totals.update(stats.kv_connector_stats or {})
        if (drafts := stats.spec_decoding_stats) is not None:
            self.totals.update(drafted=drafts.num_draft_tokens, accepted=drafts.num_accepted_tokens)

    def _record(self, output):
        reply = self.replies[output.request_id]
        assert reply.end is None, "an output came after the end"
        reply.tokens += output.new_token_ids
        reply.params = output.kv_transfer_params
        reply.preemptions = self.requests[output.request_id].num_preemptions
        if output.finish_reason is not None:
            reply.end = str(output.finish_reason)
        if output.prefill_stats is not None:
            reply.cached_tokens = output.prefill_stats.num_local_cached_tokens
            reply.remote_tokens = output.prefill_stats.num_external_cached_tokens

    def reply(self, name):
        return self.replies[name]

    def total(self, name):
        return self.totals[name]

    def status(self, name):
        return self.requests[name].status.name

    def blocks(self, name):
        return self.manager.get_block_ids(name)

    def blocks_in_use(self):
        pool = self.manager.block_pool
        return pool.num_gpu_blocks - 1 - pool.get_num_free_blocks()

    def is_idle(self):
        return not self.scheduler.has_requests() and not self.core.batch_queue

    def leftovers(self):
        """Whatever an idle engine still holds. Totals alone could balance by accident."""
        found = {
            "miscounted blocks": [
                it.block_id for it in self.manager.block_pool.blocks[1:] if it.ref_cnt
            ],
            "blocks in use": self.blocks_in_use(),
        }
        if self.guarded:
            found["leases and pages"] = [it for it in self.on_ranks(_holdings) if any(it)]
            found["holders"] = list(self.scheduler.connector._planner.requests_by_claim())
        return {name: value for name, value in found.items() if value}

    def start_afresh(self):
        """Empties the prefix cache, and leaves every block full of what could be anyone's KV."""
        self.patches.close()
        assert self.scheduler.reset_prefix_cache()
        self.on_ranks(_dirty)
        self.replies, self.requests, self.totals = {}, {}, Counter()


def serve(connection, options):
    """Answers each `(function, arguments, keywords)` with `(error, result)`."""
    try:
        engine = Engine(**options)
    except Exception:
        connection.send((traceback.format_exc(), None))
        return
    connection.send((None, None))
    while (call := connection.recv()) is not None:
        function, arguments, keywords = call
        try:
            function = getattr(Engine, function) if isinstance(function, str) else function
            connection.send((None, function(engine, *arguments, **keywords)))
        except Exception:
            connection.send((traceback.format_exc(), None))
    engine.core.shutdown()
