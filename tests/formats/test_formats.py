"""What a release stored, every later one opens whole, and goes on with.

If this fails, the change breaks users' data. Mend the code, and leave the fixtures as they are.
These have every kind of row and file, and an hour of data. test_rhythms.py has weeks.
"""

import json
import lzma
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from colonnade import Detector, DetectorSet, Region
from colonnade.service.store.folder import FORMAT
from support.fleet import colonnade, stream_ids
from support.formats import continue_archives, cut_to, score, send, serving_then
from support.server import eventually, serving

HERE = Path(__file__).parent
FIXTURES = sorted((HERE / "fixtures").iterdir())
pytestmark = pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
on_each_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
)
# Of the points that follow: the end of the fault that spans the stop, a missing one, and a fault.
CALM, MISSING, FAULT = 5, 9, 75


def scores_as_today(fixture):
    return int(fixture.name) == FORMAT


def assert_reply(http, exchange):
    recorded = dict(exchange["reply"] or {})
    recorded.pop("next_cursor", None)  # It is opaque,
    for incident in recorded.get("incidents", ()):
        incident.pop("summary", None)  # and this is worded anew each time that it is read.
    assert cut_to(send(http, exchange["request"]) or {}, recorded) == recorded


def assert_whole(http, fixture):
    for exchange in json.loads(lzma.decompress((fixture / "backup.json.xz").read_bytes())):
        assert_reply(http, exchange)


def assert_judged(statuses, alerts, ongoing):
    assert {status for row, status in enumerate(statuses) if row != MISSING} == {"ok"}
    assert not any(alerts[CALM:FAULT]) and not any(ongoing[CALM:FAULT])
    assert ongoing[FAULT]


def assert_continues(http, fixture):
    recorded = json.loads((fixture / "service.json").read_text())
    retry, cpu, pump, counters, rates, *reads = exchanges = recorded["exchanges"]
    if scores_as_today(fixture):
        for exchange in exchanges:
            assert_reply(http, exchange)
        eventually(lambda: len(http.told) >= len(recorded["told"]))
        assert cut_to(http.told, recorded["told"]) == recorded["told"]
        return
    assert_reply(http, retry)
    for write in (cpu, pump):
        results = send(http, write["request"])["results"]
        assert_judged(
            *([one[key] for one in results] for key in ("status", "is_anomaly", "ongoing"))
        )
    send(http, counters["request"])
    found, known = send(http, rates["request"])["results"], rates["reply"]["results"]
    assert [one["value"] for one in found] == [one["value"] for one in known]
    for read in reads:
        if read["request"]["url"] != "/v1/anomalies":
            assert_reply(http, read)
    undelivered = recorded["told"][:2]
    eventually(lambda: len(http.told) >= 2)
    assert cut_to(http.told[:2], undelivered) == undelivered


@on_each_device
def test_a_data_folder_is_whole_and_continues(fixture, device, tmp_path):
    with serving_then(shutil.copytree(fixture, tmp_path / "copy"), device) as http:
        assert_whole(http, fixture)
        assert_continues(http, fixture)


def test_a_backup_is_whole_and_continues(fixture, tmp_path):
    backup = fixture / "backup.tar.xz"
    assert colonnade("restore", backup, "--data-dir", tmp_path / "data").exit_code == 0
    shutil.copy(fixture / "rules.yaml", tmp_path)
    with serving_then(tmp_path) as http:
        assert_whole(http, fixture)
        assert_continues(http, fixture)


def test_an_empty_backup_restores(fixture, tmp_path):
    backup = fixture / "empty-backup.tar.xz"
    assert colonnade("restore", backup, "--data-dir", tmp_path / "data").exit_code == 0
    with serving(tmp_path) as http:
        assert stream_ids(http) == []


def test_a_kill_during_conversion_loses_nothing(fixture, tmp_path):
    """COLONNADE_KILL_ROUNDS=1000 kills it at every step."""
    if int(fixture.name) == FORMAT:
        pytest.skip("it needs no conversion")
    rounds = os.environ.get("COLONNADE_KILL_ROUNDS", "3")
    subprocess.run([sys.executable, HERE / "killed.py", fixture, tmp_path, rounds], check=True)
    copies = list(tmp_path.iterdir())
    assert len(copies) >= 3
    for copy in copies:
        with serving_then(copy) as http:
            assert_whole(http, fixture)
            assert_continues(http, fixture)


@on_each_device
@pytest.mark.parametrize("name", ["metric", "encoded"])
def test_a_saved_detector_continues(fixture, device, name):
    recorded = json.loads((fixture / f"{name}.json").read_text())
    detector = Detector.load(fixture / f"{name}.safetensors", device=device)
    assert (detector.settings.seed, detector.points_seen) == (7, 640)
    if scores_as_today(fixture):
        assert score(detector, **recorded["given"]) == recorded["results"]
    else:
        given = recorded["given"]
        result = detector.score(given["values"], np.array(given["timestamps"]))
        assert_judged(result.status, result.is_anomaly, result.ongoing)


def test_a_learned_encoder_serves_a_new_stream(fixture):
    encoder = Detector.load(fixture / "encoded.safetensors", device="cpu").settings.encoder
    cycle = [{"flow": 50 + step % 4, "heat": 50 - step % 4} for step in range(200)]
    result = Detector(device="cpu", encoder=encoder).score(cycle)
    assert result.raw_score[0] == 1 and result.raw_score[-20:].mean() < 0.5


def test_a_saved_set_and_region_continue(fixture):
    if fixture.name == "1":
        pytest.skip("format 1 had neither")
    recorded = json.loads((fixture / "archives.json").read_text())
    region = Region.load(fixture / "region.zip", "cpu")
    found = continue_archives(
        DetectorSet.load(fixture / "set.zip", device="cpu"), region, **recorded["given"]
    )
    assert found["active_cells"] == recorded["results"]["active_cells"]
    if scores_as_today(fixture):
        assert found == recorded["results"]
    else:
        scores = np.array(found["anomaly_score"])  # Its missing point is a zero.
        assert (scores[FAULT] >= 0.8).all() and (scores[CALM:MISSING] < 0.5).all()
