"""`colonnade score` with `--label-column`, `--output` and the checks before `--ray`."""

import csv
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from colonnade import evaluate, score_table
from colonnade.service.cli.main import app
from colonnade.service.cli.score_on_ray import find_columns, with_zoned_times
from colonnade.service.files import ordering
from colonnade.service.files.read_options import ReadError, ReadOptions
from support.frames import long_table

FRAME = long_table([300, 200, 150]).to_pandas().drop(columns=["load", "state"])
POINT = FRAME.groupby("sensor")["timestamp"].rank() - 1
# Two faults are labelled, from two points before. The third is not, and one label is on no fault.
MARKS = (POINT.between(128, 132) & (FRAME["sensor"] != "s2")) | POINT.between(250, 252)


def score(*arguments):
    return CliRunner().invoke(app, ["score", "--device", "cpu", *map(str, arguments)])


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.assign(truth=MARKS * 1).to_csv("data.csv", index=False)
    return tmp_path / "data.csv"


@pytest.mark.parametrize("words", [(0, 1), (False, True), ("", "leak"), ("Normal", "Attack")])
def test_labels_are_counted_as_evaluate_counts_them(data, monkeypatch, words):
    monkeypatch.setattr(ordering, "RUN_CELLS", 130)  # An event lies across two runs.
    frame = FRAME.rename(columns={"value": "flow"}).assign(truth=np.where(MARKS, *words[::-1]))
    frame.to_csv(data, index=False)
    result = score(data, "--label-column", "truth")
    expected = evaluate(score_table(FRAME, device="cpu"), MARKS)
    assert (expected.found, expected.missed, expected.false) == (2, 1, 1)
    assert result.stderr.endswith(f"{expected}\n"), result.stderr
    assert "values from 'flow'; streams from 'sensor'; labels from 'truth'" in result.stderr
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert sum(row["label"] == "true" for row in rows) == MARKS.sum()


def test_one_stream_without_times(data):
    own = FRAME.assign(truth=POINT == 128).query("sensor == 's0'").sort_values("timestamp")
    own[["value", "truth"]].to_csv(data, index=False)
    assert "found 0 of 1" in score(data, "--label-column", "2").stderr
    late = score(data, "--label-column", "2", "--tolerance", "2").stderr
    assert "found 1 of 1" in late and "2 points" in late


def test_parquet_holds_what_the_csv_does(data):
    FRAME.assign(sensor="=" + FRAME["sensor"], truth=MARKS).to_csv(data, index=False)
    for name in ("out.csv", "out.parquet", "out.parquet", "out.csv"):
        result = score(data, "--explain", "--label-column", "truth", "--output", name)
        assert result.exit_code == 0 and not result.stdout, result.stderr
    typed = pq.read_table("out.parquet").to_pandas()
    text = pd.read_csv("out.csv", parse_dates=["timestamp"])
    assert set(typed["stream"]) == {"=s0", "=s1", "=s2"} and list(typed) == list(text)
    same = [name for name in typed if name not in ("stream", "reason", "top_field")]
    pd.testing.assert_frame_equal(typed[same], text[same], check_exact=True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--label-column fault", "there is no column 'fault'"),
        ("--label-column value", "is no label"),
        ("--label-column sensor", "every row is labelled"),
        ("--label-column truth --value-column truth", "is a label, which is never scored"),
        ("--label-column truth --tolerance soon", "tolerance must be"),
        ("--tolerance 5", "needs --label-column"),
        ("--output data.csv", "would overwrite the data"),
        ("--output other.csv", "holds no scores"),
        ("--output out.xlsx", "must end in .csv or .parquet"),
        ("--output s3://bucket/out.parquet", "object storage needs --ray"),
        ("--state folder", "needs --ray"),
        ("--ray local", "needs --output"),
        ("--ray local --output .", "new or empty folder"),
        ("--ray local --output out --label-column truth", "--label-column does not go with --ray"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(data, flags, message):
    (other := data.with_name("other.csv")).write_text("time,value\n1,2\n")
    result = score(data, *flags.split())
    assert result.exit_code and message in result.stderr and not result.stdout, result.stderr
    assert set(data.parent.iterdir()) == {data, other} and other.read_text() == "time,value\n1,2\n"


def test_on_ray_columns_are_found_by_name_and_type_or_asked_for():
    text, number, time = pa.string(), pa.float64(), pa.timestamp("us")
    types = {"host": text, "at": time, "cpu": number, "disk": number, "label": pa.int8()}
    assert find_columns(types, ReadOptions()) == (["host"], "at", ["cpu", "disk"])
    assert find_columns(types | {"Value": number}, ReadOptions())[2] == ["Value"]
    for more, cure in (
        ({"region": text}, "--stream-column region"),
        ({"channel": pa.int32()}, "--stream-column channel"),
        ({"loaded": time}, "--time-column loaded"),
    ):
        with pytest.raises(ReadError, match=cure):
            find_columns(types | more, ReadOptions())
    chosen = ReadOptions(stream_columns=("Host", "region"), value_columns=("cpu",))
    assert find_columns(types | {"region": text}, chosen) == (["host", "region"], "at", ["cpu"])


@pytest.mark.parametrize(
    ("cell", "zone", "unit"),
    [(pd.Timestamp("1970-01-01 10:00"), "Asia/Tokyo", None), (3_600_000, "UTC", "ms")],
)
def test_on_ray_times_mean_what_they_do_in_a_file(cell, zone, unit):
    block = pa.table({"at": [cell]})
    converted = with_zoned_times("at", block["at"].type, zone, unit)(block)
    assert converted["at"][0].as_py() == pd.Timestamp("1970-01-01 01:00Z")
