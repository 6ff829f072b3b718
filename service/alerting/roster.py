"""What the log has said of each stream, as far as incident tracking has followed it."""

import math

import numpy as np

from colonnade.kernels.jit import inline, jit
from colonnade.service.alerting import delays
from colonnade.service.alerting.readings import NUMBERS, Reading
from colonnade.service.live.ids import IdTable
from colonnade.service.live.log_events import Configured, ScoredBatch, Start
from colonnade.service.store.history import History
from colonnade.service.store.rows import Index, Table, opaque, places_in
from colonnade.service.types.points import NO_TIME, Status

STREAM = np.dtype(
    [
        ("key", np.uint32),
        ("saved_in", np.uint16),  # The transaction that last saved this record, to undo it.
        ("mute", np.bool_),
        ("ended", np.bool_),
        ("position", np.int64),  # How many points it has logged.
        ("heard", np.int64),  # When its last value arrived; 0 if it has had only backfill.
        ("time", np.int64),  # From here, its last point with a value.
        *((name, np.float64) for name in NUMBERS),
        *delays.COLUMNS,
    ]
)
_TIME = (STREAM.names or ()).index("time")
_READING = slice(_TIME, _TIME + 1 + len(NUMBERS))
_UNSEEN = np.zeros(1, STREAM)
_UNSEEN[["time", "newest", *NUMBERS]] = NO_TIME, NO_TIME, *[np.nan] * len(NUMBERS)
_TRANSACTIONS = np.iinfo(STREAM["saved_in"]).max
_WIDENING = 64


class Roster:
    """`table` and `settings` go by the handles of `ids`. One thread writes, and any may read.

    Its changes are undone with the transaction in which they were made.
    """

    def __init__(self, ids: IdTable) -> None:
        self.ids, self.table, self.settings = ids, _UNSEEN.copy(), np.empty(1, object)
        self.transaction = 1
        self._undo: list[tuple[str, Index, Table]] = []  # An array's name, and its earlier items.

    def make_room(self) -> None:
        if (short := self.ids.capacity - len(self.table)) > 0:
            more = max(short, len(self.table) // 8)
            self.table = np.append(opaque(self.table), opaque(_UNSEEN).repeat(more)).view(STREAM)
            self.settings = np.append(self.settings, np.empty(more, object))

    def resume(self, start: Start, backfill_age: int) -> Index:
        """Returns the streams whose last time must yet be read from history."""
        self.configure(start.streams)
        table, progress = self.table[: len(start.progress)], start.progress
        is_behind = (table["key"] != progress["key"]) | (start.positions != progress["position"])
        is_live = progress["last_time"] >= progress["last_arrival"] - backfill_age
        table["position"] = start.positions
        table["heard"] = np.where(is_live & (start.positions > 0), progress["last_arrival"], 0)
        table["time"] = table["newest"] = np.where(is_behind, NO_TIME, progress["last_time"])
        self.committed()
        return np.flatnonzero(is_behind)

    def read_latest(self, history: History, handles: Index) -> None:
        """Take each stream's last point from history, going back past any that were late."""
        table, stops, reach = self.table, self.table["position"][handles], 1
        while len(handles):
            keys, firsts = table["key"][handles].astype(np.int64), (stops - reach).clip(0)
            records = history.between(keys, firsts, stops).records
            owners = places_in(keys, records["key"])
            on_time = np.flatnonzero(records["status"] != Status.OUT_OF_ORDER)
            lasts = on_time[np.diff(owners[on_time], append=-1) != 0]
            found = handles[owners[lasts]]
            table["time"][found] = table["newest"][found] = records["timestamp"][lasts]
            for name in NUMBERS:
                table[name][found] = records[name][lasts]
            left = np.setdiff1d(owners, owners[lasts])
            handles, stops, reach = handles[left], firsts[left], reach * _WIDENING

    def configure(self, event: Configured) -> None:
        handles, keys, settings = event
        self.make_room()
        self._undo.append(("settings", handles, self.settings[handles]))
        self.settings[handles] = np.fromiter(settings, object, len(handles))
        self.set(handles, key=keys, mute=[own.mute for own in settings])

    def set(self, handles: Index, **columns: object) -> None:
        self._save(handles)
        for name, values in columns.items():
            self.table[name][handles] = values

    def note_late(self, late: ScoredBatch) -> None:
        positions = late.rows.records["position"][late.offsets[1:] - 1] + 1
        self.set(late.handles, position=positions, ended=False)

    def forget(self, handles: Index) -> None:
        self._save(handles)
        self.table[handles] = _UNSEEN

    def newer(self, handle: int, known: Reading) -> Reading:
        """A point with fields has no one value here, so it is never the newer."""
        own = self.table.item(handle)[_READING]
        return Reading.of(*own) if own[0] > known.time and not math.isnan(own[1]) else known

    def keep(self, handles: Index, earlier: Table) -> None:
        """For a roll-back: the records that `save` has gathered."""
        if len(handles):
            self._undo.append(("table", handles, earlier))

    def committed(self) -> None:
        self._undo, self.transaction = [], self.transaction % _TRANSACTIONS + 1
        if self.transaction == 1:  # The numbers begin again.
            self.table["saved_in"] = 0

    def rolled_back(self) -> None:
        for name, handles, earlier in reversed(self._undo):
            getattr(self, name)[handles] = earlier
        self.committed()

    def _save(self, handles: Index) -> None:
        self.make_room()
        self.keep(*_save_all(self.table, handles.astype(np.int64), self.transaction))


@inline
def save(table: Table, handle: int, transaction: int, saved: Index, earlier: Table, at: int) -> int:
    """Copy a record to `earlier[at]`, unless this transaction has. Returns the next free place."""
    if table[handle]["saved_in"] == transaction:
        return at
    saved[at], earlier[at] = handle, table[handle]
    table[handle]["saved_in"] = transaction
    return at + 1


@jit
def _save_all(table: Table, handles: Index, transaction: int) -> tuple[Index, Table]:
    saved, earlier, count = np.empty_like(handles), np.empty(len(handles), table.dtype), 0
    for handle in handles:
        count = save(table, handle, transaction, saved, earlier, count)
    return saved[:count], earlier[:count]
