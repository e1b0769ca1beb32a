"""The rows that time prefill and decode beside the peers and the machine's ceilings."""

import contextlib
import dataclasses
import itertools
import os
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import kvsafe
from kvtools.bench import turns
from kvtools.bench.model.ceilings import Ceilings, Resource
from kvtools.bench.model.ours import Ours
from kvtools.bench.model.work import Peer, Work
from kvtools.bench.neighbours import Neighbours
from kvtools.bench.rows import Ceiling, Row, Target, progress
from kvtools.bench.shape import Model, Shape


@dataclass(frozen=True)
class Case:
    name: str
    work: Work
    resource: Resource
    # The least ratio to the best peer and share of the ceiling, and whether either will do.
    ratio: float
    share: float | None = None
    either: bool = False

    def judge(self, ratio: float, share: float | None) -> Target:
        """Without a share, the ratio alone decides."""
        text, met = f"{self.ratio:g}x the best peer", ratio >= self.ratio
        if self.share is None or share is None:
            return Target(text, met)
        text += f", {'or' if self.either else 'and'} {self.share:.0%} of the ceiling"
        return Target(text, (any if self.either else all)([met, share >= self.share]))

    def cost(self, shape: Shape) -> float:
        """How much of the resource one token takes."""
        if self.work.is_prefill:
            return shape.prefill_flops(self.work.tokens) / self.work.tokens
        positions = (self.work.depth + 1 + self.work.final_depth) / 2
        cost = shape.decode_flops if self.resource is Resource.FMA else shape.decode_bytes
        return cost(positions)


PREFILL = Case("prefill-512", Work(tokens=512), Resource.FMA, 1, 0.8)
LONG_PREFILL = Case("prefill-4096", Work(tokens=4096), Resource.FMA, 1, 0.75)
DECODE = Case("decode", Work(depth=128, steps=64), Resource.READ, 1, 0.85)
DEEP_DECODE = Case(
    "decode-at-4096", Work(depth=4096, steps=64), Resource.READ, 1.3, 0.8, either=True
)
BATCH_DECODE = Case("decode-16", Work(depth=128, steps=32, requests=16), Resource.FMA, 1.5)

# Cases that share one run of ours, with the default number of runs. The decode comes first, so
# that its ceiling and its peers take their turns straight after it.
_GROUPS = (([PREFILL], 5), ([DECODE], 7), ([BATCH_DECODE], 3), ([DEEP_DECODE, LONG_PREFILL], 3))
NAMES = [case.name for cases, _ in _GROUPS for case in cases]

_LLAMA_CPP_FAMILIES = ("llama", "qwen2", "qwen3")


def measure(model: Model, names: Sequence[str], threads: int, runs: int | None) -> Iterator[Row]:
    with contextlib.ExitStack() as stack:
        ours = _open_ours(stack, model, threads)
        ceilings = stack.enter_context(Ceilings(threads))
        peers = _open_peers(stack, model, threads, ours[""])
        for group, default_runs in _GROUPS:
            cases = [case for case in group if case.name in names]
            if cases := [c for c in cases if model.has_room_for(c.name, c.work.final_depth)]:
                yield from _compare(model, cases, ours, peers, ceilings, runs or default_runs)


def _open_ours(stack: contextlib.ExitStack, model: Model, threads: int) -> dict[str, Ours]:
    """By the ending of their rows' names: the default, and rounding as the peers may round."""

    def start(dtype: kvsafe.DType) -> Ours:
        node = kvsafe.DecodeNode(model.folder, threads=threads, activation_dtype=dtype)
        return Ours(stack.enter_context(node), model)

    ours = {"": start(kvsafe.DType.F32)}
    try:
        ours[" with bf16 activations"] = start(kvsafe.DType.BF16)
    except kvsafe.Error as error:
        progress(f"no rows with bf16 activations: {error}")
    return ours


def _open_peers(stack: contextlib.ExitStack, model: Model, threads: int, ours: Ours) -> list[Peer]:
    # The peers take seconds to import, and the other rows do without them.
    from kvtools.bench.model.pytorch import PyTorch

    if model.config["model_type"] not in _LLAMA_CPP_FAMILIES:
        progress(f"no llama.cpp peer: only {', '.join(_LLAMA_CPP_FAMILIES)} are converted for it")
        return [PyTorch(model, threads)]

    from kvtools.bench.model.llama import LlamaCpp

    progress(f"converting {model.label} for llama.cpp")
    llama = stack.enter_context(LlamaCpp(model, threads))
    prompt = model.fresh_prompt(min(48, model.shape.context_tokens))
    llama.check_logits(prompt, ours.logits(prompt))
    return [llama, PyTorch(model, threads)]


def _at_its_best(peer: Peer, case: Case) -> tuple[str, Callable[[], float]]:
    """The name and the trial of a peer with its fastest settings."""
    work = case.work
    if work.is_prefill:
        heat, sample = Work(tokens=32), peer.sample_of_prefill(work)
    else:
        heat, sample = (
            Work(requests=work.requests),
            dataclasses.replace(work, steps=work.steps // 4),
        )

    def trial(settings: turns.Settings) -> float:
        rate = turns.when_idle(partial(peer.run, sample, settings))
        progress(f"  {_describe(peer, settings)}: {rate:.1f} tokens/s")
        return rate

    best = turns.race(peer.choices(work), partial(peer.run, heat), trial)
    return _describe(peer, best), partial(peer.run, work, best)


def _describe(peer: Peer, settings: turns.Settings) -> str:
    return f"{peer.name} ({', '.join(f'{name} {value}' for name, value in settings.items())})"


def _compare(
    model: Model,
    cases: Sequence[Case],
    ours: Mapping[str, Ours],
    peers: Sequence[Peer],
    ceilings: Ceilings,
    runs: int,
) -> Iterator[Row]:
    neighbours = Neighbours([os.getpid(), ceilings.pid])
    rivals = {}
    for case in cases:
        progress(f"{model.label} {case.name}: finding the peers' best settings")
        rivals[case] = dict(_at_its_best(peer, case) for peer in peers)
        ceilings.measure(case.resource)
    for side in ours.values():
        side.run([Work(tokens=32)])
    works = [case.work for case in cases]

    our_rates: list[dict[str, dict[Work, float]]] = []
    limits: list[dict[str, dict[Case, float]]] = []
    peer_rates = []
    for run in range(runs):
        progress(f"{model.label} {' and '.join(c.name for c in cases)}: run {run + 1} of {runs}")
        our_rates.append({})
        limits.append({})
        for ending, side in ours.items():
            our_rates[-1][ending] = turns.when_idle(partial(side.run, works))
            limits[-1][ending] = {case: ceilings.measure(case.resource) for case in cases}
        peer_rates.append({case: turns.take(rivals[case]) for case in cases})

    warning = neighbours.warning()
    for case, ending in itertools.product(cases, ours):
        rates = [turn[ending][case.work] for turn in our_rates]
        limit = [turn[ending][case] for turn in limits]
        share = case.cost(model.shape) * turns.paired_ratio(rates, limit)
        rate, theirs = statistics.median(rates), turns.medians([turn[case] for turn in peer_rates])
        ceiling = Ceiling(statistics.median(limit) / 1e9, case.resource.value, share)
        # The fp32 peak does not bound products of BF16.
        is_bound = not ending or case.resource is not Resource.FMA
        yield Row(
            f"{model.label} {case.name}{ending}",
            "tokens/s",
            rate,
            theirs,
            ceiling=ceiling if is_bound else None,
            target=case.judge(rate / max(theirs.values()), share if is_bound else None),
            warning=warning,
        )
