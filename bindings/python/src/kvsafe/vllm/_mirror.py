"""Follows vLLM's cache manager, and turns what it does into orders for the workers' ledgers."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

from kvsafe import NO_PAGE
from kvsafe.vllm._identity import scope_of, tokens_of
from kvsafe.vllm._messages import (
    AddPages,
    AddTokens,
    Claim,
    Order,
    Release,
    SharePages,
    TrimPages,
)


@dataclass(slots=True)
class Holder:
    """What the ledgers have been told of a request that holds blocks.

    Attributes:
        tables: For each group, the entries that it holds.
        scheduled_end: The position after the last that a step was to write.
    """

    request: Any
    claim: int
    claimed_tokens: int
    known_tokens: int
    tables: list[range]
    scheduled_end: int = 0


def _pages(blocks: list[Any]) -> list[int]:
    return [NO_PAGE if block.is_null else block.block_id for block in blocks]


class Mirror:
    """`orders` is emptied at each step, and gains a few for each request that holds blocks."""

    def __init__(self, manager: Any) -> None:
        groups = manager.kv_cache_config.kv_cache_groups
        self._manager = manager
        self._page_tokens = [group.block_size for group in groups]
        self._token_grain = math.gcd(*self._page_tokens)
        self._windowed = [at for at, group in enumerate(groups) if group.sliding_window_reach]
        self._claims = itertools.count()
        self.holders: dict[str, Holder] = {}
        self.orders: list[Order] = []

    def _blocks(self, holder: Holder) -> Any:
        return self._manager.get_blocks(holder.request.request_id).blocks

    def admit(self, request: Any, hit_tokens: int, *, incoming: bool) -> Holder:
        count = request.num_tokens
        holder = Holder(request, next(self._claims), count, count, [])
        self.holders[request.request_id] = holder
        self.orders.append(Claim(holder.claim, scope_of(request), tokens_of(request, 0, count)))
        for group, blocks in enumerate(self._blocks(holder)):
            pages = _pages(blocks)
            behind, hit = pages.count(NO_PAGE), hit_tokens // self._page_tokens[group]
            shared = hit if hit > behind else 0
            if shared:
                self.orders.append(SharePages(holder.claim, group, pages[:shared]))
            self.orders.append(AddPages(holder.claim, group, pages[shared:], incoming))
            holder.tables.append(range(behind, len(pages)))
        return holder

    def grow(self, holder: Holder) -> None:
        for group, blocks in enumerate(self._blocks(holder)):
            held = holder.tables[group]
            if len(blocks) > held.stop:
                pages = _pages(blocks[held.stop :])
                self.orders.append(AddPages(holder.claim, group, pages, incoming=False))
                holder.tables[group] = range(held.start, len(blocks))

    def trim(self, holder: Holder) -> None:
        """Gives up what vLLM has freed behind a window."""
        for group in self._windowed:
            held, blocks = holder.tables[group], self._blocks(holder)[group]
            first = held.start
            while first < min(held.stop, len(blocks)) and blocks[first].is_null:
                first += 1
            if first > held.start:
                self.orders.append(TrimPages(holder.claim, group, first))
                holder.tables[group] = range(first, held.stop)

    def add_tokens(self, holder: Holder, *, scheduled: bool = False) -> None:
        """Names the tokens of each page that vLLM may have cached."""
        # Until the newest token is fed back, its slot may hold the KV of a rejected draft.
        end = min(holder.request.num_tokens - (not scheduled), holder.scheduled_end)
        end -= end % self._token_grain
        if end > holder.known_tokens:
            tokens = tokens_of(holder.request, holder.known_tokens, end)
            self.orders.append(AddTokens(holder.claim, tokens))
            holder.known_tokens = end

    def forget(self, holder: Holder) -> None:
        """For a lease that a hand-off will release."""
        self.add_tokens(holder)
        del self.holders[holder.request.request_id]

    def release(self, holder: Holder) -> None:
        self.forget(holder)
        self.orders.append(Release(holder.claim))
