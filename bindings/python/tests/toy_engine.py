"""One rank of an engine that owns its cache and picks its own pages.

Every element of its KV says where it belongs, so a misplaced one shows.
"""

import random
import time
from dataclasses import dataclass

import numpy as np

import kvsafe

# Only a hang should reach this.
PATIENCE_S = 60

ALICE = kvsafe.Scope("alice")
LAYERS, HEAD_SIZE, CONTEXT_TOKENS = 4, 8, 256
PROMPT = list(range(100, 175))
DIRT = -1.0


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, f"still waiting after {PATIENCE_S} s"
        time.sleep(0.002)


@dataclass(frozen=True)
class Shape:
    heads: int = 4
    tensor_ranks: int = 1
    stages: int = 1
    page_tokens: int = 16
    heads_first: bool = False


class Engine:
    def __init__(self, network, shape=None, rank=0, stage=0, model_id="toy"):
        self.shape = shape = shape or Shape()
        first_head = rank * shape.heads // shape.tensor_ranks
        self.heads = range(first_head, first_head + max(1, shape.heads // shape.tensor_ranks))
        self.layers = range(stage * LAYERS // shape.stages, (stage + 1) * LAYERS // shape.stages)

        page_count = CONTEXT_TOKENS // shape.page_tokens
        size = [LAYERS, page_count, shape.page_tokens, len(self.heads), HEAD_SIZE]
        self.cache = np.full(size, DIRT, np.float32)
        if shape.heads_first:
            self.cache = self.cache.swapaxes(2, 3).copy().swapaxes(2, 3)
        planes = [kvsafe.Plane.adopt(layer) for layer in self.cache]
        layout = kvsafe.Layout(
            [it if at in self.layers else it.on_another_stage() for at, it in enumerate(planes)],
            [kvsafe.Group(shard_count=shape.heads)],
            block_tokens=8,
            tensor_rank=rank,
            tensor_ranks=shape.tensor_ranks,
        )
        self.pool = kvsafe.Pool(
            layout, model_id=model_id, context_tokens=CONTEXT_TOKENS, host_picks_pages=True
        )
        self.endpoint = kvsafe.Endpoint(self.pool, network)
        self.rank = kvsafe.Rank.of(self.endpoint)
        self.free_pages = random.Random(rank + stage).sample(range(page_count), page_count)

    def claim(self, prompt=PROMPT, scope=ALICE, *, incoming=False):
        lease = self.pool.claim(prompt, scope)
        count = -(-len(prompt) // self.shape.page_tokens)
        lease.add_pages([self.free_pages.pop() for _ in range(count)], incoming=incoming)
        return lease

    def _places(self, lease, positions):
        pages, slots = np.divmod(positions, self.shape.page_tokens)
        return np.asarray(lease.pages())[pages], slots

    def _truth(self, layer, positions):
        position, head, element = np.ix_(positions, self.heads, range(HEAD_SIZE))
        return ((layer * CONTEXT_TOKENS + position) * 16 + head) * HEAD_SIZE + element

    def begin_step(self, lease, positions):
        pages, slots = self._places(lease, positions)
        tables = kvsafe.Tables([lease.pages()], pages * self.shape.page_tokens + slots)
        return self.pool.pin_step([(lease, positions.start, len(positions))], [tables])

    def write(self, lease, layer, positions):
        self.cache[layer][self._places(lease, positions)] = self._truth(layer, positions)

    def compute(self, lease, positions=None):
        positions = positions or range(lease.prompt_tokens)
        with self.begin_step(lease, positions) as step:
            for layer in self.layers:
                self.write(lease, layer, positions)
            step.commit()
        return lease

    def can_read(self, lease, position_count=None):
        try:
            lease.check(lease.pages(), position_count or lease.prompt_tokens)
        except kvsafe.OwnershipError:
            return False
        return True

    def is_exact(self, lease):
        positions = range(lease.prompt_tokens)
        places = self._places(lease, positions)
        return all(
            np.array_equal(self.cache[layer][places], self._truth(layer, positions))
            for layer in self.layers
        )
