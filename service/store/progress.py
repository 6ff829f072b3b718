"""How far each stream has come: a summary of its logged points, one record a stream."""

import numpy as np

from colonnade.kernels.jit import jit
from colonnade.service.store.columns import (
    ALERT_BIT,
    CODES,
    POSITION,
    SCORE,
    STATUS_MASK,
    TIMESTAMP,
    VALUE,
    Index,
    Table,
    Words,
)
from colonnade.service.types.points import NO_TIME, Status

HALF_LIFE = 3600e6  # Of `recent_score`, in microseconds.
FEWEST_NULLS = 3  # One or two are a hiccup, or the stale marker of a series that has ended.

# Part of the stored format.
PROGRESS = np.dtype(
    [
        ("key", "<i8"),
        ("position", "<i8"),  # Points logged.
        ("scored", "<i8"),  # By the detector, which late points do not reach.
        ("last_time", "<i8"),  # The highest.
        ("last_arrival", "<i8"),
        ("last_alert", "<i8"),
        ("last_value", "<f8"),
        ("last_score", "<f8"),
        ("heat", "<f8"),  # The highest log2(score) + time / HALF_LIFE, which needs no ageing.
        ("last_status", "<i8"),
        ("nulls", "<i8"),  # Points since the last value. Late ones do not count.
        ("first_null", "<i8"),  # The time of the first of those.
    ]
)
UNSTARTED = np.array((0, 0, 0, NO_TIME, 0, NO_TIME, np.nan, np.nan, -np.inf, 0, 0, 0), PROGRESS)


@jit
def advance(progress: Table, handles: Index, offsets: Index, words: Words, arrived: int) -> None:
    """Account for points, of which stream `handles[i]` has those from `offsets[i]` on."""
    times, codes = words[TIMESTAMP], words[CODES]
    values, scores = words[VALUE].view(np.float64), words[SCORE].view(np.float64)
    for index in range(len(handles)):
        stream, last, last_scored = progress[handles[index]], offsets[index + 1] - 1, -1
        highest, nulls, first_null = 0.0, 0, 0
        for row in range(last, offsets[index] - 1, -1):
            if not np.isnan(scores[row]) and codes[row] & STATUS_MASK != Status.OUT_OF_ORDER.value:
                stream["scored"] += 1
                last_scored = max(last_scored, row)
            elif last_scored < 0 and codes[row] & STATUS_MASK == Status.MISSING.value:
                nulls, first_null = nulls + 1, times[row]
            if scores[row] > highest:  # An earlier point is hotter only if it scores more.
                highest = scores[row]
                stream["heat"] = max(stream["heat"], np.log2(highest) + times[row] / HALF_LIFE)
            if codes[row] & ALERT_BIT:
                stream["last_alert"] = max(stream["last_alert"], times[row])
        if last_scored >= 0:
            stream["last_score"], stream["last_value"] = scores[last_scored], values[last_scored]
            stream["last_status"], stream["nulls"] = codes[last_scored] & STATUS_MASK, 0
        if not stream["nulls"]:
            stream["first_null"] = first_null
        stream["nulls"] += nulls
        stream["position"], stream["last_arrival"] = words[POSITION, last] + 1, arrived
        stream["last_time"] = max(stream["last_time"], times[last])


def recent_score(heat: float, now: int) -> float:
    """The highest score, halved for each hour since its point."""
    return float(2.0 ** min(heat - now / HALF_LIFE, 0.0))
