"""Chooses what leaves history. A point that a replay still needs never does."""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonnade.service.store.rows import Index, Table
from colonnade.service.store.segments import LATEST, Segment, Segments, Wanted

# A file that must keep some points is written anew, which has to be worth it.
FREED_FOR_EACH_REWRITTEN = 8  # Bytes, in applying the limits.
DELETED_SHARE = 1 / 8  # Of a file's points.


class Streams(NamedTuple):
    """Those that exist."""

    keys: Index
    covered: Index  # The positions of their snapshots.
    positions: Index
    is_dormant: NDArray[np.bool_]  # It will get no snapshot, since its points take less room.


class Limits(NamedTuple):
    before: int  # Segments that were written earlier are too old.
    most_bytes: int


@dataclass
class Plan:
    # Segments, each with the keys that stay in it. Taken in order, they leave no gap in a stream.
    steps: deque[tuple[Segment, Index]] = field(default_factory=deque)
    held: set[int] = field(default_factory=set)  # Streams whose replay needs points past the age.
    # Streams whose replay needs points past the size, and which have had none since those. Each
    # has the usual time between its timestamps.
    stranded: dict[int, int] = field(default_factory=dict)


def plan(history: Segments, streams: Streams, deleted: Index | None, limits: Limits) -> Plan:
    """Drop deleted streams, what is too old, and then the oldest down to the size.

    `deleted` has the keys that have gone since the last plan, or is None if those are not known.
    """
    chosen = Plan()
    purged: list[tuple[int, Segment]] = []
    trimmed: list[tuple[Segment, Index]] = []
    freed = rewritten = worthwhile = 0
    with_deleted = set(history.all if deleted is None else history.meeting(Wanted.of(deleted)))
    may_change = _may_change(history, streams) if history.size > limits.most_bytes else set()
    order, newer_bytes = np.argsort(streams.keys), history.size
    keys = np.append(streams.keys[order], LATEST)  # The last stands for any deleted stream.
    covered, positions, is_dormant = (np.append(each[order], 0) for each in streams[1:])
    for segment in history.all:
        is_old, is_beyond = segment.written < limits.before, newer_bytes > limits.most_bytes
        is_due = is_old or history.size - freed > limits.most_bytes
        newer_bytes -= segment.size
        if not (is_old or (is_due and segment in may_change) or segment in with_deleted):
            continue
        runs = segment.runs()
        owners, points = runs["first_key"], runs["last_position"] - runs["first_position"] + 1
        places = keys.searchsorted(owners)
        exists = keys[places] == owners
        is_needed = exists & (runs["last_position"] >= covered[places])
        is_needed &= ~_lack_points(segment, owners, covered[places])
        if not exists.all() and points[~exists].sum() >= DELETED_SHARE * points.sum():
            purged.append((int(points[exists].sum()), segment))
        awaited = owners[is_needed & (is_dormant[places] == 0)]
        if is_old:
            chosen.held.update(awaited.tolist())
        if is_beyond:
            chosen.stranded |= _intervals(
                runs[is_needed & (runs["last_position"] + 1 == positions[places])]
            )
        is_spoiled = is_old and segment.loss is not None
        if is_spoiled or (is_due and not (is_needed.all() and len(runs))):
            left = segment.size * int(points[is_needed].sum()) // max(int(points.sum()), 1)
            freed, rewritten = freed + segment.size - left, rewritten + left
            trimmed.append((segment, owners[is_needed]))
            # No snapshot will come to make this cheaper, and the others' points must not stay.
            is_final = is_old and not len(awaited) and (exists & ~is_needed).any()
            if is_spoiled or is_final or freed >= FREED_FOR_EACH_REWRITTEN * rewritten:
                worthwhile = len(trimmed)
    chosen.steps += (steps := dict(trimmed[:worthwhile])).items()
    # The emptiest go first, since a full disk has little room to write in.
    purged.sort(key=lambda each: each[0])
    chosen.steps += [(segment, streams.keys) for _, segment in purged if segment not in steps]
    return chosen


def holding(history: Segments, keys: Index) -> list[Segment]:
    """Those in which any byte may be of these streams."""
    return [
        segment
        for segment in history.meeting(Wanted.of(keys))
        if np.isin(segment.runs()["first_key"], keys).any() or segment.loss
    ]


def _may_change(history: Segments, streams: Streams) -> set[Segment]:
    """Those that may hold a lost point, one that a snapshot covers, or a stream's last.

    The rest must stay whole, and a young fleet would read them all again at every plan.
    """
    lasts = streams.positions - 1
    covered = Wanted.of(streams.keys, position=(0, streams.covered - 1))
    latest = Wanted.of(streams.keys, position=(lasts, lasts))
    damaged = (segment for segment in history.all if segment.loss)
    return {*history.meeting(covered), *history.meeting(latest), *damaged}


def _lack_points(segment: Segment, keys: Index, covered: Index) -> NDArray[np.bool_]:
    """Which of these streams cannot be replayed anyway, so that damage too ages out."""
    lacking = np.zeros(len(keys), np.bool_)
    if loss := segment.loss:
        for lost in loss.bounds[loss.bounds["first_key"] == loss.bounds["last_key"]]:
            first, stop = keys.searchsorted([lost["first_key"], lost["first_key"] + 1])
            lacking[first:stop] |= lost["last_position"] >= covered[first:stop]
    return lacking


def _intervals(runs: Table) -> dict[int, int]:
    spans = runs["last_timestamp"] - runs["first_timestamp"]
    intervals = spans // np.maximum(runs["last_position"] - runs["first_position"], 1)
    return dict(zip(runs["first_key"].tolist(), intervals.tolist(), strict=True))
