"""The CPU runner computes what transformers computes in fp32."""

import contextlib
import functools
import json

import pytest
import safetensors.torch
import torch
from transformers import AutoConfig, AutoModelForCausalLM

import checkpoints
import kvsafe
from checkpoints import CONTEXT_TOKENS, gpt2, llama
from support import PROSE, needs_bf16_products, random_prompt

# The largest difference allowed in any logit. The reference reads the same stored weights, so
# their type costs nothing; 16-bit KV costs its rounding, 2^-11 or 2^-8 of each key and value.
# Rounding KV to f16 inside transformers moves distilgpt2's logits, which reach -120, by 0.05.
TOLERANCE = {"f32": 1e-3, "f16": 0.1, "bf16": 0.5}

NEW_TOKENS = 12

# With heads of 14, these put some frequencies in each of the scheme's three bands.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}

ARCHITECTURES = {
    "gpt2": gpt2(),
    "gpt2_untied": gpt2(tie_word_embeddings=False, n_inner=101, layer_norm_epsilon=1e-2),
    "llama_grouped_query": llama(),
    "llama_multi_head_tied": llama(num_key_value_heads=6, tie_word_embeddings=True),
    "llama_multi_query_wide_heads": llama(num_key_value_heads=1, head_dim=38, rms_norm_eps=1e-2),
    "llama_biases": llama(attention_bias=True, mlp_bias=True),
    "llama3_rope": llama(rope_parameters=LLAMA3_ROPE),
    "mistral": llama("mistral", sliding_window=None, head_dim=22),
    "mistral_window": llama("mistral", sliding_window=70),
    "ministral": llama(
        "ministral",
        head_dim=14,
        sliding_window=9,
        layer_types=["full_attention", "sliding_attention", "sliding_attention"],
    ),
    "qwen2_tied": llama("qwen2", tie_word_embeddings=True, rope_parameters={"rope_theta": 1e6}),
    "qwen2_window": llama("qwen2", use_sliding_window=True, sliding_window=9, max_window_layers=1),
    "qwen3": llama("qwen3", head_dim=22),
    "qwen3_biases_window": llama(
        "qwen3",
        head_dim=10,
        attention_bias=True,
        rms_norm_eps=0.1,
        use_sliding_window=True,
        sliding_window=64,
        layer_types=["sliding_attention", "full_attention", "sliding_attention"],
    ),
    "glm": llama("glm", head_dim=44),
    "glm_whole_heads": llama("glm", head_dim=14, attention_bias=False, partial_rotary_factor=1.0),
    "glm4": llama("glm4", head_dim=20),
    # Half of a head is 7 elements, and transformers turns 8.
    "glm4_odd_half": llama("glm4", head_dim=14, rms_norm_eps=0.1, rope_parameters={**LLAMA3_ROPE}),
}

FAMILIES = ["gpt2", "llama3_rope", "mistral_window", "qwen2_window", "qwen3", "glm", "glm4"]

# Settings in the style of published configs: some fields absent, some null, and some idle.
_QWEN = {"rope_theta": 1000000, "use_sliding_window": False, "max_window_layers": 1}
_GLM = {"attention_bias": True, "head_dim": 20, "eos_token_id": [1, 2, 3], "pad_token_id": 1}
PUBLISHED = {
    "llama-2": {"pretraining_tp": 2, "rope_scaling": None, "rms_norm_eps": 1e-5},
    "llama-3.2": {
        "max_position_embeddings": 131072,
        "rope_theta": 500000.0,
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 32.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
        "mlp_bias": False,
        "tie_word_embeddings": True,
    },
    "llama-linear": {"rope_theta": 100000, "rope_scaling": {"type": "linear", "factor": 4.0}},
    "mistral-0.3": {"rope_theta": 1e6, "sliding_window": None, "head_dim": None},
    "qwen2-2.5": _QWEN | {"sliding_window": 32, "use_mrope": False, "tie_word_embeddings": True},
    "qwen3-dense": _QWEN | {"sliding_window": None, "rope_scaling": None, "head_dim": 22},
    "glm-chat": _GLM | {"rms_norm_eps": 1.5625e-07},
    "glm4-0414": _GLM | {"attention_bias": False, "partial_rotary_factor": 0.5},
}


@functools.lru_cache(maxsize=1)
def reference_model(model):
    return AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32).eval()


def reference_logits(model, tokens, count):
    """The logits at the last `count` positions."""
    with torch.inference_mode():
        return reference_model(model)(torch.tensor([tokens]), logits_to_keep=count).logits[0]


def check_against_transformers(model, prompts, kv_dtype, **settings):
    tolerance = TOLERANCE["bf16" if "activation_dtype" in settings else kv_dtype]
    with kvsafe.DecodeNode(model, kv_dtype=kvsafe.DType[kv_dtype.upper()], **settings) as node:
        for prompt in prompts:
            request = node.generate(
                prompt, max_tokens=NEW_TOKENS, keep_logits=NEW_TOKENS, ignore_eos=True
            )
            assert len(request.tokens) == NEW_TOKENS
            ours = torch.tensor([request.logits(index) for index in range(NEW_TOKENS)])
            # The reference follows our tokens, so that one near-tie does not spoil what follows.
            theirs = reference_logits(model, prompt + request.tokens[:-1], NEW_TOKENS)

            error = (ours - theirs).abs().max().item()
            print(f"{len(prompt)} tokens, {kv_dtype} KV: logits differ by up to {error:.2g}")
            assert error <= tolerance

            chosen = torch.arange(NEW_TOKENS), request.tokens
            assert request.tokens == ours.argmax(-1).tolist()
            assert (theirs.amax(-1) - theirs[chosen]).max() <= 2 * error, "not a near-tie"
            logprobs = ours.double().log_softmax(-1)[chosen]
            assert request.logprobs == pytest.approx(logprobs.tolist(), abs=1e-4)


@contextlib.contextmanager
def edited_config(model):
    path = model / "config.json"
    config = json.loads(path.read_text())
    yield config
    path.write_text(json.dumps(config))


def random_prompts():
    return [random_prompt(length) for length in (1, 17, CONTEXT_TOKENS - NEW_TOKENS)]


@pytest.mark.parametrize("kv_dtype", TOLERANCE)
def test_real_model_agrees_with_transformers(real_model, kv_dtype):
    with kvsafe.Tokenizer(real_model) as tokenizer:
        prompts = [tokenizer.encode(text) for text in ("Hello", PROSE, PROSE * 14)]
    assert len(prompts[-1]) > 512, "one prompt must take two steps"
    check_against_transformers(real_model, prompts, kv_dtype)


@needs_bf16_products
def test_bf16_activations_agree_with_transformers(real_model):
    with kvsafe.Tokenizer(real_model) as tokenizer:
        prompts = [tokenizer.encode(text) for text in ("Hello", PROSE, PROSE * 14)]
    arguments = real_model, prompts, "f16"
    if reference_model(real_model).config.model_type == "gpt2":
        with pytest.raises(kvsafe.Error, match="needs bf16 weights"):
            check_against_transformers(*arguments, activation_dtype=kvsafe.DType.BF16)
    else:
        check_against_transformers(*arguments, activation_dtype=kvsafe.DType.BF16)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_random_checkpoint_agrees_with_transformers(tmp_path, architecture, dtype):
    model = checkpoints.write(tmp_path, ARCHITECTURES[architecture], dtype=dtype)
    for kv_dtype in TOLERANCE:
        check_against_transformers(model, random_prompts(), kv_dtype)


@pytest.mark.parametrize("architecture", FAMILIES)
def test_sharded_checkpoint_agrees_with_transformers(tmp_path, architecture):
    model = checkpoints.write(tmp_path, ARCHITECTURES[architecture], max_shard_size="150KB")
    assert len(list(model.glob("*.safetensors"))) > 2
    check_against_transformers(model, random_prompts(), "f32")


@pytest.mark.parametrize("architecture", [*FAMILIES[1:], "qwen2_tied", "glm_whole_heads"])
def test_config_is_also_read_as_transformers_4_wrote_it(tmp_path, architecture):
    model = checkpoints.write(tmp_path, ARCHITECTURES[architecture])
    with edited_config(model) as config:
        rope = config.pop("rope_parameters")
        for field in rope.keys() & {"rope_theta", "partial_rotary_factor"}:
            config[field] = rope.pop(field)
        config["rope_scaling"] = None if rope["rope_type"] == "default" else rope
        config["torch_dtype"] = config.pop("dtype")
        config.pop("layer_types", None)
        if config.get("use_sliding_window") is False:
            config |= {"sliding_window": 5, "max_window_layers": 1, "use_mrope": False}
    check_against_transformers(model, random_prompts(), "f32")


@pytest.mark.parametrize("name", PUBLISHED)
def test_config_that_transformers_did_not_rewrite_agrees_with_it(tmp_path, name):
    config = checkpoints.LLAMA_FIELDS | {"model_type": name.split("-")[0]} | PUBLISHED[name]
    text = json.dumps(config | {"torch_dtype": "bfloat16"})
    (tmp_path / "config.json").write_text(text)
    checkpoints.write(tmp_path, AutoConfig.from_pretrained(tmp_path), dtype=torch.bfloat16)
    (tmp_path / "config.json").write_text(text)
    check_against_transformers(tmp_path, random_prompts(), "f32", context_tokens=CONTEXT_TOKENS)


def test_mistral_with_layer_types_slides_in_those_layers_alone(tmp_path):
    model = checkpoints.write(tmp_path, ARCHITECTURES["mistral_window"])
    with edited_config(model) as config:
        config["layer_types"] = ["full_attention", "sliding_attention", "sliding_attention"]
    check_against_transformers(model, random_prompts(), "f32")


@pytest.mark.parametrize("scale", [1, -1], ids=["identical", "different"])
def test_tied_checkpoint_that_stores_its_head_too_agrees_with_transformers(tmp_path, scale):
    model = checkpoints.write(tmp_path, ARCHITECTURES["qwen2_tied"])
    path = model / "model.safetensors"
    weights = safetensors.torch.load(path.read_bytes())
    weights["lm_head.weight"] = scale * weights["model.embed_tokens.weight"]
    safetensors.torch.save_file(weights, path, {"format": "pt"})
    check_against_transformers(model, random_prompts(), "f32")


@pytest.mark.parametrize("page_tokens", [1, 7, 64])
def test_any_page_and_chunk_size_agrees_with_transformers(tiny_llama, page_tokens):
    check_against_transformers(
        tiny_llama, random_prompts(), "f32", page_tokens=page_tokens, chunk_tokens=23, threads=3
    )


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_random_checkpoint_would_expose_two_swapped_positions(tmp_path, architecture):
    model = checkpoints.write(tmp_path, ARCHITECTURES[architecture])
    prompt = random_prompt(17)
    swapped = [prompt[8], *prompt[1:8], prompt[0], *prompt[9:]]
    change = reference_logits(model, prompt, 1) - reference_logits(model, swapped, 1)
    assert change.abs().max() > max(TOLERANCE.values())
