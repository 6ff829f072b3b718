"""How old each stream's points usually are when they arrive.

Old points notify nobody, since they are a backfill or the backlog of an outage. But a sender that
uploads every 20 minutes, or always runs behind, has no fresher ones to give.
"""

import sqlite3

import numpy as np
import orjson
from numpy.typing import NDArray

from colonnade.kernels.jit import inline, jit
from colonnade.service.live.ids import UNKNOWN, Ids, IdTable
from colonnade.service.store.columns import Index, Table
from colonnade.service.types.points import NO_TIME

_SCHEMA = """CREATE TABLE IF NOT EXISTS fleet_delays (
    stream TEXT PRIMARY KEY,
    span INTEGER NOT NULL,
    usual INTEGER NOT NULL
) WITHOUT ROWID"""

_DELAYS = np.dtype(
    [
        ("newest", np.int64),  # The time of its last point,
        ("step", np.int64),  # and the time from the one before.
        ("arrived", np.int64),  # Of its last batch. 0 if that was before this start.
        ("span", np.int64),  # How far that batch took it.
        ("period", np.int64),  # When the present one began. Each lasts `backfill_age` or more.
        ("period_newest", np.int64),  # `newest` before that.
        ("period_delay", np.int64),  # The age of the oldest point to arrive in it.
        ("usual", np.int64),  # The same of the last period in which the stream kept pace.
        ("live_from", np.int64),  # Its last batch's points notify from this time on.
        ("saved_span", np.int64),  # These two are on disk, for the few streams that need them.
        ("saved_usual", np.int64),
    ]
)
_UNSEEN = np.array((NO_TIME, *[0] * (len(_DELAYS.descr) - 1)), _DELAYS)


class Delays:
    """By handle. Times are in microseconds."""

    def __init__(self, ids: IdTable, last_times: Index) -> None:
        self._ids, self.table = ids, np.full(len(last_times), _UNSEEN)
        self.table["newest"] = last_times

    def make_room(self, handles: int) -> None:
        if (short := handles - len(self.table)) > 0:
            self.table = np.concatenate([self.table, np.full(short, _UNSEEN)])

    def load(self, db: sqlite3.Connection) -> None:
        db.execute(_SCHEMA)
        found = db.execute("SELECT stream, span, usual FROM fleet_delays").fetchall()
        handles = self._ids.find(Ids.of(row[0] for row in found))
        habits = np.array([row[1:] for row in found], np.int64).reshape(-1, 2)
        for name, column in zip(("span", "usual"), habits[handles != UNKNOWN].T, strict=True):
            self.table[f"saved_{name}"] = 0
            self.table[f"saved_{name}"][handles[handles != UNKNOWN]] = column
            self.table[name][handles[handles != UNKNOWN]] = column

    def forget(self, db: sqlite3.Connection, handles: Index, ids: list[str]) -> None:
        self.table[handles] = _UNSEEN
        query = "DELETE FROM fleet_delays WHERE stream IN (SELECT value FROM json_each(?))"
        db.execute(query, (orjson.dumps(ids).decode(),))

    def note(
        self,
        db: sqlite3.Connection,
        handles: Index,
        offsets: Index,
        times: Index,
        now: int,
        age: int,
    ) -> Index:
        """Take in a batch. Returns for each of its streams the time from which points are live."""
        live_from, is_changed = _note(self.table, handles, offsets, times, now, age)
        if len(changed := handles[is_changed]):
            habits = (self.table[name][changed].tolist() for name in ("saved_span", "saved_usual"))
            rows = zip(self._ids.ids(changed).tolist(), *habits, strict=True)
            db.executemany("INSERT OR REPLACE INTO fleet_delays VALUES (?, ?, ?)", rows)
        return live_from

    def live_from(self, handle: int, now: int, age: int) -> int:
        own = self.table[handle]
        return int(own["live_from"] if own["arrived"] == now else now - age - own["usual"])


@jit
def _note(
    table: Table, handles: Index, offsets: Index, times: Index, now: int, age: int
) -> tuple[Index, NDArray[np.bool_]]:
    """Also gives the streams whose habits must be saved again."""
    live_from, is_changed = np.empty(len(handles), np.int64), np.zeros(len(handles), np.bool_)
    for stream, handle in enumerate(handles):
        own, first, last = table[handle], offsets[stream], offsets[stream + 1] - 1
        is_new = own["newest"] == NO_TIME
        before = times[first] if is_new else own["newest"]
        lasted = now - own["period"]
        if lasted >= age:
            covered = before - own["period_newest"]
            kept_pace = own["period"] > 0 and 3 * abs(covered - lasted) <= lasted
            own["usual"] = own["period_delay"] if kept_pace else own["usual"]
            own["period"], own["period_newest"], own["period_delay"] = now, before, 0
        own["period_delay"] = max(own["period_delay"], now - times[first])
        live_from[stream] = now - age - own["usual"]

        # An upload that reaches the present, and is no longer than the last, is live as a whole.
        # A long one must also have taken its time, or it is the last part of a backfill.
        span, waited = times[last] - before, now - max(own["arrived"], before)
        is_alike = span <= 2 * own["span"] or not own["arrived"]
        is_timely = span <= 2 * age or (span <= 2 * waited and span <= 2 * own["span"])
        is_present = times[last] >= now - age // 2
        if is_alike and is_timely and is_present and not is_new:
            live_from[stream] = min(live_from[stream], times[first])

        own["step"] = max(times[last] - (times[last - 1] if last > first else before), 0)
        own["newest"], own["arrived"], own["span"] = times[last], now, span
        own["live_from"] = live_from[stream]

        # Shorter ones hardly matter, so a fleet that is on time writes nothing.
        span = span if is_present and span > age else 0
        usual = own["usual"] if own["usual"] > age // 2 else 0
        if _differ(span, own["saved_span"]) or _differ(usual, own["saved_usual"]):
            own["saved_span"], own["saved_usual"], is_changed[stream] = span, usual, True
    return live_from, is_changed


@inline
def _differ(one: int, other: int) -> bool:
    return 10 * abs(one - other) > max(one, other)
