"""Streams with rhythms, trends, jobs and counts, each with the alerts that it should give.

A stream passes if each of its events has an alert, and it has no more false ones than allowed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from colonnade.service.bench.accuracy.corpora import Series, runs
from colonnade.service.bench.accuracy.measures import Floats

HOUR, DAY, WEEK = 3600, 86_400, 604_800
MONDAY = 1_772_409_600  # Midnight on 2 March 2026, UTC.
AFTERMATH = 12  # An alert this many rows after an event is not false.
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Case:
    make: Callable[[Generator], Series]
    false_allowed: int = 1

    def passes(self, series: Series, alerts: Mask) -> bool:
        false = alerts.copy()
        false[: series.judged_from] = False
        for event in series.events:
            false[event.start : event.stop + AFTERMATH] = False
        found = all(alerts[event].any() for event in series.events)
        return found and bool(false.sum() <= self.false_allowed)


def _times(days: float, cadence: int) -> Floats:
    """Seconds since a Monday began."""
    return np.arange(0.0, days * DAY, cadence)


def _series(
    at: Floats, values: Floats, learning_days: float, trouble: Mask | None = None
) -> Series:
    times = ((MONDAY + at) * 1e6).astype(np.int64)
    events = [] if trouble is None else runs(trouble)
    return Series("generated", times, values, events, int(np.sum(at < learning_days * DAY)))


def _during(at: Floats, day: float, hours: float) -> Mask:
    return (at >= day * DAY) & (at < day * DAY + hours * HOUR)


def _busy(at: Floats) -> Floats:
    """1 in the early afternoon, and near 0 at night."""
    return np.asarray(np.exp(-(((at % DAY / HOUR - 13) / 4) ** 2)))


def _with_job(rng: Generator, at: Floats, running: Mask) -> Floats:
    return np.asarray(rng.normal(20 + 15 * _busy(at) + 60 * running, 1.5))


def job(rng: Generator, period: int, minutes: int, runs_learned: int, cadence: int) -> Series:
    at = _times(2.5 * runs_learned * period / DAY, cadence)
    running = (at + period // 8) % period < 60 * minutes
    return _series(at, _with_job(rng, at, running), runs_learned * period / DAY)


def late_job(rng: Generator) -> Series:
    at = _times(21, 60)
    late = at % DAY - rng.uniform(6 * HOUR, 7 * HOUR, 21)[(at // DAY).astype(int)]
    return _series(at, _with_job(rng, at, (late >= 0) & (late < 600)), 7)


def weekday_job(rng: Generator) -> Series:
    at = _times(35, 300)
    running = (at % WEEK < 5 * DAY) & ((at - 2 * HOUR) % DAY < 1200)
    return _series(at, _with_job(rng, at, running), 14)


def month_end_job(rng: Generator) -> Series:
    at = _times(280, 1800)
    tomorrow = (MONDAY + DAY + at).astype("datetime64[s]").astype("datetime64[D]")
    is_last_day = tomorrow == tomorrow.astype("datetime64[M]")
    return _series(at, _with_job(rng, at, is_last_day & (at % DAY >= 23 * HOUR)), 95)


def skipped_job(rng: Generator, period: int, cadence: int) -> Series:
    at = _times(16 * period / DAY, cadence)
    run, late = np.divmod(at - 2 * HOUR, period)
    values = _with_job(rng, at, (late < 900) & (run != 12))
    return _series(at, values, 7 * period / DAY, (run == 12) & (late < period / 8))


def untimely_job(rng: Generator) -> Series:
    at = _times(14, 300)
    extra = _during(at, 11.7, 0.25)
    return _series(at, _with_job(rng, at, extra | ((at - 2 * HOUR) % DAY < 900)), 7, extra)


def pulses_end(rng: Generator, minutes: int) -> Series:
    at, end = _times(8, 60), 6.75
    values = rng.normal(20, 1.5, len(at)) + 60 * ((at % (60 * minutes) == 0) & (at < end * DAY))
    return _series(at, values, 3, _during(at, end, minutes / 10))


def cycle_stalls(rng: Generator) -> Series:
    at = _times(6, 60)
    stalled = _during(at, 5, 1.5)
    values = rng.normal(50 + 20 * np.sin(2 * np.pi * at / 5820) * ~stalled, 1)
    return _series(at, values, 2, stalled)


def quiet_weekday(rng: Generator, cadence: int) -> Series:
    at, wednesday = _times(42, cadence), 37
    is_quiet = (at % WEEK >= 5 * DAY) | (at // DAY == wednesday)
    values = (100 + np.where(is_quiet, 250, 1000) * _busy(at)) * rng.normal(1, 0.04, len(at))
    return _series(at, values, 21, _during(at, wednesday + 8 / 24, 10))


def summer(rng: Generator) -> Series:
    at = _times(360, HOUR)
    week = 100 + np.where(at % WEEK < 5 * DAY, 1000, 600) * _busy(at)
    season = 1 + np.exp(-(((at / DAY - 200) / 35) ** 2))
    return _series(at, season * week * rng.normal(1, 0.05, len(at)), 28)


def total(rng: Generator, restarts: bool) -> Series:
    at = _times(21, 60)
    values = rng.poisson(200 + 300 * restarts * _busy(at)).cumsum().astype(np.float64)
    values[15_000:] -= restarts * values[14_999]
    return _series(at, values, 3)


def filling(rng: Generator, speed_up: float, noise: float) -> Series:
    at = _times(16, 300)
    days = at / DAY + (speed_up - 1) * np.maximum(at / DAY - 12, 0)
    steps = np.diff(days, prepend=0) * rng.normal(1, 0.1, len(at))
    values = 30 + steps.cumsum() + rng.normal(0, noise, len(at))
    return _series(at, values, 3, None if speed_up == 1 else at >= 12 * DAY)


def leak(rng: Generator, under: str) -> Series:
    """By a tenth of the swing a day."""
    at = _times(16, 300)
    swing = _busy(at) if under == "day" else at % 6900 / 6900
    values = rng.normal(500 + 100 * swing + 10 * np.maximum(at / DAY - 10, 0), 3)
    return _series(at, values, 3, at >= 10 * DAY)


def leak_under_a_week(rng: Generator) -> Series:
    at = _times(28, 300)
    swing = _busy(at) * np.where(at % WEEK < 5 * DAY, 100, 50)
    values = rng.normal(500 + swing + 10 * np.maximum(at / DAY - 23, 0), 3)
    return _series(at, values, 15, at >= 23 * DAY)


def new_level(rng: Generator) -> Series:
    at = _times(7, 60)
    values = rng.normal(np.where(at < 4 * DAY, 100, 60), 2)
    return _series(at, values, 1, _during(at, 4, 0.1))


def logins_end(rng: Generator) -> Series:
    at = _times(14, 60)
    outage = _during(at, 11 + 12.5 / 24, 1)
    return _series(at, np.where(outage, 0.0, rng.poisson(0.1 + 4 * _busy(at))), 7, outage)


def blips(rng: Generator) -> Series:
    at = _times(120, HOUR)
    values = rng.uniform(0.1, 0.5, len(at)) * (rng.random(len(at)) < 1 / 120)
    outage = _during(at, 111, 3)
    return _series(at, np.where(outage, 30, values), 30, outage)


def one_error_then_many(rng: Generator) -> Series:
    at, first = _times(1, 60), int(rng.integers(750, 820))
    values = np.zeros(len(at))
    values[600], values[first : first + 30] = 1, 500
    return _series(at, values, 601 * 60 / DAY, np.isin(at / 60, range(first, first + 3)))


def nothing(rng: Generator) -> Series:
    at = _times(29, 300)
    return _series(at, rng.normal(100, 1, len(at)), 1)


def parted_fields(rng: Generator) -> Series:
    """Twelve fields wander. The second follows the first, but for three hours turns against it."""
    at = _times(6, 60)
    shocks, memory = rng.normal(0, 0.2, (12, len(at))), 0.98 ** np.arange(400)
    values = np.array([np.convolve(own, memory)[: len(at)] for own in shocks]).T
    gain = np.interp(at / 60, [7000, 7030, 7150, 7180], [1, -1, -1, 1])
    values[:, 1] = rng.normal(gain * values[:, 0], 0.05)
    return _series(at, values, 2, gain < 1)


def noise_dies(rng: Generator) -> Series:
    """A sensor sticks at its usual value, and only its last digits move."""
    at = _times(2, 60)
    stuck = _during(at, 1.75, 6)
    return _series(at, rng.normal(50, np.where(stuck, 0.02, 2)), 1, stuck)


def first_weeks(rng: Generator, first_day: float, weekend: float = 0.2, base: float = 30) -> Series:
    """A working week, judged from its second week on. Under a negative base, it rests at zero."""
    at = first_day * DAY + _times(35, 300)
    load = (base + 600 * _busy(at) * np.where(at % WEEK < 5 * DAY, 1, weekend)).clip(0)
    return _series(at, load * rng.normal(1, 0.03, len(at)), first_day + 7)


def new_load(rng: Generator) -> Series:
    """From the fourth week on, a load runs for five hours every day."""
    at = _times(49, 300)
    is_loaded = (at > 21 * DAY) & ((at - rng.uniform(0, 18 * HOUR)) % DAY < 5 * HOUR)
    return _series(at, (100 + 300 * is_loaded) * rng.normal(1, 0.03, len(at)), 26)


def load_returns(rng: Generator) -> Series:
    """Such a load runs for ten days, and ends. Days later it is back, which is trouble."""
    at = _times(37, 300)
    is_due, day = at % DAY < 5 * HOUR, at // DAY
    is_loaded = is_due & (((day >= 21) & (day < 31)) | (day == 35))
    values = (100 + 300 * is_loaded) * rng.normal(1, 0.03, len(at))
    return _series(at, values, 26, is_due & (day == 35))


def comes_to_rest(rng: Generator) -> Series:
    """A constant is raised over an hour, and is then constant again."""
    at, start = _times(8, 300), rng.uniform(2, 3) * DAY
    values = np.interp(at, [start, start + HOUR], [50, 100])
    return _series(at, values, 1, (values > 50) & (values < 100))


CASES = {
    "a job every five hours": Case(
        partial(job, period=5 * HOUR, minutes=5, runs_learned=30, cadence=60)
    ),
    "a weekly job": Case(partial(job, period=WEEK, minutes=30, runs_learned=4, cadence=300)),
    "a daily job that starts up to an hour late": Case(late_job),
    "a job on weekdays only": Case(weekday_job),
    "a job at each month's end": Case(month_end_job),
    "a daily job is skipped": Case(partial(skipped_job, period=DAY, cadence=300)),
    "a five-hourly job is skipped": Case(partial(skipped_job, period=5 * HOUR, cadence=60)),
    "a daily job runs at the wrong time": Case(untimely_job),
    "pulses every 20 minutes end": Case(partial(pulses_end, minutes=20)),
    "pulses every 5 minutes end": Case(partial(pulses_end, minutes=5)),
    "a cycle of 97 minutes stalls": Case(cycle_stalls),
    "a weekday as quiet as a weekend, 1 h": Case(partial(quiet_weekday, cadence=HOUR)),
    "a weekday as quiet as a weekend, 5 min": Case(partial(quiet_weekday, cadence=300)),
    "a working week that begins on a Thursday": Case(partial(first_weeks, first_day=3.2)),
    "a working week that begins on a Friday": Case(partial(first_weeks, first_day=4.3)),
    "a working week that begins on a Sunday": Case(partial(first_weeks, first_day=6.2)),
    "a rate that is zero out of hours": Case(
        partial(first_weeks, first_day=0.7, weekend=0, base=-20)
    ),
    "a new daily load": Case(new_load),
    "a new daily load ends, and returns": Case(load_returns),
    "traffic doubles over a summer": Case(summer, 4),
    "a raw counter": Case(partial(total, restarts=False)),
    "a raw counter with a daily cycle restarts": Case(partial(total, restarts=True)),
    "a noisy disk fills steadily": Case(partial(filling, speed_up=1, noise=0.1)),
    "a noisy disk fills three times as fast": Case(partial(filling, speed_up=3, noise=0.1)),
    "a total rises twice as fast": Case(partial(filling, speed_up=2, noise=0)),
    "a slow leak under a daily cycle": Case(partial(leak, under="day")),
    "a slow leak under a sawtooth": Case(partial(leak, under="sawtooth")),
    "a slow leak under a weekly cycle": Case(leak_under_a_week),
    "a step to a new level alerts once": Case(new_level, 0),
    "a constant moves, and comes to rest": Case(comes_to_rest, 0),
    "a few logins a minute end for an hour": Case(logins_end, 2),
    "harmless blips, then a real one": Case(blips, 2),
    "one error, and hours later 500": Case(one_error_then_many, 0),
    "a sensor's noise dies away": Case(noise_dies),
    "four weeks of noise": Case(nothing),
    "two of twelve fields part": Case(parted_fields),
}
