"""Plants the incident's bug, and shows that checksums and tags each stop the leak alone."""

import json
import textwrap

from kvtools.mutate import MutateError
from kvtools.mutate.catalogue import Incident, Removal
from kvtools.mutate.suite import Suite, how_it_ended


def _observe(suite: Suite, incident: Incident) -> tuple[str, list[str]]:
    """The request's reason code, or "leak"; and the evidence, from the test's own record."""
    report = suite.scratch.root / "incident.json"
    report.unlink(missing_ok=True)
    result = suite.run(
        incident.program, f"--gtest_filter={incident.test}", f"--gtest_output=json:{report}"
    )
    try:
        record = json.loads(report.read_text("utf-8"))["testsuites"][0]["testsuite"][0]
        first, again, other = (record[key] for key in ("reply", "same_secret", "other_secret"))
        evidence = [f"{record['state'].upper()} ({record['reason']}): {record['message']}"]
    except (OSError, LookupError) as error:
        raise MutateError(f"{incident.test} recorded no reply ({how_it_ended(result)})") from error
    if not (first or again or other):
        return record["reason"], [*evidence, "no token came out"]
    evidence += [
        f"tokens after the other tenant's prompt A: {first}",
        f"                        after A once more: {again}",
        f"                           after prompt B: {other}",
    ]
    # The repeat shows that nothing but the other tenant's prompt made the difference.
    leaked = record["state"] == "finished" and first == again != other
    return "leak" if leaked else "tokens, but no proof of a leak", evidence


def _print_removed(removals: list[Removal]) -> None:
    for removal in removals:
        print(f"  removed {removal.name}: {removal.guard}")


def _print_evidence(lines: list[str]) -> None:
    for line in lines:
        print(textwrap.fill(line, 100, initial_indent=" " * 4, subsequent_indent=" " * 6))


def run(suite: Suite, incident: Incident) -> bool:
    """Returns whether every run ended as it should."""
    suite.require_passing([incident.program])
    print("The incident: a prompt is too long for the prefill node, and the decode node's pool is")
    print("full of another tenant's KV.\n\nUnmodified")
    _print_evidence(_observe(suite, incident)[1])

    print("\nIn every run below")
    _print_removed(incident.removals)
    for effect in incident.bug:
        print(f"  planted in the prefill node: {effect}")

    wrong_count = 0
    for each in incident.runs:
        print(f"\n{each.title}")
        _print_removed(each.removals)
        with suite.scratch.edited(incident.edits(each)):
            outcome, evidence = _observe(suite, incident)
        _print_evidence(evidence)
        if outcome != each.outcome:
            wrong_count += 1
            print(f"  WRONG: expected {each.outcome}, but got {outcome}")
        elif outcome == "leak":
            print("  leaked, as expected: the reply depends on the other tenant's KV")
        else:
            print("  stopped, as expected")
    print(f"\n{len(incident.runs)} runs of the incident: {wrong_count} wrong")
    return wrong_count == 0
