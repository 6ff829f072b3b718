"""The points that are logged but not yet compacted, kept in memory for reading."""

import mmap
import weakref
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from colonnade.service.store.rows import ENTRY, RECORD, Index, Rows, Table, opaque

# By size, the memory of an earlier tail. Fresh pages would take four times as long to fill.
_spare: dict[int, mmap.mmap] = {}


@dataclass(frozen=True)
class TailView:
    """The tail at one moment. Safe to read on any thread, since the tail only grows."""

    rows: Rows
    keys: NDArray[np.uint32]  # A contiguous copy of the column that every read scans.

    def select(self, keys: Index) -> Rows:
        wanted = self.keys == int(keys[0]) if len(keys) == 1 else np.isin(self.keys, keys)
        return self.rows.take(np.flatnonzero(wanted))


class Tail:
    def __init__(self) -> None:
        self.batches = 0
        self.first_arrival = 0
        self._records, self._entries = _Buffer(RECORD), _Buffer(ENTRY)
        self._keys = _Buffer(np.dtype(np.uint32))
        self._codes: dict[str, int] = {}

    @property
    def size(self) -> int:
        return self._records.filled.nbytes + self._entries.filled.nbytes

    def append(self, rows: Rows, arrived: int) -> None:
        self.first_arrival = self.first_arrival or arrived
        self.batches += 1
        self._records.extend(rows.records)
        self._keys.extend(np.ascontiguousarray(rows.records["key"]))
        if len(rows.entries):
            self._entries.extend(rows.renamed(self._codes))

    def view(self) -> TailView:
        rows = Rows(self._records.filled, self._entries.filled, tuple(self._codes))
        return TailView(rows, self._keys.filled)


class _Buffer:
    # Untouched pages cost nothing, and a usual tail then never has to move.
    FIRST_LENGTH = 1 << 22

    def __init__(self, layout: np.dtype[np.generic]) -> None:
        self._use(_allocate(self.FIRST_LENGTH, layout))
        self.filled = self._table[:0]

    def extend(self, table: Table) -> None:
        start, stop = len(self.filled), len(self.filled) + len(table)
        if stop > len(self._table):
            self._use(_allocate(2 * stop, self._table.dtype))
            self._opaque[:start] = opaque(self.filled)
        self._opaque[start:stop] = table.view(self._opaque.dtype)
        self.filled = self._table[:stop]

    def _use(self, table: Table) -> None:
        self._table, self._opaque = table, opaque(table)


def _allocate(length: int, layout: np.dtype[np.generic]) -> Table:
    """NumPy would ask for huge pages, each of which can hold up a commit for milliseconds."""
    size = length * layout.itemsize
    memory = _spare.pop(size, None) or mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    table = np.frombuffer(memory, layout)
    if length == _Buffer.FIRST_LENGTH:
        weakref.finalize(table, _spare.__setitem__, size, memory)  # Once no view is left.
    return table
