"""What determines a request's KV, as a scope and tokens."""

import hashlib
import json
from array import array
from typing import Any

import torch

from kvsafe import Scope

# No vocabulary reaches this bit, so text cannot imitate a digest.
_DIGEST_BIT = 1 << 31


def _digest(*fields: str) -> bytes:
    return hashlib.sha256(json.dumps(fields).encode()).digest()


def scope_of(request: Any) -> Scope:
    """vLLM has no tenants. Requests share KV unless their adapters or salts differ."""
    lora, salt = request.lora_request, request.cache_salt
    adapter = _digest(lora.lora_name, lora.lora_path) if lora else b""
    return Scope("vllm", adapter=adapter, salt=_digest(salt) if salt else b"")


def tokens_of(request: Any, first: int, end: int) -> "array[int]":
    """Token ids, with digests where the model's input is an image, a sound or an embedding.

    Those cannot go in the scope, since vLLM shares the text before them between requests.
    """
    tokens = array("I", request.all_token_ids[first:end])
    for feature in request.mm_features:
        start, length = feature.mm_position.offset, feature.mm_position.length
        if covered := range(max(first, start), min(end, start + length)):
            stream = hashlib.shake_128(feature.identifier.encode(errors="surrogatepass"))
            words = array("I", stream.digest(4 * length))
            for at in covered:
                tokens[at - first] = (tokens[at - first] ^ words[at - start]) | _DIGEST_BIT
    if request.prompt_embeds is not None and first < len(request.prompt_embeds):
        # A running hash, so that each later position adds 31 bits to those that cover this one.
        running = hashlib.sha256()
        rows = request.prompt_embeds[:end].contiguous().view(torch.uint8).numpy()
        for at, row in enumerate(rows):
            running.update(row)
            if at >= first:
                tokens[at - first] ^= int.from_bytes(running.digest()[:4], "little")
                tokens[at - first] |= _DIGEST_BIT
    return tokens
