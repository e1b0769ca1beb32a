"""A part of a lease's KV."""

from dataclasses import KW_ONLY, dataclass

from kvsafe import _abi
from kvsafe._errors import invalid
from kvsafe._native import struct


@dataclass(frozen=True, slots=True)
class Region:
    """Some positions of some shards of some planes, each numbered as in the whole model.

    None means all of the prompt's positions, or all the planes or shards that the pool holds.
    """

    positions: range | None = None
    _: KW_ONLY
    planes: range | None = None
    shards: range | None = None


def span(run: range | None, what: str) -> tuple[int, int]:
    """A run's start and count. A count of zero tells the library to take all."""
    if run is None:
        return 0, 0
    if not isinstance(run, range) or run.step != 1 or not run:
        raise invalid(f"{what} must be a range that is not empty and has no gaps, not {run!r}")
    return run.start, run.stop - run.start


def region_struct(region: Region | None) -> _abi.Region | None:
    if region is None:
        return None
    values = {}
    runs = {"position": region.positions, "plane": region.planes, "shard": region.shards}
    for name, run in runs.items():
        values[f"first_{name}"], values[f"{name}_count"] = span(run, f"a region's {name}s")
    return struct(_abi.Region, **values)
