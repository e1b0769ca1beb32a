"""`kvsafe plan` reads sizes as people type them, and its options start the node that it planned."""

import json

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from checkpoints import CONTEXT_TOKENS
from support import kvsafe, random_prompt, write_requests

LLAMA_3_8B = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
    "torch_dtype": "bfloat16",
}


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "config.json"
    path.write_text(json.dumps(LLAMA_3_8B, indent=2))
    return path


def plan(model, **options):
    outcome = kvsafe("plan", model=model, json=True, **options)
    assert outcome.status == 0, outcome.stderr
    (result,) = outcome.results
    return result


def test_table_ends_with_the_options(config):
    outcome = kvsafe("plan", model=config, memory="80GiB")
    assert (outcome.status, outcome.stderr) == (0, "")
    lines = [" ".join(line.split()) for line in outcome.stdout.splitlines()]
    assert lines[1].startswith("Concurrency 64 ")
    assert "KV pool 64.00 GiB 524288 tokens of 128.00 KiB" in lines
    assert "Weights 14.96 GiB" in lines
    assert lines[-1] == "Node options: --context 8192 --pool-tokens 524288"


@pytest.mark.parametrize("model_type", ["llama", "mistral", "qwen2", "qwen3", "glm", "glm4"])
def test_a_family_with_its_default_sizes_is_as_large_as_in_transformers(config, model_type):
    # With 64 heads, a default for the KV heads or their size differs from the derived value.
    fields = {"model_type": model_type, "num_attention_heads": 64}
    config.write_text(json.dumps(fields))
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**fields))
    keys_per_token = sum(layer.self_attn.k_proj.out_features for layer in model.model.layers)

    planned = plan(config, kv_dtype="f32")
    assert planned["context_tokens"] == model.config.max_position_embeddings
    assert planned["token_bytes"] == 2 * 4 * keys_per_token
    padding_bytes = planned["weight_bytes"] - 4 * model.num_parameters()
    assert 0 <= padding_bytes < 2 << 20


def test_takes_a_folder_or_a_file_as_windows_saves_it(config, tmp_path):
    saved = tmp_path / "config (1).json"
    saved.write_text(config.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert plan(tmp_path) == plan(config) == plan(saved)


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("123456789", 123456789),
        ("100B", 100),
        ("8GiB", 8 << 30),
        ("8 gi", 8 << 30),
        ("8G", 8 * 10**9),
        ("1.1gb", 11 * 10**8),
        ("0.5MiB", 1 << 19),
        (".001TB", 10**9),
    ],
)
def test_size_is_read_as_typed(config, text, size):
    outcome = kvsafe("plan", model=config, memory=text)
    assert (outcome.status, outcome.stdout) == (1, "")
    assert f"the memory is {size} bytes" in outcome.stderr


@pytest.mark.parametrize(
    "text", ["", "0", "-1G", "GiB", "1,5TB", "80X", "80iB", "80GiBs", "1e9", "inf", "nan", "9EiB"]
)
def test_bad_size_is_named(config, text):
    outcome = kvsafe("plan", f"--memory={text}", model=config)
    assert (outcome.status, outcome.stdout) == (2, "")
    assert f'--memory: "{text}"' in outcome.stderr


def test_context_that_does_not_fit_fails_with_the_one_that_does(config):
    needed = plan(config, context=4096, concurrency=8)["total_bytes"]
    assert plan(config, context=4096, concurrency=8, memory=needed)["context_tokens"] == 4096
    assert plan(config, concurrency=8, memory=needed - 1)["context_tokens"] == 4080

    outcome = kvsafe("plan", model=config, context=4096, concurrency=8, memory=needed - 1)
    assert outcome.status == 1
    assert "--context 4080 " in outcome.stdout
    assert "4096 tokens does not fit" in outcome.stderr


def test_nothing_fits_but_a_shorter_context_is_suggested(config):
    outcome = kvsafe("plan", model=config, memory=plan(config, context=4096)["total_bytes"])
    assert (outcome.status, outcome.stdout) == (1, "")
    assert outcome.stderr.endswith("--context 4096\n")


def test_max_running_is_raised_or_named(config):
    assert plan(config, concurrency=300)["node_options"].endswith("--max-running 300")
    assert plan(config, memory="1.5TB", max_running=4096)["concurrency"] > 1300

    capped = kvsafe("plan", model=config, memory="1.5TB", json=True)
    assert (capped.status, capped.results[0]["concurrency"]) == (0, 256)
    assert "--max-running" in capped.stderr

    refused = kvsafe("plan", model=config, concurrency=9, max_running=8)
    assert (refused.status, refused.stdout) == (2, "")
    assert "max_running of 8" in refused.stderr


def test_its_options_start_a_node_with_that_pool(tiny_llama, tmp_path):
    planned = plan(tiny_llama, concurrency=3, page_tokens=8, kv_dtype="bf16", chunk_tokens=32)
    assert planned["node_options"] == (
        "--context 203 --pool-tokens 624 --kv-dtype bf16 --page-tokens 8 --chunk-tokens 32"
    )
    requests = [{"tokens": random_prompt(CONTEXT_TOKENS)}] * 3
    outcome = kvsafe(
        "generate",
        *planned["node_options"].split(),
        model=tiny_llama,
        requests=write_requests(tmp_path / "requests.jsonl", requests),
        json=True,
        stats=True,
    )
    assert outcome.states == ["finished"] * 3
    stats = json.loads(outcome.stderr)
    assert stats["pages_total"] == stats["pages_allocated_total"] == 624 // 8


@pytest.mark.parametrize(("kv_dtype", "latent_bytes"), [("bf16", 1152), ("fp8", 656)])
@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"index_topk_freq": 4, "index_skip_topk_offset": 3, "quantization_config": {"fmt": "e4m3"}},
        {"index_topk_pattern": "FFS" * 26},
        {"indexer_types": ["full"] + ["shared"] * 77, "index_topk_freq": 2},
    ],
)
def test_glm_5_has_a_latent_in_every_layer_and_an_indexer_in_some(
    config, fields, kv_dtype, latent_bytes
):
    fields = {"model_type": "glm_moe_dsa"} | fields
    config.write_text(json.dumps(fields))
    theirs = AutoConfig.for_model(**fields)
    planned = plan(config, kv_dtype=kv_dtype)
    assert planned["token_bytes"] == 78 * latent_bytes + 132 * theirs.indexer_types.count("full")
    assert planned["context_tokens"] == theirs.max_position_embeddings
    assert (planned["total_bytes"], planned["node_options"]) == (planned["pool_bytes"], "")


def test_a_pool_that_is_short_of_glm_5s_advertised_context_is_reported(config):
    config.write_text(json.dumps({"model_type": "glm_moe_dsa", "max_position_embeddings": 2**20}))
    outcome = kvsafe("plan", model=config, kv_dtype="fp8", memory=681_280 * 78 * (656 + 132))
    assert outcome.status == 1
    assert "a context of 1048576" in outcome.stderr
    assert "would fit with --context 681" in outcome.stderr


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (LLAMA_3_8B, "keeps no KV in FP8"),
        ({"model_type": "glm_moe_dsa", "index_topk_pattern": "FS"}, "each of the 78 layers"),
        ({"model_type": "glm_moe_dsa", "indexer_types": ["full"]}, "indexer_types"),
        ({"model_type": "glm_moe_dsa", "kv_lora_rank": 0}, "kv_lora_rank"),
    ],
)
def test_what_cannot_be_planned_in_fp8_is_named(config, fields, words):
    config.write_text(json.dumps(fields))
    outcome = kvsafe("plan", model=config, kv_dtype="fp8")
    assert outcome.status == 2
    assert words in outcome.stderr
