"""The rows, and their targets."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from kvtools.bench import turns
from kvtools.bench.neighbours import Neighbours
from kvtools.bench.rows import Ceiling, Row, Target
from kvtools.bench.transfer.contenders import TRANSPORTS, Ours, Pages, Processor, RawSockets, Sites
from kvtools.bench.transfer.field import Field

PAGE_SIZES = {"4KiB": 4 << 10, "32KiB": 32 << 10, "1MiB": 1 << 20}

_GB = 1e9
_HAND_OFFS = 256
_BUSY = 0.15
_CIPHER = "AES-128-GCM on one core"
_SEALED, _UNSEALED = "already sealed", "sealing included"

Trials = dict[str, Callable[[], float]]


@dataclass(frozen=True)
class Plan:
    sites: Sites
    size_bytes: int
    threads: int
    runs: int
    peers: Sequence[str]
    race: bool

    def pages(self, size: str) -> Pages:
        return Pages(PAGE_SIZES[size], self.size_bytes // PAGE_SIZES[size])

    def ours(self, stack: contextlib.ExitStack, pages: Pages, transport: str) -> Ours:
        return Ours(stack, self.sites, pages, transport, self.threads)

    def medians(self, trials: Trials, unit: float = 1) -> dict[str, float]:
        medians = turns.medians([turns.take(trials) for _ in range(self.runs)])
        return {name: value / unit for name, value in medians.items()}


def _busy_share() -> float:
    """How much of our processors' time goes to others, while we rest."""
    neighbours = Neighbours(own_pids=[])
    time.sleep(0.2)
    return neighbours.cores() / len(os.sched_getaffinity(0))


def watching_load(measure: Callable[[], Iterable[Row]]) -> list[Row]:
    """Other work flatters us: the peers spin, and lose far more when they share a processor."""
    before = _busy_share()
    rows = list(measure())
    if (share := max(before, _busy_share())) < _BUSY:
        return rows
    busy = f"other work took {share:.0%} of this host's processors"
    return [replace(row, warning="; ".join(filter(None, [busy, row.warning]))) for row in rows]


def _plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _target(text: str, met: bool, peers: Mapping[str, float]) -> Target | None:
    """A target that speaks of the best peer cannot be judged without one."""
    return Target(text, met) if peers else None


def plain_tcp_target(
    size: str, ours: float, peers: Mapping[str, float], socket: float
) -> Target | None:
    best = max(peers.values(), default=0)
    if size == "4KiB":
        return _target("twice the best peer", ours >= 2 * best, peers)
    met = ours >= best or ours >= 0.85 * socket
    return _target("at least the best peer, or 85% of a raw socket", met, peers)


def encrypted_row(name: str, ours: float, plain: float, cipher: float) -> Row:
    budget = 1 / (1 / cipher + 1 / plain)
    return Row(
        name,
        "GB/s",
        ours,
        {"1/(1/cipher rate + 1/our unencrypted rate)": budget},
        ceiling=Ceiling(cipher, f"GB/s, {_CIPHER}", ours / cipher),
        target=Target("80% of that budget", ours >= 0.8 * budget),
    )


def network(plan: Plan, transports: Sequence[str], size: str) -> Iterator[Row]:
    """Transports that share a kind of path between hosts."""
    pages, path = plan.pages(size), TRANSPORTS[transports[0]].path
    field = Field(plan.sites, pages, path)
    unencrypted = "tcp-plain" if path == "tcp" else path
    encrypts = "tcp" in transports
    with contextlib.ExitStack() as stack:
        trials = field.enter(stack, plan.peers if unencrypted in transports else [], race=plan.race)
        for transport in [unencrypted, *["tcp"] * encrypts]:
            ours = plan.ours(stack, pages, transport)
            ours.warm()
            trials[f"{transport} {_SEALED}"] = ours.rate
            trials[f"{transport} {_UNSEALED}"] = ours.rate_with_sealing
        streams = {f"raw socket, {_plural(n, 'stream')}": n for n in sorted({1, 2, plan.threads})}
        sockets = RawSockets(stack, plan.sites, pages, max(streams.values()))
        trials |= {name: functools.partial(sockets.rate, n) for name, n in streams.items()}
        if encrypts:
            processor = Processor(stack, plan.sites.destination, pages, sides=0)
            trials[_CIPHER] = lambda: processor.rate("encrypt")
        rates = plan.medians(trials, _GB)

    peers, socket = field.scores(rates), max(streams, key=rates.__getitem__)
    for sealing in (_SEALED, _UNSEALED):
        rate = rates[f"{unencrypted} {sealing}"]
        yield Row(
            f"bulk {unencrypted} {size}, {sealing}",
            "GB/s",
            rate,
            peers or {socket: rates[socket]},
            ceiling=Ceiling(rates[socket], f"GB/s, {socket}", rate / rates[socket]),
            target=plain_tcp_target(size, rate, peers, rates[socket]) if path == "tcp" else None,
            warning=field.warning,
        )
        if encrypts:
            name = f"bulk tcp {size}, {sealing}"
            yield encrypted_row(name, rates[f"tcp {sealing}"], rate, rates[_CIPHER])


def same_host(plan: Plan, transports: Sequence[str], size: str) -> Iterator[Row]:
    pages = plan.pages(size)
    field = Field(plan.sites, pages, "shm")
    copies = {f"scattered memcpy, {_plural(n, 'thread')}": n for n in (1, plan.threads)}
    with contextlib.ExitStack() as stack:
        trials = field.enter(stack, plan.peers, race=plan.race)
        for transport in transports:
            ours = plan.ours(stack, pages, transport)
            ours.warm()
            trials[transport] = ours.rate
        processor = Processor(stack, plan.sites.destination, pages, sides=2)
        trials |= {name: functools.partial(processor.rate, "copy", n) for name, n in copies.items()}
        rates = plan.medians(trials, _GB)

    peers, plain = field.scores(rates), next(iter(copies))
    for transport in transports:
        name, rate = f"bulk {transport} {size}, {_SEALED}", rates[transport]
        met = rate >= max([*peers.values(), 0.75 * rates[plain]])
        target = _target("at least the best peer, and 75% of a plain memcpy", met, peers)
        yield Row(
            name,
            "GB/s",
            rate,
            peers or {plain: rates[plain]},
            ceiling=Ceiling(rates[plain], f"GB/s, {plain}", rate / rates[plain]),
            target=None if TRANSPORTS[transport].adopted else target,
            warning=field.warning,
        )
        yield Row(f"{name}, beside memcpy", "GB/s", rate, {copy: rates[copy] for copy in copies})


def bulk(plan: Plan, transports: Sequence[str], size: str) -> Iterator[Row]:
    is_local = TRANSPORTS[transports[0]].path == "shm"
    return (same_host if is_local else network)(plan, transports, size)


def sealing(plan: Plan, size: str) -> Iterator[Row]:
    pages, hashing = plan.pages(size), "XXH3 of contiguous memory"
    with contextlib.ExitStack() as stack:
        ours = plan.ours(stack, pages, "tcp")
        processor = Processor(stack, plan.sites.source, pages, sides=1)
        trials = {"ours": ours.sealing_rate, hashing: lambda: processor.rate("hash")}
        turns.take(trials)
        rates = plan.medians(trials, _GB)
    rate = rates.pop("ours")
    target = Target("90% of XXH3", rate >= 0.9 * rates[hashing])
    yield Row(f"sealing {size}", "GB/s", rate, rates, target=target)


def hand_off(plan: Plan, transports: Sequence[str], size: str) -> Iterator[Row]:
    pages = Pages(PAGE_SIZES[size], _HAND_OFFS)
    field = Field(plan.sites, pages, TRANSPORTS[transports[0]].path, one_page=True)

    def trips_a_second(ours: Ours) -> float:
        return 1 / ours.seconds(_HAND_OFFS, 1)

    with contextlib.ExitStack() as stack:
        trials = field.enter(stack, plan.peers, race=plan.race)
        for transport in transports:
            ours = plan.ours(stack, pages, transport)
            ours.warm()
            trials[transport] = functools.partial(trips_a_second, ours)
        rates = plan.medians(trials)

    peers = {name: 1e6 / rate for name, rate in field.scores(rates).items()}
    for transport in transports:
        time_us = 1e6 / rates[transport]
        met = time_us <= min(peers.values(), default=0)
        yield Row(
            f"hand-off {transport} {size}, {_SEALED}",
            "us",
            time_us,
            peers or {"itself, since no peer ran": time_us},
            less_is_better=True,
            target=_target("at most the best peer's", met, peers),
            warning=field.warning,
        )


def scaling(plan: Plan, transports: Sequence[str], size: str) -> Iterator[Row]:
    tenth = plan.pages(size).count // 10
    pages = Pages(PAGE_SIZES[size], 10 * tenth)
    for transport in transports:
        with contextlib.ExitStack() as stack:
            ours = plan.ours(stack, pages, transport)
            # The ten small pulls cover the pages of the large one, so they are as cold.
            trials: Trials = {
                "small": functools.partial(ours.seconds, 10, tenth),
                "large": functools.partial(ours.seconds, 1, pages.count),
            }
            trials["small"]()
            growth_mib = ours.growth_bytes() / 2**20
            taken = [turns.take(trials) for _ in range(plan.runs)]
        ratio = turns.paired_ratio([t["large"] for t in taken], [t["small"] for t in taken])
        # Room for checksums, of which there are 8 bytes for each page, and for nothing else.
        budget_mib = pages.size_bytes / 100 / 2**20
        for what, unit, value, limit, text in (
            ("time", "x", ratio, 11, "at most 11 times as long"),
            ("added memory", "MiB", growth_mib, budget_mib, "at most 1% of the bytes moved"),
        ):
            yield Row(
                f"ten times the pages {transport} {size}, {what}",
                unit,
                value,
                {"budget": limit},
                less_is_better=True,
                target=Target(text, value <= limit),
            )
