"""The parts of the detector, each alone. Called from here, they run as plain Python."""

from datetime import UTC, datetime

import numpy as np
import pytest

from colonnade.service.detect import signals
from colonnade.service.detect.decide import bars, episode
from colonnade.service.detect.decide.score import PAGING, score_of, short_of_paging
from colonnade.service.detect.expect import calendar, cycle, jobs, noise, trend
from colonnade.service.detect.intake import clock, counter
from colonnade.service.detect.measure import levels, outage, stillness

DAY = clock.DAY
STRICT = np.rec.array([(5.0, 0.2, 2.0, 0.0, 0.0, 0.0, 3.0)], signals.STRICTNESS)[0]


class New:
    """A new record whose parts, at any depth, are attributes."""

    def __init__(self, kind):
        layout = getattr(kind, "dtype", kind)
        parts = np.zeros(1, layout)[0]
        for name in layout.names:
            kind = layout[name]
            if kind.base.names:
                each = [New(kind.base) for _ in range(kind.shape[0] if kind.shape else 1)]
                setattr(self, name, each if kind.shape else each[0])
            else:
                setattr(self, name, parts[name].tolist())


def moment(seconds, cadence=300.0):
    now = New(clock.Moment)
    now.local, now.cadence, now.gap, now.day = seconds, cadence, cadence, DAY / cadence
    now.steps, now.timed = 1, True
    return now


def test_scores_rise_with_surprise_and_a_capped_one_never_pages():
    assert [score_of(s, 0.0) for s in (1.0, PAGING)] == pytest.approx([0.5, 0.8])
    capped = [short_of_paging(s) for s in (1.0, 3.0, 30.0, 1e5)]
    assert capped == sorted(set(capped)) and capped[0] == 1 and capped[-1] < PAGING


def test_rank_orders_points_and_reaches_no_named_level():
    calm = [score_of(0.3, rank) for rank in (-5.0, 0.0, 1.0, 10.0, 1e6)]
    assert calm == sorted(set(calm)) and calm[0] > 0 and calm[-1] < 0.4
    assert score_of(1.0, 1e6) < 0.6 and score_of(3.9, 1e6) < 0.8


@pytest.mark.parametrize(("peaks", "alerts"), [(1, True), (20, False)])
def test_a_bar_rises_over_routine_peaks_but_not_over_one_long_one(peaks, alerts):
    bar, spans = New(bars.Bar), bars.QUICK_SPANS
    for size in ([12.0] * (100 // peaks) + [0.0] * 50) * peaks:
        bars.learn(bar, STRICT, size, spans, 5000.0, 288.0)
    assert (bars.over(bar, STRICT, 12.0, bars.youth(5000.0, 5000.0)) > 1) == alerts


@pytest.mark.parametrize(("hours", "is_habit"), [(0.1, False), (4, True), (500, False)])
def test_trouble_is_a_habit_only_if_it_keeps_returning_over_many_hours(hours, is_habit):
    own = New(episode.Episode)
    for turn in range(12):
        for _ in range(5):
            episode.go_on(own, moment(0), 100 * DAY + turn * hours * 3600)
        episode.end(own)
    assert episode.is_habit(own, True) == is_habit


def test_months_follow_the_gregorian_calendar():
    for year in (1970, 2000, 2024, 2026, 2100):
        for month in range(1, 13):
            start = datetime(year, month, 1, tzinfo=UTC).timestamp()
            assert clock.month_start(clock.month_of(start)) == start
            assert clock.month_of(start - 1) == clock.month_of(start) - 1


def test_a_counter_is_recognised_and_given_up():
    state, changes = New(counter.Counter), []
    for row, value in enumerate([*range(1, 40), *range(40, 0, -1)]):
        if counter.classify(state, moment(0), value, False):
            changes.append((row, state.unit))
        state.last = value
    assert changes == [(15, 300), (42, 0)]


@pytest.mark.parametrize(
    ("means", "slope"),
    [
        (np.arange(14.0), 1),
        (np.arange(21.0) + 20 * (np.arange(21) % 7 > 4), 1),
        (10.0 * (np.arange(14) > 9), 0),
    ],
)
def test_a_slope_is_steady_through_weekends_and_a_step_is_none(means, slope):
    state = New(trend.Trend)
    for mean in means:
        state.total, state.count = mean, 1.0
        trend.end_day(state)
    assert state.slope == pytest.approx(slope)


@pytest.mark.parametrize(("swing", "period"), [(10, 37), (0, 0)])
def test_a_period_is_found_in_a_wave_and_not_in_noise(swing, period):
    state = New(cycle.Cycle)
    wave = swing * np.sin(2 * np.pi * np.arange(800) / 37)
    for value in np.random.default_rng(0).normal(wave, 1):
        cycle.take(state, value, True)
    assert state.period == period


@pytest.mark.parametrize(
    ("hours", "period"), [([0, 5, 10, 15], 5), ([0, 25, 48], 24), ([0, 3, 11, 16], 0)]
)
def test_jumps_make_a_job_only_if_they_keep_a_schedule(hours, period):
    state = New(jobs.Schedule)
    for hour in hours:
        now = moment(1e4 * DAY + 3600.0 * hour)
        jobs.note_jump(state, now, 60.0)
        jobs.find_job(state, now, 0.0)
    assert max(job.period for job in state.jobs) == period * 3600


def test_a_jobs_run_is_erased_from_the_calendar():
    state = New(calendar.Calendar)
    state.bin, state.means[10:14] = 20.0, [10.0, 90.0, 70.0, 40.0]
    calendar.erase(state, 11 * calendar.BIN_SECONDS, 12 * calendar.BIN_SECONDS)
    assert state.means[10:14] == pytest.approx([10, 20, 30, 40])


def test_the_calendar_learns_weekends_and_nothing_from_three_days_of_trouble():
    days, usual = New(calendar.Calendar), {}
    for hour in range(24 * 29):
        day, now = hour // 24, moment(1e4 * DAY + 3600.0 * hour, 3600.0)
        calendar.open_bin(days, now)
        usual[day], is_trouble = calendar.usual_now(days, now), 21 <= day < 24
        value = 0.0 if is_trouble else 10.0 if day % 7 > 4 else 50.0
        calendar.record_value(days, now, value, usual[day] if is_trouble else value, is_trouble)
        calendar.close_bin(days, now)
    assert [usual[day] for day in (24, 26, 28)] == pytest.approx([50, 10, 50], rel=0.15)


def test_noise_is_learned_by_level_and_by_hour():
    by_level, by_hour, rng = New(noise.Noise), New(noise.Noise), np.random.default_rng(0)
    for point, level in enumerate(rng.uniform(100, 300, 3000)):
        now, size = moment(300.0 * point), abs(rng.normal())
        noise.learn_error(by_level, now, level, size * level, noise.level_gain(by_level, level))
        noise.learn_error(by_hour, now, 100.0, size * (9 if now.local % DAY < DAY / 4 else 1), 1.0)
    ratio = noise.level_gain(by_level, 280.0) / noise.level_gain(by_level, 140.0)
    assert 1.4 < ratio < 2.4
    assert noise.hour_gain(by_hour, DAY / 8) > 2.5 * noise.hour_gain(by_hour, DAY / 2)


def test_a_range_is_left_by_its_margin_and_one_outlier_barely_stretches_it():
    own = New(levels.Levels)
    for value in (10.0, 1e9):
        levels.learn_ranges(own, moment(0), value, value, True, True)
    assert own.values.high == 10 + 10 * levels.STRETCH
    assert [levels.beyond(own.values, value, 2.0) for value in (5.0, -2.0)] == [0, -1]


@pytest.mark.parametrize(("every", "missing"), [(1, 200), (300, 0)])
def test_only_a_field_that_usually_moves_can_be_stuck(every, missing):
    still, motion = New(stillness.Stillness), New(stillness.Motion)
    for age in range(1, 1200):
        found = stillness.missing_moves(still, motion, age < 1000 and age % every == 0, -1.0)
        stillness.learn(motion, still, 288.0)
    assert found == pytest.approx(missing, abs=2)


@pytest.mark.parametrize(
    ("value", "usual", "run"), [(0, 100, -4), (900, 100, 4), (50, 100, 0), (0, 0, 0)]
)
def test_a_collapse_or_a_multiple_is_an_outage_unless_it_is_usual(value, usual, run):
    own = New(outage.Outage)
    own.level = 100.0
    for _ in range(4):
        outage.follow(own, moment(0), value, (usual, usual), 160.0, 20.0, False)
    assert own.run == run
