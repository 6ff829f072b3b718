"""Sorts out the points that are older than their stream's newest, and has the late ones judged.

Such a point is a duplicate if history has its time. It is on time after all if the points ahead of
it had early timestamps. Otherwise it is late: it enters the log, but not the detector.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import jit
from colonnade.service.live.admission import ADMITTED, Admission
from colonnade.service.live.batch import Batch
from colonnade.service.live.late_scores import (
    ECHOES,
    FAR_NEIGHBOURS,
    HOLD_NEIGHBOURS,
    NEIGHBOURS,
    OPTIONS,
    Cells,
    judge,
)
from colonnade.service.store.columns import (
    CODES,
    PAUSED_BIT,
    SCORE,
    SCORER,
    SCORER_SHIFT,
    UPPER,
    Columns,
)
from colonnade.service.store.history import History, Reach
from colonnade.service.store.rows import Index, Rows, Table, offsets_of, spans
from colonnade.service.types.clock import SECOND
from colonnade.service.types.points import ABOVE, BELOW, PLAIN_FIELD, Kind, Status
from colonnade.service.types.settings import Settings, duration_seconds

# A timestamp was early if it is this far ahead of the next one to come,
EARLY_SECONDS = 60
EARLY_STEPS = 4  # and either of our clock too, or alone and by so many of the stream's steps.

_SIDES = {"up": ABOVE, "down": BELOW, "both": ABOVE | BELOW}
_SCORES = [*range(SCORE, UPPER + 1), CODES]


@dataclass(frozen=True)
class LatePoints:
    counts: NDArray[np.int64]  # For each admitted stream. They come before its other rows.
    neighbours: Rows
    history: History

    def judge(self, rows: Rows, offsets: Index, settings: Sequence[Settings]) -> None:
        """Score them in place. `settings` are those of the streams that have any. It blocks."""
        counts = self.counts[self.counts > 0]
        index = spans(offsets[:-1], self.counts)
        rows.records.words[SCORE : UPPER + 1, index] = np.array(np.nan).view(np.int64)
        codes = rows.records.words[CODES]
        codes[index] = codes[index] & PAUSED_BIT | SCORER << SCORER_SHIFT | Status.OUT_OF_ORDER
        late, streams = rows.take(index), np.repeat(np.arange(len(counts)), counts)
        keys, times = late.records["key"], late.records["timestamp"]

        def read(chosen: NDArray[np.bool_], seconds: float, reach: Reach) -> Rows:
            own = np.flatnonzero(chosen[streams])
            own = own[np.argsort(keys[own], kind="stable")]
            return self.history.near(keys[own], times[own] - int(seconds * SECOND), reach)

        # By identity, since a fleet shares a few settings and hashing them is slow.
        distinct = {id(own): own for own in settings}
        by_identity = {number: _options(own) for number, own in distinct.items()}
        options = np.array([by_identity[id(own)] for own in settings], OPTIONS)
        known = [self.neighbours]
        if (begins := _score(late, counts, known, options, settings)).any():
            is_far = (options["hold_points"] >= 0) | (options["min_points"] >= 0)
            is_far |= np.array([bool(own.categories) for own in settings])
            is_label = late.entries["kind"] == Kind.CATEGORY
            is_far[streams.repeat(late.records["entries"])[is_label]] = True
            known += [
                read(begins & is_far, 0, Reach(FAR_NEIGHBOURS, 0)),
                read(begins & ~is_far, 0, Reach(HOLD_NEIGHBOURS, 0)),
                *(read(begins, seconds, Reach(1, 1)) for seconds in ECHOES),
            ]
            late = rows.take(index)
            _score(late, counts, known, options, settings)
        for word in _SCORES:
            rows.records.words[word, index] = late.records.words[word]
        own = spans(rows.entry_offsets[index], late.records["entries"])
        rows.entries["contribution"][own] = late.entries["contribution"]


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


def _score(
    late: Rows, counts: Index, known: list[Rows], options: Table, settings: Sequence[Settings]
) -> NDArray[np.bool_]:
    """Fills in `late`, in which stream `i` has `counts[i]` rows. Returns what `judge` does."""
    keys = late.records["key"][offsets_of(counts)[:-1]]
    rows, by_key = Rows.join([late, *(part for part in known if len(part))]), np.argsort(keys)
    owners, positions = rows.records["key"], rows.records["position"]
    places = keys[by_key].searchsorted(owners).clip(max=len(keys) - 1)
    order = np.flatnonzero(keys[by_key][places] == owners)
    order = order[np.lexsort((positions[order], rows.records["timestamp"][order], places[order]))]
    # Reads may overlap.
    order = order[np.diff(positions[order], prepend=-1) | np.diff(places[order], prepend=-1) != 0]
    rows, is_new = rows.take(order), order < len(late)
    offsets = offsets_of(np.bincount(places[order], minlength=len(keys)))
    cells, origins = _cells(rows, offsets, [settings[stream] for stream in by_key.tolist()])
    records, begins = rows.records[:], np.zeros(len(keys), np.bool_)
    begins[by_key] = judge(
        records, cells, is_new, np.flatnonzero(~is_new), offsets, options[by_key]
    )
    late.records.words[:, order[is_new]] = Columns.from_records(records[is_new]).words
    rows.entries["contribution"][origins[origins >= 0]] = cells.shares[origins >= 0]
    own = spans(late.entry_offsets[order[is_new]], rows.records["entries"][is_new])
    late.entries["contribution"][own] = rows.where(is_new).entries["contribution"]
    return begins


def _cells(rows: Rows, offsets: Index, settings: Sequence[Settings]) -> tuple[Cells, Index]:
    """Also the entry that each cell came from, or -1 for a plain number."""
    entries, counts = rows.entries, rows.records["entries"]
    # Numbered by name, so that sums and ties do not depend on the order in which they were read.
    names = sorted({PLAIN_FIELD, *rows.names})
    codes = {name: code for code, name in enumerate(names)}
    named = np.array([codes[name] for name in rows.names], np.int64)[entries["name"]]
    plain = np.flatnonzero(counts == 0)
    owners = np.concatenate([np.repeat(np.arange(len(rows)), counts), plain])
    fields = np.concatenate([named, np.full(len(plain), codes[PLAIN_FIELD])])
    kinds = np.concatenate([entries["kind"], np.full(len(plain), Kind.NUMBER)])
    values = np.concatenate([entries["value"], rows.records["value"][plain]])
    shares = np.concatenate([entries["contribution"], np.ones(len(plain))])

    kept = np.flatnonzero(np.isfinite(values) & (kinds != Kind.BIT))
    kept = kept[np.argsort(owners[kept], kind="stable")]
    edges, is_watched = owners[kept].searchsorted(offsets), np.ones(len(values), np.bool_)
    for stream, own in enumerate(settings):
        if own.fields is not None or own.categories:
            mine = kept[edges[stream] : edges[stream + 1]]
            is_label = np.isin(fields[mine], [codes.get(name, -1) for name in own.categories])
            kinds[mine[is_label]] = Kind.CATEGORY
            if own.fields is not None:
                watched = [codes.get(name, -1) for name in own.fields]
                is_watched[mine] = is_label | np.isin(fields[mine], watched)
    kept, fields = kept[is_watched[kept]], np.where(kinds == Kind.NUMBER, fields, -1 - fields)
    leading, by_share = np.zeros(len(rows), np.int64), kept
    if len(entries):
        kept = kept[np.lexsort((fields[kept], owners[kept]))]
        by_share = kept[np.lexsort((-fields[kept], np.nan_to_num(shares[kept]), owners[kept]))]
    lasts = by_share[np.diff(owners[by_share], append=-1) != 0]
    leading[owners[lasts]] = fields[lasts]
    ends = offsets_of(np.bincount(owners[kept], minlength=len(rows)))
    cells = Cells(ends, fields[kept], values[kept].clip(-1e100, 1e100), shares[kept], leading)
    return cells, np.where(kept < len(entries), kept, -1)


@lru_cache(256)
def _options(settings: Settings) -> tuple[float, ...]:
    """A record of OPTIONS."""

    def span(setting: int | str | None) -> tuple[int, int]:
        if setting is None:
            return -1, -1
        return (0, duration_seconds(setting)) if isinstance(setting, str) else (setting, 0)

    least = settings.min_change or 0.0
    change = (0.0, float(least[:-1]) / 100) if isinstance(least, str) else (least, 0.0)
    limits = settings.known_range or (-np.inf, np.inf)
    spans = *span(settings.hold_off), *span(settings.min_duration)
    return settings.threshold, _SIDES[settings.direction], *change, *limits, *spans
