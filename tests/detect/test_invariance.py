"""Results are a function of a stream's own points and nothing else."""

import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from colonnade import Detector
from colonnade.kernels.devices import open_engine
from colonnade.kernels.presets import PRESETS
from colonnade.service.detect.decide.replay import replay_alerts
from colonnade.service.detect.pool import StreamPool
from colonnade.service.types.points import Points
from colonnade.service.types.settings import Settings

COLUMNS = ("anomaly_score", "raw_score", "is_anomaly", "status", "reason", "expected", "lower")
POINTS = 1500


def rough(seed):
    """Uneven times with a long gap; a cycle with spikes, holes, a shift and a flat stretch."""
    rng = np.random.default_rng(seed)
    gaps = rng.choice([0, 290, 300, 300, 600], POINTS)
    gaps[700] = 40_000
    times = 1_770_000_000 + np.cumsum(gaps)
    values = 10 * np.sin(times / 86_400 * 2 * np.pi) + rng.normal(size=POINTS)
    values[rng.integers(POINTS, size=6)] += 40
    values[900:] += 500
    values[1300:1380] = 500
    values[rng.integers(POINTS, size=20)] = np.nan
    return times, values


def with_fields(values):
    """Plain numbers at first, then fields of every kind that come and go."""
    rows = [{"value": value} for value in values]
    for index, row in enumerate(rows[400:]):
        if index % 7:
            row |= {"a": values[index] * 2, "state": "xyz"[index % 3]}
        if index > 300:
            row["bits"] = [index % 5, 100 + index % 5]
    return rows


def columns_of(*results):
    return {name: np.concatenate([getattr(r, name) for r in results]) for name in COLUMNS}


@settings(max_examples=6)
@given(st.integers(0, 99), st.lists(st.integers(0, POINTS), max_size=6), st.booleans())
def test_any_split_and_reload_gives_the_same_results(tmp_path_factory, seed, cuts, named):
    path = tmp_path_factory.mktemp("split") / "stream.snapshot"
    times, values = rough(seed)
    values = with_fields(values) if named else values
    options = {"device": "cpu", "seed": seed, "time_zone": "Asia/Kolkata"}
    whole = Detector(**options).score(values, times)
    detector, parts = Detector(**options), []
    for first, stop in zip([0, *sorted(cuts)], [*sorted(cuts), POINTS], strict=True):
        parts.append(detector.score(values[first:stop], times[first:stop]))
        detector.save(path)
        detector = Detector.load(path, device="cpu")
    assert whole.is_anomaly.any()
    np.testing.assert_equal(columns_of(*parts), columns_of(whole))


def test_plain_numbers_are_the_field_named_value():
    times, values = rough(1)
    whole = Detector(device="cpu").score(values, times)
    detector = Detector(device="cpu")
    parts = (
        detector.score(values[:800], times[:800]),
        detector.score({"value": values[800:]}, times[800:]),
    )
    np.testing.assert_equal(columns_of(*parts), columns_of(whole))


def pooled(streams, slots, device="cpu", **options):
    pool = StreamPool(open_engine(PRESETS["default"], device, max(slots) + 1))
    for slot in slots:
        pool.open(slot, Settings(**options))
    times, values = (np.concatenate(column) for column in zip(*streams, strict=True))
    offsets = np.cumsum([0, *(len(own) for own, _ in streams)])
    return pool.score(Points(np.array(slots, np.int32), offsets, times * 10**6, values))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_neighbours_change_nothing(device):
    streams = [
        tuple(column[:length] for column in rough(seed))
        for seed, length in enumerate([POINTS, 0, 1, 700, 1000, 400])
    ]
    alone = [pooled([stream], [0]) for stream in streams]
    together = pooled(streams, [5, 0, 3, 1, 2, 6], device)
    np.testing.assert_equal(columns_of(together), columns_of(*alone))


@pytest.mark.parametrize(
    "options",
    [{"sensitivity": "high", "hold_off": 3}, {"direction": "down", "hold_off": "2h"}, {}],
)
def test_stored_scores_replay_to_the_alerts_of_other_settings(options):
    stream = rough(2)
    stored = pooled([stream], [0], sensitivity="paging", direction="up", hold_off=500)
    live = pooled([stream], [0], **options)
    replayed = replay_alerts(
        Settings(**options), stream[0] * 10**6, stored.anomaly_score, stored.flags
    )
    assert live.is_anomaly.any()
    np.testing.assert_equal(replayed, live.is_anomaly)
    np.testing.assert_equal(stored.anomaly_score, live.anomaly_score)


def test_the_hosts_time_zone_is_not_read(monkeypatch):
    times, values = rough(3)
    naive = times.astype("datetime64[s]").tolist()
    expected = columns_of(Detector(device="cpu").score(values, times))
    try:
        for zone in ("NPT-5:45", "PST8PDT"):
            monkeypatch.setenv("TZ", zone)
            time.tzset()
            result = Detector(device="cpu").score(values, naive)
            np.testing.assert_equal(columns_of(result), expected)
    finally:
        monkeypatch.undo()
        time.tzset()
