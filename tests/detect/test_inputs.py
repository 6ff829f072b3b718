"""Awkward input gets a defined result or a clear error, and never damages a model."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colonnade import Detector
from colonnade.service.detect import snapshot

VALUES = 50 + 10 * np.sin(np.arange(900) / 8) + np.random.default_rng(0).normal(0, 0.3, 900)
TIMES = 1_770_000_000 + 60 * np.arange(900)


def fresh(**options):
    return Detector(device="cpu", **options)


def state_of(detector, folder):
    detector.save(folder / "state")
    return (folder / "state").read_bytes()


@pytest.mark.parametrize("hole", [np.nan, np.inf, -np.inf, None, pd.NA])
def test_a_missing_value_leaves_the_model_untouched(hole, tmp_path):
    detector = fresh()
    detector.score(VALUES)
    before = state_of(detector, tmp_path)
    result = detector.score([hole, hole])
    assert result.status.tolist() == ["missing", "missing"]
    assert np.isnan([result.anomaly_score, result.raw_score, result.expected]).all()
    assert not result.is_anomaly.any()
    assert state_of(detector, tmp_path) == before


@pytest.mark.parametrize("empty", [[], np.zeros(0), np.zeros((0, 3)), pd.Series([], dtype=float)])
def test_an_empty_batch_gives_an_empty_result(empty):
    detector = fresh()
    assert len(detector.score(empty)) == detector.points_seen == 0


@pytest.mark.parametrize(
    ("values", "times", "message"),
    [
        (np.zeros((2, 2, 2)), None, "1-D, or 2-D"),
        (5.0, None, "1-D, or 2-D"),
        ([[1, 2], [3]], None, "different lengths"),
        (["a", "b"], None, "must be numbers"),
        ([1j], None, "real numbers"),
        ([1, 2], [1], "2 values"),
        ([1], [1_770_000_000_000], "milliseconds"),
        ([1], ["yesterday"], "yesterday"),
        (pd.DataFrame({"at": ["2026-01-01 00:00:00"], "a": [1]}), [5], "'at' holds times"),
        (pd.DataFrame({"at": pd.to_datetime([0]), "to": ["2026-01-01"]}), None, "both hold times"),
        ({"a": [1]}, "when", "'when', but there are"),
        ([{"timestamp": "2026-01-01T00:00:00Z", "value": 1}], None, "'timestamp' holds times"),
        ({"a": 1.0, "b": 2.0}, None, "a lone point goes in a list"),
        ({"a": [1], "b": [1, 2]}, None, "equal lengths"),
        ([{"bits": [-1]}], None, "whole numbers"),
        ({f"f{index}": [0] for index in range(1025)}, None, "1,024 fields"),
    ],
)
def test_a_refused_batch_changes_nothing(values, times, message, tmp_path):
    detector = fresh()
    detector.score(VALUES[:50])
    before = state_of(detector, tmp_path)
    with pytest.raises(ValueError, match=message):
        detector.score(values, times)
    assert state_of(detector, tmp_path) == before


def test_dates_are_labels_where_the_fields_are_chosen():
    assert fresh(fields=["release"]).score({"release": ["2026-01-01"]}).status[0] == "warming_up"


def test_a_setting_may_be_a_numpy_scalar():
    detector = fresh(seed=np.int64(3))
    detector.configure(learning=np.False_)
    assert (detector.settings.seed, detector.settings.learning) == (3, False)


def test_an_array_keeps_its_number_of_columns(tmp_path):
    detector = fresh()
    detector.score(np.zeros((5, 3)))
    detector.save(tmp_path / "state")
    detector = Detector.load(tmp_path / "state", device="cpu")
    for values in (np.zeros((5, 2)), np.zeros((5, 4)), np.zeros(5)):
        with pytest.raises(ValueError, match="earlier calls had 3"):
            detector.score(values)


@pytest.mark.parametrize("level", [0.0, 7.1, -1e308])
def test_a_constant_stream_is_silent_until_it_moves(level):
    result = fresh().score([level] * 1000 + [1.0])
    assert np.flatnonzero(result.is_anomaly).tolist() == [1000]


@pytest.mark.parametrize("row", [0, 1, 50, 2000])
@pytest.mark.parametrize("wild", [1e308, -1e308, 1e30])
def test_a_wild_value_does_not_deafen_a_stream(row, wild):
    values = np.random.default_rng(1).normal(100, 1, 7100)
    values[row], values[7050] = wild, 112
    result = fresh().score(values, 60 * np.arange(7100))
    assert result.is_anomaly[7050]
    assert result.is_anomaly.sum() <= 3


@settings(max_examples=30)
@given(
    st.lists(st.floats(), min_size=1, max_size=12),
    st.lists(st.sampled_from([0, 1e-6, 15, -300, 1e8]), min_size=1, max_size=3),
    st.integers(0, 400),
)
def test_any_numbers_at_any_times_give_scores_in_range(tmp_path_factory, cycle, gaps, calm):
    values = np.concatenate([VALUES[:calm], np.resize(np.repeat(cycle, 1 + calm % 40), 500)])
    detector, path = fresh(), tmp_path_factory.mktemp("any") / "state"
    result = detector.score(values, np.cumsum(np.resize(gaps, len(values))))
    scored = np.isfinite(values)
    assert ((result.anomaly_score[scored] >= 0) & (result.anomaly_score[scored] <= 1)).all()
    assert np.isfinite(result.expected[scored]).all()
    detector.save(path)
    assert Detector.load(path, device="cpu").points_seen == scored.sum()


def test_every_spelling_of_a_time_means_the_same():
    index = pd.to_datetime(TIMES, unit="s", utc=True)
    expected = fresh().score(VALUES, TIMES).anomaly_score
    spellings = (
        TIMES.astype("datetime64[s]"),
        index.tz_convert("Asia/Tokyo"),
        pd.Series(index),
        list(index.to_pydatetime()),
        np.fromiter(TIMES, object),
        np.fromiter(TIMES.astype("datetime64[s]"), object),
        [moment.isoformat() for moment in index],
    )
    for times in spellings:
        np.testing.assert_equal(fresh().score(VALUES, times).anomaly_score, expected)
    np.testing.assert_equal(fresh().score(pd.Series(VALUES, index)).anomaly_score, expected)


def test_a_jump_after_a_reset_or_a_long_gap_is_no_anomaly():
    values = np.concatenate([VALUES[:865], VALUES[38:70]])
    assert fresh().score(values, TIMES[: len(values)]).is_anomaly[865]
    late = TIMES[: len(values)] + 7200 * (np.arange(len(values)) >= 865)
    assert not fresh().score(values, late).is_anomaly.any()
    detector = fresh()
    detector.score(values[:865])
    detector.reset()
    assert not detector.score(values[865:]).is_anomaly.any()


def test_a_damaged_or_newer_snapshot_is_refused(tmp_path, monkeypatch):
    detector, path = fresh(), tmp_path / "state"
    detector.score(VALUES)
    sound = state_of(detector, tmp_path)
    flipped = bytearray(sound)
    flipped[len(sound) // 2] ^= 1
    for damaged in (b"", sound[:-9], bytes(flipped)):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            Detector.load(path, device="cpu")
    path.write_bytes(sound)
    monkeypatch.setattr(snapshot, "ALGORITHM", 0)
    with pytest.raises(ValueError, match="upgrade Colonnade"):
        Detector.load(path, device="cpu")


def test_a_closed_detector_says_so():
    detector = fresh()
    detector.close()
    detector.close()
    with pytest.raises(ValueError, match="closed"):
        detector.score(VALUES)
