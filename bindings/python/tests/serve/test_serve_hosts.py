"""A web page cannot reach a server on loopback by pointing a name of its own there."""

import pytest


@pytest.mark.parametrize(
    "host", ["localhost", "LocalHost:8000", "127.0.0.1:1", "192.0.2.1", "[::1]:80", "mine.test:80"]
)
def test_a_name_that_no_stranger_controls_is_served(rig, host):
    assert rig.http.get("/v1/models", headers={"Host": host}).status_code == 200


@pytest.mark.parametrize(
    "host",
    [
        "rebound.test",
        "rebound.test:8000",
        "localhost.rebound.test",
        "127.0.0.1.rebound.test",
        "localhost:80@rebound.test",
        "not-mine.test",
        "[::1",
        "",
    ],
)
def test_any_other_is_refused_on_every_route(rig, host):
    steps, headers = rig.kernels.steps, {"Host": host}
    for response in (
        rig.http.post("/v1/completions", json={"prompt": "x"}, headers=headers),
        *(rig.http.get(path, headers=headers) for path in ("/v1/models", "/metrics", "/health")),
    ):
        assert (response.status_code, response.json()["error"]["code"]) == (403, "invalid_host")
    assert rig.kernels.steps == steps


def test_a_probe_that_names_no_host_is_served(rig):
    wire = rig.connect()
    wire.socket.sendall(b"GET /health HTTP/1.0\r\n\r\n")
    assert wire.read_to_end().startswith(b"HTTP/1.1 200")
