"""Streams of every kind and size, for comparing one way of scoring with another."""

import numpy as np

from colonnade.kernels.devices import open_engine
from colonnade.kernels.presets import PRESETS
from colonnade.service.detect.pool import StreamPool
from colonnade.service.types.points import NO_TIME, Points
from colonnade.service.types.settings import Settings

SETTINGS = [
    {},
    {"time_zone": "Europe/Paris", "seed": 9, "min_duration": 2},
    {"known_range": (-5, 40), "min_change": "5%", "direction": "up"},
    {"learning": False},
]


def table(rows, streams):
    """Cycles, counters and constants, with spikes, shifts, gaps, missing times and extremes."""
    random, row = np.random.default_rng(1), np.arange(rows)[:, None]
    values = 10 * np.sin(row / random.uniform(2, 60, streams)) + random.normal(size=(rows, streams))
    values += 30 * (random.random(values.shape) < 0.004) + 20 * (row > random.integers(rows))
    values[:, 1::7] = np.cumsum(np.abs(values[:, 1::7]), 0)
    values[:, 2::7] = np.round(values[:, 2::7] / 25)
    values *= random.choice([1, 1, 1e-200, 1e-9, 1e9, 1e200], streams)
    values[random.random(values.shape) < 0.02] = np.nan
    values[:, 3], values[5] = np.nan, np.inf
    gaps = random.choice([15, 300, 3600], streams) * np.where(row % 700 == 699, 90, 1)
    times = (1_710_000_000 + np.cumsum(gaps, 0)) * 1_000_000
    times[:, 4::11] = NO_TIME
    return times, values


def outcome(engine, rows, streams):
    """Of a table in order, then batches of unlike lengths in scattered slots."""
    pool, slots = StreamPool(engine, streams), np.arange(streams)
    for slot in slots[::-1].tolist():
        pool.open(slot, Settings.parse(SETTINGS[slot % len(SETTINGS)]))
    times, values = table(rows, streams)
    first = pool.score_table(slots.astype(np.int32), times[:-200], values[:-200])
    scattered = np.random.default_rng(2).permutation(streams)[2:].astype(np.int32)
    kept = np.arange(200) < 100 + scattered[:, None] % 100
    columns = (array[-200:, scattered].T[kept] for array in (times, values))
    second = pool.score(Points(scattered, np.cumsum([0, *kept.sum(1)]), *columns))
    assert first.is_anomaly.any()
    found = {f"{n} {k}": v for n, each in enumerate((first, second)) for k, v in vars(each).items()}
    states = {f"state {s}": pool.export(s).state.stream.view("f8") for s in slots[:200].tolist()}
    return {name: array for name, array in (found | states).items() if array is not None}


def outcome_on(device, rows, streams):
    return outcome(open_engine(PRESETS["small"], device, streams), rows, streams)


def assert_same_bits(actual, expected):
    for name, array in expected.items():
        wrong = np.argwhere(
            actual[name].view(f"u{array.itemsize}") != array.view(f"u{array.itemsize}")
        )
        at = tuple(wrong[0]) if len(wrong) else None
        assert not at, f"{len(wrong)} of {name}: {at} is {actual[name][at]}, not {array[at]}"
