"""Reaches the block tables and slot mappings that a forward pass's kernels are about to get."""

import itertools
from typing import Any

import torch

from kvsafe import Tables

_NULL_BLOCK = 0
_NO_SLOT = -1


def _rows_of(metadata: Any) -> tuple[list[Any], list[int]]:
    """A layer's block tables, in runs of rows, and the length that each row attends to."""
    if hasattr(metadata, "block_table"):
        return [metadata.block_table], metadata.seq_lens.tolist()
    # MLA keeps its decoding rows, which come first, apart from its prompts.
    tables, lengths = [], []
    if (decode := metadata.decode) is not None:
        tables.append(decode.block_table)
        lengths += decode.seq_lens.tolist()
    if (prefill := metadata.prefill) is not None:
        tables.append(prefill.block_table)
        counts, context = prefill.query_start_loc.diff().tolist(), prefill.chunked_context
        earlier = [0] * len(counts) if context is None else context.context_lens_list
        lengths += map(int.__add__, counts, earlier)
    return tables, lengths


class GroupTables:
    """One KV cache group's. On a GPU, making it waits for the device, and copies them to the host.

    Attributes:
        spans: For each row, the positions that it writes.
        host: What the ledger checks.
    """

    def __init__(self, metadata: Any, slots: Any, row_count: int, page_tokens: int) -> None:
        self._tables, lengths = _rows_of(metadata)
        self._slots = slots
        self._starts = metadata.query_start_loc[: row_count + 1].tolist()
        self.spans = [
            range(length - (end - start), length)
            for (start, end), length in zip(itertools.pairwise(self._starts), lengths, strict=False)
        ]
        width = -(-max(*lengths, *map(len, self.spans)) // page_tokens)
        pages = torch.cat([table[:, :width] for table in self._tables])[:row_count]
        self._host_slots = slots.cpu()
        self.host = Tables(pages.cpu(), self._host_slots[: self._starts[-1]])
        # A graph's padding is no request's, so it must not write to a request's block.
        if (self._host_slots[self._starts[-1] :] >= page_tokens).any():
            slots[self._starts[-1] :] = _NO_SLOT

    def divert(self, row: int) -> None:
        """A row cannot leave the batch now. This makes it write nothing, and read no one's KV."""
        tokens = slice(self._starts[row], self._starts[row + 1])
        self._slots[tokens] = self._host_slots[tokens] = _NO_SLOT
        for table in self._tables:
            if row < len(table):
                table[row] = _NULL_BLOCK
                return
            row -= len(table)


def reach(groups: list[Any], context: Any, arguments: dict[str, Any]) -> list[GroupTables]:
    """Takes what a model runner gives `start_load_kv`. A full CUDA graph has no context."""
    by_layer = arguments.get("attn_metadata") or context.attn_metadata
    found = []
    for group in groups:
        layer = group.layer_names[0]
        metadata = by_layer[layer]
        slots = context.slot_mapping[layer] if context.slot_mapping else metadata.slot_mapping
        found.append(GroupTables(metadata, slots, len(arguments["request_ids"]), group.block_size))
    return found
