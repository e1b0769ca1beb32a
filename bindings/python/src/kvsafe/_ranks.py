"""Splits a hand-off between two deployments into transfers, which both sides number alike."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple, Self

from kvsafe import _abi
from kvsafe._errors import invalid
from kvsafe._layout import Layout
from kvsafe._native import read_structs
from kvsafe._ticket import derive_ticket
from kvsafe._transfer import Endpoint


@dataclass(frozen=True, slots=True, kw_only=True)
class Route:
    """The shards that one rank sends to another."""

    source_rank: int
    destination_rank: int
    shards: range


def list_routes(shard_count: int, *, source_ranks: int, destination_ranks: int) -> list[Route]:
    """The transfers that bring each destination rank each of its shards exactly once."""
    raw = read_structs(_abi.Route, "route_list", shard_count, source_ranks, destination_ranks)
    return [
        Route(
            source_rank=it.source_rank,
            destination_rank=it.destination_rank,
            shards=range(it.first_shard, it.first_shard + it.shard_count),
        )
        for it in raw
    ]


_routes = functools.cache(list_routes)


@dataclass(frozen=True, slots=True)
class Rank:
    """One process of a deployment. It is plain data, which `dataclasses.asdict` makes JSON.

    Attributes:
        address: Where its endpoint listens. Only a source needs one.
        planes: The [first, end) runs of planes that its pipeline stage holds. Default: all.
    """

    address: str = ""
    _: KW_ONLY
    tensor_rank: int = 0
    tensor_ranks: int = 1
    planes: Sequence[Sequence[int]] | None = None

    @classmethod
    def of(cls, endpoint: Endpoint) -> Self:
        """Describes this process to the other side."""
        layout = endpoint.pool.layout
        runs = map(layout.planes_of, range(len(layout.groups)))
        planes = tuple((run.start, run.stop) for run in runs if run)
        return cls(
            endpoint.info.address,
            tensor_rank=layout.tensor_rank,
            tensor_ranks=layout.tensor_ranks,
            planes=planes,
        )


class Leg(NamedTuple):
    """One transfer between this rank and one on the other side."""

    group: int
    planes: range
    shards: range
    address: str
    ticket: bytes


def overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def _holders(ranks: Sequence[Rank], tensor_rank: int, planes: range) -> list[tuple[range, Rank]]:
    """The stages that hold these planes at one tensor rank, which must cover them once."""
    parts = [
        (part, rank)
        for rank in ranks
        if rank.tensor_rank == tensor_rank
        for run in ([planes] if rank.planes is None else [range(*it) for it in rank.planes])
        if (part := overlap(run, planes))
    ]
    parts.sort(key=lambda each: each[0].start)
    starts = [part.start for part, _ in parts]
    stops = [part.stop for part, _ in parts]
    if [*starts, planes.stop] != [planes.start, *stops]:
        raise invalid(
            f"the other side's tensor rank {tensor_rank} must hold planes {planes.start} to "
            f"{planes.stop - 1} exactly once, but holds {[part for part, _ in parts]}"
        )
    return parts


def legs(layout: Layout, ticket: bytes, others: Sequence[Rank], *, sending: bool) -> Iterator[Leg]:
    sizes = {rank.tensor_ranks for rank in others}
    if len(sizes) != 1:
        raise invalid(f"the other side's ranks must have one tensor_ranks, not {sorted(sizes)}")
    ours, theirs = layout.tensor_ranks or 1, sizes.pop()
    sources, destinations = (ours, theirs) if sending else (theirs, ours)

    for index, group in enumerate(layout.groups):
        if not (held := layout.planes_of(index)):
            continue
        shard_count = group.shard_count or 1
        for route in _routes(shard_count, source_ranks=sources, destination_ranks=destinations):
            source, destination = route.source_rank, route.destination_rank
            here, there = (source, destination) if sending else (destination, source)
            if here != layout.tensor_rank:
                continue
            for planes, rank in _holders(others, there, held):
                # There are at most 256 ranks. Peers of every release must agree on this number.
                number = planes.start << 16 | source << 8 | destination
                yield Leg(index, planes, route.shards, rank.address, derive_ticket(ticket, number))
