"""One compiled pass over a batch. It brings the roster up to date, and finds the few rows at which
an incident can open, change, be told, or end.
"""

import math
from typing import NamedTuple

import numpy as np

from colonnade.kernels.jit import borrowed, inline, jit
from colonnade.service.alerting import delays, roster
from colonnade.service.alerting.roster import Roster
from colonnade.service.alerting.watchlist import IN_CALM, IN_HOLD_OFF, IN_TROUBLE, NO_INCIDENT
from colonnade.service.live.log_events import ScoredBatch
from colonnade.service.store.columns import (
    ALERT_BIT,
    CODES,
    EXPECTED,
    FLAGS_SHIFT,
    KEY_MASK,
    LOWER,
    ONGOING_BIT,
    OWNER,
    POSITION,
    SCORE,
    STATUS_MASK,
    TIMESTAMP,
    UPPER,
    VALUE,
    Index,
    Table,
    Words,
)
from colonnade.service.types.points import HOLDING, SUPPRESSED, Status

TURN = np.dtype(
    [
        ("handle", np.int64),
        ("row", np.int64),
        ("first_unseen", np.int64),  # The row after its stream's last turn in this batch.
        ("previous", np.int64),  # The time of the value before it.
        ("codes", np.int64),  # As in Words.
        ("has_fields", np.bool_),
        ("is_finite", np.bool_),  # All its numbers are.
        ("time", np.int64),  # From here, a Reading.
        *((name, np.float64) for name in ("value", "expected", "lower", "upper", "anomaly_score")),
    ],
    align=True,
)

# What a point says of its stream's episode.
_UNSEEN, _MISSING, _CALM, _HOLDING, _SUPPRESSED, _PAST_TROUBLE, _LIVE_TROUBLE = range(7)


class Found(NamedTuple):
    """Turns are alerts and the values after them, changes in the episode, new extremes of trouble,
    and the last rows. A stream whose points are all steady has none.
    """

    turns: Table
    heard: Index  # The streams that are live for the first time, or end a silence.
    new_habits: Index  # Those whose delays must be saved again.


def take_in(batch: ScoredBatch, streams: Roster, watches: Table, backfill_age: int) -> Found:
    """The batch must have no late point. `watches` is the watchlist's table."""
    points = batch.handles, batch.offsets, batch.rows.records.dense(), batch.arrived
    *found, saved, earlier = _take_in(
        streams.table, streams.transaction, watches, *points, backfill_age
    )
    streams.keep(saved, earlier)
    return Found(*found)


@jit
def _take_in(
    streams: Table,
    transaction: int,
    watches: Table,
    handles: Index,
    offsets: Index,
    words: Words,
    now: int,
    age: int,
) -> tuple[Table, Index, Index, Index, Table]:
    heard, habits, saved = np.empty((3, len(handles)), np.int64)
    earlier, places = np.empty(len(handles), streams.dtype), np.empty((words.shape[1], 4), np.int64)
    heard_count = habit_count = saved_count = count = 0
    undo = saved, earlier  # These keep them alive.
    streams, words, saved, earlier = borrowed((streams, words, saved, earlier))
    numbers, times, codes = words.view(np.float64), words[TIMESTAMP], words[CODES]
    for stream, handle in enumerate(handles):
        own, watch = streams[handle], watches[handle]
        first, last = offsets[stream], offsets[stream + 1] - 1
        saved_count = roster.save(streams, handle, transaction, saved, earlier, saved_count)
        own["position"], own["ended"] = words[POSITION, last] + 1, False
        if delays.note(own, times, first, last, now, age):
            habits[habit_count], habit_count = handle, habit_count + 1

        # Trouble that is neither told nor muted is never steady, since it may be told now.
        is_settled = watch["told"] or own["mute"] or watch["in_window"]
        last_value, matters = -1, watch["state"] == IN_TROUBLE and not is_settled
        for row in range(first, last + 1):
            phase = _phase(codes[row], times[row] >= own["live_from"])
            last_value = last_value if phase == _MISSING else row
            distance = abs(numbers[VALUE, row] - numbers[EXPECTED, row])
            matters |= codes[row] & ALERT_BIT != 0
            matters |= not _is_steady(watch, phase, times[row], distance, numbers[SCORE, row])
        if matters:
            count = _find(own, handle, words, first, last, last_value, places, count)
        if last_value < 0:
            continue

        if own["heard"] > 0 or times[last] >= own["live_from"]:
            if own["heard"] == 0 or watch["silence"]:
                heard[heard_count], heard_count = handle, heard_count + 1
            own["heard"] = now
        _read(own, times, numbers, last_value)
    found = _gather(words, places[:count]), heard[:heard_count], habits[:habit_count]
    return *found, undo[0][:saved_count], undo[1][:saved_count]


@inline
def _find(
    own: np.void,
    handle: int,
    words: Words,
    first: int,
    last: int,
    last_value: int,
    places: Index,
    count: int,
) -> int:
    """Put the first four columns of a stream's turns in `places`, from `count` on."""
    numbers, times, codes = words.view(np.float64), words[TIMESTAMP], words[CODES]
    before, previous, first_unseen = _UNSEEN, own["time"], first
    farthest, highest, has_begun = -1.0, 0.0, False
    for row in range(first, last + 1):
        phase = _phase(codes[row], times[row] >= own["live_from"])
        is_turn = row in (last_value, last)
        if phase != _MISSING:
            is_change = phase != before or codes[row] & ALERT_BIT != 0
            is_turn |= is_change or has_begun
            before, has_begun = phase, is_change and phase >= _PAST_TROUBLE
            if is_change:
                farthest, highest = -1.0, 0.0
            if phase >= _SUPPRESSED:
                distance = abs(numbers[VALUE, row] - numbers[EXPECTED, row])
                is_turn |= not distance <= farthest or numbers[SCORE, row] > highest
                farthest, highest = max(farthest, distance), max(highest, numbers[SCORE, row])
        if is_turn:
            places[count, 0], places[count, 1] = handle, row
            places[count, 2], places[count, 3] = first_unseen, previous
            count, first_unseen = count + 1, row + 1
        if phase != _MISSING:
            previous = times[row]
    return count


@inline
def _gather(words: Words, places: Index) -> Table:
    turns, numbers = np.empty(len(places), TURN), words.view(np.float64)
    for at in range(len(places)):
        turn, row = turns[at], places[at, 1]
        turn["handle"], turn["row"] = places[at, 0], row
        turn["first_unseen"], turn["previous"] = places[at, 2], places[at, 3]
        turn["codes"], turn["has_fields"] = words[CODES, row], words[OWNER, row] & ~KEY_MASK != 0
        _read(turn, words[TIMESTAMP], numbers, row)
        total = turn["value"] + turn["expected"] + turn["lower"] + turn["upper"]
        turn["is_finite"] = math.isfinite(total + turn["anomaly_score"])
    return turns


@inline
def _read(record: np.void, times: Index, numbers: Table, row: int) -> None:
    record["time"], record["value"] = times[row], numbers[VALUE, row]
    record["expected"], record["anomaly_score"] = numbers[EXPECTED, row], numbers[SCORE, row]
    record["lower"], record["upper"] = numbers[LOWER, row], numbers[UPPER, row]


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
