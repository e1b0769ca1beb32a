"""Runs the test programs of a scratch copy, and says what they noticed."""

import re
import signal
from collections.abc import Iterable

from kvtools.mutate import MutateError, catalogue, say
from kvtools.mutate.scratch import Exit, Scratch
from kvtools.mutate.table import Finding, Verdict

# A hang is this many times the unmodified program's time, plus the grace. It is generous because
# the machine may be busy.
_HANG_FACTOR = 20
_LONGEST_UNMODIFIED_S = 1800

_TESTS_SHOWN = 3


def findings(result: Exit) -> list[str]:
    """The tests of a GoogleTest program that failed, crashed or hung."""
    found = []
    running = None
    for event, test in re.findall(
        r"\[ +(RUN|OK|SKIPPED|FAILED) +\] ([\w/]+\.[\w/]+)", result.output
    ):
        if event == "FAILED" and test == running:
            found.append(test)
        running = test if event == "RUN" else None
    if running or (result.status != 0 and not found):
        found.append(f"{running or 'outside any test'} ({how_it_ended(result)})")
    return found


def how_it_ended(result: Exit) -> str:
    if result.status is None:
        return f"HUNG: stopped after {result.seconds:.0f} s"
    if result.status < 0:
        return f"CRASHED: {signal.Signals(-result.status).name}"
    return f"EXITED with status {result.status}"


def _shortened(found: list[str]) -> list[str]:
    """Keeps the last, since that is where a crash or a hang would be."""
    if len(found) <= _TESTS_SHOWN + 1:
        return found
    return [*found[: _TESTS_SHOWN - 1], found[-1], f"and {len(found) - _TESTS_SHOWN} more"]


class Suite:
    def __init__(self, scratch: Scratch, grace_s: float) -> None:
        self.scratch = scratch
        self._grace_s = grace_s
        self._timeouts_s: dict[str, float] = {}

    def require_passing(self, programs: Iterable[str]) -> None:
        """Runs those that it has not run yet. Call it while nothing is edited."""
        for program in sorted(set(programs) - set(self._timeouts_s)):
            say(f"building and running {program}_test, unmodified")
            path = self.scratch.build(f"{program}_test")
            result = self.scratch.run(path, timeout_s=_LONGEST_UNMODIFIED_S)
            if found := findings(result):
                raise MutateError(f"the unmodified copy fails {program}_test: {', '.join(found)}")
            self._timeouts_s[program] = self._grace_s + _HANG_FACTOR * result.seconds

    def run(self, program: str, *options: str) -> Exit:
        path = self.scratch.build(f"{program}_test")
        return self.scratch.run(path, *options, timeout_s=self._timeouts_s[program])

    def judge(self, removal: catalogue.Removal) -> Finding:
        """Stops at the first program that notices."""
        every = catalogue.read_programs(self.scratch.root)
        for programs in (removal.programs, [p for p in every if p not in removal.programs]):
            self.require_passing(programs)
            with self.scratch.edited(removal.edits):
                for program in programs:
                    result = self.run(program)
                    found = [f"{program}.{test}" for test in findings(result)]
                    # The edit itself may deadlock, so a hang alone proves nothing about the tests.
                    if result.status is None and len(found) == 1:
                        return Verdict.ERROR, found
                    if found:
                        return Verdict.CAUGHT, _shortened(found)
        return Verdict.SURVIVED, []
