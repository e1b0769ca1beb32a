"""Refuses, at start-up and by name, whatever the connector could not guard."""

from collections.abc import Iterable, Iterator
from typing import Any

import vllm
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager, SlidingWindowManager
from vllm.v1.kv_cache_interface import AttentionSpec, MLAAttentionSpec

from kvsafe.vllm._scheduler import scheduler_name

VLLM_VERSION = "0.36.0"

# These give their kernels the runner's own tables, where a connector can reach them.
_BACKENDS = (
    "CPU_ATTN",
    "CPU_MLA",
    "FLASH_ATTN",
    "FLASH_ATTN_MLA",
    "FLASHMLA",
    "TRITON_ATTN",
    "TRITON_MLA",
)
# These keep no KV. A draft model writes its own, through tables that a connector never sees.
_DRAFTERS = ("ngram", "ngram_gpu", "suffix")


def refuse(problems: Iterable[str]) -> None:
    if found := list(dict.fromkeys(problems)):
        raise ValueError(f"kvsafe cannot guard {'; or '.join(found)}")


def in_engine(config: Any) -> Iterator[str]:
    if vllm.__version__.partition("+")[0] != VLLM_VERSION:
        yield f"vLLM {vllm.__version__} (install {VLLM_VERSION})"
        return
    model, parallel, drafts = config.model_config, config.parallel_config, config.speculative_config
    transfer = config.kv_transfer_config
    features = {
        f"the device {config.device_config.device_type}": (
            config.device_config.device_type not in ("cpu", "cuda")
        ),
        f"the {model.runner_type} runner": model.runner_type != "generate",
        "diffusion models": model.is_diffusion,
        "pipeline parallelism": parallel.pipeline_parallel_size > 1,
        "decode context parallelism": parallel.decode_context_parallel_size > 1,
        "prefill context parallelism": parallel.prefill_context_parallel_size > 1,
        "microbatching": parallel.use_ubatching,
        "kv_sharing_fast_prefill": config.cache_config.kv_sharing_fast_prefill,
        "sleep mode": model.enable_sleep_mode,
        "enable_kv_checksum (its own checksums take their place)": transfer.enable_kv_checksum,
    }
    yield from (name for name, used in features.items() if used)
    if drafts is not None and drafts.method not in _DRAFTERS:
        yield f"speculative decoding with {drafts.method} (use {', '.join(_DRAFTERS)})"


def in_cache(cache: Any) -> Iterator[str]:
    if not cache.kv_cache_groups:
        yield "a model with no KV cache"
    for group in cache.kv_cache_groups:
        if group.manager_cls not in (FullAttentionManager, SlidingWindowManager):
            yield f"layers under vLLM's {group.manager_cls.__name__}"
        elif not (group.prefix_cacheable and group.enable_kv_transfer) or group.host_resident:
            yield "layers whose KV is replayed or kept off the device"
        elif group.manager_cls is SlidingWindowManager and not group.sliding_window_reach:
            yield "a window of one token"
        for spec in group.kv_cache_specs.values():
            if type(spec) not in (AttentionSpec, MLAAttentionSpec):
                yield f"a cache of {type(spec).__name__}"
            elif spec.tokens_per_state != 1:
                yield "compressed attention"
    if cache.has_mixed_precision_kv_cache:
        # vLLM then zeroes new blocks before the ledger has been asked whose they are.
        yield "layers with different KV types"


def in_scheduler(config: Any) -> Iterator[str]:
    chosen, wanted = config.scheduler_config.scheduler_cls, scheduler_name(config.scheduler_config)
    if chosen != wanted:
        yield f"the scheduler {chosen or 'of vLLM itself'} (pass --scheduler-cls {wanted})"


def in_backends(config: Any, backends: Iterable[str]) -> Iterator[str]:
    for name in backends:
        if name not in _BACKENDS:
            yield f"the attention backend {name} (use one of {', '.join(_BACKENDS)})"
        elif (
            name == "TRITON_ATTN" and config.compilation_config.cudagraph_mode.has_full_cudagraphs()
        ):
            # Its slot mapping is only in the forward context, and a full graph runs without one.
            yield "TRITON_ATTN in full CUDA graphs (set cudagraph_mode to PIECEWISE)"
