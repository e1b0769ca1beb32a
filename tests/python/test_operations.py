"""The cache, quotas, metrics, events and key rotation, through the command."""

import json
import signal

import pytest
from prometheus_client.parser import text_string_to_metric_families

from kvsafe import DecodeNode
from kvtools import harness
from kvtools.bench.pressure import clients, overload, second_turn
from kvtools.bench.shape import Model
from support import kvsafe, random_prompt, wait_until

PROMPT = random_prompt(70)
TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"


def request(**fields):
    return {"tokens": PROMPT, "max_tokens": 4, "ignore_eos": True} | fields


def field(outcome, name):
    return [result[name] for result in outcome.results]


def read_metrics(path):
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(path.read_text())
        for sample in family.samples
    }


def test_prefill_nodes_cache_serves_one_tenant_or_group_until_it_is_purged(
    tiny_llama, key_file, generate
):
    with harness.PrefillProcess(tiny_llama, key_file) as prefill:

        def run(*scopes):
            return generate(tiny_llama, [request(**each) for each in scopes], prefill=prefill)

        first = run({"tenant": "a"}, {"tenant": "b", "share_group": "g"})
        again = run({"tenant": "a"}, {"tenant": "c", "share_group": "g"}, {"tenant": "c"}, {})
        assert field(first, "cached_tokens") == [0, 0]
        assert field(again, "cached_tokens") == [64, 64, 0, 0]
        assert field(again, "logprobs") == 2 * field(first, "logprobs")

        where = {"model": tiny_llama, "prefill": prefill.address, "key_file": key_file}
        assert kvsafe("purge", tenant="a", **where).status == 0
        assert field(run({"tenant": "a"}, {"tenant": "c"}), "cached_tokens") == [0, 64]
    missed = kvsafe("purge", tenant="a", peer_timeout_ms=100, **where)
    assert missed.status == 1
    assert "1 of 1 prefill nodes did not confirm" in missed.stderr


@pytest.mark.parametrize("offload_tokens", [0, 1024])
def test_preempted_replies_are_exact(tiny_llama, generate, offload_tokens):
    requests = [request(tokens=PROMPT[: 5 + n], max_tokens=80, priority=n % 2) for n in range(8)]
    roomy = generate(tiny_llama, requests)
    tight = generate(
        tiny_llama, requests, context=128, pool_tokens=128, offload_tokens=offload_tokens
    )
    assert field(tight, "logprobs") == field(roomy, "logprobs")
    assert sum(field(tight, "preemptions")) > 0
    assert any("restore" in phases for phases in field(tight, "phase_ms")) == (offload_tokens > 0)


def test_allowed_tokens_and_quotas_fail_only_their_own_requests(tiny_llama, generate):
    short = {"tokens": PROMPT[:9]}
    requests = [request(allowed_token_ids=[3, 40], **short), request(allowed_token_ids=[], **short)]
    outcome = generate(tiny_llama, [*requests, request()], tenant_pool_tokens=64)
    assert field(outcome, "reason") == ["length", "grammar", "quota_exceeded"]
    assert set(outcome.results[0]["tokens"]) <= {3, 40}


@pytest.mark.parametrize(
    "fields",
    [{"priority": 101}, {"trace_id": "4bf9"}, {"allowed_token_ids": 3}, {"share_group": "g"}],
)
def test_bad_field_is_named(tiny_llama, generate, fields):
    outcome = generate(tiny_llama, [request(**fields)])
    assert outcome.status != 0
    assert next(iter(fields)).removeprefix("share_") in outcome.stdout + outcome.stderr


def test_metrics_events_and_trace_id_reach_the_prefill_nodes_operator(
    tiny_llama, key_file, generate, tmp_path
):
    files = {"metrics_file": tmp_path / "kvsafe.prom", "events": tmp_path / "events.jsonl"}
    with harness.PrefillProcess(tiny_llama, key_file, context=80, **files) as prefill:
        requests = [request(tenant="acme"), request(tokens=PROMPT * 2, trace_id=TRACE_ID)]
        assert generate(tiny_llama, requests, prefill=prefill).states == ["finished", "rejected"]
        prefill.stop()
        assert TRACE_ID in prefill.log()

    metrics = read_metrics(files["metrics_file"])
    assert metrics["kvsafe_pages", "cached"] == 4
    assert metrics["kvsafe_guard_trips_total", "admission"] == 1
    assert metrics["kvsafe_request_seconds_bucket", "+Inf"] == 1
    manual = (harness.ROOT / "docs/operations.md").read_text()
    names = {
        line.split()[2]
        for line in files["metrics_file"].read_text().splitlines()
        if "# TYPE" in line
    }
    assert not [name for name in names if name.removeprefix("kvsafe_") not in manual]

    events = [json.loads(line) for line in files["events"].read_text().splitlines()]
    assert [event["sequence"] for event in events] == [1, 2, 3, 4, 5]
    stored = [event["page_hash"] for event in events if event["event"] == "page_stored"]
    assert len(set(stored)) == 4
    assert [event["trace_id"] for event in events if event["event"] == "audit"] == [TRACE_ID]
    assert "acme" not in files["events"].read_text() + files["metrics_file"].read_text()


def test_sighup_changes_the_keys_and_a_bad_file_changes_nothing(
    tiny_llama, key_file, generate, tmp_path
):
    new, own = harness.make_key(tmp_path / "new"), tmp_path / "own"
    own.write_text(key_file.read_text())
    with harness.PrefillProcess(tiny_llama, own) as prefill:

        def reasons_with(text, words):
            count = prefill.log().count(words)
            own.write_text(text)
            prefill.process.send_signal(signal.SIGHUP)
            wait_until(lambda: prefill.log().count(words) > count)
            runs = [
                generate(tiny_llama, [request()], prefill=prefill, key_file=each)
                for each in (key_file, new)
            ]
            return [run.results[0]["reason"] for run in runs]

        assert reasons_with(key_file.read_text() + new.read_text(), "read again") == ["length"] * 2
        assert reasons_with(new.read_text(), "read again") == ["authentication", "length"]
        assert reasons_with("", "old keys stay") == ["authentication", "length"]


def test_short_overload_is_exact_and_leaks_nothing(tiny_llama, key_file):
    rows = list(overload.measure(Model("tiny", tiny_llama), key_file, in_flight=60, seconds=2))
    assert [row.unit for row in rows] == ["tokens/s", "tokens/s", "MB"]


def test_overload_notices_one_wrong_log_probability(tiny_llama):
    jobs = clients.make_jobs(Model("tiny", tiny_llama), 1)
    jobs[0].logprobs[0] += 1e-7
    with DecodeNode(tiny_llama) as node, pytest.raises(harness.HarnessError, match="differs"):
        clients.Clients(node, jobs).run(2, 120)


def test_timing_test_tells_a_steady_difference_from_noise():
    assert second_turn.chance_of([0.01] * 8) == 2 / 256
    assert second_turn.chance_of([0.01, -0.01] * 4) == 1
