"""Each column of a DetectorSet is scored exactly as a Detector would score it."""

import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest

import colonnade
from colonnade.service.detect import batch
from colonnade.service.detect.results import ScoredPoint
from support.models import DEVICES

TIMES = 1_700_000_000 + 300 * np.arange(400)
VALUES = np.random.default_rng(0).normal(np.sin(TIMES / 5000)[:, None], 0.1, (400, 5))
VALUES[350, 1], VALUES[::17, 2], VALUES[:, 3] = 9, np.nan, np.nan
FRAME = pd.DataFrame(VALUES, pd.to_datetime(TIMES, unit="s"), list("abcde"))


def assert_equal(actual, expected, rows=slice(None)):
    for name in ScoredPoint._fields:
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name)[rows], name)


def alone(column, times=TIMES, **settings):
    return colonnade.Detector(device="cpu", **settings).score(column, times)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("settings", [{"seed": 3}, {"model": "default"}])
def test_each_column_equals_a_detector(monkeypatch, device, settings):
    monkeypatch.setattr(batch, "BLOCK_STREAMS", 2)
    monkeypatch.setattr(batch, "BLOCK_POINTS", 300)
    times = TIMES[:, None] + 3600 * np.arange(5)
    result = colonnade.DetectorSet(device=device, **settings).score(VALUES, times)
    assert result.status.shape == VALUES.shape and result.is_anomaly[350, 1]
    for stream in result:
        assert_equal(result[stream], alone(VALUES[:, stream], times[:, stream], **settings))


def test_named_columns_may_come_go_and_change_places():
    detectors = colonnade.DetectorSet(device="cpu")
    detectors.score(FRAME[["b"]][:200])
    detectors.score(FRAME[["a", "c", "e"]][:200])
    result = detectors.score({name: FRAME[name][200:].tolist() for name in "eb"}, TIMES[200:])
    assert (result.streams, detectors.streams) == (("e", "b"), ("b", "a", "c", "e"))
    for name in "eb":
        assert_equal(result[name], alone(FRAME[name]), slice(200, None))


def test_a_frame_comes_back_as_a_frame():
    frame = FRAME.astype({"c": "Float64"})
    result = colonnade.DetectorSet(device="cpu").score(frame)
    scores = result.to_frame()["anomaly_score"]
    assert scores.index.equals(frame.index) and scores.columns.equals(frame.columns)
    np.testing.assert_array_equal(scores["c"], alone(FRAME["c"]).anomaly_score)
    assert result.to_frame()["ongoing"]["b"].iloc[350] and not result.ongoing[:100].any()


@pytest.mark.parametrize("device", DEVICES)
def test_a_saved_or_pickled_set_carries_on(tmp_path, device):
    detectors = colonnade.DetectorSet(device=device, time_zone="Asia/Tokyo")
    detectors.score(FRAME[:200])
    detectors.configure(direction="up")
    detectors.save(tmp_path / "set")
    copies = (
        colonnade.DetectorSet.load(tmp_path / "set", device="cpu"),
        pickle.loads(pickle.dumps(detectors)),
    )
    expected = detectors.score(FRAME[200:])
    for copy in copies:
        assert copy.settings == detectors.settings
        assert_equal(copy.score(FRAME[200:]), expected)
        assert (
            copy.forecast(3, "a").expected.tolist() == detectors.forecast(3, "a").expected.tolist()
        )


def test_a_damaged_file_is_named(tmp_path):
    detectors, path = colonnade.DetectorSet(device="cpu"), tmp_path / "set"
    detectors.score(VALUES[:20])
    detectors.save(path)
    data = path.read_bytes()
    for damaged in (data[:-100], data[:9000] + bytes([data[9000] ^ 1]) + data[9001:], b""):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="set is not a saved detector-set, or is damaged"):
            colonnade.DetectorSet.load(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.json", '{"format": "colonnade-detector-set", "format_version": 9}')
    with pytest.raises(ValueError, match="newer release"):
        colonnade.DetectorSet.load(path)


def test_bad_input_is_refused_and_changes_nothing():
    detectors = colonnade.DetectorSet(device="cpu")
    assert len(detectors.score(VALUES[:0])) == 0
    for table, times, cause in (
        (VALUES[:, 0], None, "points × streams"),
        (VALUES[:, :2], None, "earlier ones had 5"),
        (FRAME, None, "all have names"),
        (VALUES, TIMES[:3], "400 values"),
        (VALUES, np.zeros((400, 2)), "timestamps has"),
        (FRAME.assign(a="up"), None, "'a' must be numbers"),
        (FRAME.reset_index(), TIMES + 1, "holds times"),
        ({"a": [1], "b": [1, 2]}, None, "equal length"),
    ):
        with pytest.raises(ValueError, match=cause):
            detectors.score(table, times)
    assert_equal(detectors.score(VALUES, TIMES)[0], alone(VALUES[:, 0]))
    detectors.close()
    with pytest.raises(ValueError, match="closed"):
        detectors.score(VALUES)
    with pytest.raises(ValueError, match="one column of numbers"):
        colonnade.DetectorSet(fields=["a"])
    with pytest.raises(MemoryError, match="fewer streams"):
        colonnade.DetectorSet(device="cpu", model="wide").score(np.zeros((1, 100_000)))
