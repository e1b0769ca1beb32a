"""Senders and receivers: layers, chunks, prefixes, windows, states, and how they fail."""

import asyncio
import dataclasses
import json

import numpy as np
import pytest

import kvsafe
from kvsafe import NO_PAGE, Code, Group, Plane, Rank, Receiver, Sender, State
from toy_engine import ALICE, HEAD_SIZE, LAYERS, PATIENCE_S, PROMPT, Engine, Shape, eventually

POSITIONS = range(len(PROMPT))
TOKEN_BYTES = 4 * HEAD_SIZE * 4  # Of one layer.


class Pair:
    def __init__(self, network):
        self.source = Engine(network)
        self.destination = Engine(network, Shape(page_tokens=8))
        self.here, self.there = self.source.claim(), self.destination.claim(incoming=True)
        self.ticket = kvsafe.create_ticket()

    def sender(self, **options):
        return Sender(self.source.endpoint, self.here, self.ticket, **options)

    def receiver(self, **options):
        sources = [self.source.rank]
        return Receiver(self.destination.endpoint, self.there, self.ticket, sources, **options)

    def commits_exactly(self, receiver):
        receiver.result(PATIENCE_S)
        receiver.commit()
        return self.destination.can_read(self.there) and self.destination.is_exact(self.there)


@pytest.fixture
def pair(listening):
    return Pair(listening)


def test_a_layer_moves_while_the_next_is_computed(pair):
    sender, receiver = pair.sender(), pair.receiver()
    with pair.source.begin_step(pair.here, POSITIONS) as step:
        for layer in range(LAYERS):
            moved = layer * len(PROMPT) * TOKEN_BYTES
            eventually(lambda moved=moved: receiver.progress[0] == moved)
            assert receiver.poll() is None
            pair.source.write(pair.here, layer, POSITIONS)
            step.advance(range(layer, layer + 1))
            sender.send(range(layer, layer + 1))
        step.commit()
    assert pair.commits_exactly(receiver)
    assert sender.wait(PATIENCE_S).finished


def test_chunks_may_end_anywhere(pair):
    sender, receiver = pair.sender(), pair.receiver()
    for chunk in (range(5), range(5, 29), range(29, 70), range(70, len(PROMPT))):
        pair.source.compute(pair.here, chunk)
        sender.send(position_count=chunk.stop)
    assert pair.commits_exactly(receiver)


def test_a_prefix_that_the_destination_has_does_not_move(pair):
    pair.source.compute(pair.here)
    pair.destination.compute(pair.there, range(40))
    sender, receiver = pair.sender(), pair.receiver(first_position=40)
    sender.send()
    assert pair.commits_exactly(receiver)
    assert receiver.result().kv_bytes_verified == (len(PROMPT) - 40) * LAYERS * TOKEN_BYTES


def test_the_destination_can_compute_the_last_token_itself(pair):
    last = len(PROMPT) - 1
    pair.source.compute(pair.here)
    sender, receiver = pair.sender(position_count=last), pair.receiver(position_count=last)
    sender.send()
    receiver.result(PATIENCE_S)
    receiver.commit()
    assert not pair.destination.can_read(pair.there)
    pair.destination.compute(pair.there, range(last, last + 1))
    assert pair.destination.is_exact(pair.there)


def test_both_sides_can_be_awaited(pair):
    async def hand_off():
        sender, receiver = pair.sender(), pair.receiver()
        both = asyncio.gather(sender, receiver)
        await asyncio.sleep(0)
        pair.source.compute(pair.here)
        sender.send()
        assert all(end.finished for end in await asyncio.wait_for(both, PATIENCE_S))
        return receiver

    assert pair.commits_exactly(asyncio.run(hand_off()))


def test_a_window_moves_its_last_pages_and_a_state_moves_whole(listening):
    def start(seed):
        random = np.random.default_rng(seed)
        full, window, state = (
            random.random(size, np.float32) for size in [(8, 16, 4)] * 2 + [(3, 50)]
        )
        planes = [
            Plane.adopt(full, "page token"),
            Plane.adopt(window, "page token", group=1),
            Plane.adopt(state, "page", group=2),
        ]
        layout = kvsafe.Layout(planes, [Group(), Group(window_tokens=20), Group(state=True)])
        pool = kvsafe.Pool(layout, model_id="hybrid", context_tokens=128, host_picks_pages=True)
        return kvsafe.Endpoint(pool, listening), pool.claim(PROMPT, ALICE), (full, window, state)

    (source, here, sent), (destination, there, received) = start(1), start(2)
    tables = [[0, 1, 2, 3, 4], [0, 1, 2, 3, 4], [2]]
    for group, table in enumerate(tables):
        here.add_pages(table, group=group)
    with source.pool.pin_step([(here, 0, 75)], [kvsafe.Tables([it]) for it in tables]) as step:
        for cache in sent:
            cache[:] = np.random.default_rng(3).random(cache.shape)
        step.commit()
    here.trim_pages(first_page=2, group=1)

    tables = [[7, 6, 5, 4, 3], [NO_PAGE, NO_PAGE, NO_PAGE, 1, 0], [1]]
    for group, table in enumerate(tables):
        there.add_pages(table, group=group, incoming=True)
    ticket = kvsafe.create_ticket()
    with (
        Sender(source, here, ticket) as sender,
        Receiver(destination, there, ticket, [Rank.of(source)]) as receiver,
    ):
        sender.send()
        assert receiver.result(PATIENCE_S).kv_bytes_verified == 4 * (75 * 4 + 27 * 4 + 50)
        receiver.commit()

    for group, table in enumerate(tables):
        there.check(table, len(PROMPT), group=group)
    assert np.array_equal(received[0][[7, 6, 5, 4]], sent[0][:4])
    assert np.array_equal(received[1][1], sent[1][3])
    assert np.array_equal(received[2][1], sent[2][2])


def test_sending_what_was_never_written_fails_both_sides(pair):
    pair.source.compute(pair.here, range(1))
    sender, receiver = pair.sender(), pair.receiver()
    sender.send()
    assert sender.wait(PATIENCE_S).state is State.FAILED
    assert not receiver.wait(PATIENCE_S).finished
    assert not pair.destination.can_read(pair.there, 1)


def test_another_tenants_kv_is_refused(pair):
    pair.source.compute(pair.here)
    pair.there = pair.destination.claim(scope=kvsafe.Scope("bob"), incoming=True)
    sender, receiver = pair.sender(), pair.receiver()
    sender.send()
    assert receiver.wait(PATIENCE_S).reason is Code.TICKET
    with pytest.raises(kvsafe.Error):
        receiver.commit()


def test_a_receiver_commits_neither_early_nor_after_closing(pair):
    sender, receiver = pair.sender(), pair.receiver()
    with pytest.raises(kvsafe.Error, match="has not ended"):
        receiver.commit()
    with pytest.raises(TimeoutError):
        receiver.wait(0.01)

    pair.source.compute(pair.here)
    sender.send()
    receiver.result(PATIENCE_S)
    receiver.close()
    with pytest.raises(kvsafe.Error, match="closed"):
        receiver.commit()
    assert not pair.destination.can_read(pair.there, 1)


def test_a_commit_that_has_failed_fails_again(pair, monkeypatch):
    pair.source.compute(pair.here)
    sender, receiver = pair.sender(), pair.receiver()
    sender.send()
    receiver.result(PATIENCE_S)

    def refuse(_):
        raise kvsafe.Error(Code.INVALID_STATE, "its stream is being captured")

    monkeypatch.setattr(kvsafe.ReceivePin, "commit", refuse)
    for _ in range(2):
        with pytest.raises(kvsafe.Error, match="captured"):
            receiver.commit()
    assert not pair.destination.can_read(pair.there, 1)


def test_a_dropped_receiver_cancels_its_sender_and_frees_its_pages(pair):
    pair.source.compute(pair.here)
    sender, receiver = pair.sender(), pair.receiver()
    sender.send(range(1))
    eventually(lambda receiver=receiver: receiver.progress[0])
    del receiver, pair.there
    assert sender.wait(PATIENCE_S).state is State.CANCELLED
    eventually(lambda: pair.destination.pool.stats().pages_in_use == 0)


def test_a_receiver_that_cannot_start_tells_its_sender_why(pair):
    sender = pair.sender()
    with pytest.raises(kvsafe.InvalidArgumentError, match="no positions"):
        pair.receiver(first_position=len(PROMPT))
    assert "no positions" in sender.wait(PATIENCE_S).message


def test_a_refusal_reaches_the_other_side(pair):
    receiver = pair.receiver()
    kvsafe.refuse_to_send(pair.source.endpoint, pair.ticket, [Rank()], Code.POOL_FULL, "no room")
    with pytest.raises(kvsafe.CapacityError, match="no room") as raised:
        receiver.result(PATIENCE_S)
    assert raised.value.retryable


@pytest.mark.parametrize(
    "ranks",
    [[], [Rank(tensor_ranks=2)], [Rank()] * 2, [Rank(planes=[(0, 2)]), Rank(planes=[(3, 4)])]],
    ids=["none", "a rank missing", "a rank twice", "a layer missing"],
)
def test_ranks_that_do_not_make_one_model_are_refused_at_once(pair, ranks):
    sources = [dataclasses.replace(rank, address=pair.source.rank.address) for rank in ranks]
    with pytest.raises(kvsafe.InvalidArgumentError, match="the other side"):
        Receiver(pair.destination.endpoint, pair.there, pair.ticket, sources)


def test_a_rank_survives_json(pair):
    pair.source.rank = Rank(**json.loads(json.dumps(dataclasses.asdict(pair.source.rank))))
    pair.source.compute(pair.here)
    sender, receiver = pair.sender(), pair.receiver()
    sender.send()
    assert pair.commits_exactly(receiver)
