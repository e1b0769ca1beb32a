"""The KV layer's preflight passes a sound deployment, and says what is wrong with another."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kvsafe
from kvsafe import DType, Group, Layout, Plane
from toy_engine import PATIENCE_S, eventually

CONTEXT_TOKENS = 128


@pytest.fixture
def start(listening):
    def make(layout, model_id="toy", **options):
        pool = kvsafe.Pool(layout, model_id=model_id, context_tokens=CONTEXT_TOKENS, **options)
        return kvsafe.Endpoint(pool, listening)

    return make


def probe(source, destination):
    """Both sides' futures, once they have ended and every page is back."""
    ticket, sources, timeout_ms = (
        kvsafe.create_ticket(),
        [kvsafe.Rank.of(source)],
        1000 * PATIENCE_S,
    )
    with ThreadPoolExecutor() as threads:
        sides = (
            threads.submit(kvsafe.send_probe, source, ticket, timeout_ms=timeout_ms),
            threads.submit(
                kvsafe.receive_probe, destination, ticket, sources, timeout_ms=timeout_ms
            ),
        )
    eventually(lambda: source.stats().pages_in_use == destination.stats().pages_in_use == 0)
    return sides


def plain(page_count=8):
    return Layout([Plane(DType.F16, head_size=8)], page_count=page_count)


def hybrid(window_pages):
    planes = [
        Plane.adopt(np.zeros((8, 2, 4, 16), np.float32), "page head", opaque_tokens=16),
        Plane.adopt(np.zeros((window_pages, 16, 4), np.float32), "page token", group=1),
        Plane.adopt(np.zeros((2, 50), np.float32), "page", group=2),
    ]
    return Layout(planes, [Group(), Group(window_tokens=20), Group(state=True)])


@pytest.mark.parametrize("window_pages", [(3, 3), (8, 3), (3, 8)], ids=str)
def test_opaque_planes_windows_and_states_pass_in_pools_of_any_size(start, window_pages):
    ends = probe(*(start(hybrid(count), host_picks_pages=True) for count in window_pages))
    assert ends[0].result().finished
    assert ends[1].result().kv_bytes_verified == 4 * (CONTEXT_TOKENS * 8 + 32 * 4 + 50)


@pytest.mark.parametrize("page_counts", [(7, 8), (8, 7)], ids=["source", "destination"])
def test_both_sides_hear_that_one_pool_is_short(start, page_counts):
    for side in probe(*(start(plain(count), allow_short_pool=True) for count in page_counts)):
        with pytest.raises(kvsafe.CapacityError, match="128"):
            side.result()


def test_a_source_with_other_weights_is_named(start):
    source, destination = start(plain(), "toy@1"), start(plain(), "toy@2")
    with pytest.raises(kvsafe.PeerError, match="model"):
        kvsafe.receive_probe(destination, kvsafe.create_ticket(), [kvsafe.Rank.of(source)])
