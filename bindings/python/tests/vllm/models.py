"""Small random checkpoints. Their weights are large, so that any wrong KV changes the reply."""

import torch
from nodes import VOCAB_SIZE
from transformers import AutoConfig, AutoModelForCausalLM

WINDOW_TOKENS = 40

_COMMON = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 128,
    "intermediate_size": 96,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "num_hidden_layers": 2,
    "max_position_embeddings": 512,
    "tie_word_embeddings": False,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": None,
}
_MODELS = {
    "llama": ("llama", {}),
    "windows": (
        "gemma3_text",
        {
            "num_hidden_layers": 3,
            "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
            "sliding_window": WINDOW_TOKENS,
            "query_pre_attn_scalar": 32,
        },
    ),
    # vLLM's CPU kernel for MLA has only this size of latent.
    "mla": (
        "deepseek_v2",
        {
            "num_key_value_heads": 4,
            "head_dim": 64,
            "kv_lora_rank": 512,
            "q_lora_rank": None,
            "qk_rope_head_dim": 64,
            "qk_nope_head_dim": 32,
            "v_head_dim": 32,
            "first_k_dense_replace": 2,
        },
    ),
}


def write(folder, name):
    if not folder.exists():
        model_type, changes = _MODELS[name]
        torch.manual_seed(0)
        config = AutoConfig.for_model(model_type, **(_COMMON | changes))
        model = AutoModelForCausalLM.from_config(config)
        with torch.no_grad():
            for weight in model.parameters():
                if weight.ndim > 1:
                    weight.normal_(std=1.5 * weight.shape[1] ** -0.5)
        model.save_pretrained(folder)
    return folder
