"""The control: a connector that believes whatever it is given, as the incident's engine did.

The KV travels in `kv_transfer_params` itself, as `blocks`.
"""

from dataclasses import dataclass

import torch
from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorMetadata,
)


def read_blocks(engine, name):
    """For `Node.call`: each of a request's blocks, with all its layers."""
    caches = engine.runner.kv_caches
    return [[cache[block].numpy().copy() for cache in caches] for block in engine.blocks(name)[0]]


@dataclass
class Loads(KVConnectorMetadata):
    by_request: dict


class TrustingConnector(KVConnectorBase_V1):
    def __init__(self, vllm_config, role, kv_cache_config):
        super().__init__(vllm_config, role, kv_cache_config)
        self._loads = {}

    def get_num_new_matched_tokens(self, request, num_computed_tokens):
        if not request.kv_transfer_params:
            return 0, False
        return request.num_prompt_tokens - 1 - num_computed_tokens, True

    def update_state_after_alloc(self, request, blocks, num_external_tokens):
        if num_external_tokens:
            pairs = zip(
                blocks.get_block_ids()[0], request.kv_transfer_params["blocks"], strict=False
            )
            self._loads[request.request_id] = list(pairs)

    def build_connector_meta(self, scheduler_output):
        loads, self._loads = self._loads, {}
        return Loads(loads)

    def register_kv_caches(self, kv_caches):
        self._caches = list(kv_caches.values())

    def start_load_kv(self, forward_context, **kwargs):
        for pairs in self._get_connector_metadata().by_request.values():
            for block, layers in pairs:
                for cache, layer in zip(self._caches, layers, strict=True):
                    cache[block] = torch.from_numpy(layer)

    def get_finished(self, finished_req_ids):
        return None, set(self._get_connector_metadata().by_request)

    def wait_for_layer_load(self, layer_name):
        pass

    def save_kv_layer(self, *arguments, **keywords):
        pass

    def wait_for_save(self):
        pass
