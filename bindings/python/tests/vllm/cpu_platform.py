"""Lets vLLM's CUDA wheel serve on a CPU, with the kernels that the suite has compiled.

Triton's interpreter runs the rest, so the GPU's own model runner and attention can be tested too.
"""

import os

import torch
import torch.testing._internal.distributed.fake_pg
from vllm.platforms.cpu import CpuPlatform
from vllm.v1.attention.backends.registry import AttentionBackendEnum

_new_group = torch.distributed.new_group


def _frugal_group(ranks, *arguments, **options):
    """vLLM makes many groups of one rank, and never uses them. Under Gloo each polls a thread."""
    if len(ranks) == 1:
        options["backend"] = "fake"
    return _new_group(ranks, *arguments, **options)


torch.distributed.new_group = _frugal_group
# On a processor with AMX, vLLM would call kernels that the suite has not compiled.
torch.cpu._is_amx_tile_supported = lambda: False


class WheelOnCpu(CpuPlatform):
    @classmethod
    def import_kernels(cls):
        torch.ops.load_library(os.environ["KVSAFE_VLLM_KERNELS"])

    @classmethod
    def uses_standalone_cpu_model_runner(cls):
        """The runner that vLLM uses on Arm needs no Triton, so it is far the faster here."""
        return "KVSAFE_VLLM_GPU_RUNNER" not in os.environ

    @classmethod
    def get_attn_backend_cls(cls, selected_backend, *arguments, **keywords):
        if selected_backend is AttentionBackendEnum.TRITON_ATTN:
            torch.cuda.get_device_capability = lambda device: (9, 0)
            return selected_backend.get_path()
        return super().get_attn_backend_cls(selected_backend, *arguments, **keywords)

    @classmethod
    def check_and_update_config(cls, vllm_config):
        # vLLM turns asynchronous scheduling off on a CPU, but a GPU has it by default.
        scheduling = vllm_config.scheduler_config.async_scheduling
        super().check_and_update_config(vllm_config)
        vllm_config.scheduler_config.async_scheduling = scheduling
