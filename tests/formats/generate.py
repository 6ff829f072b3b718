"""Writes a fixture of today's stored formats, from generated data, into a new folder:

    PYTHONPATH=tests python tests/formats/generate.py tests/formats/fixtures/VERSION

Add one with each release that changes a format or the detector. Never remake a released one.
What must follow is recorded from a server and detectors that were never stopped or saved.
"""

import json
import lzma
import shutil
import sys
import tempfile
from base64 import b64encode
from functools import partial
from pathlib import Path

import numpy as np

from colonnade import Detector, DetectorSet, Region
from colonnade.service.detect.learned.encoder import LearnedEncoder
from support.fleet import incidents, path_of, stream_ids
from support.formats import CYCLE, NOW, continue_archives, score, send, serving_then
from support.remote_write import HEADERS, body, series
from support.server import eventually

RULES = """\
notify:
  - webhook: http://receiver.invalid/incidents
    headers: {X-Team: shop}
dashboard_url: http://localhost
backfill_age: 15m
rules:
  - match: '{__name__=~"go_.*"}'
    keep: false
  - match: orders
    counter: true
    drop_labels: [pod]
    merge: sum
  - stream: cpu*
    settings: {sensitivity: high, time_zone: Europe/Paris}
    resolve_after: 2m
    silence_after: 1h
    labels: {severity: page}
"""
# Steps at which the models are saved, the log is compacted, the server stops, and all ends.
SAVED, COMPACTED, STOPPED, LAST = 200, 400, 640, 720
STEP_SECONDS = 5
TIMES = (NOW + STEP_SECONDS * (np.arange(LAST) - STOPPED)).tolist()


def metric(seed):
    """A noisy cycle with a missing point, a fault that spans the stop, and a later one."""
    noise = np.random.default_rng(seed).normal(0, 0.5, LAST)
    values = (50 + 5 * np.sin(np.arange(LAST) * np.pi / 6) + noise).round(2)
    values[STOPPED - 2 : STOPPED + 2] += 200
    values[LAST - 5] -= 900
    return [None if step == STOPPED + 9 else value for step, value in enumerate(values.tolist())]


CPU = metric(0)
PUMP = [{"flow": flow, "heat": heat} for flow, heat in zip(metric(1), metric(2), strict=True)]
MODES = [row | {"mode": "ab"[step // 6 % 2]} for step, row in enumerate(PUMP)]


def request(method, url, **arguments):
    return {"method": method, "url": url, **arguments}


def points(stream, values, first, stop):
    given = [{"timestamp": TIMES[step], "value": values[step]} for step in range(first, stop)]
    key = {"Idempotency-Key": f"{stream}-{first}"}
    return request("POST", f"{path_of(stream)}/points", json={"points": given}, headers=key)


def writes(first, stop):
    samples = [(1000 * TIMES[step], 7.0 * (step % 500) + step % 3) for step in range(first, stop)]
    pods = body(*(series({"__name__": "orders", "pod": pod}, *samples) for pod in "ab"))
    return [
        points("cpu", CPU, first, stop),
        points("pump", MODES, first, stop),
        request("POST", "/api/v1/write", base64=b64encode(pods).decode(), headers=HEADERS),
    ]


def fill(http):
    """Leaves snapshots, chunks, changes, a log, receipts, counters and an open incident."""
    upkeep = http.app.state.core.upkeep

    def run(*requests):
        for one in requests:
            send(http, one)

    run(*writes(0, SAVED))
    http.portal.call(upkeep.save, ["cpu", "pump"])
    run(*writes(SAVED, COMPACTED))
    http.portal.call(upkeep.compact)
    run(request("PUT", path_of("cpu"), json={"hold_off": 10}))
    run(request("POST", f"{path_of('pump')}/reset"))
    run(*writes(COMPACTED, STOPPED - 10))
    run(request("POST", "/v1/maintenance", json={"streams": ["orders"], "duration": "1h"}))
    run(*writes(STOPPED - 10, STOPPED))
    (incident,) = incidents(http, stream="cpu", status="open")
    assert incident["notified"]
    run(request("POST", f"/v1/incidents/{incident['id']}/acknowledge", json={"note": "Looking."}))
    (incident, *_) = incidents(http, stream="pump")
    run(request("POST", f"/v1/incidents/{incident['id']}/feedback", json={"expected": True}))


def follow(http):
    requests = [
        points("cpu", CPU, STOPPED - 10, STOPPED),  # A retry, answered from its receipt.
        *writes(STOPPED, LAST),
        request("GET", f"{path_of('orders')}/scores", params={"start": NOW}),
        *(request("GET", f"{path_of(s)}/scores", params={"limit": 3}) for s in stream_ids(http)),
        request("GET", "/v1/anomalies"),
        request("GET", "/v1/maintenance"),
    ]
    return [{"request": one, "reply": send(http, one)} for one in requests]


def make_service(target, scratch):
    for folder in (target, scratch):
        (folder / "rules.yaml").write_text(RULES)
    with serving_then(target, webhook_status=503) as http:
        (target / "empty-backup.tar.xz").write_bytes(lzma.compress(http.get("/v1/backup").content))
        fill(http)
    shutil.rmtree(target / "data/scratch")
    with serving_then(scratch) as http:
        fill(http)
        exchanges = follow(http)
        read = partial(http.portal.call, http.app.state.core.follower.read)
        eventually(lambda: not read(lambda db: db.execute("SELECT 1 FROM fleet_outbox").fetchall()))
    told = [{key: value for key, value in one.items() if key != "summary"} for one in http.told]
    (target / "service.json").write_text(json.dumps({"exchanges": exchanges, "told": told}) + "\n")


def make_backup(target, scratch):
    """Of the state that `make_service` leaves, so service.json says how this continues too."""
    (scratch / "rules.yaml").write_text(RULES)
    with serving_then(scratch, webhook_status=503) as http:
        fill(http)
        (target / "backup.tar.xz").write_bytes(lzma.compress(http.get("/v1/backup").content))
        paths = [f"{path_of(stream)}/scores" for stream in stream_ids(http)]
        reads = [request("GET", path) for path in (*paths, "/v1/anomalies", "/v1/incidents")]
        held = [{"request": one, "reply": send(http, one)} for one in reads]
    (target / "backup.json.xz").write_bytes(lzma.compress(json.dumps(held).encode()))


def make_detectors(target):
    weights = np.random.default_rng(0).integers(-127, 128, (2, 128), np.int8)
    centre, scale, bias = np.full(2, 50.0), np.full(2, 4.0), np.zeros(128, np.int32)
    encoder = LearnedEncoder(("flow", "heat"), 20, centre, scale, weights, bias).to_bytes()
    for name, values, settings in (("metric", CPU, {}), ("encoded", PUMP, {"encoder": encoder})):
        detector = Detector(device="cpu", seed=7, **settings)
        score(detector, values[:STOPPED], TIMES[:STOPPED])
        detector.save(target / f"{name}.safetensors")
        given = {"values": values[STOPPED:], "timestamps": TIMES[STOPPED:]}
        record = {"given": given, "results": score(detector, **given)}
        (target / f"{name}.json").write_text(json.dumps(record) + "\n")


def make_archives(target):
    table = np.array([metric(3), metric(4)], float).T
    detectors = DetectorSet(device="cpu", seed=7)
    detectors.score(table[:STOPPED], np.array(TIMES[:STOPPED]))
    detectors.save(target / "set.zip")
    region = Region("compact", streams=2, device="cpu")
    region.run(CYCLE)
    region.save(target / "region.zip")
    given = {"table": np.nan_to_num(table[STOPPED:]).tolist(), "timestamps": TIMES[STOPPED:]}
    record = {"given": given, "results": continue_archives(detectors, region, **given)}
    (target / "archives.json").write_text(json.dumps(record) + "\n")


if __name__ == "__main__":
    fixture = Path(sys.argv[1])
    fixture.mkdir(parents=True)
    for make in (make_service, make_backup):
        with tempfile.TemporaryDirectory() as temporary:
            make(fixture, Path(temporary))
    make_detectors(fixture)
    make_archives(fixture)
