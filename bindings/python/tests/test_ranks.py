"""With one process for each rank, a hand-off commits on all of them or on none."""

import pytest

import kvsafe
from kvsafe import Code, State
from rank_process import deployment, on_all
from toy_engine import CONTEXT_TOKENS, HEAD_SIZE, LAYERS, Shape, eventually

DEPLOYMENTS = {
    "1 to 4": (Shape(), Shape(tensor_ranks=4)),
    "4 to 2": (Shape(tensor_ranks=4), Shape(tensor_ranks=2, heads_first=True)),
    "fewer heads than ranks": (Shape(2, tensor_ranks=4), Shape(2, tensor_ranks=4, page_tokens=8)),
    "replicated MLA": (Shape(1, tensor_ranks=4), Shape(1, tensor_ranks=2)),
    "stages and page sizes": (
        Shape(stages=3, page_tokens=8),
        Shape(stages=2, tensor_ranks=2, page_tokens=32),
    ),
}


@pytest.fixture(params=DEPLOYMENTS)
def sides(request, listening):
    source, destination = DEPLOYMENTS[request.param]
    with deployment(listening, source) as sources, deployment(listening, destination) as targets:
        yield sources, targets


def start(sources, destinations):
    source_ranks, destination_ranks = on_all(sources, "describe"), on_all(destinations, "describe")
    ticket = kvsafe.create_ticket()
    on_all(destinations, "receive", ticket, source_ranks)
    on_all(sources, "offer", ticket, destination_ranks)


def assert_aborts(destinations):
    assert not any(on_all(destinations, "can_read"))
    on_all(destinations, "end")


def test_kv_is_exact_after_the_commit_and_unreadable_before(sides):
    sources, destinations = sides
    start(sources, destinations)
    on_all(sources, "send")

    assert all(end.finished for end in on_all(destinations + sources, "verdict"))
    assert not any(on_all(destinations, "can_read"))
    on_all(destinations, "commit")
    assert all(on_all(destinations, "is_exact"))
    on_all(sources + destinations, "end")


def test_a_source_killed_halfway_aborts_every_rank(sides):
    (victim, *sources), destinations = sides
    start([victim, *sources], destinations)
    victim("send", None, 32)
    eventually(lambda: destinations[0]("progress"))
    on_all(sources, "send")
    victim.kill()

    verdicts = on_all(destinations, "verdict")
    assert (verdicts[0].state, verdicts[0].reason) == (State.FAILED, Code.PEER_UNAVAILABLE)
    with pytest.raises(kvsafe.PeerError):
        destinations[0]("commit")
    assert_aborts(destinations)
    on_all(sources, "end")


def test_a_killed_destination_ends_its_source_and_the_other_ranks(listening):
    with (
        deployment(listening, Shape()) as (source,),
        deployment(listening, Shape(tensor_ranks=2)) as (victim, survivor),
    ):
        start([source], [victim, survivor])
        source("send", range(1))
        eventually(lambda: victim("progress") and survivor("progress"))
        victim.kill()

        assert source("verdict").reason is Code.PEER_UNAVAILABLE
        assert survivor("verdict").state is State.CANCELLED
        assert_aborts([survivor])
        source("end")


# For destination rank 1 of 2, which holds shards 2 and 3: the source rank, which offers its own
# shard, and the shard that it is taken for.
MISROUTINGS = {
    "missing": [(2, 2)],
    "doubled in place of another": [(2, 2), (2, 2)],
    "doubled as well": [(2, 2), (3, 3), (3, 3)],
    "from the wrong head": [(2, 2), (1, 3)],
}


@pytest.mark.parametrize("fault", MISROUTINGS)
def test_a_misrouted_shard_aborts_every_rank(listening, fault):
    with (
        deployment(listening, Shape(tensor_ranks=4)) as sources,
        deployment(listening, Shape(tensor_ranks=2)) as destinations,
    ):
        addresses = [rank.address for rank in on_all(sources, "describe")]

        def route(source, shard):
            ticket = kvsafe.create_ticket()
            sources[source]("offer_by_hand", ticket, source)
            return addresses[source], ticket, shard

        assert destinations[0]("pull_by_hand", [route(0, 0), route(1, 1)]) is None
        verdict = destinations[1]("pull_by_hand", [route(*each) for each in MISROUTINGS[fault]])
        assert isinstance(verdict, kvsafe.Error)
        assert_aborts(destinations)
        on_all(sources, "end")


def test_a_probe_moves_the_whole_context_between_unlike_deployments(listening):
    source, destination = DEPLOYMENTS["stages and page sizes"]
    with deployment(listening, source) as sources, deployment(listening, destination) as targets:
        source_ranks, target_ranks = on_all(sources, "describe"), on_all(targets, "describe")
        ticket = kvsafe.create_ticket()
        for rank in sources:
            rank.ask("probe", kvsafe.send_probe, ticket, target_ranks)
        verified = on_all(targets, "probe", kvsafe.receive_probe, ticket, source_ranks)

        assert sum(verified) == LAYERS * CONTEXT_TOKENS * source.heads * HEAD_SIZE * 4
        for rank in sources:
            rank.answer()
        on_all(sources + targets, "end")
