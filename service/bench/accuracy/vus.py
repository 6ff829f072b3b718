"""VUS-PR, the measure of TSB-AD: the volume under the precision-recall surface.

It is the mean of the average precision as every event gets a margin of 0 to `window` rows, half on
each side. An alert in a margin earns part of a hit, and recall is scaled by the share of events
that were found. The details follow TSB-AD's scorer, so that figures compare with the published.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from colonnade.service.bench.accuracy.measures import Floats

THRESHOLDS = 250  # At evenly spaced ranks of the scores.

Rows = NDArray[np.int64]

# TSB-AD's choice of a file's window.
_ROWS_READ = 20_000
_FIRST_LAG, _LAST_LAG = 3, 400
_PERIODS = range(6, 304)
_NO_PERIOD = 125


def window_of(values: Floats) -> int:
    """The lag of the autocorrelation's highest peak, if that is a likely period."""
    centred = values[:_ROWS_READ] - values[:_ROWS_READ].mean()
    lags = np.arange(_FIRST_LAG, min(_LAST_LAG + 1, len(centred)))
    likeness = np.array([centred[lag:] @ centred[:-lag] for lag in lags])
    inner = likeness[1:-1]
    peaks = (inner > likeness[:-2]) & (inner > likeness[2:])
    period = int(lags[1:-1][peaks][inner[peaks].argmax()]) if peaks.any() else 0
    return period if period in _PERIODS else _NO_PERIOD


def vus_pr(scores: Floats, events: Sequence[range], window: int) -> float:
    rows = len(scores)
    thresholds = np.sort(-scores)[np.linspace(0, rows - 1, THRESHOLDS).astype(int)]
    levels = np.searchsorted(thresholds, -scores)  # The first threshold at which each row alerts.
    firsts, lasts = np.array([(event[0], event[-1]) for event in events]).T
    inside = np.concatenate([np.arange(event.start, event.stop) for event in events])
    alerts, hits = _passing(levels), _passing(levels[inside])
    outside = np.setdiff1d(np.arange(rows), inside, assume_unique=True)
    nearest, second = _distances(outside, firsts, lasts)
    near = nearest <= window // 2
    nearest, second, near_levels = nearest[near], second[near], levels[outside[near]]

    found_at = np.array([levels[event.start : event.stop].min() for event in events])
    areas = []
    for margin in range(window + 1):
        reach = margin // 2
        credit = np.sqrt(1 - nearest.clip(max=reach) / max(margin, 1)) * (nearest <= reach)
        # Credits add up to at most 1, and any two reach that.
        partial = _passing(near_levels, np.where(second <= reach, 1.0, credit))
        for edges in (firsts - reach, lasts + reach):
            found_at = np.minimum(found_at, levels[edges.clip(0, rows - 1)])
        # Events whose margins overlap count as one.
        starts = np.flatnonzero(np.r_[True, firsts[1:] - lasts[:-1] > 2 * reach])
        found = _passing(np.minimum.reduceat(found_at, starts)) / len(starts)
        recall = found * np.minimum((hits + partial) / (len(inside) + partial / 2), 1)
        areas.append(np.diff(recall, prepend=0) @ ((hits + partial) / alerts))
    return float(np.mean(areas))


def _passing(levels: Rows, weights: Floats | None = None) -> Floats:
    """At each threshold, how many of these rows alert."""
    return np.bincount(levels, weights, THRESHOLDS).cumsum(dtype=np.float64)


def _distances(rows: Rows, firsts: Rows, lasts: Rows) -> tuple[Floats, Floats]:
    """From rows outside the events to the nearest event, and to the second nearest."""
    following, none = np.searchsorted(firsts, rows), [np.inf, np.inf]
    ahead, behind = np.r_[firsts, none], np.r_[np.negative(none), lasts]
    gaps = [ahead[following + skip] - rows for skip in (0, 1)]
    gaps += [rows - behind[following + skip] for skip in (0, 1)]
    nearest, second = np.sort(gaps, axis=0)[:2]
    return nearest, second
