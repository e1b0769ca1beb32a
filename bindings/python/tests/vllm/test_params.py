"""A client can set `kv_transfer_params` to anything."""

import socket

import pytest
from nodes import FOR_DECODE, prompt_of

import kvsafe
from kvsafe.vllm._addresses import AddressRange
from kvsafe.vllm._params import from_params

PROMPT = prompt_of(70)


def params_for(*addresses):
    return {
        "do_remote_prefill": True,
        "kvsafe_ticket": kvsafe.create_ticket().hex(),
        "kvsafe_addresses": list(addresses),
        "kvsafe_decode_ranks": 1,
    }


def test_an_address_outside_the_peers_is_not_dialled(cluster):
    decode = cluster.decode()
    with socket.create_server(("127.0.0.2", 0)) as outsider:
        outsider.setblocking(False)
        params = params_for(f"127.0.0.2:{outsider.getsockname()[1]}")
        reply = decode.answer("a", PROMPT, params=params)
        decode.settle()
        with pytest.raises(BlockingIOError):
            outsider.accept()
    assert (reply.tokens, reply.remote_tokens) == (cluster.expected(PROMPT), 0)


@pytest.mark.parametrize(
    ("address", "allowed"),
    [
        ("192.0.2.9:7000", True),
        ("192.0.2.9:7003", True),
        ("[2001:db8::1]:7000", True),
        ("192.0.2.9:7004", False),
        ("192.0.3.9:7000", False),
        ("192.0.2.09:7000", False),
        ("192.0.2.9:7000\n", False),
        ("[::ffff:c000:209]:7000", False),
        ("[2001:db8::1%lo]:7000", False),
        ("peer.example:7000", False),
        (7000, False),
    ],
)
def test_peers_limit_both_hosts_and_ports(address, allowed):
    peers = [AddressRange.parse(it) for it in ("192.0.2.0/24:7000-7003", "[2001:db8::/64]:7000")]
    params = params_for("192.0.2.1:7000", address)
    if allowed:
        assert from_params(params, peers, 1).addresses[1] == address
    else:
        with pytest.raises(ValueError, match=r"address|peers|zeros"):
            from_params(params, peers, 1)


def test_malformed_parameters_leave_an_ordinary_request(cluster):
    prefill, decode, expected = cluster.prefill(), cluster.decode(), cluster.expected(PROMPT)
    good = prefill.offer("good", PROMPT)
    junk = (
        None,
        7,
        "",
        "zz",
        "00" * 64,
        "00" * 5000,
        [],
        [[]],
        {"a": 1},
        good["kvsafe_addresses"] * 257,
    )
    fields = ("kvsafe_ticket", "kvsafe_addresses", "kvsafe_decode_ranks")
    cases = [good | {field: value} for field in fields for value in junk]
    for at, params in enumerate([*cases, "text", [1], {"do_remote_prefill": 1}]):
        reply = decode.answer(f"r{at}", PROMPT, 2, params=params, cache_salt=str(at))
        assert reply.tokens == expected[:2], params
    assert decode.answer("good", PROMPT, params=good).tokens == expected
    assert decode.total("received") == 1


@pytest.mark.parametrize(
    ("prompt", "salt"),
    [(PROMPT, "ours"), (PROMPT, None), ([*PROMPT[:-2], 0, 0], "theirs")],
    ids=["other-salt", "no-salt", "other-tokens"],
)
def test_a_ticket_opens_no_other_requests_kv(cluster, prompt, salt):
    prefill, decode = cluster.prefill(settings={"handoff_timeout_ms": 1500}), cluster.decode()
    params = prefill.offer("theirs", PROMPT, cache_salt="theirs")
    reply = decode.answer("ours", prompt, params=params, cache_salt=salt)
    assert reply.tokens == cluster.expected(prompt)
    assert (decode.total("bytes_verified"), decode.total("not_received")) == (0, 1)


def test_ranks_that_cannot_hold_the_model_fail_that_request_alone(cluster):
    prefill, decode = cluster.prefill(), cluster.decode(policy="fail")
    good = prefill.offer("a", PROMPT)
    bad = good | {"kvsafe_addresses": good["kvsafe_addresses"] * 3}
    assert decode.answer("bad", PROMPT, params=bad).end == "error"
    assert decode.answer("good", PROMPT, params=good).tokens == cluster.expected(PROMPT)


def test_a_ticket_works_once(cluster):
    prefill, decode = cluster.prefill(), cluster.decode()
    params = prefill.offer("a", PROMPT)
    for name in "ab":
        assert decode.answer(name, PROMPT, params=params).tokens == cluster.expected(PROMPT)
    assert (decode.total("received"), decode.total("not_received")) == (1, 1)


def test_a_decode_engine_holds_no_blocks_for_a_client_that_asks_it_to(cluster):
    decode = cluster.decode()
    assert decode.answer("a", PROMPT, 1, params=dict(FOR_DECODE)).params is None
    assert decode.blocks_in_use() == 0
