"""A backtest of one stream's alerts, quick enough to follow someone's typing."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.service.backtest.periods import Part, merged
from colonnade.service.backtest.scoring import Scorer
from colonnade.service.store.history import LATEST, History, Window
from colonnade.service.store.rows import Rows
from colonnade.service.types.settings import Settings

MOST_VALUES = 200_000  # The newest. A point with fields counts for each of them.
MOST_LISTED = 500
PREVIEWED = ("sensitivity", "direction", "hold_off", "min_change", "min_duration")


def preview(history: History, key: int, present: Settings, wanted: Settings) -> dict[str, Any]:
    """Times are in epoch seconds.

    Both settings are scored anew, so that they differ in nothing else. It uses the CPU, since the
    GPUs' memory belongs to the workers.
    """
    if not len(rows := _newest(history, key)):
        return {"points": 0, "threshold": wanted.threshold}
    versions = dict(enumerate(dict.fromkeys([present, wanted]), 1))
    parts = [Part.of(np.full(len(rows), handle, np.int32), rows) for handle in versions]
    with ThreadPoolExecutor(1) as thread, closing(Scorer("cpu", versions.get)) as scorer:
        period = merged(parts, LATEST, 1.0, thread)
        alerts = np.concatenate([scores.is_anomaly for _, scores in scorer.score(period)])
    times, was, would = rows.records["timestamp"], alerts[: len(rows)], alerts[-len(rows) :]

    def listed(chosen: NDArray[np.bool_]) -> object:
        return (times[chosen][-MOST_LISTED:] / 1e6).tolist()

    return {
        "points": len(times),
        "threshold": wanted.threshold,
        "from": float(times[0] / 1e6),
        "to": float(times[-1] / 1e6),
        "before": int(was.sum()),
        "after": int(would.sum()),
        "kept": listed(was & would),
        "dropped": listed(was & ~would),
        "added": listed(would & ~was),
    }


def _newest(history: History, key: int) -> Rows:
    """In order of time."""
    parts, count = [], 0
    for rows in history.pages(key, Window(), newest_first=True):
        parts.append(rows)
        if (count := count + max(len(rows), len(rows.entries))) >= MOST_VALUES:
            break
    rows = Rows.join(parts)
    values = rows.records["entries"].clip(1).cumsum()
    return rows.take(np.flatnonzero(values <= MOST_VALUES)[::-1])
