"""Notices other work on the benchmark's cores.

It would flatter us: the peers' threads spin at their barriers, so sharing a core can make them
twenty times slower.
"""

import os
import time
from collections.abc import Collection, Sequence
from pathlib import Path

_TOLERATED_CORES = 0.1


def busy_ticks(stat: str, cores: Collection[int]) -> int:
    """From the text of /proc/stat. Time that a hypervisor stole counts."""
    names = {f"cpu{core}" for core in cores}
    total = 0
    for name, *ticks in map(str.split, stat.splitlines()):
        if name in names:
            user, nice, system, _idle, _iowait, irq, softirq, steal = map(int, ticks[:8])
            total += user + nice + system + irq + softirq + steal
    return total


def _process_ticks(pid: int) -> int:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    user, system = map(int, fields[11:13])
    return user + system


class Neighbours:
    """Watches, from now on, everything but these processes."""

    def __init__(self, own_pids: Sequence[int]) -> None:
        self._own_pids = own_pids
        self._start_s, self._start_ticks = time.monotonic(), self._ticks()

    def cores(self) -> float:
        """How many they have kept busy, on average."""
        used_s = (self._ticks() - self._start_ticks) / os.sysconf("SC_CLK_TCK")
        return used_s / (time.monotonic() - self._start_s)

    def warning(self) -> str | None:
        if (cores := self.cores()) <= _TOLERATED_CORES:
            return None
        return f"other work took {cores:.2f} cores, which is unfair to the peers; run this again"

    def _ticks(self) -> int:
        busy = busy_ticks(Path("/proc/stat").read_text(), os.sched_getaffinity(0))
        return busy - sum(map(_process_ticks, self._own_pids))
