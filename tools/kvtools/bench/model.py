"""Measures one request's prefill and decode beside transformers, on the same threads."""

import argparse
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
import transformers

from kvtools import abi, harness
from kvtools.bench import Row, compare

PREFILL_TOKENS = 512
DECODE_PROMPT_TOKENS = 128
DECODE_TOKENS = 64

PEER_DTYPES = ("float32", "bfloat16", "float16")
PEER_ATTENTION = ("sdpa", "eager")


def fresh_prompt(token_count: int, vocab_size: int) -> list[int]:
    """A prompt that no cache has seen."""
    return random.choices(range(vocab_size), k=token_count)


class Ours:
    """Timed from outside the C ABI, so scheduling, page checks and sampling all count."""

    def __init__(self, node: abi.DecodeNode, vocab_size: int) -> None:
        self._node = node
        self._vocab_size = vocab_size

    def prefill(self) -> float:
        return PREFILL_TOKENS / self._generate(PREFILL_TOKENS, 1).token_times[0]

    def decode(self) -> float:
        return self._generate(DECODE_PROMPT_TOKENS, 1 + DECODE_TOKENS).tokens_per_second

    def _generate(self, prompt_tokens: int, max_tokens: int) -> abi.Request:
        prompt = fresh_prompt(prompt_tokens, self._vocab_size)
        request = self._node.generate(prompt, max_tokens=max_tokens, ignore_eos=True)
        if len(request.tokens) != max_tokens:
            raise harness.HarnessError(f"a request ended early, {request.state}: {request.message}")
        return request


class Peer:
    """Bare forward passes, which spare transformers the overhead of its generate()."""

    def __init__(self, model: Path, dtype: str, attention: str) -> None:
        self.name = f"transformers {transformers.__version__} ({dtype}, {attention})"
        self._model = transformers.AutoModelForCausalLM.from_pretrained(
            model, dtype=getattr(torch, dtype), attn_implementation=attention
        ).eval()
        self.vocab_size: int = self._model.config.vocab_size

    def prefill(self, prompt_tokens: int = PREFILL_TOKENS) -> float:
        return prompt_tokens / next(self._generate(prompt_tokens))

    def decode(
        self, prompt_tokens: int = DECODE_PROMPT_TOKENS, count: int = DECODE_TOKENS
    ) -> float:
        seconds = self._generate(prompt_tokens)
        next(seconds)
        return count / sum(next(seconds) for _ in range(count))

    def _generate(self, prompt_tokens: int) -> Iterator[float]:
        """Generates greedily without end, and yields the seconds that each token took."""
        tokens, cache = torch.tensor([fresh_prompt(prompt_tokens, self.vocab_size)]), None
        while True:
            start_s = time.perf_counter()
            output = self._model(tokens, cache=cache, use_cache=True, logits_to_keep=1)
            tokens, cache = output.logits.argmax(-1), output.cache
            yield time.perf_counter() - start_s


def shortlist(peers: list[Peer], probe: Callable[[Peer], float]) -> list[Peer]:
    """Drops the hopeless on a small job: a type that the processor lacks can take minutes a run."""
    rates = [max(probe(peer), probe(peer)) for peer in peers]
    return [peer for peer, rate in zip(peers, rates, strict=True) if 4 * rate >= max(rates)]


def measure(name: str, threads: int, runs: int) -> Iterator[Row]:
    model, label = harness.fetch_model(name), Path(name).name
    print(f"{label}: {threads} threads, medians of {runs} runs", file=sys.stderr)
    peers = [Peer(model, dtype, attention) for dtype in PEER_DTYPES for attention in PEER_ATTENTION]
    prefill_peers = shortlist(peers, lambda peer: peer.prefill(32))
    decode_peers = shortlist(peers, lambda peer: peer.decode(1, 4))
    with abi.DecodeNode(model, threads=threads) as node:
        ours = Ours(node, peers[0].vocab_size)
        row = partial(compare, unit="tokens/s", runs=runs)
        yield row(
            f"{label} prefill {PREFILL_TOKENS}",
            ours=ours.prefill,
            peers={peer.name: peer.prefill for peer in prefill_peers},
        )
        yield row(
            f"{label} decode {DECODE_PROMPT_TOKENS}+{DECODE_TOKENS}",
            ours=ours.decode,
            peers={peer.name: peer.decode for peer in decode_peers},
        )


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench model", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print each row as a line of JSON")
    parser.add_argument("--model", action="append", help="a folder or a name; may be repeated")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--runs", type=int, default=7, help="timed runs of each side, for each row")
    options = parser.parse_args()
    if min(options.threads, options.runs) < 1:
        parser.error("--threads and --runs must be at least 1")

    torch.set_num_threads(options.threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    status = 0
    for name in options.model or (harness.SMOLLM2, harness.DISTILGPT2):
        try:
            with torch.inference_mode():
                for row in measure(name, options.threads, options.runs):
                    print(row.as_json() if options.json else row.as_text(), flush=True)
        except (abi.KvsafeError, harness.HarnessError) as error:
            print(f"bench: {error}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
