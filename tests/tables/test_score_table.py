"""Each stream of a long table is scored exactly as a Detector would score it."""

import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colonnade import Detector, score_table
from colonnade.service.detect.results import ScoredPoint
from colonnade.service.tables import columns, grouping, results, scoring
from support.frames import KINDS, as_pandas, long_table
from support.models import DEVICES

RESULTS = [*ScoredPoint._fields, "alert_flags"]


@pytest.fixture(autouse=True, scope="module")
def small_parts():
    """So that a small table is cut into slices, waves and rectangles as a large one is."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(columns, "SLICE_ROWS", 300)
        patch.setattr(results, "SLICE_ROWS", 400)
        patch.setattr(grouping, "_LEAST_ROWS", 100)
        patch.setattr(scoring, "_STREAMS_A_CORE", 2)
        patch.setattr(scoring, "_HOST_CELLS", 500)
        yield


def assert_as_alone(scored, value, stream="sensor", **options):
    for _, own in as_pandas(scored).groupby(stream, observed=True):
        alone = Detector(device="cpu", **options).score(own[value], own["timestamp"]).to_frame()
        for name in alone:
            np.testing.assert_array_equal(own[name], alone[name], name)


@pytest.mark.parametrize("device", DEVICES)
@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 1000),
    lengths=st.lists(st.sampled_from([1, 2, 60, 140, 141, 300]), min_size=1, max_size=7),
    kind=st.sampled_from(list(KINDS)),
    value=st.sampled_from(["value", ["value"], ["state", "value", "load"]]),
)
def test_a_long_table_in_any_order_equals_a_detector(device, seed, lengths, kind, value):
    table = long_table(lengths, seed)
    table = table.select(np.random.default_rng(seed).permutation(table.column_names).tolist())
    scored = score_table(KINDS[kind](table), value=value, device=device, seed=seed)
    for name in ("sensor", "load"):
        assert as_pandas(scored)[name].tolist() == table[name].to_pylist()
    assert_as_alone(scored, value, seed=seed)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([3, 500, 1 << 62]), st.integers(0, 400))
def test_rows_are_sorted_by_stream_time_and_value(seed, span, count):
    rng = np.random.default_rng(seed)
    streams, times = rng.integers(-1, 3, count, np.int32), rng.integers(-span, span, count)
    times[: seed % 2] = 1 << 60  # One far from the rest crowds them into a bucket.
    values = np.c_[rng.integers(-2, 2, count), rng.normal(size=count)].T.copy()
    order = grouping.group_rows(columns.Rows(list("abc"), streams, times, values, ()), [0, 1]).order
    assert (
        order.tolist() == np.lexsort((*values[::-1], times, streams))[sum(streams < 0) :].tolist()
    )


def test_the_same_kind_of_frame_comes_back():
    table = long_table([150, 20])
    frame = table.to_pandas().set_index(np.arange(170) // 2)
    scored = score_table(frame, device="cpu")
    assert scored.index.equals(frame.index) and list(scored) == [*frame, *RESULTS]
    assert scored.query("is_anomaly")["sensor"].tolist() == ["s0"] and len(frame.columns) == 5
    assert isinstance(score_table(table, device="cpu"), pa.Table)
    polars = score_table(pl.from_arrow(table), device="cpu")
    assert polars.filter(pl.col("anomaly_score") > 2).is_empty() and polars["value"].has_nulls()
    for make in (KINDS["arrow"], KINDS["pandas"], KINDS["polars"]):
        assert list(as_pandas(score_table(make(table[:0]), device="cpu")))[5:] == RESULTS


def test_rows_that_share_a_time_give_the_same_results_in_any_order():
    frame = long_table([200, 200]).to_pandas()
    frame["timestamp"] = frame["timestamp"].dt.floor("h")
    for value in ("load", ["value", "load"]):
        first = score_table(frame, value=value, device="cpu")
        flipped = value if isinstance(value, str) else value[::-1]
        second = score_table(frame[::-1], value=flipped, device="cpu")
        pd.testing.assert_frame_equal(first[RESULTS], second[RESULTS][::-1])


def test_every_spelling_of_the_columns_means_the_same():
    frame = long_table([130, 120, 5]).to_pandas()
    frame["value"] = frame["value"].round(3)
    expected = score_table(frame, device="cpu")[RESULTS].reset_index(drop=True)
    number, times = frame["sensor"].str[1:].astype(int), frame["timestamp"]
    for table, roles in (
        (frame.assign(sensor=number), {}),
        (frame.assign(sensor=number + 1e15), {}),
        (frame.assign(sensor=[uuid.UUID(int=n) for n in number]), {}),
        (frame.astype({"sensor": pd.CategoricalDtype(["s2", "unused", "s1", "s0"])}), {}),
        (frame.assign(a=number // 2, b=np.where(number % 2, "x", None)), {"stream": ["a", "b"]}),
        (frame.assign(timestamp=times.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")), {}),
        (frame.assign(timestamp=times.astype(str)), {}),
        (frame.assign(timestamp=times.dt.to_period("s")), {}),
        (frame.assign(timestamp=times.astype("M8[s]").astype(int)), {}),
        (frame.assign(value=[Decimal(str(v)) if v == v else None for v in frame["value"]]), {}),
        (frame.set_index(["sensor", "timestamp"]), {}),
        (frame.set_axis(range(5), axis=1), {"stream": 0, "time": 1, "value": 2}),
    ):
        scored = score_table(table, **roles, device="cpu")[RESULTS].reset_index(drop=True)
        pd.testing.assert_frame_equal(scored, expected, check_exact=True, check_column_type=False)


def test_one_stream_needs_no_name_and_ordered_rows_need_no_times():
    frame = long_table([150]).to_pandas()
    scored = score_table(frame, stream=None, time=None, device="cpu")
    alone = Detector(device="cpu").score(frame["value"].to_numpy())
    np.testing.assert_array_equal(scored["anomaly_score"], alone.anomaly_score)


def test_the_settings_may_name_the_values():
    frame = long_table([150]).to_pandas().assign(code=200)
    options = {"fields": ["load", "value"], "categories": ["code"]}
    assert_as_alone(
        score_table(frame, device="cpu", **options), ["load", "value", "code"], **options
    )


def test_a_row_without_a_name_or_a_time_is_missing():
    frame = long_table([150, 150]).to_pandas()
    frame.loc[:4, "sensor"], frame.loc[5:9, "timestamp"] = None, pd.NaT
    scored = score_table(frame, value="load", device="cpu")
    assert (scored["status"] == "missing").tolist() == [True] * 10 + [False] * 290
    assert_as_alone(scored[10:], "load")


def test_no_column_of_the_table_is_overwritten():
    table = long_table([5]).append_column("status", pa.array(["mine"] * 5))
    for make in KINDS.values():
        twice = as_pandas(score_table(score_table(make(table), device="cpu"), device="cpu"))
        assert set(twice["input_status"]) == {"mine"} and "input_input_status" in twice


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"stream": "probe"}, "stream: there is no column 'probe' among 'sensor', 'timestamp'"),
        ({}, {"value": "sensor"}, "'sensor' is named twice"),
        ({}, {"value": []}, "at least one column"),
        ({}, {"value": "state"}, "'state' holds text"),
        ({}, {"value": "load", "fields": ["value"]}, "leaves out the column 'load'"),
        ({}, {"sensitivty": 1}, "did you mean 'sensitivity'"),
        ({"timestamp": 1.77e12}, {}, "'timestamp': .* not milliseconds"),
        ({"timestamp": "yesterday"}, {}, "'timestamp': .*yesterday"),
        ({"value": pd.Timestamp(0)}, {}, "'value' must be numbers"),
        ({"value": [[1], [2], [3]]}, {}, "not one value a row"),
        ({"sensor": ["a", 1, 2.5]}, {}, "'sensor' must hold one kind of value"),
    ],
)
def test_bad_input_is_refused_by_name(changes, options, message):
    with pytest.raises(ValueError, match=message):
        score_table(long_table([3]).to_pandas().assign(**changes), device="cpu", **options)


def test_an_array_is_no_table():
    with pytest.raises(ValueError, match="must be a data frame, not ndarray"):
        score_table(np.zeros((3, 3)))
