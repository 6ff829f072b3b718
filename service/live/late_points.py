"""Sorts out the points that are older than their stream's newest.

Such a point is a duplicate if history has its time. It is on time after all if the points ahead of
it had early timestamps. Otherwise it is late: it enters the log, but not the stream's detector.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import jit
from colonnade.service.live.admission import ADMITTED, Admission
from colonnade.service.live.batch import Batch
from colonnade.service.store.history import History, Reach
from colonnade.service.store.rows import Index, Rows, Table
from colonnade.service.types.clock import SECOND
from colonnade.service.types.points import Status

NEIGHBOURS = 32  # The stored points that are read on each side.
# A timestamp was early if it is this far ahead of the next one to come,
EARLY_SECONDS = 60
EARLY_STEPS = 4  # and either of our clock too, or alone and by so many of the stream's steps.


@dataclass(frozen=True)
class LatePoints:
    counts: NDArray[np.int64]  # For each admitted stream. They come before its other rows.
    neighbours: Rows  # By key and time.
    history: History


def sort_out(
    batch: Batch, admission: Admission, progress: Table, history: History, now: int
) -> tuple[Admission, LatePoints | None]:
    """Admit those of the rows that are behind which are no duplicates. It blocks."""
    verdicts, streams = admission.verdicts.copy(), progress[batch.handles]
    if not len(behind := admission.behind()):
        return admission, None
    behind = behind[np.lexsort((batch.timestamps[behind], streams["key"][batch.index[behind]]))]
    owners, times = batch.index[behind], batch.timestamps[behind]
    keys, newest = streams["key"][owners], streams["last_time"][owners]
    known = history.near(keys, times, Reach(NEIGHBOURS, NEIGHBOURS, newest))
    found = _sort_out(keys, times, newest, known.records[:], now)
    verdicts[behind] = np.where(found == Status.DUPLICATE, found, ADMITTED)
    admission = Admission.of(batch, verdicts, admission.timestamps, is_sorted=False)
    counts = np.bincount(owners[found == Status.OUT_OF_ORDER], minlength=len(streams))
    late = LatePoints(counts[admission.streams], known, history)
    return admission, late if counts.any() else None


@jit
def _sort_out(keys: Index, times: Index, newest: Index, known: Table, now: int) -> Index:
    """DUPLICATE, OUT_OF_ORDER or ADMITTED for each point. Both are sorted by stream and time."""
    found, at, first, stop, is_on_time = np.empty(len(keys), np.uint8), 0, 0, 0, False
    for row, key in enumerate(keys):
        if is_first := row == 0 or key != keys[row - 1]:
            first, is_on_time = stop, False
            while first < len(known) and known[first]["key"] < key:
                first += 1
            at = stop = first
            while stop < len(known) and known[stop]["key"] == key:
                stop += 1
        while at < stop and known[at]["timestamp"] < times[row]:
            at += 1
        is_stored = at < stop and known[at]["timestamp"] == times[row]
        if is_stored or (not is_first and times[row] == times[row - 1]):
            found[row] = Status.DUPLICATE
            continue
        if not is_on_time and 0 < stop - at < NEIGHBOURS:
            is_on_time = known[stop - 1]["timestamp"] == newest[row] and _were_early(
                known[max(first, at - NEIGHBOURS) : at], known[at:stop], times[row], now
            )
        found[row] = ADMITTED if is_on_time else Status.OUT_OF_ORDER.value
    return found


@jit
def _were_early(before: Table, after: Table, time: int, now: int) -> bool:
    """Whether the detector should go back from all the points `after` to this time."""
    ahead, last_ahead, lead = 0, -1, 0
    for point in after[::-1]:
        if point["status"] != Status.OUT_OF_ORDER.value:
            ahead, lead = ahead + 1, point["timestamp"] - time
            last_ahead = max(last_ahead, point["position"])
    for point in before:
        if (
            ahead
            and point["status"] != Status.OUT_OF_ORDER.value
            and point["position"] > last_ahead
        ):
            return True  # It has already gone back.
    if lead <= EARLY_SECONDS * SECOND:
        return False
    if time + lead - now > EARLY_SECONDS * SECOND:
        return True
    if ahead > 1 or len(before) <= EARLY_STEPS:
        return False
    return bool(lead > before[-1]["timestamp"] - before[-1 - EARLY_STEPS]["timestamp"])
