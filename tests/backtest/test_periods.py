"""History of any layout comes out in order of time, with each point once."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from colonnade.service.backtest.stored import StoredHistory
from colonnade.service.store import segments
from colonnade.service.store.files import Files
from colonnade.service.store.history import History
from colonnade.service.store.rows import Rows
from colonnade.service.types.points import Fields

POINTS, KEYS, END = 30_000, np.array([2, 3, 7, 9]), 29_000


def history(folder, seed):
    """A point's value is its time. Key 5 is a deleted stream's, and key 9 has fields at times."""
    random, files = np.random.default_rng(seed), Files(folder, ())
    keys, times = random.choice([*KEYS, 5], POINTS), np.arange(POINTS)
    delays = np.where(random.random(POINTS) < 0.01, random.integers(0, 20_000, POINTS), 0)
    arrival = np.argsort(times + delays + 15_000 * (keys == 7))  # Some are late; one is a backfill.
    written = []
    for number, own in enumerate(np.array_split(arrival, 3)):
        own = own[np.argsort(keys[own], kind="stable")]
        fields = Fields.from_rows({f"f{t % 3}": t} if keys[t] == 9 and t % 2 else {} for t in own)
        rows = Rows.unscored(own, own.astype(float), fields)
        rows.records["key"], rows.records["paused"] = keys[own], own % 5 == 0
        rows.records["position"] = np.arange(len(own))
        written.append(segments.write(files, number, rows, 0))
    return StoredHistory.of(History(segments.Segments(written), ()), KEYS, END), keys


@pytest.mark.parametrize("seed", range(2))
def test_each_point_comes_once_and_in_order(tmp_path, seed):
    stored, keys = history(tmp_path, seed)
    with ThreadPoolExecutor(2) as threads:
        periods = list(stored.periods(4096, threads))
    assert len(periods) > 1 and periods[-1].end == END
    for period, start in zip(periods, [0, *(one.end for one in periods)], strict=False):
        wanted = start + np.flatnonzero(keys[start : period.end] != 5)
        assert (period.times == wanted[np.argsort(keys[wanted], kind="stable")]).all()
        assert (
            KEYS[period.handles - 1].repeat(np.diff(period.offsets)) == keys[period.times]
        ).all()
        assert (period.paused == (period.times % 5 == 0)).all()
        fields, is_wide = period.fields, (keys[period.times] == 9) & (period.times % 2 == 1)
        assert (period.values[~is_wide] == period.times[~is_wide]).all()
        assert (np.diff(fields.offsets) == is_wide).all()
        assert (fields.values == period.times[is_wide]).all()
        assert [fields.names[key] for key in fields.keys] == [
            f"f{t % 3:.0f}" for t in fields.values
        ]


def test_damaged_history_is_named(tmp_path):
    stored, _ = history(tmp_path, 0)
    stored.segments[1].path.unlink()
    with ThreadPoolExecutor(1) as threads:
        assert 0 < sum(len(one.times) for one in stored.periods(4096, threads)) < POINTS * 0.6
    (note,) = stored.notes()
    assert note.endswith(f"{stored.segments[1].path.name} is missing")
