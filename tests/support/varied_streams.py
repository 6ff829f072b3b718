"""Streams of every kind and size, for comparing one way of scoring with another."""

import numpy as np

from colonnade.kernels.devices import open_engine
from colonnade.kernels.presets import PRESETS
from colonnade.service.detect.learned.encoder import LearnedEncoder
from colonnade.service.detect.pool import StreamPool
from colonnade.service.detect.shards import join_scores, join_snapshots
from colonnade.service.types.points import NO_TIME, SPIKE, Fields, Points
from colonnade.service.types.settings import Settings

SETTINGS = [
    {},
    {"time_zone": "Europe/Paris", "seed": 9, "min_duration": 2},
    {"known_range": (-5, 40), "min_change": "5%", "direction": "up"},
    {"learning": False},
]
_WEIGHTS = np.random.default_rng(0).integers(-127, 128, (3, 40), np.int8)
_ENCODER = LearnedEncoder(
    ("b", "a", "z"), 5, np.zeros(3), np.full(3, 9.0), _WEIGHTS, np.int32([0] * 40)
)
FIELD_SETTINGS = [
    {},
    {"fields": ["a", "value", "text"], "categories": ["level"], "time_zone": "Asia/Tokyo"},
    {"encoder": _ENCODER.to_bytes(), "seed": 3},
    {"categories": ["level"]},
    {},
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


def plain_outcome(device, rows, streams):
    """Of a table in order, then batches of unlike lengths in scattered slots."""
    pool, slots = StreamPool(open_engine(PRESETS["small"], device, streams)), np.arange(streams)
    for kind, settings in enumerate(SETTINGS):
        pool.open_many(slots[kind :: len(SETTINGS)], Settings.parse(settings))
    times, values = table(rows, streams)
    first = pool.score_table(slots.astype(np.int32), times[:-200], values[:-200])
    scattered = np.random.default_rng(2).permutation(streams)[2:].astype(np.int32)
    kept = np.arange(200) < 100 + scattered[:, None] % 100
    columns = (array[-200:, scattered].T[kept] for array in (times, values))
    second = pool.score(Points(scattered, np.cumsum([0, *kept.sum(1)]), *columns))
    assert first.is_anomaly.any()
    return _arrays([first, second], [pool.export(slot) for slot in range(min(streams, 200))])


def mixed_points(slots, first, counts):
    """Every fifth stream stays plain, and the others gain fields as they go."""
    times, values = table(first + max(counts) + 6, 3 * (max(slots) + 4))
    stamps, plain, rows = [], [], []
    for slot, count in zip(slots, counts, strict=True):
        for row in range(first, first + count):
            a, b, c = values[row, 3 * slot : 3 * slot + 3].tolist()
            named = {"b": b, "a": a, "level": row % 3, "text": "xyz"[row // 7 % 3], "c": c}
            named |= {"bits": [row % 9, 700, slot], "late": a + 1} if row > 330 else {}
            is_plain = slot % 5 == 4 or row % 50 == 49 or (slot % 10 == 0 and row < 200)
            rows.append(None if is_plain else {"a": None} if row % 97 == 5 else named)
            stamps.append(times[row, slot])
            plain.append(a)
    columns = np.array(stamps, np.int64), np.array(plain), Fields.from_rows(rows)
    return Points(np.int32(slots), np.cumsum([0, *counts]), *columns)


def live_through(link, device, streams, is_together=True):
    """What one rank's pool gives, as streams of all kinds are scored, changed, moved and loaded."""
    slots, batches = list(range(streams))[::-1], []
    engine = open_engine(PRESETS["small"], device, 10 * streams, link)
    pool = StreamPool(engine, streams + 3)
    pool.warm_up()
    pool.open_many(spare := range(streams, streams + 3), Settings())
    for slot in slots:
        pool.open(slot, Settings.parse(FIELD_SETTINGS[slot % len(FIELD_SETTINGS)]))

    def score(first, counts, learn=True):
        whole = mixed_points(slots, first, counts)
        lots = [np.arange(streams)] if is_together else np.arange(streams)[:, None]
        batches.extend((own := whole.take(lot)[0], pool.score(own, learn)) for lot in lots)

    score(0, [150 + slot % 7 for slot in slots])
    for slot in spare:
        pool.release(slot)
    pool.models.close_gaps()
    pool._streams.slots.close_gaps()
    score(160, [slot % 3 for slot in slots], learn=False)
    for slot in slots[::2]:
        pool.reset(slot)
        pool.expect(slot, 1, SPIKE, 0.9, 30.0, "a")
        pool.configure(slot, pool.settings(slot).changed({"sensitivity": "high"}))
    score(163, [1] * streams)
    if link is None:
        pool.load_many(slots, pool.export_many(slots))
    score(164, [200 + slot % 9 for slot in slots])
    return batches, pool.export_many(slots)


def joined_outcome(by_rank):
    batches = zip(*(own for own, _ in by_rank), strict=True)
    scores = [join_scores(parts[0][0], [part for _, part in parts]) for parts in batches]
    return _arrays(scores, map(join_snapshots, zip(*(own for _, own in by_rank), strict=True)))


def _arrays(scores, snapshots):
    """All results end to end, and each snapshot's bytes."""
    columns = {name: [vars(each)[name] for each in scores] for name in vars(scores[0])}
    found = {k: np.concatenate(v, axis=None) for k, v in columns.items() if v[0] is not None}
    files = {f"stream {n}": np.frombuffer(s.to_bytes(), "u1") for n, s in enumerate(snapshots)}
    return found | files


def assert_same_bits(actual, expected):
    for name, array in expected.items():
        wrong = np.argwhere(
            actual[name].view(f"u{array.itemsize}") != array.view(f"u{array.itemsize}")
        )
        at = tuple(wrong[0]) if len(wrong) else None
        assert not at, f"{len(wrong)} of {name}: {at} is {actual[name][at]}, not {array[at]}"
