"""Bugs to put into an engine, with `Node.call`. They last until the test ends."""

from unittest import mock

import torch
from vllm.v1.request import RequestStatus

from kvsafe.vllm._messages import Receive


def _wrap(engine, owner, name, change, times=1):
    """Passes the next few results of a method through `change`."""
    original, left = getattr(owner, name), [times]

    def wrapper(*arguments, **keywords):
        result = original(*arguments, **keywords)
        if left[0] and change(result, *arguments) is not False:
            left[0] -= 1
        return result

    engine.patches.enter_context(mock.patch.object(owner, name, wrapper))


def free_early(engine, name, index, group=0):
    """Frees a block that a request still holds. It is the next to be given out."""
    block = engine.manager.get_blocks(name).blocks[group][index]
    engine.manager.block_pool.free_blocks([block], evict_first=True)
    return block.block_id


def _spoil_inputs(engine, name, spoil, times):
    def change(result, batch):
        if name not in batch.req_ids:
            return False
        spoil(batch, batch.req_ids.index(name), *result)
        return True

    _wrap(engine, engine.runner, "prepare_attn", change, times)


def read_from(engine, name, block, group=0, index=0, times=1):
    """Puts another block in the table that the kernels get. The scheduler's stays right."""

    def spoil(batch, row, tables, slots):
        tables[group][row, index] = block

    _spoil_inputs(engine, name, spoil, times)


def write_to(engine, name, block, group=0):
    """Sends one token's KV to the first slot of another block."""

    def spoil(batch, row, tables, slots):
        slots[group, batch.query_start_loc_np[row]] = block * engine.config.cache_config.block_size

    _spoil_inputs(engine, name, spoil, 1)


def attend_further(engine, name):
    def spoil(batch, row, tables, slots):
        batch.seq_lens[row] += 1

    _spoil_inputs(engine, name, spoil, 1)


def collide_hashes(engine):
    """Has the prefix cache take any block for any other at the same place."""

    def hasher(request):
        full = request.num_tokens // engine.config.cache_config.block_size
        return [bytes([at]) * 32 for at in range(len(request.block_hashes), full)]

    engine.patches.enter_context(mock.patch.object(engine.core, "request_block_hasher", hasher))


def skip_to_the_end(engine, name):
    """Has the scheduler report a prompt as done when only a chunk of it has been computed."""
    request = engine.requests[name]
    engine.manager.allocate_slots(request, request.num_tokens - request.num_computed_tokens)
    request.num_computed_tokens = request.num_tokens
    request.status = RequestStatus.FINISHED_LENGTH_CAPPED
    engine.scheduler.running.remove(request)
    return engine.scheduler._free_request(request)[0]


def offer_only(engine, position_count):
    """Has the worker offer only the start of the next prompt."""
    courier = engine.worker.courier
    send = courier._send

    def shortened(order):
        return send(order._replace(position_count=position_count))

    engine.patches.enter_context(mock.patch.object(courier, "_send", shortened))


@torch.inference_mode()
def _overwrite(worker, rank, layer, block):
    if worker.rank == rank:
        cache = worker.vllm_config.compilation_config.static_forward_context[layer].kv_cache
        cache[block].view(-1)[0] += 1


def overwrite(engine, name, index, rank=0):
    """Changes one element of a block, in the last layer of the last group."""
    layer = engine.manager.kv_cache_config.kv_cache_groups[-1].layer_names[-1]
    engine.on_ranks(_overwrite, rank, layer, engine.blocks(name)[-1][index])


def report_without_receiving(engine):
    """Has the worker report that the next prompt has arrived, when nothing has."""
    courier = engine.worker.courier
    poll, pretended = courier.poll, set()

    def apply(order):
        if isinstance(order, Receive):
            pretended.add(order.request_id)
            courier._decline(order)

    def report():
        results = poll()
        results.finished_recving |= pretended
        pretended.clear()
        return results

    engine.patches.enter_context(mock.patch.multiple(courier, apply=apply, poll=report))


def keep_reading(engine):
    """Pins every lease, as a read does that outlives its transfer."""
    for lease in engine.worker.ledger.leases.values():
        engine.patches.enter_context(lease.pin_read())


def mend(engine):
    engine.patches.close()
