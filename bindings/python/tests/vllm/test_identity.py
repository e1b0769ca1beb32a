"""Inputs that are not tokens are part of a request's identity too."""

from types import SimpleNamespace

import faults
import torch
from nodes import GPU_RUNNER, prompt_of
from vllm import SamplingParams
from vllm.lora.request import LoRARequest
from vllm.multimodal.inputs import PlaceholderRange
from vllm.v1.request import Request

from kvsafe.vllm._identity import scope_of, tokens_of

PROMPT = prompt_of(60)
EMBEDS = GPU_RUNNER | {"enable_prompt_embeds": True}


def request_with(**fields):
    return Request("a", PROMPT, SamplingParams(), None, **fields)


def embeddings(seed):
    return torch.randn(70, 128, generator=torch.Generator().manual_seed(seed))


def test_each_adapter_and_salt_has_its_own_scope():
    adapters = [None, *(LoRARequest(name, 1, path) for name, path in (("a", "bc"), ("ab", "c")))]
    salts = [None, "a", "\ud800", "a" * 5000]
    scopes = {
        scope_of(request_with(lora_request=adapter, cache_salt=salt))
        for adapter in adapters
        for salt in salts
    }
    assert len(scopes) == len(adapters) * len(salts)


def test_an_image_changes_the_tokens_that_it_covers_and_no_others():
    def tokens_with(image, first=0, end=60):
        feature = SimpleNamespace(identifier=image, mm_position=PlaceholderRange(20, 10))
        return tokens_of(request_with(mm_features=[feature]), first, end).tolist()

    cat, dog = tokens_with("cat"), tokens_with("dog")
    assert [at for at in range(60) if len({cat[at], dog[at], PROMPT[at]}) > 1] == [*range(20, 30)]
    assert cat[20:30] != dog[20:30]
    assert tokens_with("cat", 25, 40) == cat[25:40]


def test_embeddings_are_handed_off_and_never_taken_for_others(cluster):
    prefill, decode = cluster.prefill(**EMBEDS), cluster.decode(**EMBEDS)
    decode.call(faults.collide_hashes)
    ours, theirs = {"prompt_embeds": embeddings(1)}, {"prompt_embeds": embeddings(2)}
    reply = decode.answer("a", None, params=prefill.offer("a", None, **theirs), **theirs)
    assert reply.tokens == prefill.answer("alone", None, **theirs).tokens
    assert (decode.total("received"), decode.total("violations")) == (1, 0)

    assert decode.answer("b", None, **ours).tokens == prefill.answer("b", None, **ours).tokens
    assert decode.total("violations") == 1
