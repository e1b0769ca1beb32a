"""Tries one removal at a time, and prints a row for each."""

from collections import Counter
from collections.abc import Callable
from enum import Enum

from kvtools.mutate import MutateError
from kvtools.mutate.catalogue import Removal


class Verdict(Enum):
    CAUGHT = "caught"
    SURVIVED = "SURVIVED"
    SKIPPED = "skipped"
    ERROR = "ERROR"


# With the lines that explain it.
Finding = tuple[Verdict, list[str]]


def run(removals: list[Removal], judge: Callable[[Removal], Finding]) -> bool:
    """Returns whether every removal that was not skipped was caught."""
    width = max(len(removal.name) for removal in removals)
    print(f"{'guarantee.guard':{width}}  {'verdict':8}  what it does, and what noticed its removal")
    tally: Counter[Verdict] = Counter()
    for removal in removals:
        try:
            verdict, details = judge(removal)
        except MutateError as error:
            verdict, details = Verdict.ERROR, str(error).splitlines()
        tally[verdict] += 1
        print(f"{removal.name:{width}}  {verdict.value:8}  {removal.guard}")
        for line in details:
            print(f"{'':{width}}  {'':8}    {line}")
    skipped = f", {tally[Verdict.SKIPPED]} skipped" if tally[Verdict.SKIPPED] else ""
    print(
        f"\n{len(removals)} removals: {tally[Verdict.CAUGHT]} caught, "
        f"{tally[Verdict.SURVIVED]} survived, {tally[Verdict.ERROR]} could not be tried{skipped}\n"
    )
    return not (tally[Verdict.SURVIVED] or tally[Verdict.ERROR])
