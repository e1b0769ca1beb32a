"""The tools that other checks and figures rest on tell the truth."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from kvtools import harness


@pytest.mark.skipif(
    not (os.environ.get("CI") or shutil.which("clang-tidy-22")),
    reason="clang-tidy-22 is missing; ./dev lint installs it",
)
def test_tidy_skips_a_unit_only_while_its_inputs_are_those_that_passed(tmp_path):
    (tmp_path / ".clang-tidy").write_text(
        "{Checks: '-*,modernize-use-nullptr', WarningsAsErrors: '*', HeaderFilterRegex: '.*'}"
    )
    source = tmp_path / "unit.cc"
    source.write_text('#include "unit.h"\n')
    entry = {"directory": str(tmp_path), "file": str(source), "command": f"c++ -o a.o -c {source}"}
    (tmp_path / "compile_commands.json").write_text(json.dumps([entry]))

    def tidy(header):
        """Whether the unit passed, and whether clang-tidy ran."""
        (tmp_path / "unit.h").write_text(header)
        options = ["--build", tmp_path, "--cache", tmp_path / "cache"]
        command = [sys.executable, harness.ROOT / "tools/tidy.py", *options]
        result = subprocess.run(command, capture_output=True, text=True)
        return result.returncode == 0, "unit.cc" in result.stdout

    assert tidy("int* p = 0;  // NOLINT\n") == (True, True)
    assert tidy("int* p = 0;  // NOLINT\n") == (True, False)
    assert tidy("int* p = 0;\n") == (False, True)
    assert tidy("int* p = 0;\n") == (False, True)
