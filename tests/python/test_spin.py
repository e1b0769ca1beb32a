"""`./dev spin` passes nothing that it has not proved."""

import os
import shutil

import pytest

from kvtools import spin

pytestmark = pytest.mark.skipif(
    not (os.environ.get("CI") or shutil.which("spin")),
    reason="spin is missing; ./dev spin installs it",
)

COUNTER = """
#define check(property, condition) assert(condition)
mtype = { Small, Other };
int count;
inline step() {
  if
  :: count < 50 -> count++
  :: else
  fi
}
init {
  do
  :: count < 40 -> step()
  :: count == 40 -> break
  od;
  check(Small, count <= 40)
}
"""


def test_branch_that_no_run_takes_is_named():
    with pytest.raises(spin.CheckError, match=r"branches on lines \[8\]"):
        spin.check_model(COUNTER)


def test_broken_property_is_named():
    with pytest.raises(spin.CheckError, match="breaks Small"):
        spin.check_model(COUNTER.replace("count <= 40", "count < 40"))


@pytest.mark.parametrize(("limit", "value"), [("MAX_DEPTH", 20), ("MAX_MEMORY_MB", 1)])
def test_search_that_meets_a_limit_is_refused(monkeypatch, limit, value):
    monkeypatch.setattr(spin, limit, value)
    with pytest.raises(spin.CheckError, match=r"not exhaustive|MEMLIM"):
        spin.search(COUNTER)


def test_variant_must_break_the_property_that_it_names():
    variant = spin.Variant("overshoot", "Other", [["count <= 40", "count < 40"]])
    with pytest.raises(spin.CheckError, match="should break Other, but breaks Small"):
        spin.check_variant(COUNTER, variant)


def test_variant_whose_text_has_left_the_model_is_refused():
    with pytest.raises(spin.CheckError, match="0 times"):
        spin.Variant("stale", "Small", [["count--", "skip"]]).apply(COUNTER)
