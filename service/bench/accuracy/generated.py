"""Generated streams whose truth is known: healthy ones, and ones with faults planted in them."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from colonnade.service.bench.accuracy.corpora import Series
from colonnade.service.bench.accuracy.measures import Floats

DAY = 86_400
START = 1_767_571_200  # Midnight on Monday 5 January 2026, UTC.
NOISE = 2.0  # 2% of the daily cycle's mean, which runs from 50 to 150.
PEAK = DAY // 2
SETTLING_POINTS = 5000
SETTLING_DAYS = 2.5  # A change is trouble for a day, and then becomes the normal level.
LEARNING_POINTS = 300


def series(values: Floats, cadence: float, *events: range, judged_from: int = 0) -> Series:
    seconds = START + np.arange(len(values)) * cadence
    return Series("generated", (seconds * 1e6).astype(np.int64), values, list(events), judged_from)


def _cycle(points: int, cadence: float) -> Floats:
    return np.asarray(100 - 50 * np.cos(2 * np.pi * np.arange(points) * cadence / DAY))


def daily(rng: Generator, cadence: float, days: float) -> Floats:
    points = int(days * DAY / cadence)
    return _cycle(points, cadence) + rng.normal(0, NOISE, points)


def halving(rng: Generator, cadence: float) -> Series:
    """Half an hour at half the level, near the third day's peak."""
    values = daily(rng, cadence, 2.6)
    first = int((2 * DAY + PEAK + rng.uniform(-1800, 0)) / cadence)
    event = range(first, first + int(1800 / cadence))
    values[event] /= 2
    return series(values, cadence, event)


def spike(rng: Generator, cadence: float) -> Series:
    """One point ten deviations out, on the third day, towards the middle of the daily range."""
    values = daily(rng, cadence, 3)
    row = int(rng.integers(len(values) * 2 // 3, len(values) - 20))
    values[row] += 10 * NOISE * np.sign(100 - values[row])
    return series(values[: row + 20], cadence, range(row, row + 1))


def outage(rng: Generator, cadence: float, factor: float, fields: int = 1) -> Series:
    """A daily cycle with 15% of noise is multiplied for twelve points, in the last field only."""
    points = int(rng.uniform(2, 3) * DAY / cadence)
    values = _cycle(points, cadence)[:, None] * rng.lognormal(0, 0.15, (points, fields))
    values[-12:, -1] *= factor
    return series(values.squeeze(), cadence, range(points - 12, points))


OUTAGES = {"a drop to zero": 0.0, "a drop to a twentieth": 0.05, "a tenfold jump": 10.0}
UPHEAVALS: dict[str, Callable[[Floats], Floats]] = {
    "a level shift of 100 ranges": lambda values: values + 100 * 100,
    "ten times the amplitude": lambda values: values * 10,
    "a tenth of the amplitude": lambda values: values / 10,
    "one value of 1e30": lambda values: np.concatenate([[1e30], values[1:]]),
}


def after_upheaval(rng: Generator, cadence: float, upheaval: str) -> Series:
    """Three points ten deviations out, once a change has had time to become normal."""
    change = int(rng.integers(3000, 3300))
    row = change + max(SETTLING_POINTS, int(SETTLING_DAYS * DAY / cadence))
    values = _cycle(row + 20, cadence) + rng.normal(0, NOISE, row + 20)
    values[row : row + 3] += 10 * NOISE * np.sign(100 - values[row])
    values[change:] = UPHEAVALS[upheaval](values[change:])
    return series(values, cadence, range(row, row + 3))


def wrong_order(rng: Generator, cadence: float) -> Series:
    """A loop of twelve levels, in which two neighbours change places once."""
    order = np.tile(rng.permutation(12), 250)
    row = int(rng.integers(2500, 2900))
    order[[row, row + 1]] = order[[row + 1, row]]
    return series(10.0 * order + rng.normal(0, 1, len(order)), cadence, range(row, row + 3))


def constant_at_first(rng: Generator, cadence: float) -> Series:
    values = np.concatenate(
        [np.zeros(600), daily(rng, cadence, max(2000 * cadence / DAY, SETTLING_DAYS))]
    )
    values[-20] += 15 * NOISE * np.sign(100 - values[-20])
    return series(values, cadence, range(len(values) - 20, len(values) - 19))


def goes_flat(rng: Generator, cadence: float, noise: float) -> Series:
    """The daily cycle stops as it passes its mean, and stays there for six hours."""
    values, first = daily(rng, cadence, 3.5), int(3.25 * DAY / cadence)
    values[first:] = rng.normal(100, noise, len(values) - first)
    return series(values, cadence, range(first, len(values)))


def leak(rng: Generator, cadence: float) -> Series:
    """Level for a day, then rising for a day."""
    points = int(DAY / cadence)
    rise = np.concatenate([np.zeros(points), np.linspace(0, 100 * NOISE, points)])
    values = rise + rng.normal(100, NOISE, 2 * points)
    return series(values, cadence, range(points, 2 * points), judged_from=points)


def turns_constant(rng: Generator, cadence: float) -> Series:
    values = np.concatenate([rng.normal(100, NOISE, 2000), np.full(3000, 100.0)])
    return series(values, cadence, judged_from=2500)


def clean_cycle(rng: Generator, cadence: float) -> Series:
    """A sine with no noise, whose period is no whole number of points."""
    values = np.sin(2 * np.pi * np.arange(5000) / rng.uniform(20, 300))
    return series(values, cadence, judged_from=2000)


def _autocorrelated(rng: Generator, points: int) -> Floats:
    return np.convolve(rng.normal(size=points + 199), 0.95 ** np.arange(200), "valid")


NOISES: dict[str, Callable[[Generator, int], Floats]] = {
    "Gaussian": lambda rng, points: rng.normal(100, NOISE, points),
    "lognormal": lambda rng, points: rng.lognormal(0, 1, points),
    "autocorrelated": _autocorrelated,
    "sparse-count": lambda rng, points: rng.poisson(0.02, points).astype(np.float64),
}


def noise(rng: Generator, cadence: float, kind: str, days: float) -> Series:
    """Judged after the first day, or LEARNING_POINTS if that is longer."""
    points = int(DAY / cadence)
    values = NOISES[kind](rng, int(days * points))
    return series(values, cadence, judged_from=max(points, LEARNING_POINTS))


def newcomer(rng: Generator, cadence: float, points: int) -> Series:
    """The first points of a healthy stream: any of the noises, or the daily cycle at any hour."""
    kind = rng.choice([*NOISES, "daily"])
    if kind != "daily":
        return series(NOISES[kind](rng, points), cadence)
    values = daily(rng, cadence, 1 + (points + 1) * cadence / DAY)
    return series(values[rng.integers(int(DAY / cadence)) :][:points], cadence)


def in_other_units(
    make: Callable[[Generator], Series], factor: float, offset: float, rng: Generator
) -> Series:
    original = make(rng)
    return replace(original, values=original.values * factor + offset)


def with_fault(rng: Generator, healthy: Series, first: int) -> tuple[Series, int]:
    """Raises one field by its whole earlier range for ten points, and says which field."""
    values = healthy.values[: first + 20].copy()
    spans = np.ptp(values[:first], axis=0)
    field = int(rng.choice(np.flatnonzero(spans)))
    values[first : first + 10, field] += spans[field]
    times, events = healthy.timestamps[: len(values)], [range(first, first + 10)]
    return replace(healthy, timestamps=times, values=values, events=events), field
