"""How good the band and the forecasts are."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from colonnade.service.bench.accuracy import generated
from colonnade.service.bench.accuracy.corpora import Series
from colonnade.service.bench.accuracy.runner import Runner
from colonnade.service.bench.accuracy.scenarios import CADENCES, Outcome, Trials, at_least, at_most
from colonnade.service.detect.pool import StreamPool
from colonnade.service.types.points import Points

DAY = generated.DAY * 1_000_000
LEARNING_DAYS = 3


def _healthy(series: Series) -> np.typing.NDArray[np.bool_]:
    healthy = np.isfinite(series.values)
    healthy[: series.judged_from] = False
    for event in series.events:
        healthy[event] = False
    return healthy


def band_cover(runner: Runner, corpus: Sequence[Series], name: str) -> Outcome:
    inside = [
        ((scores.lower <= series.values) & (series.values <= scores.upper))[_healthy(series)]
        for series, scores in zip(corpus, runner.score(corpus), strict=True)
    ]
    share = float(np.concatenate(inside).mean())
    return at_least(f"the band, {name}", "share of healthy points inside", share, 0.99)


def _feed(pool: StreamPool, series: Series, rows: slice) -> None:
    times, values = series.timestamps[rows], series.values[rows]
    pool.score(Points(np.zeros(1, np.int32), np.array([0, len(times)]), times, values))


def day_ahead(runner: Runner, corpus: Sequence[Series], name: str) -> Outcome:
    """Each day is forecast at its start. Points labelled then, or a day before, are left out."""
    pool, ratios = StreamPool(runner.make_engine(runner.shape, 1), resident=False), []
    for series in corpus:
        pool.open(0, runner.settings)
        times, values, healthy = series.timestamps, series.values, _healthy(series)
        edges = np.unique(np.searchsorted(times, np.arange(times[0], times[-1], DAY)))
        edges = edges[(edges > 150) & (times[edges] >= times[0] + LEARNING_DAYS * DAY)].tolist()
        ours, yesterdays = [], []
        for fed, first, stop in zip([0, *edges], edges, edges[1:], strict=False):
            _feed(pool, series, slice(fed, first))
            ahead = pool.forecast(0, int(generated.DAY / pool.cadence(0)) + 2)
            rows = np.arange(first, stop)
            before = np.searchsorted(times, times[rows] - DAY)
            kept = healthy[rows] & healthy[before] & (times[rows] <= ahead.timestamp[-1])
            kept &= (before < first) & (times[before] - times[rows] + DAY < DAY / 48)
            expected = np.interp(times[rows], ahead.timestamp, ahead.expected)
            ours += np.abs(expected - values[rows])[kept].tolist()
            yesterdays += np.abs(values[before] - values[rows])[kept].tolist()
        if ours:
            tiny = 1e-9 * np.nanmax(np.abs(values)) + 1e-300
            ratios.append((np.median(ours) + tiny) / (np.median(yesterdays) + tiny))
    pool.close()
    measure = "median error over yesterday's, median stream"
    result = float(np.median(ratios))
    return Outcome(f"a day-ahead forecast, {name}", measure, result, "< 1", result < 1)


def generated_streams(trials: Trials) -> Iterator[Outcome]:
    rng, runner = np.random.default_rng(2026), trials.runner
    for pace, cadence in CADENCES.items():
        day = generated.DAY // cadence
        cycle = generated.series(generated.daily(rng, cadence, 5), cadence, judged_from=day)
        (scores,) = runner.score([cycle])
        width = float(np.mean((scores.upper - scores.lower)[day:])) / generated.NOISE
        yield at_most(f"the band, daily cycle, {pace}", "width in σ", width, 12)
        yield band_cover(runner, [cycle], f"daily cycle, {pace}")
    for kind in generated.NOISES:
        yield band_cover(runner, [generated.noise(rng, 60, kind, 10)], f"{kind} noise")
    pool = StreamPool(runner.make_engine(runner.shape, 1), resident=False)
    for days, noise, swing in (
        (1, 0.05, 0),
        (3.5, 0.01, 0),
        (10, 0, 0),
        (10, 0.3, 0),
        (20, 0.1, 2),
    ):
        at, errors = np.arange(0, days, 300 / generated.DAY), []
        for _ in range(trials.streams):
            used = rng.normal(40 + at + swing * np.sin(2 * np.pi * at), noise)  # 100 on day 60.
            series = generated.series(used, 300)
            pool.open(0, runner.settings)
            _feed(pool, series, slice(None))
            full = pool.forecast(0, 100 * 288, every=6).reaches(100) or 0
            left = 60 - days - swing
            errors.append(abs((full - series.timestamps[-1]) / DAY / left - 1))
        scenario = f"a disk after {days:g} days, noise {noise:g}, daily swing {swing:g}"
        yield at_most(scenario, "worst error in the time left", max(errors), 0.1)
    for before, noise, swing in product((-1, 0, 1), (0, 0.2), (0, 2)):
        at, errors = np.arange(-10, 1, 300 / generated.DAY), []
        for _ in range(trials.streams):
            used = 60 + np.where(at < 0, before, 8) * at + swing * np.sin(2 * np.pi * at)
            series = generated.series(rng.normal(used, noise), 300)
            pool.open(0, runner.settings)
            _feed(pool, series, slice(None))
            full = pool.forecast(0, 20 * 288, every=6).reaches(100) or 0
            errors.append(abs((full - series.timestamps[-1]) / DAY / 4 - 1))
        scenario = f"a day at 8 after {before} a day, noise {noise:g}, daily swing {swing:g}"
        yield at_most(scenario, "worst error in the time left", max(errors), 0.25)
    pool.close()
