"""The mutation driver gives no guard credit that it has not earned.

It runs on a tiny project, whose programs print what GoogleTest's would.
"""

import signal
import subprocess
import sys

import pytest

from kvtools import harness

PROJECT = {
    "CMakeLists.txt": """
cmake_minimum_required(VERSION 3.25)
project(tiny C)
add_subdirectory(tests)
""",
    "tests/CMakeLists.txt": """
function(kvsafe_test name)
  add_executable(${name}_test main.c ../guard.c)
  target_compile_definitions(${name}_test PRIVATE LENGTH=${ARGV1})
endfunction()
kvsafe_test(near 11)
kvsafe_test(far 99)
add_executable(simulate simulate.c ../guard.c)
""",
    "guard.c": """
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>
int admits(int length) { return length <= 10; }
""",
    "tests/main.c": r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
int admits(int length);
int main(int argc, char** argv) {
  setbuf(stdout, NULL);
  puts("[ RUN      ] Gate.Refuses");
  const int admitted = admits(LENGTH);
  puts(admitted ? "[  FAILED  ] Gate.Refuses (0 ms)" : "[       OK ] Gate.Refuses (0 ms)");
  if (admitted) puts("[  FAILED  ] Gate.Refuses");
  if (argc == 3) {
    fprintf(fopen(strchr(argv[2], ':') + 1, "w"),
            "{\"testsuites\": [{\"testsuite\": [{\"state\": \"finished\", \"reason\": \"none\","
            "\"message\": \"\", \"reply\": \"%d\", \"same_secret\": \"%d\","
            "\"other_secret\": \"%d\"}]}]}", admits(20), admits(21), admits(30));
  }
  return admitted;
}
""",
    "tests/simulate.c": """
#include <stdio.h>
int admits(int length);
int main(void) { return admits(11) && puts("FAILED: seed 7: the admission checker"); }
""",
    "tests/mutations/incident.toml": """
program = "near"
test = "Gate.Refuses"
removals = []
bug = []
run = [{ title = "Control", removals = ["gate.length"], outcome = "leak" }]
""",
}


def command(*arguments):
    return [sys.executable, "-m", "kvtools.mutate", *arguments]


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts the driver with one removal, and checks afterwards that it has left no trace."""
    root, temporary = tmp_path / "tiny", tmp_path / "tmp"
    temporary.mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setenv("PYTHONPATH", str(harness.ROOT / "tools"))
    files = PROJECT | {"CMakePresets.json": (harness.ROOT / "CMakePresets.json").read_text()}

    def run(replacement, *arguments, text="return length <= 10;", program="near", limit=10):
        files["guard.c"] = files["guard.c"].replace("10", str(limit))
        files["tests/mutations/guards.toml"] = (
            f"[gate.length]\nguard = 'Refuses'\nprograms = ['{program}']\nfile = 'guard.c'\n"
            f"text = '{text}'\nreplacement = '{replacement}'\n"
        )
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(content)
        return subprocess.Popen(
            command("--root", root, *(arguments or ["gate"])),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    yield run
    left = {str(path.relative_to(root)): path for path in root.rglob("*") if path.is_file()}
    assert {name: path.read_text() for name, path in left.items()} == files
    assert not list(temporary.iterdir())


def finish(process):
    output, _ = process.communicate(timeout=300)
    return process.returncode, output


def test_every_removal_of_the_real_catalogue_still_applies(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(harness.ROOT / "tools"))
    result = subprocess.run(command("--check"), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_other_programs_are_not_built_once_one_has_noticed(start):
    status, output = finish(start("return 1;"))
    assert status == 0
    assert output.count("near.Gate.Refuses\n") == 1
    assert "far" not in output


@pytest.mark.parametrize(
    ("replacement", "status", "words"),
    [
        ("return length > 50;", 0, "far.Gate.Refuses"),
        ("return length <= 9;", 1, "0 caught, 1 survived"),
        ("return misspelt;", 1, "0 caught, 0 survived, 1 could not be tried"),
        ("return raise(SIGKILL);", 0, "near.Gate.Refuses (CRASHED: SIGKILL)"),
        ("exit(0);", 0, "near.Gate.Refuses (EXITED with status 0)"),
    ],
)
def test_verdict_says_what_happened(start, replacement, status, words):
    actual, output = finish(start(replacement))
    assert (actual, words in output) == (status, True), output


@pytest.mark.parametrize(
    ("replacement", "status", "words"),
    [
        ("return 1;", 0, "seed 7: the admission checker"),
        ("return length > 50;", 1, "no violation in 200 seeds"),
        ("exit(2);", 1, "1 could not be tried"),
    ],
)
def test_simulator_is_asked_alone_and_only_a_violation_counts(start, replacement, status, words):
    actual, output = finish(start(replacement, "--simulator"))
    assert (actual, words in output) == (status, True), output


def test_hang_is_reported_as_one_and_is_no_catch(start):
    status, output = finish(start("for (;;) pause();", "gate.length", "--grace", "3"))
    assert "near.Gate.Refuses (HUNG" in output
    assert status == 1


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ({"text": "gone"}, "0 times"),
        ({"text": "length"}, "2 times"),
        ({"program": "absent"}, "no test program absent"),
        ({"text": "return", "limit": 20}, "the unmodified copy fails near_test"),
    ],
)
def test_experiment_that_would_prove_nothing_is_an_error(start, entry, words):
    status, output = finish(start("", **entry))
    assert status == 1
    assert words in output
    assert "caught" not in output


def test_unknown_name_is_refused(start):
    status, output = finish(start("", "gate.width"))
    assert status == 2
    assert "'gate.width'" in output


@pytest.mark.parametrize(
    ("replacement", "status"),
    [("return length < 25;", 0), ("return 1;", 1), ("return length == 20;", 1)],
    ids=["follows the secret", "ignores the secret", "does not repeat"],
)
def test_leak_is_a_reply_that_changes_with_the_secret_and_nothing_else(start, replacement, status):
    actual, output = finish(start(replacement, "incident"))
    assert actual == status
    assert ("leaked, as expected" if status == 0 else "no proof of a leak") in output


def test_interrupted_run_cleans_up(start):
    process = start("for (;;) pause();")
    assert any("verdict" in line for line in process.stdout)
    process.terminate()
    assert finish(process)[0] == 128 + signal.SIGTERM
