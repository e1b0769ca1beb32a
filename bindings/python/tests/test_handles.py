"""Handles have one owner, and bad arguments never reach the library mangled."""

import copy
import pickle
import textwrap

import pytest

import kvsafe
from kvsafe import Code, Outcome, Region, State

LAYOUT = kvsafe.Layout([kvsafe.Plane(kvsafe.DType.F16, head_size=8)], page_count=4)


@pytest.fixture
def pool():
    with kvsafe.Pool(LAYOUT, model_id="toy", context_tokens=64) as made:
        yield made


def test_closing_is_idempotent_and_later_use_is_an_error(pool):
    with pool.claim([1]) as lease:
        lease.close()
    assert (lease.closed, pool.stats().pages_in_use) == (True, 0)
    pool.close()
    for use in (lease.pages, pool.stats):
        with pytest.raises(kvsafe.Error) as raised:
            use()
        assert (raised.value.code, raised.value.retryable) == (Code.INVALID_HANDLE, False)


def test_a_short_pool_reports_the_limit_that_it_enforces():
    with kvsafe.Pool(LAYOUT, model_id="toy", context_tokens=100, allow_short_pool=True) as short:
        assert short.info == kvsafe.PoolInfo(context_tokens=64, pool_tokens=64)


def test_a_dropped_handle_is_released(pool):
    pin = pool.claim([1]).pin_read()
    assert pool.stats().pages_quarantined == 1
    del pin
    assert pool.stats().pages_in_use == 0


def test_a_closed_pin_is_not_taken_for_no_pin(pool, listening):
    lease, endpoint = pool.claim([1]), kvsafe.Endpoint(pool, listening)
    with lease.pin_receive() as pin:
        pass
    with pytest.raises(kvsafe.Error) as raised:
        endpoint.pull(endpoint.info.address, kvsafe.create_ticket(), lease, into=pin)
    assert raised.value.code is Code.INVALID_HANDLE


@pytest.mark.parametrize("duplicate", [copy.copy, pickle.dumps])
def test_a_handle_cannot_get_a_second_owner(pool, duplicate):
    with pytest.raises(TypeError, match="one owner"):
        duplicate(pool.claim([1]))


def test_operations_that_nobody_waits_for_do_not_fill_the_queue(pool):
    lease = pool.claim([1])
    lease.pin_write().commit()
    assert all(lease.seal() is not None for _ in range(65_536))
    assert lease.seal().result().finished


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda pool: pool.claim([1]).grow(-1), "from 0 to"),
        (lambda pool: pool.claim([1]).pages(group=2**32), "from 0 to 4294967295"),
        (lambda pool: pool.claim([2**32]), "32 bits"),
        (lambda pool: pool.claim([1]).seal(Region(range(0))), "not empty"),
        (lambda pool: pool.claim([1]).seal(Region(range(0, 4, 2))), "no gaps"),
        (lambda _: kvsafe.Pool(LAYOUT, model_id="a\0b", context_tokens=1), "NUL"),
        (lambda _: kvsafe.Pool(LAYOUT, model_id="a", context_tokens=-1), "context_tokens is -1"),
        (lambda _: kvsafe.derive_ticket(b"short", 0), "ticket"),
    ],
)
def test_a_bad_value_is_refused(pool, misuse, words):
    with pytest.raises(ValueError, match=words):
        misuse(pool)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda pool: pool.claim("text"),
        lambda pool: pool.claim(b"four"),
        lambda pool: pool.claim([1.5]),
        lambda pool: pool.claim([1], "alice"),
        lambda pool: pool.claim([1]).grow(1.5),
        lambda _: kvsafe.Plane.adopt([[1.0]]),
    ],
)
def test_a_bad_type_is_refused(pool, misuse):
    with pytest.raises(TypeError):
        misuse(pool)


def test_an_end_cannot_be_mistaken_for_a_success():
    with pytest.raises(TypeError, match="may be a failure"):
        bool(Outcome(State.FAILED))


def test_a_later_librarys_code_is_still_a_code():
    assert (Code(999), str(Code(999))) == (999, "unknown")


def test_an_error_crosses_to_another_rank_whole_under_its_public_name():
    sent = pickle.dumps(kvsafe.CapacityError(Code.POOL_FULL, "full", retryable=True))
    error = pickle.loads(sent)
    assert (type(error), error.code, error.retryable) == (
        kvsafe.CapacityError,
        Code.POOL_FULL,
        True,
    )
    assert b"_errors" not in sent


def test_a_forked_child_has_no_handles_but_its_own_and_leaves_its_parents_in_peace(python, key):
    script = """
        import logging, os, sys, kvsafe
        layout = kvsafe.Layout([kvsafe.Plane(kvsafe.DType.F16, head_size=8)], page_count=4)
        pool = kvsafe.Pool(layout, model_id="toy", context_tokens=64)
        network = kvsafe.Network(sys.argv[1], "127.0.0.1:0")
        endpoint = kvsafe.Endpoint(pool, network, logger=logging.getLogger())
        offer = endpoint.offer(kvsafe.create_ticket(), lease := pool.claim([1]))
        if os.fork():
            print(os.wait()[1], offer.poll())
            sys.exit()
        try:
            lease.pages()
        except kvsafe.Error as error:
            print(error.code)
        offer.close()
        print(len(kvsafe.Pool(layout, model_id="toy", context_tokens=64).claim([1]).pages()))
    """
    assert python("-c", textwrap.dedent(script), key) == "invalid_handle\n1\n0 None\n"
