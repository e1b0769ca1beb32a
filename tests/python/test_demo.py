"""The demo runs to its end, notices a false claim, and leaves no process behind."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from kvtools import demo, harness
from support import PATIENCE_S, wait_until


def start_demo(*arguments):
    process = subprocess.Popen(
        [sys.executable, "-m", "kvtools.demo", *arguments],
        env=os.environ | {"PYTHONPATH": harness.ROOT / "tools"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        start_new_session=True,
    )
    return harness.killed_after(process)


def survivors(process):
    """The live processes of the session that `process` led."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, _, session = stat.read_text().rpartition(")")[2].split()[:4]
            if int(session) == process.pid and state != "Z":
                found.append(stat.parent.name)
    return found


@pytest.mark.parametrize("named", [False, True], ids=["default_model", "named_folder"])
def test_demo_answers_two_tenants_and_rejects_the_oversized_prompt(distilgpt2, named):
    with start_demo(*([distilgpt2] if named else [])) as process:
        output, _ = process.communicate(timeout=5 * PATIENCE_S)

    assert process.returncode == 0, output
    assert len(re.findall(r"model: +\S+ \S+", output)) == 2
    figures = r"first token in \d+ ms, \d+ tokens/s, [1-9][\d,]* KV bytes verified"
    assert len(re.findall(figures, output)) == 2
    assert re.search(r"REJECTED .*768", output)
    assert "prefill allocated 0 pages and sent 0 KV bytes" in output
    assert "decode allocated 0 pages" in output
    assert not survivors(process)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=str)
def test_interrupted_demo_leaves_no_process(distilgpt2, signal_number):
    with start_demo(distilgpt2) as process:
        assert any("alice:" in line for line in process.stdout)
        assert len(survivors(process)) == 2
        os.killpg(process.pid, signal_number)
        assert process.wait(PATIENCE_S) != 0
        assert "Traceback" not in process.stdout.read()
    wait_until(lambda: not survivors(process))


@pytest.mark.parametrize(
    "counter", ["pages_in_use", "pages_allocated_total", "kv_bytes_sent_total"]
)
def test_demo_fails_if_a_counter_contradicts_it(distilgpt2, monkeypatch, capsys, counter):
    stop = harness.PrefillProcess.stop

    def stop_and_miscount(prefill):
        totals = stop(prefill)
        totals[counter] += 1
        return totals

    monkeypatch.setattr(harness.PrefillProcess, "stop", stop_and_miscount)
    monkeypatch.setattr(demo, "REPLY_TOKENS", 2)
    assert demo.main([str(distilgpt2)]) == 1
    assert "it is not true that" in capsys.readouterr().err


def test_demo_explains_a_folder_that_holds_no_model(tmp_path, capsys):
    assert demo.main([str(tmp_path)]) == 1
    assert "tokenizer.json" in capsys.readouterr().err
