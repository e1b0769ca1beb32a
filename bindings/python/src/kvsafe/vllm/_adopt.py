"""Describes a worker's KV tensors to the library, and adopts them as a pool."""

import hashlib
import json
import math
from typing import Any

import torch
from vllm.v1.kv_cache_interface import KVQuantMode

from kvsafe import Group, Layout, Plane, Pool
from kvsafe.vllm._support import in_backends, refuse


def adopt(
    config: Any, cache: Any, tensors: dict[str, Any], rank: int, model_id: str | None
) -> Pool:
    modules = config.compilation_config.static_forward_context
    layers = [modules[name] for group in cache.kv_cache_groups for name in group.layer_names]
    refuse(in_backends(config, (layer.get_attn_backend().get_name() for layer in layers)))

    planes, groups = [], []
    for index, group in enumerate(cache.kv_cache_groups):
        specs, reach = group.kv_cache_specs, group.sliding_window_reach
        for name, spec in specs.items():
            backend = modules[name].get_attn_backend().get_name()
            planes.append(_plane(tensors[name], spec, backend, cache.num_blocks, index))
        shard_count = math.gcd(*(_shard_count(config, spec) for spec in specs.values()))
        groups.append(Group(shard_count=shard_count, window_tokens=reach + 1 if reach else 0))
    layout = Layout(
        planes,
        groups,
        tensor_rank=rank,
        tensor_ranks=config.parallel_config.tensor_parallel_size,
        overlaid=len(groups) > 1,
    )
    return Pool(
        layout,
        model_id=f"{model_id or _model_name(config.model_config)} {_format_name(config, layers)}",
        context_tokens=config.model_config.max_model_len,
        host_picks_pages=True,
        reserved_pages=1,  # vLLM's null block.
    )


def _plane(tensor: Any, spec: Any, backend: str, block_count: int, group: int) -> Plane:
    """vLLM's view of a layer is (block, head, token, keys and values), with any strides."""
    if len(tensor) != block_count:
        size = tensor.shape[2]
        refuse([f"blocks that the kernels split into {size} tokens (set --block-size {size})"])
    packed = spec.kv_quant_mode not in (KVQuantMode.NONE, KVQuantMode.FP8_PER_TENSOR)
    if spec.num_heads != spec.num_kv_heads:
        refuse(["a KV format that packs its heads together"])
    # Packed formats, and the CPU's kernels, arrange a head's bytes in their own way.
    if not (packed or spec.state_content_bytes or backend == "CPU_ATTN"):
        return Plane.adopt(tensor, "page head token", group=group)
    if not tensor[0].is_contiguous():
        refuse(["this KV format unless it is stored head by head (VLLM_KV_CACHE_LAYOUT=LBHNC)"])
    if packed:
        tensor = tensor.view(torch.uint8)
    return Plane.adopt(tensor, "page head", group=group, opaque_tokens=spec.block_size)


def _shard_count(config: Any, spec: Any) -> int:
    ranks = config.parallel_config.tensor_parallel_size
    if spec.max_tp_shards:
        return int(spec.max_tp_shards)
    if spec.num_kv_heads > 1 or ranks == 1:
        return int(spec.num_kv_heads * ranks)
    # A rank with one head may hold a copy of its neighbour's.
    total = int(config.model_config.get_total_num_kv_heads())
    if total > ranks:
        refuse([f"layers that differ in their KV heads, on {ranks} tensor ranks"])
    return total


def _model_name(model: Any) -> str:
    revision = getattr(model.hf_config, "_commit_hash", None) or model.revision
    return f"{model.model}@{revision}" if revision else str(model.model)


def _format_name(config: Any, layers: list[Any]) -> str:
    """What else decides the meaning of KV bytes, and could differ between two servers."""
    model = config.model_config
    shape = model.hf_config.to_dict()
    for incidental in ("_name_or_path", "_commit_hash", "transformers_version"):
        shape.pop(incidental, None)
    digest = hashlib.sha256(json.dumps(shape, sort_keys=True, default=str).encode()).hexdigest()
    # On a CPU, each instruction set has an order of its own within a block.
    kernels = {f"{it.get_attn_backend().get_name()}/{getattr(it, 'isa', '')}" for it in layers}
    return (
        f"config={digest[:16]} dtype={model.dtype} quantization={model.quantization} "
        f"kv={config.cache_config.cache_dtype} kernels={','.join(sorted(kernels))}"
    )
