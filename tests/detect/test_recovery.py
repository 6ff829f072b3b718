"""Trouble teaches nothing, ends when the fault does, and is accepted if it lasts."""

import numpy as np
import pytest

from colonnade import Detector
from colonnade.service.bench.accuracy import drills
from colonnade.service.bench.accuracy.cases import DAY, HOUR, MONDAY
from colonnade.service.bench.accuracy.runner import Runner
from colonnade.service.types.points import ACCEPTED


def clock(days, cadence):
    return np.arange(0, days * DAY, cadence)


def during(at, day, hours):
    return (at >= day * DAY) & (at < day * DAY + hours * HOUR)


def daily(at):
    return 100 - 40 * np.cos(2 * np.pi * at / DAY)


def score(at, level, noise=0.02, seed=0, **settings):
    values = level * np.random.default_rng(seed).normal(1, noise, len(at))
    return Detector(device="cpu", **settings).score(values, MONDAY + at)


def alerts(result):
    return np.flatnonzero(result.is_anomaly).tolist()


def first(mask):
    return int(mask.argmax())


def test_drills():
    cadences = [each for each in drills.HISTORY_DAYS if each >= 120]
    each = (drills.make_drill(seed, cadences) for seed in range(1000, 1060))
    shares = {one.scenario: one.result for one in drills.run_drills(Runner.on("cpu"), each)}
    assert len(shares) == 9 and min(shares.values()) >= 0.93, shares


@pytest.mark.parametrize("cadence", [5, 60, HOUR])
@pytest.mark.parametrize("factor", [0, 0.5, 10])
def test_a_long_fault_is_trouble_from_its_first_point_to_its_last(cadence, factor):
    start = max(2.4, 300 * cadence / DAY) // 7 * 7 + 2.4 + 7 * (cadence == HOUR)
    at = clock(start + 1.3, cadence)
    fault = during(at, start, 20)
    result = score(at, daily(at) * np.where(fault, factor, 1))
    assert alerts(result)[0] == first(fault) and fault[result.is_anomaly].all()
    np.testing.assert_equal(result.ongoing, fault)
    assert result.anomaly_score[fault].min() >= 0.5
    assert result.expected[fault] == pytest.approx(daily(at)[fault], rel=0.1)
    assert (result.upper - result.lower)[fault].max() < 40


def test_a_fault_leaves_the_next_as_surprising_as_it_would_have_been():
    at = clock(9, 300)
    last = during(at, 8.5, 1)
    earlier = during(at, 7.2, 6) | during(at, 8.1, 0.5)
    alone, after = (score(at, daily(at) * np.where(f, 0.6, 1)) for f in (last, last | earlier))
    assert after.is_anomaly[first(last)]
    assert after.anomaly_score[last] == pytest.approx(alone.anomaly_score[last], abs=0.02)


def test_errors_that_end_in_a_partial_point_recover_and_page_again():
    at, level = clock(1, 60), np.zeros(1440)
    level[600:610], level[610], level[800:810] = 50, 20, 50
    result = score(at, level, noise=0.05)
    assert alerts(result) == [600, 800] and not result.ongoing[611:800].any()
    assert not result.expected.any()
    scores = result.anomaly_score
    assert scores[800:810].max() == pytest.approx(scores[600:610].max(), abs=0.01)


@pytest.mark.parametrize("cadence", [10, 600])
@pytest.mark.parametrize("factor", [0, 0.5, 3])
def test_a_lasting_change_is_accepted_and_its_fix_is_quiet_and_a_relapse_is_not(cadence, factor):
    at = clock(12, cadence)
    changed, relapse = during(at, 7.3, 60), during(at, 11.2, 2)
    result = score(at, daily(at) * np.where(changed | relapse, factor, 1))
    assert alerts(result) == [first(changed), first(relapse)]
    (accepted,) = np.flatnonzero(result.alert_flags & ACCEPTED)
    assert 23.9 < (at[accepted] - 7.3 * DAY) / HOUR < 33
    assert result.ongoing[first(changed) : accepted].all()
    np.testing.assert_equal(result.ongoing[accepted:], relapse[accepted:])


def test_a_fault_at_a_level_that_was_accepted_is_found():
    at = clock(12, 300)
    changed, fault = at >= 7.3 * DAY, during(at, 10.5, 1)
    result = score(at, daily(at) * np.where(changed, 3, 1) * np.where(fault, 1.5, 1))
    assert alerts(result) == [first(changed), first(fault)]


@pytest.mark.parametrize("rows", [range(10), range(2, 12), range(40, 50), range(5, 100, 10)])
def test_wild_points_in_the_warm_up_hide_nothing(rows):
    at = clock(10, 300)
    level, outage = daily(at), during(at, 9.5, 1)
    level[rows] *= 1000
    result = score(at, level * ~outage, sensitivity="paging")
    assert alerts(result) == [first(outage)]


@pytest.mark.parametrize("cadence", [2, 60, 300])
@pytest.mark.parametrize("born", [0, 5, 19])
def test_the_first_morning_does_not_page(cadence, born):
    at = clock(1.2, cadence) + born * HOUR
    level = 5 + 95 / (1 + np.exp(2 * (np.abs(at % DAY / HOUR - 13) - 5)))
    assert not alerts(score(at, level, noise=0.01, sensitivity="paging"))


@pytest.mark.parametrize("cadence", [1, 60, HOUR])
def test_trouble_is_accepted_after_a_day_at_any_cadence(cadence):
    start = 300 * cadence
    at = np.arange(0, start + 1.1 * DAY, cadence)
    result = score(at, np.where(at < start, 100, 50))
    assert result.ongoing.sum() * cadence == pytest.approx(DAY, abs=cadence)


@pytest.mark.parametrize("counts", [False, True])
@pytest.mark.parametrize(("before", "after"), [(300, 15), (15, 300)])
def test_a_change_of_cadence_is_quiet_and_hides_nothing(before, after, counts):
    seconds = np.arange(5 * DAY)
    outage = during(seconds, 4.5, 1)
    events = np.random.default_rng(0).poisson(daily(seconds) * ~outage).cumsum()
    at = np.concatenate([clock(3, before), 3 * DAY + clock(2, after)])
    values = events[at] if counts else np.diff(events[at], prepend=0) / np.diff(at, prepend=-1)
    result = Detector(device="cpu").score(values[1:], MONDAY + at[1:])
    found = at[1:][result.is_anomaly]
    assert len(found) and all(0 <= time - 4.5 * DAY < HOUR for time in found)


@pytest.mark.parametrize(("days", "warm_up"), [(1, 14), (7, 8), (30, 8)])
@pytest.mark.parametrize("factor", [0, 4])
def test_slow_data_alerts_within_a_dozen_or_so_points(days, warm_up, factor):
    at, level = clock(days * 20, days * DAY), np.full(20, 100.0)
    level[warm_up + 1] *= factor
    result = score(at, level, noise=0.03)
    assert (result.status == "warming_up").sum() in (warm_up, warm_up + 1)
    assert alerts(result) == [warm_up + 1] and result.reason[warm_up + 1] == "spike"


@pytest.mark.parametrize(("warm_up", "points"), [(20, 20), ("6h", 72), (0, 8)])
def test_the_warm_up_can_be_set(warm_up, points):
    result = score(clock(1, 300), 100, warm_up=warm_up)
    assert (result.status == "warming_up").sum() == points


def test_a_known_range_alerts_from_the_first_point():
    result = Detector(device="cpu", known_range=(0, 100)).score([120, 50])
    assert result.is_anomaly.tolist() == [True, False] and result.reason[0] == "range"


@pytest.mark.parametrize("size", [1.3, 3, 0.5])
def test_one_odd_day_is_a_spike(size):
    for seed in range(10):
        level = np.full(150, 50.0)
        level[120] *= size
        result = score(clock(150, DAY), level, seed=seed)
        assert result.is_anomaly[120] and result.reason[120] == "spike"
        assert not result.ongoing[121]


def test_what_a_leak_taught_is_undone():
    at = clock(9, 60)
    leak = during(at, 8, 12)
    result = score(at, daily(at) + leak * (at / DAY - 8) * 60)
    assert result.ongoing[leak][-1] and not result.ongoing[~leak].any()
    assert result.expected[leak][-1] == pytest.approx(daily(at)[leak][-1], abs=3)
    assert result.reason[alerts(result)[0]] in ("trend", "shift")
    assert result.reason[leak][-1] == "trend"


def test_nothing_impossible_is_expected():
    at = clock(6, 300)
    swing = 50 + 90 * np.sin(at / 3000) + np.random.default_rng(0).normal(0, 1, len(at))
    share = Detector(device="cpu").score(swing.clip(0, 100), MONDAY + at)
    assert share.expected.min() == share.lower.min() == 0 and share.expected.max() == 100
    total = Detector(device="cpu").score(swing.clip(0).cumsum(), MONDAY + at)
    assert (total.expected[100:] >= total.values[99:-1]).all()


@pytest.mark.parametrize("cadence", [60, 600, HOUR])
@pytest.mark.parametrize(("before", "days"), [(0, 1), (1, 1), (-1, 2), (0, 5)])
@pytest.mark.parametrize(("noise", "swing"), [(0, 0), (0.2, 0), (0.1, 3)])
def test_a_disk_that_fills_at_a_new_pace_gets_its_date(cadence, before, days, noise, swing):
    at = clock(10 + days, cadence)
    used = 30 + np.where(at < 10 * DAY, before, 8) * (at / DAY - 10)
    cycle = swing * np.sin(2 * np.pi * at / DAY)
    detector = Detector(device="cpu")
    detector.score(np.random.default_rng(0).normal(used + cycle, noise), MONDAY + at)
    full = detector.forecast(15 * DAY // cadence).reaches(100)
    left = (full - np.datetime64(MONDAY + int(at[-1]), "s")) / np.timedelta64(1, "D")
    assert left == pytest.approx((100 - used[-1]) / 8, rel=0.25)


def test_a_spike_on_a_first_days_slope_is_over_at_once():
    values = 1000 + 0.05 * np.arange(7000) + np.random.default_rng(0).normal(0, 1, 7000)
    values[6000] += 24
    result = Detector(device="cpu").score(values, MONDAY + 10 * np.arange(7000))
    assert np.flatnonzero(result.ongoing).tolist() == [6000]
    assert result.expected[6000] == pytest.approx(1300, abs=2)


def test_an_odd_shape_ends_once_the_shortest_stretch_has_passed_it():
    values = np.tile([10.0, 50, 20, 70, 40, 90, 30, 60], 500)
    values[3500] += 150
    trouble = np.flatnonzero(Detector(device="cpu").score(values).ongoing)
    assert trouble[0] == 3500 and trouble[-1] < 3540


def test_a_drift_in_a_short_cycle_leaves_no_trouble_behind():
    values = 50 + 5 * np.sin(np.arange(6000) / 4) + np.random.default_rng(1).normal(0, 0.3, 6000)
    values[5000:5120] += np.linspace(0, 14, 120)
    result = Detector(device="cpu").score(values, MONDAY + 10 * np.arange(6000))
    assert result.is_anomaly[5000:5120].any() and not result.ongoing[5200:].any()


@pytest.mark.parametrize("hour", [1, 13])
def test_a_halving_that_holds_pages_though_its_edge_is_blurred_and_the_level_wanders(hour):
    at = clock(10.6, 60)
    fault = during(at, 10 + hour / 24, 0.5)
    level = daily(at) * (1 + 0.05 * np.sin(at / 11_000)) * np.where(fault, 0.5, 1)
    level[first(fault)] *= 1.5
    assert np.median(score(at, level).anomaly_score[fault]) >= 0.8


@pytest.mark.parametrize(("days", "cadence"), [(4, 15), (9, 60)])
def test_a_cycle_with_no_noise_at_all_is_healthy(days, cadence):
    at = clock(days, cadence)
    assert alerts(score(at, daily(at), noise=0)) == []


def test_a_large_jump_in_slow_trouble_pages_even_on_the_first_day():
    values = np.random.default_rng(0).normal(100, 1, 640)
    values[600:] += 0.7 * np.arange(40)
    values[630:] += 80
    result = Detector(device="cpu").score(values, MONDAY + 60 * np.arange(640))
    assert result.ongoing[629] and result.anomaly_score[629] < 0.8 <= result.anomaly_score[630]


def test_an_outage_in_one_of_many_fields_pages():
    values = np.random.default_rng(0).normal(100, 15, (1000, 30))
    values[980:, 7] = 0
    result = Detector(device="cpu", sensitivity="paging").score(
        values, MONDAY + clock(9, 300)[:1000]
    )
    (row,) = alerts(result)
    assert 980 <= row < 992 and result.fields[result.contributions[row].argmax()] == "7"


def test_a_halving_pages_though_routine_jumps_have_raised_the_bars():
    at, rng = clock(6, 60), np.random.default_rng(0)
    fault, blips = during(at, 5.5, 0.5), rng.random(len(at)) < 0.01
    level = np.where(fault, 50, 100 + 30 * blips)
    assert score(at, level, noise=0.005).anomaly_score[fault].max() >= 0.8
