"""The alerts that a stream's stored scores would have raised under other settings."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from colonnade.service.detect.decide.replay import replay_alerts
from colonnade.service.store.history import History, Window
from colonnade.service.store.rows import Rows
from colonnade.service.types.settings import Settings

MOST_POINTS = 200_000  # The newest.
MOST_LISTED = 500
PREVIEWED = ("sensitivity", "direction", "hold_off", "min_change", "min_duration")
_SIDES = 3  # The bits of a point's flags without which it cannot alert.


def preview(history: History, key: int, present: Settings, wanted: Settings) -> dict[str, Any]:
    """Times are in epoch seconds."""
    parts, count = [], 0
    for rows in history.pages(key, Window(), newest_first=True):
        names = "timestamp", "anomaly_score", "flags", "is_anomaly"
        columns = {name: rows.records[name] for name in names}
        columns["flags"] = np.where(
            _is_small(rows, wanted), columns["flags"] & ~np.uint8(_SIDES), columns["flags"]
        )
        parts.append(columns.values())
        if (count := count + len(rows)) >= MOST_POINTS:
            break
    if not parts:
        return {"points": 0, "threshold": wanted.threshold}
    times, scores, flags, was = (
        np.concatenate(column)[:MOST_POINTS][::-1].copy() for column in zip(*parts, strict=True)
    )
    would = replay_alerts(wanted, times, scores, flags)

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
        # A stored flag does not say whether it was a least change or feedback that silenced it.
        "isPartial": present.min_change not in (None, wanted.min_change),
    }


def _is_small(rows: Rows, settings: Settings) -> NDArray[np.bool_]:
    """Whether each point is nearer to what was expected than `min_change`."""
    if (least := settings.min_change) is None:
        return np.zeros(len(rows), np.bool_)
    values, expected = rows.records["value"].copy(), rows.records["expected"]
    counts = rows.records["entries"].astype(np.int64)
    # `expected` is of the first of the fields that contributed most.
    order = np.lexsort((-rows.entries["contribution"], np.repeat(np.arange(len(rows)), counts)))
    values[counts > 0] = rows.entries["value"][order[(counts.cumsum() - counts)[counts > 0]]]
    limit = float(least[:-1]) / 100 * np.abs(expected) if isinstance(least, str) else least
    with np.errstate(all="ignore"):
        return np.asarray(np.abs(values - expected) < limit)
