"""A stream that a release stored keeps its settings, history, incidents, marks and rhythm.

support/rhythms.py made the fixtures, under each release's own code. Leave them as they are.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from colonnade import Detector, DetectorSet
from support.fleet import colonnade, incidents, path_of
from support.formats import cut_to, serving_then
from support.rhythms import DAY, REPEAT, STOPPED, STREAMS, TABLE, TIMES, WRONG, digest, send

ARCHIVES = sorted((Path(__file__).parent / "rhythms").iterdir())


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name[0])
def stored(request, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def verdict(statuses, alerts):
    """What the points after the stop were found to be."""
    return set(statuses), (STOPPED + np.flatnonzero(alerts)).tolist()


SOUND = {"ok"}, [WRONG]  # No warm-up, no false alert, and the value that is wrong for its hour.


@pytest.mark.parametrize("form", ["folder", "backup"])
def test_a_server_keeps_all_and_goes_on(stored, form):
    held, folder = json.loads((stored / "held.json").read_text()), stored
    if form == "backup":
        folder = stored / "restored"
        done = colonnade("restore", stored / "backup.tar", "--data-dir", folder / "data")
        assert done.exit_code == 0
        (folder / "rules.yaml").write_text("{}")
    found = {}
    with serving_then(folder) as http:
        for stream, settings in held["settings"].items():
            # Version 0.1.0 kept a window's pause in this setting.
            settings |= {"algorithm": 2, "learning": stream != "frozen"}
            assert cut_to(http.get(path_of(stream)).json()["settings"], settings) == settings
        for one in held["incidents"]:
            del one["summary"]
        assert cut_to(incidents(http, limit=1000), held["incidents"]) == held["incidents"]
        for stream in held["history"]:
            found[stream] = send(http, stream, STOPPED, STOPPED + DAY)
    with serving_then(folder) as http:  # It replays both releases' points.
        for stream, known in held["history"].items():
            assert digest(http, stream, known["keys"]) == known
            results = found[stream] + send(http, stream, STOPPED + DAY, WRONG + 1)
            found[stream] = verdict(
                *zip(*((r["status"], r["is_anomaly"]) for r in results), strict=True)
            )
    assert found == dict.fromkeys(held["history"], SOUND)


@pytest.mark.parametrize("stream", ["plain", "fields"])
def test_a_saved_detector_goes_on(stored, stream):
    detector = Detector.load(stored / f"{stream}.safetensors", device="cpu")
    settings = json.loads((stored / "held.json").read_text())["settings"][stream] | {"algorithm": 2}
    assert cut_to(detector.settings.model_dump(mode="json"), settings) == settings
    result = detector.score(STREAMS[stream][STOPPED:], TIMES[STOPPED:])
    assert verdict(result.status.tolist(), result.is_anomaly) == SOUND


def test_a_saved_set_goes_on(stored):
    if not (stored / "set.zip").exists():
        pytest.skip("format 1 had none")
    result = DetectorSet.load(stored / "set.zip", device="cpu").score(
        TABLE[STOPPED:], TIMES[STOPPED:]
    )
    for column in range(2):
        assert verdict(result[column].status.tolist(), result[column].is_anomaly) == SOUND


def test_an_old_mark_can_be_taken_back(stored):
    if "marked" not in json.loads((stored / "held.json").read_text())["history"]:
        pytest.skip("format 1 had none")
    with serving_then(stored) as http:
        (own,) = (one for one in incidents(http, stream="marked") if one["feedback"])
        http.delete(f"/v1/incidents/{own['id']}/feedback").raise_for_status()
        assert send(http, "marked", STOPPED, REPEAT + 1)[-1]["is_anomaly"]
