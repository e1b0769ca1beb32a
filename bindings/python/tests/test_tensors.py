"""Tensors are adopted in place, kept alive, and refused if the library could overrun them."""

import gc
import weakref

import numpy as np
import pytest
import torch

import kvsafe
from kvsafe import DType, Layout, Plane
from toy_engine import PATIENCE_S, eventually

PROMPT = list(range(20))


def pool_of(*planes, **layout):
    return kvsafe.Pool(Layout(planes, **layout), model_id="toy", context_tokens=32)


def cache():
    return np.ones((4, 16, 2, 8), np.float16)


def written(pool):
    lease = pool.claim(PROMPT)
    lease.pin_write().commit()
    return lease


TORCH_TYPES = {
    torch.float32: DType.F32,
    torch.float16: DType.F16,
    torch.bfloat16: DType.BF16,
    torch.uint8: DType.U8,
    torch.float8_e4m3fn: DType.F8_E4M3,
    torch.float8_e5m2: DType.F8_E5M2,
}


@pytest.mark.parametrize("dtype", TORCH_TYPES, ids=str)
def test_torch_kv_moves_between_unlike_strides(dtype, listening):
    # Layer-first NHD on one side, and page-first HND on the other.
    sent, received = torch.zeros(2, 4, 16, 2, 8).to(dtype), torch.zeros(4, 2, 2, 16, 8).to(dtype)
    planes = [Plane.adopt(layer) for layer in sent]
    assert (planes[1].dtype, planes[1].base) == (TORCH_TYPES[dtype], sent[1].data_ptr())
    source = kvsafe.Endpoint(pool_of(*planes), listening)
    planes = [Plane.adopt(received[:, layer], "page head token") for layer in range(2)]
    destination = kvsafe.Endpoint(pool_of(*planes), listening)

    here, there = written(source.pool), destination.pool.claim(torch.tensor(PROMPT))
    sent.copy_(50 * torch.rand(sent.shape))
    ticket = kvsafe.create_ticket()
    with source.offer(ticket, here) as offer, here.seal() as seal:
        offer.add_seal(seal)
        destination.pull(source.info.address, ticket, there).result(PATIENCE_S)

    ours = sent.float()[:, here.pages().tolist()].flatten(1, 2)
    theirs = received.float().permute(1, 0, 3, 2, 4)[:, there.pages().tolist()].flatten(1, 2)
    assert torch.equal(ours[:, :20], theirs[:, :20])
    assert not theirs[:, 20:].any()


def test_axes_and_types_give_the_planes_that_engines_use():
    latent = Plane.adopt(np.zeros((4, 64, 656), np.uint8), "page token")
    assert (latent.head_count, latent.head_size, latent.token_stride) == (1, 656, 656)

    bits = Plane.adopt(np.zeros((4, 16, 2, 8), np.uint8), dtype=DType.BF16)
    assert (bits.head_size, bits.head_stride) == (4, 8)

    keys = Plane.adopt(np.zeros((4, 2, 4, 16, 8), np.float16), "page head", opaque_tokens=16)
    assert (keys.opaque, keys.head_count, keys.head_size) == (True, 2, 32)
    assert pool_of(keys).layout.groups[0].page_tokens == 16


def test_a_producer_from_before_dlpack_1_is_understood():
    array = cache()

    class Old:
        def __dlpack__(self, stream=None):
            return array.__dlpack__()

        def __dlpack_device__(self):
            return array.__dlpack_device__()

    assert Plane.adopt(Old()) == Plane.adopt(array)


def read_only():
    array = cache()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("tensor", "axes", "words"),
    [
        (read_only(), "page token head", "writable"),
        (cache()[::-1], "page token head", "positive"),
        (torch.zeros(1, 16, 2, 8).expand(4, -1, -1, -1), "page token head", "positive"),
        (cache()[..., ::2], "page token head", "contiguous"),
        (cache().swapaxes(2, 3), "page token", "contiguous"),
        (cache()[:0], "page token head", "empty"),
        (cache().astype(np.float64), "page token head", "no DType"),
        (torch.zeros(4, 16, 2, 8, requires_grad=True), "page token head", "cannot be borrowed"),
        (cache()[0, 0], "page token head", "3 axes"),
        (cache(), "token head", "must name page"),
        (cache(), "page page", "each once"),
        (cache(), "page slot", "only page, token, head"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_view_that_cannot_be_a_plane_is_refused(tensor, axes, words):
    with pytest.raises(kvsafe.InvalidArgumentError, match=words):
        Plane.adopt(tensor, axes)


@pytest.mark.parametrize(
    ("second", "layout"),
    [
        (cache(), {"page_count": 5}),
        (cache(), {"page_tokens": 32}),
        (cache(), {"groups": [kvsafe.Group(page_count=5)]}),
        (cache()[:3], {}),
        (cache()[:, :8], {}),
    ],
    ids=["pages", "tokens", "a group's pages", "another's pages", "another's tokens"],
)
def test_a_tensor_too_small_for_its_layout_is_refused(second, layout):
    with pytest.raises(kvsafe.InvalidArgumentError, match=r"plane \d.*(tensor has|size_bytes)"):
        pool_of(Plane.adopt(cache()), Plane.adopt(second), **layout)


def offer_of(pool, network):
    endpoint = kvsafe.Endpoint(pool, network)
    with endpoint, written(pool) as lease:
        return endpoint.offer(kvsafe.create_ticket(), lease)


HOLDERS = {
    "lease": lambda pool, _: written(pool),
    "pin": lambda pool, _: written(pool).pin_read(),
    "seal": lambda pool, _: written(pool).seal(),
    "endpoint": kvsafe.Endpoint,
    "transfer": offer_of,
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy], ids=["numpy", "torch"])
def test_memory_lives_exactly_as_long_as_the_last_thing_that_can_touch_it(holder, wrap, listening):
    array = cache()
    alive = weakref.ref(array)
    with pool_of(Plane.adopt(wrap(array))) as pool:
        last = HOLDERS[holder](pool, listening)
    del array
    gc.collect(0)
    assert alive() is not None
    last.close()
    eventually(lambda: alive() is None)


def test_a_view_of_the_pools_own_memory_outlives_the_pool():
    with pool_of(Plane(DType.F16, head_size=8, head_count=2), page_count=4) as pool:
        view = np.asarray(pool.view(0))
        with written(pool) as lease:
            before = lease.seal().manifest()
            view[lease.pages()[1], 3, 1, 7] = 1
            assert lease.seal().manifest() != before
    del pool, lease
    assert (view.shape, view.sum()) == ((4, 16, 2, 8), 1)
