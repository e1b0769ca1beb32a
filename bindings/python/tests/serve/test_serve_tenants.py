"""A key decides the tenant, and nothing else does."""

import asyncio
import threading

import openai
import pytest
from serve_rig import PATIENCE_S, Rig

from kvsafe.serve import _workers
from kvsafe.serve._errors import ApiError, SetupError
from kvsafe.serve._tenants import ApiKeys

ALICE, ALICE_TOO, BOB = (letter * 16 for letter in "abc")


@pytest.fixture(scope="module")
def keyed(toy_folder, key, tmp_path_factory):
    path = tmp_path_factory.mktemp("keys") / "keys"
    path.write_bytes(f"\ufeff# Ours.\r\nalice {ALICE}\r\n\nalice\t{ALICE_TOO}\nbob {BOB}".encode())
    with Rig(toy_folder, key, tenants=ApiKeys(path)) as rig:
        yield rig


def cached(client, prompt, **options):
    reply = client.completions.create(model="toy", prompt=prompt, max_tokens=1, **options)
    return reply.usage.prompt_tokens_details.cached_tokens


@pytest.mark.parametrize("wrong", ["none", ALICE[:-1], ALICE + "a", ALICE.upper(), "alice"])
def test_a_wrong_key_is_a_401(keyed, wrong):
    client = keyed.client_with(wrong)
    for call in (
        client.models.list,
        lambda: client.models.retrieve("toy"),
        lambda: cached(client, "x"),
    ):
        with pytest.raises(openai.AuthenticationError) as caught:
            call()
        assert caught.value.code == "invalid_api_key"
        assert wrong not in caught.value.message


@pytest.mark.parametrize("header", ["", ALICE, f"Basic {ALICE}", "Bearer ", "Bearer \xff"])
def test_a_malformed_header_is_a_401(keyed, header):
    with pytest.raises(ApiError, match="invalid_api_key"):
        keyed.service.tenants.identify(header)


def test_probes_and_metrics_need_no_key_and_name_no_tenant(keyed):
    cached(keyed.client_with(ALICE), "x")
    for path in ("/health", "/ready", "/metrics"):
        response = keyed.http.get(path)
        assert response.status_code == 200
        assert "alice" not in response.text


def test_a_tenants_keys_share_a_cache_that_nothing_in_anothers_request_can_reach(keyed):
    alice, prompt = keyed.client_with(ALICE), "a secret " * 11
    assert cached(alice, prompt, user="alice") == 0
    assert cached(keyed.client_with(ALICE_TOO), prompt, user="someone") == 96

    bob = keyed.client_with(BOB)
    names = "OpenAI-Organization", "OpenAI-Project", "X-Tenant", "X-Forwarded-User"
    posing = {"extra_headers": dict.fromkeys(names, "alice"), "extra_query": {"tenant": "alice"}}
    assert cached(bob, prompt, user="alice", **posing) == 0
    assert cached(bob, prompt, extra_body={"cache_salt": "alice"}) == 0
    assert cached(bob, prompt) == 96


def test_a_stream_reports_cached_tokens_too(keyed):
    alice, prompt = keyed.client_with(ALICE), "a stream " * 11
    cached(alice, prompt)
    *_, last = alice.completions.create(
        model="toy", prompt=prompt, stream=True, stream_options={"include_usage": True}
    )
    assert last.usage.prompt_tokens_details.cached_tokens == 96


def test_strangers_share_no_cache(rig):
    assert [cached(rig.client, "x" * 99) for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (b"# None.", "holds no keys"),
        (b"SECRETSECRETSECRET", "line 1 .* a tenant and a key"),
        (b"alice SECRET", "line 1 .* 16 to 256"),
        (b"alice SECRETSECRETSECRET\nbob SECRETSECRETSECRET", "line 2 .* the same key"),
        (b"a" * 1025 + b" SECRETSECRETSECRET", "1024 bytes"),
        (b"alice SECRETSECRETSECRET\xff", "not UTF-8"),
        (b"".join(b"a SECRET%016d\n" % number for number in range(4097)), "4096 keys"),
    ],
    ids=range(7),
)
def test_a_bad_file_names_its_line_but_no_key_and_the_old_keys_stay(tmp_path, text, problem):
    path = tmp_path / "keys"
    path.write_text(f"alice {ALICE}")
    keys = ApiKeys(path)
    path.write_bytes(text)
    with pytest.raises(SetupError, match=problem) as caught:
        keys.reload()
    assert "SECRET" not in str(caught.value).replace(str(path), "")
    assert keys.identify(f"bearer {ALICE}") == "alice"


def test_a_tenant_cannot_take_every_thread_even_by_abandoning_its_work():
    release, started = threading.Event(), []

    def hog():
        started.append(True)
        release.wait(PATIENCE_S)

    async def scenario(workers):
        for _ in range(2 * _workers._THREADS):
            task = asyncio.create_task(workers.run("alice", hog))
            await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
        assert await workers.run("bob", release.is_set) is False
        release.set()
        await asyncio.to_thread(workers.close)

    asyncio.run(scenario(_workers.Workers("test")))
    assert len(started) == _workers._TENANT_THREADS
