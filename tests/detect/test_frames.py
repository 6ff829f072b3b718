"""Every kind of data frame, in any order of rows and columns, gives what plain arrays give."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colonnade import Detector, DetectorSet
from support.frames import KINDS, assert_same_results

TIMES = (1_770_000_000 + 300 * np.arange(260)).astype("datetime64[s]").astype("datetime64[us]")


def readings(rng):
    columns = {name: rng.normal(10 * n, 1, len(TIMES)) for n, name in enumerate("abc")}
    columns["b"][230] += 40
    columns["c"][rng.integers(len(TIMES), size=9)] = np.nan
    return columns


def jumbled(columns, rng, kind, rows):
    names = rng.permutation(list(columns))
    return KINDS[kind](pa.table({n: pa.array(columns[n][rows], from_pandas=True) for n in names}))


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.sampled_from(list(KINDS)), st.sampled_from(list(KINDS)))
def test_a_wide_frame_in_any_order_equals_a_detector(seed, first_kind, second_kind):
    rng = np.random.default_rng(seed)
    columns = readings(rng)
    state = rng.choice(np.array(["idle", "busy", None]), len(TIMES))
    together = Detector(device="cpu").score(columns | {"state": state}, TIMES)
    alone = {name: Detector(device="cpu").score(columns[name], TIMES) for name in columns}
    assert alone["b"].is_anomaly[230]

    detector, detectors = Detector(device="cpu"), DetectorSet(device="cpu")
    halves = rng.permutation(120), np.arange(259, 119, -1)
    for kind, rows in zip((first_kind, second_kind), halves, strict=True):
        timed = columns | {"at": TIMES}
        result = detector.score(jumbled(timed | {"state": state}, rng, kind, rows))
        assert_same_results(result, together, rows)
        places = [together.fields.index(name) for name in result.fields]
        np.testing.assert_array_equal(result.contributions, together.contributions[rows][:, places])
        results = detectors.score(jumbled(timed, rng, kind, rows))
        assert sorted(results.streams) == list("abc")
        for name in results:
            assert_same_results(results[name], alone[name], rows)


def test_a_series_is_scored_in_order_of_time_and_answered_as_given():
    rng = np.random.default_rng(0)
    series = pd.Series(readings(rng)["b"], TIMES)
    expected = Detector(device="cpu").score(series)
    for rows in (np.arange(260)[::-1], rng.permutation(260)):
        result = Detector(device="cpu").score(series.iloc[rows])
        assert_same_results(result, expected, rows)
        assert result.to_frame().query("is_anomaly").index[-1] == TIMES[230]


def test_each_column_of_a_set_may_have_its_own_order():
    rng = np.random.default_rng(0)
    values, rows = readings(rng)["b"], np.c_[np.arange(260), rng.permutation(260)]
    results = DetectorSet(device="cpu").score(values[rows], TIMES[rows])
    assert_same_results(results[1], results[0], rows[:, 1])


def test_the_times_may_be_a_column_in_any_form():
    values = readings(np.random.default_rng(0))["b"]
    expected = Detector(device="cpu").score({"b": values}, TIMES)
    seconds, zoned = (
        TIMES.view(np.int64) // 10**6,
        pa.array(TIMES, pa.timestamp("us", "Asia/Tokyo")),
    )
    for name, column, timestamps in (
        ("at", zoned, None),
        ("at", TIMES.astype(str), None),
        ("Timestamp", seconds, None),
        ("t", seconds, "t"),
        ("at", zoned, seconds),
    ):
        for make in KINDS.values():
            frame = make(pa.table({"b": values, name: column}))
            assert_same_results(Detector(device="cpu").score(frame, timestamps), expected)


def test_a_null_among_encoded_categories_is_missing():
    state = pa.array(["up", None, "down"]).dictionary_encode()
    for make in KINDS.values():
        result = Detector(device="cpu").score(make(pa.table({"state": state})))
        assert result.status[1] == "missing"


@pytest.mark.parametrize("name", ["label", "is_anomaly", "Ground Truth"])
def test_a_label_is_not_scored_unless_it_is_asked_for(name):
    columns = readings(np.random.default_rng(0))
    frame = pd.DataFrame(columns | {name: np.arange(260) == 150})
    for values in (frame, frame.to_dict("records")):
        with pytest.warns(UserWarning, match="taken for a label"):
            result = Detector(device="cpu").score(values)
        assert_same_results(result, Detector(device="cpu").score(columns))
    with pytest.warns(UserWarning, match="taken for a label"):
        assert DetectorSet(device="cpu").score(frame).streams == ("a", "b", "c")
    assert name in Detector(device="cpu", categories=[name]).score(frame).fields


def test_a_long_table_is_sent_to_score_table():
    wide = pd.DataFrame(readings(np.random.default_rng(0)), pd.Index(TIMES, name="at"))
    long = wide.reset_index().melt("at", var_name="probe")
    numbered = long.assign(probe=long["probe"].map(ord))
    uneven = numbered.assign(at=long["at"] + pd.to_timedelta(long.index, "ms"))
    indexed = long.set_index(["probe", "at"])
    for table in (long, numbered, uneven.rename(columns={"probe": "probe_id"}), indexed):
        with pytest.raises(ValueError, match="score_table"):
            DetectorSet(device="cpu").score(table)
