"""Leases and steps, where the host picks the pages."""

import pickle
from array import array

import numpy as np
import pytest
import torch

import kvsafe
from kvsafe import Code, Region, Row, Scope, Tables
from toy_engine import ALICE, PROMPT, Engine


@pytest.fixture
def engine(listening):
    return Engine(listening)


def lease_on(engine, pages, prompt=PROMPT[:20], scope=ALICE):
    lease = engine.pool.claim(prompt, scope)
    lease.add_pages(pages)
    return lease


FORMS = {
    "lists": lambda values: values,
    "int32": lambda values: np.array(values, np.int32),
    "int64": lambda values: np.array(values, np.int64),
    "uint16": lambda values: np.array(values, np.uint16),
    "strided": lambda values: np.repeat(np.array(values, np.int32), 2, -1)[..., ::2],
    "reversed": lambda values: np.flip(np.flip(np.array(values, np.int32)).copy()),
    "sliced": lambda values: np.tile(np.array(values, np.int32), 2)[..., : np.shape(values)[-1]],
    "torch": torch.tensor,
}


@pytest.mark.parametrize("form", FORMS)
def test_tables_of_any_form_are_read_rightly(engine, form):
    make = FORMS[form]
    one, other = lease_on(engine, make([3, 9])), lease_on(engine, make([7, 2]))
    assert one.pages() == array("I", [3, 9])

    rows, slots = [Row(one, 0, 17), Row(other, 0, 2)], [*range(48, 64), 144, 112, 113]
    with pytest.raises(kvsafe.StepError):
        engine.pool.pin_step(rows, [Tables(make([[3, 2], [7, 9]]), make(slots))])
    engine.pool.pin_step(rows, [Tables(make([[3, 9], [7, 2]]), make(slots))]).commit()
    one.check(make([3, 9]), 17)


def test_a_wrong_row_fails_alone(engine):
    one, other = lease_on(engine, [3, 9]), lease_on(engine, [7, 2])
    rows = [(one, 0, 1), (other, 0, 1), (None, 0, 1)]
    with pytest.raises(kvsafe.StepError) as raised:
        engine.pool.pin_step(rows, [Tables([[3, 9], [7], []], [48, 49, -1])])

    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.code, error.verdicts) == (Code.OWNERSHIP, [Code.OK, Code.OWNERSHIP, Code.OK])
    engine.pool.pin_step(rows[:1], [Tables([[3, 9]], [48])]).commit()
    assert engine.can_read(one, 1)
    assert not engine.can_read(other, 1)


def test_padding_may_be_longer_than_any_table_and_is_checked_too(engine):
    rows = [Row(lease_on(engine, [3]), 0, 1), Row(None, 0, 63)]
    with pytest.raises(kvsafe.StepError, match="padding"):
        engine.pool.pin_step(rows, [Tables([[3], []], [48, *[-1] * 62, 49])])
    engine.pool.pin_step(rows, [Tables([[3], []], [48, *[-1] * 63])]).commit()


@pytest.mark.parametrize("padding", [Row(None, 0, 17), Row(None, 0, 1, 2)], ids=str)
def test_padding_without_a_slot_mapping_is_never_read_beyond_its_table(engine, padding):
    rows = [Row(lease_on(engine, [3]), 0, 1), padding]
    tables = np.array([[3, -1], [-1, -1]], np.int32)
    with pytest.raises(kvsafe.InvalidArgumentError, match="needs 2 of 2"):
        engine.pool.pin_step(rows, [Tables(tables[:, :1])])
    engine.pool.pin_step(rows, [Tables(tables)]).commit()


@pytest.mark.parametrize(
    ("row", "tables", "words"),
    [
        ((0, 17), [Tables(np.zeros((0, 2), np.int32))], "needs 1 of 2"),
        ((0, 17), [Tables(np.zeros((1, 9), np.int32)[:, :1])], "needs 1 of 2"),
        ((0, 1, 3), [Tables([[3, 9]])], "needs 1 of 3"),
        ((0, 17), [Tables([[3, 9]], np.arange(16))], "16 entries for 17"),
        ((0, 1), [Tables([[3, 9]], [48, 0])], "2 entries for 1"),
        ((0, 1), [Tables([[3, 9]], [])], "0 entries for 1"),
        ((0, 1), [Tables(np.zeros((1, 2)))], "integers"),
        ((0, 1), [Tables(np.array([3, 9]))], "2 axes"),
        ((0, 1), [Tables(np.array([[3 + 2**32]]))], "32 bits"),
        ((-1, 1), [Tables([[3]])], "negative"),
        ((0, 1), [], "one for each group"),
    ],
)
def test_a_malformed_step_is_refused(engine, row, tables, words):
    with pytest.raises(kvsafe.InvalidArgumentError, match=words):
        engine.pool.pin_step([Row(lease_on(engine, [3, 9]), *row)], tables)


def test_a_page_has_one_owner_and_a_pin_keeps_it_in_quarantine(engine):
    with lease_on(engine, [3]) as lease:
        with pytest.raises(kvsafe.OwnershipError):
            lease_on(engine, [3])
        assert lease.pin_count() == 0
        pin = lease.pin_read()
        assert lease.pin_count() == 1

    assert engine.pool.stats().pages_quarantined == 1
    with pytest.raises(kvsafe.CapacityError) as raised:
        lease_on(engine, [3])
    assert raised.value.retryable
    pin.close()
    assert lease_on(engine, [3]).pages()[0] == 3


def test_a_freed_page_is_revived_only_within_its_scope(engine):
    with lease_on(engine, [3, 9], PROMPT[:20]) as lease:
        engine.compute(lease, range(32))
        lease.add_tokens(PROMPT[20:32])

    for stranger in (Scope("bob"), Scope("alice", adapter="lora"), Scope("alice", salt=b"\0")):
        with pytest.raises(kvsafe.OwnershipError):
            engine.pool.claim(PROMPT, stranger).share_pages([3, 9])
    again = engine.pool.claim(PROMPT, ALICE)
    again.share_pages([3, 9])
    assert engine.can_read(again, 32)


def test_truncated_positions_are_unreadable_and_their_pages_can_go(engine):
    lease = engine.compute(lease_on(engine, [3, 9]))
    lease.truncate(16)
    assert not engine.can_read(lease, 17)
    lease.trim_pages(end_page=1)
    assert list(lease.pages()) == [3]


def test_kv_that_fails_its_check_can_be_neither_committed_nor_read(engine):
    here, there = engine.compute(lease_on(engine, [3, 9])), lease_on(engine, [7, 2])
    with here.seal() as seal, there.pin_receive() as pin:
        engine.cache[:, [7, 2]] = engine.cache[:, [3, 9]]
        engine.cache[-1, 2, 3, -1, -1] += 1
        with pytest.raises(kvsafe.IntegrityError):
            pin.verify(seal.manifest()).result()
        for accept in (pin.check, pin.commit):
            with pytest.raises(kvsafe.IntegrityError):
                accept()
    assert not engine.can_read(there, 1)


def test_a_manifest_outside_a_pin_verifies_nothing_and_allows_no_commit(engine):
    here, there = engine.compute(lease_on(engine, [3, 9])), lease_on(engine, [7, 2])
    with here.seal(Region(range(16))) as seal, there.pin_receive(Region(range(8))) as pin:
        with here.seal(Region(range(16, 20))) as outside:
            assert pin.verify(outside.manifest()).result().kv_bytes_verified == 0
        for accept in (pin.check, pin.commit):
            with pytest.raises(kvsafe.Error):
                accept()
        engine.cache[:, 7] = engine.cache[:, 3]
        assert pin.verify(seal.manifest()).result().kv_bytes_verified > 0
        pin.commit()
    assert engine.can_read(there, 8)


def test_a_pool_that_picks_pages_grows_its_leases_and_checks_its_capacity():
    layout = kvsafe.Layout([kvsafe.Plane(kvsafe.DType.BF16, head_size=8)], page_count=4)
    with pytest.raises(kvsafe.CapacityError, match="65"):
        kvsafe.Pool(layout, model_id="toy", context_tokens=65)
    lease = kvsafe.Pool(layout, model_id="toy", context_tokens=64).claim([1])
    lease.grow(33)
    assert len(lease.pages()) == 3
