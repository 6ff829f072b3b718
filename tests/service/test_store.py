"""The log gives back what was put in, wherever compaction has left it."""

import asyncio

import numpy as np
import pytest

from colonnade.service.store import batches, segments
from colonnade.service.store import store as store_module
from colonnade.service.store.history import Reach, Window
from colonnade.service.store.progress import UNSTARTED
from colonnade.service.store.rows import Rows
from colonnade.service.store.store import Store
from colonnade.service.types.points import Fields

KEYS = np.arange(1, 9)


def batch(random, positions, named):
    """Each value, plain or in a field, spells out its stream and position."""
    counts = random.choice([0, 1, 1, 5, 40], len(KEYS))
    counts[random.integers(len(KEYS))] += 1
    pairs = [(key, positions[key] + step) for key in KEYS for step in range(counts[key - 1])]
    positions[KEYS] += counts
    keys, places = np.array(pairs).T
    values = keys * 1000.0 + places
    fields = Fields.from_matrix(["x"], values[:, None]) if named else None
    rows = Rows.unscored(places, values, fields)
    rows.records["key"], rows.records["position"] = keys, places
    return rows


@pytest.mark.parametrize("share_named", [0, 0.3])
def test_any_range_of_any_streams_is_read_back(tmp_path, monkeypatch, share_named):
    monkeypatch.setattr(segments, "BLOCK_CELLS", 7)
    monkeypatch.setattr(segments, "SEGMENT_CELLS", 200)
    monkeypatch.setattr("colonnade.service.store.tail.LARGE_ENTRIES", 50)
    monkeypatch.setattr(batches, "FILE_BYTES", 600)
    monkeypatch.setattr(store_module, "TAIL_ROOM", 16)
    random, positions = np.random.default_rng(0), np.zeros(len(KEYS) + 1, np.int64)
    progress = np.full(len(KEYS), UNSTARTED)
    progress["key"] = KEYS

    def check(store):
        keys = random.permutation(KEYS)[: random.integers(1, len(KEYS))]
        firsts, stops = np.sort(random.integers(0, positions[keys] + 1, (2, len(keys))), axis=0)
        rows = store.history().between(keys, firsts, stops)
        values = rows.records["value"].copy()
        values[rows.records["entries"] > 0] = rows.entries["value"]
        ranges = zip(keys, firsts, stops, strict=True)
        assert values.tolist() == [key * 1000 + n for key, a, b in ranges for n in range(a, b)]
        window, count = Window(start=firsts[0], end=stops[0]), random.integers(1, 60)
        for step in (1, -1):
            page = store.history().page(keys[0], window, count, newest_first=step < 0)
            assert list(page.records["position"]) == [*range(firsts[0], stops[0])][::step][:count]

    async def run():
        store = Store(tmp_path)
        store.recover()
        try:
            for turn in range(1, 31):
                rows = batch(random, positions, random.random() < share_named)
                await store.append(rows, store.pack(rows), turn, [], lambda _: None, lambda _: None)
                if turn % 8 == 0:
                    await store.compact(progress.copy, turn)
                check(store)
        finally:
            store.close()

    asyncio.run(run())


def test_points_in_any_order_are_read_in_order_of_time(tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "BLOCK_CELLS", 7)
    monkeypatch.setattr("colonnade.service.store.history.BLOCK_CELLS", 7)
    random, positions = np.random.default_rng(1), np.zeros(len(KEYS) + 1, np.int64)
    progress, written = np.full(len(KEYS), UNSTARTED), []
    progress["key"] = KEYS

    def listed(rows):
        names = "key", "timestamp", "position"
        return list(zip(*(rows.records[name].tolist() for name in names), strict=True))

    def check(history):
        key, (start, end) = random.choice(KEYS), np.sort(random.integers(-50, 400, 2))
        own = [each for each in sorted(written) if each[0] == key]
        for step in (1, -1):
            pages = history.pages(key, Window(start, end), newest_first=step < 0)
            expected = [each for each in own if start <= each[1] < end][::step]
            assert [each for page in pages for each in listed(page)] == expected
        keys = np.sort(random.choice(KEYS, 4))
        times, wanted = np.sort(random.integers(-50, 400, 4)), set()
        for key, time in zip(keys, times, strict=True):
            own = sorted(t for k, t, _ in written if k == key)
            before, after = [t for t in own if t < time][-3:], [t for t in own if t > time][:2]
            wanted |= {(key, t) for t in [*before, *[time] * (time in own), *after]}
        found = [each[:2] for each in listed(history.near(keys, times, Reach(3, 2, first_look=1)))]
        assert found == sorted(found) and set(found) == wanted

    async def run():
        store = Store(tmp_path)
        store.recover()
        try:
            for turn in range(1, 31):
                rows = batch(random, positions, turn % 3 == 0)
                rows.records["timestamp"] += random.choice([0, 0, 0, -2, -40], len(rows))
                written.extend(listed(rows))
                await store.append(rows, store.pack(rows), turn, [], lambda _: None, lambda _: None)
                if turn % 8 == 0:
                    await store.compact(progress.copy, turn)
                check(store.history())
        finally:
            store.close()

    asyncio.run(run())
