"""`kvsafe preflight` passes a sound deployment of real processes, and names the fault in others."""

import contextlib
import os
import pty
import select
import signal
import socket

import pytest

import checkpoints
from checkpoints import CONTEXT_TOKENS
from kvtools import harness
from kvtools.harness import PrefillProcess
from support import PATIENCE_S, Command, kvsafe

OUTPUT_CHECKS = ["partial_pages", "full_context", "one_more"]
PREFILL_CHECKS = ["match", "prefill_pool", *OUTPUT_CHECKS]


@pytest.fixture
def start_prefill(tiny_llama, key_file):
    with contextlib.ExitStack() as stack:
        yield lambda model=tiny_llama, key=key_file, **options: stack.enter_context(
            PrefillProcess(model, key, **options)
        )


@pytest.fixture
def preflight(tiny_llama, key_file):
    def run(*addresses, **options):
        prefills = [f"--prefill={address}" for address in addresses]
        return kvsafe("preflight", *prefills, model=tiny_llama, key_file=key_file, **options)

    return run


@pytest.fixture
def dead_address():
    """A port that is ours, and that refuses connections."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture(scope="module")
def endless_model(tmp_path_factory):
    """Its full context takes far longer than any test waits."""
    config = checkpoints.llama(max_position_embeddings=1 << 19, num_attention_heads=42)
    return checkpoints.write(tmp_path_factory.mktemp("endless"), config)


def failures(outcome):
    """The checks that failed, by name."""
    (report,) = outcome.results
    assert (outcome.status, report["passed"], report["state"]) == (1, False, "failed")
    return {check["name"]: check for check in report["checks"] if not check["passed"]}


def assert_says(check, reason, *words):
    assert check["reason"] == reason
    for word in words:
        assert str(word) in check["message"]


def read_until(stream, text):
    seen = b""
    while not seen.endswith(text):
        assert select.select([stream], [], [], PATIENCE_S)[0], seen
        byte = os.read(stream.fileno(), 1)
        assert byte, seen
        seen += byte


@pytest.mark.parametrize("model", ["tiny_llama", "tiny_gpt2"])
def test_passes_alone(request, model):
    outcome = kvsafe("preflight", model=request.getfixturevalue(model), json=True)
    (report,) = outcome.results
    assert (outcome.status, report["passed"]) == (0, True)
    assert [(check["name"], check["prefill"], check["passed"]) for check in report["checks"]] == [
        (name, None, True) for name in ["decode_pool", *OUTPUT_CHECKS]
    ]


def test_passes_through_each_prefill_node_once(preflight, start_prefill, tiny_llama):
    first, second = start_prefill(), start_prefill()
    outcome = preflight(first.address, second.address, first.address, json=True)
    (report,) = outcome.results
    assert (outcome.status, report["passed"]) == (0, True)
    assert [(check["name"], check["prefill"]) for check in report["checks"]] == [
        ("decode_pool", None),
        *((name, node.address) for node in (first, second) for name in PREFILL_CHECKS),
    ]
    (plan,) = kvsafe("plan", model=tiny_llama, json=True).results
    for node in (first, second):
        totals = node.stop()
        assert totals["kv_bytes_sent_total"] > 2 * (CONTEXT_TOKENS - 1) * plan["token_bytes"]
        assert totals["pages_in_use"] == 0


def test_table_names_the_node_at_fault_and_still_checks_the_next(
    preflight, start_prefill, dead_address
):
    sound = start_prefill().address
    outcome = preflight(dead_address, sound)
    heading, *rows, _, verdict = outcome.stdout.splitlines()
    assert heading.split()[:3] == ["RESULT", "CHECK", "PREFILL"]
    assert [row.split()[:3] for row in rows] == [
        ["pass", "decode_pool", "-"],
        ["FAIL", "match", dead_address],
        *(["pass", name, sound] for name in PREFILL_CHECKS),
    ]
    assert (outcome.status, verdict) == (1, "FAILED: 1 of 7 checks")
    assert preflight(sound).stdout.endswith("\nPASSED: all 6 checks\n")


def test_fails_on_a_decode_pool_that_is_one_token_short(preflight):
    assert preflight(pool_tokens=CONTEXT_TOKENS).status == 0
    failed = failures(preflight(pool_tokens=CONTEXT_TOKENS - 1, json=True))
    assert list(failed) == ["decode_pool", "full_context"]
    assert_says(failed["decode_pool"], "pool_too_small", CONTEXT_TOKENS - 1, CONTEXT_TOKENS)


def test_fails_on_a_short_prefill_pool(preflight, start_prefill):
    prefill = start_prefill(pool_tokens=128, allow_short_pool=True)
    failed = failures(preflight(prefill.address, json=True))
    assert list(failed) == ["prefill_pool", "full_context"]
    assert_says(failed["prefill_pool"], "pool_too_small", 128, CONTEXT_TOKENS)
    assert preflight(prefill.address, context=128).status == 0


def test_fails_on_a_shorter_prefill_context(preflight, start_prefill):
    failed = failures(preflight(start_prefill(context=150).address, json=True))
    assert list(failed) == ["match", "full_context"]
    assert_says(failed["match"], "mismatch", 150, CONTEXT_TOKENS)


def test_fails_on_another_kv_type(preflight, start_prefill):
    failed = failures(preflight(start_prefill(kv_dtype="bf16").address, json=True))
    assert_says(failed["match"], "mismatch", "bf16")


def test_fails_on_other_weights(preflight, start_prefill, tmp_path):
    other = checkpoints.write(tmp_path, checkpoints.llama(), seed=1)
    failed = failures(preflight(start_prefill(other).address, json=True))
    assert_says(failed["match"], "mismatch", "model")


def test_fails_on_another_key(preflight, start_prefill, tmp_path):
    prefill = start_prefill(key=harness.make_key(tmp_path / "other.key"))
    assert_says(failures(preflight(prefill.address, json=True))["match"], "authentication")


def test_fails_on_an_unreachable_node(preflight, dead_address):
    failed = failures(preflight(dead_address, json=True))
    assert_says(failed["match"], "peer_unavailable", dead_address)


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"prefill": "127.0.0.1:1"}, "--key-file"),
        ({"context": CONTEXT_TOKENS + 1}, str(CONTEXT_TOKENS)),
        ({"model": "/nonexistent"}, "/nonexistent"),
    ],
)
def test_bad_usage_is_no_verdict(tiny_llama, options, word):
    outcome = kvsafe("preflight", **({"model": tiny_llama} | options))
    assert (outcome.status, outcome.stdout) == (2, "")
    assert word in outcome.stderr


def test_pipeline_sees_progress_and_a_signal_ends_it_on_both_nodes(
    endless_model, key_file, start_prefill
):
    prefill = start_prefill(endless_model, threads=1, chunk_tokens=64)
    options = {"prefill": prefill.address, "key_file": key_file, "json": True}
    with Command("preflight", model=endless_model, **options) as command:
        read_until(command.process.stderr, b"kvsafe: checking: ")
        command.process.send_signal(signal.SIGTERM)
        outcome = command.finish()
    (report,) = outcome.results
    assert (outcome.status, report["passed"], report["state"]) == (1, False, "cancelled")
    totals = prefill.stop()
    assert totals["pages_in_use"] == totals["requests_active"] == 0


def test_rows_appear_as_they_end_and_a_dying_node_fails_the_rest(
    endless_model, key_file, start_prefill
):
    prefill = start_prefill(endless_model, threads=1)
    options = {"prefill": prefill.address, "key_file": key_file}
    with Command("preflight", model=endless_model, **options) as command:
        read_until(command.process.stdout, b"partial_pages")
        prefill.process.kill()
        outcome = command.finish()
    assert outcome.status == 1
    assert outcome.stdout.splitlines()[1].split()[:3] == ["FAIL", "full_context", prefill.address]


def test_terminal_gets_a_live_line(endless_model):
    ours, theirs = pty.openpty()
    arguments = harness.flags(model=endless_model, threads=1, chunk_tokens=64)
    with (
        os.fdopen(ours) as terminal,
        os.fdopen(theirs) as stderr,
        harness.spawn("preflight", *arguments, stderr=stderr) as process,
    ):
        try:
            read_until(terminal, b"\r\x1b[Kchecking: ")
        finally:
            process.send_signal(signal.SIGINT)
        stdout, _ = process.communicate(timeout=PATIENCE_S)
    assert process.returncode == 1
    assert stdout.endswith("CANCELLED: the checks are incomplete\n")
