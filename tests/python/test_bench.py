"""The benchmarks count, choose and report correctly. Nothing here depends on a speed."""

import json
import os
import subprocess
import sys

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoModelForCausalLM

import checkpoints
from kvtools import harness
from kvtools.bench import neighbours, turns
from kvtools.bench.model import checks, scheduler, speed
from kvtools.bench.model.ours import steady_rate
from kvtools.bench.rows import Ceiling, Row, Target
from kvtools.bench.serving import traffic
from kvtools.bench.shape import Shape


@pytest.mark.parametrize("config", [checkpoints.gpt2(), checkpoints.llama(head_dim=10)])
def test_decode_operations_are_those_that_pytorch_counts(config):
    network = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    cache = network(torch.zeros(1, 20, dtype=torch.long), use_cache=True).cache
    with FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 1, dtype=torch.long), cache=cache)
    # It also counts the few products that make RoPE's angles.
    assert 0 <= counter.get_total_flops() - Shape.of(config.to_dict()).decode_flops(21) <= 10


def test_prefill_operations_leave_out_what_no_logit_needs():
    shape = Shape.of(checkpoints.llama().to_dict())
    one_by_one = sum(shape.decode_flops(positions) for positions in range(1, 6))
    logits, query_and_output, mlp = 84 * 301, 2 * 84 * 84, 3 * 84 * 131
    skipped = 4 * (logits + query_and_output + mlp) + (1 + 2 + 3 + 4) * 2 * 84
    assert shape.prefill_flops(5) == one_by_one - 2 * skipped


def test_decode_reads_each_matrix_and_its_kv_once():
    config = checkpoints.llama(tie_word_embeddings=True, dtype="bfloat16")
    weights = AutoModelForCausalLM.from_config(config).parameters()
    matrix_bytes = sum(weight.nbytes for weight in weights if weight.ndim == 2)
    assert Shape.of(config.to_dict()).decode_bytes(7) == matrix_bytes + 7 * 3 * 2 * 28 * 2


def test_steady_rate_counts_only_the_steps_that_every_request_is_in():
    early, late = [0, 10, 20, 21, 22, 23], [20.1, 21.1, 22.1, 23.1, 23.2, 23.3]
    assert steady_rate([early, late]) == pytest.approx(2)
    with pytest.raises(harness.HarnessError, match="never decoded together"):
        steady_rate([[0, 1], [2, 3]])


def test_race_finds_the_best_settings_and_spares_the_hopeless_a_trial():
    speeds = {"type": {"a": 1, "hopeless": 0.1, "b": 2}, "flash": {"on": 1, "off": 0.6}}
    tried = []

    def rate(settings):
        return speeds["type"][settings["type"]] * speeds["flash"][settings["flash"]]

    choices = {name: list(values) for name, values in speeds.items()}
    best = turns.race(choices, rate, lambda each: tried.append(each["type"]) or rate(each))
    assert best == {"type": "b", "flash": "on"}
    assert "hopeless" not in tried


def test_race_gives_close_rivals_a_second_trial():
    rates = {"unlucky": iter([95, 110]), "lucky": iter([100, 100])}
    best = turns.race({"x": ["lucky", "unlucky"]}, lambda _: 1, lambda s: next(rates[s["x"]]))
    assert best == {"x": "unlucky"}


def test_ratio_is_taken_within_each_turn():
    assert turns.paired_ratio([8, 30, 40], [10, 60, 50]) == 0.8


def test_row_compares_with_the_best_peer_and_above_one_is_better():
    peers = {"low": 2, "high": 8}
    more = Row("row", "tokens/s", 4, peers, False, Ceiling(40, "GB/s", 0.5), Target("2x", False))
    disturbed = Row("row", "ms", 1, peers, warning="busy")
    assert "WARNING  busy" in disturbed.as_text()
    assert json.loads(disturbed.as_json())["warning"] == "busy"
    less = Row("row", "ms", 1, peers, less_is_better=True)
    assert (more.peer_name, more.ratio, less.peer_name, less.ratio) == ("high", 0.5, "low", 2)
    assert json.loads(more.as_json())["ceiling"] == {"value": 40, "unit": "GB/s", "share": 0.5}
    assert "MISSED  2x" in more.as_text()
    assert json.loads(Row("row", "requests/s", 1, {"idle": 0}).as_json())["ratio"] is None


def test_busy_time_is_that_of_our_cores_with_what_was_stolen_from_them():
    stat = "cpu  9 9 9 9 9 9 9 9 9 9\ncpu1 1 2 4 500 600 8 16 32 1 2\ncpu10 7 7 7 7 7 7 7 7 7 7\n"
    assert neighbours.busy_ticks(stat, {1}) == 63


def test_profile_counts_hashing_and_checks_and_refuses_to_see_none():
    kernel = "7f00 kvsafe::cpu::N_AVX2::multiply (/lib/libkvsafe.so)"
    hashing = "7f01 [unknown] (/usr/lib/libxxhash.so.0)"
    tags = "7f02 kvsafe::Holding::check (/lib/libkvsafe.so)"
    assert checks.count_checks([kernel] * 7 + [hashing] * 2 + [tags]) == (2, 1)
    for blind in ([], [kernel, tags], [hashing, "7f03 [unknown] (/lib/libkvsafe.so)"]):
        with pytest.raises(harness.HarnessError):
            checks.count_checks(blind)


def test_scheduler_growth_compares_like_requests():
    results = [
        {"pool_tokens": pool, "request_tokens": request, "running": 256, "step_us": step_us}
        for pool, request, step_us in [(10, 32, 20), (99, 32, 30), (50, 32, 21), (99, 64, 70)]
    ]
    *each, growth = scheduler.rows_of(results)
    assert [row.target.met for row in each] == [True, True, True, False]
    assert (growth.ours, growth.ratio, growth.target.met) == (30, 20 / 30, False)


def test_arrivals_follow_from_the_seed_and_stretch_with_the_rate():
    slow, fast = traffic.arrivals(30, 1, seed=5), traffic.arrivals(30, 2, seed=5)
    assert slow == [traffic.Arrival(2 * each.time_s, each.prompt_tokens) for each in fast]
    assert slow != traffic.arrivals(30, 1, seed=6)
    assert sorted(each.prompt_tokens for each in slow) == sorted(3 * traffic.PROMPT_TOKENS)
    assert 20 < max(each.time_s for each in slow) == slow[-1].time_s < 30


def test_percentile_is_the_nearest_rank():
    assert [traffic.percentile(range(200, 0, -1), each) for each in (50, 99)] == [100, 198]
    assert [traffic.percentile([3, 1, 2], each) for each in (50, 99)] == [2, 3]


def test_goodput_needs_both_objectives():
    good, late, stalled = [1, 2, 3], [5, 6, 7], [2, 3, 7]
    scores = traffic.score([good, late, stalled], 10, traffic.Objectives(4, 2))
    assert list(scores.values()) == [2000, 5000, 1000, 4000, 0.1]


def bench(name, *options):
    output = subprocess.check_output(
        [sys.executable, "-m", f"kvtools.bench.{name}", "--json", *options],
        env=os.environ | {"PYTHONPATH": harness.ROOT / "tools"},
    )
    return [json.loads(line) for line in output.splitlines()]


def test_model_benchmark_prints_only_the_rows_that_fit_the_model(tmp_path):
    model = checkpoints.write(tmp_path, checkpoints.gpt2(n_positions=600, n_layer=1))
    rows = ["prefill-512", "prefill-4096", "first-token", "memory"]
    prefill, memory = bench("model", "--runs=1", f"--model={model}", *(f"--row={r}" for r in rows))
    assert list(prefill)[:6] == ["name", "unit", "ours", "peer", "peer_name", "ratio"]
    assert prefill["name"].endswith("prefill-512")
    assert prefill["ratio"] == prefill["ours"] / prefill["peer"] > 0
    assert memory["name"].endswith("memory")
    assert memory["ratio"] == memory["peer"] / memory["ours"] < 1


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="each node needs a core of its own")
def test_serving_benchmark_compares_every_score_at_every_rate(tmp_path):
    model = checkpoints.write(tmp_path, checkpoints.gpt2(n_positions=1100, n_layer=1))
    rows = bench("serving", "--requests=10", f"--model={model}")
    assert len(rows) == 4 * 5
    for row in rows:
        best = max if row["name"].endswith("goodput") else min
        assert len(row["peers"]) == 3
        assert row["peer"] == best(row["peers"].values())


def test_a_verdict_needs_both_halves_of_a_target_unless_either_will_do():
    assert speed.PREFILL.judge(1.1, 0.81).met
    assert not speed.PREFILL.judge(1.1, 0.79).met
    assert not speed.PREFILL.judge(0.9, 0.99).met
    assert speed.PREFILL.judge(1.1, None) == Target("1x the best peer", met=True)
    assert speed.DEEP_DECODE.judge(1.0, 0.81).met
    assert speed.DEEP_DECODE.judge(1.4, 0.5).met
    assert not speed.DEEP_DECODE.judge(1.2, 0.79).met


def test_ledger_gives_a_row_for_each_target():
    rows = bench("ledger", "--pages=1")
    assert len(rows) == 9
    assert all(row["ours"] > 0 and row["target"] for row in rows)
