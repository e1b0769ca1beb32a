"""How fast pages come back from the offload tier, beside a bare copy with XXH3."""

import contextlib
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import kvsafe
from kvtools import harness
from kvtools.bench import turns
from kvtools.bench.rows import Row, Target
from kvtools.bench.shape import Model
from kvtools.bench.transfer.contenders import Pages, Processor
from kvtools.bench.transfer.sites import LocalSite

_PAGE_TOKENS = 16
_TOKENS = 2048
CONTEXT_TOKENS = _TOKENS + _PAGE_TOKENS
# The pool holds one, so each comes from the tier, and long after the processor last saw it.
_CONVERSATIONS = 4
_TURNS = 9


def measure(model: Model, key_file: Path) -> Iterator[Row]:
    planes = 2 * model.shape.layers
    block_bytes = _PAGE_TOKENS * model.shape.kv_token_bytes // planes
    pages = Pages(block_bytes, _CONVERSATIONS * planes * _TOKENS // _PAGE_TOKENS)
    prompts = [model.fresh_prompt(_TOKENS + 1) for _ in range(_CONVERSATIONS)]
    with contextlib.ExitStack() as stack:
        site = stack.enter_context(contextlib.closing(LocalSite("127.0.0.1", key_file)))
        bare = Processor(stack, site, pages, sides=2)
        node = stack.enter_context(
            kvsafe.DecodeNode(
                model.folder,
                context_tokens=CONTEXT_TOKENS,
                pool_tokens=CONTEXT_TOKENS,
                page_tokens=_PAGE_TOKENS,
                offload_tokens=(_CONVERSATIONS + 1) * _TOKENS,
            )
        )

        def serve_all() -> list[kvsafe.Outcome]:
            scope = kvsafe.Scope("own")
            return [node.generate(each, scope=scope, max_tokens=1).result() for each in prompts]

        def rate() -> float:
            ends = serve_all()
            if any(end.cached_tokens != _TOKENS for end in ends):
                raise harness.HarnessError("a conversation was not restored whole")
            return 1e9 * pages.size_bytes / sum(end.phase_ns[kvsafe.Phase.RESTORE] for end in ends)

        serve_all()
        bare_rate = partial(bare.rate, "restore")
        taken = [turns.take({"ours": rate, "bare": bare_rate}) for _ in range(_TURNS)]

    rates = turns.medians(taken)
    share = statistics.median(turn["ours"] / turn["bare"] for turn in taken)
    yield Row(
        f"{model.label} restore, in blocks of {block_bytes} bytes",
        "GB/s",
        rates["ours"] / 1e9,
        {"scattered copy with XXH3": rates["bare"] / 1e9},
        target=Target(f"70% of that; the median turn is {share:.0%}", share >= 0.7),
    )
