"""Finds the few rows of a batch at which an incident can open, change, be told, or end."""

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import inline, jit
from colonnade.service.store.columns import (
    ALERT_BIT,
    CODES,
    EXPECTED,
    FLAGS_SHIFT,
    ONGOING_BIT,
    SCORE,
    STATUS_MASK,
    TIMESTAMP,
    VALUE,
    Index,
    Table,
    Words,
)
from colonnade.service.types.points import HOLDING, SUPPRESSED, Status

NO_INCIDENT, IN_TROUBLE, IN_HOLD_OFF, IN_CALM, UNSETTLED = range(5)
# The points that leave a stream's incident as it is. A storm's points mostly do.
STEADY = np.dtype(
    [
        ("state", np.int64),
        ("calm_until", np.int64),  # IN_CALM: calm points before this time.
        ("distance", np.float64),  # IN_TROUBLE: troubled points within these two limits.
        ("score", np.float64),
    ]
)

# What a point says of its stream's episode.
_UNSEEN, _MISSING, _CALM, _HOLDING, _SUPPRESSED, _PAST_TROUBLE, _LIVE_TROUBLE = range(7)


@jit
def find(
    words: Words, offsets: Index, steady: Table, last_times: Index, live_from: Index
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each stream's last row with a value, or -1; and for each turning point a column of its
    stream, its row, and the time of the value before it.

    Those are alerts and the values after them, changes in the episode, new extremes of trouble,
    and the last rows. A stream whose points are all steady has none.
    """
    last_values = np.full(len(steady), -1, np.int64)
    turns, count = np.empty((3, words.shape[1]), np.int64), 0
    values, expected = words[VALUE].view(np.float64), words[EXPECTED].view(np.float64)
    scores, times = words[SCORE].view(np.float64), words[TIMESTAMP]
    for stream in range(len(steady)):
        limits, matters = steady[stream], False
        for row in range(offsets[stream], offsets[stream + 1]):
            phase = _phase(words[CODES, row], times[row] >= live_from[stream])
            if phase != _MISSING:
                last_values[stream] = row
            distance = abs(values[row] - expected[row])
            matters |= words[CODES, row] & ALERT_BIT != 0
            matters |= not _is_steady(limits, phase, times[row], distance, scores[row])
        if not matters:
            continue
        before, time_before = _UNSEEN, last_times[stream]
        farthest, highest, has_begun = -1.0, 0.0, False
        for row in range(offsets[stream], offsets[stream + 1]):
            phase = _phase(words[CODES, row], times[row] >= live_from[stream])
            is_turn = row == last_values[stream] or row == offsets[stream + 1] - 1
            if phase != _MISSING:
                is_change = phase != before or words[CODES, row] & ALERT_BIT != 0
                is_turn |= is_change or has_begun
                before, has_begun = phase, is_change and phase >= _PAST_TROUBLE
                if is_change:
                    farthest, highest = -1.0, 0.0
                if phase >= _SUPPRESSED:
                    distance = abs(values[row] - expected[row])
                    is_turn |= not distance <= farthest or scores[row] > highest
                    farthest, highest = max(farthest, distance), max(highest, scores[row])
            if is_turn:
                turns[0, count], turns[1, count], turns[2, count] = stream, row, time_before
                count += 1
            if phase != _MISSING:
                time_before = times[row]
    return last_values, turns[:, :count]


@inline
def _phase(codes: int, is_live: bool) -> int:
    flags = codes >> FLAGS_SHIFT
    if codes & STATUS_MASK == Status.MISSING.value:
        return _MISSING
    if not codes & (ALERT_BIT | ONGOING_BIT):
        return _HOLDING if flags & HOLDING else _CALM
    if flags & SUPPRESSED:
        return _SUPPRESSED
    return _LIVE_TROUBLE if is_live else _PAST_TROUBLE


@inline
def _is_steady(limits: np.void, phase: int, time: int, distance: float, score: float) -> bool:
    state = limits["state"]
    if state == NO_INCIDENT:
        return phase < _PAST_TROUBLE
    if state == IN_HOLD_OFF:
        return phase in (_HOLDING, _MISSING)
    if state == IN_CALM:
        return bool(phase < _SUPPRESSED and time < limits["calm_until"])
    is_within = distance <= limits["distance"] and score <= limits["score"]
    return bool(state == IN_TROUBLE and phase >= _SUPPRESSED and is_within)
