"""How old each stream's points usually are when they arrive.

Old points notify nobody, since they are a backfill or the backlog of an outage. But a sender that
uploads every 20 minutes, or always runs behind, has no fresher ones to give.
"""

import sqlite3

import numpy as np
import orjson

from colonnade.kernels.jit import inline
from colonnade.service.live.ids import UNKNOWN, Ids, IdTable
from colonnade.service.store.columns import Index, Table
from colonnade.service.store.database import insert_rows
from colonnade.service.types.points import NO_TIME

SCHEMA = (
    """CREATE TABLE IF NOT EXISTS fleet_delays (
    stream TEXT PRIMARY KEY,
    span INTEGER NOT NULL,
    usual INTEGER NOT NULL
) WITHOUT ROWID""",
)

# Of the roster's table. Times are in microseconds.
COLUMNS = (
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
)


def load(db: sqlite3.Connection, table: Table, ids: IdTable) -> None:
    found = db.execute("SELECT stream, span, usual FROM fleet_delays").fetchall()
    handles = ids.find(Ids.of(row[0] for row in found))
    habits = np.array([row[1:] for row in found], np.int64).reshape(-1, 2)
    handles, habits = handles[handles != UNKNOWN], habits[handles != UNKNOWN]
    for name, column in zip(("span", "usual"), habits.T, strict=True):
        table[name][handles] = table[f"saved_{name}"][handles] = column


def save(db: sqlite3.Connection, table: Table, ids: IdTable, handles: Index) -> None:
    habits = (table[name][handles].tolist() for name in ("saved_span", "saved_usual"))
    rows = zip(ids.ids(handles).tolist(), *habits, strict=True)
    insert_rows(db, "INSERT OR REPLACE INTO fleet_delays", list(rows))


def forget(db: sqlite3.Connection, streams: list[str]) -> None:
    query = "DELETE FROM fleet_delays WHERE stream IN (SELECT value FROM json_each(?))"
    db.execute(query, (orjson.dumps(streams).decode(),))


def live_from(table: Table, handle: int, now: int, age: int) -> int:
    if table["arrived"].item(handle) == now:
        return int(table["live_from"].item(handle))
    return int(now - age - table["usual"].item(handle))


@inline
def note(own: np.void, times: Index, first: int, last: int, now: int, age: int) -> bool:
    """Take in a stream's rows `first` to `last`. Returns whether to save its habits again."""
    is_new = own["newest"] == NO_TIME
    before = times[first] if is_new else own["newest"]
    lasted = now - own["period"]
    if lasted >= age:
        covered = before - own["period_newest"]
        kept_pace = own["period"] > 0 and 3 * abs(covered - lasted) <= lasted
        own["usual"] = own["period_delay"] if kept_pace else own["usual"]
        own["period"], own["period_newest"], own["period_delay"] = now, before, 0
    own["period_delay"] = max(own["period_delay"], now - times[first])
    own["live_from"] = now - age - own["usual"]

    # An upload that reaches the present, and is no longer than the last, is live as a whole.
    # A long one must also have taken its time, or it is the last part of a backfill.
    span, waited = times[last] - before, now - max(own["arrived"], before)
    is_alike = span <= 2 * own["span"] or not own["arrived"]
    is_timely = span <= 2 * age or (span <= 2 * waited and span <= 2 * own["span"])
    is_present = times[last] >= now - age // 2
    if is_alike and is_timely and is_present and not is_new:
        own["live_from"] = min(own["live_from"], times[first])

    own["step"] = max(times[last] - (times[last - 1] if last > first else before), 0)
    own["newest"], own["arrived"], own["span"] = times[last], now, span

    # Shorter ones hardly matter, so a fleet that is on time writes nothing.
    span = span if is_present and span > age else 0
    usual = own["usual"] if own["usual"] > age // 2 else 0
    if not (_differ(span, own["saved_span"]) or _differ(usual, own["saved_usual"])):
        return False
    own["saved_span"], own["saved_usual"] = span, usual
    return True


@inline
def _differ(one: int, other: int) -> bool:
    return 10 * abs(one - other) > max(one, other)
