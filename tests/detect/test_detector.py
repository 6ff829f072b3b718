"""The detector as its users have it: settings, marks, forecasts, and results as frames."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from colonnade import Detector
from colonnade.kernels.devices import open_engine
from colonnade.kernels.presets import PRESETS
from colonnade.kernels.state import ModelState
from colonnade.service.detect.decide.replay import replay_alerts
from colonnade.service.detect.pool import StreamPool
from colonnade.service.detect.snapshot import Snapshot, SnapshotError
from colonnade.service.types.points import ABOVE, SPIKE, Points
from colonnade.service.types.settings import Settings

TIMES = 1_772_409_600 + 300 * np.arange(3000)


def noise(*shape):
    return np.random.default_rng(0).normal(100, 1, shape or len(TIMES))


def score(values, **settings):
    return Detector(device="cpu", **settings).score(values, TIMES[: len(values)])


def alerts(values, **settings):
    return np.flatnonzero(score(values, **settings).is_anomaly).tolist()


def feed(pool, values, first=0):
    times = TIMES[first : first + len(values)] * 10**6
    return pool.score(Points(np.zeros(1, np.int32), np.array([0, len(values)]), times, values))


def test_algorithm_1_is_refused_but_what_was_stored_with_it_keeps_its_preset():
    with pytest.raises(ValueError, match=r"algorithm 1 is gone.*CHANGELOG"):
        Detector(device="cpu", algorithm=1)
    assert Detector(device="cpu", shape={"cells_per_column": 4}).settings.model == "default"
    assert Settings.from_stored("{}") == Settings(algorithm=2, model="default")
    assert Settings.from_stored('{"algorithm": 1, "model": "wide"}') == Settings(model="wide")


@pytest.mark.parametrize("least", [20, "20%"])
def test_a_smaller_change_does_not_alert(least):
    values = noise()
    values[[1000, 2000]] = 115, 130
    assert alerts(values) == [1000, 2000]
    assert alerts(values, min_change=least) == [2000]


@pytest.mark.parametrize("settings", [{}, {"min_duration": "1h"}])
def test_a_slow_ramp_alerts_once_it_is_past_the_least_change(settings):
    ramp = np.maximum(np.arange(3000) - 1200, 0) / 50
    (row,) = alerts(noise() + ramp, min_change=20, **settings)
    assert 17 < ramp[row] < 30
    assert alerts(noise() + np.minimum(ramp, 12), **settings)
    assert not alerts(noise() + np.minimum(ramp, 12), min_change=20, **settings)


@pytest.mark.parametrize("noisy", [0, 0.1])
@pytest.mark.parametrize("pace", [1, 0.1])
@pytest.mark.parametrize("settings", [{}, {"min_change": "10%", "min_duration": 4}])
def test_a_steady_fall_pages_and_one_that_was_always_there_does_not(noisy, pace, settings):
    level = 1000 + noisy * np.random.default_rng(0).normal(0, 10, 3000)
    fall = 10 * pace * np.clip(np.arange(3000) - 2000, 0, 60 / pace)
    rows = alerts(level - fall, sensitivity="paging", **settings)
    assert rows and (100 if settings else 0) < fall[rows[0]] < 200
    assert not alerts(level - np.arange(3000) * pace / 4, sensitivity="paging", **settings)


@pytest.mark.parametrize(
    ("scores", "raised"),
    [
        ([0.52, 0.55, 0.95, 0.96], [0, 2]),
        ([0.52, 0.6, 0.68, 0.72, 0.76, 0.81, 0.85, 0.88], [0, 6]),
        ([0.7, 0.82, 0.85, 0.86, 0.87, 0.88], [0]),
    ],
)
def test_a_weak_alert_does_not_hide_a_page_that_follows_it(scores, raised):
    times, flags = TIMES[: len(scores)] * 10**6, np.full(len(scores), ABOVE)
    assert np.flatnonzero(replay_alerts(Settings(), times, scores, flags)).tolist() == raised


@pytest.mark.parametrize("least", [7, "30m"])
def test_shorter_trouble_does_not_alert(least):
    values = noise()
    values[1000:1005] += 40
    values[2000:2020] += 40
    result = score(values, min_duration=least)
    assert np.flatnonzero(result.is_anomaly).tolist() == [2006]
    assert result.anomaly_score[2006] > 0.5 and result.reason[2006]


def test_a_step_in_a_constant_lasts_until_it_comes_back():
    values = np.full(3000, 67e6)
    values[2000:2050] = 4e6
    assert alerts(values, min_duration=30) == [2029]


def test_a_sensitivity_may_be_the_score_itself():
    values = noise()
    values[2000] = 115
    peak = score(values).anomaly_score[2000]
    assert alerts(values, sensitivity=peak) == [2000]
    assert alerts(values, sensitivity=peak + 0.001) == []


def test_a_tiny_step_in_a_large_constant_is_quiet_and_a_halving_pages():
    values = np.full(3000, 8.0 * 2**30)
    values[1000:] += 4096
    values[2000:] /= 2
    assert alerts(values) == alerts(values, sensitivity="paging") == [2000]


def test_trouble_marked_as_expected_stays_quiet_and_worse_does_not():
    values = noise()
    values[[1000, 1400, 1900, 2300]] = 130, 131, 70, 190
    pool = StreamPool(open_engine(PRESETS["small"], "cpu", 1))
    pool.open(0, Settings())
    first = feed(pool, values[:1100])
    pool.expect(0, first.flags[1000] & 3, SPIKE, first.anomaly_score[1000], 130.0)
    pool.load(0, Snapshot.from_bytes(pool.export(0).to_bytes()))
    assert (1100 + np.flatnonzero(feed(pool, values[1100:], 1100).is_anomaly)).tolist() == [
        1900,
        2300,
    ]


@pytest.mark.parametrize("period", [288, 37, 10])
def test_a_forecast_follows_the_day_or_a_period_of_the_streams_own(period):
    wave = 30 * np.sin(2 * np.pi * np.arange(3000) / period)
    values, detector = noise() + wave, Detector(device="cpu")
    detector.score(values[:2700], TIMES[:2700])
    ahead = detector.forecast(300)
    np.testing.assert_equal(ahead.timestamp, TIMES[2700:].astype("datetime64[s]"))
    assert np.abs(ahead.expected - 100 - wave[2700:]).mean() < 1
    assert ((ahead.lower < values[2700:]) & (values[2700:] < ahead.upper)).mean() > 0.98
    assert ahead.reaches(200) is None


@pytest.mark.parametrize("hour", [9, 17.5])
def test_a_forecast_does_not_take_a_working_day_for_a_slope(hour):
    hours = np.arange(0, 32 * 24 + hour + 0.5, 0.5)  # From a Monday to the fifth Friday.
    working = np.exp(-(((hours % 24 - 13) / 4.6) ** 4)) * np.where(hours // 24 % 7 < 5, 600, 60)
    detector = Detector(device="cpu")
    detector.score(
        25 + working + np.random.default_rng(0).normal(0, 1, len(hours)), TIMES[0] + 3600 * hours
    )
    ahead = detector.forecast(336).expected
    assert ahead[-48:].max() - ahead[-48:].min() == pytest.approx(600, rel=0.1)
    assert ahead[-48:].min() == pytest.approx(25, abs=15)


def test_a_forecast_says_why_it_cannot_be_made():
    detector = Detector(device="cpu")
    with pytest.raises(ValueError, match="until it has learned"):
        detector.forecast(5)
    detector.score({"a": noise(200), "b": noise(200) + 50})
    for arguments, message in (((5,), "one of: a, b"), ((0, "a"), "1 to"), ((1.5, "a"), "1 to")):
        with pytest.raises(ValueError, match=message):
            detector.forecast(*arguments)
    assert detector.forecast(5, "b").expected == pytest.approx(150, abs=1)


def test_a_swap_in_one_of_many_fields_is_found_by_its_own_model():
    rng = np.random.default_rng(0)
    values = np.array([np.tile(rng.permutation(8), 250) for _ in range(3)], float).T
    values[1800:1816, 1] = values[1800:1816, 1][::-1]
    result = score(values)
    (row,) = np.flatnonzero(result.is_anomaly)
    assert 1800 <= row < 1816 and result.contributions[row].argmax() == 1


def test_a_result_becomes_a_frame_with_its_index():
    table = pd.DataFrame(noise(150, 2), pd.date_range("2026", periods=150, freq="min"), ["a", "b"])
    result = Detector(device="cpu").score(table)
    frame = result.to_frame()
    assert frame.index.equals(table.index)
    np.testing.assert_equal(
        frame[["contribution_a", "contribution_b"]].to_numpy(), result.contributions
    )
    np.testing.assert_equal(pd.DataFrame(result)["upper"].to_numpy(), result.upper)
    assert repr(result).startswith("<Result: 150 points, 2 fields, 0 alerts")


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_of_a_detector_carries_on_alone(clone):
    values, detector = noise(600, 3), Detector(device="cpu", direction="up")
    detector.score(values[:400])
    twin = clone(detector)
    assert repr(twin) == "<Detector: 400 points seen on cpu, direction='up'>"
    np.testing.assert_equal(*(each.score(values[400:]).anomaly_score for each in (twin, detector)))


@pytest.mark.parametrize("seed", range(3))
def test_any_finite_state_is_safe_to_run_on(seed):
    pool, rng = StreamPool(open_engine(PRESETS["small"], "cpu", 1)), np.random.default_rng(seed)
    pool.open(0, Settings())
    for _ in range(20):
        snapshot = pool.export(0)
        numbers = snapshot.state.stream.view(np.float64)
        numbers[:] = rng.choice([0, 1, -1, 0.5, 300, -1e9, 1e18, 1e300, -1e300], len(numbers))
        pool.load(0, snapshot)
        assert len(feed(pool, noise(100)).status) == 100


@pytest.mark.parametrize("scale", [1e-300, 1e-140, 1e100, 1e300])
def test_extreme_values_leave_a_state_that_can_be_saved(scale):
    values = (noise() - 100) * scale * (np.arange(3000) % 700 < 500)
    detector = Detector(device="cpu")
    result = detector.score(np.c_[values, values[::-1], np.arange(3000) * 1e-4 * scale], TIMES)
    assert np.isfinite([result.anomaly_score, result.lower, result.upper]).all()
    assert copy.deepcopy(detector).points_seen == 3000


def test_a_snapshots_models_are_checked_once_on_their_way_into_a_pool(monkeypatch):
    pool, checks = StreamPool(open_engine(PRESETS["small"], "cpu", 1)), []
    pool.open(0, Settings())
    sound = pool.export(0)
    model = replace(sound.models[0], activity=np.array([[1 << 20, 1, 1]], np.uint32))
    with pytest.raises(SnapshotError, match="column does not exist"):
        pool.load(0, replace(sound, models=[model]))
    with pytest.raises(SnapshotError, match="column does not exist"):
        Snapshot.from_bytes(replace(sound, models=[model]).to_bytes())
    monkeypatch.setattr(ModelState, "check", lambda *given: checks.append(given))
    pool.load(0, Snapshot.from_bytes(sound.to_bytes()))
    assert len(checks) == 1
