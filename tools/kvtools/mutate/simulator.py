"""Asks the simulator alone about a removal, which shows that its checkers can fail."""

import re

from kvtools.mutate import MutateError, say
from kvtools.mutate.catalogue import Removal
from kvtools.mutate.scratch import Exit, Scratch
from kvtools.mutate.table import Finding, Verdict


class Simulator:
    def __init__(self, scratch: Scratch, seed_count: int) -> None:
        self._scratch = scratch
        self._seed_count = seed_count
        say(f"building the simulator and running {seed_count} seeds, unmodified")
        if (result := self._run()).status != 0:
            raise MutateError(f"the unmodified copy fails the simulator:\n{result.output}")

    def judge(self, removal: Removal) -> Finding:
        if removal.unsimulated:
            return Verdict.SKIPPED, [removal.unsimulated]
        with self._scratch.edited(removal.edits):
            result = self._run()
        if result.status == 0:
            return Verdict.SURVIVED, [f"no violation in {self._seed_count} seeds"]
        if violation := re.search(r"^FAILED: (seed .* checker.*)", result.output, re.MULTILINE):
            return Verdict.CAUGHT, [violation[1]]
        raise MutateError(f"the simulator failed, but no checker did:\n{result.output[-500:]}")

    # It has its own limit on a seed's time. With one job, the first failing seed is the one named.
    def _run(self) -> Exit:
        program = self._scratch.build("simulate")
        return self._scratch.run(program, "--seeds", str(self._seed_count), "--jobs", "1")
