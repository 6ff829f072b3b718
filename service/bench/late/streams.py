"""Generated streams with faults, and the orders in which their points may arrive."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Index = NDArray[np.int64]

START = 1_700_006_400  # A midnight.
PAST, APART = 7200, 480  # The points that come in order, and those between two faults.
FAULTS = 5  # The most in a stream.
LENGTH = PAST + APART * FAULTS
GRACE = 16  # A fault is found if it has an alert within so many points of its end.
IN_ORDER = "in order"
LOOP = np.array([10.0, 50, 20, 70, 40, 90, 30, 60])
BLOCK = 20  # The points in each request of a backlog.


class Stream(NamedTuple):
    kind: str
    times: Index
    values: Floats
    faults: list[tuple[str, int, int]]  # Each has a name, its first row, and the row to alert by.

    @property
    def past(self) -> Index:
        return np.arange(PAST)

    @property
    def present(self) -> Index:
        return np.arange(PAST, len(self.values))


def _healthy(random: np.random.Generator, step: int) -> dict[str, tuple[Floats, float]]:
    """By kind: the values, and the size of a clear fault."""
    rows, times = np.arange(LENGTH), step * np.arange(LENGTH)

    def noise(deviation: float) -> Floats:
        return random.normal(0, deviation, LENGTH)

    wander = np.convolve(noise(1), 0.9 ** np.arange(100))[:LENGTH]
    night = (times - times[PAST + APART // 2]) % 86_400 < 300
    return {
        "noise": (100 + noise(1), 12),
        "daily": ((100 + 50 * np.sin(2 * np.pi * times / 86_400)) * (1 + noise(0.02)), 36),
        "sine": (50 + 5 * np.sin(rows / 4) + noise(0.3), 14),
        "walk": (500 + np.cumsum(noise(1)), 24),
        "wander": (100 + wander, 24),
        "growth": (1000 + 0.05 * rows + noise(1), 24),
        "skewed": (100 * random.lognormal(0, 0.5, LENGTH), 1800),
        "counts": (random.poisson(0.3, LENGTH).astype(float), 24),
        "constant": (np.full(LENGTH, 7.0), 12),
        "square": (10 + 20 * (rows % 20 < 10) + noise(0.5), 72),
        "sawtooth": (200 + rows % 90 + noise(0.5), 150),
        "loop": (LOOP[rows % len(LOOP)], 150),
        "hourly job": (10 + 40 * (times % 3600 < step) + noise(0.5), 12),
        # At a faster cadence the past is too short to learn it.
        "nightly job": (10 + 40 * night * (step >= 60) + noise(0.5), 12),
        "counter": (100 + noise(5), 60),
    }


def generate(seed: int, step: int, count: int = FAULTS) -> list[Stream]:
    """One of each kind, with `count` faults and a point every `step` seconds."""
    times = START + step * np.arange(PAST + APART * count)
    random, streams = np.random.default_rng([seed, step]), []
    for kind, (values, size) in _healthy(random, step).items():
        own = {"loop": "swap", "hourly job": "missed job"}.get(kind, "drift")
        names, faults = random.permutation(["spike", "spike", "burst", "step", own]), []
        for place, name in enumerate(names[:count].tolist()):
            first = PAST + APART * place + int(random.integers(20, 60))
            if name == "missed job":
                first += -first % (3600 // step)
                values[first], length = 10, 30
            elif name == "swap":
                length = len(LOOP)
                values[first : first + length] = values[first : first + length][::-1]
            elif name == "drift":
                length = 120
                values[first : first + length] += np.linspace(0, size, length)
            else:
                length = {"spike": 1, "burst": 3, "step": 20}[name]
                values[first : first + length] += size
            faults.append((name, first, first + length + GRACE))
        values = np.cumsum(values) if kind == "counter" else values
        streams.append(Stream(kind, times, values[: len(times)], faults))
    return streams


def _by_arrival(rows: Index, delays: Floats) -> list[Index]:
    """The delays are in steps. Only points that arrive in order of time share a request."""
    arrived = rows[np.argsort(rows + delays, kind="stable")]
    return np.split(arrived, np.flatnonzero(np.diff(arrived) < 0) + 1)


def _blocks(rows: Index) -> list[Index]:
    return np.split(rows, len(rows) // BLOCK)


def _shuffled(random: np.random.Generator, rows: Index) -> list[Index]:
    *backlog, newest = _blocks(rows)
    return [newest, *(backlog[place] for place in random.permutation(len(backlog)))]


# Each gives the requests, as rows, that follow the past.
DISORDERS: dict[str, Callable[[np.random.Generator, Index], list[Index]]] = {
    IN_ORDER: lambda _, rows: [rows],
    "jitter": lambda random, rows: _by_arrival(rows, random.uniform(0, 3, len(rows))),
    "lagging sender": lambda _, rows: _by_arrival(rows, np.where(rows % 2, 6.5, 0.0)),
    "shuffled request": lambda random, rows: [random.permutation(rows)],
    "backlog": lambda _, rows: [rows[-BLOCK:], *_blocks(rows[:-BLOCK])],
    "shuffled backlog": _shuffled,
}
