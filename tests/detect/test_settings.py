import re
from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from colonnade import Detector
from colonnade.service.types.settings import THRESHOLDS, WARM_UP_POINTS, Settings

DAY = 288
DOCS = Path(__file__).parents[2] / "docs"


def noise(points=2000):
    return np.random.default_rng(0).normal(100, 1, points)


def score(values, cadence=300, **options):
    return Detector(device="cpu", **options).score(values, np.arange(len(values)) * cadence)


def alerts(values, **options):
    return np.flatnonzero(score(values, **options).is_anomaly).tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sensitivty": "low"}, "'sensitivty' is not a setting: did you mean 'sensitivity'"),
        ({"sensitivity": 1}, "sensitivity: give paging, low, normal, high, or a score"),
        ({"sensitivity": "loud"}, "sensitivity"),
        ({"min_change": -1}, "min_change"),
        ({"min_change": "some%"}, "min_change"),
        ({"min_change": True}, "min_change"),
        ({"min_duration": "soon"}, "min_duration"),
        ({"warm_up": -1}, "warm_up"),
        ({"algorithm": 1}, "^algorithm: .*CHANGELOG"),
        ({"direction": "sideways"}, "direction"),
        ({"hold_off": -1}, "hold_off"),
        ({"hold_off": True}, "hold_off"),
        ({"hold_off": "soon"}, "hold_off"),
        ({"hold_off": "31d"}, "hold_off"),
        ({"time_zone": "Mars/Olympus"}, "time_zone"),
        ({"known_range": (5, 5)}, "known_range"),
        ({"known_range": (0, np.inf)}, "known_range"),
        ({"learning": "no"}, "learning"),
        ({"seed": -1}, "seed"),
        ({"model": "huge"}, "model"),
        ({"fields": ["a", "a"]}, "fields"),
        ({"encoder": b"junk"}, "encoder"),
        ({"shape": {"colums": 512}}, "colums"),
        ({"shape": {"cells_per_column": 33}}, "cells_per_column"),
    ],
)
def test_a_bad_setting_is_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        Detector(device="cpu", **options)


def test_a_fixed_setting_cannot_change():
    detector = Detector(device="cpu")
    with pytest.raises(ValueError, match="seed cannot change"):
        detector.configure(seed=1, sensitivity="low")
    assert detector.settings == Settings()


def test_stricter_sensitivities_need_larger_spikes():
    values = noise(4000)
    values[[2000, 2700, 3400]] = 110, 112, 150
    assert alerts(values, cadence=15) == [2000, 2700, 3400]
    assert alerts(values, cadence=15, sensitivity="paging") == [3400]


@pytest.mark.parametrize("length", [1, 30])
def test_direction_ignores_the_other_side_and_its_recovery(length):
    values = noise()
    values[1000 : 1000 + length] += 30
    values[1500 : 1500 + length] -= 30
    assert alerts(values) == [1000, 1500]
    assert alerts(values, direction="up") == [1000]
    assert alerts(values, direction="down") == [1500]


@pytest.mark.parametrize(
    ("hold_off", "expected"),
    [
        (None, [3000, 3400]),
        (20, [3000, 3060, 3400]),
        ("10m", [3000, 3060, 3400]),
        ("20m", [3000, 3400]),
        ("1d", [3000]),
    ],
)
def test_hold_off(hold_off, expected):
    values = noise(3500)
    values[[3000, 3060, 3400]] = 120
    assert alerts(values, cadence=15, hold_off=hold_off) == expected


def test_without_hold_off_every_point_over_the_threshold_alerts():
    values = noise()
    values[1000:1010] += 30
    result = score(values, hold_off=0)
    assert result.is_anomaly.sum() > 1
    np.testing.assert_equal(result.is_anomaly, result.anomaly_score >= THRESHOLDS["normal"])


def test_a_small_alert_does_not_hide_an_outage():
    values = noise(3200)
    values[3000], values[3050:] = 108, 0
    assert alerts(values, cadence=15) == [3000, 3050]


def test_a_nightly_job_becomes_a_habit_and_follows_its_zone_through_summer_time():
    paris = ZoneInfo("Europe/Paris")
    times = datetime(2026, 3, 23, tzinfo=paris).timestamp() + 300 * np.arange(9 * DAY)
    clocks = [datetime.fromtimestamp(second, paris) for second in times]
    values = noise(len(times)) + [30 * (at.strftime("%H%M") == "2210") for at in clocks]

    def days_with_alerts(zone):
        detector = Detector(device="cpu", time_zone=zone, sensitivity="low")
        result = detector.score(values, times)
        return {clocks[row].day for row in np.flatnonzero(result.is_anomaly)}

    assert days_with_alerts("Europe/Paris") == {23, 24, 25}


def test_a_known_range_replaces_the_learned_one():
    values = np.concatenate([np.linspace(0, 99.99, 1500), [100.01]])
    result = score(values, known_range=(0, 100), sensitivity="paging")
    assert np.flatnonzero(result.is_anomaly).tolist() == [1500]
    assert result.reason[1500] == "range"


def test_with_learning_paused_an_anomaly_never_becomes_normal():
    def last_scores(learning):
        detector = Detector(device="cpu")
        detector.score(noise())
        detector.configure(learning=learning)
        result = detector.score(noise() + 50)
        return result.anomaly_score[-100:].mean()

    assert last_scores(learning=False) > 0.9
    assert last_scores(learning=True) < 0.3


def test_nothing_alerts_during_warm_up():
    values = noise(WARM_UP_POINTS + 1)
    values[WARM_UP_POINTS - 1] = 1e6
    result = score(values)
    assert result.status.tolist() == ["warming_up"] * WARM_UP_POINTS + ["ok"]
    assert not result.is_anomaly[:WARM_UP_POINTS].any()


def test_the_reference_lists_every_setting():
    rows = re.findall(r"^\| `(\w+)` \|", (DOCS / "settings.md").read_text(), re.MULTILINE)
    assert set(rows) == {*Settings.model_fields, *THRESHOLDS}
