"""A stream's points by the minute, which lines up peers that are scraped at different times."""

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import jit
from colonnade.service.store.columns import Index, Table
from colonnade.service.types.clock import SECOND
from colonnade.service.types.points import NO_TIME

Floats = NDArray[np.float64]

MINUTE = 60 * SECOND
NEVER = NO_TIME // MINUTE  # A minute before every other, which still takes arithmetic.
_GREATEST = 1e150  # So that no sum or difference overflows.

SAMPLE = np.dtype(
    [
        ("minute", np.int64),  # It has the points after `minute - 1`, up to `minute`.
        ("time", np.int64),  # Of its last point.
        ("total", np.float64),
        ("points", np.int32),
        ("lasts", np.int32),  # For so many more minutes it stands for its stream.
        # From `band.compare`.
        ("median", np.float64),
        ("lower", np.float64),
        ("upper", np.float64),
        ("deviation", np.float32),  # 1 at `upper`, and -1 at `lower`.
        ("peers", np.int32),  # The stream itself included.
        ("company", np.int32),  # Those that are at least half as far off, on the same side.
        # From `verdicts.judge`.
        ("level", np.float32),  # The typical size of its last deviations.
        ("run_minutes", np.int32),  # How long it has been off. Both are 0 if it is not.
        ("run_points", np.int32),
    ]
)
CADENCE = np.dtype([("newest", np.int64), ("gap", np.int64)])  # A time, and minutes.
UNSEEN = np.array((NO_TIME, 0), CADENCE)


def means(samples: Table) -> Floats:
    return np.asarray(samples["total"] / samples["points"])


@jit
def extend(
    earlier: Table,
    starts: Index,
    stops: Index,
    cadences: Table,
    firsts: Index,
    ends: Index,
    times: Index,
    values: Floats,
) -> tuple[Table, Index]:
    """Stream `i` has the samples from `starts[i]` to `stops[i]`, and gains the points from
    `firsts[i]` to `ends[i]`. Returns all its samples, and their offsets. It updates `cadences`.
    """
    room = 0
    for stream in range(len(starts)):
        room += stops[stream] - starts[stream]
        if ends[stream] > firsts[stream]:
            span = (times[ends[stream] - 1] - times[firsts[stream]]) // MINUTE + 2
            room += min(ends[stream] - firsts[stream], span)
    samples, offsets, count = np.zeros(room, SAMPLE), np.zeros(len(starts) + 1, np.int64), 0
    for stream in range(len(starts)):
        cadence = cadences[stream]
        for place in range(starts[stream], stops[stream]):
            samples[count] = earlier[place]
            count += 1
        for row in range(firsts[stream], ends[stream]):
            time, value = times[row], values[row]
            if time <= cadence["newest"] or not np.isfinite(value):
                continue
            minute = -(-time // MINUTE)
            if count == offsets[stream] or samples[count - 1]["minute"] != minute:
                is_first = cadence["newest"] == NO_TIME
                gap = 0 if is_first else minute + (-cadence["newest"] // MINUTE)
                # The shorter of two gaps, since the last may have been an outage.
                usual, cadence["gap"] = min(gap, cadence["gap"] or gap), gap
                samples[count]["minute"], samples[count]["lasts"] = (
                    minute,
                    min(usual, 10**9) * 3 // 2,
                )
                count += 1
            sample = samples[count - 1]
            sample["total"] += min(max(value, -_GREATEST), _GREATEST)
            sample["points"] += 1
            sample["time"] = cadence["newest"] = time
        offsets[stream + 1] = count
    return samples[:count], offsets


def from_points(
    owners: Index, times: Index, values: Floats, cadences: Table
) -> tuple[Table, Index]:
    """The same for points in any order, of streams that have no samples yet."""
    order, none = np.lexsort((times, owners)), np.zeros(len(cadences), np.int64)
    edges = owners[order].searchsorted(np.arange(len(cadences) + 1))
    points = edges[:-1], edges[1:], times[order], values[order]
    return extend(np.zeros(0, SAMPLE), none, none, cadences, *points)
