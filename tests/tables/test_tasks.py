"""What runs in Ray's tasks, here without Ray: lanes, pieces and the folder of state."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colonnade import score_table
from colonnade.service.tables.columns import Roles, Rows
from colonnade.service.tables.lanes import Lanes, Survey, buckets
from colonnade.service.tables.state import State
from colonnade.service.tables.task import Job, read_block, score_lane
from support.cluster import assert_same_rows
from support.frames import long_table


def numbered(table):
    return table.append_column("row", pa.array(np.arange(len(table))))


def between(table, first, stop):
    """By the number of a point in its stream."""
    points = (table["timestamp"].to_numpy().view(np.int64) // 10**6 - 1_770_000_000) // 300
    return table.filter((points >= first) & (points < stop))


def start(table, folder, value=None, piece_rows=150, tasks=2, **given):
    """A run's results, and what commits it."""
    state = State(folder)
    options, shape = state.settings(None, given)
    job = Job(Roles.of("sensor", "timestamp", value, options), options, shape, "cpu", state)
    blocks = [read_block(block, job.roles) for block in (table[:40], table[40:])]
    survey = Survey.joined([Survey.of(block, len(table), piece_rows) for block in blocks])
    state.begin(job.roles, survey.digest)
    lanes = Lanes.plan(survey, len(table), piece_rows, tasks, 1000)
    marks, edges, parts = np.concatenate(list(map(lanes.pieces, blocks))), lanes.first_pieces, []
    for lane in range(len(lanes.cuts)):
        parts += score_lane(job, (table.filter(marks == n) for n in range(*edges[lane : lane + 2])))
    return parts, lambda: state.commit(np.flatnonzero(survey.has_bucket).tolist(), options, shape)


def run(table, folder, **options):
    parts, commit = start(table, folder, **options)
    commit()
    return parts


TABLE = numbered(long_table([300, 200, 150, 20]))
DAYS = [between(TABLE, *span) for span in ((0, 110), (110, 160), (160, 300))]


@settings(max_examples=10, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 1000),
    lengths=st.lists(st.sampled_from([1, 60, 140, 141, 500]), min_size=1, max_size=6),
    value=st.sampled_from(["value", ["state", "value"]]),
    piece_rows=st.sampled_from([50, 400, 10**6]),
    tasks=st.integers(1, 4),
)
def test_any_lanes_pieces_and_runs_equal_one_table(
    tmp_path_factory, seed, lengths, value, piece_rows, tasks
):
    table = long_table([150, *lengths], seed)
    repeated = table[:30].set_column(2, "value", table["load"][:30])
    table, folder = numbered(pa.concat_tables([table, repeated])), tmp_path_factory.mktemp("state")
    options = {"value": value, "piece_rows": piece_rows, "tasks": tasks}
    parts = run(between(table, 0, 125), folder, seed=seed, **options)
    parts += run(between(table, 125, 500), folder, **options)
    assert_same_rows(parts, score_table(table, value=value, device="cpu", seed=seed))


def test_a_stream_may_sit_out_a_run_or_begin_late(tmp_path):
    names = [f"n{number}" for number in range(400)]
    found = buckets(names).tolist()
    pair = [name for name, bucket in zip(names, found, strict=True) if found.count(bucket) > 1]
    pair = sorted(pair, key=lambda name: found[names.index(name)])[:2]
    assert len(set(buckets(pair))) == 1
    sensors = pc.if_else(pc.equal(TABLE["sensor"], "s0"), *pair)
    table = TABLE.set_column(0, "sensor", sensors)
    first, second = (table.filter(pc.field("sensor") == name) for name in pair)
    runs = between(first, 0, 120), second, between(first, 120, 300)
    parts = [part for rows in runs for part in run(rows, tmp_path)]
    assert_same_rows(parts, score_table(table, device="cpu"))


def test_a_run_that_fails_or_is_repeated_changes_nothing(tmp_path):
    parts = run(DAYS[0], tmp_path)
    start(DAYS[2], tmp_path)  # Its tasks have all written, but it never commits.
    run(DAYS[1], tmp_path)
    parts += run(DAYS[1][::-1], tmp_path, tasks=3)
    parts += run(DAYS[2], tmp_path)
    assert_same_rows(parts, score_table(TABLE, device="cpu"))
    manifest = json.loads((tmp_path / "state.json").read_text())
    named = {f"{r}-{bucket}.zip" for k in ("before", "after") for bucket, r in manifest[k].items()}
    assert {path.name for path in (tmp_path / "streams").iterdir()} == named


def test_rows_that_an_earlier_run_has_passed_are_not_scored(tmp_path):
    first = run(DAYS[0], tmp_path)
    second = pa.concat_tables(run(between(TABLE, 107, 300), tmp_path))
    statuses = between(second, 107, 110).sort_by("timestamp")["status"].to_pylist()
    assert statuses == ["out_of_order"] * 6 + ["duplicate"] * 3
    assert_same_rows([*first, between(second, 110, 300)], score_table(TABLE, device="cpu"))


def test_settings_are_kept_and_only_some_may_change(tmp_path):
    run(DAYS[0], tmp_path, seed=5)
    assert any(pc.any(part["is_anomaly"]).as_py() for part in start(DAYS[1], tmp_path)[0])
    quiet = run(DAYS[1], tmp_path, min_change=1000)
    assert not any(pc.any(part["is_anomaly"]).as_py() for part in quiet)
    kept = State(tmp_path).settings(None, {})[0]
    assert (kept.seed, kept.min_change) == (5, 1000)
    with pytest.raises(ValueError, match="seed cannot change"):
        run(DAYS[2], tmp_path, seed=6)
    with pytest.raises(ValueError, match=r"begun with stream=\['sensor'\], value=\['value'\]"):
        run(DAYS[2], tmp_path, value="load")


def test_a_fault_in_the_folder_is_named(tmp_path):
    _, commit = start(DAYS[0], tmp_path)
    next((tmp_path / "streams").iterdir()).unlink()
    with pytest.raises(ValueError, match="must be shared by all nodes"):
        commit()
    _, commit = start(DAYS[0], tmp_path)
    run(DAYS[0], tmp_path)
    with pytest.raises(ValueError, match="another run has changed"):
        commit()
    for path in (tmp_path / "streams").iterdir():
        path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ValueError, match=r"\d\.zip is not a saved streams, or is damaged"):
        run(DAYS[1], tmp_path)
    for text, message in (("{", "damaged"), ('{"format_version": 99}', "newer release")):
        (tmp_path / "state.json").write_text(text)
        with pytest.raises(ValueError, match=message):
            State(tmp_path)


def test_pieces_and_lanes_stay_small_however_uneven_the_streams():
    rng = np.random.default_rng(0)
    streams = np.append(np.zeros(500_000), rng.integers(1, 20_000, 300_000)).astype(np.int32)
    names, times = [f"host-{n}" for n in range(20_000)], rng.integers(10**9, size=len(streams))
    rows = Rows(names, streams, times, np.zeros((0, len(times))), ())
    survey = Survey.of(rows, len(times), 10_000)
    lanes = Lanes.plan(survey, len(times), 10_000, 3, 2000)
    pieces = lanes.pieces(rows)
    assert np.bincount(pieces).max() < 12_000
    assert np.bincount(lanes.of_bucket[buckets(names)]).max() < 3000
    own = np.argsort(times[:500_000])
    assert (np.diff(pieces[own]) >= 0).all()


def test_a_name_keeps_its_bucket():
    assert buckets(["", "sensor-1", "é"]).tolist() == [0, 3800, 1859]
