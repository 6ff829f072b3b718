"""Who may talk to the server, and how much they may send."""

import gzip
import json
import re
from base64 import urlsafe_b64encode

import numpy as np
import pytest
from starlette.testclient import WebSocketDenialResponse
from typer.testing import CliRunner

from colonnade.service.api import server
from colonnade.service.app import _ROUTES
from colonnade.service.cli.main import app
from support.server import serving
from support.streams import arrow_body, problem

POINT = {"points": [{"value": 1}]}
SOCKET = "ws://localhost/v1/streams/a/ws"
MOST_BYTES, MOST_POINTS = 200_000, 1000


def denial(http, **options):
    with (
        pytest.raises(WebSocketDenialResponse) as denied,
        http.websocket_connect(SOCKET, **options),
    ):
        pass
    return denied.value.status_code


def answers(http, **options):
    with http.websocket_connect(SOCKET, **options) as socket:
        socket.send_json(POINT)
        return "results" in socket.receive_json()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--host", "0.0.0.0"], "--api-key"),
        (["--host", "0.0.0.0", "--api-key", " "], "--api-key"),
        (["--api-key", "same", "--write-key", "same"], "must differ"),
        (["--history-size", "lots"], "--history-size"),
        (["--idle-after", "5"], "--idle-after"),
    ],
)
def test_serve_refuses_before_it_listens_or_writes(tmp_path, monkeypatch, flags, cause):
    monkeypatch.setattr(server, "_listen", lambda *_: pytest.fail("it went on to open a socket"))
    result = CliRunner().invoke(app, ["serve", "--data-dir", str(tmp_path / "data"), *flags])
    assert result.exit_code == 1 and cause in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_key_covers_all_but_the_probes(tmp_path):
    with serving(tmp_path, api_key="s3cret") as http:
        assert http.head("/healthz").is_success
        for headers in ({}, {"Authorization": "Bearer s3cre"}, {"Authorization": "Basic s3cret"}):
            for path in ("/v1/streams", "/v1/status", "/metrics", "/v1/backup"):
                problem(http.get(path, headers=headers), 401, "unauthorized")
            for path in ("/v1/streams/a/points", "/api/v1/write"):
                problem(http.post(path, json=POINT, headers=headers), 401, "unauthorized")
            assert denial(http, headers=dict(headers)) == 401
        key = {"Authorization": "Bearer s3cret"}
        assert http.get("/v1/streams", headers=key).json()["total"] == 0
        assert answers(http, headers=key)
        as_a_browser = ["colonnade", f"bearer.{urlsafe_b64encode(b's3cret').decode()}"]
        assert answers(http, subprotocols=as_a_browser)


SENDING = {"/v1/points", "/v1/streams/{id}/points", "/api/v1/write", "/v1/metrics"}
COPYING = {"/v1/backup", "/v1/streams/{id}/snapshot"}
PUBLIC = {
    "/",
    "/favicon.ico",
    "/static/{name:path}",
    "/healthz",
    "/readyz",
    "/docs",
    "/docs/{name}",
}


def test_each_key_opens_its_own_routes_and_no_other(tmp_path):
    def bearer(key):
        return {"Authorization": f"Bearer {key}"}

    routes = [route for module in _ROUTES for route in module.router.routes]
    calls = [(method, route.path) for route in routes for method in getattr(route, "methods", ())]
    assert len(calls) > 40
    with serving(tmp_path, api_key="all", read_key="read", write_key="write") as http:
        for method, path in calls:
            allowed = {"all"}
            if path in PUBLIC:
                allowed |= {"read", "write", "wrong"}
            elif method == "GET" and path not in COPYING:
                allowed.add("read")
            elif path in SENDING:
                allowed.add("write")
            for key in ("wrong", "read", "write", "all"):
                reply = http.request(method, re.sub(r"\{.*?\}", "1", path), headers=bearer(key))
                refusal = None if key in allowed else 401 if key == "wrong" else 403
                assert reply.status_code == refusal or not refusal, (method, path, key)
                assert reply.status_code not in (401, 403) or refusal, (method, path, key)

        assert (
            answers(http, headers=bearer("write")) and denial(http, headers=bearer("read")) == 403
        )
        assert answers(http, subprotocols=["colonnade", "bearer.d3JpdGU"])
        assert http.get("/v1/streams/a", headers=bearer("read")).json()["points_seen"] == 2
        # However a path is spelled, the guard and the router agree on its route.
        for path in (
            "/v1/%62ackup",
            "/v1%2Fbackup",
            "/v1/backup%0A",
            "/v1/%73treams/a/snapshot%0A",
        ):
            assert http.get(path, headers=bearer("read")).status_code in (403, 404), path
        for path in ("/v1/streams/a%2Fpoints/reset", "/v1/streams/a/reset%2Fpoints"):
            problem(http.post(path, headers=bearer("write")), 403, "forbidden")


@pytest.mark.parametrize("origin", ["https://other.test", "http://localhost:9", "null"])
def test_a_foreign_page_cannot_write(http, origin):
    headers = {"Origin": origin, "Content-Type": "text/plain"}
    reply = http.post("/v1/streams/a/points", content=json.dumps(POINT), headers=headers)
    problem(reply, 403, "foreign_origin")
    assert denial(http, headers=headers) == 403
    assert "access-control-allow-origin" not in http.get("/v1/streams", headers=headers).headers
    assert answers(http, headers={"Origin": "http://localhost"})


def test_a_foreign_name_for_this_machine_needs_the_opt_out(http, tmp_path):
    headers = {"Host": "other.test", "Origin": "http://other.test"}
    problem(http.get("/v1/streams", headers=headers), 403, "foreign_host")
    with serving(tmp_path, no_auth=True) as opted_out:
        assert opted_out.post("/v1/streams/a/points", json=POINT, headers=headers).is_success


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limited")
    with serving(folder, max_body_bytes=MOST_BYTES, max_points=MOST_POINTS) as http:
        yield http


TOO_MANY = MOST_POINTS + 1
OVERSIZED = {
    "declared": {"content": b" " * (MOST_BYTES + 1)},
    "chunked": {"content": [b" " * MOST_BYTES, b" "]},
    "gzip": {"content": gzip.compress(bytes(10**7)), "headers": {"Content-Encoding": "gzip"}},
    "gzipped csv": {
        "content": gzip.compress(b"value\n" + b"1\n" * 10**6),
        "headers": {"Content-Type": "text/csv"},
    },
    "compressed arrow": {"content": arrow_body({"value": ["x" * 10**7]}, compression="zstd")},
    "json points": {"json": {"points": [{"value": 1}] * TOO_MANY}},
    "long json points": {"json": {"points": [{"value": 1}] * 5 * TOO_MANY}},
    "arrow points": {"content": arrow_body({"value": np.zeros(TOO_MANY)})},
    "csv points": {"content": b"value\n" + b"1\n" * TOO_MANY},
    "fields": {"json": {"points": [{"value": {f"f{n}": 1 for n in range(1025)}}]}},
}


@pytest.mark.parametrize("case", OVERSIZED)
def test_too_much_is_refused(limited, case):
    problem(limited.post("/v1/streams/a/points", **OVERSIZED[case]), 413, "too_large")
    assert limited.get("/v1/streams").json()["total"] == 0


@pytest.mark.parametrize("path", ["/v1/points", "/v1/streams/a/points"])
@pytest.mark.parametrize("opening", [b'{"points":[', b'{"value":', b"["])
def test_deep_nesting_is_refused(http, path, opening):
    body = b'{"points":[{"value":' + opening * 200_000
    problem(http.post(path, content=body), 400, "malformed")


def test_a_stream_cannot_gather_fields_without_end(http):
    def send(first):
        value = {f"f{n}": 1 for n in range(first, first + 600)}
        return http.post("/v1/streams/a/points", json={"points": [{"value": value}]})

    assert send(0).is_success
    assert "fields" in problem(send(600), 422, "invalid")["detail"]
    assert send(0).is_success
    assert http.get("/v1/streams/a").json()["points_seen"] == 2
