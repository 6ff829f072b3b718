"""Real clients against a real server: ours, a WebSocket library, and Schemathesis."""

import json
import os
import socket
import subprocess
import sys
from datetime import UTC, datetime

import httpx
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from colonnade import Client, Detector, ServiceError
from colonnade.service.client import connection
from support.fleet import times_until
from support.server import Server
from support.streams import detected, scores_of, signal

KEY = "s3cret"
TIMES, VALUES = signal(1500)
FUZZING_HOOKS = """
import os
import schemathesis
for form in ("x-protobuf", "x-ndjson", "vnd.apache.arrow.stream"):
    schemathesis.serializer.alias(f"application/{form}", "application/octet-stream")

@schemathesis.hook
def before_call(context, case, kwargs):
    # Generated keys repeat, and a repeated key is refused before the body is used.
    if (case.headers or {}).get("Idempotency-Key"):
        case.headers["Idempotency-Key"] = case.id
    if case.path.endswith("/points") and case.media_type == "application/json":
        case.query = {}  # Parameters are for text, and likewise refused first.
    if case.path.endswith("/dry-run") and "COLONNADE_FUZZ_EXAMPLES" not in os.environ:
        case.query = {"pages": "none"}  # The rules are read, but no process takes seconds to start.
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = "--api-key", KEY, "--max-streams", "64", "--max-body", "4MB", "--idle-after", "0s"
    with Server(tmp_path_factory.mktemp("clients"), *flags) as server:
        yield server


@pytest.fixture
def client(server):
    with Client(server.url, KEY) as client:
        yield client


def test_scores_and_history_come_back_typed(client):
    name, expected = 'a/b{c="温度"}', detected(TIMES, VALUES)
    moments = [datetime.fromtimestamp(time, UTC) for time in TIMES.tolist()]
    points = client.score(name, VALUES[:500], moments[:500])
    points += client.score(name, VALUES[500:1000].tolist(), TIMES[500:1000].astype("M8[s]"))
    table = client.score_many([name] * 500, VALUES[1000:], TIMES[1000:])
    assert scores_of([*map(vars, points), *table.to_pylist()]) == expected
    stored = list(client.scores(name))
    assert [(p.timestamp, p.value) for p in stored] == list(zip(moments, VALUES, strict=True))
    assert list(client.scores(name, moments[5], int(TIMES[7]))) == stored[5:7]
    assert list(client.anomalies(name)) == [p for p in reversed(stored) if p.is_anomaly] != []
    (stream,) = client.streams("温度")
    assert (stream.id, stream.points_seen, stream.last_timestamp) == (name, 1500, moments[-1])


def test_a_stream_is_configured_copied_and_deleted(client):
    detector = Detector(device="cpu", seed=3)
    assert client.configure("first", seed=3).settings["seed"] == 3
    client.score("first", VALUES[:50], TIMES[:50])
    detector.score(VALUES[:50], TIMES[:50])
    client.reset("first")
    detector.reset()
    client.put_snapshot("second", client.get_snapshot("first"))
    client.delete("first")
    points = client.score("second", VALUES[50:99], TIMES[50:99])
    assert scores_of(map(vars, points)) == detected(TIMES[50:99], VALUES[50:99], detector)
    with pytest.raises(ServiceError, match="there is no stream 'first'") as refused:
        client.stream("first")
    assert (refused.value.status, refused.value.code) == (404, "no_such_stream")


def test_an_encoder_is_read_from_its_path(client, tmp_path):
    (tmp_path / "not.encoder").write_bytes(b"x")
    with pytest.raises(ServiceError, match="encoder") as refused:
        client.configure("encoded", encoder=str(tmp_path / "not.encoder"))
    assert "base64" not in str(refused.value)


def test_incidents(client):
    times = times_until(900)
    client.score("troubled", [*np.random.default_rng(0).normal(100, 1, 899), 160], times)
    (incident,) = client.incidents("open", "troubled")
    assert (incident.started.timestamp(), incident.ended) == (times[-1], None)


def test_a_wrong_key_is_not_retried(server):
    with Client(server.url, "wrong") as client, pytest.raises(ServiceError, match="API key"):
        client.stream("a")


def test_retries_keep_their_key_and_honour_retry_after(server, monkeypatch):
    """The first reply is lost on its way back, and the second attempt is turned away."""
    send, keys, pauses = httpx.HTTPTransport.handle_request, [], []

    def unreliable(transport, request):
        keys.append(request.headers.get("Idempotency-Key"))
        if len(keys) == 2:
            return httpx.Response(429, headers={"Retry-After": "7"})
        response = send(transport, request)
        if len(keys) == 1:
            response.read()
            raise httpx.ReadError("lost")
        return response

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", unreliable)
    monkeypatch.setattr(connection.time, "sleep", pauses.append)
    with Client(server.url, KEY) as client:
        assert len(client.score("retried", [1, None, {"x": np.float32(2)}])) == 3
        assert len(keys) == 3 and len(set(keys)) == 1
        assert pauses[0] < 1 and pauses[1] >= 7
        assert client.stream("retried").points_seen == 2


def test_retries_end_with_the_cause():
    with socket.socket() as deaf:  # Bound, so that no other program can have the port.
        deaf.bind(("127.0.0.1", 0))
        client = Client(f"http://127.0.0.1:{deaf.getsockname()[1]}", retry_for=0.2)
        with client, pytest.raises(ServiceError, match="cannot reach") as failed:
            client.score("a", [1])
    assert failed.value.status is None


def test_a_websocket_keeps_order_and_is_guarded(server):
    url = server.url.replace("http", "ws") + "/v1/streams/by%2Fsocket/ws"
    with pytest.raises(InvalidStatus, match="401"), connect(url, proxy=None):
        pass
    with connect(url, additional_headers={"Authorization": f"Bearer {KEY}"}, proxy=None) as link:
        for time, value in zip(TIMES[:12].tolist(), VALUES.tolist(), strict=False):
            link.send(json.dumps({"points": [{"timestamp": time, "value": value}]}))
        results = [json.loads(link.recv(60))["results"][0] for _ in range(12)]
        assert scores_of(results) == detected(TIMES[:12], VALUES[:12])
        with pytest.raises(ConnectionClosedError):
            link.send(" " * 4_000_001)
            link.recv(60)


def test_a_relearned_stream_has_a_band_and_a_forecast(client):
    times = TIMES[0] + 300 * np.arange(1000)
    filling = 40 + np.arange(1000) / 100 + np.random.default_rng(0).normal(0, 0.02, 1000)
    client.configure("old disk", model="default")
    with pytest.raises(ServiceError) as refusal:
        client.forecast("old disk")
    assert (refusal.value.status, refusal.value.code) == (409, "no_forecast")
    client.score("old disk", filling[:-1], times[:-1])
    assert client.relearn("old disk").settings["model"] != "default"
    [point] = client.score("old disk", filling[-1:], times[-1:])
    assert point.lower < point.expected < point.upper
    assert next(client.scores("old disk", start=times[-1])).upper == point.upper
    forecast = client.forecast("old disk", "30d", limit=60)
    assert forecast.reaches_limit_at == next(
        p.timestamp for p in forecast.points if p.expected >= 60
    )
    assert all(each.lower <= each.expected <= each.upper for each in forecast.points)
    assert client.forecast("old disk", limit=60).reaches_limit_at is None
    assert 5000 < len(client.forecast("old disk", "365d").points) <= 10_000


def test_a_selection_relearns_a_page_at_a_time(client):
    names = [f'up{{job="{job}",pod="{pod}"}}' for job in ("api", "web") for pod in range(3)]
    for name in names:
        client.configure(name, model="default")
    query = {"match": '{job=~"a.*"}', "limit": 2}
    first = client.request("POST", "/v1/relearn", params=query).json()
    assert first == {"relearned": names[:2], "refused": [], "next_cursor": names[1]}
    assert client.relearn_many('{job="api"}').streams == names[2:3]
    assert client.relearn_many(search='up pod="0"', force=True).streams == names[::3]
    kept = [each.id for each in client.streams("job pod") if each.settings["model"] == "default"]
    assert kept == names[4:]


def test_schemathesis_finds_no_server_error(server, client, tmp_path):
    """COLONNADE_FUZZ_EXAMPLES=200 runs the long version."""
    examples = os.environ.get("COLONNADE_FUZZ_EXAMPLES")
    checks = "not_a_server_error,response_schema_conformance,content_type_conformance"
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
    command += ["--header", f"Authorization: Bearer {KEY}", "--checks", checks, "--seed", "0"]
    command += ["--max-examples", examples or "8", "--suppress-health-check", "all"]
    command += [] if examples else ["--phases", "examples,coverage,fuzzing"]
    (tmp_path / "hooks.py").write_text(FUZZING_HOOKS)
    environment = os.environ | {"SCHEMATHESIS_HOOKS": "hooks"}
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    print(run.stdout)
    assert run.returncode == 0, run.stderr
    assert "passed" in run.stdout and "Traceback" not in server.log.read_text()
