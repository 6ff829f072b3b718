"""Reads streams' logged points, wherever they lie."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from colonnade.kernels.jit import jit
from colonnade.service.store.blobs import unpack_joined
from colonnade.service.store.columns import POSITION, TIMESTAMP, Columns
from colonnade.service.store.rows import Index, Rows, places_in, spans
from colonnade.service.store.segments import (
    BLOCK_CELLS,
    EARLIEST,
    LATEST,
    Segment,
    Segments,
    Wanted,
    cuts,
)
from colonnade.service.store.tail import TailView
from colonnade.service.types.clock import SECOND

__all__ = ["EARLIEST", "LATEST", "History", "Reach", "Window"]

_BLOCKS_AT_ONCE = 32
_WIDENING = 16
_FARTHEST = 10**9 * SECOND  # About 30 years.


@dataclass(frozen=True)
class Window:
    """Points with `start <= timestamp < end` and `first <= position < stop`."""

    start: int = EARLIEST
    end: int = LATEST
    first: int = 0
    stop: int = LATEST

    def has(self, times: Index, positions: Index) -> NDArray[np.bool_]:
        inside = (times >= self.start) & (times < self.end)
        return inside & (positions >= self.first) & (positions < self.stop)


class Reach(NamedTuple):
    """How many points are wanted on each side of a time. The rest only saves reading."""

    before: int
    after: int
    newest: Index | int = LATEST  # For each time, the highest in its stream.
    first_look: int = 600 * SECOND


class _Piece(NamedTuple):
    """A block, or as many points of a tail."""

    edge: int  # None of its points comes earlier. Negated when the newest come first.
    read: Callable[[], Rows | bytes]


@dataclass(frozen=True)
class History:
    """The log at one moment. Its files stay for as long as it does. Its reads block.

    They leave out the points of damaged blocks, which `Losses` then names.
    """

    segments: Segments
    tails: tuple[TailView, ...]
    erased: Collection[int] = ()  # Keys of deleted streams, whose points no reply may hold.

    def between(self, keys: Index, firsts: Index, stops: Index) -> Rows:
        """Positions `firsts[i]` to `stops[i]` of stream `keys[i]`, stream after stream."""
        if not (some := (stops > firsts) & ~np.isin(keys, list(self.erased))).any():
            return Rows.join([])
        keys, firsts, stops = keys[some], firsts[some], stops[some]

        def clipped(rows: Rows) -> Rows:
            offsets = rows.runs()
            streams = places_in(keys, rows.records["key"][offsets[:-1]])
            starts, counts = offsets[:-1][streams >= 0], np.diff(offsets)[streams >= 0]
            streams, positions = streams[streams >= 0], rows.records["position"][starts]
            lows, highs = (np.clip(end[streams] - positions, 0, counts) for end in (firsts, stops))
            order = np.lexsort((positions, streams))
            if (highs - lows).sum() == len(rows) and (np.diff(order) > 0).all():
                return rows
            return rows.take(spans((starts + lows)[order], (highs - lows)[order]))

        parts = self._parts(Wanted.of(keys, position=(firsts, stops - 1)))
        return clipped(Rows.join(list(map(clipped, parts))))

    def around(self, keys: Index, times: NDArray[np.int64]) -> Rows:
        """Rows that include the point of stream `keys[i]` at `times[i]`, if it is stored."""
        if not (some := ~np.isin(keys, list(self.erased))).any():
            return Rows.join([])
        keys, times = keys[some], times[some]
        order = np.lexsort((times, keys))
        streams, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
        ends = times[order[starts]], times[order[starts + counts - 1]]
        wanted = np.unique(times)

        def at_wanted_times(rows: Rows) -> Rows:
            stored = rows.records["timestamp"]
            return rows.where(wanted.take(wanted.searchsorted(stored), mode="clip") == stored)

        return Rows.join([*map(at_wanted_times, self._parts(Wanted.of(streams, timestamp=ends)))])

    def during(self, keys: Index, start: int, end: int) -> Iterator[Rows]:
        """These streams' points with `start <= timestamp < end`, in parts and in no order."""
        for rows in self._parts(Wanted.of(keys, timestamp=(start, end - 1))):
            times = rows.records["timestamp"]
            rows = rows.where((times >= start) & (times < end))
            yield rows.where(np.isin(rows.records["key"], keys))

    def page(self, key: int, window: Window, limit: int, newest_first: bool = False) -> Rows:
        parts, count = [], 0
        for rows in self.pages(key, window, newest_first):
            parts.append(rows.run(0, min(len(rows), limit - count)))
            count += len(parts[-1])
            if count == limit:
                break
        return Rows.join(parts)

    def pages(self, key: int, window: Window, newest_first: bool = False) -> Iterator[Rows]:
        """A stream's points in order of time and then of position, a bounded number at a time."""
        sign = -1 if newest_first else 1
        pieces = sorted(self._pieces(key, window, sign), key=lambda piece: piece.edge)
        waiting, first, count = Rows.join([]), 0, 1
        while first < len(pieces):
            read = [piece.read() for piece in pieces[first : first + count]]
            parts = [part for part in read if isinstance(part, Rows)]
            if blobs := [part for part in read if isinstance(part, bytes) and part]:
                rows = unpack_joined(blobs)
                times, positions = rows.records["timestamp"], rows.records["position"]
                parts.append(
                    rows.where((rows.records["key"] == key) & window.has(times, positions))
                )
            first, count = first + count, min(4 * count, _BLOCKS_AT_ONCE)  # A short page needs one.
            rows = Rows.join([part for part in (waiting, *parts) if len(part)])
            times = sign * rows.records["timestamp"]
            order = np.lexsort((sign * rows.records["position"], times))
            # A later piece may hold late points that belong among the rest.
            ready = np.count_nonzero(times < pieces[first].edge) if first < len(pieces) else None
            if len(order[:ready]):
                yield rows.take(order[:ready])
            waiting = rows.take(order[len(order[:ready]) :])

    def near(self, keys: Index, times: Index, reach: Reach) -> Rows:
        """The points of stream `keys[i]` at `times[i]` and on either side, by stream and time.

        The pairs must be sorted. Nothing says how far apart a stream's points are, so it looks
        further and further until it has enough.
        """
        streams, starts, counts = np.unique(keys, return_index=True, return_counts=True)
        firsts, lasts = times[starts], times[starts + counts - 1]
        newest = np.broadcast_to(reach.newest, len(keys))[starts]
        back, ahead = np.full((2, len(streams)), min(max(reach.first_look, 1), _FARTHEST))
        found, pending = [], np.arange(len(streams))
        while len(pending):
            lows = firsts[pending].clip(EARLIEST + back[pending]) - back[pending]
            highs = lasts[pending] + ahead[pending] * bool(reach.after)
            wanted = Wanted.of(streams[pending], timestamp=(lows, highs))
            rows = self._nearest(wanted, partial(_nearest, keys, times, reach))
            owners, own_times = streams.searchsorted(rows.records["key"]), rows.records["timestamp"]
            before = np.bincount(owners[own_times < firsts[owners]], minlength=len(streams))
            after = np.bincount(owners[own_times > lasts[owners]], minlength=len(streams))
            looks_back = (before[pending] < reach.before) & (back[pending] < _FARTHEST)
            looks_ahead = (after[pending] < reach.after) & (highs < newest[pending])
            looks_ahead &= ahead[pending] < _FARTHEST
            back[pending[looks_back]] *= _WIDENING
            ahead[pending[looks_ahead]] *= _WIDENING
            pending = pending[looks_back | looks_ahead]
            found.append(rows.where(~np.isin(owners, pending)))
        rows = Rows.join([part for part in found if len(part)])
        return rows.take(np.argsort(rows.records["key"], kind="stable")) if found[1:] else rows

    def _nearest(self, wanted: Wanted, choose: Callable[[Index, Index], Index]) -> Rows:
        """Those of the wanted points that `choose` takes, given their keys and times."""

        def chosen(keys: Index, times: Index) -> Index:
            places = wanted.keys.searchsorted(keys).clip(max=len(wanted.keys) - 1)
            inside = wanted.keys[places] == keys
            inside &= times >= wanted.ranges["first_timestamp"][places]
            own = np.flatnonzero(inside & (times <= wanted.ranges["last_timestamp"][places]))
            return np.asarray(own[choose(keys[own].astype(np.int64), times[own])])

        def thinned(rows: Rows) -> Rows:
            return rows.take(chosen(rows.records["key"], rows.records["timestamp"]))

        parts = list(map(thinned, History(self.segments, ())._parts(wanted)))
        for tail in self.tails:
            index, columns = tail.order(wanted.keys), Columns(tail.words)
            parts.append(
                tail.take(index[chosen(columns["key"][index], columns["timestamp"][index])])
            )
        parts = [part for part in parts if len(part)]
        return thinned(Rows.join(parts)) if parts[1:] else Rows.join(parts)

    def _pieces(self, key: int, window: Window, sign: int) -> Iterator[_Piece]:
        positions, times = (window.first, window.stop - 1), (window.start, window.end - 1)
        wanted = Wanted.of(np.array([key]), position=positions, timestamp=times)
        for segment in self.segments.meeting(wanted):
            edges = sign * segment.blocks["first_timestamp" if sign > 0 else "last_timestamp"]
            for block in wanted.meeting(segment.blocks).tolist():
                yield _Piece(int(edges[block]), partial(_read_block, segment, block))
        for tail in self.tails:
            index, words = tail.order(wanted.keys), tail.words
            index = index[window.has(words[TIMESTAMP][index], words[POSITION][index])]
            index = index[np.argsort(words[TIMESTAMP][index], kind="stable")][::sign]
            for own in np.split(index, cuts(Columns(words)["entries"][index], BLOCK_CELLS))[1:-1]:
                yield _Piece(sign * int(words[TIMESTAMP, own[0]]), partial(tail.take, own))

    def _parts(self, wanted: Wanted) -> Iterator[Rows]:
        """They hold the wanted points, among others."""
        blobs = self.segments.blobs(wanted)
        while some := list(islice(blobs, _BLOCKS_AT_ONCE)):
            yield unpack_joined(some)
        yield from (tail.select(wanted.keys) for tail in self.tails)


def _read_block(segment: Segment, block: int) -> bytes:
    return segment.read_blocks([block])[0]


def _nearest(keys: Index, times: Index, reach: Reach, own_keys: Index, own_times: Index) -> Index:
    """Which points are within reach of a wanted key and time, by stream and time."""
    order = np.lexsort((own_times, own_keys))
    wanted = keys.astype(np.int64), times.astype(np.int64)
    return order[_within(own_keys[order], own_times[order], *wanted, reach.before, reach.after)]


@jit
def _within(
    own_keys: Index, own_times: Index, keys: Index, times: Index, before: int, after: int
) -> NDArray[np.bool_]:
    """Both pairs of columns are sorted."""
    chosen = np.zeros(len(own_keys), np.bool_)
    first = stop = at = past = done = 0
    for place, key in enumerate(keys):
        if place == 0 or key != keys[place - 1]:
            first, stop = np.searchsorted(own_keys, key), np.searchsorted(own_keys, key + 1)
            at = past = first
        while at < stop and own_times[at] < times[place]:
            at += 1
        while past < stop and own_times[past] <= times[place]:
            past += 1
        low, done = max(at - before, first, done), min(past + after, stop)
        chosen[low:done] = True
    return chosen
