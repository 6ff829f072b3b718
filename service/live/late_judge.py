"""Scores late points with their streams' shadows, among the stored points around them."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from colonnade.service.detect.snapshot import Snapshot
from colonnade.service.live.late_points import NEIGHBOURS, LatePoints
from colonnade.service.live.registry import Registry
from colonnade.service.live.runner import Runner
from colonnade.service.live.shadows import IDLE_SECONDS, Original, Shadows
from colonnade.service.store.columns import CODES, SCORE, UPPER
from colonnade.service.store.history import Reach
from colonnade.service.store.rows import Index, Rows, offsets_of, spans
from colonnade.service.types.points import Status
from colonnade.service.workers.proxy import PoolProxy

LEAD_IN = 512  # The stored points by which a new shadow finds its place: two of a long period.
_MODELS_AT_ONCE, _POINTS_AT_ONCE = 512, 8192  # Each late point may need a lead-in of its own.
_SAME_TROUBLE = 3  # Steps. Trouble that was told so near needs no other alert.
_CARRIED = 32  # Points. A late point tells of trouble so far back, if no other point has.
_SCORES = [*range(SCORE, UPPER + 1), CODES]


@dataclass(frozen=True)
class _Merged:
    """Late and stored points, by stream and time. Each of the other columns is by stream."""

    rows: Rows
    is_late: NDArray[np.bool_]
    begins: Index  # Where its rows begin,
    firsts: Index  # its first late one,
    stops: Index  # the row after its last late one,
    ends: Index  # and where they end.

    @classmethod
    def of(cls, late: Rows, keys: Index, stored: Rows) -> Self:
        """`keys` rise, and `late` is in their order."""
        rows = Rows.join([late, stored])
        owners = rows.records["key"]
        order = np.lexsort((rows.records["position"], rows.records["timestamp"], owners))
        edges = np.append(owners[order].searchsorted(keys), len(order))
        places = np.flatnonzero(is_late := order < len(late))
        bounds = places.searchsorted(edges)
        firsts, stops = places[bounds[:-1]], places[bounds[1:] - 1] + 1
        return cls(rows.take(order), is_late, edges[:-1], firsts, stops, edges[1:])

    def after(self, heads: Index) -> Index:
        """For each stream, the row after its head, if that is before its late points. Else -1."""
        times = self.rows.records["timestamp"]
        found = np.flatnonzero(times == heads.repeat(self.ends - self.begins))
        streams, rows = self.ends.searchsorted(found, "right"), np.full(len(heads), -1)
        rows[streams] = found + 1
        return np.where(rows <= self.firsts, rows, -1)

    def may_skip(self) -> NDArray[np.bool_]:
        """Whether stored points may be lacking between two of a stream's late ones."""
        places = np.flatnonzero(self.is_late)
        steps = np.diff(places, prepend=0)
        steps[firsts := places.searchsorted(self.firsts)] = 0
        return np.asarray(np.maximum.reduceat(steps, firsts) > 2 * NEIGHBOURS)


class LateJudge:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._shadows: Shadows | None = None
        self._lock = asyncio.Lock()
        self._expiry: asyncio.TimerHandle | None = None

    async def judge(
        self,
        pool: Runner,
        handles: Index,
        starts: Index,
        counts: Index,
        rows: Rows,
        late: LatePoints,
    ) -> None:
        """Score in place, for each stream loaded in the pool, `counts[i]` rows from `starts[i]`."""
        registry = self._registry
        order = np.flatnonzero(counts)
        order = order[np.argsort(registry.progress["key"][handles[order]])]
        width = max(int(rows.records["entries"].max()), 1)  # Each field has a model.
        while len(order):
            async with self._lock:
                shadows = self._awake()
                size = min(shadows.room(pool.model), _MODELS_AT_ONCE) // width
                size = max(int((np.cumsum(counts[order[:size]]) <= _POINTS_AT_ONCE).sum()), 1)
                some, order = order[:size], order[size:]
                index, originals = spans(starts[some], counts[some]), self._originals(handles[some])
                turn = await asyncio.to_thread(_Turn, shadows, originals, rows, index, late)
                slots = registry.state["slot"][handles[some][turn.copied]]
                copies = await _export(pool, slots)
                await asyncio.to_thread(turn.finish, pool.model, copies)

    def _originals(self, handles: Index) -> list[Original]:
        registry = self._registry
        keys = registry.progress["key"][handles].tolist()
        versions = zip(
            *(registry.state[n][handles].tolist() for n in ("imported", "changes")), strict=True
        )
        settings = [registry.settings[handle] for handle in handles.tolist()]
        return list(map(Original, keys, versions, settings))

    def _awake(self) -> Shadows:
        """Their memory is given back once no late point has come for a while."""
        if self._expiry:
            self._expiry.cancel()
        forget = partial(setattr, self, "_shadows", None)
        self._expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, forget)
        self._shadows = self._shadows or Shadows()
        return self._shadows


async def _export(pool: Runner, slots: NDArray[np.int32]) -> list[Snapshot]:
    copies: list[Snapshot] = []
    for first in range(0, len(slots), size := pool.snapshots_in_a_call):
        copies += await pool.call(partial(PoolProxy.export, slots=slots[first : first + size]))
    return copies


class _Turn:
    """Some streams' late points, `rows[index]`, in order of key and time. It blocks."""

    def __init__(
        self,
        shadows: Shadows,
        originals: Sequence[Original],
        rows: Rows,
        index: Index,
        late: LatePoints,
    ) -> None:
        self._shadows, self._originals, self._rows, self._index = shadows, originals, rows, index
        self._keys = keys = np.array([each.key for each in originals])
        own, heads = rows.take(index), shadows.take(originals)
        known = late.neighbours.records["key"]
        lows, highs = known.searchsorted(keys), known.searchsorted(keys, "right")
        merged = _Merged.of(own, keys, near := late.neighbours.take(spans(lows, highs - lows)))
        if len(lacking := keys[(merged.after(heads) < 0) | merged.may_skip()]):
            wanted = own.where(np.isin(own.records["key"], lacking)).records
            reach = Reach(LEAD_IN, 0, first_look=_lead_in_span(merged))
            far = late.history.near(wanted["key"], wanted["timestamp"], reach)
            both = Rows.join([near, far])
            places = both.records["key"].astype(np.int64) << 40 | both.records["position"]
            merged = _Merged.of(own, keys, both.take(np.unique(places, return_index=True)[1]))
        self._merged, self._starts = merged, merged.after(heads)
        self._is_new = self._starts < 0
        self._starts[self._is_new] = merged.begins[self._is_new]
        # Before a stream had warmed up, it knew no more than these points can teach.
        warm = offsets_of(merged.rows.records["status"] == Status.OK)
        has_past = warm[merged.firsts] > warm[merged.begins]
        has_past |= merged.firsts - merged.begins >= LEAD_IN
        self.copied = np.flatnonzero(self._is_new & has_past)

    def finish(self, model: str, copies: Sequence[Snapshot]) -> None:
        """`copies` are the detectors of the streams `copied`."""
        merged, shadows, keys, starts = self._merged, self._shadows, self._keys, self._starts
        rows, records = merged.rows, merged.rows.records
        was_alert = records["is_anomaly"] & ~merged.is_late
        was_trouble = records["ongoing"] & ~merged.is_late

        def lead_in(streams: Index, copy_of: dict[int, Snapshot]) -> None:
            for stream in streams.tolist():
                time = int(records["timestamp"][starts[stream]])
                shadows.start(self._originals[stream], copy_of.get(stream), time)
            shadows.score(model, keys[streams], starts[streams], merged.firsts[streams], rows)

        if self._is_new.any():
            copy_of = dict(zip(self.copied.tolist(), copies, strict=True))
            lead_in(np.flatnonzero(self._is_new), copy_of)
            # A copy that finds a calm past all wrong has learned a normal that came later.
            lasts = merged.firsts[self.copied] - 1
            lead_in(self.copied[records["ongoing"][lasts] & ~was_trouble[lasts]], {})
        shadows.score(
            model, keys, np.where(self._is_new, merged.firsts, starts), merged.stops, rows
        )
        shadows.put_back(keys, records["timestamp"][merged.stops - 1])

        _place_alerts(merged, starts, was_alert, was_trouble)
        records["status"] = Status.OUT_OF_ORDER
        judged, target, index = rows.where(merged.is_late), self._rows, self._index
        for word in _SCORES:
            target.records.words[word, index] = judged.records.words[word]
        if len(judged.entries):
            entries = spans(target.entry_offsets[index], judged.records["entries"])
            target.entries["contribution"][entries] = judged.entries["contribution"]


def _lead_in_span(merged: _Merged) -> int:
    """A guess at the time that a lead-in covers, which saves reading history twice."""
    steps = np.diff(merged.rows.records["timestamp"])
    return int(1.25 * LEAD_IN * float(np.median(steps[steps > 0]))) if (steps > 0).any() else 1


def _place_alerts(
    merged: _Merged, starts: Index, was_alert: NDArray[np.bool_], was_trouble: NDArray[np.bool_]
) -> None:
    """Leaves a shadow's alert on a late point only if no stored point has told of that trouble.

    The stream's own detector saw holes, so it may have missed trouble at a point that was on time.
    That point's scores cannot change, so the next late point raises the alert.
    """
    records, late = merged.rows.records, np.flatnonzero(merged.is_late)
    times, ongoing = records["timestamp"], records["ongoing"]
    scored = spans(starts, merged.stops - starts)
    alerts = scored[records["is_anomaly"][scored]]
    records["is_anomaly"] = False
    for row in alerts.tolist():
        stream, teller = merged.ends.searchsorted(row, "right"), late[late.searchsorted(row)]
        if teller - row > _CARRIED and not ongoing[row : teller + 1].all():
            continue
        first = max(row - _SAME_TROUBLE, merged.begins[stream])
        near = np.arange(first, min(teller + _SAME_TROUBLE + 1, merged.ends[stream]))
        margin = _SAME_TROUBLE * np.median(np.diff(times[near])) if len(near) > 1 else 0
        near = near[(times[near] >= times[row] - margin) & (times[near] <= times[teller] + margin)]
        has_worsened = row > merged.begins[stream] and ongoing[row - 1]
        if was_alert[near].any() or (was_trouble[near].any() and not has_worsened):
            continue
        records["is_anomaly"][teller] = ongoing[teller] = True
        if records["anomaly_score"][teller] < records["anomaly_score"][row]:
            for name in ("anomaly_score", "reason", "flags"):
                records[name][teller] = records[name][row]
